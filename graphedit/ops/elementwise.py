"""Operators that compute each element of the result from the inputs' elements at that place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from graphedit.ops import axes
from graphedit.ops.call import Call, UnknownError, same_shape
from graphedit.ops.facts import FLOATS, Sizes, Values
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.symbolic import Expr, Size, at_most, exact_quotient, maximum, minimum, product_of

# Computes one element from numbers and expressions, or gives None.
Element = Callable[..., Any]


def unary(kind: Kind, element: Element | None = None, **more: Any) -> Operator:
    """The result has the first input's shape. Any further inputs are single numbers."""
    values = element and (lambda call: tuple(_each(element, value) for value in call.values()))
    entry = Operator(kind, Trait.ELEMENTWISE, same_shape, values=values, axes=axes.unchanged)
    return replace(entry, **more)


def piecewise(
    kind: Kind = Kind.ACTIVATION, element: Element | None = None, **more: Any
) -> Operator:
    """As `unary`, for one with steps, corners or a flat end."""
    return unary(kind, element, **more).with_traits(Trait.PIECEWISE)


def broadcasting(
    element: Element | None = None, traits: Trait = Trait.NONE, **more: Any
) -> Operator:
    """The inputs broadcast against each other."""
    traits |= Trait.ELEMENTWISE | Trait.BROADCASTS
    values = element and (lambda call: _broadcast_values(element, call))
    entry = Operator(Kind.ARITHMETIC, traits, broadcast_shape, values=values, axes=axes.aligned)
    return replace(entry, **more)


def broadcast_shape(call: Call) -> Sizes:
    return call.broadcast([call.shape(index) for index in call.present()])


def _operands(call: Call) -> list[tuple[Any, ...]]:
    """The inputs' elements, for each element of the result."""
    if all(call.fact(index).values is None for index in call.present()):
        raise UnknownError
    arrays = np.broadcast_arrays(*map(call.array, call.present()))
    return list(zip(*(array.flat for array in arrays), strict=True))


def _broadcast_values(element: Element, call: Call) -> Values:
    return tuple(_each(element, *operands) for operands in _operands(call))


def _each(element: Element, *operands: Any) -> Any:
    """In a tensor of floats, an expression is a whole number, and mixes with whole ones alone."""
    if None in operands:
        return None
    if _has_expression(operands):
        if any(isinstance(operand, float) and not operand.is_integer() for operand in operands):
            return None
        operands = tuple(int(o) if isinstance(o, float) else o for o in operands)
    return element(*operands)


def _has_expression(operands: tuple[Any, ...]) -> bool:
    return any(isinstance(operand, Expr) for operand in operands)


def _quotients(call: Call) -> Values:
    return _broadcast_values(_ratio if call.fact().elem in FLOATS else _truncated, call)


def _ratio(a: Any, b: Any) -> Any:
    return exact_quotient(a, b) if _has_expression((a, b)) else a / b


def _truncated(a: Size, b: Size) -> Size | None:
    """ONNX rounds a quotient of integers toward zero, and Python rounds down."""
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if not at_most(0, b):
        return _truncated(-a, -b) if at_most(b, 0) else None
    return maximum(a, 0) // b - maximum(-a, 0) // b


def _remainders(call: Call) -> Values:
    def toward_zero(a: Size, b: Size) -> Size | None:
        quotient = _truncated(a, b)
        return None if quotient is None else a - quotient * b

    if call.fact().elem in FLOATS:
        raise UnknownError
    return _broadcast_values(toward_zero if call.attrs.get("fmod") else operator.mod, call)


def _powers(call: Call) -> Values:
    def power(base: Any, exponent: Any) -> Any:
        """Runtimes go through floats, so only a small whole result is certain."""
        if _has_expression((base, exponent)):
            return product_of([base] * exponent) if exponent in (1, 2) else None
        if exponent == 0.5 and call.fact().elem in FLOATS:
            root = math.sqrt(base)
            return root if root.is_integer() and base <= 2**24 else None
        is_whole = base == int(base) and exponent in range(25)
        return base**exponent if is_whole and abs(base**exponent) <= 2**24 else None

    return _broadcast_values(power, call)


def _least(*operands: Any) -> Any:
    return minimum(*operands) if _has_expression(operands) else min(operands)


def _greatest(*operands: Any) -> Any:
    return maximum(*operands) if _has_expression(operands) else max(operands)


def _is_less(a: Any, b: Any) -> bool | None:
    if not _has_expression((a, b)):
        return bool(a < b)
    return True if at_most(a + 1, b) else False if at_most(b, a) else None


def _is_at_most(a: Any, b: Any) -> bool | None:
    is_greater = _is_less(b, a)
    return None if is_greater is None else not is_greater


def _is_equal(a: Any, b: Any) -> bool | None:
    return True if a == b else False if _is_less(a, b) or _is_less(b, a) else None


def _chosen(call: Call) -> Values:
    return tuple(a if c == 1 or a == b else b if c == 0 else None for c, a, b in _operands(call))


def _rounded(rounding: Callable[[float], int]) -> Element:
    return lambda value: value if isinstance(value, Expr) else rounding(value)


def _clipped(call: Call) -> Values:
    low, high = call.setting("min", 1), call.setting("max", 2)
    values = [_each(_greatest, value, *low or ()) for value in call.values()]
    return tuple(_each(_least, value, *high or ()) for value in values)


