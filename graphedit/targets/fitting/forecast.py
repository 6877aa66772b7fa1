"""What more `fit` could mend with fixed sizes or with approximations, found by trying."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import trial
from graphedit.errors import EditError, RunError
from graphedit.targets import static
from graphedit.targets.fitting import sizing
from graphedit.targets.fitting.fitter import Fitter
from graphedit.targets.fitting.obstacles import Obstacle

if TYPE_CHECKING:
    from graphedit import Graph, Target

Mendable = Literal["yes", "with dims", "approximately", "no"]
Rated = list[tuple[Obstacle, Mendable]]


class Outlook(NamedTuple):
    mendable: Mendable
    why: str = ""


def forecast(graph: Graph, target: Target) -> Rated:
    """What a plain `fit` would leave. It changes nothing."""
    with collector_paused(), trial(graph):
        fitter, free = Fitter(graph, target), static.free_inputs(graph) if target.static else []
        sizes = [Obstacle.of_model(static.input_cause(tensor)) for tensor in free]
        if free:
            _fix_likely_sizes(graph)
        fitter.prepare(is_resized=bool(free))
        fitter.types.change_floats()
        fitter.mend(approximate=False)
        left = [each for each in fitter.obstacles() if not free or not each.is_free_input]
        return [*((each, "with dims") for each in sizes), *rate(fitter, left, approximate=False)]


def rate(fitter: Fitter, left: list[Obstacle], approximate: bool) -> Rated:
    """Goes on from where the fitter stopped, and takes that back. The fitter is used up."""
    if not left:
        return []
    graph, sized = fitter.graph, left
    with collector_paused(), trial(graph):
        if static.free_inputs(graph) and _fix_likely_sizes(graph):
            fitter.prepare(is_resized=True)
            fitter.mend(approximate)
            sized = fitter.obstacles()
        if sized and not approximate:
            fitter.mend(approximate=True)
        rough = fitter.obstacles()
    at_any_size, at_any_price = ({each.key for each in stage} for stage in (sized, rough))

    def mendable(each: Obstacle) -> Mendable:
        if each.key in at_any_price:
            return "no"
        return "approximately" if each.key in at_any_size else "with dims"

    return [(each, mendable(each)) for each in left]


def _fix_likely_sizes(graph: Graph) -> bool:
    with suppress(EditError, RunError):
        sizing.fix(graph, sizing.sampled(graph), None)
        return True
    return False
