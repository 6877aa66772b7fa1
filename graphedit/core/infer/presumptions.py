"""Checking the sizes that rules took to be 1 or more.

A shape is promised for runs in which no output is empty. That rules out a batch of 0, and not an
empty cache. A rule cannot tell which of the two it faces, so it presumes, and the whole model is
asked afterwards. Where a presumption is not proved, what rests on it is inferred again without it.

The outputs' sizes are no proof, as they may rest on the very presumption. They only tell which
symbols are worth a try. The proof is to infer the model with that symbol at 0.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, cast

from graphedit.core.infer import engine, operators, updates
from graphedit.core.infer.walk import Walk
from graphedit.core.ir import order, scopes
from graphedit.core.ir.memo import Presumptions
from graphedit.ops import facts
from graphedit.symbolic import Expr, Size, substitute
from graphedit.symbolic.conditions import LowerBounds
from graphedit.symbolic.expression import Atom, of_atom

if TYPE_CHECKING:
    from graphedit.core.ir.state import Document
    from graphedit.node import Node
    from graphedit.ops.apply import Outcome

# Each symbol that is tried costs up to one inference of the model.
_MOST_TRIED = 8


def _outcome(node: Node) -> Outcome:
    for tensor in node._inputs:
        if tensor is not None and tensor._types is None:
            engine.fill(tensor)
    given = engine.facts_of(node._inputs)[0]
    return operators.infer(node, node._proto, given, node._outputs).outcome


def _needed_nodes(doc: Document) -> list[Node]:
    needed = scopes.ancestors(port.tensor for port in doc.main._outputs)
    return [node for node in order.nodes(doc.main) if not needed.isdisjoint(node._outputs)]


def outcomes(doc: Document) -> Iterator[tuple[Node, Outcome]]:
    """Of the nodes that the outputs depend on. Bodies are left out, as they may never run."""
    return _outcomes_of(_needed_nodes(doc))


def _outcomes_of(nodes: list[Node]) -> Iterator[tuple[Node, Outcome]]:
    return ((node, _outcome(node)) for node in nodes if node._inputs and not node._bodies)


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


class _Unproved:
    """As a container, the sizes that are not proved to be 1 or more."""

    def __init__(self, proved: LowerBounds) -> None:
        self.proved = proved

    def __contains__(self, size: Any) -> bool:
        return not self.proved.is_at_least(size)


def _cannot_be_zero(doc: Document, leaf: Atom, nodes: list[Node], proved: LowerBounds) -> bool:
    """Whether, with this size at 0, a node cannot run or an output is empty."""
    memo, state = doc.memo, doc.memo.presumptions
    kept = memo.outcomes, state.may_be_zero
    walk = Walk({}, operators.infer)
    try:
        for tensor, _ in doc.main._inputs:
            fact = engine.fill(tensor).proved
            at_zero = facts.map_dims(fact, lambda size: size and substitute(size, {leaf: 0}))
            walk.known[tensor] = at_zero._replace(values=fact.values)
        _drop_outcomes(doc)
        state.may_be_zero = cast("set[Size]", _Unproved(proved))
        for node in nodes:
            walk.visit(node)
            if walk.cannot_run:
                return True
    except ArithmeticError:
        return False
    finally:
        memo.outcomes, state.may_be_zero = kept
    for tensor, _ in doc.main._outputs:
        if 0 in ((walk.fact(tensor) or facts.UNKNOWN).dims or ()):
            state.witnesses[tensor] = None
            return True
    return any(c.is_certain and c.fails_at({}) for c in walk.conditions)


def _prove(doc: Document, enough: Collection[Size] = ()) -> LowerBounds | None:
    """None if a node cannot run at any sizes. It stops once the sizes `enough` are proved."""
    state, nodes = doc.memo.presumptions, _needed_nodes(doc)
    found = list(_outcomes_of(nodes))
    state.broken_node = next((node for node, outcome in found if outcome.cannot_run), None)
    if state.broken_node is not None:
        return None
    proved, hoped = LowerBounds(), LowerBounds()
    bearing = [outcome for _, outcome in found if outcome.conditions or outcome.presumed]
    presumes_in_bodies = any(t._graph._outer for ts in state.made.values() for t in ts)

    def learn_in_order() -> None:
        """What a node needs is certain if all that was presumed up to there is proved."""
        for outcome in () if presumes_in_bodies else bearing:
            if not all(map(proved.is_at_least, outcome.presumed)):
                return
            proved.learn_from(outcome.conditions)

    def has_enough() -> bool:
        state.is_exhausted = not enough or not all(map(proved.is_at_least, enough))
        return not state.is_exhausted

    learn_in_order()
    if has_enough():
        return proved
    hoped.learn_from(dict.fromkeys(c for outcome in bearing for c in outcome.conditions))
    fed = (s for t, _ in doc.main._inputs for s in engine.fill(t).proved.dims or ())
    leaves = dict.fromkeys(leaf for size in fed if isinstance(size, Expr) for leaf in size.leaves)
    sources = hoped, lower_bounds(doc)
    open_ones = [a for a in leaves if any(bounds.is_at_least(of_atom(a)) for bounds in sources)]
    open_ones = open_ones[:_MOST_TRIED]
    while open_ones := [leaf for leaf in open_ones if not proved.is_at_least(of_atom(leaf))]:
        progress = False
        for leaf in open_ones:
            if _cannot_be_zero(doc, leaf, nodes, proved):
                progress |= proved.learn(of_atom(leaf))
                if has_enough():
                    return proved
        if not progress:
            break
        learn_in_order()
    return proved


def confirm(doc: Document) -> None:
    """A model that cannot run, as between two edits, refutes nothing until it is mended."""
    state = doc.memo.presumptions
    while state.unconfirmed:
        broken = state.broken_node
        is_broken = broken is not None and broken._key >= 0 and _outcome(broken).cannot_run
        if state.proved is None and not is_broken:
            state.proved = _prove(doc, state.made)
        is_short = state.proved and not all(map(state.proved.is_at_least, state.unconfirmed))
        if is_short and not state.is_exhausted:
            state.proved = _prove(doc)
        if state.proved is None:
            state.postponed, state.unconfirmed = {*state.postponed, *state.unconfirmed}, []
            return
        failed = [s for s in dict.fromkeys(state.unconfirmed) if not state.proved.is_at_least(s)]
        state.unconfirmed.clear()
        if failed:
            state.may_be_zero.update(failed)
            _drop_outcomes(doc)
            updates.doubt_onward(doc, [t for size in failed for t in state.made.pop(size, ())])
            state.bounds, state.witnesses = None, dict.fromkeys(state.witnesses)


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
        and (dims is None or tensor._types is None or tensor._types.proved.dims == dims)
        for tensor, dims in state.witnesses.items()
    )
    if inputs_changed or (state.may_be_zero and not holds):
        start_afresh(doc)
    elif not holds:
        state.forget_bounds()


def start_afresh(doc: Document) -> None:
    doc.memo.presumptions = Presumptions()
    _drop_outcomes(doc)
    updates.forget_all(doc)


def _drop_outcomes(doc: Document) -> None:
    """Those that depend on which sizes may be 0."""
    memo = doc.memo
    memo.outcomes = {key: found for key, found in memo.outcomes.items() if found.is_unconditional}
