"""The circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.elementwise.numbers import on_floats, polynomial
from graphedit.targets.lowerings.elementwise.powers import log_of_one_plus
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_LOG_OF_ONE_PLUS = "Log Add Add Sub Sub Div"
# A whole turn in two parts. The first is so short that its multiples are exact.
_TURN = 6.28125, 2 * math.pi - 6.28125
_HALVINGS = 3


@lowering("Cosh", makes="Exp Exp Neg Mul Mul Mul Add")
@on_floats
def cosh_by_exp(op: Builder, node: Node, x: Tensor) -> Any:
    """`(exp(x) + exp(-x)) / 2`, from halves so that it overflows no sooner."""
    half = x * 0.5
    up, down = op.Exp(half), op.Exp(-half)
    return up * (up * 0.5) + down * (down * 0.5)


@lowering("Sinh", makes="Tanh Cosh Mul")
@on_floats
def sinh_as_product(op: Builder, node: Node, x: Tensor) -> Any:
    """`tanh(x) * cosh(x)`, which keeps the digits of a small `x`."""
    return op.Tanh(x) * op.Cosh(x)


@lowering("Asinh", makes=f"Abs Max Min Sign Sqrt Log Mul Mul Mul Mul Reciprocal {_LOG_OF_ONE_PLUS}")
@on_floats
def asinh_by_log(op: Builder, node: Node, x: Tensor) -> Any:
    """`log(x + sqrt(x * x + 1))`, scaled so that no square overflows."""
    size = op.Abs(x)
    large, small = op.Max(size, 1), op.Min(size, 1)
    ratio = small * op.Reciprocal(large)
    square = ratio * ratio
    rest = small + square / (op.Sqrt(square + 1) + 1)
    return (op.Log(large) + log_of_one_plus(op, rest, rest)) * op.Sign(x)


@lowering("Acosh", makes="Log Sqrt Sqrt Add Add Add Mul Mul Mul")
@on_floats
def acosh_by_log(op: Builder, node: Node, x: Tensor) -> Any:
    """`2 * log(sqrt((x + 1) / 2) + sqrt((x - 1) / 2))`"""
    return op.Log(op.Sqrt((x + 1) * 0.5) + op.Sqrt((x + -1) * 0.5)) * 2


@lowering("Atanh", makes=f"Neg Clip Clip Sub Mul {_LOG_OF_ONE_PLUS} {_LOG_OF_ONE_PLUS}")
@on_floats
def atanh_by_log(op: Builder, node: Node, x: Tensor) -> Any:
    """`(log(1 + x) - log(1 - x)) / 2`"""
    up, down = (log_of_one_plus(op, t, op.Clip(t, min=-0.5, max=1)) for t in (x, -x))
    return (up - down) * 0.5


@lowering("Tan", makes="Sin Cos Div")
@on_floats
def tan_as_quotient(op: Builder, node: Node, x: Tensor) -> Any:
    """`sin(x) / cos(x)`"""
    return op.Sin(x) / op.Cos(x)


@lowering("Cos", makes="Sin Mul Mul Mul Add")
@on_floats
def cos_by_sin(op: Builder, node: Node, x: Tensor) -> Any:
    """`1 - 2 * sin(x / 2) ** 2`"""
    sine = op.Sin(x * 0.5)
    return sine * sine * -2 + 1


@lowering("Sin", makes="Cos Add", holds="the operand's own rounding is negligible beside 1")
@on_floats
def sin_as_cos(op: Builder, node: Node, x: Tensor) -> Any:
    """`cos(x - pi / 2)`"""
    return op.Cos(x + -math.pi / 2)


@lowering("Sin", makes="Floor Mul Add Sub", error="at most 4e-6 within ±100,000", cost=20)
@on_floats
def sin_by_series(op: Builder, node: Node, x: Tensor) -> Any:
    """Nine terms of its series, once whole turns are taken off."""
    require(x.dtype == np.float32, "its terms are counted for float32")
    turns = op.Floor(x * (0.5 / math.pi) + 0.5)
    angle = x - turns * _TURN[0] - turns * _TURN[1]
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)]
    return angle * polynomial(angle * angle, terms)


@lowering("Asin", makes="Atan Sqrt Div Mul Sub Add")
@on_floats
def asin_by_atan(op: Builder, node: Node, x: Tensor) -> Any:
    """`atan(x / sqrt(1 - x * x))`"""
    return op.Atan(x / op.Sqrt((1 - x) * (x + 1)))


@lowering("Acos", makes="Atan Sqrt Div Mul Sub Add")
@on_floats
def acos_by_atan(op: Builder, node: Node, x: Tensor) -> Any:
    """`2 * atan(sqrt((1 - x) / (1 + x)))`"""
    return op.Atan(op.Sqrt((1 - x) / (x + 1))) * 2


@lowering("Acos", makes="Asin Sub")
@on_floats
def acos_as_asin(op: Builder, node: Node, x: Tensor) -> Any:
    """`pi / 2 - asin(x)`"""
    return math.pi / 2 - op.Asin(x)


@lowering("Asin", makes="Acos Sub")
@on_floats
def asin_as_acos(op: Builder, node: Node, x: Tensor) -> Any:
    """`pi / 2 - acos(x)`"""
    return math.pi / 2 - op.Acos(x)


def _halved(op: Builder, tangent: Any) -> Any:
    """The tangent of half the angle."""
    return tangent / (op.Sqrt(tangent * tangent + 1) + 1)


def _finite(op: Builder, tangent: Tensor) -> Any:
    """So that its square does not overflow."""
    require(tangent.dtype == np.float32, "its bounds are float32's")
    return op.Clip(tangent, min=-1e9, max=1e9)


@lowering("Atan", makes="Asin Clip Sqrt Sqrt Div Div Mul Mul Mul Add Add Add")
@on_floats
def atan_by_asin(op: Builder, node: Node, x: Tensor) -> Any:
    """`2 * asin(t / sqrt(1 + t * t))`, where `t` is the tangent of half the angle."""
    tangent = _halved(op, _finite(op, x))
    return op.Asin(tangent / op.Sqrt(tangent * tangent + 1)) * 2


@lowering("Atan", makes="Clip Sqrt Div Mul Add", error="at most 1e-6", cost=20)
@on_floats
def atan_by_series(op: Builder, node: Node, x: Tensor) -> Any:
    """Five terms of its series, for an eighth of the angle."""
    tangent = _finite(op, x)
    for _ in range(_HALVINGS):
        tangent = _halved(op, tangent)
    terms = [(-1) ** n * 2**_HALVINGS / (2 * n + 1) for n in range(5)]
    return tangent * polynomial(tangent * tangent, terms)
