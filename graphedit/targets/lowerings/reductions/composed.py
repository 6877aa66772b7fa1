"""Reductions through other reductions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import (
    as_number,
    bounded,
    cast,
    computable,
    finite,
    widened,
)
from graphedit.targets.lowerings.movement.sizes import RESHAPING, Length
from graphedit.targets.lowerings.operands import (
    afford,
    dtype_of,
    float_type,
    setting,
    static_shape,
)
from graphedit.targets.lowerings.reductions.reducing import (
    ALL,
    alike,
    axes_of,
    count_of,
    finished,
    has_no_axes,
    neutral,
    on_one_axis,
)
from graphedit.targets.lowerings.registry import LAST_RESORT, lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor


@lowering(*(name for name in ALL if name != "ReduceMean"), makes="", cost=LAST_RESORT)
def reduction_of_nothing(op: Builder, node: Node) -> Any:
    """A constant, where there are proved to be no elements."""
    require(0 in (node.inputs[0].proved_shape or ()), "")
    shape, dtype = static_shape(node.output), dtype_of(node.output)
    require(dtype.kind == "f" or "Log" not in node.op_type, "an integer has no logarithm of 0")
    afford(size=int(np.prod(shape)) * dtype.itemsize)
    return np.full(shape, neutral(node.op_type, dtype))


def _has_known_axes(node: Node) -> bool:
    x, *axes = node.inputs
    return x.proved_shape is not None and all(t is None or t.is_constant for t in axes)


@lowering(*ALL, makes="Abs? Mul? Log?", cost=LAST_RESORT)
def reduction_over_no_axes(op: Builder, node: Node) -> Any:
    """What it does to each element, where it is told to reduce no axis."""
    require(has_no_axes(node), "")
    x, unary = node.inputs[0], {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}
    if node.op_type == "ReduceSumSquare":
        return x * x
    return op(unary[node.op_type], x) if node.op_type in unary else x


def _in_floats(op: Builder, x: Tensor) -> Any:
    return op.Cast(x, to=np.float64) if dtype_of(x).kind in "iu" else widened(op, x)


@lowering("ReduceL1", makes="Abs ReduceSum")
def l1_as_sum(op: Builder, node: Node) -> Any:
    """`sum(abs(x))`"""
    return alike(op, "ReduceSum", op.Abs(node.inputs[0]), node)


@lowering("ReduceSumSquare", makes="Mul ReduceSum Cast?")
def sum_square_as_sum(op: Builder, node: Node) -> Any:
    """`sum(x * x)`"""
    x = node.inputs[0]
    return alike(op, "ReduceSum", x * x, node)


@lowering("ReduceL2", makes="Mul ReduceSum Sqrt Cast?")
def l2_as_sum(op: Builder, node: Node) -> Any:
    """`sqrt(sum(x * x))`, in float32 for 16-bit floats."""
    x = _in_floats(op, node.inputs[0])
    return cast(op, op.Sqrt(alike(op, "ReduceSum", x * x, node)), node.inputs[0].dtype)


@lowering("ReduceLogSum", makes="ReduceSum Log Cast?")
def log_sum_as_sum(op: Builder, node: Node) -> Any:
    """`log(sum(x))`"""
    x = node.inputs[0]
    return cast(op, op.Log(alike(op, "ReduceSum", _in_floats(op, x), node)), x.dtype)


@lowering(
    "ReduceLogSumExp", makes="ReduceMax Sub Exp ReduceSum Log Add Clip? Max? Min? Squeeze? Cast?"
)
def log_sum_exp_by_shifting(op: Builder, node: Node) -> Any:
    """`log(sum(exp(x - m))) + m`, where `m` is the maximum, kept finite."""
    x = _in_floats(op, node.inputs[0])
    top = finite(op, alike(op, "ReduceMax", x, node, keepdims=1))
    result = op.Log(alike(op, "ReduceSum", op.Exp(x - top), node, keepdims=1)) + top
    if not setting(node, "keepdims"):
        # Where the axes are not known, a sum of single elements drops them.
        is_known = _has_known_axes(node)
        result = finished(op, node, result) if is_known else alike(op, "ReduceSum", result, node)
    return cast(op, result, node.inputs[0].dtype)


def _count(op: Builder, node: Node, result: Tensor) -> Length:
    """How many elements went into each of the result's."""
    if _has_known_axes(node):
        return count_of(op, node.inputs[0], axes_of(node))
    return op.Size(node.inputs[0]) / sizes.larger(op, op.Size(result), 1)


