"""Arithmetic as a sum of products, which forgets how it was bracketed and where its numbers stood.

A number is multiplied into a sum, and a tensor is not. No tensor ever cancels: `x / x` and `x - x`
stay as they are, so two equal forms broadcast alike and are undefined at the same places.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

# A float, or for integer tensors an exact Fraction.
Number: TypeAlias = Any
# A leaf or a `Group`, and its exponent: 1 or -1.
Factor: TypeAlias = tuple[Any, int]
Sum: TypeAlias = tuple["Product", ...]

# The operators that are arithmetic on any type, and those that are so on floats.
RING = frozenset({"Add", "Sub", "Sum", "Mul", "Neg", "Pow"})
FIELD = RING | {"Div", "Reciprocal", "Sqrt"}
ADDITIVE = frozenset({"Add", "Sub", "Sum"})
_INPUTS = {"Add": 2, "Sub": 2, "Mul": 2, "Div": 2, "Pow": 2, "Neg": 1, "Reciprocal": 1, "Sqrt": 1}
_FLOAT_EXPONENTS = {*range(-8, 0), *range(1, 9), 0.5, -0.5}
# Runtimes take higher powers of integers through floats.
_INTEGER_EXPONENTS = {1, 2, 3}
_ANY_NUMBER = 1.25


class Product(NamedTuple):
    coefficient: Number
    factors: tuple[Factor, ...] = ()


class Group(NamedTuple):
    """A sum in brackets, or under a square root."""

    terms: Sum
    is_root: bool = False


def is_arithmetic(op_type: str, count: int, is_float: bool) -> bool:
    return op_type in (FIELD if is_float else RING) and count == _INPUTS.get(op_type, count or 1)


def is_exponent(number: Number, is_float: bool) -> bool:
    return number in (_FLOAT_EXPONENTS if is_float else _INTEGER_EXPONENTS)


def of_leaf(leaf: Any) -> Sum:
    return (Product(1, ((leaf, 1),)),)


def of_number(number: Number) -> Sum:
    return (Product(number),)


def of_operator(op_type: str, operands: Sequence[Sum]) -> Sum:
    """Raises `ArithmeticError` where the numbers alone have no result."""
    first, last = operands[0], operands[-1]
    match op_type:
        case "Add" | "Sum":
            return reduce(_plus, operands)
        case "Sub":
            return _plus(first, _scaled(last, -1))
        case "Neg":
            return _scaled(first, -1)
        case "Mul":
            return _times(first, last)
        case "Div":
            return _times(first, _inverse(last))
        case "Reciprocal":
            return _inverse(first)
        case "Sqrt":
            return _root(first)
    exponent = last[0].coefficient
    power = _root(first) if abs(exponent) < 1 else reduce(_times, [first] * int(abs(exponent)))
    return power if exponent > 0 else _inverse(power)


def _is_number(form: Sum) -> bool:
    return len(form) == 1 and not form[0].factors


def _as_product(form: Sum) -> Product:
    joined = form if len(form) == 1 else with_like_terms_joined(form)
    return joined[0] if len(joined) == 1 else Product(1, ((Group(form), 1),))


def _scaled(form: Sum, number: Number) -> Sum:
    return tuple([Product(term.coefficient * number, term.factors) for term in form])


def _times(first: Sum, second: Sum) -> Sum:
    if _is_number(first):
        return _scaled(second, first[0].coefficient)
    if _is_number(second):
        return _scaled(first, second[0].coefficient)
    a, b = _as_product(first), _as_product(second)
    return (Product(a.coefficient * b.coefficient, a.factors + b.factors),)


def _inverse(form: Sum) -> Sum:
    coefficient, factors = _as_product(form)
    return (Product(1 / coefficient, tuple([(base, -exponent) for base, exponent in factors])),)


def _root(form: Sum) -> Sum:
    if not _is_number(form):
        return of_leaf(Group(form, is_root=True))
    if form[0].coefficient < 0:
        raise ArithmeticError
    return of_number(math.sqrt(form[0].coefficient))


def _plus(first: Sum, second: Sum) -> Sum:
    terms = [term for term in (*first, *second) if term.factors]
    numbers = [term.coefficient for term in (*first, *second) if not term.factors]
    total = sum(numbers)
    # Adding a large float and taking it off again is a way to round.
    if isinstance(total, float) and abs(total) * 16 < max(map(abs, numbers)):
        return first + second
    return (*terms, Product(total)) if total or not terms else tuple(terms)


def with_like_terms_joined(form: Sum) -> Sum:
    """`x + x` as `2 * x`."""
    joined: dict[object, Product] = {}
    for term in form:
        key = frozenset(Counter(term.factors).items()), term.coefficient > 0
        known = joined.get(key)
        joined[key] = Product(term.coefficient + (known.coefficient if known else 0), term.factors)
    return tuple(joined.values())


def magnitude(form: Sum) -> float:
    """Its value with one number for every leaf and with no minus, which equal forms share."""
    total = 0.0
    for coefficient, factors in form:
        value = abs(coefficient)
        for base, exponent in factors:
            inner = _ANY_NUMBER
            if isinstance(base, Group):
                inner = magnitude(base.terms) ** (0.5 if base.is_root else 1)
            value *= inner if exponent > 0 else 1 / inner if inner else math.nan
        total += value
    return total


def term_count(form: Sum) -> int:
    groups = (base for term in form for base, _ in term.factors if isinstance(base, Group))
    return len(form) + sum(term_count(group.terms) for group in groups)


def leaves(form: Sum) -> list[Any]:
    """Each as often as it is read."""
    bases = [base for term in form for base, _ in term.factors]
    return [
        x for base in bases for x in (leaves(base.terms) if isinstance(base, Group) else [base])
    ]


def text(form: Sum, name: Callable[[Any], str]) -> str:
    first, *others = (_product_text(term, name) for term in form)
    return first + "".join(f" - {t[1:]}" if t.startswith("-") else f" + {t}" for t in others)


def _product_text(term: Product, name: Callable[[Any], str]) -> str:
    def base_text(base: Any) -> str:
        if isinstance(base, Group):
            return f"{'sqrt' * base.is_root}({text(base.terms, name)})"
        return name(base)

    size = abs(term.coefficient)
    above = [base_text(base) for base, exponent in term.factors if exponent > 0]
    below = [f" / {base_text(base)}" for base, exponent in term.factors if exponent < 0]
    number = [f"{size:.8g}" if isinstance(size, float) else str(size)] * (size != 1 or not above)
    return ("-" if term.coefficient < 0 else "") + " * ".join(number + above) + "".join(below)
