"""The commands that edit one model and save it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphedit import passes as built_in
from graphedit.cli import options, output
from graphedit.cli.options import DimList, Inputs, Json, Model, Output, UsageError
from graphedit.cli.pass_lookup import find_pass
from graphedit.display.card import Card, Sentence, Table, count
from graphedit.display.words import tally
from graphedit.errors import suggestion
from graphedit.graph import Graph, load

_PASSES = f"A pass of your own, as file.py:name, or one of: {', '.join(built_in.__all__)}."
Verify = Annotated[
    bool, Option("--verify", help="Save only if the outputs stay. --inputs and --dim imply it.")
]


def simplify(
    model: Model, out: Output, inputs: Inputs = None, dim: DimList = None, as_json: Json = False
) -> None:
    """Simplify with onnxsim, verify, and print the comparison.

    Example: graphedit simplify model.onnx -o simple.onnx
    """
    graph = load(model)
    original, feeds = graph.copy(), options.whole_feeds(graph, inputs, dim)
    graph.simplify(feeds=feeds)
    comparison = original.compare(graph.save(out), feeds)
    output.show(comparison, as_json)
    if not as_json:
        output.saved(graph, out, gap=True)


def apply(
    model: Model,
    passes: Annotated[list[str], Argument(metavar="PASS...", help=_PASSES)],
    out: Output,
    verify: Verify = False,
    inputs: Inputs = None,
    dim: DimList = None,
    as_json: Json = False,
) -> None:
    """Run passes in turn: built-in ones, or your own.

    Example: graphedit apply model.onnx fuse_gelu mine.py:tidy -o out.onnx
    """
    steps = [find_pass(name) for name in passes]
    graph = load(model)
    feeds = options.whole_feeds(graph, inputs, dim)
    graph.apply(*steps, verify=verify or feeds is not None, feeds=feeds).save(out)
    show_saved_step(graph, model, out, as_json, is_verified=verify or feeds is not None)


def show_saved_step(
    graph: Graph, model: Path, out: Path, as_json: bool, *, is_verified: bool, summary: str = ""
) -> None:
    if as_json:
        output.show_json(graph.history[-1].to_dict())
        return
    show_step(graph, model, summary, is_verified=is_verified)
    output.saved(graph, out, gap=True)


def show_step(graph: Graph, model: Path, summary: str, *, is_verified: bool) -> None:
    done = graph.history[-1]
    rows = [
        (part.label, tally(part.added, 4) or "-", tally(part.removed, 4) or "-", part.changed)
        for part in done.parts or [done] * bool(done.added or done.removed)
    ]
    tables = [
        Table(["pass", "added", "removed", ">changed"], rows, most=None),
        Table(["note"], [[Sentence(note)] for note in done.notes], most=None),
    ]
    about = ", ".join(filter(None, [summary, "verified" * is_verified]))
    output.show_card(Card(model.name, about, tables=[table for table in tables if table.rows]))


def optimize(
    model: Model,
    out: Output,
    skip: Annotated[
        list[str] | None,
        Option(metavar="STEP", help="Leave out this step. Repeat it, or use commas."),
    ] = None,
    verify: Verify = False,
    inputs: Inputs = None,
    dim: DimList = None,
    as_json: Json = False,
) -> None:
    """Remove the nodes that an export can do without.

    Example: graphedit optimize model.onnx --verify -o small.onnx
    """
    graph = load(model)
    names = [name.strip().replace("-", "_") for entry in skip or () for name in entry.split(",")]
    before, feeds = len(graph.find()), options.whole_feeds(graph, inputs, dim)
    graph.optimize(skip=list(filter(None, names)), verify=verify, feeds=feeds).save(out)
    summary = f"from {before:,} to {count(len(graph.find()), 'node')}"
    show_saved_step(
        graph, model, out, as_json, is_verified=verify or feeds is not None, summary=summary
    )


def fix_shapes(
    model: Model,
    out: Output,
    dim: DimList = None,
    batch: Annotated[
        str | None,
        Option(metavar="SIZE", help="A new batch size, or a symbol's name to free the batch."),
    ] = None,
) -> None:
    """Fix symbols, input shapes or the batch size.

    Example: graphedit fix-shapes model.onnx --dim x=1x3x224x224 -o fixed.onnx
    """
    if not dim and batch is None:
        raise UsageError("Say what to fix: --dim batch=1, --dim x=1,3,224,224 or --batch 1.")
    graph = load(model)
    sizes = options.sizes(dim, graph)
    if batch is not None:
        graph.set_batch(batch)
    output.saved(fix_sizes(graph, sizes).save(out), out, interface=True)


def fix_sizes(graph: Graph, sizes: options.Sizes) -> Graph:
    inputs = graph.inputs.names
    if symbols := {name: size for name, size in sizes.items() if isinstance(size, int)}:
        graph.fix_dims(symbols)
    for name, shape in sizes.items():
        if isinstance(shape, tuple):
            if name not in inputs:
                raise UsageError(f"The model has no input {name!r}.{suggestion(name, inputs)}")
            graph.tensor(name).fix_shape(shape)
    return graph


def convert(
    model: Model,
    out: Output,
    opset: Annotated[int | None, Option(metavar="N", help="The opset to move to.")] = None,
    ir_version: Annotated[
        int | None, Option(metavar="N", help="Default: one that fits the opset.")
    ] = None,
    external: Annotated[bool, Option("--external-data", help="Put the weights beside it.")] = False,
    single: Annotated[bool, Option("--single-file", help="Put the weights inside it.")] = False,
    float16: Annotated[bool, Option("--float16", help="Half precision, where safe.")] = False,
    float32: Annotated[bool, Option("--float32", help="From other floats.")] = False,
    int32: Annotated[bool, Option("--int32", help="From int64, where allowed.")] = False,
    max_error: Annotated[
        float | None, Option(metavar="SHARE", help="With --float16, such as 0.01. Default: 0.05.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="With --float16, an operator or a node that stays float32."),
    ] = None,
    keep_io: Annotated[
        bool | None,
        Option(
            "--keep-io/--no-keep-io",
            help="Whether inputs and outputs keep their types. Default: with --float16 alone.",
            show_default=False,
        ),
    ] = None,
    verify: Verify = False,
    inputs: Inputs = None,
    dim: DimList = None,
) -> None:
    """Change the opset, the IR version, the precision or where the weights are kept.

    Example: graphedit convert model.onnx --opset 17 --ir-version 8 -o v17.onnx
    """
    if external and single:
        raise UsageError("Give only one of --external-data and --single-file.")
    if float16 and float32:
        raise UsageError("Give only one of --float16 and --float32.")
    if not float16 and (keep or max_error is not None):
        raise UsageError("--keep and --max-error go with --float16.")
    if keep_io is not None and not (float16 or int32):
        raise UsageError("--keep-io and --no-keep-io go with --float16 or --int32.")
    graph = load(model)
    feeds = options.whole_feeds(graph, inputs, dim)
    if opset is not None or ir_version is not None:
        with graph.transaction(verify=verify or feeds is not None, feeds=feeds):
            graph.convert_opset(graph.opset if opset is None else opset, ir_version=ir_version)
    if int32:
        with graph.transaction(verify=verify or feeds is not None, feeds=feeds, label="to_int32"):
            graph.to_int32(keep_io=bool(keep_io))
    if float32:
        original = graph.copy()
        graph.to_float32()
        if verify or feeds is not None:
            _verify_widened(graph, original, feeds)
    if float16:  # It always judges its result.
        names = [name.strip() for entry in keep or () for name in entry.split(",") if name.strip()]
        graph.to_float16(feeds, max_error=max_error, keep=names, keep_io=keep_io is not False)
    graph.save(out, external_data=external if external or single else None)
    is_retyped = float16 or float32 or int32
    notes = [[Sentence(note)] for step in graph.history for note in step.notes] * is_retyped
    if notes:
        output.show_card(Card(model.name, tables=[Table(["note"], notes, most=None)]))
    output.saved(graph, out, interface=is_retyped, gap=bool(notes))


def _verify_widened(graph: Graph, original: Graph, feeds: dict[str, Any] | None) -> None:
    """An original with 16-bit floats inside is only as exact as they are."""
    dtypes = {tensor.dtype for node in original.find() for tensor in node.outputs if tensor}
    is_coarse = any(dtype is not None and dtype.name.endswith("float16") for dtype in dtypes)
    tolerance = 1e-2 if is_coarse else None
    graph.verify(original, feeds, rtol=tolerance, atol=tolerance)
