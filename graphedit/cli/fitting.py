"""The commands about what a chip or a runtime takes."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from graphedit.cli import composing, editing, options, output
from graphedit.cli.options import DimList, Inputs, Json, Model, Output, UsageError
from graphedit.display.card import Card, Table, brief
from graphedit.errors import FitError
from graphedit.graph import Graph, load
from graphedit.targets import static
from graphedit.targets.files import preset_names
from graphedit.targets.target import Target, as_target, preset

_TARGET = "A preset, or a target's file. 'graphedit targets' lists the presets."
TargetName = Annotated[str, Option("--target", "-t", metavar="NAME|FILE", help=_TARGET)]


def audit(model: Model, target: TargetName, dim: DimList = None, as_json: Json = False) -> None:
    """List what a target will not take, and whether fit can mend it.

    Example: graphedit audit model.onnx --target qnn --dim batch=1
    """
    chip, graph = as_target(target), load(model)
    found = editing.fix_sizes(graph, options.sizes(dim, graph)).audit(chip)
    output.show(found, as_json)
    raise Exit(output.DIFFERENT if found else 0)


def fit(
    model: Model,
    target: TargetName,
    out: Output,
    dim: DimList = None,
    inputs: Inputs = None,
    verify: Annotated[bool, Option(help="Save only if the outputs stay.")] = True,
    approximate: Annotated[
        bool, Option("--approximate", help="Allow inexact lowerings, and report their error.")
    ] = False,
    partial: Annotated[
        bool, Option("--partial", help="Mend what can be mended, and list the rest.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rewrite a model so that a target takes it.

    Example: graphedit fit model.onnx --target qnn --dim batch=1 -o npu.onnx
    """
    chip, graph = as_target(target), load(model)
    feeds, dims = options.feeds(inputs), options.sizes(dim, graph)
    try:
        graph.fit(chip, feeds, dims=dims, verify=verify, approximate=approximate, partial=partial)
    except FitError as error:
        if error.audit is None:
            raise
        output.show(error.audit, as_json)
        raise FitError(refusal(graph, chip, error)) from None
    left = graph.save(out).audit(chip)
    if as_json:
        output.show_json(graph.history[-1].to_dict() | {"audit": left.to_dict()})
        return
    done = graph.history[-1]
    is_changed = bool(done.added or done.removed or done.changed or done.parts)
    state = "does not yet fit" if left else "fits" if is_changed else "already fits"
    editing.show_step(graph, model, f"{state} {chip.name}", is_verified=verify and is_changed)
    if left:
        output.write("")
        output.show_card(left._card())
    output.saved(graph, out, gap=True)


def _size_options(graph: Graph) -> str:
    """The options that would fix the free sizes."""
    typed: dict[str, None] = {}
    for tensor in static.free_inputs(graph):
        shape = tensor.shape
        if shape is None or None in shape:
            sizes = "x".join(str(n) if isinstance(n, int) else "N" for n in shape or "NN")
            typed[f"{tensor.name}={sizes}"] = None
        else:
            typed |= {f"{size}=N": None for size in shape if isinstance(size, str)}
    return " ".join(f"--dim {shlex.quote(entry)}" for entry in list(typed)[:8])


def refusal(graph: Graph, target: Target, error: FitError) -> str:
    """The audit has been shown, so this is short, and its cures are options."""
    found = error.audit or ()
    outlooks = {each.mendable for each in found}
    sizes = _size_options(graph)
    cures = {
        f"Fix its sizes, with {sizes} or --inputs FILE.": "with dims" in outlooks,
        f"More can be lowered at fixed sizes: {sizes}.": "with dims" not in outlooks
        and "at fixed sizes" in str(error),
        "--approximate allows inexact lowerings.": "approximately" in outlooks,
        "'graphedit apply MODEL freeze_initializers' makes defaults constant.": (
            "freeze_initializers" in str(error)
        ),
        "--partial mends what it can, and 'graphedit partition' gives the rest to the CPU.": (
            "no" in outlooks
        ),
    }
    causes = brief(dict.fromkeys(each.cause for each in found), 4)
    return " ".join(
        [
            f"The model does not fit {target.name}, and nothing was saved ({causes}).",
            *(cure for cure, applies in cures.items() if applies),
        ]
    )


