"""Passes that are made of rewrites at single nodes, and the worklist that runs them together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol

from graphedit.core.ir import order, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate import wiring
from graphedit.core.mutate.editing import group, note_part
from graphedit.errors import EditError
from graphedit.passes.common import is_sound
from graphedit.rewrite.retyping import Retypings
from graphedit.rewrite.rules import DeclinedError, Rule

if TYPE_CHECKING:
    from graphedit import Graph, Node

# Rewrites that go on past this many for each node are undoing each other.
_MOST_FOR_A_NODE = 100


class Rewrite(Protocol):
    """`apply` edits at the node, or does nothing. It gets only sound nodes of ONNX's own domain.

    It may decline with `require`, before it edits or inside `replacing`. What the node read and
    nothing needs any more is removed for it. If it has a method `finish(graph, is_settled)`, that
    is called at the end of each sweep, and told whether the sweep has changed nothing.
    """

    @property
    def op_types(self) -> Collection[str] | None:
        """Where it is tried. None is everywhere."""

    def apply(self, node: Node, /) -> object: ...


class _Plain(NamedTuple):
    op_types: Collection[str] | None
    apply: Callable[[Node], object]


def at(*op_types: str) -> Callable[[Callable[[Node], object]], Rewrite]:
    """Makes a rewrite of a function of a node."""
    return lambda function: _Plain(op_types or None, function)


def _started(given: Rewrite | Rule | type[Rewrite]) -> Rewrite:
    if isinstance(given, Rule):
        retypings = Retypings()
        return _Plain(given._op_types(), lambda node: given._rewrite_at(node, retypings))
    return given() if isinstance(given, type) else given


class Step:
    """The rewrites of one pass. A class among them is made anew for each sweep, to hold a memo."""

    def __init__(self, name: str, *rewrites: Rewrite | Rule | type[Rewrite]) -> None:
        self.name, self.rewrites = name, rewrites

    def run(self, graph: Graph) -> Graph:
        with group(graph, self.name):
            settle(graph, [self])
        return graph


class _Sweep(dict[str, list[tuple[str, Rewrite]]]):
    """Visits the nodes in order. It holds the rewrites to try, by operator."""

    def __init__(self, graph: Graph, steps: Sequence[Step], notes_parts: bool) -> None:
        self.graph, self.notes_parts = graph, notes_parts
        self.rewrites = [(step.name, _started(given)) for step in steps for given in step.rewrites]

    def __missing__(self, op_type: str) -> list[tuple[str, Rewrite]]:
        found = self[op_type] = [
            (name, rewrite)
            for name, rewrite in self.rewrites
            if rewrite.op_types is None or op_type in rewrite.op_types
        ]
        return found

    def run(self) -> None:
        pending = [node for node in reversed(order.walk(self.graph)) if self[node.op_type]]
        waiting, count, most = set(pending), 0, _MOST_FOR_A_NODE * len(pending)
        while pending:
            waiting.discard(node := pending.pop())
            if reading.is_removed(node) or not (edited := self._visit(node)):
                continue
            if (count := count + 1) > most:
                raise _never_settles(self.rewrites)
            readers = (r for n in edited for t in n.outputs if t for r in reading.uses(t))
            again = {n for n in (*edited, *readers) if n not in waiting and self[n.op_type]}
            again = {n for n in again if scopes.lift(n, self.graph) is not None}
            pending += reversed(scopes.in_order(again))
            waiting |= again

    def finish(self, start: int) -> None:
        records = reading.document(self.graph).journal.records
        for name, rewrite in self.rewrites:
            if hasattr(rewrite, "finish"):
                mark = len(records)
                rewrite.finish(self.graph, mark == start)
                if self.notes_parts:
                    note_part(self.graph, name, mark)

    def _visit(self, node: Node) -> list[Node] | None:
        """The nodes that a rewrite has made or changed, if one has."""
        if not is_sound(node) or node.function or reading.may_have_cycle(node.graph):
            return None
        records = reading.document(self.graph).journal.records
        mark, read = len(records), scopes.reads(node)
        for name, rewrite in self[node.op_type]:
            with suppress(DeclinedError):
                rewrite.apply(node)
            if len(records) > mark:
                makers = [t.producer for t in read if not reading.is_removed(t)]
                wiring.drop_if_dead(makers, upstream=True)
                if self.notes_parts:
                    note_part(self.graph, name, mark)
                return reading.edited_since(self.graph, mark)
        return None


def _never_settles(rewrites: list[tuple[str, Rewrite]]) -> EditError:
    names = ", ".join(dict.fromkeys(name for name, _ in rewrites))
    return EditError(f"These passes keep undoing each other: {names}. Leave one of them out.")


def settle(graph: Graph, steps: Sequence[Step], *, notes_parts: bool = False) -> bool:
    """Inside a step of the history: rewrite until nothing changes. Says whether anything did."""
    records = reading.document(graph).journal.records
    start = len(records)
    with collector_paused():
        for _ in range(_MOST_FOR_A_NODE):
            mark, sweep = len(records), _Sweep(graph, steps, notes_parts)
            sweep.run()
            sweep.finish(mark)
            if len(records) == mark:
                return mark > start
    raise _never_settles(sweep.rewrites)
