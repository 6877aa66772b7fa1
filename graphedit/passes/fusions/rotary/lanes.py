"""Following each element of the last axes through nodes that move, negate, multiply and add it.

A *lane* is one position along a tensor's last axes, its *tail*, at all positions along the others.
Lanes are numbered from 1, and negative numbers stand for their negatives. A tensor is described by
an array in the shape of its tail, so NumPy can do to that what a node does to the tensor.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants
from graphedit.ops import Trait, facts
from graphedit.passes.fusions import tracing, views
from graphedit.passes.fusions.tracing import RESHAPES, operands, whole_numbers
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import product_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.fusions.tracing import Sizes

# After the tail, an array has an axis for the terms of a sum and one for each term's factors.
Array = Any
_MOVERS = ("Slice", "Split", "Gather", "Concat", "Transpose", "Expand", "Tile", *RESHAPES)
_MOST_LANES, _MOST_STEPS = 4096, 400


class Seen(NamedTuple):
    """A tensor on the way, with its lanes in a row."""

    tensor: Tensor
    tail: int
    lanes: Array

    @property
    def lead(self) -> Sizes:
        sizes = tracing.sizes_of(self.tensor)
        return sizes[: len(sizes) - self.tail]


def _tail(tensor: Tensor, rank: int) -> list[int] | None:
    sizes = tracing.known_sizes(tensor)
    if sizes is None or not 0 <= rank <= len(sizes):
        return None
    tail = facts.integers(sizes[len(sizes) - rank :])
    return tail if tail is not None and math.prod(tail) <= _MOST_LANES else None


def _tail_before_padding(source: Tensor, sizes: Sizes, lead: int) -> int:
    """The rank of its tail, if a Reshape to `sizes` also puts axes of 1 in front. Else 0."""
    own = tracing.known_sizes(source) or ()
    for added in range(1, lead + 1) if own[:lead] != sizes[:lead] else ():
        rank = len(own) - (lead - added)
        is_padded = (1,) * added + own[: lead - added] == sizes[:lead]
        if is_padded and math.prod(_tail(source, rank) or [0]) == product_of(sizes[lead:]):
            return rank
    return 0


def _slices(node: Node, rank: int) -> dict[int, slice] | None:
    starts, ends = (whole_numbers(node.argument(name)) for name in ("starts", "ends"))
    count = len(starts or ())
    axes = whole_numbers(node.argument("axes", list(range(count))))
    steps = whole_numbers(node.argument("steps", [1] * count))
    if not (starts and ends and axes and steps) or {len(ends), len(axes), len(steps)} != {count}:
        return None
    return {
        axis % rank: slice(*rest) for axis, *rest in zip(axes, starts, ends, steps, strict=True)
    }


def _movement(node: Node, tensor: Tensor, lead: int) -> Callable[..., Array] | None:
    """What the node does to its inputs' arrays, if it leaves the first `lead` axes alone."""
    sizes, rank = tracing.sizes_of(tensor), len(tracing.sizes_of(operands(node)[0]))
    tail, op_type = facts.integers(sizes[lead:]) or [], node.op_type
    if op_type in RESHAPES:
        is_whole = product_of(tracing.sizes_of(operands(node)[0])[lead:]) == math.prod(tail)
        return (lambda own: own.reshape(*tail, *own.shape[-2:])) if is_whole else None
    if op_type in ("Expand", "Tile") and rank == len(sizes):
        return lambda own: np.tile(own, [*np.floor_divide(tail, own.shape[:-2]), 1, 1])
    if op_type == "Transpose":
        order = views.permutation(node, rank)
        if order and order[:lead] == list(range(lead)):
            return lambda own: own.transpose(*(axis - lead for axis in order[lead:]), -2, -1)
    if op_type == "Slice":
        cuts = _slices(node, rank)
        if cuts and min(cuts) >= lead:
            return lambda own: own[tuple(cuts.get(i, slice(None)) for i in range(lead, rank))]
    if op_type not in ("Concat", "Split", "Gather") or not rank:
        return None
    if (axis := node.argument("axis", 0) % rank - lead) < 0:
        return None
    if op_type == "Concat":
        return lambda *parts: np.concatenate(parts, axis)
    if op_type == "Gather":
        indices = whole_numbers(node.inputs[1])
        shape = facts.integers(inference.proved(operands(node)[1]).dims) or []
        count = tracing.sizes_of(operands(node)[0])[lead + axis]
        if indices and isinstance(count, int) and all(-count <= i < count for i in indices):
            return lambda own: own.take(np.reshape(indices, shape), axis)
        return None
    earlier = [t and _tail(t, rank - lead) for t in node.outputs[: node.outputs.index(tensor)]]
    if not all(earlier):
        return None
    start = sum(part[axis] for part in earlier if part)
    return lambda own: own.take(start + np.arange(tail[axis]), axis)


