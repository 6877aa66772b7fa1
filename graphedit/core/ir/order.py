"""Keeping a scope's nodes in topological order, at a cost that follows the edit."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

GAP = 1 << 20


def link(node: Node, after: Node) -> None:
    """The node joins the ring and the counts in one statement, which no interrupt can split."""
    scope, before = node._graph, after._next
    if before is scope._ring:
        key = after._key + GAP
    else:
        if before._key - after._key <= 1:
            _spread(after, scope._ring)
        key = (before._key + after._key) >> 1
    node._prev, node._next, doc = after, before, scope._doc
    count, total = scope._count + 1, doc.nodes + 1
    after._next, before._prev, node._key, scope._count, doc.nodes = node, node, key, count, total


def _spread(start: Node, end: Node) -> None:
    """Respace the shortest run after `start` that has room, as in Dietz and Sleator's list."""
    run, stop = [start._next], start._next._next
    while stop is not end and stop._key - start._key <= 16 * (len(run) + 2) ** 2:
        run.append(stop)
        stop = stop._next
    step = GAP if stop is end else (stop._key - start._key) // (len(run) + 2)
    keys = [start._key + count * step for count in range(2, len(run) + 2)]
    # Half a run's keys would be out of order, and a loop that runs in C is not interrupted.
    deque(map(setattr, run, repeat("_key"), keys), 0)


def unlink(node: Node) -> None:
    scope, after, before = node._graph, node._prev, node._next
    doc = scope._doc
    count, total = scope._count - 1, doc.nodes - 1
    after._next, before._prev, node._key, scope._count, doc.nodes = before, after, -1, count, total


def producers(node: Node) -> list[Node]:
    """The nodes of its own scope that it reads from."""
    scope = node._graph
    return [t._producer for t in scopes.reads(node) if t._producer and t._graph is scope]


def must_move(source: Node, target: Node) -> list[Node] | None:
    """What must move up for `source` to precede `target`. None if it depends on `target`."""
    tangled = source._graph._tangled
    if source._key < target._key and not tangled:
        return []
    found, pending = {source: None}, [source]
    while pending:
        node = pending.pop()
        if node is target:
            return None
        for producer in producers(node):
            if producer not in found and (tangled or producer._key >= target._key):
                found[producer] = None
                pending.append(producer)
    if len(found) == 1 and not tangled:
        return [source]
    return sorted((node for node in found if node._key > target._key), key=lambda n: n._key)


def sort(
    nodes: Sequence[Node], producers: Callable[[Node], list[Node]] = producers
) -> tuple[list[Node], list[Node]]:
    """The nodes with each one's producers pulled ahead of it, and a node of every cycle."""
    ordered: list[Node] = []
    cyclic: dict[Node, None] = {}
    finished: dict[Node, bool] = {}
    for start in nodes:
        if start in finished:
            continue
        finished[start] = False
        path = [(start, iter(producers(start)))]
        while path:
            node, waiting = path[-1]
            producer = next(waiting, None)
            if producer is None:
                finished[path.pop()[0]] = True
                ordered.append(node)
            elif producer not in finished:
                finished[producer] = False
                path.append((producer, iter(producers(producer))))
            elif not finished[producer]:
                cyclic[producer] = None
    return ordered, list(cyclic)


def nodes(scope: Graph) -> list[Node]:
    """In topological order. A scope that was loaded with a cycle is sorted when asked."""
    found = scopes.ring(scope)
    return sort(found)[0] if scope._tangled else found


def walk(scope: Graph) -> list[Node]:
    """The nodes of the scope and of its bodies, each body right after its owner."""
    if not scope._doc.has_bodies:
        return nodes(scope)
    found = []
    for node in nodes(scope):
        found.append(node)
        if node._bodies:
            for body in scopes.bodies(node):
                found += walk(body)
    return found
