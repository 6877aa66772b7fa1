"""Making each new element a weighted sum of old ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.targets.lowerings.operands import afford, dtype_of, rank_of
from graphedit.targets.lowerings.sampling import numbers
from graphedit.targets.lowerings.sampling.windows import in_pairs

if TYPE_CHECKING:
    from graphedit import Builder, Tensor


class Tap(NamedTuple):
    """One term of each sum: where it is read, and what it counts."""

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


def at_points(
    op: Builder, x: Tensor, images: Any, taps: Sequence[Sequence[Tap]], combine: Any
) -> Any:
    """Samples all channels at points that have their own taps along each axis of the image.

    `images` says which of the batch each point reads, if there are several. It and the taps
    broadcast to the result without its channels. Places are int64.
    """
    swap = [1, 0, *range(2, 2 + len(taps))]
    table = op.Reshape(op.Transpose(x, perm=swap), [0, -1])
    sizes = [numbers.length(x, axis, np.int64) for axis in swap[2:]]

    def sampled(outer: Any, depth: int) -> Any:
        """`outer` is the position among the earlier axes, taken as one."""
        if depth == len(taps):
            return op.Gather(table, outer, axis=1)
        start, terms = None if outer is None else outer * sizes[depth], []
        for place, share in taps[depth]:
            term = sampled(place if start is None else start + place, depth + 1)
            terms.append(term if share is None else term * share)
        return in_pairs(combine, terms)

    return op.Transpose(sampled(images, 0), perm=swap)
