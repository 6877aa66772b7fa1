"""What lies before a node, after it, and between two places. What a body reads counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.core.ir.state import NodeState

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def producers(node: Node) -> list[Node]:
    """Of its own scope, or of one around it."""
    return [tensor._producer for tensor in scopes.reads(node) if tensor._producer is not None]


def consumers(node: Node) -> list[Node]:
    """Of its own scope."""
    return [reader for t in scopes.present(node._outputs) for reader in scopes.dependents(t)]


def reached(seeds: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """The seeds, and all that any number of steps lead to."""
    found = set(seeds)
    pending = list(found)
    while pending:
        for node in step(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def beyond(node: Node, step: Callable[[Node], Iterable[Node]]) -> list[Node]:
    return in_graph_order(reached([node], step) - {node})


def in_graph_order(nodes: Iterable[Node]) -> list[Node]:
    """Each once, as `find` would list them."""
    found = scopes.in_order(dict.fromkeys(nodes))
    if not any(node._graph._tangled and node._key >= 0 for node in found):
        return found
    chosen = {node for node in found if node._key >= 0}
    return order.sort(found, lambda n: [p for p in producers(n) if p in chosen] * (n in chosen))[0]


def between(starts: Sequence[Node | Tensor], ends: Sequence[Node | Tensor]) -> list[Node]:
    """The nodes on paths from a start to an end. Only those after the first start are looked at."""
    last = [n for end in ends if (n := end if isinstance(end, NodeState) else end._producer)]
    around = {outer for scope in {node._graph for node in last} for outer in scopes.chain(scope)}
    first = {node for start in starts for node in _first_nodes(start, around)}
    if not first:
        return []
    is_sorted = not any(scope._tangled for scope in around)
    earliest = min(map(scopes.position, first)) if is_sorted else []
    readers: dict[Node, list[Node]] = defaultdict(list)

    def back(node: Node) -> Iterator[Node]:
        for source in producers(node):
            if scopes.position(source) >= earliest:
                readers[source].append(node)
                yield source

    return in_graph_order(reached(first & reached(last, back), readers.__getitem__))


def _first_nodes(start: Node | Tensor, around: set[Graph]) -> list[Node]:
    """Where paths from `start` begin, in the scopes `around` the ends."""
    if start._graph not in around:  # A path leaves a body through the node that holds it.
        owner = start._graph._owner
        return [] if owner is None else _first_nodes(owner, around)
    if isinstance(start, NodeState):
        return [start]
    users = [*start._uses, *(body._owner for body, _ in start._exports if body is not start._graph)]
    return [node for user in users for node in _with_owners(user, start._graph)]


def _with_owners(node: Node | None, scope: Graph) -> Iterator[Node]:
    """The node and those that hold it, up to the one in `scope`."""
    while node is not None:
        yield node
        node = None if node._graph is scope else node._graph._owner
