"""Some nodes taken as one piece, and the tensors at its edge."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, order, paths, scopes
from graphedit.errors import EditError

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Region:
    """A node brings its bodies along, so `nodes` leaves out those that lie in another."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._chosen = set(map(scopes.live_node, nodes))
        outermost = (node for node in self._chosen if not self.holds(node._graph._owner))
        self.nodes = paths.in_graph_order(outermost)

    def holds(self, node: Node | None) -> bool:
        while node is not None and node not in self._chosen:
            node = node._graph._owner
        return node is not None

    def reads(self) -> list[Tensor]:
        """What comes from outside, constants too, in the order of first use."""
        read = dict.fromkeys(tensor for node in self.nodes for tensor in scopes.reads(node))
        return [tensor for tensor in read if not self.holds(tensor._producer)]

    def inputs(self) -> list[Tensor]:
        return [tensor for tensor in self.reads() if not constants.is_constant(tensor)]

    def is_needed_outside(self, tensor: Tensor) -> bool:
        scope = tensor._graph
        return (
            any(holder is scope for holder, _ in tensor._exports)
            or scope._mentions.get(tensor._first_name) is tensor
            or not all(map(self.holds, scopes.dependents(tensor)))
        )

    def _computed(self) -> list[Tensor]:
        made = (tensor for node in self.nodes for tensor in scopes.present(node._outputs))
        return [tensor for tensor in made if not constants.is_constant(tensor)]

    def outputs(self) -> list[Tensor]:
        return list(filter(self.is_needed_outside, self._computed()))

    def results(self) -> list[Tensor]:
        """The outputs, and those of the nodes that nothing uses, so that they cover every node."""
        unused = {n for n in self.nodes if not any(map(scopes.is_used, scopes.present(n._outputs)))}
        return [t for t in self._computed() if t._producer in unused or self.is_needed_outside(t)]

    def require_one_piece(self, verb: str) -> Graph:
        """Refuse nodes that compute nothing, or that no one graph could hold. Gives their scope."""
        homes = list(dict.fromkeys(node._graph for node in self.nodes))
        if len(homes) > 1:
            raise EditError(
                f"{verb}() takes nodes of one scope, and these are in "
                f"{scopes.scope_label(homes[0])} and in {scopes.scope_label(homes[1])}. Narrow "
                "the selection with where(lambda node: node.graph is ...)."
            )
        if not self._computed():
            state = "has only constants" if self.nodes else "is empty"
            raise EditError(f"The selection {state}, so {verb}() has nothing to take. Widen it.")
        if homes[0]._tangled and (cyclic := order.sort(self.nodes)[1]):
            raise EditError(
                f"{scopes.label(cyclic[0])} is in a cycle, which {verb}() cannot follow. Break "
                "that with set_input() first."
            )
        return homes[0]
