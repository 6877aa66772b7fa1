"""Checking the sizes that rules took to be 1 or more.

A shape is promised for runs in which no output is empty. That rules out a batch of 0, and not an
empty cache. A rule cannot tell which of the two it faces, so it presumes, and the presumption is
held against the outputs' sizes. Where that fails, types are inferred again without it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import engine, operators, updates
from graphedit.core.ir import order, scopes
from graphedit.symbolic.conditions import Condition, LowerBounds

if TYPE_CHECKING:
    from graphedit.core.ir.state import Document


def conditions(doc: Document) -> list[Condition]:
    """What the nodes that the outputs depend on need of their inputs' sizes. Bodies may not run."""
    needed = scopes.ancestors(port.tensor for port in doc.main._outputs)
    found: dict[Condition, None] = {}
    for node in order.nodes(doc.main):
        if node._inputs and not node._bodies and not needed.isdisjoint(node._outputs):
            for tensor in scopes.present(node._inputs):
                engine.fill(tensor)
            given = engine.facts_of(node._inputs)[0]
            outcome = operators.infer(node, node._proto, given, node._outputs).outcome
            found.update(dict.fromkeys(outcome.conditions))
    return list(found)


def lower_bounds(doc: Document) -> LowerBounds:
    memo = doc.memo
    if memo.bounds is None:
        bounds, memo.witnesses = LowerBounds(), {}
        for tensor, _ in doc.main._outputs:
            dims = engine.fill(tensor).proved.dims
            if sum(bounds.learn(size) for size in dims or () if size is not None):
                memo.witnesses[tensor] = dims
        memo.bounds = bounds
    return memo.bounds


def confirm(doc: Document) -> None:
    memo = doc.memo
    while memo.unconfirmed:
        bounds = lower_bounds(doc)
        if not all(map(bounds.is_at_least, memo.unconfirmed)):
            for left, relation, right, is_certain in conditions(doc):
                if is_certain:
                    bounds.learn(right - left + 1)
                if is_certain and relation == "==":
                    bounds.learn(left - right + 1)
        failed = [size for size in memo.unconfirmed if not bounds.is_at_least(size)]
        memo.unconfirmed.clear()
        if failed:
            memo.may_be_zero.update(failed)
            _start_over(doc)


def review(doc: Document, *, inputs_changed: bool) -> None:
    """After edits. What was learnt from the outputs holds for as long as they do.

    An output whose type is forgotten is not inferred for this, or each edit would cost the model.
    """
    memo = doc.memo
    if memo.bounds is None and not memo.presumed:
        return
    holds = all(
        any(scope is doc.main for scope, _ in tensor._exports)
        and (tensor._types is None or tensor._types.proved.dims == dims)
        for tensor, dims in memo.witnesses.items()
    )
    if inputs_changed or (memo.may_be_zero and not holds):
        memo.may_be_zero.clear()
        _start_over(doc)
    elif not holds:
        memo.bounds, memo.witnesses, memo.unconfirmed = None, {}, list(memo.presumed)


def _start_over(doc: Document) -> None:
    memo = doc.memo
    memo.bounds, memo.witnesses, memo.unconfirmed = None, {}, []
    memo.presumed.clear()
    memo.outcomes = {k: found for k, found in memo.outcomes.items() if found.is_unconditional}
    updates.forget_all(doc)
