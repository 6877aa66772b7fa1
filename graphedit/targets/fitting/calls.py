"""Inlining those calls of local functions that stand in the way."""

from __future__ import annotations

from contextlib import suppress

from graphedit.core.check.ir_version import need
from graphedit.core.ir import order, reading
from graphedit.core.mutate.editing import group, recurring_part
from graphedit.errors import EditError
from graphedit.targets import applying
from graphedit.targets.blockers import Blockers, inline
from graphedit.targets.conversion import BlockedNodesError, is_in_function
from graphedit.targets.fitting.origins import Origins
from graphedit.targets.opset import step_across


def inline_calls(found: Blockers, origins: Origins, everywhere: bool = False) -> None:
    graph, target = found.graph, found.target
    if not graph.functions:
        return
    everywhere |= not target.functions
    if target.ir_version is not None:
        everywhere |= need(graph).version > target.ir_version
    pending, start = list(filter(found.looks_into, order.walk(graph))), applying.mark(graph)
    with recurring_part(graph, "inline_functions"):
        while pending:
            if reading.is_removed(call := pending.pop()) or not (everywhere or found.of(call)):
                continue
            origin = origins.of(call)
            with suppress(EditError):
                copies = inline(call)
                origins.note_inlined(origin, copies)
                pending += filter(found.looks_into, copies)
        if applying.mark(graph) > start or everywhere or found.of_model():
            graph.remove_unused_functions()


def move_opset(found: Blockers, origins: Origins, opset: int) -> None:
    """The calls of one function may need different rewrites, which they get once inlined."""
    try:
        step_across(found.graph, opset)
    except BlockedNodesError as error:
        if not all(map(is_in_function, error.causes)):
            raise
        with group(found.graph, "fit"):
            inline_calls(found, origins, everywhere=True)
            step_across(found.graph, opset)
