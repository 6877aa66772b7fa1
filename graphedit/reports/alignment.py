"""Which scope, node and tensor of one model is which of another."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes, weight_counts
from graphedit.reports.matching import Matcher, Pairs, by_key, computing
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.core.ir.state import Port
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def align(old: Graph, new: Graph) -> Alignment:
    """By name and then by structure, unless the names mislead.

    Exporters number their nodes, so after one insertion each name means another node.
    """
    named = Alignment(old, new, trust_names=True)
    if (misfits := named.misfits()) > 2:
        unnamed = Alignment(old, new, trust_names=False)
        if 2 * unnamed.misfits() < misfits:
            return unnamed
    return named


def inputs_of(scope: Graph) -> list[Port]:
    return [p for p in scope._inputs if p.tensor._alive and not constants.is_constant(p.tensor)]


def paired_ports(old: list[Port], new: list[Port], *, by_name: bool) -> list[tuple[int, int]]:
    """Positions of the same port. Those that no name pairs were renamed, if they are as many."""
    if not by_name and len(old) == len(new):
        return [(index, index) for index in range(len(old))]
    names = [port.tensor._name for port in old + new]
    sides = range(len(old)), range(len(old), len(names))
    pairs = by_key(*sides, names.__getitem__, ties=True)
    taken = {index for pair in pairs for index in pair}
    ours, theirs = ([index for index in side if index not in taken] for side in sides)
    pairs += zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
    return sorted((first, second - len(old)) for first, second in pairs)


def _output_names(node: Node) -> Hashable:
    return tuple(tensor._name for tensor in scopes.present(node._outputs)) or None


class Alignment:
    """Each of `scopes`, `nodes` and `tensors` leads from the first model to the second."""

    def __init__(self, old: Graph, new: Graph, *, trust_names: bool) -> None:
        self.scopes: Pairs[Graph] = Pairs()
        self.nodes: Pairs[Node] = Pairs()
        self.tensors: Pairs[Tensor] = Pairs()
        self._trust_names = trust_names
        self._align_scope(old, new)
        if old is old._doc.main and new is new._doc.main:
            theirs = scopes.functions(new)
            for key, function in scopes.functions(old).items():
                if key in theirs:
                    self._align_scope(function, theirs[key])
        self._align_constants()

    def _align_scope(self, old: Graph, new: Graph) -> None:
        self.scopes.add(old, new)
        matcher = Matcher(old, new, self.nodes, self.tensors)
        by_name = old is old._doc.main  # The ports of bodies and functions go by position.
        ours, theirs = inputs_of(old), inputs_of(new)
        for i, j in paired_ports(ours, theirs, by_name=by_name):
            self.tensors.add(ours[i].tensor, theirs[j].tensor)
        for tensor in dict.fromkeys(t for node in matcher.sides[0] for t in scopes.reads(node)):
            if tensor in self.tensors:
                matcher.look_at(tensor, self.tensors[tensor], downstream=True)
        for i, j in paired_ports(list(old._outputs), list(new._outputs), by_name=by_name):
            matcher.look_at(old._outputs[i].tensor, new._outputs[j].tensor, downstream=False)
        if self._trust_names:
            matcher.pair(by_key(*matcher.left(), lambda node: node._name or None))
            matcher.pair(by_key(*matcher.left(), lambda n: (n._op_type, _output_names(n))))
        matcher.by_structure()
        matcher.pair(by_key(*matcher.left(), _output_names))
        for node in matcher.sides[0]:
            if node._bodies and node in self.nodes:
                bodies = scopes.named_bodies(self.nodes[node])
                for name, body in scopes.named_bodies(node).items():
                    if name in bodies:
                        self._align_scope(body, bodies[name])

    def _align_constants(self) -> None:
        """Across scopes, since a constant may have moved out of a body."""
        held = weight_counts.weights([*self.scopes, *self.scopes.back])
        old = [tensor for tensor in held if tensor._graph in self.scopes]
        new = [tensor for tensor in held if tensor._graph not in self.scopes]

        def pair_by(key: Callable[[Tensor], Hashable]) -> None:
            free = ([t for t in side if not self.tensors.has(t)] for side in (old, new))
            for pair in by_key(next(free), next(free), key, ties=True):
                self.tensors.add(*pair)

        def name(tensor: Tensor) -> Hashable:
            return self.scopes.get(tensor._graph, tensor._graph), tensor._name

        if self._trust_names:
            pair_by(name)
        for node, twin in self.nodes.items():
            for ours, theirs in zip(node._inputs, twin._inputs, strict=False):
                if ours in held and theirs in held:
                    self.tensors.add(ours, theirs)
        pair_by(name)
        pair_by(lambda tensor: None if tensor._uses else arrays.fingerprint(held[tensor]))
        for tensor in old:
            partner = self.tensors.get(tensor)
            if tensor._producer and partner in held and partner._producer:
                self.nodes.add(tensor._producer, partner._producer)

    def same_source(self, old: Tensor | None, new: Tensor | None) -> bool:
        """Whether a node that read `old`, and now reads `new`, was left as it was."""
        if old is None or new is None:
            return old is new
        if self.tensors.get(old) is new:
            return True
        # A name that another node took over is that node's change, not its readers'.
        return old._name == new._name and not (old in self.tensors and new in self.tensors.back)

    def misfits(self) -> int:
        """How many nodes have no partner, or one with another operator or other inputs."""
        total = 0
        for old, new in self.scopes.items():
            total += sum(not self.nodes.has(node) for node in (*computing(old), *computing(new)))
        for node, twin in self.nodes.items():
            rewired = not all(map(self.same_source, node._inputs, twin._inputs))
            total += rewired or node._op_type != twin._op_type
        return total
