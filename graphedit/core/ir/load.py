"""From protos to records. A broken model loads too: `faults` finds what is wrong with it."""

from __future__ import annotations

import gc
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from google.protobuf.message import Message
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from graphedit import limits
from graphedit.core.ir import order, scopes
from graphedit.core.ir.names import Namespace
from graphedit.core.ir.slots import Ports
from graphedit.core.ir.state import Declaration, Document, Port, add_use, blank_tensor, start_scope
from graphedit.interrupts import Guarded
from graphedit.storage import wire
from graphedit.storage.arrays import AnyTensorProto, Weight, dense_part
from graphedit.storage.skeleton import Skeleton, too_many_nodes
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from collections.abc import Sequence

    from graphedit.core.ir.state import Bodies
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

GRAPH_LISTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")


class _CollectorPause(Guarded):
    def __enter__(self) -> None:
        self.is_open = True
        gc.disable()

    def clean_up(self) -> None:
        gc.enable()


def collector_paused() -> AbstractContextManager[None]:
    """Making many long-lived objects sets off collections that find nothing."""
    return _CollectorPause() if gc.isenabled() else nullcontext()


def load(graph: Graph, skeleton: Skeleton, model: ModelProto | None = None) -> Graph:
    """Fill a blank `graph` from the skeleton, or from a private parse of it, which is used up."""
    model = skeleton.parse() if model is None else model
    # Taken out first, so that copying the header does not copy them.
    nodes = model.graph.node[:]
    model.graph.ClearField("node")
    header = wire.clone(model, "functions")
    for name in GRAPH_LISTS:
        header.graph.ClearField(name)
    doc = Document(skeleton, wire.compact(header))
    doc.main = start_scope(graph, doc, Namespace(), doc.header.graph, None)
    with collector_paused():
        _Loader(graph, None).fill(model.graph, nodes)
        doc.functions = tuple(load_function(graph, function) for function in model.functions)
    doc.loaded = doc.serials
    for training in model.training_info:
        _mention(graph, names_in_training(training))
    return graph


def load_like(graph: Graph, skeleton: Skeleton) -> Graph:
    """A new, independent graph of the same class."""
    return load(object.__new__(type(graph)), skeleton)


def load_function(main: Graph, proto: FunctionProto) -> Graph:
    function = start_scope(object.__new__(type(main)), main._doc, Namespace(), proto, None)
    _Loader(function, None).fill(proto, proto.node)
    return function


