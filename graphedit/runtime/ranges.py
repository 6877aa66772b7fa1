"""The range of every tensor while a model runs, measured in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.runtime.interpreter import Interpreter, Watcher
from graphedit.runtime.sampling import Feeds

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor

_PIECE = 1 << 17


@dataclass
class Range:
    """Of all values that a tensor has had. `nan` and `inf` count those that the rest leaves out."""

    count: int = 0
    min: float = math.inf
    max: float = -math.inf
    mean: float = 0.0
    nan: int = 0
    inf: int = 0
    # The least magnitude other than 0.
    smallest: float = math.inf
    is_whole: bool = True
    # The most elements that it had at one time.
    size: int = 0
    _squares: float = 0.0

    @property
    def std(self) -> float:
        return math.sqrt(self._squares / self.count) if self.count else 0.0

    @property
    def peak(self) -> float:
        """The largest finite magnitude."""
        return max(self.max, -self.min, 0.0)

    def add(self, value: Any) -> None:
        """An array, or a list of them. What holds no real numbers is passed over."""
        if isinstance(value, list):
            for item in value:
                self.add(item)
        elif isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc":
            flat, self.size = value.reshape(-1), max(self.size, value.size)
            with np.errstate(all="ignore"):
                for start in range(0, flat.size, _PIECE):
                    self._add_piece(flat[start : start + _PIECE].astype(np.float64))

    def _add_piece(self, piece: Any) -> None:
        if not (finite := np.isfinite(piece)).all():
            self.nan += int(np.isnan(piece).sum())
            self.inf += int(np.isinf(piece).sum())
            if not (piece := piece[finite]).size:
                return
        self.min, self.max = min(self.min, float(piece.min())), max(self.max, float(piece.max()))
        self.smallest = float(np.abs(piece).min(where=piece != 0, initial=self.smallest))
        self.is_whole = self.is_whole and bool((np.rint(piece) == piece).all())
        mean, total = float(piece.mean()), self.count + piece.size
        shift, deviations = mean - self.mean, piece - mean
        self._squares += float(deviations @ deviations)
        self._squares += shift * (shift * self.count * piece.size / total)
        self.count, self.mean = total, self.mean + shift * (piece.size / total)


class RangeWatcher(Watcher):
    def __init__(self) -> None:
        self.ranges: dict[Tensor, Range] = {}

    def see(self, tensor: Tensor, value: Any) -> None:
        self.ranges.setdefault(tensor, Range()).add(value)

    def forget(self) -> None:
        self.ranges.clear()


def ranges(graph: Graph, feeds: Feeds | Sequence[Feeds] | None = None) -> dict[Tensor, Range]:
    """Of each input and computed tensor, in order, over all feeds. Inputs left out are sampled.

    Those in the bodies of If, Loop and Scan are among them, if the body ran.
    """
    watcher = RangeWatcher()
    with Interpreter(graph) as interpreter:
        for _ in interpreter.runs(feeds, watcher):
            pass
    return watcher.ranges
