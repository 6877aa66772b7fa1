"""Fitting one model, and having a runtime judge the result."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import graphedit as ge
from tests.differential.judge import gap
from tests.support import session_of
from zoo.inputs import feeds


class Outcome(NamedTuple):
    """With a `fault` there is no `error`. Nor is there one where the model was only compiled."""

    fault: str = ""
    error: float | None = None


def fixed_feeds(name, *, full):
    """One sample, whose mask ends in padding."""
    found = feeds(name, full=full, batch=1, length=32 if full else 7, past=8)
    if "attention_mask" in found and name != "smollm":
        found["attention_mask"][:, -2:] = 0
    return found


def fitted(path, target, given, *, fixed=False):
    """With `fixed` any target gets the feeds' sizes. Silero's rate is pinned, to settle its If."""
    g = ge.load(path)
    if "sr" in given:
        g.tensor("sr").set_value(given["sr"])
    rest = {name: value for name, value in given.items() if name != "sr"}
    dims = {name: value.shape for name, value in rest.items()} if fixed else None
    return g.fit(target, rest, dims=dims, verify=False)


def judged(judge, g, given, expected):
    """With `None` for `expected`, it is only compiled."""
    with tempfile.TemporaryDirectory() as folder:
        g.save(path := Path(folder, "fitted.onnx"))
        verdict = judge(path, None if expected is None else given)
    if verdict.refusal:
        return Outcome(f"Refused: {verdict.refusal[-200:]}")
    if verdict.left:
        return Outcome(f"Left to the CPU: {' '.join(sorted(set(verdict.left)))}")
    if expected is None:
        return Outcome()
    return Outcome(error=gap(list(map(_like, verdict.outputs, expected)), expected))


def at_opset_11(path, many_feeds):
    """Its sizes stay free. onnx's checker and onnxruntime judge."""
    with ge.load(path) as g:
        model = g.fit(ge.Target("older", opset=11), verify=False).to_model()
    onnx.checker.check_model(model, full_check=True)
    if max(each.version for each in model.opset_import if not each.domain) > 11:
        return Outcome("Its opset is higher")
    before, after = session_of(path), session_of(model)
    return Outcome(error=max(gap(after.run(None, f), before.run(None, f)) for f in many_feeds))


def _like(actual, expected):
    """OpenCV's Python side has no arrays of rank 0, and gives some integers another width."""
    actual = np.asarray(actual)
    if expected.ndim == 0 and actual.size == 1:
        actual = actual.reshape(())
    return actual.astype(expected.dtype)
