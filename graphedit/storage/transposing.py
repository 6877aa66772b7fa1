"""Weights that are others in a new order. They are worked out as they are read, and never held."""

from __future__ import annotations

import math
from typing import Any, BinaryIO

import numpy as np
from onnx import TensorProto

from graphedit.storage import arrays
from graphedit.storage.arrays import AnyTensorProto, Weight
from graphedit.storage.blobs import Blob, blob_of

Shape = tuple[int, ...]


class TransposedSource:
    """A blob's elements, taken to have `shape` and transposed by `order`."""

    def __init__(self, base: Blob, dtype: np.dtype[Any], shape: Shape, order: Shape) -> None:
        self.base, self.size = base, base.size
        self.unit, self.shape, self.order = np.dtype(f"u{dtype.itemsize}"), shape, order

    def view(self, offset: int, size: int) -> memoryview:
        whole = np.frombuffer(self.base.view(), self.unit).reshape(self.shape).transpose(self.order)
        row = self.size // len(whole)
        first, skipped = divmod(offset, row)
        rows = np.ascontiguousarray(whole[first : -(-(offset + size) // row)])
        return rows.reshape(-1).view(np.uint8).data[skipped : skipped + size].toreadonly()

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.view(offset, size))

    def copy_to(self, out: BinaryIO, offset: int, size: int) -> None:
        out.write(self.view(offset, size))

    def is_intact(self) -> bool:
        return self.base.source.is_intact()


def transposed(
    proto: AnyTensorProto, dtype: np.dtype[Any], shape: Shape, order: Shape, dims: Shape
) -> Weight:
    """The constant reshaped to `shape`, transposed by `order` and reshaped to `dims`."""
    blob = blob_of(proto) if isinstance(proto, TensorProto) else None
    is_unpacked = blob is not None and blob.size == math.prod(shape) * dtype.itemsize
    if blob is None or not is_unpacked or dtype.itemsize > 8:
        return arrays.to_weight(
            arrays.to_array(proto).reshape(shape).transpose(order).reshape(dims)
        )
    long_axes = [axis for axis in order if shape[axis] != 1]
    if long_axes == sorted(long_axes):
        blob = Blob(blob.source, blob.offset, blob.size, None)
    else:
        blob = Blob(TransposedSource(blob, dtype, shape, order), 0, blob.size, None)
    data_type = arrays.elem_type(dtype)
    return Weight(TensorProto(dims=dims, data_type=data_type, raw_data=blob.marker), blob)
