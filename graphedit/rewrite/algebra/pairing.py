"""Pairing the terms and factors of a formula with those of a region.

Each method gives the ways in which the region's part is a multiple of the formula's, as that ratio
and what is bound then. A ratio inside brackets may be any, as long as the whole has a ratio of 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants
from graphedit.rewrite.algebra import forms
from graphedit.rewrite.algebra.forms import Factor, Group, Number, Product, Sum
from graphedit.rewrite.algebra.formulas import Formula, Spelt
from graphedit.rewrite.terms import Bound, Capture
from graphedit.rewrite.values import Folded
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.rewrite.algebra.regions import Region, Surroundings
    from graphedit.rewrite.matcher import Matcher
    from graphedit.tensor import Tensor

    # A capture and the constant that it met, each with its exponent.
    Meeting = tuple[Capture, int, Tensor, int]
    Ways = Iterator[tuple[Number, Bound]]

# The most elements of a constant that is scaled or inverted for a capture.
_MOST_FOLDED = 1 << 16


class Pairing:
    def __init__(
        self, matcher: Matcher, formula: Formula, region: Region, around: Surroundings
    ) -> None:
        self.matcher, self.formula, self.region, self.around = matcher, formula, region, around
        self.constants = {leaf for leaf in region.leaves if _is_small_constant(leaf)}
        self.tolerance = 0.0
        if around.dtype is not None and around.is_float:
            # Each constant may be a step off, unless it is a power of 2.
            rounded = sum(abs(math.frexp(n.value)[0]) != 0.5 for n in region.numbers.values())
            step = max(float(arrays.number_range(around.dtype).eps), 1e-15)
            self.tolerance = step * min(max(rounded, 0.5), 2 + rounded / 2)

    def ways(self, bound: Bound) -> Iterator[Bound]:
        ours, theirs = self.formula.form, self.region.form
        # Most regions fail on their numbers, and this tells before any operator is matched.
        if self.tolerance and not self.constants and not self.matcher.reasons:
            a, b = forms.magnitude(ours), forms.magnitude(theirs)
            if abs(a - b) > 2 * self.formula.reads * self.tolerance * (a + b):
                return iter(())
        return (found for _, found in self._sums(ours, theirs, 1, bound))

    def _sums(self, ours: Sum, theirs: Sum, wanted: Number | None, bound: Bound) -> Ways:
        if len(ours) != len(theirs):
            ours, theirs = map(forms.with_like_terms_joined, (ours, theirs))
        if len(ours) == len(theirs) and (len(ours) < 3 or self._may_pair(ours, theirs, wanted)):
            yield from self._terms(ours, theirs, wanted, bound)

    def _may_pair(self, ours: Sum, theirs: Sum, wanted: Number | None) -> bool:
        """Spares trying every order of a long sum."""
        if sorted(len(t.factors) for t in ours) != sorted(len(t.factors) for t in theirs):
            return False
        has_groups = any(isinstance(base, Group) for term in ours for base, _ in term.factors)
        if wanted is None or has_groups or self.constants or self.matcher.reasons:
            return True
        a = sorted(term.coefficient * wanted for term in ours)
        return all(map(self._is_close, a, sorted(term.coefficient for term in theirs)))

    def _terms(self, ours: Sum, theirs: Sum, wanted: Number | None, bound: Bound) -> Ways:
        if not ours:
            yield wanted, bound
            return
        for term, others in _picks(theirs):
            for ratio, extended in self._products(ours[0], term, wanted, bound):
                yield from self._terms(ours[1:], others, ratio, extended)

    def _products(
        self, ours: Product, theirs: Product, wanted: Number | None, bound: Bound
    ) -> Ways:
        if len(ours.factors) != len(theirs.factors):
            return
        if not self.constants and _divisors(ours) != _divisors(theirs):
            return
        is_zero = not ours.coefficient
        for inner, extended, met in self._factors(ours.factors, theirs.factors, 1, bound, ()):
            if is_zero != (not theirs.coefficient):
                self._note_numbers(extended)
                continue
            ratio = (
                (wanted or 1)
                if is_zero
                else self._over(inner * theirs.coefficient, ours.coefficient)
            )
            if not 0 < abs(ratio) < math.inf:
                continue
            if wanted is None or self._is_close(ratio, wanted):
                left_over = 1
            elif met:
                left_over = self._over(ratio, wanted)
            else:
                self._note_numbers(extended)
                continue
            for complete in self._with_constants(met, left_over, extended):
                yield wanted or ratio, complete

    def _factors(
        self,
        ours: Sequence[Factor],
        theirs: tuple[Factor, ...],
        ratio: Number,
        bound: Bound,
        met: tuple[Meeting, ...],
    ) -> Iterator[tuple[Number, Bound, tuple[Meeting, ...]]]:
        """A capture that meets a constant is bound later, when it is known what is left over."""
        if not ours:
            yield ratio, bound, met
            return
        (base, exponent), rest = ours[0], ours[1:]
        for (other, power), others in _picks(theirs):
            if not self.matcher.may_go_on():
                return
            if isinstance(base, Capture) and base not in bound and other in self.constants:
                meeting = base, exponent, other, power
                yield from self._factors(rest, others, ratio, bound, (*met, meeting))
            elif exponent == power:
                for inner, extended in self._bases(base, other, bound):
                    scaled = ratio * inner if exponent > 0 else ratio / inner
                    yield from self._factors(rest, others, scaled, extended, met)

    def _bases(self, ours: Any, theirs: Any, bound: Bound) -> Ways:
        if not isinstance(ours, Group) and not isinstance(theirs, Group):
            yield from ((1, extended) for extended in self._leaf(ours, theirs, bound))
        elif type(ours) is type(theirs) and ours.is_root == theirs.is_root:
            for ratio, extended in self._sums(ours.terms, theirs.terms, None, bound):
                if not ours.is_root:
                    yield ratio, extended
                elif ratio > 0:
                    yield math.sqrt(ratio), extended

    def _leaf(self, term: Any, tensor: Tensor, bound: Bound) -> Iterable[Bound]:
        reader, slot = self.region.place_of(tensor)
        term = term.value if isinstance(term, Spelt) else term
        return self.matcher.in_turn([term], [(slot, tensor)], bound, reader)

    def _with_constants(
        self, met: Sequence[Meeting], left_over: Number, bound: Bound
    ) -> Iterator[Bound]:
        """The last capture takes what is left over. One that takes nothing gets the tensor."""
        if not met:
            yield bound
            return
        capture, exponent, tensor, power = met[-1]
        if left_over == 1 and exponent == power:
            found = self._leaf(capture, tensor, bound)
        elif capture in bound or (value := _folded(tensor, left_over, power, exponent)) is None:
            return
        else:
            found = [{**bound, capture: value.tolist() if capture.is_attribute else value}]
        for extended in found:
            yield from self._with_constants(met[:-1], 1, extended)

    def _over(self, a: Number, b: Number) -> Number:
        return a / b if self.around.is_float else Fraction(a) / b

    def _is_close(self, a: Number, b: Number) -> bool:
        return bool(a == b or (self.tolerance and abs(a - b) < self.tolerance * abs(b)))

    def _note_numbers(self, bound: Bound) -> None:
        if self.matcher.reasons:
            self.matcher.reasons.other_numbers(bound, self.around.root, self.region, self.formula)


def _picks(items: tuple[Any, ...]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each distinct item, with the others."""
    for index, item in enumerate(items):
        if item not in items[:index]:
            yield item, items[:index] + items[index + 1 :]


