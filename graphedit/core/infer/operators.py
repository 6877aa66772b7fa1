"""Inferring one node's outputs from the facts of its inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit import ops
from graphedit.core.infer import calls, onnx_inference
from graphedit.core.ir import attributes, constants, operations, scopes
from graphedit.core.ir.memo import Types
from graphedit.ops import facts, schemas
from graphedit.ops.apply import Outcome, apply
from graphedit.ops.call import Call
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.ops.runtime_schemas import DOMAIN

if TYPE_CHECKING:
    from collections.abc import Sequence

    from onnx import NodeProto

    from graphedit.core.ir.operations import Operation
    from graphedit.node import Node
    from graphedit.ops.axes import Axes

Given = tuple[Fact | None, ...]
_MOST_REMEMBERED = 50_000


class Inferred:
    """All that follows from one operator, its settings and its inputs' facts."""

    __slots__ = ("axes", "is_unconditional", "outcome", "passes_check", "types")

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, self.passes_check = outcome, False
        self.axes: Axes | None = None
        # Whether it holds whichever sizes may be 0.
        self.is_unconditional = not outcome.presumed and not outcome.was_cautious
        # The outputs' types as they stand, unless a size still needs a label of its tensor's own.
        self.types: list[Types] | None = None
        for fact in outcome.outputs:
            if fact.is_opaque or None in (fact.dims or ()):
                return
        self.types = [Types(fact, fact, fact) for fact in outcome.outputs]


def infer(node: Node, proto: NodeProto, given: Given, outputs: Sequence[object]) -> Inferred:
    """For a node without bodies. `proto` and `outputs` are its own, or those that it once had."""
    doc = node._graph._doc
    if node._op_type == "Constant" and (held := constants.held_by_proto(proto)) is not None:
        return _constant(doc.memo.outcomes, facts.from_constant(held), len(outputs))
    operation = operations.of(node, proto)
    made = len(outputs) if None not in outputs else tuple(map(bool, outputs))
    key: tuple[object, ...] = operation, given, made
    if doc.functions:
        key += (proto.overload,)
    outcomes = doc.memo.outcomes
    found = outcomes.get(key)
    if found is None:
        if len(outcomes) > _MOST_REMEMBERED:
            outcomes.clear()
        found = outcomes[key] = Inferred(_outcome(node, proto, operation, given, outputs))
    return found


def _constant(outcomes: dict[object, Inferred], fact: Fact, count: int) -> Inferred:
    """It is kept by its fact, as its settings may be large. So each node is checked on its own."""
    found = outcomes.get((fact, count))
    if found is None:
        found = outcomes[fact, count] = Inferred(Outcome((fact,) * count))
    found.passes_check = False
    return found


def _outcome(
    node: Node, proto: NodeProto, operation: Operation, given: Given, outputs: Sequence[object]
) -> Outcome:
    if (function := scopes.callee(node)) is not None:
        return calls.outcome(function, proto, given, len(outputs), infer)
    entry, schema = (
        ops.lookup(operation.op_type, operation.version, operation.domain),
        _schema_for_rules(operation),
    )
    is_usable = not operation.has_reference and (
        schema is None or operation.fits(given, len(outputs))
    )
    has_rule = entry.shape is not None and not (given and given[0] and given[0].other)
    if is_usable and has_rule:
        return apply(
            entry, entry.like or schema, _call(node, operation, entry, given, len(outputs))
        )
    if is_usable and schema is not None:
        return Outcome(onnx_inference.output_facts(node, proto, given, outputs))
    return Outcome((UNKNOWN,) * len(outputs))


def _schema_for_rules(operation: Operation) -> schemas.Schema | None:
    """onnxruntime's schemas are left out, so that reading a shape does not import it."""
    return None if operation.domain == DOMAIN else operation.schema


def call_of(node: Node, proto: NodeProto, given: Given, outputs: int) -> Call:
    """The node as the rules in `ops` see it."""
    return _call(node, operations.of(node, proto), constants.entry_of(node), given, outputs)


def _call(
    node: Node, operation: Operation, entry: ops.Operator, given: Given, outputs: int
) -> Call:
    schema = entry.like or _schema_for_rules(operation)
    attrs = {**attributes.defaults_of(schema), **operation.values} if schema else operation.values
    version = ops.registry.NEWEST_OPSET if entry.like else operation.version or 0
    return Call(given, attrs, outputs, version, node._graph._doc.memo.presumptions.may_be_zero)
