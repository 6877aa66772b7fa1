"""What one run of a model costs, worked out without running it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphedit.core.infer import inference
from graphedit.core.infer.costs import CANNOT_RUN, EITHER_BRANCH, ONE_TURN, Bill, Meter
from graphedit.core.ir import constants, order, reading, scopes, weight_counts
from graphedit.core.ir.load import collector_paused
from graphedit.display import frames, outline, words
from graphedit.display.card import Card, Lookup, Sentence, Shown, Table, amount, byte_count, count
from graphedit.edits.files import require_model
from graphedit.errors import EditError, RunError
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.reports.plain_data import report
from graphedit.runtime.footprint import Footprint
from graphedit.runtime.sampling import Dims, Plan, Sampler
from graphedit.symbolic import Expr, spell

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_FIGURES = ("macs", "weight_bytes", "peak_activation_bytes")
# For where the least sizes that the main graph takes are too small for a body.
_LARGER_SIZES = (8, 64, 512, 4096)
_LONGEST_FORMULA, _MOST_ROWS = 120, 8


@dataclass(frozen=True)
class Share:
    """The cost of one node or name scope. Its peak is the most that is held while it runs."""

    macs: int
    weight_bytes: int
    peak_activation_bytes: int


class Shares(Lookup[Share]):
    """A `Share` for each name, in the model's order. It prints the dearest first."""

    def __init__(self, noun: str, shares: Mapping[str, Share], names: Mapping[Any, str]) -> None:
        super().__init__(shares, names, noun)

    def _table(self, among: Iterable[str], most: int) -> Table:
        ranked = sorted(among, key=lambda name: (-self[name].macs, -self[name].weight_bytes))
        shares = ((name, self[name]) for name in ranked)
        rows = (
            (name, amount(s.macs), byte_count(s.weight_bytes), byte_count(s.peak_activation_bytes))
            for name, s in shares
        )
        return Table([self._noun, ">multiply-adds", ">weights", ">peak"], rows, len(ranked), most)

    def _card(self) -> Card:
        return Card("Cost", count(len(self), self._noun), tables=[self._table(self, 20)])

    def to_dict(self) -> dict[str, Any]:
        """The shares as plain data."""
        return report({"shares": dict(self)})

    def to_dataframe(self) -> DataFrame:
        """A row for each name. Needs pandas."""
        rows = ((name, *vars(share).values()) for name, share in self.items())
        return frames.frame([self._noun, *_FIGURES], rows)


