"""Constants and attributes as Python. Each function gives None for what is better captured."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, TensorProto

from graphedit.core.ir import attributes, constants
from graphedit.display.code.source import listed, quoted
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_MOST_INTEGERS = 8
_MOST_FLOATS = 4
# Floats with more digits than this were learned, and not typed.
_MOST_DIGITS = 4
_LONGEST_LIST = 32
_LONGEST_STRING = 60
# What Python's own numbers become where no other input tells.
_NATURAL = ("bool", "int64", "float32")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def _number(item: Any) -> str:
    """The shortest that rounds to it in its own type."""
    if item.dtype.kind != "f":
        return repr(item.item())
    return repr(float(str(item))) if np.isfinite(item) else f'float("{item}")'


def _nested(array: Any) -> str:
    return f"[{listed(map(_nested, array))}]" if array.ndim else _number(array[()])


def _has_numpy_name(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and dtype.kind in "biuf" and hasattr(np, dtype.type.__name__)


def _type_name(dtype: np.dtype[Any]) -> str:
    return "bool" if dtype.kind == "b" else f"np.{dtype.name}"


def _array(array: arrays.Array, *, typed: bool) -> str | None:
    if array.dtype.kind in "OSUc" or (not array.size and array.ndim > 1):
        return None
    if not _has_numpy_name(array.dtype):  # Such as bfloat16 or int4.
        array, typed = array.astype(np.float64 if arrays.is_float(array.dtype) else np.int64), False
    if array.dtype.kind == "f" and np.isnan(array).any():  # It equals nothing.
        return None
    text = _nested(array)
    if not typed:
        return text
    kind = _type_name(array.dtype)
    return f"np.array({listed([text, kind])})" if array.ndim else f"{kind}({text})"


def _is_small(held: arrays.AnyTensorProto) -> bool:
    size = math.prod(held.dims)
    if not isinstance(held, TensorProto) or size > _MOST_INTEGERS:
        return False
    if size <= 1 or not arrays.is_float(arrays.numpy_dtype(held.data_type)):
        return True
    values = arrays.to_array(held).reshape(-1)
    rounded = np.array([float(f"{float(item):.{_MOST_DIGITS}g}") for item in values])
    return size <= _MOST_FLOATS and bool(np.all(rounded.astype(values.dtype) == values))


def of_input(tensor: Tensor, reader: Node, slot: int) -> str | None:
    """A small constant, with its type where a replacement would otherwise get another."""
    held = constants.held(tensor) if constants.is_constant(tensor) else None
    if held is None or not _is_small(held):
        return None
    value, schema = constants.value(tensor), constants.schema_of(reader)
    has_peer = schema is not None and any(
        other is not None
        and not constants.is_constant(other)
        and schema.type_of_input(index) == schema.type_of_input(slot)
        for index, other in enumerate(reader._inputs)
    )
    return _array(value, typed=not has_peer and value.dtype.name not in _NATURAL)


def of_attribute(attribute: AttributeProto, node: Node) -> str | None:
    held = attributes.stored(attribute)
    if isinstance(held, TensorProto):
        return _array(arrays.to_array(held), typed=True) if _is_small(held) else None
    if attributes.is_list(attribute):
        if len(held) > _LONGEST_LIST:
            return None
        items = list(map(_item, attributes.decode(attribute)))
        return None if None in items else f"[{listed(map(str, items))}]"
    if attribute.name in _TYPE_ATTRIBUTES and isinstance(held, int) and constants.schema_of(node):
        dtype = arrays.numpy_dtype(held)
        if dtype is not None and _has_numpy_name(dtype):
            return _type_name(dtype)
    return _item(attributes.decode(attribute))


def _item(value: object) -> str | None:
    if isinstance(value, str | bytes):
        return quoted(value) if len(value) <= _LONGEST_STRING else None
    if isinstance(value, float):
        return _array(np.array(value, np.float32), typed=False)
    return repr(value) if isinstance(value, int) else None


def is_default(attribute: AttributeProto, node: Node) -> bool:
    """Whether a pattern that leaves it out still matches, and says as much."""
    name, schema = attribute.name, constants.schema_of(node)
    if schema is None or name in schema.required or name not in schema.attributes:
        return False
    if name in schema.defaults:
        return bool(attributes.stored(attribute) == attributes.stored(schema.defaults[name]))
    return name != "perm" and constants.is_implied(node, name, attributes.decode(attribute))
