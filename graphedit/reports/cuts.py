"""Finding good places to split a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import order, reading, scopes, weight_counts
from graphedit.display import frames
from graphedit.display.card import Card, Listing, Shown, Table, brief, byte_count, count, plain
from graphedit.edits.copying import HoldsHandles
from graphedit.edits.files import require_model
from graphedit.edits.selection import Handles
from graphedit.transforms.quantized import units
from graphedit.transforms.split import Reads, static_tensors

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# Cuts that are closer than this share of the weights count as one.
_NEGLIGIBLE = 0.001
_MOST_CROSSING = 256
_MOST_SHOWN = 50


@dataclass(frozen=True, repr=False)
class CutPoint(HoldsHandles, Shown):
    """A `tensor` to split at, all that is `crossing` there, and the weights' bytes on each side."""

    tensor: Tensor
    crossing: Handles[Tensor]
    weights_before: int
    weights_after: int

    @property
    def name(self) -> str:
        """The tensor's name."""
        return reading.last_name(self.tensor)

    def to_dict(self) -> dict[str, Any]:
        """The cut as plain data."""
        weights = {"weights_before": self.weights_before, "weights_after": self.weights_after}
        return {"tensor": self.name, "crossing": self.crossing.names, **weights}

    def _card(self) -> Card:
        return CutPoints([self])._card()


class CutPoints(Listing[CutPoint]):
    """Good cuts, from the inputs' end on. `Graph.split` takes any of them."""

    @property
    def names(self) -> list[str]:
        """The tensors' names."""
        return [cut.name for cut in self]

    def to_dict(self) -> dict[str, Any]:
        """The cuts as plain data."""
        return {"cuts": [cut.to_dict() for cut in self]}

    def to_dataframe(self) -> DataFrame:
        """A row for each cut. Needs pandas."""
        columns = ["tensor", "crossing", "weights_before", "weights_after"]
        return frames.of_records(columns, (cut.to_dict() for cut in self))

    def _card(self) -> Card:
        rows = (
            (
                cut.name,
                plain(brief(_also_crossing(cut), 3), 30),
                *map(byte_count, (cut.weights_before, cut.weights_after)),
            )
            for cut in self[:: -(-len(self) // _MOST_SHOWN) or 1]
        )
        table = Table(
            ["cut at", "also crossing", ">before", ">after"], rows, len(self), _MOST_SHOWN
        )
        return Card(count(len(self), "cut point"), "with the weights on each side", tables=[table])


def _also_crossing(cut: CutPoint) -> list[str]:
    return [reading.last_name(tensor) for tensor in cut.crossing if tensor is not cut.tensor]


def _along_the_longest_path(graph: Graph, static: set[Tensor]) -> Iterator[tuple[Node, bool]]:
    """The nodes in an order in which each one of that path comes right after all that it needs."""
    depth: dict[Node, int] = {}
    for node in order.nodes(graph):
        deepest = max((depth.get(producer, 0) for producer in order.producers(node)), default=0)
        depth[node] = 0 if static.issuperset(scopes.present(node.outputs)) else deepest + 1

    def deepest_first(nodes: list[Node]) -> list[Node]:
        return sorted(nodes, key=lambda node: -depth[node])

    ends = deepest_first([t.producer for t in graph.outputs if t.producer is not None])
    path: set[Node] = set()
    step = ends[:1]
    while step and step[0] not in path:
        path.add(step[0])
        step = deepest_first(order.producers(step[0]))
    for node in order.sort(ends, lambda node: deepest_first(order.producers(node)))[0]:
        yield node, node in path and depth[node] > 0


def cut_points(graph: Graph) -> CutPoints:
    """Good places to `split`: where the fewest tensors cross, one before each block of weights.

    None lies inside a quantized unit.

    >>> ge.example().cut_points().names
    ['Add_0_output', 'LayerNormalization_0_output']
    """
    static = static_tensors(require_model(graph, "cut_points()"))
    crossing = Reads(static)
    steps = [
        (node, is_on_path)
        for node, is_on_path in _along_the_longest_path(graph, static)
        if not crossing.is_shared(node) or node.output in static
    ]
    reads = {
        node: [*crossing(node), *(t for t in scopes.reads(node) if t in static)]
        for node, _ in steps
    }
    unread = Counter(tensor for node, _ in steps for tensor in reads[node])
    unread.update(graph.outputs)
    inner = {node: sum(map(weight_counts.bytes_in, scopes.bodies(node))) for node, _ in steps}
    size = {tensor: weight_counts.weight_bytes(tensor) for tensor in unread}
    total = after = sum(size.values()) + sum(inner.values())
    live = dict.fromkeys(tensor for tensor in graph.inputs if unread[tensor])
    before, found = 0, []
    seen: set[Tensor] = set()
    for node, is_on_path in steps[:-1]:
        before, after = before + inner[node], after - inner[node]
        for tensor in reads[node]:
            unread[tensor] -= 1
            before += 0 if tensor in seen else size[tensor]
            seen.add(tensor)
            if not unread[tensor]:
                after -= size[tensor]
                live.pop(tensor, None)
        made = [t for t in scopes.present(node.outputs) if unread[t] and t not in static]
        live.update(dict.fromkeys(made))
        if is_on_path and made and len(live) <= _MOST_CROSSING and not _is_in_unit(made[0]):
            found.append(CutPoint(made[0], Handles(live), before, after))
    return CutPoints(_best(found, total))


def _is_in_unit(tensor: Tensor) -> bool:
    """Also where no unit ends, the integers that follow are the better cut."""
    return bool(units.dequantizer_of(tensor) or units.quantizers_of(tensor))


def _best(found: list[CutPoint], total: int) -> list[CutPoint]:
    # Near the ends few tensors cross anyway, so the middle sets the standard.
    middle = found[len(found) // 4 : len(found) - len(found) // 4]
    fewest = min((len(cut.crossing) for cut in middle), default=0)
    narrow = [cut for cut in found if len(cut.crossing) <= fewest]
    ends = [cut.weights_before for cut in narrow[1:]] + [total]
    pairs = zip(narrow, ends, strict=False)
    return [cut for cut, end in pairs if end - cut.weights_before > _NEGLIGIBLE * total] or narrow
