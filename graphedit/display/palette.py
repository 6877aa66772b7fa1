"""The colours of pictures. Fills are pale under dark text, so any page suits them."""

from __future__ import annotations

from typing import NamedTuple

from graphedit.ops import Kind


class Paint(NamedTuple):
    fill: str
    line: str


INK, FAINT_INK = "#1f2328", "#4d555e"
# For what lies on the page itself: as far from white as from a dark theme's black.
ON_PAGE = "#78818c"
OTHER = Paint("#f1f2f4", "#8c959f")
PORT = Paint("#ffffff", "#6e7781")
FOLDED = Paint("#e4e9f2", "#66758f")
MARKS = {
    "added": Paint("#d3f5dc", "#2a9147"),
    "removed": Paint("#ffdfdc", "#e0453c"),
    "changed": Paint("#fff1c2", "#bf8700"),
}

_BY_KIND = {
    Kind.LINEAR: Paint("#cfe2ff", "#4c8bd9"),
    Kind.ACTIVATION: Paint("#ffdcc4", "#dd7f3b"),
    Kind.REDUCTION: Paint("#c9efe9", "#35a08f"),
    Kind.ARITHMETIC: Paint("#fbf0c0", "#b99d22"),
    Kind.MOVEMENT: Paint("#e6dcfa", "#9274d1"),
    Kind.CONTROL: Paint("#fbd5e8", "#cf5f9b"),
    Kind.CONVERSION: Paint("#dcedc2", "#76a034"),
}


def paint_of(kind: Kind) -> Paint:
    return _BY_KIND.get(kind, OTHER)
