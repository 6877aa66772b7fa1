"""Attention masks without infinities, and their guards without NaN.

Where as arithmetic needs finite operands, since `0 * inf` is NaN. A Softmax gives the same for
minus infinity as for a large negative number, but in a row that is hidden throughout. There it
gave NaN, which a *guard*, `where(isnan(p), 0, p)`, may have turned into 0.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import order, scopes
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import note
from graphedit.display.card import count
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import broadcasts_to, bypass
from graphedit.passes.fusions import tracing
from graphedit.targets import applying
from graphedit.targets.lowerings.elementwise.intervals import ORDINARY, largest
from graphedit.targets.lowerings.elementwise.numbers import cast
from graphedit.targets.lowerings.operands import dtype_of
from graphedit.targets.mask_fills import HUGE, Tracer, fill_values

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_COPIES = (*tracing.CASTS, "Identity")
# Makes room below the lowest float. What is left still absorbs any score.
_ROOM = 2.0**-10
# Its exponential is 0 in every type.
_NEGLIGIBLE = -1e4
_NO_VALUES = (("Shape", 0), ("Size", 0), ("CastLike", 1))
_DROPPED = "After {}, the guard against NaN is gone. It holds where the scores are finite."
_REWRITTEN = (
    "After {}, a product gives 0 for a row that is hidden throughout, in place of the guard "
    "against NaN. It holds where the scores are finite."
)


class _Plan(NamedTuple):
    """Infinities become `-infinity`, and huge values are multiplied by `scale`."""

    infinity: float
    scale: float
    # What was minus infinity ends near `-hidden` or lower, and all else above half of that.
    hidden: float


def _row_axis(softmax: Node) -> int | None:
    """Counted from the back where the rank is proved. None if its rows span several axes."""
    axis, shape = softmax.argument("axis"), softmax.inputs[0].proved_shape
    axis = axis - len(shape) if shape is not None and axis >= 0 else axis
    return axis if softmax.graph.opset >= 13 or (axis == -1 and shape is not None) else None


def _guarded_softmax(node: Node) -> Node | None:
    if not tracing.is_op(node, "Where"):
        return None
    flags, zero, weights = node.inputs
    test = tracing.maker(flags, "IsNaN")
    if not test or test.inputs[0] is not weights or known.uniform(zero) != 0:
        return None
    source = weights
    while (copy := tracing.maker(source, *_COPIES)) and tracing.is_float(source):
        source = copy.inputs[0]
    softmax = tracing.maker(source, "Softmax")
    is_plain = softmax and source.dtype is not None and _row_axis(softmax) is not None
    return softmax if is_plain and broadcasts_to(zero, weights, node) else None


def _row_max(softmax: Node, tensor: Tensor) -> Any:
    axis, shape = _row_axis(softmax) or 0, tensor.proved_shape
    return softmax.graph.op.ReduceMax(tensor, axes=[axis % len(shape) if shape else axis])


def _shift_rows(softmax: Node) -> Any:
    """For masks that keep their infinities: has the Softmax give no NaN, and gives 0 or 1 a row."""
    op, scores = softmax.graph.op, softmax.inputs[0]
    highest = _row_max(softmax, scores)
    shift = op.Max(highest, -largest(dtype_of(scores)))
    softmax.set_input(0, op.Max(scores - shift, _NEGLIGIBLE))
    return op.Max(highest - shift, -1) + 1


def _finite_values(tensor: Tensor, plan: _Plan) -> Any:
    """None unless it is a constant or a ConstantOfShape that the plan changes."""
    if (old := fill_values(tensor)) is None:
        return None
    wide = old.astype(np.float64)
    new = np.where(
        wide == -np.inf, -plan.infinity, np.where(wide <= -HUGE, wide * plan.scale, wide)
    )
    return None if np.array_equal(new, wide) else new.astype(old.dtype)


def _described(plan: _Plan, has_unguarded: bool) -> str:
    text = f"Before {{}}, minus infinity is now {-plan.infinity:.3g}."
    text += " The lowest floats were raised to stay above that." * (plan.scale < 1)
    text += f" It holds where the scores lie within ±{plan.hidden / 8:.3g}."
    return (
        text + " A row that gave NaN, being hidden throughout, now gives numbers." * has_unguarded
    )


class _Masks:
    def __init__(self, graph: Graph, is_unwanted: Callable[[Node], bool]) -> None:
        self.is_unwanted, self.tracer = is_unwanted, Tracer()
        self.nodes = order.walk(graph)
        self.guards: dict[Node, list[Node]] = {}
        for node in self.nodes:
            if (softmax := _guarded_softmax(node)) is not None:
                self.guards.setdefault(softmax, []).append(node)
        self.done: Counter[str] = Counter()
        self._rows: dict[object, Tensor] = {}

    def _has_unwanted_guard(self, softmax: Node) -> bool:
        guards = self.guards.get(softmax, ())
        return any(self.is_unwanted(n) for g in guards for n in (g, g.inputs[0].producer))

    def _groups(self) -> list[tuple[list[Node], list[Tensor]]]:
        """The Softmax nodes that share masks, with the tensors that carry those."""
        groups: list[tuple[list[Node], dict[Tensor, None]]] = []
        for node in self.nodes:
            if tracing.is_op(node, "Softmax") and node.inputs[0].dtype is not None:
                own, carriers = [node], dict.fromkeys(self.tracer.carriers(node.inputs[0]))
                computed = {tensor for tensor in carriers if not tensor.is_constant}
                for group in [each for each in groups if not computed.isdisjoint(each[1])]:
                    groups.remove(group)
                    own, carriers = group[0] + own, group[1] | carriers
                groups.append((own, carriers))
        return [(softmaxes, list(carriers)) for softmaxes, carriers in groups]

    def _watched(self) -> set[Tensor]:
        """What a test for NaN may depend on, but for the guards."""
        guards = {guard for found in self.guards.values() for guard in found}
        tests = [
            node
            for node in self.nodes
            if scopes.is_op(node, "IsNaN")
            or (scopes.is_op(node, "Equal") and len(set(node.inputs)) == 1)
        ]
        loose = [n for n in tests if n.output.is_output or not guards.issuperset(n.consumers)]
        return scopes.ancestors(t for node in loose for t in tracing.operands(node))

    def rewrite(self) -> None:
        watched, groups = self._watched(), self._groups()
        for softmaxes, carriers in groups:
            guarded = [node for node in softmaxes if self._has_unwanted_guard(node)]
            choices = filter(None, (tracing.maker(tensor, "Where") for tensor in carriers))
            if not guarded and not any(map(self.is_unwanted, choices)):
                continue
            is_watched = any(node.output in watched for node in softmaxes)
            if not is_watched and (plan := self._plan(softmaxes, carriers)):
                self._make_finite(softmaxes, carriers, plan)
                continue
            for softmax in guarded:
                fills = self.tracer.fills(softmax.inputs[0])
                if fills.is_traced and not self._overflows(softmax) and not fills.infinities:
                    self._replace_guards(softmax, None)
                elif softmax.output not in watched:
                    self._replace_guards(softmax, _shift_rows(softmax))

    def _overflows(self, softmax: Node) -> bool:
        """Whether finite values can add up to minus infinity, on the way or at the end."""
        pending, seen = [softmax.inputs[0]], set()
        while pending:
            tensor = pending.pop()
            if (fills := self.tracer.fills(tensor)).hides and tensor not in seen:
                seen.add(tensor)
                if fills.depth + ORDINARY * bool(fills.scores) > largest(dtype_of(tensor)):
                    return True
                pending += [node.inputs[slot] for node, slot in self.tracer.sources(tensor)]
        return False

    def _plan(self, softmaxes: list[Node], carriers: list[Tensor]) -> _Plan | None:
        """None if there is nothing to change, or if a change might show."""
        if not all(self.tracer.fills(node.inputs[0]).is_traced for node in softmaxes):
            return None
        found = [self.tracer.fills(tensor) for tensor in carriers]
        infinities = max((fills.infinities for fills in found), default=0)
        if not found or not (infinities or any(map(self._overflows, softmaxes))):
            return None
        limits = {largest(dtype_of(tensor)) for tensor in carriers}
        most, depth = min(limits), max(fills.depth for fills in found)
        infinity = most / (2 * max(infinities, 1))
        hidden = infinity * min(1, *(fills.least_factor for fills in found))
        if depth <= hidden / 3:
            plan = _Plan(infinity, 1, hidden)
            changed = [t for t, fills in zip(carriers, found, strict=True) if fills.infinities]
        elif len(limits) == 1 and most > HUGE and max(depth, 2 * most) * _ROOM <= hidden:
            # The sum of two lowest floats was infinite too.
            plan, changed = _Plan(infinity, _ROOM, most * _ROOM * 2), carriers
        else:
            return None
        return plan if self._is_private(softmaxes, changed) else None

    def _is_private(self, softmaxes: list[Node], carriers: list[Tensor]) -> bool:
        """Whether their values reach nothing but these nodes. Constants are copied."""
        edges = {edge for tensor in carriers for edge in self.tracer.sources(tensor)}
        edges |= {(node, 0) for node in softmaxes}
        computed = [tensor for tensor in carriers if not tensor.is_constant]
        makers = {tensor.producer for tensor in computed}
        if any(len(node.outputs) > 1 for node in makers if node):
            return False
        return not any(tensor.is_output for tensor in computed) and all(
            (node, slot) in edges or (node.op_type, slot) in _NO_VALUES
            for tensor in computed
            for node in scopes.readers(tensor)
            for slot, given in enumerate(node.inputs)
            if given is tensor
        )

    def _make_finite(self, softmaxes: list[Node], carriers: list[Tensor], plan: _Plan) -> None:
        edges = [edge for tensor in carriers for edge in self.tracer.sources(tensor)]
        edges += [(node, 0) for node in softmaxes]
        rows = {node: self._live_rows(node, plan) for node in softmaxes if node in self.guards}
        for old in carriers:
            if (values := _finite_values(old, plan)) is None:
                continue
            if not old.is_constant and old.producer:
                old.producer.set_attrs(value=values)
                continue
            new = build.loose_constant(old.graph, values, f"{old.name}_finite")
            for node, slot in edges:
                if node.inputs[slot] is old:
                    node.set_input(slot, new)
            applying.drop_unused_makers([old])
        for softmax, live in rows.items():
            self._replace_guards(softmax, live)
        self.done[_described(plan, len(rows) < len(softmaxes))] += len(softmaxes)

    def _deciding(self, tensor: Tensor, axis: int) -> Tensor:
        """The smallest tensor that tells which rows are hidden: the mask, without the scores."""
        while axis < 0 and (node := tracing.maker(tensor, "Add")):
            masks = [t for t in node.inputs if self.tracer.fills(t).hides]
            if len(masks) != 1 or len(masks[0].proved_shape or ()) < -axis:
                break
            tensor = masks[0]
        return tensor

    def _condition(self, mask: Tensor, axis: int) -> tuple[Tensor, bool] | None:
        """The flags of a Where that alone puts minus infinity in, and whether true is hidden."""
        node = tracing.maker(mask, "Where")
        if node is None or not 0 < -axis <= len(node.inputs[0].proved_shape or ()):
            return None
        flags, first, second = node.inputs
        for hidden, other in ((first, second), (second, first)):
            if known.uniform(hidden) == -math.inf and not self.tracer.fills(other).hides:
                return flags, hidden is first
        return None

    def _live_rows(self, softmax: Node, plan: _Plan) -> Tensor | None:
        """0 or 1 for each row, once the masks are finite. None if no row can be hidden."""
        op, axis, scores = softmax.graph.op, _row_axis(softmax) or 0, softmax.inputs[0]
        if not self.tracer.fills(scores).infinities and not self._overflows(softmax):
            return None
        mask = self._deciding(scores, axis)
        if mask.is_constant and (mask.value > -np.inf).any(axis).all():
            return None
        condition = self._condition(mask, axis)
        key = (condition or mask, axis, softmax.graph, scores.dtype)
        if key not in self._rows and condition is not None:
            flags = op.Cast(condition[0], to=scores.dtype)
            self._rows[key] = _row_max(softmax, 1 - flags if condition[1] else flags)
        elif key not in self._rows:
            finite = _finite_values(mask, plan) if mask.is_constant else None
            highest = _row_max(softmax, mask if finite is None else op.Constant(value=finite))
            self._rows[key] = op.Clip(highest / (plan.hidden / 4) + 3, min=0, max=1)
        return self._rows[key]

    def _replace_guards(self, softmax: Node, live_rows: Tensor | None) -> None:
        for guard in self.guards[softmax]:
            flags, zero, weights = guard.inputs
            if live_rows is None:
                bypass(guard, weights)
            else:
                guard.replace("Mul", weights, cast(guard.graph.op, live_rows, dtype_of(weights)))
            applying.drop_unused_makers([flags, zero])
        self.done[_DROPPED if live_rows is None else _REWRITTEN] += 1


def finite_masks(graph: Graph, is_unwanted: Callable[[Node], bool]) -> None:
    """Rewrite the masks that have an unwanted Where or guard. Use it inside a step.

    A row that is hidden throughout keeps its result: it is uniform where lowest floats made it so,
    and 0 where a guard did. A mask that something else reads too keeps its infinities.
    """
    if not any(scopes.is_op(n, "Where", "IsNaN") and is_unwanted(n) for n in order.walk(graph)):
        return
    start, masks = applying.mark(graph), _Masks(graph, is_unwanted)
    masks.rewrite()
    for node in applying.added_since(graph, start):
        if not node.is_removed:
            applying.fold(node)
    for text, times in masks.done.items():
        note(graph, text.format(count(times, "Softmax node")))
