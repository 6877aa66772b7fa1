"""Comparing constants and attributes by what they hold, however it is stored."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from graphedit.core.ir import attributes
from graphedit.storage import arrays
from graphedit.storage.arrays import AnyTensorProto, Array
from graphedit.verify.closeness import distances


class Gap(NamedTuple):
    """How many elements differ. `largest` is infinite for a NaN on one side, None for strings."""

    differing: int = 0
    largest: float | None = None


def gap(old: AnyTensorProto, new: AnyTensorProto) -> Gap:
    """For constants of one shape, which are read a piece at a time."""
    differing, largest = 0, None
    if old == new:
        return Gap()
    for ours, theirs in zip(arrays.pieces(old), arrays.pieces(new), strict=True):
        if ours.dtype == object or theirs.dtype == object:
            differing += int((ours.astype(object) != theirs.astype(object)).sum())
        elif ours.dtype != theirs.dtype or ours.tobytes() != theirs.tobytes():
            gaps = distances(ours, theirs)
            if found := int(((gaps > 0) | _other_zeros(ours, theirs)).sum()):
                differing, largest = differing + found, max(largest or 0.0, float(gaps.max()))
    return Gap(differing, largest)


def _other_zeros(ours: Array, theirs: Array) -> Any:
    """Zeros of opposite sign, which a division tells apart."""
    if not (arrays.is_float(ours.dtype) and arrays.is_float(theirs.dtype)):
        return False
    first, second = ours.astype(np.float64), theirs.astype(np.float64)
    return (first == 0) & (np.signbit(first) != np.signbit(second))


def same_attribute(old: AttributeProto, new: AttributeProto) -> bool:
    if attributes.kind_of(old) != attributes.kind_of(new) or old.ref_attr_name != new.ref_attr_name:
        return False
    ours, theirs = attributes.stored(old), attributes.stored(new)
    if not attributes.is_list(old):
        return _same_item(ours, theirs)
    return len(ours) == len(theirs) and all(map(_same_item, ours, theirs))


def _same_item(old: Any, new: Any) -> bool:
    if isinstance(old, AnyTensorProto):
        ours, theirs = ((arrays.dense_part(p).data_type, p.dims[:]) for p in (old, new))
        return ours == theirs and not gap(old, new).differing
    # As text, NaN equals NaN and the two zeros differ.
    return repr(old) == repr(new) if isinstance(old, float) else bool(old == new)
