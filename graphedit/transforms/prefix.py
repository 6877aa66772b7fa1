"""Keeping a model's names apart from another's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import order, reading, scopes
from graphedit.core.mutate import primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.resizing import in_order
from graphedit.errors import EditError, listing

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
            primitives.rename_node(node, node.name and prefix + node.name)
        renamed = dict.fromkeys(t for t in in_order(graph) if _kinds(t, graph) & chosen)
        for tensor in renamed:
            primitives.rename_tensor(tensor, prefix + tensor.name)
        for tensor in renamed:
            if any(rival not in renamed for rival in scopes.rivals(tensor.graph, tensor.name)):
                raise EditError(f"The name {tensor.name!r} is in use. Choose another prefix.")
    return graph


def _kinds(tensor: Tensor, graph: Graph) -> set[str]:
    is_input = tensor.graph is graph and tensor.is_input
    is_output = reading.is_output_of(tensor, graph)
    interface = {kind for kind, fits in (("inputs", is_input), ("outputs", is_output)) if fits}
    return interface or {"initializers" if reading.is_initializer(tensor) else "tensors"}
