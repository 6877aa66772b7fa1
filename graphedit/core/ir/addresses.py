"""Finding a handle again in the unpickled twin of its graph."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from onnx import NodeProto

from graphedit.core.ir import order, scopes
from graphedit.core.ir.state import NodeState, ScopeState, blank_node, blank_tensor

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

    Handle = Graph | Node | Tensor

Address = tuple[object, ...]


class Portable:
    """Unpickles as the handle's twin. Its graph is pickled with it, once for all handles."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle

    def __reduce__(self) -> tuple[Any, ...]:
        handle = self.handle
        main = (handle if isinstance(handle, ScopeState) else handle._graph)._doc.main
        if (address := _tables(main)[0].get(handle)) is not None:
            return _at, (main, address)
        if isinstance(handle, ScopeState):
            return _at, (main, None)
        op_type = handle._op_type if isinstance(handle, NodeState) else None
        return _removed, (main, handle._name, op_type)


def _at(main: Graph, address: Address) -> Handle | None:
    return _tables(main)[1].get(address)


def _removed(main: Graph, name: str, op_type: str | None) -> Node | Tensor:
    if op_type is not None:
        return blank_node(main, NodeProto(), name, op_type)
    tensor = blank_tensor(main, name)
    tensor._alive = False
    return tensor


def _tables(main: Graph) -> tuple[dict[Handle, Address], dict[Address, Handle]]:
    def make() -> tuple[dict[Handle, Address], dict[Address, Handle]]:
        found: dict[Handle, Address] = {}
        for number, root in enumerate((main, *main._doc.functions)):
            _list(root, (number,), found)
        return found, {address: handle for handle, address in found.items()}

    tables: tuple[dict[Handle, Address], dict[Address, Handle]] = main._cached("addresses", make)
    return tables


def _list(scope: Graph, address: Address, found: dict[Handle, Address]) -> None:
    """By name, as the order may change in a broken model. Where names repeat, by order too."""
    found[scope] = address
    seen: Counter[Address] = Counter()

    def note(handle: Node | Tensor, *names: object) -> None:
        found[handle] = address, names, seen[names]
        seen[names] += 1

    for tensor in scopes.roots(scope):
        note(tensor, "tensor", tensor._name)
    for node in order.nodes(scope):
        outputs = scopes.present(node._outputs)
        note(node, "node", node._name, *(tensor._name for tensor in outputs))
        for tensor in outputs:
            note(tensor, "tensor", tensor._name)
        for name, body in scopes.named_bodies(node).items():
            _list(body, (found[node], name), found)
