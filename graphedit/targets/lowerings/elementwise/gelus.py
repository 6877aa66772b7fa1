"""GELU in its forms, and Erf."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions.activations import gelu_formula
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.elementwise.numbers import (
    cast,
    on_floats,
    polynomial,
    require_no_double,
)
from graphedit.targets.lowerings.operands import dtype_of, optional_input, setting
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_EXACT = ("com.microsoft.Gelu", "com.microsoft.BiasGelu")
_FAST = "com.microsoft.FastGelu"
# Past this, erf is 1 in float32.
_ERF_END = 4.0
# The odd polynomial of degree 5 whose tanh has the least largest error, up to `_ERF_END`.
_ERF_IN_TANH = [1.1281433794864175, 0.10408118585910608, -0.001786474623041268]


def _form(node: Node) -> str:
    if node.domain:
        return "tanh" if node.op_type == "FastGelu" else "none"
    form: str = setting(node, "approximate")
    require(form in ("none", "tanh"), f"there is no approximate={form!r}")
    return form


def _biased(node: Node) -> Any:
    x, bias = node.inputs[0], optional_input(node, 1)
    return x if bias is None else x + bias


@lowering("Gelu", *_EXACT, makes="Erf Div Add Mul Mul")
def gelu_by_erf(op: Builder, node: Node) -> Any:
    """`x * (1 + erf(x / sqrt(2))) / 2`"""
    require(_form(node) == "none", "")
    return gelu_formula(op, _biased(node), "none")


@lowering("Gelu", _FAST, makes="Tanh Add Add Mul Mul Mul Mul Mul Mul")
def gelu_by_tanh(op: Builder, node: Node) -> Any:
    """`x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2`, for the tanh form."""
    require(_form(node) == "tanh", "")
    return gelu_formula(op, _biased(node), "tanh")


@lowering(*_EXACT, _FAST, makes="Gelu! Add?")
def contrib_gelu_as_gelu(op: Builder, node: Node) -> Any:
    """ONNX's own Gelu, after any bias."""
    return op.Gelu(_biased(node), approximate=_form(node))


@lowering("Gelu", makes="Gelu!", error="at most 4.8e-4", cost=30)
def gelu_in_other_form(op: Builder, node: Node) -> Any:
    """The tanh form for the exact one, or the reverse."""
    require_no_double(node.inputs[0], "Erf")
    return op.Gelu(node.inputs[0], approximate="tanh" if _form(node) == "none" else "none")


@lowering("GeGLU", makes="Gelu Mul Cast?")
@on_floats
def geglu_as_product(op: Builder, node: Node, gate: Tensor, x: Tensor) -> Any:
    """`gelu(a) * b`, in float32 for 16-bit floats."""
    dtype = dtype_of(x)
    wide = dtype if dtype.itemsize > 2 else np.dtype(np.float32)
    return cast(
        op, op.Gelu(cast(op, gate, wide), approximate=_form(node)) * cast(op, x, wide), dtype
    )


@lowering("Erf", makes="Gelu! Clip Abs Clip Mul Sub Mul Mul Div")
@on_floats
def erf_by_gelu(op: Builder, node: Node, x: Tensor) -> Any:
    """`2 * gelu(s) / s - 1`, where `s` is `sqrt(2) * x`, kept away from 0 and from infinity."""
    # Below this, erf is a straight line up to rounding.
    least = 2.0**-8 if dtype_of(x).itemsize > 2 else 2.0**-4
    near = op.Clip(x, min=-_ERF_END, max=_ERF_END)
    size = op.Clip(op.Abs(near), min=least, max=_ERF_END)
    argument = size * math.sqrt(2)
    return (op.Gelu(argument) * 2 - argument) / argument * (near / size)


@lowering("Erf", makes="Tanh Clip Mul Mul Mul Mul Add Add", error="at most 3.8e-5")
@on_floats
def erf_by_tanh(op: Builder, node: Node, x: Tensor) -> Any:
    """`tanh(a * x + b * x ** 3 + c * x ** 5)`"""
    near = op.Clip(x, min=-_ERF_END, max=_ERF_END)
    return op.Tanh(near * polynomial(near * near, _ERF_IN_TANH))


@lowering("Erf", makes="Tanh Mul Mul Mul Add", error="at most 2.9e-4", cost=10)
@on_floats
def erf_by_cubic_tanh(op: Builder, node: Node, x: Tensor) -> Any:
    """`tanh(a * x + b * x ** 3)`, which needs no Clip."""
    return op.Tanh(x * polynomial(x * x, [1.129675817292539, 0.09979271352519516]))