_COUNT = f"Cast? Size? Div? Less? Where? {RESHAPING}"


@lowering("ReduceMean", makes=f"ReduceSum Div Clip? Max? {_COUNT}")
def mean_as_sum(op: Builder, node: Node) -> Any:
    """`sum(x) / n`, in float32 for 16-bit floats."""
    x = widened(op, node.inputs[0])
    x = cast(op, x, np.int64) if x.dtype == np.int32 else x
    total = alike(op, "ReduceSum", x, node)
    # onnxruntime's mean of no elements is 0.
    if sizes.is_fixed(count := _count(op, node, total)) or x.dtype.kind in "iu":
        divisor = as_number(op, sizes.larger(op, count, 1), x.dtype)
    else:
        divisor = bounded(op, as_number(op, count, x.dtype), 1)
    return cast(op, total / divisor, node.inputs[0].dtype)


@lowering("ReduceSum", makes=f"ReduceMean Mul {_COUNT}")
def sum_as_mean(op: Builder, node: Node) -> Any:
    """`mean(x) * n`"""
    x = node.inputs[0]
    count = count_of(op, x, axes_of(node)) if float_type(x).itemsize < 4 else 0
    x = x if sizes.is_fixed(count) and count <= np.finfo(np.float16).max else widened(op, x)
    mean = alike(op, "ReduceMean", x, node)
    return cast(op, mean * as_number(op, _count(op, node, mean), x.dtype), node.inputs[0].dtype)


def mirrored(op: Builder, x: Tensor) -> Any:
    """In the opposite order, and its own inverse. The lowest integer has no negative."""
    return op.Sub(-1, x) if dtype_of(x).kind == "i" else op.Mul(x, -1)


def _by_the_opposite(op: Builder, node: Node, opposite: str) -> Any:
    x = node.inputs[0]
    require(x.dtype != np.bool_, "")
    result = mirrored(op, alike(op, opposite, mirrored(op, computable(op, x)), node))
    return cast(op, result, x.dtype)


@lowering("ReduceMin", makes="ReduceMax Mul? Sub? Cast?", cost=3)
def min_as_max(op: Builder, node: Node) -> Any:
    """`-max(-x)`"""
    return _by_the_opposite(op, node, "ReduceMax")


@lowering("ReduceMax", makes="ReduceMin Mul? Sub? Cast?", cost=3)
def max_as_min(op: Builder, node: Node) -> Any:
    """`-min(-x)`"""
    return _by_the_opposite(op, node, "ReduceMin")


@to_itself("ReduceMax", "ReduceMin", makes="Cast Greater?")
def extreme_in_floats(op: Builder, node: Node) -> Any:
    """Booleans and 8-bit integers reduced as float32."""
    x = node.inputs[0]
    require(dtype_of(x).itemsize == 1, "")
    result = alike(op, node.op_type, computable(op, x), node)
    # Of no elements it is infinite, and either infinity would be cast to true.
    return op.Greater(result, 0.5) if x.dtype == np.bool_ else op.Cast(result, to=x.dtype)


@lowering("ReduceProd", makes="Abs Log ReduceSum Exp Less Cast Floor Mul Sub", cost=30)
def product_by_logarithms(op: Builder, node: Node) -> Any:
    """`exp(sum(log(abs(x))))`, negated for an odd count of negative factors."""
    dtype = float_type(node.inputs[0])
    x = widened(op, node.inputs[0])
    size = op.Exp(alike(op, "ReduceSum", op.Log(op.Abs(x)), node))
    half = alike(op, "ReduceSum", op.Cast(op.Less(x, 0), to=x.dtype), node) * 0.5
    return cast(op, size * (1 - (half - op.Floor(half)) * 4), dtype)


@to_itself(*ALL, makes="Squeeze")
def reduction_keeping_axes(op: Builder, node: Node) -> Any:
    """The same with `keepdims`, and a Squeeze."""
    require(not setting(node, "keepdims") and axes_of(node), "")
    return finished(op, node, op(node.op_type, node.inputs[0], axes=axes_of(node), keepdims=1))


@to_itself(*ALL, makes=f"Transpose? {RESHAPING}")
def reduction_over_rows(op: Builder, node: Node) -> Any:
    """The same at rank 4, with its axes joined into the one before the last."""

    def reduce(x: Tensor, before: Length, count: Length, after: Length) -> Any:
        rows = sizes.reshaped(op, x, [1, before, count, after])
        return op(node.op_type, rows, axes=[2], keepdims=1)

    return on_one_axis(op, node, reduce)
