"""The only functions that change a loaded model. They check nothing, and journal everything.

Each is a pair: a setter that keeps the maps in step with one field, and a public function that
records the field's old and new value. Undo calls the setter with the old one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit import limits
from graphedit.core.ir import order, scopes
from graphedit.core.ir.state import Declaration, Document, Port, add_use, blank_tensor, drop_use
from graphedit.errors import EditError

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

    from graphedit.core.ir.state import Bodies, Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.arrays import Weight
    from graphedit.tensor import Tensor


def _suspect(tensor: Tensor) -> None:
    """Have the tensor's type looked at again before any type is next read."""
    doc = tensor._graph._doc
    doc.retyped = True
    if tensor._fact is not None:
        doc.suspects[tensor] = None


def _suspect_results(node: Node) -> None:
    doc = node._graph._doc
    doc.retyped = True
    for tensor in node._outputs:
        if tensor is not None and tensor._fact is not None:
            doc.suspects[tensor] = None
    if node._bodies:
        for body in scopes.bodies(node):
            for port in body._inputs:
                _suspect(port.tensor)
    if doc.functions and scopes.root_of(node._graph) is not doc.main:
        doc.forget_types = True


def _use(node: Node) -> None:
    for tensor in node._inputs:
        if tensor is not None:
            add_use(tensor, node)


def _disuse(node: Node) -> None:
    for tensor in node._inputs:
        if tensor is not None:
            drop_use(tensor, node)


def _note_orphans(doc: Document, tensors: Slots) -> None:
    for tensor in tensors:
        if tensor is not None and not tensor._uses:
            doc.orphans.append(tensor)


def put_node(node: Node, after: Node | None) -> None:
    if after is None:
        order.unlink(node)
        node._graph._doc.nodes -= 1
        node._graph._names.nodes.discard(node._name, node)
        _disuse(node)
    else:
        order.link(node, after)
        node._graph._doc.nodes += 1
        node._graph._names.nodes.add(node._name, node)
        _use(node)
    _suspect_results(node)


def add_node(node: Node) -> None:
    """Put a blank node, with its inputs and outputs filled in, at the end of its scope."""
    doc = node._graph._doc
    if doc.nodes >= limits.NODES:
        raise EditError(f"A model cannot be read back with over {limits.NODES:,} nodes. Split it.")
    doc.journal.do(put_node, node, None, node._graph._ring._prev)


def remove_node(node: Node) -> None:
    doc = node._graph._doc
    doc.journal.do(put_node, node, node._prev, None)
    _note_orphans(doc, node._inputs)


def _put_after(node: Node, after: Node) -> None:
    order.unlink(node)
    order.link(node, after)


def move_node(node: Node, after: Node) -> None:
    if after is not node and after is not node._prev:
        node._graph._doc.journal.do(_put_after, node, node._prev, after)


def _put_node_name(node: Node, name: str) -> None:
    index = node._graph._names.nodes
    index.discard(node._name, node)
    index.add(name, node)
    node._name, node._stale = name, True


def rename_node(node: Node, name: str) -> None:
    node._graph._doc.journal.do(_put_node_name, node, node._name, name)


def put_inputs(node: Node, inputs: Slots) -> None:
    _disuse(node)
    node._inputs, node._stale = inputs, True
    _use(node)
    _suspect_results(node)


def set_inputs(node: Node, inputs: Slots) -> None:
    doc, old = node._graph._doc, node._inputs
    doc.journal.do(put_inputs, node, old, inputs)
    _note_orphans(doc, old)


def _put_outputs(node: Node, outputs: Slots) -> None:
    _suspect_results(node)
    for tensor in scopes.present(node._outputs):
        tensor._producer = None
        tensor._graph._roots[tensor] = None
    for tensor in scopes.present(outputs):
        tensor._producer = node
        del tensor._graph._roots[tensor]
    node._outputs, node._stale = outputs, True
    _suspect_results(node)


def set_outputs(node: Node, outputs: Slots) -> None:
    """The new outputs must have no other producer."""
    node._graph._doc.journal.do(_put_outputs, node, node._outputs, outputs)


def _trade_producers(first: Tensor, second: Tensor) -> None:
    """Its own inverse."""
    ours, theirs = first._producer, second._producer
    assert ours is not None and theirs is not None
    first._producer, second._producer = theirs, ours
    for node, old, new in ((ours, first, second), (theirs, second, first)):
        node._outputs = tuple([new if tensor is old else tensor for tensor in node._outputs])
        node._stale = True
        _suspect_results(node)


def trade_producers(first: Tensor, second: Tensor) -> None:
    first._graph._doc.journal.do(_trade_producers, first, second, second)


def put_operator(node: Node, operator: tuple[NodeProto, Bodies | None]) -> None:
    for body in scopes.bodies(node):
        body._owner = None
    node._proto, node._bodies = operator
    node._stale = True
    for body in scopes.bodies(node):
        body._owner = node
    _suspect_results(node)


def set_attributes(node: Node, proto: NodeProto, bodies: Bodies | None) -> None:
    old = node._proto, node._bodies
    node._graph._doc.journal.do(put_operator, node, old, (proto, bodies or None))


def put_tensor(tensor: Tensor, alive: bool) -> None:
    scope = tensor._graph
    tensor._alive = alive
    if alive:
        scope._names.tensors.add(tensor._name, tensor)
    else:
        scope._names.tensors.discard(tensor._name, tensor)
    if tensor._producer is None:
        if alive:
            scope._roots[tensor] = None
        else:
            del scope._roots[tensor]
    _suspect(tensor)


