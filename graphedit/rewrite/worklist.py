"""Trying rules at each node, and again wherever a rewrite may have made a new match.

This is one of the measured loops that read private fields: it runs for each node and each rewrite.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.core.mutate import primitives
from graphedit.errors import EditError

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.rewrite.match import Match
    from graphedit.rewrite.rules import Rule

# How often rules may rewrite nothing but their own results, in a row.
MOST_GENERATIONS = 1000


class Worklist:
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
        records, rules = self.graph._doc.journal.records, self.by_op_type
        pending = [node for node in reversed(order.walk(self.graph)) if node._op_type in rules]
        start = len(records)
        while pending:
            node, mark = pending.pop(), len(records)
            for rule in rules[node._op_type] if node._key >= 0 else ():
                if (match := rule._rewrite_at(node)) is not None:
                    pending += self._after(match, mark)
                    break
        return len(records) > start

    def _after(self, match: Match, mark: int) -> list[Node]:
        """Give the nodes at which the rewrite may have made a new match, the first one last."""
        doc, generation = self.graph._doc, self._count(match)
        node_type, rules = self.graph._node_type, self.by_op_type
        changed = set()
        for setter, node, _, _ in doc.journal.records[mark:]:
            if node.__class__ is node_type and node._key >= 0:
                changed.add(node)
                if setter is primitives.put_node:
                    self.generations[node] = generation
        nearby = set(changed)
        for node in changed:
            for tensor in node._outputs:
                if tensor is not None:
                    nearby.update(tensor._uses)
        found = [node for node in nearby if node._op_type in rules]
        if doc.has_bodies:
            found = [node for node in found if scopes.lift(node, self.graph) is not None]
        return scopes.in_order(found)[::-1] if found else found

    def _count(self, match: Match) -> int:
        """The rewrite's generation: one more than that of the oldest node that it matched."""
        generations = self.generations
        generation = 1 + min([generations.get(node, 0) for node in match._nodes])
        self.recent.append(match._rule)
        self.allowance -= 1
        if generation > MOST_GENERATIONS or self.allowance < 0:
            names = " and ".join(sorted(set(self.recent)))
            raise EditError(
                f"The rules never settle: {names} kept rewriting their own results, last "
                f"at {scopes.label(match.root)}. Have one decline them with require()."
            )
        for node in match._nodes:
            if node._key >= 0:
                generations[node] = generation
        return generation
