"""`explore`, for a graph and for a diff."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from graphedit.errors import GraphEditError

if TYPE_CHECKING:
    from graphedit.explore.widget import Explorer
    from graphedit.graph import Graph
    from graphedit.reports.diff import Diff


def explore(graph: Graph) -> Explorer:
    """A widget to pan, zoom, search and click in, which follows edits. Needs `graphedit[explore]`.

    Its `selection` has the nodes that are picked, and can be set. `color_by(what, feeds=None, *,
    dims=None)` colours it by `"cost"`, `"weights"`, `"activations"` or a target's audit.
    `save(path)` writes one HTML file that needs no kernel and no network.

    >>> g = ge.example()
    >>> view = g.explore()
    >>> view.selection = g.find("Softmax")
    >>> view.color_by("cost").save("block.html").selection.names
    ['Softmax_0']
    """
    return explorer(graph, None)


def explorer(graph: Graph, diff: Diff | None) -> Explorer:
    try:
        import_module("anywidget")
    except ImportError as error:
        raise GraphEditError(
            "Exploring needs anywidget. Install it with: pip install 'graphedit[explore]'. "
            "'graphedit explore MODEL -o page.html' works without it."
        ) from error
    from graphedit.explore.exploration import Exploration
    from graphedit.explore.widget import Explorer

    return Explorer(Exploration(graph, diff))
