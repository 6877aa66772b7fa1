"""Removing what does nothing, or what no output needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.passes.common import is_sound

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _remove_identity(node: Node) -> None:
    (source,), (result,) = node.inputs, node.outputs
    if result.is_output and (
        source.is_output or not source.producer or source.graph is not node.graph
    ):
        return  # It is all that keeps two names apart.
    node.remove()


def remove_identities(graph: Graph) -> Graph:
    """Remove Identity nodes, but for those that an output needs in order to keep its name."""
    graph.find("Identity", where=is_sound).each(_remove_identity)
    return graph


def remove_unused(graph: Graph) -> Graph:
    """Remove the nodes, constants and local functions that no output depends on."""
    with graph.transaction(label="remove_unused"):
        graph.cleanup()
        return graph.remove_unused_functions()
