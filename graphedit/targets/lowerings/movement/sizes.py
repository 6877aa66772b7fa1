"""Computing with sizes. A *length* is a number where it is fixed, and else a tensor that holds one.

Whatever is measured and then not needed is dropped with the rest of a lowering's spare nodes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.passes.cleanup import known
from graphedit.rewrite.rules import require
from graphedit.symbolic import at_most
from graphedit.targets.lowerings.operands import afford, axis_of, rank_of, shape_of, size_of

if TYPE_CHECKING:
    from graphedit import Builder, Tensor

Length = Any

# For `makes`: what measuring, `reshaped` and `positions` may build where sizes are free.
MEASURING = "Shape? Slice? Concat? Mul?"
RESHAPING = f"Reshape? {MEASURING}"
COUNTING = "Range? Reshape? ConstantOfShape? NonZero?"

FIRST_RANGE, FIRST_ALLOWZERO = 11, 14


def is_fixed(*lengths: Length) -> bool:
    return all(isinstance(each, int) for each in lengths)


def require_elements(x: Tensor) -> None:
    """Convolutions, pools and a -1 in a Reshape fail on an empty tensor."""
    require(0 not in (x.proved_shape or ()), f"{x.name!r} is empty")


def entry(op: Builder, listed: Tensor, index: int) -> Length:
    """One of the numbers in a list such as a shape."""
    values = listed.value.tolist() if listed.is_constant else inference.proved(listed).values
    if values and isinstance(values[index], int):
        return values[index]
    return as_int64(op, op.Slice(listed, starts=[index], ends=[index + 1], axes=[0]))


def entries(op: Builder, listed: Tensor) -> list[Length]:
    return [entry(op, listed, index) for index in range(size_of(listed, 0))]


def as_int64(op: Builder, tensor: Tensor) -> Any:
    return tensor if tensor.dtype == np.int64 else op.Cast(tensor, to=np.int64)


def length(op: Builder, x: Tensor, axis: int) -> Length:
    axis = axis_of(x, axis)
    size = shape_of(x)[axis]
    return size if isinstance(size, int) else entry(op, op.Shape(x), axis)


def lengths(op: Builder, x: Tensor) -> list[Length]:
    shape = shape_of(x)
    return list(shape) if is_fixed(*shape) else entries(op, op.Shape(x))


def product(factors: Sequence[Length]) -> Length:
    number = math.prod(each for each in factors if is_fixed(each))
    free = [each for each in factors if not is_fixed(each)]
    return reduce(operator.mul, free + [number] * (number != 1)) if free and number else number


def plus(first: Any, second: Any) -> Any:
    if is_fixed(first) and not first:
        return second
    return first if is_fixed(second) and not second else first + second


def larger(op: Builder, first: Any, second: Any) -> Any:
    """Max takes no integers before opset 12."""
    if is_fixed(first, second):
        return max(first, second)
    return op.Where(op.Less(first, second), second, first)


def smaller(op: Builder, first: Any, second: Any) -> Any:
    if is_fixed(first, second):
        return min(first, second)
    return op.Where(op.Less(first, second), first, second)


def listing(op: Builder, sizes: Sequence[Length]) -> Any:
    """An operand that lists them."""
    if is_fixed(*sizes):
        return np.array(sizes, np.int64)
    parts = [np.array([each], np.int64) if is_fixed(each) else each for each in sizes]
    return op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]


def _symbolic(size: Length) -> Any:
    return size if is_fixed(size) else (inference.proved(size).values or [None])[0]


def reshaped(op: Builder, x: Tensor, sizes: Sequence[Length]) -> Any:
    """With a constant target, if at most one free size is not where it was."""
    own, wanted = inference.proved(x).dims, [_symbolic(size) for size in sizes]
    if own is not None and None not in own and list(own) == wanted:
        return x
    target = constant_target(own or (), wanted)
    if target is not None and not _may_divide_by_zero(target, wanted, x):
        return op.Reshape(x, np.array(target, np.int64))
    if x.graph.opset >= FIRST_ALLOWZERO:
        return op.Reshape(x, listing(op, sizes), allowzero=1)
    require(0 not in wanted, f"a Reshape to a size of 0 needs opset {FIRST_ALLOWZERO}")
    return op.Reshape(x, listing(op, sizes))


def _may_divide_by_zero(target: Sequence[int], wanted: Sequence[Any], near: Tensor) -> bool:
    """A -1 cannot be worked out beside the length of an empty cache."""
    copied = (size for size, stated in zip(wanted, target, strict=True) if stated == 0)
    return -1 in target and not all(known.is_positive(size, near) for size in copied)


def constant_target(before: Sequence[Any], after: Sequence[Any]) -> list[int] | None:
    """From numbers, 0 for a size that stays where it is, and at most one -1."""

    def stated(axis: int, size: Any) -> int:
        if isinstance(size, int) and size:
            return size
        return 0 if size is not None and list(before[axis : axis + 1]) == [size] else -1

    target = [stated(axis, size) for axis, size in enumerate(after)]
    is_beside_zero = any(size == 0 == kept for size, kept in zip(after, target, strict=True))
    return None if target.count(-1) > (not is_beside_zero) else target


def unsqueezed(op: Builder, x: Any, axes: Sequence[int]) -> Any:
    """`x` may be an array."""
    if isinstance(x, np.ndarray):
        return np.expand_dims(x, tuple(axes))
    return op.Unsqueeze(x, axes=list(axes)) if axes else x


def squeezed(op: Builder, x: Tensor, axes: Sequence[int]) -> Any:
    return op.Squeeze(x, axes=list(axes)) if axes else x


def along(op: Builder, line: Any, axis: int, rank: int) -> Any:
    """A list of numbers, laid so that it broadcasts along this axis."""
    return unsqueezed(op, line, range(1, rank - axis))


def moved(op: Builder, x: Tensor, source: int, place: int) -> Any:
    """With one axis in another place."""
    order = list(range(rank_of(x)))
    order.insert(place % len(order), order.pop(source))
    return transposed(op, x, order)


def transposed(op: Builder, x: Tensor, order: Sequence[int]) -> Any:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def positions(op: Builder, count: Length) -> Any:
    """0, 1 and so on, as int64: an array if the count is fixed."""
    if is_fixed(count):
        afford(size=8 * count)
        return np.arange(count, dtype=np.int64)
    if count.graph.opset >= FIRST_RANGE:
        return op.Range(np.int64(0), op.Reshape(count, np.zeros(0, np.int64)), np.int64(1))
    return nonzero_positions(op, count)


def nonzero_positions(op: Builder, count: Tensor) -> Any:
    return op.Reshape(op.NonZero(op.ConstantOfShape(count, value=np.ones(1, np.float32))), [-1])


def is_never_negative(indices: Tensor) -> bool:
    if indices.is_constant:
        return bool((indices.value >= 0).all())
    extent = inference.proved(indices).extent
    return extent is not None and at_most(0, extent[0])


def from_front(op: Builder, indices: Tensor, size: Length) -> Any:
    """The indices as int64, with none that counts from the end: an array if that can be."""
    if indices.is_constant and (is_fixed(size) or is_never_negative(indices)):
        known = indices.value.astype(np.int64)
        return np.where(known < 0, known + size, known) if is_fixed(size) else known
    wide = as_int64(op, indices)
    if is_never_negative(indices):
        return wide
    if not is_fixed(size) and not indices.proved_shape:
        size = op.Reshape(size, np.zeros(0, np.int64))
    return op.Where(op.Less(wide, 0), wide + size, wide)


FROM_FRONT = "Cast? Less? Where? Add?"
