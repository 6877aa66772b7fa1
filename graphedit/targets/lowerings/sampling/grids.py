"""GridSample and AffineGrid."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import (
    afford,
    dtype_of,
    float_type,
    rank_of,
    shape_of,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling import numbers
from graphedit.targets.lowerings.sampling.numbers import cast, clamped, floor, is_known
from graphedit.targets.lowerings.sampling.stretches import Sampling, as_numbers
from graphedit.targets.lowerings.sampling.weighing import Tap, at_points
from graphedit.targets.lowerings.sampling.windows import Window, padded

if TYPE_CHECKING:
    from graphedit import Builder, Node

_GRID_SAMPLES = ("GridSample", "com.microsoft.GridSample")
_ARITHMETIC = "Add? Sub? Mul? Div? Max? Min? Cast?"
_SIZES = "Shape? Slice? Range?"
# From so far outside on, no tap is within the image.
_MARGIN = 3
_MOST_ELEMENTS = 2**26


def _settings(node: Node) -> tuple[str, str]:
    mode = node.argument("mode", "linear").removeprefix("bi")
    padding = node.argument("padding_mode", "zeros")
    require(mode in ("nearest", "linear", "cubic"), f"it has no mode {mode!r}")
    require(padding in ("zeros", "border", "reflection"), f"it has no padding_mode {padding!r}")
    if mode != "nearest":
        float_type(node.inputs[0])
    return mode, padding


def _pixels(op: Builder, node: Node, axis: int) -> tuple[Any, Any]:
    """Where the grid's points lie along an axis of the input, and the size of that."""
    (x, grid), real = node.inputs, numbers.position_type(dtype_of(node.inputs[1]))
    last = rank_of(x) - 1
    if grid.is_constant:
        coordinate = grid.value[..., last - axis]
    else:
        coordinate = op.Gather(grid, np.array(last - axis, np.int64), axis=last)
    shifted, size = cast(coordinate, real) + 1, numbers.length(x, axis, real)
    require(not is_known(size) or size > 0, "its image is empty")
    if node.argument("align_corners"):
        return shifted * ((size - 1) / 2), size
    return (shifted * size - 1) * 0.5, size


def _reflected(place: Any, size: Any, is_aligned: bool) -> Any:
    """The mirrors stand on the outer pixels if the corners are aligned, and else beside them."""
    period = numbers.larger(size * 2 - 2, 1) if is_aligned else size * 2
    place = place - floor(place / period) * period
    back = (period if is_aligned else period - 1) - place
    return clamped(numbers.smaller(place, back), 0, size - 1)


def _taps(op: Builder, node: Node, axis: int) -> list[Tap]:
    """As in onnxruntime and PyTorch, padding moves each tap, and not the point between them.

    With zeros, the places are those in an image that has a frame of one pixel.
    """
    (mode, padding), (points, size) = _settings(node), _pixels(op, node, axis)
    if padding != "reflection":
        points = clamped(points, -_MARGIN, size + _MARGIN)
    if mode == "nearest":
        found = [Tap(numbers.to_even(points))]
    else:
        found = Sampling(mode, "", None).unbounded_taps(points, 1)

    def bounded(place: Any) -> Any:
        if padding == "reflection":
            return _reflected(place, size, bool(node.argument("align_corners")))
        return (
            clamped(place, 0, size - 1) if padding == "border" else clamped(place + 1, 0, size + 1)
        )

    dtype = dtype_of(node.inputs[0])
    return [Tap(cast(bounded(p), np.int64), s if s is None else cast(s, dtype)) for p, s in found]


@lowering(
    *_GRID_SAMPLES,
    makes=f"Gather Reshape Transpose Floor? Round? Pad? {_SIZES} {_ARITHMETIC}",
    holds="the grid is finite",
)
def grid_sample_by_gather(op: Builder, node: Node) -> Any:
    """A Gather from the flattened images for each neighbour, and their weighted sum."""
    (x, grid), (mode, padding) = node.inputs, _settings(node)
    rank = rank_of(x)
    corners = {"nearest": 1, "linear": 2, "cubic": 4}[mode] ** (rank - 2)
    afford(nodes=4 * corners, size=8 * corners * grid.value.size if grid.is_constant else 0)
    taps = [_taps(op, node, axis) for axis in range(2, rank)]
    if padding == "zeros":
        x = padded(op, x, [Window(None, 1, before=1, after=1)] * (rank - 2))
    images = None
    if shape_of(x)[0] != 1:
        images = numbers.followed_by(numbers.counting(numbers.length(x, 0, np.int64)), rank - 2)
    return at_points(op, x, images, taps, op.Add)


@lowering(
    *_GRID_SAMPLES,
    makes=f"MatMul ReduceSum Reshape Gather? Abs? {_ARITHMETIC}",
    holds="the input and the grid are finite",
    cost=40,
)
def grid_sample_by_matmul(op: Builder, node: Node) -> Any:
    """Products with each point's weights for all rows and columns. It computes no index."""
    (x, grid), (mode, padding) = node.inputs, _settings(node)
    is_plain = (mode, padding) in (("linear", "zeros"), ("linear", "border"), ("cubic", "zeros"))
    require(is_plain and rank_of(x) == 4, "")
    points = [size_of(grid, axis) for axis in (1, 2)]
    channels, height, width = (size_of(x, axis) for axis in (1, 2, 3))
    count = math.prod(points)
    is_small = 0 < count * max(channels * height, width) <= _MOST_ELEMENTS
    require(is_small and not grid.is_constant, "")

    def shares(axis: int) -> Any:
        places, size = _pixels(op, node, axis)
        places = clamped(places, 0, size - 1) if padding == "border" else places
        rows = op.Reshape(places, [0, 1, 1, count]) - numbers.counting(size)[:, None]
        distance = op.Abs(rows)
        is_linear = mode == "linear"
        found = (
            numbers.linear_share(distance) if is_linear else numbers.cubic_share(distance, -0.75)
        )
        return cast(found, dtype_of(x))

    summed = op.ReduceSum((x @ shares(3)) * shares(2), axes=[2], keepdims=1)
    return op.Reshape(summed, [0, 0, *points])


@lowering("AffineGrid", makes="Slice Reshape Mul Add Gather? Cast? Range? Sub? Div? Max?")
def affine_grid_as_sum(op: Builder, node: Node) -> Any:
    """Each column of the matrix times the coordinates along its axis, summed."""
    theta, size = node.inputs
    count, dtype = size_of(theta, 1), dtype_of(theta)
    lengths = as_numbers(size, count + 2, numbers.position_type(dtype))[2:]

    def column(index: int) -> Any:
        return op.Reshape(op.Slice(theta, [index], [index + 1], [2]), [0, *[1] * count, count])

    grid = column(count)
    for index, length in enumerate(reversed(lengths)):
        places = numbers.counting(length) * 2
        if node.argument("align_corners"):
            is_single = is_known(length) and length == 1
            require(not is_single, "runtimes differ on aligning the corners of a single pixel")
            places = places / numbers.larger(length - 1, 1)
        else:
            places = (places + 1) / length
        grid = grid + column(index) * numbers.followed_by(cast(places - 1, dtype), index + 1)
    return grid
