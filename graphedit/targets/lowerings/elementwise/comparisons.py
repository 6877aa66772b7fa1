"""Comparisons, IsNaN and IsInf, through each other and as arithmetic."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants
from graphedit.ops import Trait
from graphedit.passes.cleanup import known
from graphedit.passes.fusions import tracing
from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.flags import as_flags, is_nonzero
from graphedit.targets.lowerings.elementwise.intervals import interval_of, largest
from graphedit.targets.lowerings.elementwise.numbers import cast, on_floats, on_numbers
from graphedit.targets.lowerings.operands import dtype_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_NO_NAN = "no operand is NaN"
_FINITE = "floats are finite, and the difference of two integers fits their type"
# float32 tells a whole number up to this one from all others.
_EXACT_IN_FLOAT = 2**23
_FURTHEST = 12


def _is_extreme(tensor: Tensor) -> bool:
    """Whether it is a constant that one compares with to find infinities."""
    if not tensor.is_constant or not tracing.is_float(tensor):
        return False
    return interval_of(tensor).magnitude >= largest(dtype_of(tensor))


def _is_test(node: Node) -> bool:
    if node.op_type in ("IsNaN", "IsInf"):
        return True
    if node.op_type == "Mul":
        return any(tracing.is_float(t) and known.uniform(t) == 0 for t in node.inputs)
    given = tracing.operands(node)
    is_reflexive = len(given) == 2 and given[0] is given[1] and node.op_type != "Add"
    return (is_reflexive and tracing.is_float(given[0])) or any(map(_is_extreme, given))


def tests_for_non_finite(flags: Tensor) -> bool:
    """Whether they come of IsNaN or IsInf, or of one of the forms that those have below."""
    tensors = {flags}
    for _ in range(_FURTHEST):
        makers = {t.producer for t in tensors if t.producer is not None}
        nodes = [n for n in makers if tracing.is_op(n, n.op_type) and _keeps_elements(n)]
        if any(map(_is_test, nodes)):
            return True
        tensors = {t for node in nodes for t in tracing.operands(node)}
    return False


def _keeps_elements(node: Node) -> bool:
    entry = constants.entry_of(node)
    is_choice = node.op_type == "Where" and tracing.is_float(node.output)
    return not is_choice and (entry.has(Trait.ELEMENTWISE) or entry.has(Trait.MOVES_DATA))


def _descending(node: Node, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The operand that has to be the greater one comes first."""
    return (a, b) if node.op_type.startswith("Greater") else (b, a)


def _require_no_nan(node: Node) -> None:
    a, b = node.inputs
    require(a is not b or not tracing.is_float(a), "it tests for NaN")
    for tensor in (a, b):
        require(not interval_of(tensor).expects_nan, f"{tensor.name!r} may hold NaN")


def _or_nan(op: Builder, flags: Tensor, *operands: Tensor) -> Any:
    doubtful = [t for t in operands if not t.is_constant or interval_of(t).expects_nan]
    return reduce(op.Or, [op.IsNaN(t) for t in doubtful if tracing.is_float(t)], flags)


def swapped_comparison(op: Builder, node: Node) -> Any:
    """The opposite comparison, with its operands swapped."""
    return op(_OPPOSITES[node.op_type], *node.inputs[::-1])


