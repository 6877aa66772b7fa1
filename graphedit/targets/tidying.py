"""Clean-ups that start at the nodes in question, and leave the rest of a model alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import order, reading, scopes
from graphedit.passes.cleanup.branches import INLINE_CONSTANT_IFS
from graphedit.passes.cleanup.chains import elementwise, pieces, reshapes
from graphedit.passes.cleanup.chains.merge import CHAINS
from graphedit.passes.cleanup.duplicates import REPEATED_NODES
from graphedit.passes.cleanup.folding import give_range_scalars
from graphedit.passes.cleanup.no_ops import NO_OPS
from graphedit.passes.cleanup.shapes import SIZE_OPERANDS
from graphedit.passes.common import SMALL_BYTES
from graphedit.passes.fusions.weights.fold import BATCH_NORMS, INTO_WEIGHTS
from graphedit.passes.fusions.weights.padding import fold_pad
from graphedit.passes.steps import Step, at, sweep_from
from graphedit.targets import applying
from graphedit.targets.lowerings.elementwise.flags import cast_of_numbers_as_flags

if TYPE_CHECKING:
    from graphedit import Graph, Node

Objection = Callable[["Node"], object]

_FOLDING = Step(
    "fold_constants",
    at("Range")(give_range_scalars),
    at()(lambda node: applying.fold(node, SMALL_BYTES)),
)
_PADS = Step(INTO_WEIGHTS.name, fold_pad)
# No arithmetic is merged: a lowering may rely on how it rounds, or on the order of two factors.
_LAYOUT_CHAINS = Step(
    "merge_chains",
    reshapes.two_layout_changes,
    reshapes.two_reshapes,
    reshapes.reshapes_and_transposes,
    pieces.two_slices,
    pieces.piece_of_concat,
    pieces.nested_concats,
    elementwise.two_casts,
    cast_of_numbers_as_flags,
    elementwise.two_nots,
    elementwise.broadcast_anyway,
    elementwise.two_expands,
)


def fold_around(graph: Graph, nodes: Iterable[Node]) -> None:
    """Work out what is known before the model runs, at these nodes and in what joins them."""
    wanted = {node for node in nodes if not reading.is_removed(node)}
    while wanted:
        owners, start = graph.find(["If", "Loop"]), applying.mark(graph)
        sweep_from(graph, _known_near(graph, wanted), [_FOLDING, INLINE_CONSTANT_IFS])
        if not any(map(reading.is_removed, owners)):
            return
        # A branch is copied as it is inlined, and may tell sizes far from where it stood.
        wanted = {*graph.find(["If", "Shape", "Size"]), *applying.added_since(graph, start)}


def _known_near(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    everything, known = order.walk(graph), set["Node"]()
    wanted, reached = set(nodes), set["Node"]()
    for node in everything:
        if applying.is_known(node, known):
            known.add(node)
        if node in wanted or any(tensor.producer in reached for tensor in scopes.reads(node)):
            wanted.add(node)
            reached.update([node] if node in known else [])
    for node in reversed(everything):
        if node in wanted:
            makers = (tensor.producer for tensor in scopes.reads(node))
            wanted.update(maker for maker in makers if maker and maker in known)
    return {node for node in wanted if node in known or node.subgraphs}


class _Tally:
    """Keeps count of the nodes that cannot stay, to judge each rewrite by."""

    def __init__(self, graph: Graph, objection: Objection, nodes: Iterable[Node]) -> None:
        self.graph, self.objection = graph, objection
        self.unwanted = {node: node.op_type for node in nodes if objection(node)}

    def _accept(self, start: int, least_gain: int) -> bool:
        touched = applying.touched_since(self.graph, start)
        before = {node for node in touched if node in self.unwanted}
        if len(before) < least_gain:
            return False
        now = {n for n in touched if not reading.is_removed(n) and self.objection(n)}
        if not now <= before or len(before) - len(now) < least_gain:
            return False
        # Two that merge would block as one, and the other could no longer be named.
        if {self.unwanted[node] for node in before - now} & {node.op_type for node in now}:
            return False
        for node in before - now:
            del self.unwanted[node]
        return True

    def has_fallen(self, start: int) -> bool:
        return self._accept(start, 1)

    def has_not_risen(self, start: int) -> bool:
        return self._accept(start, 0)


def absorb(graph: Graph, nodes: Iterable[Node], objection: Objection, *, scales: bool) -> None:
    """Remove those of the nodes that do nothing, cancel out, or can go into a neighbour.

    Only with `scales` does plain arithmetic go into weights, as lowering it changes less.
    """
    tally = _Tally(graph, objection, nodes)
    made = [tensor for node in tally.unwanted for tensor in scopes.present(node.outputs)]
    seeds = {*tally.unwanted, *(reader for tensor in made for reader in reading.uses(tensor))}
    steps = [NO_OPS, SIZE_OPERANDS, CHAINS, BATCH_NORMS, INTO_WEIGHTS if scales else _PADS]
    sweep_from(graph, seeds, steps, tally.has_fallen)


def clean_up_since(graph: Graph, start: int, objection: Objection) -> None:
    """Merge what the lowerings have made twice or in a row, and make nothing that cannot stay."""
    if fresh := set(applying.added_since(graph, start)):
        steps = [NO_OPS, REPEATED_NODES, _LAYOUT_CHAINS]
        sweep_from(graph, fresh, steps, _Tally(graph, objection, ()).has_not_risen)
