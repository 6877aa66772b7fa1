"""The commands that read models and change nothing."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from graphedit.cli import options, output
from graphedit.cli.options import Atol, DimList, Inputs, Json, Model, Other, Reference, Rtol
from graphedit.cli.pass_lookup import find_runner
from graphedit.display.card import Sentence
from graphedit.errors import GraphEditError, NotFoundError, RunError, VerificationError, listing
from graphedit.graph import Graph, load
from graphedit.node import Node
from graphedit.reports.plain_data import report
from graphedit.reports.stats import Stats
from graphedit.reports.to_json import node_in_full
from graphedit.targets.target import as_target


def info(
    model: Model,
    optimized: Annotated[
        bool,
        Option("--optimized", help="Also count without identities, duplicates and dead nodes."),
    ] = False,
    shallow: Annotated[
        bool, Option("--no-recursive", help="Leave out what is inside If, Loop and Scan.")
    ] = False,
    node: Annotated[
        str | None,
        Option(metavar="NAME", help="Show only this node, or the one that makes this tensor."),
    ] = None,
    dim: DimList = None,
    as_json: Json = False,
) -> None:
    """Show a model's size, cost, interface, operators and weights, or one node.

    Example: graphedit info model.onnx --optimized
    """
    if node is None:
        graph = load(model)
        _show_with_cost(
            graph, graph.stats(recursive=not shallow, optimized=optimized), dim, as_json
        )
    elif optimized or shallow or dim:
        raise options.UsageError("--node does not go with --optimized, --no-recursive or --dim.")
    elif as_json:
        output.show_json(report(node_in_full(_node(load(model), node))))
    else:
        output.show_card(_node(load(model), node)._card())


def _show_with_cost(graph: Graph, stats: Stats, dim: list[str] | None, as_json: bool) -> None:
    try:
        cost = graph.cost(options.sizes(dim, graph))
        summary, about = cost._summary(), cost._facts()
    except GraphEditError as error:  # A broken model still has its other figures.
        if dim:
            raise
        summary, about = None, [("multiply-adds", Sentence(f"unknown: {error}"))]
    if as_json:
        output.show_json(stats.to_dict() | {"cost": summary})
    else:
        card = stats._card()
        card.facts = [*card.facts, *about]
        output.show_card(card)


def _node(graph: Graph, name: str) -> Node:
    """A node without a name is found by its output."""
    try:
        return graph.node(name)
    except NotFoundError:
        if name not in graph:
            raise
    tensor = graph.tensor(name)
    if tensor.producer is None:
        readers = listing(tensor.consumers.names, 3)
        raise options.UsageError(f"No node makes {name!r}. Those that read it: {readers}.")
    return tensor.producer


def diff(
    reference: Reference,
    others: Annotated[list[Path], Argument(metavar="OTHER...", help="Models to hold against it.")],
    everything: Annotated[bool, Option("--all", help="List every change, however many.")] = False,
    as_json: Json = False,
) -> None:
    """List what changed. The exit status is 1 if anything did.

    Example: graphedit diff model.onnx edited.onnx
    """
    graph = load(reference)
    found = [graph.diff(other) for other in others]
    if as_json:
        listed = [changes.to_dict() for changes in found]
        output.show_json(listed if len(listed) > 1 else listed[0])
    for index, changes in enumerate([] if as_json else found):
        card = changes._card(None) if everything else changes._card()
        card.subtitle = f"{reference} → {others[index]}"
        for table in card.tables:
            table.rest += "; --all lists them" * bool(table.rest)
        if index:
            output.write("")
        output.show_card(card)
    raise Exit(output.DIFFERENT if any(found) else 0)


def compare(
    reference: Reference,
    other: Other,
    inputs: Inputs = None,
    dim: DimList = None,
    rtol: Rtol = None,
    atol: Atol = None,
    runs: Annotated[int, Option(min=0, metavar="N", help="Timed runs of each; 0 for none.")] = 20,
    as_json: Json = False,
) -> None:
    """Put two models side by side: size, speed and output error.

    Example: graphedit compare model.onnx int8.onnx --dim batch=1
    """
    old, new = load(reference), load(other)
    feeds, dims = options.feeds(inputs), options.sizes(dim, old, new)
    found = old.compare(new, feeds, dims=dims, rtol=rtol, atol=atol, runs=runs)
    output.show(found, as_json)
    if not found.outputs or any(error.verdict == "not run" for error in found.outputs.values()):
        raise RunError(found.notes[0])
    raise Exit(0 if found.equal else output.DIFFERENT)


def verify(
    reference: Reference,
    other: Other,
    inputs: Inputs = None,
    dim: DimList = None,
    rtol: Rtol = None,
    atol: Atol = None,
    exact: Annotated[bool, Option("--exact", help="Allow no difference at all.")] = False,
    runner: Annotated[
        str | None,
        Option(
            metavar="FILE.py:NAME", help="A function of (path, feeds) that runs OTHER elsewhere."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that two models compute the same, or find where they part.

    Example: graphedit verify model.onnx edited.onnx --inputs sample.npz
    """
    old, new = load(reference), load(other)
    feeds, dims = options.feeds(inputs), options.sizes(dim, old, new)
    equal, message, parting = True, "The models compute the same.", None
    elsewhere = None if runner is None else find_runner(runner)
    try:
        new.verify(old, feeds, dims=dims, rtol=rtol, atol=atol, exact=exact, runner=elsewhere)
    except VerificationError as error:
        equal, message, parting = False, str(error), error.first_divergence
    if as_json:
        output.show_json(report({"equal": equal, "message": message, "first_divergence": parting}))
    else:
        output.say(message)
    raise Exit(0 if equal else output.DIFFERENT)


