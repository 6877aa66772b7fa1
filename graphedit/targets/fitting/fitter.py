"""The order in which `fit` tries things. It mends what it can, and says what is left."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from graphedit import passes
from graphedit.core.check.ir_version import need
from graphedit.core.ir import order, reading
from graphedit.core.mutate import header
from graphedit.core.mutate.editing import edit, group, note, recurring_part
from graphedit.errors import EditError
from graphedit.rewrite.rules import require
from graphedit.targets import applying, layout, tidying
from graphedit.targets.blockers import Blockers
from graphedit.targets.conversion import BlockedNodesError
from graphedit.targets.fitting import detours
from graphedit.targets.fitting.calls import inline_calls, move_opset
from graphedit.targets.fitting.element_types import ElementTypes
from graphedit.targets.fitting.obstacles import Obstacle, of_model, of_node, of_opset
from graphedit.targets.fitting.origins import Origins
from graphedit.targets.lowerings.registry import operator_name
from graphedit.targets.masks import finite_masks
from graphedit.targets.ranks import Ranks
from graphedit.targets.routes import Routes
from graphedit.targets.search import Search

if TYPE_CHECKING:
    from graphedit import Graph, Node, Target

# A lowering may fix a size or make a constant that a node before it was waiting for.
_MOST_ROUNDS = 4


class Fitter:
    """Use it inside a step."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target, self.origins = graph, target, Origins(graph)
        self.types = ElementTypes(graph, target)
        self._domains = self._used_domains()
        self._stuck: dict[Node, str] = {}
        # Why the opset could not move, where no node that is stuck explains it.
        self._unmoved = ""

    @property
    def blockers(self) -> Blockers:
        return Blockers(self.graph, self.target)

    def prepare(self, is_resized: bool) -> None:
        """All that needs no lowering: inlining, folding, and dropping what does nothing."""
        graph = self.graph
        inline_calls(self.blockers, self.origins)
        self._apply_rules()
        with recurring_part(graph, "fold_constants"):
            sizes = graph.find(["Shape", "Size", "If"]) if is_resized else ()
            if seeds := [*self.blockers.nodes(), *sizes]:
                tidying.fold_around(graph, seeds)
        detours.if_it_helps(self.blockers, passes.remove_unused)
        self._apply_rules()

    def mend(self, approximate: bool) -> None:
        types = self.types
        passing = types.tolerated_at_first()
        self.target = types.lenient(*passing)
        self._mend(approximate)
        if through := types.detour() if self._stuck else ():
            self.target = types.lenient(*passing, *through)
            self._mend(approximate)
            types.change_floats()
        if passing or through:
            types.change_integers()
            self.target = types.lenient()
            self._mend(approximate)
        if self.target is not types.target:
            self.target = types.target
            self._stuck = {node: self._stuck.get(node, "") for node in self.blockers.nodes()}

    def _mend(self, approximate: bool) -> None:
        """At the model's own opset if that will do, and else at the newer one that leaves least."""
        if not (found := self.blockers).nodes() and not found.of_model() and not self.needless():
            self._stuck = {}
            return
        graph, best, least = self.graph, self.graph.opset, None
        opsets = [graph.opset]
        while opsets:
            opset = opsets.pop(0)
            with suppress(_NotAllMendedError, BlockedNodesError), group(graph, "fit"):
                self._mend_at(opset, approximate)
                stuck = self._stuck_operators()
                if least is None and stuck:
                    opsets += detours.newer_opsets(graph, self.target, stuck, approximate)
                if least is None or len(self._stuck) < least:
                    best, least = opset, len(self._stuck)
                if not self._stuck or (best == opset and not opsets):
                    return
                raise _NotAllMendedError
        self._mend_at(best, approximate)

    def _stuck_operators(self) -> set[str]:
        found = self.blockers
        stuck = (n for n in self._stuck if any(cause.kind != "size" for cause in found.of(n)))
        return set(map(operator_name, stuck))

    def _mend_at(self, opset: int, approximate: bool) -> None:
        graph, start = self.graph, applying.mark(self.graph)
        if opset > graph.opset:
            with recurring_part(graph, f"convert_opset {opset}"):
                move_opset(self.blockers, self.origins, opset)
            note(graph, f"The opset rose to {opset}, which has operators that were needed.")
        self._arrange()
        detours.fuse(self.blockers)
        self._lower(approximate)
        if (found := self.blockers).final_opset < found.opset and self._step_down(found):
            inline_calls(self.blockers, self.origins)
            self._lower(approximate)
        with recurring_part(graph, "clean up"):
            tidying.clean_up_since(graph, start, self.blockers.objection)
            self._set_header()
        while layout.improve(graph, self.target, self._settling(approximate)):
            pass
        self._stuck = {node: self._stuck.get(node, "") for node in self.blockers.nodes()}

    def _arrange(self) -> None:
        graph = self.graph
        if layout.is_due(graph, self.target):
            inline_calls(self.blockers, self.origins, everywhere=True)
            layout.make_room(graph, self.target)
            with recurring_part(graph, "lower"):  # Once for all heads.
                found = self.blockers
                finite_masks(graph, lambda node: found.objection(node) is not None)
            layout.arrange(graph, self.target)
            self.types.change_floats()

    def _settling(self, approximate: bool) -> layout.Settle:
        """For after an edit that may be taken back."""
        graph, start, stuck = self.graph, applying.mark(self.graph), self._stuck

        def settle() -> None:
            self._lower(approximate)
            tidying.clean_up_since(graph, start, self.blockers.objection)
            left, self._stuck = self._stuck, stuck | self._stuck
            require(len(left) <= len(stuck), "it leaves more that cannot stay")

        return settle

    def needless(self) -> list[Node]:
        """In a model of which all else fits, the layout nodes that could go."""
        return layout.needless(self.graph, self.target, self._settling(approximate=False))

    def _apply_rules(self) -> None:
        """The user's rules may end at a node that can stay, and take in one that cannot."""
        if not self.target.rules:
            return
        graph, found = self.graph, self.blockers
        search = Search(found.objection, Routes(found.has), self.target.rules)
        with recurring_part(graph, "rules"):
            for rule in self.target.rules:
                for match in graph.matches(rule):
                    nodes = list(match.nodes)
                    if not any(map(reading.is_removed, nodes)) and any(map(found.of, nodes)):
                        search.apply_rule(rule, match.root)
        search.note_lowerings(graph)

    def _lower(self, approximate: bool) -> None:
        self._lower_within_rank(approximate)
        if self.target.max_rank is None or not (stuck := self._stuck):
            return
        # What is left may have a route through ranks that can be reduced afterwards.
        graph, found = self.graph, self.blockers
        ranks, start = Ranks(found), applying.mark(graph)
        before = sum(not ranks.is_edge(node) for node in stuck)
        search = Search(ranks.lasting_objection, Routes(found.has, approximate), self.target.rules)
        try:
            with group(graph, "lower"):
                with recurring_part(graph, "lower"):
                    search.mend_all(graph)
                require(applying.mark(graph) > start)
                search.note_lowerings(graph)
                self._lower_within_rank(approximate)
                require(sum(not ranks.is_edge(node) for node in self._stuck) < before)
        except EditError:
            self._stuck = stuck

    def _lower_within_rank(self, approximate: bool) -> None:
        graph, found = self.graph, self.blockers
        ranks, routes = Ranks(found), Routes(found.has, approximate)
        ranks.reduce()
        search = Search(found.objection, routes, self.target.rules, found.complaints, ranks.exceeds)
        with recurring_part(graph, "lower"):
            finite_masks(graph, lambda node: found.objection(node) is not None)
            for _ in range(_MOST_ROUNDS):
                start = applying.mark(graph)
                self._stuck = search.mend_all(graph)
                if self._stuck:
                    tidying.absorb(graph, self._stuck, found.objection, scales=True)
                    tidying.fold_around(graph, self._stuck)
                if not self._stuck or applying.mark(graph) == start:
                    break
        search.note_lowerings(graph)

    def _step_down(self, found: Blockers) -> bool:
        try:
            with recurring_part(self.graph, f"convert_opset {found.final_opset}"):
                move_opset(found, self.origins, found.final_opset)
        except BlockedNodesError as error:
            is_explained = any(node in self._stuck for node in error.causes)
            self._unmoved = "" if is_explained else str(error)
            return False
        except EditError as error:
            self._unmoved = str(error).rstrip(".")
            return False
        return True

    def _used_domains(self) -> set[str]:
        roots = self.graph, *reading.local_functions(self.graph)
        return {"", *(node.domain for root in roots for node in order.walk(root))}

    def _set_header(self) -> None:
        graph, most = self.graph, self.target.ir_version
        with edit(graph, "fit"):
            header.drop_imports(graph, self._domains - self._used_domains())
            if most is not None and need(graph).version <= most < graph.ir_version:
                header.set_ir_version(graph, most)

    def obstacles(self) -> list[Obstacle]:
        """What is left, told of the nodes of the unchanged model."""
        found, types = self.blockers, self.types
        left = [] if self._stuck and not self._unmoved else of_opset(found, self._unmoved)
        left += of_model(found, types)
        for node, why in self._stuck.items():
            left += of_node(found, types, node, self.origins.of(node), why)
        return left


class _NotAllMendedError(EditError):
    """Takes an attempt back."""
