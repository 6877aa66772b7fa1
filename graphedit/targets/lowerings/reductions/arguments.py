"""ArgMax and ArgMin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import as_number, cast, computable
from graphedit.targets.lowerings.movement.cutting import flipped
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING
from graphedit.targets.lowerings.operands import axis_of, rank_of, setting
from graphedit.targets.lowerings.reductions.composed import mirrored
from graphedit.targets.lowerings.registry import lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node

_BOTH = "ArgMax", "ArgMin"
_EXACT_IN_FLOAT32 = 2**24


@lowering(*_BOTH, makes=f"ReduceMax Less Cast Sub Unsqueeze? {COUNTING} {MEASURING}", cost=2)
def argument_by_ranking(op: Builder, node: Node) -> Any:
    """The first or the last position whose entry is not short of the extreme."""
    x = computable(op, node.inputs[0])
    x = x if node.op_type == "ArgMax" else mirrored(op, x)
    axis = axis_of(x, setting(node, "axis"))
    count, wants_last = sizes.length(op, x, axis), setting(node, "select_last_index")
    require(not sizes.is_fixed(count) or count, "its axis is empty")
    dtype = np.float32 if sizes.is_fixed(count) and count <= _EXACT_IN_FLOAT32 else np.int32
    ranks, last = cast(op, sizes.positions(op, count), dtype), as_number(op, count - 1, dtype)
    ranks = sizes.along(op, ranks if wants_last else op.Sub(last, ranks), axis, rank_of(x))
    is_best = 1 - op.Cast(op.Less(x, op.ReduceMax(x, axes=[axis])), to=dtype)
    best = op.ReduceMax(is_best * ranks, axes=[axis], keepdims=setting(node, "keepdims"))
    return op.Cast(best if wants_last else op.Sub(last, best), to=np.int64)


@lowering("ArgMin", makes="ArgMax Mul? Sub? Cast?", cost=4)
def arg_min_as_arg_max(op: Builder, node: Node) -> Any:
    """`argmax(-x)`"""
    return op.ArgMax(mirrored(op, computable(op, node.inputs[0])), **node.attrs)


@lowering("ArgMax", makes="ArgMin Mul? Sub? Cast?", cost=4)
def arg_max_as_arg_min(op: Builder, node: Node) -> Any:
    """`argmin(-x)`"""
    return op.ArgMin(mirrored(op, computable(op, node.inputs[0])), **node.attrs)


@to_itself(*_BOTH, makes=f"Slice Sub Reshape? {MEASURING}")
def last_argument_as_first(op: Builder, node: Node) -> Any:
    """For `select_last_index`, the first in the reversed axis."""
    require(setting(node, "select_last_index"), "")
    x = node.inputs[0]
    axis = axis_of(x, setting(node, "axis"))
    first = op(node.op_type, flipped(op, x, axis), axis=axis, keepdims=setting(node, "keepdims"))
    return op.Sub(as_number(op, sizes.length(op, x, axis) - 1, np.int64), first)


@to_itself(*_BOTH, makes="Squeeze")
def argument_keeping_its_axis(op: Builder, node: Node) -> Any:
    """The same with `keepdims`, and a Squeeze."""
    require(not setting(node, "keepdims"), "")
    x = node.inputs[0]
    kept = op(node.op_type, x, **{**node.attrs, "keepdims": 1})
    return op.Squeeze(kept, axes=[axis_of(x, setting(node, "axis"))])
