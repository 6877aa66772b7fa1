"""Choosing what to move so that the least is charged. This is a minimum cut.

>>> bill = Bill()
>>> bill.charge(2, [MOVES], ["a"])  # If a stays,
>>> bill.charge(1, ["a"], ["b"])  # if a moves and b does not,
>>> bill.charge(3, ["b"], [STAYS])  # and if b moves.
>>> bill.cheapest(["a", "b"])
['a']
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
# Two items whose side is settled.
MOVES, STAYS = object(), object()


class Bill:
    def __init__(self) -> None:
        # A flow network from MOVES to STAYS, with what each edge can still carry.
        self._room: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def charge(
        self, cost: float, movers: Collection[Hashable], stayers: Collection[Hashable]
    ) -> None:
        """Charge once if any of `movers` moves and any of `stayers` stays.

        The cost is a whole number, or infinite for what is forbidden. Moving nothing must not be.
        """
        if not (cost and movers and stayers):
            return
        entry, exit_ = object(), object()
        self._room[entry][exit_] = cost
        self._room[exit_] = dict.fromkeys(stayers, math.inf)
        for mover in movers:
            self._room[mover][entry] = math.inf

    def cheapest(self, items: Iterable[T]) -> list[T]:
        """The fewest items that give the lowest total: none, if moving saves nothing."""
        # What cannot reach STAYS never will again, so no later search goes there.
        cut_off: set[Hashable] = {MOVES}
        for start in list(self._room[MOVES]):
            while start not in cut_off:
                came_from = self._search(start, cut_off)
                if STAYS in came_from:
                    self._send_one(came_from)
                else:
                    cut_off.update(came_from)
        return [item for item in items if item in cut_off]

    def _search(self, start: Hashable, cut_off: set[Hashable]) -> dict[Hashable, Hashable]:
        came_from: dict[Hashable, Hashable] = {start: MOVES}
        queue = [start]
        for here in queue:
            for there, room in self._room[here].items():
                if room and there not in came_from and there not in cut_off:
                    came_from[there] = here
                    if there is STAYS:
                        return came_from
                    queue.append(there)
        return came_from

    def _send_one(self, came_from: dict[Hashable, Hashable]) -> None:
        there: Hashable = STAYS
        while (here := came_from[there]) is not MOVES:
            self._room[here][there] -= 1
            self._room[there][here] = self._room[there].get(here, 0) + 1
            there = here
