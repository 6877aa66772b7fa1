"""Writing to the terminal, or to a pipe."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any, Protocol

from rich.console import Console

from graphedit.display import terminal
from graphedit.display.card import Card, count, plain
from graphedit.graph import Graph
from graphedit.reports.plain_data import plain_data

DIFFERENT, ERROR = 1, 2
# A pipe has no edge to wrap at, and a name in one piece can be searched for.
_PIPE_WIDTH = 240
_MOST_PORTS = 10
_ASCII = str.maketrans({"→": "->", "…": "...", "±": "+-", "↳": ">", "─": "-"})


class Report(Protocol):
    def _card(self) -> Card: ...
    def to_dict(self) -> dict[str, Any]: ...


def write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII).encode(encoding, "replace").decode(encoding)
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader has seen enough. The work goes on, and its exit status stands.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_card(card: Card) -> None:
    has_edge = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if has_edge else _PIPE_WIDTH)
    rendered = terminal.renderable(card, console.width, wrap=True)
    if console.legacy_windows:  # Its colours are calls, not text.
        console.print(rendered)
        return
    with console.capture() as captured:
        console.print(rendered)
    write("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_json(data: object) -> None:
    write(json.dumps(plain_data(data), indent=2, allow_nan=False))


def show(report: Report, as_json: bool) -> None:
    if as_json:
        show_json(report.to_dict())
    else:
        show_card(report._card())


def say(line: str) -> None:
    write(plain(line, 2000))


def complain(label: str, message: object) -> None:
    print(f"{label}: {plain(' '.join(str(message).split()), 1200)}", file=sys.stderr)


def saved(graph: Graph, path: Path, *, interface: bool = False, gap: bool = False) -> None:
    """Say what was written, after a blank line if `gap`."""
    found = graph.stats()
    about = f"{count(found.nodes, 'node')}, opset {graph.opset} (IR {graph.ir_version})"
    ports = []
    for side, types in (("input", found.inputs), ("output", found.outputs)):
        lines = [f"{name}  {kind}" for name, kind in types.items()]
        rest = [f"… and {len(lines) - _MOST_PORTS:,} more"] * (len(lines) > _MOST_PORTS)
        ports += [(side, line) for line in lines[:_MOST_PORTS] + rest]
    if gap:
        write("")
    show_card(Card(f"Saved {path}", about, ports * interface))
