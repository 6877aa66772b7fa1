"""Normalizations without weights: Lp, MeanVariance and LRN."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import bounded, cast, widened
from graphedit.targets.lowerings.movement.cutting import END, cut
from graphedit.targets.lowerings.movement.sizes import RESHAPING
from graphedit.targets.lowerings.operands import afford, axis_of, rank_of, setting
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_FIRST_STANDARD_MEAN_VARIANCE = 9


@lowering("LpNormalization", makes="ReduceL1? ReduceL2? Clip? Max? Div Cast?")
def lp_norm_as_quotient(op: Builder, node: Node) -> Any:
    """`x / norm(x)`, and 0 where the norm is 0."""
    x, power, axis = widened(op, node.inputs[0]), setting(node, "p"), setting(node, "axis")
    require(power in (1, 2), f"its p is {power}, and not 1 or 2")
    norm = op(f"ReduceL{power}", x, axes=[axis if x.proved_shape is None else axis_of(x, axis)])
    # The least norm that can come out, or for a sum the least that no processor flushes to 0.
    limits = np.finfo(x.dtype)
    least = float(limits.tiny) if power == 1 else math.sqrt(limits.smallest_subnormal)
    return cast(op, x / bounded(op, norm, least), node.inputs[0].dtype)


@lowering("MeanVarianceNormalization", makes="ReduceMean Sub Mul Sqrt Add Div Cast?")
def mean_variance_as_arithmetic(op: Builder, node: Node) -> Any:
    """`(x - mean(x)) / (sqrt(variance(x)) + epsilon)`, in float32 for 16-bit floats."""
    require(
        node.graph.opset >= _FIRST_STANDARD_MEAN_VARIANCE, "it has other settings before opset 9"
    )
    x = widened(op, node.inputs[0])
    axes = [axis_of(x, axis) for axis in setting(node, "axes", [0, 2, 3])] or None
    centred = x - op.ReduceMean(x, axes=axes)
    spread = op.Sqrt(op.ReduceMean(centred * centred, axes=axes)) + setting(node, "epsilon", 1e-9)
    return cast(op, centred / spread, node.inputs[0].dtype)


def _window(node: Node) -> tuple[int, int]:
    """How many channels it takes in before and after each."""
    size: int = setting(node, "size")
    require(size > 0 and rank_of(node.inputs[0]) >= 2, "it has no window of channels")
    return (size - 1) // 2, size // 2


def _damped(op: Builder, node: Node, x: Tensor, energy: Tensor) -> Any:
    result = x / op.Pow(energy + setting(node, "bias"), np.array(setting(node, "beta"), x.dtype))
    return cast(op, result, node.inputs[0].dtype)


@lowering("LRN", makes="Mul Add Pow Div Pad Slice? Cast?", cost=4)
def lrn_as_slices(op: Builder, node: Node) -> Any:
    """The squares of the neighbouring channels summed as shifted Slices."""
    x, (before, after) = widened(op, node.inputs[0]), _window(node)
    reach, pads = before + after, np.zeros((2, rank_of(x)), np.int64)
    afford(nodes=2 * reach)
    pads[:, 1] = before, after
    squares = op.Pad(x * x, pads=pads.ravel().tolist())
    first, *others = (
        cut(op, squares, 1, start, start - reach or END) for start in range(reach + 1)
    )
    return _damped(op, node, x, sum(others, first) * (setting(node, "alpha") / (reach + 1)))


@lowering("LRN", makes=f"Mul Add Pow Div AveragePool Cast? {RESHAPING}")
def lrn_as_pool(op: Builder, node: Node) -> Any:
    """The squares of the neighbouring channels averaged by a pool."""
    x, (before, after) = widened(op, node.inputs[0]), _window(node)
    require(x.dtype != np.float64, "onnxruntime has no AveragePool for float64")
    batch, channels, *rest = own = sizes.lengths(op, x)
    image = sizes.reshaped(op, x * x, [batch, 1, channels, sizes.product(rest)])
    window = {"kernel_shape": [before + after + 1, 1], "pads": [before, 0, after, 0]}
    means = sizes.reshaped(op, op.AveragePool(image, count_include_pad=1, **window), own)
    return _damped(op, node, x, means * setting(node, "alpha"))
