"""The operators that exports apply to constants, in NumPy and as onnxruntime computes them.

Importing `onnx.reference` takes longer than optimizing most models does, and it follows the
specification where onnxruntime does not.

A kernel takes the inputs by position and the attributes by name, so one serves the opsets before
and after a setting became an input. It raises what NumPy raises, or `ValueError`, for all that it
is not sure of. A sequence is a list, and several outputs are a tuple.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from graphedit.runtime.interpolation import resize
from graphedit.storage import arrays
from graphedit.storage.arrays import Array

Kernel = Callable[..., Any]
# Runtimes take some integers through floats, which hold those up to here.
_WHOLE = 2**24


def _need(holds: Any) -> None:
    if not holds:
        raise ValueError


def _ints(given: Any) -> list[int]:
    _need(np.ndim(given) == 1)
    return list(map(int, given))


def _is_whole(*values: Array) -> bool:
    return all(((np.abs(x, dtype=np.float64) <= _WHOLE) & (x == np.trunc(x))).all() for x in values)


def is_uniform(x: Array) -> bool:
    """Whether it is one number, spread over its shape."""
    return not any(step for step, size in zip(x.strides, x.shape, strict=True) if size > 1)


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    sizes = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(_ints(shape))]
    _need(min(sizes, default=0) >= -1)
    return x.reshape(sizes)


def _flatten(x: Array, axis: int) -> Array:
    _need(abs(axis) <= x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Array, axes: Any = None) -> Array:
    _need(axes is None or len(axes))
    return x.squeeze(None if axes is None else tuple(_ints(axes)))


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    count, cuts = len(starts), {}
    axes = range(count) if axes is None else _ints(axes)
    steps = [1] * count if steps is None else _ints(steps)
    for start, end, axis, step in zip(_ints(starts), _ints(ends), axes, steps, strict=True):
        size = x.shape[axis]
        # Going backward, onnxruntime has a meaning of its own for the largest ends.
        _need(step > 0 or (start >= -size and end < 2**31 - 1))
        cuts[axis % x.ndim] = slice(start, end, step)
    _need(len(cuts) == count > 0)
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def _gather(x: Array, indices: Array, axis: int) -> Any:
    _need(-x.ndim <= axis < x.ndim and x.size)
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


def _split(
    x: Array, split: Any = None, *, axis: int, count: int, num_outputs: int | None = None
) -> tuple[Array, ...]:
    size = x.shape[axis]
    sizes = [size // count] * count if split is None else _ints(split)
    _need(sum(sizes) == size and min(sizes) >= 0 and num_outputs in (None, count))
    return tuple(np.split(x, np.cumsum(sizes[:-1], dtype=int), axis))


def _split_to_sequence(x: Array, split: Any = None, *, axis: int, keepdims: int) -> list[Array]:
    size = x.shape[axis]
    _need(0 < size <= 4096 and (split is None or keepdims))
    if split is not None and split.ndim:
        return list(_split(x, split, axis=axis, count=len(split)))
    step = 1 if split is None else int(split)
    _need(step > 0)
    parts = np.split(x, range(step, size, step), axis)
    return parts if keepdims else [part.squeeze(axis) for part in parts]


def _sequence(*items: Array) -> list[Array]:
    _need(len({item.dtype for item in items}) == 1)
    return list(items)


def _concat_from_sequence(items: list[Array], axis: int, new_axis: int) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


def _tile(x: Array, repeats: Array) -> Array:
    _need(len(repeats) == x.ndim)
    return np.tile(x, _ints(repeats))


def _pad(x: Array, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Array:
    _need(mode == "constant" and axes is None and len(pads) == 2 * x.ndim and x.size)
    return np.pad(x, np.reshape(pads, (2, -1)).T, constant_values=0 if value is None else value)


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, _ints(shape)))


def _constant_of_shape(shape: Array, value: Any = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), _ints(shape))


def _range(start: Array, limit: Array, delta: Array, stash_type: int = 1) -> Array:
    """onnxruntime adds up the steps, so that fractions drift."""
    _need(start.ndim == limit.ndim == delta.ndim == 0 and start.dtype != np.float16)
    _need(_is_whole(start, limit, delta))
    return np.arange(int(start), int(limit), int(delta)).astype(start.dtype)


def _trilu(x: Array, k: Any = None, *, upper: int) -> Array:
    rows, columns = x.shape[-2:]
    diagonal = 0 if k is None else max(-rows, min(k.item(), columns))
    if not is_uniform(x) or not x.size:
        return np.triu(x, diagonal) if upper else np.tril(x, diagonal)
    # A mask's rows are windows on one line, so that even a huge one takes no memory.
    offsets = np.arange(1 - rows, columns)
    is_kept = offsets >= diagonal if upper else offsets <= diagonal
    line = np.where(is_kept, x.flat[0], x.dtype.type(0))
    return np.broadcast_to(np.lib.stride_tricks.sliding_window_view(line, columns)[::-1], x.shape)


def _non_zero(x: Array) -> Array:
    _need(x.ndim)
    return np.array(np.nonzero(x), np.int64)


def _converted(x: Array, dtype: Any) -> Array:
    if x.dtype.kind == "f" and dtype.kind in "iu" and x.size:
        bounds = np.iinfo(dtype)
        _need(bounds.min <= float(x.min()) and float(x.max()) <= min(bounds.max, 2**62))
    if dtype == np.float16 and x.dtype.kind != "f":
        x = x.astype(np.float32)
    # Through float32, as some versions go, it would be rounded twice.
    _need(dtype != np.float16 or x.dtype != np.float64)
    return x.astype(dtype, copy=False)


def _cast(x: Array, to: int, saturate: int = 1, round_mode: str = "") -> Array:
    return _converted(x, arrays.numpy_dtype(to))


def _cast_like(x: Array, like: Array, saturate: int = 1, round_mode: str = "") -> Array:
    return _converted(x, like.dtype)


def traps(a: Array, b: Array) -> bool:
    """Dividing an integer by 0, or the least one by -1, can end the process in onnxruntime."""
    if a.dtype.kind not in "iu":
        return False
    is_least = a == np.iinfo(a.dtype).min
    return not b.all() or bool(a.dtype.kind == "i" and is_least.any() and (b == -1).any())


def _div(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _mod(a: Array, b: Array, fmod: int) -> Any:
    _need(fmod if a.dtype.kind == "f" else not fmod or _is_whole(a, b))
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _whole_power(x: Array, y: Array) -> Any:
    result = np.power(x, y, dtype=np.float64)
    _need(_is_whole(x, result, y * 2) and x.dtype != np.float16)
    return result.astype(x.dtype)


def _power(x: Array, y: Array) -> Any:
    _need(x.dtype.kind == "f" and np.isfinite(x).all())
    return np.power(x, y, dtype=np.float64).astype(x.dtype)


def _has_no_nan(x: Array) -> bool:
    return x.dtype.kind != "f" or not np.isnan(x).any()


def _extreme(choose: Kernel, *values: Array) -> Any:
    _need(all(map(_has_no_nan, values)))
    return reduce(choose, values)


def _clip(x: Array, min: Any = None, max: Any = None) -> Any:
    """A bound that is left out is the largest finite number."""
    _need(np.isfinite(x).all())
    for choose, bound in (np.maximum, min), (np.minimum, max):
        if bound is not None:
            x = _extreme(choose, x, np.asarray(bound, x.dtype).reshape(()))
    return x


def _reduce(
    function: Kernel, x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Any:
    _need(x.size and x.ndim and np.isfinite(x).all())
    along = () if axes is None else tuple(_ints(axes))
    _need(along or not noop_with_empty_axes)
    return function(x, axis=along or None, keepdims=bool(keepdims))


def _whole_total(function: Kernel, x: Array, **settings: Any) -> Any:
    """No order of adding or multiplying changes it."""
    largest = np.maximum(np.abs(x, dtype=np.float64), 1)
    _need(x.dtype != np.float16 and _is_whole(x, function(largest, **settings)))
    return function(x, dtype=x.dtype, **settings)


def _cum_sum(x: Array, axis: Array, exclusive: int, reverse: int) -> Any:
    _need(x.ndim and not exclusive and not reverse)
    return _whole_total(np.cumsum, x, axis=axis.item())


def _widened(function: Kernel, *values: Array, **settings: Any) -> Any:
    """For floats. Runtimes compute float16 in float32."""
    dtype = values[0].dtype
    _need(dtype.kind == "f")
    wide = [x.astype(np.float32) if dtype == np.float16 else x for x in values]
    return function(*wide, **settings).astype(dtype, copy=False)


def _turning(function: Kernel, x: Array) -> Any:
    """Far from 0, how the angle is reduced shows."""
    _need((np.abs(x) < 2**15).all())
    return _widened(function, x)


def _of(function: Kernel) -> Kernel:
    """A ufunc would take one input too many for the place of its result."""
    return (lambda x: function(x)) if function.nin == 1 else lambda a, b: function(a, b)  # type: ignore[attr-defined]


# These give the very numbers that onnxruntime gives.
EXACT: dict[str, Kernel] = {
    "Abs": _of(np.abs),
    "Add": _of(np.add),
    "And": _of(np.logical_and),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Ceil": _of(np.ceil),
    "Clip": _clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConcatFromSequence": _concat_from_sequence,
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cum_sum,
    "Div": _div,
    "Equal": _of(np.equal),
    "Expand": _expand,
    "Flatten": _flatten,
    "Floor": _of(np.floor),
    "Gather": _gather,
    "Greater": _of(np.greater),
    "GreaterOrEqual": _of(np.greater_equal),
    "Identity": lambda x: x,
    "IsNaN": _of(np.isnan),
    "Less": _of(np.less),
    "LessOrEqual": _of(np.less_equal),
    "Max": partial(_extreme, np.maximum),
    "Min": partial(_extreme, np.minimum),
    "Mod": _mod,
    "Mul": _of(np.multiply),
    "Neg": _of(np.negative),
    "NonZero": _non_zero,
    "Not": _of(np.logical_not),
    "Or": _of(np.logical_or),
    "Pad": _pad,
    "Pow": _whole_power,
    "Range": _range,
    "ReduceMax": partial(_reduce, np.max),
    "ReduceMin": partial(_reduce, np.min),
    "ReduceProd": partial(_reduce, partial(_whole_total, np.prod)),
    "ReduceSum": partial(_reduce, partial(_whole_total, np.sum)),
    "Relu": lambda x: _extreme(np.maximum, x, np.zeros((), x.dtype)),
    "Reshape": _reshape,
    "Round": _of(np.rint),
    "SequenceAt": lambda items, position: items[position.item()],
    "SequenceConstruct": _sequence,
    "SequenceLength": lambda items: np.int64(len(items)),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
    "Slice": _slice,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": _squeeze,
    "Sub": _of(np.subtract),
    "Tile": _tile,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Trilu": _trilu,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, _ints(axes)),
    "Where": lambda condition, a, b: np.where(condition, a, b),
    "Xor": _of(np.logical_xor),
}
# These may round another way.
ROUNDED: dict[str, Kernel] = {
    "Cos": partial(_turning, np.cos),
    "Exp": partial(_widened, _of(np.exp)),
    "Log": partial(_widened, _of(np.log)),
    "MatMul": partial(_widened, _of(np.matmul)),
    "Pow": _power,
    "Reciprocal": partial(_widened, _of(np.reciprocal)),
    "ReduceMean": partial(_reduce, partial(_widened, np.mean)),
    "ReduceSum": partial(_reduce, partial(_widened, np.sum)),
    "Resize": resize,
    "Sin": partial(_turning, np.sin),
    "Sqrt": partial(_widened, _of(np.sqrt)),
    "Tanh": partial(_widened, _of(np.tanh)),
}
