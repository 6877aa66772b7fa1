"""Showing that two models compute the same, or finding where they part."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.errors import GraphEditError, RunError, VerificationError, listing, warn
from graphedit.runtime.sampling import Dims
from graphedit.verify.closeness import Tolerance, worst
from graphedit.verify.divergence import first_divergence
from graphedit.verify.doubts import Doubts
from graphedit.verify.examination import Examination
from graphedit.verify.excuses import Failure, random_nodes
from graphedit.verify.pairing import ManyFeeds, Pair, as_graph

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike


class RandomModelError(VerificationError):
    pass


def verify(
    graph: Graph,
    reference: ModelLike,
    feeds: ManyFeeds = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    exact: bool = False,
    dims: Dims | None = None,
) -> Graph:
    """Return the graph if it computes what `reference` does, or raise `VerificationError`.

    Inputs that `feeds` (a dict, or a list of dicts) leaves out are sampled at several seeds and
    sizes, and aimed at what differs between the models; `dims` fixes sizes, as in `sample_inputs`.
    `rtol` defaults to 1e-4 for float32, 1e-2 for 16-bit floats, 1e-7 for float64 and 0 for the
    rest. `atol` defaults to that, times the output's typical magnitude. A `VerificationWarning`
    names a change that no input reached, an output that proves nothing, or a gap that the
    reference's own rounding explains.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").remove()
    >>> try:
    ...     g.verify(ge.example())
    ... except ge.VerificationError as error:
    ...     print(error.first_divergence)
    MatMul_7_output
    """
    # A notebook keeps the traceback, so it must hold no frame that holds results.
    error, doubts = _outcome(graph, reference, feeds, dims, Tolerance(rtol, atol, exact))
    if error is not None:
        raise error
    for doubt in doubts:
        warn(doubt)
    return graph


def _outcome(
    graph: Graph, reference: ModelLike, feeds: ManyFeeds, dims: Dims | None, tolerance: Tolerance
) -> tuple[GraphEditError | None, list[str]]:
    pair = Pair(graph, as_graph(graph, reference), feeds, dims)
    if pair.unpaired:
        raise VerificationError(
            f"The models have different outputs: only one has {listing(pair.unpaired)}. "
            "Give both the same ones with set_outputs()."
        )
    found = Examination(pair, tolerance)
    found.run()
    if (error := _error(found)) is not None:
        return error, []
    doubts = Doubts(found)
    for name, problem in doubts.misranked().items():
        scores = next(each.tensor._name for _, each in doubts.hidden if each.is_misranked)
        return VerificationError(f"Output {name!r} {problem}.", scores), []
    return None, list(doubts.messages())


def randomness(found: Examination) -> str:
    causes = scopes.labels(random_nodes(found.pair.reference))
    return (
        f"The model is random: two runs of the reference differ, because of {causes}. So the "
        "outputs say nothing about the edit. Pass feeds that switch the noise off, or replace "
        "those nodes in both models."
    )


def _error(found: Examination) -> VerificationError | None:
    if found.crash:
        trial, cause = found.crash
        return VerificationError(f"The reference runs on {trial}, and this model does not. {cause}")
    # An output that chance does not reach can still show a wrong edit.
    if failed := {name: o.failure for name, o in found.outputs.items() if o.failure}:
        return _difference(found, failed)
    if any(output.is_random for output in found.outputs.values()):
        return RandomModelError(randomness(found))
    if blank := [name for name, o in found.outputs.items() if not worst(o.gaps).conclusive]:
        return VerificationError(
            f"Output {listing(blank)} is NaN throughout in both models, which proves nothing. "
            "Pass feeds for which it has numbers."
        )
    return None


def _difference(found: Examination, failed: dict[str, Failure]) -> VerificationError:
    name, (trial, gap, tolerance) = next(iter(failed.items()))
    others = f" Also wrong: {listing(list(failed)[1:], 3)}." if len(failed) > 1 else ""
    message = f"Output {name!r} {gap.problem}, on {trial}.{others}"
    try:
        inside = replace(tolerance, floor=0.0)
        parting = first_divergence(found.pair, found.delta, trial.feeds, list(failed), inside)
    except RunError:
        parting = None
    if parting is None:
        return VerificationError(message)
    tensor, gap = parting
    source = f", from {scopes.label(tensor._producer)}," if tensor._producer else ""
    message += f" The models first part at {tensor._name!r}{source} which {gap.problem}."
    return VerificationError(message, tensor._name)
