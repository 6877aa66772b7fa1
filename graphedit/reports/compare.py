"""Two models side by side."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from graphedit.core.check import dump
from graphedit.core.ir import scopes, weight_counts
from graphedit.display import frames
from graphedit.display.card import Card, Shown, Table, Toned, brief, byte_count, plain
from graphedit.errors import RunError
from graphedit.reports.latency import Latency, measure
from graphedit.reports.plain_data import report
from graphedit.reports.stats import Stats, stats
from graphedit.runtime.sampling import Dims
from graphedit.runtime.session import session
from graphedit.verify.alignment import align
from graphedit.verify.closeness import Tolerance, worst
from graphedit.verify.doubts import Doubts
from graphedit.verify.examination import Examination, Output
from graphedit.verify.pairing import ManyFeeds, Pair, as_graph
from graphedit.verify.verify import randomness

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph, ModelLike

Verdict = Literal[
    "identical", "close", "noisy", "different", "random", "all NaN", "missing", "not run"
]
_GOOD: tuple[Verdict, ...] = ("identical", "close")


@dataclass(frozen=True)
class OutputError:
    """The largest and the mean absolute error of one output, over all inputs tried."""

    verdict: Verdict
    largest: float | None = None
    mean: float | None = None
    problem: str = ""


@dataclass
class _Runs:
    outputs: dict[str, OutputError]
    latency: tuple[Latency, Latency] | None = None
    timed_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """Two models side by side. `before` and `after` are their `Stats`.

    `ops` has the two counts of each operator whose count changed. `constants` has the names of
    those `"removed"`, `"added"` and `"reshaped"`. `latency` is `None` if they were not timed.
    `notes` says why the models could not be run, or what running them did not show.
    """

    before: Stats
    after: Stats
    ops: dict[str, tuple[int, int]]
    constants: dict[str, list[str]]
    outputs: dict[str, OutputError]
    latency: tuple[Latency, Latency] | None
    timed_shapes: dict[str, tuple[int, ...]]
    notes: list[str]

    @property
    def equal(self) -> bool:
        """Whether both models ran, and every output is within tolerance."""
        return bool(self.outputs) and all(e.verdict in _GOOD for e in self.outputs.values())

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain data. Sizes are in bytes, and times in seconds."""
        sides = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return report({"equal": self.equal, **vars(self), **sides})

    def to_dataframe(self) -> DataFrame:
        """A row for each output, with its error. Needs pandas."""
        rows = ((name, *vars(error).values()) for name, error in self.outputs.items())
        return frames.frame(["output", "verdict", "largest", "mean", "problem"], rows)

    def _totals(self) -> Table:
        old, new = self.before, self.after
        counts = {"nodes": (old.nodes, new.nodes), "parameters": (old.parameters, new.parameters)}
        for dtype in old.parameters_by_dtype | new.parameters_by_dtype:
            counts[f"  {dtype}"] = old.parameters_by_dtype[dtype], new.parameters_by_dtype[dtype]
        counts["constants"] = old.constants, new.constants
        rows = [("size", byte_count(old.size), byte_count(new.size), _ratio(old.size, new.size))]
        rows += [_count_row(name, *pair) for name, pair in counts.items()]
        if self.latency:
            first, second = self.latency
            is_noise = abs(first.median - second.median) <= (first.spread + second.spread) / 2
            change = "within noise" if is_noise else _ratio(first.median, second.median)
            rows.append(("latency", str(first), str(second), change))
        return Table(["", ">before", ">after", ">change"], rows)

    def _card(self) -> Card:
        names = self.before.name, self.after.name
        ops = [_count_row(op, *pair) for op, pair in self.ops.items()]
        moved = [
            (k, f"{len(v):,}", plain(v[0], 48) + ", …" * (len(v) > 1))
            for k, v in self.constants.items()
            if v
        ]
        errors = [
            (name, _error(e.largest), _error(e.mean), _toned(e.verdict))
            for name, e in self.outputs.items()
        ]
        shapes = brief(f"{name} {list(shape)}" for name, shape in self.timed_shapes.items())
        return Card(
            "Comparison",
            " → ".join(names) if names[0] != names[1] else "",
            [("timed on", shapes)] * bool(shapes) + [("note", note) for note in self.notes],
            [
                self._totals(),
                Table(["operator", ">before", ">after", ">change"], ops),
                Table(["constants", ">count", "names"], moved),
                Table(["output", ">largest error", ">mean error", "verdict"], errors),
            ],
        )


