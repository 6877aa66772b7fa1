"""Comparing the tensors at which the changes end, in every run, besides the outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Trait
from graphedit.runtime.footprint import Footprint, shapes_of
from graphedit.verify.closeness import Deviation, Tolerance, default_rtol, deviation
from graphedit.verify.delta import Both, Delta, seen_through, source

if TYPE_CHECKING:
    from graphedit.tensor import Tensor
    from graphedit.verify.pairing import Pair, Results
    from graphedit.verify.trials import Trial

# Bytes for each model, at the smallest sizes that are tried.
_ROOM = 48 << 20
# Multiples of the default tolerance: below the first is rounding, and above the second is none.
ROUNDING, APART = 0.05, 3.0
# The least that exporters use to hide a score.
_LARGE = 1e4


def rough_excess(actual: Any, expected: Any) -> float | None:
    """A quick measure for float32, which is never below the true one."""
    are_floats = all(getattr(value, "dtype", "") == np.float32 for value in (actual, expected))
    if not are_floats or actual.shape != expected.shape:
        return None
    with np.errstate(all="ignore"):
        sizes, gaps = np.abs(expected).reshape(-1), np.abs(actual - expected).reshape(-1)
        sizes += min(1.0, float(sizes.max(initial=0)))
        excess = float(np.divide(gaps, sizes, out=gaps).max(initial=0)) / default_rtol(
            expected.dtype
        )
    return excess if np.isfinite(excess) else None


def stands_in_for_infinity(actual: Any, expected: Any) -> bool:
    """Whether it has infinities, and each is now a large number of its sign, as in a mask."""
    if not all(isinstance(v, np.ndarray) and v.dtype.kind == "f" for v in (actual, expected)):
        return False
    if actual.shape != expected.shape or not (places := np.isinf(expected)).any():
        return False
    sizes = actual[places] * np.sign(expected[places])
    return bool(((sizes >= _LARGE) & np.isfinite(sizes)).all())


def gap_between(actual: Any, expected: Any, roughly_up_to: float = ROUNDING) -> Deviation:
    """At the default tolerance."""
    if (excess := rough_excess(actual, expected)) is not None and excess <= roughly_up_to:
        return Deviation(excess=excess)
    return deviation(actual, expected, Tolerance(skips_undefined=True))


def _worth_watching(delta: Delta) -> Iterator[Both]:
    """The joints, first those before a node that hides gaps. Then what is around new constants."""
    read = [(joint.node, joint[:2]) for joint in delta.joints if joint.node]
    read.sort(key=lambda each: not constants.entry_of(each[0]).has(Trait.PIECEWISE))
    yield from (both for _, both in read)
    for old, new, _, contrast in delta.retuned:
        for slots in ((old._outputs, new._outputs), (old._inputs, new._inputs)):
            pairs = seen_through(*slots) if contrast.is_material else ()
            yield from (both for both in pairs if delta.flows[1].varies(both[1]))


class Watch:
    """`excess` and `least` have each pair's largest and smallest gap, in tolerances."""

    def __init__(self, pair: Pair, delta: Delta) -> None:
        self.delta = delta
        self.excess: dict[Both, float] = {}
        self.least: dict[Both, float] = {}
        # A trial in which a pair of one shape was about furthest apart, and how far.
        self.parted: dict[Both, tuple[Trial, Deviation]] = {}
        # Those in which a run met a stand-in for infinity. `excess` passes over such values.
        self.made_finite: set[Both] = set()
        self._retuned = {each.new for each in delta.retuned}
        mains = delta.old, delta.new
        wanted = [
            (a, b)
            for a, b in dict.fromkeys(_worth_watching(delta))
            if (a._graph, b._graph) == mains
        ]
        if not wanted:
            return
        sampler, room = pair.samplers[0], _ROOM
        shapes = shapes_of(sampler.given) | sampler.shapes_of(next(sampler.plans()))
        sizes = Footprint(delta.old, pair.for_reference(shapes)).estimates([a for a, _ in wanted])
        for both, size in zip(wanted, sizes, strict=True):
            if (size <= room or not self.excess) and not any(inference.fact(t).other for t in both):
                self.excess[both], room = 0.0, room - size

    def give_up(self) -> None:
        self.excess, self.least, self.parted = {}, {}, {}

    def names(self, side: int) -> list[str]:
        """What a session of that model must give besides its outputs."""
        return [both[side]._name for both in self.excess if constants.held(both[side]) is None]

    def gaps(self, wanted: Results, got: Results) -> dict[Both, Deviation]:
        def value(tensor: Tensor, results: Results) -> Any:
            return results[tensor._name] if tensor._name in results else constants.value(tensor)

        found = {}
        for a, b in self.excess:
            actual, expected = value(b, got), value(a, wanted)
            found[a, b] = gap_between(actual, expected, APART)
            if b.producer in self._retuned and stands_in_for_infinity(actual, expected):
                self.made_finite.add((a, b))
        return found

    def note(self, trial: Trial, gaps: dict[Both, Deviation]) -> None:
        for both, gap in gaps.items():
            self.excess[both] = max(self.excess[both], gap.excess)
            self.least[both] = min(self.least.get(both, np.inf), gap.excess)
            known = 10 * self.parted[both][1].excess if both in self.parted else APART
            if known < gap.excess < np.inf:
                self.parted[both] = trial, gap

    def only_rounds(self, output: Tensor, gaps: dict[Both, Deviation]) -> bool:
        """Whether all changes that lead to this output of the edited model agree to rounding."""
        upstream = scopes.ancestors([output])
        joints = (j for j in self.delta.joints if j.node or j.new is source(output))
        found = [joint[:2] for joint in joints if joint.new in upstream]
        return bool(found) and all(both in gaps and gaps[both].excess <= ROUNDING for both in found)
