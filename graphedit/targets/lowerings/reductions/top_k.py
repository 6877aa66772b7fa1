"""TopK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.operands import axis_of, rank_of, setting
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


@lowering("TopK", makes="TopK Transpose Transpose")
def top_k_on_the_last_axis(op: Builder, node: Node) -> Any:
    """Its axis moved to the end, and back."""
    x, *count = node.inputs
    axis, last = axis_of(x, setting(node, "axis")), rank_of(x) - 1
    require(axis != last, "")
    found = op.TopK(sizes.moved(op, x, axis, last), *count, **{**node.attrs, "axis": last})
    return [sizes.moved(op, each, last, axis) for each in found]
