"""Changing who reads what, without making a cycle, a clash of names or a read across scopes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from onnx import NodeProto

from graphedit.core.ir import order, scopes
from graphedit.core.ir.state import Port, blank_node, blank_tensor
from graphedit.core.mutate import primitives, site
from graphedit.errors import EditError

if TYPE_CHECKING:
    from graphedit.core.ir.state import Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class CycleError(EditError):
    pass


def require_name(name: object, kind: str) -> str:
    if not isinstance(name, str) or (kind == "tensor" and not name):
        raise EditError(f"{name!r} cannot name a {kind}. Give a string that is not empty.")
    try:
        name.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise EditError(f"{name!r} cannot name a {kind}: it is not valid Unicode.") from None
    return name


def require_free_tensor_name(scope: Graph, name: str, claimant: Tensor | None = None) -> None:
    for rival in scopes.rivals(scope, require_name(name, "tensor")):
        if rival is not claimant and not (claimant and _coexisted(claimant, rival, name)):
            raise EditError(
                f"The name {name!r} is in use, by a tensor in {scopes.scope_label(rival._graph)}. "
                "Choose another, or rename that tensor first."
            )


def _coexisted(claimant: Tensor, rival: Tensor, name: str) -> bool:
    """Whether both were loaded with this name, one in a body, and can have it again."""
    if not claimant._first_name == rival._first_name == name or claimant._graph is rival._graph:
        return False
    if max(claimant._serial, rival._serial) > claimant._graph._doc.loaded:
        return False
    inner, outer = sorted((claimant, rival), key=lambda t: -len(scopes.chain(t._graph)))
    users = [node._graph for node in outer._uses] + [scope for scope, _ in outer._exports]
    return not any(scopes.encloses(inner._graph, scope) for scope in users)


def require_free_node_name(scope: Graph, name: str, claimant: Node | None = None) -> None:
    for rival in scope._names.nodes.holders(require_name(name, "node")):
        if rival._graph is scope and rival is not claimant:
            raise EditError(
                f"The name {name!r} is in use, by a {rival._op_type} node. Choose another, or "
                "rename that node first."
            )


def give_fresh_name(tensor: Tensor, base: str | None = None) -> None:
    primitives.rename_tensor(tensor, scopes.fresh_tensor_name(tensor._graph, base or tensor._name))


def unshadow(tensor: Tensor) -> None:
    """Rename the tensors in bodies below `tensor` that hide it."""
    if tensor._name in tensor._graph._names.tensors.others:
        for rival in sorted(scopes.rivals(tensor._graph, tensor._name), key=lambda t: t._serial):
            if not scopes.encloses(rival._graph, tensor._graph):
                give_fresh_name(rival)


def require_visible(tensor: Tensor, scope: Graph) -> None:
    scopes.live_tensor(tensor)
    if tensor._graph._doc is not scope._doc:
        raise EditError(
            f"Tensor {tensor._name!r} belongs to another graph. Look it up in this one, copy its "
            "value with constant(), or join the models with merge()."
        )
    if not scopes.encloses(tensor._graph, scope):
        raise EditError(
            f"Tensor {tensor._name!r} is in {scopes.scope_label(tensor._graph)}, and cannot be "
            f"read from {scopes.scope_label(scope)}. Make it an output of its own scope."
        )


def precede(source: Node, target: Node) -> bool:
    """Put `source` before `target`. False if it depends on `target`."""
    if source._key < target._key and not source._graph._tangled:
        return True
    movers = order.must_move(source, target)
    for node in movers or ():
        primitives.move_node(node, target._prev)
        for tensor in node._outputs:
            if tensor is not None:
                unshadow(tensor)
    return movers is not None


def reach(tensor: Tensor, reader: Node) -> None:
    """Prepare for `reader` to read `tensor`."""
    target: Node | None = reader
    if tensor._graph is not reader._graph or not tensor._alive:
        require_visible(tensor, reader._graph)
        unshadow(tensor)
        target = scopes.lift(reader, tensor._graph)
    source = tensor._producer
    if source is not None and target is not None and not precede(source, target):
        raise CycleError(
            f"{scopes.label(reader)} cannot read {tensor._name!r}, which depends on its own "
            "result: that would make a cycle. To put nodes after a tensor, use insert()."
        )


def connect(node: Node, inputs: Slots) -> None:
    for tensor in inputs:
        if tensor is not None and node not in tensor._uses:
            reach(tensor, node)
    primitives.set_inputs(node, inputs)


def connect_one(node: Node, index: int, tensor: Tensor) -> None:
    """Change one input, or add one after the last."""
    if node not in tensor._uses:
        reach(tensor, node)
    primitives.set_input(node, index, tensor)


def move_uses(old: Tensor, new: Tensor, readers: Iterable[Node] | None = None) -> None:
    """Have these nodes, or all nodes, read `new` where they read `old`."""
    nodes = tuple(old._uses if readers is None else readers)
    for node in scopes.in_order(nodes) if len(nodes) > 1 else nodes:
        reach(new, node)
        primitives.swap_input(node, old, new)


def identity(source: Tensor, scope: Graph) -> Tensor:
    require_visible(source, scope)
    if source._graph is not scope:
        unshadow(source)
    name = site.node_name(scope, "Identity")
    node = blank_node(scope, NodeProto(op_type="Identity"), name, "Identity")
    result = blank_tensor(scope, scopes.fresh_tensor_name(scope, f"{name}_output"), node)
    node._inputs, node._outputs = (source,), (result,)
    primitives.add_node(node)
    if scope._owner is not None and source._graph is not scope:
        reach(source, node)
    return result


def can_become_output(tensor: Tensor, scope: Graph) -> bool:
    """Whether the tensor can take an output's name, having none that matters."""
    return tensor._graph is scope and tensor._producer is not None and not tensor._exports