class Cost(Shown):
    """What one run costs, in all, `by_node` and `by_scope`.

    `assumed` has the sizes that were left open, as they were counted, and `formula` has the
    multiply-adds in those symbols. `unknown` says for which nodes something is left out, and why.
    Where either has an entry, reading `macs` or `peak_activation_bytes` warns of it.
    """

    def __init__(self, graph: Graph, bill: Bill, assumed: dict[str, int], formula: str) -> None:
        nodes, self.assumed, self.formula = order.walk(graph), assumed, formula
        names = _unique_names(nodes)
        self.unknown = {names[node]: reason for node, reason in bill.unknown.items()}
        self.weight_bytes = sum(map(weight_counts.bytes_in, [graph, *graph.functions.values()]))
        by_node = {names[node]: _share([node], bill) for node in nodes}
        self.by_node = Shares("node", by_node, names)
        by_scope = {path: _share(own, bill) for path, own in _name_scopes(nodes).items()}
        self.by_scope = Shares("scope", by_scope, {})
        self._whole = _share(nodes, bill)
        self._operators = {names[node]: words.operator(node) for node in nodes}

    @property
    def macs(self) -> int:
        """The multiply-adds of convolutions, matrix products, attention and recurrent layers."""
        self._warn()
        return self._whole.macs

    @property
    def peak_activation_bytes(self) -> int:
        """The most that inputs and computed tensors take at one time."""
        self._warn()
        return self._whole.peak_activation_bytes

    def _caveats(self) -> list[tuple[str, str]]:
        sizes = ", ".join(f"{name}={size}" for name, size in list(self.assumed.items())[:6])
        sizes += ", …" * (len(self.assumed) > 6)
        found = [("counted at", f"{sizes}, since no size was given")] * bool(self.assumed)
        for name, reason in list(self.unknown.items())[:1]:
            more = f" (and {count(len(self.unknown) - 1, 'more node')})" * (len(self.unknown) > 1)
            found.append(("incomplete", f"at {self._operators[name]} {name!r}, {reason}{more}"))
        return found

    def _warn(self) -> None:
        if caveats := self._caveats():
            said = "; and ".join(" ".join(caveat) for caveat in caveats)
            warnings.warn(f"This cost is {said}.", stacklevel=3)

    def _facts(self) -> list[tuple[str, object]]:
        least = "at least " * bool(self.unknown)
        return [
            ("multiply-adds", least + amount(self._whole.macs)),
            *[("at any size", Sentence(self.formula))] * bool(self.formula),
            ("activations", f"{least}{byte_count(self._whole.peak_activation_bytes)} at the peak"),
            *((label, Sentence(text)) for label, text in self._caveats()),
        ]

    def _card(self) -> Card:
        about = self._facts()
        about.insert(1 + bool(self.formula), ("weights", byte_count(self.weight_bytes)))
        # A scope that is as dear as one inside it, or as the model, adds nothing.
        dear = {path: share.macs for path, share in self.by_scope.items() if share.macs}
        idle = {
            p.rpartition("/")[0] for p, n in dear.items() if dear.get(p.rpartition("/")[0]) == n
        }
        paths = [path for path in dear if path not in idle and dear[path] < self._whole.macs]
        nodes = [name for name, share in self.by_node.items() if share.macs]
        tables = [self.by_scope._table(paths, _MOST_ROWS), self.by_node._table(nodes, _MOST_ROWS)]
        return Card("Cost", facts=about, tables=tables)

    def _summary(self) -> dict[str, Any]:
        totals = vars(self._whole) | {"weight_bytes": self.weight_bytes}
        return totals | {"assumed": self.assumed, "formula": self.formula, "unknown": self.unknown}

    def to_dict(self) -> dict[str, Any]:
        """The cost as plain data."""
        shares = {"by_node": dict(self.by_node), "by_scope": dict(self.by_scope)}
        return report(self._summary() | shares)

    def to_dataframe(self) -> DataFrame:
        """A row for each node. `unknown` says what its figures leave out. Needs pandas."""
        rows = (
            (name, self._operators[name], *vars(share).values(), self.unknown.get(name))
            for name, share in self.by_node.items()
        )
        return frames.frame(["node", "op_type", *_FIGURES, "unknown"], rows)


def _unique_names(nodes: list[Node]) -> dict[Node, str]:
    """A node without a name goes by its first output's."""
    wanted = (n.name or next((t.name for t in n.outputs if t), n.op_type) for n in nodes)
    return dict(zip(nodes, words.told_apart(wanted), strict=True))


def _name_scopes(nodes: list[Node]) -> dict[str, list[Node]]:
    """A body lies in the scopes of the node that holds it, too."""
    paths: dict[Node | None, dict[str, None]] = {None: {}}
    found: dict[str, list[Node]] = {}
    for node in nodes:
        paths[node] = paths[node.graph.parent] | dict.fromkeys(outline.prefixes(node.name))
        for path in paths[node]:
            found.setdefault(path, []).append(node)
    return found


def _share(nodes: list[Node], bill: Bill) -> Share:
    macs = (bill.macs.get(node, 0) for node in nodes)
    read = {tensor for node in nodes for tensor in scopes.present(node.inputs)}
    functions = {node.function for node in nodes if node.function is not None}
    return Share(
        sum(number for number in macs if isinstance(number, int)),
        sum(map(weight_counts.weight_bytes, read)) + sum(map(weight_counts.bytes_in, functions)),
        max((bill.live.get(node, 0) for node in nodes), default=0),
    )


