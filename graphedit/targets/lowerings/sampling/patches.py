"""Operators that take an image's patches from other places, or put patches back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import (
    afford,
    dtype_of,
    float_type,
    optional_input,
    rank_of,
    size_of,
    static_shape,
    value_of,
)
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling.windows import Window, as_settings, placed

if TYPE_CHECKING:
    from graphedit import Builder, Node


def _regular_points(windows: Sequence[Window]) -> Any:
    """`[taps, results, 2]`, with the column before the row as GridSample wants them."""
    rows, columns = (window.positions().T for window in windows)
    afford(size=8 * rows.size * columns.size)
    both = np.broadcast_arrays(columns[None, :, None, :], rows[:, None, :, None])
    return np.stack(both, -1).reshape(len(rows) * len(columns), -1, 2)


@lowering("DeformConv", makes="GridSample Conv Reshape Transpose Gather Add Mul")
def deform_conv_by_grid_sample(op: Builder, node: Node) -> Any:
    """GridSample at each tap's moved position, and a 1x1 Conv over all the taps."""
    x, weights, offsets = node.inputs[:3]
    require(rank_of(x) == 4, "it is not 2-D")
    channels, *sizes = (size_of(x, axis) for axis in (1, 2, 3))
    filters, _, *kernel = static_shape(weights)
    windows, dtype = placed(node, sizes, kernel), dtype_of(x)
    require(dtype.itemsize > 2, "16 bits are too coarse for a grid from -1 to 1")
    points, groups = _regular_points(windows), node.argument("offset_group")
    taps, count = points.shape[:2]
    require(count and channels and channels % groups == 0, "its settings do not fit its input")

    # Each group of offsets gets an image of its own.
    moves = op.Transpose(op.Reshape(offsets, [-1, taps, 2, count]), perm=[0, 1, 3, 2])
    step = 2 / np.array(sizes[::-1])
    grid = op.Gather(moves, [1, 0], axis=3) * step.astype(dtype)
    grid += ((points + 0.5) * step - 1).astype(dtype)
    samples = op.GridSample(op.Reshape(x, [-1, channels // groups, *sizes]), grid)
    if (mask := optional_input(node, 4)) is not None:
        samples *= op.Reshape(mask, [-1, 1, taps, count])
    counts = [len(window.positions()) for window in windows]
    return op.Conv(
        op.Reshape(samples, [-1, channels * taps, *counts]),
        op.Reshape(weights, [filters, -1, 1, 1]),
        optional_input(node, 3),
        group=node.argument("group"),
        kernel_shape=[1, 1],
    )


@lowering("Col2Im", makes="Reshape ConvTranspose", holds="the input is finite")
def col2im_by_conv_transpose(op: Builder, node: Node) -> Any:
    """A ConvTranspose in which each channel has a single 1, at its place in the block."""
    x, dtype = node.inputs[0], float_type(node.inputs[0])
    sizes, block = (value_of(tensor).tolist() for tensor in node.inputs[1:])
    windows, rows, taps = placed(node, sizes, block), size_of(x, 1), math.prod(block)
    require(rows and rows % taps == 0, "its blocks do not fit its input")
    afford(size=rows * taps * dtype.itemsize)
    spare = [
        (size + w.before + w.after - w.reach) % w.stride
        for size, w in zip(sizes, windows, strict=True)
    ]
    return op.ConvTranspose(
        op.Reshape(x, [0, 0, *(len(window.positions()) for window in windows)]),
        np.tile(np.eye(taps, dtype=dtype), (rows // taps, 1)).reshape(rows, 1, *block),
        group=rows // taps,
        **as_settings(windows),
        **({"output_padding": spare} if any(spare) else {}),
    )
