"""Moving data about at fixed or free sizes. Each helper builds nothing where nothing would move."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.ops import schemas
from graphedit.passes.fusions.shaping import extra_ones
from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.operands import dtype_of, size_of

if TYPE_CHECKING:
    from graphedit import Builder, Tensor
    from graphedit.ops.facts import Sizes
    from graphedit.symbolic import Size

# A number, or a tensor that holds one size. What is built for one and not used goes again.
Length = Any
END = 2**63 - 1
# What `reshaped` and the arithmetic on lengths may build.
RESHAPES = "Reshape? Squeeze? Unsqueeze? Shape? Slice? Concat? Mul?"
STEPS_IN_SLICE = 10
_ALLOWS_ZERO = 14


def require_type(operator: str, tensor: Tensor) -> None:
    schema, dtype = schemas.lookup(operator, tensor.graph.opset), dtype_of(tensor)
    takes = schema is not None and arrays.elem_type(dtype) in schema.allowed_elems("T")
    require(takes, f"{operator} takes no {dtype} at opset {tensor.graph.opset}")


def size_at(tensor: Tensor, axis: int) -> Size | None:
    dims = inference.proved(tensor).dims
    return None if dims is None else dims[axis]


def length(op: Builder, tensor: Tensor, axis: int) -> Length:
    size = size_at(tensor, axis)
    return size if isinstance(size, int) else sliced(op, op.Shape(tensor), 0, axis, axis + 1 or END)


def lengths(op: Builder, tensor: Tensor, rank: int) -> list[Length]:
    return [length(op, tensor, axis) for axis in range(rank)]


def is_number(size: Length, number: int) -> bool:
    return isinstance(size, int) and size == number


def product(sizes: Iterable[Length]) -> Length:
    everything = list(sizes)
    free = [size for size in everything if not isinstance(size, int)]
    fixed = math.prod(size for size in everything if isinstance(size, int))
    return reduce(operator.mul, free + [fixed] * (fixed != 1 or not free))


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


def listed(op: Builder, sizes: Sequence[Length]) -> Any:
    """An operand that holds these sizes."""
    if all(isinstance(size, int) for size in sizes):
        return np.array(sizes, np.int64)
    return joined(op, [np.array([n], np.int64) if isinstance(n, int) else n for n in sizes], 0)


def reshaped(op: Builder, tensor: Tensor, sizes: Sequence[Length]) -> Any:
    """Its target is a constant wherever one can say it."""
    own: Any = inference.proved(tensor).dims
    wanted: Any = tuple(map(size_in, sizes))
    is_known = own is not None and None not in (*own, *wanted)
    if is_known and own == wanted:
        return tensor
    free = [axis for axis, size in enumerate(wanted) if not isinstance(size, int)]
    if not free and 0 not in wanted:
        return op.Reshape(tensor, np.array(wanted, np.int64))
    if is_known and (axes := extra_ones(wanted, own)) is not None:
        return op.Unsqueeze(tensor, axes=axes)
    if is_known and (axes := extra_ones(own, wanted)) is not None:
        return op.Squeeze(tensor, axes=axes)
    if 0 in wanted:
        require(tensor.graph.opset >= _ALLOWS_ZERO, f"{tensor.name!r} is empty")
        return op.Reshape(tensor, listed(op, sizes), allowzero=1)
    copied = [a for a in free if wanted[a] is not None and (own or ())[a : a + 1] == (wanted[a],)]
    if len(free) - len(copied) > 1:
        return op.Reshape(tensor, listed(op, sizes))
    return op.Reshape(
        tensor, [0 if a in copied else -1 if a in free else n for a, n in enumerate(wanted)]
    )


def transposed(op: Builder, tensor: Tensor, perm: Sequence[int]) -> Any:
    return tensor if list(perm) == sorted(perm) else op.Transpose(tensor, perm=list(perm))


def moved(op: Builder, tensor: Tensor, rank: int, source: int, destination: int) -> Any:
    perm = list(range(rank))
    perm.insert(destination % rank, perm.pop(source))
    return transposed(op, tensor, perm)


def sliced(
    op: Builder, tensor: Tensor, axis: int, start: int, end: Length = END, step: int = 1
) -> Any:
    size, proved_end = size_at(tensor, axis), size_in(end)
    end = proved_end if isinstance(proved_end, int) else end
    reaches_the_end = proved_end is not None and proved_end in (END, size)
    if start == 0 and step == 1 and reaches_the_end:
        return tensor
    if step != 1 and tensor.graph.opset < STEPS_IN_SLICE:
        positions = np.arange(size_of(tensor, axis), dtype=np.int64)
        return op.Gather(tensor, positions[start:end:step], axis=axis)
    ends = [end] if isinstance(end, int) else end
    return op.Slice(tensor, [start], ends, [axis], None if step == 1 else [step])


def joined(op: Builder, parts: Sequence[Any], axis: int) -> Any:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def padded(op: Builder, tensor: Tensor, before: Sequence[Length], after: Sequence[Length]) -> Any:
    """With zeros. There is an amount for each axis."""
    amounts = [*before, *after]
    if all(is_number(amount, 0) for amount in amounts):
        return tensor
    return op.Pad(tensor, pads=listed(op, amounts))


def stretched(op: Builder, tensor: Tensor, sizes: Sequence[Length]) -> Any:
    """Broadcast against these sizes of its last axes."""
    own = [length(op, tensor, axis) for axis in range(-len(sizes), 0)]
    missing = [
        1 if are_equal(has, wants) or (isinstance(has, int) and has != 1) else wants
        for has, wants in zip(own, sizes, strict=True)
    ]
    if all(is_number(size, 1) for size in missing):
        return tensor
    return op.Expand(tensor, listed(op, missing))
