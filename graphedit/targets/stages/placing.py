"""Which nodes must be left to the CPU, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from graphedit.core.infer import inference, operators
from graphedit.core.infer.walk import Walk
from graphedit.core.ir import order, scopes
from graphedit.ops import facts
from graphedit.targets import legality, static
from graphedit.targets.blockers import Blockers
from graphedit.targets.stages.units import Units, can_cross

if TYPE_CHECKING:
    from graphedit import Graph, Node, Target, Tensor
    from graphedit.ops.facts import Fact

FREE_SIZES = "Sizes that are not fixed"


def refusals(graph: Graph, target: Target) -> dict[Node, str]:
    """The main graph's nodes that the target does not take, each with a cause that others share."""
    blockers = Blockers(graph, target)

    def causes(node: Node) -> Iterator[str]:
        inside = (each for body in scopes.bodies(node) for each in order.walk(body))
        yield from (cause.summary for each in (node, *inside) for cause in blockers.of(each))
        # `blockers` blames only where a fault starts. Here any tensor may become an input.
        tensors = [*scopes.reads(node), *filter(scopes.is_used, scopes.present(node.outputs))]
        yield from (c.summary for t in tensors for c in legality.tensor_causes(target, t))
        if target.static and not all(map(static.is_fixed, tensors)):
            yield FREE_SIZES

    return {node: cause for node in order.nodes(graph) if (cause := next(causes(node), None))}


def with_their_units(units: Units, refused: Mapping[Node, str]) -> dict[Node, str]:
    """For the nodes that have a stage. A unit goes to the CPU whole."""
    found = {}
    for node in units.nodes:
        if each := next((n for n in (node, *units.dequantizers(node)) if n in refused), None):
            found[node] = refused[each]
    for unit in {units.of[node] for node in found}:
        read = (t for node in unit.nodes for t in units.reads(node) if t.producer)
        cause = (
            "In a quantized unit with such a node"
            if all(map(can_cross, read))
            else "Joined to such a node by a tensor of unknown type or rank: see set_type()"
        )
        found |= {node: cause for node in unit.nodes if node not in found}
    return found


def _as_input(fact: Fact) -> Fact:
    return facts.Fact(*fact.type)


def sized_elsewhere(units: Units, nodes: list[Node], target: Target) -> list[Node]:
    """Those of a stage whose sizes or ranks are known only by the values that another one gives."""
    if not target.static and target.max_rank is None:
        return []
    own = set(nodes)
    taken = {t for node in nodes for t in units.reads(node) if t.producer not in own}
    if all(inference.proved(tensor).values is None for tensor in taken):
        return []
    walk, found = Walk({}, operators.infer), []

    def is_lost(tensor: Tensor) -> bool:
        here, whole = walk.known.get(tensor) or facts.UNKNOWN, inference.proved(tensor)
        if target.static:
            return facts.integers(here.dims) is None and facts.integers(whole.dims) is not None
        return here.dims is None and whole.dims is not None

    for node in nodes:
        for tensor in scopes.reads(node):
            fact = inference.fact(tensor)
            walk.known.setdefault(tensor, fact if tensor in units.shared else _as_input(fact))
        walk.visit(node)
        if any(map(is_lost, made := scopes.present(node.outputs))):
            found.append(node)
            walk.known |= {tensor: _as_input(inference.fact(tensor)) for tensor in made}
    return found
