"""Convolutions and pools: a window that slides over the axes after the batch and the channels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from graphedit.ops import axes
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, UnknownError, product
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.symbolic import ContradictionError, Size, at_most, maximum, minimum

# From here on, the specification too leaves out a window that would start in the padding.
_DROPS_LAST_WINDOW = 22


class Window(NamedTuple):
    """One axis, and how the window moves along it."""

    size: Size
    # How many positions the kernel reaches over, with its dilation.
    reach: Size
    stride: int
    before: int
    after: int
    is_dilated: bool


def windows(call: Call, sizes: Sequence[Size], kernel: Sequence[Size]) -> Iterator[Window]:
    count, attrs = len(sizes), call.attrs
    strides, gaps = (attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = attrs.get("pads") if attrs.get("auto_pad") != "VALID" else None
    pads = pads or [0] * 2 * count
    rows = zip(sizes, kernel, strides, gaps, pads[:count], pads[count:], strict=True)
    for size, taps, stride, gap, before, after in rows:
        if stride < 1:
            raise ContradictionError("a stride must be 1 or more")
        yield Window(size, (taps - 1) * gap + 1, stride, before, after, gap != 1)


def _pads_to_same(call: Call) -> bool:
    return str(call.attrs.get("auto_pad")).startswith("SAME")


def _kernel(call: Call, weights: int) -> Sequence[Size]:
    kernel: Sequence[Size] = call.attrs.get("kernel_shape") or call.shape(weights)[2:]
    return kernel


def convolved(call: Call, weights: int = 1) -> Sizes:
    kernel, filters = _kernel(call, weights), call.fact(weights).dims
    channels = filters[0] if filters else None
    if call.fact().dims is None:
        return (None, channels, *[None] * len(kernel))
    batch, depth, *sizes = call.shape()
    if filters:
        call.require_equal(depth, call.shape(weights)[1] * call.attrs.get("group", 1))
    result = []
    for size, reach, stride, before, after, _ in windows(call, sizes, kernel):
        if _pads_to_same(call):
            result.append((size + stride - 1) // stride)
        else:
            call.require_at_most(reach, size + before + after)
            result.append((size + before + after - reach) // stride + 1)
    return (batch, channels, *result)


def conv_macs(call: Call, weights: int = 1, shape: Callable[[Call], Sizes] | None = None) -> Size:
    """One filter for each element of the result, padding included. `shape` is another layout's."""
    result = shape(call) if shape else convolved(call, weights)
    return product(result) * product(call.shape(weights)[1:])


def _deconv_macs(call: Call) -> Size:
    return product(call.shape()) * product(call.shape(1)[1:])


def _deconvolved(call: Call) -> Sizes:
    (batch, depth, *sizes), kernel = call.shape(), _kernel(call, 1)
    channels = None
    if call.fact(1).dims is not None:
        call.require_equal(depth, call.shape(1)[0])
        channels = call.shape(1)[1] * call.attrs.get("group", 1)
    if stated := call.attrs.get("output_shape"):
        return (batch, channels, *stated[-len(sizes) :])
    extras = call.attrs.get("output_padding") or [0] * len(sizes)
    result: list[Size | None] = []
    for window, extra in zip(windows(call, sizes, kernel), extras, strict=True):
        whole = (window.size - 1) * window.stride + window.reach + extra
        if not _pads_to_same(call):
            result.append(whole - window.before - window.after)
        else:  # onnxruntime never pads outward, so it may fall short of the specification's size.
            same = window.size * window.stride
            result.append(same if at_most(same, whole) else None)
    return (batch, channels, *result)


def _pooled_size(call: Call, batch: Size, window: Window) -> Size | None:
    size, reach, stride, before, after, is_dilated = window
    if _pads_to_same(call):  # onnxruntime pads as if there were no dilation.
        return None if is_dilated else (size + stride - 1) // stride
    slack = size + before + after - reach
    call.require_at_most(0, slack, is_certain=False)
    if isinstance(slack, int) and slack < 0:
        return None
    if not call.attrs.get("ceil_mode"):
        count = slack // stride + 1
        if stride == 1 or at_most(0, slack):
            return count
        # onnxruntime rounds toward zero, so it gives one window where none quite fits. It takes
        # an axis of size 0 only in an empty batch.
        if at_most(reach, before + after + stride) and call.presume_positive(batch):
            return count if at_most(reach, before + after + 1) else maximum(count, 1)
        return maximum(count, minimum(1, (slack + 2 * stride - 1) // stride))
    if call.attrs.get("auto_pad") == "VALID" and slack % stride != 0:
        return None  # The specification rounds down here, and onnxruntime up.
    count = (slack + stride - 1) // stride + 1
    kept = minimum(count, (size + before - 1) // stride + 1)
    return kept if kept == count or call.version >= _DROPS_LAST_WINDOW else None


def pooled(call: Call) -> Sizes:
    kernel = call.attrs["kernel_shape"]
    if call.fact().dims is None:
        return (None,) * (2 + len(kernel))
    batch, depth, *sizes = call.shape()
    return (batch, depth, *(_pooled_size(call, batch, w) for w in windows(call, sizes, kernel)))


def globally_pooled(call: Call) -> Sizes:
    if call.rank() < 2:
        raise UnknownError
    return (*call.shape()[:2], *[1] * (call.rank() - 2))


def _pool_axes(call: Call) -> Axes:
    # MaxPool's indices count through the whole input.
    return axes.through(call, range(0 if call.outputs > 1 else 2, call.rank()), None)


def convolution(weights: int = 1) -> Operator:
    """`weights` is the position of that input."""
    shape, macs = partial(convolved, weights=weights), partial(conv_macs, weights=weights)
    return Operator(Kind.LINEAR, shape=shape, axes=axes.batched, macs=macs)


register("Conv ConvInteger", convolution())
register("QLinearConv", convolution(weights=3))
register("DeformConv", Operator(Kind.LINEAR, shape=convolved, macs=conv_macs))
register(
    "ConvTranspose", Operator(Kind.LINEAR, shape=_deconvolved, axes=axes.batched, macs=_deconv_macs)
)
_POOL = Operator(Kind.REDUCTION, shape=pooled, axes=_pool_axes)
_GLOBAL_POOL = Operator(Kind.REDUCTION, shape=globally_pooled, axes=_pool_axes)
register("AveragePool LpPool", _POOL)
register("MaxPool", _POOL.with_traits(Trait.PIECEWISE))
register("GlobalAveragePool GlobalLpPool", _GLOBAL_POOL)
register("GlobalMaxPool", _GLOBAL_POOL.with_traits(Trait.PIECEWISE))
register("MaxRoiPool MaxUnpool RoiAlign", Operator(Kind.REDUCTION))
