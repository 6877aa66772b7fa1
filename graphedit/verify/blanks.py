"""Outputs on which any two models might agree: empty ones, and those that never change."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphedit.verify.closeness import rounds

# A few classes or flags may well be the same by chance.
_ENOUGH_DISCRETE = 16


class Variety:
    """What one output of the reference has held, over all runs."""

    def __init__(self) -> None:
        self._count, self._varies = 0, False
        self._first: Any = None

    def see(self, result: Any) -> None:
        if isinstance(result, list):
            for item in result:
                self.see(item)
        elif not isinstance(result, np.ndarray):
            self._count, self._varies = self._count + 1, True
        elif result.size and not self._varies:
            self._first = result.reshape(-1)[:1].copy() if self._first is None else self._first
            self._count += result.size
            self._varies = not bool(np.all(result == self._first[0]))

    @property
    def is_empty(self) -> bool:
        return not self._count

    @property
    def is_discrete(self) -> bool:
        return self._first is not None and not rounds(self._first.dtype)

    @property
    def constant(self) -> str:
        """In words, the one value that it has had throughout, if that is no accident."""
        if self._varies or self._first is None:
            return ""
        (value,) = self._first.tolist()
        enough = _ENOUGH_DISCRETE if self.is_discrete else 1 if value == 0 else 2
        return "" if self._count < enough else "zero" if value == 0 else f"{value!r:.20}"
