"""Putting units into stages that take turns on the target and on the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphedit.targets.stages.units import Unit
from graphedit.targets.stages.work import Work, total

# A stage needs a heavy node, or this share of the work of the target's largest stage.
_LEAST_SHARE = 0.01


class Schedule:
    """Each unit is as early as it can be, so for this choice of a start no fewer stages will do."""

    def __init__(self, units: Sequence[Unit], on_cpu: set[Unit], *, starts_on_cpu: bool) -> None:
        self.units, self.on_cpu, self.starts_on_cpu = units, on_cpu, starts_on_cpu
        self.earliest: dict[Unit, int] = {}
        for unit in units:
            ready = max((self.earliest[source] for source in unit.sources), default=0)
            self.earliest[unit] = ready + (not self._suits(unit, ready))
        self.count = max(self.earliest.values(), default=0) + 1

    def is_on_target(self, stage: int) -> bool:
        return stage % 2 == self.starts_on_cpu

    def _suits(self, unit: Unit, stage: int) -> bool:
        return self.is_on_target(stage) != (unit in self.on_cpu)

    def _before_readers(self, unit: Unit, places: Mapping[Unit, int]) -> int:
        due = min((places[reader] for reader in unit.readers), default=self.count - 1)
        return due - (not self._suits(unit, due))

    def pinned(self) -> set[Unit]:
        """The units that no other stage could take."""
        latest: dict[Unit, int] = {}
        for unit in reversed(self.units):
            latest[unit] = self._before_readers(unit, latest)
        return {unit for unit in self.units if latest[unit] == self.earliest[unit]}

    def places(self) -> dict[Unit, int]:
        """So that few tensors cross, a unit stays with what it reads, or else joins its reader."""
        settled = self.pinned()
        for unit in self.units:
            if any(s in settled and self.earliest[s] == self.earliest[unit] for s in unit.sources):
                settled.add(unit)
        places = dict(self.earliest)
        for unit in reversed(self.units):
            if unit not in settled and unit.readers:
                places[unit] = self._before_readers(unit, places)
        return places


def _shortest(units: Sequence[Unit], on_cpu: set[Unit]) -> Schedule:
    both = (Schedule(units, on_cpu, starts_on_cpu=start) for start in (True, False))
    return min(both, key=lambda schedule: (schedule.count, -schedule.starts_on_cpu))


def _slight(schedule: Schedule, works: Mapping[Unit, Work]) -> list[set[Unit]]:
    """For each stage on the target that is there only for very little, that little."""
    stages: dict[int, list[Unit]] = {}
    for unit, stage in schedule.earliest.items():
        if schedule.is_on_target(stage):
            stages.setdefault(stage, []).append(unit)
    largest = max((total(works[u] for u in own).steps for own in stages.values()), default=0)
    pinned = schedule.pinned()
    reasons = [pinned.intersection(own) for own in stages.values()]
    sums = [total(works[unit] for unit in reason) for reason in reasons]
    return [
        reason
        for reason, work in zip(reasons, sums, strict=True)
        if reason and not work.is_heavy and work.steps <= _LEAST_SHARE * largest
    ]


def scheduled(units: Sequence[Unit], on_cpu: set[Unit], works: Mapping[Unit, Work]) -> Schedule:
    """Slight work goes to the CPU too, where that saves stages."""
    best = _shortest(units, on_cpu)
    while best.count > 1 and (slight := _slight(best, works)):
        choices = [set[Unit]().union(*slight), *slight]
        tried = (_shortest(units, best.on_cpu | choice) for choice in choices)
        if (shorter := next((each for each in tried if each.count < best.count), None)) is None:
            break
        best = shorter
    return best
