"""Trying rules at each node, and again wherever a rewrite may have made a new match.

This is one of the measured loops that read private fields: it runs for each node and each rewrite.
"""

from __future__ import annotations

from collections import deque
from itertools import repeat
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.core.mutate import primitives
from graphedit.errors import EditError

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.rewrite.match import Match
    from graphedit.rewrite.retyping import Retypings
    from graphedit.rewrite.rules import Rule

# How often rules may rewrite nothing but their own results, in a row.
MOST_GENERATIONS = 1000


def by_op_type(rules: list[Rule]) -> dict[str, list[Rule]]:
    """The rules to try at each operator, in order."""
    found: dict[str, list[Rule]] = {}
    for rule in rules:
        for op_type in rule._op_types():
            found.setdefault(op_type, []).append(rule)
    return found


class Worklist:
    def __init__(self, graph: Graph, rules: list[Rule], retypings: Retypings) -> None:
        self.graph, self.rules, self.retypings = graph, rules, retypings
        self.by_op_type = by_op_type(rules)
        self.generations: dict[Node, int] = {}
        self.recent: deque[str] = deque(maxlen=100)
        self.allowance = 100 * MOST_GENERATIONS + 100 * graph._doc.serials

    def sweep(self) -> bool:
        """Whether anything was rewritten."""
        records, rules = self.graph._doc.journal.records, self.by_op_type
        nodes = order.walk(self.graph)
        if all(rule._is_algebraic for rule in self.rules):
            present = {node._op_type for node in nodes}
            if not any(rule._may_match_among(present) for rule in self.rules):
                return False
        pending = [node for node in reversed(nodes) if node._op_type in rules]
        start = len(records)
        while pending:
            node, mark = pending.pop(), len(records)
            for rule in rules[node._op_type] if node._key >= 0 else ():
                if (match := rule._rewrite_at(node, self.retypings)) is not None:
                    self._follow_up(mark, self._count(match), pending)
                    break
        return len(records) > start

    def _follow_up(self, mark: int, generation: int, pending: list[Node]) -> None:
        """Have the nodes that changed since `mark` tried next, and their readers."""
        node_type, rules = self.graph._node_type, self.by_op_type
        nearby, last = [], None
        for setter, node, _, _ in self.graph._doc.journal.records[mark:]:
            if node.__class__ is not node_type or node._key < 0:
                continue
            if setter is primitives.put_node:
                self.generations[node] = generation
            if node is last:
                continue
            last = node
            if node._op_type in rules:
                nearby.append(node)
            for tensor in node._outputs:
                for reader in () if tensor is None else tensor._uses:
                    if reader._op_type in rules:
                        nearby.append(reader)
        if nearby:
            inside = {node for node in nearby if scopes.lift(node, self.graph) is not None}
            pending += reversed(scopes.in_order(inside))

    def _count(self, match: Match) -> int:
        """The rewrite's generation: one more than that of the oldest node that it matched."""
        generations = self.generations
        generation = 1
        if match._root in generations:
            generation += min(map(generations.get, match._nodes, repeat(0)))
        self.recent.append(match._rule._label)
        self.allowance -= 1
        if generation > MOST_GENERATIONS or self.allowance < 0:
            names = " and ".join(sorted(set(self.recent)))
            raise EditError(
                f"The rules never settle: {names} kept rewriting their own results, last "
                f"at {scopes.label(match.root)}. Have one decline them with require(), or pass "
                "once=True."
            )
        for node in match._nodes:
            if node._key >= 0:
                generations[node] = generation
        return generation
