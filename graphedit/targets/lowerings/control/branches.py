"""If, as one of its branches or as a choice between the results of both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Trait, facts
from graphedit.passes.common import is_built_in
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.control import bodies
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


def _always_runs(node: Node) -> bool:
    """Whether it is proved that no size and no value makes it fail."""
    tensors = [inference.proved(t) for t in scopes.present([*node.inputs, *node.outputs])]
    if not is_built_in(node) or node.is_random or not all(t.is_complete for t in tensors):
        return False
    if node.subgraphs or node.op_type == "Constant":
        return node.op_type in ("If", "Constant")
    entry, outcome = constants.entry_of(node), inference.inferred(node).outcome
    if outcome.cannot_run or outcome.conditions or inference.objection(node):
        return False
    # Only an operator's own rule notes what it needs of free sizes.
    if entry.shape is None and any(facts.integers(fact.dims) is None for fact in tensors):
        return False
    given = [inference.proved(tensor) for tensor in scopes.present(node.inputs[1:])]
    numbers = [fact.values or (None,) for fact in given if fact.elem in facts.INTEGERS]
    if entry.has(Trait.DIVIDES):
        return all(isinstance(n, int) and n > 0 for each in numbers for n in each)
    # Other integers may be positions.
    is_plain = entry.has(Trait.ELEMENTWISE) or node.op_type == "Concat"
    return is_plain or all(None not in each for each in numbers)


@lowering("If", makes="Where? Reshape? And? Or? Not?", cost=10, nests=True)
def if_as_where(op: Builder, node: Node) -> Any:
    """Both branches and a Where, if neither can fail and their shapes are equal."""
    graphs = [node.subgraphs[name] for name in _BRANCHES]
    for inner in (inner for graph in graphs for inner in order.walk(graph)):
        require(
            _always_runs(inner), f"{scopes.label(inner)} might fail where its branch is not taken"
        )
    wanted = [index for index in range(len(node.outputs)) if is_wanted(node, index)]
    taken = bodies.taken_from(node)
    first, second = (taken[name].once() for name in _BRANCHES)
    condition, results = reshaped(op, node.inputs[0], []), list[Any]([None] * len(first))
    for index in wanted:
        yes, no = first[index], second[index]
        ours, theirs = inference.proved(yes), inference.proved(no)
        is_alike = ours.is_complete and ours.type == theirs.type
        require(is_alike, "its branches are not proved to give equal shapes")
        if yes.dtype == np.bool_:  # onnxruntime has no Where for these.
            results[index] = op.Or(op.And(condition, yes), op.And(op.Not(condition), no))
        else:
            results[index] = op.Where(condition, yes, no)
    return results
