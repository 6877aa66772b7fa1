"""`to_float16`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Real
from typing import TYPE_CHECKING

from onnx import TensorProto

from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate.declaring import keeping_output_ranks
from graphedit.core.mutate.editing import edit, note, trial
from graphedit.display.card import count
from graphedit.errors import EditError, RunError, VerificationError, suggestion
from graphedit.ops import spelling
from graphedit.passes.precision.half import hazards, search
from graphedit.passes.precision.half.masks import Masks
from graphedit.passes.precision.half.measuring import Measures
from graphedit.passes.precision.half.rescaling import Rescaler
from graphedit.passes.precision.judging import Error, Judge
from graphedit.passes.precision.retyping import Retyping, inline_calls, named, require_convertible
from graphedit.passes.precision.slots import TypeChange
from graphedit.runtime.interpreter import Interpreter

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.verify.pairing import ManyFeeds

WIDER_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BFLOAT16)
# The bound where the user gives none.
MOST_ERROR = 0.05
# Roundings fall otherwise on each runtime, so the search aims at this share of the bound.
_AIM = 0.75
# Of many trials, the lucky ones pass. So those that gain little get only this share of the aim.
_LIGHT_AIM = 0.8
# Bytes of weights that are held between the runs of a search.
_ROOM = 256 << 20
_ASKED, _BETWEEN = "keep names them", "they lie between others that are"
_LACKING = "their operators are not known to take float16"


def to_float16(
    graph: Graph,
    feeds: ManyFeeds = None,
    *,
    max_error: float | None = None,
    keep: Iterable[str | Node] | str | Node = (),
    keep_io: bool = True,
) -> Graph:
    """Compute in half precision wherever that is safe, with Casts at the edges of what is not.

    It measures each tensor on `feeds`, or on samples. What would overflow or underflow stays
    float32, and so do the operator types and nodes in `keep`, and with `keep_io` the inputs and
    outputs. The result is run with every float16 tensor really rounded. `max_error` bounds each
    output's largest error, as a share of its largest value, and is 0.05 unless given: more nodes
    are kept until it holds. `history` says which were kept, and why.

    >>> g = ge.example().to_float16(keep=["Softmax"])
    >>> g.tensor("w_up").dtype, g.node("Softmax_0").outputs[0].dtype
    (dtype('float16'), dtype('float32'))
    """
    require_convertible(graph, "to_float16()")
    is_number = isinstance(max_error, Real) and not isinstance(max_error, bool)
    if max_error is not None and not (is_number and 0 < max_error < math.inf):
        raise EditError(f"max_error is a share above 0, such as 0.01, and not {max_error!r:.60}.")
    is_asked = _Asked(graph, keep)
    with edit(graph, "to_float16"), keeping_output_ranks(graph), Interpreter(graph) as interpreter:
        change = TypeChange(WIDER_FLOATS, TensorProto.FLOAT16)
        inline_calls(graph, change, is_asked.spares)
        retyping = Retyping(graph, change)
        if any(slots.can_change for slots in retyping.slots.values()) or not keep_io:
            conversion = _Conversion(retyping, interpreter, feeds, max_error)
            conversion.convert(list(filter(is_asked, retyping.nodes)), keep_io)
    return graph


class _Asked:
    """Tells the nodes that `keep` means."""

    def __init__(self, graph: Graph, keep: Iterable[str | Node] | str | Node) -> None:
        self.nodes: set[Node] = set()
        self.op_types: set[str] = set()
        everything = [node for scope in scopes.every_scope(graph) for node in scope.nodes]
        own = {node.op_type for node in everything}
        for item in keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]:
            if isinstance(item, str) and (item in own or spelling.is_standard(item)):
                self.op_types.add(item)
            elif isinstance(item, str) and (found := [n for n in everything if n.name == item]):
                self.nodes.update(found)
            elif isinstance(item, NodeState) and reading.same_model(item.graph, graph):
                self.nodes.add(item)
            else:
                hint = suggestion(item, sorted(own)) if isinstance(item, str) else ""
                raise EditError(
                    f"keep takes operator types and nodes of this model, and {item!r:.80} is "
                    f"neither.{hint}"
                )

    def __call__(self, node: Node) -> bool:
        owners = (scope.parent for scope in scopes.chain(node.graph))
        return any(n in self.nodes or n.op_type in self.op_types for n in (node, *owners) if n)

    def spares(self, call: Node) -> bool:
        """A copy of a function's node would no longer be the one that was named."""
        return self(call) or any(scopes.root_of(node.graph) is call.function for node in self.nodes)