class Lanes:
    """Lasts for a pass, so that a table which all layers share is looked at once."""

    def __init__(self) -> None:
        # The tensors at which following ended, and the number of each one's first lane.
        self._leaves: dict[tuple[Tensor, int], Seen] = {}
        self._firsts, self._in_order, self._next = list[int](), list[Seen](), 1
        self._twins: dict[tuple[Tensor, int], Array] = {}
        self.seen: list[Seen] = []
        self._allowance = _MOST_STEPS

    def start(self) -> None:
        self.seen, self._allowance = [], _MOST_STEPS

    def _follow(self, tensor: Tensor, tail: int, end: Callable[[Tensor, int], Array]) -> Array:
        self._allowance -= 1
        require(self._allowance > 0, "too many nodes move its elements")
        if (shape := _tail(tensor, tail)) is None:
            raise DeclinedError(f"the last sizes of {tensor.name!r} are not proved, or too large")
        found = self._through_producer(tensor, tail, end)
        if found is None or list(found.shape[:-2]) != shape:
            found = end(tensor, tail)
        if found.shape[-2:] == (1, 1):
            self.seen.append(Seen(tensor, tail, found.ravel()))
        return found

    def _through_producer(self, tensor: Tensor, tail: int, end: Callable[..., Array]) -> Array:
        source, sign = tracing.copied(tensor) or tracing.widened(tensor), 1.0
        if source is None and (multiple := tracing.scaled(tensor)) and multiple[1] == -1:
            source, sign = multiple
        if source is not None and _tail(source, tail) is not None:
            found = self._follow(source, tail, end).copy()
            found[..., 0] *= int(sign)
            return found
        if (node := tracing.maker(tensor, *_MOVERS)) is None:
            return None
        sizes = tracing.sizes_of(tensor)
        lead, sources = len(sizes) - tail, operands(node)[: None if node.op_type == "Concat" else 1]
        if node.op_type in RESHAPES and (own := _tail_before_padding(sources[0], sizes, lead)):
            found = self._follow(sources[0], own, end)
            return found.reshape(*sizes[lead:], *found.shape[-2:])
        tails = [len(tracing.known_sizes(source) or ()) - lead for source in sources]
        for source, own in zip(sources, tails, strict=True):
            if _tail(source, own) is None or tracing.sizes_of(source)[:lead] != sizes[:lead]:
                return None
        move = _movement(node, tensor, lead)
        return move and move(*map(self._follow, sources, tails, [end] * len(sources)))

    def _leaf(self, tensor: Tensor, tail: int) -> Array:
        shape = _tail(tensor, tail) or []
        if (tensor, tail) not in self._leaves:
            leaf = Seen(tensor, tail, self._next + np.arange(math.prod(shape)))
            self._leaves[tensor, tail] = leaf
            self._firsts.append(self._next)
            self._in_order.append(leaf)
            self._next += len(leaf.lanes)
        return self._leaves[tensor, tail].lanes.reshape(*shape, 1, 1)

    def leaf_of(self, lane: int) -> Seen:
        return self._in_order[bisect_right(self._firsts, abs(lane)) - 1]

    def moved(self, tensor: Tensor, tail: int) -> Array:
        """The lanes of earlier tensors that it is made of."""
        return self._follow(tensor, tail, self._leaf)

    def _product(self, tensor: Tensor, tail: int) -> Array:
        if (node := tracing.maker(tensor, "Mul")) is None:
            raise DeclinedError(f"{tensor.name!r} is no product")
        factors = np.broadcast_arrays(*(self.moved(factor, tail) for factor in operands(node)))
        return np.concatenate(factors, -1)

    def _sum(self, tensor: Tensor, tail: int) -> Array:
        if (node := tracing.maker(tensor, "Add", "Sub")) is None:
            raise DeclinedError(f"{tensor.name!r} is no sum")
        first, second = (self._follow(term, tail, self._product) for term in operands(node))
        second = second * [-1, 1] if node.op_type == "Sub" else second
        return np.concatenate(np.broadcast_arrays(first, second), -2)

    def sums(self, tensor: Tensor) -> Array:
        """For each position along the last axis, the lanes of `a*b + c*d` as `[[a, b], [c, d]]`."""
        return self._follow(tensor, 1, self._sum)

    def canonical(self, lanes: Array, depth: int = 16) -> Array:
        """One number for all the lanes of a leaf that are proved to hold the same values."""
        found = np.zeros_like(lanes)
        while not found.all():
            leaf = self.leaf_of(lanes[found == 0][0])
            if (key := (leaf.tensor, leaf.tail)) not in self._twins:
                self._twins[key] = self._first_twins(leaf, depth)
            own = np.isin(np.abs(lanes), leaf.lanes)
            found[own] = self._twins[key][np.abs(lanes[own]) - leaf.lanes[0]] * np.sign(lanes[own])
        return found

    def _first_twins(self, leaf: Seen, depth: int) -> Array:
        """For each of its lanes, the first that is equal to it or to its negative."""
        count, signs = len(leaf.lanes), np.ones_like(leaf.lanes)
        if leaf.tensor.is_constant:
            columns = leaf.tensor.value.reshape(-1, count).T.astype(np.float64)
            signs = np.where(columns[np.arange(count), (columns != 0).argmax(1)] < 0, -1, 1)
            keys = columns * signs[:, None] + 0.0  # Adding 0 makes one number of 0 and -0.
        else:
            sources = _lane_by_lane(leaf.tensor) if depth and leaf.tail == 1 else []
            parts = [self.canonical(self.moved(t, 1).ravel(), depth - 1) for t in sources]
            if parts and tracing.maker(leaf.tensor, *_MOVERS):
                signs = np.sign(parts[0])
            keys = np.stack(parts or [leaf.lanes], 1) * signs[:, None]
        firsts: dict[bytes, int] = {}
        rows = zip(keys, leaf.lanes * signs, strict=True)
        return np.array([firsts.setdefault(key.tobytes(), lane) for key, lane in rows]) * signs


def _lane_by_lane(tensor: Tensor) -> list[Tensor]:
    """The inputs that vary along the last axis, if its producer treats lanes alike and apart."""
    node = tensor.producer
    if node is None or not tracing.is_op(node, node.op_type) or node.is_random:
        return []
    entry, given, width = constants.entry_of(node), operands(node), tracing.sizes_of(tensor)[-1]
    lasts = [(tracing.known_sizes(t) or (1,))[-1] for t in given]
    if any(tracing.known_sizes(t) is None for t in given):
        return []
    if entry.has(Trait.ELEMENTWISE):
        return [t for t, last in zip(given, lasts, strict=True) if last == width]
    if node.op_type in (*RESHAPES, "Expand", "Tile"):
        return given[:1] if lasts[0] == width else []
    axes = inference.axes(node) if node.op_type in _MOVERS else None
    if axes is None or (label := axes.outputs[0][-1]) in axes.worked_on:
        return []
    data = given if node.op_type == "Concat" else given[:1]
    is_last = all(own and own[-1] == label for own in axes.inputs[: len(data)])
    return (
        data
        if is_last and not any(label in (own or ()) for own in axes.inputs[len(data) :])
        else []
    )
