"""The canonical form of a size: a sum of products of atoms, with whole coefficients.

There is one object for each value. So comparing and hashing an expression, however large, is
comparing and hashing a pointer.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast
from weakref import WeakValueDictionary

# Sorted, and with an atom once for each power. The empty product carries the constant.
Product: TypeAlias = "tuple[Atom, ...]"
Kind = Literal["symbol", "unknown", "//", "%", "min", "broadcast"]
_MOST_TERMS = 1024


def _remembered(operation: Callable[[Expr, Size], Size]) -> Callable[[Expr, Size], Size]:
    """A model works out the same few sizes in every layer."""
    return lru_cache(maxsize=4096, typed=True)(operation)


class _Unique:
    """Made once for each key, and kept for as long as anything refers to it."""

    __slots__ = ("__weakref__", "_key")
    _key: tuple[Any, ...]
    _made: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()
    _lock = threading.RLock()

    def __new__(cls, *key: Any) -> Self:
        if (known := cls._made.get(key)) is not None:
            return cast("Self", known)
        new = object.__new__(cls)
        new._key = key
        new._derive(*key)
        with cls._lock:
            return cast("Self", cls._made.setdefault(key, new))

    def _derive(self, *key: Any) -> None:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._key


class Atom(_Unique):
    """`Atom(kind, name, args)`: a symbol, a size that has no name, or a function of sizes."""

    __slots__ = ("args", "high", "kind", "leaves", "length", "low", "name", "order")
    kind: Kind
    name: str
    args: tuple[Size, ...]
    # The symbols and unknowns in it, in a fixed order.
    leaves: tuple[Atom, ...]
    # What sorts atoms alike in every process.
    order: str
    length: int
    low: float
    high: float

    def _derive(self, *key: Any) -> None:
        self.kind, self.name, self.args = kind, name, args = key
        if not args:
            self.leaves, self.length, self.low, self.high = (self,), 1, 0, math.inf
            self.order = f"{'0' if kind == 'symbol' else '1'}{name}"
            return
        self.leaves = _merged(arg.leaves for arg in args if isinstance(arg, Expr))
        self.length = 1 + sum(map(length_of, args))
        self.order = f"2{kind}({','.join(map(order_of, args))})"
        self.low, self.high = _range_of(kind, args)

    @property
    def has_broadcast(self) -> bool:
        inner = (arg.has_broadcast for arg in self.args if isinstance(arg, Expr))
        return self.kind == "broadcast" or any(inner)


class Expr(_Unique):
    """A size that is not a number. Make one from `symbol`, with `+ - * // %`."""

    __slots__ = ("has_broadcast", "high", "is_leaf", "is_named", "leaves", "length", "low", "terms")
    terms: tuple[tuple[Product, int], ...]
    leaves: tuple[Atom, ...]
    # Whether it is made of symbols alone, so that it means something to a reader.
    is_named: bool
    # Whether it is one symbol or unknown, and nothing more.
    is_leaf: bool
    has_broadcast: bool
    # How long it is to write out, in numbers and atoms.
    length: int
    low: float
    high: float

    def _derive(self, *key: Any) -> None:
        (self.terms,) = key
        atoms = [atom for product, _ in self.terms for atom in product]
        self.leaves = _merged(atom.leaves for atom in atoms)
        self.is_named = all(leaf.kind == "symbol" for leaf in self.leaves)
        self.is_leaf = self.atom is not None and not self.atom.args
        self.has_broadcast = any(atom.has_broadcast for atom in atoms)
        self.length = sum(atom.length for atom in atoms)
        self.low = self.high = 0
        for product, coefficient in self.terms:
            self.length += not product or abs(coefficient) != 1
            low, high = _range_of_product(product, coefficient)
            self.low, self.high = self.low + low, self.high + high

    @property
    def atom(self) -> Atom | None:
        """The one atom that it is, if it is no more than that."""
        (product, coefficient), *rest = self.terms
        return product[0] if not rest and coefficient == 1 and len(product) == 1 else None

    @_remembered
    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        total = dict(self.terms)
        for product, coefficient in terms_of(other):
            total[product] = total.get(product, 0) + coefficient
        return from_terms(total)

    @_remembered
    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        theirs, total = terms_of(other), dict[Product, int]()
        if len(self.terms) * len(theirs) > _MOST_TERMS:
            raise OverflowError("the size has too many terms")
        for left, a in self.terms:
            for right, b in theirs:
                product = tuple(sorted(left + right, key=lambda atom: atom.order))
                total[product] = total.get(product, 0) + a * b
        return from_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    # Dividing needs proofs, which need this class, so those functions come later.
    def __floordiv__(self, other: Size) -> Size:
        return functions.floor_quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return functions.floor_quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return functions.remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return functions.remainder(other, self)

    def __repr__(self) -> str:
        return text.spell(self)


Size: TypeAlias = int | Expr


def symbol(name: str) -> Expr:
    """A size, 0 or more, that the model's inputs name."""
    return of_atom(Atom("symbol", name, ()))


def unknown(label: str) -> Expr:
    """A size, 0 or more, that has no name. Its label only tells it from other such sizes."""
    return of_atom(Atom("unknown", label, ()))


def of_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def terms_of(size: Size) -> tuple[tuple[Product, int], ...]:
    if isinstance(size, Expr):
        return size.terms
    # A float would pass for the whole number that it equals, in every later expression.
    return (((), operator.index(size)),) if size else ()


def from_terms(terms: Mapping[Product, int]) -> Size:
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [atom.order for atom in term[0]]))
    elif not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    return Expr(tuple(kept))


def lowest(size: Size) -> float:
    """A number that the size is never below, from the ranges of its parts."""
    return size.low if isinstance(size, Expr) else size


def highest(size: Size) -> float:
    return size.high if isinstance(size, Expr) else size


def length_of(size: Size) -> int:
    return size.length if isinstance(size, Expr) else 1


def order_of(size: Size) -> str:
    """Numbers sort first."""
    if not isinstance(size, Expr):
        return f" {size}"
    return "+".join(f"{'*'.join(a.order for a in product)} {c}" for product, c in size.terms)


def _merged(groups: Iterable[tuple[Atom, ...]]) -> tuple[Atom, ...]:
    return tuple(dict.fromkeys(leaf for group in groups for leaf in group))


def _range_of_product(product: Product, coefficient: int) -> tuple[float, float]:
    low: float = coefficient
    high: float = coefficient
    for atom in product:
        ends = [a and b and a * b for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(ends), max(ends)
    return low, high


def _range_of(kind: Kind, args: tuple[Size, ...]) -> tuple[float, float]:
    lows, highs = [lowest(arg) for arg in args], [highest(arg) for arg in args]
    if kind == "min":
        return min(lows), min(highs)
    if kind == "broadcast":  # 0 beats 1.
        return (max(lows) if min(lows) > 0 else 0), max(highs)
    divisor = args[1]
    if kind == "%":
        return (0, highs[1] - 1) if lows[1] >= 0 else (-math.inf, math.inf)
    if isinstance(divisor, int):
        low, high = (end if math.isinf(end) else end // divisor for end in (lows[0], highs[0]))
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


from graphedit.symbolic import functions, text  # noqa: E402
