"""The only functions that change a loaded model. They check nothing, and journal everything.

Each is a pair: a setter that keeps the maps in step with one field, and a public function that
records the field's old and new value. Undo calls the setter with the old one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit import limits
from graphedit.core.ir import changes, order, scopes
from graphedit.core.ir.state import Declaration, Document, Port, add_use, blank_tensor, drop_use
from graphedit.errors import EditError

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

    from graphedit.core.ir.state import Bodies, Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.arrays import Weight
    from graphedit.tensor import Tensor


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
        if node._graph._doc.functions:
            changes.scope_changed(node._graph)
    else:
        order.link(node, after)
        node._graph._doc.nodes += 1
        node._graph._names.nodes.add(node._name, node)
        _use(node)
        changes.node_added(node)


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
    changes.before_node_changes(node)
    _disuse(node)
    node._inputs, node._stale = inputs, True
    _use(node)


def set_inputs(node: Node, inputs: Slots) -> None:
    doc, old = node._graph._doc, node._inputs
    doc.journal.do(put_inputs, node, old, inputs)
    _note_orphans(doc, old)


def _put_outputs(node: Node, outputs: Slots) -> None:
    changes.before_node_changes(node)
    for tensor in scopes.present(node._outputs):
        tensor._producer = None
        tensor._graph._roots[tensor] = None
    for tensor in scopes.present(outputs):
        changes.before_tensor_changes(tensor)
        tensor._producer = node
        del tensor._graph._roots[tensor]
    node._outputs, node._stale = outputs, True


def set_outputs(node: Node, outputs: Slots) -> None:
    """The new outputs must have no other producer."""
    node._graph._doc.journal.do(_put_outputs, node, node._outputs, outputs)


def _trade_producers(first: Tensor, second: Tensor) -> None:
    """Its own inverse."""
    ours, theirs = first._producer, second._producer
    assert ours is not None and theirs is not None
    changes.before_node_changes(ours)
    changes.before_node_changes(theirs)
    first._producer, second._producer = theirs, ours
    for node, old, new in ((ours, first, second), (theirs, second, first)):
        node._outputs = tuple([new if tensor is old else tensor for tensor in node._outputs])
        node._stale = True


def trade_producers(first: Tensor, second: Tensor) -> None:
    first._graph._doc.journal.do(_trade_producers, first, second, second)


def put_operator(node: Node, operator: tuple[NodeProto, Bodies | None]) -> None:
    changes.before_node_changes(node)
    for body in scopes.bodies(node):
        body._owner = None
    node._proto, node._bodies = operator
    node._stale = True
    for body in scopes.bodies(node):
        body._owner = node
    if node._bodies:  # The new bodies' inputs now take their types from this node.
        changes.before_node_changes(node)


def set_attributes(node: Node, proto: NodeProto, bodies: Bodies | None) -> None:
    old = node._proto, node._bodies
    node._graph._doc.journal.do(put_operator, node, old, (proto, bodies or None))


def put_tensor(tensor: Tensor, alive: bool) -> None:
    scope = tensor._graph
    tensor._alive = alive
    if alive:
        scope._names.tensors.add(tensor._name, tensor)
        changes.tensor_added(tensor)
    else:
        scope._names.tensors.discard(tensor._name, tensor)
    if tensor._producer is None:
        if alive:
            scope._roots[tensor] = None
        else:
            del scope._roots[tensor]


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
    changes.before_tensor_changes(tensor)
    tensor._weight = weight


def set_weight(tensor: Tensor, weight: Weight | None) -> None:
    journal = tensor._graph._doc.journal
    if weight is not None and weight.blob is not None:
        journal.held_bytes += weight.blob.size
    journal.do(put_weight, tensor, tensor._weight, weight)


def _put_info(tensor: Tensor, info: Declaration | None) -> None:
    changes.before_tensor_changes(tensor)
    tensor._info = info
    tensor._graph._doc.redeclared = True


def set_info(tensor: Tensor, info: Declaration | None) -> None:
    tensor._graph._doc.journal.do(_put_info, tensor, tensor._info, info)


def put_ports(scope: Graph, ports: tuple[tuple[Port, ...], tuple[Port, ...]]) -> None:
    inputs, outputs = ports
    if scope._owner is not None:
        changes.before_node_changes(scope._owner)
    changes.scope_changed(scope)
    if inputs is not scope._inputs:
        for port in (*scope._inputs, *inputs):
            changes.before_tensor_changes(port.tensor)
        for port in scope._inputs:
            port.tensor._input = None
        for port in inputs:
            port.tensor._input = port
    if outputs is not scope._outputs:
        for port in (*scope._outputs, *outputs):
            changes.before_tensor_changes(port.tensor)
        for tensor, _ in scope._outputs:
            tensor._exports = tuple(entry for entry in tensor._exports if entry[0] is not scope)
        for port in outputs:
            port.tensor._exports += ((scope, port),)
    scope._inputs, scope._outputs = ports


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
    before = scopes.typing_context(doc)
    doc.header = header
    _forget_types_if(doc, before != scopes.typing_context(doc))


def set_header(doc: Document, header: ModelProto) -> None:
    doc.journal.do(_put_header, doc, doc.header, header)


def _put_functions(doc: Document, functions: tuple[Graph, ...]) -> None:
    doc.functions = functions
    _forget_types_if(doc, True)


def set_functions(doc: Document, functions: tuple[Graph, ...]) -> None:
    doc.journal.do(_put_functions, doc, doc.functions, functions)


def _forget_types_if(doc: Document, changed: bool) -> None:
    if changed:
        changes.everything_changed(doc.changes)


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
