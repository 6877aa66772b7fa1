"""Reading what nodes compute, past the idle ones that exporters leave between them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.ops import facts
from graphedit.passes.common import is_built_in
from graphedit.rewrite.rules import DeclinedError
from graphedit.storage import arrays
from graphedit.symbolic import Size

if TYPE_CHECKING:
    from graphedit import Node, Tensor

Sizes = tuple[Size, ...]
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
CASTS = ("Cast", "CastLike")

# Exporters spell out a scale such as `1 / sqrt(x.shape[-1])` with these.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Div": np.divide,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}
_LONGEST_SUM = 10
_LARGEST_FILLED = 4096


def is_op(node: Node | None, *op_types: str) -> bool:
    """Whether it is one of these operators of ONNX, in a form that a rewrite can rely on."""
    if node is None or node.op_type not in op_types or reading.result_of(node) is None:
        return False
    return is_built_in(node)


def maker(tensor: Tensor, *op_types: str) -> Node | None:
    """The tensor's producer, if that is one of these."""
    node = reading.made_by(tensor, op_types)
    return node if node is not None and is_built_in(node) else None


def operands(node: Node) -> list[Tensor]:
    return scopes.present(node.inputs)


def readers(tensor: Tensor) -> list[Node]:
    """The nodes that read its elements, and not only its shape."""
    return [node for node in scopes.readers(tensor) if not scopes.is_op(node, "Shape")]


def sole_reader(tensor: Tensor) -> Node | None:
    """The one node that needs its elements, if it is in the same scope and has a result."""
    found = readers(tensor)
    is_private = len(found) == 1 and not tensor.is_output and not reading.is_annotated(tensor)
    is_usable = is_private and found[0].graph is tensor.graph and reading.result_of(found[0])
    return found[0] if is_usable else None


def rank_of(tensor: Tensor) -> int:
    """0 if it is not proved."""
    return len(inference.proved(tensor).dims or ())


def known_sizes(tensor: Tensor) -> Sizes | None:
    """Its proved sizes, if each is one that can be compared with others."""
    dims = inference.proved(tensor).dims
    sizes = tuple(size for size in dims or () if size is not None and size != 0)
    return sizes if dims is not None and len(sizes) == len(dims) else None


def sizes_of(tensor: Tensor) -> Sizes:
    if (sizes := known_sizes(tensor)) is None:
        raise DeclinedError(f"the shape of {tensor.name!r} is not proved, or is empty")
    return sizes


def same_sizes(first: Tensor, second: Tensor) -> bool:
    sizes = known_sizes(first)
    return sizes is not None and sizes == known_sizes(second)


def is_float(tensor: Tensor) -> bool:
    return (dtype := tensor.dtype) is not None and arrays.is_float(dtype)


def number(tensor: Tensor, depth: int = _LONGEST_SUM) -> float | None:
    """The value of all its elements, if they are proved to have one."""
    fact, dtype = inference.proved(tensor), tensor.dtype
    if dtype is None or dtype.kind in "Oc":
        return None
    if tensor.is_constant:
        is_small = 0 < math.prod(facts.integers(fact.dims) or [1]) <= _LARGEST_FILLED
        values = tensor.value.ravel() if is_small else None
        return float(values[0]) if values is not None and (values == values[0]).all() else None
    if fact.values and len(set(fact.values)) == 1 and isinstance(fact.values[0], int | float):
        return float(fact.values[0])
    carriers = (*RESHAPES, *CASTS, "Identity", "Expand")
    node = maker(tensor, *_ARITHMETIC, *carriers, "ConstantOfShape") if depth else None
    if node is None or not arrays.is_float(dtype):
        return None
    if node.op_type == "ConstantOfShape":
        return float(np.ravel(node.argument("value", 0))[0])
    given = []
    for operand in operands(node)[: 1 if node.op_type in carriers else None]:
        if (value := number(operand, depth - 1)) is None:
            return None
        given.append(np.float64(value))
    with np.errstate(all="ignore"):
        return float(_ARITHMETIC.get(node.op_type, np.float64)(*given).astype(dtype))


def scaled(tensor: Tensor) -> tuple[Tensor, float] | None:
    """The tensor of the same shape of which this one is a multiple, and the factor."""
    node = maker(tensor, "Mul", "Div", "Neg")
    if node is None or not is_float(tensor):
        return None
    if node.op_type == "Neg":
        return operands(node)[0], -1.0
    left, right = operands(node)
    for data, other in [(left, right), (right, left)][: 2 if node.op_type == "Mul" else 1]:
        factor = number(other)
        if factor and np.isfinite(factor) and _keeps_shape(data, other, tensor):
            return data, factor if node.op_type == "Mul" else 1 / factor
    return None


def _keeps_shape(data: Tensor, other: Tensor, result: Tensor) -> bool:
    own, rank = known_sizes(other), rank_of(data)
    return (own is not None and set(own) <= {1} and len(own) <= rank) or same_sizes(data, result)


def copied(tensor: Tensor) -> Tensor | None:
    """The input of its producer that it equals, if that node does nothing."""
    node = maker(tensor, "Identity", "Dropout", "Concat", "Expand", "Mul", "Div", *CASTS, *RESHAPES)
    if node is None or tensor is not node.outputs[0]:
        return None
    source = operands(node)[0]
    if node.op_type in ("Mul", "Div"):
        multiple = scaled(tensor)
        return multiple[0] if multiple and multiple[1] == 1 else None
    if node.op_type in CASTS:
        return source if source.dtype is not None and source.dtype == tensor.dtype else None
    if node.op_type == "Concat":
        return source if len(node.inputs) == 1 else None
    if node.op_type in ("Identity", "Dropout"):
        return None if node.is_random else source
    return source if same_sizes(source, tensor) else None


def origin(tensor: Tensor) -> Tensor:
    """The earliest tensor that it is a copy of."""
    while (source := copied(tensor)) is not None:
        tensor = source
    return tensor


def converted(tensor: Tensor) -> Tensor | None:
    """The float tensor that this float tensor is a Cast of."""
    node = maker(tensor, *CASTS)
    source = operands(node)[0] if node else None
    floats = [t for t in (source, tensor) if t and is_float(t) and width(t) > 1]
    return source if len(floats) == 2 else None


def widened(tensor: Tensor) -> Tensor | None:
    """As `converted`, for a Cast that keeps every value."""
    source = converted(tensor)
    return source if source and width(source) < width(tensor) else None


def width(tensor: Tensor) -> int:
    """The bytes of one element, or 0 if that is unknown."""
    return 0 if (dtype := tensor.dtype) is None else dtype.itemsize


def reduced_axes(node: Node) -> list[int] | None:
    """The axes of a reduction that keeps them, counted from the back and sorted."""
    axes, rank = node.argument("axes"), rank_of(operands(node)[0])
    axes = whole_numbers(axes)
    if not axes or not node.argument("keepdims", 1) or (max(axes) >= 0 and not rank):
        return None
    return sorted(axis - rank if axis >= 0 else axis for axis in axes)


def setting_values(given: Any) -> tuple[Any, ...] | None:
    """A setting as `Node.argument` gives it, as a tuple. None if inference cannot work it out."""
    if not hasattr(given, "producer"):
        return tuple(given) if isinstance(given, list | tuple) else (given,)
    values = inference.proved(given).values
    return None if values is None or None in values else values


def whole_numbers(given: Any) -> list[int] | None:
    """As `setting_values`, if they are whole numbers."""
    return facts.integers(
        setting_values(np.ravel(given).tolist() if isinstance(given, list) else given)
    )
