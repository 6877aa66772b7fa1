"""Reductions through products, convolutions, pools and trees of pairs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, computable, widened
from graphedit.targets.lowerings.movement.cutting import cut
from graphedit.targets.lowerings.movement.sizes import MEASURING, RESHAPING, Length
from graphedit.targets.lowerings.operands import afford, float_type, rank_of, size_of
from graphedit.targets.lowerings.reductions.reducing import axes_of, finished, on_one_axis
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_PAIRWISE = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}


def _weights(node: Node, shape: list[int], dtype: Any) -> Any:
    """Ones for a sum. A mean has its divisor in them, so that no partial sum overflows."""
    count = math.prod(shape)
    afford(size=count * dtype.itemsize)
    if node.op_type == "ReduceSum":
        return np.ones(shape, dtype)
    is_normal = float_type(node.inputs[0]) != np.float16 or count <= 2**14
    require(is_normal, f"float16 holds 1/{count} too coarsely")
    return np.full(shape, 1 / max(count, 1), dtype)


@lowering(
    "ReduceSum",
    "ReduceMean",
    makes=f"MatMul Transpose? Squeeze? Cast? ConstantOfShape? {MEASURING}",
    cost=3,
)
def reduction_as_product(op: Builder, node: Node) -> Any:
    """For each axis, a product with a constant row or column."""
    x = computable(op, node.inputs[0])
    rank = rank_of(x)
    for axis in axes_of(node):
        count, is_last = sizes.length(op, x, axis), axis == rank - 1
        shape = [count, 1] if is_last else [1, count]
        if sizes.is_fixed(count):
            weights = _weights(node, shape, x.dtype)
        else:
            require(node.op_type == "ReduceSum", f"axis {axis} of {x.name!r} has no fixed size")
            weights = op.ConstantOfShape(sizes.listing(op, shape), value=np.ones(1, x.dtype))
        if is_last:
            x = op.MatMul(x, weights)
        else:
            x = sizes.moved(op, op.MatMul(weights, sizes.moved(op, x, axis, -2)), -2, axis)
    return finished(op, node, cast(op, x, node.inputs[0].dtype))


def _require_layer_input(x: Tensor) -> None:
    require(float_type(x) != np.float64, "onnxruntime convolves and averages no float64")
    sizes.require_elements(x)


def _fixed_count(count: Length) -> int:
    require(sizes.is_fixed(count) and count, "an axis that it reduces is free or empty")
    return int(count)


@lowering("ReduceSum", "ReduceMean", makes=f"Conv Transpose? {RESHAPING}", cost=5)
def reduction_as_conv(op: Builder, node: Node) -> Any:
    """A 1x1 Conv, with the reduced axes as its channels."""
    _require_layer_input(node.inputs[0])

    def reduce(x: Tensor, before: Length, count: Length, after: Length) -> Any:
        weights = _weights(node, [1, _fixed_count(count), 1, 1], x.dtype)
        image = sizes.reshaped(op, x, [before, count, 1, after])
        return op.Conv(image, weights, kernel_shape=[1, 1])

    return on_one_axis(op, node, reduce)


def _by_global_pool(op: Builder, node: Node, pool: str) -> Any:
    x, axes = node.inputs[0], axes_of(node)
    _require_layer_input(x)
    if axes and axes == list(range(2, rank_of(x))):
        return finished(op, node, op(pool, x))

    def reduce(x: Tensor, before: Length, count: Length, after: Length) -> Any:
        rows = sizes.reshaped(op, x, [before, count, after, 1])
        return op(pool, op.Transpose(rows, perm=[0, 2, 1, 3]))

    return on_one_axis(op, node, reduce)


@lowering("ReduceMean", makes=f"GlobalAveragePool Squeeze? Transpose? {RESHAPING}", cost=3)
def mean_as_global_pool(op: Builder, node: Node) -> Any:
    """A GlobalAveragePool, with the reduced axes after the channels."""
    return _by_global_pool(op, node, "GlobalAveragePool")


@lowering(
    "ReduceMax", makes=f"GlobalMaxPool Squeeze? Transpose? {RESHAPING}", holds="the data are finite"
)
def max_as_global_pool(op: Builder, node: Node) -> Any:
    """A GlobalMaxPool, with the reduced axes after the channels."""
    return _by_global_pool(op, node, "GlobalMaxPool")


def _by_pool(op: Builder, node: Node, pool: str) -> Any:
    _require_layer_input(node.inputs[0])

    def reduce(x: Tensor, before: Length, count: Length, after: Length) -> Any:
        image = sizes.reshaped(op, x, [1, before, count, after])
        return op(pool, image, kernel_shape=[_fixed_count(count), 1])

    return on_one_axis(op, node, reduce)


@lowering("ReduceMean", makes=f"AveragePool Transpose? {RESHAPING}", cost=4)
def mean_as_pool(op: Builder, node: Node) -> Any:
    """An AveragePool whose window is the reduced axes."""
    return _by_pool(op, node, "AveragePool")


@lowering("ReduceMax", makes=f"MaxPool Transpose? {RESHAPING}", holds="the data are finite")
def max_as_pool(op: Builder, node: Node) -> Any:
    """A MaxPool whose window is the reduced axes."""
    return _by_pool(op, node, "MaxPool")


def _by_halves(op: Builder, node: Node) -> Any:
    pairwise, x = _PAIRWISE[node.op_type], computable(op, node.inputs[0])
    is_extreme = pairwise in ("Max", "Min")
    x = x if is_extreme else widened(op, x)
    for axis in axes_of(node):
        count, left_over = _fixed_count(size_of(x, axis)), []
        while count > 1:
            # An extreme may see the middle entry twice.
            half = (count + is_extreme) // 2
            start = count - half if is_extreme else half
            if start + half < count:
                left_over.append(cut(op, x, axis, count - 1))
            x = op(pairwise, cut(op, x, axis, 0, half), cut(op, x, axis, start, start + half))
            count = half
        for each in left_over:
            x = op(pairwise, x, each)
    return finished(op, node, cast(op, x, node.inputs[0].dtype))


_HALVING = "Slice? Squeeze? Cast?"


@lowering("ReduceSum", makes=f"Add {_HALVING}", cost=20)
def sum_by_halves(op: Builder, node: Node) -> Any:
    """One half added to the other, again and again."""
    return _by_halves(op, node)


@lowering("ReduceProd", makes=f"Mul {_HALVING}", cost=10)
def product_by_halves(op: Builder, node: Node) -> Any:
    """One half multiplied by the other, again and again."""
    return _by_halves(op, node)


@lowering("ReduceMax", makes=f"Max {_HALVING}", cost=20)
def max_by_halves(op: Builder, node: Node) -> Any:
    """The Max of both halves, again and again."""
    return _by_halves(op, node)


@lowering("ReduceMin", makes=f"Min {_HALVING}", cost=20)
def min_by_halves(op: Builder, node: Node) -> Any:
    """The Min of both halves, again and again."""
    return _by_halves(op, node)
