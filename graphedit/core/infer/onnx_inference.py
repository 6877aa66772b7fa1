"""onnx's own inference, one node at a time: for operators that have no rule, and for the check."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper, shape_inference

from graphedit.core.ir import constants, scopes
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.storage import wire
from graphedit.symbolic import Expr, Size, spell

if TYPE_CHECKING:
    from graphedit.node import Node

Given = Sequence[Fact | None]
# Starts the name under which onnx sees a size that has none.
_UNNAMED = "\N{INVERTED QUESTION MARK}"


def stand_in(node: Node) -> NodeProto:
    """The node, with inputs named `in0`, `in1`, ... and outputs named `out0`, ..."""
    return _stand_in(node._proto, node._inputs, node._outputs)


def _stand_in(proto: NodeProto, inputs: Sequence[object], outputs: Sequence[object]) -> NodeProto:
    proto = wire.clone(proto, "input", "output", "name")
    proto.input.extend(f"in{i}" if present else "" for i, present in enumerate(inputs))
    proto.output.extend(f"out{i}" if present else "" for i, present in enumerate(outputs))
    if proto.domain == "ai.onnx":
        proto.ClearField("domain")
    return proto


def model_around(node: Node, given: Given) -> ModelProto:
    """A model of this node alone."""
    types = [fact and facts.type_proto(fact) for fact in given]
    return _model(node, stand_in(node), given, types)


def _model(
    node: Node, proto: NodeProto, given: Given, types: Sequence[TypeProto | None]
) -> ModelProto:
    graph = GraphProto(name="one", node=[proto])
    for index, (fact, kind) in enumerate(zip(given, types, strict=True)):
        if fact is None:
            continue
        graph.input.add(name=f"in{index}", type=kind)
        if (value := facts.to_constant(fact)) is not None:
            value.name = f"in{index}"
            graph.initializer.append(value)
    imports = [helper.make_opsetid(*entry) for entry in scopes.opsets(node._graph).items()]
    return ModelProto(ir_version=10, graph=graph, opset_import=imports)


def output_facts(
    node: Node, proto: NodeProto, given: Given, outputs: Sequence[object]
) -> tuple[Fact, ...]:
    """Where onnx fails, the element types that the schema ties to an input are left."""
    found = None
    # Of a node that has lost its bodies, it would know nothing, and onnx 1.18 would crash.
    if not any(attribute.HasField("g") for attribute in proto.attribute):
        with suppress(Exception):  # onnx's C++ raises many kinds.
            found = _inferred(node, _stand_in(proto, given, outputs), given)
    if found is None:
        schema = constants.schema_of(node)
        assert schema is not None
        elems = schema.output_elems([fact and fact.elem for fact in given], len(outputs))
        return tuple(Fact(elem, is_opaque=True) for elem in elems)
    is_opaque = any(fact.is_opaque for fact in given if fact is not None)
    results = (found.get(f"out{index}", UNKNOWN) for index in range(len(outputs)))
    return tuple(r._replace(is_opaque=True) if is_opaque and r.dims is None else r for r in results)


def objection(node: Node, given: Given) -> str:
    """Why onnx holds that the node cannot take these inputs, if it does."""
    if not all(fact.is_typed for fact in given if fact is not None):
        return ""
    try:
        _asked(node, stand_in(node), given)
    except Exception as error:
        return " ".join(str(error).split())
    return ""


def _inferred(node: Node, proto: NodeProto, given: Given) -> dict[str, Fact]:
    found, names = _asked(node, proto, given)
    meanings = {name: size for size, name in names.items()}
    return {name: _read(facts.from_type(kind), meanings) for name, kind in found.items()}


def _asked(
    node: Node, proto: NodeProto, given: Given
) -> tuple[dict[str, TypeProto], dict[Expr, str]]:
    """onnx's types for the outputs, and the names under which it saw the sizes."""
    sizes = dict.fromkeys(
        s for fact in given if fact for s in fact.dims or () if isinstance(s, Expr)
    )
    names = {s: spell(s) if s.is_named else f"{_UNNAMED}{i}" for i, s in enumerate(sizes)}

    def type_of(fact: Fact) -> TypeProto:
        sizes = (names[s] if isinstance(s, Expr) else s for s in fact.dims or ())
        return facts.to_type(fact.elem, None if fact.dims is None else tuple(sizes), fact.other)

    types = [fact and type_of(fact) for fact in given]
    schema = constants.schema_of(node)
    assert schema is not None
    if schema.raw.has_type_and_shape_inference_function:
        values = [fact and facts.to_constant(fact) for fact in given]
        found = shape_inference.infer_node_outputs(
            schema.raw,
            proto,
            {f"in{index}": kind for index, kind in enumerate(types) if kind is not None},
            {f"in{index}": value for index, value in enumerate(values) if value is not None},
            opset_imports=[helper.make_opsetid(*e) for e in scopes.opsets(node._graph).items()],
        )
    else:  # It is defined by a function alone.
        model = shape_inference.infer_shapes(_model(node, proto, given, types), data_prop=True)
        found = {info.name: info.type for info in model.graph.value_info}
    return found, names


def _read(fact: Fact, meanings: dict[str, Expr]) -> Fact:
    """onnx's own names for unknown sizes mean nothing beyond one call."""

    def meaning(size: Size | None) -> Size | None:
        if not isinstance(size, Expr):
            return size
        is_kept = bool(fact.other) and not spell(size).startswith((_UNNAMED, "unk__"))
        return size if is_kept else meanings.get(spell(size))

    return facts.map_dims(fact, meaning)
