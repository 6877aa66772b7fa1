"""Grouping edits, and taking them back."""

from __future__ import annotations

from contextlib import AbstractContextManager, ContextDecorator
from typing import TYPE_CHECKING

from graphedit.core.check import dump
from graphedit.core.ir.load import load_like
from graphedit.core.mutate.editing import GuardedEdit
from graphedit.errors import EditError
from graphedit.verify import verify as verification
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from graphedit.core.ir.journal import Journal
    from graphedit.graph import Graph


def transaction(
    graph: Graph, verify: bool = False, feeds: ManyFeeds = None, *, label: str = "transaction"
) -> AbstractContextManager[Graph]:
    """Make the edits in a `with` block all or nothing, and one undo step. Blocks can nest.

    With `verify=True` the block is also rolled back, with a `VerificationError`, if it changed
    the outputs. `label` names the step in `history`.

    >>> g = ge.example()
    >>> with g.transaction(verify=True):
    ...     conv = g.node("MatMul_3").to_conv().rename("projection")
    >>> len(g.history)
    1
    """
    return _Transaction(graph, verify, feeds, label)


class _Transaction(GuardedEdit, ContextDecorator):
    guards_inner_steps = False

    def __init__(self, graph: Graph, verify: bool, feeds: ManyFeeds, label: str) -> None:
        self.graph, self.verify, self.feeds, self.label = graph, verify, feeds, label

    def _recreate_cm(self) -> _Transaction:
        return _Transaction(self.graph, self.verify, self.feeds, self.label)

    def __enter__(self) -> Graph:
        if self.is_open:
            raise EditError("This transaction is open already. Call transaction() for another.")
        super().__init__(self.graph, self.label, is_edit=False, always=False)
        self.before = dump.skeleton(self.graph) if self.verify else None
        super().__enter__()
        return self.graph

    def complete(self) -> None:
        if self.before is not None and len(self.doc.journal.records) > self.mark:
            with load_like(self.graph, self.before) as reference:
                verification.verify(self.doc.main, reference, self.feeds)
        super().complete()


def _journal(graph: Graph, verb: str) -> Journal:
    graph._doc.require_open()
    journal = graph._doc.journal
    if graph._doc.step is not None:
        raise EditError(f"Cannot {verb} inside a transaction. Raise an exception to roll it back.")
    if journal.count == (0 if verb == "undo" else len(journal.steps)):
        raise EditError(f"There is nothing to {verb}. See history for the steps that are kept.")
    return journal


def undo(graph: Graph) -> Graph:
    """Take back the last step. The same bytes are restored, and removed handles work again.

    >>> g = ge.example()
    >>> relu = g.node("Relu_0")
    >>> relu.remove().undo().node("Relu_0") is relu
    True
    """
    _journal(graph, "undo").undo()
    return graph


def redo(graph: Graph) -> Graph:
    """Repeat the step that was last undone. Any new edit ends the chance to.

    >>> len(ge.example().node("Relu_0").remove().undo().redo().find("Relu"))
    0
    """
    _journal(graph, "redo").redo()
    return graph
