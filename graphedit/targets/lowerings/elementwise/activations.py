"""Activations. Relu is with the extremes, and Erf with the GELUs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.elementwise.intervals import interval_of, largest
from graphedit.targets.lowerings.elementwise.numbers import (
    on_floats,
    on_numbers,
    polynomial,
    require_no_double,
    scaled,
    single_number,
)
from graphedit.targets.lowerings.elementwise.powers import log_of_one_plus
from graphedit.targets.lowerings.operands import dtype_of, setting
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor


@lowering("Sigmoid", makes="Tanh Mul Mul Add")
@on_floats
def sigmoid_as_tanh(op: Builder, node: Node, x: Tensor) -> Any:
    """`tanh(x / 2) / 2 + 1 / 2`"""
    return op.Tanh(x * 0.5) * 0.5 + 0.5


# It comes first where it can, since it keeps the digits of a result near 0.
@lowering("Sigmoid", makes="Exp Neg Add Reciprocal", cost=-1.5)
@on_floats
def sigmoid_by_exp(op: Builder, node: Node, x: Tensor) -> Any:
    """`1 / (1 + exp(-x))`"""
    return op.Reciprocal(op.Exp(-x) + 1)


@lowering("Sigmoid", makes="HardSigmoid", error="at most 0.057")
@on_floats
def sigmoid_as_hard_sigmoid(op: Builder, node: Node, x: Tensor) -> Any:
    """The nearest HardSigmoid."""
    require_no_double(x, "HardSigmoid")
    return op.HardSigmoid(x, alpha=0.177, beta=0.5)


@lowering("Tanh", makes="Sigmoid Mul Mul Add")
@on_floats
def tanh_as_sigmoid(op: Builder, node: Node, x: Tensor) -> Any:
    """`2 * sigmoid(2 * x) - 1`"""
    return op.Sigmoid(x * 2) * 2 + -1


@lowering("HardSigmoid", makes="Mul Add Clip")
@on_floats
def hard_sigmoid_as_clip(op: Builder, node: Node, x: Tensor) -> Any:
    """`clip(alpha * x + beta, 0, 1)`"""
    return op.Clip(x * setting(node, "alpha") + setting(node, "beta"), min=0, max=1)


@lowering("HardSwish", makes="HardSigmoid Mul")
@on_floats
def hard_swish_as_product(op: Builder, node: Node, x: Tensor) -> Any:
    """`x * hard_sigmoid(x)`"""
    return x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@lowering("Swish", "SwiGLU", "com.microsoft.QuickGelu", makes="Sigmoid Mul Mul?")
@on_floats
def swish_as_product(op: Builder, node: Node, x: Tensor, *gated: Tensor) -> Any:
    """`x * sigmoid(alpha * x)`, which SwiGLU multiplies by its second input."""
    alpha = node.attrs.get("alpha", 1.702 if node.domain else 1)
    return math.prod(gated, start=x * op.Sigmoid(scaled(x, alpha)))


@lowering("LeakyRelu", makes="PRelu!")
@on_floats
def leaky_relu_as_prelu(op: Builder, node: Node, x: Tensor) -> Any:
    """PRelu with one slope."""
    return op.PRelu(x, setting(node, "alpha"))


@lowering("LeakyRelu", makes="Relu Mul? Neg? Relu? Add?", cost=2)
@on_floats
def leaky_relu_as_relus(op: Builder, node: Node, x: Tensor) -> Any:
    """`relu(x) - alpha * relu(-x)`"""
    alpha = setting(node, "alpha")
    return op.Relu(x) + op.Relu(-x) * -alpha if alpha else op.Relu(x)


@lowering("LeakyRelu", makes="Max! Mul", cost=1)
@on_floats
def leaky_relu_as_max(op: Builder, node: Node, x: Tensor) -> Any:
    """`max(x, alpha * x)`, for an `alpha` below 1."""
    require(0 != setting(node, "alpha") < 1, "")
    return op.Max(x, x * setting(node, "alpha"))


@lowering("PRelu", makes="LeakyRelu!", cost=1)
@on_floats
def prelu_as_leaky_relu(op: Builder, node: Node, x: Tensor, slope: Tensor) -> Any:
    """LeakyRelu, where all slopes are one constant."""
    require_no_double(x, "LeakyRelu")
    if (alpha := single_number(node, slope, x)) is None:
        raise DeclinedError("")
    return op.LeakyRelu(x, alpha=float(alpha))


@lowering("PRelu", makes="Max Min Mul Add Cast?")
@on_numbers
def prelu_as_extremes(op: Builder, node: Node, x: Tensor, slope: Tensor) -> Any:
    """`max(x, 0) + slope * min(x, 0)`"""
    require(node.graph.opset >= 8, "Max broadcasts only from opset 8")
    return op.Max(x, 0) + slope * op.Min(x, 0)


@lowering("PRelu", makes="Relu Relu Neg Mul Sub")
@on_floats
def prelu_as_relus(op: Builder, node: Node, x: Tensor, slope: Tensor) -> Any:
    """`relu(x) - slope * relu(-x)`"""
    return op.Relu(x) - slope * op.Relu(-x)


@lowering("Elu", "Celu", makes="Relu Relu Neg Exp Mul Add Add Mul?")
@on_floats
def elu_by_exp(op: Builder, node: Node, x: Tensor) -> Any:
    """`relu(x) + alpha * (exp(min(x, 0)) - 1)`. Celu divides the exponent by `alpha`."""
    alpha = setting(node, "alpha")
    require(alpha or node.op_type == "Elu", "its alpha is 0")
    exponent = op.Relu(-x) * (-1 / alpha if node.op_type == "Celu" else -1)
    return op.Relu(x) + scaled(op.Exp(exponent) + -1, alpha)


@lowering("Celu", makes="Elu!")
@on_floats
def celu_as_elu(op: Builder, node: Node, x: Tensor) -> Any:
    """Elu, where `alpha` is 1."""
    require_no_double(x, "Elu")
    require(setting(node, "alpha") == 1, "")
    return op.Elu(x)


@lowering("Selu", makes="Elu Mul")
@on_floats
def selu_as_elu(op: Builder, node: Node, x: Tensor) -> Any:
    """`gamma * elu(x)`"""
    return op.Elu(x, alpha=setting(node, "alpha")) * setting(node, "gamma")


@lowering("Elu", makes="Selu!")
@on_floats
def elu_as_selu(op: Builder, node: Node, x: Tensor) -> Any:
    """Selu with a `gamma` of 1."""
    return op.Selu(x, alpha=setting(node, "alpha"), gamma=1.0)


@lowering("Softplus", makes="Relu Abs Neg Exp Log Add Add Add Sub Sub Div")
@on_floats
def softplus_by_log(op: Builder, node: Node, x: Tensor) -> Any:
    """`relu(x) + log(1 + exp(-abs(x)))`"""
    small = op.Exp(-op.Abs(x))
    return op.Relu(x) + log_of_one_plus(op, small, small)


@lowering("Softplus", makes="Relu Abs Neg Exp Div Add Mul", cost=16)
@on_floats
def softplus_by_series(op: Builder, node: Node, x: Tensor) -> Any:
    """The same, with the logarithm as a series that is summed until rounding ends it."""
    small = op.Exp(-op.Abs(x))
    ratio = small / (small + 2)
    terms = {2: 3, 4: 7, 8: 16}[dtype_of(x).itemsize]  # Each is a ninth of the last, or less.
    series = polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])
    return op.Relu(x) + ratio * series


@lowering("Mish", makes="Softplus Tanh Mul")
@on_floats
def mish_as_product(op: Builder, node: Node, x: Tensor) -> Any:
    """`x * tanh(softplus(x))`"""
    return x * op.Tanh(op.Softplus(x))


@lowering("Mish", makes="Min Exp Add Add Mul Mul Div")
@on_floats
def mish_by_exp(op: Builder, node: Node, x: Tensor) -> Any:
    """`x * n / (n + 2)`, where `n` is `exp(x) * (exp(x) + 2)`."""
    grown = op.Exp(op.Min(x, min(20, math.log(largest(dtype_of(x))) // 2)))
    square = grown * (grown + 2)
    return x * (square / (square + 2))


@lowering("Softsign", makes="Abs Add Div")
@on_floats
def softsign_as_quotient(op: Builder, node: Node, x: Tensor) -> Any:
    """`x / (1 + abs(x))`"""
    return x / (op.Abs(x) + 1)


@lowering("ThresholdedRelu", makes="Greater Where")
@on_floats
def threshold_as_choice(op: Builder, node: Node, x: Tensor) -> Any:
    """`where(x > alpha, x, 0)`"""
    return op.Where(op.Greater(x, setting(node, "alpha")), x, 0)


@lowering("Shrink", makes="Greater Less Where Where Add Add")
@on_floats
def shrink_as_choice(op: Builder, node: Node, x: Tensor) -> Any:
    """`where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))`"""
    limit, bias = setting(node, "lambd"), setting(node, "bias")
    return op.Where(op.Less(x, -limit), x + bias, op.Where(op.Greater(x, limit), x + -bias, 0))


@lowering(
    "ThresholdedRelu", "Shrink", makes="Sign Relu Sub Mul Add?", holds="the operand is finite"
)
@on_floats
def threshold_by_sign(op: Builder, node: Node, x: Tensor) -> Any:
    """Products with `relu(sign(x - threshold))`, without booleans."""
    require(interval_of(x).is_tame, f"{x.name!r} may hold infinities or NaN")
    if node.op_type == "ThresholdedRelu":
        return x * op.Relu(op.Sign(x - setting(node, "alpha")))
    limit, bias = setting(node, "lambd"), setting(node, "bias")
    require(limit >= 0, "its lambd is negative")
    return (x - bias) * op.Relu(op.Sign(x - limit)) + (x + bias) * op.Relu(op.Sign(-limit - x))
