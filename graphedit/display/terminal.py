"""Cards as text. Every cell is a `Text`, so nothing in a name is taken for markup."""

from __future__ import annotations

import io

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from graphedit.display.card import Card, Sentence, Table, Toned, plain

_STYLES = {"good": "green", "bad": "red"}
_TEXT_WIDTH = 120


def _cell(value: object) -> Text:
    return Text(plain(value, 400), _STYLES[value.tone] if isinstance(value, Toned) else "")


def _table(table: Table, width: int, wrap: bool) -> RichTable:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, right in zip(table.headings, table.right, strict=True):
        grid.add_column(Text(plain(heading)), justify="right" if right else "left", overflow="fold")
    rows = [[_cell(value) for value in row] for row in table.rows]
    if not wrap and not any(isinstance(value, Sentence) for row in table.rows for value in row):
        _shorten(rows, table.headings, width)
    for row in rows:
        grid.add_row(*row)
    return grid


def _shorten(rows: list[list[Text]], headings: list[str], width: int) -> None:
    """Cut the middle out of the longest cells, until a row takes one line."""
    widths = [
        max(len(heading), *(len(row[i]) for row in rows)) for i, heading in enumerate(headings)
    ]
    room = width - 3 * len(headings)
    most = next((n for n in range(max(widths), 8, -1) if sum(min(w, n) for w in widths) <= room), 8)
    for row in rows:
        for cell in row:
            cell.plain = plain(cell.plain, most)


def renderable(card: Card, width: int, *, wrap: bool) -> RenderableType:
    parts: list[RenderableType] = [
        Text.assemble((plain(card.title), "bold"), "  " * bool(card.subtitle), plain(card.subtitle))
    ]
    if card.facts:
        grid = RichTable.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True)
        grid.add_column(overflow="fold")
        for name, value in card.facts:
            grid.add_row(Text(plain(name, 30)), _cell(value))
        parts.append(grid)
    for table in card.tables:
        if table.rows:
            parts += [
                Text(),
                _table(table, width, wrap),
                *[Text(table.rest, "dim")] * bool(table.rest),
            ]
    return Group(*parts)


def text(card: Card) -> str:
    out = io.StringIO()
    console = Console(file=out, width=_TEXT_WIDTH, color_system=None, force_jupyter=False)
    console.print(renderable(card, _TEXT_WIDTH, wrap=False))
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
