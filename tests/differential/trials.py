"""Putting one model through one edit, and the verdict on that."""

import random
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import graphedit as ge
from tests.differential import models
from tests.differential.edits import EDITS, NothingToEditError, Trial
from tests.differential.families import Member
from tests.differential.judge import Original, UnjudgedError, WrongError
from tests.support import data

# Only "changed" is a success: the edit made another model, and that was found right.
KINDS = ("changed", "unchanged", "refused", "unjudged", "fault")


class Verdict(NamedTuple):
    source: object
    edit: str
    kind: str
    reason: str = ""

    def __str__(self):
        where = f"--first {self.source} --graphs 1" if isinstance(self.source, int) else self.source
        return f"{where} --only {self.edit}: {' '.join(self.reason.split()):.400}"


def subject_of(source):
    return source.subject() if isinstance(source, Member) else models.random_subject(source)


def original_of(source):
    """For a seed, a family's member or a path. Raises `UnjudgedError` for a random graph that came out invalid."""
    if isinstance(source, Path):
        return Original(models.stored_subject(source))
    original = Original(subject_of(source))
    if not (original.is_valid and original.runs):
        raise UnjudgedError("The original is invalid, or does not run")
    return original


def _require_undone(graph, original):
    edited, steps = data(graph), len(graph.history)
    for _ in range(steps):
        graph.undo()
    if data(graph) != original.as_loaded:
        raise WrongError("undo() does not bring the original back")
    for _ in range(steps):
        graph.redo()
    if data(graph) != edited:
        raise WrongError("redo() does not bring the edit back")


def _attempt(trial, edit):
    original, loaded = trial.original, trial.graph
    try:
        edit(trial)
    except NothingToEditError:
        return "unchanged", ""
    except ge.GraphEditError as error:
        _require_undone(loaded, original)
        return "refused", str(error)
    if trial.graph is loaded and data(loaded) == original.as_loaded:
        return "unchanged", ""
    is_thorough = trial.rng.random() < 0.25 or not original.runs  # That doubles the cost.
    if is_thorough:
        _require_undone(loaded, original)
    original.judge(trial.graph, trial.runs, is_part=trial.is_part)
    if is_thorough and original.is_valid:
        trial.graph.check()
    if trial.checks_sizes:
        original.judge_sizes(trial.graph, trial.runs)
    return "changed", ""


def verdict_on(source, original, name):
    label = source.name if isinstance(source, Path) else source
    try:
        with warnings.catch_warnings(action="ignore", category=ge.VerificationWarning):
            outcome = _attempt(Trial(original, random.Random(f"{label} {name}")), EDITS[name])
    except UnjudgedError as error:
        outcome = "unjudged", str(error)
    except WrongError as error:
        outcome = "fault", str(error)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        outcome = "fault", f"{error!r:.300} at {Path(place.filename).name}:{place.lineno}"
    return Verdict(source, name, *outcome)
