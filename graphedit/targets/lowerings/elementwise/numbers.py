"""Operands as numbers that runtimes compute with."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import broadcasts_to
from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.operands import dtype_of, float_type

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor
    from graphedit.targets.lowerings.registry import Build

Formula = Callable[..., Any]
_WIDER = {"int8": "int32", "int16": "int32", "uint8": "int32", "uint16": "int32", "uint32": "int64"}


def cast(op: Builder, tensor: Tensor, dtype: Any) -> Any:
    return tensor if tensor.dtype == dtype else op.Cast(tensor, to=dtype)


def wide_type(tensor: Tensor) -> np.dtype[Any]:
    """A signed type with kernels for arithmetic that holds its values. Booleans stay."""
    dtype = dtype_of(tensor)
    is_usable = dtype.kind in "bi" or (arrays.is_float(dtype) and dtype.itemsize > 1)
    require(is_usable or dtype.name in _WIDER, f"there is no arithmetic for {dtype}")
    return np.dtype(_WIDER.get(dtype.name, dtype))


def on_numbers(formula: Formula) -> Build:
    """Calls `formula(op, node, *inputs)`, with narrow and unsigned integers widened meanwhile."""

    @wraps(formula)
    def build(op: Builder, node: Node) -> Any:
        wide = [t and cast(op, t, wide_type(t)) for t in node.inputs]
        result, dtype = formula(op, node, *wide), dtype_of(node.output)
        return cast(op, result, dtype) if dtype.name in _WIDER else result

    return build


def on_floats(formula: Formula) -> Build:
    """Calls `formula(op, node, *inputs)`, and declines integers."""

    @wraps(formula)
    def build(op: Builder, node: Node) -> Any:
        require(float_type(node.inputs[0]).itemsize > 1, "there is no arithmetic for 8-bit floats")
        return formula(op, node, *node.inputs)

    return build


def require_no_double(tensor: Tensor, op_type: str) -> None:
    require(tensor.dtype != np.float64, f"runtimes have no {op_type} for float64")


def single_number(node: Node, tensor: Tensor, beside: Tensor) -> Any:
    """The one value of an operand, if the result has the shape of the operand `beside` it."""
    value = known.uniform(tensor)
    return value if value is not None and broadcasts_to(tensor, beside, node) else None


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def polynomial(x: Any, coefficients: list[float]) -> Any:
    """By Horner's rule. The constant term comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total
