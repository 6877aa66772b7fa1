"""The edits of a `Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto

from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate import build, declaring, graft, primitives, wiring
from graphedit.core.mutate.editing import AtomicEdit, Focus, edit
from graphedit.edits.replace import replace_tensor
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.ops.facts import Dim, Fact
from graphedit.storage import arrays, wire
from graphedit.storage.arrays import Array, Weight

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Operand, Tensor, TensorLike


def editing(tensor: Tensor, verb: str) -> AtomicEdit:
    return edit(scopes.live_tensor(tensor)._graph, f"{verb} {tensor._name}")


def rename(tensor: Tensor, name: str) -> Tensor:
    """Rename the tensor everywhere, bodies included. A name that could clash is refused.

    >>> ge.example().tensor("y").rename("hidden").graph.outputs.names
    ['hidden']
    """
    with editing(tensor, "rename"):
        if name != tensor._name:
            wiring.require_free_tensor_name(tensor._graph, name, tensor)
            primitives.rename_tensor(tensor, name)
    return tensor


def replace_with(tensor: Tensor, other: Operand) -> Tensor:
    """Move every use to `other`, and return that. A graph output keeps its name.

    >>> g = ge.example()
    >>> g.tensor("w_key").replace_with("w_query").consumers.names
    ['MatMul_0', 'MatMul_1']
    """
    with editing(tensor, "replace_with"):
        new = build.in_place_of(tensor, other)
        replace_tensor(tensor, new)
    return new


def insert(
    tensor: Tensor,
    fn: Callable[[Tensor], TensorLike],
    *,
    only: Node | str | Iterable[Node | str] | None = None,
) -> Tensor:
    """Build nodes with `fn(tensor)`, move the earlier uses to its result, and return that.

    With `only`, just the uses in those nodes (and their bodies) move.

    >>> g = ge.example()
    >>> g.tensor("y").insert(lambda t: g.op.ArgMax(t, axis=-1, keepdims=0)).shape
    ('batch', 'length')
    """
    scope = tensor._graph
    with editing(tensor, "insert"):
        readers = list(tensor._uses) if only is None else _chosen_readers(tensor, only)
        homes = [reader._graph for reader in readers]
        home = scope
        if only is not None and homes:
            home = next(
                s for s in scopes.chain(homes[0]) if all(scopes.encloses(s, h) for h in homes)
            )
        with Focus(home):
            result = fn(tensor)
        if result is None:
            raise EditError(
                f"The function given to insert() on {tensor._name!r} must return a tensor."
            )
        new = build.in_place_of(tensor, result)
        if new is not tensor:
            wiring.move_uses(tensor, new, [node for node in readers if node in tensor._uses])
            if only is None:
                wiring.move_outputs(tensor, new)
    return new


def _chosen_readers(tensor: Tensor, only: Node | str | Iterable[Node | str]) -> list[Node]:
    scope, chosen = tensor._graph, {}
    for given in [only] if isinstance(only, str | NodeState) else only:
        node = (
            scopes.find(scope, scope._names.nodes, given, "node")
            if isinstance(given, str)
            else given
        )
        found = [r for r in tensor._uses if scopes.lift(r, scopes.live_node(node)._graph) is node]
        if not found:
            raise EditError(
                f"{scopes.label(node)} does not read {tensor._name!r}. Leave it out of only=."
            )
        chosen.update(dict.fromkeys(found))
    return list(chosen)


def set_value(tensor: Tensor, array: ArrayLike) -> Tensor:
    """Change a constant, for all its users. Python numbers take the type that it has.

    On a graph input this pins it: it becomes a constant and stops being an input.

    >>> ge.example().tensor("scale").set_value(0.5).value
    array(0.5, dtype=float32)
    """
    node = tensor._producer
    with editing(tensor, "set_value"):
        known, purpose = inference.fact(tensor), f"tensor {tensor._name!r}"
        dtype = arrays.numpy_dtype(known.elem)
        value = constants.from_python(array, dtype, purpose)
        if isinstance(array, int | float) and known.dims and set(known.dims) == {1}:
            value = value.reshape((1,) * len(known.dims))
        if node is not None and not scopes.is_op(node, "Constant"):
            raise EditError(
                f"Tensor {tensor._name!r} is computed by {scopes.label(node)}, so it has no "
                "value to set. Use replace_with(array) to put a constant in its place."
            )
        if node is None and tensor._input is not None and not constants.is_constant(tensor):
            value = value if dtype is None else constants.converted(value, dtype, purpose)
            _pin(tensor, known, value)
        store_value(tensor, value)
    return tensor


def store_value(tensor: Tensor, value: Array) -> None:
    """Inside an edit: put the value in the tensor's Constant node, or else in its initializer."""
    is_in_node = tensor._producer is not None
    store_weight(tensor, Weight(arrays.to_proto(value)) if is_in_node else arrays.to_weight(value))


