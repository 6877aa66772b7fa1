"""Applying rules until they settle, and passes in turn."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import order, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate import primitives
from graphedit.core.mutate.editing import group
from graphedit.edits.transactions import transaction
from graphedit.errors import EditError, VerificationError
from graphedit.rewrite.match import Match
from graphedit.rewrite.rules import Rule
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

# How often rules may rewrite nothing but their own results, in a row.
MOST_GENERATIONS = 1000


def _rules(given: Sequence[Rule | Iterable[Rule]]) -> list[Rule]:
    rules: list[Any] = [
        rule for item in given for rule in (item if isinstance(item, list | tuple) else [item])
    ]
    for rule in rules:
        if not isinstance(rule, Rule):
            raise EditError(
                f"{rule!r:.80} is not a rule. Make one with rule(), or use apply() for a pass."
            )
    return rules


def matches(graph: Graph, *rules: Rule) -> list[Match]:
    """Where the rules fit and would not decline, bodies included. Nothing is changed.

    >>> relu = ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Max(x, 0))
    >>> [match["x"].name for match in ge.example().matches(relu)]
    ['Add_1_output']
    """
    found: dict[object, Match] = {}
    chosen = _rules(rules)
    for node in order.walk(graph):
        for rule in chosen:
            if node._op_type in rule._op_types:
                match = next((m for m in rule._fits(node) if rule._objection(m) is None), None)
                if match is not None:  # A symmetric pattern fits once from each of its outputs.
                    found.setdefault((rule, frozenset(match._outputs)), match)
    return list(found.values())


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Apply the rules, in bodies too, until none matches. It is all one undo step.

    Nodes are tried in order, and at each the rules in the order given. Rules that never settle
    raise `EditError`.
    """
    chosen = _rules(rules)
    with group(graph, ", ".join(rule.name for rule in chosen), always=True), collector_paused():
        worklist = _Worklist(graph, chosen)
        # The worklist follows what a pattern can see. A `require` can see anything, so look again.
        while worklist.sweep():
            pass
    return graph


class _Worklist:
    def __init__(self, graph: Graph, rules: list[Rule]) -> None:
        self.graph = graph
        self.by_op_type: dict[str, list[Rule]] = {}
        for rule in rules:
            for op_type in rule._op_types:
                self.by_op_type.setdefault(op_type, []).append(rule)
        self.generations: dict[Node, int] = {}
        self.recent: deque[str] = deque(maxlen=100)
        self.allowance = 100 * MOST_GENERATIONS + 100 * graph._doc.serials

    def sweep(self) -> bool:
        """Whether anything was rewritten."""
        journal = self.graph._doc.journal
        pending = [
            node for node in reversed(order.walk(self.graph)) if node._op_type in self.by_op_type
        ]
        start = len(journal.records)
        while pending:
            node, mark = pending.pop(), len(journal.records)
            for rule in self.by_op_type[node._op_type] if node._key >= 0 else ():
                if (match := rule._rewrite_at(node)) is not None:
                    pending += self._after(match, mark)
                    break
        return len(journal.records) > start

    def _after(self, match: Match, mark: int) -> list[Node]:
        """Count the rewrite, and give the nodes at which it may have made a new match."""
        generation = 1 + min(self.generations.get(node, 0) for node in match._nodes)
        self.recent.append(match._rule)
        self.allowance -= 1
        if generation > MOST_GENERATIONS or self.allowance < 0:
            names = " and ".join(sorted(set(self.recent)))
            raise EditError(
                f"The rules never settle: {names} kept rewriting their own results, last "
                f"at {scopes.label(match.root)}. Have one decline them with require()."
            )
        doc = self.graph._doc
        for node in (*match._nodes, *primitives.nodes_added_since(doc, mark)):
            if node._key >= 0:
                self.generations[node] = generation
        records = doc.journal.records[mark:]
        changed: list[Any] = [
            r[1] for r in records if isinstance(r[1], NodeState) and r[1]._key >= 0
        ]
        readers = [r for node in changed for t in node._outputs if t for r in t._uses]
        nearby = [n for n in dict.fromkeys([*changed, *readers]) if n._op_type in self.by_op_type]
        if doc.has_bodies:
            nearby = [n for n in nearby if scopes.lift(n, self.graph) is not None]
        return sorted(nearby, key=scopes.position, reverse=True) if nearby else nearby


def apply(
    graph: Graph, *passes: Callable[[Graph], object], verify: bool = False, feeds: ManyFeeds = None
) -> Graph:
    """Run passes in turn, as one undo step. A pass is a rule, or any function of a graph.

    With `verify=True`, a pass that changes the outputs is named in a `VerificationError`, and all
    is rolled back. `history` shows what each pass did.

    >>> g = ge.example().apply(ge.passes.matmul_to_conv, ge.passes.cancel_transposes, verify=True)
    >>> g.history[-1].parts[0].removed
    Counter({'MatMul': 6, 'Add': 1})
    """
    steps = [
        step for item in passes for step in (item if isinstance(item, list | tuple) else [item])
    ]
    for step in steps:
        if not callable(step):
            raise EditError(
                f"{step!r:.80} is not a pass. Give a function of a graph, such as one in passes."
            )
    names = [
        getattr(getattr(step, "func", step), "__name__", type(step).__name__) for step in steps
    ]
    journal = graph._doc.journal
    with group(graph, ", ".join(names), always=True):
        for step, name in zip(steps, names, strict=True):
            start, inner_parts = len(journal.records), len(journal.parts)
            try:
                with transaction(graph, verify, feeds):
                    result = step(graph)
            except VerificationError as error:
                message = f"After the pass {name}, which was rolled back: {error}"
                raise VerificationError(message, error.first_divergence) from None
            if isinstance(result, type(graph)) and result._doc is not graph._doc:
                raise EditError(
                    f"The pass {name} returned another graph. A pass edits its own in place."
                )
            journal.parts[inner_parts:] = [(name, start, len(journal.records))]
    return graph
