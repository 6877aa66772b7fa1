"""Moving data about where an operator's settings give the rank, so that it need not be proved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.ops import schemas
from graphedit.passes.fusions.shaping import extra_ones
from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.cutting import END, FIRST_STEPS, cut
from graphedit.targets.lowerings.movement.sizes import Length, is_fixed, listing, transposed
from graphedit.targets.lowerings.operands import dtype_of, size_of

if TYPE_CHECKING:
    from graphedit import Builder, Tensor
    from graphedit.ops.facts import Sizes
    from graphedit.symbolic import Size

# What `reshaped` and the arithmetic on lengths may build.
RESHAPES = f"Squeeze? Unsqueeze? {sizes.RESHAPING}"


def require_type(operator: str, tensor: Tensor) -> None:
    schema, dtype = schemas.lookup(operator, tensor.graph.opset), dtype_of(tensor)
    takes = schema is not None and arrays.elem_type(dtype) in schema.allowed_elems("T")
    require(takes, f"{operator} takes no {dtype} at opset {tensor.graph.opset}")


def size_at(tensor: Tensor, axis: int) -> Size | None:
    dims = inference.proved(tensor).dims
    return None if dims is None else dims[axis]


def length(op: Builder, tensor: Tensor, axis: int) -> Length:
    size = size_at(tensor, axis)
    return size if isinstance(size, int) else cut(op, op.Shape(tensor), 0, axis, axis + 1 or END)


def lengths(op: Builder, tensor: Tensor, rank: int) -> list[Length]:
    return [length(op, tensor, axis) for axis in range(rank)]


def is_number(size: Length, number: int) -> bool:
    return isinstance(size, int) and size == number


def quotient(op: Builder, size: Length, divisor: int) -> Length:
    return size // divisor if isinstance(size, int) else op.Div(size, divisor)


def size_in(size: Length) -> Size | None:
    """What inference proves of it."""
    if isinstance(size, int):
        return size
    values: Sizes = inference.proved(size).values or (None,)
    return values[0]


def are_equal(first: Length, second: Length) -> bool:
    return size_in(first) is not None and size_in(first) == size_in(second)


def reshaped(op: Builder, tensor: Tensor, wanted: Sequence[Length]) -> Any:
    """Free sizes need no measuring where only axes of size 1 come or go."""
    old: Any = inference.proved(tensor).dims
    new: Any = tuple(map(size_in, wanted))
    if old is not None and None not in (*old, *new) and (0 in new or not is_fixed(*new)):
        if axes := extra_ones(new, old):
            return op.Unsqueeze(tensor, axes=axes)
        if axes := extra_ones(old, new):
            return op.Squeeze(tensor, axes=axes)
    return sizes.reshaped(op, tensor, wanted)


def moved(op: Builder, tensor: Tensor, rank: int, source: int, destination: int) -> Any:
    perm = list(range(rank))
    perm.insert(destination % rank, perm.pop(source))
    return transposed(op, tensor, perm)


def strided(op: Builder, tensor: Tensor, axis: int, start: int, end: int, step: int) -> Any:
    if step == 1:
        return cut(op, tensor, axis, start, end)
    if tensor.graph.opset >= FIRST_STEPS:
        return op.Slice(tensor, [start], [end], [axis], [step])
    positions = np.arange(size_of(tensor, axis), dtype=np.int64)
    return op.Gather(tensor, positions[start:end:step], axis=axis)


def padded(op: Builder, tensor: Tensor, before: Sequence[Length], after: Sequence[Length]) -> Any:
    """With zeros. There is an amount for each axis."""
    amounts = [*before, *after]
    if all(is_number(amount, 0) for amount in amounts):
        return tensor
    return op.Pad(tensor, pads=listing(op, amounts))


def stretched(op: Builder, tensor: Tensor, wanted: Sequence[Length]) -> Any:
    """Broadcast against these sizes of its last axes."""
    own = [length(op, tensor, axis) for axis in range(-len(wanted), 0)]
    missing = [
        1 if are_equal(has, wants) or (isinstance(has, int) and has != 1) else wants
        for has, wants in zip(own, wanted, strict=True)
    ]
    if all(is_number(size, 1) for size in missing):
        return tensor
    return op.Expand(tensor, listing(op, missing))
