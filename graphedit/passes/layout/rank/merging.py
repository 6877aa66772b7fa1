"""The ways to merge a node's neighbouring axes, and to leave out those of size 1."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from itertools import chain, combinations, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from graphedit.ops.axes import Axes, Labels
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import Sizes
from graphedit.symbolic import Size, product_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# The labels of the axes that become one. The first stands for them all.
Group = tuple[int, ...]
# Whether two axes may become one, given for each if the operator works on it.
Joins = Callable[[bool, bool], bool]
# For each label that is kept, its group.
Grouping = dict[int, Group]

_MOST_GROUPINGS = 64


class Side(NamedTuple):
    """One tensor of a node: its size for each label, in the order of its axes."""

    sizes: dict[int, Size]

    def groups(self, grouping: Grouping) -> list[Group]:
        return list(dict.fromkeys(grouping[label] for label in self.sizes if label in grouping))

    def labels(self, grouping: Grouping) -> Labels:
        return tuple(group[0] for group in self.groups(grouping))

    def size(self, group: Group) -> Size:
        return product_of(self.sizes.get(label, 1) for label in group)

    def shape(self, grouping: Grouping) -> Sizes:
        return tuple(map(self.size, self.groups(grouping)))


def _side(tensor: Tensor | None, labels: Labels | None) -> Side | None:
    if tensor is None or labels is None:
        return None
    return Side(dict(zip(labels, tracing.sizes_of(tensor), strict=True)))


class Merger:
    """`pinned` are the labels that stay as they are, even at size 1."""

    def __init__(self, node: Node, axes: Axes, joins: Joins, pinned: Collection[int] = ()) -> None:
        self.axes, self._joins, self._pinned = axes, joins, pinned
        labelled = dict(enumerate(axes.inputs))
        self.inputs = [_side(t, labelled.get(index)) for index, t in enumerate(node.inputs)]
        self.outputs = list(map(_side, node.outputs, axes.outputs))
        self.sides = [side for side in (*self.outputs, *self.inputs) if side is not None]
        self.result = Side(self.sides[0].sizes)
        self.data = next(filter(None, self.inputs), self.result)
        self._labels = list(dict.fromkeys(label for side in self.sides for label in side.sizes))
        self._units = [
            label
            for label in self._labels
            if label not in axes.worked_on and all(s.sizes.get(label, 1) == 1 for s in self.sides)
            if label not in pinned
        ]

    def _full(self, label: int) -> Size:
        """What it broadcasts to."""
        return next((n for side in self.sides if (n := side.sizes.get(label, 1)) != 1), 1)

    def _can_merge(self, first: int, second: int, orders: list[list[int]]) -> bool:
        worked_on, stretches = self.axes.worked_on, self.axes.broadcasts
        if first in self._pinned or second in self._pinned:
            return False
        if not self._joins(first in worked_on, second in worked_on):
            return False
        for side, order in zip(self.sides, orders, strict=True):
            sizes = side.sizes.get(first), side.sizes.get(second)
            if sizes == (None, None):
                continue
            if None in sizes:  # What broadcasts may begin at the second.
                if not (stretches and sizes == (None, 1) and order[0] == second):
                    return False
                continue
            is_uniform = sizes in ((1, 1), (self._full(first), self._full(second)))
            if order.index(second) != order.index(first) + 1 or (stretches and not is_uniform):
                return False
        return True

    def _pairs(self) -> list[tuple[int, int]]:
        """The neighbours that can merge once all that have size 1 are left out."""
        orders = [[a for a in side.sizes if a not in self._units] for side in self.sides]
        found = dict.fromkeys(pair for order in orders for pair in pairwise(order))
        return [pair for pair in found if self._can_merge(*pair, orders)]

    def _grouping(self, pairs: list[tuple[int, int]], units: Collection[int]) -> Grouping | None:
        """With these pairs merged, and these axes of size 1 kept. None if one lies in a pair."""
        after, grouping = dict(pairs), Grouping()
        for label in self._labels:
            if label not in after.values() and (label in units or label not in self._units):
                group = [label]
                while group[-1] in after:
                    group.append(after[group[-1]])
                grouping |= dict.fromkeys(group, tuple(group))
        for side in self.sides if units else ():
            groups = [grouping[label] for label in side.sizes if label in grouping]
            if sum(a != b for a, b in pairwise(groups)) >= max(len(set(groups)), 1):
                return None
        return grouping

    def coarsest(self) -> Grouping:
        return self._grouping(self._pairs(), ()) or {}

    def rank(self, grouping: Grouping) -> int:
        return max(len(side.groups(grouping)) for side in self.sides)

    def groupings(self, bound: int) -> Iterator[Grouping]:
        """Those that leave no tensor more axes than the bound."""
        pairs, spare = self._pairs(), bound - self.rank(self.coarsest())
        extras = [*self._units, *pairs]
        choices = chain.from_iterable(combinations(extras, count) for count in range(spare + 1))
        for kept in islice(choices, _MOST_GROUPINGS):
            merged = [pair for pair in pairs if pair not in kept]
            if grouping := self._grouping(merged, [a for a in self._units if a in kept]):
                yield grouping
