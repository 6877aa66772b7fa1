"""Operators that pick or set elements by their positions."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from graphedit.ops import axes
from graphedit.ops.axes import Axes, Labels, Settings
from graphedit.ops.call import Call, UnknownError, same_shape
from graphedit.ops.facts import Sizes
from graphedit.ops.movement import moving
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.symbolic import Size, at_most, maximum, minimum
from graphedit.symbolic.conditions import LowerBounds

# Exporters write "to the end" as one of these, and onnxruntime reads them so at any step.
_TO_THE_END = (2**31 - 1, 2**63 - 1)
# No axis is this long.
_ENDLESS = 2**62
# A start, an end and a step.
Bounds = tuple[Size | None, Size | None, Size | None]


def _slice_bounds(call: Call) -> dict[int, Bounds]:
    named = call.setting("axes", 3)
    count = len(named if named is not None else call.setting("starts", 1) or ())

    def column(name: str, index: int, default: int | None) -> Sizes:
        if name in call.attrs or call.fact(index).values:
            return call.setting(name, index) or ()
        return (None if call.has(index) else default,) * count

    columns = column("starts", 1, None), column("ends", 2, None), column("steps", 4, 1)
    cut = call.axes(range(count) if named is None else named, call.rank())
    return dict(zip(cut, zip(*columns, strict=True), strict=True))


def _position(index: Size, size: Size, low: int, high: Size) -> Size | None:
    """Where an index points, counting a negative one from the end, and kept from low to high."""
    if (isinstance(index, int) and abs(index) >= _ENDLESS) or index in _TO_THE_END:
        return high if at_most(0, index) else minimum(low, high)
    if at_most(0, index):
        return minimum(index, high)
    if at_most(index, -1):
        return minimum(maximum(index + size, low), high)
    # One such as `n - 1` is negative only where the axis is empty, and then nothing is taken.
    bounds = LowerBounds()
    bounds.learn(size)
    return minimum(maximum(index, low), high) if bounds.is_at_least(index, 0) else None


def _slice_length(size: Size, bounds: Bounds) -> Size | None:
    start, end, step = bounds
    if start is None or end is None or not isinstance(step, int):
        return None
    if step > 0:
        first, stop = (_position(index, size, 0, size) for index in (start, end))
    elif end in _TO_THE_END:  # The specification gives nothing, and onnxruntime all the rest.
        return None
    else:
        first, stop = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    if first is None or stop is None:
        return None
    span = maximum(stop - first if step > 0 else first - stop, 0)
    return (span + abs(step) - 1) // abs(step)


def _sliced(call: Call) -> Sizes:
    shape = call.shape()
    try:
        cuts = _slice_bounds(call)
    except UnknownError:
        return (None,) * len(shape)
    return tuple(_slice_length(n, cuts[i]) if i in cuts else n for i, n in enumerate(shape))


def _sliced_values(call: Call) -> Any:
    array = call.array()
    for axis, bounds in _slice_bounds(call).items():
        size, (start, _, step) = array.shape[axis], call.numbers(bounds)
        first, length = call.numbers(
            [_position(start, size, 0, size - (step < 0)), _slice_length(size, bounds)]
        )
        array = array.take([first + index * step for index in range(length)], axis)
    return array


def _slice_axes(call: Call) -> Axes:
    named = _slice_bounds(call)

    def follow(source: Labels, _: Labels) -> Settings:
        return {"axes": axes.positions(named, source)}

    wholes = [(0, end, 1) for end in _TO_THE_END]
    cut = [axis for axis, bounds in named.items() if bounds not in wholes]
    return axes.through(call, cut, follow)


def _require_in_range(call: Call, size: Size) -> None:
    """Indices must lie inside the axis. An extent may be wider than they are, so it is a hint."""
    values = call.fact(1).values
    with suppress(UnknownError):
        low, high = call.extent(1)
        is_certain = values is not None and None not in values
        call.require_at_most(high + 1, size, is_certain=is_certain)
        call.require_at_most(-low, size, is_certain=is_certain)


def _gathered(call: Call) -> Sizes:
    shape, axis = call.shape(), call.axis(call.attrs["axis"], call.rank())
    _require_in_range(call, shape[axis])
    return (*shape[:axis], *call.shape(1), *shape[axis + 1 :])


def _gathered_values(call: Call) -> Any:
    indices = call.numbers(call.values(1))
    if call.rank() == 1:
        return tuple(call.values()[index] for index in indices)
    return call.array().take(indices, call.attrs["axis"])


def _gather_axes(call: Call) -> Axes:
    own, axis = axes.labels(call.rank()), call.axis(call.attrs["axis"], call.rank())

    def follow(source: Labels, _: Labels) -> Settings:
        return {"axis": source.index(axis)}

    picked = tuple(range(len(own), len(own) + call.rank(1)))
    result = (*own[:axis], *picked, *own[axis + 1 :])
    return Axes((own, picked), (result,), frozenset([axis]), follow, fixed_inputs=frozenset([1]))


def _elements_shape(call: Call) -> Sizes:
    if call.fact().dims is not None:
        axis = call.axis(call.attrs["axis"], call.rank())
        _require_in_range(call, call.shape()[axis])
        for index, (taken, size) in enumerate(zip(call.shape(1), call.shape(), strict=True)):
            if index != axis:
                call.require_at_most(taken, size, is_certain=False)
    return call.shape(1)


def _elements_axes(call: Call) -> Axes:
    """The indices may cover only the start of another axis, which then is cut as well."""
    along = axes.along(call, call.attrs["axis"], data=len(call.inputs))
    pairs = enumerate(zip(call.shape(), call.shape(1), strict=True))
    cut = {axis for axis, (size, taken) in pairs if size != taken}
    return replace(along, worked_on=along.worked_on | cut)


def _gathered_nd(call: Call) -> Sizes:
    *outer, depth = call.shape(1)
    (taken,) = call.numbers([depth])
    return (*outer, *call.shape()[call.attrs.get("batch_dims", 0) + taken :])


def _gather_nd_axes(call: Call) -> Axes:
    own, shared = axes.labels(call.rank()), call.attrs.get("batch_dims", 0)
    (taken,) = call.numbers(call.shape(1)[-1:])
    indices = (*own[:shared], *range(len(own), len(own) + call.rank(1) - shared))
    picked = frozenset((*own[shared : shared + taken], indices[-1]))
    return Axes((own, indices), ((*indices[:-1], *own[shared + taken :]),), picked, None)


def _nonzero_shape(call: Call) -> Sizes:
    # For a scalar, the specification has no rows and onnxruntime has one.
    return len(call.fact().dims or ()) or None, None


def _compressed(call: Call) -> Sizes:
    if "axis" not in call.attrs:
        return (None,)
    cut = call.axis(call.attrs["axis"], call.rank())
    return tuple(None if axis == cut else size for axis, size in enumerate(call.shape()))


def _one_hot_shape(call: Call) -> Sizes:
    shape, axis = call.shape(), call.axis(call.attrs["axis"], call.rank() + 1)
    (depth,) = call.fact(1).values or (None,)
    return (*shape[:axis], int(depth) if isinstance(depth, float) else depth, *shape[axis:])


_LOOKS_UP = Trait.MOVES_DATA | Trait.LOOKS_UP

register("Slice", moving(shape=_sliced, values=_sliced_values, axes=_slice_axes))
register(
    "Gather",
    Operator(Kind.MOVEMENT, _LOOKS_UP, _gathered, values=_gathered_values, axes=_gather_axes),
)
register("GatherElements", Operator(Kind.MOVEMENT, _LOOKS_UP, _elements_shape, axes=_elements_axes))
register("GatherND", moving(shape=_gathered_nd, axes=_gather_nd_axes))
register(
    "Scatter ScatterElements",
    Operator(Kind.MOVEMENT, Trait.LOOKS_UP, same_shape, axes=_elements_axes),
)
register("ScatterND TensorScatter", Operator(Kind.MOVEMENT, shape=same_shape))
register("NonZero", Operator(Kind.MOVEMENT, Trait.PIECEWISE, _nonzero_shape))
register("Compress", moving(shape=_compressed).with_traits(Trait.PIECEWISE))
register("OneHot", Operator(Kind.MOVEMENT, Trait.ADDS_AXES, _one_hot_shape))
