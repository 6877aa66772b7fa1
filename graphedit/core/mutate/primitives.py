"""The only functions that change a loaded model. They check nothing, and journal everything.

Each is a pair: a setter that keeps the maps in step with one field, and a public function that
records the field's old and new value. Undo calls the setter with the old one.

An interrupt may stop a setter at any line, or come just before or after it. Called again with
either value of its record, it must then leave what one whole call does. So a setter notes the
change, takes the present value out of the maps, sets the field, and only then puts the new one in.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING

from graphedit import limits
from graphedit.core.ir import changes, order, scopes
from graphedit.core.ir.slots import WIDE, Ports, WideInputs
from graphedit.core.ir.state import Declaration, Document, Port, add_use, blank_tensor, drop_use
from graphedit.errors import EditError
from graphedit.storage import wire

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        ValueInfoProto,
    )

    from graphedit.core.ir.journal import Record
    from graphedit.core.ir.state import Bodies, Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.arrays import Weight
    from graphedit.tensor import Tensor


def _note_orphans(doc: Document, tensors: Iterable[Tensor | None]) -> None:
    """Note those that may be constants which nothing reads any more."""
    for tensor in tensors:
        if tensor is not None and not tensor._uses:
            node = tensor._producer
            if node is None or node._op_type == "Constant":
                doc.orphans.append(tensor)


def put_node(node: Node, presence: tuple[Node, Slots] | None) -> None:
    """A node comes and goes with its outputs. `presence` is the node before it, and those."""
    scope = node._graph
    doc, names = scope._doc, scope._names
    if presence is None:
        if node._key >= 0:
            order.unlink(node)
        names.nodes.discard(node._name, node)
        for tensor in node._inputs:
            if tensor is not None:
                drop_use(tensor, node)
        for tensor in node._outputs:
            if tensor is not None:
                tensor._alive = False
                names.tensors.discard(tensor._name, tensor)
        if doc.functions:
            changes.scope_changed(scope)
    else:
        if node._key < 0:
            order.link(node, presence[0])
        names.nodes.add(node._name, node)
        for tensor in node._inputs:
            if tensor is not None:
                add_use(tensor, node)
        for tensor in node._outputs:
            if tensor is not None:
                tensor._alive = True
                names.tensors.add(tensor._name, tensor)
                changes.tensor_added(tensor)
        changes.node_added(node)


def add_node(node: Node, after: Node | None = None) -> None:
    """Put a blank node, with its inputs and its blank outputs, after another or else last."""
    doc = node._graph._doc
    if doc.nodes >= limits.NODES:
        raise EditError(f"A model cannot be read back with over {limits.NODES:,} nodes. Split it.")
    doc.journal.do(put_node, node, None, (after or node._graph._ring._prev, node._outputs))


def remove_node(node: Node) -> None:
    """Remove a node and its outputs."""
    doc = node._graph._doc
    doc.journal.do(put_node, node, (node._prev, node._outputs), None)
    _note_orphans(doc, node._inputs)


def put_splice(old: Node, state: tuple[Node, Node | None, str, Tensor, Tensor]) -> None:
    """`state` has the successor, the node before `old` until that goes, and the successor's name.

    Then come the tensors that `old` and the successor are to make.
    """
    new, before, name, ours, theirs = state
    if before is not None:
        _put_node_name(new, name)
        put_node(old, (before, old._outputs))
        changes.before_node_changes(new)
    changes.before_node_changes(old)
    old._outputs, new._outputs = (ours,), (theirs,)
    ours._producer, theirs._producer = old, new
    old._stale = new._stale = True
    if before is None:
        put_node(old, None)
        _put_node_name(new, name)


def splice(old: Node, new: Node, name: str) -> None:
    """In one record: `new` makes the one output of `old` and is called `name`, and `old` goes."""
    doc, (kept,), (spare,) = old._graph._doc, old._outputs, new._outputs
    assert kept is not None and spare is not None
    before = new, old._prev, new._name, kept, spare
    doc.journal.do(put_splice, old, before, (new, None, name, spare, kept))
    _note_orphans(doc, old._inputs)


def spelt_out(record: Record) -> list[Record]:
    """For counting what came, went and changed: a splice as its trade and its removal."""
    setter, node, old, _ = record
    if setter is not put_splice:
        return [record]
    return [(_put_producers, old[3], None, None), (put_node, node, (old[1], ()), None)]


def _put_after(node: Node, after: Node) -> None:
    if node._key >= 0:
        order.unlink(node)
    order.link(node, after)


def move_node(node: Node, after: Node) -> None:
    if after is not node and after is not node._prev:
        node._graph._doc.journal.do(_put_after, node, node._prev, after)


def _put_node_name(node: Node, name: str) -> None:
    index = node._graph._names.nodes
    index.discard(node._name, node)
    node._name, node._stale = name, True
    index.add(name, node)


def rename_node(node: Node, name: str) -> None:
    node._graph._doc.journal.do(_put_node_name, node, node._name, name)


def put_inputs(node: Node, inputs: Slots) -> None:
    changes.before_node_changes(node)
    for tensor in node._inputs:
        if tensor is not None:
            drop_use(tensor, node)
    node._inputs, node._stale = inputs, True
    for tensor in inputs:
        if tensor is not None:
            add_use(tensor, node)


def set_inputs(node: Node, inputs: Slots) -> None:
    doc, old = node._graph._doc, tuple(node._inputs)
    doc.journal.do(put_inputs, node, old, inputs)
    _note_orphans(doc, old)


def _widened(node: Node) -> WideInputs:
    if not isinstance(node._inputs, WideInputs):
        node._inputs = WideInputs(node._inputs)
    return node._inputs


def _put_wide_input(node: Node, slot: tuple[int, Slots]) -> None:
    changes.before_node_changes(node)
    inputs, (index, entry) = _widened(node), slot
    if (former := inputs.release(index)) is not None:
        drop_use(former, node)
    inputs.put(index, entry)
    node._stale = True
    for tensor in scopes.present(entry):
        add_use(tensor, node)


def _set_slot(node: Node, index: int, entry: Slots) -> None:
    doc, inputs = node._graph._doc, node._inputs
    if len(inputs) <= WIDE:
        set_inputs(node, (*inputs[:index], *entry, *inputs[index + 1 :]))
        return
    old = tuple(inputs[index : index + 1])
    doc.journal.do(_put_wide_input, node, (index, old), (index, entry))
    _note_orphans(doc, old)


def set_input(node: Node, index: int, tensor: Tensor | None) -> None:
    """Change one input, or add one after the last."""
    _set_slot(node, index, (tensor,))


def drop_last_input(node: Node) -> None:
    _set_slot(node, len(node._inputs) - 1, ())


def swap_input(node: Node, old: Tensor, new: Tensor) -> None:
    """Have the node read `new` wherever it reads `old`."""
    if node._inputs == (old,):
        set_inputs(node, (new,))
    elif len(node._inputs) <= WIDE:
        set_inputs(node, _swapped(node._inputs, old, new))
    else:
        for index in sorted(_widened(node).indices.get(old, ())):
            set_input(node, index, new)


def _put_outputs(node: Node, outputs: Slots) -> None:
    changes.before_node_changes(node)
    for tensor in scopes.present(node._outputs):
        tensor._producer = None
        tensor._graph._roots[tensor] = None
    for tensor in scopes.present(outputs):
        changes.before_tensor_changes(tensor)
    node._outputs, node._stale = outputs, True
    for tensor in scopes.present(outputs):
        tensor._producer = node
        tensor._graph._roots.pop(tensor, None)


def set_outputs(node: Node, outputs: Slots) -> None:
    """The new outputs must have no other producer."""
    node._graph._doc.journal.do(_put_outputs, node, node._outputs, outputs)


def _put_producers(first: Tensor, state: tuple[Tensor, Node, Node]) -> None:
    """`state` has a second tensor, and the two nodes that are to make the first and the second."""
    second, ours, theirs = state
    changes.before_node_changes(ours)
    changes.before_node_changes(theirs)
    first._producer, second._producer = ours, theirs
    if len(ours._outputs) == len(theirs._outputs) == 1:
        ours._outputs, theirs._outputs = (first,), (second,)
    else:
        ours._outputs = _swapped(ours._outputs, second, first)
        theirs._outputs = _swapped(theirs._outputs, first, second)
    ours._stale = theirs._stale = True


def _swapped(slots: Iterable[Tensor | None], old: Tensor, new: Tensor) -> Slots:
    return tuple([new if tensor is old else tensor for tensor in slots])


def trade_producers(first: Tensor, second: Tensor) -> None:
    ours, theirs = first._producer, second._producer
    assert ours is not None and theirs is not None
    old, new = (second, ours, theirs), (second, theirs, ours)
    first._graph._doc.journal.do(_put_producers, first, old, new)


def put_operator(node: Node, operator: tuple[NodeProto, Bodies | None]) -> None:
    changes.before_node_changes(node)
    for body in scopes.bodies(node):
        body._owner = None
    node._proto, node._bodies = operator
    node._stale, node._operation = True, None
    for body in scopes.bodies(node):
        body._owner = node
    if node._bodies:  # The new bodies' inputs now take their types from this node.
        changes.before_node_changes(node)


def set_attributes(node: Node, proto: NodeProto, bodies: Bodies | None) -> None:
    old = node._proto, node._bodies
    node._graph._doc.journal.do(put_operator, node, old, (proto, bodies or None))


def set_attribute_protos(node: Node, attributes: Iterable[AttributeProto]) -> None:
    """As `set_attributes`, for a node that keeps its bodies."""
    proto = wire.clone(node._proto, "attribute")
    proto.attribute.extend(attributes)
    set_attributes(node, proto, node._bodies)


def put_tensor(tensor: Tensor, alive: bool) -> None:
    scope = tensor._graph
    tensor._alive = alive
    if alive:
        scope._names.tensors.add(tensor._name, tensor)
        scope._roots[tensor] = None
        changes.tensor_added(tensor)
    else:
        scope._names.tensors.discard(tensor._name, tensor)
        scope._roots.pop(tensor, None)


def add_tensor(scope: Graph, name: str) -> Tensor:
    """A new tensor that no node makes."""
    tensor = blank_tensor(scope, name)
    scope._doc.journal.do(put_tensor, tensor, False, True)
    return tensor


def remove_tensor(tensor: Tensor) -> None:
    """Remove a tensor that no node makes."""
    tensor._graph._doc.journal.do(put_tensor, tensor, True, False)


def _put_tensor_name(tensor: Tensor, name: str) -> None:
    index = tensor._graph._names.tensors
    index.discard(tensor._name, tensor)
    tensor._name = name
    index.add(name, tensor)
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


def put_ports(ports: Ports, entries: Mapping[int, Port | None]) -> None:
    """Fill or empty some places among a scope's inputs, or among its outputs."""
    scope = ports.scope
    leaving = [port for port in map(ports.at, entries) if port is not None]
    coming = [port for port in entries.values() if port is not None]
    if scope._owner is not None:
        changes.before_node_changes(scope._owner)
    changes.scope_changed(scope)
    for port in (*leaving, *coming):
        changes.before_tensor_changes(port.tensor)
    if ports is scope._inputs:
        for port in leaving:
            port.tensor._input = None
        ports.put(entries)
        for port in coming:
            port.tensor._input = port
        return
    for port in leaving:
        port.tensor._exports = tuple(e for e in port.tensor._exports if e[1] is not port)
    ports.put(entries)
    for port in coming:
        port.tensor._exports += ((scope, port),)