def bodies_in(attribute: AttributeProto) -> Sequence[GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs


def ports_of(proto: GraphProto | FunctionProto, side: str) -> Sequence[ValueInfoProto]:
    """The inputs or the outputs. A function's are bare names."""
    entries: Sequence[ValueInfoProto] = getattr(proto, side)
    if isinstance(proto, GraphProto):
        return entries
    return [
        ValueInfoProto.FromString(wire.field(1, wire.encode(text(n)))) for n in getattr(proto, side)
    ]


def weights_of(proto: GraphProto | FunctionProto) -> list[AnyTensorProto]:
    return [*proto.initializer, *proto.sparse_initializer] if isinstance(proto, GraphProto) else []


def names_in_training(training: Message) -> list[str]:
    graphs = list(wire.messages_in(training, "GraphProto"))
    names = [name for graph in graphs for node in graph.node for name in node.input]
    names += [output.name for graph in graphs for output in graph.output]
    for bindings in ("initialization_binding", "update_binding"):
        names += [name for e in getattr(training, bindings) for name in (e.key, e.value)]
    return names


def _mention(scope: Graph, names: list[str]) -> None:
    for name in map(text, names):
        if (tensor := scopes.visible(scope, name)) is not None and tensor._graph is scope:
            scope._mentions[name] = tensor


class _Loader:
    def __init__(self, scope: Graph, outer: _Loader | None) -> None:
        self.scope, self.outer = scope, outer
        # By the name as protobuf gives it, which is bytes where it is not UTF-8.
        self.known: dict[str, Tensor] = {}

    def define(self, name: str) -> Tensor:
        tensor = self.known[name] = blank_tensor(self.scope, text(name))
        self.scope._names.tensors.add(tensor._name, tensor)
        return tensor

    def define_root(self, name: str) -> Tensor:
        tensor = self.define(name)
        self.scope._roots[tensor] = None
        return tensor

    def lookup(self, name: str) -> Tensor | None:
        found = self.known.get(name)
        return found if found is not None or self.outer is None else self.outer.lookup(name)

    def resolve(self, name: str) -> Tensor:
        """What `name` means here. If nothing, a stand-in in the outermost scope."""
        found = self.known.get(name)
        if found is not None:
            return found
        return self.define_root(name) if self.outer is None else self.outer.resolve(name)

    def fill(self, proto: GraphProto | FunctionProto, nodes: Sequence[NodeProto]) -> None:
        scope = self.scope
        inputs = []
        for info in ports_of(proto, "input"):
            tensor = self.define_root(info.name)
            tensor._input = Port(tensor, Declaration(info, tensor._serial))
            inputs.append(tensor._input)
        for weight in weights_of(proto):
            name = dense_part(weight).name
            held = self.known.get(name)
            held = self.define_root(name) if held is None or held._weight else held
            held._weight = Weight(weight)
            scope._weight_order[held] = len(scope._weight_order)
        self.add_nodes(nodes)
        outputs = []
        for info in ports_of(proto, "output"):
            tensor = self.resolve(info.name)
            outputs.append(Port(tensor, Declaration(info, tensor._serial)))
            tensor._exports += ((scope, outputs[-1]),)
        scope._inputs, scope._outputs = Ports(scope, inputs), Ports(scope, outputs)
        for info in proto.value_info:
            described = self.lookup(info.name)
            scope._loaded_infos.append((described, info))
            if described is not None and described._graph is scope and described._info is None:
                described._info = Declaration(info, described._serial)
        if isinstance(proto, GraphProto):
            for note in proto.quantization_annotation:
                _mention(scope, [entry.value for entry in note.quant_parameter_tensor_names])
                if (subject := self.lookup(note.tensor_name)) is not None:
                    scope._annotated[subject._name] = subject

    def add_nodes(self, protos: Sequence[NodeProto]) -> None:
        """The loop that large models spend their time in, hence the inlining."""
        scope, known = self.scope, self.known
        scope._doc.nodes += len(protos)
        if scope._doc.nodes > limits.NODES:
            raise too_many_nodes()
        new, node_type, gap = object.__new__, scope._node_type, order.GAP
        nodes, tensors = scope._names.nodes, scope._names.tensors
        first_node, first_tensor = nodes.first.setdefault, tensors.first.setdefault
        op_types: dict[str, str] = {}
        # Nodes that cannot be wired until all names are known.
        waiting: list[Node] = []
        last, key = scope._ring, 0
        for proto in protos:
            node = new(node_type)
            name, op_type = proto.name, proto.op_type
            node._name = name = name if name.__class__ is str else text(name)
            node._op_type = op_types.get(op_type) or op_types.setdefault(op_type, text(op_type))
            node._graph, node._proto, node._stale = scope, proto, False
            node._bodies = node._operation = None
            node._key = key = key + gap
            node._prev, last._next = last, node
            last = node
            if name and first_node(name, node) is not node:
                nodes.add(name, node)
            inputs: list[Tensor | None] = []
            for name in proto.input[:]:
                tensor = known.get(name) if name else None
                if tensor is None and name:
                    node._inputs = ()
                    waiting.append(node)
                    break
                inputs.append(tensor)
            else:
                node._inputs = tuple(inputs)
                for tensor in inputs:
                    if tensor is not None and not tensor._uses:
                        tensor._uses = (node,)
                    elif tensor is not None:
                        add_use(tensor, node)
                # Slicing an empty list would have protobuf allocate it.
                for attribute in held[:] if (held := proto.attribute) else ():
                    if attribute.HasField("g") or attribute.graphs:
                        waiting.append(node)
                        break
            outputs: list[Tensor | None] = []
            for name in proto.output[:]:
                tensor = None
                if name:
                    made = name if name.__class__ is str else text(name)
                    tensor = known[name] = blank_tensor(scope, made, node)
                    if first_tensor(made, tensor) is not tensor:
                        tensors.add(made, tensor)
                outputs.append(tensor)
            node._outputs = tuple(outputs)
        last._next, scope._ring._prev, scope._count = scope._ring, last, len(protos)
        for node in waiting:
            self.wire_late(node)
        self.sort_if_needed(waiting)

    def wire_late(self, node: Node) -> None:
        if not node._inputs:
            node._inputs = tuple(self.read(name, node) for name in node._proto.input)
        bodies: Bodies = {}
        for attribute in node._proto.attribute:
            if protos := bodies_in(attribute):
                bodies[text(attribute.name)] = tuple(self.body(node, proto) for proto in protos)
        node._bodies = bodies or None

    def read(self, name: str, node: Node) -> Tensor | None:
        if not name:
            return None
        tensor = self.resolve(name)
        if self.outer and tensor._graph is self.scope and _made_later(tensor, node):
            # Until a body makes a name of its own, the name means the outer tensor.
            tensor = self.outer.lookup(name) or tensor
        add_use(tensor, node)
        return tensor

    def body(self, owner: Node, proto: GraphProto) -> Graph:
        outer = self.scope
        body = start_scope(object.__new__(type(outer)), outer._doc, outer._names, proto, outer)
        body._owner = owner
        _Loader(body, self).fill(proto, proto.node)
        return body

    def sort_if_needed(self, waiting: list[Node]) -> None:
        scope = self.scope
        early = [n for n in waiting if any(p._key >= n._key for p in order.producers(n))]
        if not early:
            return
        ordered, cyclic = order.sort(scopes.ring(scope))
        scope._tangled = bool(cyclic)
        if not cyclic:
            scope._doc.unsorted += early
        for node in ordered:
            order.unlink(node)
            order.link(node, scope._ring._prev)


def _made_later(tensor: Tensor, node: Node) -> bool:
    return tensor._producer is not None and tensor._producer._key >= node._key
