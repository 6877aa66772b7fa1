"""Running two models on every trial, and telling an edit's gaps from chance and from rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import constants, order
from graphedit.errors import RunError
from graphedit.runtime.sampling import Feeds, Sampler
from graphedit.runtime.session import Session, session
from graphedit.verify import bounds
from graphedit.verify.aimed_sizes import SizeAims
from graphedit.verify.aimed_values import ValueAims
from graphedit.verify.blanks import Variety
from graphedit.verify.closeness import Deviation, Tolerance, deviation
from graphedit.verify.delta import Both, Delta, source
from graphedit.verify.noise import DRAWS, Noise
from graphedit.verify.trials import Referee, Sort, Trial
from graphedit.verify.watch import APART, Watch

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.verify.pairing import Pair, Results

# At extreme magnitudes, the default tolerances are this many times wider.
_EXTREME_SLACK = 10.0
# Of an output's values, at most this share can be put down to roundings that fell the other way.
_FLIPS = 0.05
_FAR = 1e3
# onnxruntime shares buffers by the declared sizes, and more outputs make it share other ones.
_BAD_PLAN = "re-use buffer"


class Failure(NamedTuple):
    trial: Trial
    gap: Deviation
    tolerance: Tolerance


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
        self.random = [node for node in order.nodes(pair.reference) if constants.is_random(node)]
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
            self.crash, self.tried, self.outputs = (
                None,
                [],
                {name: Output() for name in self.outputs},
            )
            self.watch.give_up()
            self._run(to_the_end)

    def _run(self, to_the_end: bool) -> None:
        with ExitStack() as stack:
            expected, actual = self._sessions(stack)
            self.fallback_cause = actual.fallback_cause or expected.fallback_cause
            noise = Noise(self.delta.flows[0], self.watch.names(0), stack)
            referee = Referee(lambda feeds: expected.run(self.pair.for_reference(feeds)))
            for sampler, trial, wanted in self._trials(referee):
                try:
                    got = actual.run(trial.feeds)
                except RunError as error:
                    self.crash = trial, str(error)
                    return
                self.tried.append(trial)
                self._judge(sampler, trial, wanted, got, expected, noise)
                if not to_the_end and any(o.failure or o.is_random for o in self.outputs.values()):
                    return
            if not any(output.failure or output.noisy for output in self.outputs.values()):
                self._excuse_joints(expected, noise)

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
            yield from ((sampler, *ran) for ran in filter(None, map(referee.first, choices)))

    def _tolerance(self, trial: Trial, output: Output) -> Tolerance:
        if trial.sort is Sort.PLAIN:
            return self.tolerance
        # An output that happens to be small here still carries the errors of larger terms.
        floor = max((gap.scale for gap in output.gaps[:1]), default=0.0)
        loose = replace(self.tolerance, floor=floor, skips_undefined=not self.tolerance.exact)
        if trial.sort is Sort.MASKED:
            return Tolerance(0, float("inf"), skips_undefined=True)
        return (
            replace(loose, slack=_EXTREME_SLACK, quantile=0.9)
            if trial.sort is Sort.EXTREME
            else loose
        )

    def _judge(
        self,
        sampler: Sampler,
        trial: Trial,
        wanted: Results,
        got: Results,
        expected: Session,
        noise: Noise,
    ) -> None:
        is_everyday = trial.sort in (Sort.PLAIN, Sort.AIMED)
        joints = self.watch.gaps(wanted, got) if is_everyday else None
        self.watch.note(trial, joints or {})
        failures: dict[str, Failure] = {}
        for ours, theirs in self.pair.outputs.items():
            output = self.outputs[ours]
            tolerance = self._tolerance(trial, output)
            gap = deviation(got[ours], wanted[theirs], tolerance)
            if is_everyday:
                output.variety.see(wanted[theirs])
            if gap.problem and not (output.failure or output.is_random):
                failures[ours] = Failure(trial, gap, tolerance)
            elif is_everyday:
                output.gaps.append(gap)
        if not failures:
            return
        by_chance = self._by_chance(expected, trial.feeds, [self.pair.outputs[n] for n in failures])
        certain = {n: f for n, f in failures.items() if self.pair.outputs[n] not in by_chance}
        noisy = (
            {}
            if self.tolerance.is_users
            else self._noisy(
                sampler, certain, wanted, joints or self.watch.gaps(wanted, got), noise
            )
        )
        for name, failure in failures.items():
            output, is_plain = self.outputs[name], trial.sort is Sort.PLAIN
            if name not in certain:
                output.is_random = is_plain
            elif name in noisy:
                if is_plain and failure.gap.excess > (
                    output.noisy[0].excess if output.noisy else 0
                ):
                    output.noisy = failure.gap, noisy[name]
            elif self.tolerance.is_users and not (is_everyday or self.tolerance.exact):
                output.strained = output.strained or failure
            else:
                output.failure = failure
            if is_plain or output.failure:
                output.gaps.append(failure.gap)

    def _by_chance(self, expected: Session, feeds: Feeds, names: list[str]) -> list[str]:
        """Those of the reference's results that differ from run to run."""
        if not self.random:
            return []
        first, *others = (expected.run(self.pair.for_reference(feeds), names) for _ in range(3))
        return [
            n
            for n in names
            if any(deviation(first[n], run[n], Tolerance()).problem for run in others)
        ]

    def _noisy(
        self,
        sampler: Sampler,
        failures: dict[str, Failure],
        wanted: Results,
        joints: dict[Both, Deviation],
        noise: Noise,
    ) -> dict[str, float | None]:
        """The outputs whose gap rounding explains, with how far it moves the reference's."""
        if not failures:
            return {}
        theirs, trial = self.pair.outputs, next(iter(failures.values())).trial
        shaken = (
            self.pair.for_reference(dict.fromkeys(sampler.sampled))
            if trial.sort is Sort.PLAIN
            else ()
        )
        found = noise.explaining(
            {theirs[name]: failure.gap for name, failure in failures.items()},
            {theirs[name]: failure.tolerance for name, failure in failures.items()},
            self.pair.for_reference(trial.feeds),
            wanted,
            shaken,
            # Many draws are for a rare flip. Where a change is far from rounding, that is no hope.
            2 if any(_FAR < gap.excess < math.inf for gap in joints.values()) else DRAWS,
        )
        noisy: dict[str, float | None] = {}
        for tensor, _ in self.pair.graph._outputs:
            if (name := tensor._name) in failures:
                flips = failures[name].gap.share * getattr(wanted[theirs[name]], "size", 0)
                are_few = failures[name].gap.share <= _FLIPS or 0 < flips < 1.5
                if theirs[name] in found:
                    noisy[name] = found[theirs[name]].largest
                elif are_few and self.watch.only_rounds(tensor, joints):
                    noisy[name] = None
        return noisy

    def _excuse_joints(self, expected: Session, noise: Noise) -> None:
        """Forget the gaps inside the models that chance or rounding explains."""
        for trial in {id(trial): trial for trial, _ in self.watch.parted.values()}.values():
            own = {both: gap for both, (at, gap) in self.watch.parted.items() if at is trial}
            gaps = {a._name: gap for (a, _), gap in own.items() if constants.held(a) is None}
            excused = set(self._by_chance(expected, trial.feeds, list(gaps))) if gaps else set()
            # Rounding moves all values a little, or a few a lot.
            gaps = {n: g for n, g in gaps.items() if g.share <= _FLIPS or g.excess < 10 * APART}
            if gaps:
                feeds = self.pair.for_reference(trial.feeds)
                tolerances = dict.fromkeys(gaps, Tolerance(skips_undefined=True))
                excused.update(
                    noise.explaining(gaps, tolerances, feeds, expected.run(feeds, list(gaps)))
                )
            for both in own:
                if both[0]._name in excused:
                    del self.watch.parted[both]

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
