"""Between `TensorProto`s, with or without a blob, and NumPy arrays."""

from __future__ import annotations

import hashlib
import math
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from graphedit import limits
from graphedit.errors import EditError, LoadError
from graphedit.storage import narrow_types
from graphedit.storage.blobs import LARGE, Blob, blob_of
from graphedit.storage.sources import MemorySource
from graphedit.storage.wire import clone, text

Array = NDArray[Any]
AnyTensorProto = TensorProto | SparseTensorProto
_PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2, 27: 6, 28: 6}
_PIECE = 1 << 20
# NumPy's own numbers, in the byte order of raw data. Most constants are small, and of these.
_COMMON_ELEMS: dict[np.dtype[Any], int] = {
    np.dtype(f"<{code}"): helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("?", "i1", "u1", "i4", "i8", "f2", "f4", "f8")
}
_COMMON_DTYPES = {elem: dtype for dtype, elem in _COMMON_ELEMS.items() if dtype.isnative}


class Weight(NamedTuple):
    """An initializer's value. It holds the blob, so that the proto's marker stays good."""

    proto: AnyTensorProto
    blob: Blob | None = None


def dense_part(proto: AnyTensorProto) -> TensorProto:
    """The proto that has the name and the element type."""
    return proto if isinstance(proto, TensorProto) else proto.values


@lru_cache(maxsize=256)
def numpy_dtype(elem_type: int) -> np.dtype[Any] | None:
    if elem_type in narrow_types.DTYPES:
        return narrow_types.DTYPES[elem_type]
    try:
        return helper.tensor_dtype_to_np_dtype(elem_type)
    except KeyError:
        return None


def elem_type(dtype: Any) -> int:
    """ONNX's number for a NumPy dtype, its name, or such a number."""
    if isinstance(dtype, int) and numpy_dtype(dtype) is not None:
        return dtype
    try:
        known = np.dtype(dtype)
        if dtype is None:
            raise TypeError
        if known.kind in "OSU":
            return TensorProto.STRING
        if known in narrow_types.ELEM_TYPES:
            return narrow_types.ELEM_TYPES[known]
        return helper.np_dtype_to_tensor_dtype(known.newbyteorder("="))
    except (TypeError, ValueError, KeyError):
        is_narrow = re.search(r"float[68]_|int2\b", str(dtype))
        cure = f"onnx {onnx.__version__} may be too old for it. " if is_narrow else ""
        raise EditError(f"ONNX has no type {dtype!r}. {cure}Give one such as np.float32.") from None


@lru_cache(maxsize=64)
def is_float(dtype: np.dtype[Any] | None) -> bool:
    """True for bfloat16 and the 8-bit floats too, which NumPy does not count."""
    return dtype is not None and "float" in dtype.name


@lru_cache(maxsize=64)
def number_range(dtype: np.dtype[Any]) -> Any:
    """`finfo` or `iinfo`, for the narrow types too."""
    info: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return info(dtype)


def byte_size(proto: AnyTensorProto) -> int:
    """The size of the values as raw data, going by the declaration."""
    if isinstance(proto, SparseTensorProto):
        return byte_size(proto.values) + byte_size(proto.indices)
    if proto.data_type == TensorProto.STRING:
        return sum(map(len, proto.string_data))
    dtype = numpy_dtype(proto.data_type)
    bits = _PACKED_BITS.get(proto.data_type, 0 if dtype is None else dtype.itemsize * 8)
    return (element_count(proto.dims) * bits + 7) // 8


def element_count(dims: Sequence[int]) -> int:
    """The product, cut off far past any real size: many huge sizes take long to multiply."""
    if len(dims) <= 8:
        return math.prod(dims)
    count = 1
    for size in dims:
        count = max(-(2**128), min(count * size, 2**128))
    return count


def _is_plain(data_type: int) -> bool:
    """Whether raw data of this type is laid out as NumPy lays it out."""
    unusual = data_type in _PACKED_BITS or data_type == TensorProto.STRING
    return not unusual and numpy_dtype(data_type) is not None and sys.byteorder == "little"


def to_array(proto: AnyTensorProto, name: str = "") -> Array:
    """The values, read-only."""
    name = name or text(dense_part(proto).name)
    try:
        array = _dense(proto) if isinstance(proto, TensorProto) else _densified(proto)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError) as error:
        raise LoadError(
            f"The data of constant {name!r}, of shape {proto.dims[:]!s:.80}, cannot be read: "
            f"{error}. Give it a value with set_value()."
        ) from error
    array.flags.writeable = False
    return array


