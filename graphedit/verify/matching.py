"""Pairing the nodes of two scopes by their structure, outwards from what is paired already.

Each paired tensor is a place to look. Tests run from strict to loose, and a looser one is tried
only when the stricter ones are exhausted everywhere, so that a guess never displaces a certainty.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from onnx import AttributeProto

from graphedit.core.ir import attributes, constants, order, reading, scopes, weight_counts
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

T = TypeVar("T")
# How far, and over how many nodes, to look past nodes that only one side has.
_REACH, _MOST_NEARBY = 8, 48
# A constant this large is unlikely to be equal by chance.
_DISTINCTIVE_PARAMETERS = 16


class Pairs(dict[T, T]):
    """One to one, from the first model to the second. `back` leads the other way."""

    def __init__(self) -> None:
        self.back: dict[T, T] = {}

    def add(self, old: T, new: T) -> bool:
        if old in self or new in self.back:
            return False
        self[old], self.back[new] = new, old
        return True

    def has(self, item: T) -> bool:
        return item in self or item in self.back


def by_key(
    olds: Iterable[T], news: Iterable[T], key: Callable[[T], Hashable], *, ties: bool = False
) -> list[tuple[T, T]]:
    """Those of equal key, other than None. Several of one key pair in order, if `ties`."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = {}
    for side, items in enumerate((olds, news)):
        for item in items:
            groups.setdefault(key(item), ([], []))[side].append(item)
    groups.pop(None, None)
    return [
        pair
        for left, right in groups.values()
        if ties or len(left) == len(right) == 1
        for pair in zip(left, right, strict=False)
    ]


def _compute_nodes(scope: Graph) -> list[Node]:
    """The scope's nodes, less those that only hold a constant."""
    return [node for node in order.nodes(scope) if constants.held_by_node(node) is None]


class _Place(NamedTuple):
    old: Tensor
    new: Tensor
    downstream: bool


