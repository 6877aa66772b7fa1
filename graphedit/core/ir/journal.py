"""The record of primitive edits, which drives rollback, undo and redo."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from graphedit import limits

S = TypeVar("S")
V = TypeVar("V")
# A setter, what it was called on, and the values before and after.
Record = tuple[Callable[[Any, Any], None], Any, Any, Any]


class Entry(NamedTuple):
    """One undo step."""

    label: str
    records: list[Record]
    # The label and the range of records of each pass in it.
    parts: list[tuple[str, int, int]]
    held_bytes: int


class Journal:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.parts: list[tuple[str, int, int]] = []
        self.depth = 0
        self.held_bytes = 0
        self.done: deque[Entry] = deque()
        self.undone: list[Entry] = []
        self._version = 0
        self._committed = 0
        self._committed_bytes = 0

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

    def roll_back(self, mark: int) -> None:
        records = self.records
        while len(records) > mark:
            setter, subject, old, _ = records.pop()
            self._version += 2
            setter(subject, old)
        while self.parts and self.parts[-1][2] > mark:
            self.parts.pop()

    def commit(self, label: str) -> None:
        self._push(Entry(label, self.records, self.parts, self.held_bytes))
        self._version += len(self.records)
        self.records = []
        self.undone.clear()
        while len(self.done) > limits.UNDO_STEPS or (
            self._committed_bytes > limits.UNDO_BYTES and len(self.done) > 1
        ):
            self._committed_bytes -= self.done.popleft().held_bytes

    def _push(self, entry: Entry) -> None:
        self.done.append(entry)
        self._committed += len(entry.records)
        self._committed_bytes += entry.held_bytes

    def undo(self) -> None:
        entry = self.done.pop()
        for setter, subject, old, _ in reversed(entry.records):
            setter(subject, old)
        self._committed -= len(entry.records)
        self._committed_bytes -= entry.held_bytes
        self._version += 1
        self.undone.append(entry)

    def redo(self) -> None:
        entry = self.undone.pop()
        for setter, subject, _, new in entry.records:
            setter(subject, new)
        self._version += 1
        self._push(entry)
