"""Pad. As in onnxruntime, negative pads crop first, and the other modes repeat what is left."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, chosen, computable
from graphedit.targets.lowerings.movement.cutting import END, cut, joined, pieces
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING, Length
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    dtype_of,
    float_type,
    optional_input,
    rank_of,
    setting,
    shape_of,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# What each axis gets before and after it.
Pads = dict[int, tuple[Length, Length]]

_SMALL_BORDER = 2**16


def _given(op: Builder, node: Node) -> Pads:
    x = node.inputs[0]
    given = sizes.entries(op, node.inputs[1]) if len(node.inputs) > 1 else setting(node, "pads")
    axes = [axis_of(x, axis) for axis in setting(node, "axes", range(rank_of(x)))]
    require(len(given) == 2 * len(axes), "it does not have two pads for each axis")
    return dict(zip(axes, zip(given, given[len(axes) :], strict=False), strict=True))


def _shifts_a_free_axis(node: Node, pads: Pads) -> bool:
    shape = shape_of(node.inputs[0])
    return _is_filled(node) and any(
        sizes.is_fixed(*sides) and math.prod(sides) < 0 and not sizes.is_fixed(shape[axis])
        for axis, sides in pads.items()
    )


def _cropped(op: Builder, node: Node) -> tuple[Tensor, Pads]:
    x, given = node.inputs[0], _given(op, node)
    require(not _shifts_a_free_axis(node, given), "")
    pads: Pads = {}
    for axis, (before, after) in given.items():
        start, whole = sizes.larger(op, 0 - before, 0), x
        if sizes.is_fixed(after):
            x = cut(op, x, axis, start, after if after < 0 else END)
        else:
            end = sizes.length(op, x, axis) + sizes.smaller(op, after, 0)
            x = cut(op, x, axis, start, sizes.larger(op, end, 0))
        added = sizes.larger(op, before, 0), sizes.larger(op, after, 0)
        if sizes.is_fixed(shape_of(whole)[axis]) or not sizes.is_fixed(before, after):
            # A crop past the far end eats into its padding.
            total = sizes.larger(op, sizes.length(op, whole, axis) + before + after, 0)
            added = sizes.smaller(op, added[0], total), sizes.smaller(op, added[1], total)
        if not sizes.is_fixed(*added) or any(added):
            pads[axis] = added
    return x, pads


def _fixed(op: Builder, node: Node) -> tuple[Tensor, Pads]:
    x, pads = _cropped(op, node)
    require(all(sizes.is_fixed(*each) for each in pads.values()), "its 'pads' is not constant")
    return x, pads


def _is_filled(node: Node) -> bool:
    return bool(setting(node, "mode") == "constant")


def _fill_value(op: Builder, node: Node) -> Any:
    """A scalar: an array if it is constant."""
    dtype, given = dtype_of(node.inputs[0]), optional_input(node, 2)
    if given is None:
        return np.array("" if dtype.kind == "O" else node.attrs.get("value", 0), dtype)
    if given.is_constant:
        return given.value.reshape(())
    return given if given.proved_shape == () else op.Reshape(given, np.zeros(0, np.int64))


def _is_zero(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value


def _listed(pads: Pads, rank: int) -> list[int]:
    return [pads.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]


@lowering("Pad", makes="Pad? Slice?")
def pad_after_cropping(op: Builder, node: Node) -> Any:
    """A Slice for the negative pads, and a Pad of all axes for the others."""
    x, pads = _fixed(op, node)
    require(x is not node.inputs[0] or optional_input(node, 3) is not None, "")
    if not pads:
        return x
    listed = _listed(pads, rank_of(x))
    return op.Pad(x, None, optional_input(node, 2), **{**node.attrs, "pads": listed})


@lowering("Pad", makes="Pad Slice")
def pad_before_cropping(op: Builder, node: Node) -> Any:
    """A Pad and then a Slice, where a free axis may be shorter than what is cropped off it."""
    given = _given(op, node)
    require(all(sizes.is_fixed(*each) for each in given.values()), "")
    require(_shifts_a_free_axis(node, given), "")
    listed = [max(count, 0) for count in _listed(given, rank_of(node.inputs[0]))]
    x = op.Pad(node.inputs[0], None, optional_input(node, 2), **{**node.attrs, "pads": listed})
    for axis, (before, after) in given.items():
        x = cut(op, x, axis, max(-before, 0), after if after < 0 else END)
    return x


@lowering("Pad", makes="Pad Add Slice? Cast?", cost=2)
def pad_with_zeros(op: Builder, node: Node) -> Any:
    """A Pad with zeros, and a constant frame added."""
    value = _fill_value(op, node)
    require(_is_filled(node) and isinstance(value, np.ndarray) and value, "")
    x, pads = _fixed(op, node)
    wide, rank = computable(op, x), rank_of(x)
    inner = [size_of(x, axis) if axis in pads else 1 for axis in range(rank)]
    widths = [pads.get(axis, (0, 0)) for axis in range(rank)]
    afford(size=8 * math.prod(size + sum(more) for size, more in zip(inner, widths, strict=True)))
    frame = np.pad(np.zeros(inner, wide.dtype), widths, constant_values=value.astype(wide.dtype))
    return cast(op, op.Pad(wide, pads=_listed(pads, rank)) + frame, x.dtype)


def _between_borders(op: Builder, x: Tensor, pads: Pads, border: Callable[..., Any]) -> Any:
    for axis, counts in pads.items():
        made = {
            count: border(x, axis, count)
            for count in dict.fromkeys(counts)
            if not sizes.is_fixed(count) or count
        }
        parts = [made.get(counts[0]), x, made.get(counts[1])]
        x = joined(op, [part for part in parts if part is not None], axis)
    return x


@lowering("Pad", makes=f"Expand? Less? Where? Add? Sub? {MEASURING}", cost=1)
def pad_as_concat(op: Builder, node: Node) -> Any:
    """Blocks of the constant value, joined to each side."""
    require(_is_filled(node), "")
    value = _fill_value(op, node)

    def border(x: Tensor, axis: int, count: Length) -> Any:
        shape = sizes.lengths(op, x)
        shape[axis] = count
        is_known = isinstance(value, np.ndarray) and sizes.is_fixed(*shape)
        if is_known and math.prod(shape) <= _SMALL_BORDER:
            return np.full(shape, value)
        return op.Expand(value, sizes.listing(op, shape))

    return _between_borders(op, *_cropped(op, node), border)


@lowering("Pad", makes="Where ReduceSum Concat Slice? Cast?", cost=6)
def pad_by_broadcasting(op: Builder, node: Node) -> Any:
    """Blocks of the constant value that take their free sizes from the data, with none measured."""
    require(_is_filled(node), "")
    value = _fill_value(op, node)

    def border(x: Tensor, axis: int, count: int) -> Any:
        # The sum has one entry on the axis even where the data have none.
        model = op.ReduceSum(computable(op, cut(op, x, axis, 0, 1)), axes=[axis])
        never = sizes.along(op, np.zeros(count, np.bool_), axis, rank_of(x))
        return cast(op, op.Where(never, model, cast(op, value, model.dtype)), x.dtype)

    return _between_borders(op, *_fixed(op, node), border)


def _sources(size: int, counts: tuple[int, int], mode: Any) -> Any:
    """The entry of the axis that each padded one repeats."""
    require(size, "it repeats the entries of an empty axis")
    afford(size=8 * (size + sum(counts)))
    return np.pad(np.arange(size, dtype=np.int64), counts, mode)


def _repeating(op: Builder, node: Node) -> Any:
    (x, pads), mode = _fixed(op, node), setting(node, "mode")
    for axis, (before, after) in pads.items():
        size = shape_of(x)[axis]
        if isinstance(size, int):
            sources = _sources(size, (before, after), mode)
            first, last = sources[:before], sources[before + size :]
        else:  # On a long axis, whose second half is then counted from the end.
            half = max(before, after) + 1
            sources = _sources(2 * half, (before, after), mode)
            sources = np.where(sources < half, sources, sources - 2 * half)
            first, last = sources[:before], sources[before + 2 * half :]
        head, tail = (pieces(op, x, axis, each, strided=True) for each in (first, last))
        x = op.Concat(*head, x, *tail, axis=axis)
    return x


def _wraps_a_free_axis(op: Builder, node: Node) -> bool:
    x, pads = _fixed(op, node)
    reached = [shape_of(x)[axis] for axis, counts in pads.items() if max(counts) > 1]
    return setting(node, "mode") == "wrap" and not sizes.is_fixed(*reached)


@lowering("Pad", makes="Concat Slice?", cost=2)
def pad_as_slices(op: Builder, node: Node) -> Any:
    """The entries that are reflected, repeated or wrapped, joined to each side."""
    require(not _is_filled(node), "")
    require(not _wraps_a_free_axis(op, node), "it wraps an axis that has no fixed size")
    return _repeating(op, node)


@lowering("Pad", makes="Concat Slice", holds="no pad is longer than its axis")
def pad_by_one_wrap(op: Builder, node: Node) -> Any:
    """Each end of a free axis joined to the other side."""
    require(_wraps_a_free_axis(op, node), "")
    return _repeating(op, node)


@lowering("Pad", makes="Gather Where? Slice? Cast?", cost=3)
def pad_as_gather(op: Builder, node: Node) -> Any:
    """A Gather on each axis, and for a constant value a Where."""
    (x, pads), mode = _fixed(op, node), setting(node, "mode")
    for axis, counts in pads.items():
        size = size_of(x, axis)
        x = op.Gather(x, _sources(size, counts, "edge" if _is_filled(node) else mode), axis=axis)
        if _is_filled(node):
            is_inside = sizes.along(op, np.pad(np.ones(size, np.bool_), counts), axis, rank_of(x))
            x = chosen(op, is_inside, x, _fill_value(op, node))
    return x


def _remainder(op: Builder, value: Any, period: Length) -> Any:
    """Never negative. Div rounds integers toward zero."""
    rest = op.Sub(value, op.Div(value, period) * period)
    return op.Where(op.Less(rest, 0), rest + period, rest)


@lowering("Pad", makes=f"Gather Where Less Add? Sub Div? Cast? {COUNTING} {MEASURING}", cost=10)
def pad_by_positions(op: Builder, node: Node) -> Any:
    """A Gather of computed positions, for free sizes and computed pads in the modes that repeat."""
    require(not _is_filled(node), "")
    (x, pads), mode = _cropped(op, node), setting(node, "mode")
    for axis, (before, after) in pads.items():
        size = sizes.length(op, x, axis)
        at = op.Sub(sizes.positions(op, sizes.plus(sizes.plus(size, before), after)), before)
        if mode == "edge":
            at = sizes.smaller(op, sizes.larger(op, at, 0), size - 1)
        elif mode == "wrap":
            at = _remainder(op, at, size)
        else:
            period = sizes.larger(op, size * 2 - 2, 1)
            at = _remainder(op, at, period)
            at = sizes.smaller(op, at, period - at)
        x = op.Gather(x, at, axis=axis)
    return x


@lowering("Pad", makes="Conv Slice?", cost=8)
def pad_as_conv(op: Builder, node: Node) -> Any:
    """A depthwise Conv of weight 1, for zeros on the axes after the channels."""
    require(_is_filled(node) and _is_zero(_fill_value(op, node)), "")
    x, pads = _fixed(op, node)
    require(pads and min(pads) >= 2, "it pads the batch or the channels")
    require(float_type(x) != np.float64, "onnxruntime has no Conv for float64")
    sizes.require_elements(x)
    channels, spatial = size_of(x, 1), rank_of(x) - 2
    listed = _listed({axis - 2: counts for axis, counts in pads.items()}, spatial)
    weights = np.ones([channels, 1] + [1] * spatial, dtype_of(x))
    return op.Conv(x, weights, group=channels, kernel_shape=[1] * spatial, pads=listed)