def json(
    model: Model,
    out: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
) -> None:
    """Write a model's structure as JSON.

    Example: graphedit json model.onnx -o model.json
    """
    text = load(model).to_json(out and options.spare(out, model))
    if out:
        output.say(f"Saved {out}")
    else:
        output.write(text)


def draw(
    model: Model,
    out: Annotated[Path, Option("--output", "-o", metavar="FILE", help="An .svg or .png file.")],
    scope: Annotated[
        str | None,
        Option(metavar="PREFIX", help="Open one box, such as layer or /encoder/layer.0."),
    ] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="Draw around this node.")] = None,
    depth: Annotated[int, Option(min=0, metavar="N", help="Steps to go from --node.")] = 2,
    other: Annotated[
        Path | None, Option("--diff", metavar="OTHER", help="Draw what differs in this model.")
    ] = None,
    shapes: Annotated[bool, Option("--shapes", help="Draw the shape arithmetic too.")] = False,
) -> None:
    """Draw a model, a part of it, or a diff.

    Example: graphedit draw model.onnx --node MatMul_3 -o part.svg
    """
    if sum(choice is not None for choice in (scope, node, other)) > 1:
        raise options.UsageError("Give only one of --scope, --node and --diff.")
    graph = load(model)
    if other is not None:
        picture = graph.diff(other).draw(shapes=shapes)
    elif node is not None:
        picture = graph.node(node).draw(depth=depth, shapes=shapes)
    else:
        picture = graph.draw(scope=scope, shapes=shapes)
    picture.save(options.spare(out, model, other))
    output.say(f"Saved {out}")


def explore(
    model: Model,
    out: Annotated[Path, Option("--output", "-o", metavar="FILE", help="An .html file.")],
    other: Annotated[
        Path | None, Option("--diff", metavar="OTHER", help="Mark what differs in this model.")
    ] = None,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="NAME|FILE", help="Colour by this audit.")
    ] = None,
    activations: Annotated[
        bool, Option("--activations", help="Run the model, and colour by its tensors' ranges.")
    ] = False,
    inputs: Inputs = None,
    dim: DimList = None,
) -> None:
    """Write a page to pan, zoom and search a model in. It works offline.

    Example: graphedit explore model.onnx -o page.html
    """
    from graphedit.explore.exploration import Exploration

    graph, path = load(model), options.spare(out, model, other)
    changes = None if other is None else graph.diff(other)
    exploration = Exploration(graph, changes)
    dims = options.sizes(dim, *exploration.graphs)
    if dims:
        exploration.colourings.choose("cost", dims=dims)
    if activations or inputs:
        exploration.colourings.choose("activations", options.feeds(inputs), dims or None)
    if target is not None:
        exploration.colourings.choose(as_target(target))
    exploration.save(path)
    output.say(f"Saved {out}")
