"""Powers, roots, exponentials and logarithms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.elementwise.intervals import interval_of
from graphedit.targets.lowerings.elementwise.numbers import cast, on_floats, single_number
from graphedit.targets.lowerings.operands import dtype_of, float_type, value_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_MOST_FACTORS = 64
_ROOTS = 8


def _exponent(node: Node) -> Any:
    base, exponent = node.inputs
    if (number := single_number(node, exponent, base)) is None:
        raise DeclinedError("its exponent is not a single constant")
    require(abs(number) <= _MOST_FACTORS, f"its exponent is past {_MOST_FACTORS}")
    return number


def _repeated_product(x: Any, count: int) -> Any:
    if count == 1:
        return x
    even = _repeated_product(x * x, count // 2)
    return even * x if count % 2 else even


@lowering("Pow", makes="Mul? Reciprocal?", cost=1)
def pow_as_products(op: Builder, node: Node) -> Any:
    """Repeated squaring, for a whole constant exponent."""
    x, exponent = node.inputs[0], _exponent(node)
    require(exponent and exponent % 1 == 0, "")
    if exponent < 0:
        float_type(x)
    return _repeated_product(x if exponent > 0 else op.Reciprocal(x), int(abs(exponent)))


@lowering("Pow", makes="Sqrt Mul? Reciprocal?", cost=1)
@on_floats
def pow_by_roots(op: Builder, node: Node, x: Tensor, _: Tensor) -> Any:
    """Square roots and their products, for a constant exponent in halves, quarters or eighths."""
    numerator, denominator = float(_exponent(node)).as_integer_ratio()
    require(denominator in (2, 4, 8) and abs(numerator) <= _MOST_FACTORS, "")
    for _step in range(denominator.bit_length() - 1):
        x = op.Sqrt(x)
    return _repeated_product(x if numerator > 0 else op.Reciprocal(x), abs(numerator))


@lowering("Pow", makes="Expand? Shape?", cost=2)
def pow_of_zero(op: Builder, node: Node) -> Any:
    """Ones, for an exponent of 0."""
    require(_exponent(node) == 0, "")
    return op.Expand(np.ones((), dtype_of(node.inputs[0])), op.Shape(node.inputs[0]))


@lowering("Pow", makes="Pow! Cast?", cost=1)
@on_floats
def pow_in_one_type(op: Builder, node: Node, x: Tensor, exponent: Tensor) -> Any:
    """The same, with the exponent in the type of the base."""
    require(dtype_of(exponent) != x.dtype, "")
    return x ** cast(op, exponent, x.dtype)


@lowering("Pow", makes="Exp Mul Log? Cast?", cost=2)
@on_floats
def pow_by_exp(op: Builder, node: Node, x: Tensor, exponent: Tensor) -> Any:
    """`exp(y * log(x))`, for a positive base or for constant exponents that are fractions."""
    is_fractional = exponent.is_constant and (value_of(exponent) % 1 > 0).all()
    require(is_fractional or interval_of(x).low > 0, "")
    return op.Exp(cast(op, exponent, x.dtype) * op.Log(x))


@lowering(
    "Pow",
    makes="Exp Log? Abs? Less? Where Mul Mul Floor? Floor? Equal? Equal? Sub? Add? Cast?",
    holds="the exponent is finite",
)
@on_floats
def pow_of_any_base(op: Builder, node: Node, x: Tensor, exponent: Tensor) -> Any:
    """`exp(y * log(abs(x)))`, with the sign that a whole `y` gives."""
    y = cast(op, exponent, x.dtype)
    base = op.Where(op.Equal(y, 0), 1, op.Where(op.Equal(op.Floor(y), y), op.Abs(x), x))
    half = y * 0.5
    sign = op.Where(op.Less(x, 0), (op.Floor(half) - half) * 4 + 1, 1)
    return op.Exp(y * op.Log(base)) * sign


@lowering("Sqrt", makes="Pow!")
@on_floats
def sqrt_as_power(op: Builder, node: Node, x: Tensor) -> Any:
    """`x ** 0.5`"""
    return x ** np.array(0.5, x.dtype)


@lowering("Sqrt", makes="Exp Log Mul")
@on_floats
def sqrt_by_exp(op: Builder, node: Node, x: Tensor) -> Any:
    """`exp(log(x) / 2)`"""
    return op.Exp(op.Log(x) * 0.5)


@lowering("Exp", makes="Pow! Mul")
@on_floats
def exp_as_power(op: Builder, node: Node, x: Tensor) -> Any:
    """`2 ** (x / log(2))`"""
    return op.Pow(np.array(2, x.dtype), x * (1 / math.log(2)))


@lowering("Expm1", makes="Tanh Exp Mul Mul Add")
@on_floats
def expm1_by_tanh(op: Builder, node: Node, x: Tensor) -> Any:
    """`tanh(x / 2) * (exp(x) + 1)`"""
    return op.Tanh(x * 0.5) * (op.Exp(x) + 1)


def log_of_one_plus(op: Builder, x: Any, near: Any) -> Any:
    """`near` is `x` within -0.5 and 1. What `1 + near` rounds away is added to the logarithm."""
    rounded = near + 1
    return op.Log(rounded if near is x else x + 1) + (near - (rounded - 1)) / rounded


@lowering("Log1p", makes="Log Clip Add Add Add Sub Sub Div")
@on_floats
def log1p_by_log(op: Builder, node: Node, x: Tensor) -> Any:
    """`log(1 + x)`, with what that sum rounds away added."""
    return log_of_one_plus(op, x, op.Clip(x, min=-0.5, max=1))


@lowering(
    "Log",
    makes="Sqrt Exp Add Sub Mul Div",
    holds="the operand is 0, or within 1e-30 and 1e30",
    cost=24,
)
@on_floats
def log_by_iteration(op: Builder, node: Node, x: Tensor) -> Any:
    """A guess from eight square roots, and two steps of Halley's method."""
    require(x.dtype == np.float32, "its steps are counted for float32")
    root: Any = x
    for _ in range(_ROOTS):
        root = op.Sqrt(root)
    guess, tiny = (root - 1) / (root + 1) * 2 ** (_ROOTS + 1), float(np.finfo(np.float32).tiny)
    for _ in range(2):
        power = op.Exp(guess)
        guess = guess + (x - power) / (x + power + tiny) * 2
    return guess - tiny / root  # This is minus infinity at 0, and changes nothing elsewhere.
