"""Types on demand. An edit only notes what it touched, and the next read does the work."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from graphedit.core.infer import (
    calls,
    control_flow,
    engine,
    onnx_inference,
    operators,
    presumptions,
    updates,
)
from graphedit.core.ir import constants, operations, order, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.ops import facts, registry
from graphedit.ops.apply import attempt
from graphedit.ops.runtime_schemas import DOMAIN

if TYPE_CHECKING:
    from graphedit.core.ir.memo import Types
    from graphedit.core.ir.state import Document
    from graphedit.node import Node
    from graphedit.ops.axes import Axes
    from graphedit.symbolic.conditions import Condition, LowerBounds
    from graphedit.tensor import Tensor


def types(tensor: Tensor) -> Types:
    doc = tensor._graph._doc
    noted, memo = doc.changes, doc.memo
    # The passes spend their time here, so `updates.is_due` is spelt out.
    if noted.pending or noted.outdates_all or memo.revision != registry.revision:
        if (found := _from_constants_alone(tensor)) is not None:
            return found
        refresh(doc)
    while tensor._types is None or memo.presumptions.unconfirmed:
        if not _fill_and_confirm(tensor, doc):
            break
    return tensor._types or engine.NOTHING_KNOWN


def _from_constants_alone(tensor: Tensor, *, may_compute: bool = True) -> Types | None:
    """No edit elsewhere bears on such a tensor, so a pass that reads only those updates nothing."""
    node = tensor._producer
    if tensor._input or tensor._info or tensor._exports:
        return None
    if node is None:
        return tensor._weight and engine.of_constant(tensor._weight)
    is_plain = not node._bodies and constants.entry_of(node).is_built_in
    if not is_plain or (node._inputs and not may_compute) or updates.outdates_all(node._graph._doc):
        return None
    given: list[facts.Fact | None] = []
    for source in node._inputs:
        known = source and _from_constants_alone(source, may_compute=False)
        if source and not known:
            return None
        given.append(known.proved if known else None)
    found = operators.infer(node, node._proto, tuple(given), node._outputs).types
    return found[node._outputs.index(tensor)] if found else None


def _fill_and_confirm(tensor: Tensor, doc: Document) -> bool:
    """Says whether types may have been forgotten on the way."""
    memo = doc.memo
    if registry.has_user_functions:  # They read types while types are being worked out.
        with presuming_freely(doc):
            engine.fill(tensor)
    else:
        engine.fill(tensor)
    if not memo.presumptions.unconfirmed or memo.depth or not doc.main._outputs:
        return False
    with updates.Revising(doc), collector_paused():
        presumptions.confirm(doc)
    return True


def refresh(doc: Document) -> None:
    """Take in the edits since types were last read."""
    if updates.is_due(doc):
        inputs_changed = doc.changes.outdates_all or any(
            tensor._input and tensor._graph is doc.main and tensor._uses
            for tensor in doc.changes.pending
        )
        is_outermost = not doc.memo.depth
        with updates.Revising(doc), collector_paused():
            updates.update(doc)
            if is_outermost or inputs_changed:
                presumptions.review(doc, inputs_changed=inputs_changed)


def reconsider(doc: Document) -> bool:
    """Forget that sizes could not be proved to be 1 or more: after edits, they may be.

    Says whether there were any.
    """
    refresh(doc)
    if not doc.memo.presumptions.may_be_zero:
        return False
    with updates.Revising(doc):
        presumptions.start_afresh(doc)
    return True


def presuming_freely(doc: Document) -> AbstractContextManager[None]:
    """No size is taken to be 0 in here. For work on a model that is half mended."""
    return updates.AtWork(doc)


def fact(tensor: Tensor) -> facts.Fact:
    """What is believed: inference, with its gaps filled from the declarations that still hold."""
    return types(tensor).believed


def proved(tensor: Tensor) -> facts.Fact:
    """What a rewrite may rest on."""
    return types(tensor).proved


def proved_values(tensor: Tensor) -> facts.Values | None:
    """Its elements, as far as known. Most operators give none, which spares an update."""
    node = tensor._producer
    if tensor._graph._doc.changes.pending and node is not None and node._inputs:
        entry = constants.entry_of(node)
        if entry.is_built_in and entry.values is None and not node._bodies:
            return None
    return types(tensor).proved.values


def _given(node: Node) -> tuple[operators.Given, operators.Given]:
    """The proved and the believed facts of its inputs."""
    refresh(doc := node._graph._doc)
    while doc.memo.presumptions.unconfirmed or engine.lacks_input_types(node):
        if not sum(_fill_and_confirm(tensor, doc) for tensor in scopes.present(node._inputs)):
            break
    return engine.facts_of(node._inputs)


def inferred(node: Node) -> operators.Inferred:
    """For a node without bodies, from what is believed of its inputs."""
    return operators.infer(node, node._proto, _given(node)[1], node._outputs)


def objection(node: Node) -> str:
    """Why the node cannot take the types that it is given, if it cannot."""
    if node._bodies:
        returned = [[fact(port.tensor) for port in body._outputs] for body in scopes.bodies(node)]
        return control_flow.objection(node, returned)
    if (function := scopes.callee(node)) is not None:
        is_endless = function in calls.called_functions(order.walk(function))
        return f"{scopes.scope_label(function)} calls itself" if is_endless else ""
    schema, given = constants.schema_of(node), _given(node)[1]
    if schema is None or constants.held_by_node(node) is not None:
        return ""
    operation = operations.of(node, node._proto)
    if operation.has_reference or not operation.fits(given, len(node._outputs)):
        return ""
    if scopes.domain_of(node) == DOMAIN:
        return schema.type_violation([fact and fact.elem for fact in given]) or ""
    return onnx_inference.objection(node, given)


def axes(node: Node, given: operators.Given | None = None) -> Axes | None:
    """How the node's axes relate, if its operator has a rule and what that needs is proved.

    With `given`, for inputs of those facts instead.
    """
    rule = constants.entry_of(node).axes
    if rule is None or operations.of(node, node._proto).has_reference:
        return None
    given = _given(node)[0] if given is None else given
    alike = operators.infer(node, node._proto, given, node._outputs)
    if alike.axes is None:
        alike.axes = attempt(rule, operators.call_of(node, node._proto, given, len(node._outputs)))
    return alike.axes


def _complete(doc: Document) -> None:
    for tensor, _ in doc.main._outputs:
        types(tensor)


def conditions(doc: Document) -> list[Condition]:
    """What the model needs of its sizes in order to run, and what it is likely to."""
    _complete(doc)
    with presuming_freely(doc):
        found = (each for _, outcome in presumptions.outcomes(doc) for each in outcome.conditions)
        return list(dict.fromkeys(found))


def lower_bounds(doc: Document) -> LowerBounds:
    """What holds of the sizes while no output is empty."""
    if doc.memo.presumptions.bounds is None:
        _complete(doc)
    with presuming_freely(doc):
        return presumptions.lower_bounds(doc)
