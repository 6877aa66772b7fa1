"""Finding a pass or a runner by what was typed: a built-in name, or `file.py:name`."""

from __future__ import annotations

import functools
import importlib.util
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from graphedit import passes
from graphedit.cli.options import UsageError
from graphedit.errors import GraphEditError, suggestion
from graphedit.graph import Graph

Pass = Callable[[Graph], object]


def find_pass(typed: str) -> Pass:
    # The last colon, since a Windows path has one too.
    file, _, name = typed.rpartition(":")
    if not file:
        if name.endswith(".py"):
            raise UsageError(f"Name the pass in that file, as in {name}:my_pass.")
        if (known := name.replace("-", "_")) not in passes.__all__:
            raise UsageError(
                f"No built-in pass is named {name!r}.{suggestion(name, passes.__all__)}"
            )
        built_in: Pass = getattr(passes, known)
        return built_in
    path = Path(file).expanduser().absolute()
    function = _function(file, name)

    def run(graph: Graph) -> Any:
        try:
            return function(graph)
        except GraphEditError:
            raise
        except Exception as error:
            raise UsageError(f"The pass {name} failed{_place(error, path)}") from error

    run.__name__ = name
    return run


def find_runner(typed: str) -> Callable[..., Any]:
    file, _, name = typed.rpartition(":")
    if not file or not Path(file).expanduser().is_file():
        raise UsageError(
            f"Give a runner as a file and a function in it, as in sim.py:run, not {typed!r}."
        )
    return _function(file, name)


def _function(file: str, name: str) -> Callable[..., Any]:
    module = _module(Path(file).expanduser().absolute())
    found: dict[str, Callable[..., Any]] = {k: v for k, v in vars(module).items() if callable(v)}
    if name not in found:
        raise UsageError(f"{file!r} has no function or rule {name!r}.{suggestion(name, found)}")
    return found[name]


@functools.cache
def _module(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"{str(path)!r} is not a file. Give a pass as my_passes.py:name.")
    loader = SourceFileLoader(f"_graphedit_passes_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # As a script could, it may import the files beside it.
    try:
        loader.exec_module(module)
    except Exception as error:
        raise UsageError(f"{path.name} cannot be imported{_place(error, path)}") from error
    return module


def _place(error: Exception, path: Path) -> str:
    """The error with its line in the user's file, in place of a traceback."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    at = f" at line {lines[-1]} of {path.name}" if lines else ""
    return f"{at}: {type(error).__name__}: {error}"
