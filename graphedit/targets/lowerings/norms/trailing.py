"""Normalizations over the last axes: Layer, RMS, and onnxruntime's forms of them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions import layer_norm, rms_norm
from graphedit.passes.fusions.layer_norm import normalized_axes
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast
from graphedit.targets.lowerings.movement.cutting import cut
from graphedit.targets.lowerings.movement.sizes import MEASURING, RESHAPING
from graphedit.targets.lowerings.norms.deviations import (
    RESCALED,
    SPELLED_OUT,
    epsilon_of,
    shifted,
    standardized,
    standardized_in_float16,
)
from graphedit.targets.lowerings.operands import (
    axis_of,
    dtype_of,
    is_wanted,
    rank_of,
    setting,
    shape_of,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

FIRST_LAYER_NORM, _FIRST_RMS_NORM = 17, 23
_LAYER, _RMS, _SIMPLIFIED = "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"
_SKIP, _SKIP_SIMPLIFIED = f"com.microsoft.Skip{_LAYER}", f"com.microsoft.Skip{_SIMPLIFIED}"


def _require_result_alone(node: Node) -> None:
    require(not is_wanted(node, 1) and not is_wanted(node, 2), "its statistics are used")


def _scaled(op: Builder, node: Node, normalized: Tensor) -> Any:
    scale = node.inputs[1]
    return shifted(cast(op, normalized, dtype_of(scale)) * scale, node, 2)


@lowering(_LAYER, makes="ReduceMean Sub Pow Add Sqrt Div Mul Cast? CastLike? Reciprocal?")
def layer_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """`(x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias`, in float32 at least."""
    return layer_norm.spelled_out(node)


@lowering(_RMS, makes="ReduceMean Pow Add Sqrt Div Mul Cast? CastLike?")
def rms_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """`x / sqrt(mean(x**2) + epsilon) * scale`, in float32 for 16-bit floats."""
    return rms_norm.spelled_out(node)


@lowering(_SIMPLIFIED, makes=SPELLED_OUT, cost=1)
def simplified_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, in float32 for 16-bit floats."""
    found = standardized(op, node.inputs[0], normalized_axes(node), epsilon_of(node), centres=False)
    if not is_wanted(node, 1):
        return _scaled(op, node, found.result)
    return _scaled(op, node, found.result), cast(op, 1 / found.deviation, dtype_of(node.outputs[1]))


@lowering(_SIMPLIFIED, makes=_RMS)
def simplified_norm_as_rms_norm(op: Builder, node: Node) -> Any:
    """An RMSNormalization."""
    _require_result_alone(node)
    x, scale = node.inputs
    require(node.graph.opset >= _FIRST_RMS_NORM and x.dtype == scale.dtype, "")
    return op.RMSNormalization(x, scale, axis=setting(node, "axis", -1), epsilon=epsilon_of(node))


@lowering(_LAYER, _RMS, _SIMPLIFIED, makes=RESCALED, cost=20)
def trailing_norm_in_float16(op: Builder, node: Node) -> Any:
    """Arithmetic that stays in float16, on values divided by the largest of them."""
    _require_result_alone(node)
    x, axes, centres = node.inputs[0], normalized_axes(node), node.op_type == _LAYER
    return _scaled(
        op, node, standardized_in_float16(op, x, axes, epsilon_of(node), centres=centres)
    )


def _first_axis(node: Node) -> int:
    return axis_of(node.inputs[0], setting(node, "axis", -1))


def _count(node: Node) -> int:
    x = node.inputs[0]
    return math.prod(size_of(x, axis) for axis in range(_first_axis(node), rank_of(x)))


@to_itself(_LAYER, _RMS, makes=f"Reshape Add? {MEASURING}")
def trailing_norm_over_one_axis(op: Builder, node: Node) -> Any:
    """The same, with the normalized axes joined into the last one."""
    x, axis = node.inputs[0], _first_axis(node)
    require(axis < rank_of(x) - 1 and node.graph.opset >= FIRST_LAYER_NORM, "")
    own, weights = sizes.lengths(op, x), [each for each in node.inputs[1:] if each is not None]
    rows = sizes.reshaped(op, x, [*own[:axis], count := _count(node)])
    are_whole = all(each.proved_shape == shape_of(x)[axis:] for each in weights)
    flat = (
        [op.Reshape(w, [count]) for w in weights]
        if are_whole
        else [np.ones(count, weights[0].dtype)]
    )
    made = op(node.op_type, rows, *flat, outputs=len(node.outputs), **{**node.attrs, "axis": -1})
    result, *statistics = made if isinstance(made, tuple) else [made]
    result = sizes.reshaped(op, result, own)
    statistics = [sizes.reshaped(op, t, own[:axis] + [1] * len(own[axis:])) for t in statistics]
    return [result if are_whole else _scaled(op, node, result), *statistics]


