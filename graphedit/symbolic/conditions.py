"""What must hold between sizes for a model to run, and what follows from that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from graphedit.symbolic.expression import Atom, Expr, Size, from_terms, lowest, of_atom, terms_of
from graphedit.symbolic.functions import as_extreme, minimum, substitute
from graphedit.symbolic.proof import at_most


class Condition(NamedTuple):
    """`left` is equal to `right`, or at most that."""

    left: Size
    relation: Literal["==", "<="]
    right: Size
    # False for what models tend to need, which may guide a sample and proves nothing.
    is_certain: bool = True

    @property
    def leaves(self) -> tuple[Atom, ...]:
        sides = (side.leaves for side in (self.left, self.right) if isinstance(side, Expr))
        return tuple(dict.fromkeys(leaf for side in sides for leaf in side))

    @property
    def has_no_whole_solution(self) -> bool:
        """As in `2*n == 7`."""
        terms = dict(terms_of(self.left - self.right))
        constant, step = terms.pop((), 0), math.gcd(*terms.values())
        return self.relation == "==" and step > 1 and constant % step != 0

    def at(self, values: Mapping[Atom, Size]) -> Condition:
        """With these values for its symbols. `ArithmeticError` if they are impossible."""
        left, right = substitute(self.left, values), substitute(self.right, values)
        return Condition(left, self.relation, right, self.is_certain)

    def fails_at(self, values: Mapping[Atom, Size]) -> bool:
        """Whether it cannot hold with these values, whatever the other symbols are."""
        try:
            left, _, right, _ = self.at(values)
        except ArithmeticError:
            return True
        return at_most(right + 1, left) or (self.relation == "==" and at_most(left + 1, right))


class LowerBounds:
    """What follows from knowing that some sizes are at least 1."""

    def __init__(self) -> None:
        self._least: dict[Atom, int] = {}
        self._positive: set[Size] = set()

    def learn(self, size: Size, least: int = 1) -> bool:
        """Take it that `size >= least`. Says whether that was news."""
        if not isinstance(size, Expr) or self.is_at_least(size, least):
            return False
        if least > 0:
            self._positive.add(size)
        for part, bound in _implied(size, least):
            if part.atom is not None and not part.atom.args:
                self._least[part.atom] = max(bound, self._least.get(part.atom, 0))
            else:
                self.learn(part, bound)
        return True

    def learn_from(self, conditions: Iterable[Condition]) -> None:
        for left, relation, right, is_certain in conditions:
            if is_certain:
                self.learn(right - left + 1)
            if is_certain and relation == "==":
                self.learn(left - right + 1)

    def is_at_least(self, size: Size, least: int = 1) -> bool:
        if least <= 1 and size in self._positive:
            return True
        terms = terms_of(size)
        if least <= 1 and len(terms) == 1 and len(terms[0][0]) > 1 and terms[0][1] > 0:
            return all(self.is_at_least(of_atom(atom)) for atom in terms[0][0])
        # Proofs take a symbol to be 0 or more, so one that is at least k is written `s + k`.
        leaves = size.leaves if isinstance(size, Expr) else ()
        shifts = {leaf: of_atom(leaf) + self._least[leaf] for leaf in leaves if leaf in self._least}
        return at_most(least, substitute(size, shifts))


def _implied(size: Expr, least: int) -> Iterable[tuple[Expr, int]]:
    """Bounds on the parts of a size that is at least `least`."""
    parts: list[tuple[Size, int]] = []
    constant = dict(size.terms).get((), 0)
    varying = [term for term in size.terms if term[0]]
    if (choice := as_extreme(size)) is not None and choice[0] is minimum:
        parts = [(option, least) for option in choice[1]]
    elif len(varying) == 1 and varying[0][1] > 0:
        (product, coefficient), atom = varying[0], varying[0][0][0]
        least = -((constant - least) // coefficient)
        if len(product) > 1:
            is_positive = least > 0 and all(factor.low >= 0 for factor in product)
            parts = [(from_terms({(factor,): 1}), 1) for factor in product if is_positive]
        elif not atom.args:
            parts = [(of_atom(atom), least)]
        elif atom.kind == "broadcast" and least > 0:
            parts = [(arg, 1) for arg in atom.args]
        elif atom.kind == "//" and isinstance(atom.args[1], int):
            parts = [(atom.args[0], least * atom.args[1])]
    return [(p, bound) for p, bound in parts if isinstance(p, Expr) and lowest(p) < bound]
