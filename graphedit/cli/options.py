"""The arguments that commands share, and reading what was typed for them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphedit.errors import GraphEditError
from graphedit.graph import Graph
from graphedit.storage import array_files

Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.")]
Reference = Annotated[Path, Argument(metavar="REFERENCE", help="The model as it was.")]
Other = Annotated[Path, Argument(metavar="OTHER", help="The model as it is now.")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to save the result.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Inputs = Annotated[
    Path | None,
    Option("--inputs", metavar="FILE.npz", help="Arrays to feed, by name. The rest are sampled."),
]
DimList = Annotated[
    list[str] | None,
    Option(
        "--dim",
        metavar="NAME=SIZE",
        help="A symbol's size, as in batch=2, or an input's shape, as in x=1x3x224x224.",
    ),
]
Rtol = Annotated[float | None, Option(min=0, metavar="X", help="Relative tolerance.")]
Atol = Annotated[float | None, Option(min=0, metavar="X", help="Absolute tolerance.")]
Sizes = dict[str, int | tuple[int, ...]]


class UsageError(GraphEditError):
    """What was typed cannot be used."""


def assignment(typed: str, example: str) -> tuple[str, str]:
    # The last sign, since a name may hold one too.
    name, _, value = typed.rpartition("=")
    if not name.strip() or not value.strip():
        raise UsageError(f"{typed!r} needs a name, '=' and a value, as in {example}.")
    return name.strip(), value.strip()


def sizes(typed: list[str] | None, *graphs: Graph) -> Sizes:
    """A number for each symbol, and a shape for each input."""
    inputs = [tensor for graph in graphs for tensor in graph.inputs]
    symbols = {dim for tensor in inputs for dim in tensor.shape or ()}
    vectors = {tensor.name for tensor in inputs} - symbols
    found: Sizes = {}
    for entry in typed or ():
        name, value = assignment(entry, "batch=2 or x=1,3,224,224")
        inner = value.strip("[]() ").removesuffix(",")
        parts = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", inner)
        if not all(part.isdecimal() and len(part) < 19 for part in parts):
            raise UsageError(
                f"{value!r} is no size for {name!r}. Give a whole number, or a shape such as "
                "1,3,224,224 or 1x3x224x224."
            )
        shape = tuple(map(int, parts))
        is_symbol = name in symbols and all(tensor.name != name for tensor in inputs)
        if len(shape) > 1 and (is_symbol or re.search(r",0\d", inner)):  # As in 1,024.
            raise UsageError(
                f"{value!r} is no size for {name!r}. Give a count in plain digits, such as 1024."
            )
        size = shape if len(shape) > 1 or name in vectors else shape[0]
        if found.setdefault(name, size) != size:
            raise UsageError(f"{name!r} is given two sizes. Keep one.")
    return found


def tensors(graph: Graph, typed: list[str]) -> list[str]:
    """Names may be joined by commas, unless the whole is a name."""
    groups = ([entry] if entry in graph else entry.split(",") for entry in typed)
    return [name if name in graph else name.strip() for group in groups for name in group]


def feeds(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    with array_files.opened(path) as entries:
        return {name: entry.read() for name, entry in entries.items()}


def whole_feeds(graph: Graph, path: Path | None, dim: list[str] | None) -> dict[str, Any] | None:
    """For the calls that take feeds and no sizes."""
    given = feeds(path)
    if not dim:
        return given
    names = graph.inputs.names
    shapes = {name: array.shape for name, array in (given or {}).items() if name in names}
    return graph.sample_inputs(dims=sizes(dim, graph) | shapes) | (given or {})


def spare(target: Path, *models: Path | None) -> Path:
    """`target`, unless writing it would destroy one of the models that were read."""
    place = target.expanduser()
    if place.exists() and any(m and place.samefile(m.expanduser()) for m in models):
        raise UsageError(f"That would replace the model {str(target)!r}. Give another -o.")
    return target
