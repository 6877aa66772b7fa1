"""The edits of a `Node`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants, scopes
from graphedit.core.mutate import build, graft, primitives, wiring
from graphedit.core.mutate.editing import AtomicEdit, edit
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Operand, Tensor, TensorLike

Attrs = Mapping[str, Any] | None


def editing(node: Node, verb: str) -> AtomicEdit:
    return edit(scopes.live_node(node)._graph, f"{verb} {node._name or node._op_type}")


def rename(node: Node, name: str) -> Node:
    """Give the node a name that no other node of its scope has.

    >>> ge.example().node("MatMul_3").rename("projection").name
    'projection'
    """
    with editing(node, "rename"):
        wiring.require_free_node_name(node._graph, name, node)
        primitives.rename_node(node, name)
    return node


def set_attrs(node: Node, /, *, attrs: Attrs = None, **more: Any) -> Node:
    """Set attributes, with the types that the schema gives them. `None` deletes one.

    >>> dict(ge.example().node("Softmax_0").set_attrs(axis=1).attrs)
    {'axis': 1}
    """
    with editing(node, "set_attrs"):
        scope, schema, before = node._graph, constants.schema_of(node), build.violation(node)
        changes = {**(attrs or {}), **more}
        if schema is not None:
            own = {entry.name for entry in node._proto.attribute}
            for name in [name for name in changes if name not in own]:
                if (index := schema.input_for_attribute(name)) is not None:
                    _put_input(node, index, changes.pop(name))
        bodies = dict(node._bodies or {})
        proto = build.with_attributes(scope, wire.clone(node._proto), schema, changes, bodies)
        graft.attach(node, proto, bodies)
        build.require_valid(node, before)
    return node


def _slot(node: Node, index: int, *, may_extend: bool) -> int:
    count = len(node._inputs)
    if not isinstance(index, int) or index < -count or index >= count + 64 * may_extend:
        raise EditError(f"{scopes.label(node)} has {count} inputs, so there is no input {index!r}.")
    return index + count if index < 0 else index


def _put_input(node: Node, index: int, value: Operand) -> None:
    scope, count = node._graph, len(node._inputs)
    if index > count:
        primitives.set_inputs(node, (*node._inputs, *[None] * (index - count)))
    if value is None:
        primitives.set_input(node, index, None)
        while node._inputs and node._inputs[-1] is None and node._op_type != "Loop":
            primitives.drop_last_input(node)
    elif build.is_reference(value):
        wiring.connect_one(node, index, build.as_tensor(scope, value))
    else:
        schema, base = constants.schema_of(node), node._name or node._op_type
        tensor = build.constant_input(scope, schema, node._inputs, index, value, base)
        wiring.connect_one(node, index, tensor)


def set_input(node: Node, index: int, t: Operand) -> Node:
    """Change one input of this node alone. `None` omits an optional input.

    >>> ge.example().node("Mul_0").set_input(1, 0.5).inputs[1].value
    array(0.5, dtype=float32)
    """
    with editing(node, "set_input"):
        before = build.violation(node)
        _put_input(node, _slot(node, index, may_extend=True), t)
        build.require_valid(node, before)
    return node


def insert_before(
    node: Node,
    op_type: str,
    /,
    *more_inputs: Operand,
    index: int = 0,
    name: str | None = None,
    domain: str = "",
    version: int | None = None,
    attrs: Attrs = None,
    **more: Any,
) -> Node:
    """Put a new node on this node's input `index` alone, and return it.

    >>> ge.example().node("Softmax_0").insert_before("Clip", -9, 9).consumers.names
    ['Softmax_0']
    """
    with editing(node, "insert_before"):
        index = _slot(node, index, may_extend=False)
        if node._inputs[index] is None:
            raise EditError(f"Input {index} of {scopes.label(node)} is omitted. Use set_input().")
        inputs, settings = (node._inputs[index], *more_inputs), {**(attrs or {}), **more}
        new = build.make(
            node._graph, op_type, inputs, settings, name=name, domain=domain, version=version
        )
        wiring.connect_one(node, index, scopes.present(new._outputs)[0])
    return new


def _main_output(node: Node) -> Tensor:
    if len(node._outputs) == 1 and node._outputs[0] is not None:
        return node._outputs[0]
    used = [tensor for tensor in scopes.present(node._outputs) if scopes.is_used(tensor)]
    return used[0] if len(used) == 1 else build.only_output(node)


def insert_after(
    node: Node,
    op_type: str,
    /,
    *more_inputs: Operand,
    name: str | None = None,
    domain: str = "",
    version: int | None = None,
    attrs: Attrs = None,
    **more: Any,
) -> Node:
    """Put a new node after this one, taking over every use of its output, and return it.

    >>> ge.example().node("Relu_0").insert_after("Min", 6).consumers.names
    ['MatMul_7']
    """
    with editing(node, "insert_after"):
        old = _main_output(node)
        readers = list(old._uses)
        inputs, settings = (old, *more_inputs), {**(attrs or {}), **more}
        new = build.make(
            node._graph, op_type, inputs, settings, name=name, domain=domain, version=version
        )
        result = scopes.present(new._outputs)[0]
        wiring.move_uses(old, result, readers)
        if old._exports:
            wiring.move_outputs(old, result)
    return new


def replace(
    node: Node,
    op_type: str,
    /,
    *inputs: Operand,
    name: str | None = None,
    domain: str = "",
    version: int | None = None,
    attrs: Attrs = None,
    **more: Any,
) -> Node:
    """Put another operator in this node's place, and return the new node.

    It keeps the name and the output handles, and the inputs if none are given. It has only the
    attributes that are given.

    >>> ge.example().node("Relu_0").replace("LeakyRelu", alpha=0.1).name
    'Relu_0'
    """
    with editing(node, "replace"), Replacement(node) as replacement:
        scope, settings = node._graph, {**(attrs or {}), **more}
        handed_on = [
            body for body in scopes.bodies(node) if any(body is v for v in settings.values())
        ]
        if handed_on and node._bodies:
            if domain:
                replacement.before_losing_bodies()
            kept = {key: group for key, group in node._bodies.items() if group[0] not in handed_on}
            primitives.set_attributes(node, node._proto, kept)
        needed = [i for i, t in enumerate(node._outputs) if t is not None and scopes.is_used(t)]
        is_same = (op_type, domain) == (node._op_type, scopes.domain_of(node))
        least = len(node._outputs) if is_same else max(needed, default=0) + 1
        new = build.make(
            scope,
            op_type,
            inputs or (() if op_type == "Constant" else node._inputs),
            settings,
            domain=domain,
            version=version,
            least_outputs=least,
        )
        replacement.finish(new._outputs, successor=new)
        if name is not None:
            rename(new, name)
    return new


def replace_with(node: Node, *tensors: Operand) -> Graph:
    """Move the uses of the node's outputs to these tensors, in order, and remove the node.

    >>> g = ge.example()
    >>> relu = g.node("Relu_0")
    >>> g = relu.replace_with(g.op.Max(relu.inputs[0], 0))
    """
    with editing(node, "replace_with"), Replacement(node) as replacement:
        if (
            len(tensors) == 1
            and isinstance(tensors[0], tuple | list)
            and all(map(build.is_reference, tensors[0]))
        ):
            tensors = tuple(tensors[0])
        if len(tensors) > len(node._outputs):
            raise EditError(
                f"{scopes.label(node)} has {len(node._outputs)} outputs, not {len(tensors)}."
            )
        results = [
            None if old is None or given is None else build.in_place_of(old, given)
            for old, given in zip(node._outputs, tensors, strict=False)
        ]
        replacement.finish(results)
    return node._graph


def remove(node: Node, through: int | TensorLike | None = None) -> Graph:
    """Remove the node. Its users read its only non-constant input, or the input `through`.

    Where an output's name could not survive otherwise, an Identity takes the node's place.

    >>> len(ge.example().node("Mul_0").remove().find("Mul"))
    0
    """
    with editing(node, "remove"):
        bypass(node, through)
    return node._graph


def bypass(node: Node, through: int | TensorLike | None) -> None:
    """`remove`, inside an edit that is open already."""
    source = None if through is None else _chosen_input(node, through)
    first = node._outputs[0] if node._outputs else None
    if first is not None and scopes.is_used(first):
        wiring.redirect(first, source or _obvious_input(node))
    wiring.drop_unused(node)


def _chosen_input(node: Node, through: int | TensorLike) -> Tensor:
    if isinstance(through, int):
        tensor = node._inputs[_slot(node, through, may_extend=False)]
    else:
        tensor = build.as_tensor(node._graph, through)
    if tensor is None or tensor not in scopes.reads(node):
        raise EditError(f"{scopes.label(node)} does not read {through!r}. Use replace_with().")
    return tensor


def _obvious_input(node: Node) -> Tensor:
    if len(node._inputs) == 1 and node._inputs[0] is not None and not node._bodies:
        return node._inputs[0]
    computed = [t for t in dict.fromkeys(scopes.reads(node)) if not constants.is_constant(t)]
    if len(computed) == 1 and not node._bodies:
        return computed[0]
    names = ", ".join(repr(t._name) for t in computed)
    cause = (
        f"its users could read any of {names}"
        if len(computed) > 1
        else "it has no input to pass on"
    )
    raise EditError(
        f"Removing {scopes.label(node)} is ambiguous: {cause}. Pass through= with an input's "
        "index, or use replace_with()."
    )
