"""Doing the work of connected nodes at low rank, with few Reshapes between them.

A *view* is a node that keeps its elements in their order. All that views make of one tensor, their
*root*, hold the same elements, so any shape of it is one Reshape away from any other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import primitives, wiring
from graphedit.edits.replace import inherit
from graphedit.ops import facts
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.shaping import extra_ones
from graphedit.passes.fusions.tracing import RESHAPES, Sizes
from graphedit.passes.layout.rank.building import RankMaker
from graphedit.passes.layout.rank.plans import Plan
from graphedit.rewrite.rules import require
from graphedit.storage import transposing
from graphedit.symbolic import product_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# The constants that were given another shape, so that all readers of one share the result.
Reshaped = dict[tuple["Tensor", Sizes], "Tensor"]
# For one reader of a root: what each shape would cost it and all after it, beyond the best.
Wishes = dict[Sizes, float]


def is_annotated(node: Node) -> bool:
    return any(map(reading.is_annotated, scopes.present(node.outputs)))


def is_view(node: Node | None) -> bool:
    if node is None or not tracing.is_op(node, *RESHAPES, "Identity", "Transpose"):
        return False
    sizes = tracing.known_sizes(node.inputs[0])
    if sizes is None or tracing.known_sizes(node.output) is None or is_annotated(node):
        return False
    axes = inference.axes(node) if node.op_type == "Transpose" else None
    order = [axis for axis in axes.outputs[0] if sizes[axis] != 1] if axes else []
    return order == sorted(order)


def measures(node: Node) -> bool:
    return tracing.is_op(node, "Shape", "Size")


@lru_cache(maxsize=4096)
def _price(old: Sizes, new: Sizes) -> float:
    """Of a Reshape. It is dearer if its shape has to be computed."""
    if old == new:
        return 0
    moved = [n for axis, n in enumerate(new) if not isinstance(n, int) and old[axis:][:1] != (n,)]
    is_plain = len(moved) < 2 or extra_ones(old, new) or extra_ones(new, old)
    return 1 if is_plain else 1.5


class Region:
    """`plans` has the ways for each node that is no view and reads more than sizes."""

    def __init__(
        self, nodes: Iterable[Node], plans: Mapping[Node, Sequence[Plan]], bound: int
    ) -> None:
        self.nodes, self.bound = scopes.in_order(nodes), bound
        self._members = set(self.nodes)
        self._plans = {node: plans[node] for node in self.nodes if node in plans}
        self._roots: dict[Tensor, Tensor] = {}
        self._held: dict[Tensor, dict[Sizes, Tensor]] = {}
        self._wishes: dict[Tensor, list[Wishes]] = defaultdict(list)
        self._ahead: dict[Node, list[float]] = {}

    def root(self, tensor: Tensor) -> Tensor:
        trail = []
        while tensor not in self._roots and (node := tensor.producer) and is_view(node):
            is_private = tracing.sole_reader(tensor) is not None
            if not (node in self._members or is_private or self.is_high(tensor)):
                break
            if node not in self._members and self.is_high(node.inputs[0]) > self.is_high(tensor):
                break
            trail.append(tensor)
            tensor = node.inputs[0]
        root = self._roots.get(tensor, tensor)
        self._roots |= dict.fromkeys([*trail, tensor], root)
        return root

    def is_high(self, tensor: Tensor) -> bool:
        return tracing.rank_of(tensor) > self.bound and not tensor.is_constant

    def is_needed(self, tensor: Tensor) -> bool:
        """Whether it is wanted as it is."""
        return tensor.is_output or not self._members.issuperset(reading.uses(tensor))

    def edges(self) -> set[Tensor]:
        """The tensors above the bound that would be left: those that come in, and that go out."""
        made = {tensor for node in self.nodes for tensor in scopes.present(node.outputs)}
        read = {self.root(t) for node in self.nodes for t in scopes.present(node.inputs)}
        return set(filter(self.is_high, (read - made).union(filter(self.is_needed, made))))

    def _price(self, root: Tensor, old: Iterable[Sizes], new: Sizes) -> float:
        if root.is_constant:
            return 0
        # Runtimes fuse a node with the DequantizeLinear before it and the QuantizeLinear after it.
        is_in_unit = scopes.is_op(root.producer, "DequantizeLinear") or any(
            scopes.is_op(reader, "QuantizeLinear") for reader in reading.uses(root)
        )
        return min(_price(shape, new) for shape in old) * (3 if is_in_unit else 1)

    def _later_cost(self, root: Tensor, shape: Sizes) -> float:
        def cost(wishes: Wishes) -> float:
            best = (wanted for wanted, extra in wishes.items() if not extra)
            other = min(self._price(root, [shape], wanted) for wanted in best)
            return min(wishes.get(shape, other), other)

        return sum(map(cost, self._wishes[root]))

    def _look_ahead(self) -> None:
        """From the last node back: what each plan would cost downstream."""
        for node in reversed(self.nodes):
            for tensor in filter(self.is_needed, scopes.present(node.outputs)):
                if not measures(node):
                    self._wishes[self.root(tensor)].append({tracing.sizes_of(tensor): 0})
            plans = self._plans.get(node, ())
            costs = [
                sum(self._later_cost(t, shape) for t, shape in _shaped(node.outputs, plan.outputs))
                for plan in plans
            ]
            self._ahead[node], least = costs, min(costs, default=0)
            wishes: dict[Tensor, Wishes] = defaultdict(dict)
            for plan, cost in zip(plans, costs, strict=True):
                for tensor, shape in _shaped(node.inputs, plan.inputs):
                    wishes[tensor][shape] = min(wishes[tensor].get(shape, cost), cost - least)
            for tensor, own in wishes.items():
                self._wishes[self.root(tensor)].append(own)

    def _holders(self, tensor: Tensor) -> dict[Sizes, Tensor]:
        """What holds its elements so far, by shape."""
        root = self.root(tensor)
        if root not in self._held:
            self._held[root] = {tracing.sizes_of(root): root}
        return self._held[root]

    def _best_plan(self, node: Node) -> Plan:
        def cost(option: tuple[Plan, float]) -> tuple[float, int, int]:
            plan, ahead = option
            wanted = _shaped(node.inputs, plan.inputs)
            now = sum(self._price(self.root(t), self._holders(t), shape) for t, shape in wanted)
            result = plan.outputs[0] or ()
            free = sum(not isinstance(size, int) for size in result)
            return now + ahead, -len(result), free

        return min(zip(self._plans[node], self._ahead[node], strict=True), key=cost)[0]

    def _fetch(self, maker: RankMaker, tensor: Tensor, shape: Sizes, shared: Reshaped) -> Tensor:
        root, held = self.root(tensor), self._holders(tensor)
        if shape not in held and root.is_constant:
            held[shape] = _reshaped_constant(maker, root, shape, shared)
        elif shape not in held:
            old = min(held, key=lambda own: (len(own) > self.bound, _price(own, shape)))
            held[shape] = maker.reshape(held[old], old, shape)
            maker.seen[held[shape]] = shape
        return held[shape]

    def rewrite(self, shared: Reshaped) -> None:
        """Inside an edit, which has to be rolled back if this declines."""
        maker = RankMaker(self.nodes[0].graph, self.bound, self._members)
        restored: dict[Tensor, Tensor] = {}
        successors: dict[Node, Node] = {}
        self._look_ahead()
        for node in self.nodes:
            roots = map(self.root, tracing.operands(node))
            maker.see(*(root for root in roots if root.producer not in self._members))
            maker.passed.append(node)
            if node in self._plans:
                successors[node] = self._rebuild(maker, node, shared)
            if measures(node):
                restored[node.output] = _measurement(maker, node)
                continue
            for tensor in filter(self.is_needed, scopes.present(node.outputs)):
                restored[tensor] = self._fetch(maker, tensor, tracing.sizes_of(tensor), shared)
        self._finish(maker, restored, successors)

    def _rebuild(self, maker: RankMaker, node: Node, shared: Reshaped) -> Node:
        plan = self._best_plan(node)
        inputs = [
            old if old is None or shape is None else self._fetch(maker, old, shape, shared)
            for old, shape in zip(node.inputs, plan.inputs, strict=True)
        ]
        # An input that is passed on as it is may be made in the region too.
        for index, old in enumerate(inputs):
            if old is not None and old.producer in self._members and not measures(old.producer):
                inputs[index] = self._fetch(maker, old, tracing.sizes_of(old), shared)
        new = plan.build(maker, inputs)
        for old, shape, made in zip(node.outputs, plan.outputs, new.outputs, strict=True):
            if old is not None and shape is not None:
                found = inference.proved(made).dims
                require(not facts.conflict(facts.Fact(dims=found), facts.Fact(dims=shape)), _ODD)
                self._held[old] = {shape: made}
                maker.seen[made] = shape
        return new

    def _finish(
        self, maker: RankMaker, restored: dict[Tensor, Tensor], successors: dict[Node, Node]
    ) -> None:
        names = {new: old.name for old, new in restored.items() if not old.is_output}
        for old, new in restored.items():
            wiring.redirect(old, new)
        wiring.drop_if_dead([*self.nodes, *maker.nodes], upstream=True)
        fresh = set(maker.nodes)
        for former, successor in successors.items():
            if reading.is_removed(former) and not reading.is_removed(successor):
                inherit(successor, former)
        for tensor, name in names.items():
            is_new = not reading.is_removed(tensor) and tensor.producer in fresh
            if is_new and not tensor.is_output and not scopes.rivals(tensor.graph, name):
                primitives.rename_tensor(tensor, name)


_ODD = "its result would have another shape"


def _shaped(
    tensors: Sequence[Tensor | None], shapes: Sequence[Sizes | None]
) -> list[tuple[Tensor, Sizes]]:
    pairs = zip(tensors, shapes, strict=True)
    return [(tensor, shape) for tensor, shape in pairs if tensor is not None and shape is not None]


def _reshaped_constant(maker: RankMaker, root: Tensor, shape: Sizes, shared: Reshaped) -> Tensor:
    """A large one is not read."""
    known = shared.get((root, shape))
    if known is None or reading.is_removed(known) or not scopes.encloses(known.graph, maker.scope):
        dims = facts.integers(shape)
        if dims is None:
            return maker.reshaped(root, shape)
        held: Any = constants.held(root)
        dtype: Any = root.dtype
        weight = transposing.transposed(held, dtype, tuple(dims), (*range(len(dims)),), (*dims,))
        known = shared[root, shape] = maker.weight(weight, f"{root.name}_{len(dims)}d")
    return known


def _measurement(maker: RankMaker, node: Node) -> Tensor:
    """What a Shape or a Size gives, without the tensor that it reads."""
    sizes = tracing.sizes_of(node.inputs[0])
    if node.op_type == "Shape":
        return maker.shape(sizes[node.attrs.get("start") : node.attrs.get("end")])
    count = product_of(sizes)
    if isinstance(count, int):
        return maker.numbers(count)
    return maker.reshape(maker.shape((count,)), (1,), ())