def _count_row(name: str, old: int, new: int) -> tuple[str, str, str, str]:
    return name, f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else ""


def _ratio(old: float, new: float) -> str:
    return f"{new / old - 1:+.1%}" if old and abs(new / old - 1) >= 5e-4 else ""


def _error(value: float | None) -> str:
    return "" if value is None else f"{value:.2g}"


def _toned(verdict: Verdict) -> Toned:
    return Toned(verdict, "good" if verdict in _GOOD else "bad")


def compare(
    graph: Graph,
    other: ModelLike,
    feeds: ManyFeeds = None,
    *,
    dims: Dims | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    runs: int = 20,
    warmup: int = 3,
) -> Comparison:
    """Size, nodes, parameters, operators, latency and output error, of this model and `other`.

    `feeds`, `dims` and the tolerances are those of `verify`, with this model as the reference.
    Latency is timed on the first feeds, with onnxruntime's optimizer off, over `runs` turns or ten
    seconds; `runs=0` skips it. Models that cannot run are still compared in all else.

    >>> edited = ge.example()
    >>> _ = edited.node("MatMul_3").to_conv()
    >>> found = ge.example().compare(edited)
    >>> found.equal, found.ops["Conv"]
    (True, (0, 1))
    """
    second = as_graph(graph, other)
    pair = Pair(dump.copy(second) if second is graph else second, graph, feeds, dims)
    before, after = stats(graph), stats(second)
    counts = {op: (before.ops[op], after.ops[op]) for op in before.ops | after.ops}
    changed = sorted(counts.items(), key=lambda item: -abs(item[1][0] - item[1][1]))
    result = _Runs({name: OutputError("not run") for name in pair.outputs})
    try:
        _run(pair, Tolerance(rtol, atol), (runs, warmup), result)
    except RunError as error:
        result.notes.append(str(error))
    result.outputs |= {name: OutputError("missing") for name in pair.unpaired}
    ops = {op: both for op, both in changed if both[0] != both[1]}
    return Comparison(before, after, ops, _constants(graph, pair.graph), **vars(result))


def _constants(old: Graph, new: Graph) -> dict[str, list[str]]:
    pairs = align(old, new).tensors
    ours, theirs = (weight_counts.weights(scopes.every_scope(graph)) for graph in (old, new))
    kept = {tensor: pairs[tensor] for tensor in ours if pairs.get(tensor) in theirs}
    return {
        "removed": [t.name for t in ours if t not in kept],
        "added": [t.name for t in theirs if pairs.back.get(t) not in kept],
        "reshaped": [t.name for t, twin in kept.items() if ours[t].dims != theirs[twin].dims],
    }


def _run(pair: Pair, tolerance: Tolerance, timing: tuple[int, int], result: _Runs) -> None:
    found = Examination(pair, tolerance)
    found.run(to_the_end=True)
    if found.crash:
        cause = found.crash[1]
        result.outputs = dict.fromkeys(found.outputs, OutputError("different", problem=cause))
        raise RunError(f"The second model fails where the first runs. {cause}")
    result.outputs = {name: _judged(output) for name, output in found.outputs.items()}
    verdicts = {error.verdict for error in result.outputs.values()}
    result.notes += [randomness(found)] * ("random" in verdicts)
    if verdicts.isdisjoint(("different", "random")):
        doubts = Doubts(found)
        for name, problem in (misranked := doubts.misranked()).items():
            result.outputs[name] = replace(
                result.outputs[name], verdict="different", problem=problem
            )
        result.notes += [] if misranked else doubts.messages()
    if timing[0] > 0 and not found.fallback_cause:
        feeds = found.tried[0].feeds
        with session(pair.reference) as expected, session(pair.graph) as actual:
            jobs = [partial(expected.run, pair.for_reference(feeds)), partial(actual.run, feeds)]
            first, second = measure(jobs, *timing)
        result.latency = first, second
        result.timed_shapes = {k: v.shape for k, v in feeds.items() if isinstance(v, np.ndarray)}


def _judged(output: Output) -> OutputError:
    found = worst(output.gaps)
    verdict: Verdict = "close" if found.largest else "identical" if found.conclusive else "all NaN"
    if output.failure:
        return OutputError("different", found.largest, found.mean, output.failure.gap.problem)
    if output.is_random or output.noisy:
        verdict = "random" if output.is_random else "noisy"
    return OutputError(verdict, found.largest, found.mean, found.problem)
