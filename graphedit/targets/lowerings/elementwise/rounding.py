"""Floor, Ceil, Round and Mod."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.intervals import interval_of, largest
from graphedit.targets.lowerings.elementwise.numbers import on_floats, on_numbers
from graphedit.targets.lowerings.operands import dtype_of, setting
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor


def _epsilon(x: Tensor) -> float:
    return float(arrays.number_range(dtype_of(x)).eps)


def _is_above(op: Builder, a: Tensor, b: Any) -> Any:
    return op.Cast(op.Greater(a, b), to=a.dtype)


@lowering("Ceil", makes="Floor Neg Neg")
@on_floats
def ceil_as_floor(op: Builder, node: Node, x: Tensor) -> Any:
    """`-floor(-x)`"""
    return -op.Floor(-x)


@lowering("Floor", makes="Ceil! Neg Neg")
@on_floats
def floor_as_ceil(op: Builder, node: Node, x: Tensor) -> Any:
    """`-ceil(-x)`"""
    return -op.Ceil(-x)


@lowering("Floor", makes="Round! Greater Cast Sub")
@on_floats
def floor_by_round(op: Builder, node: Node, x: Tensor) -> Any:
    """`round(x) - (round(x) > x)`"""
    nearest = op.Round(x)
    return nearest - _is_above(op, nearest, x)


@lowering("Floor", makes="Clip Cast Cast Cast Greater Sub Sub Add")
@on_floats
def floor_by_cast(op: Builder, node: Node, x: Tensor) -> Any:
    """A Cast to integers and back, less 1 where that went up."""
    whole = 1 / _epsilon(x)  # Larger floats have no fraction.
    near = op.Clip(x, min=-whole, max=whole)
    cut = op.Cast(op.Cast(near, to=np.int64 if x.dtype == np.float64 else np.int32), to=x.dtype)
    return cut - _is_above(op, cut, near) + (x - near)


@lowering("Round", makes="Floor Floor Greater Cast Sub Sub Sub Mul Mul Add")
@on_floats
def round_by_floor(op: Builder, node: Node, x: Tensor) -> Any:
    """`floor(x)`, and 1 more past a half or at the half above an odd number."""
    below = op.Floor(x)
    half = below * 0.5
    # For an odd number this is below 0, by less than any fraction differs from a half.
    limit = (op.Floor(half) - half) * (_epsilon(x) / 4)
    return below + _is_above(op, x - below - 0.5, limit)


@lowering(
    "Mod",
    makes="Div Floor Floor Relu Relu Neg Sub Sub Mul Clip?",
    holds="`a / b` is below 8 million, or 1,000 in float16, and is not whole by rounding alone",
)
@on_floats
def fmod_by_floor(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a - trunc(a / b) * b`, for floats."""
    require(setting(node, "fmod"), "")
    quotient, most = a / b, largest(dtype_of(b))
    whole = op.Floor(op.Relu(quotient)) - op.Floor(op.Relu(-quotient))
    is_finite = b.is_constant and interval_of(b).is_tame
    return a - whole * (b if is_finite else op.Clip(b, min=-most, max=most))


@lowering("Mod", makes="Mod Sign? Mul Less Where Add")
@on_floats
def mod_by_fmod(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """The remainder with `fmod=1`, plus `b` where their signs differ, for floats."""
    require(not setting(node, "fmod"), "")
    rest = op.Mod(a, b, fmod=1)
    return op.Where(op.Less(rest * op.Sign(b), 0), rest + b, rest)


@lowering(
    "Mod", makes="Div Mul Sub Add? Cast?", holds="twice the divisor fits the type, or `fmod` is 1"
)
@on_numbers
def mod_by_division(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`a - a / b * b`, for integers. A second round gives the result the sign of `b`."""
    require(dtype_of(a).kind == "i", "")
    rest = a - a / b * b
    if setting(node, "fmod") or min(interval_of(a).low, interval_of(b).low) >= 0:
        return rest
    require(interval_of(b).peak <= largest(dtype_of(b)) / 2, "its divisor is too large to add")
    shifted = rest + b
    return shifted - shifted / b * b
