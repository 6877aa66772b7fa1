"""A Conv or a ConvTranspose as plain data, and trading positions for channels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear.arranging import (
    RESHAPES,
    is_number,
    length,
    lengths,
    moved,
    padded,
    quotient,
    reshaped,
    size_at,
    strided,
)
from graphedit.targets.lowerings.movement.cutting import END, cut
from graphedit.targets.lowerings.movement.sizes import Length, product
from graphedit.targets.lowerings.operands import optional_input, rank_of, setting, size_of
from graphedit.targets.lowerings.registry import operator_name

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# What reading and building a convolution may add to it.
WINDOWED = f"Pad? Add? Sub? Div? {RESHAPES}"
# Chips that convolve take at least this many axes.
_PLAIN_RANK = 4


@dataclass(frozen=True)
class Window:
    """Along one axis. A ConvTranspose crops by its pads, and `after` may be negative there."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Length = 0
    after: Length = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return not (is_number(self.before, 0) and is_number(self.after, 0))


@dataclass(frozen=True)
class Convolution:
    x: Tensor
    weights: Any
    bias: Any
    windows: tuple[Window, ...]
    group: int = 1
    is_transposed: bool = False

    @property
    def rank(self) -> int:
        return 2 + len(self.windows)

    def with_windows(self, **changes: Any) -> Convolution:
        return replace(self, windows=tuple(replace(each, **changes) for each in self.windows))

    def with_window(self, axis: int, **changes: Any) -> Convolution:
        """`axis` is the input's."""
        windows = list(self.windows)
        windows[axis - 2] = replace(windows[axis - 2], **changes)
        return replace(self, windows=tuple(windows))

    def after_padding(self, op: Builder) -> Convolution:
        """Of a Conv."""
        before, after = zip(*((each.before, each.after) for each in self.windows), strict=True)
        x = padded(op, self.x, [0, 0, *before], [0, 0, *after])
        return replace(self, x=x).with_windows(before=0, after=0)

    def build(self, op: Builder) -> Any:
        windows = self.windows
        if not all(isinstance(pad, int) for each in windows for pad in (each.before, each.after)):
            return self.after_padding(op).build(op)
        extras = [max(-each.after, 0) for each in windows]
        if any(extra >= each.stride for extra, each in zip(extras, windows, strict=True)):
            return self.cropped_afterwards(op)
        return op(
            "ConvTranspose" if self.is_transposed else "Conv",
            self.x,
            self.weights,
            self.bias,
            kernel_shape=[each.taps for each in windows],
            strides=[each.stride for each in windows],
            dilations=[each.dilation for each in windows],
            pads=[each.before for each in windows] + [max(each.after, 0) for each in windows],
            output_padding=extras if any(extras) else None,
            group=self.group,
        )

    def cropped_afterwards(self, op: Builder) -> Any:
        """Of a ConvTranspose. What is added at the end holds the bias alone."""
        extras = [max(-each.after, 0) for each in self.windows]
        whole = replace(self, bias=None if any(extras) else self.bias)
        result = whole.with_windows(before=0, after=0).build(op)
        result = padded(op, result, [0] * self.rank, [0, 0, *extras])
        for axis, each in enumerate(self.windows, 2):
            result = cropped(op, result, axis, each.before, max(each.after, 0))
        return self.biased(op, result) if any(extras) else result

    def biased(self, op: Builder, result: Tensor) -> Any:
        if self.bias is None:
            return result
        return op.Add(result, op.Reshape(self.bias, [-1] + [1] * len(self.windows)))


def cropped(op: Builder, tensor: Tensor, axis: int, before: int, after: int) -> Any:
    return cut(op, tensor, axis, before, -after or END)


def _same_total(op: Builder, x: Tensor, axis: int, window: Window) -> Length:
    """The padding that gives a Conv one position for each stride."""
    size, stride, reach = length(op, x, axis), window.stride, window.reach
    is_fixed = stride == 1 or isinstance(size, int)
    least = reach - 1 - ((size - 1) % stride if is_fixed and stride > 1 else stride - 1)
    require(least >= -1, "runtimes differ on its auto_pad, since its stride skips input")
    if is_fixed or reach == 1:
        return max(least, 0)
    require(least >= 0, f"its auto_pad depends on the size of {x.name!r}, which is not fixed")
    return op.Div(size + (stride - 1), stride) * stride + least - size


