"""What a sum of products cannot express: division, minimum, maximum and broadcasting.

Each function works out as much as is proved, and leaves the rest as an atom. There is no atom for
a maximum: it is written with a minimum, so that `min(n, 1) + max(n - 1, 0)` cancels to `n`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from graphedit.symbolic.expression import (
    Atom,
    Expr,
    Kind,
    Product,
    Size,
    from_terms,
    highest,
    lowest,
    of_atom,
    order_of,
    terms_of,
)
from graphedit.symbolic.proof import at_most

_MOST_DIVISION_STEPS = 64


class ContradictionError(ArithmeticError):
    """Sizes that no run can have."""


def _function(kind: Kind, *args: Size) -> Size:
    return of_atom(Atom(kind, "", args))


def exact_quotient(above: Size, below: Size) -> Size | None:
    """The quotient, if the division leaves nothing over whatever the symbols stand for."""
    if below == 0:
        return None
    if isinstance(above, int) and isinstance(below, int):
        return None if above % below else above // below
    factors, divisor = terms_of(below)[0]
    quotient: Size = 0
    for _ in range(_MOST_DIVISION_STEPS):
        if above == 0:
            return quotient
        product, coefficient = terms_of(above)[0]
        left = Counter(product)
        left.subtract(factors)
        if coefficient % divisor or min(left.values(), default=0) < 0:
            return None
        step = from_terms({tuple(left.elements()): coefficient // divisor})
        quotient, above = quotient + step, above - step * below
    return None


@lru_cache(maxsize=4096, typed=True)
def floor_quotient(above: Size, below: Size) -> Size:
    if isinstance(above, int) and isinstance(below, int):
        return above // below
    if isinstance(below, Expr):
        exact = exact_quotient(above, below)
        return _function("//", above, below) if exact is None else exact
    if below <= 0:
        return floor_quotient(-above, -below) if below else 1 // below
    if (choice := as_extreme(above)) is not None:
        return choice[0](*(option // below for option in choice[1]))
    whole, rest = _split_multiples(above, below)
    if not isinstance(rest, Expr) or (rest.low >= 0 and rest.high < below):
        return whole
    shared = math.gcd(below, *(coefficient for product, coefficient in rest.terms if product))
    if shared > 1:
        return whole + from_terms({p: c // shared for p, c in rest.terms}) // (below // shared)
    for atom, others in _lone_atoms(rest, "//", 1):
        inner, divisor = atom.args
        if isinstance(divisor, int):
            return whole + (inner + others * divisor) // (divisor * below)
    return whole + _function("//", rest, below)


def remainder(above: Size, below: Size) -> Size:
    if isinstance(above, int) and isinstance(below, int):
        return above % below
    if isinstance(below, Expr):
        return _function("%", above, below) if exact_quotient(above, below) is None else 0
    if below <= 0:
        return -remainder(-above, -below) if below else 1 % below
    rest = _split_multiples(above, below)[1]
    return rest if lowest(rest) >= 0 and highest(rest) < below else _function("%", rest, below)


def _split_multiples(size: Size, divisor: int) -> tuple[Size, Size]:
    """`whole` and `rest`, such that the size is `whole * divisor + rest`."""
    whole = from_terms({p: c // divisor for p, c in terms_of(size) if not p or not c % divisor})
    return whole, size - whole * divisor


def _lone_atoms(size: Size, kind: Kind, sign: int) -> Iterable[tuple[Atom, Size]]:
    """Atoms of this kind that are a term by themselves, each with the sum of the other terms."""
    for product, coefficient in terms_of(size):
        if coefficient == sign and len(product) == 1 and product[0].kind == kind:
            yield product[0], size - of_atom(product[0]) * sign


def as_extreme(size: Size) -> tuple[Callable[..., Size], list[Size]] | None:
    """`minimum` or `maximum` and its arguments, if the size is one of those."""
    if sum(atom.kind == "min" for product, _ in terms_of(size) for atom in product) == 1:
        for sign, extreme in ((1, minimum), (-1, maximum)):
            for atom, others in _lone_atoms(size, "min", sign):
                return extreme, [others + arg * sign for arg in atom.args]
    return None


def _undominated(sizes: Iterable[Size], beats: Callable[[Size, Size], bool]) -> list[Size]:
    kept: list[Size] = []
    for size in sorted(set(sizes), key=order_of):
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    return kept


@lru_cache(maxsize=4096, typed=True)
def minimum(*sizes: Size) -> Size:
    """The least of the sizes."""
    options: list[Size] = []
    for size in _undominated(sizes, at_most):
        choice = as_extreme(size)
        options += choice[1] if choice and choice[0] is minimum else [size]
    options = _undominated(options, at_most)
    if len(options) == 1:
        return options[0]
    # What all options share moves out, which leaves one spelling of each minimum.
    terms = [dict[Product, int](terms_of(option)) for option in options]
    shared = from_terms({p: min(t.get(p, 0) for t in terms) for own in terms for p in own})
    return shared + _function("min", *sorted((o - shared for o in options), key=order_of))


def maximum(*sizes: Size) -> Size:
    """The greatest of the sizes."""
    return -minimum(*(-size for size in sizes))


def broadcast(*sizes: Size) -> Size:
    """The size that these broadcast to: the one that is not 1. It proves none equal to another."""
    options: dict[Size, None] = {}
    for size in sizes:
        atom = size.atom if isinstance(size, Expr) else None
        options |= dict.fromkeys(atom.args if atom and atom.kind == "broadcast" else [size])
    options.pop(1, None)
    if len(options) <= 1:
        return next(iter(options), 1)
    numbers: list[Size] = [size for size in options if isinstance(size, int)]
    if len(numbers) > 1:
        raise ContradictionError(f"sizes {numbers[0]} and {numbers[1]} do not broadcast")
    if certain := numbers or [size for size in options if lowest(size) > 1]:
        return certain[0]
    if all(lowest(size) > 0 for size in options):
        return maximum(*options)
    kept = _undominated(options, lambda a, b: at_most(b, a) and at_most(minimum(a, 1), b))
    return kept[0] if len(kept) == 1 else _function("broadcast", *kept)


_FUNCTIONS: dict[Kind, Callable[..., Size]] = {
    "//": floor_quotient,
    "%": remainder,
    "min": minimum,
    "broadcast": broadcast,
}


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    """The size, with these values for its symbols. `ArithmeticError` if they are impossible."""
    if not isinstance(size, Expr) or not any(leaf in values for leaf in size.leaves):
        return size
    return _rebuilt(size, values, _FUNCTIONS)


def with_plain_broadcasts(size: Size, is_positive: Callable[[Size], bool]) -> Size:
    """Sizes that are not 0 broadcast to the greatest of them."""

    def plain(*sizes: Size) -> Size:
        return maximum(*sizes) if all(map(is_positive, sizes)) else broadcast(*sizes)

    return _rebuilt(size, {}, {**_FUNCTIONS, "broadcast": plain})


def _rebuilt(
    size: Size, values: Mapping[Atom, Size], functions: Mapping[Kind, Callable[..., Size]]
) -> Size:
    def value(atom: Atom) -> Size:
        if not atom.args:
            return values[atom] if atom in values else of_atom(atom)
        return functions[atom.kind](*(_rebuilt(arg, values, functions) for arg in atom.args))

    total: Size = 0
    for product, coefficient in terms_of(size):
        total += product_of(map(value, product)) * coefficient
    return total


def product_of(sizes: Iterable[Size]) -> Size:
    """The sizes multiplied, which for a shape is its number of elements."""
    number = 1
    rest: Size | None = None
    for size in sizes:
        if isinstance(size, int):
            number *= size
        else:
            rest = size if rest is None else rest * size
    return number if rest is None else rest * number
