"""Chains of Casts, of bounds, of negations, and of broadcasts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from graphedit.core.ir import reading
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import bypass
from graphedit.passes.fusions.tracing import CASTS
from graphedit.passes.steps import at
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Node

# By float type, the bits of its precision and of its exponent.
_FLOATS: dict[int, tuple[int, int]] = {
    TensorProto.FLOAT16: (11, 5),
    TensorProto.BFLOAT16: (8, 8),
    TensorProto.FLOAT: (24, 8),
    TensorProto.DOUBLE: (53, 11),
}
_RANGES: dict[int, tuple[int, int]] = {TensorProto.BOOL: (0, 1)}
_RANGES |= {
    getattr(TensorProto, name.upper()): (np.iinfo(name).min, np.iinfo(name).max)
    for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
}
_LEAST_RUN = 64
_SPREADING = ("Expand", "ConstantOfShape")
_BOUNDING = ("Clip", "Max", "Min", "Relu")
_NEVER_NEGATIVE = ("Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax")
_ROUNDING = ("Ceil", "Floor", "Round", "Sign")
# By operator, those after which it changes nothing.
_IDLE_AFTER = {"Abs": _NEVER_NEGATIVE, "Relu": _NEVER_NEGATIVE, "Sign": ("Sign",)}
_IDLE_AFTER |= dict.fromkeys(("Ceil", "Floor", "Round"), _ROUNDING)
_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "And", "Or", "Xor", "Where"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "MatMul"),
)


def _holds(wide: int, narrow: int) -> bool:
    """Whether each value of one element type is a value of the other."""
    if narrow in _FLOATS:
        return wide in _FLOATS and all(np.greater_equal(_FLOATS[wide], _FLOATS[narrow]))
    if narrow not in _RANGES or not (wide in _RANGES or wide in _FLOATS):
        return False
    low, high = _RANGES.get(wide) or (-(2 ** _FLOATS[wide][0]), 2 ** _FLOATS[wide][0])
    return low <= _RANGES[narrow][0] and _RANGES[narrow][1] <= high


@at("CastLike")
def cast_like_a_known_type(node: Node) -> None:
    """As a Cast it no longer needs its second input."""
    source, like = node.inputs
    if (wanted := known.elem(like)) and known.is_plain(node):
        node.replace("Cast", source, to=wanted, **node.attrs)


@at("Cast")
def two_casts(node: Node) -> None:
    if (earlier := known.link(node, node.inputs[0], *CASTS)) is None:
        return
    source = earlier.inputs[0]
    first, middle, last = known.elem(source), known.elem(earlier.output), node.argument("to")
    if not _holds(middle, first) or not (last in _FLOATS or last in _RANGES):
        return
    # An integer that does not fit wraps around, and a float does not.
    may_wrap = first in _RANGES and last in _RANGES and last != TensorProto.BOOL
    if first == last:
        bypass(node, source)
    elif last == TensorProto.BOOL and known.link(earlier, source, *CASTS):
        return  # onnxruntime 1.22 would drop the Cast before, even one that truncates.
    elif not (may_wrap and middle in _FLOATS) or _holds(last, first):
        node.set_input(0, source)


@at("Not")
def two_nots(node: Node) -> None:
    if earlier := known.link(node, node.inputs[0], "Not"):
        bypass(node, earlier.inputs[0])


@at("Where")
def negated_condition(node: Node) -> None:
    condition, first, second = node.inputs
    if earlier := known.link(node, condition, "Not"):
        node.replace("Where", earlier.inputs[0], second, first)


@at("Log")
def log_of_softmax(node: Node) -> None:
    if earlier := known.private_link(node, node.inputs[0], "Softmax"):
        node.replace("LogSoftmax", *earlier.inputs, **earlier.attrs)


@at(*_IDLE_AFTER)
def done_already(node: Node) -> None:
    if known.link(node, node.inputs[0], *_IDLE_AFTER[node.op_type]):
        bypass(node, node.inputs[0])


def bounds(node: Node) -> tuple[Any, Any]:
    """The least and the greatest value that it lets through."""
    low, high = [0 if node.op_type == "Relu" else -math.inf], [math.inf]
    if node.op_type == "Clip":
        low, high = [*known.listed(node, "min"), *low], [*known.listed(node, "max"), *high]
    elif node.op_type != "Relu":
        require(len(node.inputs) == 2 and known.dims(node.inputs[1]) == (), "it broadcasts")
        (low if node.op_type == "Max" else high)[0] = known.uniform(node.inputs[1])
    are_numbers = isinstance(low[0], int | float) and isinstance(high[0], int | float)
    require(are_numbers and low[0] <= high[0], "its bounds are not fixed, or cross")
    require(low[0] < math.inf and high[0] > -math.inf, "it lets no number through")
    return low[0], high[0]


@at(*_BOUNDING)
def two_bounds(node: Node) -> None:
    if (earlier := known.private_link(node, node.inputs[0], *_BOUNDING)) is None:
        return
    source, (low, high) = earlier.inputs[0], bounds(node)
    least, most = (min(max(bound, low), high) for bound in bounds(earlier))
    # A Clip that is there already shows that a runtime has one for this type.
    if "Clip" in (node.op_type, earlier.op_type):
        is_ready = source.dtype is not None
    else:
        is_ready = source.dtype == np.float32 and math.isfinite(most - least)
    if is_ready:
        given = {"min": least, "max": most}
        node.replace("Clip", source, **{k: v for k, v in given.items() if math.isfinite(v)})


def _is_restored(narrow: Any, wide: Any, others: list[Any], first_axis: int = 1) -> bool:
    """Whether the `others` have each size that `wide` adds. Axes count from the back."""
    for back in range(1, len(wide) + 1):
        size = wide[-back]
        if back <= len(narrow) and narrow[-back] == size is not None:
            continue
        theirs = [other[-back] for other in others if back <= len(other)]
        if back < first_axis or size is None or not (size in theirs or (size == 1 and theirs)):
            return False
    return True


def _has_short_runs(narrow: Any, wide: Any) -> bool:
    """Whether few elements lie between two repeats. onnxruntime expands those faster."""
    run = 1
    for own, size in zip(reversed(narrow), reversed(wide), strict=False):
        if own != size:
            break
        if not isinstance(size, int):
            return False
        run *= size
    return 1 < run < _LEAST_RUN


@at(*_BROADCASTING)
def broadcast_anyway(node: Node) -> None:
    """An operand need not be expanded to sizes that another operand has."""
    if not reading.follows(node, _SPREADING):
        return
    inputs = node.inputs
    for index, operand in enumerate(inputs):
        if (earlier := known.link(node, operand, *_SPREADING)) is None:
            continue
        source = earlier.inputs[0] if earlier.op_type == "Expand" else None
        narrow, wide = known.dims(source) if source else (), known.dims(operand)
        others = [known.dims(t) or () for t in inputs if t is not operand]
        first_axis = 3 if node.op_type == "MatMul" else 1
        if narrow is None or wide is None or (first_axis > 1 and len(narrow) < 2):
            continue
        is_large = first_axis == 1 and known.count(operand) > _LEAST_RUN**2
        if is_large and _has_short_runs(narrow, wide):
            continue
        if _is_restored(narrow, wide, others, first_axis):
            fill = None if source else np.asarray(earlier.argument("value", np.float32(0)))
            require(fill is None or fill.size == 1, "it is broken")
            node.set_input(index, source if fill is None else fill.reshape(()))
            return


@at("Expand")
def two_expands(node: Node) -> None:
    if (earlier := known.link(node, node.inputs[0], "Expand")) is None:
        return
    source = earlier.inputs[0]
    narrow, wide = known.sizes(source), known.sizes(earlier.output)
    if _is_restored(narrow, wide, [known.listed(node, "shape")]):
        node.set_input(0, source)
        return
    first, second = known.fixed(earlier, "shape"), known.fixed(node, "shape")
    rank = max(len(first), len(second))
    pairs = zip(*((1,) * (rank - len(own)) + own for own in (first, second)), strict=True)
    node.replace("Expand", source, [b if a == 1 else a for a, b in pairs])
