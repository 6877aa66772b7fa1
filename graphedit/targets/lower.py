"""`lower`: writing some operators with others, at the same opset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import order
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import group
from graphedit.errors import EditError, suggestion
from graphedit.ops import schemas
from graphedit.targets import lowerings
from graphedit.targets.lowerings.registry import operator_name
from graphedit.targets.masks import finite_masks
from graphedit.targets.refusals import by_cause
from graphedit.targets.routes import Routes
from graphedit.targets.search import Search

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _named(graph: Graph, given: Iterable[object]) -> set[str]:
    items = [
        n for item in given for n in (item if isinstance(item, list | tuple | set) else [item])
    ]
    if not items:
        raise EditError("lower() takes the operators to replace, as in lower('Gelu', 'Abs').")
    present = {operator_name(node) for node in order.walk(graph)}
    known = {*present, *lowerings.by_operator(), *schemas.operators(graph.opset)}
    for name in items:
        if not isinstance(name, str):
            raise EditError(f"{name!r:.80} is not an operator's name. Give one such as 'Gelu'.")
        if name not in known and not schemas.versions(name):
            raise EditError(f"There is no operator {name!r:.80}.{suggestion(name, sorted(known))}")
    return set(map(str, items))


def lower(graph: Graph, *op_types: str) -> Graph:
    """Replace every node of these operators by other operators, at the same opset.

    The result is exact up to rounding; where it holds only on a range, `history` says so. Another
    domain's operator is written `"com.microsoft.Gelu"`. If a node has no lowering, nothing changes.

    >>> g = ge.example().lower("Relu")
    >>> g.history[-1].added
    Counter({'Max': 1})
    """
    unwanted = _named(graph, op_types)

    def objection(node: Node) -> str | None:
        is_unwanted = node.function is None and operator_name(node) in unwanted
        return "it is to be lowered" if is_unwanted else None

    def has(operator: str) -> bool:
        return operator not in unwanted and (not graph.opset or hasattr(graph.op, operator))

    with group(graph, f"lower {', '.join(sorted(unwanted))}", always=True), collector_paused():
        finite_masks(graph, lambda node: objection(node) is not None)
        search = Search(objection, Routes(has))
        if stuck := search.mend_all(graph):
            raise EditError(
                f"Some nodes cannot be lowered.\n{by_cause(stuck)}\n"
                "Replace those first. Where a size is missing, call fix_dims()."
            )
        search.note_lowerings(graph)
    return graph
