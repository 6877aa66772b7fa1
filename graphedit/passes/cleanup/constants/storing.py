"""Putting values in the place of a node, and what that does to the size of the file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from graphedit.core.check import dump
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import graft
from graphedit.core.mutate.editing import edit
from graphedit.ops import schemas
from graphedit.passes.common import replacing
from graphedit.storage import arrays
from graphedit.storage.arrays import Array, Weight
from graphedit.storage.blobs import LARGE

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# What the tags and lengths take: of an initializer, and of a Constant node around it.
_INITIALIZER, _CONSTANT_NODE = 8, 28
_LISTED = {np.dtype(np.int64): "int64_data", np.dtype(np.int32): "int32_data"}


def _fits_a_constant_node(scope: Graph, dtype: Any) -> bool:
    """Before opset 9, one holds only floats."""
    schema = schemas.lookup("Constant", scope.opset)
    return schema is not None and arrays.elem_type(dtype) in schema.allowed_elems("T")


def can_hold(scope: Graph, dtype: Any) -> bool:
    """Whether a constant of this type can be put there. A function has no initializers."""
    return not scopes.is_function(scopes.root_of(scope)) or _fits_a_constant_node(scope, dtype)


def can_hold_results(node: Node) -> bool:
    scope, results = node.graph, [t for t in node.outputs if t is not None]
    if scope.opset > 8 and all(map(takes_an_initializer, results)):
        return True
    is_folded = node.op_type == "Identity" and results[0].is_output
    fits = _fits_a_constant_node if is_folded else can_hold
    return all(t.dtype is None or fits(scope, t.dtype) for t in results)


def takes_an_initializer(tensor: Tensor) -> bool:
    """Whether it can become one as it stands. Before IR version 4, it would have to be an input."""
    scope = tensor.graph
    is_free = not tensor.is_output and reading.model_header(scope).ir_version > 3
    return is_free and graft.takes_initializers(scope)


def _constant_for(old: Tensor | None, value: Any) -> Any:
    if old is None or value is None:
        return None
    scope = old.graph
    if not old.is_output:
        return scope.constant(value) if old.consumers else None
    # A node must make it, to keep its name.
    if _fits_a_constant_node(scope, value.dtype):
        return scope.op.Constant(value=value)
    return scope.op.Identity(scope.constant(value))


def replace_by_values(node: Node, values: Sequence[Any]) -> None:
    with replacing(node) as replacement:
        replacement.finish(list(map(_constant_for, node.outputs, values)))


def _tight_weight(value: Array) -> Weight:
    """Small integers take a byte each in a list, and 8 as raw data."""
    if value.dtype in _LISTED and value.nbytes < LARGE:
        proto = TensorProto(dims=value.shape, data_type=arrays.elem_type(value.dtype))
        getattr(proto, _LISTED[value.dtype]).extend(value.reshape(-1).tolist())
        if proto.ByteSize() < value.nbytes + 4 + 2 * value.ndim:
            return Weight(proto)
    return arrays.to_weight(value)


def store(node: Node, values: Sequence[Any], *, tightly: bool = False) -> None:
    """Replace the node by the values of those outputs that are in use."""
    used = [t if t is not None and scopes.is_used(t) else None for t in node.outputs]
    values = [t and value for t, value in zip(used, values, strict=True)]
    if all(map(takes_an_initializer, filter(None, used))):
        as_weight = _tight_weight if tightly else arrays.to_weight
        with edit(node.graph, "fold"):
            graft.turn_into_initializers(node, [v if v is None else as_weight(v) for v in values])
    else:
        replace_by_values(node, values)


def _name_bytes(handle: Node | Tensor) -> int:
    length = len(handle.name.encode(errors="replace"))
    return length + (length > 127)


def frame_bytes(tensor: Tensor, shape: Sequence[int]) -> int:
    """What the tensor would take as a constant, less its elements."""
    size = _INITIALIZER + _name_bytes(tensor) + sum(2 + n.bit_length() // 8 for n in shape)
    if takes_an_initializer(tensor) or tensor.producer is None:
        return size
    if tensor.is_output or reading.model_header(tensor.graph).ir_version > 3:
        return size + _CONSTANT_NODE + _name_bytes(tensor.producer)
    return 2 * size + 2 * len(shape) + 4  # It is listed as an input too.


def stored_bytes(tensor: Tensor, value: Array, *, tightly: bool = False) -> int:
    size = value.nbytes
    if value.dtype == object:
        size = arrays.to_proto(value).ByteSize()
    elif tightly and size < LARGE and takes_an_initializer(tensor):
        size = _tight_weight(value).proto.ByteSize() - 4 - 2 * value.ndim
    return frame_bytes(tensor, value.shape) + size


def node_bytes(node: Node) -> int:
    return len(dump.node_bytes(node)) + 2


def constant_bytes(tensor: Tensor) -> int:
    """What goes from the file with a constant, at least."""
    proto = constants.held(tensor)
    assert proto is not None
    size = arrays.byte_size(proto)
    if size < LARGE and tensor.producer is not None:
        return node_bytes(tensor.producer)
    if size < LARGE:
        return proto.ByteSize() + 2 + (0 if arrays.dense_part(proto).name else _name_bytes(tensor))
    # Integers in a list may take less room than their type says.
    is_listed = isinstance(proto, TensorProto) and (proto.int64_data or proto.int32_data)
    return _INITIALIZER + _name_bytes(tensor) + (proto.ByteSize() if is_listed else size + 2)


def is_pinned(tensor: Tensor) -> bool:
    """Whether it stays even if no node reads it."""
    return tensor.is_output or reading.is_annotated(tensor)
