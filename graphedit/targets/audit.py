"""`audit`: what a target will not take, why, and whether `fit` can mend it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.core.ir import order, reading, scopes
from graphedit.core.ir.load import collector_paused, load_like
from graphedit.display import frames
from graphedit.display.card import Card, Listing, Sentence, Shown, Table, Toned, count, plain
from graphedit.edits.copying import HoldsHandles
from graphedit.edits.files import require_model
from graphedit.edits.selection import Selection
from graphedit.targets import layout
from graphedit.targets.blockers import Blockers
from graphedit.targets.fitting.fitter import Fitter
from graphedit.targets.fitting.forecast import Mendable, Outlook, forecast
from graphedit.targets.fitting.obstacles import Obstacle
from graphedit.targets.fitting.origins import Origin
from graphedit.targets.legality import TOO_HIGH, Cause
from graphedit.targets.target import Target, TargetLike, as_target

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit import Graph, Node

_MOST_CAUSES = 60


class Violation(HoldsHandles, Shown):
    """One thing that a target will not take.

    `node` is `None` where it is about the whole model. For a node of a local function, `call` is
    the node that calls it. `reason` is a sentence about this node, and `cause` a few words that all
    violations of its kind share.
    """

    node: Node | None
    call: Node | None
    reason: str
    cause: str

    def __init__(
        self, origin: Origin, cause: Cause, outlook: Outlook | Callable[[], Outlook]
    ) -> None:
        (self.node, self.call), self.reason, self.cause = origin, cause.reason, cause.summary
        self._known = outlook
        self._place = "" if self.node is None else _name(self.node)
        self._place += "" if self.call is None else f" in {_name(self.call)}"
        self._operator = None if self.node is None else self.node.op_type

    @property
    def _outlook(self) -> Outlook:
        if not isinstance(self._known, Outlook):
            self._known = self._known()
        return self._known

    @property
    def mendable(self) -> Mendable:
        """Whether `fit` mends it: `"yes"`, `"with dims"`, `"approximately"` or `"no"`."""
        return self._outlook.mendable

    @property
    def obstacle(self) -> str:
        """Why `fit` does not simply mend it, where there is more to say than `reason`."""
        return self._outlook.why

    def to_dict(self) -> dict[str, Any]:
        """The violation as plain data."""
        node, call = (each and reading.last_name(each) for each in (self.node, self.call))
        place = {"node": node, "op_type": self._operator, "call": call}
        why = {"cause": self.cause, "reason": self.reason}
        return {**place, **why, "mendable": self.mendable, "obstacle": self.obstacle}

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._outlook  # A pickle cannot work it out later.
        return super().__reduce__()

    def _card(self) -> Card:
        facts = {"reason": self.reason, "fit mends it": self.mendable, "obstacle": self.obstacle}
        return Card(self.cause, self._place, [(k, Sentence(v)) for k, v in facts.items() if v])


def _name(node: Node) -> str:
    return node.name or next((t.name for t in scopes.present(node.outputs)), node.op_type)


class Audit(HoldsHandles, Listing[Violation]):
    """What a target will not take: a sequence of violations, which is empty if the model fits.

    It prints grouped by cause. To say what `fit` can mend, it tries that on a copy when asked.
    """

    def __init__(
        self, graph: Graph, target: Target, found: Iterable[Violation], trial: _Trial | None = None
    ) -> None:
        super().__init__(found)
        self._graph, self._target_name, self._trial = graph, target.name, trial

    @property
    def nodes(self) -> Selection:
        """The nodes that cannot stay, each once. For one in a local function, its call."""
        named = dict.fromkeys(each.call or each.node for each in self)
        return Selection([n for n in named if n and not reading.is_removed(n)], self._graph)

    @cached_property
    def _hidden(self) -> list[Violation]:
        """What blocks `fit`, and shows only once it has fixed sizes or moved the opset."""
        trial, self._trial = self._trial, None
        return [] if trial is None else trial.hidden()

    def to_dict(self) -> dict[str, Any]:
        """The audit as plain data. `later` has what shows only once `fit` is under way."""
        now, later = ([each.to_dict() for each in side] for side in (self, self._hidden))
        return {"target": self._target_name, "fits": not self, "violations": now, "later": later}

    def to_dataframe(self) -> DataFrame:
        """A row for each violation. Needs pandas."""
        columns = ["node", "op_type", "call", "cause", "reason", "mendable", "obstacle"]
        return frames.of_records(columns, (each.to_dict() for each in self))

    def __reduce__(self) -> tuple[Any, ...]:
        assert self._hidden is not None
        return super().__reduce__()

    def _card(self) -> Card:
        title = f"Audit for {self._target_name}"
        if not self:
            return Card(title, "the model fits")
        groups = grouped([*self, *self._hidden])
        rows = (
            (Sentence(first.cause), f"{len(rest) + 1:,}", plain(first._place, 36), _toned(first))
            for first, *rest in groups
        )
        notes = ((Sentence(explained(first)),) for first, *_ in groups if _says_more(first))
        tables = [
            Table(["cause", ">count", "first at", "fit mends it"], rows, most=_MOST_CAUSES),
            Table(["in detail"], notes, most=_MOST_CAUSES),
        ]
        summary = count(len(self), "violation")
        summary += f", and {len(self._hidden):,} more once fit is under way" * bool(self._hidden)
        return Card(title, summary, tables=[table for table in tables if table.rows])


def grouped(violations: Iterable[Violation]) -> list[list[Violation]]:
    """By cause, with what is hardest to mend first."""
    groups: dict[tuple[str, Mendable, str], list[Violation]] = {}
    for each in violations:
        # An output and a 3-D Conv have a rank in common, and nothing else.
        why = each.obstacle if each.cause.startswith(TOO_HIGH) else ""
        groups.setdefault((each.cause, each.mendable, why), []).append(each)
    ranks = "no", "approximately", "with dims", "yes"
    return sorted(groups.values(), key=lambda group: ranks.index(group[0].mendable))


def _toned(violation: Violation) -> Toned:
    return Toned(violation.mendable, "bad" if violation.mendable == "no" else "good")


def _says_more(violation: Violation) -> bool:
    return bool(violation.obstacle) or not violation.cause.endswith(": not supported")


def explained(violation: Violation, others: int = 0) -> str:
    place = violation._place and f"{violation._operator} {violation._place!r}"
    place += f" and {others:,} more" * bool(others and place)
    why = violation.obstacle.rstrip(".")
    rest = f" The like holds for {others:,} more." * bool(others and not place)
    text = f"{place}{': ' * bool(place)}{violation.reason}{rest}"
    return text + f" No way past it: {why}." * bool(why)


class _Trial:
    """Runs `fit` on a copy of the model as it was audited, when that is first needed."""

    def __init__(self, graph: Graph, target: Target, found: list[Obstacle]) -> None:
        self._graph, self._target, self._found = graph, target, found
        self._skeleton, self._nodes = dump.skeleton(graph), _every_node(graph)

    @cached_property
    def _left(self) -> dict[object, tuple[Obstacle, Mendable]]:
        left: dict[object, tuple[Obstacle, Mendable]] = {}
        with load_like(self._graph, self._skeleton) as twin:
            ours: dict[Node | None, Node] = dict(zip(_every_node(twin), self._nodes, strict=True))
            for theirs, mendable in forecast(twin, self._target):
                moved = theirs._replace(origin=Origin(*map(ours.get, theirs.origin)))
                left.setdefault(moved.key, (moved, mendable))
        return left

    def _outlook(self, found: Obstacle) -> Outlook:
        obstacle, mendable = self._left.get(found.key, (found, "yes"))
        is_for_another_cause = found.origin.node is not None and obstacle.cause != found.cause
        return Outlook(mendable, obstacle.why or obstacle.cause.reason * is_for_another_cause)

    def violation(self, found: Obstacle) -> Violation:
        return Violation(found.origin, found.cause, lambda: self._outlook(found))

    def hidden(self) -> list[Violation]:
        shown = {each.key for each in self._found}
        left = (each for key, (each, _) in self._left.items() if key not in shown)
        there = (e for e in left if not any(n and reading.is_removed(n) for n in e.origin))
        return list(map(self.violation, there))


def _every_node(graph: Graph) -> list[Node]:
    """In the same order for a model and its copy."""
    return [node for root in (graph, *reading.local_functions(graph)) for node in order.walk(root)]


def audit(graph: Graph, target: TargetLike) -> Audit:
    """List what the target will not take, and why. It changes nothing.

    `target` is a `Target`, a preset's name or a file's path. Bodies count, and so does each call of
    a local function. The result is empty if the model fits.

    >>> found = ge.example().audit(ge.Target("chip").without("Relu"))
    >>> [(each.node.name, each.reason, each.mendable) for each in found]
    [('Relu_0', 'chip has no Relu.', 'yes')]
    """
    target = as_target(target)
    with collector_paused():
        blockers = Blockers(require_model(graph, "audit()"), target)
        found = list(map(Obstacle.of_model, blockers.of_model()))
        for node in order.walk(graph):
            if blockers.looks_into(node):
                inside = blockers.in_call(node)
                found += (Obstacle(Origin(inner, node), cause) for inner, cause in inside)
            else:
                found += (Obstacle(Origin(node), cause) for cause in blockers.of(node))
        if target.layout is not None:
            spare = (
                layout.needless(graph, target, None) if found else Fitter(graph, target).needless()
            )
            found += (Obstacle(Origin(n), layout.needless_cause(target, n)) for n in spare)
    if not found:
        return Audit(graph, target, [])
    trial = _Trial(graph, target, found)
    return Audit(graph, target, map(trial.violation, found), trial)
