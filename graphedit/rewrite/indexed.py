"""`x[...]` in a pattern, where no rank is known: the nodes that tensors and exporters have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphedit.edits import subscripts
from graphedit.edits.subscripts import END, SHORT_END, Cut, SubscriptError, axis_of


class Scalar(int):
    """A number that does not match shape `[1]`, with which a Gather would keep its axis."""


def indexed(op: Any, x: Any, key: object, is_term: Callable[[object], bool]) -> Any:
    items = subscripts.parse(key, is_term)
    picks = [item for item in items if isinstance(item, int | np.ndarray) or is_term(item)]
    arrays = [item for item in picks if not isinstance(item, int)]
    if arrays and (len(picks) > 1 or getattr(arrays[0], "dtype", None) == np.bool_):
        raise SubscriptError(
            "A pattern cannot index with a mask, or with an array beside another index, since "
            "models spell those in many ways. Write the nodes, as in op.GatherND(x, indices)."
        )
    built = _by_kind(op, x, list(items))
    return built | _in_turn(op, x, items) if sum(map(_does_work, items)) > 1 else built


def _does_work(item: Any) -> bool:
    return item is not ... and not (isinstance(item, slice) and subscripts.is_whole(item))


def _by_kind(op: Any, x: Any, items: list[Any]) -> Any:
    """As a tensor builds it: numbers, then all slices, then all new axes, then an array."""
    if not any(map(_does_work, items)):
        return op.Identity(x)
    for place in reversed(range(len(items))):
        if isinstance(items[place], int):
            x = op.Gather(x, Scalar(items[place]), axis=axis_of(items, place))
            del items[place]
    working = [(place, item) for place, item in enumerate(items) if _does_work(item)]
    x = _sliced(op, x, {axis_of(items, at): i for at, i in working if isinstance(i, slice)})
    if axes := [axis_of(items, at, with_new=True) for at, item in working if item is None]:
        x = op.Unsqueeze(x, axes=axes)
    for place, item in working:
        if item is not None and not isinstance(item, slice):
            x = op.Gather(x, item, axis=axis_of(items, place, with_new=True))
    return x


def _in_turn(op: Any, x: Any, items: list[Any]) -> Any:
    """As exporters write it: a node for each item, from left to right."""
    for place, item in enumerate(items):
        if not _does_work(item):
            continue
        # The items before it are done: a number's axis has gone, and a new axis is there.
        before = [i if i is ... else slice(None) for i in items[:place] if not isinstance(i, int)]
        after = [slice(None) for i in items[place + 1 :] if i is not None]
        axis = axis_of([*before, item, *after], len(before), with_new=True)
        if item is None:
            x = op.Unsqueeze(x, axes=[axis])
        elif isinstance(item, slice):
            x = _sliced(op, x, {axis: item})
        else:
            x = op.Gather(x, Scalar(item) if isinstance(item, int) else item, axis=axis)
    return x


def _sliced(op: Any, x: Any, slices: dict[int, slice]) -> Any:
    cuts = {axis: subscripts.cuts(item) for axis, item in slices.items()}
    if any(len(turns) > 1 for turns in cuts.values()):
        raise SubscriptError(
            "A pattern cannot slice backwards from a start below -1, since Slice and NumPy differ "
            "there. Write the node, as in op.Slice(x, starts, ends, axes, steps)."
        )
    firsts = {axis: turns[0] for axis, turns in cuts.items()}
    if len(firsts) > 1 and not all(isinstance(b, int) for cut in firsts.values() for b in cut):
        return reduce(lambda y, axis: _slice(op, y, {axis: firsts[axis]}), firsts, x)
    return _slice(op, x, firsts) if firsts else x


def _slice(op: Any, x: Any, cuts: dict[int, Cut]) -> Any:
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    all_ends = [ends, [SHORT_END if end == END else end for end in ends]][: 1 + (END in ends)]
    strides = None if set(steps) == {1} else steps
    return _either(
        [op.Slice(x, _vector(starts), _vector(e), list(cuts), strides) for e in all_ends]
    )


def _vector(bounds: list[Any]) -> Any:
    """A captured bound stands for the whole input."""
    return bounds if isinstance(bounds[0], int) else bounds[0]


def _either(terms: list[Any]) -> Any:
    return reduce(operator.or_, terms)
