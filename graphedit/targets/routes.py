"""Which lowerings to try, cheapest first. This plans over operator types, before any edit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial

from graphedit.targets import lowerings
from graphedit.targets.lowerings.registry import Lowering

# In nodes. An exact route is worth many, and one that holds everywhere some.
_APPROXIMATE, _RANGE_BOUND = 1000.0, 40.0
# What an operator counts that may not be built at all.
_SOMETIMES, _MOST_IF_SOMETIMES = 0.4, 60.0


@cache
def _known(approximate: bool) -> dict[str, list[Lowering]]:
    return {
        operator: [each for each in found if approximate or not each.error]
        for operator, found in lowerings.by_operator().items()
    }


@cache
def _named() -> frozenset[str]:
    every = (each for found in _known(True).values() for each in found)
    return frozenset(n for each in every for n in (*each.operators, *each.always, *each.sometimes))


def _cost(available: frozenset[str], costs: Mapping[str, float], lowering: Lowering) -> float:
    if not available.issuperset(lowering.direct):
        return math.inf
    penalty = _APPROXIMATE * bool(lowering.error) + _RANGE_BOUND * bool(lowering.holds)
    maybe = sum(min(costs[name], _MOST_IF_SOMETIMES) for name in lowering.sometimes)
    return penalty + lowering.cost + sum(costs[n] for n in lowering.always) + _SOMETIMES * maybe


@lru_cache(maxsize=64)
def _costs(available: frozenset[str], approximate: bool) -> Mapping[str, float]:
    """For each operator, about how many nodes its cheapest route ends in."""
    costs = {name: 1.0 if name in available else math.inf for name in _named()}
    lacking = [item for item in _known(approximate).items() if item[0] not in available]
    is_falling = True
    while is_falling:
        is_falling = False
        for name, found in lacking:
            least = min((_cost(available, costs, each) for each in found), default=math.inf)
            if least < costs[name] - 0.01:
                costs[name], is_falling = least, True
    return costs


class Routes:
    """`has` says whether an operator may stay, whatever its settings."""

    def __init__(self, has: Callable[[str], bool], approximate: bool = False) -> None:
        self._known = _known(approximate)
        available = frozenset(filter(has, _named()))
        self._costs = _costs(available, approximate)
        self._cost = partial(_cost, available, self._costs)
        self._sorted: dict[str, list[Lowering]] = {}

    def knows(self, operator: str) -> bool:
        """Whether the operator has lowerings, be they of use here or not."""
        return operator in self._known

    def of(self, operator: str) -> Sequence[Lowering]:
        if operator not in self._sorted:
            found = [w for w in self._known.get(operator, ()) if self._cost(w) < math.inf]
            self._sorted[operator] = sorted(found, key=self._cost)
        return self._sorted[operator]

    def lacking(self, operator: str) -> list[str]:
        """The operators that keep the lowering which lacks fewest from being tried."""
        missing = (
            [name for name in dict.fromkeys(each.always) if self._costs[name] == math.inf]
            for each in self._known.get(operator, ())
            if operator not in each.always
        )
        return min(filter(None, missing), key=len, default=[])
