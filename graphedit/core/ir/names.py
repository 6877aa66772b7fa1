"""Finding nodes and tensors by name, across the scopes of one graph or function."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

T = TypeVar("T")


class Index(Generic[T]):
    """Holders by name. Sibling bodies, and broken models, give one name to several."""

    def __init__(self) -> None:
        self.first: dict[str, T] = {}
        self.others: dict[str, dict[T, None]] = {}

    def add(self, name: str, holder: T) -> None:
        if name and (first := self.first.setdefault(name, holder)) is not holder:
            others = self.others.setdefault(name, {})
            others[holder] = None
            others.pop(first, None)  # In case a `discard` was interrupted.

    def discard(self, name: str, holder: T) -> None:
        if name in self.others:
            others = self.others[name]
            if self.first[name] is holder:
                self.first[name] = next(reversed(others))
            others.pop(self.first[name], None)
            others.pop(holder, None)
            if not others:
                del self.others[name]
        elif self.first.get(name) is holder:
            del self.first[name]

    def holders(self, name: str) -> Iterable[T]:
        return (self.first[name], *self.others.get(name, ())) if name in self.first else ()

    def fresh(self, base: str, start: int) -> str:
        """`base` if no scope has it, else `base` with a free number from `start` up."""
        name = base
        while name in self.first:
            name = f"{base}_{start}"
            start += 1
        return name


class Namespace:
    def __init__(self) -> None:
        self.nodes: Index[Node] = Index()
        self.tensors: Index[Tensor] = Index()
