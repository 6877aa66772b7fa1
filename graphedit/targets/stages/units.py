"""The pieces of a main graph that no cut may go through."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Trait

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


@dataclass(eq=False)
class Unit:
    nodes: list[Node]
    sources: list[Unit] = field(default_factory=list)
    readers: list[Unit] = field(default_factory=list)


def can_cross(tensor: Tensor) -> bool:
    """A valid model's input or output has a type and a rank."""
    fact = declarations.shown(tensor)
    return bool(fact.other) or (fact.is_typed and fact.dims is not None)


def _dequantizer(tensor: Tensor) -> Node | None:
    node = tensor.producer
    return node if node and constants.entry_of(node).has(Trait.DEQUANTIZES) else None


class Units:
    """`shared` has the tensors that follow from constants, and that any stage may make itself.

    So does a stage dequantize for itself, and what crosses a cut in a quantized model is integers.
    """

    def __init__(self, graph: Graph, shared: set[Tensor]) -> None:
        import networkx

        self.shared = shared
        live: set[Node] = set()
        pending = [tensor for tensor in graph.outputs if tensor not in shared]
        while pending:
            if (node := pending.pop().producer) and node not in live:
                live.add(node)
                pending += self.reads(node)
        self.nodes = [node for node in order.nodes(graph) if node in live]
        # Nodes that belong together get an edge back too. A cycle is then one unit.
        links: networkx.DiGraph[Node] = networkx.DiGraph()
        links.add_nodes_from(self.nodes)
        edges = [(t.producer, node) for node in self.nodes for t in self.reads(node) if t.producer]
        links.add_edges_from(edges)
        links.add_edges_from((node, maker) for node in self.nodes for maker in self._bound_to(node))
        self.of: dict[Node, Unit] = {}
        for members in networkx.strongly_connected_components(links):
            self.of |= dict.fromkeys(members, Unit(scopes.in_order(members)))
        joined: networkx.DiGraph[Unit] = networkx.DiGraph()
        joined.add_nodes_from(self.of[node] for node in self.nodes)
        joined.add_edges_from(
            (self.of[a], self.of[b]) for a, b in edges if self.of[a] != self.of[b]
        )
        self.in_order = list(networkx.topological_sort(joined))
        for unit in self.in_order:
            unit.sources, unit.readers = list(joined.pred[unit]), list(joined.succ[unit])

    def reads(self, node: Node) -> list[Tensor]:
        """What the node's stage must take, or make with nodes of its own."""
        nodes = [node, *self.dequantizers(node)]
        read = (tensor for each in nodes for tensor in scopes.reads(each))
        return [t for t in read if t not in self.shared and not _dequantizer(t)]

    def dequantizers(self, node: Node) -> list[Node]:
        """Those before it, with any that give their scales."""
        direct = list(filter(None, map(_dequantizer, scopes.reads(node))))
        return [each for first in direct for each in (first, *self.dequantizers(first))]

    def _bound_to(self, node: Node) -> Iterator[Node]:
        """The earlier nodes that it cannot be parted from."""
        read = self.reads(node)
        yield from (t.producer for t in read if t.producer and not can_cross(t))
        maker = read[0].producer if node.op_type == "QuantizeLinear" and len(read) == 1 else None
        # A quantizer takes an activation as a part of what comes before it.
        if maker and scopes.is_op(maker, "Relu", "Clip") and not self.dequantizers(maker):
            before = self.reads(maker)
            maker = before[0].producer if len(before) == 1 else None
        if maker and self.dequantizers(maker):
            yield maker
