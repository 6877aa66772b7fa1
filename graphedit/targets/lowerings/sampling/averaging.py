"""AveragePool and LpPool. Both come down to the mean of each window, with zeros as padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import afford, dtype_of, shape_of
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling import numbers
from graphedit.targets.lowerings.sampling.weighing import as_matrix, times_matrix
from graphedit.targets.lowerings.sampling.windows import (
    SLICING,
    Window,
    as_settings,
    in_pairs,
    padded,
    taps,
    windows_of,
)

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

Mean = Callable[["Builder", "Tensor", Sequence[Window]], Any]

_FIRST_DILATED_AVERAGE = 19
_AROUND = "Mul? Div? Pow? Abs? Sqrt? Cast? Slice? Greater? Sub? Pad?"


def _by_conv(op: Builder, x: Tensor, windows: Sequence[Window]) -> Any:
    channels, dtype = shape_of(x)[1], dtype_of(x)
    if not isinstance(channels, int) or not channels:  # They become an axis of one image.
        deeper = _by_conv(op, op.Unsqueeze(x, axes=[1]), [Window(None, 1), *windows])
        return op.Squeeze(deeper, axes=[1])
    kernel = [window.kernel for window in windows]
    afford(size=channels * math.prod(kernel) * dtype.itemsize)
    weights = np.full((channels, 1, *kernel), 1 / math.prod(kernel), dtype)
    return op.Conv(x, weights, group=channels, **as_settings(windows))


def _by_slices(op: Builder, x: Tensor, windows: Sequence[Window]) -> Any:
    x = padded(op, x, windows)
    for axis, window in enumerate(windows, 2):
        # Dividing first keeps the sum in range.
        share = x * (1 / window.kernel) if window.kernel > 1 else x
        x = in_pairs(op.Add, taps(op, share, axis, window.unpadded()))
    return x


def _by_matmul(op: Builder, x: Tensor, windows: Sequence[Window]) -> Any:
    for axis, window in enumerate(windows, 2):
        places, size = window.positions(), window.size or 0
        shares = ((places >= 0) & (places < size)) / window.kernel
        matrix = as_matrix(list(zip(places.clip(0, size - 1).T, shares.T, strict=True)), size)
        x = times_matrix(op, x, axis, matrix)
    return x


def _by_plain_pool(op: Builder, x: Tensor, windows: Sequence[Window]) -> Any:
    settings = as_settings([window.unpadded() for window in windows])
    is_spelt = "dilations" not in settings or x.graph.opset >= _FIRST_DILATED_AVERAGE
    require(is_spelt, "AveragePool has no dilations below opset 19")
    return op.AveragePool(padded(op, x, windows), **settings)


def _counted(window: Window) -> Window:
    """As a pool that counts its padding sees the axis."""
    counted = window._replace(after=window.after - window.overhang).unpadded()
    return counted._replace(after=window.overhang)


def _averaged(mean: Mean, op: Builder, node: Node) -> Any:
    (x,), windows = node.inputs, windows_of(node)
    result, dtype = mean(op, x, windows), dtype_of(x)
    seen = list(map(_counted, windows)) if node.argument("count_include_pad") else windows
    cut = {axis: window for axis, window in enumerate(seen) if window.is_padded}
    if not cut:
        return result
    if all(window.size is not None for window in cut.values()):
        gains = []
        for axis, window in cut.items():
            places = window.positions()
            inside = ((places >= 0) & (places < window.size)).sum(1)
            gains.append(numbers.followed_by(window.kernel / inside.clip(1), len(seen) - 1 - axis))
        afford(size=math.prod(map(len, gains)) * dtype.itemsize)
        return result * reduce(np.multiply, gains).astype(dtype)
    # Nothing exceeds infinity, so this is one plane of ones, and no size has to be measured.
    plane = op.Slice(x, starts=[0, 0], ends=[1, 1], axes=[0, 1])
    ones = 1 - op.Cast(op.Greater(plane, np.inf), to=dtype)
    if seen is not windows:
        stated = [window._replace(after=window.after - window.overhang) for window in windows]
        ones = padded(op, ones, stated, value=1.0)
    return result / mean(op, ones, seen)


def p_norm(op: Builder, x: Tensor, p: float, total: Callable[[Any], Any]) -> Any:
    """`total` sums. The powers of 16-bit floats would overflow, so they are taken in float32."""
    require(p > 0, f"it has p={p}")
    if p == 1:
        return total(op.Abs(x))
    dtype = dtype_of(x)
    wide = numbers.cast(x, numbers.position_type(dtype))
    if p == 2:
        return numbers.cast(op.Sqrt(total(wide * wide)), dtype)
    return numbers.cast(total(op.Abs(wide) ** float(p)) ** (1 / p), dtype)


def _pooled(mean: Mean, op: Builder, node: Node) -> Any:
    if node.op_type == "AveragePool":
        return _averaged(mean, op, node)
    windows = windows_of(node)
    count = math.prod(window.kernel for window in windows)
    return p_norm(op, node.inputs[0], node.argument("p", 2), lambda x: mean(op, x, windows) * count)


@lowering("AveragePool", "LpPool", makes=f"AveragePool {_AROUND}", cost=1.5)
def average_after_pad(op: Builder, node: Node) -> Any:
    """Pad, an AveragePool without padding, and a factor for the windows at the border."""
    is_plain = not any(window.is_padded for window in windows_of(node))
    require(node.op_type == "LpPool" or not is_plain, "")
    return _pooled(_by_plain_pool, op, node)


@lowering("AveragePool", "LpPool", makes=f"Conv Unsqueeze? Squeeze? {_AROUND}", cost=1)
def average_by_conv(op: Builder, node: Node) -> Any:
    """A depthwise Conv with equal weights."""
    return _pooled(_by_conv, op, node)


@lowering("AveragePool", "LpPool", makes=f"{SLICING} {_AROUND}", cost=12)
def average_by_slices(op: Builder, node: Node) -> Any:
    """Sums of shifted Slices, one axis at a time."""
    return _pooled(_by_slices, op, node)


@lowering(
    "AveragePool", "LpPool", makes=f"MatMul Transpose? {_AROUND}", holds="the input is finite"
)
def average_by_matmul(op: Builder, node: Node) -> Any:
    """A product with a banded matrix for each axis."""
    return _pooled(_by_matmul, op, node)
