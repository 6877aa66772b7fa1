"""A graph as the plain data that `front/model.js` reads. No weight is read for it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants, order, reading, scopes, weight_counts
from graphedit.display import labels, scene, views, words
from graphedit.display.card import byte_count, count, plain
from graphedit.errors import LoadError
from graphedit.explore.keys import Keys
from graphedit.explore.tree import Port, Tree
from graphedit.structure import sizes

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

LONGEST_NAME = 400


class Description:
    """Of the graph as it is now: its bodies too and, for a model, its functions."""

    def __init__(self, graph: Graph, keys: Keys) -> None:
        self.graph, self._keys = graph, keys
        roots = [graph, *(reading.local_functions(graph) if reading.is_main(graph) else ())]
        self.nodes = {keys.node(node): node for root in roots for node in order.walk(root)}
        self.tensors: dict[int, Tensor] = {}
        # The constants that are too long to be spelt out.
        self.weights: dict[int, Tensor] = {}
        self._sizes = {node for root in roots for node in sizes.shape_arithmetic(root)}
        self._hidden = dict.fromkeys(self._sizes, "sizes")
        self._hidden |= {n: "constant" for n in self.nodes.values() if scene.is_inlined(n)}
        self._tree = Tree(roots, self._hidden, keys)
        self.ports = self._tree.ports
        self.data = self._plain_data()

    def _plain_data(self) -> dict[str, Any]:
        nodes = [self._node(key, node) for key, node in self.nodes.items()]
        ports = [self._port(key, port) for key, port in self.ports.items()]
        card = views.graph_card(self.graph)
        return {
            "title": plain(card.subtitle or "Graph"),
            "summary": card.facts[0][1],
            "facts": [(name, plain(value, LONGEST_NAME)) for name, value in card.facts],
            "nodes": nodes,
            "ports": ports,
            "tensors": {number: self._tensor(tensor) for number, tensor in self.tensors.items()},
            "tree": self._tree.root,
            "opened": self._tree.opened,
        }

    def _numbers(self, tensors: Iterable[Tensor | None]) -> list[int | None]:
        numbers: list[int | None] = []
        for tensor in tensors:
            if tensor is None:
                numbers.append(None)
            else:
                numbers.append(number := self._keys.number(tensor))
                self.tensors[number] = tensor
        return numbers

    def _node(self, key: str, node: Node) -> dict[str, Any]:
        data: dict[str, Any] = {
            "key": key,
            "op": plain(words.operator(node)),
            "name": plain(node.name, LONGEST_NAME),
            "inputs": self._numbers(node.inputs),
            "outputs": self._numbers(node.outputs),
        }
        if hidden := self._hidden.get(node):
            data["hidden"] = hidden
        if hidden == "constant":
            return data
        data["settings"] = [(plain(name), value) for name, value in words.attribute_rows(node)]
        data["kind"] = constants.entry_of(node).kind.name
        data["roles"] = labels.roles(node)
        rows = labels.operands(node, () if hidden else self._sizes) + labels.settings(node)
        data["lines"] = [plain(row) for row in rows]
        if node.graph.parent is not None:
            outer = (t for t in scopes.present(node.inputs) if t.graph is not node.graph)
            data["implicit"] = self._numbers(outer)
        if bodies := scopes.bodies(node):
            data["results"] = self._numbers(tensor for body in bodies for tensor in body.outputs)
        if (function := node.function) is not None:
            data["definition"] = self._tree.definitions.get(function)
        return data

    def _port(self, key: str, port: Port) -> dict[str, Any]:
        numbers, is_input = self._numbers([port.tensor]), port.role == "input"
        return {
            "key": key,
            "role": port.role,
            "name": plain(port.tensor.name, LONGEST_NAME),
            "inputs": [] if is_input else numbers,
            "outputs": numbers if is_input else [],
            "isOuter": port.scope is self.graph,
        }

    def _tensor(self, tensor: Tensor) -> dict[str, Any]:
        kind = plain(words.type_of(tensor), LONGEST_NAME)
        data = {"name": plain(tensor.name, LONGEST_NAME), "type": kind}
        if (held := constants.held(tensor)) is not None:
            size = byte_count(weight_counts.weight_bytes(tensor))
            values = count(weight_counts.parameters(held), "value")
            if (said := words.constant(held)) != kind:
                data["value"] = said
            else:
                self.weights[self._keys.number(tensor)] = tensor
                data["held"] = f"{values}, {size}, {weight_counts.storage_of(tensor)}"
        elif tensor.producer in self._sizes:
            data["value"] = plain(sizes.computed_sizes(tensor))
        else:
            data["shape"] = labels.shape(tensor)
        return data


def spread(tensor: Tensor | None) -> dict[str, Any]:
    """A weight's range and histogram. It is read a piece at a time."""
    held = None if tensor is None else constants.held(tensor)
    if held is None:
        return {"facts": [("values", "An edit has removed them.")]}
    try:
        facts, histogram = views.spread(held)
    except LoadError as error:
        return {"facts": [("values", str(error))]}
    return {"facts": facts, "bins": histogram and vars(histogram)}
