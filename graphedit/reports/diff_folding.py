"""Changes that are alike in several copies of a block, so that one copy can stand for all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import NodeState, TensorState
from graphedit.display import stacks
from graphedit.display.stacks import TIMES

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.reports.change import Change
    from graphedit.reports.diff import Diff

# A repeat's name, and the number of a copy.
Copy = tuple[str, int]
_FEWEST_FOLDED = 8


class Fold(NamedTuple):
    """The `changes` of the copy `shown`, which each of `copies` has too."""

    name: str
    copies: list[int]
    shown: int
    changes: list[Change]

    @property
    def title(self) -> str:
        return f"{self.name} {TIMES}{len(self.copies)}, as in {self.name}[{self.shown}]"

    @property
    def numbers(self) -> str:
        """Such as `0 to 4, 7`."""
        chosen = set(self.copies)
        starts = (n for n in self.copies if n - 1 not in chosen)
        ends = (n for n in self.copies if n + 1 not in chosen)
        return ", ".join(f"{a}" + f" to {b}" * (b > a) for a, b in zip(starts, ends, strict=True))


def _copies(graph: Graph) -> dict[Node, Copy]:
    return {
        node: (repeat.name, number)
        for repeat in stacks.foldable(graph)
        for number, nodes in enumerate(repeat.copies)
        for node in nodes
    }


def _homes(diff: Diff) -> dict[Node, Copy]:
    """The copies are those of `before`. A new node goes with the one that its neighbours are in."""
    homes = _copies(diff.before)
    homes |= {new: homes[old] for old, new in diff.nodes.items() if old in homes}
    later, kept = _copies(diff.after), set(diff.nodes.values())
    votes: dict[Copy, Counter[Copy]] = {}
    for node, copy in later.items():
        if node in homes:
            votes.setdefault(copy, Counter())[homes[node]] += 1
    winners = {copy: tally.most_common(1)[0][0] for copy, tally in votes.items()}
    return homes | {n: winners[c] for n, c in later.items() if n not in kept and c in winners}


def _nodes(change: Change) -> list[Node]:
    handle = change.before or change.after
    if not isinstance(handle, NodeState | TensorState) or reading.is_removed(handle):
        return []
    if isinstance(handle, NodeState):
        return [handle]
    return scopes.readers(handle) if change.kind == "constant" else []


def _likeness(change: Change, nodes: Iterable[Node]) -> tuple[object, ...]:
    """Names and weights differ from copy to copy, and settings must not."""
    said = (
        repr(detail)
        if detail.field.startswith(("attribute", "operator", "dtype"))
        else detail.field
        for detail in change.details
    )
    return change.action, change.kind, *said, *sorted({node.op_type for node in nodes})


def folded(diff: Diff) -> tuple[list[Change], list[Fold]]:
    """The changes that stand alone, and the folds. A short diff has none."""
    if len(diff) < _FEWEST_FOLDED:
        return list(diff), []
    homes = _homes(diff)
    by_copy: dict[Copy, list[Change]] = {}
    for change in diff:
        places = {homes.get(node) for node in _nodes(change)}
        if len(places) == 1 and (place := places.pop()) is not None:
            by_copy.setdefault(place, []).append(change)
    alike: dict[tuple[str, object], list[int]] = {}
    for (name, number), changes in sorted(by_copy.items()):
        kinds = Counter(_likeness(change, _nodes(change)) for change in changes)
        alike.setdefault((name, frozenset(kinds.items())), []).append(number)
    folds, gone = [], set[int]()
    for (name, _), numbers in alike.items():
        if len(numbers) > 1:
            # The copy whose weights moved most is the one to look at.
            moved = {n: max(c.largest_difference or 0 for c in by_copy[name, n]) for n in numbers}
            shown = max(numbers, key=moved.__getitem__)
            folds.append(Fold(name, numbers, shown, by_copy[name, shown]))
            gone.update(id(change) for number in numbers for change in by_copy[name, number])
    return [change for change in diff if id(change) not in gone], folds
