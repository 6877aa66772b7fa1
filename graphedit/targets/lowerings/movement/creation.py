"""Operators that measure a tensor, or make one from sizes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, chosen, computable, widened
from graphedit.targets.lowerings.movement.cutting import END, cut
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING, Length
from graphedit.targets.lowerings.operands import (
    afford,
    dtype_of,
    is_wanted,
    optional_input,
    rank_of,
    setting,
    shape_of,
    static_shape,
    value_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_SCALAR = np.zeros(0, np.int64)


@lowering("Shape", "Size", makes="", cost=1)
def sizes_as_constant(op: Builder, node: Node) -> Any:
    """A constant, where the sizes are fixed."""
    x = node.inputs[0]
    wanted = shape_of(x)[setting(node, "start", 0) : setting(node, "end")]
    require(sizes.is_fixed(*wanted), f"{x.name!r} has a size that is not fixed")
    known = np.array(wanted, np.int64)
    return known if node.op_type == "Shape" else np.asarray(known.prod())


@lowering("Shape", makes="Shape Slice")
def shape_as_slice(op: Builder, node: Node) -> Any:
    """A Slice of the whole shape, for `start` and `end`."""
    start, end = setting(node, "start", 0), setting(node, "end", END)
    require(start or end != END, "")
    return op.Slice(op.Shape(node.inputs[0]), [start], [end], [0])


@lowering("Size", makes="Shape Reshape")
def size_as_shape(op: Builder, node: Node) -> Any:
    """The shape of the elements in one row."""
    return op.Reshape(op.Shape(op.Reshape(node.inputs[0], [-1])), _SCALAR)


@lowering("ConstantOfShape", makes="Expand?", cost=1)
def constant_as_expand(op: Builder, node: Node) -> Any:
    """Its value, expanded."""
    value = np.asarray(setting(node, "value", np.zeros(1, np.float32)))
    return op.Expand(value.reshape(()), node.inputs[0])


def _number(tensor: Tensor) -> Any:
    return tensor.value.item() if tensor.is_constant else None


def _range_length(op: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Any:
    if arrays.is_float(dtype_of(start)):
        # onnxruntime subtracts in the operands' type, and divides in float64.
        quotient = cast(op, limit - start, np.float64) / cast(op, delta, np.float64)
        count = op.Cast(op.Ceil(quotient), to=np.int64)
    else:
        start, limit, delta = (sizes.as_int64(op, each) for each in (start, limit, delta))
        count = limit if _number(start) == 0 else limit - start
        if _number(delta) != 1:  # Div rounds toward zero, which is up for what is not kept.
            count = (count + delta - op.Where(op.Less(delta, 0), -1, 1)) / delta
    count = op.Reshape(count, [1])
    return count if sizes.is_never_negative(count) else sizes.larger(op, count, 0)


def _range(op: Builder, node: Node, positions: Any) -> Any:
    start, limit, delta = (widened(op, each) for each in node.inputs)
    wide = start.dtype if arrays.is_float(dtype_of(start)) else np.int64
    result = cast(op, positions(op, _range_length(op, start, limit, delta)), wide)
    result = result if _number(delta) == 1 else result * cast(op, delta, wide)
    result = result if _number(start) == 0 else result + cast(op, start, wide)
    return cast(op, result, node.inputs[0].dtype)


_RANGE_MAKES = "Reshape? Cast? Sub? Add? Mul? Div? Ceil? Where? Less? ConstantOfShape?"


@lowering("Range", makes=f"CumSum? {_RANGE_MAKES}")
def range_as_cumsum(op: Builder, node: Node) -> Any:
    """The running sum of as many ones."""

    def positions(op: Builder, count: Tensor) -> Any:
        ones = op.ConstantOfShape(count, value=np.ones(1, np.int64))
        return op.CumSum(ones, np.int64(0), exclusive=1)

    return _range(op, node, positions)


@lowering("Range", makes=f"NonZero {_RANGE_MAKES}", cost=2)
def range_as_nonzero(op: Builder, node: Node) -> Any:
    """The positions of as many ones."""
    return _range(op, node, sizes.nonzero_positions)


@lowering("OneHot", makes=f"Equal? Where Unsqueeze? Cast? Less? Add? {COUNTING} Slice?")
def one_hot_as_comparison(op: Builder, node: Node) -> Any:
    """Each index compared with each class."""
    indices, depth, values = node.inputs
    rank = rank_of(indices) + 1
    axis = setting(node, "axis") % rank
    count = int(_number(depth)) if depth.is_constant else op.Reshape(sizes.as_int64(op, depth), [1])
    # onnxruntime counts negative indices from the end before opset 11 too.
    classes = sizes.from_front(op, sizes.as_int64(op, indices), count)
    every = sizes.along(op, sizes.positions(op, count), axis, rank)
    hits = op.Equal(sizes.unsqueezed(op, classes, [axis]), every)
    return chosen(op, hits, cut(op, values, 0, 1, 2), cut(op, values, 0, 0, 1))


def _diagonals(op: Builder, x: Tensor, offset: Any) -> tuple[Any, Any]:
    """The column in which the diagonal meets each row, and all columns."""
    shape: list[Length] = [sizes.length(op, x, axis) for axis in (-2, -1)]
    afford(size=math.prod(filter(sizes.is_fixed, shape)))
    rows, columns = (sizes.positions(op, size) for size in shape)
    rows = sizes.along(op, rows, 0, 2)
    return rows if sizes.is_fixed(offset) and not offset else op.Add(rows, offset), columns


@lowering("EyeLike", makes=f"Equal? Cast? Add? Unsqueeze? {COUNTING} {MEASURING}")
def eye_as_comparison(op: Builder, node: Node) -> Any:
    """The rows' positions compared with the columns'."""
    is_on = op.Equal(*_diagonals(op, node.inputs[0], setting(node, "k")))
    return cast(op, is_on, dtype_of(node.output))


@lowering("Trilu", makes=f"Where Less? Cast? Add? Unsqueeze? {COUNTING} {MEASURING}")
def trilu_as_where(op: Builder, node: Node) -> Any:
    """A choice between the data and 0, by a triangular mask."""
    x, offset = node.inputs[0], optional_input(node, 1)
    if offset is None or offset.is_constant:  # Far past any size, and yet no sum overflows.
        offset = 0 if offset is None else int(np.clip(_number(offset), -(2**62), 2**62))
    diagonal, columns = _diagonals(op, x, offset)
    pair = (columns, diagonal) if setting(node, "upper") else (diagonal, columns)
    wide = computable(op, x)
    return cast(op, op.Where(op.Less(*pair), 0, wide), x.dtype)


@lowering("Dropout", makes="Shape? Expand?")
def dropout_at_inference(op: Builder, node: Node) -> Any:
    """Its input, and a mask that keeps all, where it is not in training mode or drops nothing."""
    x, ratio, is_training = (optional_input(node, index) for index in range(3))
    if ratio is None or not ratio.is_constant or ratio.value.any():
        require(is_training is None or not value_of(is_training).any(), "it drops at random")
    if not is_wanted(node, 1):
        return x
    require(node.graph.opset >= 12, "runtimes differ on its mask before opset 12")
    return x, op.Expand(np.ones((), np.bool_), op.Shape(x))


@lowering("CenterCropPad", makes="Pad")
def center_crop_as_pad(op: Builder, node: Node) -> Any:
    """A Pad, with negative pads where it crops."""
    x = node.inputs[0]
    more = np.subtract(static_shape(node.output), static_shape(x))
    before = np.sign(more) * (np.abs(more) // 2)
    return op.Pad(x, np.concatenate([before, more - before]).astype(np.int64))
