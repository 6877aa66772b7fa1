"""Colouring nodes by a measure: their cost, their weights, their activations or an audit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import order, scopes, weight_counts
from graphedit.display.card import amount, brief, byte_count, count, plain
from graphedit.errors import EditError, GraphEditError, NotFoundError
from graphedit.explore.keys import Keys
from graphedit.storage import arrays
from graphedit.targets.files import preset_names
from graphedit.targets.target import Target, TargetLike, as_target

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.reports.activations import Activation
    from graphedit.verify.pairing import ManyFeeds

Dims = Mapping[Any, Any] | None
_TITLES = {
    "kind": "Operator kind",
    "cost": "Multiply-adds",
    "weights": "Weight size",
    "activations": "Activation range",
}


@dataclass
class _Measure:
    summary: str
    # With a unit, the values of a group's nodes add up. Without, the largest counts.
    unit: str = ""
    values: dict[Node, float] = field(default_factory=dict)
    notes: dict[Node, str] = field(default_factory=dict)
    # For each node that stands out, a few words and then sentences. `fault` says it of several.
    faults: dict[Node, list[str]] = field(default_factory=dict)
    fault: str = ""
    remarks: list[str] = field(default_factory=list)


def _cost(graph: Graph, dims: Dims) -> _Measure:
    found = graph.cost(dims)
    # The report's totals would warn of what the legend says here.
    macs = {node: float(n) for node in order.walk(graph) if (n := found.by_node[node].macs)}
    sizes = brief((f"{name}={size}" for name, size in found.assumed.items()), 3)
    summary = "at least " * bool(found.unknown) + f"{amount(found._whole.macs)} multiply-adds"
    remarks = [f"Left out at {name}: {why}." for name, why in list(found.unknown.items())[:20]]
    return _Measure(summary + f" at {sizes}" * bool(sizes), "MACs", macs, remarks=remarks)


def _weights(graph: Graph) -> _Measure:
    """A shared weight counts at its first reader, so that the parts add up to the whole."""
    values: dict[Node, float] = {}
    for tensor in weight_counts.weights(scopes.all_scopes(graph)):
        for reader in scopes.readers(tensor)[:1]:
            values[reader] = values.get(reader, 0) + weight_counts.weight_bytes(tensor)
    return _Measure(f"{byte_count(sum(values.values()))} of weights", "B", values)


def _activations(graph: Graph, feeds: ManyFeeds, dims: Dims) -> _Measure:
    """Of floats alone, since the size of an index says nothing about precision."""
    given = list(feeds) if isinstance(feeds, Sequence) else [feeds or {}]
    if dims:
        given = [graph.sample_inputs(dims=dims) | dict(each) for each in given]
    found: Mapping[Any, Activation] = graph.activations(given)
    summary = f"Largest magnitudes on {'the given' if feeds else 'sampled'} inputs"
    measure = _Measure(summary, fault="with NaN or inf")
    for node in order.walk(graph):
        made = [t for t in scopes.present(node.outputs) if not t.is_constant]
        typed = (t for t in made if t.dtype is None or arrays.is_float(t.dtype))
        floats = [found[t] for t in typed if t in found]
        if finite := [seen for seen in floats if seen.count]:
            low, high = min(seen.min for seen in finite), max(seen.max for seen in finite)
            measure.values[node], measure.notes[node] = max(-low, high), f"{low:.3g} to {high:.3g}"
        odd = {"NaN": sum(seen.nan for seen in floats), "inf": sum(seen.inf for seen in floats)}
        if said := ", ".join(f"{number:,} {kind}" for kind, number in odd.items() if number):
            rest = f" The rest go from {measure.notes[node]}." if finite else ""
            measure.faults[node] = [said, f"Its result has {said}.{rest}"]
    return measure


def _audit(graph: Graph, target: Target) -> _Measure:
    found = graph.audit(target)
    summary = f"{count(len(found), 'violation')} for" if found else "The model fits"
    measure = _Measure(f"{summary} {target.name}", fault=f"not for {target.name}")
    for violation in found:
        if (node := violation.node) is None:
            measure.remarks.append(violation.reason)
        for each in filter(None, (node, violation.call)):
            measure.faults.setdefault(each, [violation.cause]).append(violation.reason)
    return measure


class Colourings:
    """Those on offer, by name. Each is worked out when it is first shown, for every side."""

    def __init__(self, graphs: Sequence[Graph], keys: Keys) -> None:
        self.chosen = "kind"
        self._graphs, self._keys = graphs, keys
        self._measures: dict[str, Callable[[Graph], _Measure]] = {
            "cost": partial(_cost, dims=None),
            "weights": _weights,
            "activations": partial(_activations, feeds=None, dims=None),
        }
        for name in preset_names():
            self._measures[f"audit {name}"] = partial(_preset_audit, name=name)
        self._known: dict[str, Any] = {"kind": None}

    def choices(self) -> list[tuple[str, str]]:
        return [(name, _title(name)) for name in ("kind", *self._measures)]

    def choose(self, what: TargetLike, feeds: ManyFeeds = None, dims: Dims = None) -> None:
        """If it cannot be worked out, all stays as it was."""
        name = what if isinstance(what, str) and what in _TITLES else None
        if feeds is not None and name != "activations":
            raise EditError("feeds are for color_by('activations'). Leave them out.")
        if dims is not None and name not in ("cost", "activations"):
            raise EditError("dims are for 'cost' and 'activations'. Leave them out.")
        measure: Callable[[Graph], _Measure]
        if name == "cost":
            measure = partial(_cost, dims=dims)
        elif name == "activations":
            measure = partial(_activations, feeds=feeds, dims=dims)
        elif name is None:
            target = _target(what)
            name, measure = f"audit {target.name}", partial(_audit, target=target)
        else:
            return self.choose_listed(name)
        self._known[name], self._measures[name] = self._worked_out(name, measure), measure
        self.chosen = name
        return None

    def choose_listed(self, name: str) -> None:
        if name not in self._known:
            self._known[name] = self._worked_out(name, self._measures[name])
        self.chosen = name

    def forget(self) -> None:
        self._known = {"kind": None}

    def shown(self) -> dict[str, Any]:
        """An edit may leave a model that cannot be measured. It is then drawn by kind."""
        complaint = ""
        try:
            self.choose_listed(self.chosen)
        except GraphEditError as error:
            self.chosen, complaint = "kind", str(error)
        found = {"colourName": self.chosen, "colourData": self._known[self.chosen]}
        return found | {"choices": self.choices(), "complaint": complaint}

    def for_a_page(self) -> dict[str, Any]:
        """Those that have been shown, and those that run nothing."""
        self.shown()
        for name in {"cost", "weights"} - self._known.keys():
            with suppress(GraphEditError):
                self._known[name] = self._worked_out(name, self._measures[name])
        return self._known

    def _worked_out(self, name: str, measure: Callable[[Graph], _Measure]) -> list[dict[str, Any]]:
        return [self._plain_data(name, measure(graph)) for graph in self._graphs]

    def _plain_data(self, name: str, measure: _Measure) -> dict[str, Any]:
        key = self._keys.node
        return {
            "title": _title(name),
            "summary": plain(measure.summary),
            "unit": measure.unit,
            "fault": plain(measure.fault),
            "remarks": [plain(remark, 600) for remark in measure.remarks],
            "values": {key(node): value for node, value in measure.values.items()},
            "notes": {key(node): note for node, note in measure.notes.items()},
            "faults": {key(n): [plain(s, 600) for s in said] for n, said in measure.faults.items()},
        }


def _title(name: str) -> str:
    return _TITLES.get(name) or plain(f"Audit: {name.removeprefix('audit ')}")


def _preset_audit(graph: Graph, name: str) -> _Measure:
    return _audit(graph, as_target(name))


def _target(what: TargetLike) -> Target:
    try:
        return as_target(what)
    except NotFoundError as error:
        others = ", ".join(map(repr, _TITLES))
        raise NotFoundError(f"{error} Colour by a target, or by one of {others}.") from None
