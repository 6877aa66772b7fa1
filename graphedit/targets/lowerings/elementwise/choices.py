"""Where, as arithmetic, as logic and as a look-up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import broadcasts_to
from graphedit.passes.fusions import tracing
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.elementwise.comparisons import tests_for_non_finite
from graphedit.targets.lowerings.elementwise.flags import as_numbers, complement
from graphedit.targets.lowerings.elementwise.intervals import interval_of
from graphedit.targets.lowerings.elementwise.numbers import on_numbers
from graphedit.targets.lowerings.operands import afford, dtype_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_FINITE = "both operands are finite, also where they are not chosen"
# A plan counts on an operator's cheapest lowering. These costs keep those for special cases, and
# the look-ups, behind arithmetic.
_SPECIAL, _LOOK_UP = 50, 200


def _require_finite(node: Node) -> None:
    flags, *sides = node.inputs
    if not tracing.is_float(sides[0]):
        return
    for side in sides:
        require(
            interval_of(side).is_tame,
            f"{side.name!r} may hold infinities or NaN, which a product with 0 would not hide",
        )
    require(
        all(side.is_constant for side in sides) or not tests_for_non_finite(flags),
        "it replaces infinities or NaN, which a product with 0 would not hide",
    )


def _blended(node: Node, chosen: Tensor, a: Tensor, b: Tensor) -> Any:
    """`b + chosen * (a - b)` is shorter, and loses `a` beside a large `b`."""
    flags, first, second = node.inputs

    def is_idle(side: Tensor, other: Tensor) -> bool:
        return known.uniform(side) == 0 and any(
            broadcasts_to(side, t, node) for t in (flags, other)
        )

    if is_idle(second, first):
        return a * chosen
    return b * complement(chosen) if is_idle(first, second) else a * chosen + b * complement(chosen)


@lowering("Where", makes="Cast Mul Sub? Mul? Add?", holds=_FINITE)
@on_numbers
def where_as_arithmetic(op: Builder, node: Node, flags: Tensor, a: Tensor, b: Tensor) -> Any:
    """`a * c + b * (1 - c)`"""
    require(a.dtype != np.bool_, "")
    _require_finite(node)
    return _blended(node, as_numbers(op, flags, a.dtype), a, b)


@lowering("Where", makes="Sign Sub Relu Mul Mul? Add?", holds=_FINITE, cost=_SPECIAL)
def where_by_sign(op: Builder, node: Node) -> Any:
    """The same without booleans, where the condition is `x > y`: `c` is `relu(sign(x - y))`."""
    flags, a, b = node.inputs
    if (test := tracing.maker(flags, "Greater", "Less")) is None:
        raise DeclinedError("")
    x, y = test.inputs if test.op_type == "Greater" else test.inputs[::-1]
    require(tracing.is_float(x) and x.dtype == a.dtype, "")
    require(interval_of(x).is_tame and interval_of(y).is_tame, "")
    _require_finite(node)
    return _blended(node, op.Relu(op.Sign(x - y)), a, b)


@lowering("Where", makes="And And Or Not", cost=_SPECIAL)
def where_as_logic(op: Builder, node: Node) -> Any:
    """`c and a or not c and b`, for booleans."""
    flags, a, b = node.inputs
    require(dtype_of(a) == np.bool_, "")
    return op.Or(op.And(flags, a), op.And(op.Not(flags), b))


@lowering("Where", makes="Cast Gather", cost=_SPECIAL)
def where_from_table(op: Builder, node: Node) -> Any:
    """`[b, a][c]`, for two single constants, which may be infinite."""
    flags, *sides = node.inputs
    for side in sides:
        require(side.is_constant and known.count(side) == 1, "")
        require(broadcasts_to(side, flags, node), "")
    table = np.concatenate([side.value.reshape(1) for side in sides[::-1]])
    return op.Gather(table, as_numbers(op, flags, np.int32))


def _positions(op: Builder, tensor: Tensor) -> tuple[Any, Any]:
    """Each element's place in the flattened tensor, and how many there are."""
    if math.isfinite(count := known.count(tensor)):
        afford(size=int(count) * 8)
        return np.arange(count, dtype=np.int64).reshape(tensor.proved_shape or ()), int(count)
    size = op.Size(tensor)
    return op.Reshape(op.Range(0, size, 1), op.Shape(tensor), **_keeping_zeros(tensor)), size


def _keeping_zeros(tensor: Tensor) -> dict[str, int]:
    return {"allowzero": 1} if tensor.graph.opset >= 14 else {}


@lowering(
    "Where", makes="Cast Gather Concat? Reshape? Mul Add Sub? Size? Shape? Range?", cost=_LOOK_UP
)
def where_by_gather(op: Builder, node: Node) -> Any:
    """Gather from both operands side by side, for those that may hold infinities or NaN."""
    flags, a, b = node.inputs
    (in_a, _), (in_b, count) = _positions(op, a), _positions(op, b)
    chosen = as_numbers(op, flags, np.int64)
    both = op.Concat(op.Reshape(b, [-1]), op.Reshape(a, [-1]), axis=0)
    return op.Gather(both, chosen * (in_a + count - in_b) + in_b)
