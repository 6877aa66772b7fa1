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
from graphedit.verify.elsewhere import blame
from graphedit.verify.elsewhere.examination import RunnerExamination
from graphedit.verify.elsewhere.runner import Runner
from graphedit.verify.examination import Examination
from graphedit.verify.excuses import Failure, random_nodes
from graphedit.verify.pairing import ManyFeeds, Pair, as_graph

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike

# The error, or else the warnings.
_Outcome = tuple[GraphEditError | None, list[str]]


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
    runner: Runner | None = None,
) -> Graph:
    """Return the graph if it computes what `reference` does, or raise `VerificationError`.

    Inputs that `feeds` (a dict, or a list of dicts) leaves out are sampled at several seeds and
    sizes, and aimed at what differs between the models; `dims` fixes sizes, as in `sample_inputs`.
    `rtol` defaults to 1e-4 for float32, 1e-2 for 16-bit floats, 1e-7 for float64 and 0 for the
    rest. `atol` defaults to that, times the output's typical magnitude. A `VerificationWarning`
    names a change that no input reached, an output that proves nothing, or a gap that the
    reference's own rounding explains.

    `runner(path, feeds)` runs this graph elsewhere, such as in a vendor's simulator, and returns a
    dict of the outputs of the file at `path`. It is called on few inputs. If they differ, it gets a
    few more files, and `first_divergence` is made by the first node that it gets wrong.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").remove()
    >>> try:
    ...     g.verify(ge.example())
    ... except ge.VerificationError as error:
    ...     print(error.first_divergence)
    MatMul_7_output
    """
    if runner is not None and not callable(runner):
        raise RunError(
            f"runner must be a function of (path, feeds) that returns the outputs: {runner!r:.60}."
        )
    # A notebook keeps the traceback, so it must hold no frame that holds results.
    error, doubts = _outcome(graph, reference, feeds, dims, Tolerance(rtol, atol, exact), runner)
    if error is not None:
        raise error
    for doubt in doubts:
        warn(doubt)
    return graph


def _outcome(
    graph: Graph,
    reference: ModelLike,
    feeds: ManyFeeds,
    dims: Dims | None,
    tolerance: Tolerance,
    runner: Runner | None,
) -> _Outcome:
    pair = Pair(graph, as_graph(graph, reference), feeds, dims)
    if pair.unpaired:
        raise VerificationError(
            f"The models have different outputs: only one has {listing(pair.unpaired)}. "
            "Give both the same ones with set_outputs()."
        )
    if stray := pair.stray_doubles:
        raise VerificationError(
            f"Output {listing(stray)} is float64, and narrower in the reference. If that is meant, "
            "give the reference as the model and this one as the reference.",
            stray[0],
        )
    if runner is not None:
        return _outcome_elsewhere(pair, tolerance, runner)
    found = Examination(pair, tolerance)
    found.run()
    return _verdict(found)


def _outcome_elsewhere(pair: Pair, tolerance: Tolerance, runner: Runner) -> _Outcome:
    found = RunnerExamination(pair, tolerance, runner)
    found.run()
    if (error := _error(found)) is not None:
        return error, []
    doubts = list(Doubts(found).about_the_runs())
    if found.delta.is_empty:
        return None, doubts
    # Inputs that are aimed at the edit cost no call here. The runner gets one that shows a gap.
    here = Examination(pair, tolerance)
    try:
        here.run()
    except RunError:
        return None, doubts
    failures = [output.failure.trial for output in here.outputs.values() if output.failure]
    if trials := [here.crash[0]] if here.crash else failures[:1]:
        found = RunnerExamination(pair, tolerance, runner, trials)
        found.run()
        return (_error(found) if found.crash or _failures(found) else None), doubts
    error, more = _verdict(here)
    return error, list(dict.fromkeys([*doubts, *more]))


def _verdict(found: Examination) -> _Outcome:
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


def _failures(found: Examination) -> dict[str, Failure]:
    return {name: output.failure for name, output in found.outputs.items() if output.failure}


def _error(found: Examination) -> GraphEditError | None:
    if found.crash:
        trial, cause = found.crash
        message = f"The reference runs on {trial}, and this model does not. {cause}"
        if isinstance(found, RunnerExamination):
            return blame.crash(found, message)
        return VerificationError(message)
    # An output that chance does not reach can still show a wrong edit.
    if failed := _failures(found):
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
    if isinstance(found, RunnerExamination):
        if not blame.is_the_edits(found, failed):
            return blame.runtime_fault(found, failed, message)
        message += " It differs in onnxruntime too, so the edit is the cause."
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
