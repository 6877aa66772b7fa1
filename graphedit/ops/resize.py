"""Operators that sample an image at other positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from graphedit.ops import axes, facts
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, UnknownError
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator, register
from graphedit.symbolic import Size

# With a scale of a few bits, the product with any real size is exact in float32.
_SIMPLE_SCALE = 256


def _scaled(size: Size, scale: Any) -> Size | None:
    """The specification multiplies exactly, and onnxruntime in float32. Both round down."""
    if not isinstance(scale, float):
        return None
    exact = Fraction(scale)
    if isinstance(size, int):
        wanted = math.floor(size * exact)
        return wanted if wanted == int(np.float32(size) * np.float32(scale)) else None
    return size * exact.numerator // exact.denominator if exact.numerator <= _SIMPLE_SCALE else None


def _in_proportion(call: Call, old: Sequence[Size], wanted: Sequence[Size | None]) -> Sizes:
    sizes, limits = facts.integers(old), facts.integers(wanted)
    if sizes is None or limits is None:
        return (None,) * len(old)
    choose = min if call.attrs["keep_aspect_ratio_policy"] == "not_larger" else max
    scale = choose(map(Fraction, limits, sizes))
    exact = [math.floor(scale * size + Fraction(1, 2)) for size in sizes]
    rounded = [math.floor(float(np.float32(scale) * np.float32(size)) + 0.5) for size in sizes]
    return tuple(a if a == b else None for a, b in zip(exact, rounded, strict=True))


def _resized_axes(call: Call) -> list[int]:
    return call.axes(call.attrs.get("axes") or range(call.rank()), call.rank())


def _scales(call: Call) -> Sequence[Any]:
    """Empty if the node has sizes instead, or if they are unknown."""
    return call.attrs.get("scales") or call.fact(1 if call.version < 11 else 2).values or ()


def _resized(call: Call) -> Sizes:
    dims: list[Size | None] = list(call.shape())
    named = _resized_axes(call)
    old = [call.shape()[axis] for axis in named]
    sizes: Sequence[Size | None] = (None,) * len(named)
    if wanted := call.fact(3).values:
        stretches = call.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        sizes = wanted if stretches else _in_proportion(call, old, wanted)
    # When it crops, the specification scales the region and onnxruntime the whole.
    elif call.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        sizes = [_scaled(*pair) for pair in zip(old, _scales(call) or sizes, strict=True)]
    for axis, size in zip(named, sizes, strict=True):
        dims[axis] = size
    return tuple(dims)


def _resize_axes(call: Call) -> Axes:
    """Runtimes interpolate in a few layouts only, so its axes stay where they are."""
    if call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnknownError
    scales = dict(zip(_resized_axes(call), _scales(call), strict=False))
    pairs = enumerate(zip(call.shape(), _resized(call), strict=True))
    changed = [axis for axis, (old, new) in pairs if old != new or scales.get(axis, 1) != 1]
    return axes.through(call, changed, None)


def _grid_sampled(call: Call) -> Sizes:
    (batch, depth, *_), (grid_batch, *sizes, _) = call.shape(), call.shape(1)
    return (call.require_equal(batch, grid_batch), depth, *sizes)


GRID_SAMPLE = Operator(shape=_grid_sampled)
register("Resize", Operator(Kind.MOVEMENT, shape=_resized, axes=_resize_axes, sizes_input=3))
register("Upsample", Operator(Kind.MOVEMENT, shape=_resized, axes=_resize_axes))
register("GridSample", GRID_SAMPLE)
