"""Weights that are others in another type. They are worked out as they are read, and never held."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto

from graphedit.storage import arrays
from graphedit.storage.arrays import AnyTensorProto, Array, Weight
from graphedit.storage.blobs import Blob, blob_of
from graphedit.storage.scaling import PiecewiseSource

_BLOCK = 1 << 16


def saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """In the type, with its extremes for the finite values that lie past them."""
    limits = arrays.number_range(dtype)
    if not arrays.is_float(dtype):
        return np.asarray(np.clip(values, limits.min, limits.max)).astype(dtype)
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        if (is_infinite := np.isinf(result)).any():
            extremes = np.copysign(limits.max, result)
            result = np.where(is_infinite & np.isfinite(values), extremes, result)
    return result


class ConvertedSource(PiecewiseSource):
    def __init__(self, base: Blob, old: np.dtype[Any], new: np.dtype[Any]) -> None:
        self.base, self.old, self.new = base, old, new
        self.size = base.size // old.itemsize * new.itemsize

    def _pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        base, width = self.base, self.old.itemsize
        start, skipped = divmod(offset, self.new.itemsize)
        stop = -(-(offset + size) // self.new.itemsize)
        # One read, since the base may itself be worked out from all of another.
        whole = base.source.view(base.offset + start * width, (stop - start) * width)
        values = np.frombuffer(whole, self.old)
        for first in range(0, values.size, _BLOCK):
            stored = saturated(values[first : first + _BLOCK], self.new).view(np.uint8)
            yield (piece := stored.data[skipped : skipped + size])
            skipped, size = 0, size - len(piece)

    def is_intact(self) -> bool:
        return self.base.source.is_intact()


def converted(
    proto: AnyTensorProto, dtype: np.dtype[Any], adjust: Callable[[Array], Array]
) -> Weight:
    """The constant, saturated to `dtype`. One that is small goes through `adjust` first."""
    if isinstance(proto, SparseTensorProto):
        values = arrays.to_proto(saturated(arrays.to_array(proto.values), dtype))
        indices = arrays.to_proto(arrays.to_array(proto.indices))
        return Weight(SparseTensorProto(values=values, indices=indices, dims=proto.dims))
    blob, old = blob_of(proto), arrays.numpy_dtype(proto.data_type)
    if blob is None or old is None or blob.size != arrays.byte_size(proto) or blob.size < _BLOCK:
        return arrays.to_weight(saturated(np.asarray(adjust(arrays.to_array(proto))), dtype))
    source = ConvertedSource(blob, old, dtype)
    blob, data_type = Blob(source, 0, source.size, None), arrays.elem_type(dtype)
    return Weight(TensorProto(dims=proto.dims, data_type=data_type, raw_data=blob.marker), blob)