@lowering(_LAYER, makes=f"InstanceNormalization Mul Add? Cast? {RESHAPING}", cost=15)
def layer_norm_as_instance_norm(op: Builder, node: Node) -> Any:
    """An InstanceNormalization with one channel."""
    _require_result_alone(node)
    x, axis = node.inputs[0], _first_axis(node)
    require(dtype_of(x) != np.float64, "onnxruntime has no InstanceNormalization for float64")
    own, one = sizes.lengths(op, x), np.ones(1, x.dtype)
    rows = sizes.reshaped(op, x, [sizes.product(own[:axis]), 1, 1, sizes.product(own[axis:])])
    result = op.InstanceNormalization(rows, one, one - one, epsilon=epsilon_of(node))
    return _scaled(op, node, sizes.reshaped(op, result, own))


@lowering(_LAYER, makes=f"ReduceMean Sub {_RMS} Add?", cost=15)
def layer_norm_as_rms_norm(op: Builder, node: Node) -> Any:
    """An RMSNormalization of `x - mean(x)`."""
    _require_result_alone(node)
    require(node.graph.opset >= _FIRST_RMS_NORM, "")
    x, scale = node.inputs[:2]
    centred = x - op.ReduceMean(x, axes=normalized_axes(node))
    return shifted(op.RMSNormalization(centred, scale, **node.attrs), node, 2)


@lowering(_RMS, _SIMPLIFIED, makes=f"Mul Concat {_LAYER} Slice Cast?", cost=15)
def rms_norm_as_layer_norm(op: Builder, node: Node) -> Any:
    """Half of the LayerNormalization of `x` and `-x` joined, whose mean is 0."""
    _require_result_alone(node)
    require(node.graph.opset >= FIRST_LAYER_NORM, "")
    x, axis = node.inputs[0], _first_axis(node)
    shape = [size_of(x, each) for each in range(axis, rank_of(x))]
    both, ones = op.Concat(x, x * -1, axis=axis), np.ones([2 * shape[0], *shape[1:]], x.dtype)
    result = op.LayerNormalization(both, ones, axis=-len(shape), epsilon=epsilon_of(node))
    return _scaled(op, node, cut(op, result, axis, 0, shape[0]))


def _skip_operands(node: Node) -> tuple[Tensor, bool, float]:
    """The sum that is normalized, whether it is centred, and epsilon."""
    centres = node.op_type == "SkipLayerNormalization"
    x, skip = node.inputs[:2]
    return shifted(x + skip, node, 4 if centres else 3), centres, epsilon_of(node, 1e-12)


@lowering(_SKIP, _SKIP_SIMPLIFIED, makes=f"Add {_LAYER}? {_RMS}?")
def skip_norm_as_sum_and_norm(op: Builder, node: Node) -> Any:
    """The sum, and a LayerNormalization or an RMSNormalization of it."""
    _require_result_alone(node)
    total, centres, epsilon = _skip_operands(node)
    require(node.graph.opset >= (FIRST_LAYER_NORM if centres else _FIRST_RMS_NORM), "")
    weights = node.inputs[2 : 3 + centres]
    return op(_LAYER if centres else _RMS, total, *weights, epsilon=epsilon), None, None, total


@lowering(_SKIP, _SKIP_SIMPLIFIED, makes=SPELLED_OUT, cost=10)
def skip_norm_as_arithmetic(op: Builder, node: Node) -> Any:
    """The sum, normalized by arithmetic, with the statistics that are used."""
    total, centres, epsilon = _skip_operands(node)
    require(centres or not is_wanted(node, 1), "it takes no mean, and yet that output is used")
    found = standardized(op, total, [rank_of(total) - 1], epsilon, centres=centres)
    result = cast(op, found.result, total.dtype) * node.inputs[2]
    result = shifted(result, node, 3) if centres else result
    mean = found.mean and cast(op, found.mean, np.float32)
    return result, mean, cast(op, 1 / found.deviation, np.float32), total
