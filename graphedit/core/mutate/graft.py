"""Copying nodes and bodies from protos into a model that is being edited."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from graphedit import limits
from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.core.ir.load import GRAPH_LISTS, bodies_in, ports_of, weights_of
from graphedit.core.ir.state import Declaration, Port, blank_node, blank_tensor, start_scope
from graphedit.core.mutate import header, primitives, site, wiring
from graphedit.errors import EditError, suggestion
from graphedit.storage import wire
from graphedit.storage.arrays import AnyTensorProto, Weight, dense_part
from graphedit.storage.blobs import blob_of
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.core.ir.state import Bodies, Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def require_shallow(depth: int) -> None:
    if depth > limits.NESTING:
        raise EditError(
            f"That would nest bodies {depth} deep, and protobuf cannot read a model back past "
            f"{limits.NESTING}. Flatten the control flow."
        )


def new_body(outer: Graph, proto: GraphProto) -> Graph:
    require_shallow(len(scopes.chain(outer)))
    body = start_scope(object.__new__(type(outer)), outer._doc, outer._names, proto, outer)
    body._alive = False
    primitives.place_scope(body, outer)
    return body


def takes_initializers(scope: Graph) -> bool:
    if scope._outer is None:
        return not scopes.is_function(scope)
    return scope._doc.header.ir_version > 3


def constant_node(value: AnyTensorProto) -> NodeProto:
    proto = NodeProto(op_type="Constant")
    if dense_part(value) is value:
        proto.attribute.add(name="value", type=AttributeProto.TENSOR, t=value)
    else:
        proto.attribute.add(
            name="sparse_value", type=AttributeProto.SPARSE_TENSOR, sparse_tensor=value
        )
    return proto


def add_constant(scope: Graph, weight: Weight, name: str) -> Tensor:
    """An initializer, or a Constant node where the scope can have none. `name` must be free."""
    if not takes_initializers(scope) and not scopes.is_function(scopes.root_of(scope)):
        scope = scope._doc.main
    tensor = primitives.add_tensor(scope, name)
    give_value(tensor, weight)
    return tensor


def give_value(tensor: Tensor, weight: Weight) -> None:
    """Make a constant of a tensor that no node produces."""
    scope = tensor._graph
    if tensor._weight is not None or takes_initializers(scope):
        primitives.set_weight(tensor, weight)
        return
    scope._doc.blobs += filter(None, [weight.blob])
    name = site.node_name(scope, "Constant")
    node = blank_node(scope, constant_node(weight.proto), name, "Constant")
    primitives.add_node(node, scope._ring)
    primitives.set_outputs(node, (tensor,))


def turn_into_initializers(node: Node, weights: Iterable[Weight | None]) -> None:
    """Remove the node. Each output with a weight lives on, so that no reader is touched."""
    outputs = node._outputs
    kept = [(t, weight) for t, weight in zip(outputs, weights, strict=True) if t and weight]
    staying = {tensor for tensor, _ in kept}
    primitives.set_outputs(node, tuple([None if t in staying else t for t in outputs]))
    primitives.remove_node(node)
    for tensor, weight in kept:
        primitives.set_weight(tensor, weight)
        if tensor._info is not None:
            primitives.set_info(tensor, None)


def weight_from(proto: AnyTensorProto) -> Weight:
    return Weight(proto, blob_of(dense_part(proto)))


class Graft:
    """Copies into one scope. Names are kept where they are free, and changed where they clash.

    `known` says what the protos' names mean. Any other name is looked up in the scope.
    """

    def __init__(
        self, scope: Graph, known: Mapping[str, Tensor | None] = {}, prefix: str = ""
    ) -> None:
        self.scope, self.prefix = scope, prefix
        self.known: ChainMap[str, Tensor | None] = ChainMap({}, known)  # type: ignore[arg-type]

    def resolve(self, name: str) -> Tensor | None:
        name = text(name)
        if name in self.known or not name:
            return self.known.get(name)
        tensor = scopes.visible(self.scope, name)
        if tensor is None:
            raise EditError(
                f"The proto reads {name!r}, and no tensor in scope has that name."
                + suggestion(name, self.scope._names.tensors.first)
            )
        return tensor

    def tensor_name(self, name: str) -> str:
        name = self.prefix + text(name)
        taken = not name or scopes.rivals(self.scope, name)
        return scopes.fresh_tensor_name(self.scope, name or "unnamed") if taken else name

    def node_name(self, name: str) -> str:
        name = name and self.prefix + text(name)
        taken = scopes.has_node_named(self.scope, name)
        return scopes.fresh_node_name(self.scope, name) if taken else name

    def define(self, name: str) -> Tensor:
        tensor = self.known[text(name)] = primitives.add_tensor(self.scope, self.tensor_name(name))
        return tensor

    def outputs(self, node: Node) -> Slots:
        """Blank outputs for a blank node. The scope does not know their names until it is added."""
        made: list[Tensor | None] = []
        taken: set[str] = set()
        for name in node._proto.output:
            if not name:
                made.append(None)
                continue
            free = self.tensor_name(name)
            while free in taken:
                free = scopes.fresh_tensor_name(self.scope, f"{free}_{len(made)}")
            taken.add(free)
            tensor = self.known[text(name)] = blank_tensor(self.scope, free, node)
            made.append(tensor)
        return tuple(made)

    def constant(self, proto: AnyTensorProto) -> Tensor:
        name = text(dense_part(proto).name)
        free = self.tensor_name(name)
        if not takes_initializers(self.scope):
            free = scopes.fresh_tensor_name(self.scope, free)
        tensor = self.known[name] = add_constant(self.scope, weight_from(proto), free)
        return tensor

    def node(self, proto: NodeProto) -> Node:
        scope, op_type, name = self.scope, text(proto.op_type), self.node_name(proto.name)
        if not name and scope is scope._doc.focus and scope._doc.site is not None:
            name = site.node_name(scope, op_type)
        node = blank_node(scope, proto, name, op_type)
        inputs = tuple(map(self.resolve, proto.input))
        bodies = self.bodies(proto)
        node._outputs = self.outputs(node)
        primitives.add_node(node, site.predecessor(scope, inputs))
        wiring.connect(node, inputs)
        if bodies:
            attach(node, proto, bodies)
        return node

    def bodies(self, proto: NodeProto) -> Bodies:
        groups = {text(attribute.name): bodies_in(attribute) for attribute in proto.attribute}
        return {name: tuple(map(self.body, group)) for name, group in groups.items() if group}

    def body(self, proto: GraphProto) -> Graph:
        body = new_body(self.scope, wire.compact(wire.clone(proto, *GRAPH_LISTS)))
        inner = Graft(body, self.known, self.prefix)
        ports = [Port(inner.define(info.name), Declaration(info, None)) for info in proto.input]
        primitives.set_ports(body, inputs=tuple(ports))
        results = inner.contents(proto)
        for node in scopes.ring(body):
            header.import_domain(body, scopes.domain_of(node), None)
        results = [t if t._graph is body else wiring.identity(t, body) for t in results]
        outputs = [
            Port(t, Declaration(info, inference.types(t)))
            for t, info in zip(results, proto.output, strict=True)
        ]
        primitives.set_ports(body, outputs=tuple(outputs))
        return body

    def contents(self, proto: GraphProto | FunctionProto) -> list[Tensor]:
        """Copy the constants and nodes, and give the tensors that the proto's outputs name."""
        for weight in weights_of(proto):
            default_of = self.known.maps[0].get(text(dense_part(weight).name))
            if default_of is not None and default_of._input is not None:
                primitives.set_weight(default_of, weight_from(weight))
            else:
                self.constant(weight)
        for node in _sorted(proto.node):
            self.node(node)
        for info in proto.value_info:
            tensor = self.known.maps[0].get(text(info.name))
            if tensor is not None and tensor._producer is not None and tensor._info is None:
                primitives.set_info(tensor, Declaration(info, inference.types(tensor)))
        return scopes.present(self.resolve(info.name) for info in ports_of(proto, "output"))


