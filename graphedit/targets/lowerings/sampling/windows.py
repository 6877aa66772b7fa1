"""Where the windows of a pool lie, with `auto_pad` and `ceil_mode` turned into amounts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.passes.fusions.measuring import quotient
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.movement.sizes import COUNTING, length, plus, positions
from graphedit.targets.lowerings.operands import afford, is_wanted

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# For `makes`: what `padded` and `taps` may build.
SLICING = f"Slice? Pad? Gather? Shape? Add? Div? Mul? {COUNTING}"
_END = np.iinfo(np.int64).max
_FIRST_STEPS = 10


class Window(NamedTuple):
    """Along one axis. As many windows fit the padded axis as the pool has."""

    size: int | None
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    # The part of `after` that is there for `ceil_mode` alone, and that no average counts.
    overhang: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    def unpadded(self) -> Window:
        """The same windows, on an input that has been padded."""
        size = None if self.size is None else self.size + self.before + self.after
        return Window(size, self.kernel, self.stride, self.dilation)

    def positions(self) -> Any:
        """A row for each window. Those in the padding are negative, or past the size."""
        if self.size is None:
            raise DeclinedError("the size of its image is not fixed")
        afford(size=8 * self.kernel * self.size // self.stride)
        starts = np.arange(-self.before, self.size + self.after - self.reach + 1, self.stride)
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def _padded_to_same(window: Window, mode: str) -> Window:
    size, kernel, stride = window[:3]
    require(window.reach == kernel, f"runtimes differ on {mode} with dilations")
    rests = range(min(stride, kernel + 2)) if size is None else [(size - 1) % stride]
    totals = [kernel - 1 - rest for rest in rests]
    require(min(totals) > -2, f"runtimes differ on {mode} where the stride exceeds the kernel")
    befores = {(max(total, 0) + (mode == "SAME_LOWER")) // 2 for total in totals}
    require(len(befores) == 1, f"its {mode} padding depends on a size that is not fixed")
    (before,) = befores
    return window._replace(before=before, after=max(*totals, 0) - before)


def _rounded_up(window: Window) -> Window:
    """A last window that would start in the padding is left out, as onnxruntime has always done."""
    extra = window.stride - 1
    if window.size is not None:
        slack = window.size + window.before + window.after - window.reach
        extra = -slack % window.stride
        extra *= slack + extra < window.size + window.before
    extra = max(min(extra, window.reach - 1 - window.after), 0)
    return window._replace(after=window.after + extra, overhang=extra)


def placed(node: Node, sizes: Sequence[int | None], kernel: Sequence[int]) -> list[Window]:
    """By the node's strides, dilations and explicit pads."""
    count = len(kernel)
    strides, dilations = (node.argument(name) or [1] * count for name in ("strides", "dilations"))
    is_explicit = node.argument("auto_pad", "NOTSET") == "NOTSET"
    pads = (is_explicit and node.argument("pads")) or [0] * 2 * count
    columns = [sizes, kernel, strides, dilations, pads[:count], pads[count:]]
    is_sound = count and {*map(len, columns)} == {count} and min(*kernel, *strides, *dilations) > 0
    require(is_sound and min(pads) >= 0, "its settings do not fit its input")
    return [Window(*row) for row in zip(*columns, strict=True)]


def windows_of(node: Node) -> list[Window]:
    """Of a pool."""
    kernel, mode = node.argument("kernel_shape"), node.argument("auto_pad", "NOTSET")
    shape = node.inputs[0].proved_shape or (None,) * (len(kernel) + 2)
    found = placed(node, [size if isinstance(size, int) else None for size in shape[2:]], kernel)
    require(all(max(w.before, w.after) < w.reach for w in found), "a window is all padding")
    if mode.startswith("SAME"):
        found = [_padded_to_same(window, mode) for window in found]
    elif node.argument("ceil_mode"):
        found = list(map(_rounded_up, found))
    is_disputed = any(w.overhang and w.dilation > 1 for w in found)
    require(
        not (is_disputed and node.argument("count_include_pad")),
        "runtimes differ on what a dilated window counts past its padding",
    )
    fits = (w.size is None or w.size + w.before + w.after >= w.reach for w in found)
    require(all(fits), "its window is larger than its input")
    return found


def require_values_only(node: Node) -> None:
    require(not is_wanted(node, 1), "its indices are used")


def amounts(windows: Sequence[Window], leading: int = 0) -> list[int]:
    zeros = [0] * leading
    return [*zeros, *(w.before for w in windows), *zeros, *(w.after for w in windows)]


def as_settings(windows: Sequence[Window]) -> dict[str, Any]:
    """Of a Conv or a pool. Old opsets have no dilations, so those of 1 are left out."""
    _, kernel, strides, dilations, *_ = map(list, zip(*windows, strict=True))
    settings = {"kernel_shape": kernel, "strides": strides, "pads": amounts(windows)}
    return settings | ({"dilations": dilations} if max(dilations) > 1 else {})


def padded(op: Builder, x: Tensor, windows: Sequence[Window], **settings: Any) -> Any:
    is_padded = any(window.is_padded for window in windows)
    return op.Pad(x, pads=amounts(windows, 2), **settings) if is_padded else x


def taps(op: Builder, x: Tensor, axis: int, window: Window) -> list[Any]:
    """For each place in a window without padding, what all the windows have there."""
    afford(nodes=2 * window.kernel)
    if window.kernel == window.stride == 1:
        return [x]
    starts = range(0, window.reach, window.dilation)
    if window.stride > 1 and x.graph.opset < _FIRST_STEPS:
        room = length(op, x, axis) + (window.stride - window.reach)
        firsts = positions(op, quotient(room, window.stride)) * window.stride
        return [op.Gather(x, plus(firsts, start), axis=axis) for start in starts]
    bounds = [([start], [start + 1 - window.reach or _END]) for start in starts]
    if window.stride > 1:
        return [op.Slice(x, start, end, [axis], [window.stride]) for start, end in bounds]
    return [op.Slice(x, starts=start, ends=end, axes=[axis]) for start, end in bounds]


def in_pairs(combine: Any, parts: Sequence[Any]) -> Any:
    """A balanced tree, which rounds less than a chain."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    return combine(in_pairs(combine, parts[:half]), in_pairs(combine, parts[half:]))
