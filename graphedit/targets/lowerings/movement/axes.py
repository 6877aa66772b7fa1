"""The same node, with its axes spelled as every runtime reads them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import axis_of, setting
from graphedit.targets.lowerings.registry import to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node


@to_itself("GatherElements", "Scatter", "ScatterElements", "TopK", makes="")
def axis_from_the_front(op: Builder, node: Node) -> Any:
    """Its axis counted from the front."""
    axis = setting(node, "axis")
    require(axis < 0, "")
    attrs = {**node.attrs, "axis": axis_of(node.inputs[0], axis)}
    return op(node.op_type, *node.inputs, attrs=attrs)
