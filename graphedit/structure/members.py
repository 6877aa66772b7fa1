"""Which nodes go with a stretch of a path, to make one copy of a repeat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Kind

if TYPE_CHECKING:
    from graphedit.node import Node


def _readers(node: Node) -> list[Node]:
    return [user for tensor in scopes.present(node._outputs) for user in scopes.dependents(tensor)]


def _reached(
    starts: Iterable[Node], step: Callable[[Node], list[Node]], allows: Callable[[Node], bool]
) -> set[Node]:
    found = set(starts)
    pending = list(found)
    while pending:
        for near in step(pending.pop()):
            if near not in found and allows(near):
                found.add(near)
                pending.append(near)
    return found


def between(path: Sequence[Node], free: Container[Node]) -> set[Node]:
    """The path, and the free nodes that leave it and come back."""
    first, last = path[0]._key, path[-1]._key
    earlier = _reached(path, order.producers, lambda node: node._key > first and node in free)
    return _reached(path, _readers, lambda node: node._key < last and node in earlier)


def with_private(
    core: set[Node], last: Node, entries: Container[Node], free: Container[Node]
) -> set[Node]:
    """Those, with what only they read up to `entries`, and what only hands inner results out."""

    def hands_out(node: Node) -> bool:
        moves = constants.entry_of(node).kind in (Kind.MOVEMENT, Kind.CONVERSION)
        return moves and node in free and not _readers(node)

    found = _reached(core - {last}, _readers, hands_out) | {last}
    pending, waiting = list(found), dict["Node", set["Node"]]()
    while pending:
        reader = pending.pop()
        for node in order.producers(reader):
            if node in free and node not in found and node not in entries:
                if node not in waiting:
                    waiting[node] = set(_readers(node))
                waiting[node].discard(reader)
                if not waiting[node]:
                    found.add(node)
                    pending.append(node)
    return found


def likeness(first: Counter[str], second: Counter[str]) -> float:
    """The share of their operators that two copies have in common."""
    return (first & second).total() / max(first.total(), second.total())