class Matcher:
    """Adds to `nodes` and `tensors` what it can pair in these two scopes."""

    def __init__(self, old: Graph, new: Graph, nodes: Pairs[Node], tensors: Pairs[Tensor]) -> None:
        self.scopes, self.nodes, self.tensors = (old, new), nodes, tensors
        self.sides = _compute_nodes(old), _compute_nodes(new)
        self.free = {node for side in self.sides for node in side}
        self.signatures: dict[Node, int] = {}
        # Of each node with all that follows it.
        self.downstream_hashes: dict[Node, int] = {}
        self.tests: list[Callable[[_Place], None]] = [
            partial(self._adjacent, lambda n: (self.signature(n), self._sources(n)), False),
            partial(self._adjacent, lambda n: (self.downstream_hashes[n], self._sources(n)), True),
            partial(self._adjacent, self.signature, False),
            partial(self._adjacent, lambda n: (self._loose_signature(n), self._sources(n)), False),
            self._nearby,
            partial(self._adjacent, self.signature, True),
            partial(self._adjacent, scopes.call_key, True),
        ]
        self.queues: list[deque[_Place]] = [deque() for _ in self.tests]

    def left(self) -> tuple[list[Node], list[Node]]:
        old, new = ([node for node in side if node in self.free] for side in self.sides)
        return old, new

    def pair(self, pairs: Iterable[tuple[Node, Node]]) -> None:
        for old, new in pairs:
            self.nodes.add(old, new)
            self.free -= {old, new}
            for ours, theirs in zip(old.outputs, new.outputs, strict=False):
                if ours is not None and theirs is not None and self.tensors.add(ours, theirs):
                    self.look_at(ours, theirs, downstream=True)
            for ours, theirs in zip(scopes.reads(old), scopes.reads(new), strict=False):
                self.look_at(ours, theirs, downstream=False)

    def look_at(self, old: Tensor, new: Tensor, *, downstream: bool) -> None:
        self.queues[0].append(_Place(old, new, downstream))

    def by_structure(self) -> None:
        old, new = self.left()
        if not old or not new:
            return
        for node in reversed(old + new):
            readers = self._neighbours(node, downstream=True)
            after = sorted(self.downstream_hashes.get(reader, 0) for reader in readers)
            ports = [t.name for t in scopes.present(node.outputs) if t.is_output]
            self.downstream_hashes[node] = hash((self.signature(node), *after, *ports))
        self.pair(by_key(old, new, lambda n: self.signature(n) if _has_weights(n) else None))
        self._spread()
        # What no paired tensor leads to: nodes that read constants alone, and what follows them.
        self.pair(by_key(*self.left(), self._signature_if_constant, ties=True))
        self._spread()

    def _spread(self) -> None:
        while (level := next((i for i, q in enumerate(self.queues) if q), None)) is not None:
            place = self.queues[level].popleft()
            if all(self._at(tensor, place.downstream) for tensor in place[:2]):
                self.tests[level](place)
                if level + 1 < len(self.tests):
                    self.queues[level + 1].append(place)

    def _at(self, tensor: Tensor, downstream: bool) -> list[Node]:
        """The free nodes that read the tensor, or the one that makes it."""
        if not downstream:
            producer = tensor.producer
            return [producer] if producer in self.free else []
        old, new = self.scopes
        scope = old if reading.same_model(tensor.graph, old) else new
        return [node for node in reading.readers_in(tensor, scope) if node in self.free]

    def _neighbours(self, node: Node, downstream: bool) -> list[Node]:
        tensors = scopes.present(node.outputs) if downstream else scopes.reads(node)
        return [found for tensor in tensors for found in self._at(tensor, downstream)]

    def _adjacent(self, key: Callable[[Node], Hashable], ties: bool, place: _Place) -> None:
        old, new = (self._at(tensor, place.downstream) for tensor in place[:2])
        self.pair(by_key(old, new, key, ties=ties))

    def _nearby(self, place: _Place) -> None:
        """Pair the nearest two that are alike. What lies between was inserted or removed."""
        old, new = (self._within_reach(tensor, place.downstream) for tensor in place[:2])
        nearest = {self.signature(node): node for node in reversed(new)}
        alike = [(node, twin) for node in old if (twin := nearest.get(self.signature(node)))]
        if alike:
            self.pair([min(alike, key=lambda pair: old[pair[0]] + new[pair[1]])])

    def _within_reach(self, tensor: Tensor, downstream: bool) -> dict[Node, int]:
        found: dict[Node, int] = {}
        layer = self._at(tensor, downstream)
        for distance in range(_REACH):
            layer = list(islice((n for n in layer if n not in found), _MOST_NEARBY - len(found)))
            found |= dict.fromkeys(layer, distance)
            layer = [n for node in layer for n in self._neighbours(node, downstream)]
        return found

    def signature(self, node: Node) -> int:
        """Equal for nodes of the same operator, attributes and constants."""
        if node not in self.signatures:
            held = [constants.held(tensor) if tensor else None for tensor in node.inputs]
            weights = [None if proto is None else arrays.fingerprint(proto) for proto in held]
            settings = frozenset(map(_setting, reading.node_proto(node).attribute))
            self.signatures[node] = hash((scopes.call_key(node), settings, *weights))
        return self.signatures[node]

    def _loose_signature(self, node: Node) -> Hashable:
        """Survives a change to the node's attributes or weights."""
        after = [user.op_type for t in scopes.present(node.outputs) for user in reading.uses(t)]
        return scopes.call_key(node), *sorted(after)

    def _sources(self, node: Node) -> Hashable:
        """The inputs that are paired, as the second model has them."""
        known: Any = self.tensors
        return tuple(t if t in known.back else known.get(t) for t in node.inputs)

    def _signature_if_constant(self, node: Node) -> Hashable:
        reads_constants = all(constants.held(t) is not None for t in scopes.reads(node))
        return self.signature(node) if reads_constants else None


def _has_weights(node: Node) -> bool:
    held = [p for p in map(constants.held, scopes.present(node.inputs)) if p is not None]
    return any(weight_counts.parameters(proto) >= _DISTINCTIVE_PARAMETERS for proto in held)


def _setting(proto: AttributeProto) -> Hashable:
    if proto.HasField("t"):
        return proto.name, arrays.fingerprint(proto.t)
    holds_bodies = attributes.kind_of(proto) in (AttributeProto.GRAPH, AttributeProto.GRAPHS)
    return proto.name if holds_bodies else proto.SerializeToString()
