"""Where the layout begins and ends, and what each node may do to stay in it.

Between two convolutions, every node that can stays in their layout. Before the first and after the
last, a minimum cut puts the change where the fewest tensors cross.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.channels.forms import CHANNELS
from graphedit.passes.layout.channels.operators.images import CHANNEL_NORMS, RESIZES
from graphedit.passes.layout.channels.operators.linear import (
    Product,
    channel_labels,
    holds_weights,
    linear_of,
    product_of,
)
from graphedit.passes.layout.channels.operators.views import VIEWS
from graphedit.passes.layout.cheapest import MOVES, STAYS, Bill
from graphedit.passes.layout.crossing import movable_axes

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# What it costs for a tensor to enter or leave the layout, for a layout node to stay, and for a
# normalization to stay outside.
_CROSSING, _LAYOUT_NODE, _NORMALIZATION = 2, 1, 5


class Leave(NamedTuple):
    """What a node may do to work in the layout."""

    # Bring its other operands there.
    may_spend: bool
    # Take heads apart.
    may_part: bool


def _is_passable(node: Node) -> bool:
    if any(tensor is not None and reading.is_annotated(tensor) for tensor in node.outputs):
        return False
    if tracing.is_op(node, *VIEWS, *CHANNEL_NORMS, *RESIZES):
        return not node.is_random
    return not node.subgraphs and movable_axes(node) is not None


def _made(node: Node) -> list[Tensor]:
    return scopes.present(node.outputs)


class Survey:
    def __init__(
        self, nodes: list[Node], is_anchor: Callable[[Node], bool], *, all_layers: bool
    ) -> None:
        """An anchor works in the layout as it is. Products join those only with `all_layers`."""
        self.anchors = set(filter(is_anchor, nodes))
        self.linears: dict[Node, Product] = {}
        self.products: dict[Node, Product] = {}
        self.passable = set(filter(_is_passable, nodes))
        for node in nodes if all_layers else ():
            if node.outputs and node.outputs[0] and not reading.is_annotated(node.outputs[0]):
                self._note_product(node)
        # By tensor that no convolution leads to, the axis that is to be its channels.
        self.channels: dict[Tensor, int] = {}
        self.reached = self._downstream(nodes, set())
        self.leading_in = self._leading_in(nodes) if all_layers else set()
        self.reached = self._downstream(nodes, self.leading_in)
        products = {node for node in self.products if node in self.reached}
        self._before_products = self._upstream(nodes, products)
        self._inside = self._upstream(nodes, {*self.anchors, *self.linears, *products})
        self.left_out = self._left_out(nodes)

    def _note_product(self, node: Node) -> None:
        if (linear := linear_of(node)) is not None:
            self.linears[node] = linear
        elif node.op_type != "Gemm" and (product := product_of(node)) is not None:
            # A product with weights that are fed is a layer, and no attention.
            factors = [own.tensor for own in product[:2]]
            if not any(reading.is_initializer(t) or holds_weights(t) for t in factors):
                self.products[node] = product

    def adopt(self, node: Node) -> None:
        """One that has been made since, in the place of a node in the layout."""
        self.reached.add(node)
        self.passable.update(filter(_is_passable, [node]))

    def leave(self, node: Node) -> Leave:
        return Leave(node in self._inside, node in self._before_products)

    def _downstream(self, nodes: list[Node], starts: set[Node]) -> set[Node]:
        found = {*self.anchors, *self.linears, *starts}
        for node in nodes:
            if node in self.passable or node in self.products:
                data = node.inputs[:1] if node.op_type in VIEWS else node.inputs
                if any(tensor is not None and tensor.producer in found for tensor in data):
                    found.add(node)
        return found

    def _upstream(self, nodes: list[Node], ends: set[Node]) -> set[Node]:
        """The nodes that lead to one of these, back to the layers before them."""
        found: set[Node] = set()
        for node in reversed(nodes):
            readers = (reader for tensor in _made(node) for reader in reading.uses(tensor))
            if any(r in ends or (r in found and r in self.passable) for r in readers):
                found.add(node)
        return found

    def _leading_in(self, nodes: list[Node]) -> set[Node]:
        """Those before the first layers that are to work in the layout, as a normalization is."""
        bill, candidates = Bill(), []
        wanted: dict[Tensor, list[object]] = {}

        def want(tensor: Tensor, axis: int, reader: object) -> None:
            is_free = tensor.producer not in self.reached and not holds_weights(tensor)
            if is_free and self.channels.setdefault(tensor, axis) == axis:
                wanted.setdefault(tensor, []).append(reader)

        for node in reversed(nodes):
            if (linear := self.linears.get(node)) is not None:
                if len(channels := channel_labels(linear)) == 1:
                    want(linear.left.tensor, linear.left.labels.index(channels[0]), MOVES)
            elif node in self.anchors:
                want(node.inputs[0], CHANNELS, MOVES)
            elif (sources := self._sources(node)) is not None:
                candidates.append(node)
                for tensor, axis in sources[0]:
                    want(tensor, axis, node)
                bill.charge(sources[1], [MOVES], [node])
        known = set(candidates)
        for tensor, readers in wanted.items():
            bill.charge(
                _CROSSING, readers, [tensor.producer if tensor.producer in known else STAYS]
            )
        return set(bill.cheapest(candidates))

    def _sources(self, node: Node) -> tuple[list[tuple[Tensor, int]], int] | None:
        """Its inputs with the axes that give its result's channels, and what it costs to stay."""
        result = node.outputs[0] if node.outputs else None
        if node not in self.passable or result not in self.channels:
            return None
        if (axes := inference.axes(node)) is None or node.op_type in ("Gather", "Expand"):
            return None
        label, is_view = axes.outputs[0][self.channels[result]], node.op_type in VIEWS
        indices = [0] if is_view or axes.follow is None else axes.moving_inputs
        sources = [
            (node.inputs[index], own.index(label))
            for index in indices
            if label in (own := axes.inputs[index] or ())
        ]
        if not sources or any(tracing.known_sizes(tensor) is None for tensor, _ in sources):
            return None
        return sources, _LAYOUT_NODE if is_view else _NORMALIZATION * _normalizes(node)

    def _left_out(self, nodes: list[Node]) -> set[Node]:
        """Those after the last layers that would only make more tensors leave the layout."""
        tail = [
            n for n in nodes if n in self.reached and n in self.passable and n not in self._inside
        ]
        tail = [node for node in tail if node not in self.leading_in]
        # Here to move is to be left out, so that a node is only left out for a saving.
        bill, known = Bill(), set(tail)

        def sides(some: Iterable[Node | None], otherwise: object) -> list[object]:
            return [node if node in known else otherwise for node in some]

        for node in filter(self.reached.__contains__, nodes):
            (own,) = sides([node], STAYS)
            for tensor in _made(node):
                inside = self._inside, self.anchors, self.linears, self.products
                readers = [r for r in tracing.readers(tensor) if not any(r in s for s in inside)]
                bill.charge(_CROSSING, sides(readers + [None] * tensor.is_output, MOVES), [own])
                for reader in known.intersection(readers) if node in known else ():
                    bill.charge(_CROSSING, [node], [reader])
            if node in known:
                cost = _LAYOUT_NODE if node.op_type in VIEWS else _NORMALIZATION * _normalizes(node)
                bill.charge(cost, [node], [STAYS])
        return set(bill.cheapest(tail))


def _normalizes(node: Node) -> bool:
    is_mean = node.op_type in ("ReduceMean", "ReduceSum", "ReduceL2") and node.argument("keepdims")
    return bool(is_mean) or node.op_type.endswith("Normalization")
