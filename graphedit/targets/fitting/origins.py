"""Telling which node of the unchanged model a node of the edited one stands for."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import order, scopes

if TYPE_CHECKING:
    from graphedit import Graph, Node


class Origin(NamedTuple):
    """If `node` lies in a local function, `call` is the node of the graph that leads there."""

    node: Node | None
    call: Node | None = None


class Origins:
    def __init__(self, graph: Graph) -> None:
        nodes = order.walk(graph)
        self._of = {node: Origin(node) for node in nodes}
        self._by_name = {(node.op_type, node.name): Origin(node) for node in nodes if node.name}
        self._by_output = {t.name: Origin(n) for n in nodes for t in scopes.present(n.outputs)}

    def note_inlined(self, call: Origin, copies: dict[Node, Node]) -> None:
        for copy, node in copies.items():
            origin = self._of[copy] = Origin(node, call.call or call.node)
            self._by_output |= {t.name: origin for t in scopes.present(copy.outputs)}

    def of(self, node: Node) -> Origin:
        """A replacement keeps the names of the outputs, so they are found downstream."""
        pending, seen = deque([node]), {node}
        while pending:
            node = pending.popleft()
            if found := self._of.get(node) or self._by_name.get((node.op_type, node.name)):
                return found
            made = scopes.present(node.outputs)
            if found := next(filter(None, (self._by_output.get(t.name) for t in made)), None):
                return found
            readers = [reader for tensor in made for reader in tensor.consumers]
            pending += (later := [reader for reader in readers if reader not in seen])
            seen.update(later)
        return Origin(None)
