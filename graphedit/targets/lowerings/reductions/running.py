"""CumSum and CumProd."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, computable, widened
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
from graphedit.targets.lowerings.registry import lowering, restating

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_BOTH = "CumSum", "CumProd"


def _axis(node: Node) -> int:
    return axis_of(node.inputs[0], np.ravel(setting(node, "axis")).item())


def _delayed(op: Builder, node: Node, x: Tensor, is_backward: bool) -> Any:
    """Moved on by one entry, which is what `exclusive` does to the input."""
    axis, pads = _axis(node), np.zeros((2, rank_of(x)), np.int64)
    pads[int(is_backward), axis] = 1
    longer = op.Pad(x, pads.ravel(), np.array(node.op_type == "CumProd", x.dtype))
    return cut(op, longer, axis, 1) if is_backward else cut(op, longer, axis, 0, -1)


@restating(*_BOTH, makes="Slice Pad?")
def running_forward(op: Builder, node: Node) -> Any:
    """The same without `reverse` and `exclusive`, on an input that is reversed or moved on."""
    x, axis, is_backward = node.inputs[0], _axis(node), setting(node, "reverse")
    require(is_backward or setting(node, "exclusive"), "")
    x = flipped(op, x, axis) if is_backward else x
    x = _delayed(op, node, x, False) if setting(node, "exclusive") else x
    result = op(node.op_type, x, np.int64(axis))
    return flipped(op, result, axis) if is_backward else result


@lowering(*_BOTH, makes="Slice? Concat? Add? Mul? Pad? Cast?", cost=20)
def running_by_doubling(op: Builder, node: Node) -> Any:
    """Each entry combined with the one 1, then 2, then 4 places before it, and so on."""
    x, axis = widened(op, computable(op, node.inputs[0])), _axis(node)
    count, is_backward, gap = size_of(x, axis), bool(setting(node, "reverse")), 1
    x = _delayed(op, node, x, is_backward) if setting(node, "exclusive") else x
    while gap < count:
        early, late = cut(op, x, axis, 0, count - gap), cut(op, x, axis, gap)
        both = early + late if node.op_type == "CumSum" else early * late
        parts = (
            (both, cut(op, x, axis, count - gap))
            if is_backward
            else (cut(op, x, axis, 0, gap), both)
        )
        x, gap = op.Concat(*parts, axis=axis), 2 * gap
    return cast(op, x, node.inputs[0].dtype)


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


@lowering(*_BOTH, makes=f"Where ReduceSum? ReduceProd? {_TRIANGLE}", cost=50)
def running_by_masking(op: Builder, node: Node) -> Any:
    """A reduction of a masked copy of the axis for each result. It takes much memory."""
    x, axis = computable(op, node.inputs[0]), _axis(node)
    shape, is_product = shape_of(x), node.op_type == "CumProd"
    afford(size=8 * math.prod(size for size in (*shape, shape[axis]) if isinstance(size, int)))
    column = op.Unsqueeze(sizes.moved(op, x, axis, -1), axes=[len(shape)])
    copies = op.Where(_is_left_out(op, node), int(is_product), column)
    result = op(
        "ReduceProd" if is_product else "ReduceSum", copies, axes=[len(shape) - 1], keepdims=0
    )
    return cast(op, sizes.moved(op, result, -1, axis), node.inputs[0].dtype)
