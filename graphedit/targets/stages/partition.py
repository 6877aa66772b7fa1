"""`partition`: stages that a target takes, with the rest on the CPU in between."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from graphedit.core.check import dump
from graphedit.core.ir import order, paths, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.edits.files import require_model
from graphedit.errors import EditError
from graphedit.targets.blockers import Blockers
from graphedit.targets.stages import placing
from graphedit.targets.stages.schedule import scheduled
from graphedit.targets.stages.units import Units
from graphedit.targets.stages.work import total, work_of
from graphedit.targets.target import Target, TargetLike, as_target
from graphedit.transforms.pipeline import Pipeline, Place
from graphedit.transforms.split import direct_stages, static_tensors

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_TOO_LITTLE = "Too little work for a stage on the target"
_SIZED_ELSEWHERE = "Sized by what another stage computes"


def partition(graph: Graph, target: TargetLike) -> Pipeline:
    """Cut the model into few stages that run in turn on the target and on the CPU.

    `on_target` tells which is which, and each stage on the target has an empty audit. The graph is
    unchanged and no node is lowered, so call `fit(target, partial=True)` first to leave less to the
    CPU. A stage takes only what it reads, as with `split(passthrough=False)`.

    >>> stages = ge.example().partition(ge.Target("chip", limits={"Softmax": {"axis": [0]}}))
    >>> stages.on_target, stages[1].nodes.names
    ([True, False, True], ['Softmax_0'])
    """
    target = as_target(target)
    require_model(graph, "partition()")
    if reading.may_have_cycle(graph) and (cyclic := order.sort(order.nodes(graph))[1]):
        raise EditError(
            f"{scopes.label(cyclic[0])} is in a cycle, so no order of stages can run it. Break "
            "that with set_input() first."
        )
    with collector_paused():
        refused = placing.refusals(graph, target)
        while True:
            plan = _Plan(graph, target, refused)
            stages, more = plan.built()
            if not more:
                return stages
            refused |= more


def _shared(graph: Graph, refused: dict[Node, str]) -> set[Tensor]:
    """What follows from constants, by nodes that either side takes."""
    static = static_tensors(graph)
    starts = [node for node in refused if not static.isdisjoint(node.outputs)]
    after = paths.reached(starts, paths.consumers)
    return {tensor for tensor in static if tensor.producer not in after}


class _Plan:
    """The nodes of each stage. It adds to `refused` those that the cuts themselves rule out."""

    def __init__(self, graph: Graph, target: Target, refused: dict[Node, str]) -> None:
        self.graph, self.target, self.refused = graph, target, refused
        self.units = Units(graph, _shared(graph, refused))
        self._works = {unit: total(map(work_of, unit.nodes)) for unit in self.units.in_order}
        while lost := self._arrange():
            refused |= dict.fromkeys(lost, _SIZED_ELSEWHERE)

    def _arrange(self) -> list[Node]:
        units = self.units
        self.causes = placing.with_their_units(units, self.refused)
        schedule = scheduled(units.in_order, {units.of[n] for n in self.causes}, self._works)
        places = schedule.places()
        self.stages: list[list[Node]] = [[] for _ in range(schedule.count)]
        for node in units.nodes:
            self.stages[places[units.of[node]]].append(node)
        self.on_target = list(map(schedule.is_on_target, range(schedule.count)))
        if not units.nodes:
            self.on_target = [True]
        ours = (nodes for nodes, is_on in zip(self.stages, self.on_target, strict=True) if is_on)
        return [node for own in ours for node in placing.sized_elsewhere(units, own, self.target)]

    def built(self) -> tuple[Pipeline, dict[Node, str]]:
        """The stages, and the nodes that the target refuses there after all."""
        cut = direct_stages(self.graph, self.stages, self.units.reads, self.units.shared)
        stages, places = list(cut), []
        more: dict[Node, str] = {}
        for index, nodes in enumerate(self.stages):
            is_on_target = self.on_target[index]
            if is_on_target:
                stages[index], objections = _for_target(stages[index], nodes, self.target)
                more |= objections or {}
                is_on_target = objections is None
            causes = Counter(self.causes.get(node, _TOO_LITTLE) for node in nodes)
            places.append(Place(self.target.name) if is_on_target else Place(None, causes))
        return cut._placed(stages, places), more


def _for_target(
    stage: Graph, nodes: list[Node], target: Target
) -> tuple[Graph, dict[Node, str] | None]:
    """At the target's opset. Unless it fits, with those of `nodes` that are the cause."""
    try:
        stage = _at_versions(stage, target)
    except EditError as error:
        return stage, dict.fromkeys(nodes, str(error).split("\n")[0])
    blockers = Blockers(stage, target)
    causes = blockers.of_model()
    makers = {tensor.name: node for node in nodes for tensor in scopes.present(node.outputs)}

    def originals(node: Node) -> list[Node]:
        return [makers[t.name] for t in scopes.present(node.outputs) if t.name in makers]

    found: dict[Node, str] = {}
    for node in blockers.nodes():
        causes += blockers.of(node)[:1]
        # One that the conversion added, or that the stages share, counts for its readers.
        start = [scopes.lift(node, stage) or node]
        for each in paths.reached(start, lambda n: [] if originals(n) else paths.consumers(n)):
            found |= dict.fromkeys(originals(each), causes[-1].summary)
    return stage, (found or dict.fromkeys(nodes, causes[0].summary)) if causes else None


def _at_versions(stage: Graph, target: Target) -> Graph:
    highest = max(root.opset for root in (stage, *reading.local_functions(stage)))
    if highest > (target.opset or highest):
        stage.convert_opset(target.opset or highest)
    if stage.ir_version > (target.ir_version or stage.ir_version):
        stage.convert_opset(stage.opset, ir_version=target.ir_version)
    return dump.copy(stage) if stage.history else stage
