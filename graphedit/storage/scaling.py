"""Weights that are multiples of others. They are worked out as they are read, and never held."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from onnx import TensorProto

from graphedit.storage import arrays
from graphedit.storage.arrays import AnyTensorProto, Array, Weight
from graphedit.storage.blobs import LARGE, Blob, blob_of
from graphedit.storage.sources import MemorySource, Source

# The elements as groups, rows in a group, columns, and a run that has one factor.
Grid = tuple[int, int, int, int]
_BLOCK_BYTES = 1 << 17


class PiecewiseSource:
    """A source whose bytes are worked out a piece at a time."""

    def _pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        raise NotImplementedError

    def view(self, offset: int, size: int) -> memoryview:
        whole, at = memoryview(bytearray(size)), 0
        for piece in self._pieces(offset, size):
            whole[at : at + len(piece)] = piece
            at += len(piece)
        return whole.toreadonly()

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self._pieces(offset, size))

    def copy_to(self, out: BinaryIO, offset: int, size: int) -> None:
        for piece in self._pieces(offset, size):
            out.write(piece)


class ScaledSource(PiecewiseSource):
    """Another source's floats, times a factor for each row and one for each column of a group."""

    def __init__(self, base: Source, offset: int, dtype: np.dtype[Any], grid: Grid) -> None:
        self.base, self.offset, self.dtype, self.grid = base, offset, dtype, grid
        self.row_bytes = grid[2] * grid[3] * dtype.itemsize
        self.size = grid[0] * grid[1] * self.row_bytes
        self.by_row: Array | None = None
        self.by_column: Array | None = None

    def times(self, factors: Array) -> ScaledSource:
        """`factors` broadcasts to the grid's first three axes, and has one row or one column."""
        (groups, rows, columns, _), new = self.grid, copy(self)
        if factors.shape[2] == 1:
            factors = _spread(factors, (groups, rows, 1)).reshape(-1, 1)
            new.by_row = factors if self.by_row is None else factors * self.by_row
        else:
            factors = _spread(factors, (groups, 1, columns))[:, 0]
            new.by_column = factors if self.by_column is None else factors * self.by_column
        return new

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Array]:
        """These rows, some at a time, in float32 or wider."""
        (groups, rows, columns, run), width = self.grid, self.row_bytes
        stop = groups * rows if stop is None else stop
        step = max(1, _BLOCK_BYTES // width)
        wide = np.float32 if self.dtype.itemsize <= 4 else np.float64
        with np.errstate(all="ignore"):
            by_row = None if self.by_row is None else self.by_row[start:stop].astype(wide)
            by_column = None if self.by_column is None else self.by_column.astype(wide)
        for first in range(start, stop, step):
            last, factors = min(first + step, stop), []
            if by_row is not None:
                factors.append(by_row[first - start : last - start])
            if by_column is not None:
                own = by_column[np.arange(first, last) // rows] if groups > 1 else by_column
                factors.append(own.repeat(run, 1) if run > 1 else own)
            data = self.base.view(self.offset + first * width, (last - first) * width)
            block = np.frombuffer(data, self.dtype).reshape(-1, columns * run)
            yield _product(block.astype(wide, copy=False), factors)

    def peak(self, enough: float = math.inf) -> float:
        """The largest magnitude, before rounding to the type. NaN if there is one.

        If no factor makes a weight larger, it reads no further than to one that is `enough`.
        """
        factors = self.by_row, self.by_column
        peak, only_shrinks = 0.0, all(f is None or np.abs(f).max() <= 1 for f in factors)
        # The first row mostly has one.
        for block in chain(self.blocks(0, 1), self.blocks(1)) if only_shrinks else self.blocks():
            own = float(max(block.max(), -block.min()))
            if not math.isfinite(own) or (only_shrinks and own >= enough):
                return own
            peak = max(peak, own)
        return peak

    def _pieces(self, offset: int, size: int) -> Iterator[memoryview]:
        start, skipped = divmod(offset, self.row_bytes)
        for block in self.blocks(start, -(-(offset + size) // self.row_bytes)):
            stored = block.astype(self.dtype, copy=False).reshape(-1).view(np.uint8)
            yield (piece := stored.data[skipped : skipped + size])
            skipped, size = 0, size - len(piece)

    def is_intact(self) -> bool:
        return self.base.is_intact()

    def weight(self, dims: tuple[int, ...]) -> Weight:
        if self.size < LARGE:
            values = np.frombuffer(self.read(0, self.size), self.dtype)
            return arrays.to_weight(values.reshape(dims))
        blob, data_type = Blob(self, 0, self.size, None), arrays.elem_type(self.dtype)
        return Weight(TensorProto(dims=dims, data_type=data_type, raw_data=blob.marker), blob)


def _spread(factors: Array, shape: tuple[int, ...]) -> Array:
    return factors if factors.shape == shape else np.broadcast_to(factors, shape)


def _product(block: Array, factors: list[Array]) -> Array:
    with np.errstate(all="ignore"):
        for count, factor in enumerate(factors):
            block = np.multiply(block, factor, out=block if count else None)
    return block


def scalable(proto: AnyTensorProto, dtype: np.dtype[Any], grid: Grid) -> ScaledSource:
    """A constant's values, left where they lie if they can be."""
    blob = blob_of(proto) if isinstance(proto, TensorProto) else None
    if blob is None or blob.size != arrays.byte_size(proto):
        held = MemorySource(arrays.to_array(proto).tobytes())
        return ScaledSource(held, 0, dtype, grid)
    source = blob.source
    if isinstance(source, ScaledSource) and (source.dtype, source.grid) == (dtype, grid):
        return source
    return ScaledSource(source, blob.offset, dtype, grid)
