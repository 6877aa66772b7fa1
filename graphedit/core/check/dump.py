"""From records back to protos. Large weights stay markers."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from google.protobuf.message import Message
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

from graphedit.core.infer import declarations
from graphedit.core.ir import order, scopes
from graphedit.core.ir.load import GRAPH_LISTS, collector_paused, load_like
from graphedit.ops import registry
from graphedit.storage import wire
from graphedit.storage.arrays import AnyTensorProto
from graphedit.storage.blobs import blobs_in
from graphedit.storage.wire import encode, set_text, text

if TYPE_CHECKING:
    from graphedit.core.ir.state import Declaration
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.skeleton import Skeleton
    from graphedit.tensor import Tensor

Named = TypeVar("Named", bound=ValueInfoProto | AnyTensorProto)


class _Headers(dict[int, bytes]):
    """What precedes a payload in one field, by the payload's length."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __missing__(self, length: int) -> bytes:
        header = wire.header(self.number, length)
        return header if length > 4096 else self.setdefault(length, header)


_GRAPH_NODE, _FUNCTION_NODE = _Headers(1), _Headers(7)
_INPUT, _OUTPUT, _NAME = _Headers(1), _Headers(2), _Headers(3)


def is_pristine(graph: Graph) -> bool:
    return graph._doc.journal.position == 0


def skeleton(graph: Graph) -> Skeleton:
    """The whole model that `graph` is a scope of, sorted."""
    doc = graph._doc
    doc.require_open()
    if is_pristine(graph) and not doc.unsorted:
        return doc.original
    dumped, doc.dumped = doc.dumped, None
    if dumped is not None and dumped[0] == (doc.journal.version, registry.revision):
        return dumped[1]
    # Nodes are a graph's first field, so they can be put in front without protobuf parsing them.
    rest, at = doc.original.with_model(model_proto(graph, nodes=False)).data, 0
    while (found := wire.read_field(rest, at))[0] >> 3 != ModelProto.GRAPH_FIELD_NUMBER:
        at = found[2]
    _, start, end = found
    with collector_paused():
        nodes = _nodes(doc.main, _GRAPH_NODE)
    length = wire.header(ModelProto.GRAPH_FIELD_NUMBER, len(nodes) + end - start)
    data = b"".join([rest[:at], length, nodes, rest[start:]])
    return replace(doc.original, data=data, blobs=blobs_in(data), file=None)


def size(graph: Graph) -> int:
    """Of the whole model. Its skeleton is kept for the `save` that mostly follows."""
    doc, found = graph._doc, skeleton(graph)
    doc.dumped = (doc.journal.version, registry.revision), found
    return found.size


def copy(graph: Graph) -> Graph:
    twin = load_like(graph, skeleton(graph))
    twin._doc.ancestor = graph._doc.ancestor
    return twin


def model_proto(graph: Graph, *, nodes: bool = True) -> ModelProto:
    doc = graph._doc
    model = wire.clone(doc.header, "graph")
    with collector_paused():
        _fill_graph(model.graph, doc.main, nodes=nodes)
        model.functions.extend(function_proto(function) for function in doc.functions)
    _rename_in_training(model, doc.main)
    return model


def graph_proto(scope: Graph) -> GraphProto:
    proto = GraphProto()
    _fill_graph(proto, scope)
    return proto


def _fill_graph(out: GraphProto, scope: Graph, *, nodes: bool = True) -> None:
    assert isinstance(scope._proto, GraphProto)
    out.CopyFrom(scope._proto)
    for name in GRAPH_LISTS:
        out.ClearField(name)
    out.SetInParent()
    if nodes:
        out.MergeFromString(_nodes(scope, _GRAPH_NODE))
    out.input.extend(_described(*port) for port in scope._inputs if port.tensor._alive)
    out.output.extend(_described(*port) for port in scope._outputs)
    listed_as_inputs = scope._doc.header.ir_version < 4 and scope._outer is None
    for tensor in scopes.initializers(scope):
        assert tensor._weight is not None
        weight = _named(tensor._weight.proto, tensor._name)
        if isinstance(weight, TensorProto):
            out.initializer.append(weight)
        else:
            out.sparse_initializer.append(weight)
        if listed_as_inputs and tensor._input is None and tensor._serial > scope._doc.loaded:
            out.input.append(_described(tensor, declarations.AUTOMATIC))
    out.value_info.extend(_infos(scope))
    _rename_in_annotations(out, scope)


def function_proto(scope: Graph) -> FunctionProto:
    assert isinstance(scope._proto, FunctionProto)
    out = wire.clone(scope._proto, "node", "input", "output", "value_info")
    out.MergeFromString(_nodes(scope, _FUNCTION_NODE))
    for side, ports in (("input", scope._inputs), ("output", scope._outputs)):
        for port in ports:
            set_text(out, side, port.tensor._name)
    out.value_info.extend(_infos(scope))
    return out


