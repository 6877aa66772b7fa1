"""Making a scope equal to a proto that another tool derived from it, keeping what survives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from onnx import GraphProto, NodeProto

from graphedit.core.infer import declarations
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import bodies_in, weights_of
from graphedit.core.ir.state import Port, blank_node
from graphedit.core.mutate import declaring, graft, primitives, wiring
from graphedit.ops import facts
from graphedit.storage import arrays, wire
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def reconcile(scope: Graph, proto: GraphProto, outer: Mapping[str, Tensor | None] = {}) -> None:
    """`proto` is sorted, and has the scope's inputs. Tensors are matched by name."""
    _Reconciler(scope, outer).follow(proto)


class _Reconciler(graft.Graft):
    def __init__(self, scope: Graph, outer: Mapping[str, Tensor | None]) -> None:
        super().__init__(scope, outer)
        self.old = {tensor._name: tensor for tensor in scopes.tensors_of(scope)}
        self.makers = {name: tensor._producer for name, tensor in self.old.items()}
        self.leftover = dict.fromkeys(scopes.ring(scope))
        self.known.update((t._name, t) for t, _ in scope._inputs if t._alive)

    def follow(self, proto: GraphProto) -> None:
        scope = self.scope
        for weight in weights_of(proto):
            self.follow_weight(weight)
        for node in proto.node:
            self.follow_node(node)
        results = scopes.present(self.resolve(output.name) for output in proto.output)
        results = [t if t._graph is scope else wiring.identity(t, scope) for t in results]
        ports = (Port(t, port.declaration) for t, port in zip(results, scope._outputs, strict=True))
        primitives.set_ports(scope, outputs=tuple(ports))
        for leftover in self.leftover:
            wiring.drop_node(leftover)
        for tensor in scopes.roots(scope):
            if not constants.is_input(tensor) and not scopes.is_used(tensor):
                primitives.remove_tensor(tensor)
        for info in (*proto.value_info, *proto.output):
            self.follow_type(self.known.maps[0].get(text(info.name)), facts.from_type(info.type))

    def follow_type(self, tensor: Tensor | None, stated: facts.Fact) -> None:
        """Keep the numbers that the tool worked out, where inference finds none."""
        if tensor is not None and tensor._alive and tensor._producer is not None:
            known = declarations.shown(tensor)
            stated = facts.map_dims(stated, lambda dim: dim if isinstance(dim, int) else None)
            better = facts.with_hint(known, stated)
            if better.type != known.type:
                declaring.declare(tensor, better)

    def claim(self, name: str, maker: Node | None = None) -> Tensor:
        """The tensor of this name, freed from any other node that made it."""
        tensor = self.old.get(text(name)) or self.define(name)
        if (former := tensor._producer) is not None and former is not maker:
            primitives.set_outputs(
                former, tuple(None if t is tensor else t for t in former._outputs)
            )
        self.known[text(name)] = tensor
        return tensor

    def follow_weight(self, proto: arrays.AnyTensorProto) -> None:
        name = arrays.dense_part(proto).name
        held = constants.held(self.old[name]) if name in self.old else None
        tensor = self.claim(name)
        if held is None or not arrays.same_values(held, proto):
            graft.give_value(tensor, graft.weight_from(proto))
        elif tensor._weight is None:
            graft.give_value(tensor, graft.weight_from(held))

    def survivor(self, proto: NodeProto) -> Node | None:
        named = self.scope._names.nodes.holders(text(proto.name))
        operator = scopes.plain_domain(proto.domain), proto.op_type
        for node in (*named, *(self.makers.get(text(name)) for name in proto.output)):
            if node is not None and node in self.leftover and scopes.call_key(node)[:2] == operator:
                del self.leftover[node]
                return node
        return None

    def follow_node(self, proto: NodeProto) -> None:
        node = self.survivor(proto)
        if node is None:
            for rival in list(self.scope._names.nodes.holders(text(proto.name))):
                if rival in self.leftover:
                    primitives.rename_node(rival, "")
            node = blank_node(self.scope, proto, self.node_name(proto.name), text(proto.op_type))
            primitives.add_node(node)
        primitives.move_node(node, self.scope._ring._prev)
        if (inputs := tuple(map(self.resolve, proto.input))) != node._inputs:
            primitives.set_inputs(node, inputs)
        updated = wire.clone(node._proto, "attribute")
        updated.attribute.extend(proto.attribute)
        if node._bodies:
            for attribute in proto.attribute:
                for body, inner in zip(
                    node._bodies.get(attribute.name, ()), bodies_in(attribute), strict=True
                ):
                    reconcile(body, inner, self.known)
        elif (bodies := self.bodies(proto)) or updated != node._proto:
            graft.attach(node, updated, bodies)
        outputs = tuple(self.claim(name, node) if name else None for name in proto.output)
        for tensor in scopes.present(outputs):
            if tensor._weight is not None:
                primitives.set_weight(tensor, None)
        if outputs != node._outputs:
            primitives.set_outputs(node, outputs)
