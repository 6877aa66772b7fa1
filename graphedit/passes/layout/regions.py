"""Finding the nodes that could take on another layout together."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphedit.core.ir import reading, scopes
from graphedit.passes.layout.changes import Change, change_of
from graphedit.passes.layout.crossing import Crossing, cross

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# How often one change is followed from one tensor in a sweep. This keeps a sweep linear.
_MOST_VISITS = 3


@dataclass
class Region:
    """Each tensor has one other layout here, so any part of the nodes can move without the rest."""

    scope: Graph
    changes: dict[Tensor, Change] = field(default_factory=dict)
    crossings: dict[Node, Crossing] = field(default_factory=dict)


class Search:
    """Grows the regions of one sweep over the model."""

    def __init__(self) -> None:
        self._visits: Counter[tuple[Tensor, Change]] = Counter()
        # The nodes that have moved. They wait for the next sweep.
        self.settled: set[Node] = set()

    def region(self, scope: Graph, start: Tensor, change: Change) -> Region:
        """Follow a change of one tensor both ways, as far as the operators let it pass."""
        region = Region(scope, {start: change})
        pending = [] if self._visits[start, change] else [start]
        for tensor in pending:
            change = region.changes[tensor]
            visits = self._visits[tensor, change] = self._visits.get((tensor, change), 0) + 1
            if visits > _MOST_VISITS:
                continue
            for node in (tensor.producer, *scopes.readers(tensor)):
                if node is None or node in region.crossings or node in self.settled:
                    continue
                if node.graph is scope and (crossing := _best(node, tensor, change)):
                    pending += _admit(region, node, crossing)
        return region


def _best(node: Node, tensor: Tensor, change: Change) -> Crossing | None:
    """How the tensor's maker or reader takes the change on. None if a layout node takes it up."""
    own = change_of(node)
    if node is not tensor.producer:
        return None if own and change.inverse.then(own) else cross(node, tensor, change)
    if own and own.then(change):
        return None
    # Several layouts of a reduction's input give one of its result. Best is one at hand.
    source = next(iter(node.inputs), None)
    if source is not None and (earlier := change_of(source.producer)) is not None:
        undoing = cross(node, source, earlier.inverse)
        if undoing is not None and undoing.outputs.get(tensor) == change:
            return undoing
    return cross(node, tensor, change)


def _admit(region: Region, node: Node, crossing: Crossing) -> list[Tensor]:
    """Unless the node needs a third layout of a tensor, or spoils a saving. Gives new tensors."""
    inputs = tuple(node.inputs)
    wanted = [(inputs[index], change) for index, change in crossing.inputs.items()]
    added: dict[Tensor, Change] = {}
    for tensor, change in (*wanted, *crossing.outputs.items()):
        if (region.changes.get(tensor) or added.setdefault(tensor, change)) != change:
            return []
    for tensor in added:
        if _spoils_a_saving(region, tensor):
            return []
    region.crossings[node] = crossing
    region.changes.update(added)
    return list(added)


def _spoils_a_saving(region: Region, tensor: Tensor) -> bool:
    """Whether it lies just beyond a layout node that the region can cancel from the other side."""
    producer = tensor.producer
    earlier = change_of(producer)
    if producer and earlier and region.changes.get(producer.inputs[0]) == earlier:
        return True
    for reader in reading.uses(tensor):
        if (later := change_of(reader)) and region.changes.get(reader.output) == later.inverse:
            return True
    return False
