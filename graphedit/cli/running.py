"""The command that runs a model."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from graphedit.cli import options, output
from graphedit.cli.options import DimList, Inputs, Json, Model, UsageError
from graphedit.display import words
from graphedit.display.card import Card, Table, brief, count, plain
from graphedit.graph import Graph, load
from graphedit.ops import facts
from graphedit.reports.plain_data import report
from graphedit.runtime.run import fed_and_run
from graphedit.storage import array_files, arrays

_MOST_SHOWN = 6


def run(
    model: Model,
    inputs: Inputs = None,
    feed: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="One input: an .npy file, or values in JSON."),
    ] = None,
    dim: DimList = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For the sampled inputs.")] = 0,
    tensors: Annotated[
        list[str] | None,
        Option("--tensor", metavar="NAME", help="Any tensor to fetch. Default: the outputs."),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Save the results, as .npz or .safetensors."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a model on given or sampled inputs, and show the results.

    Example: graphedit run model.onnx --inputs sample.npz -o results.npz
    """
    graph = load(model)
    if out is not None:
        array_files.writer_for(options.spare(out, model))  # Before a run that may take long.
    given = (options.feeds(inputs) or {}) | dict(_feed(graph, typed) for typed in feed or ())
    wanted = options.tensors(graph, tensors) if tensors else None
    fed, results = fed_and_run(graph, given, wanted, options.sizes(dim, graph), seed)
    results = dict(_flattened(results))
    if out is not None:
        array_files.save(out, {n: partial(_saveable, n, value) for n, value in results.items()})
    if as_json:
        sources = {n: _summary(v) | {"sampled": n not in given} for n, v in fed.items()}
        found = {n: _summary(v) | {"values": _values(v)} for n, v in results.items()}
        output.show_json(report({"inputs": sources, "outputs": found}))
        return
    rows = [(n, _summary(v)["type"], "given" if n in given else "sampled") for n, v in fed.items()]
    tables = [
        Table(["input", "type", "from"], rows),
        Table(["output", "type", "range", "values"], map(_row, results.items()), most=None),
    ]
    output.show_card(Card(model.name, count(len(results), "result"), tables=tables))
    if out is not None:
        output.write("")
        output.say(f"Saved {out}")


def _feed(graph: Graph, typed: str) -> tuple[str, Any]:
    # A name, a path and a string may each hold the sign.
    signs = [at for at, letter in enumerate(typed) if letter == "=" and typed[:at] in graph]
    name, value = (
        (typed[: signs[-1]], typed[signs[-1] + 1 :].strip())
        if signs
        else options.assignment(typed, "x=image.npy or ids=[[1,2,3]]")
    )
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError) as error:
        if Path(value).suffix[1:].isalpha():
            return name, array_files.one_array(value)
        raise UsageError(
            f"{value!r:.80} is no value for {name!r}. Give an .npy file, or JSON such as 0.5, "
            "true or [[1,2,3]]."
        ) from error


def _flattened(results: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The items of a sequence go by `name.0` and so on."""
    for name, value in results.items():
        if isinstance(value, list) and value:
            yield from _flattened({f"{name}.{index}": item for index, item in enumerate(value)})
        else:
            yield name, value


def _saveable(name: str, value: Any) -> arrays.Array:
    if not isinstance(value, np.ndarray):
        raise UsageError(f"{name!r} is no array, so it cannot be saved. Use --json or --tensor.")
    return value


def _summary(value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray):
        return {
            "type": "none" if value is None else "map" if isinstance(value, dict) else "sequence"
        }
    dtype = facts.describe(facts.Fact(arrays.elem_type(value.dtype)))
    return {"type": dtype + facts.describe_shape(value.shape), "dtype": dtype, "shape": value.shape}


def _values(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _row(result: tuple[str, Any]) -> tuple[str, ...]:
    name, value = result
    if not isinstance(value, np.ndarray):
        return name, _summary(value)["type"], "", plain(value)
    first = brief(map(words.number, value.flat[:_MOST_SHOWN].tolist()))
    return name, _summary(value)["type"], _range(value), first + ", …" * (value.size > _MOST_SHOWN)


def _range(array: arrays.Array) -> str:
    if array.dtype.kind in "OSUc":
        return ""
    finite = array[np.isfinite(array)]
    parts = [f"{float(finite.min()):.4g} to {float(finite.max()):.4g}"] if finite.size else []
    lost = array.size - finite.size
    return ", ".join(parts + [f"{lost:,} not finite"] * bool(lost))
