"""From the title of a box to the outline of what is in it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.display import stacks
from graphedit.display.outline import Group, Item, common_scope, outline, prefixes
from graphedit.errors import NotFoundError, suggestion

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node


def _titled(root: Group, scope: str) -> list[Group]:
    """The outermost groups of this path. Several bodies may each have a scope of one name."""
    found: list[Group] = []
    for group in root.groups:
        found += [group] if group.path.strip("/") == scope.strip("/") else _titled(group, scope)
    return found


class Atlas:
    """The parts of these nodes, which lie in `top` or its bodies, less the `hidden` ones."""

    def __init__(self, nodes: Sequence[Node], top: Graph, hidden: Collection[Node]) -> None:
        self._nodes, self._top, self._hidden = nodes, top, hidden

    @cached_property
    def _by_name(self) -> Group:
        """A repeat cuts across name scopes, so those are looked up in a tree without any."""
        return outline(self._nodes, self._top, repeats=False)

    def open(self, scope: str) -> Group:
        if (found := self._find(scope)) is not None:
            return found
        known = [group.path for group in self._by_name.walk() if group.path]
        for repeat in stacks.foldable(self._top):
            known += [repeat.name, f"{repeat.name}[{len(repeat.copies) - 1}]"]
        near = suggestion(scope, dict.fromkeys(known))
        raise NotFoundError(f"No scope is named {scope!r}.{near or ' This graph has none.'}")

    def _find(self, scope: str) -> Group | None:
        if not scope.strip("/"):
            return self._outline(self._nodes, "")
        named = _titled(self._by_name, scope)
        nodes = [node for group in named for node in group.nodes]
        if named and named[0].kind != "part":
            return self._outline(nodes, scope)
        if (stack := stacks.named(self._top, scope)) is not None:
            return self._copies(stack)
        # A part is numbered within what was drawn around it.
        for outer in (*reversed(prefixes(scope.rstrip("/"))), "") if "#" in scope else ():
            around = self._find(outer)
            if around is not None and (parts := _titled(around, scope)):
                return Group("scope", scope, list(parts))
        return self._outline(nodes, scope) if named else None

    def _copies(self, stack: stacks.Stack) -> Group | None:
        given = set(self._nodes)
        copies: list[Item] = []
        for copy in stack.copies():
            inner = (n for node in copy.nodes for b in scopes.bodies(node) for n in order.walk(b))
            if nodes := [node for node in (*copy.nodes, *inner) if node in given]:
                # Only the first is ever folded, so the others need no tree.
                shown: list[Item] = [node for node in nodes if node not in self._hidden]
                copies.append(
                    Group("copy", copy.path, shown) if copies else self._outline(nodes, copy.path)
                )
        whole = Group("repeat", stack.title, copies)
        return whole if len(copies) > 1 else next(iter(whole.groups), None)

    def _outline(self, nodes: Sequence[Node], path: str) -> Group:
        """What is all shape arithmetic is shown as it is."""
        shown = [node for node in nodes if node not in self._hidden] or nodes
        return outline(shown, common_scope(shown, self._top) if path else self._top, path)
