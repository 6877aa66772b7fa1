"""`fit`: rewriting a model until a target takes it, and showing that it computes the same."""

from __future__ import annotations

from collections.abc import Sequence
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
from graphedit.targets.audit import Audit, Outlook, Violation, explained, grouped
from graphedit.targets.fitting import checking, sizing
from graphedit.targets.fitting.fitter import Fitter, Obstacle
from graphedit.targets.fitting.forecast import forecast
from graphedit.targets.fitting.origins import Origin
from graphedit.targets.target import Target, TargetLike, as_target

if TYPE_CHECKING:
    from graphedit import Graph
    from graphedit.verify.pairing import ManyFeeds

_MOST_LINES = 30

Left = list[tuple[Obstacle, Outlook]]


class _StuckError(EditError):
    """Takes the edits back, after which the nodes that block are there to be named."""

    def __init__(self, left: Left, cures: list[str]) -> None:
        self.left, self.cures = left, cures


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

    It fixes sizes, folds, inlines, lowers or fuses, and moves the opset, each only where that is
    needed. `history` says what it did. A static target takes its sizes from `dims`, else from
    `feeds`. If something cannot be mended, it raises `FitError`, whose `audit` has all that blocks;
    with `partial=True` it mends the rest instead. `approximate=True` allows inexact lowerings where
    there is no exact one, and `history` has their error. Unless `verify` is `False`, outputs that
    differ raise `VerificationError`.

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
        raise _for_want_of_sizes(graph, target, approximate)
    with collector_paused():
        fitter.prepare(is_resized=applying.mark(graph) > start)
        fitter.mend(approximate=False)
    exact = left = fitter.obstacles()
    if exact and not partial and not approximate:
        fitter.mend(approximate=True)
        raise _stuck(graph, exact, fitter.obstacles())
    if exact and approximate:
        with check.measuring():
            fitter.mend(approximate=True)
            if (left := fitter.obstacles()) and not partial:
                raise _stuck(graph, left, left)
    elif applying.mark(graph) > start:
        check.confirm()
    if left:
        causes = ", ".join(dict.fromkeys(each.cause.summary for each in left))
        note(graph, f"It does not fit yet, and audit() has more on these: {plain(causes, 600)}.")


def _stuck(graph: Graph, left: list[Obstacle], even_so: list[Obstacle]) -> _StuckError:
    hard = {each.origin for each in even_so}
    rated = [
        (each, Outlook("no", each.why) if each.origin in hard else Outlook("approximately"))
        for each in left
    ]
    whys = " ".join(f"{each.cause.reason} {each.why}" for each in left)
    has_defaults = any(map(constants.is_overridable, graph.initializers))
    cures = {
        "approximate=True allows the inexact lowerings that would mend some.": len(left)
        > len(even_so),
        f"More can be lowered at fixed sizes: pass {sizing.example(graph)}.": "fixed size" in whys
        and static.free_inputs(graph),
        "Inputs with a default are not constant: apply passes.freeze_initializers first.": (
            has_defaults and "constant" in whys
        ),
        "Give the target rules= for the rest, or pass partial=True and then use partition().": hard,
    }
    return _StuckError(rated, [cure for cure, applies in cures.items() if applies])


def _for_want_of_sizes(graph: Graph, target: Target, approximate: bool) -> _StuckError:
    """What would still block at some likely sizes is told too."""
    free = map(static.input_cause, static.free_inputs(graph))
    sizes = [(Obstacle(Origin(None), cause, ""), Outlook("with dims")) for cause in free]
    cure = (
        f"{target.name} needs fixed sizes: pass {sizing.example(graph)}, or feeds of those sizes."
    )
    _, exact, rough = forecast(graph, target)
    told = {each.cause for each, _ in sizes}
    left = [each for each in (rough if approximate else exact) if each.cause not in told]
    rest = _stuck(graph, left, rough) if left else _StuckError([], [])
    return _StuckError(sizes + rest.left, [cure, *rest.cures])


def _refusal(graph: Graph, target: Target, stuck: _StuckError) -> FitError:
    distinct = {
        (each.origin, each.cause.summary if each.origin.node else each.cause): (each, outlook)
        for each, outlook in reversed(stuck.left)
    }
    found = [
        Violation(each.origin, each.cause, lambda outlook=outlook: outlook)  # type: ignore[misc]
        for each, outlook in reversed(distinct.values())
    ]
    lines = _lines(grouped(found))
    message = "\n".join([f"The model does not fit {target.name}.", *lines, " ".join(stuck.cures)])
    return FitError(message, Audit(graph, target, found))


def _lines(groups: Sequence[Sequence[Violation]]) -> list[str]:
    lines = [plain(explained(first, len(rest)), 600) for first, *rest in groups[:_MOST_LINES]]
    if len(groups) > _MOST_LINES:
        lines.append(f"… and {count(len(groups) - _MOST_LINES, 'more cause')}.")
    return [f"  {line}" for line in lines]
