"""Lookups that take each element in its order, as exporters write `mask[rows, columns]`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.infer import inference
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.chains.reshapes import rebuild, reshaping
from graphedit.passes.fusions.shaping import padded
from graphedit.passes.fusions.tracing import RESHAPES, Sizes, maker
from graphedit.passes.steps import at
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import Size, at_most, product_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_DEEPEST = 8


def _strides(indices: Tensor, depth: int = _DEEPEST) -> Sizes:
    """How much an index grows with a step along each axis. The first index must be 0."""
    if indices.is_constant:
        value = indices.value
        require(np.array_equal(value.ravel(), np.arange(value.size)), "it takes another order")
        return tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
    node = maker(indices, "Range", "Add", "Mul", "Expand", *RESHAPES) if depth else None
    if node is None:
        raise DeclinedError("its indices are no grid")
    own, source = known.sizes(indices), node.inputs[0]
    if node.op_type == "Range":
        require(known.counts_up(indices, known.size_along(indices, 0)), "it does not count from 0")
        return (1,)
    if node.op_type in RESHAPES:
        before = known.sizes(source)
        require([n for n in before if n != 1] == [n for n in own if n != 1], "it regroups axes")
        steps = (s for s, n in zip(_strides(source, depth - 1), before, strict=True) if n != 1)
        return tuple(0 if size == 1 else next(steps) for size in own)
    factor: Size = 1
    terms = node.inputs if node.op_type == "Add" else [source]
    if node.op_type == "Mul":
        single, *terms = sorted(node.inputs, key=known.count)
        (factor, *more) = inference.proved(single).values or (None,)
        require(isinstance(factor, Size) and not more, "its factor is not known")
        require(at_most(0, factor), "a negative index counts from the end")
    total: list[Size] = [0] * len(own)
    for term in terms:
        steps_and_sizes = (
            padded(each, len(own)) for each in (_strides(term, depth - 1), known.sizes(term))
        )
        for axis, (step, size) in enumerate(zip(*steps_and_sizes, strict=True)):
            # A free size that is not the result's may be 1 in one run and not in the next.
            require(size in (1, own[axis]) or step == 0, "it may or may not broadcast")
            total[axis] += 0 if size == 1 else step * factor
    return tuple(total)


def _coordinates(node: Node) -> list[tuple[Sizes, Sizes]]:
    """For each axis that it indexes, the sizes of the grid of indices, and its strides."""
    indices = node.inputs[1]
    if node.op_type == "Gather":
        require(known.axis_of(node.inputs[0], node.argument("axis")) == 0, "another axis")
        return [(known.sizes(indices), _strides(indices))]
    concat, grid = maker(indices, "Concat"), known.sizes(indices)[:-1]
    if concat is None or node.argument("batch_dims"):
        raise DeclinedError("its indices are no grid")
    require(all(known.sizes(part) == (*grid, 1) for part in concat.inputs), "they are joined")
    require(known.axis_of(indices, concat.argument("axis")) == len(grid), "they are joined")
    return [(grid, _strides(part)[:-1]) for part in concat.inputs]


@at("Gather", "GatherND")
def lookup_of_everything(node: Node) -> None:
    source, indices = node.inputs
    # At fixed sizes, the grid has been folded.
    is_folded = node.op_type == "Gather" and indices.is_constant and len(known.sizes(indices)) > 1
    if not (is_folded or maker(indices, "Add", "Concat", *RESHAPES)) or not known.is_plain(node):
        return
    old, new = known.sizes(source), known.sizes(node.output)
    if product_of(old) != product_of(new):
        return
    coordinates = _coordinates(node)
    grid, indexed = coordinates[0][0], old[: len(coordinates)]
    for axis, size in enumerate(grid):
        step = sum(
            own[axis] * product_of(indexed[i + 1 :]) for i, (_, own) in enumerate(coordinates)
        )
        require(size == 1 or step == product_of(grid[axis + 1 :]), "it takes another order")
    while (moves := reshaping(known.sizes(source), new, source)) is None:
        if (earlier := known.link(node, source, *RESHAPES)) is None:
            return
        source = earlier.inputs[0]
    rebuild(node, source, moves)
