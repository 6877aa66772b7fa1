"""Operators that sum up, rank or accumulate along axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphedit.ops import axes
from graphedit.ops.axes import Axes, Labels, Settings
from graphedit.ops.call import Call, UnknownError, same_shape
from graphedit.ops.facts import FLOATS, Sizes
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.symbolic import Size, maximum, minimum, product_of


def reduction(combine: Callable[[list[Size]], Size] | None = None) -> Operator:
    """`combine` gives the result for a list of whole numbers and expressions."""
    values = combine and partial(_reduced_values, combine)
    return Operator(Kind.REDUCTION, shape=_reduced_shape, values=values, axes=_reduction_axes)


def _reduced_axes(call: Call) -> list[int]:
    if "axis" in call.attrs:
        return [call.axis(call.attrs["axis"], call.rank())]
    named = call.setting("axes", 1)
    if not named:
        return [] if call.attrs.get("noop_with_empty_axes") else list(range(call.rank()))
    return call.axes(named, call.rank())


def _reduced_shape(call: Call) -> Sizes:
    keeps = call.attrs.get("keepdims", 1)
    try:
        reduced = _reduced_axes(call)
    except UnknownError:
        if keeps:
            return tuple(1 if size == 1 else None for size in call.shape())
        if (
            "axis" in call.attrs
            or call.setting("axes", 1)
            or call.attrs.get("noop_with_empty_axes")
        ):
            raise
        return ()
    sizes = enumerate(call.shape())
    return tuple(1 if i in reduced else size for i, size in sizes if keeps or i not in reduced)


def _reduced_values(combine: Callable[[list[Size]], Size], call: Call) -> Any:
    if call.fact().elem in FLOATS or None in call.values():  # Floats round by their order.
        raise UnknownError
    array, reduced = call.array(), sorted(set(_reduced_axes(call)))
    last = np.moveaxis(array, reduced, range(-len(reduced), 0))
    rows = last.reshape(-1, int(np.prod([array.shape[axis] for axis in reduced])))
    return [combine(list(row)) for row in rows]


def _reduction_axes(call: Call) -> Axes:
    reduced, own = _reduced_axes(call), axes.labels(call.rank())
    result = own if call.attrs.get("keepdims", 1) else tuple(a for a in own if a not in reduced)

    def follow(source: Labels, _: Labels) -> Settings:
        moved = axes.positions(reduced, source)
        return {"axis": moved[0]} if "axis" in call.attrs else {"axes": moved} if moved else {}

    # A scalar has no axis to name, and naming none would take in any new one.
    inputs = (own, None)[: len(call.inputs)]
    return Axes(inputs, (result,), frozenset(reduced), follow if own else None)


def _top_shape(call: Call) -> Sizes:
    shape, axis = call.shape(), call.axis(call.attrs["axis"], call.rank())
    is_known = "k" in call.attrs or call.fact(1).values is not None
    (count,) = (call.setting("k", 1) if is_known else None) or (None,)
    if count is not None:
        call.require_at_most(count, shape[axis])
    return (*shape[:axis], count, *shape[axis + 1 :])


def _running_axes(call: Call) -> Axes:
    (axis,) = call.numbers(call.values(1))
    return axes.along(call, axis, name=1)


RANKING = Trait.PIECEWISE | Trait.RANKS

register("ArgMax ArgMin", reduction().with_traits(RANKING))
register("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare", reduction())
register("ReduceSum", reduction(sum))
register("ReduceProd", reduction(product_of))
register("ReduceMin", reduction(lambda sizes: minimum(*sizes)).with_traits(Trait.PIECEWISE))
register("ReduceMax", reduction(lambda sizes: maximum(*sizes)).with_traits(Trait.PIECEWISE))
register("TopK", Operator(Kind.REDUCTION, RANKING, _top_shape, axes=axes.along_axis))
register("CumProd CumSum", Operator(Kind.REDUCTION, shape=same_shape, axes=_running_axes))
register("LogCumSumExp", Operator(Kind.REDUCTION, shape=same_shape, axes=axes.along_axis))
