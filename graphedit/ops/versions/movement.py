"""Version steps of the operators that move, cut and pad."""

from __future__ import annotations

import math

import numpy as np

from graphedit.ops import facts
from graphedit.ops.versions.changes import (
    END,
    as_float32,
    became_input,
    count_from_front,
    from_front,
    negative_axes,
    new_attribute,
    new_values,
    number_like_input,
    size_along,
)
from graphedit.ops.versions.draft import Draft, Value, require
from graphedit.ops.versions.table import Change, step
from graphedit.symbolic import Expr, at_most


def _flatten_as_reshape(draft: Draft) -> None:
    """Below opset 9, Flatten takes only floats."""
    if draft.fact().elem in (0, *facts.FLOATS):
        return
    axis, sizes = draft.get("axis"), facts.integers(draft.fact().dims)
    if sizes and all(sizes):
        draft.become("Reshape", draft.inputs[0], [math.prod(sizes[:axis]), -1])
    elif axis in (0, 1):
        draft.become("Reshape", draft.inputs[0], [1 - axis, -1])


def _fill_value_up(draft: Draft) -> None:
    value = draft.pop("value")
    if value and "constant" in draft.options("mode"):
        draft.set_input(2, number_like_input(draft, value))


def _fill_value_down(draft: Draft) -> None:
    if draft.input(2) and "constant" in draft.options("mode"):
        value = draft.attrs["value"] = as_float32(draft.constant(2))
        require(value is not None, "its fill value is no float32, which needs opset 11")
    draft.set_input(2, None)


def _pad_every_axis(draft: Draft) -> None:
    if draft.input(3):
        rank, axes = draft.rank(), draft.constant(3).ravel()
        axes = from_front(axes, rank)
        # Where each amount comes from, in the given ones with a 0 after them.
        places = np.full((2, rank), 2 * len(axes))
        places[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
        if (pads := draft.known(1)) is not None:
            draft.inputs[1] = Value.of(np.append(pads, 0)[places.ravel()], np.int64)
        elif axes != list(range(rank)):
            padded = draft.emit("Concat", draft.inputs[1], [0], axis=0)
            draft.inputs[1] = draft.emit("Gather", padded, places.ravel().tolist())
    draft.set_input(3, None)


def _require_no_zero(draft: Draft) -> None:
    """A 0 now copies the input's size, which does no harm where that is the size asked for."""
    if any(draft.options("allowzero")):
        known = draft.known(1)
        wanted = draft.fact(1).values if known is None else known.ravel().tolist()
        for axis, size in enumerate([None] if wanted is None else wanted):
            is_safe = isinstance(size, int | Expr) and (
                size in (-1, draft.size(axis)) or at_most(1, size)
            )
            require(is_safe, "it has allowzero=1 and may be given a 0, which needs opset 14")
    draft.attrs.pop("allowzero", None)


def _slice_the_shape(draft: Draft) -> None:
    start, end = draft.pop("start"), draft.pop("end")
    if start or end is not None:
        draft.then("Slice", [start], [END if end is None else end])


def _require_unit_steps(draft: Draft) -> None:
    require(not draft.input(4) or np.all(draft.constant(4) == 1), "steps need opset 10")
    draft.set_input(4, None)


def _slice_axes_from_front(draft: Draft) -> None:
    if (given := draft.input(3)) and not given.is_never_negative:
        if (axes := draft.known(3)) is None:
            count_from_front(draft, 3, Value.of([draft.rank()], np.int64))
        else:
            draft.inputs[3] = Value.of(from_front(axes, draft.rank()), axes.dtype)


def _count_the_parts(draft: Draft) -> None:
    sizes = draft.input(1)
    if sizes is None:
        draft.attrs["num_outputs"] = len(draft.outputs)
    else:
        require(None not in sizes.cases, "a call of its function leaves out its input 'split'")


def _size_the_parts(draft: Draft) -> None:
    """Before opset 18, parts without sizes had to be equal. Now the last may be smaller."""
    count, has_count = len(draft.outputs), any(draft.options("num_outputs"))
    draft.attrs.pop("num_outputs", None)
    if not has_count or count == 1:
        return
    axis = draft.get("axis")
    size = draft.size(axis)
    if size is not None and size % count == 0:
        return
    if isinstance(size, int):
        part = -(-size // count)
        require(part * (count - 1) < size, f"{size} cannot be split into {count} parts")
        draft.set_input(1, Value.of([part] * (count - 1) + [size - part * (count - 1)], np.int64))
        return
    whole = size_along(draft, axis)
    rounded_up = draft.emit("Div", draft.emit("Add", whole, [count - 1]), [count])
    if draft.target < 13:  # There, Split's sizes cannot be computed.
        _slice_the_parts(draft, rounded_up, axis)
        return
    rest = draft.emit("Sub", whole, draft.emit("Mul", rounded_up, [count - 1]))
    draft.set_input(1, draft.emit("Concat", *[rounded_up] * (count - 1), rest, axis=0))


def _slice_the_parts(draft: Draft, length: Value, axis: int) -> None:
    x, start = draft.inputs[0], Value.of([0], np.int64)
    for number, part in enumerate(draft.outputs[:-1], 1):
        end = draft.emit("Mul", length, [number]) if number > 1 else length
        draft.emit("Slice", x, start, end, [axis])
        draft.before[-1].outputs, start = [part], end
    del draft.outputs[:-1]
    draft.become("Slice", x, start, [END], [axis])


def _require_some_axes(draft: Draft) -> None:
    is_empty = [] in draft.options("axes") or draft.size(0, 1) == 0
    require(not is_empty, "runtimes differ on what an empty list of axes squeezes")


def _sort_axes(draft: Draft) -> None:
    if any(axes and axes != sorted(axes) for axes in draft.options("axes")):
        draft.attrs["axes"] = sorted(draft.get("axes"))


_SOME_AXES = Change("", _require_some_axes, _require_some_axes)
_ANY_ORDER = Change(down=_sort_axes)

step("Concat Flatten Split", 11, negative_axes("axis"))
step("DepthToSpace", 11, new_attribute("mode"))
step("SpaceToDepth", 28, new_attribute("mode"))
step("Flatten", 9, Change(down=_flatten_as_reshape))
step(
    "Pad",
    11,
    became_input("pads", 1),
    Change("value constant_value", _fill_value_up, _fill_value_down),
)
step("Pad", 18, Change("axes", down=_pad_every_axis))
step("Pad", 19, new_values("mode", "wrap"))
step("Reshape", 14, Change("allowzero", down=_require_no_zero))
step("Shape", 15, Change("start end", down=_slice_the_shape))
step(
    "Slice",
    10,
    Change("steps", down=_require_unit_steps),
    became_input("starts", 1),
    became_input("ends", 2),
    became_input("axes", 3),
)
step("Slice", 11, Change(down=_slice_axes_from_front))
step("Split", 13, became_input("split", 1))
step("Split", 18, Change("num_outputs", _count_the_parts, _size_the_parts))
step("Squeeze", 11, negative_axes("axes"), _ANY_ORDER)
step("Squeeze", 13, _SOME_AXES, became_input("axes", 1))
step("Unsqueeze", 11, negative_axes("axes", lambda d: d.rank() + len(d.get("axes"))), _ANY_ORDER)
step("Unsqueeze", 13, became_input("axes", 1))
