"""One entry of a diff."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from graphedit.display.card import Card, Shown, Table, Toned, brief, plain
from graphedit.inspection.plain_data import plain_data

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

    Handle = Node | Tensor | Graph

Action = Literal["added", "removed", "renamed", "changed"]
Kind = Literal["node", "constant", "input", "output", "function", "opset", "metadata", "property"]
_HEADINGS = ["", "kind", "name", "change"]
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
        said = self.note or f"{_short(self.before)} → {_short(self.after)}"
        return f"{self.field} {said}".strip()


def _short(value: object) -> str:
    if isinstance(value, list):
        return f"({brief(('-' if item is None else item for item in value), 4)})"
    return "none" if value is None else plain(value, 80) or '""'


@dataclass(frozen=True, repr=False)
class Change(Shown):
    """Something that was added, removed, renamed or changed, with all that differs about it.

    `before` and `after` are its handles in the two graphs: a `Node`, a `Tensor` for constants,
    inputs and outputs, a `Graph` for functions, or `None`. `scope` is empty in the main graph.
    `largest_difference` is set for a constant whose values differ.
    """

    action: Action
    kind: Kind
    name: str
    details: tuple[Detail, ...] = ()
    before: Handle | None = None
    after: Handle | None = None
    scope: str = ""
    largest_difference: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The change as plain data, without the handles."""
        return {k: plain_data(v) for k, v in vars(self).items() if k not in ("before", "after")}

    def _row(self) -> tuple[object, ...]:
        said = [*map(str, self.details), *[f"in {self.scope}"] * bool(self.scope)]
        return _SIGNS.get(self.action, "~"), self.kind, self.name, "; ".join(said)

    def _card(self) -> Card:
        about: list[tuple[str, object]] = [("in", self.scope)] * bool(self.scope)
        about += [(d.field, str(d).removeprefix(d.field).strip()) for d in self.details]
        return Card(self.name, f"{self.kind}, {self.action}", about)


def change_table(changes: Iterable[Change], total: int, most: int | None) -> Table:
    return Table(_HEADINGS, (change._row() for change in changes), total, most)
