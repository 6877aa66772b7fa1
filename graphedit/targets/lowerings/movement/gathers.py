"""Gather, GatherElements and GatherND."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import places, sizes
from graphedit.targets.lowerings.movement.casting import cast, computable
from graphedit.targets.lowerings.movement.cutting import joined, pieces, runs_in
from graphedit.targets.lowerings.movement.sizes import FROM_FRONT, RESHAPING
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    rank_of,
    setting,
    shape_of,
    size_of,
    value_of,
)
from graphedit.targets.lowerings.registry import LAST_RESORT, lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_FEW_RUNS = 16


def _operands(node: Node) -> tuple[Tensor, Tensor, int]:
    x, indices = node.inputs
    return x, indices, axis_of(x, setting(node, "axis"))


def _in_one_row(op: Builder, indices: Tensor) -> Any:
    return indices if rank_of(indices) == 1 else op.Reshape(indices, [-1])


def _shaped_like(op: Builder, picked: Tensor, indices: Tensor, axis: int) -> Any:
    """From what the indices pick when they are in one row."""
    if rank_of(indices) <= 1:
        return sizes.squeezed(op, picked, [axis] * (1 - rank_of(indices)))
    own = sizes.lengths(op, picked)
    return sizes.reshaped(op, picked, [*own[:axis], *sizes.lengths(op, indices), *own[axis + 1 :]])


@lowering("Gather", makes=f"Gather {FROM_FRONT} {RESHAPING}")
def gather_from_the_front(op: Builder, node: Node) -> Any:
    """The size of the axis added to each negative index."""
    x, indices, axis = _operands(node)
    require(not sizes.is_never_negative(indices), "")
    return op.Gather(x, sizes.from_front(op, indices, sizes.length(op, x, axis)), axis=axis)


@lowering("Gather", makes=f"Gather Squeeze? {RESHAPING}")
def gather_by_one_row(op: Builder, node: Node) -> Any:
    """The indices in one row, and the result reshaped."""
    x, indices, axis = _operands(node)
    require(rank_of(indices) != 1, "")
    return _shaped_like(op, op.Gather(x, _in_one_row(op, indices), axis=axis), indices, axis)


@lowering("Gather", makes="Gather Cast?", cost=4)
def gather_by_int32(op: Builder, node: Node) -> Any:
    """The indices as int32."""
    x, indices, axis = _operands(node)
    require(indices.dtype == np.int64 and size_of(x, axis) < 2**31, "")
    return op.Gather(x, op.Cast(indices, to=np.int32), axis=axis)


def _by_slices(op: Builder, node: Node, *, are_few: bool) -> Any:
    x, indices, axis = _operands(node)
    known, size = value_of(indices), shape_of(x)[axis]
    require(known.size, "it takes nothing")
    if isinstance(size, int):
        known = places.checked(sizes.from_front(op, indices, size), size)
    afford(size=known.nbytes)
    require(are_few == (len(runs_in(known.ravel().tolist(), True)) <= _FEW_RUNS), "")
    parts = pieces(op, x, axis, known, strided=True)
    return _shaped_like(op, joined(op, parts, axis), indices, axis)


@lowering("Gather", makes=f"Squeeze? {RESHAPING}", cost=3)
def gather_as_slices(op: Builder, node: Node) -> Any:
    """A Slice for each of a few evenly spaced runs of constant indices, joined."""
    return _by_slices(op, node, are_few=True)


@lowering("Gather", makes=f"Slice Concat {RESHAPING}", cost=LAST_RESORT)
def gather_as_many_slices(op: Builder, node: Node) -> Any:
    """A Slice for each of many runs of constant indices, joined."""
    return _by_slices(op, node, are_few=False)


@lowering("Gather", makes="GatherND Unsqueeze? Transpose? Cast?", cost=5)
def gather_as_gather_nd(op: Builder, node: Node) -> Any:
    """A GatherND with the axis in front."""
    x, indices, axis = _operands(node)
    count = rank_of(indices)
    tuples = op.Unsqueeze(sizes.as_int64(op, indices), axes=[count])
    picked = op.GatherND(sizes.moved(op, x, axis, 0), tuples)
    order = [*range(count, count + axis), *range(count), *range(count + axis, rank_of(picked))]
    return sizes.transposed(op, picked, order)


@lowering(
    "Gather",
    makes=f"MatMul? Equal? Unsqueeze? Squeeze? Transpose? {FROM_FRONT} {RESHAPING}",
    holds="the data are finite",
)
def gather_as_product(op: Builder, node: Node) -> Any:
    """A product with a matrix that has a 1 for each index."""
    x, indices, axis = _operands(node)
    size, wide, rank = size_of(x, axis), computable(op, x), rank_of(x)
    count = math.prod(each for each in shape_of(indices) if isinstance(each, int))
    afford(size=count * size * wide.dtype.itemsize)
    row, every = sizes.from_front(op, indices, size), sizes.positions(op, size)
    is_on_the_left = axis < rank - 1
    column, every = ((-1, 1), every) if is_on_the_left else ((1, -1), every[:, None])
    if isinstance(row, np.ndarray):
        ones = cast(op, places.checked(row, size).reshape(column) == every, wide.dtype)
    else:
        ones = op.Cast(op.Equal(op.Reshape(row, column), every), to=wide.dtype)
    if is_on_the_left:
        picked = sizes.moved(op, op.MatMul(ones, sizes.moved(op, wide, axis, -2)), -2, axis)
    else:
        picked = op.MatMul(wide, ones)
    return _shaped_like(op, cast(op, picked, x.dtype), indices, axis)


def _looked_up(op: Builder, x: Tensor, rows: Tensor, found: Any) -> Any:
    """Exporters pick a whole mask in its own order, which needs no Gather."""
    is_as_many = isinstance(found, np.ndarray) and found.size == shape_of(rows)[0]
    if is_as_many and np.array_equal(found.ravel(), np.arange(found.size)):
        return sizes.reshaped(op, x, [*found.shape, *sizes.lengths(op, rows)[1:]])
    return op.Gather(rows, found)


@lowering("GatherElements", makes=f"Gather? {places.MAKES}")
def gather_elements_as_gather(op: Builder, node: Node) -> Any:
    """A Gather from the elements in one row, by constant or computed positions."""
    x, indices, axis = _operands(node)
    return _looked_up(op, x, *places.of_elements(op, x, indices, axis))


@lowering("GatherND", makes=f"Gather? {places.MAKES}")
def gather_nd_as_gather(op: Builder, node: Node) -> Any:
    """A Gather from the indexed axes joined into one, by constant or computed positions."""
    x, indices = node.inputs
    return _looked_up(op, x, *places.of_tuples(op, x, indices, setting(node, "batch_dims", 0)))
