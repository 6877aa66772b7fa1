"""The commands that cut models apart and join them."""

from __future__ import annotations

from functools import reduce
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphedit import graph as graphs
from graphedit.cli import options, output
from graphedit.cli.options import Json, Model, Output, UsageError
from graphedit.errors import listing
from graphedit.graph import load
from graphedit.transforms.merge import merged_in_turn
from graphedit.transforms.pipeline import Pipeline


def extract(
    model: Model,
    out: Output,
    starts: Annotated[
        list[str] | None,
        Option("--from", metavar="TENSOR", help="A new input. Default: the model's own."),
    ] = None,
    ends: Annotated[
        list[str] | None,
        Option("--to", metavar="TENSOR", help="A new output. Default: the model's own."),
    ] = None,
) -> None:
    """Save the part of a model between some tensors.

    Example: graphedit extract model.onnx --from hidden --to logits -o head.onnx
    """
    if not starts and not ends:
        raise UsageError("Say where to cut, with --from TENSOR or --to TENSOR.")
    graph = load(model)
    part = graph.extract(
        *(options.tensors(graph, side) if side else None for side in (starts, ends))
    )
    output.saved(part.save(out), out, interface=True)


def split(
    model: Model,
    cuts: Annotated[
        list[str] | None,
        Argument(metavar="[CUT]...", help="A tensor, or several joined by commas."),
    ] = None,
    out: Annotated[
        Path | None, Option("--output", "-o", metavar="FOLDER", help="Where to save the stages.")
    ] = None,
    passthrough: Annotated[
        bool,
        Option(help="Without it, a stage takes only what it reads and gives only what it makes."),
    ] = True,
    as_json: Json = False,
) -> None:
    """Cut a model into stages. With no cut, list good places for one.

    Example: graphedit split model.onnx layer1_output layer3_output -o stages
    """
    if bool(cuts) != (out is not None):
        raise UsageError("Give both cuts and -o FOLDER, or neither to list good places to cut.")
    graph = load(model)
    if not cuts or out is None:
        output.show(graph.cut_points(), as_json)
        return
    stages = graph.split(*(options.tensors(graph, [cut]) for cut in cuts), passthrough=passthrough)
    paths = save_stages(stages, out, model)
    if as_json:
        output.show_json(stages.to_dict() | {"paths": list(map(str, paths))})
        return
    for index, (stage, path) in enumerate(zip(stages, paths, strict=True)):
        output.saved(stage, path, interface=True, gap=index > 0)


def save_stages(stages: Pipeline, folder: Path, model: Path) -> list[Path]:
    earlier = [options.spare(path, model) for path in folder.expanduser().glob("stage_*.onnx")]
    paths = stages.save(folder)
    if stale := sorted(path.name for path in earlier if path not in paths):
        output.complain("warning", f"{folder} also holds {listing(stale, 3)}, of an earlier run.")
    return paths


def merge(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="Two or more, in order.")],
    out: Output,
    connect: Annotated[
        list[str] | None,
        Option(metavar="OUT=IN", help="Feed an output to an input. Default: those of one name."),
    ] = None,
    parallel: Annotated[bool, Option("--parallel", help="Connect nothing.")] = False,
) -> None:
    """Join models, each feeding the next.

    Example: graphedit merge body.onnx head.onnx --connect y=x -o whole.onnx
    """
    if len(models) < 2:
        raise UsageError("Give two or more models to merge.")
    if connect and (parallel or len(models) > 2):
        raise UsageError("--connect is for two models, and does not go with --parallel.")
    links = dict(options.assignment(link, "logits=x") for link in connect or ())
    if len(links) < len(connect or ()):
        raise UsageError("An output is connected twice. Each can feed one input.")
    loaded = [load(model) for model in models]
    if links or parallel:
        whole = reduce(lambda first, second: graphs.merge(first, second, links), loaded)
    else:
        whole = merged_in_turn(loaded)
    output.saved(whole.save(out), out, interface=True)
