"""ConvTranspose as a Conv, and without pads."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear import windows
from graphedit.targets.lowerings.linear.arranging import reshaped
from graphedit.targets.lowerings.linear.windows import WINDOWED, Convolution, Window
from graphedit.targets.lowerings.movement.sizes import transposed
from graphedit.targets.lowerings.operands import size_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


def _turned_round(op: Builder, conv: Convolution) -> Any:
    """Its weights as a Conv has them: mirrored, and with the outputs first."""
    group, kernel = conv.group, [window.taps for window in conv.windows]
    inputs, outputs = size_of(conv.weights, 0) // group, size_of(conv.weights, 1)
    taps = math.prod(kernel)
    weights = reshaped(op, conv.weights, [group, inputs, outputs, taps])
    if taps > 1:
        weights = op.Gather(weights, np.arange(taps - 1, -1, -1, dtype=np.int64), axis=3)
    return reshaped(op, transposed(op, weights, [0, 2, 1, 3]), [group * outputs, inputs, *kernel])


def _phase_count(window: Window) -> int:
    """Each position within a stride has taps of its own, if they divide evenly."""
    return window.stride if window.dilation == 1 and window.taps % window.stride == 0 else 1


@lowering("ConvTranspose", makes=f"Conv Transpose? Gather? {WINDOWED}", cost=30)
def conv_transpose_as_conv(op: Builder, node: Node) -> Any:
    """A Conv for each position within a stride, or one on an input with zeros in between."""
    conv = given = windows.read(op, node)
    rank, crops = conv.rank, []
    counts = [_phase_count(window) for window in given.windows]
    for axis, (window, count) in enumerate(zip(given.windows, counts, strict=True), 2):
        step = window.stride // count
        if count > 1:
            weights = windows.phases_to_channels(op, conv.weights, rank, axis, count)
            conv = replace(conv, weights=weights)
        if step > 1:
            conv = replace(conv, x=windows.spaced(op, conv.x, rank, axis, step))
        # How far the result reaches past that of a Conv without pads, at each end.
        overhang = window.reach - count
        beyond = overhang - window.before, overhang - window.after - (step - 1)
        before, after = (max(-(-amount // count), 0) for amount in beyond)
        crops.append((before * count - beyond[0], after * count - beyond[1]))
        conv = conv.with_window(
            axis, taps=window.taps // count, stride=1, before=before, after=after
        )
    bias = conv.bias
    if bias is not None and max(counts) > 1:
        filters = np.arange(size_of(given.weights, 1) * given.group, dtype=np.int64)
        bias = op.Gather(bias, filters.repeat(math.prod(counts)))
    result = replace(conv, weights=_turned_round(op, conv), bias=bias, is_transposed=False).build(
        op
    )
    for axis in reversed(range(2, rank)):
        if counts[axis - 2] > 1:
            result = windows.channels_to_phases(op, result, rank, axis, counts[axis - 2])
        result = windows.cropped(op, result, axis, *crops[axis - 2])
    return result


@lowering("ConvTranspose", makes=f"ConvTranspose {WINDOWED}", cost=3)
def conv_transpose_then_crop(op: Builder, node: Node) -> Any:
    """The whole result, and then a Slice for its pads and a Pad for its `output_padding`."""
    conv = windows.read(op, node)
    require(any(window.is_padded for window in conv.windows), "it has no pads")
    return conv.cropped_afterwards(op)
