"""What `fit` would make of a model, found by trying it on a copy."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import order, reading
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import trial
from graphedit.errors import EditError, RunError
from graphedit.targets import static
from graphedit.targets.fitting import sizing
from graphedit.targets.fitting.fitter import Fitter, Obstacle

if TYPE_CHECKING:
    from graphedit import Graph, Node, Target


class Forecast(NamedTuple):
    """What is left at each stage, each of which allows more than the one before."""

    plain: list[Obstacle]
    with_dims: list[Obstacle]
    approximate: list[Obstacle]


def every_node(graph: Graph) -> list[Node]:
    """In the same order for a model and its copy."""
    return [node for root in (graph, *reading.local_functions(graph)) for node in order.walk(root)]


def forecast(graph: Graph, target: Target) -> Forecast:
    with collector_paused():
        is_free = bool(static.free_inputs(graph))
        if is_free and target.static:
            sized, rough = _left(graph, target, resizes=True)
            return Forecast(sized, sized, rough)
        plain, rough = _left(graph, target, resizes=False)
        if is_free and plain:
            return Forecast(plain, *_left(graph, target, resizes=True))
        return Forecast(plain, plain, rough)


def _left(graph: Graph, target: Target, resizes: bool) -> tuple[list[Obstacle], list[Obstacle]]:
    with trial(graph):
        fitter = Fitter(graph, target)
        if resizes:
            with suppress(EditError, RunError):
                sizing.fix(graph, sizing.sampled(graph), None)
        fitter.prepare(resizes)
        fitter.mend(approximate=False)
        if exact := fitter.obstacles():
            fitter.mend(approximate=True)
        return exact, fitter.obstacles()
