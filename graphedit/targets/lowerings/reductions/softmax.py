"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, widened
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING, RESHAPING
from graphedit.targets.lowerings.operands import axis_of, dtype_of, rank_of, setting
from graphedit.targets.lowerings.reductions.reducing import count_of
from graphedit.targets.lowerings.registry import lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_FIRST_NEGATIVE_AXES, _FIRST_SINGLE_AXIS = 11, 13
_ALL = "Softmax", "LogSoftmax", "Hardmax"


def _axes(node: Node) -> list[int]:
    """Before opset 13, the axis and all after it were taken together."""
    x, axis, opset = node.inputs[0], setting(node, "axis"), node.graph.opset
    is_single = opset >= _FIRST_SINGLE_AXIS or (axis == -1 and opset >= _FIRST_NEGATIVE_AXES)
    if is_single:
        return [axis if x.proved_shape is None else axis_of(x, axis)]
    return list(range(axis_of(x, axis), rank_of(x)))


def _shifted(op: Builder, node: Node) -> Any:
    """With its maximum at 0, and in a type that holds the sum of as many ones as it has entries."""
    x, axes = node.inputs[0], _axes(node)
    if x.dtype is not None and x.dtype.itemsize < 4:
        count = x.proved_shape and count_of(op, x, axes)
        x = x if isinstance(count, int) and count <= 2**15 else widened(op, x)
    return x - op.ReduceMax(x, axes=axes)


@lowering("Softmax", makes="ReduceMax Sub Exp ReduceSum Div Cast?")
def softmax_as_quotient(op: Builder, node: Node) -> Any:
    """`e / sum(e)`, where `e = exp(x - max(x))`"""
    powers = op.Exp(_shifted(op, node))
    return cast(op, powers / op.ReduceSum(powers, axes=_axes(node)), node.inputs[0].dtype)


@lowering("Softmax", makes="LogSoftmax Exp", cost=5)
def softmax_as_exponential(op: Builder, node: Node) -> Any:
    """`exp(log_softmax(x))`"""
    return op.Exp(op.LogSoftmax(node.inputs[0], axis=setting(node, "axis")))


@lowering("LogSoftmax", makes="ReduceMax Sub Exp ReduceSum Log Sub Cast?")
def log_softmax_as_difference(op: Builder, node: Node) -> Any:
    """`d - log(sum(exp(d)))`, where `d = x - max(x)`"""
    shifted = _shifted(op, node)
    result = shifted - op.Log(op.ReduceSum(op.Exp(shifted), axes=_axes(node)))
    return cast(op, result, node.inputs[0].dtype)


@lowering(
    "LogSoftmax",
    makes="Softmax Log",
    holds="no entry lies over 80 below the maximum, or 9 in float16",
)
def log_softmax_as_logarithm(op: Builder, node: Node) -> Any:
    """`log(softmax(x))`"""
    return op.Log(op.Softmax(node.inputs[0], axis=setting(node, "axis")))


def _joined_from(op: Builder, x: Tensor, axis: int) -> Any:
    own = sizes.lengths(op, x)
    return sizes.reshaped(op, x, [*own[:axis], sizes.product(own[axis:])])


@lowering("Hardmax", makes=f"ArgMax Equal Cast Unsqueeze? {COUNTING} {RESHAPING}")
def hardmax_as_comparison(op: Builder, node: Node) -> Any:
    """Each position compared with that of the first maximum."""
    x, (axis, *more) = node.inputs[0], _axes(node)
    sizes.require_elements(x)
    rows = _joined_from(op, x, axis) if more else x
    every = sizes.along(op, sizes.positions(op, sizes.length(op, rows, axis)), axis, rank_of(rows))
    result = op.Cast(op.Equal(op.ArgMax(rows, axis=axis), every), to=dtype_of(x))
    return sizes.reshaped(op, result, sizes.lengths(op, x)) if more else result


@to_itself(*_ALL, makes="Transpose Transpose")
def softmax_on_the_last_axis(op: Builder, node: Node) -> Any:
    """The same, with its axis moved to the end and back."""
    x, (axis, *more) = node.inputs[0], _axes(node)
    last = rank_of(x) - 1
    require(axis != last and not more, "")
    return sizes.moved(op, op(node.op_type, sizes.moved(op, x, axis, last), axis=last), last, axis)


@to_itself(*_ALL, makes=f"Reshape {MEASURING}")
def softmax_at_rank_4(op: Builder, node: Node) -> Any:
    """The same with a batch of 1, and the axes before and after its own each joined into one."""
    x, axes = node.inputs[0], _axes(node)
    own = sizes.lengths(op, x)
    parts = own[: axes[0]], own[axes[0] : axes[-1] + 1], own[axes[-1] + 1 :]
    shape = [sizes.product(part) for part in parts if part is not parts[2] or part]
    rows = sizes.reshaped(op, x, [1] * (4 - len(shape)) + shape)
    require(rows is not x, "")
    return sizes.reshaped(op, op(node.op_type, rows, axis=2 if parts[2] else 3), own)
