"""Rejecting a node by operator types alone, before any value is read or anything is bound.

`admits` runs for every candidate node, and is one of the measured loops that read private fields.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from graphedit.rewrite.terms import MOST_PERMUTED, Either, Output

if TYPE_CHECKING:
    from graphedit.node import Node

# For each operator that a term's node may have, the forms that it may take. A form says whether the
# inputs commute, and gives a screen for each input that a node must make.
Screen: TypeAlias = dict[str, list[tuple[bool, list[tuple[int, "Screen"]]]]]
# A screen follows every path, and their number doubles with each residual join.
_DEEPEST = 8


class Screens(dict[Any, Screen | None]):
    """The screen of each term, compiled once. None admits any tensor.

    A screen may admit what does not match, but never the reverse. So a new kind of term needs none.
    """

    _depth = 0

    def __missing__(self, key: tuple[Any, int]) -> Screen | None:
        self._depth += 1
        try:
            screen = self[key] = self._compiled(key[0])
        finally:
            self._depth -= 1
        return screen

    def of(self, term: Any) -> Screen | None:
        is_near = self._depth < _DEEPEST and isinstance(term, Output | Either)
        return self[term, self._depth] if is_near else None

    def _compiled(self, term: Output | Either) -> Screen | None:
        if isinstance(term, Output):
            if (family := term.call.family) is not None and not family.members:
                return None
            if family is not None or term.call.is_variadic:
                return {op_type: [(False, [])] for op_type in term.call.op_types()}
            inputs = enumerate(map(self.of, term.call.inputs))
            needs = [(slot, screen) for slot, screen in inputs if screen is not None]
            return {term.call.op_type: [(term.call.commutes, needs)]}
        merged: Screen = {}
        for screen in map(self.of, term.options):
            if screen is None:
                return None
            for op_type, forms in screen.items():
                known = merged.setdefault(op_type, [])
                known += [form for form in forms if form not in known]
        return merged


def admits(screen: Screen, node: Node) -> bool:
    inputs = node._inputs
    for commutes, needs in screen.get(node._op_type, ()):
        in_any_order = commutes and len(inputs) <= MOST_PERMUTED
        for slot, inner in needs:
            for tensor in inputs if in_any_order else inputs[slot : slot + 1]:
                source = None if tensor is None else tensor._producer
                if source is not None and source._op_type in inner and admits(inner, source):
                    break
            else:
                break  # No input meets this need.
        else:
            return True
    return False
