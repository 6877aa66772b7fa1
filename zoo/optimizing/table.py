"""The tables of `optimize` and its peers: each outcome, the ratios, and the targets."""

from statistics import geometric_mean
from typing import NamedTuple

from zoo import catalog
from zoo.inputs import feeds, varied_feeds
from zoo.markdown import row, start
from zoo.optimizing.outcomes import Outcome, Subject, node_count
from zoo.optimizing.tools import OURS, PEERS

PEER_CHOICES = ("run", "cached", "skip")
_TIMED_SIZES = {"batch": 1, "length": 32, "past": 32}
# Two sessions of one model differ by this much.
_LATENCY_NOISE = 0.03


class Ratios(NamedTuple):
    """Nodes are ours over the best peer's; time and memory are the best peer's over ours."""

    nodes: float
    cpu: float
    memory: float


def ratios(ours, peers):
    """None unless our result is right, and some peer's."""
    right = [peer for peer in peers if not peer.fault]
    if ours.fault or not right:
        return None
    nodes, cpu, memory = (min(getattr(peer, key) for peer in right) for key in Ratios._fields)
    return Ratios(ours.nodes / nodes, cpu / ours.cpu, memory / ours.memory)


def optimizing(paths, peers="run"):
    paths = {name: path for name, path in paths.items() if name not in catalog.QUANTIZED}
    if not paths:
        return []
    start(
        "Optimizing",
        ["Model", "Tool", "Nodes", "CPU s", "Extra MB", "File MB", "Latency", "Result"],
    )
    ours, compared = {}, {}
    for name, path in paths.items():
        timed_feeds = feeds(name, full=True, **_TIMED_SIZES)
        subject = Subject(name, path, varied_feeds(name, full=True), timed_feeds)
        original = Outcome(nodes=node_count(path), size=path.stat().st_size)
        row([name, "Original", *_cells(original), ""])
        ours[name], others = _shown(OURS, subject.outcome(OURS)), []
        for tool in PEERS if peers != "skip" else ():
            others.append(_shown(tool, subject.peer_outcome(tool, reuse=peers == "cached")))
        if found := ratios(ours[name], others):
            compared[name] = found
    if compared:
        _against_the_best(compared)
    start("Targets of optimize", ["Figure", "Measured", "Target", "Met"])
    for *cells, is_met in targets(list(ours.values()), list(compared.values())):
        row([*cells, "Yes" if is_met else "No"])
    return [f"{name}: optimize: {found.fault}" for name, found in ours.items() if found.fault]


def _cells(outcome):
    megabytes = outcome.size and outcome.size / 1e6
    figures = outcome.nodes, outcome.cpu, outcome.memory, megabytes, outcome.latency
    forms = ",", ".2f", ",.1f", ",.2f", ".2f"
    return ["" if x is None else format(x, form) for x, form in zip(figures, forms, strict=True)]


def _shown(tool, outcome):
    row(["", tool, *_cells(outcome), outcome.fault or "Right"])
    return outcome


def _mean(many):
    return Ratios(*map(geometric_mean, zip(*many, strict=True)))


def _against_the_best(compared):
    start("Against the best peer in each column", ["Model", "Nodes", "Faster", "Less memory"])
    for name, found in (*compared.items(), ("Geometric mean", _mean(compared.values()))):
        row([name, f"{found.nodes - 1:+.1%}", f"{found.cpu:.1f}x", f"{found.memory:.1f}x"])


def targets(ours, compared):
    """For each: what it is about, the figure, the target, and whether that is met."""
    if compared:
        mean, more = _mean(compared), sum(found.nodes > 1 for found in compared)
        yield "Models with more nodes than the best peer's", str(more), "0", not more
        yield "Nodes, geometric mean", f"{mean.nodes - 1:+.1%}", "-15%", mean.nodes <= 0.85
        yield "Faster, geometric mean", f"{mean.cpu:.1f}x", "3x", mean.cpu >= 3
        yield "Less memory, geometric mean", f"{mean.memory:.1f}x", "10x", mean.memory >= 10
    if latencies := [outcome.latency for outcome in ours if not outcome.fault]:
        for label, figure in ("geometric mean", geometric_mean), ("worst", max):
            found, target = figure(latencies), f"1.00, within {_LATENCY_NOISE}"
            yield f"Latency, {label}", f"{found:.2f}", target, found <= 1 + _LATENCY_NOISE
