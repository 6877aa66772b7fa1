"""The values that a model's tensors take when it runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from graphedit.display import frames, words
from graphedit.display.card import Card, Lookup, Table, Toned, brief, count
from graphedit.reports.plain_data import report
from graphedit.runtime.ranges import Range, ranges
from graphedit.runtime.sampling import Feeds

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph


@dataclass(frozen=True)
class Activation:
    """`min`, `max`, `mean` and `std` are of the `count` finite values, and NaN if there are none.

    `nan` and `inf` count the others.
    """

    min: float
    max: float
    mean: float
    std: float
    nan: int
    inf: int
    count: int


def _activation(seen: Range) -> Activation:
    figures = (seen.min, seen.max, seen.mean, seen.std) if seen.count else (math.nan,) * 4
    return Activation(*figures, seen.nan, seen.inf, seen.count)


class Activations(Lookup[Activation]):
    """An `Activation` for each tensor or its name, in the order of the run.

    It prints those with NaN or infinities first, and then the widest.
    """

    _sampled: Sequence[str] = ()

    def _card(self) -> Card:
        def urgency(name: str) -> tuple[bool, bool, float]:
            seen = self[name]
            is_odd = bool(seen.nan or seen.inf)
            width = max(-seen.min, seen.max) if seen.count and not is_odd else 0
            return not seen.nan, not is_odd, -width

        def row(name: str) -> tuple[object, ...]:
            seen = self[name]
            figures = (f"{figure:.4g}" for figure in (seen.min, seen.max, seen.mean, seen.std))
            odd = (Toned(f"{n:,}", "bad") if n else "" for n in (seen.nan, seen.inf))
            return name, *figures, *odd

        headings = ["tensor", ">min", ">max", ">mean", ">std", ">NaN", ">inf"]
        about = [("sampled inputs", brief(self._sampled, 3))] * bool(self._sampled)
        about += [("first NaN", name) for name, seen in self.items() if seen.nan][:1]
        table = Table(headings, map(row, sorted(self, key=urgency)), len(self))
        return Card("Activations", count(len(self), "tensor"), about, [table])

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data, by name under `tensors`."""
        return report({"sampled": self._sampled, "tensors": dict(self)})

    def to_dataframe(self) -> DataFrame:
        """A row for each tensor. Needs pandas."""
        rows = ((name, *vars(seen).values()) for name, seen in self.items())
        return frames.frame(["tensor", *(field.name for field in fields(Activation))], rows)


def activations(graph: Graph, feeds: Feeds | Sequence[Feeds] | None = None) -> Activations:
    """The range of each input and computed tensor, over all feeds. Inputs left out are sampled.

    The model runs a node at a time, so memory holds only the tensors that are still needed. Those
    in the bodies of If, Loop and Scan are measured too, if the body ran.

    >>> seen = ge.example().activations()["Relu_0_output"]
    >>> seen.min, seen.nan
    (0.0, 0)
    """
    measured = ranges(graph, feeds)
    # Bodies may use one name twice.
    tensors = sorted(measured, key=lambda tensor: tensor.graph is not graph)
    names = dict(zip(tensors, words.told_apart(t.name for t in tensors), strict=True))
    found = Activations({names[t]: _activation(s) for t, s in measured.items()}, names, "tensor")
    many = feeds if isinstance(feeds, Sequence) else [feeds]
    inputs = graph.inputs.names
    found._sampled = [n for n in inputs if any(n not in (fed or {}) for fed in many or [None])]
    return found