def _padded_window(op: Builder, node: Node, axis: int, window: Window) -> Window:
    """With what `auto_pad`, `output_shape` and `output_padding` come to."""
    x, mode, total, extra = node.inputs[0], setting(node, "auto_pad", "NOTSET"), None, 0
    require(mode in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "its auto_pad is unknown")
    if operator_name(node) == "ConvTranspose":
        extra = (setting(node, "output_padding") or {axis: 0})[axis]
        # Where a size is past the whole result, onnxruntime adds nothing at the start.
        if wanted := setting(node, "output_shape"):
            whole = (size_of(x, axis) - 1) * window.stride + window.reach + extra
            total = max(whole - wanted[axis], 0)
            extra += max(wanted[axis] - whole, 0)
        elif mode.startswith("SAME"):
            total = max(window.reach + extra - window.stride, 0)
    elif mode.startswith("SAME"):
        total = _same_total(op, x, axis, window)
    if total is not None:
        half = quotient(op, total, 2)
        before, after = (half, total - half) if mode == "SAME_UPPER" else (total - half, half)
    else:
        before, after = (0, 0) if mode == "VALID" else (window.before, window.after)
    return replace(window, before=before, after=after - extra if extra else after)


def read(op: Builder, node: Node) -> Convolution:
    x, weights = node.inputs[:2]
    kernel = setting(node, "kernel_shape")
    kernel = kernel or [size_of(weights, axis) for axis in range(2, rank_of(weights))]
    count = len(kernel)
    strides, dilations = (setting(node, name) or [1] * count for name in ("strides", "dilations"))
    pads, group = setting(node, "pads") or [0] * 2 * count, setting(node, "group", 1)
    stated = {name: setting(node, name) for name in ("output_padding", "output_shape")}
    counts = {len(strides), len(dilations), len(pads) / 2, len(stated["output_padding"] or kernel)}
    counts |= {rank_of(t) - 2 for t in (x, weights) if t.proved_shape is not None}
    fits = counts == {count} and len(stated["output_shape"] or kernel) in (count, count + 2)
    require(fits and count > 0, "its settings are not one for each axis")
    require(min(*kernel, *strides, *dilations, group) > 0 <= min(pads), "a setting is too small")
    rows = zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    windows = [_padded_window(op, node, a, Window(*row)) for a, row in enumerate(rows, -count)]
    is_transposed = operator_name(node) == "ConvTranspose"
    return Convolution(x, weights, optional_input(node, 2), tuple(windows), group, is_transposed)


def _leading(sizes: list[Length]) -> list[Length]:
    """The batch and the channels, as one axis if a further one would make too many."""
    return sizes[:2] if len(sizes) < _PLAIN_RANK else [product(sizes[:2])]


def phases_to_channels(op: Builder, tensor: Tensor, rank: int, axis: int, count: int) -> Any:
    """Position `i * count + r` of channel `c` goes to position `i` of channel `c * count + r`."""
    sizes = lengths(op, tensor, rank)
    sizes[axis], lead = quotient(op, sizes[axis], count), _leading(sizes)
    split = [*lead, *sizes[2 : axis + 1], count, *sizes[axis + 1 :]]
    apart = moved(op, reshaped(op, tensor, split), len(split), len(lead) + axis - 1, len(lead))
    return reshaped(op, apart, [sizes[0], product([sizes[1], count]), *sizes[2:]])


def channels_to_phases(op: Builder, tensor: Tensor, rank: int, axis: int, count: int) -> Any:
    """The inverse of `phases_to_channels`."""
    sizes = lengths(op, tensor, rank)
    sizes[1] = quotient(op, sizes[1], count)
    lead = _leading(sizes)
    split = [*lead, count, *sizes[2:]]
    woven = moved(op, reshaped(op, tensor, split), len(split), len(lead), len(lead) + axis - 1)
    sizes[axis] = product([sizes[axis], count])
    return reshaped(op, woven, sizes)


def spaced(op: Builder, tensor: Tensor, rank: int, axis: int, step: int) -> Any:
    """With `step - 1` zeros after each position."""
    sizes = lengths(op, tensor, rank)
    head, tail = [*_leading(sizes), *sizes[2 : axis + 1]], sizes[axis + 1 :]
    zeros = [0] * len(head) + [step - 1] + [0] * len(tail)
    apart = padded(op, reshaped(op, tensor, [*head, 1, *tail]), [0] * len(zeros), zeros)
    sizes[axis] = product([sizes[axis], step])
    return reshaped(op, apart, sizes)


def tap(op: Builder, x: Tensor, axis: int, window: Window, index: int) -> Any:
    """What one tap of an unpadded window reads, at each of its positions."""
    start = index * window.dilation
    is_single = isinstance(size := size_at(x, axis), int) and size < window.reach + window.stride
    if is_single:
        return cut(op, x, axis, start, start + 1)
    return strided(op, x, axis, start, start + 1 - window.reach or END, window.stride)
