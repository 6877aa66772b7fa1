"""Breaking up a node that merging does not bring within the bound, into nodes that it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import scopes
from graphedit.ops import facts
from graphedit.ops.axes import positions
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import Sizes
from graphedit.passes.layout.rank import plans, transposes
from graphedit.passes.layout.rank.building import RankMaker
from graphedit.passes.layout.rank.merging import Group, Merger, Side
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import product_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor

Results = Sequence["Tensor | None"]
BY_COORDINATES = ("GatherND", "ScatterND")
_TOO_MANY = "too few of its axes can merge"
# To weigh a free size against fixed ones.
_LIKELY_SIZE = 64


def _halves(axes: Sequence[int]) -> list[Sequence[int]]:
    require(len(axes) > 1, _TOO_MANY)
    return [axes[: len(axes) // 2], axes[len(axes) // 2 :]]


def _slice(maker: RankMaker, node: Node, merger: Merger) -> Results:
    x, named = node.inputs[0], plans.cuts(node)
    if named is None:
        raise DeclinedError("its bounds are computed")
    for half in _halves(sorted(merger.axes.worked_on)):
        x = plans.sliced(maker, x, {axis: named[axis] for axis in half}).output
    return [x]


def _pad(maker: RankMaker, node: Node, merger: Merger) -> Results:
    x, pads, rank = node.inputs[0], plans.paddings(node), len(merger.data.sizes)
    for half in _halves(sorted(merger.axes.worked_on)):
        own = [pad if place % rank in half else 0 for place, pad in enumerate(pads)]
        x = maker.like(node, [x, *node.inputs[1:3]], {"pads": own}).output
    return [x]


def _tile(maker: RankMaker, node: Node, merger: Merger) -> Results:
    x, repeats = node.inputs[0], plans.listed(node, "repeats", 1) or []
    for half in _halves(sorted(merger.axes.worked_on)):
        x = maker.op.Tile(x, [count if axis in half else 1 for axis, count in enumerate(repeats)])
    return [x]


def _stretched(maker: RankMaker, x: Tensor, full: Side, axes: Sequence[int], last: int) -> Tensor:
    """`last` is how many axes it has after those of `full`."""
    shape = tuple(size if label in axes else 1 for label, size in full.sizes.items())
    first = min(map(list(full.sizes).index, axes))
    stretched: Tensor = maker.op.Expand(x, maker.shape(shape[first:] + (1,) * last))
    return stretched


def _lacking(side: Side, full: Side, axes: Sequence[int]) -> list[int]:
    return [axis for axis in axes if side.sizes.get(axis, 1) != full.sizes[axis]]


def _expand(maker: RankMaker, node: Node, merger: Merger) -> Results:
    x, full = node.inputs[0], merger.result
    for half in _halves(_lacking(merger.data, full, list(full.sizes))):
        x = _stretched(maker, x, full, half, 0)
    return [maker.reshaped(x, tuple(full.sizes.values()))]


def _reduction(maker: RankMaker, node: Node, merger: Merger) -> Results:
    """Its axes are moved to the end, where they merge."""
    worked_on, own = merger.axes.worked_on, list(merger.data.sizes)
    order = sorted(own, key=worked_on.__contains__)
    require(order != own, _TOO_MANY)
    x, axes = maker.op.Transpose(node.inputs[0], perm=order), own[-len(worked_on) :]
    reduced = maker.like(node, [x, *node.inputs[1:]], {"axes": axes}).output
    return [maker.reshaped(reduced, tracing.sizes_of(node.output))]


def _broadcast(maker: RankMaker, node: Node, merger: Merger) -> Results:
    """The operands are expanded until two more axes merge, where that copies least."""
    is_product = scopes.is_op(node, *plans.PRODUCTS)
    operands = {index: side for index, side in enumerate(merger.inputs) if side is not None}
    is_aligned = merger.axes.broadcasts and not merger.axes.worked_on and merger.axes.follow
    require(
        is_aligned or (is_product and all(len(s.sizes) > 1 for s in operands.values())), _TOO_MANY
    )
    last = 2 * is_product
    full = Side(dict(list(merger.result.sizes.items())[: -last or None]))

    def lacking(axes: Group) -> dict[int, list[int]]:
        varying = (i for i, side in operands.items() if side.size(axes) != 1)
        return {i: missing for i in varying if (missing := _lacking(operands[i], full, axes))}

    def copied(axes: Group) -> int:
        each = (
            (*operands[index].sizes.values(), *map(full.sizes.__getitem__, missing))
            for index, missing in lacking(axes).items()
        )
        return sum(math.prod(n if isinstance(n, int) else _LIKELY_SIZE for n in s) for s in each)

    grouping = merger.coarsest()
    groups = [group for group in full.groups(grouping) if set(group) <= set(full.sizes)]
    options = [first + second for first, second in pairwise(groups) if lacking(first + second)]
    require(options, _TOO_MANY)
    inputs = list(node.inputs)
    for index, missing in lacking(min(options, key=copied)).items():
        inputs[index] = _stretched(maker, inputs[index], full, missing, last)
    return maker.like(node, inputs).outputs


def _einsum(maker: RankMaker, node: Node, merger: Merger) -> Results:
    """One that only reorders is a Transpose."""
    require(len(node.inputs) == 1 and not merger.axes.worked_on, _TOO_MANY)
    order = positions(merger.result.sizes, tuple(merger.data.sizes))
    return [maker.op.Transpose(node.inputs[0], perm=order)]


def _rows(maker: RankMaker, indices: Tensor, sizes: Sizes) -> Tensor:
    """A column with one number for each list of coordinates among these sizes."""
    shape = product_of(tracing.sizes_of(indices)[:-1]), len(sizes)
    strides = tuple(product_of(sizes[axis + 1 :]) for axis in range(len(sizes)))
    if indices.is_constant and (numbers := facts.integers(sizes)):
        rows = indices.value.reshape(-1, len(sizes)) % numbers @ np.array(strides)[:, None]
        return maker.array(rows, f"{indices.name}_rows")
    places = maker.op.Mod(maker.reshaped(indices, shape), maker.shape(sizes))
    total: Tensor = maker.op.ReduceSum(places * maker.shape(strides), axes=[1], keepdims=1)
    return total


def by_rows(maker: RankMaker, node: Node) -> Results:
    """A GatherND or a ScatterND on a matrix, with one coordinate for those that it had."""
    require(not node.attrs.get("batch_dims") and maker.bound > 1, plans.NEEDS_ITS_AXES)
    x, indices, *updates = tracing.operands(node)
    sizes, (*outer, depth) = tracing.sizes_of(x), tracing.sizes_of(indices)
    if not isinstance(depth, int):
        raise DeclinedError("the number of its coordinates is not fixed")
    width = (product_of(sizes[depth:]),) * (depth < len(sizes))
    inputs = [
        maker.reshaped(x, (product_of(sizes[:depth]), *width)),
        _rows(maker, indices, sizes[:depth]),
        *(maker.reshaped(each, (product_of(outer), *width)) for each in updates),
    ]
    return [maker.reshaped(maker.like(node, inputs).output, tracing.sizes_of(node.output))]


_STEPS: dict[str, Callable[[RankMaker, Node, Merger], Results]] = {
    "Einsum": _einsum,
    "Expand": _expand,
    "Pad": _pad,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": transposes.in_steps,
}


def break_up(node: Node, bound: int) -> None:
    """Replace it by nodes that are nearer to the bound, or decline."""
    with replacing(node) as replacement:
        maker = RankMaker(node.graph, bound, [node])
        maker.see(*tracing.operands(node))
        maker.passed.append(node)
        if tracing.is_op(node, *BY_COORDINATES):
            results = by_rows(maker, node)
        else:
            merger = plans.merger_of(node)
            require(not node.domain, _TOO_MANY)
            steps = _reduction if plans.is_reduction(node) else _STEPS.get(node.op_type, _broadcast)
            results = steps(maker, node, merger)
        replacement.finish(results)
