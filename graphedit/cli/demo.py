"""The main job from end to end, in one command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graphedit.cli import options, output
from graphedit.cli.options import DimList, Inputs
from graphedit.display.card import count
from graphedit.errors import EditError
from graphedit.examples import example
from graphedit.graph import Graph, load


def demo(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="An ONNX file. Default: a built-in example.")
    ] = None,
    out: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: NAME.conv.onnx, here.")
    ] = None,
    inputs: Inputs = None,
    dim: DimList = None,
) -> None:
    """Turn a model's weighted MatMuls into Convs, verify, and save.

    Example: graphedit demo model.onnx -o conv.onnx
    """
    graph = load(model) if model else example()
    out = out or options.spare(Path(f"{model.stem if model else 'example'}.conv.onnx"), model)
    original, feeds, dims = graph.copy(), options.feeds(inputs), options.sizes(dim, graph)
    converted = _convert(graph)
    if not converted:
        output.say("No MatMul of this model can become a Conv, so nothing was saved.")
        return
    graph.verify(original, feeds, dims=dims)
    comparison = original.compare(graph, feeds, dims=dims, runs=0)
    graph.save(out)
    output.show(comparison, as_json=False)
    largest = max(error.largest or 0 for error in comparison.outputs.values())
    total = count(len(original.find("MatMul")), "MatMul")
    output.write(f"\nConverted {converted} of {total} to Conv.")
    output.say(f"Verified: the largest error is {largest:.2g}.")
    output.saved(graph, out)


def _convert(graph: Graph) -> int:
    converted = 0
    for node in graph.find("MatMul", where=lambda n: any(t.is_constant for t in n.inputs)):
        try:
            node.to_conv()
            converted += 1
        except EditError as refusal:
            output.complain("skipped", refusal)
    return converted
