"""What each node's results follow from: the inputs' elements, their sizes, or constants alone."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, order, reading, scopes
from graphedit.ops import Trait

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node


class Source(IntEnum):
    CONSTANTS = 0
    SIZES = 1
    DATA = 2


def sources(scope: Graph) -> dict[Node, Source]:
    """For each node of the model or function that `scope` lies in, bodies included, in order."""
    return _sources(scopes.root_of(scope))


@reading.until_next_edit
def _sources(root: Graph) -> dict[Node, Source]:
    found: dict[Node, Source] = {}
    for node in order.walk(root):
        if node._op_type == "Constant":
            found[node] = Source.CONSTANTS
            continue
        entry, source = constants.entry_of(node), Source.CONSTANTS
        for tensor in scopes.present(node._inputs):
            if tensor._producer is not None:
                source = max(source, found.get(tensor._producer, Source.DATA))
            elif tensor._weight is None:
                source = Source.DATA
        if node._bodies or entry.has(Trait.RANDOM):
            source = Source.DATA
        found[node] = min(source, Source.SIZES) if entry.has(Trait.READS_SHAPE) else source
    return found
