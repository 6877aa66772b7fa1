"""Inferring one node's outputs from its inputs, with onnx."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper, shape_inference

from graphedit.core.infer import symbolic
from graphedit.core.ir import attributes, constants, order, scopes
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Fact, Outcome
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

Given = tuple[Fact | None, ...]
_MOST_REMEMBERED = 50_000


def infer(node: Node, given: Given) -> Outcome:
    """For a node without bodies. Models repeat themselves, so outcomes are remembered."""
    if node._op_type == "Constant" and (held := constants.held_by_node(node)) is not None:
        return Outcome((facts.from_constant(held),) * len(node._outputs))
    scope, proto = node._graph, node._proto
    doc = scope._doc
    attrs = tuple([attribute.SerializeToString() for attribute in proto.attribute[:]])
    root = scope if scope._outer is None else scopes.root_of(scope)
    made = len(node._outputs) if all(node._outputs) else tuple(map(bool, node._outputs))
    key = root, node._op_type, proto.domain, doc.functions and proto.overload, attrs, given, made
    outcome = doc.inferences.get(key)
    if outcome is None:
        if len(doc.inferences) > _MOST_REMEMBERED:
            doc.inferences.clear()
        outcome = doc.inferences[key] = _infer(node, given)
    return outcome


def stand_in(node: Node) -> NodeProto:
    """The node, with inputs named `in0`, `in1`, ... and outputs named `out0`, ..."""
    proto = wire.clone(node._proto, "input", "output", "name")
    proto.input.extend(f"in{i}" if t else "" for i, t in enumerate(node._inputs))
    proto.output.extend(f"out{i}" if t else "" for i, t in enumerate(node._outputs))
    if proto.domain == "ai.onnx":
        proto.ClearField("domain")
    return proto


def model_around(node: Node, given: Given) -> ModelProto:
    """A model of this node alone."""
    graph = GraphProto(name="one", node=[stand_in(node)])
    for index, fact in enumerate(given):
        if fact is None:
            continue
        graph.input.add(name=f"in{index}", type=facts.to_type(*fact.type))
        if (value := facts.to_constant(fact)) is not None:
            value.name = f"in{index}"
            graph.initializer.append(value)
    imports = [helper.make_opsetid(*entry) for entry in scopes.opsets(node._graph).items()]
    return ModelProto(ir_version=10, graph=graph, opset_import=imports)


def _infer(node: Node, given: Given) -> Outcome:
    unknown = (UNKNOWN,) * len(node._outputs)
    schema, function = constants.schema_of(node), scopes.callee(node)
    if function is None:
        if schema is None or schema.violation(given, len(node._outputs), node._proto.attribute):
            return Outcome(unknown)
        if any(attribute.ref_attr_name for attribute in node._proto.attribute):
            return Outcome(unknown)
    try:
        direct = function is None and schema and schema.raw.has_type_and_shape_inference_function
        types = _by_schema(node, given) if direct else _by_expansion(node, given)
    except Exception as error:  # onnx's C++ raises many kinds.
        all_typed = all(fact.is_typed for fact in given if fact is not None)
        return Outcome(_salvaged(node, given), " ".join(str(error).split()) if all_typed else "")
    symbols = {d for fact in given if fact for d in fact.dims or () if isinstance(d, str)}
    results = [_read(types.get(f"out{i}"), symbols) for i in range(len(node._outputs))]
    if results and function is None and scopes.is_op(node, *symbolic.OPERATORS):
        attrs = {a.name: attributes.decode(a) for a in node._proto.attribute}
        results[0] = symbolic.sharpen(node._op_type, attrs, given, results[0])
    blind = any(fact.blind for fact in given if fact is not None)
    return Outcome(
        tuple(r._replace(blind=True) if blind and r.dims is None else r for r in results)
    )


def _salvaged(node: Node, given: Given) -> tuple[Fact, ...]:
    """The element types that the schema ties to an input, where inference as a whole failed."""
    schema = constants.schema_of(node)
    if schema is None or not schema.raw.outputs:
        return (UNKNOWN,) * len(node._outputs)
    elems = {
        schema.type_of_input(i): f.elem for i, f in reversed(list(enumerate(given))) if f and f.elem
    }
    formal = [output.type_str for output in schema.raw.outputs]
    found = [elems.get(formal[min(i, len(formal) - 1)], 0) for i in range(len(node._outputs))]
    if node._op_type == "Cast":
        found = [constants.attribute(node, "to")]
    return tuple(Fact(elem if isinstance(elem, int) else 0, blind=True) for elem in found)


def _read(proto: TypeProto | None, symbols: set[str]) -> Fact:
    fact = UNKNOWN if proto is None else facts.from_type(proto)
    if fact.dims is None:
        return fact
    # onnx's own names for unknown sizes mean nothing beyond one call.
    return fact._replace(
        dims=tuple(d if isinstance(d, int) or d in symbols else None for d in fact.dims)
    )


def _by_schema(node: Node, given: Sequence[Fact | None]) -> dict[str, TypeProto]:
    schema = constants.schema_of(node)
    assert schema is not None
    named = {f"in{index}": fact for index, fact in enumerate(given) if fact is not None}
    values = {name: facts.to_constant(fact) for name, fact in named.items()}
    return shape_inference.infer_node_outputs(
        schema.raw,
        stand_in(node),
        {name: facts.to_type(*fact.type) for name, fact in named.items()},
        {name: value for name, value in values.items() if value is not None},
        opset_imports=[helper.make_opsetid(*item) for item in scopes.opsets(node._graph).items()],
    )


def _by_expansion(node: Node, given: Given) -> dict[str, TypeProto]:
    """For local functions, and operators that are defined by a function alone."""
    from graphedit.core.check import dump

    model = model_around(node, given)
    if node._graph._doc.main is scopes.root_of(node._graph):
        model.functions.extend(map(dump.function_proto, called_functions([node])))
    inferred = shape_inference.infer_shapes(model, data_prop=True)
    return {info.name: info.type for info in inferred.graph.value_info}


def called_functions(nodes: Sequence[Node]) -> list[Graph]:
    """The local functions that these nodes call, directly or not."""
    found: dict[Graph, None] = {}
    pending = list(nodes)
    while pending:
        function = scopes.callee(pending.pop())
        if function is not None and function not in found:
            found[function] = None
            pending += order.walk(function)
    return list(found)
