"""Long lists of ports or of a node's inputs, in which changing one entry takes constant time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    from graphedit.core.ir.state import Port
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor

# A node with more inputs than this has them changed in place, and not copied at each edit.
WIDE = 16


class Ports(Sequence["Port"]):
    """A scope's inputs or its outputs.

    Each port has a place: a number that gives its order, and that stays when others come or go.
    """

    __slots__ = ("_by_place", "_end", "_listed", "_places", "scope")

    def __init__(self, scope: Graph, ports: Iterable[Port] = ()) -> None:
        self.scope = scope
        self._listed: tuple[Port, ...] | None = tuple(ports)
        self._by_place = dict(enumerate(self._listed))
        # By identity: two ports of one tensor may be equal.
        self._places = {id(port): place for place, port in self._by_place.items()}
        self._end = len(self._listed)

    def places(self) -> list[int]:
        return sorted(self._by_place)

    def place_of(self, port: Port) -> int:
        return self._places[id(port)]

    def new_place(self) -> int:
        """One that comes after all others."""
        self._end += 1
        return self._end - 1

    def at(self, place: int) -> Port | None:
        return self._by_place.get(place)

    def put(self, entries: Mapping[int, Port | None]) -> None:
        """Fill these places, or empty those that are given None."""
        for place in entries:
            if (old := self._by_place.get(place)) is not None:
                self._places.pop(id(old), None)
                del self._by_place[place]
        for place, port in entries.items():
            if port is not None:
                self._by_place[place], self._places[id(port)] = port, place
        self._listed = None

    def _in_order(self) -> tuple[Port, ...]:
        if self._listed is None:
            self._listed = tuple([self._by_place[place] for place in self.places()])
        return self._listed

    def __len__(self) -> int:
        return len(self._by_place)

    def __iter__(self) -> Iterator[Port]:
        return iter(self._in_order())

    @overload
    def __getitem__(self, index: int) -> Port: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Port, ...]: ...
    def __getitem__(self, index: int | slice) -> Port | tuple[Port, ...]:
        return self._in_order()[index]


class WideInputs(list["Tensor | None"]):
    """The inputs of a wide node, with the indices at which each tensor is read.

    Edits change it in place, so take `tuple(node._inputs)` to keep a node's inputs for later.
    """

    __slots__ = ("indices",)

    def __init__(self, inputs: Iterable[Tensor | None]) -> None:
        super().__init__(inputs)
        self.indices: dict[Tensor | None, set[int]] = {}
        for index, tensor in enumerate(self):
            self.indices.setdefault(tensor, set()).add(index)

    def release(self, index: int) -> Tensor | None:
        """Before `put`: unlist the input at `index`. Gives its tensor, if read only there."""
        for old in self[index : index + 1]:
            indices = self.indices.get(old, set())
            indices.discard(index)
            if not indices:
                self.indices.pop(old, None)
                return old
        return None

    def put(self, index: int, entry: tuple[Tensor | None, ...]) -> None:
        """Set one input. At the end of the list, `entry` may add one or, if empty, drop one."""
        self[index : index + 1] = entry
        for new in entry:
            self.indices.setdefault(new, set()).add(index)
