"""The classes of change that many operators share, and small parts of rewrites."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from graphedit.ops import schemas
from graphedit.ops.versions.draft import (
    BlockedError,
    Draft,
    Reference,
    Value,
    default_of,
    require,
)
from graphedit.ops.versions.table import Change
from graphedit.storage import arrays

END = 2**63 - 1


def new_attribute(name: str, neutral: Any = None) -> Change:
    """The older operator acts as with its default, or with `neutral` in each entry of a list."""

    def down(draft: Draft) -> None:
        wanted = draft.default(name) if neutral is None else neutral
        for value in draft.options(name):
            is_neutral = value is None or np.all(np.asarray(value) == wanted)
            require(is_neutral, f"{name}={value!r} needs opset {since(draft)}")
        draft.attrs.pop(name, None)

    return Change(name, down=down)


def new_hint(name: str) -> Change:
    """An attribute that bears only on types or outputs that the older operator lacks."""
    return Change(name, down=lambda draft: draft.attrs.pop(name, None))


def dropped_hint(name: str) -> Change:
    """An attribute that never bore on the result."""
    return Change(name, up=lambda draft: draft.attrs.pop(name, None))


def new_values(name: str, *values: str) -> Change:
    def down(draft: Draft) -> None:
        for value in draft.options(name):
            require(value not in values, f"{name}={value!r} needs opset {since(draft)}")

    return Change(name, down=down)


def new_default(name: str) -> Change:
    """The default that was in force is written out."""

    def write_out(draft: Draft) -> None:
        given = draft.attrs.get(name)
        if given is None or (isinstance(given, Reference) and None in given.values):
            draft.attrs[name] = draft.get(name)

    return Change(name, write_out, write_out)


def new_input(name: str, index: int) -> Change:
    def down(draft: Draft) -> None:
        require(not draft.input(index), f"its input {name!r} needs opset {since(draft)}")
        draft.set_input(index, None)

    return Change(name, down=down)


def new_output(name: str, index: int) -> Change:
    """It is the last one. Where nothing uses it, it goes."""

    def down(draft: Draft) -> None:
        is_used = any(value and value.is_used for value in draft.outputs[index:])
        require(not is_used, f"its output {name!r} needs opset {since(draft)}")
        del draft.outputs[index:]

    return Change(name, down=down)


def became_input(name: str, index: int, input_name: str = "") -> Change:
    """An attribute of whole numbers became a list of int64."""

    def up(draft: Draft) -> None:
        given = draft.attrs.get(name)
        is_list = isinstance(given, Reference) and given.kind == AttributeProto.INTS
        if is_list and None not in draft.options(name):
            value = draft.emit("Constant", elem=TensorProto.INT64, value_ints=draft.attrs.pop(name))
            draft.set_input(index, value)
        elif (numbers := draft.pop(name)) is not None:
            draft.set_input(index, Value.of(np.ravel(numbers), np.int64))

    def down(draft: Draft) -> None:
        value = draft.input(index)
        if value and value.reference and value.reference.kind == AttributeProto.INTS:
            draft.attrs[name] = value.reference
        elif value:
            draft.attrs[name] = draft.constant(index).ravel().tolist()
        draft.set_input(index, None)

    return Change(f"{name} {input_name}", up, down)


def negative_axes(name: str, rank: Callable[[Draft], int] = Draft.rank) -> Change:
    """The attribute may count from the back of a tensor of this rank."""

    def down(draft: Draft) -> None:
        older = schemas.definition(draft.op_type, since(draft) - 1)
        always_allowed = older and default_of(older, name)
        options = [o for o in draft.options(name) if o is not None and o != always_allowed]
        if any(np.any(np.asarray(option) < 0) for option in options):
            draft.attrs[name] = from_front(draft.get(name), rank(draft))

    return Change(name, down=down)


def from_front(axes: Any, rank: int) -> Any:
    """For an axis or a list of them."""
    array = np.asarray(axes)
    require(np.all(abs(array) <= rank), f"it has no axis {array.tolist()} at rank {rank}")
    return np.where(array < 0, array + rank, array).tolist()


def incompatible(arguments: str, cause: str) -> Change:
    """No node crosses, in either direction."""

    def refuse(draft: Draft) -> None:
        raise BlockedError(cause)

    return Change(arguments, refuse, refuse)


def relaxed(arguments: str) -> Change:
    """What was required became optional, or was renamed. The older schema says what fits."""
    return Change(arguments)


def since(draft: Draft) -> int:
    """The opset that gave the draft's operator the definition that it has now."""
    return max(v for v in schemas.versions(draft.op_type) if v <= draft.version)


def number_like_input(draft: Draft, number: float | arrays.Array) -> Value:
    """An attribute's floats, as a constant of the type that the first input and the output have."""
    elem = draft.fact().elem or (draft.outputs[0] or Value()).fact.elem
    if elem:
        return Value.of(number, arrays.numpy_dtype(elem))
    require(draft.target >= 15, "the element type of its input is not known")
    return draft.emit("CastLike", np.asarray(number, np.float32), draft.inputs[0], elem=0)


def as_float32(array: arrays.Array | None) -> float | None:
    """The one number in it, if a float attribute holds that exactly."""
    if array is None or array.size != 1 or array.dtype.kind in "OSUc":
        return None
    with np.errstate(over="ignore"):
        number = float(array.astype(np.float32).item())
    return number if number == array.item() or np.isnan(number) else None


def shape_of(draft: Draft, index: int) -> Value:
    return draft.emit("Shape", draft.inputs[index], elem=TensorProto.INT64)


def size_along(draft: Draft, axis: int) -> Value:
    """Of the first input, as a list of one int64."""
    if isinstance(size := draft.size(axis), int):
        return Value.of([size], np.int64)
    return draft.emit("Slice", shape_of(draft, 0), [axis], [axis + 1 or END])


def count_from_front(draft: Draft, index: int, size: Value) -> None:
    """Add `size`, a list of one int64, to those integers of an input that are negative."""
    given, known, dtype = draft.inputs[index], draft.known(index), draft.dtype(index)
    elem, fixed = arrays.elem_type(dtype), size.array
    if fixed is not None and known is not None:
        draft.inputs[index] = Value.of(np.where(known < 0, known + fixed.item(), known), dtype)
        return
    if fixed is not None:
        size = Value.of(fixed.item(), dtype)
    else:
        size = draft.emit("Squeeze", size, [0])
        size = size if dtype == np.int64 else draft.emit("Cast", size, to=elem)
    # Without Where, which came with opset 9.
    is_negative = draft.emit("Less", given, Value.of(0, dtype), elem=TensorProto.BOOL)
    shift = draft.emit("Mul", draft.emit("Cast", is_negative, to=elem), size)
    draft.inputs[index] = draft.emit("Add", given, shift)
