"""Plainer settings that a Conv and a ConvTranspose reach in the same way."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear import windows
from graphedit.targets.lowerings.linear.windows import WINDOWED, Convolution, Window
from graphedit.targets.lowerings.movement.cutting import cut, joined
from graphedit.targets.lowerings.operands import afford, setting, size_of, static_shape, value_of
from graphedit.targets.lowerings.registry import Build, Lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node

# Up to this many groups get a node each. More are joined into blocks of about so many channels.
_FEW_GROUPS, _BLOCK_CHANNELS = 16, 64


def _of_both(**traits: Any) -> Callable[[Build], dict[str, Lowering]]:
    return to_itself("Conv", "ConvTranspose", makes=WINDOWED, **traits)


@_of_both()
def conv_with_stated_pads(op: Builder, node: Node) -> Any:
    """`pads` in the place of `auto_pad` and `output_shape`, and of `output_padding` if they can."""
    is_stated = setting(node, "auto_pad", "NOTSET") == "NOTSET" and setting(node, "kernel_shape")
    has_more = setting(node, "output_shape") or any(setting(node, "output_padding") or ())
    require(not is_stated or has_more, "it states its pads already")
    return windows.read(op, node).build(op)


@_of_both(cost=1)
def conv1d_as_conv2d(op: Builder, node: Node) -> Any:
    """The same in 2-D, on an image of one row."""
    conv = windows.read(op, node)
    require(conv.rank == 3, "it is not 1-D")
    x, weights = (op.Unsqueeze(tensor, axes=[2]) for tensor in (conv.x, conv.weights))
    flat = replace(conv, x=x, weights=weights, windows=(Window(), *conv.windows))
    return op.Squeeze(flat.build(op), axes=[2])


@_of_both(cost=2)
def conv_then_bias(op: Builder, node: Node) -> Any:
    """The bias in an Add of its own."""
    conv = windows.read(op, node)
    require(conv.bias is not None, "it has no bias")
    return conv.biased(op, replace(conv, bias=None).build(op))


@_of_both(holds="X is finite")
def conv_without_dilations(op: Builder, node: Node) -> Any:
    """A larger kernel, with zeros between the constant taps."""
    conv = windows.read(op, node)
    require(any(window.dilation > 1 for window in conv.windows), "it has no dilations")
    sizes = static_shape(conv.weights)[:2] + [window.reach for window in conv.windows]
    afford(size=math.prod(sizes) * 4)
    taps = value_of(conv.weights)
    weights = np.zeros(sizes, taps.dtype)
    weights[:, :, *(slice(None, None, window.dilation) for window in conv.windows)] = taps
    dense = [replace(window, taps=window.reach, dilation=1) for window in conv.windows]
    return replace(conv, weights=weights, windows=tuple(dense)).build(op)


def _groups(op: Builder, conv: Convolution, first: int, end: int) -> Convolution:
    """The part that these groups have."""
    leading, second = size_of(conv.weights, 0) // conv.group, size_of(conv.weights, 1)
    inputs, outputs = (leading, second) if conv.is_transposed else (second, leading)
    return replace(
        conv,
        x=cut(op, conv.x, 1, first * inputs, end * inputs),
        weights=cut(op, conv.weights, 0, first * leading, end * leading),
        bias=conv.bias and cut(op, conv.bias, 0, first * outputs, end * outputs),
        group=1,
    )


def _grouped(op: Builder, node: Node) -> Convolution:
    conv = windows.read(op, node)
    require(conv.group > 1, "it has one group")
    require(size_of(conv.weights, 0) % conv.group == 0, "its groups do not divide its weights")
    return conv


@_of_both(cost=8)
def conv_for_each_group(op: Builder, node: Node) -> Any:
    """A node for each of a few groups, and a Concat."""
    conv = _grouped(op, node)
    is_few = conv.group <= _FEW_GROUPS or not conv.weights.is_constant
    require(is_few, f"it has more than {_FEW_GROUPS} groups")
    afford(nodes=4 * conv.group)
    return joined(op, [_groups(op, conv, i, i + 1).build(op) for i in range(conv.group)], 1)


@_of_both(holds="X is finite")
def conv_without_groups(op: Builder, node: Node) -> Any:
    """Blocks of groups as one, with zeros between their constant weights."""
    conv = _grouped(op, node)
    own = value_of(conv.weights)
    own = own.reshape(conv.group, -1, *own.shape[1:])
    _, leading, second, *kernel = own.shape
    most = min(math.ceil(_BLOCK_CHANNELS / max(leading, second)), conv.group)
    afford(nodes=4 * conv.group // most, size=own.nbytes * (most - 1))
    parts = []
    for first in range(0, conv.group, most):
        count = min(most, conv.group - first)
        block = np.zeros((count, leading, count, second, *kernel), own.dtype)
        block[range(count), :, range(count)] = own[first : first + count]
        weights = block.reshape(count * leading, count * second, *kernel)
        parts.append(replace(_groups(op, conv, first, first + count), weights=weights).build(op))
    return joined(op, parts, 1)
