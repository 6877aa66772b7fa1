"""Showing that one size is at most another, whatever the symbols stand for."""

from __future__ import annotations

from functools import lru_cache

from graphedit.symbolic.expression import Expr, Product, Size, from_terms, highest, lowest

# Each level tries the cases of one atom, so the work grows fast.
_DEEPEST = 4
# With this many terms to choose from, a level counts twice. Products of pooled sizes have dozens.
_MANY_TERMS = 6


def at_most(small: Size, large: Size) -> bool:
    """True if it is proved. False says nothing: it may still hold."""
    if highest(small) <= lowest(large) or small is large:
        return True
    return _is_never_negative(large - small, _DEEPEST)


@lru_cache(maxsize=16384)
def _is_never_negative(size: Size, depth: int) -> bool:
    if lowest(size) >= 0:
        return True
    if not isinstance(size, Expr) or size.high < 0 or depth <= 0:
        return False
    # Terms whose sign follows from their last atom, which is a function if any of them is.
    terms = [
        (product, coefficient)
        for product, coefficient in size.terms
        if product and product[-1].args and all(atom.low >= 0 for atom in product[:-1])
    ]
    depth -= len(terms) // _MANY_TERMS
    for product, coefficient in terms:
        atom = product[-1]
        if atom.kind == "broadcast" or (atom.kind == "min" and coefficient > 0):
            # The atom is one of its arguments, and it could be any of them.
            cases = (_with_last_atom(size, product, coefficient, arg) for arg in atom.args)
            if all(_is_never_negative(case, depth - 1) for case in cases):
                return True
            break
    return any(
        _is_never_negative(below, depth - 1)
        for product, coefficient in terms
        for below in _lower_estimates(size, product, coefficient)
    )


def _lower_estimates(size: Expr, product: Product, coefficient: int) -> list[Size]:
    """Sizes without this term's last atom. If any of them is never negative, nor is `size`."""
    atom = product[-1]
    if atom.kind == "min" and coefficient < 0:
        return [_with_last_atom(size, product, coefficient, arg) for arg in atom.args]
    if atom.kind == "//" and isinstance(divisor := atom.args[1], int):
        # d * (n // d) lies between n - d + 1 and n. The sum is whole, so it may fall short of 0
        # by anything less than 1.
        scaled = atom.args[0] - (divisor - 1) * (coefficient > 0)
        rest = _with_last_atom(size, product, coefficient, 0)
        return [rest * divisor + from_terms({product[:-1]: coefficient}) * scaled + divisor - 1]
    if atom.kind == "%" and coefficient < 0 and all(lowest(arg) >= 0 for arg in atom.args):
        limits = atom.args[0], atom.args[1] - 1
        return [_with_last_atom(size, product, coefficient, limit) for limit in limits]
    return []


def _with_last_atom(size: Expr, product: Product, coefficient: int, value: Size) -> Size:
    others = from_terms({**dict(size.terms), product: 0})
    return others + from_terms({product[:-1]: coefficient}) * value
