"""Sizes in Python's syntax, with `dim("a.b")` for a symbol that is no identifier."""

from __future__ import annotations

import ast
import json
import keyword
import operator
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby

from graphedit.symbolic import functions
from graphedit.symbolic.expression import Atom, Expr, Product, Size, length_of, order_of, symbol

LONGEST_TEXT = 1000
_HIGHEST_POWER = 16


def spell(size: Size) -> str:
    """A lone symbol is spelt as its name, whatever that is."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom.name if atom and atom.kind == "symbol" else spell_expression(size)


@lru_cache(maxsize=4096)
def spell_expression(size: Size) -> str:
    """The text that `parse` reads back."""
    if not isinstance(size, Expr):
        return str(size)
    if not size.atom and (choice := functions.as_extreme(size)):
        extreme, options = choice
        if extreme is functions.maximum or 1 + sum(map(length_of, options)) < size.length:
            return _call("max" if extreme is functions.maximum else "min", options)
    text = ""
    for product, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
        leads_with_minus = coefficient < 0 and not text
        sign = "-" if leads_with_minus else " - " if coefficient < 0 else " + " * bool(text)
        text += sign + _term(product, abs(coefficient), is_tight=leads_with_minus)
    return text


def _term(product: Product, coefficient: int, *, is_tight: bool) -> str:
    factors = [str(coefficient)] if coefficient != 1 or not product else []
    is_alone = len(factors) + len(product) == 1 and not is_tight
    for atom, repeats in groupby(product):
        power = len(list(repeats))
        is_closed = atom.kind in ("symbol", "unknown", "min")
        text = _atom(atom) if is_alone or is_closed else f"({_atom(atom)})"
        factors.append(text if power == 1 else f"{text}**{power}")
    return "*".join(factors)


def _atom(atom: Atom) -> str:
    if atom.kind == "symbol":
        return _name(atom.name)
    if atom.kind == "unknown":
        return "?"
    if atom.kind == "min":
        return _call("min", list(atom.args))
    if atom.kind == "broadcast":  # The greatest, unless one is 0.
        return f"{_call('max', list(atom.args))}*{_call('min', [1, *atom.args])}"
    return atom.kind.join(map(_operand, atom.args))


def _name(name: str) -> str:
    # Python would read a name that is not in normal form as another one.
    is_plain = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    if is_plain and not keyword.iskeyword(name) and name not in ("min", "max", "dim"):
        return name
    return f"dim({json.dumps(name, ensure_ascii=not name.isprintable())})"


def _operand(size: Size) -> str:
    atom = size.atom if isinstance(size, Expr) else None
    is_closed = (atom and atom.kind in ("symbol", "min")) or (isinstance(size, int) and size >= 0)
    return spell_expression(size) if is_closed else f"({spell_expression(size)})"


def _call(name: str, args: list[Size]) -> str:
    return f"{name}({', '.join(map(spell_expression, sorted(args, key=order_of)))})"


def _power(base: Size, exponent: Size) -> Size:
    is_huge = isinstance(base, int) and abs(base) >= 2**63
    if not isinstance(exponent, int) or not 0 <= exponent <= _HIGHEST_POWER or is_huge:
        raise ValueError(f"a power must be a number from 0 to {_HIGHEST_POWER}")
    if length_of(base) * exponent > LONGEST_TEXT:
        raise ValueError("it is too large")
    return functions.product_of([base] * exponent)


_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}


def parse(text: str) -> Size:
    """Read an expression. Nothing in it is run. A `ValueError` says what is wrong with it."""
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"it is over {LONGEST_TEXT:,} characters long")
    try:
        return _read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("it is not an expression in Python's syntax") from None
    except ArithmeticError as error:
        raise ValueError(str(error)) from None


def _read(tree: ast.expr) -> Size:
    match tree:
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            return number
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_read(left), _read(right))
        case ast.Call(func=ast.Name(id="dim"), args=[ast.Constant(value=str(name))], keywords=[]):
            return symbol(name)
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_], keywords=[]):
            extreme = functions.minimum if name == "min" else functions.maximum
            return extreme(*map(_read, tree.args))
    raise ValueError(
        f"{ast.unparse(tree)!r} is none of a whole number, a symbol, + - * // % **, min, max or "
        'dim("name")'
    )
