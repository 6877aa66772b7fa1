"""The inputs that every comparison tries, whatever has changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from graphedit.errors import RunError
from graphedit.runtime import sampling
from graphedit.runtime.sampling import Feeds, Plan, Sampler
from graphedit.storage import arrays
from graphedit.verify.pairing import Results

_TRIES_FOR_A_SECOND_SIZE = 3


class Sort(Enum):
    # The user's feeds, or everyday samples.
    PLAIN = auto()
    # Chosen to reach a change. What the reference leaves undefined there does not count.
    AIMED = auto()
    # Of a magnitude at which rounding errors grow.
    EXTREME = auto()
    # With a row that is masked throughout. Any numbers will do for it, if they are numbers.
    MASKED = auto()


class Trial(NamedTuple):
    feeds: Feeds
    sort: Sort = Sort.PLAIN
    # What is special about its values, to follow "with".
    aim: str = ""
    plan: Plan | None = None

    def __str__(self) -> str:
        shapes = [
            f"{k} {list(v.shape)}" for k, v in self.feeds.items() if isinstance(v, np.ndarray)
        ]
        return (", ".join(shapes[:6]) or "no inputs") + (self.aim and f", with {self.aim}")


# Trials that serve one purpose. The first that the reference takes is used.
Choice = Iterable[Trial]


class Referee:
    """Runs the reference, and passes over the inputs that it does not take."""

    def __init__(self, run: Callable[[Feeds], Results]) -> None:
        self._run = run
        self._first_failure = ""

    def first(self, choice: Choice) -> tuple[Trial, Results] | None:
        for trial in choice:
            try:
                return trial, self._run(trial.feeds)
            except RunError as error:
                self._first_failure = self._first_failure or str(error)
        return None

    def plain(self, sampler: Sampler, outputs: Iterable[str]) -> Iterator[tuple[Trial, Results]]:
        """Of several seeds and sizes."""

        def made(plans: Iterable[Plan]) -> Choice:
            return (Trial(sampler.feeds(plan), plan=plan) for plan in plans)

        plans, self._first_failure = sampler.plans(), ""
        if (found := self.first(made(plans))) is None:
            raise sampling.no_sample_runs(sampler, RunError(self._first_failure))
        plan, has_nan = found[0].plan, any(_has_nan(found[1][name]) for name in outputs)
        assert plan is not None
        yield found
        if not sampler.sampled:
            return
        others = [*islice(plans, _TRIES_FOR_A_SECOND_SIZE), replace(plan, batch=plan.batch + 1)]
        rounds = [
            [replace(other, seed=1) for other in (*others, plan)],
            [replace(plan, seed=2, values="wide"), replace(plan, seed=2)],
            [replace(plan, seed=3, values="positive")] * has_nan,
        ]
        for candidates in rounds:
            if found := self.first(made(candidates)):
                yield found


def _has_nan(result: Any) -> bool:
    return arrays.is_float(getattr(result, "dtype", None)) and bool(np.isnan(result).any())
