"""Running nodes whose results may not be wanted, and choosing among the results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Trait, facts
from graphedit.passes.common import is_built_in
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# What `either` may build.
CHOOSING = "Where? And? Or? Not?"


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


def require_safe(nodes: Iterable[Node]) -> None:
    for node in nodes:
        require(_always_runs(node), f"{scopes.label(node)} might fail where it would not have run")


def either(op: Builder, condition: Tensor, yes: Tensor, no: Tensor) -> Any:
    ours, theirs = inference.proved(yes), inference.proved(no)
    is_alike = ours.is_complete and ours.type == theirs.type
    require(is_alike, "the results to choose between are not proved to have one shape")
    if yes.dtype == np.bool_:  # onnxruntime has no Where for these.
        return op.Or(op.And(condition, yes), op.And(op.Not(condition), no))
    return op.Where(condition, yes, no)
