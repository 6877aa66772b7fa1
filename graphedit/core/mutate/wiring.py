"""Changing who reads what, without making a cycle, a clash of names or a read across scopes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from onnx import NodeProto

from graphedit.core.ir import order, scopes
from graphedit.core.ir.state import Port, blank_node
from graphedit.core.mutate import primitives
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
    if (
        source is None
        or target is None
        or (source._key < target._key and not source._graph._tangled)
    ):
        return
    if not precede(source, target):
        raise CycleError(
            f"{scopes.label(reader)} cannot read {tensor._name!r}, which depends on its own "
            "result: that would make a cycle. To put nodes after a tensor, use insert()."
        )


def connect(node: Node, inputs: Slots) -> None:
    for tensor in inputs:
        if tensor is not None and node not in tensor._uses:
            reach(tensor, node)
    primitives.set_inputs(node, inputs)


def move_uses(old: Tensor, new: Tensor, readers: Iterable[Node] | None = None) -> None:
    """Have these nodes, or all nodes, read `new` where they read `old`."""
    nodes = list(old._uses if readers is None else readers)
    if len(nodes) > 1:
        nodes.sort(key=scopes.position)
    for node in nodes:
        reach(new, node)
        primitives.set_inputs(node, tuple([new if t is old else t for t in node._inputs]))


def identity(source: Tensor, scope: Graph) -> Tensor:
    require_visible(source, scope)
    if source._graph is not scope:
        unshadow(source)
    name = scopes.fresh_node_name(scope, "Identity")
    node = blank_node(scope, NodeProto(op_type="Identity"), name, "Identity")
    result = primitives.add_tensor(scope, scopes.fresh_tensor_name(scope, f"{name}_output"), node)
    node._inputs, node._outputs = (source,), (result,)
    primitives.add_node(node)
    if scope._owner is not None and source._graph is not scope:
        reach(source, node)
    return result


def can_become_output(tensor: Tensor, scope: Graph) -> bool:
    """Whether the tensor can take an output's name, having none that matters."""
    return tensor._graph is scope and tensor._producer is not None and not tensor._exports


def move_outputs(old: Tensor, new: Tensor) -> Tensor:
    """Have `new` be the output that `old` is, by the same name. Returns what now has that name."""
    result = new
    for scope in dict.fromkeys(scope for scope, _ in old._exports):
        result = new if can_become_output(new, scope) else identity(new, scope)
        ports = scope._outputs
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
                stated = next(port.declaration for port in ports if port.tensor is old)
                primitives.set_info(old, stated._replace(quiet=True))
        moved = (Port(result, port.declaration) if port.tensor is old else port for port in ports)
        primitives.set_ports(scope, outputs=tuple(moved))
    return result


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
    for tensor in node._outputs:
        if tensor is not None:
            primitives.remove_tensor(tensor)


def drop_scope(scope: Graph) -> None:
    primitives.set_ports(scope, outputs=())
    for node in reversed(scopes.ring(scope)):
        drop_node(node)
    for tensor in scopes.roots(scope):
        primitives.remove_tensor(tensor)
    primitives.place_scope(scope, scope._outer, alive=False)


def is_dead(node: Node) -> bool:
    return not any(tensor is not None and scopes.is_used(tensor) for tensor in node._outputs)


def drop_if_dead(nodes: Iterable[Node | None], *, upstream: bool = False) -> None:
    """Remove those of the nodes that only the others use; with `upstream`, their suppliers too."""
    pending = sorted({n for n in nodes if n is not None and n._key >= 0}, key=scopes.position)
    while pending:
        node = pending.pop()
        if node._key >= 0 and is_dead(node):
            if upstream:
                pending += [t._producer for t in scopes.reads(node) if t._producer is not None]
            drop_node(node)


def hand_over(old: Tensor, new: Tensor) -> None:
    """Have the producer of `new`, a tensor just made, produce `old` instead.

    So the handle, name and declarations of `old` live on, and none of its readers is touched.
    """
    maker, former = new._producer, old._producer
    fresh = not new._uses and not new._exports and new._graph is old._graph
    if maker is None or former is None or not fresh or not precede(maker, former):
        redirect(old, new)
        return
    # The two trade outputs, since the former producer may have to stay for its other ones.
    primitives.trade_producers(old, new)


def substitute(
    olds: Slots, news: Sequence[Tensor], serial: int, readers: Sequence[list[Node]]
) -> None:
    """Put `news` in the place of `olds`, for the `readers` that each had and as outputs.

    Tensors past `serial` were built for this, so they can yield to the old handles.
    """
    standing_for: dict[Tensor, Tensor] = {}
    for old, new, earlier in zip(olds, news, readers, strict=False):
        new = standing_for.get(new, new)
        if old is None or old is new:
            continue
        earlier = [node for node in earlier if node in old._uses]
        maker = new._producer
        if new._serial > serial and len(earlier) == len(old._uses):
            hand_over(old, new)
            standing_for[new] = old if maker is not None and old._producer is maker else new
        else:
            move_uses(old, new, earlier)
            move_outputs(old, new)
