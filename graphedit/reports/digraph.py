"""A scope as a networkx graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes

if TYPE_CHECKING:
    import networkx

    from graphedit.graph import Graph
    from graphedit.node import Node


def digraph(scope: Graph) -> networkx.DiGraph[Node]:
    import networkx

    result: networkx.DiGraph[Node] = networkx.DiGraph()
    result.add_nodes_from(order.nodes(scope))
    for node in list(result):
        for tensor in dict.fromkeys(scopes.reads(node)):
            source = tensor.producer
            if source is None or tensor.graph is not scope:
                continue
            if not result.has_edge(source, node):
                result.add_edge(source, node, tensors=[], implicit=True)
            edge = result.edges[source, node]
            edge["tensors"].append(tensor)
            edge["implicit"] &= tensor not in node.inputs
    networkx.freeze(result)
    return result
