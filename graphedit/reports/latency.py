"""Timing models against each other."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_LEAST_RUNS = 5
_BUDGET_SECONDS = 10.0


@dataclass(frozen=True)
class Latency:
    """Seconds for one run: the median, and as its `spread` the interquartile range."""

    median: float
    spread: float
    runs: int

    def __str__(self) -> str:
        unit, scale = ("s", 1) if self.median >= 1 else ("ms", 1e3)
        digits = 3 if self.median * scale < 1 else 2 if self.median * scale < 100 else 0
        return f"{self.median * scale:.{digits}f} ± {self.spread / 2 * scale:.{digits}f} {unit}"


def measure(jobs: Sequence[Callable[[], object]], runs: int, warmup: int) -> list[Latency]:
    """The jobs take turns, and turns at going first, so that a busy machine slows all alike."""
    for _ in range(warmup):
        for job in jobs:
            job()
    times: list[list[float]] = [[] for _ in jobs]
    deadline = time.perf_counter() + _BUDGET_SECONDS
    for turn in range(runs):
        if turn >= _LEAST_RUNS and time.perf_counter() > deadline:
            break
        for job, taken in list(zip(jobs, times, strict=True))[:: -1 if turn % 2 else 1]:
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    quartiles = np.percentile(times, [25, 50, 75], axis=1).T.tolist()
    return [Latency(middle, high - low, len(times[0])) for low, middle, high in quartiles]
