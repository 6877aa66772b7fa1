"""Saying whether the edit or the runner's runtime is wrong, and at which node."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import scopes
from graphedit.errors import GraphEditError, RunError, VerificationError, listing
from graphedit.verify.closeness import default_rtol, deviation
from graphedit.verify.elsewhere.probes import Prober
from graphedit.verify.elsewhere.runner import BadAnswerError
from graphedit.verify.elsewhere.search import Search, first_refused

if TYPE_CHECKING:
    from graphedit.runtime.sampling import Feeds
    from graphedit.tensor import Tensor
    from graphedit.verify.elsewhere.examination import RunnerExamination
    from graphedit.verify.excuses import Failure

_FLOAT = default_rtol(np.dtype(np.float32))
_HALF = default_rtol(np.dtype(np.float16))


def _prober(found: RunnerExamination, feeds: Feeds, names: list[str]) -> Prober:
    outputs = dict.fromkeys(t for t, _ in found.pair.graph._outputs if t._name in names)
    return Prober(found.pair, found.delta, found.runner, feeds, list(outputs))


def _maker(tensor: Tensor) -> str:
    return scopes.label(tensor._producer) if tensor._producer else "an input"


def crash(found: RunnerExamination, message: str) -> GraphEditError:
    """For a runner that gave no outputs for the whole model."""
    assert found.crash and found.session.error
    if isinstance(found.session.error, BadAnswerError):
        return RunError(str(found.session.error))
    tensor = None
    # A runner that took the model once has nothing against its nodes.
    if not found.tried:
        try:
            tensor = first_refused(_prober(found, found.crash[0].feeds, list(found.outputs)))
        except RunError:
            tensor = None
    if tensor is not None:
        message += f" It runs the model up to {_maker(tensor)}, and raises once that is in it."
    error = VerificationError(message, tensor._name if tensor else None)
    error.__cause__ = found.session.error.__cause__
    return error


def is_the_edits(found: RunnerExamination, failed: dict[str, Failure]) -> bool:
    """Whether the outputs are wrong in onnxruntime too."""
    trial, _, tolerance = next(iter(failed.values()))
    prober = _prober(found, trial.feeds, list(failed))
    if found.delta.is_empty or not prober.runs_here:
        return False
    theirs = {t._name: t for t, _ in found.pair.reference._outputs}
    wanted = prober.of_reference({t: theirs[found.pair.outputs[t._name]] for t in prober.outputs})
    got = prober.expected(prober.outputs)
    return any(deviation(got[t], wanted[t], tolerance).problem for t in prober.outputs)


def _share(failure: Failure, dtype: np.dtype[np.generic] | None) -> float:
    """The tolerance, for tensors of any magnitude: an `atol` is meant for the output's."""
    _, gap, tolerance = failure
    if tolerance.exact:
        return 0.0
    if not tolerance.is_users:
        return (default_rtol(dtype or np.dtype(np.float32)) or _FLOAT) * tolerance.slack
    return max(tolerance.rtol or 0.0, (tolerance.atol or 0.0) / (gap.scale or 1.0))


def runtime_fault(
    found: RunnerExamination, failed: dict[str, Failure], message: str
) -> VerificationError:
    name, failure = next(iter(failed.items()))
    prober = _prober(found, failure.trial.feeds, list(failed))
    got = {tensor: found.session.last_results[tensor._name] for tensor in prober.outputs}
    dtype = next(tensor.dtype for tensor in prober.outputs if tensor._name == name)
    try:
        search = Search(prober, got, _share(failure, dtype))
        finding = search.run()
    except RunError:
        finding = None
    advice = ""
    if not failure.tolerance.is_users and failure.gap.excess <= 3 * _HALF / _FLOAT:
        advice = " If the runtime computes in half precision, pass rtol=1e-2 and an atol."
    if finding is None:
        return VerificationError(message + advice)
    tensor, gap, is_at_fault, unseen = finding
    if unseen and search.gaps.keys() <= set(prober.outputs):
        return VerificationError(
            f"{message} To find the first wrong node, the runner must run whichever file it is "
            f"handed, and give all of that file's outputs.{advice}"
        )
    problem = gap.problem or f"differs by up to {gap.largest:.3g}"
    if is_at_fault:
        message += f" The runner first goes wrong at {_maker(tensor)}: {tensor._name!r} {problem}."
    else:
        message += (
            " No node is wrong for the inputs that it gets, but roundings add up. They first pass "
            f"the tolerance at {_maker(tensor)}: {tensor._name!r} {problem}."
        )
    if unseen:
        names = listing(t._name for t in unseen)
        message += f" The fault may lie earlier: the runner did not give {names}."
    elif search.vanished:
        message += (
            " The gap goes away once the tensors before it are outputs too, so the runtime may "
            "fuse that node with earlier ones wrongly."
        )
    return VerificationError(message + advice, tensor._name)
