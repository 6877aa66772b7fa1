"""Normalizations with a scale and a bias for each channel: Batch, Instance and Group."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, widened
from graphedit.targets.lowerings.movement.sizes import RESHAPING
from graphedit.targets.lowerings.norms.deviations import (
    RESCALED,
    SPELLED_OUT,
    epsilon_of,
    standardized,
    standardized_in_float16,
)
from graphedit.targets.lowerings.norms.trailing import FIRST_LAYER_NORM
from graphedit.targets.lowerings.operands import dtype_of, rank_of, setting, size_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_BATCH, _INSTANCE, _GROUP = "BatchNormalization", "InstanceNormalization", "GroupNormalization"
_FIRST_TRAINING_MODE, _FIRST_SCALE_PER_CHANNEL = 14, 21


def _per_channel(op: Builder, weights: Any, x: Tensor) -> Any:
    """In the type of `x`, and laid along its channels. With `spatial=0` it has all its axes."""
    shape = weights.shape if isinstance(weights, np.ndarray) else weights.proved_shape
    weights = cast(op, weights, dtype_of(x))
    return weights if shape and len(shape) > 1 else sizes.along(op, weights, 1, rank_of(x))


def _scaled(op: Builder, node: Node, x: Tensor) -> Any:
    scale, bias = (_per_channel(op, each, x) for each in node.inputs[1:3])
    return cast(op, x * scale + bias, node.inputs[0].dtype)


def _is_training(node: Node) -> bool:
    if node.graph.opset >= _FIRST_TRAINING_MODE:
        return bool(setting(node, "training_mode"))
    require(not any(node.outputs[1:]), "runtimes differ on its training outputs before opset 14")
    return False


def _affine(node: Node) -> tuple[Any, Any]:
    """A factor and an offset that do all that the node does."""
    require(not _is_training(node) and all(t.is_constant for t in node.inputs[1:]), "")
    # In 16 bits, the product can overflow or swallow what the offset would have left.
    require(dtype_of(node.inputs[0]).itemsize >= 4, "")
    scale, bias, mean, variance = (t.value.astype(np.float64) for t in node.inputs[1:])
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon_of(node))
        return factor, bias - mean * factor


@lowering(_BATCH, makes="Mul Add")
def batch_norm_as_affine(op: Builder, node: Node) -> Any:
    """`x * factor + offset`, for constant statistics."""
    x = node.inputs[0]
    factor, offset = (_per_channel(op, each, x) for each in _affine(node))
    return x * factor + offset


@lowering(_BATCH, makes="Conv", cost=3)
def batch_norm_as_conv(op: Builder, node: Node) -> Any:
    """A depthwise Conv of size 1, for constant statistics."""
    x = node.inputs[0]
    factor, offset = (each.astype(np.float32) for each in _affine(node))
    require(x.dtype == np.float32 and factor.ndim == 1 and rank_of(x) > 2, "")
    weights, kernel = sizes.along(op, factor, 0, rank_of(x)), [1] * (rank_of(x) - 2)
    return op.Conv(x, weights, offset, group=len(factor), kernel_shape=kernel)


@lowering(_BATCH, makes="Sub Mul Add Sqrt? Div? ReduceMean? Unsqueeze? Reshape? Cast?")
def batch_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """`(x - mean) * (scale / sqrt(variance + epsilon)) + bias`, also in training mode."""
    x, scale, bias, mean, variance = node.inputs
    running = []
    if _is_training(node):
        x, kept = widened(op, x), setting(node, "momentum")
        axes = [axis for axis in range(rank_of(x)) if axis != 1]
        centre = op.ReduceMean(x, axes=axes)
        centred = x - centre
        spread = op.Reshape(op.ReduceMean(centred * centred, axes=axes), [-1])
        for old, new in (mean, op.Reshape(centre, [-1])), (variance, spread):
            running.append(cast(op, cast(op, old, x.dtype) * kept + new * (1 - kept), old.dtype))
    else:
        centred, spread = x - _per_channel(op, mean, x), widened(op, variance)
    factor = cast(op, scale, spread.dtype) / op.Sqrt(spread + epsilon_of(node))
    result = centred * _per_channel(op, factor, x) + _per_channel(op, bias, x)
    return [cast(op, result, node.inputs[0].dtype), *running]


def _spatial_axes(x: Tensor) -> list[int]:
    require(rank_of(x) > 2, f"{x.name!r} has no axes after its channels")
    return list(range(2, rank_of(x)))


@lowering(_INSTANCE, makes=f"{SPELLED_OUT} Unsqueeze?")
def instance_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """Each channel's mean and variance by ReduceMean, in float32 for 16-bit floats."""
    x = node.inputs[0]
    return _scaled(op, node, standardized(op, x, _spatial_axes(x), epsilon_of(node)).result)


@lowering(_INSTANCE, makes=f"{RESCALED} Unsqueeze?", cost=20)
def instance_norm_in_float16(op: Builder, node: Node) -> Any:
    """Arithmetic that stays in float16, on values divided by the largest of them."""
    x = node.inputs[0]
    return _scaled(op, node, standardized_in_float16(op, x, _spatial_axes(x), epsilon_of(node)))


