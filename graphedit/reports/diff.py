"""What changed between two models."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.core.ir import reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.display import frames
from graphedit.display.card import MOST_ROWS, Card, Listing, count
from graphedit.display.stacks import TIMES
from graphedit.edits.copying import HoldsHandles
from graphedit.reports import diff_drawing
from graphedit.reports.change import Change, change_table
from graphedit.reports.diff_folding import folded
from graphedit.reports.differences import changes
from graphedit.reports.plain_data import report
from graphedit.reports.stats import model_name
from graphedit.verify.alignment import Alignment, align
from graphedit.verify.pairing import as_graph

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.explore.widget import Explorer
    from graphedit.graph import Graph, ModelLike
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_MOST_FOLDS = 4


class Diff(HoldsHandles, Listing[Change]):
    """The changes that lead from the graph `before` to the graph `after`. Empty if there are none.

    `nodes`, `tensors` and `scopes` map each handle of `before` to its partner in `after`.
    """

    def __init__(
        self, before: Graph, after: Graph, alignment: Alignment, found: Sequence[Change]
    ) -> None:
        super().__init__(found)
        self.before, self.after = before, after
        self._nodes, self._tensors = alignment.nodes, alignment.tensors
        self._scopes = alignment.scopes
        self._names = model_name(before), model_name(after)
        self._versions = _versions(before, after)

    @property
    def nodes(self) -> Mapping[Node, Node]:
        """The nodes of `before` that have a partner in `after`, each with that."""
        return MappingProxyType(self._nodes)

    @property
    def tensors(self) -> Mapping[Tensor, Tensor]:
        """The tensors of `before` that have a partner in `after`, each with that."""
        return MappingProxyType(self._tensors)

    @property
    def scopes(self) -> Mapping[Graph, Graph]:
        """The graphs, bodies and functions of `before` that have a partner, each with that."""
        return MappingProxyType(self._scopes)

    def where(self, fn: Callable[[Change], object]) -> Diff:
        """The changes for which `fn` is true."""
        part = copy.copy(self)
        part._items = list(filter(fn, self))
        return part

    draw = diff_drawing.draw

    def explore(self) -> Explorer:
        """As `Graph.explore`, with the changes marked, and a switch between before and after."""
        return self.after._explorer(self)

    def _up_to_date(self) -> Diff:
        """Itself, unless one of the graphs has been edited since."""
        is_current = self._versions == _versions(self.before, self.after)
        return self if is_current else diff(self.before, self.after)

    def to_dict(self) -> dict[str, Any]:
        """The changes as plain data."""
        before, after = self._names
        listed = [change.to_dict() for change in self]
        return report({"before": before, "after": after, "same": not self, "changes": listed})

    def to_dataframe(self) -> DataFrame:
        """A row for each change, with its details in words. Needs pandas."""
        rows = (
            (
                c.action,
                c.kind,
                c.name,
                c.scope,
                "; ".join(map(str, c.details)),
                c.largest_difference,
            )
            for c in self
        )
        columns = ["action", "kind", "name", "scope", "details", "largest_difference"]
        return frames.frame(columns, rows)

    def _card(self, most: int | None = 2 * MOST_ROWS) -> Card:
        before, after = self._names
        files = f"{before} → {after}" if before != after else ""
        if not self:
            return Card("No changes", files)
        tallies: dict[str, Counter[str]] = {}
        for change in self:
            tallies.setdefault(change.action, Counter())[change.kind] += 1
        summary = [
            (action, ", ".join(_counted(n, kind) for kind, n in kinds.most_common()))
            for action, kinds in sorted(tallies.items())
        ]
        alone, folds = folded(self) if most else (list(self), [])
        tables = [change_table(alone, most and most // (1 + bool(folds)))]
        for fold in folds[:_MOST_FOLDS]:
            tables.append(change_table(fold.changes, most, fold.title))
            summary.append((f"{fold.name} {TIMES}{len(fold.copies)}", f"alike in {fold.numbers}"))
        if rest := sum(len(fold.changes) * len(fold.copies) for fold in folds[_MOST_FOLDS:]):
            tables[-1].rest += f"{' ' * bool(tables[-1].rest)}… and {rest:,} in other blocks"
        return Card(count(len(self), "change"), files, summary * (len(self) > 5), tables)


def _versions(*graphs: Graph) -> list[int]:
    return [reading.document(graph).journal.version for graph in graphs]


def _counted(number: int, kind: str) -> str:
    if kind in ("metadata", "property"):
        return f"{number:,} {'properties' if kind == 'property' and number > 1 else kind}"
    return count(number, kind)


def diff(graph: Graph, other: ModelLike) -> Diff:
    """The changes that lead from this model to `other`: none if they are the same.

    Nodes are aligned by name and then by structure, and their order does not count. Values are
    compared a piece at a time. Inner type declarations are left out, as they follow from the rest.

    >>> edited = ge.example()
    >>> _ = edited.node("Softmax_0").set_attrs(axis=1)
    >>> (change,) = ge.example().diff(edited)
    >>> change.action, change.name, str(change.details[0])
    ('changed', 'Softmax_0', 'attribute axis -1 → 1')
    """
    second = as_graph(graph, other)
    reading.require_open(graph)
    reading.require_open(second)
    with collector_paused():
        if reading.same_model(second, graph):
            second = _in_a_copy(second)
        alignment = align(graph, second)
        return Diff(graph, second, alignment, changes(alignment))


def _in_a_copy(scope: Graph) -> Graph:
    """The same scope in a copy of its model: the two sides must not share a handle."""
    twin = dump.copy(reading.main_graph(scope))
    return scopes.every_scope(twin)[scopes.every_scope(scope).index(scope)]
