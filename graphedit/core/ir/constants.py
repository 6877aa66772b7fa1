"""Reading constants, wherever they are held."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto

from graphedit import ops
from graphedit.core.ir import attributes, scopes
from graphedit.errors import EditError
from graphedit.ops import schemas
from graphedit.storage import arrays
from graphedit.storage.arrays import AnyTensorProto, Array
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# Defaults that the specification gives in prose, and the schemas do not hold.
_EVERY_ENTRY = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_PLAIN_VALUES = {
    "value_float": (TensorProto.FLOAT, "float_data"),
    "value_int": (TensorProto.INT64, "int64_data"),
    "value_string": (TensorProto.STRING, "string_data"),
}


def held_by_node(node: Node | None) -> AnyTensorProto | None:
    """A Constant node's value, unless it comes from a function's attribute."""
    return None if node is None or node._op_type != "Constant" else held_by_proto(node._proto)


def held_by_proto(constant: NodeProto) -> AnyTensorProto | None:
    settings = constant.attribute
    if constant.domain not in ("", "ai.onnx") or len(settings) != 1:
        return None
    if (attribute := settings[0]).ref_attr_name:
        return None
    if attribute.type == AttributeProto.TENSOR:
        return attribute.t
    value = attributes.stored(attribute)
    if isinstance(value, AnyTensorProto):
        return value
    plain = _PLAIN_VALUES.get(text(attribute.name).removesuffix("s"))
    if plain is None:
        return None
    many = attributes.is_list(attribute)
    proto = TensorProto(data_type=plain[0], dims=[len(value)] if many else [])
    try:
        getattr(proto, plain[1]).extend(value if many else [value])
    except TypeError:
        return None
    return proto


def is_overridable(tensor: Tensor) -> bool:
    if tensor._weight is None or tensor._input is None:
        return False
    return tensor._graph._doc.header.ir_version > 3


def held(tensor: Tensor) -> AnyTensorProto | None:
    """The value of a constant, or the default of an overridable input."""
    return held_by_node(tensor._producer) if tensor._weight is None else tensor._weight.proto


def is_constant(tensor: Tensor) -> bool:
    if tensor._weight is not None:
        return tensor._input is None or not is_overridable(tensor)
    node = tensor._producer
    return node is not None and node._op_type == "Constant" and held(tensor) is not None


def is_input(tensor: Tensor) -> bool:
    return tensor._input is not None and not is_constant(tensor)


def feedable(scope: Graph) -> list[Tensor]:
    """The scope's inputs, with or without a default, less the constants that old models list."""
    return [tensor for tensor, _ in scope._inputs if tensor._alive and not is_constant(tensor)]


def value(tensor: Tensor) -> Array:
    tensor._graph._doc.require_open()
    proto = held(tensor)
    if proto is None:
        raise EditError(
            f"Tensor {tensor._name!r} is not a constant, so it has no value until the model "
            f"runs. Get one with run(outputs=[{tensor._name!r}])."
        )
    return arrays.to_array(proto, tensor._name)


def from_python(value: Any, dtype: np.dtype[Any] | None, purpose: str) -> Array:
    """An array keeps its dtype. Python's numbers take `dtype`, if they fit it."""
    if isinstance(value, AnyTensorProto):
        return arrays.to_array(value)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        raise EditError(f"{value!r:.80} is no tensor, array or number, so it cannot be {purpose}.")
    if has_own_dtype(value) or array.dtype.kind in "OSU":
        return array
    if dtype is None:
        return array.astype(np.float32) if array.dtype == np.float64 else array
    return converted(array, dtype, purpose)


def has_own_dtype(value: Any) -> bool:
    # np.float64 is what NumPy's functions give for a Python number, so it counts as one.
    return isinstance(value, np.ndarray | np.generic | AnyTensorProto) and not isinstance(
        value, float
    )


def converted(array: Array, dtype: np.dtype[Any], purpose: str) -> Array:
    """`array` as `dtype`. Floats may round, and nothing else may change."""
    if array.dtype.kind in "OSU" or dtype.kind == "O":
        result = array.astype(object)
        kept = np.full(array.shape, array.dtype.kind in "OSU" and dtype.kind == "O")
    else:
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
        rounds = arrays.is_float(dtype) or dtype.kind == "c"
        kept = np.isfinite(result) == np.isfinite(array) if rounds else result == array
    if not np.all(kept):
        # Of a large array, only the first value at fault is spelt out.
        shown = array if array.size <= 64 else array[~kept][0]
        raise EditError(
            f"{np.asarray(shown).tolist()!r:.60} does not fit {dtype}, the type of {purpose}. "
            "Give a value that does, or Cast the tensor."
        )
    return result


def schema_of(node: Node) -> schemas.Schema | None:
    domain = scopes.domain_of(node)
    return schemas.lookup(node._op_type, scopes.opsets(node._graph).get(domain), domain)


def entry_of(node: Node) -> ops.Operator:
    """What the registry has on the node's operator. A local function has an empty entry."""
    scope, domain = node._graph, scopes.domain_of(node)
    entry = ops.lookup(node._op_type, scopes.opsets(scope).get(domain), domain)
    is_call = scope._doc.functions and scopes.callee(node) is not None
    return ops.registry.UNKNOWN_OPERATOR if is_call else entry


def attribute(node: Node, name: str, default: Any = None) -> Any:
    """An attribute's value, else the schema's default for it, else `default`."""
    for entry in attributes.of(node._proto):
        if entry.name == name:
            return attributes.decode(entry)
    schema = schema_of(node)
    return (
        attributes.decode(schema.defaults[name]) if schema and name in schema.defaults else default
    )


def argument(node: Node, name: str, default: Any = None) -> Any:
    """An attribute, or the input of that name: a constant's value, else the `Tensor`."""
    schema = schema_of(node)
    index = None
    if schema is not None and name not in schema.attributes:
        is_input = name in schema.inputs
        index = schema.inputs.index(name) if is_input else schema.input_for_attribute(name)
    if index is None:
        return attribute(node, name, default)
    tensor = node._inputs[index] if index < len(node._inputs) else None
    if tensor is None:
        return default
    return value(tensor).tolist() if is_constant(tensor) else tensor


def is_random(node: Node) -> bool:
    """Whether two runs of the node, its bodies or its function may differ."""
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        entry = entry_of(node)
        if entry.has(ops.Trait.RANDOM):
            return True
        switches = () if entry.random_input is None else node._inputs[entry.random_input :][:1]
        if any(t and (not is_constant(t) or value(t).any()) for t in switches):
            return True
        if not node._bodies and entry is not ops.registry.UNKNOWN_OPERATOR:
            continue
        inner = [*scopes.bodies(node), *filter(None, [scopes.callee(node)])]
        found = [n for scope in inner for n in scopes.ring(scope) if n not in seen]
        seen.update(found)
        pending += found
    return False


def is_implied(node: Node, name: str, value: Any) -> bool:
    """Whether the node would do the same without this attribute."""
    if name in _EVERY_ENTRY and node._op_type != "Pad":
        return bool(np.all(np.asarray(value) == _EVERY_ENTRY[name]))
    if name == "perm":
        return list(value) == sorted(value, reverse=True)
    if name == "num_outputs":
        return bool(value == len(node._outputs))
    return False