@lowering(_INSTANCE, makes=f"{_INSTANCE} Unsqueeze? Squeeze? {RESHAPING}")
def instance_norm_at_rank_4(op: Builder, node: Node) -> Any:
    """The same on images."""
    x, *weights = node.inputs
    require(len(_spatial_axes(x)) != 2, "")
    if rank_of(x) == 3:
        result = op.InstanceNormalization(op.Unsqueeze(x, axes=[3]), *weights, **node.attrs)
        return op.Squeeze(result, axes=[3])
    own = sizes.lengths(op, x)
    image = sizes.reshaped(op, x, [*own[:3], sizes.product(own[3:])])
    return sizes.reshaped(op, op.InstanceNormalization(image, *weights, **node.attrs), own)


@lowering(_INSTANCE, makes="LayerNormalization Mul Add Unsqueeze?", cost=10)
def instance_norm_as_layer_norm(op: Builder, node: Node) -> Any:
    """A LayerNormalization over the axes after the channels."""
    require(node.graph.opset >= FIRST_LAYER_NORM, "")
    x = node.inputs[0]
    ones = np.ones([size_of(x, axis) for axis in _spatial_axes(x)], dtype_of(x))
    return _scaled(
        op, node, op.LayerNormalization(x, ones, axis=-ones.ndim, epsilon=epsilon_of(node))
    )


@lowering(_INSTANCE, makes=_GROUP, cost=10)
def instance_norm_as_group_norm(op: Builder, node: Node) -> Any:
    """A GroupNormalization with a group for each channel."""
    require(node.graph.opset >= _FIRST_SCALE_PER_CHANNEL, "")
    return op.GroupNormalization(*node.inputs, num_groups=size_of(node.inputs[1], 0), **node.attrs)


def _has_scale_per_group(node: Node) -> bool:
    """Some exporters wrote one for each channel before opset 21 too."""
    shapes = None, (None,), (setting(node, "num_groups"),)
    return node.graph.opset < _FIRST_SCALE_PER_CHANNEL and node.inputs[1].proved_shape in shapes


def _by_groups(op: Builder, node: Node, normalize: Callable[[Tensor], Any]) -> Any:
    """`normalize` gets images with a channel for each group."""
    x, groups = node.inputs[0], setting(node, "num_groups")
    require(rank_of(x) >= 2, f"{x.name!r} has no channels")
    batch, channels, *rest = own = sizes.lengths(op, x)
    members = channels // groups if sizes.is_fixed(channels) else channels / groups
    result = normalize(sizes.reshaped(op, x, [batch, groups, members, sizes.product(rest)]))
    if _has_scale_per_group(node):
        return sizes.reshaped(op, _scaled(op, node, result), own)
    return _scaled(op, node, sizes.reshaped(op, result, own))


_GROUPING = f"Unsqueeze? Div? {RESHAPING}"


@lowering(_GROUP, makes=f"{_INSTANCE} Mul Add {_GROUPING}")
def group_norm_as_instance_norm(op: Builder, node: Node) -> Any:
    """An InstanceNormalization with a channel for each group."""
    ones = np.ones(setting(node, "num_groups"), dtype_of(node.inputs[0]))
    require(ones.dtype != np.float64, "onnxruntime has no InstanceNormalization for float64")
    epsilon = epsilon_of(node)
    return _by_groups(
        op, node, lambda x: op.InstanceNormalization(x, ones, ones - ones, epsilon=epsilon)
    )


@lowering(_GROUP, makes=f"{SPELLED_OUT} {_GROUPING}", cost=2)
def group_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """Each group's mean and variance by ReduceMean, in float32 for 16-bit floats."""
    return _by_groups(op, node, lambda x: standardized(op, x, [2, 3], epsilon_of(node)).result)


@lowering(_GROUP, makes=f"{SPELLED_OUT} Reshape Gather Unsqueeze?", cost=10)
def group_norm_by_channel_means(op: Builder, node: Node) -> Any:
    """Each group's statistics from those of its channels, with no free size measured."""
    x, groups = widened(op, node.inputs[0]), setting(node, "num_groups")
    axes, members = _spatial_axes(x), size_of(x, 1) // groups
    group_of = np.repeat(np.arange(groups, dtype=np.int64), members)

    def mean(values: Tensor) -> Any:
        grouped = op.Reshape(op.ReduceMean(values, axes=axes), [0, groups, members])
        means = op.Reshape(op.ReduceMean(grouped, axes=[2]), [0, groups] + [1] * len(axes))
        return op.Gather(means, group_of, axis=1)

    centred = x - mean(x)
    result = centred / op.Sqrt(mean(centred * centred) + epsilon_of(node))
    weights = list(node.inputs[1:])
    weights = [op.Gather(w, group_of) for w in weights] if _has_scale_per_group(node) else weights
    scale, bias = (_per_channel(op, each, result) for each in weights)
    return cast(op, result * scale + bias, node.inputs[0].dtype)
