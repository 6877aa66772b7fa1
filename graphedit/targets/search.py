"""Lowering a node until nothing objects to what stands in its place, or leaving it as it was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import group, note
from graphedit.display.card import count
from graphedit.errors import EditError
from graphedit.ops import versions
from graphedit.passes.cleanup.no_ops import NO_OPS
from graphedit.passes.cleanup.shapes import SIZE_OPERANDS
from graphedit.passes.common import is_built_in
from graphedit.passes.steps import AtOneNode
from graphedit.rewrite.retyping import Retypings
from graphedit.rewrite.rules import DeclinedError, Rule
from graphedit.targets import applying, definitions
from graphedit.targets.lowerings.operands import afford
from graphedit.targets.lowerings.registry import Lowering, operator_name
from graphedit.targets.routes import Routes
from graphedit.transforms.quantized import mending, units

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# Before it, arithmetic broadcast by other rules.
FIRST_OPSET = 7
# Dead ends that one node of the model may lead into.
_MOST_FAILURES = 300
# The same, once a node like it has used them all up, as in each further layer of a model.
_MOST_FAILURES_AGAIN = 40
_MOST_DEPTH = 40


class _Way(NamedTuple):
    """`source` is the lowering or the user's rule. `run` may do nothing."""

    source: Lowering | Rule | None
    run: Callable[[Node], object]
    may_detour: bool = False


class _DeadEndError(DeclinedError):
    """A lowering was carried out, and something that it made cannot stay."""


class _DetourError(Exception):
    """A lowering made the node's own operator again, and mended nothing about it."""


