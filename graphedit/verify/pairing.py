"""Running two models on the same inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import load
from graphedit.core.ir.state import ScopeState
from graphedit.errors import RunError
from graphedit.runtime import sampling
from graphedit.runtime.run import require_main
from graphedit.runtime.sampling import Dims, Feeds, Plan, Sampler
from graphedit.runtime.session import Session
from graphedit.storage import arrays
from graphedit.storage.read import read
from graphedit.verify.closeness import distances

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike

ManyFeeds = Feeds | Sequence[Feeds] | None
Results = dict[str, Any]
_TRIES_FOR_A_SECOND_SIZE = 3


def as_graph(like: Graph, model: ModelLike) -> Graph:
    return (
        model if isinstance(model, ScopeState) else load(object.__new__(type(like)), *read(model))
    )


def _paired(ours: list[str], theirs: list[str]) -> dict[str, str]:
    """Their names for ours: the same, or by position where some were renamed."""
    only_ours, only_theirs = (
        [n for n in ours if n not in theirs],
        [n for n in theirs if n not in ours],
    )
    renamed = (
        dict(zip(only_ours, only_theirs, strict=False))
        if len(only_ours) == len(only_theirs)
        else {}
    )
    return {name: renamed.get(name, name) for name in ours if name in theirs or name in renamed}


class Pair:
    """A model and its reference. Feeds go by the model's names."""

    def __init__(self, graph: Graph, reference: Graph, feeds: ManyFeeds, dims: Dims | None) -> None:
        require_main(graph)
        require_main(reference)
        self.graph, self.reference = graph, reference
        ours, theirs = ([p.tensor._name for p in g._outputs] for g in (graph, reference))
        self.outputs = _paired(ours, theirs)
        self.unpaired = [name for name in ours if name not in self.outputs]
        self.unpaired += [name for name in theirs if name not in self.outputs.values()]

        fed, wanted = ({t._name: t for t in sampling.fed_inputs(g)} for g in (graph, reference))
        self.pinned = _pinned(graph, list(wanted)) | _pinned(reference, list(fed))
        self.inputs = _paired(
            *([n for n in names if n not in self.pinned] for names in (fed, wanted))
        )
        inputs = {name: [tensor] for name, tensor in fed.items()}
        ours_by_theirs = {their: our for our, their in self.inputs.items()}
        for name, tensor in wanted.items():
            inputs.setdefault(ours_by_theirs.get(name, name), []).append(tensor)
        many: list[Any] = (
            list(feeds) if isinstance(feeds, list | tuple) and feeds else [feeds or {}]
        )
        self.samplers = []
        for given in many:
            sampling.require_inputs(given, [graph, reference])
            own = {ours_by_theirs.get(name, name): value for name, value in given.items()}
            self.samplers.append(Sampler(reference, inputs, self.pinned | own, dims))
            self._aim_at_changed_rows(self.samplers[-1])

    def _aim_at_changed_rows(self, sampler: Sampler) -> None:
        """Random indices would hardly ever hit the one row of an embedding that changed."""
        for name in sampler.sampled:
            for sides in zip(*map(sampling.tables, sampler.inputs[name]), strict=False):
                held = [p for table, _ in sides if (p := constants.held(table)) is not None]
                if len(held) != 2 or held[0] == held[1] or held[0].dims != held[1].dims:
                    continue
                rows, width, start = sides[0][1], int(np.prod(held[0].dims[1:])), 0
                for ours, theirs in zip(*map(arrays.pieces, held), strict=True):
                    if ours.dtype != object and ours.tobytes() != theirs.tobytes():
                        changed = np.unique(
                            (np.flatnonzero(distances(ours, theirs)) + start) // width
                        )
                        sampler.wanted.setdefault(name, []).extend(
                            changed[changed < rows][:16].tolist()
                        )
                    start += ours.size

    def for_reference(self, feeds: Feeds) -> dict[str, Any]:
        return {self.inputs.get(name, name): value for name, value in feeds.items()}

    def trials(self, reference: Session) -> Iterator[tuple[Feeds, Results]]:
        """Feeds that the reference takes, of several seeds and sizes, and its results."""
        for sampler in self.samplers:
            yield from self._trials(sampler, reference)

    def _trials(self, sampler: Sampler, reference: Session) -> Iterator[tuple[Feeds, Results]]:
        failures: list[RunError] = []

        def first(plans: Iterator[Plan]) -> tuple[Plan, Feeds, Results] | None:
            for plan in plans:
                feeds = sampler.feeds(plan)
                try:
                    return plan, feeds, reference.run(self.for_reference(feeds))
                except RunError as error:
                    failures.append(error)
            return None

        plans = sampler.plans()
        found = first(plans)
        if found is None:
            raise sampling.no_sample_runs(sampler, failures[0])
        plan, feeds, results = found
        yield feeds, results
        if not sampler.sampled:
            return
        others = [
            *islice(plans, _TRIES_FOR_A_SECOND_SIZE),
            replace(plan, batch=plan.batch + 1),
            plan,
        ]
        rounds = [
            [replace(other, seed=1) for other in others],
            [replace(plan, seed=2, values="wide"), replace(plan, seed=2)],
        ]
        if any(
            arrays.is_float(getattr(r, "dtype", None)) and np.isnan(r).any()
            for r in results.values()
        ):
            rounds.append([replace(plan, seed=3, values="positive")])
        for candidates in rounds:
            if found := first(iter(candidates)):
                yield found[1:]


def _pinned(graph: Graph, names: list[str]) -> dict[str, Any]:
    """The values of the other model's inputs that are constants in this one."""
    tensors = filter(None, (scopes.visible(graph, name) for name in names))
    return {t._name: constants.value(t) for t in tensors if constants.held(t) is not None}
