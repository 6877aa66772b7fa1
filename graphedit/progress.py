"""Progress bars, shown only on long work with someone watching."""

from __future__ import annotations

import html
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING

from graphedit.interrupts import Guarded

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY_SECONDS = 1.0
_one_bar = threading.Lock()


def _in_notebook() -> bool:
    """Importing ipykernel does not make a notebook, but writing to its stream does."""
    return any(kind.__module__.startswith("ipykernel.") for kind in type(sys.stderr).__mro__)


def _watched() -> bool:
    try:
        return _in_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is none, or it is closed or a stand-in.
        return False


class _Bar(Guarded):
    def __init__(self, label: str, total: int | None) -> None:
        self.label, self.total, self.done = label, total, 0
        self.finished = threading.Event()
        self.painter: threading.Thread | None = None

    def __enter__(self) -> Callable[[int], None]:
        self.is_open = True
        if _watched():
            self.painter = threading.Thread(target=self.show_when_slow, daemon=True)
            self.painter.start()
        return self.advance

    def clean_up(self) -> None:
        if self.painter is not None:
            self.finished.set()
            if self.painter.is_alive():
                self.painter.join()

    def advance(self, amount: int) -> None:
        self.done += amount

    def show_when_slow(self) -> None:
        if self.finished.wait(DELAY_SECONDS) or not _one_bar.acquire(blocking=False):
            return
        try:
            self._show_in_notebook() if _in_notebook() else self._show_in_terminal()
        finally:
            _one_bar.release()

    def _show_in_terminal(self) -> None:
        with _display() as display:
            task = display.add_task(self.label, total=self.total, completed=self.done)
            while not self.finished.wait(0.1):
                display.update(task, completed=self.done, refresh=True)

    def _show_in_notebook(self) -> None:
        def bar() -> dict[str, str]:
            filled = f' value="{self.done}" max="{self.total}"' if self.total else ""
            markup = f"{html.escape(self.label)} <progress{filled}></progress>"
            return {"text/html": markup, "text/plain": self.label}

        shown = import_module("IPython.display").display(bar(), raw=True, display_id=True)
        while not self.finished.wait(0.2):
            shown.update(bar(), raw=True)
        shown.update({"text/html": "", "text/plain": ""}, raw=True)


def _display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        console=Console(stderr=True, force_jupyter=False, force_terminal=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )


def progress(label: str, total: int | None = None) -> AbstractContextManager[Callable[[int], None]]:
    """Gives a function that advances a bar, which appears if the work turns out slow."""
    return _Bar(label, total)
