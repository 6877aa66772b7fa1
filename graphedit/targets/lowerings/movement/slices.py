"""Slice, Split and Concat."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, computable
from graphedit.targets.lowerings.movement.cutting import END, cut, joined, pieces
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING, RESHAPING, Length
from graphedit.targets.lowerings.operands import (
    axis_of,
    is_wanted,
    optional_input,
    rank_of,
    setting,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_TO_THE_END = (2**31 - 1, END)


def _part_lengths(op: Builder, node: Node, axis: int) -> list[Length]:
    if (given := optional_input(node, 1)) is not None:
        return [sizes.entry(op, given, index) for index in range(len(node.outputs))]
    if listed := setting(node, "split"):
        return list(listed)
    whole, count = sizes.length(op, node.inputs[0], axis), len(node.outputs)
    return [-(-whole // count) if sizes.is_fixed(whole) else (whole + (count - 1)) / count] * count


@lowering("Split", makes=f"Slice Add? Div? {MEASURING}")
def split_as_slices(op: Builder, node: Node) -> Any:
    """A Slice for each part that is used."""
    x, axis = node.inputs[0], setting(node, "axis", 0)
    axis = axis if x.proved_shape is None else axis_of(x, axis)
    starts = [0, *accumulate(_part_lengths(op, node, axis)[:-1], sizes.plus), END]
    return [
        cut(op, x, axis, start, end) if is_wanted(node, index) else None
        for index, (start, end) in enumerate(pairwise(starts))
    ]


def _bounds(op: Builder, node: Node) -> dict[int, tuple[Length, Length, int]]:
    """The start, the end and the step for each axis that is named."""
    starts, ends = (
        sizes.entries(op, node.inputs[index]) if len(node.inputs) > 1 else setting(node, name)
        for index, name in ((1, "starts"), (2, "ends"))
    )
    axes = setting(node, "axes") or range(len(starts))
    steps = setting(node, "steps") or [1] * len(starts)
    require(all(steps), "it has a step of 0")
    for end, step in zip(ends, steps, strict=True):
        is_disputed = step < 0 and sizes.is_fixed(end) and end in _TO_THE_END
        require(not is_disputed, "runtimes differ on a backward Slice to the largest integer")
    named = zip(axes, zip(starts, ends, steps, strict=True), strict=True)
    return {axis_of(node.inputs[0], axis): bounds for axis, bounds in named}


def _is_whole(start: Length, end: Length, step: int) -> bool:
    return sizes.is_fixed(start, end) and (start, step) == (0, 1) and end in _TO_THE_END


def _taken(size: int, start: int, end: int, step: int) -> range:
    # Unlike Python, ONNX starts a backward Slice at 0 if its start lies before that.
    return range(size)[max(start, -size) : end : step]


def _axis_by_axis(op: Builder, node: Node, take: Callable[[Tensor, int, range], Any]) -> Any:
    x = node.inputs[0]
    for axis, bounds in _bounds(op, node).items():
        require(sizes.is_fixed(*bounds), "its bounds are not constant")
        if not _is_whole(*bounds):
            taken = _taken(size_of(x, axis), *bounds)
            require(taken, "it takes nothing")
            x = x if taken == range(size_of(x, axis)) else take(x, axis, taken)
    return x


@lowering("Slice", makes="Gather", cost=2)
def slice_as_gather(op: Builder, node: Node) -> Any:
    """A Gather of constant indices on each axis."""

    def take(x: Tensor, axis: int, taken: range) -> Any:
        return op.Gather(x, taken.start + taken.step * sizes.positions(op, len(taken)), axis=axis)

    return _axis_by_axis(op, node, take)


@lowering("Slice", makes="Split", cost=1)
def slice_as_split(op: Builder, node: Node) -> Any:
    """One part of a Split, where the steps are 1."""

    def take(x: Tensor, axis: int, taken: range) -> Any:
        require(taken.step == 1, "it has a step")
        parts = [taken.start, len(taken), size_of(x, axis) - taken.stop]
        return op.Split(x, split=[part for part in parts if part], axis=axis)[taken.start > 0]

    return _axis_by_axis(op, node, take)


def _around(op: Builder, x: Tensor, axis: int) -> tuple[list[Length], Length, Length]:
    own = sizes.lengths(op, x)
    return own, sizes.product(own[:axis]), sizes.product(own[axis + 1 :])


@lowering("Slice", makes=f"Slice {RESHAPING}", cost=3)
def slice_as_column(op: Builder, node: Node) -> Any:
    """The axis folded into rows as long as the step, of which one column is kept. At rank 4."""

    def take(x: Tensor, axis: int, taken: range) -> Any:
        require(taken.step > 0, "it runs backward")
        (own, before, after), count = _around(op, x, axis), len(taken)
        step = taken.step if count > 1 else 1
        x = sizes.reshaped(op, x, [1, before, own[axis], after])
        if (missing := count * step - own[axis]) > 0:  # Any entries will do to fill the last row.
            x, first = (
                op.Concat(cut(op, x, 2, taken[0]), cut(op, x, 2, 0, missing + taken[0]), axis=2),
                0,
            )
            column = 0
        else:
            first = min(taken[0], -missing)
            column = taken[0] - first
        x = cut(op, x, 2, first, first + count * step)
        if step > 1:
            x = cut(op, sizes.reshaped(op, x, [before, count, step, after]), 2, column, column + 1)
        return sizes.reshaped(op, x, [*own[:axis], count, *own[axis + 1 :]])

    return _axis_by_axis(op, node, take)


@lowering("Slice", makes="Slice Concat?", cost=30)
def slice_as_pieces(op: Builder, node: Node) -> Any:
    """A Slice of step 1 for each entry, joined."""

    def take(x: Tensor, axis: int, taken: range) -> Any:
        indices = taken.start + taken.step * sizes.positions(op, len(taken))
        return joined(op, pieces(op, x, axis, indices), axis)

    return _axis_by_axis(op, node, take)


def _clamped(op: Builder, index: Length, size: Length, low: int, high: Length) -> Length:
    if not sizes.is_fixed(index):
        index = op.Where(op.Less(index, 0), sizes.smaller(op, index, 0) + size, index)
    elif index in _TO_THE_END:
        return high
    elif index < 0:
        index = index + size
    else:
        return sizes.smaller(op, index, high) if index or low else 0
    return sizes.smaller(op, sizes.larger(op, index, low), high)


@lowering(
    "Slice", makes=f"Gather Less? Where? Add? Sub? Div? Cast? {COUNTING} {MEASURING}", cost=30
)
def slice_by_positions(op: Builder, node: Node) -> Any:
    """A Gather of computed positions, for free sizes and computed bounds."""
    x = node.inputs[0]
    for axis, (start, end, step) in _bounds(op, node).items():
        if _is_whole(start, end, step):
            continue
        size = sizes.length(op, x, axis)
        high = size if step > 0 else size - 1
        first, stop = _clamped(op, start, size, 0, high), _clamped(op, end, size, -(step < 0), high)
        span = sizes.larger(op, stop - first if step > 0 else first - stop, 0)
        stride = min(abs(step), 2**62)
        if stride > 1:
            span += stride - 1
            span = span // stride if sizes.is_fixed(span) else span / stride
        offsets = sizes.positions(op, span)
        offsets = offsets if step == 1 else offsets * step
        x = op.Gather(
            x, offsets + first if sizes.is_fixed(first) else op.Add(offsets, first), axis=axis
        )
    return x


@lowering("Concat", makes="Concat", nests=True)
def concat_in_halves(op: Builder, node: Node) -> Any:
    """Each half of the inputs joined first, for a limit on their number."""
    parts, axis = list(node.inputs), setting(node, "axis")
    require(len(parts) > 2, "")
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return op.Concat(*(joined(op, half, axis) for half in halves), axis=axis)


@lowering("Concat", makes=f"Concat Add? {RESHAPING}")
def concat_at_rank_3(op: Builder, node: Node) -> Any:
    """The axes before and after its own each joined into one."""
    axis = axis_of(node.inputs[0], setting(node, "axis"))
    own, before, after = _around(op, node.inputs[0], axis)
    counts = [sizes.length(op, part, axis) for part in node.inputs]
    parts = [
        sizes.reshaped(op, part, [before, count, after])
        for part, count in zip(node.inputs, counts, strict=True)
    ]
    own[axis] = reduce(sizes.plus, counts)
    return sizes.reshaped(op, op.Concat(*parts, axis=1), own)


@lowering("Concat", makes="Pad Add Cast?", cost=10)
def concat_as_sum(op: Builder, node: Node) -> Any:
    """The sum of the inputs, each padded with zeros."""
    first = node.inputs[0]
    axis, rank = axis_of(first, setting(node, "axis")), rank_of(first)
    ends = list(accumulate((size_of(part, axis) for part in node.inputs), initial=0))
    terms = []
    for part, (start, end) in zip(node.inputs, pairwise(ends), strict=True):
        pads = np.zeros((2, rank), np.int64)
        pads[:, axis] = start, ends[-1] - end
        terms.append(op.Pad(computable(op, part), pads=pads.ravel().tolist()))
    return cast(op, reduce(operator.add, terms), first.dtype)
