"""If, as one of its branches or as a choice between the results of both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.core.ir import order
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.control import bodies, speculating
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.linear.arranging import reshaped
from graphedit.targets.lowerings.operands import is_wanted
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node

_BRANCHES = ("then_branch", "else_branch")


@lowering("If", makes="", nests=True)
def if_decided(op: Builder, node: Node) -> Any:
    """The branch that is taken, if the condition follows from constants and fixed sizes."""
    condition = Known().number(node.inputs[0])
    require(condition is not None, "its condition is not known")
    return bodies.taken_from(node)[_BRANCHES[not condition]].once()


@lowering("If", makes=f"Reshape? {speculating.CHOOSING}", cost=10, nests=True)
def if_as_where(op: Builder, node: Node) -> Any:
    """Both branches and a Where, if neither can fail and their shapes are equal."""
    for name in _BRANCHES:
        speculating.require_safe(order.walk(node.subgraphs[name]))
    taken = bodies.taken_from(node)
    pairs = zip(*[taken[name].once() for name in _BRANCHES], strict=True)
    condition = reshaped(op, node.inputs[0], [])
    return [
        speculating.either(op, condition, *pair) if is_wanted(node, index) else None
        for index, pair in enumerate(pairs)
    ]
