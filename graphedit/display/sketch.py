"""Boxes, frames and arrows, written as Graphviz source. All text is escaped here."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from html import escape
from typing import Literal, TypeAlias

from graphedit.display import graphviz, palette
from graphedit.display.card import plain
from graphedit.display.picture import Picture

Form: TypeAlias = Literal["node", "port", "beyond", "folded"]
_FORMS = {
    "node": "shape=box",
    "port": 'shape=box, margin="0.14,0.03"',
    "beyond": 'shape=plaintext, margin="0.04,0.02"',
    "folded": 'shape=box3d, margin="0.16,0.09"',
}
# Browsers and Pango agree on Arial's widths everywhere, which they do not on Helvetica's.
_FONT = f'fontname="Arial", fontcolor="{palette.ON_PAGE}"'
_LONGEST_LINE, _MOST_RETRIED = 100, 600
_PREAMBLE = [
    f"graph [{_FONT}, bgcolor=transparent, ranksep=0.16, nodesep=0.22, pad=0.06, nslimit=20];",
    f"node [{_FONT}, height=0.2, width=0.6];",
    f'edge [{_FONT}, color="{palette.ON_PAGE}", arrowsize=0.6];',
]


class Room(IntEnum):
    """What a picture gives up in order to be narrower. Each step includes those before it."""

    AMPLE = 0
    # No frames for name scopes, shorter names, and no shape said twice.
    TIGHT = 1
    # Inputs and outputs at several heights, and a shape only where it changes.
    CRAMPED = 2
    # Shapes in the tooltips alone.
    BARE = 3


def _text(value: str, size: float, colour: str = palette.ON_PAGE, most: int = 48) -> str:
    # Graphviz expands \N and the like even in HTML labels, and refuses an empty element.
    safe = escape(plain(value, most)).replace("\\", "\\\\") or " "
    return f'<font point-size="{size}" color="{colour}">{safe}</font>'


def _border(title: str, strong: bool) -> str:
    label = f"<b>{_text(title, 11)}</b>" if strong else _text(title, 10)
    return (
        f'label=<{label}>; labeljust=l; labelloc=t; style="rounded,filled"; '
        f'fillcolor="#8080800d"; color="{palette.ON_PAGE}{"" if strong else "66"}";'
    )


class Sketch:
    """Collects what a picture holds. Boxes go by the keys that `box` returns."""

    def __init__(self, room: Room = Room.AMPLE) -> None:
        self.room = room
        self._panels: list[list[str]] = []
        self._lines: list[str] = []
        self._serials = itertools.count()
        self._tips: dict[str, str] = {}

    def box(
        self,
        title: str,
        subtitle: str = "",
        details: Sequence[str] = (),
        *,
        form: Form = "node",
        paint: palette.Paint = palette.OTHER,
        bold: bool = False,
        dashed: bool = False,
        tip: str = "",
    ) -> str:
        key = f"n{next(self._serials)}"
        self._tips[key] = plain(tip, 400)
        if form == "beyond":
            rows, style = [_text(title, 9)], "solid"
        else:
            # A folded box's title must be whole, since it is what the user types to open it.
            rows = [f"<b>{_text(title, 11, palette.INK, 160 if form == 'folded' else 48)}</b>"]
            rows += [_text(subtitle, 9, palette.FAINT_INK, 44)] * bool(subtitle)
            rows += [_text(detail, 9, palette.INK) for detail in details]
            style = "filled" + ",rounded" * (form == "node") + ",dashed" * dashed
        cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
        self._lines.append(
            f'{key} [margin="0.1,0.04", {_FORMS[form]}, style="{style}", fillcolor="{paint.fill}", '
            f'color="{paint.line}", penwidth={2.4 if bold else 1}, '
            f'label=<<table border="0" cellspacing="0" cellpadding="0">{cells}</table>>];'
        )
        return key

    @contextmanager
    def frame(self, title: str, *, strong: bool = False) -> Iterator[None]:
        """Draws a border around the boxes made inside."""
        self._lines.append(
            f"subgraph cluster_{next(self._serials)} {{ {_border(title, strong)} margin=10;"
        )
        yield
        self._lines.append("}")

    def arrow(
        self, source: str, target: str, label: str, *, dashed: bool, tip: str, length: int = 1
    ) -> None:
        self._tips[f"{source}->{target}"] = plain(tip, 400)
        said = _text(f"  {label}  " if label else "", 9, most=52)
        self._lines.append(
            f"{source} -> {target} [label=<{said}>, minlen={length}, "
            f"style={'dashed' if dashed else 'solid'}];"
        )

    def end_panel(self, title: str = "") -> None:
        """What follows is laid out apart. With a title, the panel so far gets a border."""
        if title:
            # A frame would not make room for the arrows' labels, so it only serves as padding.
            padding = f'subgraph cluster_{next(self._serials)} {{ label=""; style=invis; margin=6;'
            self._panels.append([_border(title, True), padding, *self._lines, "}"])
        elif self._lines:
            self._panels.append(["color=transparent;", *self._lines])
        self._lines = []

    def picture(self, summary: str, caption: str = "", columns: int = 1) -> Picture:
        self.end_panel()
        panels = self._panels or [["color=transparent; blank [style=invis];"]]
        placed = graphviz.grid(
            ["\n".join(["digraph {", *_PREAMBLE, *p, "}"]) for p in panels], columns
        )
        said = (line for note in caption.split("\n") for line in textwrap.wrap(note, _LONGEST_LINE))
        label = "".join(f"<br/>{_text(line, 10, most=_LONGEST_LINE * 2)}" for line in said)
        ending = [f"label=<{label}>; labelloc=b;"] * bool(label)
        lines = ["digraph {", *_PREAMBLE, *placed, *ending, "}"]
        return Picture("\n".join(lines), summary, self._tips)


def fitted(draw: Callable[[Sketch], Picture]) -> Picture:
    """The roomiest picture that is about as wide as a page, or else the narrowest."""
    tried = []
    for room in Room:
        tried.append(draw(sketch := Sketch(room)))
        # Text stays legible when it is shrunk a little. A huge picture is slow to lay out.
        if (
            tried[-1]._width <= graphviz.PAGE_WIDTH * (1.1 + room / 10)
            or len(sketch._tips) > _MOST_RETRIED
        ):
            return tried[-1]
    narrowest = min(picture._width for picture in tried)
    return next(picture for picture in tried if picture._width <= narrowest * 1.1)
