"""Conv as a MatMul, and with plainer windows."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear import windows
from graphedit.targets.lowerings.linear.arranging import (
    length,
    lengths,
    moved,
    quotient,
    reshaped,
    strided,
)
from graphedit.targets.lowerings.linear.windows import WINDOWED, Convolution
from graphedit.targets.lowerings.movement.cutting import END, cut, joined
from graphedit.targets.lowerings.movement.sizes import product, transposed
from graphedit.targets.lowerings.operands import afford
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


def _in_blocks(op: Builder, conv: Convolution) -> Convolution:
    """With the positions between two strides as channels, as far as the kernel divides alike."""
    counts = [math.gcd(w.taps, w.stride) if w.dilation == 1 else 1 for w in conv.windows]
    if max(counts) == 1:
        return conv
    conv = conv.after_padding(op)
    for axis, (window, count) in enumerate(zip(conv.windows, counts, strict=True), 2):
        if count > 1:
            blocks = quotient(op, length(op, conv.x, axis), count)
            x = cut(op, conv.x, axis, 0, product([blocks, count]))
            x, weights = (
                windows.phases_to_channels(op, tensor, conv.rank, axis, count)
                for tensor in (x, conv.weights)
            )
            conv = replace(conv, x=x, weights=weights)
            conv = conv.with_window(axis, taps=window.taps // count, stride=window.stride // count)
    return conv


def as_product(op: Builder, conv: Convolution) -> Any:
    """What the taps read is stacked along the channels, one axis after the other."""
    conv = _in_blocks(op, conv).after_padding(op)
    afford(nodes=sum(window.taps for window in conv.windows))
    rank, group, x = conv.rank, conv.group, conv.x
    batch, _, *sizes = lengths(op, x, rank)
    filters, channels = lengths(op, conv.weights, 2)
    if group > 1:
        x = reshaped(op, x, [product([batch, group]), channels, *sizes])
    for axis, window in enumerate(conv.windows, 2):
        x = joined(op, [windows.tap(op, x, axis, window, i) for i in range(window.taps)], 1)
    sizes, groups = lengths(op, x, rank)[2:], [group] * (group > 1)
    depth = product([channels, *(window.taps for window in conv.windows)])
    weights = transposed(op, conv.weights, [0, *range(rank - 1, 0, -1)])
    result = op.MatMul(
        reshaped(op, weights, [*groups, quotient(op, filters, group), depth]),
        reshaped(op, x, [batch, *groups, depth, product(sizes)]),
    )
    return conv.biased(op, reshaped(op, result, [batch, filters, *sizes]))


@lowering("Conv", makes=f"MatMul Transpose? Gather? {WINDOWED}", cost=100)
def conv_as_matmul(op: Builder, node: Node) -> Any:
    """The weights times a matrix with a column for each position of the window."""
    return as_product(op, windows.read(op, node))


@lowering("Conv", makes=f"Conv {WINDOWED}", cost=3)
def conv_after_pad(op: Builder, node: Node) -> Any:
    """A Pad, and a Conv without pads."""
    conv = windows.read(op, node)
    require(any(window.is_padded for window in conv.windows), "it pads nothing")
    return conv.after_padding(op).build(op)


@lowering("Conv", makes=f"Conv Transpose? {WINDOWED}", cost=4)
def conv_of_blocks(op: Builder, node: Node) -> Any:
    """A smaller kernel and stride on more channels, if the two have a common factor."""
    conv = windows.read(op, node)
    smaller = _in_blocks(op, conv)
    require(smaller is not conv, "its kernel and its stride have no common factor")
    return smaller.build(op)


@lowering("Conv", makes=f"Conv Transpose? Gather? {WINDOWED}", cost=6)
def conv_without_strides(op: Builder, node: Node) -> Any:
    """A Conv at every position, and a Slice of those that are wanted."""
    conv = windows.read(op, node)
    require(any(window.stride > 1 for window in conv.windows), "it has no strides")
    conv = _in_blocks(op, conv)
    result = conv.with_windows(stride=1).build(op)
    for axis, window in enumerate(conv.windows, 2):
        result = strided(op, result, axis, 0, END, window.stride)
    return result


def _sum_over_pieces(op: Builder, conv: Convolution, most: int) -> Any:
    """Of Convs that each have up to `most` of the taps along an axis, and no dilation if 1."""
    afford(nodes=2 * conv.rank * math.prod(-(-window.taps // most) for window in conv.windows))
    pieces = [conv.after_padding(op)]
    for axis, window in enumerate(conv.windows, 2):
        whole, pieces = pieces, []
        for piece in whole:
            for first in range(0, window.taps, most):
                taps = min(most, window.taps - first)
                unread = (window.taps - first - taps) * window.dilation
                x = windows.cropped(op, piece.x, axis, first * window.dilation, unread)
                weights = cut(op, piece.weights, axis, first, first + taps)
                part = replace(piece, x=x, weights=weights, bias=None if first else piece.bias)
                dilation = window.dilation if taps > 1 else 1
                pieces.append(part.with_window(axis, taps=taps, dilation=dilation))
    return reduce(operator.add, (piece.build(op) for piece in pieces))


@lowering("Conv", makes=f"Conv {WINDOWED}", cost=50)
def conv_of_short_kernels(op: Builder, node: Node) -> Any:
    """A sum of Convs whose kernels are at most 3 long."""
    conv = windows.read(op, node)
    require(any(window.taps > 3 for window in conv.windows), "its kernel is short already")
    return _sum_over_pieces(op, conv, 3)


@lowering("Conv", makes=f"Conv {WINDOWED}", cost=60)
def conv_for_each_tap(op: Builder, node: Node) -> Any:
    """A sum of Convs whose kernels have one position."""
    conv = windows.read(op, node)
    require(any(window.taps > 1 for window in conv.windows), "its kernel has one position")
    return _sum_over_pieces(op, conv, 1)


@lowering("Conv", makes=f"Conv Transpose Gather? {WINDOWED}", cost=5)
def conv3d_as_conv2d(op: Builder, node: Node) -> Any:
    """A sum of Convs with one axis fewer, which take the planes of the input for a batch."""
    conv = windows.read(op, node)
    require(conv.rank > 4, "it has at most two axes to convolve")
    (window, *rest), rank = conv.windows, conv.rank
    afford(nodes=6 * window.taps)
    x = replace(conv, windows=(window, *[windows.Window()] * len(rest))).after_padding(op).x
    x, parts = moved(op, x, rank, 2, 1), []
    filters = lengths(op, conv.weights, rank)
    for index in range(window.taps):
        planes = windows.tap(op, x, 1, window, index)
        batch, count, *sizes = lengths(op, planes, rank)
        weights = cut(op, conv.weights, 2, index, index + 1)
        part = replace(
            conv,
            x=reshaped(op, planes, [product([batch, count]), *sizes]),
            weights=reshaped(op, weights, filters[:2] + filters[3:]),
            bias=None if index else conv.bias,
            windows=tuple(rest),
        )
        parts.append(part.build(op))
    total = reduce(operator.add, parts)
    sizes = lengths(op, total, rank - 1)[1:]
    return moved(op, reshaped(op, total, [batch, count, *sizes]), rank, 1, 2)
