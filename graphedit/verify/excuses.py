"""Gaps that say nothing against an edit, since chance or rounding causes as much."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import constants, order
from graphedit.verify.closeness import Deviation, Tolerance, deviation
from graphedit.verify.noise import DRAWS, Noise
from graphedit.verify.watch import APART, Watch

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.runtime.sampling import Feeds
    from graphedit.runtime.session import Session
    from graphedit.verify.delta import Both
    from graphedit.verify.pairing import Pair, Results
    from graphedit.verify.trials import Trial

# Of a tensor's values, at most this share can be put down to roundings that fell the other way.
_FLIPS = 0.05
# Multiples of the tolerance at which a change is far from one of rounding.
_FAR = 1e3


class Failure(NamedTuple):
    trial: Trial
    gap: Deviation
    tolerance: Tolerance


def random_nodes(graph: Graph) -> list[Node]:
    return [node for node in order.nodes(graph) if constants.is_random(node)]


class Excuses:
    """`expected` runs the reference."""

    def __init__(self, pair: Pair, watch: Watch, expected: Session, noise: Noise) -> None:
        self.pair, self.watch, self.expected, self.noise = pair, watch, expected, noise

    def by_chance(self, feeds: Feeds, names: list[str]) -> list[str]:
        """Those of the reference's results that differ from run to run."""
        if not names or not random_nodes(self.pair.reference):
            return []
        first, *rest = (self.expected.run(self.pair.for_reference(feeds), names) for _ in range(3))
        return [
            n for n in names if any(deviation(first[n], r[n], Tolerance()).problem for r in rest)
        ]

    def by_rounding(
        self,
        failures: Mapping[str, Failure],
        wanted: Results,
        joints: dict[Both, Deviation],
        shaken: Collection[str],
    ) -> dict[str, float | None]:
        """The outputs that failed in one trial by rounding, with how far that moves each, if known.

        The `shaken` inputs may be rounded otherwise too.
        """
        theirs, trial = self.pair.outputs, next(iter(failures.values())).trial
        # Many draws are for a rare flip, which is not the cause if a change is far from rounding.
        is_far = any(_FAR < gap.excess < math.inf for gap in joints.values())
        found = self.noise.explaining(
            {theirs[name]: failure.gap for name, failure in failures.items()},
            {theirs[name]: failure.tolerance for name, failure in failures.items()},
            self.pair.for_reference(trial.feeds),
            wanted,
            self.pair.for_reference(dict.fromkeys(shaken)),
            2 if is_far else DRAWS,
        )
        noisy: dict[str, float | None] = {}
        for tensor, _ in self.pair.graph._outputs:
            if (name := tensor._name) in failures:
                share = failures[name].gap.share
                is_single = round(share * getattr(wanted[theirs[name]], "size", 0)) == 1
                if theirs[name] in found:
                    noisy[name] = found[theirs[name]].largest
                elif (share <= _FLIPS or is_single) and self.watch.only_rounds(tensor, joints):
                    noisy[name] = None
        return noisy

    def excuse_joints(self) -> None:
        """Have the watch forget the gaps that chance or rounding explains."""
        parted = self.watch.parted
        for trial in {id(trial): trial for trial, _ in parted.values()}.values():
            own = {both: gap for both, (at, gap) in parted.items() if at is trial}
            gaps = {a._name: gap for (a, _), gap in own.items() if constants.held(a) is None}
            excused = set(self.by_chance(trial.feeds, list(gaps)))
            # Rounding moves all values a little, or a few a lot.
            if gaps := {
                n: g for n, g in gaps.items() if g.share <= _FLIPS or g.excess < 10 * APART
            }:
                feeds = self.pair.for_reference(trial.feeds)
                wanted = self.expected.run(feeds, list(gaps))
                tolerances = dict.fromkeys(gaps, Tolerance(skips_undefined=True))
                excused.update(self.noise.explaining(gaps, tolerances, feeds, wanted))
            for both in own:
                if both[0]._name in excused:
                    del parted[both]
