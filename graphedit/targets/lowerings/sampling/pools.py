"""A pool as one of its own kind: with plainer settings, in two dimensions, or over the whole."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import rank_of, shape_of, size_of
from graphedit.targets.lowerings.registry import lowering, to_itself
from graphedit.targets.lowerings.sampling.averaging import p_norm
from graphedit.targets.lowerings.sampling.windows import (
    Window,
    as_settings,
    require_values_only,
    windows_of,
)

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_IMAGE_RANK = 4


def _own_settings(node: Node) -> dict[str, Any]:
    return {name: node.attrs[name] for name in ("p", "count_include_pad") if name in node.attrs}


def _pool(op: Builder, node: Node, x: Tensor, windows: Sequence[Window]) -> Any:
    require_values_only(node)
    is_counted = node.argument("count_include_pad") and any(w.overhang for w in windows)
    require(not is_counted, "it counts its padding, but not what ceil_mode adds")
    # onnxruntime does not load such a pool.
    require(all(max(w.before, w.after) < w.kernel for w in windows), "its padding is too wide")
    return op(node.op_type, x, **as_settings(windows), **_own_settings(node))


@to_itself(*_POOLS, makes="", cost=0.1)
def pool_with_explicit_pads(op: Builder, node: Node) -> Any:
    """The same pool, with `pads` in place of `auto_pad` and `ceil_mode`."""
    require(node.argument("ceil_mode") or node.argument("auto_pad", "NOTSET") != "NOTSET", "")
    return _pool(op, node, node.inputs[0], windows_of(node))


def _reshaped(op: Builder, x: Tensor, *sizes: int) -> Any:
    """It keeps the batch."""
    return op.Reshape(x, [0, *sizes])


@to_itself(*_POOLS, makes="Unsqueeze? Squeeze? Reshape?")
def pool_in_two_dimensions(op: Builder, node: Node) -> Any:
    """A 1-D pool as a 2-D pool of height 1, and a 3-D pool as two 2-D pools."""
    (x,), count = node.inputs, len(node.argument("kernel_shape"))
    require(count in (1, 3), "")
    if count == 1:
        require_values_only(node)
        settings = dict(node.attrs)
        for name in {"kernel_shape", "strides", "dilations"} & settings.keys():
            settings[name] = [1, *settings[name]]
        if pads := settings.get("pads"):
            settings["pads"] = [0, pads[0], 0, pads[1]]
        return op.Squeeze(op(node.op_type, op.Unsqueeze(x, axes=[2]), attrs=settings), axes=[2])
    deep, *flat = windows_of(node)
    channels, depth, *sizes = (size_of(x, axis) for axis in range(1, 5))
    x = _pool(op, node, _reshaped(op, x, channels * depth, *sizes), flat)
    height, width = (len(window.positions()) for window in flat)
    x = _pool(op, node, _reshaped(op, x, channels, depth, height * width), [deep, Window(None, 1)])
    return _reshaped(op, x, 0, 0, height, width)


def pool_as_global(op: Builder, node: Node) -> Any:
    """A global pool, where one window covers the input."""
    is_whole = (w.size == w.kernel == w.reach and not w.is_padded for w in windows_of(node))
    require(all(is_whole) and not any(node.outputs[1:]), "")
    power = {"p": node.argument("p")} if node.op_type == "LpPool" else {}
    return op(f"Global{node.op_type}", node.inputs[0], **power)


def _image_axes(node: Node) -> list[int]:
    rank = rank_of(node.inputs[0])
    require(rank > 2, "its input has no axis to pool")
    return list(range(2, rank))


def global_pool_as_window(op: Builder, node: Node) -> Any:
    """A pool whose kernel is the whole image."""
    (x,) = node.inputs
    kernel = [size_of(x, axis) for axis in _image_axes(node)]
    require(math.prod(kernel), "its image is empty")
    return op(node.op_type.removeprefix("Global"), x, kernel_shape=kernel, **_own_settings(node))


@to_itself(*(f"Global{kind}" for kind in _POOLS), makes="Reshape")
def global_pool_in_two_dimensions(op: Builder, node: Node) -> Any:
    """The same pool, over an image of one column."""
    (x,), count = node.inputs, len(_image_axes(node))
    require(rank_of(x) != _IMAGE_RANK, "")
    sizes: Any = shape_of(x)[2:]
    rows = math.prod(sizes) if all(isinstance(size, int) for size in sizes) else -1
    pooled = op(node.op_type, _reshaped(op, x, 0, rows, 1), **_own_settings(node))
    return _reshaped(op, pooled, 0, *[1] * count)


# One for each kind, since the price of a route depends on the operator that it makes.
AS_GLOBAL = {k: lowering(k, makes=f"Global{k}", cost=0.2)(pool_as_global) for k in _POOLS}
AS_WINDOW = {k: lowering(f"Global{k}", makes=k, cost=1)(global_pool_as_window) for k in _POOLS}


@lowering("GlobalAveragePool", makes="ReduceMean")
def global_average_as_mean(op: Builder, node: Node) -> Any:
    """ReduceMean over the image."""
    return op.ReduceMean(node.inputs[0], axes=_image_axes(node), keepdims=1)


@lowering("GlobalMaxPool", makes="ReduceMax")
def global_max_as_max(op: Builder, node: Node) -> Any:
    """ReduceMax over the image."""
    return op.ReduceMax(node.inputs[0], axes=_image_axes(node), keepdims=1)


@lowering("GlobalLpPool", makes="ReduceSum Abs? Pow? Mul? Sqrt? Cast?")
def global_norm_as_sum(op: Builder, node: Node) -> Any:
    """`sum(abs(x) ** p) ** (1 / p)` over the image."""
    axes, power = _image_axes(node), node.argument("p", 2)
    return p_norm(op, node.inputs[0], power, lambda x: op.ReduceSum(x, axes=axes, keepdims=1))
