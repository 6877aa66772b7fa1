"""Cards as HTML. Colours are the page's own or half transparent, so any theme suits them."""

from __future__ import annotations

import re
from html import escape

from graphedit.display.card import Card, Histogram, Table, Toned, plain

# Inline, because viewers drop style sheets, and specific, because notebooks style every table.
_RULE = "1px solid rgba(128,128,128,.35)"
_CARD = (
    f"display:inline-block;box-sizing:border-box;max-width:100%;overflow-x:auto;border:{_RULE};"
    "border-radius:6px;padding:8px 12px;font:13px/1.45 system-ui,sans-serif"
)
_TABLE = "border-collapse:collapse;margin:8px 0 0;border:0;font-size:12px;color:inherit"
_CELL = "padding:1px 16px 1px 0;border:0;vertical-align:top;max-width:none;text-align:"
_CODE = ";font-family:ui-monospace,Menlo,Consolas,monospace"
_TONES = {"good": "#2a9147", "bad": "#e0453c"}


def _text(value: object, most: int = 400) -> str:
    # A pair of dollar signs would start a formula in Jupyter.
    return escape(plain(value, most)).replace("$", "<span>$</span>")


def _cell(value: object, *, right: bool = False) -> str:
    tone = f";color:{_TONES[value.tone]};font-weight:600" if isinstance(value, Toned) else ""
    shown, wrap = _text(value), ";white-space:nowrap"
    if len(str(value)) > 32:  # A long name breaks best before a slash.
        shown, wrap = re.sub(r"(?<=\w)/", "<wbr>/", shown), ";overflow-wrap:anywhere"
    return f'<td style="{_CELL}{"right" if right else "left"}{_CODE}{wrap}{tone}">{shown}</td>'


def _heading(value: str, *, right: bool = False, rule: bool = False) -> str:
    style = f"{_CELL}{'right' if right else 'left'};opacity:.7;font-weight:500;white-space:nowrap"
    return f'<th style="{style}{f";border-bottom:{_RULE}" * rule}">{_text(value, 40)}</th>'


def _rows(rows: list[str]) -> str:
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    return f'<table style="{_TABLE}">{body}</table>' if rows else ""


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    columns = list(zip(table.headings, table.right, strict=True))
    rows = ["".join(_heading(heading, right=right, rule=True) for heading, right in columns)]
    for row in table.rows:
        rows.append("".join(_cell(v, right=r) for v, r in zip(row, table.right, strict=True)))
    rest = f'<div style="opacity:.7;font-size:12px">{table.rest}</div>' if table.rest else ""
    return _rows(rows) + rest


def _histogram(histogram: Histogram) -> str:
    tallest, width = max(histogram.counts), 8 * len(histogram.counts)
    heights = [max(1, round(48 * n / tallest)) if n else 0 for n in histogram.counts]
    bars = "".join(
        f'<rect x="{8 * i}" y="{48 - height}" width="7" height="{height}" fill="#4c8bd9"/>'
        for i, height in enumerate(heights)
    )
    label = 'y="62" font-size="11" fill="currentColor"'
    return (
        f'<svg role="img" aria-label="histogram" width="{width}" height="66" '
        f'style="display:block;margin-top:8px">{bars}<text x="0" {label}>{histogram.low:.3g}</text>'
        f'<text x="{width}" text-anchor="end" {label}>{histogram.high:.3g}</text></svg>'
    )


def html(card: Card) -> str:
    return "".join(
        [
            f'<div class="graphedit" style="{_CARD}"><div style="overflow-wrap:anywhere">',
            f'<b>{_text(card.title)}</b> <span style="opacity:.7;margin-left:6px">',
            f"{_text(card.subtitle)}</span></div>",
            _rows([_heading(name) + _cell(value) for name, value in card.facts]),
            _histogram(card.histogram) if card.histogram else "",
            *map(_table, card.tables),
            "</div>",
        ]
    )
