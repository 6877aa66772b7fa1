"""The `graphedit` command: its subcommands, and what becomes of their errors."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import graphedit
from graphedit.cli import (
    composing,
    demo,
    editing,
    fitting,
    measuring,
    output,
    reports,
    running,
    weights,
)
from graphedit.errors import GraphEditError, VerificationError, VerificationWarning

# The library's errors give their cure in Python. This is the same cure in a shell.
_HINTS = {
    "Pass feeds": "--inputs FILE.npz gives feeds, and --dim NAME=SIZE sizes.",
    "convert_opset(": "'graphedit convert MODEL --opset N -o FILE' does that.",
    "cut_points()": "'graphedit split MODEL' lists good cuts.",
    "strict=False": "--no-strict does that. 'graphedit weights MODEL' lists the names.",
    "save_weights()": "'graphedit save-weights MODEL -o FILE' does that.",
    "fix_dims()": "'graphedit fix-shapes MODEL --dim NAME=SIZE -o FILE' does that.",
    "fix_shape()": "--dim INPUT=1x3x224x224 does that.",
}

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_add("Try it", demo.demo)
_add("Inspect", reports.info, running.run, reports.diff, reports.compare, reports.verify)
_add("Inspect", reports.json, reports.draw, reports.explore)
_add("Inspect", measuring.blocks, measuring.cost, measuring.activations)
_add("Edit", editing.optimize, editing.simplify, editing.apply, editing.fix_shapes, editing.convert)
_add("Targets", fitting.targets, fitting.audit, fitting.fit, fitting.lower, fitting.partition)
_add("Weights", weights.weights, weights.save_weights, weights.load_weights)
_add("Cut and join", composing.extract, composing.split, composing.merge)


def _version(asked: bool) -> None:
    if asked:
        output.say(f"graphedit {graphedit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Inspect, edit and compare ONNX models.

    The exit status is 0, 1 where models differ or an audit finds something, and 2 on an error.

    Example: graphedit info model.onnx
    """


def _explained(error: Exception) -> str:
    if hasattr(error, "format_message"):  # Typer's versions share no base for usage errors.
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "graphedit"
        return f"{error.format_message()} See '{command} --help'."
    if isinstance(error, GraphEditError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (set GRAPHEDIT_TRACEBACK=1 to see where)"


def _complain(label: str, message: str) -> None:
    output.complain(label, message)
    if hint := next((hint for call, hint in _HINTS.items() if call in message), None):
        output.complain("hint", hint)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _complain("warning", str(message))
        warnings.simplefilter("default", VerificationWarning)  # Even if Python's are turned off.
        try:
            return int(app(arguments, prog_name="graphedit", standalone_mode=False) or 0)
        except (KeyboardInterrupt, typer.Abort):
            return 130
        except Exception as error:
            if os.environ.get("GRAPHEDIT_TRACEBACK"):
                raise
            _complain("error", _explained(error))
            return output.DIFFERENT if isinstance(error, VerificationError) else output.ERROR
