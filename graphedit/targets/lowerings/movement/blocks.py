"""DepthToSpace and SpaceToDepth."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.cutting import END, FIRST_STEPS, joined
from graphedit.targets.lowerings.movement.sizes import MEASURING, Length
from graphedit.targets.lowerings.operands import afford, float_type, rank_of, setting, size_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_BOTH = "DepthToSpace", "SpaceToDepth"
_SWAP = [0, 2, 1, 3]


def _has_channels_outermost(node: Node) -> bool:
    return bool(setting(node, "mode", "DCR") == "CRD")


def _divided(size: Length, by: int) -> Length:
    if not sizes.is_fixed(size):
        return size / by
    require(size % by == 0, f"a size of {size} is no multiple of {by}")
    return size // by


def _factors(op: Builder, node: Node) -> tuple[Length, Length, Length, Length, int]:
    """The batch, the fewer channels, the smaller height and width, and the block's side."""
    require(rank_of(node.inputs[0]) == 4, "its input is not of rank 4")
    (batch, depth, height, width), side = (
        sizes.lengths(op, node.inputs[0]),
        setting(node, "blocksize"),
    )
    if node.op_type == "DepthToSpace":
        return batch, _divided(depth, side * side), height, width, side
    return batch, depth, _divided(height, side), _divided(width, side), side


def _in_stages(op: Builder, node: Node, stages: list[tuple[list[Length], list[int]]]) -> Any:
    """Each stage is a Reshape and a Transpose on the way from depth to space."""
    x, (batch, depth, height, width, side) = node.inputs[0], _factors(op, node)
    if node.op_type == "DepthToSpace":
        for shape, order in stages:
            x = sizes.transposed(op, sizes.reshaped(op, x, shape), order)
        return sizes.reshaped(op, x, [batch, depth, height * side, width * side])
    for shape, order in reversed(stages):
        x = sizes.reshaped(op, x, [shape[axis] for axis in order])
        x = sizes.transposed(op, x, np.argsort(order).tolist())
    return sizes.reshaped(op, x, [batch, depth * (side * side), height, width])


@lowering(*_BOTH, makes=f"Reshape Transpose Reshape Div? {MEASURING}")
def blocks_at_rank_6(op: Builder, node: Node) -> Any:
    """One Transpose between two Reshapes."""
    batch, depth, height, width, side = _factors(op, node)
    if _has_channels_outermost(node):
        return _in_stages(
            op, node, [([batch, depth, side, side, height, width], [0, 1, 4, 2, 5, 3])]
        )
    return _in_stages(op, node, [([batch, side, side, depth, height, width], [0, 3, 4, 1, 5, 2])])


@lowering(*_BOTH, makes=f"Reshape Transpose Reshape Transpose Reshape Div? {MEASURING}")
def blocks_at_rank_4(op: Builder, node: Node) -> Any:
    """The channels, the columns and the rows each moved by a Transpose of its own."""
    batch, depth, height, width, side = _factors(op, node)
    plane, rows = sizes.product([height, width]), sizes.product([batch, depth])
    stages = [
        ([batch, side * side, depth, plane], _SWAP),
        ([rows, side, side, plane], [0, 1, 3, 2]),
        ([rows, side, height, width * side], _SWAP),
    ]
    return _in_stages(op, node, stages[_has_channels_outermost(node) :])


def _regrouped(op: Builder, x: Tensor, groups: Length, members: Length) -> Any:
    """The channels sorted by their place in their group."""
    batch, _, height, width = own = sizes.lengths(op, x)
    split = sizes.reshaped(op, x, [batch, groups, members, sizes.product([height, width])])
    return sizes.reshaped(op, op.Transpose(split, perm=_SWAP), own)


@lowering("DepthToSpace", makes=f"DepthToSpace Reshape Transpose Div? {MEASURING}")
def depth_to_space_in_dcr(op: Builder, node: Node) -> Any:
    """The channels reordered for the mode DCR."""
    require(_has_channels_outermost(node), "")
    _, depth, _, _, side = _factors(op, node)
    return op.DepthToSpace(_regrouped(op, node.inputs[0], depth, side * side), blocksize=side)


@lowering("SpaceToDepth", makes=f"SpaceToDepth Reshape Transpose Div? {MEASURING}")
def space_to_depth_in_dcr(op: Builder, node: Node) -> Any:
    """The mode DCR, with the channels reordered after it."""
    require(_has_channels_outermost(node), "")
    _, depth, _, _, side = _factors(op, node)
    return _regrouped(op, op.SpaceToDepth(node.inputs[0], blocksize=side), side * side, depth)


@lowering("SpaceToDepth", makes="Slice Concat? Gather?", cost=6)
def space_to_depth_as_slices(op: Builder, node: Node) -> Any:
    """A strided Slice for each place in a block, joined. Any sizes may be free."""
    x, side = node.inputs[0], setting(node, "blocksize")
    require(node.graph.opset >= FIRST_STEPS, f"a Slice with steps needs opset {FIRST_STEPS}")
    afford(nodes=side * side)
    starts = product(range(side), repeat=2)
    result = joined(op, [op.Slice(x, [*each], [END] * 2, [2, 3], [side] * 2) for each in starts], 1)
    if not _has_channels_outermost(node):
        return result
    order = sizes.positions(op, size_of(x, 1) * side * side).reshape(side * side, -1)
    return op.Gather(result, order.T.ravel(), axis=1)


def _picking_weights(node: Node, depth: int) -> Any:
    """For each of the many channels, a 1 at its channel and its place in the block."""
    side, dtype = setting(node, "blocksize"), float_type(node.inputs[0])
    require(dtype != np.float64, "onnxruntime has no convolution for float64")
    sizes.require_elements(node.inputs[0])
    count = depth * side * side
    afford(size=count * count * dtype.itemsize)
    if _has_channels_outermost(node):
        return np.eye(count, dtype=dtype).reshape(count, depth, side, side)
    return np.eye(count, dtype=dtype).reshape(count, side, side, depth).transpose(0, 3, 1, 2)


@lowering("SpaceToDepth", makes="Conv", holds="the data are finite")
def space_to_depth_as_conv(op: Builder, node: Node) -> Any:
    """A Conv whose stride is the block."""
    x, block = node.inputs[0], [setting(node, "blocksize")] * 2
    return op.Conv(x, _picking_weights(node, size_of(x, 1)), kernel_shape=block, strides=block)


@lowering("DepthToSpace", makes="ConvTranspose", holds="the data are finite")
def depth_to_space_as_conv(op: Builder, node: Node) -> Any:
    """A ConvTranspose whose stride is the block."""
    x, side = node.inputs[0], setting(node, "blocksize")
    weights = _picking_weights(node, _divided(size_of(x, 1), side * side))
    return op.ConvTranspose(x, weights, kernel_shape=[side] * 2, strides=[side] * 2)
