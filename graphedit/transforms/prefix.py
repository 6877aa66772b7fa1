"""Keeping a model's names apart from another's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.core.mutate import primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError, listing
from graphedit.transforms.shapes import in_order

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor

KINDS = ("nodes", "tensors", "initializers", "inputs", "outputs")


def add_prefix(graph: Graph, prefix: str, *, kinds: str | Iterable[str] = KINDS[:3]) -> Graph:
    """Put `prefix` before names, bodies included.

    `kinds` is any of `"nodes"`, `"tensors"` (the inner ones), `"initializers"`, `"inputs"` and
    `"outputs"`.

    >>> ge.example().add_prefix("block/").nodes[0].name
    'block/MatMul_0'
    """
    chosen = {kinds} if isinstance(kinds, str) else set(kinds)
    with edit(graph, f"add_prefix {prefix}"):
        wiring.require_name(prefix, "prefix")
        if unknown := sorted(chosen.difference(KINDS)):
            raise EditError(f"{listing(unknown)} is no kind of name. Choose from {listing(KINDS)}.")
        for node in order.walk(graph) if "nodes" in chosen else ():
            primitives.rename_node(node, node._name and prefix + node._name)
        renamed = dict.fromkeys(t for t in in_order(graph) if _kinds(t, graph) & chosen)
        for tensor in renamed:
            primitives.rename_tensor(tensor, prefix + tensor._name)
        for tensor in renamed:
            if any(rival not in renamed for rival in scopes.rivals(tensor._graph, tensor._name)):
                raise EditError(f"The name {tensor._name!r} is in use. Choose another prefix.")
    return graph


def _kinds(tensor: Tensor, graph: Graph) -> set[str]:
    is_input = tensor._graph is graph and tensor.is_input
    is_output = any(scope is graph for scope, _ in tensor._exports)
    interface = {kind for kind, fits in (("inputs", is_input), ("outputs", is_output)) if fits}
    return interface or {"tensors" if tensor._weight is None else "initializers"}
