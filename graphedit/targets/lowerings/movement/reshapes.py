"""Operators that give the same elements another shape."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.sizes import MEASURING, RESHAPING
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    dtype_of,
    rank_of,
    setting,
    shape_of,
    static_shape,
    value_of,
)
from graphedit.targets.lowerings.registry import LAST_RESORT, lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


@lowering(
    *"DepthToSpace Expand Flatten Gather GatherElements GatherND Hardmax Pad Reshape".split(),
    *"Slice SpaceToDepth Tile Trilu".split(),
    makes="",
    cost=LAST_RESORT,
)
def empty_as_constant(op: Builder, node: Node) -> Any:
    """A constant, where the result is proved to have no elements."""
    shape = node.output.proved_shape or ()
    require(0 in shape and sizes.is_fixed(*shape), "")
    return np.zeros(static_shape(node.output), dtype_of(node.output))


def _exact_target(node: Node) -> Any:
    """A constant that holds at any size: a -1 cannot be worked out beside a free size of 0."""
    shape_of(node.output)
    before, after = (inference.proved(t).dims or () for t in (node.inputs[0], node.output))
    target = sizes.constant_target(before, after)
    require(target is not None and not {0, -1} <= set(target), "several of its sizes are free")
    return np.array(target, np.int64)


@lowering("Flatten", "Squeeze", "Unsqueeze", makes="Reshape")
def as_reshape(op: Builder, node: Node) -> Any:
    """A Reshape to a constant target."""
    return op.Reshape(node.inputs[0], _exact_target(node))


@lowering("Unsqueeze", makes="Reshape Transpose?", cost=1)
def unsqueeze_at_the_end(op: Builder, node: Node) -> Any:
    """New axes at the end, moved to their places. Any sizes may be free."""
    x, named = node.inputs[0], np.ravel(setting(node, "axes")).tolist()
    rank = rank_of(x) + len(named)
    added = sorted(axis % rank for axis in named)
    longer = op.Reshape(x, np.array([0] * rank_of(x) + [1] * len(added), np.int64))
    places = [axis for axis in range(rank) if axis not in added] + added
    return sizes.transposed(op, longer, np.argsort(places).tolist())


@lowering("Squeeze", makes="Reshape Transpose?", cost=1)
def squeeze_at_the_end(op: Builder, node: Node) -> Any:
    """The axes moved to the end, and dropped there. Any sizes may be free."""
    x, named = node.inputs[0], setting(node, "axes")
    require(named, "it names no axes, and a free size may be 1")
    gone = sorted({axis_of(x, axis) for axis in named})
    kept = [axis for axis in range(rank_of(x)) if axis not in gone]
    return op.Reshape(sizes.transposed(op, x, kept + gone), np.zeros(len(kept), np.int64))


@lowering("Unsqueeze", "Squeeze", makes="Reshape Shape Slice Concat?", cost=4)
def unit_axes_by_shape(op: Builder, node: Node) -> Any:
    """A Reshape to the measured shape with ones put in or taken out, at any rank."""
    x, named = node.inputs[0], np.ravel(setting(node, "axes", [])).tolist()
    require(x.proved_shape is None, "")
    require(named and node.graph.opset >= sizes.FIRST_ALLOWZERO, f"{x.name!r} has no proved rank")
    shape, is_added = op.Shape(x), node.op_type == "Unsqueeze"
    require(min(named) >= 0 or max(named) < 0, "its axes count from both ends of an unknown rank")
    # Each axis is counted in the longer shape, so those nearest their end go in first and out last.
    for axis in sorted(named, key=abs, reverse=not is_added):
        stop = axis + (is_added and axis < 0)
        resume = stop + (not is_added)
        head = shape if axis == -1 and is_added else op.Slice(shape, [0], [stop])
        tail = [] if axis == -1 else [op.Slice(shape, [resume], [2**31])]
        shape = op.Concat(head, *[np.ones(1, np.int64)] * is_added, *tail, axis=0)
    return op.Reshape(x, shape, allowzero=1)


def _flatten_axis(node: Node) -> int:
    axis: int = setting(node, "axis")
    return axis + rank_of(node.inputs[0]) if axis < 0 else axis


@lowering("Flatten", makes=f"Reshape {MEASURING}", cost=1)
def flatten_by_shape(op: Builder, node: Node) -> Any:
    """A Reshape to the two products of the measured sizes."""
    x, axis = node.inputs[0], _flatten_axis(node)
    own = sizes.lengths(op, x)
    require(node.graph.opset >= sizes.FIRST_ALLOWZERO, "several of its sizes are free")
    target = sizes.listing(op, [sizes.product(own[:axis]), sizes.product(own[axis:])])
    return op.Reshape(x, target, allowzero=1)


@lowering("Flatten", makes="Reshape Transpose?", holds="no free size is 0")
def flatten_in_two_steps(op: Builder, node: Node) -> Any:
    """The last axes joined and then the first, with nothing measured."""
    x, axis = node.inputs[0], _flatten_axis(node)
    sizes.require_elements(x)
    if axis <= 1:
        return op.Reshape(x, [1 - axis, -1])
    rows = sizes.transposed(op, op.Reshape(x, [0] * axis + [-1]), [axis, *range(axis)])
    return op.Transpose(op.Reshape(rows, [0, -1]), perm=[1, 0])


@lowering("Reshape", makes="Reshape")
def reshape_to_numbers(op: Builder, node: Node) -> Any:
    """A constant target without `allowzero`, and with a 0 or a -1 only for a free size."""
    shape = shape_of(node.output)
    free = [size for size in shape if not isinstance(size, int) or not size]
    if len(free) == 1:
        return op.Reshape(node.inputs[0], [-1 if size in free else size for size in shape])
    return op.Reshape(node.inputs[0], _exact_target(node))


@lowering("Reshape", makes=f"Reshape {MEASURING}", cost=2)
def reshape_without_copies(op: Builder, node: Node) -> Any:
    """Each 0 in the target replaced by the size that it copies."""
    x, target = node.inputs[0], value_of(node.inputs[1]).tolist()
    require(0 in target and not setting(node, "allowzero"), "")
    stated = [size or sizes.length(op, x, axis) for axis, size in enumerate(target)]
    return op.Reshape(x, sizes.listing(op, stated))


@lowering("Reshape", makes="Reshape", holds="the tensor is not empty")
def reshape_without_allowzero(op: Builder, node: Node) -> Any:
    """The same target without `allowzero`."""
    x, target = node.inputs
    require(setting(node, "allowzero"), "")
    if 0 in (*(inference.proved(target).values or ()), *(x.proved_shape or ())):
        raise DeclinedError("it has a size of 0")
    return op.Reshape(x, target)


def _order(node: Node) -> list[int]:
    return list(setting(node, "perm") or range(rank_of(node.inputs[0]))[::-1])


@lowering("Transpose", makes=RESHAPING, cost=3)
def transpose_as_reshape(op: Builder, node: Node) -> Any:
    """A Reshape, where only axes of size 1 change places."""
    x, order = node.inputs[0], _order(node)
    long = [axis for axis in order if shape_of(x)[axis] != 1]
    require(long == sorted(long), "it changes the order of the elements")
    own = sizes.lengths(op, x)
    return sizes.reshaped(op, x, [own[axis] for axis in order])


@lowering("Transpose", makes="Gather Reshape?", cost=30)
def transpose_as_gather(op: Builder, node: Node) -> Any:
    """A Gather from the elements in one row."""
    x, shape = node.inputs[0], static_shape(node.inputs[0])
    afford(size=8 * math.prod(shape))
    places = np.arange(math.prod(shape), dtype=np.int64).reshape(shape).transpose(_order(node))
    return op.Gather(sizes.reshaped(op, x, [places.size]), places)