def _fill_places(ports: Ports, entries: dict[int, Port | None]) -> None:
    doc, old = ports.scope._doc, {place: ports.at(place) for place in entries}
    doc.journal.do(put_ports, ports, old, entries)
    if ports is ports.scope._outputs:
        _note_orphans(doc, [port.tensor for port in old.values() if port is not None])


def add_port(ports: Ports, port: Port) -> None:
    _fill_places(ports, {ports.new_place(): port})


def swap_ports(ports: Ports, pairs: Iterable[tuple[Port, Port | None]]) -> None:
    """Put the second of each pair in the place of the first. None just removes the first."""
    _fill_places(ports, {ports.place_of(old): new for old, new in pairs})


def set_ports(
    scope: Graph, inputs: Iterable[Port] | None = None, outputs: Iterable[Port] | None = None
) -> None:
    """Set all inputs or all outputs. To change a few, `add_port` and `swap_ports` cost less."""
    for ports, wanted in ((scope._inputs, inputs), (scope._outputs, outputs)):
        if wanted is not None:
            entries: dict[int, Port | None] = {}
            for place, port in zip_longest(ports.places(), wanted):
                if place is None:
                    entries[ports.new_place()] = port
                elif port is not ports.at(place):
                    entries[place] = port
            _fill_places(ports, entries)


