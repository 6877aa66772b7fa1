"""The last resort: the function body by which ONNX defines an operator."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from onnx import FunctionProto, TypeProto

from graphedit.core.check import dump
from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.core.mutate.graft import Graft
from graphedit.ops import facts, schemas, versions
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import wire
from graphedit.targets.lowerings.registry import Lowering
from graphedit.transforms.inline import bind_attributes

if TYPE_CHECKING:
    from graphedit import Builder, Node


def of(node: Node) -> Lowering | None:
    schema = None if node.domain else schemas.lookup(node.op_type, node.graph.opset)
    raw: Any = schema and schema.raw
    has_body = schema and (raw.has_function or raw.has_context_dependent_function)
    return _lowering(node.op_type) if has_body and not node.is_random else None


@cache
def _lowering(op_type: str) -> Lowering:
    return Lowering((op_type,), onnx_definition, (), (), "", "", 0, False)


def onnx_definition(op: Builder, node: Node) -> Any:
    opset = node.graph.opset
    body = _body(node, opset)
    written_at = scopes.imports(body).get("", opset)
    for inner in wire.messages_in(body, "NodeProto"):
        steps = versions.steps(inner.op_type, written_at, opset)
        is_alike = not inner.domain and not any(step.changes for step in steps)
        require(is_alike, f"ONNX defines it with a {inner.op_type} of opset {written_at}")
    bind_attributes(body, node)
    given = [*node.inputs, *[None] * len(body.input)]
    known = dict(zip(body.input, given, strict=False))
    wanted = list(zip(body.output, node.outputs, strict=False))
    del body.output[:]
    copier = Graft(node.graph, known, f"{node.name or node.op_type}/")
    copier.contents(body)
    return [tensor and copier.known.get(name) for name, tensor in wanted]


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
