"""MaxPool, as plainer pools or as maxima of shifted copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import afford, dtype_of, is_wanted, static_shape
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling.windows import (
    SLICING,
    Window,
    as_settings,
    in_pairs,
    padded,
    require_values_only,
    taps,
    windows_of,
)

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_SMALL_KERNEL = 3


def _harmlessly_padded(op: Builder, x: Tensor, windows: Sequence[Window]) -> Any:
    """A window without gaps that reaches into the padding holds the edge anyway."""
    if all(window.reach == window.kernel or not window.is_padded for window in windows):
        return padded(op, x, windows, mode="edge")
    dtype = dtype_of(x)
    lowest = np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf
    return padded(op, x, windows, value=lowest)


def _first_stage(window: Window) -> tuple[Window, Window]:
    """Splits off a window of 3. It takes as much of the padding as leaves the rest some input."""
    if window.kernel <= _SMALL_KERNEL:
        return Window(None, 1), window
    rest = window.kernel - 2
    before, after = (
        min(own, max(2 - min(other, 1), own - rest + 1))
        for own, other in ((window.before, window.after), (window.after, window.before))
    )
    return (
        Window(None, _SMALL_KERNEL, before=before, after=after),
        Window(None, rest, window.stride, 1, window.before - before, window.after - after),
    )


@lowering("MaxPool", makes="MaxPool MaxPool", cost=1)
def max_pool_in_stages(op: Builder, node: Node) -> Any:
    """A chain of pools whose kernels are at most 3 wide."""
    (x,), windows = node.inputs, windows_of(node)
    widest = max(window.kernel for window in windows)
    require(widest > _SMALL_KERNEL and all(window.dilation == 1 for window in windows), "")
    require_values_only(node)
    afford(nodes=widest // 2)
    while max(window.kernel for window in windows) > _SMALL_KERNEL:
        first, windows = map(list, zip(*map(_first_stage, windows), strict=True))
        x = op.MaxPool(x, **as_settings(first))
    return op.MaxPool(x, **as_settings(windows))


@lowering("MaxPool", makes="Pad MaxPool", cost=1.5)
def max_pool_after_pad(op: Builder, node: Node) -> Any:
    """Pad, and a pool without padding."""
    windows = windows_of(node)
    require(any(window.is_padded for window in windows), "")
    require_values_only(node)
    settings = as_settings([window.unpadded() for window in windows])
    return op.MaxPool(_harmlessly_padded(op, node.inputs[0], windows), **settings)


@lowering("MaxPool", makes=f"Max? {SLICING}", cost=10)
def max_pool_by_slices(op: Builder, node: Node) -> Any:
    """Maxima of shifted Slices, one axis at a time."""
    require(not is_wanted(node, 1), "")
    windows = windows_of(node)
    x = _harmlessly_padded(op, node.inputs[0], windows)
    for axis, window in enumerate(windows, 2):
        x = in_pairs(op.Max, taps(op, x, axis, window.unpadded()))
    return x


def _inside(window: Window) -> Any:
    """The positions of each tap. One in the padding repeats the nearest of its window."""
    afford(nodes=5 * window.kernel)
    places = window.positions()
    inside = np.ma.masked_outside(places, 0, (window.size or 0) - 1)
    require(inside.count(1).all(), "a window is all padding")
    return places.clip(inside.min(1).data[:, None], inside.max(1).data[:, None]).T


def _with_indices(op: Builder, node: Node, windows: Sequence[Window]) -> Any:
    (x,) = node.inputs
    batch, channels, *sizes = static_shape(x)
    afford(size=8 * (math.prod(sizes) + batch * channels))
    order: Any = "F" if node.argument("storage_order") else "C"
    plane = np.arange(math.prod(sizes), dtype=np.int64).reshape((1, 1, *sizes), order=order)
    found = op.Identity(plane)
    # From the last axis on, so that the first of equal elements wins.
    for axis, window in reversed(list(enumerate(windows, 2))):
        pairs = [
            [op.Gather(t, places, axis=axis) for t in (x, found)] for places in _inside(window)
        ]
        x, found = pairs[0]
        for other, where in pairs[1:]:
            x, found = op.Max(x, other), op.Where(op.Greater(other, x), where, found)
    starts = np.arange(batch * channels, dtype=np.int64) * plane.size
    return x, found + starts.reshape(batch, channels, *[1] * len(sizes))


@lowering("MaxPool", makes="Gather Max? Greater? Where? Add?", cost=12)
def max_pool_by_gather(op: Builder, node: Node) -> Any:
    """Maxima of Gathers, with no padding. It gives the indices too."""
    (x,), windows = node.inputs, windows_of(node)
    if is_wanted(node, 1):
        return _with_indices(op, node, windows)
    for axis, window in enumerate(windows, 2):
        x = in_pairs(op.Max, [op.Gather(x, places, axis=axis) for places in _inside(window)])
    return x
