"""Copying and pickling the reports that hold handles."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Self, TypeVar

from graphedit.core.ir.addresses import Portable
from graphedit.core.ir.state import NodeState, ScopeState, TensorState
from graphedit.edits.selection import Handles, Selection

T = TypeVar("T")


class HoldsHandles:
    """A copy is about the same graphs. A pickle has the graphs in it, and handles into those."""

    def __copy__(self) -> Self:
        return _made(type(self), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        fields = _mapped(vars(self), lambda handle: handle, lambda x: copy.deepcopy(x, memo))
        return _made(type(self), fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return _made, (type(self), _mapped(vars(self), Portable, lambda x: x))


def _made(kind: type[T], fields: dict[str, Any]) -> T:
    report = object.__new__(kind)
    vars(report).update(fields)
    return report


def _mapped(value: Any, of_handle: Callable[[Any], Any], of_other: Callable[[Any], Any]) -> Any:
    def mapped(item: Any) -> Any:
        if isinstance(item, NodeState | TensorState | ScopeState):
            return of_handle(item)
        if isinstance(item, dict):
            return {mapped(key): mapped(entry) for key, entry in item.items()}
        if isinstance(item, list):
            return list(map(mapped, item))
        if isinstance(item, Selection):
            return Selection(map(mapped, item), of_handle(item._graph))
        return Handles(map(mapped, item)) if isinstance(item, Handles) else of_other(item)

    return mapped(value)