def store_weight(tensor: Tensor, weight: Weight) -> None:
    if (node := tensor._producer) is None:
        graft.give_value(tensor, _annotated_like(weight, tensor._weight))
        return
    tensor._graph._doc.blobs += filter(None, [weight.blob])
    proto = wire.clone(node._proto, "attribute")
    proto.attribute.extend(graft.constant_node(weight.proto).attribute)
    primitives.set_attributes(node, proto, None)


def _pin(tensor: Tensor, known: Fact, value: Array) -> None:
    scope = tensor._graph
    if scope is not scope._doc.main:
        raise EditError(
            f"Tensor {tensor._name!r} is an input of {scopes.scope_label(scope)}, whose inputs "
            "go by position. Use replace_with(array) to have its readers take a constant."
        )
    if facts.conflict(known, Fact(dims=value.shape)):
        raise EditError(
            f"Input {tensor._name!r} is {facts.describe(known)}, and the value has shape "
            f"{list(value.shape)}. Give one that fits, or call set_type() first."
        )
    if scope._doc.header.ir_version > 3:
        _drop_port(tensor)
    else:
        declaring.declare(tensor, Fact(known.elem, value.shape))


def _drop_port(tensor: Tensor) -> None:
    if tensor._input is not None:
        primitives.swap_ports(tensor._graph._inputs, [(tensor._input, None)])


def _annotated_like(weight: Weight, old: Weight | None) -> Weight:
    if (
        old is not None
        and isinstance(old.proto, TensorProto)
        and isinstance(weight.proto, TensorProto)
    ):
        del weight.proto.metadata_props[:]
        weight.proto.metadata_props.extend(old.proto.metadata_props)
        if old.proto.doc_string:
            wire.set_text(weight.proto, "doc_string", wire.text(old.proto.doc_string))
    return weight


def map_value(tensor: Tensor, fn: Callable[[Array], ArrayLike]) -> Tensor:
    """Set the value to `fn(value)`. `fn` gets a copy, which it may change and return.

    >>> ge.example().tensor("w_up").map_value(lambda w: w.astype(np.float16)).dtype
    dtype('float16')
    """
    with editing(tensor, "map_value"):
        return set_value(tensor, fn(constants.value(tensor).copy()))


def set_type(
    tensor: Tensor,
    *,
    dtype: DTypeLike | int | EllipsisType = ...,
    shape: Sequence[Dim] | EllipsisType | None = ...,
) -> Tensor:
    """Overwrite the declaration. What is left out is kept; `shape=None` is an unknown rank.

    >>> g = ge.example()
    >>> g.tensor("x").set_type(shape=(1, 8, 16)).graph.tensor("y").shape
    (1, 8, 16)
    """
    with editing(tensor, "set_type"):
        known = declarations.shown(tensor)
        elem = known.elem if dtype is ... else arrays.elem_type(dtype)
        dims = known.dims if shape is ... else facts.checked_shape(shape)
        stated = Fact(elem, dims, known.other if dtype is ... and shape is ... else b"")
        held = constants.held(tensor)
        if held is not None and facts.conflict(stated, actual := facts.from_constant(held)):
            raise EditError(
                f"Tensor {tensor._name!r} holds a value of type {facts.describe(actual)}, so it "
                f"cannot be declared {facts.describe(stated)}. Change the value with map_value()."
            )
        declaring.declare(tensor, stated, forced=True)
    return tensor


def remove(tensor: Tensor) -> Graph:
    """Delete an input or a constant that nothing uses, and return the graph.

    >>> g = ge.example()
    >>> g.add_input("spare", np.float32, [1]).remove().inputs.names
    ['x']
    """
    scope, node = tensor._graph, tensor._producer
    with editing(tensor, "remove"):
        if scopes.is_used(tensor):
            users = scopes.labels(scopes.readers(tensor))
            cause = f"is read by {users}" if users else "is an output, or an annotation names it"
            raise EditError(
                f"Tensor {tensor._name!r} {cause}. Move its uses with replace_with(), or call "
                "remove_outputs(), first."
            )
        if node is not None and not scopes.is_op(node, "Constant"):
            raise EditError(
                f"Tensor {tensor._name!r} is made by {scopes.label(node)}. Remove that node."
            )
        if node is not None:
            wiring.drop_node(node)
            return scope
        _drop_port(tensor)
        primitives.remove_tensor(tensor)
    return scope
