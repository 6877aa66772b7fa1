"""Running two models on every trial, and keeping what that shows of each output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from graphedit.errors import RunError
from graphedit.runtime.sampling import Sampler
from graphedit.runtime.session import Session, session
from graphedit.verify import bounds
from graphedit.verify.aimed_sizes import SizeAims
from graphedit.verify.aimed_values import ValueAims
from graphedit.verify.blanks import Variety
from graphedit.verify.closeness import Deviation, Tolerance, deviation
from graphedit.verify.delta import Both, Delta, source
from graphedit.verify.excuses import Excuses, Failure
from graphedit.verify.noise import Noise
from graphedit.verify.trials import Referee, Sort, Trial
from graphedit.verify.watch import Watch

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.verify.pairing import Pair, Results

# At extreme magnitudes, the default tolerances are this many times wider.
_EXTREME_SLACK = 10.0
# onnxruntime shares buffers by the declared sizes, and more outputs make it share other ones.
_BAD_PLAN = "re-use buffer"


@dataclass
class Output:
    """What the trials have shown of one output."""

    # On everyday and aimed values. Errors at extreme magnitudes would drown those.
    gaps: list[Deviation] = field(default_factory=list)
    variety: Variety = field(default_factory=Variety)
    failure: Failure | None = None
    # Whether the reference disagrees with itself.
    is_random: bool = False
    # A gap that the reference's rounding explains, and how far that moves the output, if known.
    noisy: tuple[Deviation, float | None] | None = None
    # A gap at an extreme magnitude, where the user's tolerance cannot have been meant to hold.
    strained: Failure | None = None


class Examination:
    """`run` fills `outputs`, by the edited model's names, and the fields after it."""

    def __init__(self, pair: Pair, tolerance: Tolerance) -> None:
        self.pair, self.tolerance = pair, tolerance
        self.delta = Delta(pair)
        self.watch = Watch(pair, self.delta)
        self.outputs = {name: Output() for name in pair.outputs}
        self.tried: list[Trial] = []
        # A trial that the reference runs and the edited model does not, and why.
        self.crash: tuple[Trial, str] | None = None
        # Why onnxruntime could not run a model, where `onnx.reference` has.
        self.fallback_cause = ""
        self.lengths_out_of_reach: list[int] = []

    def run(self, *, to_the_end: bool = False) -> None:
        self._run(to_the_end)
        if self.crash and self.watch.excess and _BAD_PLAN in self.crash[1]:
            self.crash, self.tried = None, []
            self.outputs = {name: Output() for name in self.outputs}
            self.watch.give_up()
            self._run(to_the_end)

    def _run(self, to_the_end: bool) -> None:
        with ExitStack() as stack:
            expected, actual = self._sessions(stack)
            self.fallback_cause = actual.fallback_cause or expected.fallback_cause
            noise = Noise(self.delta.flows[0], self.watch.names(0), stack)
            excuses = Excuses(self.pair, self.watch, expected, noise)
            referee = Referee(lambda feeds: expected.run(self.pair.for_reference(feeds)))
            for sampler, trial, wanted in self._trials(referee):
                try:
                    got = actual.run(trial.feeds)
                except RunError as error:
                    self.crash = trial, str(error)
                    return
                self.tried.append(trial)
                self._judge(sampler, trial, wanted, got, excuses)
                if not to_the_end and any(o.failure or o.is_random for o in self.outputs.values()):
                    return
            if not any(output.failure or output.noisy for output in self.outputs.values()):
                excuses.excuse_joints()

    def _sessions(self, stack: ExitStack) -> tuple[Session, Session]:
        def opened(graph: Graph, side: int) -> Session:
            return stack.enter_context(session(graph, self.watch.names(side), may_fall_back=True))

        if self.watch.excess:
            try:
                return opened(self.pair.reference, 0), opened(self.pair.graph, 1)
            except RunError:  # If it was not for the added outputs, this says so again.
                stack.close()
                self.watch.give_up()
        return opened(self.pair.reference, 0), opened(self.pair.graph, 1)

    def _trials(self, referee: Referee) -> Iterator[tuple[Sampler, Trial, Results]]:
        firsts: dict[Sampler, Trial] = {}
        for sampler in self.pair.samplers:
            for trial, wanted in referee.plain(sampler, self.pair.outputs.values()):
                firsts.setdefault(sampler, trial)
                yield sampler, trial, wanted
        if self.delta.is_empty:
            return
        found = bounds.of_change(self.delta)
        for sampler, first in firsts.items():
            plan = first.plan
            assert plan is not None
            sizes = SizeAims(self.pair, self.delta, sampler, plan)
            for trial, wanted in filter(None, map(referee.first, sizes.choices(found))):
                plan = sizes.roomier(plan, trial.plan or plan)
                yield sampler, trial, wanted
            self.lengths_out_of_reach += sizes.out_of_reach
            values = ValueAims(self.pair, self.delta, sampler, plan)
            choices = values.choices(found, is_cheap=sizes.is_cheap)
            if self.pair.changes_floats:  # The narrower type is not meant to hold as much.
                choices = ((t for t in each if t.sort is not Sort.EXTREME) for each in choices)
            yield from ((sampler, *ran) for ran in filter(None, map(referee.first, choices)))

    def _tolerance(self, trial: Trial, name: str) -> Tolerance:
        if trial.sort is Sort.PLAIN or self.tolerance.exact:
            return self.tolerance
        if trial.sort is Sort.MASKED:
            return Tolerance(0, math.inf, skips_undefined=True)
        # An output that happens to be small here still carries the errors of larger terms.
        gaps = self.outputs[name].gaps
        floor = gaps[0].scale if gaps else 0.0
        aimed = replace(self.tolerance, floor=floor, skips_undefined=True)
        is_extreme = trial.sort is Sort.EXTREME
        return replace(aimed, slack=_EXTREME_SLACK, quantile=0.9) if is_extreme else aimed

    def _judge(
        self, sampler: Sampler, trial: Trial, wanted: Results, got: Results, excuses: Excuses
    ) -> None:
        is_plain, is_everyday = trial.sort is Sort.PLAIN, trial.sort in (Sort.PLAIN, Sort.AIMED)
        joints = self.watch.gaps(wanted, got) if is_everyday else {}
        self.watch.note(trial, joints)
        failures = self._failures(trial, wanted, got, is_everyday=is_everyday)
        by_chance = excuses.by_chance(trial.feeds, [self.pair.outputs[name] for name in failures])
        certain = {n: f for n, f in failures.items() if self.pair.outputs[n] not in by_chance}
        noisy: dict[str, float | None] = {}
        if certain and not (self.tolerance.exact or (self.tolerance.is_users and is_plain)):
            joints = joints or self.watch.gaps(wanted, got)
            # Aimed values lie where they do on purpose.
            noisy = excuses.by_rounding(certain, wanted, joints, sampler.sampled * is_plain)
        for name, failure in failures.items():
            output = self.outputs[name]
            if name not in certain:
                output.is_random = is_plain
            elif name in noisy:
                output.noisy = output.noisy or ((failure.gap, noisy[name]) if is_plain else None)
            elif self.tolerance.is_users and not (is_everyday or self.tolerance.exact):
                output.strained = output.strained or failure
            else:
                output.failure = failure
            if is_plain or output.failure:
                output.gaps.append(failure.gap)

    def _failures(
        self, trial: Trial, wanted: Results, got: Results, *, is_everyday: bool
    ) -> dict[str, Failure]:
        """Of the outputs that have no verdict yet. The others' gaps are noted."""
        failures = {}
        for ours, theirs in self.pair.outputs.items():
            output = self.outputs[ours]
            tolerance = self._tolerance(trial, ours)
            gap = deviation(got[ours], wanted[theirs], tolerance)
            if is_everyday:
                output.variety.see(wanted[theirs])
            if gap.problem and not (output.failure or output.is_random):
                failures[ours] = Failure(trial, gap, tolerance)
            elif is_everyday:
                output.gaps.append(gap)
        return failures

    @property
    def excess_at_outputs(self) -> dict[Both, float]:
        """The largest gap at each, as a multiple of the tolerance."""
        theirs = {port.tensor._name: port.tensor for port in self.pair.reference._outputs}
        return {
            (source(theirs[self.pair.outputs[tensor._name]]), source(tensor)): max(
                (gap.excess for gap in self.outputs[tensor._name].gaps), default=0.0
            )
            for tensor, _ in self.pair.graph._outputs
            if tensor._name in self.outputs
        }
