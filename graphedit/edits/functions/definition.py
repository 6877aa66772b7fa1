"""Writing some nodes as a function."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from onnx import AttributeProto, FunctionProto, NodeProto

from graphedit.core.check import dump
from graphedit.core.ir import constants, order, scopes
from graphedit.core.ir.names import Index
from graphedit.core.mutate import wiring
from graphedit.display import identifiers
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# A Constant node with more elements holds a weight, which would tie the function to one place.
_LARGEST_LITERAL = 8


def with_inner(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, and those in their bodies."""
    found = []
    for node in nodes:
        found += [node, *(inner for body in scopes.bodies(node) for inner in order.walk(body))]
    return found


def references(nodes: Iterable[Node]) -> dict[str, AttributeProto]:
    """The attributes that the nodes take from the function around them, for a call to hand on."""
    return {
        own.ref_attr_name: AttributeProto(type=own.type, ref_attr_name=own.ref_attr_name)
        for node in with_inner(nodes)
        for own in node._proto.attribute
        if own.ref_attr_name
    }


def define(
    computing: list[Node], results: list[Tensor], name: str, domain: str, module: str
) -> tuple[FunctionProto, list[Tensor]]:
    """The function, with `module` taken off its names, and the arguments of its call."""
    nodes = _with_literals(computing)
    names = _Names(nodes, module)
    function = FunctionProto(name=name, domain=domain, attribute=list(references(nodes)))
    function.node.extend(map(names.proto, nodes))
    for side, given in (("input", names.parameters), ("output", map(names.of, results))):
        for each in given:
            wire.set_text(function, side, each)
    used = {"", *map(scopes.domain_of, with_inner(nodes))}
    for imported, version in scopes.opsets(nodes[0]._graph).items():
        if imported in used:
            function.opset_import.add(domain=imported, version=version)
    return function, list(names.parameters.values())


def _with_literals(nodes: list[Node]) -> list[Node]:
    """Each node after the small Constant nodes that it reads, unless a body reads those too."""
    in_bodies = {tensor for node in nodes for tensor in scopes.implicit_inputs(node)}
    found: dict[Node, None] = {}
    for node in nodes:
        for tensor in scopes.present(node._inputs):
            held = None if tensor in in_bodies else constants.held_by_node(tensor._producer)
            if tensor._producer and held is not None and math.prod(held.dims) <= _LARGEST_LITERAL:
                found[tensor._producer] = None
        found[node] = None
    return list(found)


class _Names:
    """What tensors are called inside. Bodies are copied as they are, so their names stay.

    Each use of a constant gets a parameter, since an exporter merges constants that happen to be
    equal, and another call may have two where this one has one.
    """

    def __init__(self, nodes: list[Node], module: str) -> None:
        self._prefix, self._node_names = module and f"{module}/", Index["Node"]()
        implicit = dict.fromkeys(t for node in nodes for t in scopes.implicit_inputs(node))
        kept: Index[Tensor] = Index()
        for tensor in implicit:
            if kept.holders(tensor._name):  # One is of a body around, and hides the other.
                wiring.give_fresh_name(tensor)
            kept.add(tensor._name, tensor)
        bodies = (s for node in nodes for b in scopes.bodies(node) for s in scopes.all_scopes(b))
        for tensor in (tensor for body in bodies for tensor in scopes.tensors_of(body)):
            kept.add(tensor._name, tensor)

        self._names: dict[object, str] = {tensor: tensor._name for tensor in implicit}
        for tensor in (tensor for node in nodes for tensor in scopes.present(node._outputs)):
            if tensor not in implicit:
                short = tensor._name.removeprefix(self._prefix) or tensor._name
                self._names[tensor] = kept.fresh(short, 1)
                kept.add(self._names[tensor], tensor)
        self.parameters = self._parameters(nodes, identifiers.Identifiers(kept.first))

    def _parameters(self, nodes: list[Node], free: identifiers.Identifiers) -> dict[str, Tensor]:
        """By name, what the call passes: first the computed tensors, and then the constants."""
        inside = set(nodes)
        uses: dict[object, tuple[Tensor, Node]] = {}
        for node in nodes:
            for slot, tensor in enumerate((*node._inputs, *scopes.implicit_inputs(node))):
                if tensor is not None and tensor._producer not in inside:
                    is_own = slot < len(node._inputs) and constants.is_constant(tensor)
                    uses.setdefault((node, slot) if is_own else tensor, (tensor, node))
        unnamed = [key for key in uses if key not in self._names]
        names = free.take_for([identifiers.of_input(*uses[key]) for key in unnamed])
        self._names.update(zip(unnamed, names, strict=True))
        keys = sorted(uses, key=lambda key: constants.is_constant(uses[key][0]))
        return {self._names[key]: uses[key][0] for key in keys}

    def of(self, tensor: Tensor | None) -> str:
        return "" if tensor is None else self._names[tensor]

    def proto(self, node: Node) -> NodeProto:
        # Device configurations name tensors, and describe one place in the model.
        dropped = "input", "output", "name", "device_configurations"
        proto = wire.clone(dump.node_proto(node), *dropped)
        for slot, tensor in enumerate(node._inputs):
            wire.set_text(proto, "input", self._names.get((node, slot)) or self.of(tensor))
        for tensor in node._outputs:
            wire.set_text(proto, "output", self.of(tensor))
        if node._name:
            name = self._node_names.fresh(node._name.removeprefix(self._prefix), 1)
            self._node_names.add(name, node)
            wire.set_text(proto, "name", name)
        _forget_sizes(proto)
        return proto


def _forget_sizes(node: NodeProto) -> None:
    """Those that its bodies declare hold for one call alone. onnxruntime needs the ranks."""
    for body in wire.messages_in(node, "GraphProto"):
        body.ClearField("value_info")
        for port in (*body.input, *body.output):
            kind = port.type
            while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
                kind = getattr(kind, field).elem_type
            for dim in kind.tensor_type.shape.dim:
                dim.ClearField("value")
