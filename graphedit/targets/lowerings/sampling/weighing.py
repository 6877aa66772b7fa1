"""Making each new element along an axis a weighted sum of old ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.targets.lowerings.operands import afford, dtype_of, rank_of

if TYPE_CHECKING:
    from graphedit import Builder, Tensor


class Tap(NamedTuple):
    """One term of each sum: where it is read, and what it counts. Both are floats."""

    place: Any
    # None where the element is taken as it is.
    share: Any = None


def as_matrix(taps: Sequence[tuple[Any, Any]], size: int) -> Any:
    """With a row for each new element, and a column for each of the `size` old ones."""
    count = len(taps[0][0])
    afford(size=4 * count * size)
    matrix = np.zeros((count, size))
    for places, shares in taps:
        matrix[np.arange(count), places.astype(np.intp)] += 1 if shares is None else shares
    return matrix


def times_matrix(op: Builder, x: Tensor, axis: int, matrix: Any) -> Any:
    """The constant is always on the right, which is where chips want their weights."""
    perm = list(range(rank_of(x)))
    weights = np.ascontiguousarray(matrix.T, dtype_of(x))
    if axis == perm[-1]:
        return x @ weights
    perm[axis], perm[-1] = perm[-1], axis
    return op.Transpose(op.Transpose(x, perm=perm) @ weights, perm=perm)
