"""What the steps in a graph's undo history did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, Any, overload

from graphedit.core.ir.journal import Entry, Record, Recurring
from graphedit.core.ir.state import NodeState, TensorState
from graphedit.core.mutate import primitives
from graphedit.display import frames, words
from graphedit.display.card import MOST_ROWS, Card, Sentence, Shown, Table, count

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Step(Shown):
    """One undo step: the nodes `added` and `removed`, by operator.

    `changed` counts the other nodes and tensors that it touched. A step made by `apply` or
    `optimize` has one of its `parts` for each pass. `notes` are sentences on what it chose, such
    as the range on which a lowering holds.
    """

    label: str
    added: Counter[str]
    removed: Counter[str]
    changed: int
    parts: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()

    def _rows(self, number: object, indent: str = "") -> list[tuple[object, ...]]:
        is_list = len(self.parts) > 1 and ", " in self.label
        own = (
            number,
            indent + (f"{len(self.parts)} passes" if is_list else self.label),
            words.tally(self.added, 3),
            words.tally(self.removed, 3),
            self.changed or "",
        )
        parts = () if [part.label for part in self.parts] == [self.label] else self.parts
        return [own, *(row for part in parts for row in part._rows("", "↳ "))]

    def _card(self) -> Card:
        return Card("Step", tables=[Table(_HEADINGS, self._rows("")), *_notes([("", self)])])

    def to_dataframe(self) -> DataFrame:
        """A row for each of its parts, or else one for itself. Needs pandas."""
        return _frame(self.parts or [self])

    def to_dict(self) -> dict[str, Any]:
        """The step as plain data."""
        counts = {"added": dict(self.added), "removed": dict(self.removed), "changed": self.changed}
        parts = [part.to_dict() for part in self.parts]
        notes = {"notes": list(self.notes)} if self.notes else {}
        return {"label": self.label, **counts, "parts": parts, **notes}


_HEADINGS = [">#", "step", "added", "removed", ">changed"]


def _frame(steps: Iterable[Step]) -> DataFrame:
    rows = (
        (
            s.label,
            s.added.total(),
            s.removed.total(),
            s.changed,
            dict(s.added),
            dict(s.removed),
            " ".join(s.notes),
        )
        for s in steps
    )
    columns = ["label", "added", "removed", "changed", "added_ops", "removed_ops", "notes"]
    return frames.frame(columns, rows)


def _notes(steps: Iterable[tuple[object, Step]]) -> list[Table]:
    rows = [(number, Sentence(text)) for number, step in steps for text in step.notes]
    return [Table([">#", "note"], rows, most=3 * MOST_ROWS)] if rows else []


def _step(
    label: str, records: list[Record], parts: Iterable[Step] = (), notes: Iterable[str] = ()
) -> Step:
    records = [part for record in records for part in primitives.spelt_out(record)]
    balance: dict[NodeState, int] = {}
    for setter, subject, _, new in records:
        if isinstance(subject, NodeState):
            change = 0 if setter is not primitives.put_node else -1 if new is None else 1
            balance[subject] = balance.get(subject, 0) + change
    passing = {subject for setter, subject, _, _ in records if setter is primitives.put_node}
    added, removed = (
        Counter(n._op_type for n, b in balance.items() if b == sign) for sign in (1, -1)
    )
    changed = len(balance.keys() - passing) + len(_changed_tensors(records))
    return Step(label, added, removed, changed, tuple(parts), tuple(dict.fromkeys(notes)))


def _changed_tensors(records: list[Record]) -> set[TensorState]:
    """Those that were touched, less those that came or went. A change of a port always counts."""
    touched: set[TensorState] = set()
    passing: set[TensorState] = set()
    at_ports: set[TensorState] = set()
    for setter, subject, old, new in records:
        if setter is primitives.put_node:
            passing.update((old or new)[1])
        elif setter is primitives.put_tensor:
            passing.add(subject)
        elif setter is primitives.put_ports:
            before, after = ({id(p): p.tensor for p in side.values() if p} for side in (old, new))
            both = before | after
            at_ports.update(both[key] for key in before.keys() ^ after.keys())
        elif isinstance(subject, TensorState):
            touched.add(subject)
    return (touched - passing) | at_ports


class History(Shown, Sequence[Step]):
    """A graph's undo steps, oldest first.

    >>> g = ge.example()
    >>> g.node("Relu_0").remove().history[-1].removed
    Counter({'Relu': 1})
    """

    def __init__(self, entries: Iterable[Entry | Step]) -> None:
        self._entries = list(entries)

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> History: ...
    def __getitem__(self, index: int | slice) -> Step | History:
        if isinstance(index, slice):
            return History(self._entries[index])
        entry = self._entries[index]
        if isinstance(entry, Step):
            return entry
        parts: dict[object, tuple[str, list[Record]]] = {}
        for number, (name, start, end) in enumerate(entry.parts):
            key = name if isinstance(name, Recurring) else number
            parts.setdefault(key, (str(name), []))[1].extend(entry.records[start:end])
        return _step(entry.label, entry.records, starmap(_step, parts.values()), entry.notes)

    def to_dataframe(self) -> DataFrame:
        """A row for each step. `added` and `removed` count its nodes. Needs pandas."""
        return _frame(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the steps alone, since their records lead to the whole graph."""
        return History, (list(self),)

    def _card(self) -> Card:
        first = max(len(self) - MOST_ROWS, 0)
        steps = [(index + 1, self[index]) for index in range(first, len(self))]
        rows = [row for number, step in steps for row in step._rows(number)]
        summary = count(len(self), "step") + f", the last {MOST_ROWS} shown" * bool(first)
        tables = [Table(_HEADINGS, rows, most=3 * MOST_ROWS), *_notes(steps)]
        return Card("History", summary, tables=tables)

    def to_dict(self) -> dict[str, Any]:
        """The steps as plain data."""
        return {"steps": [step.to_dict() for step in self]}
