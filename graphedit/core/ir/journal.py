"""The record of primitive edits, which drives rollback, undo and redo.

An interrupt can come between any two lines. So fields that must agree change in one statement, and
the work that is left is noted before it begins, for `replay` to finish.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from graphedit import limits
from graphedit.interrupts import insist

S = TypeVar("S")
V = TypeVar("V")
# A setter, what it was called on, and the values before and after.
Record = tuple[Callable[[Any, Any], None], Any, Any, Any]


class Recurring(str):
    """The label of a pass that takes turns with others. The history adds up its parts."""

    __slots__ = ()


@dataclass(slots=True)
class Entry:
    """One undo step."""

    label: str
    records: list[Record]
    # The label and the range of records of each pass in it.
    parts: list[tuple[str, int, int]]
    # Of the weights that this step and all before it have set.
    held_bytes: int
    # What the edits had to say, such as why they left a node alone.
    notes: list[str]


class Journal:
    def __init__(self) -> None:
        # Of the step that is open.
        self.records: list[Record] = []
        self.parts: list[tuple[str, int, int]] = []
        # Each with the number of records before it.
        self.notes: list[tuple[str, int]] = []
        self.held_bytes = 0
        # The first `count` steps are done, and the rest undone.
        self.steps: list[Entry] = []
        self.count = 0
        # What is left of a rollback, an undo or a redo. The last comes first.
        self.to_take_back: list[Record] = []
        self._version = 0
        self._committed = 0
        self._forgotten_bytes = 0

    @property
    def done(self) -> list[Entry]:
        return self.steps[: self.count]

    @property
    def position(self) -> int:
        """How many records lie between the loaded model and this one."""
        return self._committed + len(self.records)

    @property
    def version(self) -> int:
        """Changes with every change and never comes back, so it can key a cache."""
        return self._version + len(self.records)

    def do(self, setter: Callable[[S, V], None], subject: S, old: V, new: V) -> None:
        self.records.append((setter, subject, old, new))
        setter(subject, new)

    def replay(self) -> None:
        """Finish the rollback, undo or redo that has begun."""
        records = self.to_take_back
        for setter, subject, old, _ in reversed(records):
            setter(subject, old)
            records.pop()

    def roll_back(self, mark: int) -> None:
        self.replay()
        if doomed := self.records[mark:]:
            self._version += 2 * len(doomed)
            self.records[mark:], self.to_take_back = [], doomed
            self.replay()
        while self.parts and self.parts[-1][2] > mark:
            self.parts.pop()
        while self.notes and self.notes[-1][1] > mark:
            self.notes.pop()

    def commit(self, label: str, even_if_empty: bool) -> None:
        steps, at, records, parts = self.steps, self.count, self.records, self.parts
        held = self.held_bytes + (steps[at - 1].held_bytes if at else self._forgotten_bytes)
        notes = [text for text, _ in self.notes] if self.notes else []
        self.parts, self.notes, self.held_bytes = [], [], 0
        if not records and not even_if_empty:
            return
        entry, end = Entry(label, records, parts, held, notes), self._committed + len(records)
        self._version += len(records)
        steps[at:], self.count, self._committed, self.records = (entry,), at + 1, end, []
        while len(steps) > limits.UNDO_STEPS or (
            held - self._forgotten_bytes > limits.UNDO_BYTES and len(steps) > 1
        ):
            steps[:1], self.count, self._forgotten_bytes = (), self.count - 1, steps[0].held_bytes

    def undo(self) -> None:
        records = self.steps[self.count - 1].records
        self._travel(self.count - 1, self._committed - len(records), records[:])

    def retract(self, position: int) -> None:
        """Take back the last edit, which began at this position, and leave nothing to redo."""
        if self.records:
            self.roll_back(position - self._committed)
        else:
            self.undo()
            del self.steps[self.count :]

    def redo(self) -> None:
        records = self.steps[self.count].records
        inverses = [(setter, subject, new, old) for setter, subject, old, new in reversed(records)]
        self._travel(self.count + 1, self._committed + len(records), inverses)

    def _travel(self, count: int, position: int, records: list[Record]) -> None:
        self._version += 1
        try:
            try:
                self.count, self._committed, self.to_take_back = count, position, records
                self.replay()
            except BaseException:
                insist(self.replay)
                raise
        except BaseException:  # A second interrupt may have come before `insist` began.
            insist(self.replay)
            raise
