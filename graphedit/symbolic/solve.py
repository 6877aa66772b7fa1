"""Finding sizes at which conditions hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from graphedit.symbolic.conditions import Condition
from graphedit.symbolic.expression import Atom, Expr, Size, highest, lowest, of_atom, terms_of
from graphedit.symbolic.functions import exact_quotient, substitute

# How far a size is moved in steps of 1, before it is doubled.
_NEARBY = 128
_MOST_DOUBLINGS = 16
_MOST_MOVES = 16


def solved_for(leaf: Atom, left: Size, right: Size) -> Size | None:
    """The value of `leaf` at which two sizes are equal, if one step of algebra gives it."""
    difference = left - right
    slope = dict(terms_of(difference)).get((leaf,), 0)
    rest = difference - of_atom(leaf) * slope
    if isinstance(rest, Expr) and leaf in rest.leaves:
        return None
    return exact_quotient(-rest, slope)


def eliminate(conditions: Iterable[Condition]) -> dict[Atom, Size]:
    """For each equality that allows it, one of its symbols in terms of those that stay free."""
    values: dict[Atom, Size] = {}
    for condition in conditions:
        if condition.relation != "==":
            continue
        try:
            left, _, right, _ = now = condition.at(values)
            found = [(a, v) for a in now.leaves if (v := solved_for(a, left, right)) is not None]
            # `total = past + length` says more than `past = total - length`.
            found.sort(key=lambda pair: lowest(pair[1]) < 0)
            step = dict(found[:1])
            extended = {leaf: substitute(value, step) for leaf, value in values.items()} | step
        except ArithmeticError:
            continue
        is_new = (leaf for leaf in extended if extended[leaf] != values.get(leaf))
        if all(highest(extended[leaf]) >= (0 if condition.is_certain else 1) for leaf in is_new):
            values = extended
    return values


class Solver:
    """Moves wished-for sizes as little as it takes for the conditions to hold, if it can.

    Those that are certain come first. It is a search, so its answer may still break some.
    """

    def __init__(self, conditions: Iterable[Condition]) -> None:
        ranked = sorted(conditions, key=lambda condition: not condition.is_certain)
        self.derived = eliminate(ranked)
        # A derived size is best not empty, and cannot be negative.
        floors = [
            Condition(least, "<=", value, is_certain=not least)
            for value in self.derived.values()
            for least in (0, 1)
        ]
        rest: dict[Condition, None] = {}
        for condition in (*ranked, *floors):
            try:
                rest[condition.at(self.derived)] = None
            except ArithmeticError:
                continue
        self.rest = [c for c in rest if c.leaves and c.left != c.right]

    def sizes(self, wished: Mapping[Atom, int]) -> dict[Atom, int]:
        """`wished` must have every symbol of the conditions."""
        values = dict(wished)
        score = self._score(values)
        for _ in range(_MOST_MOVES + len(self.rest) if any(score) else 0):
            moves = [values | move for move in self._moves(values)]
            best = min(moves, key=self._score, default=values)
            if self._score(best) >= score:
                break
            values, score = best, self._score(best)
        for leaf, size in self.derived.items():
            if not Condition(0, "<=", size).fails_at(values):
                value = substitute(size, values)
                values[leaf] = value if isinstance(value, int) else values[leaf]
        return values

    def _score(self, values: Mapping[Atom, int]) -> tuple[int, int, float]:
        """How many conditions fail, certain ones and others, and by how much in all."""
        failed = [condition for condition in self.rest if condition.fails_at(values)]
        certain = sum(condition.is_certain for condition in failed)
        return certain, len(failed) - certain, sum(_gap(c, values) for c in failed)

    def _moves(self, values: Mapping[Atom, int]) -> Iterator[dict[Atom, int]]:
        """Ways to meet one failed condition by changing one size, those that grow it first."""
        moves = []
        for condition in self.rest:
            for leaf in condition.leaves if condition.fails_at(values) else ():
                others = {other: values[other] for other in condition.leaves if other is not leaf}
                for size in _candidates(leaf, values[leaf], condition, others):
                    if size > 0 and not condition.fails_at({**others, leaf: size}):
                        moves.append((size < values[leaf], leaf, size))
                        break
                else:  # Several sizes may have to shrink together.
                    moves.append((True, leaf, 1))
        moves.sort(key=lambda move: move[0])
        return ({leaf: size} for _, leaf, size in dict.fromkeys(moves))


def _gap(condition: Condition, values: Mapping[Atom, int]) -> float:
    try:
        return abs(lowest(substitute(condition.left - condition.right, values)))
    except ArithmeticError:
        return math.inf


def _candidates(
    leaf: Atom, start: int, condition: Condition, others: Mapping[Atom, int]
) -> Sequence[int]:
    try:
        left, _, right, _ = condition.at(others)
    except ArithmeticError:
        return ()
    exact = solved_for(leaf, left, right)
    if isinstance(exact, int):
        return [exact]
    nearby = [start + step * sign for step in range(1, _NEARBY) for sign in (1, -1)]
    return [*nearby, *(_NEARBY << doublings for doublings in range(1, _MOST_DOUBLINGS))]
