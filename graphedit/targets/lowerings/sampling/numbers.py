"""Arithmetic on positions: in NumPy where the operands are known, and else by nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions import measuring
from graphedit.targets.lowerings.movement.sizes import positions
from graphedit.targets.lowerings.operands import afford

if TYPE_CHECKING:
    from graphedit import Tensor


def is_known(*numbers: Any) -> bool:
    return not any(hasattr(number, "producer") for number in numbers)


def _either(op_type: str, kernel: Any) -> Any:
    def compute(*operands: Any) -> Any:
        computed = next((each for each in operands if not is_known(each)), None)
        return kernel(*operands) if computed is None else computed.graph.op(op_type, *operands)

    return compute


floor = _either("Floor", np.floor)
ceil = _either("Ceil", np.ceil)
to_even = _either("Round", np.rint)
magnitude = _either("Abs", np.abs)
larger = _either("Max", np.maximum)
smaller = _either("Min", np.minimum)
less = _either("Less", np.less)


def clamped(x: Any, low: Any, high: Any) -> Any:
    return smaller(larger(x, low), high)


def cast(x: Any, dtype: Any) -> Any:
    if is_known(x):
        return np.asarray(x).astype(dtype)
    return x if x.dtype == dtype else x.graph.op.Cast(x, to=dtype)


def length(x: Tensor, axis: int, dtype: Any) -> Any:
    return cast(measuring.size_along(x.graph.op, x, axis), dtype)


def counting(count: Any) -> Any:
    """0, 1 and so on below `count`, in its type."""
    if is_known(count):
        afford(size=8 * int(count))
        return np.arange(int(count), dtype=count.dtype)
    return cast(positions(count.graph.op, cast(count, np.int64)), count.dtype)


def followed_by(vector: Any, axes: int) -> Any:
    """With so many axes of size 1 after its own."""
    shape = [-1] + [1] * axes
    if is_known(vector):
        return vector.reshape(shape)
    return vector.graph.op.Reshape(vector, shape) if axes else vector


def position_type(dtype: Any) -> Any:
    """16 bits cannot tell the pixels of a wide image apart."""
    return np.float64 if dtype == np.float64 else np.float32


def linear_share(distance: Any) -> Any:
    return larger(1 - distance, 0)


def cubic_share(distance: Any, a: float) -> Any:
    """Keys' kernel. Each of its two pieces is 0 at the ends that it is clamped to."""
    near, far = smaller(distance, 1), clamped(distance, 1, 2) - 2
    return (near - 1) * ((near * (a + 2) - 1) * near - 1) + (far + 1) * far * far * a