def measured_judge(interpreter: Interpreter, feeds: ManyFeeds, measures: Measures) -> Judge:
    try:
        return Judge(interpreter, feeds, measures)
    except RunError as error:
        raise RunError(f"The ranges for float16 cannot be measured. {error}") from None


class _Conversion:
    def __init__(
        self, retyping: Retyping, interpreter: Interpreter, feeds: ManyFeeds, bound: float | None
    ) -> None:
        self.graph, self.retyping, self.measures = retyping.graph, retyping, Measures()
        retyping.adjust = hazards.kept_above_zero
        self.judge = measured_judge(interpreter, feeds, self.measures)
        self.judge.counts_labels, self.bound = bound is None, bound or MOST_ERROR
        self._never_had_kernel = set(interpreter.sessions.without_kernel)
        self.reasons: dict[Node, str] = {}
        self.interface: set[Tensor] = set()

    def convert(self, asked: list[Node], keep_io: bool) -> None:
        self._clamp_masks(asked, keep_io)
        aim, error = _AIM * self.bound, self._error()
        if error.share > aim:
            error = self._search(aim, error)
        kept = set(self.reasons)
        self.reasons |= dict.fromkeys(
            hazards.bridges(self.retyping, kept, self.interface), _BETWEEN
        )
        self._note(error)
        self._apply(kept)

    def _clamp_masks(self, asked: list[Node], keep_io: bool) -> None:
        """Unless that itself changes the results, as it can for a row that is hidden throughout."""
        masks, is_harmless = Masks(self.retyping, self.measures), True
        if masks.seeds:
            with trial(self.graph):
                masks.clamp()
                is_harmless = self.judge.error().share <= _AIM * self.bound / 8
            if not is_harmless:  # Rounding may absorb the scores again, as it did in float32.
                with trial(self.graph):
                    measured = dict(self.measures.ranges)
                    self.measures.ranges |= masks.clamp()
                    self._survey(asked, keep_io)
                    is_harmless = self._error().share <= _AIM * self.bound
                    self.measures.ranges = measured
                    self.retyping.forget(masks.seeds)
        if is_harmless:
            self.measures.ranges |= masks.clamp()
        self._survey(asked, keep_io)

    def _survey(self, asked: list[Node], keep_io: bool) -> None:
        retyping, measures = self.retyping, self.measures
        found = [
            *((node, _ASKED) for node in asked),
            *((node, hazards.QUANTIZED) for node in hazards.quantized_nodes(retyping)),
            *hazards.nodes_at_risk(retyping, measures),
            *((node, hazards.COUNTING) for node in hazards.counting_nodes(retyping, measures)),
            *((node, hazards.NO_KERNEL) for node in hazards.without_kernels(retyping)),
        ]
        self.reasons = dict(reversed(found))
        if not keep_io:
            counting = (n for n, reason in self.reasons.items() if reason == hazards.COUNTING)
            exact = {*hazards.settings(retyping), *(t for n in counting for t in n.inputs)}
            self.interface = (
                {*retyping.interface} - exact - hazards.risks(retyping, measures).keys()
            )

    def _apply(self, kept: set[Node]) -> None:
        kept = kept | hazards.bridges(self.retyping, kept, self.interface)
        self.retyping.choose([n for n in self.retyping.nodes if n not in kept], self.interface)
        self.retyping.apply()

    def _error(self, more: Iterable[Node] = (), enough: float = math.inf) -> Error:
        """If these nodes were kept too."""
        lacking = self.judge.interpreter.sessions.without_kernel
        while True:
            with trial(self.graph):
                self._apply({*self.reasons, *more})
                error = self.judge.error(enough)
            if not (
                new := (lacking - self._never_had_kernel)
                & set(self.retyping.nodes) - self.reasons.keys()
            ):
                return error
            self.reasons |= dict.fromkeys(new, hazards.NO_KERNEL)

    def _search(self, aim: float, first: Error) -> Error:
        retyping = self.retyping
        nodes = [
            n for n in retyping.nodes if n not in self.reasons and retyping.slots[n].can_change
        ]
        nodes = [node for node in nodes if not hazards.only_moves(node, retyping)]
        best = self._error(nodes)
        if best.share > self.bound:
            cure = "Pass keep_io=True, or a" if self.interface else "Pass a"
            raise VerificationError(
                f"The error cannot be held within {self.bound:.2g}, so nothing was converted. With "
                f"all that computes kept in float32, {best}. {cure} larger max_error."
            )
        if best.share > aim:  # The rounding of inputs and outputs is the same on each runtime.
            aim = (best.share + self.bound) / 2
        if first.share <= aim:
            return first
        self.judge.interpreter.room = _ROOM

        def suffices(kept: set[Node], is_for_heavy: bool) -> bool:
            nonlocal best
            most = aim if is_for_heavy else max(_LIGHT_AIM * aim, best.share)
            error = self._error(kept, most)
            best = error if error.share <= most else best
            return error.share <= most

        reason = f"the error must stay within {self.bound:.2g}"
        self.reasons = dict.fromkeys(search.few_to_keep(nodes, suffices), reason) | self.reasons
        return best

    def _note(self, error: Error) -> None:
        graph, retyping = self.graph, self.retyping
        groups: dict[str, list[Node]] = {}
        for node in order.walk(graph):
            is_kept = node in self.reasons and retyping.slots[node].can_change
            if is_kept or _lacks_float16(node, retyping):
                groups.setdefault(self.reasons.get(node, _LACKING), []).append(node)
        for reason, nodes in groups.items():
            note(graph, f"Kept in float32, since {reason}: {named(nodes)}.")
        if defaults := [t for t in retyping.interface if _is_kept_default(t, self.interface)]:
            note(
                graph,
                f"{count(len(defaults), 'weight')} can be overridden, and kept its type as inputs "
                "do. Apply passes.freeze_initializers first.",
            )
        found = f"{error}, the most of any" if error.share else "no output differs"
        note(graph, f"With every float16 tensor rounded, {found}.")


def _lacks_float16(node: Node, retyping: Retyping) -> bool:
    slots = retyping.slots[node]
    touches = not retyping.elems.keys().isdisjoint((*node.inputs, *node.outputs))
    return touches and not (slots.can_change or slots.free or node.op_type == "Constant")


def _is_kept_default(tensor: Tensor, interface: set[Tensor]) -> bool:
    return constants.is_overridable(tensor) and tensor not in interface


def halve_everything(
    graph: Graph, sources: Iterable[int], measures: Measures | None = None
) -> None:
    """Inside an edit, for a target with no float32. The caller inlines calls, and judges.

    Without `measures`, it takes all values to fit.
    """
    change = TypeChange(tuple(sources), TensorProto.FLOAT16)
    if measures is not None:
        retyping = Retyping(graph, change)
        measures.ranges |= Masks(retyping, measures).clamp()
        Rescaler(retyping, measures).apply()
    retyping = Retyping(graph, change)
    retyping.adjust = hazards.kept_above_zero
    units, settings = set(hazards.quantized_nodes(retyping)), hazards.settings(retyping)
    retyping.choose(
        [node for node in retyping.nodes if node not in units],
        [tensor for tensor in retyping.interface if tensor not in settings],
    )
    retyping.apply()