def add_tensor(scope: Graph, name: str, producer: Node | None = None) -> Tensor:
    """A new tensor. Its `producer` is a blank node that is about to be added."""
    tensor = blank_tensor(scope, name)
    tensor._producer = producer
    scope._doc.journal.do(put_tensor, tensor, False, True)
    return tensor


def remove_tensor(tensor: Tensor) -> None:
    tensor._graph._doc.journal.do(put_tensor, tensor, True, False)


def _put_tensor_name(tensor: Tensor, name: str) -> None:
    index = tensor._graph._names.tensors
    index.discard(tensor._name, tensor)
    index.add(name, tensor)
    tensor._name = name
    for node in tensor._uses:
        node._stale = True
    if tensor._producer is not None:
        tensor._producer._stale = True


def rename_tensor(tensor: Tensor, name: str) -> None:
    tensor._graph._doc.journal.do(_put_tensor_name, tensor, tensor._name, name)


def put_weight(tensor: Tensor, weight: Weight | None) -> None:
    tensor._weight = weight
    _suspect(tensor)


def set_weight(tensor: Tensor, weight: Weight | None) -> None:
    journal = tensor._graph._doc.journal
    if weight is not None and weight.blob is not None:
        journal.held_bytes += weight.blob.size
    journal.do(put_weight, tensor, tensor._weight, weight)


def _put_info(tensor: Tensor, info: Declaration | None) -> None:
    tensor._info = info
    tensor._graph._doc.redeclared = True
    _suspect(tensor)


def set_info(tensor: Tensor, info: Declaration | None) -> None:
    tensor._graph._doc.journal.do(_put_info, tensor, tensor._info, info)


def put_ports(scope: Graph, ports: tuple[tuple[Port, ...], tuple[Port, ...]]) -> None:
    inputs, outputs = ports
    if inputs is not scope._inputs:
        for port in scope._inputs:
            port.tensor._input = None
            _suspect(port.tensor)
        for port in inputs:
            port.tensor._input = port
            _suspect(port.tensor)
    if outputs is not scope._outputs:
        for tensor, _ in scope._outputs:
            tensor._exports = tuple(entry for entry in tensor._exports if entry[0] is not scope)
            _suspect(tensor)
        for port in outputs:
            port.tensor._exports += ((scope, port),)
            _suspect(port.tensor)
    scope._inputs, scope._outputs = ports
    if scope._owner is not None:
        _suspect_results(scope._owner)
    scope._doc.forget_types |= scopes.is_function(scope)


def set_ports(
    scope: Graph, inputs: tuple[Port, ...] | None = None, outputs: tuple[Port, ...] | None = None
) -> None:
    old = scope._inputs, scope._outputs
    new = old[0] if inputs is None else inputs, old[1] if outputs is None else outputs
    scope._doc.journal.do(put_ports, scope, old, new)
    if outputs is not None:
        _note_orphans(scope._doc, tuple(port.tensor for port in old[1]))


def _put_place(scope: Graph, place: tuple[Graph | None, bool]) -> None:
    scope._outer, scope._alive = place


def place_scope(scope: Graph, outer: Graph | None, *, alive: bool = True) -> None:
    scope._doc.journal.do(_put_place, scope, (scope._outer, scope._alive), (outer, alive))


def _put_scope_proto(scope: Graph, proto: GraphProto | FunctionProto) -> None:
    before = scopes.opsets(scope)
    scope._proto = proto
    _forget_types_if(scope._doc, before != scopes.opsets(scope))


def set_scope_proto(scope: Graph, proto: GraphProto | FunctionProto) -> None:
    scope._doc.journal.do(_put_scope_proto, scope, scope._proto, proto)


def _put_header(doc: Document, header: ModelProto) -> None:
    before = doc.header.ir_version, scopes.opsets(doc.main)
    doc.header = header
    _forget_types_if(doc, before != (header.ir_version, scopes.opsets(doc.main)))


def set_header(doc: Document, header: ModelProto) -> None:
    doc.journal.do(_put_header, doc, doc.header, header)


def _put_functions(doc: Document, functions: tuple[Graph, ...]) -> None:
    doc.functions = functions
    _forget_types_if(doc, True)


def set_functions(doc: Document, functions: tuple[Graph, ...]) -> None:
    doc.journal.do(_put_functions, doc, doc.functions, functions)


def _forget_types_if(doc: Document, changed: bool) -> None:
    doc.forget_types |= changed
    doc.retyped |= changed


def _put_nothing(doc: Document, nothing: None) -> None:
    """A record with no effect still tells `save` to write the model anew."""


def mark_edited(doc: Document) -> None:
    doc.journal.do(_put_nothing, doc, None, None)


def nodes_added_since(doc: Document, mark: int) -> list[Node]:
    records = doc.journal.records[mark:]
    return [node for setter, node, old, _ in records if setter is put_node and old is None]


def _put_loaded_infos(scope: Graph, infos: list[tuple[Tensor | None, ValueInfoProto]]) -> None:
    scope._loaded_infos = infos


def set_loaded_infos(scope: Graph, infos: list[tuple[Tensor | None, ValueInfoProto]]) -> None:
    scope._doc.journal.do(_put_loaded_infos, scope, scope._loaded_infos, infos)