def _nodes(scope: Graph, headers: _Headers) -> bytes:
    pieces = bytearray()
    for node in order.nodes(scope):
        data = node_bytes(node) if node._stale or node._bodies else node._proto.SerializeToString()
        pieces += headers[len(data)]
        pieces += data
    return bytes(pieces)


def node_bytes(node: Node) -> bytes:
    """Inputs, outputs and name are a node's first fields, so they are simply put in front."""
    proto = node._proto
    if node._bodies or proto.device_configurations:
        proto = _with_current_parts(node)
    loaded, at, tag = proto.SerializeToString(), 0, 0
    end = len(loaded)
    while at < end and loaded[at] in (0x0A, 0x12, 0x1A):
        tag, length = loaded[at], loaded[at + 1]
        at = at + 2 + length if length < 128 else wire.read_field(loaded, at)[2]
    pieces: list[bytes] = []
    for headers, tensors in ((_INPUT, node._inputs), (_OUTPUT, node._outputs)):
        for tensor in tensors:
            name = b"" if tensor is None else encode(tensor._name)
            pieces += headers[len(name)], name
    if node._name or (tag == 0x1A and not proto.name):
        name = encode(node._name)
        pieces += _NAME[len(name)], name
    return b"".join(pieces) + loaded[at:]


def node_proto(node: Node) -> NodeProto:
    return NodeProto.FromString(node_bytes(node))


def _with_current_parts(node: Node) -> NodeProto:
    proto = wire.clone(node._proto)
    for attribute in proto.attribute:
        group = (node._bodies or {}).get(text(attribute.name), ())
        targets = [attribute.g] if attribute.HasField("g") else attribute.graphs
        for target, body in zip(targets, group, strict=False):
            _fill_graph(target, body)
    slots = [
        *zip(proto.input, node._inputs, strict=False),
        *zip(proto.output, node._outputs, strict=False),
    ]
    current = {old: tensor._name for old, tensor in slots if tensor is not None}
    for configuration in proto.device_configurations:
        for spec in configuration.sharding_spec:
            if spec.tensor_name in current:
                set_text(spec, "tensor_name", current[spec.tensor_name])
    return proto


def _named(proto: Named, name: str) -> Named:
    if _name_holder(proto).name != name:
        proto = wire.clone(proto)
        set_text(_name_holder(proto), "name", name)
    return proto


def _name_holder(proto: ValueInfoProto | AnyTensorProto) -> ValueInfoProto | TensorProto:
    return proto.values if isinstance(proto, SparseTensorProto) else proto


def _described(tensor: Tensor, declaration: Declaration) -> ValueInfoProto:
    return _named(declarations.refreshed(tensor, declaration), tensor._name)


def _infos(scope: Graph) -> list[ValueInfoProto]:
    """The loaded entries, in their order, and then the new ones."""
    infos, seen = [], set()
    for tensor, proto in scope._loaded_infos:
        if tensor is None:
            if not scopes.rivals(scope, text(proto.name)):
                infos.append(proto)
        elif not tensor._alive:
            continue
        elif tensor._graph is scope and tensor not in seen:
            seen.add(tensor)
            infos += _info(tensor)
        elif declarations.still_fits(tensor, proto):
            infos.append(_named(proto, tensor._name))
    if scope._doc.redeclared:
        for tensor in scopes.tensors_of(scope):
            if tensor._info is not None and tensor not in seen:
                infos += _info(tensor)
    return infos


def _info(tensor: Tensor) -> list[ValueInfoProto]:
    if tensor._info is None or not declarations.is_worth_writing(tensor, tensor._info):
        return []
    return [_described(tensor, tensor._info)]


def _rename_in_annotations(out: GraphProto, scope: Graph) -> None:
    for index in reversed(range(len(out.quantization_annotation))):
        note = out.quantization_annotation[index]
        subject = scope._annotated.get(text(note.tensor_name))
        if subject is not None and not subject._alive:
            del out.quantization_annotation[index]
            continue
        if subject is not None:
            set_text(note, "tensor_name", subject._name)
        for entry in note.quant_parameter_tensor_names:
            _follow(entry, "value", scope)


def _rename_in_training(model: ModelProto, main: Graph) -> None:
    for training in model.training_info:
        for entry in (*training.initialization_binding, *training.update_binding):
            _follow(entry, "key", main)
        for entry in training.update_binding:
            _follow(entry, "value", main)
        for graph in wire.messages_in(training.algorithm, "GraphProto"):
            for info in graph.output:
                _follow(info, "name", main)
            for node in graph.node:
                names = [text(name) for name in node.input]
                node.ClearField("input")
                for name in names:
                    tensor = main._mentions.get(name)
                    set_text(node, "input", tensor._name if tensor else name)


def _follow(message: Message, name: str, scope: Graph) -> None:
    if (tensor := scope._mentions.get(text(getattr(message, name)))) is not None:
        set_text(message, name, tensor._name)
