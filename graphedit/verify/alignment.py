"""Which scope, node and tensor of one model is which of another."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, reading, scopes, weight_counts
from graphedit.storage import arrays
from graphedit.verify.matching import Matcher, Pairs, by_key

if TYPE_CHECKING:
    from graphedit.core.ir.state import Port
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def align(old: Graph, new: Graph, *, bias: int = 2) -> Alignment:
    """By name and then by structure, unless the names mislead.

    Exporters number their nodes, so after one insertion each name means another node. Names
    win unless they leave more than `bias` times as many mismatches.
    """
    named = Alignment(old, new, trust_names=True)
    if (mismatches := named.mismatches()) > 2:
        unnamed = Alignment(old, new, trust_names=False)
        if bias * unnamed.mismatches() < mismatches:
            return unnamed
    return named


def feedable_ports(scope: Graph) -> list[Port]:
    feedable = set(constants.feedable(scope))
    return [port for port in reading.input_ports(scope) if port.tensor in feedable]


def paired_ports(old: list[Port], new: list[Port], *, by_name: bool) -> list[tuple[int, int]]:
    """Positions of the same port. Those that no name pairs were renamed, if they are as many."""
    if not by_name and len(old) == len(new):
        return [(index, index) for index in range(len(old))]
    names = [port.tensor.name for port in old + new]
    sides = range(len(old)), range(len(old), len(names))
    pairs = by_key(*sides, names.__getitem__, ties=True)
    taken = {index for pair in pairs for index in pair}
    ours, theirs = ([index for index in side if index not in taken] for side in sides)
    pairs += zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ()
    return sorted((first, second - len(old)) for first, second in pairs)


def _output_names(node: Node) -> Hashable:
    return tuple(tensor.name for tensor in scopes.present(node.outputs)) or None


class Alignment:
    """Each of `scopes`, `nodes` and `tensors` leads from the first model to the second."""

    def __init__(self, old: Graph, new: Graph, *, trust_names: bool) -> None:
        self.scopes: Pairs[Graph] = Pairs()
        self.nodes: Pairs[Node] = Pairs()
        self.tensors: Pairs[Tensor] = Pairs()
        # For each paired scope of either model. Finding them takes a walk over all its nodes.
        self.compute_nodes: dict[Graph, list[Node]] = {}
        self.constants: dict[Graph, list[Tensor]] = {}
        self._trust_names = trust_names
        self._align_scope(old, new)
        if reading.is_main(old) and reading.is_main(new):
            theirs = scopes.functions(new)
            for key, function in scopes.functions(old).items():
                if key in theirs:
                    self._align_scope(function, theirs[key])
        self._align_constants()

    def _align_scope(self, old: Graph, new: Graph) -> None:
        self.scopes.add(old, new)
        matcher = Matcher(old, new, self.nodes, self.tensors)
        self.compute_nodes[old], self.compute_nodes[new] = matcher.sides
        by_name = reading.is_main(old)  # The ports of bodies and functions go by position.
        ours, theirs = feedable_ports(old), feedable_ports(new)
        for i, j in paired_ports(ours, theirs, by_name=by_name):
            self.tensors.add(ours[i].tensor, theirs[j].tensor)
        for tensor in dict.fromkeys(t for node in matcher.sides[0] for t in scopes.reads(node)):
            if tensor in self.tensors:
                matcher.look_at(tensor, self.tensors[tensor], downstream=True)
        ours, theirs = reading.output_ports(old), reading.output_ports(new)
        for i, j in paired_ports(ours, theirs, by_name=by_name):
            matcher.look_at(ours[i].tensor, theirs[j].tensor, downstream=False)
        if self._trust_names:
            matcher.pair(by_key(*matcher.left(), lambda node: node.name or None))
            matcher.pair(by_key(*matcher.left(), lambda n: (n.op_type, _output_names(n))))
        matcher.by_structure()
        matcher.pair(by_key(*matcher.left(), _output_names))
        for node in matcher.sides[0]:
            if scopes.bodies(node) and node in self.nodes:
                bodies = self.nodes[node].subgraphs
                for name, body in node.subgraphs.items():
                    if name in bodies:
                        self._align_scope(body, bodies[name])

    def _align_constants(self) -> None:
        """Across scopes, since a constant may have moved out of a body."""
        by_scope = {s: weight_counts.weights([s]) for s in (*self.scopes, *self.scopes.back)}
        self.constants = {scope: list(own) for scope, own in by_scope.items()}
        held = {tensor: proto for own in by_scope.values() for tensor, proto in own.items()}
        old = [tensor for scope in self.scopes for tensor in by_scope[scope]]
        new = [tensor for scope in self.scopes.back for tensor in by_scope[scope]]

        def pair_by(key: Callable[[Tensor], Hashable]) -> None:
            free = ([t for t in side if not self.tensors.has(t)] for side in (old, new))
            for pair in by_key(next(free), next(free), key, ties=True):
                self.tensors.add(*pair)

        def name(tensor: Tensor) -> Hashable:
            return self.scopes.get(tensor.graph, tensor.graph), tensor.name

        if self._trust_names:
            pair_by(name)
        for node, twin in self.nodes.items():
            for ours, theirs in zip(node.inputs, twin.inputs, strict=False):
                if ours in held and theirs in held:
                    self.tensors.add(ours, theirs)
        pair_by(name)
        pair_by(lambda tensor: None if reading.uses(tensor) else arrays.fingerprint(held[tensor]))
        for tensor in old:
            partner = self.tensors.get(tensor)
            if tensor.producer and partner in held and partner.producer:
                self.nodes.add(tensor.producer, partner.producer)

    def same_source(self, old: Tensor | None, new: Tensor | None) -> bool:
        """Whether a node that read `old`, and now reads `new`, was left as it was."""
        if old is None or new is None:
            return old is new
        if self.tensors.get(old) is new:
            return True
        # A name that another node took over is that node's change, not its readers'.
        return old.name == new.name and not (old in self.tensors and new in self.tensors.back)

    def mismatches(self) -> int:
        """How many nodes have no partner, or one with another operator or other inputs."""
        total = sum(not self.nodes.has(n) for own in self.compute_nodes.values() for n in own)
        for node, twin in self.nodes.items():
            rewired = not all(map(self.same_source, node.inputs, twin.inputs))
            total += rewired or node.op_type != twin.op_type
        return total
