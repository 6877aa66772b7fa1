"""Comparing what two nodes read where that is the same in every run, such as weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import constants
from graphedit.errors import GraphEditError
from graphedit.runtime import parts
from graphedit.storage import arrays
from graphedit.verify.closeness import Tolerance, deviation, distances, rounds

if TYPE_CHECKING:
    from graphedit.tensor import Tensor

# A change of a float counts from this share of its typical size. Less may be another rounding.
MATERIAL = 1e-2
_ROWS_KEPT = 16
_AT_A_TIME = 32 << 20


class Contrast(NamedTuple):
    """How two constant values differ."""

    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    # Whether values that both have differ by more than rounding, or the second lacks some.
    is_material: bool
    # Positions along the first axis at which they do, the furthest apart first.
    rows: tuple[int, ...] = ()


def contrasts(pairs: Sequence[tuple[Tensor, Tensor]]) -> Iterator[Contrast | None]:
    """For tensors that depend on no input. None where they are equal."""
    sides = [_values([pair[side] for pair in pairs]) for side in (0, 1)]
    return map(_contrast, *sides)


def _values(tensors: list[Tensor]) -> Iterator[Any]:
    """Computed ones in batches, since each batch costs a session. None for one that cannot be."""
    start = 0
    while start < len(tensors):
        end, size = start, 0
        while (
            end < len(tensors)
            and size < _AT_A_TIME
            and tensors[end]._graph is tensors[start]._graph
        ):
            size, end = size + _size_of_sources(tensors[end]), end + 1
        try:
            yield from parts.computed_from({}, tensors[start:end])
        except GraphEditError:
            yield from [None] * (end - start)
        start = end


def _size_of_sources(tensor: Tensor) -> int:
    read = [t for node in parts.nodes_between((), [tensor]) for t in node._inputs if t]
    return sum(arrays.byte_size(p) for p in map(constants.held, (tensor, *read)) if p is not None)


def _contrast(old: Any, new: Any) -> Contrast | None:
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        is_same = old is not None and not deviation(new, old, Tolerance(exact=True)).problem
        return None if is_same else Contrast(((), ()), False)
    shapes = old.shape, new.shape
    if old.ndim != new.ndim or old.dtype.kind in "OSU" or new.dtype.kind in "OSU":
        is_same = old.shape == new.shape and np.array_equal(old, new)
        return None if is_same else Contrast(shapes, old.ndim == new.ndim)
    shared = tuple(slice(min(sizes)) for sizes in zip(*shapes, strict=True))
    ours, theirs = np.atleast_1d(old[shared]), np.atleast_1d(new[shared])
    gaps = _gaps_by_row(ours, theirs)
    if old.dtype == new.dtype and old.shape == new.shape and not gaps.any():
        return None
    limit = 0.0
    if rounds(old.dtype) and ours.size:
        sizes = np.abs(ours[:: len(ours) // 64 + 1].astype(np.complex128))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        limit = MATERIAL * float(np.quantile(sizes, 0.9)) if sizes.size else 0.0
    furthest = np.argsort(-gaps, kind="stable")[:_ROWS_KEPT]
    rows = tuple(int(row) for row in furthest if gaps[row] > 0)
    return Contrast(shapes, bool((gaps > limit).any()) or ours.size < old.size, rows)


def _gaps_by_row(old: arrays.Array, new: arrays.Array) -> arrays.Array:
    gaps = np.zeros(len(old))
    step = max(1, (1 << 17) * len(old) // max(old.size, 1))
    for start in range(0, len(old) if old.size else 0, step):
        ours, theirs = old[start : start + step], new[start : start + step]
        if ours.dtype != theirs.dtype or ours.tobytes() != theirs.tobytes():
            gaps[start : start + step] = distances(theirs, ours).reshape(len(ours), -1).max(axis=1)
    return gaps