def _sorted(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Each node after those it reads from. What is left over is in a cycle, and is refused."""
    pending, ordered = list(nodes), []
    unmade = {name for node in pending for name in node.output if name}
    while pending:
        blocked = []
        for node in pending:
            if unmade.isdisjoint(node.input):
                ordered.append(node)
                unmade.difference_update(node.output)
            else:
                blocked.append(node)
        if len(blocked) == len(pending):
            break
        pending = blocked
    return ordered + pending


def attach(node: Node, proto: NodeProto, bodies: Bodies) -> None:
    """Give a node its attributes and bodies. Bodies that it had and now lacks are removed."""
    had = scopes.bodies(node)
    wanted = [body for group in bodies.values() for body in group]
    for body in wanted:
        _require_attachable(node, body, wanted)
    primitives.set_attributes(node, proto, bodies)
    for body in had:
        if body not in wanted:
            wiring.drop_scope(body)
    for body in wanted:
        if body not in had:
            _adopt(node, body)
    if wanted:
        for tensor in scopes.implicit_inputs(node):
            wiring.reach(tensor, node)


def _require_attachable(node: Node, body: Graph, wanted: list[Graph]) -> None:
    if body._outer is None or body._names is not node._graph._names or not body._alive:
        cause = "was not made by this graph's body(), or was removed"
    elif body._owner not in (None, node) or wanted.count(body) > 1:
        cause = "is attached already, and a body has one owner"
    elif scopes.encloses(body, node._graph):
        cause = "holds the node itself"
    else:
        return
    raise EditError(f"A body given to {scopes.label(node)} {cause}. Make a new one with body().")


def _adopt(node: Node, body: Graph) -> None:
    """A body may have been started in another scope than the one that its owner landed in."""
    if body._outer is node._graph:
        return
    primitives.place_scope(body, node._graph)
    for scope in scopes.all_scopes(body):
        require_shallow(len(scopes.chain(scope)) - 1)
        for tensor in scopes.tensors_of(scope):
            if any(not scopes.encloses(body, r._graph) for r in scopes.rivals(scope, tensor._name)):
                wiring.give_fresh_name(tensor)
