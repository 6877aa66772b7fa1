"""Finding few nodes to keep in float32, so that the error stays within a bound."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from graphedit.core.ir import constants
from graphedit.ops import Kind, Trait
from graphedit.progress import progress

if TYPE_CHECKING:
    from graphedit import Node

# For each of the two sorts of node. A trial is a conversion and a run.
_MOST_TRIALS = 40


def is_heavy(node: Node) -> bool:
    """Whether float16 gains much there, in time or in the size of the file."""
    entry = constants.entry_of(node)
    reads_table = entry.has(Trait.LOOKS_UP) or entry.has(Trait.MOVES_DATA)
    return entry.kind is Kind.LINEAR or (reads_table and node.inputs[0].is_constant)


def few_to_keep(nodes: Sequence[Node], suffices: Callable[[set[Node], bool], bool]) -> set[Node]:
    """Keeping all `nodes` suffices. It lets go of groups, and halves those that it cannot.

    The heavy nodes come first, so that they get as much of the allowed error as they need.
    `suffices` is told whether it is their turn.
    """
    kept = set(nodes)
    with progress("Searching for nodes to keep in float32", 2 * _MOST_TRIALS) as advance:
        for sort in (True, False):
            pending = deque(filter(None, [[node for node in nodes if is_heavy(node) is sort]]))
            for _ in range(_MOST_TRIALS):
                if not pending:
                    break
                group = pending.popleft()
                if len(group) < len(kept) and suffices(kept.difference(group), sort):
                    kept.difference_update(group)
                else:
                    pending += _parts(group)
                advance(1)
    return kept


def _parts(group: list[Node]) -> list[list[Node]]:
    """By operator, the most common first, since errors follow that. Then by position."""
    kinds: dict[str, list[Node]] = {}
    for node in group:
        kinds.setdefault(node.op_type, []).append(node)
    if len(kinds) > 1:
        return sorted(kinds.values(), key=len, reverse=True)
    middle = len(group) // 2
    return [group[:middle], group[middle:]] if middle else []
