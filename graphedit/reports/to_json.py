"""A model's structure as JSON."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, FunctionProto, TypeProto

from graphedit.core.infer import declarations
from graphedit.core.ir import attributes, constants, order, reading, scopes, weight_counts
from graphedit.errors import LoadError, SaveError
from graphedit.ops import facts
from graphedit.reports.plain_data import report
from graphedit.reports.stats import dtype_name
from graphedit.storage import arrays
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

MOST_VALUES = 64
Data = dict[str, Any]


def to_json(graph: Graph, path: str | os.PathLike[str] | None = None) -> str:
    """The structure as JSON text, which is also written to `path` if one is given.

    A tensor of more than 64 elements is given by type and size, without values. NaN and the
    infinities are strings, and bytes that are not UTF-8 are `{"base64": ...}`.

    >>> import json
    >>> json.loads(ge.example().to_json())["graph"]["nodes"][0]["inputs"]
    ['x', 'w_query']
    """
    reading.require_open(graph)
    model = reading.model_header(graph)
    content = {
        "ir_version": model.ir_version,
        "opsets": scopes.opsets(graph),
        "producer_name": text(model.producer_name),
        "producer_version": text(model.producer_version),
        "domain": text(model.domain),
        "model_version": model.model_version,
        **_notes(model),
        "graph": _scope(graph),
        "functions": [_scope(f) for f in reading.local_functions(graph) if reading.is_main(graph)],
    }
    result = json.dumps(report(content), indent=2, allow_nan=False)
    if path is not None:
        try:
            Path(path).expanduser().write_text(result + "\n", "utf-8")
        except OSError as error:
            raise SaveError(
                f"Cannot write {os.fspath(path)!r}: {error.strerror or error}. Check that its "
                "folder exists and can be written to."
            ) from error
    return result


def _notes(proto: Any) -> Data:
    metadata = {text(entry.key): text(entry.value) for entry in proto.metadata_props}
    notes = {"description": text(proto.doc_string), "metadata": metadata}
    return {key: value for key, value in notes.items() if value}


def _scope(scope: Graph) -> Data:
    proto = reading.scope_proto(scope)
    data: Data = {"name": text(proto.name), **_notes(proto)}
    if isinstance(proto, FunctionProto):
        data["domain"], _, data["overload"] = scopes.function_key(scope)
        data["opsets"] = scopes.opsets(scope)
        data["attributes"] = dict.fromkeys(map(text, proto.attribute))
        data["attributes"] |= {text(a.name): _attribute(a) for a in proto.attribute_proto}
    return data | {
        "inputs": [_port(tensor) for tensor in constants.feedable(scope)],
        "outputs": [_port(tensor) for tensor in scope.outputs],
        "initializers": [
            {"name": t.name, "storage": weight_counts.storage_of(t), **_constant(held)}
            for t in scopes.roots(scope)
            if reading.is_initializer(t) and (held := constants.held(t)) is not None
        ],
        "nodes": [_node(node) for node in order.nodes(scope)],
    }


def _port(tensor: Tensor) -> Data:
    return {"name": tensor.name, **_type(declarations.shown(tensor))}


def _type(fact: facts.Fact) -> Data:
    dtype = facts.describe(facts.Fact(fact.elem)) if fact.elem else None
    return {"type": facts.describe(fact), "dtype": dtype, "shape": fact.shape}


def _constant(proto: arrays.AnyTensorProto) -> Data:
    data = {"dtype": dtype_name(proto), "shape": list(proto.dims), "size": arrays.byte_size(proto)}
    if weight_counts.parameters(proto) > MOST_VALUES:
        return data
    try:
        return data | {"values": arrays.to_array(proto).reshape(-1).tolist()}
    except LoadError as error:
        return data | {"error": str(error)}


def _node(node: Node) -> Data:
    proto, settings = reading.node_proto(node), {}
    for attribute in proto.attribute:
        name = text(attribute.name)
        settings[name] = _attribute(attribute, reading.attribute_bodies(node, name))
    return {
        "name": node.name,
        "op_type": node.op_type,
        "domain": node.domain,
        **({"overload": text(proto.overload)} if proto.overload else {}),
        "inputs": node.inputs.names,
        "outputs": node.outputs.names,
        "attributes": settings,
        **_notes(proto),
    }


def node_in_full(node: Node) -> Data:
    """A node's entry, with the type, the maker and the readers of each tensor that it touches."""
    tensors = {}
    for tensor in (*scopes.reads(node), *scopes.present(node.outputs)):
        held, producer = constants.held(tensor), tensor.producer
        tensors[tensor.name] = {
            **_type(declarations.shown(tensor)),
            **({} if held is None else _constant(held)),
            "producer": producer and producer.name,
            "consumers": tensor.consumers.names,
        }
    return _node(node) | {"tensors": tensors}


def _attribute(proto: AttributeProto, bodies: tuple[Graph, ...] = ()) -> Data:
    kind = AttributeProto.AttributeType.Name(attributes.kind_of(proto)).lower()
    if proto.ref_attr_name:
        return {"type": kind, "reference": text(proto.ref_attr_name)}
    stored, many = attributes.stored(proto), attributes.is_list(proto)
    items = [_scope(body) for body in bodies] or list(map(_item, stored if many else [stored]))
    return {"type": kind, "value": items if many else items[0]}


def _item(item: Any) -> Any:
    if isinstance(item, arrays.AnyTensorProto):
        return _constant(item)
    if isinstance(item, TypeProto):
        return _type(facts.from_type(item))
    # What is left of messages is a graph that no node holds, such as a function's default.
    return {"name": text(item.name)} if hasattr(item, "ByteSize") else item
