"""Reading the structure: what encloses what, who reads what, and what a name means."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from onnx import FunctionProto, GraphProto, ModelProto

from graphedit.errors import EditError, NotFoundError, suggestion
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.core.ir.names import Index
    from graphedit.core.ir.state import Port
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Handle = TypeVar("Handle", "Node", "Tensor")
ASSUMPTIONS_KEY = "graphedit.assume"
_KEY = attrgetter("_key")


def present(slots: Iterable[Tensor | None]) -> list[Tensor]:
    return [tensor for tensor in slots if tensor is not None]


def chain(scope: Graph) -> list[Graph]:
    """The scope and those around it, innermost first."""
    scopes = [scope]
    while (outer := scopes[-1]._outer) is not None:
        scopes.append(outer)
    return scopes


def root_of(scope: Graph) -> Graph:
    while scope._outer is not None:
        scope = scope._outer
    return scope


def encloses(outer: Graph, inner: Graph | None) -> bool:
    while inner is not None and inner is not outer:
        inner = inner._outer
    return inner is outer


def is_function(scope: Graph) -> bool:
    return isinstance(scope._proto, FunctionProto)


def lift(node: Node | None, scope: Graph) -> Node | None:
    """The node of `scope` that is `node` or holds it. None if its body is not attached yet."""
    while node is not None and node._graph is not scope:
        node = node._graph._owner
    return node


def ring(scope: Graph) -> list[Node]:
    nodes, end = [], scope._ring
    node = end._next
    while node is not end:
        nodes.append(node)
        node = node._next
    return nodes


def bodies(node: Node) -> list[Graph]:
    return [body for group in node._bodies.values() for body in group] if node._bodies else []


def all_scopes(scope: Graph) -> Iterator[Graph]:
    yield scope
    for node in ring(scope):
        if node._bodies:
            for body in bodies(node):
                yield from all_scopes(body)


def every_scope(scope: Graph) -> list[Graph]:
    """All scopes of the model that `scope` is part of, those of its functions too."""
    doc = scope._doc
    return [inner for root in (doc.main, *doc.functions) for inner in all_scopes(root)]


def roots(scope: Graph) -> list[Tensor]:
    return sorted(scope._roots, key=lambda tensor: tensor._serial)


def initializers(scope: Graph) -> list[Tensor]:
    places = scope._weight_order
    held = (tensor for tensor in scope._roots if tensor._weight is not None)
    return sorted(held, key=lambda tensor: (places.get(tensor, len(places)), tensor._serial))


def tensors_of(scope: Graph) -> list[Tensor]:
    return roots(scope) + [t for node in ring(scope) for t in node._outputs if t is not None]


def implicit_inputs(node: Node) -> list[Tensor]:
    found: dict[Tensor, None] = {}
    for body in bodies(node):
        read = [t for inner in ring(body) for t in reads(inner)]
        read += [port.tensor for port in body._outputs]
        found.update((t, None) for t in read if t._graph is not body)
    return list(found)


def reads(node: Node) -> list[Tensor]:
    """The node's inputs, and what its bodies read from outside."""
    named: list[Any] = list(node._inputs)
    if None in named:
        named = present(named)
    return named + implicit_inputs(node) if node._bodies else named


def position(node: Node) -> list[int]:
    """A key that orders nodes of any scopes."""
    owner = node._graph._owner
    if owner is None:
        return [node._key]
    return [*position(owner), bodies(owner).index(node._graph), node._key]


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Nodes of one model, sorted by position."""
    found = list(nodes)
    if len(found) > 1:
        found.sort(key=position if found[0]._graph._doc.has_bodies else _KEY)
    return found


def readers(tensor: Tensor) -> list[Node]:
    """The nodes that name the tensor, in order, less those of bodies not attached yet."""
    scope = tensor._graph
    if len(tensor._uses) == 1 and not scope._doc.has_bodies:
        return list(tensor._uses)
    return in_order([node for node in tensor._uses if node._graph is scope or lift(node, scope)])


def dependents(tensor: Tensor) -> list[Node]:
    """The nodes of the tensor's own scope that read it, themselves or in a body."""
    scope = tensor._graph
    users = [*tensor._uses, *(body._owner for body, _ in tensor._exports if body is not scope)]
    return [node for user in users if (node := lift(user, scope)) is not None]


def _has_reader_in_place(tensor: Tensor) -> bool:
    """A reader in a body that is not attached yet does not count."""
    return any(lift(node, tensor._graph) for node in tensor._uses)


def is_used(tensor: Tensor) -> bool:
    scope = tensor._graph
    if tensor._uses and (not scope._doc.has_bodies or _has_reader_in_place(tensor)):
        return True
    return bool(tensor._exports) or scope._mentions.get(tensor._first_name) is tensor


def is_missing(tensor: Tensor) -> bool:
    return tensor._producer is None and tensor._weight is None and tensor._input is None


def is_output(tensor: Tensor) -> bool:
    return bool(tensor._exports)


def exports(tensor: Tensor) -> dict[Graph, list[Port]]:
    """The output ports that hold the tensor, by scope."""
    found: dict[Graph, list[Port]] = {}
    for scope, port in tensor._exports:
        found.setdefault(scope, []).append(port)
    return found


def domain_of(node: Node) -> str:
    domain = node._proto.domain
    return domain and plain_domain(domain)


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def is_op(node: Node | None, *op_types: str) -> bool:
    """Whether the node is one of these operators of ONNX's own domain."""
    return node is not None and node._op_type in op_types and not domain_of(node)


def opsets(scope: Graph) -> dict[str, int]:
    if scope._opsets is not None:
        return scope._opsets
    if scope._outer is not None:
        return opsets(root_of(scope))
    scope._opsets = imports(scope._doc.header if scope is scope._doc.main else scope._proto)
    return scope._opsets


