"""Atomic steps. Everything that changes a model runs inside one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants, scopes
from graphedit.core.ir.journal import Recurring
from graphedit.core.mutate import primitives
from graphedit.errors import EditError
from graphedit.interrupts import Guarded

if TYPE_CHECKING:
    from graphedit.core.ir.state import Document
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


class AtomicEdit:
    """All or nothing. The outermost step is one entry of the history; inner ones are savepoints.

    By itself it is not safe from interrupts, and relies on a `GuardedEdit` around it.
    """

    __slots__ = ("always", "doc", "editing", "is_edit", "label", "mark", "outer")

    def __init__(self, scope: Graph, label: str, is_edit: bool, always: bool) -> None:
        doc = self.doc = scope._doc
        self.label, self.is_edit, self.always = label, is_edit, always
        if doc.closed or not scope._alive:
            doc.require_open()
            raise EditError("This body or function was removed. undo() that edit to use it.")

    def __enter__(self) -> Any:
        doc = self.doc
        self.outer, self.mark, self.editing = doc.step, len(doc.journal.records), doc.editing
        doc.step, doc.editing = self, doc.editing + self.is_edit

    def __exit__(self, failure: object, error: object, trace: object) -> None:
        doc = self.doc
        if failure is None and doc.step is self:
            if doc.orphans and not self.editing:
                drop_orphans(doc)
            doc.step, doc.editing = self.outer, self.editing
        elif self.is_unfinished():
            doc.journal.roll_back(self.mark)
            doc.step, doc.editing = self.outer, self.editing
            if failure is None:
                raise _left_open()

    def is_unfinished(self) -> bool:
        """False once it has ended, or a step around it has ended for it."""
        step = self.doc.step
        while step is not None and step is not self:
            step = step.outer
        return step is self


def _left_open() -> EditError:
    return EditError(
        "An edit or a transaction inside this one never ended, so all was rolled back. "
        "If an interrupt was caught there, raise it again."
    )


class GuardedEdit(Guarded, AtomicEdit):
    """A step that is done or not done, wherever an interrupt strikes."""

    # Whether an interrupt in an inner step will end this one too. A user's block may catch it.
    guards_inner_steps = True

    def __enter__(self) -> Any:
        doc = self.doc
        if doc.guard is not None or doc.journal.to_take_back:
            doc.require_open()
        self.outer, self.mark, self.editing = doc.step, len(doc.journal.records), doc.editing
        self.around = doc.guard, doc.site, doc.focus
        self.is_open = True
        doc.step, doc.guard, doc.editing = self, self, doc.editing + self.is_edit

    def complete(self) -> None:
        doc = self.doc
        if doc.step is not self:
            if self.is_unfinished():
                raise _left_open()
            return
        if doc.orphans and not self.editing:
            drop_orphans(doc)
        if self.outer is None:
            doc.journal.commit(self.label, self.always)
        doc.step, doc.guard, doc.editing = self.outer, self.around[0], self.editing

    def clean_up(self) -> None:
        if self.is_unfinished():
            doc = self.doc
            doc.journal.roll_back(self.mark)
            guard, doc.site, doc.focus = self.around
            if self.outer is None:
                journal = doc.journal
                journal.parts, journal.notes, journal.held_bytes, doc.orphans = [], [], 0, []
            doc.step, doc.guard, doc.editing = self.outer, guard, self.editing


def edit(scope: Graph, label: str) -> AtomicEdit:
    """One public edit. The constants that it orphans go when the outermost edit ends."""
    guard = scope._doc.guard
    if guard is not None and guard.guards_inner_steps and guard.watchers and guard.watchers[0]():
        return AtomicEdit(scope, label, True, True)
    return GuardedEdit(scope, label, True, True)


def group(scope: Graph, label: str, *, always: bool = False) -> AtomicEdit:
    """Several edits as one step, each of them behaving as it would alone.

    If they change nothing, there is a step in the history only with `always`.
    """
    return GuardedEdit(scope, label, False, always)


class _Trial(GuardedEdit):
    def __enter__(self) -> None:
        self.orphans = list(self.doc.orphans)
        super().__enter__()

    def complete(self) -> None:
        self.clean_up()

    def clean_up(self) -> None:
        if self.is_unfinished():
            self.doc.orphans = self.orphans
        super().clean_up()


def trial(scope: Graph) -> AtomicEdit:
    """Edits that are always taken back."""
    return _Trial(scope, "", True, False)


class Focus:
    """Inside an edit: have new nodes go in `scope`, even if an outer scope's builder makes them."""

    def __init__(self, scope: Graph) -> None:
        self.scope, self.before = scope, scope._doc.focus

    def __enter__(self) -> None:
        self.scope._doc.focus = self.scope

    def __exit__(self, failure: object, error: object, trace: object) -> None:
        self.scope._doc.focus = self.before


@contextmanager
def part(scope: Graph, label: str) -> Iterator[None]:
    """Have the history show these edits as one part of the step that is open."""
    journal = scope._doc.journal
    start, inner_parts = len(journal.records), len(journal.parts)
    yield
    journal.parts[inner_parts:] = [(label, start, len(journal.records))]


def note_part(scope: Graph, label: str, start: int) -> None:
    """Add the records from `start` on to what the history shows under this label."""
    journal = scope._doc.journal
    while journal.parts and journal.parts[-1][2] > start:
        journal.parts.pop()
    if len(journal.records) > start:
        journal.parts.append((Recurring(label), start, len(journal.records)))


@contextmanager
def recurring_part(scope: Graph, label: str) -> Iterator[None]:
    """Add these edits, if there are any, to what the history shows under this label."""
    start = len(scope._doc.journal.records)
    yield
    note_part(scope, label, start)


def note(scope: Graph, text: str) -> None:
    """Have the history show a sentence under the step that is open."""
    journal = scope._doc.journal
    journal.notes.append((text, len(journal.records)))


def unless_unused(constant: Tensor) -> Tensor:
    """Have a new constant go at the end of the edit, if nothing reads it by then."""
    constant._graph._doc.orphans.append(constant)
    return constant


def drop_orphans(doc: Document) -> None:
    orphans, doc.orphans = doc.orphans, []
    for tensor in orphans:
        if not tensor._alive or tensor._uses or scopes.is_used(tensor):
            continue
        if constants.is_constant(tensor) or scopes.is_missing(tensor):
            if tensor._producer is None:
                primitives.remove_tensor(tensor)
            else:
                primitives.remove_node(tensor._producer)
