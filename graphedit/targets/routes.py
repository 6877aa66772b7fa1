"""Which lowerings to try, cheapest first. This plans over operator types, before any edit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphedit.targets import lowerings
from graphedit.targets.lowerings.registry import Lowering

# In nodes. An exact route is worth many, and one that holds everywhere some.
_APPROXIMATE, _RANGE_BOUND = 1000.0, 40.0
# What an operator counts that may not be built at all.
_SOMETIMES, _MOST_IF_SOMETIMES = 0.4, 60.0


class Routes:
    """`has` says whether an operator may stay, whatever its settings."""

    def __init__(self, has: Callable[[str], bool], approximate: bool = False) -> None:
        self._known = {
            operator: [each for each in found if approximate or not each.error]
            for operator, found in lowerings.by_operator().items()
        }
        named = {n for f in self._known.values() for w in f for n in (*w.always, *w.sometimes)}
        self._costs = {name: 1.0 if has(name) else math.inf for name in {*named, *self._known}}
        lacking = [name for name in self._known if not has(name)]
        is_falling = True
        while is_falling:
            is_falling = False
            for name in lacking:
                least = min(map(self._cost, self._known[name]), default=math.inf)
                if least < self._costs[name] - 0.01:
                    self._costs[name], is_falling = least, True
        self._sorted: dict[str, list[Lowering]] = {}

    def _cost(self, lowering: Lowering) -> float:
        costs = self._costs
        penalty = _APPROXIMATE * bool(lowering.error) + _RANGE_BOUND * bool(lowering.holds)
        maybe = sum(min(costs[name], _MOST_IF_SOMETIMES) for name in lowering.sometimes)
        return penalty + lowering.cost + sum(costs[n] for n in lowering.always) + _SOMETIMES * maybe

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
