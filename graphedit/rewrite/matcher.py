"""Finding the ways in which a pattern fits at a node, with backtracking.

Each kind of term has a method, which is given a tensor and what is bound so far, and gives every
way to extend that. Bindings are copied and never changed, so going back needs no undoing.

These are measured loops that read private fields: the public properties copy what they return.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import attributes, constants, order, scopes
from graphedit.core.ir.state import TensorState
from graphedit.ops.schemas import Schema
from graphedit.rewrite import values
from graphedit.rewrite.pattern import (
    MOST_PERMUTED,
    Bound,
    Call,
    Capture,
    Either,
    Output,
    Pattern,
    Term,
    parts,
)
from graphedit.rewrite.screen import Screens, admits

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.reasons import Reasons
    from graphedit.tensor import Tensor

    Inputs = Sequence[tuple[int, Tensor | None]]


class Matcher:
    """With `reasons`, it takes no short cuts, and reports there each attempt that fails."""

    def __init__(self, pattern: Pattern, reasons: Reasons | None = None) -> None:
        self.pattern, self.reasons = pattern, reasons
        self._screens = Screens()
        self._screen = None if reasons else self._screens.of(pattern.outputs[0])

    def at(self, node: Node) -> Iterable[Bound]:
        if self._screen is not None and not admits(self._screen, node):
            return ()
        terms, indices, outputs = self.pattern.outputs, self.pattern.anchor_indices, node._outputs
        if len(terms) == len(outputs) == 1 and outputs[0] is not None and not indices[0]:
            return self._term(terms[0], outputs[0], {}, None, 0)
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
        candidates = _candidates(terms[0], bound)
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
        method = _METHODS.get(term.__class__) or _METHODS[object]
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
            return [{**bound, term: value}] if _agrees(bound.get(term, value), value) else None
        if term in bound:
            return _again(term, tensor, bound)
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
        if node is None or node._op_type != call.op_type:
            return None
        if node._proto.domain != call.domain and scopes.domain_of(node) != call.domain:
            return None
        if term.index >= len(node._outputs) or node._outputs[term.index] is not tensor:
            return None
        if call in bound:  # Through another of its outputs.
            return [{**bound, term: tensor}] if bound[call] is node else None
        return self._node(call, node, {**bound, term: tensor, call: node})

    def _literal(
        self, term: Any, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterable[Bound] | None:
        if term is None or tensor is None or reader is None:
            fits = term is None and tensor is None
        else:
            fits = values.is_literal(term, tensor, reader, slot)
        # An explanation measures progress by how much is bound.
        return [{**bound, object(): None} if self.reasons else bound] if fits else None

    def _node(self, call: Call, node: Node, bound: Bound) -> Iterable[Bound]:
        if call.outputs is not None and call.outputs != len(node._outputs):
            if self.reasons:
                self.reasons.wrong_output_count(bound, call, node)
            return ()
        terms: Sequence[Any] = call.inputs
        inputs: Sequence[Tensor | None] = node._inputs
        if call.attrs or len(terms) != len(inputs) or node._proto.attribute:
            schema = constants.schema_of(node)
            terms, attrs = call.spelled_for(schema)
            if len(inputs) > len(terms) and inputs[-1] is not None and not self.reasons:
                return ()
            if (extended := self._attributes(attrs, node, schema, bound)) is None:
                return ()
            bound, count = extended, max(len(terms), len(inputs))
            terms, inputs = _padded(terms, count), _padded(inputs, count)
        if len(terms) == 1:
            return self._term(terms[0], inputs[0], bound, node, 0)
        slots = list(enumerate(inputs))
        if not call.commutes or len(slots) > MOST_PERMUTED:
            return self._inputs(terms, slots, bound, node)
        return (
            complete
            for arrangement in permutations(slots)
            for complete in self._inputs(terms, arrangement, bound, node)
        )

    def _inputs(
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
            for complete in self._inputs(terms[1:], inputs[1:], extended, node)
        )

    def _attributes(
        self, wanted: dict[str, Any], node: Node, schema: Schema | None, bound: Bound
    ) -> Bound | None:
        own = {attribute.name: attribute for attribute in node._proto.attribute}
        defaults = schema.defaults if schema else {}
        for name in {**wanted, **own}:
            default = attributes.decode(defaults[name]) if name in defaults else None
            actual = (
                default
                if name not in own
                else node.attrs[name]
                if node._bodies
                else attributes.decode(own[name])
            )
            term = wanted.get(name, default)
            if name in own and own[name].ref_attr_name:
                fits = False
            elif isinstance(term, Capture):
                # A tensor capture meets an attribute where this opset has one for that input.
                value = actual if term.is_attribute else np.asarray(actual) if name in own else None
                fits = _agrees(bound.get(term, value), value) and (
                    value is not None or term.is_attribute or term.optional
                )
                bound = {**bound, term: value}
            elif name not in wanted and _is_free(node, name, schema):
                fits = True
            else:
                fits = not isinstance(term, Term) and values.same_setting(node, name, term, actual)
            if not fits:
                if self.reasons:
                    self.reasons.wrong_attribute(bound, node, name, actual, wanted)
                return None
        return bound


# A method gives None where the tensor itself is not what the term asks for.
_METHODS: dict[type, Callable[..., Iterable[Bound] | None]] = {
    Capture: Matcher._capture,
    Either: Matcher._either,
    Output: Matcher._output,
    object: Matcher._literal,
}


def _again(term: Term, tensor: Tensor | None, bound: Bound) -> list[Bound] | None:
    """A term stands for one tensor wherever it is used."""
    return [bound] if bound[term] is tensor else None


def _padded(items: Sequence[Any], count: int) -> list[Any]:
    return [*items, *[None] * (count - len(items))]


def _is_free(node: Node, name: str, schema: Schema | None) -> bool:
    """Whether a pattern that leaves this attribute out takes any value, as it has no default."""
    follows_from_weights = name == "kernel_shape" and "Conv" in node._op_type
    return follows_from_weights or (schema is not None and name in schema.required)


def _agrees(first: Any, second: Any) -> bool:
    if isinstance(first, TensorState) or isinstance(second, TensorState):
        return first is second
    return first is second or bool(np.array_equal(first, second))


def _candidates(term: Any, bound: Bound) -> list[Tensor] | None:
    """The tensors that a term could be, going by those already bound. None if it could be any."""
    if isinstance(term, Term) and isinstance(bound.get(term), TensorState):
        return [bound[term]]
    if isinstance(term, Output) and term.call in bound:
        return scopes.present(bound[term.call]._outputs)
    found = [_candidates(part, bound) for part in parts(term)]
    if isinstance(term, Either):
        return None if None in found else [tensor for some in found for tensor in some or ()]
    inputs = next((some for some in found if some is not None), None)
    if inputs is None:
        return None
    readers = [node for tensor in inputs for node in scopes.readers(tensor)]
    return [
        t
        for node in readers
        if node._op_type == term.call.op_type
        for t in scopes.present(node._outputs)
    ]