def move_outputs(old: Tensor, new: Tensor) -> None:
    """Have `new` be the output that `old` is, by the same name."""
    for scope, ports in scopes.exports(old).items():
        result = new if can_become_output(new, scope) else identity(new, scope)
        if old._graph is scope:
            if old._input is not None and scope._outer is None:
                raise EditError(
                    f"Tensor {old._name!r} is both an input and an output, and one name cannot "
                    "stand for two values. Call remove_outputs() on it first."
                )
            name = old._name
            give_fresh_name(old, f"{name}_before")
            primitives.rename_tensor(result, name)
            unshadow(result)
            if old._info is None and old._producer is not None:
                primitives.set_info(old, ports[0].declaration._replace(quiet=True))
        primitives.swap_ports(scope._outputs, [(p, Port(result, p.declaration)) for p in ports])


def redirect(old: Tensor, new: Tensor) -> None:
    """Move every use of `old`, as an input or as an output, to `new`."""
    if old is new:
        return
    move_uses(old, new)
    if old._exports:
        move_outputs(old, new)


def drop_node(node: Node) -> None:
    """Remove a node whose outputs nothing uses, with its bodies."""
    if node._bodies:
        for body in scopes.bodies(node):
            drop_scope(body)
    primitives.remove_node(node)


def drop_unused(node: Node) -> None:
    """As `drop_node`, and refuse if an output is in use."""
    for tensor in node._outputs:
        if tensor is not None and scopes.is_used(tensor):
            users = scopes.labels(scopes.readers(tensor)) or "an output or an annotation"
            raise EditError(
                f"{scopes.label(node)} cannot go: {users} would still need {tensor._name!r}. "
                "Give each output that is in use a source with replace_with()."
            )
    drop_node(node)


def drop_scope(scope: Graph) -> None:
    primitives.set_ports(scope, outputs=())
    for node in reversed(scopes.ring(scope)):
        drop_node(node)
    for tensor in scopes.roots(scope):
        primitives.remove_tensor(tensor)
    primitives.place_scope(scope, scope._outer, alive=False)


def is_dead(node: Node) -> bool:
    for tensor in node._outputs:  # noqa: SIM110 (a generator takes twice as long)
        if tensor is not None and scopes.is_used(tensor):
            return False
    return True


def drop_if_dead(nodes: Iterable[Node | None], *, upstream: bool = False) -> None:
    """Remove those of the nodes that only the others use; with `upstream`, their suppliers too."""
    pending = scopes.in_order(filter(None, nodes))
    while pending:
        node = pending.pop()
        if node._key >= 0 and is_dead(node):
            if upstream:
                pending += [t._producer for t in scopes.reads(node) if t._producer is not None]
            drop_node(node)
