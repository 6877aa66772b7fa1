"""Signs, sums and quotients."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.numbers import (
    on_floats,
    on_numbers,
    require_no_double,
)
from graphedit.targets.lowerings.operands import dtype_of, value_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor


@lowering("Neg", makes="Mul Cast?")
@on_numbers
def neg_as_product(op: Builder, node: Node, x: Tensor) -> Any:
    """`x * -1`"""
    return x * -1


@lowering("Neg", makes="Sub Cast?")
@on_numbers
def neg_as_difference(op: Builder, node: Node, x: Tensor) -> Any:
    """`0 - x`"""
    return 0 - x


@lowering("Abs", makes="Max Neg Cast?", cost=2)
@on_numbers
def abs_as_max(op: Builder, node: Node, x: Tensor) -> Any:
    """`max(x, -x)`"""
    return op.Max(x, -x)


@lowering("Abs", makes="Relu Relu Neg Add", cost=1)
@on_floats
def abs_as_relus(op: Builder, node: Node, x: Tensor) -> Any:
    """`relu(x) + relu(-x)`"""
    return op.Relu(x) + op.Relu(-x)


@lowering("Abs", makes="LeakyRelu!", cost=4)
@on_floats
def abs_as_leaky_relu(op: Builder, node: Node, x: Tensor) -> Any:
    """LeakyRelu with a slope of -1."""
    require_no_double(x, "LeakyRelu")
    return op.LeakyRelu(x, alpha=-1.0)


@lowering("Sign", makes="Where Where Greater Less")
@on_floats
def sign_as_choice(op: Builder, node: Node, x: Tensor) -> Any:
    """`where(x > 0, 1, where(x < 0, -1, x))`"""
    return op.Where(op.Greater(x, 0), 1, op.Where(op.Less(x, 0), -1, x))


@lowering("Sign", makes="Greater Less Cast Cast Sub", holds="the operand is not NaN")
@on_floats
def sign_as_flags(op: Builder, node: Node, x: Tensor) -> Any:
    """`(x > 0) - (x < 0)`"""
    return op.Cast(op.Greater(x, 0), to=x.dtype) - op.Cast(op.Less(x, 0), to=x.dtype)


# It comes last, since its factors overflow on a chip that computes float32 as float16.
@lowering("Sign", makes="Clip Mul? Cast?", cost=130)
@on_numbers
def sign_as_clip(op: Builder, node: Node, x: Tensor) -> Any:
    """`clip(x, -1, 1)`, with floats scaled until the smallest is 1."""
    if arrays.is_float(dtype := dtype_of(x)):
        root = 2.0 ** np.ceil(-np.log2(float(arrays.number_range(dtype).smallest_subnormal)) / 2)
        x = x * float(root) * float(root)
    return op.Clip(x, min=-1, max=1)


@lowering("Sub", makes="Add Neg? Cast?", cost=1)
@on_numbers
def sub_as_sum(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a + -b`"""
    return a + -b


@lowering("Add", makes="Sub Neg? Cast?", cost=1)
@on_numbers
def add_as_difference(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a - -b`"""
    return b - -a if a.is_constant else a - -b


@lowering("Add", makes="Sum!")
@on_floats
def add_as_sum(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """Sum"""
    require(node.graph.opset >= 8, "Sum broadcasts only from opset 8")
    return op.Sum(a, b)


@lowering("Sum", makes="Add")
def sum_as_additions(op: Builder, node: Node) -> Any:
    """`a + b + ...`"""
    return reduce(op.Add, node.inputs)


@lowering("Mean", makes="Add Mul")
@on_floats
def mean_as_additions(op: Builder, node: Node, *terms: Tensor) -> Any:
    """`a / n + b / n + ...`, which cannot overflow."""
    return reduce(op.Add, [term * (1 / len(terms)) for term in terms])


def _inverse_of_constant(tensor: Tensor) -> Any:
    value, info = value_of(tensor), arrays.number_range(dtype_of(tensor))
    sizes, least = np.abs(value.astype(np.float64)), float(info.smallest_normal)
    is_safe = (sizes == 0) | ~np.isfinite(sizes) | ((sizes >= least) & (sizes <= 1 / least))
    require(is_safe.all(), f"the inverse of {tensor.name!r} does not fit {tensor.dtype}")
    with np.errstate(divide="ignore"):
        return np.asarray(1 / value, value.dtype)


# The cost keeps a plan from counting on it for any divisor.
@lowering("Div", makes="Mul", cost=10)
@on_floats
def div_as_product(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a * (1 / b)`, for a constant `b`."""
    return a * _inverse_of_constant(b)


@lowering("Mul", makes="Div", cost=10)
@on_floats
def mul_as_quotient(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a / (1 / b)`, for a constant `b`."""
    a, b = (b, a) if a.is_constant else (a, b)
    return a / _inverse_of_constant(b)


@lowering("Div", makes="Mul Reciprocal", holds="the divisor's inverse does not overflow")
@on_floats
def div_by_reciprocal(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a * reciprocal(b)`"""
    require(not b.is_constant, f"the inverse of {b.name!r} does not fit {b.dtype}")
    return a * op.Reciprocal(b)


@lowering("Reciprocal", makes="Div")
@on_floats
def reciprocal_as_quotient(op: Builder, node: Node, x: Tensor) -> Any:
    """`1 / x`"""
    return 1 / x


@lowering("Reciprocal", makes="Pow!")
@on_floats
def reciprocal_as_power(op: Builder, node: Node, x: Tensor) -> Any:
    """`x ** -1`"""
    return x ** np.array(-1, x.dtype)


@lowering("Reciprocal", makes="Sign Sign Add Exp Neg Log Abs Mul", cost=20)
@on_floats
def reciprocal_by_logarithm(op: Builder, node: Node, x: Tensor) -> Any:
    """`sign(x) * exp(-log(abs(x)))`, where 0 counts as positive."""
    return op.Sign(op.Sign(x) + 0.5) * op.Exp(-op.Log(op.Abs(x)))


@lowering("BitwiseNot", makes="Sub Cast?")
@on_numbers
def bitwise_not_as_difference(op: Builder, node: Node, x: Tensor) -> Any:
    """`-1 - x`"""
    return -1 - x


@on_numbers
def on_wider_integers(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """The same on int32 or int64, for narrow and unsigned integers."""
    require(a is not node.inputs[0], "")
    return op(node.op_type, a, b)


# One for each, since a plan must not count on one of these for another.
WIDENINGS = [
    lowering(name, makes=f"{name} Cast Cast Cast", cost=100)(on_wider_integers)
    for name in ("Add", "Sub", "Mul", "Div")
]


def constant_operand_last(op: Builder, node: Node) -> Any:
    """The same with its operands swapped, so that a constant comes second."""
    a, b = node.inputs
    require(a.is_constant and not b.is_constant, "")
    return op(node.op_type, b, a)


SWAPS = [lowering(name, makes=f"{name}!")(constant_operand_last) for name in ("Add", "Mul")]
