"""Element types that arithmetic takes, for lowerings that compute with what was only moved."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise import numbers
from graphedit.targets.lowerings.movement.sizes import Length, is_fixed
from graphedit.targets.lowerings.operands import dtype_of

if TYPE_CHECKING:
    from graphedit import Builder, Tensor


def cast(op: Builder, x: Any, dtype: Any) -> Any:
    """`x` may be an array."""
    return x.astype(dtype) if isinstance(x, np.ndarray) else numbers.cast(op, x, dtype)


def computable(op: Builder, x: Tensor) -> Any:
    """The same values, in a type that has sums, products and choices in onnxruntime."""
    dtype = dtype_of(x)
    is_narrow = dtype.kind in "biu" and dtype.itemsize < 4
    return cast(op, x, np.float32 if is_narrow else numbers.wide_type(x))


def widened(op: Builder, x: Tensor) -> Any:
    """16-bit floats as float32, since their squares and sums overflow."""
    dtype = dtype_of(x)
    return cast(op, x, np.float32) if arrays.is_float(dtype) and dtype.itemsize < 4 else x


def as_number(op: Builder, size: Length, dtype: Any) -> Any:
    """A length as a scalar of this type."""
    if is_fixed(size):
        return np.array(size, dtype)
    return cast(op, op.Reshape(size, np.zeros(0, np.int64)), dtype)


def bounded(op: Builder, x: Tensor, least: float, most: float | None = None) -> Any:
    """Floats, clipped. onnxruntime's Clip takes float64 only from opset 12."""
    if x.dtype != np.float64:
        return op.Clip(x, min=least, max=most)
    x = op.Max(x, np.array(least, x.dtype))
    return x if most is None else op.Min(x, np.array(most, x.dtype))


def finite(op: Builder, x: Tensor) -> Any:
    """With the largest numbers for infinities, so that it can be subtracted from them."""
    most = np.finfo(dtype_of(x)).max.item()
    return bounded(op, x, -most, most)


def chosen(op: Builder, condition: Any, x: Tensor, otherwise: Any) -> Any:
    """Where, also for the types that onnxruntime's lacks. `otherwise` may be an array."""
    wide = computable(op, x)
    return cast(op, op.Where(condition, wide, cast(op, otherwise, wide.dtype)), x.dtype)
