"""What an explorer shows and has selected, whether a notebook or a file is to hold it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import paths, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.ir.state import NodeState
from graphedit.display import palette
from graphedit.edits.selection import Selection
from graphedit.errors import EditError, SaveError
from graphedit.explore import marks, page
from graphedit.explore.colourings import Colourings
from graphedit.explore.description import Description, spread
from graphedit.explore.keys import Keys
from graphedit.ops import Kind
from graphedit.progress import progress
from graphedit.storage import write

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.reports.diff import Diff

_PALETTE = {kind.name: palette.paint_of(kind).line for kind in Kind}


class Exploration:
    """Of one graph, or of a diff's two, which are its *sides*. `side` is the one in sight."""

    def __init__(self, graph: Graph, diff: Diff | None = None) -> None:
        self.graphs = [graph] if diff is None else [diff.before, diff.after]
        self.side = len(self.graphs) - 1
        self.selected: list[str] = []
        self.colourings = Colourings(self.graphs, keys := Keys())
        self._diff, self._keys = diff, keys
        self._snapshot: marks.Snapshot | None = None
        self._describe()

    def _versions(self) -> list[int]:
        return [reading.document(graph).journal.version for graph in self.graphs]

    @property
    def is_outdated(self) -> bool:
        """False in the middle of an edit, and of a closed graph, whose last picture stays."""
        documents = map(reading.document, self.graphs)
        at_rest = not any(doc.closed or doc.step is not None for doc in documents)
        return at_rest and self._described != self._versions()

    def _describe(self) -> None:
        self._described = self._versions()
        for graph in self.graphs:
            reading.require_open(graph)
        with collector_paused():
            if self._diff is not None:
                self._diff = self._diff._up_to_date()
                self._keys.share(self._diff.nodes, self._diff.tensors)
            self._sides = [Description(graph, self._keys) for graph in self.graphs]
            self._data = [side.data | self._marks(side).plain_data() for side in self._sides]

    def _marks(self, side: Description) -> marks.Marks:
        if self._diff is not None:
            return marks.of_diff(self._diff, side)
        earlier, self._snapshot = self._snapshot, marks.Snapshot(side)
        return marks.Marks() if earlier is None else self._snapshot.marks_since(earlier)

    def update(self) -> bool:
        """Catch up with the edits. Gives whether there were any."""
        if not self.is_outdated:
            return False
        self.colourings.forget()
        self._describe()
        return True

    def data(self) -> dict[str, Any]:
        return {"sides": self._data, "palette": _PALETTE}

    def spread(self, side: int, tensor: int) -> dict[str, Any]:
        return spread(self._sides[side].weights.get(tensor))

    @property
    def selection(self) -> Selection:
        graph = self.graphs[self.side]
        return Selection(paths.in_graph_order(self._keys.live_nodes(self.selected, graph)), graph)

    def select(self, chosen: Node | str | Iterable[Node | str] | None) -> None:
        many = isinstance(chosen, Iterable) and not isinstance(chosen, str)
        given: list[Any] = list(chosen) if many else [] if chosen is None else [chosen]  # type: ignore[arg-type]
        shown = self.graphs[self.side]
        nodes = [shown.node(each) if isinstance(each, str) else each for each in given]
        for node in nodes:
            if not isinstance(node, NodeState):
                raise EditError(
                    f"A selection holds nodes, and {node!r:.80} is not one. Get some with "
                    "find(), node() or a tensor's producer."
                )
        sides = {self._side_with(node) for node in nodes} or {self.side}
        if len(sides) > 1:
            raise EditError("These nodes are of both sides of the diff. Select those of one.")
        (self.side,), self.selected = sides, list(dict.fromkeys(map(self._keys.node, nodes)))

    def _side_with(self, node: Node) -> int:
        for side, graph in enumerate(self.graphs):
            is_whole = reading.is_main(graph) and reading.same_model(graph, node.graph)
            if is_whole or scopes.encloses(graph, node.graph):
                return side
        raise EditError(f"{scopes.label(node)} belongs to another graph. Look it up in this one.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """The page has no kernel to ask, so it gets every histogram, and the cheap colourings."""
        if write.target_path(path).suffix.lower() not in (".html", ".htm"):
            raise SaveError(f"Cannot save a page as {os.fspath(path)!r}. End the name in .html.")
        for graph in self.graphs:
            reading.require_open(graph)
        self.update()
        colours = self.colourings.for_a_page()
        spreads: list[dict[int, Any]] = [{} for _ in self._sides]
        with progress("Reading weights", sum(len(side.weights) for side in self._sides)) as advance:
            for found, side in zip(spreads, self._sides, strict=True):
                for number, tensor in side.weights.items():
                    found[number] = spread(tensor)
                    advance(1)
        saved = {
            "data": self.data(),
            "side": self.side,
            "selected": self.selected,
            "spreads": spreads,
            "colours": colours,
            "colourName": self.colourings.chosen,
            "choices": [choice for choice in self.colourings.choices() if choice[0] in colours],
        }
        write.write_with(path, lambda draft: page.write(draft, self._data[-1]["title"], saved))