_OPPOSITES = {"Less": "Greater", "LessOrEqual": "GreaterOrEqual"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
SWAPS = [
    lowering(name, makes=f"{other}!")(swapped_comparison) for name, other in _OPPOSITES.items()
]


@lowering("GreaterOrEqual", "LessOrEqual", makes="Greater Equal! Or")
def strict_or_equal(op: Builder, node: Node) -> Any:
    """`a > b or a == b`"""
    a, b = _descending(node, *node.inputs)
    require(tracing.is_float(a), "")
    return op.Or(op.Greater(a, b), op.Equal(a, b))


@lowering("GreaterOrEqual", "LessOrEqual", makes="Greater Not", holds=_NO_NAN)
def not_strictly_opposite(op: Builder, node: Node) -> Any:
    """`not b > a`"""
    _require_no_nan(node)
    a, b = _descending(node, *node.inputs)
    return op.Not(op.Greater(b, a))


@lowering("GreaterOrEqual", "LessOrEqual", makes="Greater Not Or? IsNaN? IsNaN?", cost=45)
def not_opposite_or_nan(op: Builder, node: Node) -> Any:
    """`not (b > a or isnan(a) or isnan(b))`"""
    a, b = _descending(node, *node.inputs)
    return op.Not(_or_nan(op, op.Greater(b, a), *dict.fromkeys((a, b))))


@lowering("GreaterOrEqual", "LessOrEqual", makes="Greater Not", cost=2)
def integers_not_strictly_opposite(op: Builder, node: Node) -> Any:
    """`not b > a`, for integers."""
    a, b = _descending(node, *node.inputs)
    require(not tracing.is_float(a), "")
    return op.Not(op.Greater(b, a))


@lowering("Greater", "Less", makes="GreaterOrEqual! GreaterOrEqual And Not")
def strict_by_loose(op: Builder, node: Node) -> Any:
    """`a >= b and not b >= a`"""
    a, b = _descending(node, *node.inputs)
    return op.And(op.GreaterOrEqual(a, b), op.Not(op.GreaterOrEqual(b, a)))


def _integer_difference(op: Builder, a: Tensor, b: Tensor) -> Any:
    """As float32, with the right sign."""
    ours, theirs = interval_of(a), interval_of(b)
    if min(ours.magnitude, theirs.magnitude) <= _EXACT_IN_FLOAT:
        return cast(op, a, np.float32) - cast(op, b, np.float32)
    require(max(ours.peak, theirs.peak) < largest(dtype_of(a)) / 2, "their difference may overflow")
    return cast(op, a - b, np.float32)


@lowering("Greater", "Less", makes="Cast Sub? Relu? Clip?", cost=1, holds=_FINITE)
@on_numbers
def order_by_difference(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`relu(a - b)` as a boolean."""
    a, b = _descending(node, a, b)
    if not tracing.is_float(a):
        return as_flags(op, node, op.Clip(_integer_difference(op, a, b), min=0, max=1))
    _require_no_nan(node)
    require(not any(map(_is_extreme, (a, b))), "it tests for infinity")
    require(interval_of(a).is_tame or interval_of(b).is_tame, "both operands may be infinite")
    return op.Cast(op.Relu(a if known.dims(b) == () and known.uniform(b) == 0 else a - b), to=bool)


@lowering("Greater", "Less", makes="Sub Relu Cast IsNaN Not And", cost=70)
@on_floats
def order_of_any_floats(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`relu(a - b)` as a boolean, unless that difference is NaN."""
    difference = op.Sub(*_descending(node, a, b))
    return op.And(op.Cast(op.Relu(difference), to=bool), op.Not(op.IsNaN(difference)))


@lowering("Equal", makes="Xor Not")
def equal_flags(op: Builder, node: Node) -> Any:
    """`not a xor b`, for booleans."""
    require(dtype_of(node.inputs[0]) == np.bool_, "")
    return op.Not(op.Xor(*node.inputs))


@lowering("Equal", makes="GreaterOrEqual! GreaterOrEqual And")
def equal_by_loose(op: Builder, node: Node) -> Any:
    """`a >= b and b >= a`"""
    a, b = node.inputs
    require(dtype_of(a).kind not in "bO", "")
    return op.And(op.GreaterOrEqual(a, b), op.GreaterOrEqual(b, a))


@lowering("Equal", makes="Greater Greater Or Not IsNaN? IsNaN?")
def equal_by_strict(op: Builder, node: Node) -> Any:
    """`not (a > b or b > a or isnan(a) or isnan(b))`"""
    a, b = node.inputs
    require(dtype_of(a).kind not in "bO", "")
    return op.Not(_or_nan(op, op.Or(op.Greater(a, b), op.Greater(b, a)), *dict.fromkeys((a, b))))


@lowering("Equal", makes="Sub Cast Not", holds="the operands are not the same infinity")
@on_numbers
def equal_by_difference(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`not a - b`"""
    require(a.dtype != np.bool_, "")
    if arrays.is_float(a.dtype):
        sides = [interval_of(t) for t in (a, b)]
        tests = any(
            t.is_constant and s.expects_infinity for t, s in zip((a, b), sides, strict=True)
        )
        require(not tests, "it tests for infinity")
        require(not all(side.expects_infinity for side in sides), "both operands may be infinite")
        require(a is not b, "it tests for NaN")
    return op.Not(op.Cast(a - b, to=bool))


@lowering("Equal", makes="Sub Cast Mul Clip Sub", cost=4)
@on_numbers
def equal_integers(op: Builder, node: Node, a: Tensor, b: Tensor) -> Any:
    """`1 - clip((a - b) ** 2, 0, 1)`, for integers."""
    require(dtype_of(a).kind == "i", "")
    return as_flags(op, node, 1 - is_nonzero(op, a - b))


@lowering("IsNaN", makes="Equal! Not")
@on_floats
def nan_as_unequal(op: Builder, node: Node, x: Tensor) -> Any:
    """`not x == x`"""
    return op.Not(op.Equal(x, x))


@lowering("IsNaN", makes="Less! Greater Or Not")
@on_floats
def nan_as_unordered(op: Builder, node: Node, x: Tensor) -> Any:
    """`not (x < inf or x > -inf)`"""
    return op.Not(op.Or(op.Less(x, math.inf), op.Greater(x, -math.inf)))


@lowering("IsNaN", makes="Tanh Mul Cast", cost=4)
@on_floats
def nan_by_product(op: Builder, node: Node, x: Tensor) -> Any:
    """`tanh(x) * 0` as a boolean."""
    return op.Cast(op.Tanh(x) * 0, to=bool)


@lowering("IsInf", makes="Greater Abs? Neg?")
@on_floats
def infinite_as_greater(op: Builder, node: Node, x: Tensor) -> Any:
    """`abs(x) > largest`, or that for one sign."""
    above, below = (node.argument(f"detect_{side}") for side in ("positive", "negative"))
    size = op.Abs(x) if above and below else -x if below else x
    return op.Greater(size, largest(dtype_of(x)) if above or below else math.inf)
