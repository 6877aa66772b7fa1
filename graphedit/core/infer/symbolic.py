"""Following sizes through the operators that compute shapes, which onnx does not do per node.

A size is a number, a symbol, a product such as `"2*batch*length"`, or None.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from onnx import TensorProto

from graphedit.ops.facts import INDEX_TYPES, MOST_VALUES, Dim, Fact, Shape, integers, is_known

Inputs = Sequence[Fact | None]
Attributes = Mapping[str, Any]
_NOTHING = Fact()
_PLAIN_PRODUCT = re.compile(r"[^-+/(), ]+")


def factors(dims: Iterable[Dim]) -> tuple[int, Counter[str]] | None:
    """The product of these sizes, as a number and symbols."""
    number, symbols = 1, Counter[str]()
    for dim in dims:
        if dim is None:
            return None
        if isinstance(dim, int):
            number *= dim
            continue
        # An exporter's own expression, such as "a + 2*b", is one factor.
        whole = dim if dim.startswith("(") else f"({dim})"
        for part in dim.split("*") if _PLAIN_PRODUCT.fullmatch(dim) else [whole]:
            if part.isdecimal():
                number *= int(part)
            else:
                symbols[part] += 1
    return number, symbols


def _spell(number: int, symbols: Counter[str]) -> Dim:
    if not symbols or not number:
        return number if abs(number) < 2**63 else None
    if number < 0 or symbols.total() > 8:
        return None
    return "*".join([str(number)] * (number != 1) + sorted(symbols.elements()))


def product(dims: Iterable[Dim]) -> Dim:
    rest = [dim for dim in dims if dim != 1]
    if len(rest) == 1:
        return rest[0]
    found = factors(rest)
    return None if found is None else _spell(*found)


def quotient(above: Iterable[Dim], below: Iterable[Dim]) -> Dim:
    """One product divided by another, if it divides exactly."""
    top, bottom = factors(above), factors(below)
    if top is None or bottom is None or not bottom[0] or top[0] % bottom[0] or bottom[1] - top[1]:
        return None
    return _spell(top[0] // bottom[0], top[1] - bottom[1])


def _arithmetic(op_type: str, a: Dim, b: Dim) -> Dim:
    if op_type == "Mul":
        return product([a, b])
    if isinstance(a, int) and isinstance(b, int):
        if op_type == "Div":
            return a // b if a >= 0 and b > 0 else None
        result = {"Add": a + b, "Sub": a - b, "Equal": int(a == b)}[op_type]
        return result if abs(result) < 2**63 else None
    if op_type == "Div":
        return quotient([a], [b])
    if a is None or b is None:
        return None
    if op_type == "Equal":
        negative = any(isinstance(side, int) and side < 0 for side in (a, b))
        return 1 if a == b else 0 if negative else None
    return a if b == 0 else b if op_type == "Add" and a == 0 else None


def _broadcast(lists: Sequence[Shape]) -> list[tuple[Dim, ...]] | None:
    length = max(map(len, lists))
    if any(len(values) not in (1, length) for values in lists):
        return None
    return list(zip(*(v * length if len(v) == 1 else v for v in lists), strict=False))


def _operand(inputs: Inputs, index: int) -> Fact:
    return (inputs[index] if index < len(inputs) else None) or _NOTHING


def _elements(fact: Fact) -> Shape | None:
    """The values of a short vector or scalar, unknown ones as None."""
    if fact.values is not None or fact.dims is None or len(fact.dims) > 1:
        return fact.values
    length = fact.dims[0] if fact.dims else 1
    return (None,) * length if isinstance(length, int) and length <= MOST_VALUES else None


def _values(op_type: str, attrs: Attributes, inputs: Inputs, result: Fact) -> Shape | None:
    first = _operand(inputs, 0)
    if op_type == "Shape":
        return None if first.dims is None else first.dims[attrs.get("start", 0) : attrs.get("end")]
    if op_type == "Size":
        return None if first.dims is None else (product(first.dims),)
    if op_type == "ConstantOfShape":
        length = _elements(result)
        fill = attrs.get("value")
        return None if length is None or fill is None else (int(fill.item()),) * len(length)
    if op_type == "Cast" and result.elem != TensorProto.INT64:
        fits = all(not isinstance(v, int) or abs(v) < 2**31 for v in first.values or ())
        return first.values if fits and result.elem == TensorProto.INT32 else None
    if op_type in ("Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape"):
        return first.values
    if op_type in ("Concat", "Add", "Sub", "Mul", "Div", "Equal", "Where"):
        lists = [v for fact in inputs if (v := _elements(fact or _NOTHING)) is not None]
        if len(lists) < len(inputs):
            return None
        if op_type == "Concat":
            return tuple(value for values in lists for value in values)
        rows = _broadcast(lists)
        if rows is None:
            return None
        if op_type == "Where":
            return tuple(a if c == 1 else b if c == 0 else None for c, a, b in rows)
        return tuple(_arithmetic(op_type, a, b) for a, b in rows)
    return None if first.values is None else _picked(op_type, attrs, inputs, first.values)


def _picked(op_type: str, attrs: Attributes, inputs: Inputs, values: Shape) -> Shape | None:
    if op_type == "Gather":
        indices = integers(_operand(inputs, 1).values)
        if indices is not None and all(-len(values) <= i < len(values) for i in indices):
            return tuple(values[i] for i in indices)
    if op_type == "Slice":
        starts = attrs.get("starts") or integers(_operand(inputs, 1).values)
        ends = attrs.get("ends") or integers(_operand(inputs, 2).values)
        has_steps = _operand(inputs, 4) is not _NOTHING
        steps = integers(_operand(inputs, 4).values) if has_steps else [1]
        if starts and ends and steps and steps[0]:
            return values[starts[0] : ends[0] : steps[0]]
    return None


def _reshaped(attrs: Attributes, inputs: Inputs) -> Shape | None:
    source, target = _operand(inputs, 0).dims, _elements(_operand(inputs, 1))
    if target is None:
        return None
    dims = list(target)
    for axis, dim in enumerate(target):
        if dim == 0 and not attrs.get("allowzero"):
            dims[axis] = source[axis] if source is not None and axis < len(source) else None
    # One size that is unknown follows from the others, just as a -1 does.
    gaps = [axis for axis, dim in enumerate(dims) if dim in (-1, None)]
    for axis in gaps:
        others = dims[:axis] + dims[axis + 1 :]
        dims[axis] = quotient(source, others) if source is not None and len(gaps) == 1 else None
    return tuple(dims)


def _expanded(attrs: Attributes, inputs: Inputs) -> Shape | None:
    source, target = _operand(inputs, 0).dims, _elements(_operand(inputs, 1))
    if source is None or target is None:
        return None
    rank = max(len(source), len(target))
    pairs = zip(*((1,) * (rank - len(s)) + s for s in (source, target)), strict=True)
    return tuple(
        b
        if a == 1
        else a
        if b in (1, a) or isinstance(a, int)
        else b
        if isinstance(b, int)
        else None
        for a, b in pairs
    )


def _ranged(attrs: Attributes, inputs: Inputs) -> Shape | None:
    start, limit, step = (_operand(inputs, index).values for index in range(3))
    return limit if start == (0,) and step == (1,) and limit and isinstance(limit[0], str) else None


def _flattened(attrs: Attributes, inputs: Inputs) -> Shape | None:
    source, axis = _operand(inputs, 0).dims, attrs.get("axis", 1)
    return None if source is None else (product(source[:axis]), product(source[axis:]))


def _sliced(attrs: Attributes, inputs: Inputs) -> Shape | None:
    """Axes that are not cut keep their size, even where the bounds are computed."""
    source, starts = _operand(inputs, 0).dims, _elements(_operand(inputs, 1))
    if source is None or starts is None:
        return None if source is None else (None,) * len(source)
    has_axes = _operand(inputs, 3) is not _NOTHING
    axes = integers(_operand(inputs, 3).values) if has_axes else range(len(starts))
    cut = range(len(source)) if axes is None else [axis % max(len(source), 1) for axis in axes]
    return tuple(None if axis in cut else dim for axis, dim in enumerate(source))


def _same_rank(attrs: Attributes, inputs: Inputs) -> Shape | None:
    source = _operand(inputs, 0).dims
    return None if source is None else (None,) * len(source)


def _resized(attrs: Attributes, inputs: Inputs) -> Shape | None:
    stretches = attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    sizes = _operand(inputs, 3).values if stretches and "axes" not in attrs else None
    return sizes or _same_rank(attrs, inputs)


def _windowed(attrs: Attributes, inputs: Inputs) -> Shape | None:
    """For Conv and pooling: an axis keeps its size if the padding makes up for the window."""
    source, weights = _operand(inputs, 0).dims, _operand(inputs, 1).dims
    kernel = integers(attrs.get("kernel_shape") or (weights or ())[2:])
    if source is None or not kernel or len(source) != len(kernel) + 2:
        return None
    count, mode = len(kernel), attrs.get("auto_pad", "NOTSET")
    strides, dilations = (attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = attrs.get("pads") or [0] * 2 * count
    windows = zip(source[2:], kernel, strides, dilations, pads, pads[count:], strict=False)
    kept = [
        dim if stride == 1 and ("SAME" in str(mode) or before + after == (size - 1) * gap) else None
        for dim, size, stride, gap, before, after in windows
    ]
    return None, None, *kept


def _padded(attrs: Attributes, inputs: Inputs) -> Shape | None:
    source, pads = _operand(inputs, 0).dims, attrs.get("pads") or _operand(inputs, 1).values
    if (
        source is None
        or not pads
        or len(pads) != 2 * len(source)
        or _operand(inputs, 3) is not _NOTHING
    ):
        return _same_rank(attrs, inputs)
    return tuple(d if pads[i] == pads[i + len(source)] == 0 else None for i, d in enumerate(source))


def _joined(attrs: Attributes, inputs: Inputs) -> Shape | None:
    """Where a size with a name is broadcast with sizes that have none, it is taken to hold."""
    shapes = [fact.dims for fact in inputs if fact is not None and fact.dims is not None]
    if len(shapes) < len(inputs):
        return None
    dims = []
    for column in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        named = {dim for dim in column if dim != 1 and is_known(dim)}
        dims.append(named.pop() if len(named) == 1 else None)
    return tuple(reversed(dims))


_SHAPES: dict[str, Callable[[Attributes, Inputs], Shape | None]] = {
    "Reshape": _reshaped,
    "Expand": _expanded,
    "ConstantOfShape": lambda attrs, inputs: _elements(_operand(inputs, 0)),
    "Range": _ranged,
    "Flatten": _flattened,
    "Slice": _sliced,
    "Resize": _resized,
    "Pad": _padded,
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), _windowed),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Where"), _joined),
    "Tile": _same_rank,
}
_CARRY_VALUES = {
    *("Shape", "Size", "Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape", "Gather", "Slice"),
    *("Concat", "Add", "Sub", "Mul", "Div", "Equal", "Where", "ConstantOfShape"),
}
OPERATORS = _CARRY_VALUES | _SHAPES.keys()


def sharpen(op_type: str, attrs: Attributes, inputs: Inputs, result: Fact) -> Fact:
    """onnx's `result` for a node's first output, with what the inputs' values add to it."""
    dims = _SHAPES[op_type](attrs, inputs) if op_type in _SHAPES else None
    if dims is not None and not any(isinstance(dim, int) and dim < 0 for dim in dims):
        if result.dims is not None and len(result.dims) == len(dims):
            dims = tuple(b if a is None else a for a, b in zip(result.dims, dims, strict=True))
        result = result._replace(
            dims=dims if len(result.dims or dims) == len(dims) else result.dims
        )
    is_short = result.dims is not None and len(result.dims) <= 1
    if op_type in _CARRY_VALUES and result.elem in INDEX_TYPES and is_short:
        values = _values(op_type, attrs, inputs, result)
        if values is not None and len(values) <= MOST_VALUES and (result.dims or len(values) == 1):
            result = result._replace(values=values, dims=(len(values),) if result.dims else ())
    return result
