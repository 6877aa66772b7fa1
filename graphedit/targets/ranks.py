"""How `fit` brings tensors within a target's `max_rank`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.mutate.editing import recurring_part
from graphedit.passes.layout.rank.passes import Reducer
from graphedit.passes.layout.rank.regions import is_view
from graphedit.targets.legality import TOO_HIGH, Cause

if TYPE_CHECKING:
    from graphedit import Node
    from graphedit.targets.blockers import Blockers

INPUT_STAYS = "an input keeps its shape, unless relayout() drops an axis of size 1"


def is_too_high(cause: Cause) -> bool:
    return cause.summary.startswith(TOO_HIGH)


class Ranks:
    """Use it inside a step. Without a bound, it does nothing."""

    def __init__(self, found: Blockers) -> None:
        self._found, bound = found, found.target.max_rank
        self._reducer = None if bound is None else Reducer(found.graph, bound)

    def reduce(self) -> None:
        if self._reducer is not None:
            with recurring_part(self._found.graph, "reduce_rank"):
                self._reducer.run()

    def exceeds(self, node: Node) -> bool:
        """Whatever a lowering put in its place would read and make the same tensors."""
        return self._reducer is not None and bool(self._reducer.high_tensors(node))

    def lasting_objection(self, node: Node) -> str | None:
        """What would be against it even after `reduce`."""
        causes = self._found.of(node)
        if causes and all(map(is_too_high, causes)):
            return causes[0].reason if self._reducer and self._reducer.objection(node) else None
        return next((cause.reason for cause in causes), None)

    def is_edge(self, node: Node) -> bool:
        """Whether it only reshapes for something else that is above the bound."""
        return is_view(node) and all(map(is_too_high, self._found.of(node)))

    def why(self, node: Node) -> str:
        return self._reducer.why(node) if self._reducer else ""
