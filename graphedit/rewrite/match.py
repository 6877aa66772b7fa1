"""One place where a pattern fits."""

from __future__ import annotations

from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import TensorState
from graphedit.display import views, words
from graphedit.display.card import Card, Shown, plain
from graphedit.edits.selection import Handles, Selection
from graphedit.rewrite.pattern import Bound, Call, Pattern

if TYPE_CHECKING:
    from collections.abc import Mapping

    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Match(Shown):
    """Where a rule's pattern fits. `match["x"]` is what the parameter `x` captured."""

    def __init__(self, rule: str, pattern: Pattern, bound: Bound, root: Node) -> None:
        self._rule, self._root = rule, root
        self._tensors: list[Tensor] = list(map(bound.__getitem__, pattern.outputs))
        self._nodes: list[Node] = []
        self._captures: dict[str, Any] = {}
        for key in bound:
            if key.__class__ is Call:
                self._nodes.append(bound[key])
        for capture in pattern.captures:
            if capture in bound:
                self._captures[capture.name] = bound[capture]

    @property
    def root(self) -> Node:
        """The node that makes the pattern's first output."""
        return self._root

    @property
    def nodes(self) -> Selection:
        """The matched nodes, in order. Constant nodes are not among them."""
        return Selection(scopes.in_order(set(self._nodes)), reading.last_scope(self._root))

    @property
    def outputs(self) -> Handles[Tensor]:
        """The tensors that the replacement is to stand for."""
        return Handles(self._tensors)

    @property
    def captures(self) -> Mapping[str, Any]:
        """The tensors and attribute values, by parameter name."""
        return MappingProxyType(self._captures)

    def __getitem__(self, name: str) -> Any:
        return self._captures[name]

    def __repr__(self) -> str:
        where = plain(words.node_name(self._root))
        return f"<Match of {self._rule} at {where!r}: {len(set(self._nodes))} nodes>"

    def _card(self) -> Card:
        captured = [
            (k, reading.last_name(cast("Tensor", v)) if isinstance(v, TensorState) else repr(v))
            for k, v in self._captures.items()
        ]
        return Card("Match", self._rule, captured, views.nodes_card(self.nodes).tables)
