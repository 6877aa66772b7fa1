"""Comparing a fitted model with the one that it came from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.check import dump
from graphedit.core.ir import order
from graphedit.core.mutate.editing import note
from graphedit.display.card import count
from graphedit.errors import RunError, VerificationError, warn
from graphedit.ops import runtime_schemas
from graphedit.runtime.sampling import Feeds
from graphedit.targets import applying
from graphedit.targets.fitting import sizing
from graphedit.verify.closeness import relative_error
from graphedit.verify.confirming import confirm

if TYPE_CHECKING:
    from graphedit import Graph

_RUNNABLE_DOMAINS = {"", "ai.onnx.ml", runtime_schemas.DOMAIN}
_SEEDS = 3
# As a share of an output's largest value. Past it, an approximation gives a warning.
_LARGE_ERROR = 0.01


class Check:
    """With no `reference`, nothing is run."""

    def __init__(self, graph: Graph, reference: Graph | None, feeds: list[Feeds]) -> None:
        self.graph, self.reference, self.feeds = graph, reference, feeds
        self._start = applying.mark(graph)

    def suitable_feeds(self) -> list[Feeds]:
        suitable = [each for each in self.feeds if sizing.suits(self.graph, each)]
        if dropped := len(self.feeds) - len(suitable):
            sets = count(dropped, "set")
            note(
                self.graph, f"Not verified on {sets} of feeds, whose sizes are not the fixed ones."
            )
        self.feeds = suitable
        return suitable

    def start_again(self, reference: Graph | None) -> None:
        """Compare with this from now on, which is the model as it is."""
        self.reference, self._start = reference, applying.mark(self.graph)

    def _confirm(self, graph: Graph) -> bool:
        """Says whether the two could be compared."""
        if self.reference is None:
            return False
        self.suitable_feeds()
        if own := _foreign_operators(graph) - _foreign_operators(self.reference):
            warn(f"The fitted model could not be compared: onnxruntime has no {min(own)}.")
            return False
        return confirm(graph, self.reference, self.feeds or None, "fit()", "fitted")

    @contextmanager
    def confirming(self) -> Iterator[None]:
        """Compares at the end, unless something raises or nothing has changed."""
        yield
        if applying.mark(self.graph) > self._start:
            self._confirm(self.graph)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Around the inexact lowerings. What came before them has to be exact."""
        start = applying.mark(self.graph)
        with dump.copy(self.graph) as exact:
            yield
            is_compared = self._confirm(exact) if start > self._start else bool(self.reference)
        if is_compared and applying.mark(self.graph) > start:
            self._measure()

    def _measure(self) -> None:
        graph, reference = self.graph, self.reference
        assert reference is not None
        errors: dict[str, tuple[float, float]] = {}
        for feeds in self._trials():
            try:
                expected = reference.run(feeds)
            except RunError as error:
                warn(f"The error of the approximations could not be measured. {error}")
                return
            try:
                actual = graph.run(feeds)
            except RunError as error:
                raise VerificationError(
                    f"fit() broke the model, so nothing was fitted. {error}"
                ) from None
            for name, value in expected.items():
                errors[name] = max(
                    errors.get(name, (0.0, 0.0)), relative_error(actual[name], value)
                )
        name, (share, gap) = max(errors.items(), key=lambda item: item[1])
        if not np.isfinite(gap):
            raise VerificationError(
                f"With the approximations, output {name!r} is not finite or has another shape, "
                "so nothing was fitted."
            )
        text = (
            f"With the approximations, the largest error measured is {gap:.2g} in output {name!r}, "
            f"which is {share:.2g} of its largest value."
        )
        note(graph, text)
        if share > _LARGE_ERROR:
            warn(text)

    def _trials(self) -> list[Feeds]:
        if feeds := self.suitable_feeds():
            return list(map(self._completed, feeds))
        return [self.graph.sample_inputs(seed=seed) for seed in range(_SEEDS)]

    def _completed(self, feeds: Feeds) -> Feeds:
        if not set(self.graph.inputs.names) - feeds.keys():
            return feeds
        shapes = {name: np.shape(feeds[name]) for name in self.graph.inputs.names if name in feeds}
        return {**self.graph.sample_inputs(dims=shapes), **feeds}


def _foreign_operators(graph: Graph) -> set[str]:
    foreign = (n for n in order.walk(graph) if n.domain not in _RUNNABLE_DOMAINS and not n.function)
    return {f"{node.domain}.{node.op_type}" for node in foreign}
