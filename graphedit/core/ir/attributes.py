"""Between Python values and `AttributeProto`s."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from graphedit.core.ir.state import ScopeState
from graphedit.errors import EditError
from graphedit.ops.schemas import Schema
from graphedit.storage import arrays, wire

A = AttributeProto
_FIELDS = {
    A.FLOAT: "f",
    A.INT: "i",
    A.STRING: "s",
    A.TENSOR: "t",
    A.GRAPH: "g",
    A.SPARSE_TENSOR: "sparse_tensor",
    A.TYPE_PROTO: "tp",
    A.FLOATS: "floats",
    A.INTS: "ints",
    A.STRINGS: "strings",
    A.TENSORS: "tensors",
    A.GRAPHS: "graphs",
    A.SPARSE_TENSORS: "sparse_tensors",
    A.TYPE_PROTOS: "type_protos",
}
_LIST_OF: dict[int, int] = {
    A.FLOAT: A.FLOATS,
    A.INT: A.INTS,
    A.STRING: A.STRINGS,
    A.TENSOR: A.TENSORS,
    A.GRAPH: A.GRAPHS,
    A.SPARSE_TENSOR: A.SPARSE_TENSORS,
    A.TYPE_PROTO: A.TYPE_PROTOS,
}
_ITEM_OF = {many: one for one, many in _LIST_OF.items()}


def of(node: NodeProto) -> Sequence[AttributeProto]:
    """A node's attributes. A list is several times as quick to go through as protobuf's field."""
    held = node.attribute
    return held[:] if held else ()


def has_reference(node: NodeProto) -> bool:
    """Whether the call of a function decides one of the node's attributes."""
    for attribute in of(node):  # noqa: SIM110 - It runs for each node, and any() is slower.
        if attribute.ref_attr_name:
            return True
    return False


def kind_of(attribute: AttributeProto) -> int:
    """The attribute's type. Models before IR version 2 leave it out."""
    if attribute.type:
        return attribute.type
    filled = {descriptor.name for descriptor, _ in attribute.ListFields()}
    return next((kind for kind, name in _FIELDS.items() if name in filled), A.UNDEFINED)


def stored(attribute: AttributeProto) -> Any:
    """The field that holds the value, as protobuf gives it."""
    name = _FIELDS.get(kind_of(attribute))  # type: ignore[call-overload]
    return getattr(attribute, name) if name else None


def is_list(attribute: AttributeProto) -> bool:
    return kind_of(attribute) in _ITEM_OF


def decode(attribute: AttributeProto) -> Any:
    """The Python value. A reference to a function's attribute stays a proto."""
    if attribute.ref_attr_name:
        return wire.clone(attribute)
    if (kind := attribute.type) == A.INT:
        return attribute.i
    if kind == A.INTS:
        return attribute.ints[:]
    value = stored(attribute)
    return [_decode_item(item) for item in value] if is_list(attribute) else _decode_item(value)


@cache
def defaults_of(schema: Schema) -> Mapping[str, Any]:
    """The Python values of the attributes that a node may leave out."""
    return {name: decode(attribute) for name, attribute in schema.defaults.items()}


def _decode_item(item: Any) -> Any:
    if isinstance(item, bytes):
        try:
            return item.decode()
        except UnicodeDecodeError:
            return item
    if isinstance(item, TensorProto):
        return arrays.to_array(item)
    return wire.clone(item) if isinstance(item, SparseTensorProto | TypeProto) else item


def _natural_kind(value: Any) -> int:
    kinds: list[tuple[Any, int]] = [
        (Integral | np.bool_ | np.dtype | type, A.INT),
        (Real, A.FLOAT),
        (str | bytes, A.STRING),
        (np.ndarray | TensorProto, A.TENSOR),
        (GraphProto | ScopeState, A.GRAPH),
        (SparseTensorProto, A.SPARSE_TENSOR),
        (TypeProto, A.TYPE_PROTO),
    ]
    for classes, kind in kinds:
        if isinstance(value, classes):
            return kind
    items = {_natural_kind(item) for item in value} or {A.INT}
    if items == {A.INT, A.FLOAT}:
        return A.FLOATS
    (only,) = items
    return _LIST_OF[only]


def _encode_item(item: Any, kind: int) -> Any:
    if isinstance(item, np.ndarray) and kind in (A.INT, A.FLOAT):
        item = item.item()
    if kind == A.INT:
        if isinstance(item, np.dtype | type):
            return arrays.elem_type(item)
        if int(item) == item:
            return int(item)
    elif kind == A.FLOAT and not isinstance(item, str | bytes):
        return float(item)
    elif kind == A.STRING and isinstance(item, str | bytes):
        return wire.encode(item) if isinstance(item, str) else item
    elif kind == A.TENSOR:
        if isinstance(item, TensorProto):
            return item
        array = np.asarray(item)
        is_python_float = array.dtype == np.float64 and not isinstance(item, np.ndarray)
        return arrays.to_proto(array.astype(np.float32) if is_python_float else array)
    elif kind == A.GRAPH and isinstance(item, GraphProto | ScopeState):
        return GraphProto()  # The node keeps its bodies apart.
    elif kind in (A.SPARSE_TENSOR, A.TYPE_PROTO):
        return item
    raise TypeError


def encode(op_type: str, name: str, value: Any, kind: int | None) -> AttributeProto:
    """An attribute of the type `kind`, or else of the type that suits the value."""
    try:
        if isinstance(value, AttributeProto):
            attribute = wire.clone(value)
            attribute.name = name
            return attribute
        kind = kind or _natural_kind(value)
        if kind not in _ITEM_OF:
            content = _encode_item(value, kind)
        elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
            content = [_encode_item(item, _ITEM_OF[kind]) for item in value]
        else:
            raise TypeError
        fields: dict[str, Any] = {"type": kind, _FIELDS[kind]: content}  # type: ignore[index]
        return AttributeProto(name=name, **fields)
    except (TypeError, ValueError, KeyError, OverflowError):
        wanted = A.AttributeType.Name(kind) if kind else "a number, string, array, graph or list"
        raise EditError(
            f"The attribute {name!r} of {op_type} takes {wanted}, and {value!r:.80} is not that."
        ) from None
