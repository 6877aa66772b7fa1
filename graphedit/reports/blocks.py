"""The parts of a model that repeat."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import reading, scopes
from graphedit.display import frames, words
from graphedit.display.card import Card, Listing, Table, count
from graphedit.edits.copying import HoldsHandles
from graphedit.edits.selection import Selection
from graphedit.reports.plain_data import report
from graphedit.structure.naming import headline
from graphedit.structure.repeats import repeats

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph


class BlockGroup(HoldsHandles, Listing[Selection]):
    """The copies of one block, in order, each a `Selection`.

    `name` is what pictures call it, such as `"layer"`. `operators` names those that matter in it.
    """

    def __init__(self, name: str, copies: Iterable[Selection]) -> None:
        super().__init__(copies)
        self.name = name
        self.operators = headline(self._items[len(self) // 2], 4)
        self._scope = scopes.scope_label(self._items[0][0].graph)
        # As they are now, so that the report outlives an edit.
        self._names = {copy: [words.node_name(node) for node in copy] for copy in self}

    def _rows(self) -> list[tuple[int, int, str, str]]:
        names = (self._names[copy] for copy in self)
        return [(index, len(own), own[0], own[-1]) for index, own in enumerate(names)]

    def _card(self) -> Card:
        table = Table([">copy", ">nodes", "first", "last"], self._rows())
        title = f"{self.name} \N{MULTIPLICATION SIGN}{len(self)}"
        return Card(title, self.operators, tables=[table])

    def _plain(self) -> dict[str, Any]:
        about = {"name": self.name, "operators": self.operators, "scope": self._scope}
        return about | {"copies": [self._names[copy] for copy in self]}

    def to_dict(self) -> dict[str, Any]:
        """The group as plain data, with the names of each copy's nodes."""
        return report(self._plain())

    def to_dataframe(self) -> DataFrame:
        """A row for each copy. Needs pandas."""
        return frames.frame(["copy", "nodes", "first", "last"], self._rows())


class Blocks(Listing[BlockGroup]):
    """Groups of repeated structure, the one that covers most nodes first. They share no node."""

    def __init__(self, groups: Iterable[BlockGroup], nodes: int) -> None:
        super().__init__(groups)
        self._nodes = nodes

    def _card(self) -> Card:
        rows = []
        for group in self:
            least, most = min(map(len, group)), max(map(len, group))
            each = f"{least:,}" + f" to {most:,}" * (most > least)
            rows.append((group.name, len(group), each, group.operators))
        covered = sum(len(copy) for group in self for copy in group)
        summary = f"{count(len(self), 'group')}, with {covered:,} of {count(self._nodes, 'node')}"
        table = Table(["block", ">copies", ">nodes each", "operators"], rows)
        return Card("Blocks", summary if self else "nothing repeats", tables=[table])

    def to_dict(self) -> dict[str, Any]:
        """The groups as plain data, with the names of each copy's nodes."""
        return report({"nodes": self._nodes, "groups": [group._plain() for group in self]})

    def to_dataframe(self) -> DataFrame:
        """A row for each group. `nodes` counts those of all its copies. Needs pandas."""
        rows = ((g.name, len(g), sum(map(len, g)), g.operators, g._scope) for g in self)
        return frames.frame(["name", "copies", "nodes", "operators", "scope"], rows)


def blocks(graph: Graph) -> Blocks:
    """The parts that repeat, such as a transformer's layers, found by structure and not by name.

    Copies may differ in their sizes and settings, and in a few nodes. What several of them read,
    such as a mask, is in none. Bodies are searched too.

    >>> g = ge.new()
    >>> x = g.add_input("x", "float32", [1, 8])
    >>> for _ in range(3):
    ...     x = x + g.op.Relu(x @ np.eye(8, dtype="float32"))
    >>> layers = g.add_output(x).blocks()[0]
    >>> len(layers), [node.op_type for node in layers[0]]
    (3, ['MatMul', 'Relu', 'Add'])
    """
    reading.require_open(graph)
    groups = (
        BlockGroup(repeat.name, (Selection(copy, copy[0].graph) for copy in repeat.copies))
        for repeat in repeats(graph)
    )
    return Blocks(groups, sum(len(scope.nodes) for scope in scopes.all_scopes(graph)))
