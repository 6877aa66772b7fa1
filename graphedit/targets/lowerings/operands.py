"""What lowerings ask about a node's operands. A question declines if the answer is not proved."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit import limits
from graphedit.core.ir import scopes
from graphedit.core.ir.state import TensorState
from graphedit.display.card import byte_count
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.ops.facts import Shape


def shape_of(tensor: Tensor) -> Shape:
    if (shape := tensor.proved_shape) is None:
        raise DeclinedError(f"the rank of {tensor.name!r} is not proved")
    return shape


def rank_of(tensor: Tensor) -> int:
    return len(shape_of(tensor))


def axis_of(tensor: Tensor, axis: int) -> int:
    """Counted from the front."""
    rank = rank_of(tensor)
    require(-rank <= axis < rank, f"{tensor.name!r} has no axis {axis}")
    return axis % rank


def size_of(tensor: Tensor, axis: int) -> int:
    size = shape_of(tensor)[axis_of(tensor, axis)]
    if not isinstance(size, int):
        raise DeclinedError(f"axis {axis} of {tensor.name!r} has no fixed size")
    return size


def static_shape(tensor: Tensor) -> list[int]:
    return [size_of(tensor, axis) for axis in range(rank_of(tensor))]


def dtype_of(tensor: Tensor) -> np.dtype[Any]:
    if (dtype := tensor.dtype) is None:
        raise DeclinedError(f"the element type of {tensor.name!r} is not known")
    return dtype


def float_type(tensor: Tensor) -> np.dtype[Any]:
    dtype = dtype_of(tensor)
    require(arrays.is_float(dtype), f"{tensor.name!r} is {dtype}, and this needs floats")
    return dtype


def optional_input(node: Node, index: int) -> Any:
    return node.inputs[index] if index < len(node.inputs) else None


def is_wanted(node: Node, index: int) -> bool:
    """Whether the node has this output, and something uses it."""
    tensor = node.outputs[index] if index < len(node.outputs) else None
    return tensor is not None and scopes.is_used(tensor)


def setting(node: Node, name: str, default: Any = None) -> Any:
    """An attribute, or the value of the constant input of that name, as numbers or a list."""
    value = node.argument(name, default)
    require(not isinstance(value, TensorState), f"its {name!r} is not constant")
    return value


def value_of(tensor: Tensor) -> Any:
    require(tensor.is_constant, f"{tensor.name!r} is not constant")
    return tensor.value


def afford(*, nodes: int = 0, size: int = 0) -> None:
    """Call it before building: declines if the model would grow by too many nodes or bytes."""
    require(
        nodes <= limits.LOWERED_NODES,
        f"it would take {nodes:,} nodes, and limits.LOWERED_NODES is {limits.LOWERED_NODES:,}",
    )
    require(
        size <= limits.LOWERED_BYTES,
        f"it would take {byte_count(size)} of constants, and limits.LOWERED_BYTES is "
        f"{byte_count(limits.LOWERED_BYTES)}",
    )
