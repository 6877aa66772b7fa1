"""Sharing, composing and cancelling layout nodes.

Those that meet are merged (`merging`). Each that is left proposes to undo its change on one of its
sides. The proposal spreads through the operators' axes rules (`crossing`) into a region
(`regions`), and the part of that which saves the most (`pricing`) is moved (`moving`).
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir import reading
from graphedit.core.ir.load import collector_paused
from graphedit.passes.layout.changes import LAYOUT_OPS, change_of
from graphedit.passes.layout.merging import merge_all
from graphedit.passes.layout.moving import move
from graphedit.passes.layout.pricing import worth_moving
from graphedit.passes.layout.regions import Search
from graphedit.transforms.quantized.mending import drop_repeats

if TYPE_CHECKING:
    from graphedit import Graph, Node


def cancel_transposes(graph: Graph) -> Graph:
    """Share, compose and cancel Transpose, Squeeze and Unsqueeze nodes.

    They are moved wherever that leaves fewer of them, through any operator whose settings can
    follow: element-wise ones, reductions, Softmax, Concat, Slice, Gather and the like.
    """
    with graph.transaction(label="cancel_transposes"), collector_paused():
        mark = len(reading.document(graph).journal.records)
        # This ends, as each round removes a layout node or shortens a row of them.
        while merge_all(graph.find(LAYOUT_OPS)) or _move_all(graph):
            pass
        drop_repeats(graph, mark)
    return graph


def _move_all(graph: Graph) -> bool:
    """Says whether that left fewer layout nodes."""
    search, nodes = Search(), graph.find(LAYOUT_OPS)
    for node in nodes:
        if not node.is_removed:
            _move_beside(node, search)
    return bool(search.settled) and len(graph.find(LAYOUT_OPS)) < len(nodes)


def _move_beside(node: Node, search: Search) -> None:
    """Its readers are tried first, so a row of layout nodes is carried along in one sweep."""
    if (change := change_of(node)) is not None:
        for tensor, wanted in (node.output, change.inverse), (node.inputs[0], change):
            region = search.region(node.graph, tensor, wanted)
            if region.crossings and (chosen := worth_moving(region)):
                move(region, chosen)
                search.settled.update(chosen)
                return
