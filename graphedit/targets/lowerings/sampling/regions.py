"""RoiAlign, as bilinear samples on a grid in each box, and a pool over those."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import afford, dtype_of
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling import numbers
from graphedit.targets.lowerings.sampling.numbers import cast
from graphedit.targets.lowerings.sampling.weighing import Tap, at_points

if TYPE_CHECKING:
    from graphedit import Builder, Node


def _points(op: Builder, node: Node, axis: int, real: Any) -> Any:
    """A row for each box, with where it is sampled along this axis of the image."""
    boxes, ratio = cast(node.inputs[1], real), node.argument("sampling_ratio")
    bins = node.argument("output_height" if axis == 2 else "output_width")
    afford(size=4 * bins * ratio)
    start, end = (
        op.Slice(boxes, [column], [column + 1], [1]) * node.argument("spatial_scale")
        for column in (3 - axis, 5 - axis)
    )
    if node.argument("coordinate_transformation_mode") == "half_pixel":
        start, extent = start - 0.5, end - start
    else:
        extent = op.Max(end - start, 1)
    return start + extent * ((np.arange(bins * ratio) + 0.5) / (bins * ratio)).astype(real)


def _taps(op: Builder, node: Node, axis: int) -> list[Tap]:
    """A point within a pixel of the image reads its edge, and one farther out gives 0."""
    x = node.inputs[0]
    real = numbers.position_type(dtype_of(x))
    size = numbers.length(x, axis, real)
    points = op.Unsqueeze(_points(op, node, axis, real), axes=[4 - axis])
    beyond = op.Max(-1 - points, points - size)
    counts = 1 - cast(op.Greater(beyond, 0), real)
    points = numbers.clamped(points, 0, size - 1)
    below = op.Floor(points)
    share = (points - below) * counts
    pairs = (below, counts - share), (op.Min(below + 1, size - 1), share)
    return [Tap(cast(place, np.int64), cast(part, dtype_of(x))) for place, part in pairs]


@lowering(
    "RoiAlign",
    makes="Gather Reshape Transpose Slice Unsqueeze Floor Cast Greater Max Min Add Sub Mul Shape? "
    "AveragePool? MaxPool?",
    holds="the image and the boxes are finite",
)
def roi_align_by_gather(op: Builder, node: Node) -> Any:
    """Four Gathers for all the samples of all boxes, and a pool over those of each bin."""
    (x, _, images), ratio = node.inputs, node.argument("sampling_ratio")
    require(ratio > 0, "without a sampling_ratio, each box has its own number of samples")
    is_max = node.argument("mode") == "max"
    taps, images = [_taps(op, node, axis) for axis in (2, 3)], op.Unsqueeze(images, axes=[1, 2])
    # ONNX's maximum is that of the four weighted neighbours, and not of their sum.
    samples = at_points(op, x, images, taps, op.Max if is_max else op.Add)
    pool = op.MaxPool if is_max else op.AveragePool
    return pool(samples, kernel_shape=[ratio] * 2, strides=[ratio] * 2) if ratio > 1 else samples