def _divisors(term: Product) -> int:
    return sum(exponent < 0 for _, exponent in term.factors)


def _is_small_constant(tensor: Tensor) -> bool:
    held = constants.held(tensor)
    return held is not None and tensor.is_constant and math.prod(held.dims) <= _MOST_FOLDED


def _folded(tensor: Tensor, factor: Number, power: int, exponent: int) -> Folded | None:
    """`(factor * tensor**power) ** exponent`, if the tensor's dtype holds it."""
    array = tensor.value
    if array.dtype.kind in "iu":
        exact = [Fraction(factor) * number for number in array.ravel().tolist()]
        limits = arrays.number_range(array.dtype)
        if not all(n.denominator == 1 and limits.min <= n <= limits.max for n in exact):
            return None
        return np.array(list(map(int, exact)), array.dtype).reshape(array.shape).view(Folded)
    if not arrays.is_float(array.dtype):
        return None
    with np.errstate(all="ignore"):
        wide = np.asarray((factor * array.astype(np.float64) ** power) ** exponent)
        stored = wide.astype(array.dtype)
        lost = np.abs(stored.astype(np.float64) - wide)
        fits = np.isfinite(stored) & (
            lost <= np.abs(wide) * float(arrays.number_range(array.dtype).eps)
        )
    return stored.view(Folded) if np.all(fits) else None
