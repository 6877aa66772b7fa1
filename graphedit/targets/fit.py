"""`fit`: rewriting a model until a target takes it, and showing that it computes the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from graphedit.core.check import dump
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import group, note, recurring_part
from graphedit.display.card import count, plain
from graphedit.edits.files import require_model
from graphedit.errors import EditError, FitError
from graphedit.runtime.sampling import Dims
from graphedit.targets import applying, static
from graphedit.targets.audit import Audit, Violation, explained, grouped
from graphedit.targets.fitting import checking, sizing
from graphedit.targets.fitting.fitter import Fitter
from graphedit.targets.fitting.forecast import Mendable, Outlook, Rated, forecast, rate
from graphedit.targets.target import Target, TargetLike, as_target

if TYPE_CHECKING:
    from graphedit import Graph
    from graphedit.verify.pairing import ManyFeeds

_MOST_LINES = 30


class _StuckError(EditError):
    """Takes the edits back, after which the nodes that block are there to be named."""

    def __init__(self, graph: Graph, left: Rated) -> None:
        self.left, self.dims = left, sizing.example(graph)


def fit(
    graph: Graph,
    target: TargetLike,
    feeds: ManyFeeds = None,
    *,
    dims: Dims | None = None,
    verify: bool = True,
    approximate: bool = False,
    partial: bool = False,
) -> Graph:
    """Rewrite the model so that the target takes it, as one undo step.

    It fixes sizes, folds, inlines, lowers or fuses, changes element types and moves the opset, each
    only where that is needed. `history` says what it did. A static target takes its sizes from
    `dims`, else from `feeds`. If something cannot be mended, it raises `FitError`, whose `audit`
    has all that blocks; with `partial=True` it mends the rest instead. `approximate=True` allows
    inexact lowerings where there is no exact one, and `history` has their error. Unless `verify` is
    `False`, outputs that differ raise `VerificationError`.

    >>> g = ge.example().fit("qnn", dims={"batch": 1, "length": 8})
    >>> len(g.audit("qnn")), g.inputs[0].shape
    (0, (1, 8, 16))
    """
    target = as_target(target)
    given = sizing.listed(require_model(graph, "fit()"), feeds, dims)
    if any(map(reading.may_have_cycle, scopes.every_scope(graph))):
        raise EditError("The model has a cycle, so it cannot be fitted. See check().")
    try:
        with ExitStack() as stack:
            reference = stack.enter_context(dump.copy(graph)) if verify else None
            with group(graph, f"fit {target.name}", always=True):
                check = checking.Check(graph, reference, given)
                _fit(graph, target, check, dims, approximate, partial)
    except _StuckError as stuck:
        raise _refusal(graph, target, stuck) from None
    return graph


def _fit(
    graph: Graph,
    target: Target,
    check: checking.Check,
    dims: Dims | None,
    approximate: bool,
    partial: bool,
) -> None:
    fitter, start = Fitter(graph, target), applying.mark(graph)
    with recurring_part(graph, "fix_dims"):
        sizing.fix(graph, dims, check.feeds[0] if check.feeds and target.static else None)
    if target.static and static.free_inputs(graph) and not partial:
        rated = forecast(graph, target)
        raise _StuckError(graph, [e for e in rated if not approximate or e[1] != "approximately"])
    with collector_paused():
        fitter.prepare(is_resized=applying.mark(graph) > start)
    with fitter.types.floats_changed(check):
        _mend(fitter, check, approximate, partial)


def _mend(fitter: Fitter, check: checking.Check, approximate: bool, partial: bool) -> None:
    graph = fitter.graph
    with collector_paused():
        fitter.mend(approximate=False)
    left = fitter.obstacles()
    is_inexact = approximate and bool(left)
    with check.measuring() if is_inexact else check.confirming():
        if is_inexact:
            fitter.mend(approximate=True)
            left = fitter.obstacles()
        if left and not partial:
            raise _StuckError(graph, rate(fitter, left, approximate))
    if left:
        causes = ", ".join(dict.fromkeys(each.cause.summary for each in left))
        note(graph, f"It does not fit yet, and audit() has more on these: {plain(causes, 600)}.")


def _refusal(graph: Graph, target: Target, stuck: _StuckError) -> FitError:
    distinct: dict[object, Violation] = {}
    for (origin, cause, why), mendable in stuck.left:
        violation = Violation(origin, cause, Outlook(mendable, why))
        distinct.setdefault((origin, cause.summary if origin.node else cause), violation)
    lines = _lines(grouped(distinct.values()))
    cures = " ".join(_cures(graph, {mendable for _, mendable in stuck.left}, stuck.dims))
    message = "\n".join([f"The model does not fit {target.name}.", *lines, cures])
    return FitError(message, Audit(graph, target, distinct.values()))


def _cures(graph: Graph, outlooks: set[Mendable], dims: str) -> Iterator[str]:
    if "with dims" in outlooks:
        yield f"Fix the sizes that are still free, with {dims}."
    if "approximately" in outlooks:
        yield "Pass approximate=True to allow inexact lowerings."
    if "no" in outlooks:
        if any(map(constants.is_overridable, graph.initializers)):
            yield "An input with a default is no constant until passes.freeze_initializers."
        yield "Give the target rules= of your own, or pass partial=True and then use partition()."


def _lines(groups: Sequence[Sequence[Violation]]) -> list[str]:
    lines = [plain(explained(first, len(rest)), 600) for first, *rest in groups[:_MOST_LINES]]
    if len(groups) > _MOST_LINES:
        lines.append(f"… and {count(len(groups) - _MOST_LINES, 'more cause')}.")
    return [f"  {line}" for line in lines]
