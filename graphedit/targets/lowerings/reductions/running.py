"""CumSum, CumProd and LogCumSumExp."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, computable, finite, widened
from graphedit.targets.lowerings.movement.cutting import cut, flipped
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    rank_of,
    setting,
    shape_of,
    size_of,
)
from graphedit.targets.lowerings.reductions.reducing import neutral
from graphedit.targets.lowerings.registry import lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_BOTH = "CumSum", "CumProd"
_REDUCTIONS = {"CumSum": "ReduceSum", "CumProd": "ReduceProd", "LogCumSumExp": "ReduceLogSumExp"}


def _axis(node: Node) -> int:
    return axis_of(node.inputs[0], np.ravel(setting(node, "axis")).item())


def _delayed(op: Builder, node: Node, x: Tensor, is_backward: bool) -> Any:
    """Moved on by one entry, which is what `exclusive` does to the input."""
    axis, pads = _axis(node), np.zeros((2, rank_of(x)), np.int64)
    pads[int(is_backward), axis] = 1
    longer = op.Pad(x, pads.ravel(), np.array(node.op_type == "CumProd", x.dtype))
    return cut(op, longer, axis, 1) if is_backward else cut(op, longer, axis, 0, -1)


@to_itself(*_BOTH, makes="Slice Pad?")
def running_forward(op: Builder, node: Node) -> Any:
    """The same without `reverse` and `exclusive`, on an input that is reversed or moved on."""
    x, axis, is_backward = node.inputs[0], _axis(node), setting(node, "reverse")
    require(is_backward or setting(node, "exclusive"), "")
    x = flipped(op, x, axis) if is_backward else x
    x = _delayed(op, node, x, False) if setting(node, "exclusive") else x
    result = op(node.op_type, x, np.int64(axis))
    return flipped(op, result, axis) if is_backward else result


def _by_doubling(op: Builder, node: Node, combine: Callable[[Tensor, Tensor], Any]) -> Any:
    x, axis = widened(op, computable(op, node.inputs[0])), _axis(node)
    count, is_backward, gap = size_of(x, axis), bool(setting(node, "reverse")), 1
    x = _delayed(op, node, x, is_backward) if setting(node, "exclusive") else x
    while gap < count:
        both = combine(cut(op, x, axis, 0, count - gap), cut(op, x, axis, gap))
        parts = (
            (both, cut(op, x, axis, count - gap))
            if is_backward
            else (cut(op, x, axis, 0, gap), both)
        )
        x, gap = op.Concat(*parts, axis=axis), 2 * gap
    return cast(op, x, node.inputs[0].dtype)


@lowering(*_BOTH, makes="Slice? Concat? Add? Mul? Pad? Cast?", cost=20)
def running_by_doubling(op: Builder, node: Node) -> Any:
    """Each entry combined with the one 1, then 2, then 4 places before it, and so on."""
    return _by_doubling(op, node, op.Add if node.op_type == "CumSum" else op.Mul)


@lowering("LogCumSumExp", makes="Slice Concat Max Sub Exp Log Add Clip? Min? Cast?", cost=20)
def log_cumsum_exp_by_doubling(op: Builder, node: Node) -> Any:
    """Each entry combined with the one 1, 2, 4 and more places before it, shifted by the larger."""

    def combine(first: Tensor, second: Tensor) -> Any:
        top = finite(op, op.Max(first, second))
        return op.Log(op.Exp(first - top) + op.Exp(second - top)) + top

    return _by_doubling(op, node, combine)


def _is_left_out(op: Builder, node: Node) -> Any:
    """For each entry, a row that says which results do not take it in."""
    every = sizes.positions(op, sizes.length(op, node.inputs[0], _axis(node)))
    entries, step = sizes.along(op, every, 0, 2), setting(node, "exclusive")
    if setting(node, "reverse"):
        return op.Less(entries, every + step if step else every)
    return op.Less(every - step if step else every, entries)


_TRIANGLE = f"Less? Cast? Add? Sub? Unsqueeze? Transpose? {COUNTING} {MEASURING}"


@lowering("CumSum", makes=f"MatMul {_TRIANGLE}", holds="the data are finite")
def cumsum_as_product(op: Builder, node: Node) -> Any:
    """A product with a triangle of ones."""
    x, axis = computable(op, node.inputs[0]), _axis(node)
    if isinstance(count := shape_of(x)[axis], int):
        afford(size=count * count * x.dtype.itemsize)
    triangle = 1 - op.Cast(_is_left_out(op, node), to=x.dtype)
    result = sizes.moved(op, op.MatMul(sizes.moved(op, x, axis, -1), triangle), -1, axis)
    return cast(op, result, node.inputs[0].dtype)


def _by_masking(op: Builder, node: Node, reduce: Callable[[Tensor, list[int]], Any]) -> Any:
    x, axis = widened(op, computable(op, node.inputs[0])), _axis(node)
    shape, idle = shape_of(x), neutral(_REDUCTIONS[node.op_type], x.dtype)
    afford(size=8 * math.prod(size for size in (*shape, shape[axis]) if isinstance(size, int)))
    column = op.Unsqueeze(sizes.moved(op, x, axis, -1), axes=[len(shape)])
    result = reduce(op.Where(_is_left_out(op, node), idle, column), [len(shape) - 1])
    return cast(op, sizes.moved(op, result, -1, axis), node.inputs[0].dtype)


@lowering(*_BOTH, makes=f"Where ReduceSum? ReduceProd? {_TRIANGLE}", cost=50)
def running_by_masking(op: Builder, node: Node) -> Any:
    """A reduction of a masked copy of the axis for each result. It takes much memory."""
    reduction = _REDUCTIONS[node.op_type]
    return _by_masking(op, node, lambda x, axes: op(reduction, x, axes=axes, keepdims=0))


@lowering(
    "LogCumSumExp",
    makes=f"Where ReduceMax ReduceSum Exp Log Squeeze Clip? Max? Min? {_TRIANGLE}",
    cost=50,
)
def log_cumsum_exp_by_masking(op: Builder, node: Node) -> Any:
    """The log-sum-exp of a masked copy of the axis for each result. It takes much memory."""

    # onnxruntime's ReduceLogSumExp loses very negative entries that follow a -inf.
    def reduce(x: Tensor, axes: list[int]) -> Any:
        top = finite(op, op.ReduceMax(x, axes=axes))
        return op.Squeeze(op.Log(op.ReduceSum(op.Exp(x - top), axes=axes)) + top, axes=axes)

    return _by_masking(op, node, reduce)
