"""An examination in which the runner runs the edited model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from graphedit.runtime.session import Session, runnable, session
from graphedit.verify.closeness import Tolerance, default_rtol
from graphedit.verify.elsewhere.runner import Runner, RunnerSession, runner_session
from graphedit.verify.examination import Examination
from graphedit.verify.trials import Referee, Trial

if TYPE_CHECKING:
    from graphedit.runtime.sampling import Sampler
    from graphedit.verify.pairing import Pair, Results


class RunnerExamination(Examination):
    """A call may cost a compile, so it tries only the everyday inputs, or else `trials`."""

    session: RunnerSession

    def __init__(
        self, pair: Pair, tolerance: Tolerance, runner: Runner, trials: Sequence[Trial] = ()
    ) -> None:
        super().__init__(pair, tolerance)
        self.runner, self._chosen = runner, trials
        # With more outputs, a runtime would fuse otherwise than in the user's model.
        self.watch.give_up()

    def _sessions(self, stack: ExitStack) -> tuple[Session, Session]:
        expected = stack.enter_context(session(self.pair.reference, may_fall_back=True))
        self.session = stack.enter_context(runner_session(self.runner, runnable(self.pair.graph)))
        return expected, self.session

    def _trials(self, referee: Referee) -> Iterator[tuple[Sampler, Trial, Results]]:
        if not self._chosen:
            for sampler in self.pair.samplers:
                for ran in referee.plain(sampler, self.pair.outputs.values()):
                    yield sampler, *ran
        for trial in self._chosen:
            if found := referee.first([trial]):
                yield self.pair.samplers[0], *found

    def _tolerance(self, trial: Trial, name: str) -> Tolerance:
        tolerance = super()._tolerance(trial, name)
        declared = next(t.dtype for t, _ in self.pair.graph._outputs if t._name == name)
        if name not in self.session.narrowed or declared is None:
            return tolerance
        wider = default_rtol(self.session.narrowed[name]) / default_rtol(declared)
        return replace(tolerance, slack=tolerance.slack * wider)
