"""Expand and Tile."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.casting import cast, computable
from graphedit.targets.lowerings.movement.cutting import joined
from graphedit.targets.lowerings.movement.sizes import MEASURING, RESHAPING, Length
from graphedit.targets.lowerings.operands import afford, rank_of, shape_of, size_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_MOST_ONES = 4096
_MOST_COPIES = 8


def _stretches(op: Builder, node: Node) -> list[Length]:
    """How often Expand repeats each axis of its result."""
    x, target = node.inputs[0], sizes.entries(op, node.inputs[1])
    rank = max(rank_of(x), len(target))
    own = [1] * (rank - rank_of(x)) + list(inference.proved(x).dims or ())
    after = inference.proved(node.output).dims or [None] * rank
    counts: list[Length] = []
    for axis, wanted in enumerate([1] * (rank - len(target)) + target):
        if own[axis] == 1:
            counts.append(wanted)
        elif isinstance(own[axis], int) or (own[axis] is not None and own[axis] == after[axis]):
            counts.append(1)
        else:
            counts.append(op.Where(op.Equal(sizes.length(op, x, axis - rank), 1), wanted, 1))
    return counts


def _is_once(count: Length) -> bool:
    return sizes.is_fixed(count) and count == 1


@lowering("Expand", makes="Mul Cast?")
def expand_as_product(op: Builder, node: Node) -> Any:
    """A product with constant ones."""
    x, counts = node.inputs[0], _stretches(op, node)
    require(sizes.is_fixed(*counts), "it expands to a size that is not fixed")
    shapes = [counts]
    if math.prod(counts) > _MOST_ONES:  # One axis at a time takes small constants.
        rows = np.diag(np.array(counts) - 1) + 1
        shapes = [row.tolist() for row in rows if row.prod() != 1]
    result = computable(op, x)
    afford(size=result.dtype.itemsize * sum(map(math.prod, shapes)))
    for shape in shapes:
        result = result * np.ones(shape, result.dtype)
    return cast(op, result, x.dtype)


@lowering("Expand", makes="Mul ConstantOfShape? Cast?", cost=3)
def expand_by_ones(op: Builder, node: Node) -> Any:
    """A product with ones of the computed shape."""
    x, shape = node.inputs
    require(not shape.is_constant, "")
    wide = computable(op, x)
    return cast(op, wide * op.ConstantOfShape(shape, value=np.ones(1, wide.dtype)), x.dtype)


@lowering("Expand", makes=f"Tile? Unsqueeze? Equal? Where? Cast? {MEASURING}")
def expand_as_tile(op: Builder, node: Node) -> Any:
    """A Tile of the axes of size 1."""
    x, counts = node.inputs[0], _stretches(op, node)
    x = sizes.unsqueezed(op, x, range(len(counts) - rank_of(x)))
    return x if all(map(_is_once, counts)) else op.Tile(x, sizes.listing(op, counts))


def _repeats(op: Builder, node: Node) -> dict[int, Length]:
    x, given = node.inputs
    counts = (sizes.entry(op, given, axis) for axis in range(rank_of(x)))
    return {axis: count for axis, count in enumerate(counts) if not _is_once(count)}


def _fixed_repeats(op: Builder, node: Node) -> dict[int, int]:
    repeats = _repeats(op, node)
    require(sizes.is_fixed(*repeats.values()), "its 'repeats' is not constant")
    require(all(count > 0 for count in repeats.values()), "it repeats an axis 0 times")
    return repeats


def _copies(op: Builder, x: Tensor, count: int, axis: int) -> Any:
    if count <= _MOST_COPIES:
        return joined(op, [x] * count, axis)
    many, rest = divmod(count, _MOST_COPIES // 2)
    return joined(op, [_copies(op, x, many, axis)] * (_MOST_COPIES // 2) + [x] * rest, axis)


@lowering("Tile", makes="Concat", cost=1)
def tile_as_concat(op: Builder, node: Node) -> Any:
    """Copies joined, and for many copies those again."""
    x = node.inputs[0]
    for axis, count in _fixed_repeats(op, node).items():
        x = _copies(op, x, count, axis)
    return x


@lowering("Tile", makes="Gather", cost=2)
def tile_as_gather(op: Builder, node: Node) -> Any:
    """A Gather of recurring indices on each axis."""
    x = node.inputs[0]
    for axis, count in _fixed_repeats(op, node).items():
        size = size_of(x, axis)
        x = op.Gather(x, sizes.positions(op, size * count) % max(size, 1), axis=axis)
    return x


@lowering("Tile", makes=f"Expand Unsqueeze? {RESHAPING}")
def tile_as_expand(op: Builder, node: Node) -> Any:
    """For each axis, a new one before it that is expanded and joined with it."""
    x = node.inputs[0]
    for axis, count in _repeats(op, node).items():
        own, ones = sizes.lengths(op, x), [1] * (rank_of(x) - axis)
        if shape_of(x)[axis] == 1:
            x = op.Expand(x, sizes.listing(op, [count, *ones[1:]]))
            continue
        copies = op.Expand(op.Unsqueeze(x, axes=[axis]), sizes.listing(op, [count, *ones]))
        own[axis] = sizes.product([count, own[axis]])
        x = sizes.reshaped(op, copies, own)
    return x
