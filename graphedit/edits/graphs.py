"""The edits of a `Graph`: adding to it, choosing its outputs and tidying it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, NodeProto

from graphedit.core.infer import declarations
from graphedit.core.ir import constants, order, scopes
from graphedit.core.ir.state import Port
from graphedit.core.mutate import build, graft, header, primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.ops.facts import Dim, Fact
from graphedit.storage import arrays
from graphedit.storage.read import lightened
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor, TensorLike


def _claim(graph: Graph, name: str) -> Tensor | None:
    """Check that a new tensor may have this name. Gives the missing tensor that it would supply."""
    waiting = scopes.visible(graph, name) if isinstance(name, str) else None
    if waiting is not None and waiting._graph is graph and scopes.is_missing(waiting):
        return waiting
    wiring.require_free_tensor_name(graph, name)
    return None


def constant(graph: Graph, value: ArrayLike, name: str | None = None) -> Tensor:
    """Add a constant. Python's floats become float32, and its integers int64.

    >>> ge.new().constant([1.5, 2], "k").dtype
    dtype('float32')
    """
    with edit(graph, f"constant {name or ''}".strip()):
        array = constants.from_python(value, None, "a constant")
        if name is None:
            return build.loose_constant(graph, array, "constant")
        if (waiting := _claim(graph, name)) is not None:
            graft.give_value(waiting, arrays.to_weight(array))
            return waiting
        return graft.add_constant(graph, arrays.to_weight(array), name)


def add_input(
    graph: Graph, name: str, dtype: DTypeLike | int, shape: Sequence[Dim] | None
) -> Tensor:
    """Add an input. A size is a number, a symbol's name or `None`.

    >>> ge.new().add_input("x", np.float32, ["N", 3]).shape
    ('N', 3)
    """
    with edit(graph, f"add_input {name}"):
        stated = declarations.stating(Fact(arrays.elem_type(dtype), facts.checked_shape(shape)))
        tensor = _claim(graph, name) or primitives.add_tensor(graph, name)
        primitives.add_port(graph._inputs, Port(tensor, stated))
    return tensor


def _port(graph: Graph, tensor: Tensor, name: str | None = None) -> Port:
    """An output port for the tensor, or for a copy where it cannot be that output itself."""
    renames = name not in (None, tensor._name)
    name_matters = tensor._input is not None or bool(tensor._exports)
    # onnxruntime mishandles a body that returns an input, a constant or one tensor twice.
    is_plain = graph is graph._doc.main or wiring.can_become_output(tensor, graph)
    if tensor._graph is not graph or (renames and name_matters) or not is_plain:
        tensor = wiring.identity(tensor, graph)
    if name is not None and name != tensor._name:
        wiring.require_free_tensor_name(graph, name, tensor)
        primitives.rename_tensor(tensor, name)
    return Port(tensor, declarations.AUTOMATIC)


def add_output(graph: Graph, t: TensorLike, name: str | None = None) -> Graph:
    """Make a tensor an output too, optionally under a new name. Its type is inferred.

    >>> ge.example().add_output("Softmax_0_output", "attention").outputs.names
    ['y', 'attention']
    """
    with edit(graph, "add_output"):
        tensor = build.as_tensor(graph, t)
        is_listed = any(scope is graph for scope, _ in tensor._exports)
        if not (is_listed and graph is graph._doc.main and name in (None, tensor._name)):
            primitives.add_port(graph._outputs, _port(graph, tensor, name))
    return graph


def _keep_declarations(dropped: Iterable[Port]) -> None:
    for tensor, declaration in dropped:
        if tensor._info is None and tensor._producer is not None:
            primitives.set_info(tensor, declaration._replace(quiet=True))


def remove_outputs(graph: Graph, *ts: TensorLike | Iterable[TensorLike]) -> Graph:
    """Stop these tensors being outputs. What computes them stays until `cleanup()`.

    >>> len(ge.example().remove_outputs("y").outputs)
    0
    """
    with edit(graph, "remove_outputs"):
        dropped: list[Port] = []
        for tensor in dict.fromkeys(build.as_tensors(graph, ts)):
            ports = scopes.exports(tensor).get(graph)
            if ports is None:
                names = [port.tensor._name for port in graph._outputs]
                raise EditError(
                    f"Tensor {tensor._name!r} is not an output. The outputs are {names}."
                )
            dropped += ports
        _keep_declarations(dropped)
        primitives.swap_ports(graph._outputs, [(port, None) for port in dropped])
    return graph


def set_outputs(graph: Graph, *ts: TensorLike | Iterable[TensorLike]) -> Graph:
    """Make these tensors the outputs, in this order. Their types are inferred.

    >>> ge.example().set_outputs("Relu_0_output").outputs[0].shape
    ('batch', 'length', 32)
    """
    with edit(graph, "set_outputs"):
        tensors = build.as_tensors(graph, ts)
        if graph is graph._doc.main:
            tensors = list(dict.fromkeys(tensors))
        old = {port.tensor: port for port in graph._outputs}
        ports: dict[Tensor, Port] = {}
        for tensor in tensors:
            tensor = wiring.identity(tensor, graph) if tensor in ports else tensor
            ports[tensor] = old.pop(tensor) if tensor in old else _port(graph, tensor)
        _keep_declarations(old.values())
        primitives.set_ports(graph, outputs=tuple(ports.values()))
    return graph


def body(graph: Graph) -> Graph:
    """An empty graph that may read this one's tensors, to attach once as an attribute.

    >>> g = ge.new()
    >>> x, flag = g.add_input("x", np.float32, [2]), g.add_input("flag", bool, [])
    >>> yes, no = g.body(), g.body()
    >>> g.op.If(flag, then_branch=yes.add_output(yes.op.Neg(x)), else_branch=no.add_output(x)).shape
    (2,)
    """
    with edit(graph, "body"):
        proto = GraphProto(name=f"body_{graph._doc.journal.position}")
        return graft.new_body(build.home_scope(graph), proto)


def add_node(graph: Graph, proto: NodeProto) -> Node:
    """Add a copy of a `NodeProto`. Its inputs must exist, and its outputs' names be free.

    >>> ge.example().add_node(onnx.helper.make_node("Neg", ["y"], ["z"])).output.name
    'z'
    """
    if not isinstance(proto, NodeProto):
        raise EditError(f"add_node() takes a NodeProto, not a {type(proto).__name__}. Try op.X().")
    with edit(graph, f"add_node {text(proto.op_type)}"):
        own, blobs = lightened(proto)
        graph._doc.blobs += blobs
        scope = build.home_scope(graph)
        names = [text(name) for name in own.output if name]
        if len(set(names)) < len(names):
            raise EditError(
                f"The proto makes one tensor twice: {names}. Give its outputs different names."
            )
        wiring.require_free_node_name(scope, text(own.name))
        awaited = {name: _claim(scope, name) for name in names}
        header.import_domain(scope, scopes.plain_domain(own.domain), None)
        node = graft.Graft(scope).node(own)
        for name, made in zip(names, scopes.present(node._outputs), strict=True):
            if (waiting := awaited[name]) is not None:
                wiring.redirect(waiting, made)
                primitives.remove_tensor(waiting)
                primitives.rename_tensor(made, name)
        for new in (node, *(n for inner in scopes.bodies(node) for n in order.walk(inner))):
            build.require_valid(new)
    return node


def cleanup(graph: Graph) -> Graph:
    """Drop the nodes and constants that no output depends on, in bodies too. Inputs stay.

    >>> len(ge.example().set_outputs("MatMul_0_output").cleanup().nodes)
    1
    """
    with edit(graph, "cleanup"):
        if graph._doc.unsorted:
            primitives.mark_edited(graph._doc)
        _prune(graph)
    return graph


def _prune(scope: Graph) -> None:
    live: set[Node] = set()
    pending = [port.tensor for port in scope._outputs] + list(scope._mentions.values())
    while pending:
        tensor = pending.pop()
        node = tensor._producer
        if node is not None and node not in live and tensor._graph is scope and tensor._alive:
            live.add(node)
            for inner in scopes.bodies(node) if node._bodies else ():
                _prune(inner)
            pending += scopes.reads(node)
    for node in reversed(scopes.ring(scope)):
        if node not in live:
            wiring.drop_node(node)
    for tensor in scopes.roots(scope):
        if (tensor._input is None or constants.is_constant(tensor)) and not scopes.is_used(tensor):
            primitives.remove_tensor(tensor)


def name_nodes(graph: Graph) -> Graph:
    """Give each unnamed node, and each that repeats a name, a unique one. Bodies included.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").rename("")
    >>> g.name_nodes().find("Relu").names
    ['Relu_0']
    """
    with edit(graph, "name_nodes"):
        index, seen = graph._names.nodes, set()
        numbers: dict[str, int] = {}
        for node in order.walk(graph):
            if not node._name or node._name in seen:
                base = node._name or node._op_type
                number = numbers.get(base, 1 if node._name else 0)
                while f"{base}_{number}" in index.first:
                    number += 1
                numbers[base] = number
                primitives.rename_node(node, f"{base}_{number}")
            seen.add(node._name)
    return graph
