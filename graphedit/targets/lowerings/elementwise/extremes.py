"""Max, Min, Clip and Relu, each through the others."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.intervals import interval_of
from graphedit.targets.lowerings.elementwise.numbers import (
    on_floats,
    on_numbers,
    require_no_double,
    single_number,
)
from graphedit.targets.lowerings.operands import dtype_of, rank_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# Before it, Max, Min and Clip take floats alone.
_FIRST_ON_INTEGERS = 12
# A result near 0 takes on the rounding error of a bound that is subtracted and added again.
_SMALL_BOUND = 8


def _pair(node: Node, operands: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    """A constant comes second."""
    require(len(operands) == 2, "")
    return (operands[1], operands[0]) if node.inputs[0].is_constant else (operands[0], operands[1])


def _bound(node: Node) -> Any:
    """The number with which a Max or Min compares the first of its `_pair`."""
    x, other = _pair(node, tuple(node.inputs))
    if (bound := single_number(node, other, x)) is None:
        raise DeclinedError("neither operand is a single constant")
    return bound


def _require_ordered(x: Tensor, op_type: str) -> None:
    is_taken = arrays.is_float(x.dtype) or x.graph.opset >= _FIRST_ON_INTEGERS
    require(is_taken, f"{op_type} takes integers only from opset {_FIRST_ON_INTEGERS}")


@lowering("Max", "Min", makes="Relu Neg? Neg?", cost=1)
@on_floats
def zero_bound_as_relu(op: Builder, node: Node, *operands: Tensor) -> Any:
    """`relu(x)` or `-relu(-x)`, where the other operand is 0."""
    require(_bound(node) == 0, "")
    x, _ = _pair(node, operands)
    return op.Relu(x) if node.op_type == "Max" else -op.Relu(-x)


@lowering("Max", "Min", makes="Clip! Cast?", cost=2)
@on_numbers
def bound_as_clip(op: Builder, node: Node, *operands: Tensor) -> Any:
    """Clip, where one operand is a single constant. An infinity may become the largest float."""
    bound, (x, _) = _bound(node), _pair(node, operands)
    _require_ordered(x, "Clip")
    require(node.graph.opset >= _FIRST_ON_INTEGERS or x.dtype != np.float64, "Clip is float32's")
    # Clip's other bound is the largest finite number, unless it is given.
    ends = {"min": -math.inf, "max": math.inf} if interval_of(x).expects_infinity else {}
    return op.Clip(x, **{**ends, "min" if node.op_type == "Max" else "max": bound})


def _mirrored(op: Builder, op_type: str, operands: tuple[Tensor, ...]) -> Any:
    def mirror(x: Tensor) -> Any:
        return -x if arrays.is_float(x.dtype) else -1 - x  # The lowest integer has no negative.

    return mirror(op(op_type, *map(mirror, operands)))


@lowering("Max", makes="Min! Neg? Neg? Sub? Cast?", cost=2)
@on_numbers
def max_as_min(op: Builder, node: Node, *operands: Tensor) -> Any:
    """`-min(-a, -b)`"""
    return _mirrored(op, "Min", operands)


@lowering("Min", makes="Max! Neg? Neg? Sub? Cast?", cost=2)
@on_numbers
def min_as_max(op: Builder, node: Node, *operands: Tensor) -> Any:
    """`-max(-a, -b)`"""
    return _mirrored(op, "Max", operands)


@lowering("Max", "Min", makes="Where Less Cast?", holds="the second operand is not NaN")
@on_numbers
def extreme_as_choice(op: Builder, node: Node, *operands: Tensor) -> Any:
    """`where(a < b, b, a)` or `where(b < a, b, a)`"""
    a, b = _pair(node, operands)
    return op.Where(op.Less(a, b) if node.op_type == "Max" else op.Less(b, a), b, a)


@lowering("Max", "Min", makes="Relu Sub Add?", cost=30)
@on_floats
def small_bound_as_relu(op: Builder, node: Node, *operands: Tensor) -> Any:
    """`relu(x - c) + c` or `c - relu(c - x)`, for a constant within ±8."""
    bound, (x, _) = _bound(node), _pair(node, operands)
    require(abs(bound) <= _SMALL_BOUND, f"a bound of {bound:g} would round small values away")
    return op.Relu(x - bound) + bound if node.op_type == "Max" else bound - op.Relu(bound - x)


@lowering("Max", "Min", makes="Sign Relu Sub Sub Mul Mul Add", holds="the operands are finite")
@on_floats
def extreme_by_sign(op: Builder, node: Node, *operands: Tensor) -> Any:
    """`a * s + b * (1 - s)`, where `s` is `relu(sign(±(a - b)))`."""
    a, b = _pair(node, operands)
    require(interval_of(a).is_tame and interval_of(b).is_tame, "an operand may be infinite")
    step = op.Relu(op.Sign(a - b if node.op_type == "Max" else b - a))
    return a * step + b * (1 - step)


def extreme_in_pairs(op: Builder, node: Node) -> Any:
    """The same on two operands at a time."""
    require(len(node.inputs) > 2, "")
    return reduce(getattr(op, node.op_type), sorted(node.inputs, key=lambda t: not t.is_constant))


PAIRINGS = [lowering(name, makes=name, cost=0.5)(extreme_in_pairs) for name in ("Max", "Min")]


def _clip_bound(node: Node, name: str, given: Tensor | None) -> Any:
    """As an operand of Max or Min, or None if it is left out."""
    x = node.inputs[0]
    if name in node.attrs:
        with np.errstate(over="ignore"):
            return np.array(node.attrs[name]).astype(dtype_of(x))
    if given is not None and given.proved_shape != ():
        require(rank_of(given) <= rank_of(x), f"its {name} would add an axis")
    return given


@lowering("Clip", makes="Max? Min? Cast?", cost=1)
@on_numbers
def clip_as_extremes(op: Builder, node: Node, x: Tensor, *bounds: Tensor) -> Any:
    """`min(max(x, low), high)`"""
    require(node.graph.opset >= 8, "Max broadcasts only from opset 8")
    for op_type, name, given in zip(
        ("Max", "Min"), ("min", "max"), (*bounds, None, None), strict=False
    ):
        if (bound := _clip_bound(node, name, given)) is not None:
            x = op(op_type, x, bound)
    return x


@lowering("Relu", makes="Max Cast?")
@on_numbers
def relu_as_max(op: Builder, node: Node, x: Tensor) -> Any:
    """`max(x, 0)`"""
    require(node.graph.opset >= 8, "Max broadcasts only from opset 8")
    return op.Max(x, 0)


@lowering("Relu", makes="Clip!", cost=1)
@on_floats
def relu_as_clip(op: Builder, node: Node, x: Tensor) -> Any:
    """`clip(x, 0)`. An infinity may become the largest float."""
    require_no_double(x, "Clip at every opset")
    return op.Clip(x, min=0, max=math.inf if interval_of(x).expects_infinity else None)


@lowering("Relu", makes="Where Less", cost=2)
@on_floats
def relu_as_choice(op: Builder, node: Node, x: Tensor) -> Any:
    """`where(x < 0, 0, x)`"""
    return op.Where(op.Less(x, 0), 0, x)


@lowering("Relu", makes="LeakyRelu!", holds="the operand is finite")
@on_floats
def relu_as_leaky_relu(op: Builder, node: Node, x: Tensor) -> Any:
    """LeakyRelu with a slope of 0."""
    require_no_double(x, "LeakyRelu")
    require(not interval_of(x).expects_infinity, f"{x.name!r} may be infinite")
    return op.LeakyRelu(x, alpha=0.0)


@lowering("Relu", makes="Abs Mul Add", holds="the operand is finite")
@on_floats
def relu_by_abs(op: Builder, node: Node, x: Tensor) -> Any:
    """`x / 2 + abs(x / 2)`"""
    require(not interval_of(x).expects_infinity, f"{x.name!r} may be infinite")
    half = x * 0.5
    return half + op.Abs(half)
