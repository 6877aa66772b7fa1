"""Checking the sizes that rules took to be 1 or more.

A shape is promised for runs in which no output is empty. That rules out a batch of 0, and not an
empty cache. A rule cannot tell which of the two it faces, so it presumes, and the presumption is
held against the outputs' sizes. Where that fails, types are inferred again without it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from graphedit.core.infer import engine, operators, updates
from graphedit.core.ir import order, scopes
from graphedit.core.ir.memo import Presumptions
from graphedit.symbolic.conditions import LowerBounds

if TYPE_CHECKING:
    from graphedit.core.ir.state import Document
    from graphedit.node import Node
    from graphedit.ops.apply import Outcome


def _outcome(node: Node) -> Outcome:
    for tensor in scopes.present(node._inputs):
        engine.fill(tensor)
    given = engine.facts_of(node._inputs)[0]
    return operators.infer(node, node._proto, given, node._outputs).outcome


def outcomes(doc: Document) -> Iterator[tuple[Node, Outcome]]:
    """Of the nodes that the outputs depend on. Bodies are left out, as they may never run."""
    needed = scopes.ancestors(port.tensor for port in doc.main._outputs)
    for node in order.nodes(doc.main):
        if node._inputs and not node._bodies and not needed.isdisjoint(node._outputs):
            yield node, _outcome(node)


def lower_bounds(doc: Document) -> LowerBounds:
    state = doc.memo.presumptions
    if state.bounds is None:
        bounds = LowerBounds()
        for tensor, _ in doc.main._outputs:
            dims = engine.fill(tensor).proved.dims
            if sum(bounds.learn(size) for size in dims or () if size is not None):
                state.witnesses[tensor] = dims
        state.bounds = bounds
    return state.bounds


def _learn_from_nodes(doc: Document, bounds: LowerBounds) -> Node | None:
    """A Gather of the first token, say, shows that there is one. Gives a node that cannot run."""
    certain = []
    for node, outcome in outcomes(doc):
        if outcome.cannot_run:
            return node
        certain += [condition for condition in outcome.conditions if condition.is_certain]
    for left, relation, right, _ in certain:
        bounds.learn(right - left + 1)
        if relation == "==":
            bounds.learn(left - right + 1)
    doc.memo.presumptions.has_asked_nodes = True
    return None


def confirm(doc: Document) -> None:
    """A model that cannot run, as between two edits, refutes nothing until it is mended."""
    state = doc.memo.presumptions
    while state.unconfirmed:
        had_bounds, broken = state.bounds is not None, state.broken_node
        if broken is None or broken._key < 0 or not _outcome(broken).cannot_run:
            bounds, broken = lower_bounds(doc), None
            if not state.has_asked_nodes:
                broken = _learn_from_nodes(doc, bounds)
        state.broken_node = broken
        if broken is not None:
            if not had_bounds:
                state.forget_bounds()
            state.postponed, state.unconfirmed = {*state.postponed, *state.unconfirmed}, []
            return
        failed = [size for size in dict.fromkeys(state.unconfirmed) if not bounds.is_at_least(size)]
        state.unconfirmed.clear()
        if failed:
            state.may_be_zero.update(failed)
            _drop_outcomes(doc)
            updates.doubt_onward(doc, [t for size in failed for t in state.made.pop(size, ())])
            if not had_bounds:  # They may rest on what has just failed.
                state.forget_bounds()


def review(doc: Document, *, inputs_changed: bool) -> None:
    """After edits. What was learnt from the outputs holds for as long as they do.

    An output whose type is forgotten is not inferred for this, or each edit would cost the model.
    """
    state = doc.memo.presumptions
    if state.bounds is None and not state.made and not state.may_be_zero:
        return
    state.unconfirmed += state.postponed
    state.postponed = set()
    holds = all(
        any(scope is doc.main for scope, _ in tensor._exports)
        and (tensor._types is None or tensor._types.proved.dims == dims)
        for tensor, dims in state.witnesses.items()
    )
    if inputs_changed or (state.may_be_zero and not holds):
        doc.memo.presumptions = Presumptions()
        _drop_outcomes(doc)
        updates.forget_all(doc)
    elif not holds:
        state.forget_bounds()


def _drop_outcomes(doc: Document) -> None:
    """Those that depend on which sizes may be 0."""
    memo = doc.memo
    memo.outcomes = {key: found for key, found in memo.outcomes.items() if found.is_unconditional}
