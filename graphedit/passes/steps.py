"""Passes that are made of rewrites at single nodes, and the worklist that runs them together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from graphedit.core.ir import order, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate import wiring
from graphedit.core.mutate.editing import group, note_part
from graphedit.errors import EditError
from graphedit.passes.common import is_built_in
from graphedit.rewrite.retyping import Retypings
from graphedit.rewrite.rules import DeclinedError, Rule, require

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
            for _ in range(_MOST_FOR_A_NODE):
                if not sweep(graph, [self]):
                    return graph
            raise never_settles([self.name])


class _Rewrites(dict[str, list[tuple[str, Callable[["Node"], object]]]]):
    """By operator, what to try there, each with the name of its step."""

    def __init__(self, named: list[tuple[str, Rewrite]]) -> None:
        self.named = named
        self._entries = [(rewrite.op_types, (name, rewrite.apply)) for name, rewrite in named]

    def __missing__(self, op_type: str) -> list[tuple[str, Callable[[Node], object]]]:
        found = self[op_type] = [
            entry for op_types, entry in self._entries if op_types is None or op_type in op_types
        ]
        return found


class _Sweep:
    """Visits the nodes in order, and at once again those that a rewrite has touched."""

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        nearby: Sequence[Step],
        notes_parts: bool,
        start: Callable[[Rewrite | Rule | type[Rewrite]], Rewrite] = _started,
    ) -> None:
        self.graph, self.notes_parts = graph, notes_parts
        self.records = reading.document(graph).journal.records
        started = {
            step: [(step.name, start(given)) for given in step.rewrites]
            for step in (*nearby, *steps)
        }
        self.everywhere = _Rewrites([named for step in steps for named in started[step]])
        self.again = _Rewrites([named for some in started.values() for named in some])

    def run(self, seeds: Collection[Node] | None = None) -> None:
        start, nodes = len(self.records), order.walk(self.graph)
        first = nodes if seeds is None else [node for node in nodes if node in seeds]
        pending = [node for node in reversed(first) if self.everywhere[node.op_type]]
        waiting, touched, allowance = set(pending), set["Node"](), _MOST_FOR_A_NODE * len(nodes)
        while pending:
            waiting.discard(node := pending.pop())
            rewrites = self.again if node in touched else self.everywhere
            if reading.is_removed(node) or not (edited := self._visit(node, rewrites)):
                continue
            if (allowance := allowance - 1) < 0:
                raise never_settles(name for name, _ in self.again.named)
            readers = [r for n in edited for t in n.outputs if t for r in reading.uses(t)]
            touched.update(near := {n for n in (*edited, *readers) if self.again[n.op_type]})
            near = {n for n in near - waiting if scopes.lift(n, self.graph) is not None}
            pending += reversed(scopes.in_order(near))
            waiting |= near
        self._finish(start)

    def _finish(self, start: int) -> None:
        # What was tried only here and there has not seen all that it would weigh.
        for name, rewrite in self.everywhere.named:
            if hasattr(rewrite, "finish"):
                mark = len(self.records)
                rewrite.finish(self.graph, mark == start)
                if self.notes_parts:
                    note_part(self.graph, name, mark)

    def _visit(self, node: Node, rewrites: _Rewrites) -> list[Node] | None:
        """The nodes that a rewrite has made or changed, if one has."""
        op_type, records = node.op_type, self.records
        if op_type == "Constant" or not is_built_in(node) or reading.may_have_cycle(node.graph):
            return None
        mark, read = len(records), scopes.reads(node)
        for name, apply in rewrites[op_type]:
            try:  # noqa: SIM105 (it runs for each rewrite at each node, and suppress is slower)
                apply(node)
            except DeclinedError:
                pass
            if len(records) > mark:
                makers = [t.producer for t in read if not reading.is_removed(t)]
                wiring.drop_if_dead(makers, upstream=True)
                if self.notes_parts:
                    note_part(self.graph, name, mark)
                return reading.edited_since(self.graph, mark)
        return None


class AtOneNode:
    """A function that tries the steps at a node, and nowhere else."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps

    def __call__(self, node: Node) -> None:
        sweeper = _Sweep(node.graph, self._steps, (), False)
        sweeper._visit(node, sweeper.everywhere)


def _on_approval(accepts: Callable[[int], bool], given: Rewrite | Rule | type[Rewrite]) -> Rewrite:
    rewrite = _started(given)

    def apply(node: Node) -> None:
        records = reading.document(node.graph).journal.records
        mark, read = len(records), scopes.reads(node)
        with group(node.graph, "rewrite"):
            rewrite.apply(node)
            if len(records) > mark:
                makers = [tensor.producer for tensor in read if not reading.is_removed(tensor)]
                wiring.drop_if_dead(makers, upstream=True)
                require(accepts(mark), "it was not accepted")

    return _Plain(rewrite.op_types, apply)


def sweep_from(
    graph: Graph,
    seeds: Collection[Node],
    steps: Sequence[Step],
    accepts: Callable[[int], bool] | None = None,
) -> None:
    """Inside a step of the history: try `steps` at these nodes, and around each change.

    `accepts` gets the journal's length before each rewrite, and has it taken back if it says no.
    """
    start = _started if accepts is None else partial(_on_approval, accepts)
    with collector_paused():
        _Sweep(graph, steps, (), False, start).run(seeds)


def never_settles(names: Iterable[str]) -> EditError:
    listed = ", ".join(dict.fromkeys(names))
    return EditError(f"These passes keep undoing each other: {listed}. Leave one of them out.")


def sweep(
    graph: Graph, steps: Sequence[Step], nearby: Sequence[Step] = (), *, notes_parts: bool = False
) -> bool:
    """Inside a step of the history: try `steps` at every node, and `nearby` too around each change.

    Says whether anything changed.
    """
    sweeper = _Sweep(graph, steps, nearby, notes_parts)
    start = len(sweeper.records)
    with collector_paused():
        sweeper.run()
    return len(sweeper.records) > start
