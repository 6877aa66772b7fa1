"""The main job from end to end, in one command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from graphedit.cli import fitting, options, output
from graphedit.cli.options import DimList, Inputs
from graphedit.display.card import brief, count
from graphedit.errors import EditError, FitError
from graphedit.examples import example
from graphedit.graph import Graph, load
from graphedit.targets import static
from graphedit.targets.target import Target, as_target


def demo(
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="An ONNX file. Default: a built-in example.")
    ] = None,
    out: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: NAME.conv.onnx, here.")
    ] = None,
    inputs: Inputs = None,
    dim: DimList = None,
    target: Annotated[
        str | None,
        Option(metavar="NAME", help="Audit and fit for this target, and save NAME.TARGET.onnx."),
    ] = None,
) -> None:
    """Turn a model's weighted MatMuls into Convs, or fit it to a target; verify, and save.

    Example: graphedit demo model.onnx -o conv.onnx
    """
    graph = load(model) if model else example()
    chip = None if target is None else as_target(target)
    name = f"{model.stem if model else 'example'}.{Path(target or 'conv').stem}.onnx"
    out = out or options.spare(Path(name), model)
    original, feeds, dims = graph.copy(), options.feeds(inputs), options.sizes(dim, graph)
    if chip is not None:
        _fit(graph, chip, feeds, dims)
        output.saved(graph.save(out), out, interface=True)
        return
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


def _fit(graph: Graph, chip: Target, feeds: dict[str, Any] | None, dims: options.Sizes) -> None:
    original, free = graph.copy(), static.free_inputs(graph)
    output.show_card(graph.audit(chip)._card())
    output.write("")
    if chip.static and free and not feeds:
        sample = graph.sample_inputs(dims=dims)
        shapes = {tensor.name: np.shape(sample[tensor.name]) for tensor in free}
        sizes = brief((f"{name} {list(shape)}" for name, shape in shapes.items()), 3)
        output.say(f"{chip.name} needs fixed sizes: {sizes}. --dim NAME=SIZE chooses others.")
        output.write("")
        dims = dict(shapes)
    try:
        graph.fit(chip, feeds, dims=dims or None)
    except FitError as error:
        raise FitError(fitting.refusal(graph, chip, error)) from None
    if graph.history:
        output.show_card(graph.history[-1]._card())
        output.write("")
    output.show_card(graph.audit(chip)._card())
    errors = original.compare(graph, feeds, dims=dims or None, runs=0).outputs.values()
    output.say(f"Verified: the largest error is {max(e.largest or 0 for e in errors):.2g}.")


def _convert(graph: Graph) -> int:
    converted = 0
    for node in graph.find("MatMul", where=lambda n: any(t.is_constant for t in n.inputs)):
        try:
            node.to_conv()
            converted += 1
        except EditError as refusal:
            output.complain("skipped", refusal)
    return converted
