"""Finding the ways in which a pattern fits at a node, with backtracking."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import attributes, constants, order, scopes
from graphedit.core.ir.state import TensorState
from graphedit.display import words
from graphedit.ops.schemas import Schema
from graphedit.rewrite import values
from graphedit.rewrite.pattern import Call, Capture, Either, Output, Pattern, Term, heads, parts

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# What each capture, call and output of the pattern stands for so far.
Bound = dict[object, Any]
COMMUTATIVE = frozenset(
    "Add Mul And Or Xor Equal Max Min Sum Mean BitwiseAnd BitwiseOr BitwiseXor".split()
)
_MOST_PERMUTED = 6


class Matcher:
    """With `explaining`, it keeps the reason why the attempt that got furthest failed."""

    def __init__(self, pattern: Pattern, *, explaining: bool = False) -> None:
        self.pattern, self.explaining = pattern, explaining
        self.reason, self.progress = "", -1.0

    def _fail(self, bound: Bound, reason: str, weight: float = 0.5) -> None:
        if len(bound) + weight > self.progress:
            self.reason, self.progress = reason, len(bound) + weight

    def at(self, node: Node) -> Iterator[Bound]:
        first, *others = self.pattern.outputs
        for index in self.pattern.anchor_indices:
            tensor = node._outputs[index] if index < len(node._outputs) else None
            if tensor is not None:
                for bound in self._term(first, tensor, {}, None, 0):
                    yield from self._further_outputs(others, bound, node) if others else [bound]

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
        if self.explaining:
            wanted = next(heads(terms[0])).call.op_type
            self._fail(
                bound, f"no {wanted} near {scopes.label(root)} gives the pattern's next output", 0
            )
        for tensor in dict.fromkeys(candidates):
            if tensor not in taken and tensor._graph is root._graph:
                for extended in self._term(terms[0], tensor, bound, None, 0):
                    yield from self._further_outputs(terms[1:], extended, root)

    def _term(
        self, term: Any, tensor: Tensor | None, bound: Bound, reader: Node | None, slot: int
    ) -> Iterator[Bound]:
        problem = ""
        if isinstance(term, Capture) and term.is_attribute:
            if tensor is None or constants.is_constant(tensor):
                value = None if tensor is None else constants.value(tensor).tolist()
                if _agrees(bound.get(term, value), value):
                    yield {**bound, term: value}
                    return
            problem = f"the same constant {term.name}"
        elif isinstance(term, Term) and term in bound:
            if bound[term] is tensor:
                yield bound
                return
            problem = f"{getattr(bound[term], '_name', None)!r} again" if self.explaining else ""
        elif isinstance(term, Capture):
            if tensor is not None or term.optional:
                yield {**bound, term: tensor}
                return
            problem = f"a tensor {term.name}"
        elif isinstance(term, Either):
            for option in term.options:
                for extended in self._term(option, tensor, bound, reader, slot):
                    yield {**extended, term: tensor}
            return
        elif isinstance(term, Output):
            node, call = None if tensor is None else tensor._producer, term.call
            if (
                node is not None
                and node._op_type == call.op_type
                and scopes.domain_of(node) == call.domain
            ):
                outputs = node._outputs
                if (
                    term.index < len(outputs)
                    and outputs[term.index] is tensor
                    and bound.get(call, node) is node
                ):
                    extended = {**bound, term: tensor, call: node}
                    yield from [extended] if call in bound else self._node(call, node, extended)
                    return
            problem = f"{call.op_type}" + f" (its output {term.index})" * bool(term.index)
        elif (term is None and tensor is None) or _is_literal(term, tensor, reader, slot):
            yield {**bound, object(): None} if self.explaining else bound
            return
        elif self.explaining:
            problem = "no input" if term is None else f"the constant {words.number(term)}"
        if self.explaining:
            same_kind = (
                not isinstance(term, Term) and tensor is not None and constants.is_constant(tensor)
            )
            self._fail(
                bound,
                f"{_found(tensor, reader, slot)}, and the pattern has {problem}",
                0.75 if same_kind else 0.25,
            )

    def _node(self, call: Call, node: Node, bound: Bound) -> Iterator[Bound]:
        has_attributes = bool(call.attrs or node._proto.attribute)
        is_plain = not has_attributes and len(call.inputs) == len(node._inputs)
        schema = None if is_plain else constants.schema_of(node)
        terms, attrs = call.spelled_for(schema)
        if call.outputs not in (None, len(node._outputs)):
            self._fail(
                bound, f"{scopes.label(node)} has {len(node._outputs)} outputs, not {call.outputs}"
            )
            return
        if attrs or has_attributes:
            with_attributes = self._attributes(attrs, node, schema, bound)
            if with_attributes is None:
                return
            bound = with_attributes
        count = max(len(terms), len(node._inputs))
        terms = [*terms, *[None] * (count - len(terms))]
        inputs = list(enumerate([*node._inputs, *[None] * (count - len(node._inputs))]))
        if call.op_type in COMMUTATIVE and not call.domain and count <= _MOST_PERMUTED:
            for arrangement in permutations(inputs):
                yield from self._inputs(terms, arrangement, bound, node)
        else:
            yield from self._inputs(terms, inputs, bound, node)

    def _inputs(
        self,
        terms: Sequence[Any],
        inputs: Sequence[tuple[int, Tensor | None]],
        bound: Bound,
        node: Node,
    ) -> Iterator[Bound]:
        if len(terms) <= 1:
            return (
                self._term(terms[0], inputs[0][1], bound, node, inputs[0][0])
                if terms
                else iter([bound])
            )
        return (
            complete
            for extended in self._term(terms[0], inputs[0][1], bound, node, inputs[0][0])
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
                if self.explaining:
                    wish = _wish(name, term, wanted)
                    self._fail(bound, f"{scopes.label(node)} has {name}={actual!r}, {wish}", 0.9)
                return None
        return bound


def _is_free(node: Node, name: str, schema: Schema | None) -> bool:
    """Whether a pattern that leaves this attribute out takes any value, as it has no default."""
    follows_from_weights = name == "kernel_shape" and "Conv" in node._op_type
    return follows_from_weights or (schema is not None and name in schema.required)


def _wish(name: str, term: Any, wanted: dict[str, Any]) -> str:
    if name not in wanted:
        return "and the pattern leaves that attribute out, so it takes the default alone"
    if isinstance(term, Capture):
        return f"which is not what {term.name} stands for elsewhere in the pattern"
    return f"and the pattern has {name}={term!r}"


def _agrees(first: Any, second: Any) -> bool:
    if isinstance(first, TensorState) or isinstance(second, TensorState):
        return first is second
    return first is second or bool(np.array_equal(first, second))


def _is_literal(term: Any, tensor: Tensor | None, reader: Node | None, slot: int) -> bool:
    if term is None or tensor is None or reader is None or not constants.is_constant(tensor):
        return False
    # Going by the shape first spares reading a large weight.
    if np.prod(inference.fact(tensor).dims) != np.size(term):  # type: ignore[arg-type]
        return False
    schema, value = constants.schema_of(reader), constants.value(tensor)
    name = schema.inputs[slot] if schema and slot < len(schema.inputs) else ""
    return values.same_setting(reader, name, term, value)


def _found(tensor: Tensor | None, reader: Node | None, slot: int) -> str:
    maker = None if tensor is None else tensor._producer
    if reader is None and maker is not None:
        return f"{scopes.label(maker)} is a {maker._op_type}"
    if tensor is None:
        source = "omitted"
    elif constants.is_constant(tensor) and (held := constants.held(tensor)) is not None:
        source = f"the constant {words.constant(held)}"
    else:
        source = f"{tensor._name!r}, " + (f"from {scopes.label(maker)}" if maker else "an input")
    return f"input {slot} of {scopes.label(reader) if reader else 'the pattern'} is {source}"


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
