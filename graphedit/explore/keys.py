"""Numbers by which the kernel and the browser name the same node or tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count
from typing import TYPE_CHECKING

from graphedit.core.ir import reading
from graphedit.core.ir.state import NodeState

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Keys:
    """A handle keeps its number through edits and undo. Names need be neither given nor unique."""

    def __init__(self) -> None:
        self._numbers: dict[Node | Tensor, int] = {}
        self._unused = count()

    def number(self, handle: Node | Tensor) -> int:
        if handle not in self._numbers:
            self._numbers[handle] = next(self._unused)
        return self._numbers[handle]

    def node(self, node: Node) -> str:
        return f"n{self.number(node)}"

    def port(self, role: str, tensor: Tensor) -> str:
        return f"{role}{self.number(tensor)}"

    def live_nodes(self, keys: Iterable[str], graph: Graph) -> list[Node]:
        """Those of the graph's model that have these keys."""
        wanted = set(keys)
        nodes = (handle for handle in self._numbers if isinstance(handle, NodeState))
        found = (node for node in nodes if self.node(node) in wanted and not node.is_removed)
        return [node for node in found if reading.same_model(node.graph, graph)]

    def share(self, nodes: Mapping[Node, Node], tensors: Mapping[Tensor, Tensor]) -> None:
        """Begin anew, with one number for each pair of a diff."""
        pairs: list[tuple[Node | Tensor, Node | Tensor]] = [*nodes.items(), *tensors.items()]
        self._numbers = {handle: self.number(old) for old, new in pairs for handle in (old, new)}