class Search:
    """Tries the routes depth first, and takes back each that ends at a node which cannot stay.

    `objection` gives the reason why a node cannot stay, or None. Use it inside a step.
    `complaints` names all that is against a node, in words that leave its own values out. With
    them, a change of settings that mends nothing is tried last, so that no more changes than must.
    No lowering is tried at a node that `is_hopeless`.
    """

    def __init__(
        self,
        objection: Callable[[Node], str | None],
        routes: Routes,
        rules: Sequence[Rule] = (),
        complaints: Callable[[Node], set[str | None]] | None = None,
        is_hopeless: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        self.objection, self.routes, self.rules = objection, routes, rules
        self._complaints = complaints or (lambda node: {objection(node)})
        self._is_hopeless, self._retypings = is_hopeless, Retypings()
        self._used: list[tuple[str, Lowering | Rule]] = []
        self._failures, self._allowance = 0, _MOST_FAILURES
        self._exhausting: set[object] = set()
        # The operator of the unit that has to stay whole, and by operator those that could not.
        self._unit: Node | None = None
        self._broken: Counter[str] = Counter()

    def mend(self, node: Node) -> str | None:
        """None if it can stay or has been replaced, and else why not."""
        if reading.is_removed(node) or self.objection(node) is None:
            return None
        kind = _kind(node)
        self._failures = 0
        self._allowance = _MOST_FAILURES_AGAIN if kind in self._exhausting else _MOST_FAILURES
        reason = self._mend_quantized(node) if units.needs_integers(node) else self._mend(node, ())
        if reason is not None and self._failures > _MOST_FAILURES_AGAIN:
            self._exhausting.add(kind)
        return reason

    def _mend_quantized(self, node: Node) -> str | None:
        """A route that keeps the node's unit whole is worth more than a shorter one."""
        operator, self._unit = operator_name(node), units.operator_of(node)
        if self._unit is None:
            with group(node.graph, "lower"), mending.keeping_unit(node):
                return self._mend(node, ())
        try:
            if self._mend(node, ()) is None:
                return None
        finally:
            self._unit, self._failures = None, 0
        if (reason := self._mend(node, ())) is None:
            self._broken[operator] += 1
        return reason

    def _require_unit(
        self, node: Node, operator: str, way: _Way, start: int, results: list[Tensor]
    ) -> None:
        assert self._unit is not None
        scope, is_operator = reading.last_scope(node), self._unit is node
        if is_operator:
            mending.mend(scope, start, results)
        made = applying.added_since(scope, start)
        is_whole = mending.is_whole(made) and (is_operator or units.is_unit(self._unit))
        if not is_whole and isinstance(way.source, Rule):
            self._broken[operator] += 1
        elif not is_whole:
            raise DeclinedError("it would break a quantized unit")

    def apply_rule(self, rule: Rule, root: Node) -> None:
        """Rewrite at a node that may itself stay, if all that comes of it can stay too."""
        self._failures, self._allowance = 0, _MOST_FAILURES
        self._attempt(self._by_rule(rule), root, ())

    def _by_rule(self, rule: Rule) -> _Way:
        return _Way(rule, partial(rule._rewrite_at, retypings=self._retypings))

    def mend_all(self, graph: Graph) -> dict[Node, str]:
        """Gives the nodes that cannot stay and cannot be replaced, each with the reason."""
        stuck: dict[Node, str] = {}
        for node in order.walk(graph):
            if (reason := self.mend(node)) is not None:
                stuck[node] = reason
        return {node: reason for node, reason in stuck.items() if not reading.is_removed(node)}

    def _mend(self, node: Node, path: tuple[object, ...]) -> str | None:
        if reading.is_removed(node):
            return None
        ill_typed = _type_problem(node) if path else None
        if not ill_typed and self.objection(node) is None:
            return None
        if not self.rules and (problem := _unfit_for_lowering(node)):
            return problem
        if not path and not self.rules and (problem := inference.objection(node)):
            return f"it is invalid: {problem.rstrip('.')}"
        reasons: list[str] = []
        detours: list[_Way] = []
        for way in chain(self._ways(node, path), detours):
            if self._failures > self._allowance or len(path) > _MOST_DEPTH:
                break
            try:
                reason = self._attempt(way, node, path)
            except _DetourError:
                detours.append(way._replace(may_detour=True))
                continue
            if reason is None:
                return None
            reasons += filter(None, [reason])
        reasons += filter(None, [ill_typed, _unfit_for_lowering(node)])
        return reasons[0] if reasons else self._no_route(node)

    def _ways(self, node: Node, path: tuple[object, ...]) -> Iterator[_Way]:
        for rule in self.rules:
            if rule not in path:
                yield self._by_rule(rule)
        if _unfit_for_lowering(node):
            return
        yield _Way(None, applying.fold)
        if path[-1:] != (None,):
            yield _Way(None, AtOneNode([NO_OPS, SIZE_OPERANDS]))
        if self._is_hopeless(node):
            return
        for lowering in self.routes.of(operator_name(node)):
            if lowering.nests or lowering not in path:
                yield _Way(lowering, partial(applying.apply, lowering))
        if not self.routes.knows(operator_name(node)) and (body := definitions.of(node)):
            yield _Way(body, partial(applying.apply, body))
        if not path:
            yield _Way(None, applying.fold_operands)

    def _attempt(self, way: _Way, node: Node, path: tuple[object, ...]) -> str | None:
        """Gives "" if the way does not apply there."""
        scope, operator, used = node.graph, operator_name(node), len(self._used)
        start, source, results = applying.mark(scope), way.source, scopes.present(node.outputs)
        is_retouch = isinstance(source, Lowering) and operator in source.always and not source.nests
        against = self._complaints(node) if is_retouch and not way.may_detour else set()
        try:
            with group(scope, "lower"):
                way.run(node)
                if applying.mark(scope) == start:
                    return ""
                self._used += [(operator, way.source)] if way.source else []
                made = [n for n in applying.added_since(scope, start) if not _gives_weights(n)]
                again = (each for each in made if against and operator_name(each) == operator)
                if any(against <= self._complaints(each) for each in again):
                    raise _DetourError
                for each in made if reading.is_removed(node) else [*made, node]:
                    if (reason := self._mend(each, (*path, way.source))) is not None:
                        raise _DeadEndError(_through(each, reason))
                if not path:
                    afford(nodes=len(applying.added_since(scope, start)))
                if not path and self._unit is not None:
                    self._require_unit(node, operator, way, start, results)
        except _DetourError:
            del self._used[used:]
            raise
        except EditError as error:
            del self._used[used:]
            self._failures += isinstance(error, _DeadEndError)
            return str(error).rstrip(".") if way.source or not path else ""
        return None

    def _no_route(self, node: Node) -> str:
        operator = operator_name(node)
        if lacking := self.routes.lacking(operator):
            return f"lowering {operator} takes {' and '.join(lacking)}"
        if self.routes.knows(operator):
            return f"no lowering of {operator} applies there"
        return f"there is no lowering of {operator}"

    def note_lowerings(self, graph: Graph) -> None:
        """Have the history say what was used since the last call, and where that holds."""
        self._retypings.warn()
        for (operator, source), times in Counter(self._used).items():
            text = f"{count(times, f'{operator} node')} by {source.name}."
            if isinstance(source, Lowering):
                text += f" It holds where {source.holds}." * bool(source.holds)
                text += f" It is approximate: off by {source.error}." * bool(source.error)
            note(graph, text)
        for operator, times in self._broken.items():
            note(
                graph,
                f"{count(times, 'quantized unit')} of {operator} now "
                f"{'computes' if times == 1 else 'compute'} in floats: no lowering leaves a "
                "single operator between DequantizeLinear and QuantizeLinear.",
            )
        self._used, self._broken, self._retypings = [], Counter(), Retypings()


def _gives_weights(node: Node) -> bool:
    """Weights that were laid out anew are dequantized as before, which is no new fault."""
    return units.is_dequantizer(node) and units.is_weight(node.output)


def _kind(node: Node) -> object:
    """Equal for nodes that only their neighbours and the values of large constants tell apart."""
    settings = tuple(each.SerializeToString() for each in reading.node_proto(node).attribute)
    given = tuple(t and (t.is_constant, inference.proved(t)) for t in node.inputs)
    return node if node.subgraphs else (operator_name(node), settings, given)


def _through(made: Node, reason: str) -> str:
    """The innermost cause says most."""
    return (
        reason
        if reason.startswith("its lowering")
        else (f"its lowering makes {operator_name(made)}, and then {reason}")
    )


def _type_problem(node: Node) -> str | None:
    """A lowering may build an operator on types that it takes only in later opsets."""
    schema = constants.schema_of(node)
    elems = [tensor and inference.fact(tensor).elem for tensor in node.inputs]
    problem = schema and schema.type_violation(elems)
    return f"at opset {node.graph.opset}, {node.op_type} {problem}" if problem else None


def _unfit_for_lowering(node: Node) -> str | None:
    if node.function is not None:
        return "it calls a local function"
    if any(setting.ref_attr_name for setting in reading.node_proto(node).attribute):
        return "each call of its function decides a setting"
    if problem := build.violation(node):
        return f"it is invalid: {problem.rstrip('.')}"
    if not node.domain and not is_built_in(node):
        return "it lacks an input or an output"
    if not node.domain and not versions.is_classed(node.op_type, node.graph.opset):
        return "its lowerings were written for an earlier definition"
    if 0 < node.graph.opset < FIRST_OPSET or reading.may_have_cycle(node.graph):
        return f"lowerings need opset {FIRST_OPSET} or later, and a graph without a cycle"
    return None
