"""Surgery on a graph's inputs and outputs, for taking models apart and joining them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations
from graphedit.core.ir import scopes
from graphedit.core.ir.state import Port
from graphedit.core.mutate import primitives, wiring

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.ops.facts import Fact
    from graphedit.tensor import Tensor


def detach_as_inputs(types: Mapping[Tensor, Fact]) -> list[Port]:
    """Part the tensors from their producers and values. Gives ports to list as inputs."""
    # Node by node, since setting a node's outputs costs as much as it has of them.
    for node in dict.fromkeys(t._producer for t in types if t._producer is not None):
        outputs = (_stand_in(node, t) if t and t in types else t for t in node._outputs)
        primitives.set_outputs(node, tuple(outputs))
    return [_input_port(tensor, fact) for tensor, fact in types.items()]


def _stand_in(node: Node, output: Tensor) -> Tensor:
    name = scopes.fresh_tensor_name(node._graph, f"{output._name}_unused")
    return primitives.add_tensor(node._graph, name)


def _input_port(tensor: Tensor, fact: Fact) -> Port:
    if tensor._input is not None and tensor._weight is None:
        return tensor._input
    primitives.set_weight(tensor, None)
    primitives.set_info(tensor, None)
    return Port(tensor, declarations.stating(fact))


def free_names(graph: Graph, names: Iterable[str]) -> None:
    """Rename the inner tensors that have these names, so that new ports can take them."""
    for name in names:
        for rival in sorted(scopes.rivals(graph, name), key=lambda tensor: tensor._serial):
            if rival._graph is not graph or not (rival._input or rival._exports):
                wiring.give_fresh_name(rival)
