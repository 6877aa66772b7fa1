"""`reduce_rank`: which nodes are taken together, and what is said of those that are left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from numbers import Integral
from typing import TYPE_CHECKING

from graphedit.core.ir import order, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate import primitives
from graphedit.core.mutate.editing import edit, group, note, trial
from graphedit.errors import EditError
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.rank import stepping, transposes
from graphedit.passes.layout.rank.building import RankMaker
from graphedit.passes.layout.rank.plans import Plan, plans_of
from graphedit.passes.layout.rank.regions import Region, Reshaped, is_annotated, is_view, measures
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.transforms.quantized import units
from graphedit.transforms.quantized.replaying import keeping_units

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# The search for steps and groups grows fast with the rank.
_HIGHEST_RANK = 16
# A node is broken up for each axis, and so are the Expands that come of that.
_MOST_DEPTH = 2 * _HIGHEST_RANK
_MOST_ROUNDS = 8


def _tensors(node: Node) -> list[Tensor]:
    return scopes.present((*node.inputs, *node.outputs))


def _connected(nodes: Collection[Node], bound: int) -> Iterator[list[Node]]:
    """Those of one scope that feed each other, or share a tensor above the bound."""
    left = dict.fromkeys(nodes)
    for first in nodes:
        if first not in left:
            continue
        found, seen = [first], set["Tensor"]()
        del left[first]
        for node in found:
            for tensor in _tensors(node):
                if tensor in seen or tensor.is_constant:
                    continue
                seen.add(tensor)
                if tensor.producer in nodes or tracing.rank_of(tensor) > bound:
                    for other in (tensor.producer, *reading.uses(tensor)):
                        if other is not None and other in left and other.graph is node.graph:
                            del left[other]
                            found.append(other)
        yield scopes.in_order(found)


class Reducer:
    """Use it inside a step. `reasons` says why nodes were left."""

    def __init__(self, graph: Graph, bound: int) -> None:
        self.graph, self.bound = graph, bound
        self.reasons: dict[Node, str] = {}
        self._plans: dict[Node, list[Plan]] = {}
        self._constants: Reshaped = {}

    def high_tensors(self, node: Node) -> list[Tensor]:
        found = (t for t in _tensors(node) if tracing.rank_of(t) > self.bound)
        return [] if node.op_type == "Constant" else [t for t in found if not t.is_constant]

    def high_nodes(self) -> list[Node]:
        return list(filter(self.high_tensors, order.walk(self.graph)))

    def run(self) -> None:
        with keeping_units(self.graph):
            self._run_rounds()

    def _run_rounds(self) -> None:
        # A body may be the last to need a tensor of the scope around it, and the other way round.
        for _ in range(_MOST_ROUNDS):
            start, self.reasons = self._mark(), {}
            nodes = [n for n in self.high_nodes() if not reading.may_have_cycle(n.graph)]
            for component in list(_connected(dict.fromkeys(nodes), self.bound)):
                self._attempt([node for node in component if not reading.is_removed(node)])
            if self._mark() == start:
                return

    def _attempt(self, nodes: list[Node]) -> None:
        try:
            with group(self.graph, "reduce_rank"), edit(self.graph, "reduce_rank"):
                require(self._reduce(nodes), "")
        except EditError as error:
            if reason := str(error).rstrip("."):
                self.reasons = dict.fromkeys(nodes, reason) | self.reasons

    def _added_since(self, start: int) -> list[Node]:
        added = primitives.nodes_added_since(reading.document(self.graph), start)
        return scopes.in_order(
            n for n in added if not reading.is_removed(n) and self.high_tensors(n)
        )

    def _mark(self) -> int:
        return len(reading.document(self.graph).journal.records)

    def _reduce(self, nodes: list[Node]) -> bool:
        start, self._plans = self._mark(), {}

        def current() -> list[Node]:
            return [n for n in (*nodes, *self._added_since(start)) if not reading.is_removed(n)]

        for node in nodes:
            if not reading.is_removed(node) and tracing.is_op(node, "Transpose"):
                with suppress(EditError), group(self.graph, "reduce_rank"):
                    require(not is_view(node))
                    transposes.pick_first(RankMaker(node.graph, self.bound), node)
        for node in current():
            try:
                with group(self.graph, "reduce_rank"):
                    self._plan(node, 0)
            except EditError as error:
                self.reasons[node] = str(error).rstrip(".")
        for operator in [n for n in self.reasons if not n.is_removed and units.is_unit(n)]:
            for node in units.conversions_around(operator):
                self.reasons.setdefault(node, "a quantized unit that keeps its rank needs it")
        members = dict.fromkeys(n for n in current() if n not in self.reasons and not measures(n))
        members |= dict.fromkeys(
            node for node in current() if measures(node) and node.inputs[0].producer in members
        )
        parts = list(_connected(members, self.bound))
        return sum(map(self._rewrite, parts)) > 0

    def _plan(self, node: Node, depth: int) -> None:
        """Find the ways to merge its axes, or else those of the nodes that it is broken into."""
        highest = max(map(tracing.rank_of, _tensors(node)))
        require(highest <= _HIGHEST_RANK, f"its rank is above {_HIGHEST_RANK}")
        require(not is_annotated(node), "an annotation names its result")
        if measures(node) or is_view(node):
            return
        if not tracing.is_op(node, *stepping.BY_COORDINATES):
            for tensor in node.inputs[:1] if tracing.is_op(node, *tracing.RESHAPES) else ():
                tracing.sizes_of(tensor)
            if plans := plans_of(node, self.bound):
                self._plans[node] = plans
                return
        if depth > _MOST_DEPTH:
            raise DeclinedError("too few of its axes can merge")
        start = self._mark()
        stepping.break_up(node, self.bound)
        for part in self._added_since(start):
            self._plan(part, depth + 1)

    def _rewrite(self, nodes: list[Node]) -> bool:
        """Unless as many nodes would be left above the bound, and to no purpose."""
        nodes = [node for node in nodes if not reading.is_removed(node)]
        if not nodes:
            return False
        region = Region([*nodes, *self._views_after(nodes)], self._plans, self.bound)
        edges = region.edges()
        if len(edges) >= len(nodes):
            beside = {node for t in edges for node in (t.producer, *reading.uses(t))}
            if not beside.isdisjoint(self.reasons) or self._plans.keys().isdisjoint(nodes):
                return False
        region.rewrite(self._constants)
        return True

    def _views_after(self, nodes: list[Node]) -> list[Node]:
        """Those within the bound that only reshape its results further."""
        found, pending = [], [n for n in nodes if not measures(n)]
        while pending:
            for tensor in scopes.present(pending.pop().outputs):
                reader = tracing.sole_reader(tensor)
                is_next = reader is not None and is_view(reader) and reader.inputs[0] is tensor
                if reader is not None and is_next and not self.high_tensors(reader):
                    found.append(reader)
                    pending.append(reader)
        return found

    def objection(self, node: Node) -> str | None:
        """Why the node itself cannot do with fewer axes. It changes nothing."""
        try:
            with trial(self.graph):
                self._plan(node, 0)
        except EditError as error:
            return str(error).rstrip(".")
        return None

    def why(self, node: Node) -> str:
        """For a node that is left above the bound."""
        if reason := self.reasons.get(node) or self.objection(node):
            return reason
        for tensor in self.high_tensors(node):
            if tensor.is_input or tensor.is_output:
                port = "input" if tensor.is_input else "output"
                return f"{tensor.name!r} is an {port}, and keeps its shape"
        return "a node beside it needs that rank"

    def note_what_is_left(self) -> None:
        causes: dict[str, list[Node]] = defaultdict(list)
        for node in self.high_nodes():
            causes[self.why(node)].append(node)
        for reason, nodes in causes.items():
            note(self.graph, f"Left above rank {self.bound}: {scopes.labels(nodes)}, as {reason}.")


def reduce_rank(graph: Graph, max_rank: int = 4) -> Graph:
    """Do the same work on tensors of at most `max_rank` axes.

    Neighbouring axes merge, and a node for which that is not enough is done in steps. Inputs,
    outputs and free sizes stay. The history names the nodes that are left, and says why.

    >>> g = ge.new()
    >>> x = g.op.Reshape(g.add_input("x", np.float32, ["batch", 6, 8, 8]), [0, 2, 3, 8, 8])
    >>> g = g.set_outputs(g.op.Reshape(g.op.Transpose(x, perm=[0, 2, 1, 3, 4]), [0, 6, 8, 8]))
    >>> ge.passes.reduce_rank(g).find("Transpose")[0].output.shape
    ('batch', 3, 2, 64)
    """
    if isinstance(max_rank, bool) or not isinstance(max_rank, Integral) or max_rank < 1:
        raise EditError(f"max_rank is {max_rank!r:.40}. Give a whole number from 1.")
    reducer = Reducer(graph, int(max_rank))
    with collector_paused(), group(graph, "reduce_rank", always=bool(reducer.high_nodes())):
        reducer.run()
        reducer.note_what_is_left()
    return graph
