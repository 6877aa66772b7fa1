"""GELU and HardSwish, as one operator or as many."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from graphedit.passes.common import FIRST_CAST_LIKE, require_narrow_float, require_opset
from graphedit.rewrite.rules import require, rule
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Builder, Graph, Match, Tensor


_ROOT_2, _TANH_SCALE, _CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715


def _gated(x: Any, sigmoid: Any) -> Any:
    return x * (sigmoid + 1) * 0.5


def _tanh_argument(x: Any) -> Any:
    return (x + x**3 * _CUBIC) * _TANH_SCALE | x * (1 + x**2 * _CUBIC) * _TANH_SCALE


@rule(lambda op, x: _gated(x, op.Erf(x / _ROOT_2)), algebraic=True)
def erf_gelu(op: Builder, x: Tensor, match: Match) -> Any:
    require_narrow_float(x, match)
    return op.Gelu(x)


@rule(lambda op, x: _gated(x, op.Tanh(_tanh_argument(x))), algebraic=True)
def tanh_gelu(op: Builder, x: Tensor, match: Match) -> Any:
    require_narrow_float(x, match)
    return op.Gelu(x, approximate="tanh")


def fuse_gelu(graph: Graph) -> Graph:
    """Replace the Erf and the Tanh form of GELU by a Gelu node. Needs opset 20."""
    require_opset(graph, "Gelu", 20)
    return graph.rewrite(erf_gelu, tanh_gelu)


def _require_floats(match: Match) -> None:
    require(not units.is_spared(match.root), "it is a quantized unit")


def gelu_formula(op: Builder, x: Tensor, form: str) -> Any:
    # `x` is halved first: the product could overflow in float16, and OpenCV crashes on half a gate.
    if form == "tanh":
        return (x * 0.5) * (op.Tanh((x + x * x * x * _CUBIC) * _TANH_SCALE) + 1)
    return (x * 0.5) * (op.Erf(x / _ROOT_2) + 1)


@rule(lambda op, x, *, form: op.Gelu(x, approximate=form))
def spelled_out_gelu(op: Builder, x: Tensor, form: str, match: Match) -> Any:
    _require_floats(match)
    return gelu_formula(op, x, form)


def decompose_gelu(graph: Graph) -> Graph:
    """Replace each Gelu node by Erf or Tanh and arithmetic."""
    return graph.rewrite(spelled_out_gelu)


@rule(
    lambda op, x: x * op.Clip(x + 3, 0, 6) / 6,
    lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    algebraic=True,
)
def hard_swish(op: Builder, x: Tensor, match: Match) -> Any:
    require_narrow_float(x, match)
    return op.HardSwish(x)


def fuse_hard_swish(graph: Graph) -> Graph:
    """Replace `x * Clip(x + 3, 0, 6) / 6` and its variants by a HardSwish node. Needs opset 14."""
    require_opset(graph, "HardSwish", 14)
    return graph.rewrite(hard_swish)


@rule(lambda op, x: op.HardSwish(x))
def spelled_out_hard_swish(op: Builder, x: Tensor, match: Match) -> Any:
    _require_floats(match)
    require(x.dtype is not None or x.graph.opset >= FIRST_CAST_LIKE, "its type is unknown")
    return x * (op.Clip(x + 3, 0, 6) / 6)  # `x * 6` can overflow in float16.


def decompose_hard_swish(graph: Graph) -> Graph:
    """Replace each HardSwish node by Add, Clip, Div and Mul."""
    return graph.rewrite(spelled_out_hard_swish)
