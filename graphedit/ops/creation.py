"""Operators that make a tensor from sizes and settings, or that tell a tensor's sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from graphedit.ops.call import Call, UnknownError, same_shape
from graphedit.ops.facts import Sizes, Values
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.storage import arrays
from graphedit.symbolic import Expr, Size, at_most, maximum, product_of


def _sizes(call: Call) -> Values:
    return call.shape()[call.attrs.get("start", 0) : call.attrs.get("end")]


def _shape_shape(call: Call) -> Sizes:
    return (None,) if call.fact().dims is None else (len(_sizes(call)),)


def _fill(call: Call) -> arrays.Array:
    value: arrays.Array = call.attrs.get("value", np.zeros(1, np.float32))
    return value


def _filled_values(call: Call) -> Values:
    return (_fill(call).item(),) * math.prod(call.numbers(call.values()))


def _range_bounds(call: Call) -> tuple[Any, Any, Any]:
    (start,), (limit,), (step,) = map(call.values, range(3))
    if None in (start, limit, step):
        raise UnknownError
    is_whole = all(not isinstance(v, float) or v.is_integer() for v in (start, limit, step))
    if is_whole and all(isinstance(v, Expr) or abs(v) <= 2**24 for v in (start, limit, step)):
        start, limit, step = (int(v) if isinstance(v, float) else v for v in (start, limit, step))
    return start, limit, step


def _range_length(call: Call) -> Size | None:
    start, limit, step = bounds = _range_bounds(call)
    if not any(isinstance(bound, float) for bound in bounds):
        if at_most(step, 0):
            start, limit, step = -start, -limit, -step
        return maximum((limit - start - 1) // step + 1, 0) if at_most(0, step) else None
    if any(isinstance(bound, Expr) for bound in bounds):
        return None
    # The count is proved only where it does not hang on the precision of the division.
    kind: Any = np.dtype(arrays.numpy_dtype(call.fact().elem)).type
    span = kind(limit) - kind(start)
    quotients = span / kind(step), float(span) / step, (limit - start) / step
    counts = {max(math.ceil(quotient), 0) for quotient in quotients}
    return counts.pop() if len(counts) == 1 else None


def _range_shape(call: Call) -> Sizes:
    try:
        return (_range_length(call),)
    except UnknownError:
        return (None,)


def _range_values(call: Call) -> Values:
    start, _, step = _range_bounds(call)
    if isinstance(start, float) or isinstance(step, float):
        raise UnknownError
    (length,) = call.numbers([_range_length(call)])
    return tuple(start + index * step for index in range(length))


def _range_extent(call: Call) -> tuple[Size, Size]:
    start, limit, step = _range_bounds(call)
    return (start, limit - 1) if at_most(0, step) else (limit + 1, start)


def _dtype_or_first(call: Call) -> int:
    return call.attrs.get("dtype") or call.fact().elem


register("Constant", Operator())
register("Shape", Operator(Kind.MOVEMENT, Trait.READS_SHAPE, _shape_shape, values=_sizes))
register(
    "Size",
    Operator(
        Kind.MOVEMENT,
        Trait.READS_SHAPE,
        lambda call: (),
        values=lambda call: (product_of(call.shape()),),
    ),
)
register(
    "ConstantOfShape",
    Operator(
        Kind.MOVEMENT,
        shape=Call.values,
        elems=lambda call: arrays.elem_type(_fill(call).dtype),
        values=_filled_values,
        sizes_input=0,
    ),
)
register(
    "Range", Operator(Kind.MOVEMENT, shape=_range_shape, values=_range_values, extent=_range_extent)
)
register("EyeLike", Operator(shape=same_shape, elems=_dtype_or_first))

register(
    "Bernoulli RandomNormalLike RandomUniformLike",
    Operator(traits=Trait.RANDOM, shape=same_shape, elems=_dtype_or_first),
)
register(
    "RandomNormal RandomUniform",
    Operator(
        traits=Trait.RANDOM,
        shape=lambda call: tuple(call.attrs["shape"]),
        elems=lambda call: call.attrs.get("dtype", TensorProto.FLOAT),
    ),
)
register(
    "Multinomial",
    Operator(
        traits=Trait.RANDOM,
        shape=lambda call: (call.shape()[0], call.attrs["sample_size"]),
        elems=lambda call: call.attrs["dtype"],
    ),
)
