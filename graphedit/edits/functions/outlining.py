"""Putting a call of a local function in the place of some nodes."""

from __future__ import annotations

from collections.abc import Collection
from itertools import takewhile
from typing import TYPE_CHECKING

from graphedit.core.infer import calls, declarations
from graphedit.core.ir import constants, order, paths, scopes
from graphedit.core.ir.regions import Region
from graphedit.core.ir.state import Port
from graphedit.core.mutate import build, header, primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.display import identifiers
from graphedit.edits import model_parts
from graphedit.edits.functions import definition, sharing
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.ops import runtime_schemas, schemas

if TYPE_CHECKING:
    from graphedit.edits.selection import Selection
    from graphedit.graph import Graph
    from graphedit.node import Node

_FIRST_IR_WITH_FUNCTIONS = 8


def to_function(selection: Selection, name: str, domain: str = "local") -> Node:
    """Replace the nodes by a call of a local function, and return the call.

    Selections that compute the same from other tensors share the function of one name, and a
    different body under that name is refused. Weights are arguments. Small Constant nodes go in the
    body, unless they differ between calls. `passes.inline_functions` takes it back.

    >>> g = ge.example()
    >>> call = g.between("MatMul_6", "MatMul_7").to_function("FeedForward")
    >>> call.inputs.names
    ['LayerNormalization_0_output', 'w_up', 'b_up', 'w_down']
    >>> call.function.inputs.names
    ['x', 'w_up', 'b_up', 'w_down']
    """
    region = Region(selection)
    scope = region.require_one_piece("to_function")
    _require_own_name(name, domain)
    nodes = [node for node in region.nodes if constants.held_by_node(node) is None]
    _require_convex(nodes)
    module, references = _common_module(nodes), definition.references(nodes)
    results = region.results()
    with edit(scope, f"to_function {name}"):
        function = scopes.functions(scope).get((domain, name, ""))
        if function is None:
            _require_no_such_operator(scope, name, domain)
            proto, arguments = definition.define(nodes, results, name, domain, module)
            model_parts.add_functions(scope, [proto])
        else:
            arguments, results, differing = sharing.fit(function, nodes, results)
            _make_parameters(function, differing)
            arguments += differing.values()
        header.set_ir_version(scope, max(scope.ir_version, _FIRST_IR_WITH_FUNCTIONS))
        is_free = module and not scopes.has_node_named(scope, module)
        called = module if is_free else scopes.fresh_node_name(scope, name)
        with Replacement(nodes[-1]) as replacement:
            call = build.make(scope, name, arguments, references, name=called, domain=domain)
            replacement.finish_match(results, scopes.present(call._outputs), nodes)
        wiring.drop_if_dead(node for node in region.nodes if node._key >= 0)
        if scopes.is_function(scopes.root_of(scope)):
            _put_callees_first(scope)
    return call


def _require_own_name(name: object, domain: object) -> None:
    for kind, given in (("function", name), ("domain", domain)):
        if not isinstance(given, str) or not given or not given.isprintable():
            raise EditError(f"{given!r:.80} cannot name a {kind}. Give printable text.")
    if domain in (*schemas.OFFICIAL_DOMAINS, "ai.onnx", runtime_schemas.DOMAIN):
        raise EditError(
            f"The domain {domain!r} is not yours to add functions to. Leave domain= out."
        )


def _require_no_such_operator(scope: Graph, name: str, domain: str) -> None:
    for node in (node for inner in scopes.every_scope(scope) for node in scopes.ring(inner)):
        if node._op_type == name and scopes.call_key(node) == (domain, name, ""):
            raise EditError(
                f"{scopes.label(node)} is an operator of that name in {domain!r}, and would "
                "become a call. Choose another name or domain."
            )


def _require_convex(nodes: list[Node]) -> None:
    chosen = set(nodes)
    if gap := [node for node in paths.between(nodes, nodes) if node not in chosen]:
        raise EditError(
            f"The selection is not convex: a path leaves it and comes back, through "
            f"{scopes.labels(gap)}. One call in its place would make a cycle. Take that path in "
            "with between(selection, selection), or select less."
        )


def _common_module(nodes: list[Node]) -> str:
    """The name scope that all are in, such as `/encoder/layer.3`."""
    levels = zip(*(node._name.split("/")[:-1] for node in nodes), strict=False)
    return "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _make_parameters(function: Graph, uses: Collection[tuple[Node, int]]) -> None:
    """These inputs of its nodes read constants. Have each of its calls pass those instead."""
    everywhere = scopes.every_scope(function) if uses else []
    callers = [
        n for scope in everywhere for n in scopes.ring(scope) if scopes.callee(n) is function
    ]
    for node, slot in uses:
        literal = node.inputs[slot]
        base = "_".join(identifiers.of_input(literal, node)[-2:])
        for call in callers:
            passed = build.new_constant(call._graph, literal.value, f"{call._name}/{base}")
            omitted = [None] * (len(function._inputs) - len(call._inputs))
            wiring.connect(call, (*call._inputs, *omitted, passed))
        parameter = primitives.add_tensor(function, function._names.tensors.fresh(base, 1))
        primitives.add_port(function._inputs, Port(parameter, declarations.AUTOMATIC))
        wiring.connect_one(node, slot, parameter)


def _put_callees_first(scope: Graph) -> None:
    """`onnx.reference` knows only the functions that come before a caller."""
    doc = scope._doc
    ordered = sorted(doc.functions, key=lambda f: len(calls.called_functions(order.walk(f))))
    primitives.set_functions(doc, tuple(ordered))