def _bill(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Bill:
    """Inputs that are not in `shapes` keep their symbols."""
    sized = Footprint(graph, shapes)

    def stated(tensor: Tensor) -> Fact:
        fact = inference.fact(tensor)
        return Fact(fact.elem, sized.shape(fact) if shapes else fact.dims, fact.other)

    def given(tensor: Tensor) -> Fact | None:
        fact = inference.fact(tensor)
        if constants.held(tensor) is not None:
            return None
        return fact._replace(dims=shapes.get(tensor.name, fact.dims))

    ports = reading.input_ports(graph)
    return Meter(stated).measure(graph, [given(port.tensor) for port in ports])


def _shapes(sampler: Sampler, plan: Plan) -> dict[str, tuple[int, ...]]:
    """No rank is made up."""
    return {
        name: shape
        for name, shape in sampler.shapes_of(plan).items()
        if name in sampler.shapes or sampler.types[name].dims is not None
    }


def _assumed(sampler: Sampler, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """The sizes that do not follow from `dims`. One without a name goes by its input and axis."""
    found, others = dict[str, int](), sampler.shapes_of(Plan(3, 1000))
    for name, shape in shapes.items():
        for axis, size in enumerate(sampler.types[name].dims or ()):
            leaf = size.leaves[0] if isinstance(size, Expr) else None
            if leaf is None or leaf in sampler.sizes or name in sampler.shapes:
                continue
            one_more = Plan(1, 1, pinned=((leaf, shape[axis] + 1),))
            if shape[axis] != others[name][axis] or sampler.suits(one_more):
                found[str(facts.dim_of(size) or f"{name}[{axis}]")] = shape[axis]
    return found


def _at_small_sizes(graph: Graph, sampler: Sampler) -> tuple[Bill, dict[str, int]]:
    """With what it has assumed."""
    tried = []
    for size in (1, *_LARGER_SIZES):
        shapes = _shapes(sampler, Plan(1, size))
        bill, assumed = _bill(graph, shapes), _assumed(sampler, shapes)
        if not assumed or CANNOT_RUN not in bill.unknown.values():
            return bill, assumed
        tried.append((bill, assumed))
    return tried[0]


def _formula(graph: Graph, sized: Bill) -> str:
    """Nothing, unless it is short and leaves nothing out."""
    if sized.unknown:
        return ""
    general = _bill(graph, {})
    is_whole = general.macs.keys() == sized.macs.keys()
    is_whole &= not {EITHER_BRANCH, ONE_TURN}.intersection(general.unknown.values())
    text = spell(total) if is_whole and isinstance(total := general.total, Expr) else ""
    return text * (len(text) <= _LONGEST_FORMULA)


def cost(graph: Graph, dims: Dims | None = None) -> Cost:
    """Multiply-adds, bytes of weights and the peak of activations. It runs and reads nothing.

    `dims` maps symbols to sizes, and input names to shapes. A size that it leaves open counts as
    1, or as a small size that the model takes, and the result says so. Each call counts its
    function, a loop its turns, and an If its dearer branch.

    >>> found = ge.example().cost({"batch": 1, "length": 8})
    >>> found.macs, found.by_node["MatMul_3"].macs, found.weight_bytes
    (18432, 2048, 8388)
    >>> ge.example().cost().assumed
    {'batch': 1, 'length': 1}
    """
    reading.require_open(require_model(graph, "cost()"))
    with collector_paused():
        try:
            bill, assumed = _at_small_sizes(graph, Sampler.of(graph, None, dims))
        except RunError as error:
            raise EditError(str(error)) from None
        return Cost(graph, bill, assumed, _formula(graph, bill) if assumed else "")
