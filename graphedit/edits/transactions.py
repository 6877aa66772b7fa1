"""Grouping edits, and taking them back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from graphedit.core.check import dump
from graphedit.core.ir.load import load_like
from graphedit.core.mutate.editing import group
from graphedit.errors import EditError
from graphedit.verify import verify as verification
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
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
    return _transaction(graph, verify, feeds, label)


@contextmanager
def _transaction(graph: Graph, verify: bool, feeds: ManyFeeds, label: str) -> Iterator[Graph]:
    doc = graph._doc
    with group(graph, label):
        before, position = dump.skeleton(graph) if verify else None, doc.journal.position
        yield graph
        if before is not None and doc.journal.position != position:
            with load_like(graph, before) as reference:
                verification.verify(doc.main, reference, feeds)


def _require_step(graph: Graph, verb: str, available: object) -> None:
    graph._doc.require_open()
    if graph._doc.journal.depth:
        raise EditError(f"Cannot {verb} inside a transaction. Raise an exception to roll it back.")
    if not available:
        raise EditError(f"There is nothing to {verb}. See history for the steps that are kept.")


def undo(graph: Graph) -> Graph:
    """Take back the last step. The same bytes are restored, and removed handles work again.

    >>> g = ge.example()
    >>> relu = g.node("Relu_0")
    >>> relu.remove().undo().node("Relu_0") is relu
    True
    """
    _require_step(graph, "undo", graph._doc.journal.done)
    graph._doc.journal.undo()
    return graph


def redo(graph: Graph) -> Graph:
    """Repeat the step that was last undone. Any new edit ends the chance to.

    >>> len(ge.example().node("Relu_0").remove().undo().redo().find("Relu"))
    0
    """
    _require_step(graph, "redo", graph._doc.journal.undone)
    graph._doc.journal.redo()
    return graph
