"""How far a model's outputs have moved from those that it gave before its types changed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.errors import RunError
from graphedit.runtime.interpreter import Interpreter, Results, Watcher
from graphedit.runtime.sampling import Feeds
from graphedit.verify.closeness import relative_error, rounds
from graphedit.verify.pairing import in_types_of

if TYPE_CHECKING:
    from graphedit.verify.pairing import ManyFeeds

_SAMPLES = 2


class Error(NamedTuple):
    """The largest in any output, as a share of that output's largest value."""

    share: float = 0.0
    output: str = ""
    # Why the model did not run, if it did not.
    failure: str = ""

    def __str__(self) -> str:
        if self.failure:
            return f"the model does not run. {self.failure.rstrip('.')}"
        if math.isinf(self.share):
            return f"output {self.output!r} is not finite, or has another shape"
        return f"output {self.output!r} is off by {self.share:.2g} of its largest value"


class Judge:
    """Runs the model as it is now. `error` compares it with that, after edits."""

    def __init__(self, interpreter: Interpreter, feeds: ManyFeeds, watcher: Watcher) -> None:
        self.interpreter = interpreter
        self.runs: list[tuple[Feeds, Results]] = list(interpreter.runs(feeds, watcher, _SAMPLES))
        # Whether an output of integers, such as labels, is judged by the share of them that differ.
        self.counts_labels = True

    def error(self, enough: float = math.inf) -> Error:
        """It stops at one that is more than `enough`."""
        worst = Error()
        for feeds, expected in self.runs:
            try:
                actual = self.interpreter.run(in_types_of(self.interpreter.graph, feeds))
            except RunError as error:
                return Error(math.inf, failure=str(error))
            errors = (Error(self._share(actual[k], value), k) for k, value in expected.items())
            if (worst := max(worst, *errors, Error())).share > enough:
                break
        return worst

    def _share(self, actual: Any, expected: Any) -> float:
        share = relative_error(actual, expected)[0]
        are_labels = isinstance(expected, np.ndarray) and not rounds(expected.dtype)
        if self.counts_labels and are_labels and 0 < share < math.inf:
            return float(np.mean(actual != expected))
        return share
