"""Atomic steps. Everything that changes a model runs inside one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes
from graphedit.core.mutate import primitives
from graphedit.errors import EditError

if TYPE_CHECKING:
    from graphedit.core.ir.state import Document
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


class AtomicEdit:
    """All or nothing. The outermost step is one entry of the history; inner ones are savepoints."""

    __slots__ = ("always", "doc", "is_edit", "label", "mark")

    def __init__(self, scope: Graph, label: str, is_edit: bool = True, always: bool = True) -> None:
        doc = self.doc = scope._doc
        self.label, self.is_edit, self.always = label, is_edit, always
        if doc.closed or not scope._alive:
            doc.require_open()
            raise EditError("This body or function was removed. undo() that edit to use it.")

    def __enter__(self) -> AtomicEdit:
        doc = self.doc
        self.mark = len(doc.journal.records)
        doc.journal.depth += 1
        doc.editing += self.is_edit
        return self

    def roll_back(self) -> None:
        self.doc.journal.roll_back(self.mark)

    def __exit__(self, failure: type[BaseException] | None, error: object, trace: object) -> None:
        doc = self.doc
        journal = doc.journal
        doc.editing -= self.is_edit
        journal.depth -= 1
        if failure is not None:
            self.roll_back()
        elif doc.orphans and not doc.editing:
            drop_orphans(doc)
        if not journal.depth:
            if failure is None and (journal.records or self.always):
                journal.commit(self.label)
            journal.parts, journal.held_bytes = [], 0
            doc.orphans.clear()


def edit(scope: Graph, label: str) -> AtomicEdit:
    """One public edit. The constants that it orphans go when the outermost edit ends."""
    return AtomicEdit(scope, label)


def group(scope: Graph, label: str, *, always: bool = False) -> AtomicEdit:
    """Several edits as one step, each of them behaving as it would alone.

    If they change nothing, there is a step in the history only with `always`.
    """
    return AtomicEdit(scope, label, is_edit=False, always=always)


@contextmanager
def trial(scope: Graph) -> Iterator[None]:
    """Edits that are always taken back."""
    doc = scope._doc
    orphans = list(doc.orphans)
    with AtomicEdit(scope, "", is_edit=True, always=False) as step:
        try:
            yield
        finally:
            step.roll_back()
            doc.orphans[:] = orphans


@contextmanager
def focused(scope: Graph) -> Iterator[None]:
    """Have new nodes go in `scope`, even if an outer scope's builder makes them."""
    doc = scope._doc
    before, doc.focus = doc.focus, scope
    try:
        yield
    finally:
        doc.focus = before


@contextmanager
def part(scope: Graph, label: str) -> Iterator[None]:
    """Have the history show these edits as one part of the step that is open."""
    journal = scope._doc.journal
    start, inner_parts = len(journal.records), len(journal.parts)
    yield
    journal.parts[inner_parts:] = [(label, start, len(journal.records))]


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