def _cast_values(call: Call, to: int) -> Values:
    if to == TensorProto.BOOL:
        zeros = (_each(_is_equal, value, 0) for value in call.values())
        return tuple(None if is_zero is None else not is_zero for is_zero in zeros)
    return call.values()


def _sum_extent(call: Call) -> tuple[Size, Size]:
    (a, b), (c, d) = call.extent(0), call.extent(1)
    return a + c, b + d


def _difference_extent(call: Call) -> tuple[Size, Size]:
    (a, b), (c, d) = call.extent(0), call.extent(1)
    return a - d, b - c


def _product_extent(call: Call) -> tuple[Size, Size]:
    (a, b), (c, d) = call.extent(0), call.extent(1)
    if not at_most(0, a) or not at_most(0, c):
        raise UnknownError
    return a * c, b * d


def _fitted_axes(call: Call) -> axes.Axes:
    if "axis" in call.attrs:
        raise UnknownError
    return axes.aligned(call)


_ACTIVATION, _ARITHMETIC, _COMMUTES = Kind.ACTIVATION, Kind.ARITHMETIC, Trait.COMMUTATIVE
_STEPS = Trait.PIECEWISE

register(
    "Celu Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Sigmoid Softplus Softsign "
    "Swish Tanh ThresholdedRelu",
    piecewise(),
)
register(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cos Cosh Log Log1p Reciprocal Sin Sinh Tan",
    unary(_ARITHMETIC),
)
register("Exp Expm1 IsInf IsNaN Sign", piecewise(_ARITHMETIC))
register("RegexFullMatch", unary(Kind.OTHER))
register("Relu", piecewise(_ACTIVATION, lambda a: _greatest(a, 0)))
register("Clip", piecewise(_ACTIVATION, values=_clipped))
register("Abs", piecewise(_ARITHMETIC, lambda a: _greatest(a, -a)))
register("Neg", unary(_ARITHMETIC, operator.neg))
register("Not", unary(_ARITHMETIC, operator.not_))
register("Floor", piecewise(_ARITHMETIC, _rounded(math.floor)))
register("Ceil", piecewise(_ARITHMETIC, _rounded(math.ceil)))
register("Round", piecewise(_ARITHMETIC, _rounded(round)))
register("Sqrt", unary(_ARITHMETIC, lambda a: None if isinstance(a, Expr) else math.sqrt(a)))

register(
    "Identity",
    unary(Kind.OTHER, values=Call.values, traits=Trait.ELEMENTWISE | Trait.MOVES_DATA),
)
register("Dropout", unary(Kind.OTHER, random_input=2))
register(
    "Cast",
    piecewise(
        Kind.CONVERSION,
        elems=lambda call: call.attrs["to"],
        values=lambda call: _cast_values(call, call.attrs["to"]),
        extent=Call.extent,
    ),
    since=6,
)
register("Cast", Operator(Kind.CONVERSION, Trait.ELEMENTWISE | _STEPS))  # `to` was a name.
register(
    "CastLike",
    piecewise(
        Kind.CONVERSION,
        values=lambda call: _cast_values(call, call.fact(1).elem),
        extent=Call.extent,
    ),
)
register("BitCast", unary(Kind.CONVERSION, elems=lambda call: call.attrs["to"]))

# Before opset 7, the second input was fitted to the first by attributes.
_FITTED = Operator(_ARITHMETIC, shape=same_shape, axes=_fitted_axes)
register("Add Div Mul Pow Sub Xor", _FITTED)
register("And Equal Greater Less Or", _FITTED.with_traits(_STEPS))
register("PRelu", Operator(_ACTIVATION, _STEPS, same_shape))

register("Add", broadcasting(operator.add, _COMMUTES, extent=_sum_extent), since=7)
register("Sub", broadcasting(operator.sub, extent=_difference_extent), since=7)
register("Mul", broadcasting(operator.mul, _COMMUTES, extent=_product_extent), since=7)
register("Div", broadcasting(traits=Trait.DIVIDES, values=_quotients), since=7)
register("Mod", broadcasting(traits=Trait.DIVIDES | _STEPS, values=_remainders))
register("Pow", broadcasting(values=_powers), since=7)
register("Min", broadcasting(_least, _COMMUTES | _STEPS))
register("Max", broadcasting(_greatest, _COMMUTES | _STEPS))
register("Mean Sum BitwiseAnd BitwiseOr BitwiseXor", broadcasting(traits=_COMMUTES))
register("BitShift", broadcasting())
register("StringConcat", broadcasting(kind=Kind.OTHER))
register("PRelu", broadcasting(traits=_STEPS, kind=_ACTIVATION), since=7)
register("GeGLU SwiGLU", broadcasting(traits=_STEPS, kind=_ACTIVATION))

register("And", broadcasting(operator.and_, _COMMUTES | _STEPS), since=7)
register("Or", broadcasting(operator.or_, _COMMUTES | _STEPS), since=7)
register("Xor", broadcasting(operator.xor, _COMMUTES), since=7)
register("Equal", broadcasting(_is_equal, _COMMUTES | _STEPS), since=7)
register("Less", broadcasting(_is_less, _STEPS), since=7)
register("Greater", broadcasting(lambda a, b: _is_less(b, a), _STEPS), since=7)
register("LessOrEqual", broadcasting(_is_at_most, _STEPS))
register("GreaterOrEqual", broadcasting(lambda a, b: _is_at_most(b, a), _STEPS))
register("Where", broadcasting(traits=_STEPS, values=_chosen))