def _dense(proto: TensorProto) -> Array:
    blob, dims = blob_of(proto), proto.dims[:]
    if dims and min(dims) < 0:
        raise ValueError("a size is negative")
    dtype = _COMMON_DTYPES.get(proto.data_type)
    if blob is None and dtype is not None and not proto.data_location and (raw := proto.raw_data):  # noqa: SIM102
        if len(raw) == element_count(dims) * dtype.itemsize and not proto.HasField("segment"):
            return np.frombuffer(raw, dtype).reshape(dims)
    is_listed = proto.data_type == TensorProto.FLOAT and not proto.HasField("raw_data")
    if is_listed and not proto.data_location and not proto.HasField("segment"):
        return np.array(proto.float_data, np.float32).reshape(dims)
    if numpy_dtype(proto.data_type) is None:
        raise ValueError(f"onnx {onnx.__version__} knows no element type {proto.data_type}")
    if blob is not None and _is_plain(proto.data_type):
        return np.frombuffer(blob.view(), numpy_dtype(proto.data_type)).reshape(proto.dims)
    if blob is not None:
        proto = clone(proto, "external_data", "data_location")
        proto.raw_data = bytes(blob.view())
    if proto.data_location == TensorProto.EXTERNAL:
        raise ValueError("it is external data, so the model must be loaded by its path")
    if proto.data_type == TensorProto.STRING:
        return np.array([text(s) for s in proto.string_data], object).reshape(proto.dims)
    if proto.data_type in _PACKED_BITS and byte_size(proto) > 4 * proto.ByteSize():
        raise ValueError("there is too little of it")
    try:
        if proto.data_type in narrow_types.DTYPES and not proto.HasField("segment"):
            return narrow_types.decode(proto)
        return numpy_helper.to_array(proto)
    except ValueError as error:  # onnx's message blames the file's format.
        raise ValueError("it does not fit that shape and its type") from error


def _densified(proto: SparseTensorProto) -> Array:
    values, indices = _dense(proto.values), _dense(proto.indices)
    if element_count(proto.dims) * values.itemsize > limits.GENERATED_BYTES:
        raise ValueError("as a dense array it is past the limit of 2 GiB")
    dense = np.full(proto.dims, "", object) if values.dtype == object else None
    dense = np.zeros(proto.dims, values.dtype) if dense is None else dense
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def to_proto(array: Array) -> TensorProto:
    """A self-contained proto."""
    if common := _COMMON_ELEMS.get(array.dtype):
        return TensorProto(dims=array.shape, data_type=common, raw_data=array.tobytes())
    data_type = elem_type(array.dtype)
    if data_type in narrow_types.DTYPES:
        return narrow_types.encode(array)
    if data_type != TensorProto.STRING:
        return numpy_helper.from_array(array.astype(array.dtype.newbyteorder("="), copy=False))
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise EditError("A constant must be a regular array of numbers or of strings.")
    strings = [
        s.encode("utf-8", "surrogateescape") if isinstance(s, str) else s for s in array.flat
    ]
    return TensorProto(dims=array.shape, data_type=data_type, string_data=strings)


def to_weight(array: Array) -> Weight:
    """A private copy of `array`, in a blob if it is large."""
    if array.nbytes < LARGE or (data_type := elem_type(array.dtype)) == TensorProto.STRING:
        return Weight(to_proto(array))
    if _is_plain(data_type):
        own = np.array(array, numpy_dtype(data_type), order="C").reshape(-1).view(np.uint8)
        source = MemorySource(own.data.toreadonly())
    else:
        source = MemorySource(to_proto(array).raw_data)
    blob = Blob(source, 0, source.size, None)
    return Weight(TensorProto(dims=array.shape, data_type=data_type, raw_data=blob.marker), blob)


def pieces(proto: AnyTensorProto) -> Iterator[Array]:
    """The flattened values, a million at a time, so that no large weight is read whole."""
    if isinstance(proto, TensorProto) and _is_plain(proto.data_type):
        blob, dtype = blob_of(proto), numpy_dtype(proto.data_type)
        if blob is not None and dtype is not None and blob.size == byte_size(proto):
            for span in blob.spans(_PIECE * dtype.itemsize):
                yield np.frombuffer(blob.source.view(*span), dtype)
            return
    flat = to_array(proto).reshape(-1)
    yield from (flat[at : at + _PIECE] for at in range(0, flat.size, _PIECE))


def bits(piece: Array) -> bytes:
    return repr(piece.tolist()).encode() if piece.dtype == object else piece.tobytes()


def fingerprint(proto: AnyTensorProto) -> bytes:
    """Equal for equal constants, however stored. It reads the first kilobyte only."""
    blob = blob_of(proto) if isinstance(proto, TensorProto) else None
    data_type = dense_part(proto).data_type
    if blob is not None and _is_plain(data_type):
        start = blob.source.read(blob.offset, min(blob.size, LARGE))
    else:
        try:
            start = bits(to_array(proto).reshape(-1)[:LARGE])[:LARGE]
        except LoadError:
            start = b""
    return hashlib.blake2b(repr((data_type, proto.dims[:])).encode() + start).digest()[:16]


def same_values(first: AnyTensorProto, second: AnyTensorProto) -> bool:
    """Whether type, shape and every bit of the values are equal."""
    if first == second:
        return True
    if dense_part(first).data_type != dense_part(second).data_type or first.dims != second.dims:
        return False
    return all(bits(a) == bits(b) for a, b in zip(pieces(first), pieces(second), strict=True))