def imports(holder: ModelProto | FunctionProto | GraphProto) -> dict[str, int]:
    entries = getattr(holder, "opset_import", ())
    # Before IR version 3 a model had no imports.
    return {plain_domain(entry.domain): entry.version for entry in entries} or {"": 1}


def typing_context(header: ModelProto) -> object:
    """All in the header that types depend on."""
    stated = [entry.value for entry in header.metadata_props if entry.key == ASSUMPTIONS_KEY]
    return header.ir_version, imports(header), stated


def function_key(scope: Graph) -> tuple[str, str, str]:
    proto = scope._proto
    assert isinstance(proto, FunctionProto)
    return plain_domain(proto.domain), text(proto.name), text(proto.overload)


def call_key(node: Node) -> tuple[str, str, str]:
    return domain_of(node), node._op_type, text(node._proto.overload)


def functions(scope: Graph) -> dict[tuple[str, str, str], Graph]:
    doc = scope._doc
    cached = doc.main._cache.get("functions")
    if cached is None or cached[0] is not doc.functions:
        by_key = {function_key(function): function for function in doc.functions}
        cached = doc.main._cache["functions"] = doc.functions, by_key
    found: dict[tuple[str, str, str], Graph] = cached[1]
    return found


def callee(node: Node) -> Graph | None:
    """The local function that the node calls."""
    return functions(node._graph).get(call_key(node)) if node._graph._doc.functions else None


def label(node: Node) -> str:
    """How a message names a node."""
    if node._name:
        return f"{node._op_type} node {node._name!r}"
    made = present(node._outputs)
    return f"the {node._op_type} node" + (f" that makes {made[0]._name!r}" if made else "")


def labels(nodes: Iterable[Node], most: int = 4) -> str:
    everything = list(nodes)
    rest = f" and {len(everything) - most} more" if len(everything) > most else ""
    return ", ".join(map(label, everything[:most])) + rest


def scope_label(scope: Graph) -> str:
    owner = scope._owner
    if owner is not None and owner._bodies:
        name = next(name for name, group in owner._bodies.items() if scope in group)
        return f"{name} of {label(owner)}"
    if is_function(scope):
        return f"function {function_key(scope)[1]!r}"
    return "the main graph" if scope._outer is None else "a body that is not attached"


def live_node(node: Node) -> Node:
    return node if node._key >= 0 else refuse_removed(node)


def refuse_removed(node: Node) -> NoReturn:
    raise EditError(
        f"{node._op_type} node {node._name!r} was removed. Use the node that the edit "
        "returned, or undo() the edit."
    )


def live_tensor(tensor: Tensor) -> Tensor:
    return tensor if tensor._alive else refuse_removed_tensor(tensor)


def refuse_removed_tensor(tensor: Tensor) -> NoReturn:
    raise EditError(f"Tensor {tensor._name!r} was removed. Look it up again, or undo() the edit.")


def find(scope: Graph, index: Index[Handle], name: str, kind: str) -> Handle:
    """The one holder of a name: in this scope, else in its bodies, else around it or beside it."""
    holder = index.first.get(name)
    if holder is not None and holder._graph is scope and name not in index.others:
        return holder
    holders = list(index.holders(name))
    groups = [[h for h in holders if h._graph is scope]]
    groups.append([h for h in holders if encloses(scope, h._graph)])
    groups += [[h for h in holders if h._graph is outer] for outer in chain(scope)[1:]]
    found = next((group for group in groups if group), holders)
    if not found:
        raise NotFoundError(f"No {kind} is named {name!r}.{suggestion(name, index.first)}")
    if len(found) > 1:
        places = sorted({scope_label(h._graph) for h in found})
        cure = "look it up in one body" if len(places) > 1 else "pick one from the graph's lists"
        if kind == "node":
            cure = f"use find(name=...) or name_nodes(), or {cure}"
        raise NotFoundError(
            f"The name {name!r} is ambiguous: {len(found)} {kind}s have it, in "
            f"{' and '.join(places[:4])}. To get one, {cure}."
        )
    return found[0]


def visible(scope: Graph, name: str) -> Tensor | None:
    """The tensor that `name` would mean in a node of this scope."""
    holders = list(scope._names.tensors.holders(name))
    return next((t for outer in chain(scope) for t in holders if t._graph is outer), None)


def rivals(scope: Graph, name: str) -> list[Tensor]:
    """The tensors that a tensor of this name and scope would clash with."""
    return [
        other
        for other in scope._names.tensors.holders(name)
        if encloses(scope, other._graph) or encloses(other._graph, scope)
    ]


def has_node_named(scope: Graph, name: str) -> bool:
    index = scope._names.nodes
    return name in index.first and any(node._graph is scope for node in index.holders(name))


def fresh_tensor_name(scope: Graph, base: str) -> str:
    index = scope._names.tensors
    # Numbering from the journal's position needs no counter, and so undo has none to restore.
    return index.fresh(base, scope._doc.journal.position) if base in index.first else base


def fresh_node_name(scope: Graph, base: str) -> str:
    return scope._names.nodes.fresh(base, scope._doc.journal.position)


def named_bodies(node: Node) -> dict[str, Graph]:
    return {
        name if len(group) == 1 else f"{name}[{index}]": body
        for name, group in (node._bodies or {}).items()
        for index, body in enumerate(group)
    }


def ancestors(tensors: Iterable[Tensor]) -> set[Tensor]:
    """These tensors, and all that they are computed from."""
    pending = list(tensors)
    found = set(pending)
    while pending:
        node = pending.pop()._producer
        for tensor in () if node is None else reads(node) if node._bodies else node._inputs:
            if tensor is not None and tensor not in found:
                found.add(tensor)
                pending.append(tensor)
    return found
