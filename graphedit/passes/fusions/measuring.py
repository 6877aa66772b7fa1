"""Sizes as operands, for spelling out a node whose shapes may be unknown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from graphedit import Builder, Tensor

_FIRST_PART_OF_SHAPE = 15


def size_along(op: Builder, tensor: Tensor, axis: int) -> Any:
    """A number if it is proved to be one, and else a tensor of shape `[1]`."""
    shape = tensor.proved_shape
    if shape and isinstance(shape[axis], int):
        return shape[axis]
    if tensor.graph.opset < _FIRST_PART_OF_SHAPE:
        return op.Slice(op.Shape(tensor), starts=[axis], ends=[axis + 1 or 2**31 - 1])
    return op.Shape(tensor, start=axis, **({} if axis == -1 else {"end": axis + 1}))


def listed(op: Builder, *sizes: Any) -> Any:
    """One operand of such sizes."""
    if all(isinstance(size, int) for size in sizes):
        return np.array(sizes, np.int64)
    parts = [np.array([size], np.int64) if isinstance(size, int) else size for size in sizes]
    return op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]


def quotient(above: Any, below: Any) -> Any:
    """Of two such sizes."""
    return above // below if isinstance(above, int) and isinstance(below, int) else above / below


def split_heads(op: Builder, tensor: Tensor, heads: int) -> Any:
    """From `[batch, positions, heads * channels]` to four axes in that order."""
    hidden = (tensor.proved_shape or (None,))[-1]
    return op.Reshape(tensor, [0, 0, heads, hidden // heads if isinstance(hidden, int) else -1])


def join_heads(op: Builder, tensor: Tensor) -> Any:
    """The way back from `split_heads`."""
    heads, channels = (tensor.proved_shape or (None, None))[-2:]
    hidden = heads * channels if isinstance(heads, int) and isinstance(channels, int) else -1
    return op.Reshape(tensor, [0, 0, hidden])
