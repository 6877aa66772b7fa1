"""The last resort: the function body by which ONNX defines an operator."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from onnx import IR_VERSION, FunctionProto, GraphProto, ModelProto, TypeProto

from graphedit.core.check import dump
from graphedit.core.infer import inference
from graphedit.core.ir import reading
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.graft import Graft
from graphedit.ops import facts, schemas
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import wire
from graphedit.targets.conversion import Conversion
from graphedit.targets.lowerings.registry import Lowering
from graphedit.transforms.inline import bind_attributes
from graphedit.verify.pairing import as_graph

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor


def of(node: Node) -> Lowering | None:
    schema = None if node.domain else schemas.lookup(node.op_type, node.graph.opset)
    raw: Any = schema and schema.raw
    has_body = schema and (raw.has_function or raw.has_context_dependent_function)
    return _lowering(node.op_type) if has_body and not node.is_random else None


@cache
def _lowering(op_type: str) -> Lowering:
    return Lowering((op_type,), onnx_definition, (), (), "", "", 0, False)


def onnx_definition(op: Builder, node: Node) -> Any:
    body = _body(node, node.graph.opset)
    require(all(not inner.domain for inner in body.node), "ONNX defines it in another domain")
    bind_attributes(body, node)
    known = dict(zip(body.input, [*node.inputs, *[None] * len(body.input)], strict=False))
    for inner in wire.messages_in(body, "NodeProto"):
        inner.input[:] = ["" if known.get(name, name) is None else name for name in inner.input]
    outputs = list(zip(body.output, node.outputs, strict=False))
    wanted = [name for name, tensor in outputs if tensor is not None]
    copier = Graft(node.graph, known, f"{node.name or node.op_type}/")
    made = iter(copier.contents(_at_opset_of(node, body, known, wanted)))
    return [tensor and next(made) for _, tensor in outputs]


def _at_opset_of(
    node: Node, body: FunctionProto, inputs: dict[str, Tensor | None], outputs: list[str]
) -> GraphProto:
    """A body is written at the opset that brought its operator."""
    graph = GraphProto(name="body", node=body.node, output=[{"name": name} for name in outputs])
    for name, tensor in inputs.items():
        if tensor is not None:
            graph.input.add(name=name, type=facts.type_proto(inference.proved(tensor)))
    model = ModelProto(ir_version=IR_VERSION, graph=graph, opset_import=body.opset_import)
    with as_graph(reading.main_graph(node.graph), model) as scratch:
        with edit(scratch, "convert_opset"):
            Conversion(scratch, node.graph.opset).run(IR_VERSION)
        return dump.graph_proto(scratch)


def _body(node: Node, opset: int) -> FunctionProto:
    schema = schemas.lookup(node.op_type, opset)
    assert schema is not None
    raw: Any = schema.raw
    if written := [v for v in raw.function_opset_versions if v <= opset]:
        data = raw.get_function_with_opset_version(max(written))
    elif written := [v for v in raw.context_dependent_function_opset_versions if v <= opset]:
        types = [facts.type_proto(inference.proved(t)) if t else TypeProto() for t in node.inputs]
        data = raw.get_context_dependent_function_with_opset_version(
            max(written),
            dump.node_proto(node).SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    else:
        raise DeclinedError("ONNX defines it with the operators of a later opset")
    require(data, "ONNX has no definition for these settings and types")
    body = FunctionProto.FromString(data)
    defaults = (setting.default_value for setting in raw.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body