def lower(
    model: Model,
    operators: Annotated[
        list[str], Argument(metavar="OPERATOR...", help="Such as Gelu, or com.microsoft.FastGelu.")
    ],
    out: Output,
    verify: editing.Verify = False,
    inputs: Inputs = None,
    dim: DimList = None,
    as_json: Json = False,
) -> None:
    """Replace some operators by others, at the same opset.

    Example: graphedit lower model.onnx Gelu LayerNormalization -o plain.onnx
    """
    graph = load(model)
    names = [name.strip() for entry in operators for name in entry.split(",") if name.strip()]
    feeds = options.whole_feeds(graph, inputs, dim)
    is_verified = verify or feeds is not None
    with graph.copy() as original:
        graph.lower(*names)
        if is_verified:
            graph.verify(original, feeds)
    editing.show_saved_step(graph.save(out), model, out, as_json, is_verified=is_verified)


def partition(
    model: Model,
    target: TargetName,
    out: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FOLDER", help="Where to save the stages, if at all."),
    ] = None,
    dim: DimList = None,
    verify: Annotated[
        bool, Option("--verify", help="Save only if the outputs stay. --inputs implies it.")
    ] = False,
    inputs: Inputs = None,
    as_json: Json = False,
) -> None:
    """Cut a model into stages for a target, and for the CPU between them.

    Example: graphedit partition fitted.onnx --target qnn -o stages
    """
    chip, graph, feeds = as_target(target), load(model), options.feeds(inputs)
    stages = editing.fix_sizes(graph, options.sizes(dim, graph)).partition(chip)
    if verify or feeds is not None:
        stages.verify(graph, feeds)
    paths = [] if out is None else composing.save_stages(stages, out, model)
    if as_json:
        output.show_json(stages.to_dict() | {"paths": list(map(str, paths))})
        return
    output.show_card(stages._card())
    if paths:
        output.write("")
        output.say(f"Saved {paths[0]}" + f" to {paths[-1].name}" * (len(paths) > 1))
    if chip.static and (sizes := _size_options(graph)):
        output.complain("hint", f"{chip.name} takes only fixed sizes: {sizes}.")
    elif not all(stages.on_target) and any(each.mendable == "yes" for each in graph.audit(chip)):
        output.complain("hint", "'graphedit fit --partial' first would leave less to the CPU.")


def targets(
    name: Annotated[
        str | None, Argument(metavar="[NAME|FILE]", help="The target to show. Default: list all.")
    ] = None,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="NAME|FILE", help="The same, as an option.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE.toml", help="Write it as a file to start from."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the presets, show a target, or write one out to edit.

    Example: graphedit targets qnn -o chip.toml
    """
    named = list(dict.fromkeys(each for each in (name, target) if each is not None))
    if len(named) > 1 or (out and not named):
        raise UsageError("Name one target, as in 'graphedit targets qnn -o chip.toml'.")
    if not named:
        _list_presets(as_json)
        return
    chip = as_target(named[0])
    if out is not None:
        if out.suffix.lower() == ".onnx":
            raise UsageError(f"A target is no model, so {str(out)!r} will not do. End it in .toml.")
        chip.save(out)
    if out is None or as_json:
        output.show(chip, as_json)
    else:
        output.say(f"Saved {out}. Edit it, and pass it as --target.")


def _list_presets(as_json: bool) -> None:
    presets = list(map(preset, preset_names()))
    if as_json:
        output.show_json([each.to_dict() for each in presets])
        return
    rows = [
        (
            each.name,
            "any" if each.ops is None else len(each.ops),
            each.opset or "any",
            each.max_rank or "any",
            "fixed" if each.static else "any",
            "yes" if each.tried else "no",
        )
        for each in presets
    ]
    headings = ["name", ">operators", ">opset", ">rank", "sizes", "tried on its runtime"]
    about = "'graphedit targets NAME' shows one"
    output.show_card(Card("Presets", about, tables=[Table(headings, rows, most=None)]))