def _put_place(scope: Graph, place: tuple[Graph | None, bool]) -> None:
    scope._outer, scope._alive = place


def place_scope(scope: Graph, outer: Graph | None, *, alive: bool = True) -> None:
    scope._doc.journal.do(_put_place, scope, (scope._outer, scope._alive), (outer, alive))


def _put_scope_proto(scope: Graph, proto: GraphProto | FunctionProto) -> None:
    _forget_types_if(scope._doc, scopes.imports(scope._proto) != scopes.imports(proto))
    scope._proto, scope._opsets = proto, None


def set_scope_proto(scope: Graph, proto: GraphProto | FunctionProto) -> None:
    scope._doc.journal.do(_put_scope_proto, scope, scope._proto, proto)


def _put_header(doc: Document, header: ModelProto) -> None:
    _forget_types_if(doc, scopes.typing_context(doc.header) != scopes.typing_context(header))
    doc.header, doc.main._opsets = header, None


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


def nodes_added_since(doc: Document, mark: int) -> set[Node]:
    records = doc.journal.records[mark:]
    return {node for setter, node, old, _ in records if setter is put_node and old is None}


def _put_loaded_infos(scope: Graph, infos: list[tuple[Tensor | None, ValueInfoProto]]) -> None:
    scope._loaded_infos = infos


def set_loaded_infos(scope: Graph, infos: list[tuple[Tensor | None, ValueInfoProto]]) -> None:
    scope._doc.journal.do(_put_loaded_infos, scope, scope._loaded_infos, infos)
