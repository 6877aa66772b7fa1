"""Where new nodes go and what they are called, while a node's replacement is being built."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from graphedit.core.ir import scopes

if TYPE_CHECKING:
    from graphedit.core.ir.state import Slots
    from graphedit.graph import Graph
    from graphedit.node import Node


class Site:
    """Inside a `with` block, new nodes go just before `node`, and are named under it."""

    __slots__ = ("_around", "_doc", "_repeats", "generated", "node", "prefix")

    def __init__(self, node: Node) -> None:
        self.node, self._doc = node, node._graph._doc
        self.prefix = f"{node._name or _stand_in_name(node)}/"
        # The names of nodes and constants that were made up here, and that no user chose.
        self.generated: set[str] = set()
        self._repeats: dict[str, int] = {}

    def __enter__(self) -> Self:
        doc = self._doc
        self._around = doc.site, doc.focus
        doc.site, doc.focus = self, self.node._graph
        return self

    def __exit__(self, failure: object, error: object, trace: object) -> None:
        if self._doc.site is self:  # Else an interrupt has ended the edit already.
            self._doc.site, self._doc.focus = self._around


def _stand_in_name(node: Node) -> str:
    return next((tensor._name for tensor in node._outputs if tensor is not None), node._op_type)


def node_name(scope: Graph, base: str) -> str:
    """A free name such as `Mul` or, at a site, `Gelu_3/Mul` and then `Gelu_3/Mul_1`."""
    site = scope._doc.site
    if site is None:
        return scopes.fresh_node_name(scope, base)
    name = site.prefix + base
    if name in scope._names.nodes.first:
        number = site._repeats[base] = site._repeats.get(base, 0) + 1
        name = scopes.fresh_node_name(scope, f"{name}_{number}")
    site.generated.add(name)
    return name


def constant_name(scope: Graph, base: str) -> str:
    """A free name for a constant that is not named after the node that reads it."""
    site = scope._doc.site
    if site is None:
        return scopes.fresh_tensor_name(scope, base)
    name = scopes.fresh_tensor_name(scope, site.prefix + base)
    site.generated.add(name)
    return name


def predecessor(scope: Graph, inputs: Slots) -> Node:
    """What a new node goes after: it stands at the site if its inputs are ready there."""
    last, site = scope._ring._prev, scope._doc.site
    if site is None or site.node._graph is not scope or site.node._key < 0:
        return last
    for tensor in inputs:
        if tensor is not None and tensor._graph is scope:
            source = tensor._producer
            if source is not None and source._key >= site.node._key:
                return last
    return site.node._prev
