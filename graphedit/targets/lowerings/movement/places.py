"""Turning the indices of a gather or a scatter into positions on one axis.

Each function gives the data with its indexed axes joined into the first, and the positions on that
axis. Those are an array where they can be worked out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.sizes import COUNTING, FROM_FRONT, RESHAPING, Length
from graphedit.targets.lowerings.operands import afford, rank_of, size_of

if TYPE_CHECKING:
    from graphedit import Builder, Tensor

MAKES = f"Unsqueeze? {FROM_FRONT} {COUNTING} {RESHAPING}"


def checked(indices: Any, size: Length) -> Any:
    """An index past its axis fails a run, and must not come to mean another element."""
    if isinstance(indices, np.ndarray) and sizes.is_fixed(size):
        require(((indices >= 0) & (indices < size)).all(), "an index is out of range")
    return indices


def _position(op: Builder, coordinates: Sequence[Any], own: Sequence[Length]) -> Any:
    known, computed = np.zeros((), np.int64), []
    for axis, coordinate in enumerate(coordinates):
        stride, is_known = sizes.product(own[axis + 1 :]), isinstance(coordinate, np.ndarray)
        if is_known and sizes.is_fixed(stride):
            afford(size=8 * math.prod(np.broadcast_shapes(known.shape, coordinate.shape)))
            known = np.asarray(known + checked(coordinate, own[axis]) * stride)
        elif sizes.is_fixed(stride):
            computed.append(coordinate if stride == 1 else coordinate * stride)
        else:
            computed.append(op.Mul(coordinate, op.Reshape(stride, np.zeros(0, np.int64))))
    if not computed:
        return known
    total = sum(computed[1:], computed[0])
    return total + known if known.any() or known.size != 1 else total


def _counted(op: Builder, indices: Tensor, axis: int, rank: int) -> Any:
    return sizes.along(op, sizes.positions(op, sizes.length(op, indices, axis)), axis, rank)


def of_elements(op: Builder, x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Any]:
    own = sizes.lengths(op, x)
    coordinates = [
        sizes.from_front(op, indices, size)
        if each == axis
        else _counted(op, indices, each, len(own))
        for each, size in enumerate(own)
    ]
    return sizes.reshaped(op, x, [sizes.product(own)]), _position(op, coordinates, own)


def _column(op: Builder, indices: Tensor, index: int) -> Any:
    if indices.is_constant:
        return op.Constant(value=np.asarray(indices.value[..., index]))
    return op.Gather(indices, np.int64(index), axis=rank_of(indices) - 1)


def of_tuples(op: Builder, x: Tensor, indices: Tensor, shared: int = 0) -> tuple[Tensor, Any]:
    """`shared` is the number of leading axes that the data and the indices have in common."""
    own, depth = sizes.lengths(op, x), size_of(indices, -1)
    require(0 < depth <= len(own) - shared, f"its indices have {depth} coordinates")
    coordinates = [_counted(op, indices, axis, rank_of(indices) - 1) for axis in range(shared)]
    for index in range(depth):
        coordinates.append(sizes.from_front(op, _column(op, indices, index), own[shared + index]))
    indexed, rest = own[: shared + depth], own[shared + depth :]
    rows = sizes.reshaped(op, x, [sizes.product(indexed), *rest])
    return rows, _position(op, coordinates, indexed)
