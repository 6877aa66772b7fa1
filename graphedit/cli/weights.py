"""The commands for a model's weights by name."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphedit.cli import options, output
from graphedit.cli.options import Json, Model, Output
from graphedit.core.ir import weight_counts
from graphedit.display import words
from graphedit.display.card import Card, Table, brief, byte_count, count
from graphedit.edits.weight_names import WeightNames
from graphedit.graph import load
from graphedit.reports.plain_data import report
from graphedit.storage import array_files


def weights(model: Model, as_json: Json = False) -> None:
    """List a model's constants by name, with the nodes that read them.

    Example: graphedit weights model.onnx
    """
    found = [
        (
            name,
            words.type_of(tensors[0]),
            weight_counts.weight_bytes(tensors[0]),
            [words.node_name(node) for tensor in tensors for node in tensor.consumers],
        )
        for name, tensors in WeightNames(load(model)).listed.items()
    ]
    if as_json:
        keys = "name", "type", "size", "read_by"
        output.show_json(report({"weights": [dict(zip(keys, w, strict=True)) for w in found]}))
        return
    rows = [(name, kind, byte_count(size), brief(nodes, 2)) for name, kind, size, nodes in found]
    table = Table(["constant", "type", ">size", "read by"], rows, most=None)
    output.show_card(Card(model.name, count(len(rows), "constant"), tables=[table]))


def save_weights(
    model: Model,
    out: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="An .npz or .safetensors file.")
    ],
) -> None:
    """Save a model's constants by name.

    Example: graphedit save-weights model.onnx -o weights.safetensors
    """
    load(model).save_weights(options.spare(out, model))
    output.say(f"Saved {out}")


def load_weights(
    model: Model,
    source: Annotated[Path, Argument(metavar="WEIGHTS", help="An .npz or .safetensors file.")],
    out: Output,
    strict: Annotated[
        bool, Option(help="Without it, an unknown name is skipped and another shape is taken.")
    ] = True,
) -> None:
    """Set a model's constants by name.

    Example: graphedit load-weights model.onnx tuned.safetensors -o tuned.onnx
    """
    graph = load(model).load_weights(source, strict=strict)
    names = WeightNames(graph)
    with array_files.opened(source) as entries:
        skipped = [name for name in entries if not names.find(name)]
    graph.save(out)
    rest = f" Skipped {brief(skipped, 3)}." if skipped else ""
    output.say(f"Loaded {len(entries) - len(skipped):,} of {count(len(entries), 'array')}.{rest}")
    output.saved(graph, out)
