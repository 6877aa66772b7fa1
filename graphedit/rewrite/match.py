"""One place where a pattern fits."""

from __future__ import annotations

from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import TensorState
from graphedit.display import views, words
from graphedit.display.card import Card, Shown, plain
from graphedit.edits.selection import Handles, Selection
from graphedit.rewrite import values
from graphedit.rewrite.terms import CROSSED, Bound, Call

if TYPE_CHECKING:
    from collections.abc import Mapping

    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.rewrite.pattern import Pattern
    from graphedit.rewrite.rules import Rule
    from graphedit.tensor import Tensor


class Match(Shown):
    """Where a rule's pattern fits. `match["x"]` is what the parameter `x` captured."""

    def __init__(self, rule: Rule, pattern: Pattern, bound: Bound, root: Node) -> None:
        self._rule, self._pattern, self._root = rule, pattern, root
        self._tensors: list[Tensor] = []
        self._nodes: list[Node] = [*bound[CROSSED]] if CROSSED in bound else []
        self._captures: dict[str, Any] = {}
        for term in pattern.outputs:
            self._tensors.append(bound[term])
        for key in bound:
            if key.__class__ is Call:
                self._nodes.append(bound[key])
        for capture in pattern.captures:
            if capture in bound:
                self._captures[capture.name] = bound[capture]
        if pattern.variadic:
            self._captures[pattern.variadic.name] = bound.get(pattern.variadic, ())
        if pattern.others:
            self._captures[pattern.others.name] = dict(bound.get(pattern.others, ()))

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
        is_skipped = name not in self._captures and name in self._pattern.names
        return None if is_skipped else self._captures[name]

    def apply(self) -> Graph:
        """Rewrite this one place, as one undo step, and return the graph that it is in.

        A match that an edit has outdated raises `EditError`.

        >>> g = ge.example()
        >>> as_max = ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Max(x, 0))
        >>> g.matches(as_max)[0].apply().node("Relu_0").op_type
        'Max'
        """
        return self._rule._apply(self)

    def _has_nodes_of(self, earlier: Match) -> bool:
        return self._pattern is earlier._pattern and set(self._nodes) == set(earlier._nodes)

    def _has_captures_of(self, earlier: Match) -> bool:
        return all(_is_still(then, self[name]) for name, then in earlier._captures.items())

    def __repr__(self) -> str:
        where = plain(words.node_name(self._root))
        return f"<Match of {self._rule.name} at {where!r}: {len(set(self._nodes))} nodes>"

    def _card(self) -> Card:
        captured = [(name, _shown(value)) for name, value in self._captures.items()]
        return Card("Match", self._rule.name, captured, views.nodes_card(self.nodes).tables)


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value))
    return (
        reading.last_name(cast("Tensor", value)) if isinstance(value, TensorState) else repr(value)
    )


def _is_still(then: Any, now: Any) -> bool:
    """A tensor that another rewrite has removed is taken to live on in what stands for it."""
    if isinstance(then, dict):
        return then.keys() == now.keys() and all(_is_still(then[key], now[key]) for key in then)
    if isinstance(then, tuple):
        return len(then) == len(now) and all(map(_is_still, then, now))
    is_gone = isinstance(then, TensorState) and reading.is_removed(cast("Tensor", then))
    return is_gone or values.agree(then, now)
