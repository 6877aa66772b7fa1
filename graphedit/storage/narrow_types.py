"""bfloat16 and the 8-bit and 4-bit types, with the same dtypes under every version of onnx.

onnx 1.18 calls most of them float32, and reads and writes them by rules of its own.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    TensorProto.FLOAT8E4M3FN: np.dtype(ml_dtypes.float8_e4m3fn),
    TensorProto.FLOAT8E4M3FNUZ: np.dtype(ml_dtypes.float8_e4m3fnuz),
    TensorProto.FLOAT8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    TensorProto.FLOAT8E5M2FNUZ: np.dtype(ml_dtypes.float8_e5m2fnuz),
    TensorProto.UINT4: np.dtype(ml_dtypes.uint4),
    TensorProto.INT4: np.dtype(ml_dtypes.int4),
    TensorProto.FLOAT4E2M1: np.dtype(ml_dtypes.float4_e2m1fn),
}
ELEM_TYPES = {dtype: number for number, dtype in DTYPES.items()}
_TWO_IN_A_BYTE = (TensorProto.UINT4, TensorProto.INT4, TensorProto.FLOAT4E2M1)


def decode(proto: TensorProto) -> NDArray[Any]:
    """Raises `ValueError` if the data does not fit the shape."""
    dtype = DTYPES[proto.data_type]
    if proto.HasField("raw_data"):
        words = np.frombuffer(proto.raw_data, f"<u{dtype.itemsize}")
    else:
        words = np.array(proto.int32_data, np.int32)
    words = words.astype(f"u{dtype.itemsize}", copy=False)
    if proto.data_type in _TWO_IN_A_BYTE:
        words = np.stack([words & 0xF, words >> 4], axis=1).reshape(-1)
        if all(size % 2 for size in proto.dims):
            words = words[:-1]
    return words.view(dtype).reshape(proto.dims)


def encode(array: NDArray[Any]) -> TensorProto:
    data_type, width = ELEM_TYPES[array.dtype], array.itemsize
    words = array.ravel().view(f"u{width}").astype(f"<u{width}", copy=False)
    if data_type in _TWO_IN_A_BYTE:
        halves = np.pad(words & 0xF, (0, words.size % 2))
        words = halves[::2] | halves[1::2] << 4
    return TensorProto(dims=array.shape, data_type=data_type, raw_data=words.tobytes())
