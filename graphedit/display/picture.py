"""A finished drawing, and the one place that calls Graphviz."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, Self

from graphedit.errors import GraphEditError, SaveError

_PNG_DPI = 144
# Cairo makes no bitmap with a side over 32,767 pixels, and the area bounds the memory.
_PNG_SIDE, _PNG_AREA = 32_000, 64_000_000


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


def _render(dot: str, kind: str, **settings: object) -> bytes:
    graph = graphviz().AGraph(string=dot)
    _load_fonts()
    graph.graph_attr.update(settings)
    try:
        return bytes(graph.draw(format=kind, prog="dot"))
    except ValueError as error:
        raise GraphEditError(
            f"Graphviz could not draw this: {error} Draw a smaller part, or lower `limit`."
        ) from error
    finally:
        graph.close()


class Picture:
    """A drawing that shows in a notebook and saves as SVG or PNG. Later edits do not change it.

    `svg` is its text, and `dot` the Graphviz source.

    >>> from graphedit.display.drawing import draw_graph
    >>> draw_graph(ge.example())
    <Picture of 16 nodes>
    """

    def __init__(self, dot: str, summary: str, tips: Mapping[str, str]) -> None:
        self.dot, self._summary = dot, summary
        svg = _render(dot, "svg").decode()
        # The prolog names a DTD on the web, and ids would clash between pictures on one page.
        svg = re.sub(r'<!--.*?-->\n|(?<=<g) id="\w+"', "", svg[svg.index("<svg") :], flags=re.S)

        def tooltip(found: re.Match[str]) -> str:
            tip = tips.get(found[1].replace("&#45;&gt;", "->"))
            return f"<title>{escape(tip)}</title>\n" if tip else ""

        self.svg = re.sub(r"<title>(.*?)</title>\n", tooltip, svg)

    def __repr__(self) -> str:
        return f"<Picture of {self._summary}>"

    def _repr_svg_(self) -> str:
        return self.svg

    def _png(self) -> bytes:
        width, height = (float(side) / 72 for side in re.findall(r'="([\d.]+)pt"', self.svg)[:2])
        dpi = min(_PNG_DPI, _PNG_SIDE / max(width, height), (_PNG_AREA / width / height) ** 0.5)
        return _render(self.dot, "png", dpi=dpi, bgcolor="white")

    def save(self, path: str | os.PathLike[str]) -> Self:
        """Write a `.svg` file, which is transparent, or a `.png` file, which is on white.

        >>> import tempfile
        >>> from graphedit.display.drawing import draw_graph
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     draw_graph(ge.example()).save(f"{folder}/block.png")
        <Picture of 16 nodes>
        """
        target = Path(path)
        suffix = target.suffix.lower()
        if suffix not in (".svg", ".png"):
            raise SaveError(f"Cannot save a picture as {target.name!r}. End it in .svg or .png.")
        data = self.svg.encode() if suffix == ".svg" else self._png()
        try:
            target.write_bytes(data)
        except OSError as error:
            raise SaveError(f"Cannot write {str(target)!r}: {error.strerror}.") from error
        return self
