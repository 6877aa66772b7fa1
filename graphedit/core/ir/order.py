"""Keeping a scope's nodes in topological order, at a cost that follows the edit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

GAP = 1 << 20


def link(node: Node, after: Node) -> None:
    before, end = after._next, node._graph._ring
    node._prev, node._next = after, before
    after._next = before._prev = node
    node._graph._count += 1
    if before is end:
        node._key = after._key + GAP
    elif before._key - after._key > 1:
        node._key = (before._key + after._key) >> 1
    else:
        _spread(after, end)


def _spread(start: Node, end: Node) -> None:
    """Respace the shortest run after `start` that has room, as in Dietz and Sleator's list."""
    run, stop = [start._next], start._next._next
    while stop is not end and stop._key - start._key <= 16 * (len(run) + 1) ** 2:
        run.append(stop)
        stop = stop._next
    step = GAP if stop is end else (stop._key - start._key) // (len(run) + 1)
    for count, node in enumerate(run, 1):
        node._key = start._key + count * step


def unlink(node: Node) -> None:
    node._prev._next, node._next._prev = node._next, node._prev
    node._graph._count -= 1
    node._key = -1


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
