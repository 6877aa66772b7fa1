"""All that a target has against a model: against each node, and against the whole."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from graphedit.core.ir import order, reading
from graphedit.core.mutate.editing import trial
from graphedit.errors import EditError
from graphedit.ops import schemas
from graphedit.targets import applying, layout, legality, static
from graphedit.targets.conversion import Crossing
from graphedit.targets.legality import Cause
from graphedit.targets.lowerings.registry import operator_name

if TYPE_CHECKING:
    from graphedit import Graph, Node, Target


class Blockers:
    """It may be asked between edits, as long as the model's inputs and its opset stay."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        roots = graph, *reading.local_functions(graph)
        self.opset = max(root.opset for root in roots)
        self.final_opset = min(self.opset, target.opset or self.opset)
        is_too_new = self.final_opset < self.opset
        self._crossing = Crossing(graph, self.final_opset) if is_too_new else None
        self._sizes = static.OpenSizes(graph) if target.static else None

    def of_model(self) -> list[Cause]:
        graph, target, found = self.graph, self.target, []
        versions = {"opset": self.opset, "ir_version": graph.ir_version}
        for kind, label in ("opset", "opset"), ("ir_version", "IR version"):
            if (most := getattr(target, kind)) is not None and versions[kind] > most:
                reason = f"The model has {label} {versions[kind]}, and {target.name} takes {most}."
                found.append(Cause(kind, f"The {label} is above {most}", reason))
        if (
            graph.functions
            and not target.functions
            and any(map(self.looks_into, order.walk(graph)))
        ):
            reason = f"The model calls local functions, and {target.name} has none."
            found.append(Cause("function", "Calls of local functions", reason))
        if target.static:
            found += map(static.input_cause, static.free_inputs(graph))
        for tensor in graph.inputs:
            found += legality.tensor_causes(target, tensor)
        return found

    def of(self, node: Node) -> list[Cause]:
        """Its bodies aside. A call of a local function answers for what the function does there."""
        if self.looks_into(node):
            return [cause for _, cause in self.in_call(node)]
        found = legality.causes(self.target, node) or layout.causes(self.target, node)
        if self._crossing is not None:
            if blocker := self._crossing.blocker(node):
                summary = f"{node.op_type}: cannot move to opset {self.final_opset}"
                reason = f"It cannot move to opset {self.final_opset}: {blocker.rstrip('.')}."
                is_lacking = any(cause.kind == "operator" for cause in found)
                found += [] if is_lacking else [Cause("opset", summary, reason)]
            elif not node.domain and schemas.lookup(node.op_type, self.final_opset) is None:
                found = [cause for cause in found if cause.kind != "operator"]  # It is renamed.
        if self._sizes is not None and (cause := self._sizes.cause(node)):
            found.append(cause)
        return found

    def objection(self, node: Node) -> str | None:
        return next((cause.reason for cause in self.of(node)), None)

    def complaints(self, node: Node) -> set[str | None]:
        return {cause.summary for cause in self.of(node)}

    def nodes(self) -> list[Node]:
        """Those that cannot stay, in bodies too."""
        return list(filter(self.of, order.walk(self.graph)))

    def has(self, operator: str) -> bool:
        """Whether a node of this operator can be built now, and can stay with some settings."""
        is_listed = self.target.ops is None or operator in self.target.ops
        opsets = self.graph.opset, self.final_opset
        return is_listed and ("." in operator or all(schemas.lookup(operator, n) for n in opsets))

    def looks_into(self, node: Node) -> bool:
        """Whether it calls a local function, which the target does not know by name."""
        return node.function is not None and operator_name(node) not in (self.target.ops or ())

    def in_call(self, call: Node) -> list[tuple[Node, Cause]]:
        """The function's nodes that cannot stay, given this call's types and settings."""
        assert call.function is not None
        with suppress(EditError), trial(self.graph):
            return list(self._in_copies(inline(call)))
        inside = (node for node in order.walk(call.function) if node.function is None)
        return [(node, cause) for node in inside for cause in legality.causes(self.target, node)]

    def _in_copies(self, origins: dict[Node, Node]) -> Iterator[tuple[Node, Cause]]:
        for copy, node in origins.items():
            if self.looks_into(copy):
                yield from self.in_call(copy)
            else:
                yield from ((node, cause) for cause in self.of(copy))


def inline(call: Node) -> dict[Node, Node]:
    """Inside a step: inline the call, and give for each new node the function's that it copies."""
    assert call.function is not None
    scope, originals = call.graph, order.walk(call.function)
    start = applying.mark(scope)
    call.inline()
    origins, place = {}, 0
    for copy in applying.added_since(scope, start):
        # Inlining keeps the order. It may drop a node, or add an Identity.
        alike = (n for n in range(place, len(originals)) if originals[n].op_type == copy.op_type)
        if (found := next(alike, None)) is not None:
            origins[copy], place = originals[found], found + 1
    return origins
