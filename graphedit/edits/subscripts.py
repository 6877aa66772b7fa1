"""What stands between the brackets of `t[...]`, and the nodes for its plain parts.

Tensors and patterns share this, so that a pattern matches what the same brackets build.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphedit.errors import EditError

END, BEFORE_START = 2**63 - 1, -(2**63)
# Exporters also write this for "to the end", and onnxruntime reads it so even at a negative step.
SHORT_END = 2**31 - 1
# No axis is this long.
_ENDLESS = 2**62


class SubscriptError(EditError, IndexError):
    """An `IndexError` too, as in NumPy."""


class Cut(NamedTuple):
    """One axis of a Slice. Its start and its end may be computed."""

    start: Any
    end: Any
    step: int


def parse(key: object, is_computed: Callable[[object], bool]) -> list[Any]:
    """The items as ints, slices, arrays, computed indices, `None`s and exactly one `...`."""
    items = [_item(item, is_computed) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise SubscriptError("An index can have only one '...'. Write ':' for the other axes.")
    return items if ellipses else [*items, ...]


def _item(item: Any, is_computed: Callable[[object], bool]) -> Any:
    if item is None or item is ... or is_computed(item):
        return item
    if isinstance(item, slice):
        start, stop = (b if is_computed(b) else _bound(b) for b in (item.start, item.stop))
        if is_computed(item.step) or (step := _bound(item.step)) == 0:
            raise SubscriptError("A slice's step must be a number other than 0. Or use op.Slice().")
        if step is not None and step < 0 and (is_computed(start) or is_computed(stop)):
            raise SubscriptError(
                "With a computed bound and a negative step, Slice does not do what NumPy does. "
                "Cut first and reverse afterwards, as in t[low:high][::-1]."
            )
        return slice(start, stop, step or 1)
    try:
        array = np.asarray(item)
    except ValueError:  # Its rows differ in length.
        array = np.asarray(None)
    if array.dtype.kind == "b" and array.ndim:
        return array
    is_empty_list = not array.size and not isinstance(item, np.ndarray)
    if not is_empty_list and (array.dtype.kind not in "iu" or np.any(array > END)):
        raise SubscriptError(
            f"{item!r:.80} is no index. Give whole numbers, slices, None, '...', or an array or "
            "a tensor of integers or booleans."
        )
    return array.astype(np.int64) if array.ndim else int(array)


def _bound(given: Any) -> int | None:
    try:
        return None if given is None else max(-_ENDLESS, min(operator.index(given), _ENDLESS))
    except TypeError:
        raise SubscriptError(
            f"{given!r:.80} cannot be part of a slice. Give a whole number, None or a tensor."
        ) from None


def is_whole(item: slice) -> bool:
    return item.start in (None, 0) and item.stop is None and item.step == 1


def axis_of(items: Sequence[Any], place: int, *, with_new: bool = False) -> int:
    """The axis of an item, from the end if it follows a `...`. `with_new` counts the `None`s."""
    counted = [at for at, item in enumerate(items) if with_new or item is not None]
    follows = any(item is ... for item in items[:place])
    return counted.index(place) - len(counted) * follows


def cuts(item: slice, size: object = None) -> list[Cut]:
    """The one or two Slices, in turn, that do to an axis of this size what NumPy does."""
    start, stop, step = item.start, item.stop, item.step
    if step > 0:
        is_open = stop is None or (isinstance(stop, int) and stop == _ENDLESS)
        return [Cut(0 if start is None else start, END if is_open else stop, step)]
    start = -1 if start is None else start
    end = BEFORE_START if stop is None else _ENDLESS if stop == SHORT_END else stop
    if isinstance(size, int) and not range(size)[item]:
        return [Cut(0, 0, 1)]
    if start >= -1 or end >= 0 or isinstance(size, int):
        return [Cut(start, end, step)]
    # From a start before the first element NumPy takes nothing, and Slice takes that element.
    low = 0 if stop is None else min(stop, start) + 1
    return [Cut(low, start + 1, 1), Cut(-1, BEFORE_START, step)]
