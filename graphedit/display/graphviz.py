"""The one place that calls Graphviz."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from graphedit.errors import GraphEditError

_GAP = 14
# In points. A notebook shrinks a wider picture until its text is hard to read.
PAGE_WIDTH = 720
_NUMBER = r"-?[\d.]+(?:e[-+]?\d+)?"


def graphviz() -> Any:
    """The pygraphviz module, or an error that says how to get it."""
    try:
        import pygraphviz
    except ImportError as error:
        raise GraphEditError(
            "Drawing needs pygraphviz. Install it with: pip install 'graphedit[draw]'"
        ) from error
    return pygraphviz


@cache
def _load_fonts() -> None:
    """The wheel's Fontconfig complains on stderr, once, about a newer system's settings."""
    sample = graphviz().AGraph(string="digraph { a }")
    try:
        kept = os.dup(2)
    except OSError:
        return
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        sample.draw(format="svg", prog="dot")
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def render(source: str, kind: str, program: str = "nop2", **settings: object) -> bytes:
    """By default the source must have its positions already."""
    graph = graphviz().AGraph(string=source)
    _load_fonts()
    graph.graph_attr.update(settings)
    graph.has_layout = True
    try:
        # Naming the program makes pygraphviz print a warning about large graphs.
        return bytes(graph.draw(format=kind, args=f"-K{program}"))
    except ValueError as error:
        raise GraphEditError(
            f"Graphviz could not draw this: {error} Draw a smaller part, or lower `limit`."
        ) from error
    finally:
        graph.close()


def _moved(source: str, right: float, up: float) -> str:
    def point(found: re.Match[str]) -> str:
        return f"{float(found[1]) + right:.2f},{float(found[2]) + up:.2f}"

    def points(found: re.Match[str]) -> str:
        return re.sub(f"({_NUMBER}),({_NUMBER})", point, found[0].replace("\\\n", ""))

    # Quotes in labels are entities, so no name can look like one of these.
    return re.sub(r'\b(?:pos|lp|bb)="[^"]*"', points, source)


def grid(sources: Sequence[str], most_columns: int) -> list[str]:
    """Each graph laid out by itself, as a cluster at its place in a grid.

    Graphviz has `pack` for this, but that drops the edges' labels.
    """
    laid = [render(source, "dot", "dot").decode() for source in sources]
    sizes = [re.findall(rf'\bbb="0,0,({_NUMBER}),({_NUMBER})"', text)[0] for text in laid]
    widths, heights = ([float(size[axis]) for size in sizes] for axis in (0, 1))
    for columns in range(most_columns, 0, -1):
        wide = [max(widths[column::columns], default=0) + _GAP for column in range(columns)]
        if sum(wide) <= PAGE_WIDTH:
            break
    high = [max(heights[start : start + columns]) + _GAP for start in range(0, len(laid), columns)]
    lefts, tops = [0, *accumulate(wide)], [0, *accumulate(high)]
    placed = []
    for index, text in enumerate(laid):
        row, column = divmod(index, columns)
        right = lefts[column] + (wide[column] - _GAP - widths[index]) / 2
        body = _moved(text[text.index("{") :], right, tops[-1] - tops[row] - heights[index])
        placed.append(f"subgraph cluster_panel_{index} {body}")
    return placed
