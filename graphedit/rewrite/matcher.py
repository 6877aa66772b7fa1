"""Finding the ways in which a pattern fits at a node, with backtracking.

Each kind of term has a method, which is given a tensor and what is bound so far, and gives every
way to extend that. Bindings are copied and never changed, so going back needs no undoing.

These are measured loops that read private fields: the public properties copy what they return.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Any, ClassVar

from graphedit.core.ir import constants, order, scopes
from graphedit.core.ir.state import TensorState
from graphedit.ops import Trait
from graphedit.rewrite import settings, values, variadic
from graphedit.rewrite.screen import Screens, admits
from graphedit.rewrite.terms import MOST_PERMUTED, Bound, Call, Capture, Either, Output, Term, parts

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.pattern import Pattern
    from graphedit.rewrite.reasons import Reasons
    from graphedit.tensor import Tensor

    Inputs = Sequence[tuple[int, Tensor | None]]

# How many pairings of a term and a tensor an open-ended search may try at one node.
MOST_STEPS = 5000


class Matcher:
    """With `reasons`, it takes no short cuts, and reports there each attempt that fails."""

    screens_type: ClassVar[type[Screens]] = Screens

    def __init__(self, pattern: Pattern, reasons: Reasons | None = None) -> None:
        self.pattern, self.reasons = pattern, reasons
        self._screens = self.screens_type()
        self._screen = None if reasons else self._screens.of(pattern.outputs[0])
        is_single = len(pattern.outputs) == 1 and not pattern.anchor_indices[0]
        self._only = pattern.outputs[0] if is_single else None
        self._methods, self._steps_left = _METHODS, MOST_STEPS

    def op_types(self) -> set[str]:
        """The operators at which a match can end."""
        return {op_type for anchor in self.pattern.anchors for op_type in anchor.call.op_types()}

    def may_go_on(self, steps: int = 1) -> bool:
        self._steps_left -= steps
        if self._steps_left < 0 and self.reasons:
            self.reasons.gave_up()
        return self._steps_left >= 0

    def at(self, node: Node) -> Iterable[Bound]:
        if self._screen is not None and not admits(self._screen, node):
            return ()
        self._steps_left = MOST_STEPS
        outputs = node._outputs
        if self._only is not None and len(outputs) == 1 and outputs[0] is not None:
            return self._term(self._only, outputs[0], {}, None, 0)
        return self._at_any_output(node)

    # Each generator has a method of its own: a function that holds one is slower on every path.
    def _at_any_output(self, node: Node) -> Iterable[Bound]:
        terms, indices, outputs = self.pattern.outputs, self.pattern.anchor_indices, node._outputs
        return (
            complete
            for index in indices
            if index < len(outputs) and outputs[index] is not None
            for bound in self._term(terms[0], outputs[index], {}, None, 0)
            for complete in self._further_outputs(terms[1:], bound, node)
        )

    def _further_outputs(self, terms: Sequence[Any], bound: Bound, root: Node) -> Iterator[Bound]:
        if not terms:
            yield bound
            return
        taken = [
            bound[term] for term in self.pattern.outputs if term in bound and term is not terms[0]
        ]
        candidates = self._candidates(terms[0], bound, {})
        if candidates is None:
            candidates = [
                t for node in order.nodes(root._graph) for t in scopes.present(node._outputs)
            ]
        if self.reasons:
            self.reasons.no_further_output(bound, terms[0], root)
        for tensor in dict.fromkeys(candidates):
            if tensor not in taken and tensor._graph is root._graph:
                for extended in self._term(terms[0], tensor, bound, None, 0):
                    yield from self._further_outputs(terms[1:], extended, root)

    def _term(
        self, term: Any, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterable[Bound]:
        """The ways for `term` to be `tensor`, which is input `slot` of `reader`."""
        method = self._methods.get(term.__class__) or Matcher._literal
        ways = method(self, term, tensor, bound, reader, slot)
        if ways is None and self.reasons:
            self.reasons.wrong_tensor(bound, term, tensor, reader, slot)
        return ways or ()

    def _capture(
        self, term: Capture, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterable[Bound] | None:
        if term.is_attribute:
            if tensor is not None and not constants.is_constant(tensor):
                return None
            value = None if tensor is None else constants.value(tensor).tolist()
            if term not in bound:
                return [{**bound, term: value}]
            name = values.input_name(reader, slot) if reader else ""
            return [bound] if settings.agree(reader, name, bound[term], value) else None
        if term in bound:
            return _again(term, tensor, bound)
        if term.is_constant and (tensor is None or not constants.is_constant(tensor)):
            return None
        return [{**bound, term: tensor}] if tensor is not None or term.optional else None

    def _either(
        self, term: Either, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterable[Bound] | None:
        if term in bound:
            return _again(term, tensor, bound)
        return (
            {**extended, term: tensor}
            for option in term.options
            if self.reasons or self._may_be(option, tensor)
            for extended in self._term(option, tensor, bound, reader, slot)
        )

    def _may_be(self, term: Any, tensor: Tensor | None) -> bool:
        screen, node = self._screens.of(term), None if tensor is None else tensor._producer
        return screen is None or (node is not None and admits(screen, node))

    def _output(
        self, term: Output, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterable[Bound] | None:
        if term in bound:
            return _again(term, tensor, bound)
        node, call = None if tensor is None else tensor._producer, term.call
        if node is None:
            return None
        is_plainly_it = node._op_type == call.op_type and node._proto.domain == call.domain
        if not (is_plainly_it and call.family is None) and not _is_of(call, node):
            return None
        if term.index >= len(node._outputs) or node._outputs[term.index] is not tensor:
            return None
        if call in bound:  # Through another of its outputs.
            return [{**bound, term: tensor}] if bound[call] is node else None
        bound = {**bound, term: tensor, call: node}
        if call.is_unary and len(node._inputs) == 1 and not node._proto.attribute:
            # As `_node` and `_term` would, in two calls fewer.
            inner = call.inputs[0]
            if not self.reasons and (method := self._methods.get(inner.__class__)):
                return method(self, inner, node._inputs[0], bound, node, 0) or ()
        return self._node(call, node, bound)

    def _literal(
        self, term: Any, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterable[Bound] | None:
        fits = term is None and tensor is None
        fits = fits or (reader is not None and values.is_literal(term, tensor, reader, slot))
        if fits and self.pattern.is_algebraic and tensor is not None and reader is not None:
            fits = not values.may_add_axis(term, tensor, reader)
        # An explanation measures progress by how much is bound.
        return [{**bound, object(): None} if self.reasons else bound] if fits else None

    def _node(self, call: Call, node: Node, bound: Bound) -> Iterable[Bound]:
        if call.outputs is not None and call.outputs != len(node._outputs):
            if self.reasons:
                self.reasons.wrong_output_count(bound, call, node)
            return ()
        terms: Sequence[Any] = call.inputs
        inputs: Sequence[Tensor | None] = node._inputs
        commutes = call.commutes
        if not call.is_bare or len(terms) != len(inputs) or node._proto.attribute:
            if (found := settings.bind(call, node, bound, self.reasons)) is None:
                return ()
            terms, inputs, bound = found
            if call.family is not None:
                commutes = constants.entry_of(node).has(Trait.COMMUTATIVE)
            if call.is_variadic:
                return variadic.ways(self, call, node, terms, inputs, bound, commutes)
        if len(terms) == 1:
            return self._term(terms[0], inputs[0], bound, node, 0)
        slots = list(enumerate(inputs))
        if not commutes or len(slots) > MOST_PERMUTED:
            return self.in_turn(terms, slots, bound, node)
        return self._in_any_order(terms, slots, bound, node)

    def _in_any_order(
        self, terms: Sequence[Any], slots: Inputs, bound: Bound, node: Node
    ) -> Iterable[Bound]:
        return (
            complete
            for arrangement in permutations(slots)
            for complete in self.in_turn(terms, arrangement, bound, node)
        )

    def in_turn(
        self, terms: Sequence[Any], inputs: Inputs, bound: Bound, node: Node
    ) -> Iterable[Bound]:
        if not terms:
            return [bound]
        slot, tensor = inputs[0]
        ways = self._term(terms[0], tensor, bound, node, slot)
        if len(terms) == 1 or not ways:
            return ways
        return (
            complete
            for extended in ways
            for complete in self.in_turn(terms[1:], inputs[1:], extended, node)
        )

    def _candidates(self, term: Any, bound: Bound, seen: Bound) -> list[Tensor] | None:
        """The tensors that a term could be, going by those already bound. None for any."""
        if not isinstance(term, Term):
            return None
        if term not in seen:
            found = self._narrowed(term, bound, seen)
            seen[term] = found and list(dict.fromkeys(found))
        candidates: list[Tensor] | None = seen[term]
        return candidates

    def _narrowed(self, term: Term, bound: Bound, seen: Bound) -> list[Tensor] | None:
        known = bound.get(term)
        if isinstance(known, TensorState) or (known.__class__ is tuple and any(known)):
            return scopes.present(known) if isinstance(known, tuple) else [bound[term]]
        if isinstance(term, Output) and term.call in bound:
            return scopes.present(bound[term.call]._outputs)
        found = [self._candidates(part, bound, seen) for part in parts(term)]
        if not isinstance(term, Output):
            is_known = found and None not in found
            return [tensor for some in found for tensor in some or ()] if is_known else None
        inputs = next((some for some in found if some is not None), None)
        return None if inputs is None else self._results_of(term.call, inputs)

    def _results_of(self, call: Call, inputs: list[Tensor]) -> list[Tensor]:
        """What a node that fits `call` and reads one of these could make."""
        readers = [node for tensor in inputs for node in scopes.readers(tensor)]
        return [t for node in readers if _is_of(call, node) for t in scopes.present(node._outputs)]


# A method gives None where the tensor itself is not what the term asks for.
_METHODS: dict[type, Callable[..., Iterable[Bound] | None]] = {
    Capture: Matcher._capture,
    Either: Matcher._either,
    Output: Matcher._output,
}


def _again(term: Term, tensor: Tensor | None, bound: Bound) -> list[Bound] | None:
    """A term stands for one tensor wherever it is used."""
    return [bound] if bound[term] is tensor else None


def _is_of(call: Call, node: Node) -> bool:
    if call.family is not None:
        return call.family.has(node)
    return node._op_type == call.op_type and scopes.domain_of(node) == call.domain
