"""Handing onnxruntime the values that its NumPy bridge garbles or refuses, and taking them back."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from onnx import TensorProto

from graphedit.ops.runtime_schemas import import_onnxruntime
from graphedit.storage import arrays

_NUMPY_LACKS = {
    f"tensor({name.lower()})": code
    for name, code in TensorProto.DataType.items()
    if code >= TensorProto.BFLOAT16
}


def is_foreign(type_name: str) -> bool:
    """Whether onnxruntime's name for a type means one that NumPy lacks, such as bfloat16."""
    return type_name.lower() in _NUMPY_LACKS


def as_text(array: arrays.Array) -> arrays.Array:
    """onnxruntime would call `str` on bytes, and so keep the `b` and the quotes."""
    items = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    return np.array(items, object).reshape(array.shape)


def to_runtime(array: arrays.Array) -> Any:
    """An `OrtValue` with the same bits."""
    proto = arrays.to_proto(array)
    make = import_onnxruntime().OrtValue.ortvalue_from_shape_and_type
    value = make(list(array.shape), proto.data_type)
    if proto.raw_data:
        ctypes.memmove(value.data_ptr(), proto.raw_data, len(proto.raw_data))
    return value


def from_runtime(value: Any) -> arrays.Array:
    proto = TensorProto(data_type=_NUMPY_LACKS[value.data_type().lower()], dims=value.shape())
    size = arrays.byte_size(proto)
    proto.raw_data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return arrays.to_array(proto).copy()
