"""Inferring one node's outputs from the facts of its inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit import ops
from graphedit.core.infer import calls, onnx_inference
from graphedit.core.ir import attributes, constants, scopes
from graphedit.core.ir.memo import Types
from graphedit.ops import facts, schemas
from graphedit.ops.apply import Outcome, apply
from graphedit.ops.call import Call
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.ops.runtime_schemas import DOMAIN
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from collections.abc import Sequence

    from onnx import NodeProto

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
        is_ready = not any(fact.is_opaque or None in (fact.dims or ()) for fact in outcome.outputs)
        self.types = [Types(fact, fact, fact) for fact in outcome.outputs] if is_ready else None


def infer(node: Node, proto: NodeProto, given: Given, outputs: Sequence[object]) -> Inferred:
    """For a node without bodies. `proto` and `outputs` are its own, or those that it once had."""
    scope = node._graph
    doc = scope._doc
    settings: Any = proto.attribute
    if not settings:
        settings = None
    elif node._op_type == "Constant" and (held := constants.held_by_proto(proto)) is not None:
        return _constant(doc.memo.outcomes, facts.from_constant(held), len(outputs))
    else:
        settings = tuple([attribute.SerializeToString() for attribute in settings[:]])
    made = len(outputs) if None not in outputs else tuple(map(bool, outputs))
    key: tuple[object, ...] = node._op_type, proto.domain, settings, given, made
    if doc.functions:
        key += scopes.root_of(scope), proto.overload
    outcomes = doc.memo.outcomes
    found = outcomes.get(key)
    if found is None:
        if len(outcomes) > _MOST_REMEMBERED:
            outcomes.clear()
        found = outcomes[key] = Inferred(_outcome(node, proto, given, outputs))
    return found


def _constant(outcomes: dict[object, Inferred], fact: Fact, count: int) -> Inferred:
    """It is kept by its fact, as its settings may be large. So each node is checked on its own."""
    found = outcomes.get((fact, count))
    if found is None:
        found = outcomes[fact, count] = Inferred(Outcome((fact,) * count))
    found.passes_check = False
    return found


def _outcome(node: Node, proto: NodeProto, given: Given, outputs: Sequence[object]) -> Outcome:
    if (function := scopes.callee(node)) is not None:
        return calls.outcome(function, proto, given, len(outputs), infer)
    entry, schema = constants.entry_of(node), _schema_for_rules(node)
    is_usable = not attributes.has_reference(proto) and not (
        schema and schema.violation(given, len(outputs), attributes.of(proto))
    )
    has_rule = entry.shape is not None and not (given and given[0] and given[0].other)
    if is_usable and has_rule:
        call = _call(node, proto, given, len(outputs), entry.like, schema)
        return apply(entry, entry.like or schema, call)
    if is_usable and schema is not None:
        return Outcome(onnx_inference.output_facts(node, proto, given, outputs))
    return Outcome((UNKNOWN,) * len(outputs))


def _schema_for_rules(node: Node) -> schemas.Schema | None:
    """onnxruntime's schemas are left out, so that reading a shape does not import it."""
    return None if scopes.domain_of(node) == DOMAIN else constants.schema_of(node)


def call_of(node: Node, proto: NodeProto, given: Given, outputs: int) -> Call:
    """The node as the rules in `ops` see it."""
    like = constants.entry_of(node).like
    return _call(node, proto, given, outputs, like, None if like else _schema_for_rules(node))


def _call(
    node: Node,
    proto: NodeProto,
    given: Given,
    outputs: int,
    like: schemas.Schema | None,
    own: schemas.Schema | None,
) -> Call:
    schema = like or own
    attrs: dict[str, Any] = dict(attributes.defaults_of(schema)) if schema else {}
    for attribute in attributes.of(proto):
        attrs[text(attribute.name)] = attributes.decode(attribute)
    version = (
        ops.registry.NEWEST_OPSET
        if like
        else scopes.opsets(node._graph).get(scopes.domain_of(node), 0)
    )
    return Call(given, attrs, outputs, version, node._graph._doc.memo.presumptions.may_be_zero)
