"""`convert_opset`: each node steps across the versions, and one that cannot is lowered first."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx import IR_VERSION

from graphedit.core.check.ir_version import need
from graphedit.core.ir import reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate import header
from graphedit.core.mutate.editing import edit, group
from graphedit.edits.files import require_model
from graphedit.errors import EditError
from graphedit.ops import schemas, versions
from graphedit.targets import applying, tidying
from graphedit.targets.conversion import (
    BlockedNodesError,
    Conversion,
    Crossing,
    is_in_function,
    require_convertible,
)
from graphedit.targets.refusals import by_cause
from graphedit.targets.routes import Routes
from graphedit.targets.search import Search

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

# A lowering may hide sizes from inference, which then blocks later nodes in their turn.
_MOST_ROUNDS = 4


def convert_opset(graph: Graph, version: int, *, ir_version: int | None = None) -> Graph:
    """Move the model, its bodies and its functions to another version of ONNX's operators.

    Each node computes the same afterwards. One that the other opset cannot express is lowered to
    nodes that it can, and a refusal lists all for which that fails. The IR version becomes one
    that fits, or `ir_version`.

    >>> g = ge.example().convert_opset(17)
    >>> g.opset, g.ir_version
    (17, 8)
    >>> len(g.convert_opset(13).find("LayerNormalization"))
    0
    """
    require_model(graph, "convert_opset()")
    with group(graph, f"convert_opset {version}", always=True), collector_paused():
        for rounds_left in range(_MOST_ROUNDS, -1, -1):
            try:
                step_across(graph, version, ir_version)
            except BlockedNodesError as error:
                blocked = error.causes
            else:
                break
            # A later release may take such a node across as it is.
            is_unknown = not all(versions.is_classed(node.op_type, version) for node in blocked)
            if is_unknown or not rounds_left:
                raise _refusal(blocked, {}, version)
            _lower(graph, blocked, version)
    return graph


def step_across(graph: Graph, version: int, ir_version: int | None = None) -> None:
    """Lowers nothing, and raises `BlockedNodesError` where it would have to."""
    with edit(graph, "convert_opset"):
        ir_version = _ir_version(graph, version, ir_version)
        require_convertible(graph, version)
        Conversion(graph, version).run(ir_version)


def _ir_version(graph: Graph, opset: int, asked: int | None) -> int:
    fitting, (needed, cause) = header.least_ir_version(opset), need(graph)
    if asked is None:
        return max(fitting, needed, graph.ir_version if opset >= graph.opset else 0)
    if not isinstance(asked, int) or not needed <= asked <= IR_VERSION:
        raise EditError(
            f"This model cannot have IR version {asked!r}. For {cause}, give one "
            f"from {needed} to {IR_VERSION}."
        )
    return asked


def _lower(graph: Graph, blocked: dict[Node, str], version: int) -> None:
    def has(operator: str) -> bool:
        return all(schemas.lookup(operator, opset) for opset in (graph.opset, version))

    objection, start = Crossing(graph, version).blocker, applying.mark(graph)
    search = Search(objection, Routes(has))
    reasons = {node: search.mend(node) for node in blocked}
    if stuck := {n: why for n, why in reasons.items() if why and not reading.is_removed(n)}:
        raise _refusal({node: blocked[node] for node in stuck}, stuck, version)
    tidying.clean_up_since(graph, start, objection)
    search.note_lowerings(graph)


def _refusal(causes: dict[Node, str], unlowered: dict[Node, str], version: int) -> EditError:
    reasons = {
        node: cause.rstrip(".") + (f"; {unlowered[node]}" if node in unlowered else "")
        for node, cause in causes.items()
    }
    cures = " ".join(dict.fromkeys(map(_cure, causes, reasons.values())))
    if len(reasons) > 1:
        return EditError(
            f"{len(reasons):,} nodes cannot move to opset {version}.\n{by_cause(reasons)}\n{cures}"
        )
    ((node, reason),) = reasons.items()
    return EditError(f"{scopes.label(node)} cannot move to opset {version}: {reason}. {cures}")


def _cure(node: Node, cause: str) -> str:
    if is_in_function(node):
        return "Apply passes.inline_functions first, or choose another opset."
    if "is not proved" in cause or "is not known" in cause:
        return "State it with set_type(), or choose another opset."
    return (
        "Replace such a node first, or choose another opset. With fix_dims(), more can be lowered."
    )
