"""The order in which `fit` tries things. It mends what it can, and says what is left."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from graphedit import passes
from graphedit.core.check.ir_version import need
from graphedit.core.ir import order, reading, scopes
from graphedit.core.mutate import header
from graphedit.core.mutate.editing import edit, group, note, recurring_part
from graphedit.errors import EditError
from graphedit.rewrite.rules import require
from graphedit.targets import applying, blockers, layout, static, tidying
from graphedit.targets.blockers import Blockers
from graphedit.targets.conversion import BlockedNodesError, is_in_function
from graphedit.targets.fitting import detours
from graphedit.targets.fitting.element_types import ElementTypes
from graphedit.targets.fitting.origins import Origin, Origins
from graphedit.targets.legality import Cause
from graphedit.targets.lowerings.registry import operator_name
from graphedit.targets.masks import finite_masks
from graphedit.targets.opset import step_across
from graphedit.targets.ranks import INPUT_STAYS, Ranks, is_too_high
from graphedit.targets.routes import Routes
from graphedit.targets.search import Search

if TYPE_CHECKING:
    from graphedit import Graph, Node, Target

# A lowering may fix a size or make a constant that a node before it was waiting for.
_MOST_ROUNDS = 4


class Obstacle(NamedTuple):
    """What is left: the cause, and why no route led past it."""

    origin: Origin
    cause: Cause
    why: str = ""

    @classmethod
    def of_model(cls, cause: Cause, why: str = "") -> Obstacle:
        return cls(Origin(None), cause, why)

    @property
    def key(self) -> object:
        """The same at each stage of `fit`."""
        return self.cause.summary if self.origin.node is None else self.origin

    @property
    def is_free_input(self) -> bool:
        return self.origin.node is None and self.cause.kind == "size"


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
        with recurring_part(graph, "inline_functions"):
            self._inline_calls()
        self._apply_rules()
        with recurring_part(graph, "fold_constants"):
            sizes = graph.find(["Shape", "Size", "If"]) if is_resized else ()
            if seeds := [*self.blockers.nodes(), *sizes]:
                tidying.fold_around(graph, seeds)
        self._if_it_helps(passes.remove_unused)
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
                self._step_across(opset)
            note(graph, f"The opset rose to {opset}, which has operators that were needed.")
        self._arrange()
        self._fuse()
        self._lower(approximate)
        if (found := self.blockers).final_opset < found.opset and self._step_down(found):
            with recurring_part(graph, "inline_functions"):
                self._inline_calls()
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
            with recurring_part(graph, "inline_functions"):
                self._inline_calls(everywhere=True)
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

    def _inline_calls(self, everywhere: bool = False) -> None:
        graph = self.graph
        if not graph.functions:
            return
        found, start = self.blockers, applying.mark(graph)
        everywhere |= not self.target.functions
        if self.target.ir_version is not None:
            everywhere |= need(graph).version > self.target.ir_version
        pending = list(filter(found.looks_into, order.walk(graph)))
        while pending:
            if reading.is_removed(call := pending.pop()) or not (everywhere or found.of(call)):
                continue
            origin = self.origins.of(call)
            with suppress(EditError):
                copies = blockers.inline(call)
                self.origins.note_inlined(origin, copies)
                pending += filter(found.looks_into, copies)
        if applying.mark(graph) > start or everywhere or found.of_model():
            graph.remove_unused_functions()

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

    def _fuse(self) -> None:
        found = self.blockers
        unwanted = set(map(operator_name, filter(Ranks(found).lasting_objection, found.nodes())))
        for fusion in detours.FUSIONS:
            if fusion.takes & unwanted and (not fusion.makes or found.has(fusion.makes)):
                self._if_it_helps(fusion.run)
        with recurring_part(self.graph, "absorb"):
            tidying.absorb(self.graph, found.nodes(), found.objection, scales=False)

    def _if_it_helps(self, run: Callable[[Graph], object]) -> None:
        """Keeps what a pass does only if that leaves fewer nodes that cannot stay."""
        graph, found = self.graph, self.blockers
        if before := set(found.nodes()):
            with (
                suppress(EditError),
                recurring_part(graph, run.__name__),
                group(graph, run.__name__),
            ):
                start = applying.mark(graph)
                run(graph)
                touched = applying.touched_since(graph, start)
                now = [n for n in touched if not reading.is_removed(n) and found.of(n)]
                require(len(now) < len(touched & before), "it does not help")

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

    def _step_across(self, opset: int) -> None:
        """The calls of one function may need different rewrites, which they get once inlined."""
        try:
            step_across(self.graph, opset)
        except BlockedNodesError as error:
            if not all(map(is_in_function, error.causes)):
                raise
            with group(self.graph, "fit"):
                self._inline_calls(everywhere=True)
                step_across(self.graph, opset)

    def _step_down(self, found: Blockers) -> bool:
        try:
            with recurring_part(self.graph, f"convert_opset {found.final_opset}"):
                self._step_across(found.final_opset)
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
        found, left = self.blockers, []
        for cause in found.of_model():
            if cause.kind != "opset" or self._unmoved or not self._stuck:
                left.append(Obstacle.of_model(cause, self._why_model(cause)))
        for node, why in self._stuck.items():
            origin, causes = self.origins.of(node), found.of(node)
            # Sizes that are open keep most lowerings away, so they say more than what declined.
            if sizes := [cause for cause in causes if cause.kind == "size"]:
                causes, why = sizes, ""
            elif self.target.static and not all(map(static.is_fixed, scopes.reads(node))):
                why = "the sizes of what it reads are not fixed"
            elif any(map(is_too_high, causes)):
                why = Ranks(found).why(node)
            left += (Obstacle(origin, c, self.types.why(c) or why) for c in causes)
        return left

    def _why_model(self, cause: Cause) -> str:
        if cause.kind == "ir_version":
            version, feature = need(self.graph)
            return f"it needs IR version {version} for {feature}"
        if is_too_high(cause):
            return INPUT_STAYS
        return self._unmoved if cause.kind == "opset" else self.types.why(cause)


class _NotAllMendedError(EditError):
    """Takes an attempt back."""
