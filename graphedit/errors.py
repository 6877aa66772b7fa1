"""The errors and the warning that graphedit raises."""

from __future__ import annotations

import difflib
import sys
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphedit.targets.audit import Audit

_OWN = ("graphedit", "contextlib")


class GraphEditError(Exception):
    """The base of every error that graphedit raises."""


class LoadError(GraphEditError):
    """A model, or a weight that it keeps on disk, cannot be read."""


class SaveError(GraphEditError, OSError):
    """A model cannot be written. The path still holds a whole model if it held one."""


class NotFoundError(GraphEditError, LookupError):
    """Nothing has that name. The message suggests near names."""


class MissingKeyError(NotFoundError, KeyError):
    """From a report that is a mapping."""

    __str__ = Exception.__str__


class EditError(GraphEditError, ValueError):
    """An edit was refused, and nothing was changed."""


class UnknownNameError(NotFoundError, EditError):
    """An edit named something that the model does not have."""


class FitError(EditError):
    """A model cannot be fitted to a target. `audit` has what blocks it in the unchanged graph."""

    def __init__(self, message: str, audit: Audit | None = None) -> None:
        super().__init__(message)
        self.audit = audit


class CheckError(GraphEditError):
    """The model is not valid. `faults` holds one sentence for each fault."""

    def __init__(self, message: str, faults: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.faults = list(faults)


class RunError(GraphEditError):
    """onnxruntime cannot load the model, or cannot run it on these inputs."""


class VerificationError(GraphEditError):
    """Two models do not compute the same.

    `first_divergence` is the name of the earliest tensor that differs, or `None`.
    """

    def __init__(self, message: str, first_divergence: str | None = None) -> None:
        super().__init__(message)
        self.first_divergence = first_divergence


class VerificationWarning(UserWarning):
    """Part of a model, or all of it, could not be compared by running it."""


def warn(message: str, category: type[Warning] = VerificationWarning) -> None:
    """Give a warning at the user's own line, however deep the call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _OWN:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names and count the rest."""
    everything = list(names)
    shown = ", ".join(repr(name) for name in everything[:most]) or "none"
    return shown + (f" and {len(everything) - most} more" if len(everything) > most else "")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence, with a space in front, that offers the known names nearest to `name`."""
    wanted = str(name).lower()
    names = list(known)
    # difflib is slow, so in a large graph it sees only the names that share most trigrams.
    pieces = {wanted[i : i + 3] for i in range(min(len(wanted), 200))}
    if len(names) > 300:
        names.sort(key=lambda n: (-sum(piece in n.lower() for piece in pieces), len(n)))
    by_lower = {n.lower(): n for n in names[:300]}
    near = [by_lower[n] for n in difflib.get_close_matches(wanted, by_lower, 3)]
    near += islice((n for n in names if wanted in n.lower() and n not in near), 3 - len(near))
    if near:
        return f" Did you mean {' or '.join(map(repr, near))}?"
    return f" There is: {listing(names, 5)}." if names else ""
