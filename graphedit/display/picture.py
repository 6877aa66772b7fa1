"""A finished drawing."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Self

from graphedit.display.graphviz import PAGE_WIDTH, render
from graphedit.errors import SaveError

_PNG_DPI = 144
# Cairo makes no bitmap with a side over 32,767 pixels, and the area bounds the memory.
_PNG_SIDE, _PNG_AREA = 32_000, 64_000_000


class Picture:
    """A drawing that shows in a notebook and saves as SVG or PNG. Later edits do not change it.

    `svg` is its text.

    >>> ge.example().draw()
    <Picture of 16 nodes>
    """

    def __init__(self, dot: str, summary: str, tips: Mapping[str, str]) -> None:
        self._dot, self._summary = dot, summary
        svg = render(dot, "svg").decode()
        # The prolog names a DTD on the web, and ids would clash between pictures on one page.
        svg = re.sub(r'<!--.*?-->\n|(?<=<g) id="\w+"', "", svg[svg.index("<svg") :], flags=re.S)

        def tooltip(found: re.Match[str]) -> str:
            tip = tips.get(found[1].replace("&#45;&gt;", "->"))
            return f"<title>{escape(tip)}</title>\n" if tip else ""

        self._width, self._height = map(float, re.findall(r'="([\d.]+)pt"', svg)[:2])
        scale = min(PAGE_WIDTH / self._width, 1)
        size = f'width="{self._width * scale:.0f}pt" height="{max(self._height * scale, 1):.0f}pt"'
        svg = re.sub(r'width="\S+" height="\S+"', size, svg, count=1)
        svg = svg.replace(" viewBox=", ' style="max-width:100%;height:auto" viewBox=', 1)
        self.svg = re.sub(r"<title>(.*?)</title>\n", tooltip, svg)

    def __repr__(self) -> str:
        return f"<Picture of {self._summary}>"

    def _repr_svg_(self) -> str:
        return self.svg

    def _png(self) -> bytes:
        width, height = self._width / 72, self._height / 72
        dpi = min(_PNG_DPI, _PNG_SIDE / max(width, height), (_PNG_AREA / width / height) ** 0.5)
        return render(self._dot, "png", dpi=dpi, bgcolor="white")

    def save(self, path: str | os.PathLike[str]) -> Self:
        """Write a `.svg` file, which is transparent, or a `.png` file, which is on white.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ge.example().draw().save(f"{folder}/block.png")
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
