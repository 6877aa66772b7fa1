"""What a view holds, apart from how it is shown: `terminal` and `markup` render it."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, Self, TypeVar, overload

T = TypeVar("T")
MOST_ROWS = 20
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(value: object, most: int = 160) -> str:
    """Text from a model, cut short, with control characters spelled out."""
    text = str(value)
    if len(text) > most:
        text = f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
    return _INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def byte_count(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 1000 or unit == "GB":
            break
        size /= 1000
    return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"


def brief(items: Iterable[object], most: int = 6) -> str:
    everything = list(items)
    rest = f", … {len(everything) - most:,} more" if len(everything) > most else ""
    return ", ".join(plain(item, 80) for item in everything[:most]) + rest


@dataclass(frozen=True)
class Toned:
    """A cell in the colour of good or bad news."""

    text: str
    tone: Literal["good", "bad"]

    def __str__(self) -> str:
        return self.text


class Sentence(str):
    """A cell that is wrapped, where another would be cut short."""

    __slots__ = ()


class Table:
    """Rows are cut at `most`. A heading that starts with `>` aligns its column to the right."""

    def __init__(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[object]],
        total: int | None = None,
        most: int | None = MOST_ROWS,
    ) -> None:
        self.headings = [heading.removeprefix(">") for heading in headings]
        self.right = [heading.startswith(">") for heading in headings]
        if total is None:
            rows = list(rows)
            total = len(rows)
        self.rows = list(islice(rows, most))
        self.rest = f"… and {total - len(self.rows):,} more" if total > len(self.rows) else ""


@dataclass
class Histogram:
    counts: Sequence[int]
    low: float
    high: float


@dataclass
class Card:
    title: str
    subtitle: str = ""
    facts: Sequence[tuple[str, object]] = ()
    tables: Sequence[Table] = field(default_factory=list)
    histogram: Histogram | None = None


class Shown:
    """Prints as a table, and shows as a card in a notebook."""

    __slots__ = ()

    def _card(self) -> Card:
        raise NotImplementedError

    def __repr__(self) -> str:
        from graphedit.display import terminal

        return terminal.text(self._card())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        from graphedit.display import markup

        return markup.html(self._card())


class Listing(Shown, Sequence[T]):
    """A result that is a sequence."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = list(items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._items == list(other)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> T | Self:
        if not isinstance(index, slice):
            return self._items[index]
        part = copy.copy(self)
        part._items = self._items[index]
        return part
