"""The arithmetic of a pattern, as forms. Their leaves are the terms that are not arithmetic."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from graphedit.errors import EditError
from graphedit.rewrite.algebra import forms
from graphedit.rewrite.algebra.forms import Group, Product, Sum
from graphedit.rewrite.terms import Capture, Either, Output, Term, heads

# Which option is taken of each `a | b`, under `option_key`.
Choices = dict[object, int]
_MOST_ALTERNATIVES = 512


@dataclass(eq=False)
class Spelt:
    """A constant of the pattern that is no plain number, such as an array."""

    value: Any


class Formula:
    """One reading of an arithmetic term: with one option of each `a | b` in it."""

    def __init__(self, form: Sum, choices: Choices) -> None:
        self.form, self.choices = _choosy_first(form), choices
        reads = forms.leaves(form)
        self.reads, self.leaves = len(reads), list(dict.fromkeys(reads))
        # The leaves that an operator must make.
        self.made = [leaf for leaf in self.leaves if isinstance(leaf, Output | Either)]
        joined = forms.with_like_terms_joined(form)
        # A region has an operator of each of these kinds.
        self.needs = [forms.ADDITIVE] * (len(joined) > 1)
        self.needs += [forms.FIELD - forms.ADDITIVE] * any(len(t.factors) > 1 for t in joined)
        self.last_operators = _last_operators(form)

    def __str__(self) -> str:
        return forms.text(self.form, _name)


def option_key(either: Either) -> object:
    return either, "option"


def is_arithmetic(term: Any, is_float: bool = True) -> bool:
    if not isinstance(term, Output) or not term.call.is_bare or term.call.domain or term.index:
        return False
    op_type, inputs = term.call.op_type, term.call.inputs
    if not forms.is_arithmetic(op_type, len(inputs), is_float) or any(t is None for t in inputs):
        return False
    return op_type != "Pow" or forms.is_exponent(_number(inputs[1]), is_float)


def is_opened(term: Any) -> bool:
    """Whether it is an `a | b` of which some option may be a part of the arithmetic around it."""
    return isinstance(term, Either) and any(
        is_arithmetic(option) or is_opened(option) or not isinstance(option, Output | Either)
        for option in term.options
    )


def of_term(term: Output, is_float: bool) -> list[Formula]:
    readings = list(islice(_readings(term, is_float, {}), _MOST_ALTERNATIVES + 1))
    if len(readings) > _MOST_ALTERNATIVES:
        raise EditError(
            f"One sum or product of this pattern has over {_MOST_ALTERNATIVES} alternatives. With "
            "algebraic=True, leave out those that differ only in order, brackets or numbers."
        )
    return [Formula(*reading) for reading in readings]


def _number(term: Any) -> float | None:
    if isinstance(term, Term) or np.ndim(term) or np.asarray(term).dtype.kind in "OSUbc":
        return None
    number: float = np.asarray(term).item()
    return number if math.isfinite(number) else None


def _readings(term: Any, is_float: bool, choices: Choices) -> Iterator[tuple[Sum, Choices]]:
    if is_opened(term):
        key = option_key(term)
        for index, option in enumerate(term.options):
            if choices.get(key, index) == index:
                yield from _readings(option, is_float, choices | {key: index})
    elif is_arithmetic(term, is_float):
        for operands, chosen in _of_each(term.call.inputs, is_float, choices):
            try:
                yield forms.of_operator(term.call.op_type, operands), chosen
            except ArithmeticError:
                raise EditError(
                    "This pattern divides by 0, or takes the root of a negative number."
                ) from None
    elif (number := _number(term)) is not None:
        yield forms.of_number(float(number) if is_float else Fraction(number)), choices
    else:
        yield forms.of_leaf(term if isinstance(term, Term) else Spelt(term)), choices


def _of_each(
    terms: Sequence[Any], is_float: bool, choices: Choices
) -> Iterator[tuple[list[Sum], Choices]]:
    if not terms:
        yield [], choices
        return
    for first, chosen in _readings(terms[0], is_float, choices):
        for others, all_chosen in _of_each(terms[1:], is_float, chosen):
            yield [first, *others], all_chosen


def _laxness(base: Any) -> int:
    if isinstance(base, Capture):
        return 3 if base.is_constant or base.is_attribute else 2
    return 1 if isinstance(base, Group) else 0


def _choosy_first(form: Sum) -> Sum:
    """What fits least is tried first, and a constant's capture last, to take the numbers left."""
    terms = []
    for coefficient, factors in form:
        inner = [
            (base._replace(terms=_choosy_first(base.terms)) if isinstance(base, Group) else base, e)
            for base, e in factors
        ]
        terms.append(Product(coefficient, tuple(sorted(inner, key=lambda f: _laxness(f[0])))))
    return tuple(sorted(terms, key=lambda t: _laxness(t.factors[0][0]) if t.factors else 2))


def _last_operators(form: Sum) -> frozenset[str]:
    """A model is full of sums, and most products cannot end in one."""
    coefficient, factors = form[0]
    if len(form) > 1:
        return forms.ADDITIVE | {"Mul", "Div", "Neg"}
    if len(factors) < 2 or abs(coefficient) >= 2:
        return forms.FIELD
    return forms.FIELD - {"Add", "Sum", "Sqrt"}


def _name(leaf: Any) -> str:
    if isinstance(leaf, Spelt):
        return f"{np.asarray(leaf.value).tolist()!r:.40}"
    if isinstance(leaf, Capture):
        return leaf.name
    return "|".join(dict.fromkeys(head.call.op_type for head in heads(leaf))) + "(...)"
