"""One entry of a diff."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from graphedit.display.card import MOST_ROWS, Card, Shown, Table, Toned, brief, count, plain
from graphedit.edits.copying import HoldsHandles
from graphedit.reports.plain_data import plain_data

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

    Handle = Node | Tensor | Graph

Action = Literal["added", "removed", "renamed", "changed"]
Kind = Literal["node", "constant", "input", "output", "function", "opset", "metadata", "property"]
_LONG_NAME = 27
_PATHS = ("input", "output", "source", "name", "node name")
_SIGNS: dict[Action, object] = {"added": Toned("+", "good"), "removed": Toned("-", "bad")}


@dataclass(frozen=True)
class Detail:
    """One respect in which two things differ. `None` stands for what is absent."""

    field: str
    before: Any = None
    after: Any = None
    # Says it in words, where the two sides do not.
    note: str = ""

    def __str__(self) -> str:
        sides = self.before, self.after
        if all(isinstance(side, list) and len(side) == 1 for side in sides):
            sides = self.before[0], self.after[0]
        if self.field.startswith(_PATHS) and all(isinstance(side, str) for side in sides):
            sides = _differing_parts(*sides)
        return f"{self.field} {self.note or ' → '.join(map(_short, sides))}".strip()


def _differing_parts(old: str, new: str) -> tuple[str, str]:
    """Two long paths, such as exporters make of names, cut down to where they differ."""
    if len(old + new) <= 2 * _LONG_NAME:
        return old, new
    ours, theirs = old.split("/"), new.split("/")
    for end in (0, -1):
        shared = 0
        while min(len(ours), len(theirs)) > 1 and ours[end] == theirs[end]:
            del ours[end], theirs[end]
            shared += 1
        for parts in (ours, theirs):
            if shared:
                parts[end] = f"{parts[end]}/…" if end else f"…/{parts[end]}"
        if len("/".join(ours + theirs)) <= 2 * _LONG_NAME:
            break
    ends = _ending("/".join(ours)), _ending("/".join(theirs))
    return ends if ends[0] != ends[1] else (old, new)


def _ending(name: str) -> str:
    cut = name.find("/", len(name) - _LONG_NAME) if len(name) > _LONG_NAME else -1
    return f"…{name[cut:]}" if cut > 0 else name


def _short(value: object) -> str:
    if isinstance(value, list):
        return f"({brief(('-' if item is None else item for item in value), 4)})"
    return "none" if value is None else plain(value, 80) or '""'


@dataclass(frozen=True, repr=False)
class Change(HoldsHandles, Shown):
    """Something that was added, removed, renamed or changed, with all that differs about it.

    `before` and `after` are its handles in the two graphs: a `Node`, a `Tensor` for constants,
    inputs and outputs, a `Graph` for functions, or `None`. `scope` is empty in the main graph.
    `largest_difference` is set for a constant whose values differ.
    """

    action: Action
    kind: Kind
    name: str
    details: tuple[Detail, ...]
    before: Handle | None = None
    after: Handle | None = None
    scope: str = ""
    largest_difference: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The change as plain data, without the handles."""
        return {k: plain_data(v) for k, v in vars(self).items() if k not in ("before", "after")}

    def _rows(self) -> list[tuple[object, ...]]:
        said = [*map(str, self.details), *[f"in {self.scope}"] * bool(self.scope)]
        lines = [f"{self.name}  {said[0]}", *said[1:]]
        if self.details[0].field and (len(self.details) > 1 or len(lines[0]) > 64):
            lines = [self.name, *said]
        first = _SIGNS.get(self.action, "~"), self.kind, lines[0]
        return [first, *(("", "", f"  {line}") for line in lines[1:])]

    def _card(self) -> Card:
        about: list[tuple[str, object]] = [("in", self.scope)] * bool(self.scope)
        about += [(d.field, str(d).removeprefix(d.field).strip()) for d in self.details]
        return Card(self.name, f"{self.kind}, {self.action}", about)


def change_table(
    changes: Sequence[Change], most_rows: int | None, heading: str = "change"
) -> Table:
    rows: list[tuple[object, ...]] = []
    left = len(changes)
    for change in changes:
        if most_rows is not None and len(rows) >= most_rows:
            break
        rows += change._rows()
        left -= 1
    table = Table(["", "kind", heading], rows, most=most_rows and most_rows + MOST_ROWS)
    table.rest = f"… and {count(left, 'more change')}" if left else table.rest
    return table
