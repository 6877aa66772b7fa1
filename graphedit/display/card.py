"""What a view holds, apart from how it is shown: `terminal` and `markup` render it."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, Self, TypeVar, overload

from graphedit.errors import MissingKeyError, suggestion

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


def amount(number: float) -> str:
    """Such as `4.09 G`."""
    for unit in ("", " k", " M", " G", " T"):
        if number < 999.5 or unit == " T":
            break
        number /= 1000
    return f"{number:.3g}{unit}" if number < 999.5 else f"{number:,.0f}{unit}"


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


class Lookup(Shown, Mapping[str, T]):
    """A result that is a mapping by name. `names` lets a handle stand for its name."""

    def __init__(self, items: Mapping[str, T], names: Mapping[Any, str], noun: str) -> None:
        self._items, self._aliases, self._noun = items, names, noun

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items or key in self._aliases

    def __getitem__(self, key: Any) -> T:
        if key not in self:
            name = getattr(key, "name", key)
            raise MissingKeyError(
                f"This report has no {self._noun} {name!r}.{suggestion(str(name), self._items)}"
            )
        return self._items[self._aliases.get(key, key)]

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes by names alone, since a handle leads to the whole graph."""
        return vars(self) | {"_aliases": {}}

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._items)
