"""Python source as text: expressions, their brackets, and lines that fit."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

WIDTH = 88
INDENT = " " * 4
_SHORT = 32
# Stands for a space at which a line may break. `repr` escapes it, so no string holds one.
_BREAK = "\t"


class Code(str):
    """Source, which shows as it prints, and in a notebook with colours."""

    __slots__ = ()

    def __repr__(self) -> str:
        return self.rstrip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_markdown_(self) -> str:
        # A fence ends only at the start of a line, where no text from a model is.
        return f"```python\n{self}```"


class Binding(IntEnum):
    """How tightly an expression holds together."""

    SUM = 1
    PRODUCT = 2
    # To Python it is any product, but `a * b @ c` is easy to misread.
    MATRIX_PRODUCT = 3
    SIGN = 4
    POWER = 5
    ATOM = 6


class Expression(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM
    # How deep the calls in it are nested.
    depth: int = 0

    def within(self, least: int) -> str:
        return self.text if self.binding >= least else f"({self.text})"


def infix(left: Expression, sign: str, binding: Binding, right: Expression) -> Expression:
    """Brackets keep the graph's own association, though Python's would give the same value."""
    if binding is Binding.POWER:
        text = f"{left.within(Binding.ATOM)} ** {right.within(Binding.SIGN)}"
    else:
        tighter = Binding.PRODUCT if binding is Binding.SUM else Binding.SIGN
        text = f"{left.within(binding)} {sign} {right.within(tighter)}"
    return Expression(text, binding, max(left.depth, right.depth))


def listed(items: Iterable[str]) -> str:
    """For use between brackets. A short list is kept on one line."""
    text = f",{_BREAK}".join(items)
    return text if len(text) > _SHORT else text.replace(_BREAK, " ")


def grouped(items: list[str]) -> str:
    """Several targets or results, in brackets if they may need more than a line."""
    text = listed(items)
    return items[0] if len(items) == 1 else f"({text})" if _BREAK in text else text


def quoted(text: str | bytes) -> str:
    shown = repr(text)
    return shown if '"' in shown or shown.count("'") > 2 else shown.replace("'", '"')


def wrapped(statement: str, indent: str) -> list[str]:
    """Its lines. Later ones start under its first bracket, unless that leaves little room."""
    first, *rest = statement.split(_BREAK)
    opening = first.find("(") + 1
    if opening and len(indent + first) > WIDTH:
        first, rest, opening = first[:opening], [first[opening:], *rest], 0
    has_room = len(indent) + opening + max(map(len, rest), default=0) <= WIDTH
    hanging = indent + (" " * opening if opening and has_room else INDENT)
    lines = [indent + first]
    for piece in rest:
        if not lines[-1].endswith("(") and len(lines[-1]) + 1 + len(piece) <= WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(hanging + piece)
    return lines
