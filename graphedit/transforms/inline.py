"""Putting a branch or a function's body in the place of the node that runs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx import FunctionProto

from graphedit.core.check import dump
from graphedit.core.infer import operators
from graphedit.core.ir import constants, order, scopes
from graphedit.core.mutate import header, primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.graft import Graft
from graphedit.edits.nodes import editing
from graphedit.errors import EditError
from graphedit.ops.schemas import lookup
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def inline(node: Node, branch: str | None = None) -> Graph:
    """Replace a call of a local function by its body, or an If by one branch. Returns the graph.

    `branch` is `"then_branch"` or `"else_branch"`. It may be left out if the condition is constant.
    """
    scope = node._graph
    with editing(node, "inline"):
        serial = scope._doc.serials
        function = scopes.callee(node)
        results = _branch(node, branch) if function is None else _call(node, function)
        if any(old and scopes.is_used(old) for old in node._outputs[len(results) :]):
            raise EditError(f"{scopes.label(node)} has more outputs than its body. See check().")
        readers = [list(old._uses) if old else [] for old in node._outputs]
        wiring.substitute(node._outputs, results, serial, readers)
        wiring.drop_node(node)
    return scope


def _branch(node: Node, branch: str | None) -> list[Tensor]:
    bodies = scopes.named_bodies(node)
    if not scopes.is_op(node, "If"):
        raise EditError(
            f"{scopes.label(node)} is no If and calls no local function: nothing to inline."
        )
    condition = node._inputs[0] if node._inputs else None
    if branch is None and condition is not None and constants.is_constant(condition):
        branch = "then_branch" if constants.value(condition).all() else "else_branch"
    if branch not in bodies:
        raise EditError(
            f"Say which branch of {scopes.label(node)} to keep: {' or '.join(map(repr, bodies))}."
        )
    proto = dump.graph_proto(bodies[branch])
    # The bodies go first, which frees their names for the copies.
    primitives.set_attributes(node, node._proto, None)
    for body in bodies.values():
        wiring.drop_scope(body)
    return Graft(node._graph).contents(proto)


def _call(node: Node, function: Graph) -> list[Tensor]:
    scope, inside = node._graph, order.walk(function)
    if function in operators.called_functions(inside):
        raise EditError(f"{scopes.scope_label(function)} calls itself, so it cannot be inlined.")

    for inner in inside:
        domain = scopes.domain_of(inner)
        theirs = scopes.opsets(function).get(domain)
        ours = header.import_domain(
            scope, domain, None if domain in scopes.opsets(scope) else theirs
        )
        if lookup(inner._op_type, ours, domain) != lookup(inner._op_type, theirs, domain):
            raise EditError(
                f"{scopes.scope_label(function)} is of opset {theirs} and the graph of {ours}, and "
                f"{inner._op_type} differs between them. Call convert_opset() first."
            )
    proto = dump.function_proto(function)
    proto.ClearField("value_info")  # It may suit another call.
    _bind_attributes(proto, node)
    given = [*node._inputs, *[None] * len(function._inputs)]
    known = {
        port.tensor._name: tensor for port, tensor in zip(function._inputs, given, strict=False)
    }
    return Graft(scope, known, f"{node._name or node._op_type}/").contents(proto)


def _bind_attributes(function: FunctionProto, call: Node) -> None:
    given = {a.name: a for a in (*function.attribute_proto, *dump.node_proto(call).attribute)}
    for node in list(wire.messages_in(function, "NodeProto")):
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]


def remove_unused_functions(graph: Graph) -> Graph:
    """Drop the local functions that nothing calls."""
    doc = graph._doc
    with edit(graph, "remove_unused_functions"):
        called = set(operators.called_functions(order.walk(doc.main))) if doc.functions else set()
        called |= {scopes.root_of(graph)}
        unused = [function for function in doc.functions if function not in called]
        if unused and not doc.header.training_info:
            primitives.set_functions(doc, tuple(f for f in doc.functions if f in called))
            for function in unused:
                primitives.place_scope(function, None, alive=False)
    return graph
