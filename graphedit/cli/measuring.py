"""The commands that say what repeats in a model, what it costs, and what values it computes."""

from __future__ import annotations

from graphedit.cli import options, output
from graphedit.cli.options import DimList, Inputs, Json, Model
from graphedit.graph import load


def blocks(model: Model, as_json: Json = False) -> None:
    """List the parts that repeat, such as layers.

    Example: graphedit blocks model.onnx
    """
    output.show(load(model).blocks(), as_json)


def cost(model: Model, dim: DimList = None, as_json: Json = False) -> None:
    """Count multiply-adds and memory, by name scope and by node.

    Example: graphedit cost model.onnx --dim batch=1 --dim length=128
    """
    graph = load(model)
    output.show(graph.cost(options.sizes(dim, graph)), as_json)


def activations(
    model: Model, inputs: Inputs = None, dim: DimList = None, as_json: Json = False
) -> None:
    """Run a model, and show the range of each tensor, NaN and infinities first.

    Example: graphedit activations model.onnx --inputs sample.npz
    """
    graph = load(model)
    found = graph.activations(options.whole_feeds(graph, inputs, dim))
    given = options.feeds(inputs) or {}
    found._sampled = [name for name in graph.inputs.names if name not in given]
    output.show(found, as_json)
