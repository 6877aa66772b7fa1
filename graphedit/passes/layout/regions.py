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
            self._visits[tensor, change] += 1
            if self._visits[tensor, change] > _MOST_VISITS:
                continue
            for node in _neighbours(tensor, change):
                is_free = node not in region.crossings and node not in self.settled
                if is_free and node.graph is scope and (crossing := _best(node, tensor, change)):
                    pending += _admit(region, node, crossing)
        return region


def _neighbours(tensor: Tensor, change: Change) -> list[Node]:
    """The nodes that make and read it, less the layout nodes that would take the change up."""
    found = []
    if (producer := tensor.producer) is not None:
        earlier = change_of(producer)
        found += [producer] * (earlier is None or earlier.then(change) is None)
    for reader in scopes.readers(tensor):
        later = change_of(reader)
        found += [reader] * (later is None or change.inverse.then(later) is None)
    return found


def _best(node: Node, tensor: Tensor, change: Change) -> Crossing | None:
    """Several layouts of a reduction's input give one of its result. Best is one at hand."""
    source = node.inputs[0] if node is tensor.producer and node.inputs else None
    if source is not None and (earlier := change_of(source.producer)) is not None:
        undoing = cross(node, source, earlier.inverse)
        if undoing is not None and undoing.outputs.get(tensor) == change:
            return undoing
    return cross(node, tensor, change)


def _admit(region: Region, node: Node, crossing: Crossing) -> list[Tensor]:
    """Unless the node needs a third layout of a tensor, or spoils a saving. Gives new tensors."""
    inputs = node.inputs
    wanted = [(inputs[index], change) for index, change in crossing.inputs.items()]
    added: dict[Tensor, Change] = {}
    for tensor, change in (*wanted, *crossing.outputs.items()):
        if (region.changes.get(tensor) or added.setdefault(tensor, change)) != change:
            return []
    if any(_spoils_a_saving(region, tensor) for tensor in added):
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
    return any(
        (later := change_of(reader)) and region.changes.get(reader.output) == later.inverse
        for reader in reading.uses(tensor)
    )
