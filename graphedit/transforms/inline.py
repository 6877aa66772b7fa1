"""Putting a branch or a function's body in the place of the node that runs it."""

from __future__ import annotations

from itertools import chain, repeat
from typing import TYPE_CHECKING

from onnx import FunctionProto

from graphedit.core.check import dump
from graphedit.core.infer import calls
from graphedit.core.ir import order, reading, scopes
from graphedit.core.mutate import graft, header
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.graft import Graft
from graphedit.edits.nodes import editing
from graphedit.edits.replace import Replacement, is_standard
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
    scope, function = node.graph, node.function
    with editing(node, "inline"), Replacement(node) as replacement:
        if node.subgraphs and not is_standard(node):
            replacement.before_losing_bodies()
        if function is None:
            results = _branch(node, branch)
        else:
            results = _call(node, function, replacement.prefix)
        if any(old and scopes.is_used(old) for old in node.outputs[len(results) :]):
            raise EditError(f"{scopes.label(node)} has more outputs than its body. See check().")
        replacement.finish(results)
    return scope


def _branch(node: Node, branch: str | None) -> list[Tensor]:
    bodies = node.subgraphs
    if not scopes.is_op(node, "If"):
        raise EditError(
            f"{scopes.label(node)} is no If and calls no local function: nothing to inline."
        )
    condition = node.inputs[0] if node.inputs else None
    if branch is None and condition is not None and condition.is_constant:
        branch = "then_branch" if condition.value.all() else "else_branch"
    if not isinstance(branch, str) or branch not in bodies:
        raise EditError(
            f"Say which branch of {scopes.label(node)} to keep: {' or '.join(map(repr, bodies))}."
        )
    proto = dump.graph_proto(bodies[branch])
    # The bodies go first, which frees their names for the copies.
    graft.attach(node, reading.node_proto(node), {})
    return Graft(node.graph).contents(proto)


def _call(node: Node, function: Graph, prefix: str) -> list[Tensor]:
    scope, inside = node.graph, order.walk(function)
    if function in calls.called_functions(inside):
        raise EditError(f"{scopes.scope_label(function)} calls itself, so it cannot be inlined.")

    for inner in inside:
        domain = inner.domain
        theirs = function.opsets.get(domain)
        ours = header.import_domain(scope, domain, None if domain in scope.opsets else theirs)
        if lookup(inner.op_type, ours, domain) != lookup(inner.op_type, theirs, domain):
            raise EditError(
                f"{scopes.scope_label(function)} is of opset {theirs} and the graph of {ours}, and "
                f"{inner.op_type} differs between them. Call convert_opset() first."
            )
    proto = dump.function_proto(function)
    proto.ClearField("value_info")  # It may suit another call.
    _require_settled_defaults(proto, node)
    bind_attributes(proto, node)
    names = map(wire.text, proto.input)
    known = dict(zip(names, chain(node.inputs, repeat(None)), strict=False))
    return Graft(scope, known, prefix).contents(proto)


def _require_settled_defaults(function: FunctionProto, call: Node) -> None:
    """An attribute that is handed on unset takes the function's default, which inlining loses."""
    has_default = {attribute.name for attribute in function.attribute_proto}
    outer = scopes.root_of(call.graph)
    for attribute in reading.node_proto(call).attribute:
        source = attribute.ref_attr_name
        if source and attribute.name in has_default and not _is_always_set(outer, source):
            raise EditError(
                f"{scopes.label(call)} cannot be inlined: a call of {scopes.scope_label(outer)} "
                f"leaves {source!r} unset, and then the default of {attribute.name!r} holds. "
                "Inline that call first, or apply passes.inline_functions."
            )


def _is_always_set(function: Graph, name: str) -> bool:
    """Whether the attribute has a value in every call, through any number of callers."""
    everywhere = [node for scope in scopes.every_scope(function) for node in scope.nodes]
    pending = [(function, name)]
    seen = set(pending)
    while pending:
        callee, wanted = pending.pop()
        defaults = getattr(reading.scope_proto(callee), "attribute_proto", ())
        if any(default.name == wanted for default in defaults):
            continue
        for call in (node for node in everywhere if node.function is callee):
            given = next((a for a in reading.node_proto(call).attribute if a.name == wanted), None)
            if given is None:
                return False
            source = scopes.root_of(call.graph), given.ref_attr_name
            if given.ref_attr_name and source not in seen:
                seen.add(source)
                pending.append(source)
    return True


def bind_attributes(function: FunctionProto, call: Node) -> None:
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
    with edit(graph, "remove_unused_functions"):
        if graph.functions and not reading.model_header(graph).training_info:
            called = calls.called_functions(order.walk(reading.main_graph(graph)))
            header.keep_functions(graph, {*called, scopes.root_of(graph)})
    return graph
