"""What the element-wise nodes before a tensor tell about its values.

A tensor of which nothing is known counts as finite. Infinities and NaN are *expected* only where
a constant or an operator such as Log brings them in.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import constants
from graphedit.ops import Trait
from graphedit.passes.common import SMALL_BYTES, byte_count
from graphedit.passes.fusions import tracing
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_FURTHEST = 24
# How large an unknown value is taken to be. This much takes float16's lowest number to infinity.
ORDINARY = 16.0


class Interval(NamedTuple):
    """`low` and `high` are proved of all but NaN. `peak` is the expected finite magnitude."""

    low: float = -math.inf
    high: float = math.inf
    peak: float = ORDINARY
    is_whole: bool = False
    expects_infinity: bool = False
    expects_nan: bool = False

    @property
    def is_tame(self) -> bool:
        return not self.expects_infinity and not self.expects_nan

    @property
    def is_flag(self) -> bool:
        return self.is_whole and self.is_tame and self.within(0, 1)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


def largest(dtype: np.dtype[Any]) -> float:
    return float(arrays.number_range(dtype).max)


def _of_values(values: Any) -> Interval:
    values = values if values.dtype.kind in "iuf" else values.astype(np.float32)
    numbers, finite = values[~np.isnan(values)], values[np.isfinite(values)]
    low, high = (float(numbers.min()), float(numbers.max())) if numbers.size else (0.0, 0.0)
    peak = max(-float(finite.min(initial=0)), float(finite.max(initial=0)))
    is_whole = bool((np.floor(finite) == finite).all())
    return Interval(
        low, high, peak, is_whole, finite.size < numbers.size, numbers.size < values.size
    )


def _joined(*parts: Interval) -> Interval:
    low, high, peak, whole, infinity, nan = zip(*parts, strict=True)
    return Interval(min(low), max(high), max(peak), all(whole), any(infinity), any(nan))


def _negated(x: Interval) -> Interval:
    return x._replace(low=-x.high, high=-x.low)


def _absolute(x: Interval) -> Interval:
    return x._replace(low=max(x.low, -x.high, 0), high=x.magnitude)


def _sum(a: Interval, b: Interval) -> Interval:
    both = _joined(a, b)
    cancels = a.expects_infinity and b.expects_infinity and (both.low, both.high) == _ALL
    both = both._replace(expects_nan=both.expects_nan or cancels)
    return both._replace(low=a.low + b.low, high=a.high + b.high, peak=a.peak + b.peak)


def _product(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0.0 for x, y in product(a[:2], b[:2])]
    fades = any(x.expects_infinity and y.low <= 0 <= y.high for x, y in ((a, b), (b, a)))
    both = _joined(a, b)._replace(low=min(ends), high=max(ends), peak=a.peak * b.peak)
    return both._replace(expects_nan=both.expects_nan or fades)


def _inverse(x: Interval) -> Interval:
    if x.low <= 0 <= x.high:
        return Interval(expects_infinity=True, expects_nan=x.expects_nan)
    peak = 1 / _absolute(x).low if x.low == x.high else 1
    return Interval(1 / x.high, 1 / x.low, peak, expects_nan=x.expects_nan)


def _greater(a: Interval, b: Interval) -> Interval:
    return _joined(a, b)._replace(low=max(a.low, b.low))


def _lesser(a: Interval, b: Interval) -> Interval:
    return _joined(a, b)._replace(high=min(a.high, b.high))


def _rising(
    function: Callable[[Any], Any], least: float = -math.inf, most: float = math.inf
) -> Callable[[Interval], Interval]:
    """For a function that never falls, and is NaN outside of `least` and `most`."""

    def image(x: Interval) -> Interval:
        ends = np.clip(x[:2], least, most)
        with np.errstate(all="ignore"):
            low, high = function(ends).tolist()
            has_pole = bool(np.isinf(function(ends[np.isfinite(ends)])).any())
        is_outside = not x.within(least, most)
        infinity = x.expects_infinity or has_pole
        return Interval(low, high, ORDINARY, False, infinity, x.expects_nan or is_outside)

    return image


def _exponential(x: Interval) -> Interval:
    grown = _rising(np.exp)(x)
    return grown._replace(peak=grown.high)


def _power(base: Interval, exponent: Interval) -> Interval:
    is_fixed = exponent.low == exponent.high
    if is_fixed and exponent.is_whole and 0 < abs(exponent.low) <= ORDINARY:
        base = base if exponent.low % 2 else _absolute(base)
        factors = [base if exponent.low > 0 else _inverse(base)] * int(abs(exponent.low))
        return reduce(_product, factors)
    logarithm = _rising(np.log, 0)(base)
    power = _exponential(_product(logarithm, exponent))
    return (
        power._replace(peak=ORDINARY, expects_infinity=base.expects_infinity)
        if (exponent.within(0, 1))
        else power
    )


_ALL, _ZERO = (-math.inf, math.inf), Interval(0, 0, 0, True)
_RULES: dict[str, Callable[..., Interval]] = {
    "Abs": _absolute,
    "Acos": lambda x: _rising(lambda v: np.arccos(-v), -1, 1)(_negated(x)),
    "Acosh": _rising(np.arccosh, 1),
    "Add": _sum,
    "Asin": _rising(np.arcsin, -1, 1),
    "Atanh": _rising(np.arctanh, -1, 1),
    "Concat": _joined,
    "Cosh": lambda x: _exponential(_absolute(x))._replace(low=1),
    "Div": lambda a, b: _product(a, _inverse(b)),
    "Exp": _exponential,
    "Expm1": lambda x: _exponential(x)._replace(low=-1),
    "Log": _rising(np.log, 0),
    "Log1p": _rising(np.log1p, -1),
    "Max": lambda *xs: reduce(_greater, xs),
    "Min": lambda *xs: reduce(_lesser, xs),
    "Mod": lambda a, b: _product(a, _inverse(b))._replace(low=-b.magnitude, high=b.magnitude),
    "Mul": _product,
    "Neg": _negated,
    "Pow": _power,
    "Reciprocal": _inverse,
    "Relu": lambda x: _greater(x, _ZERO),
    "Sign": lambda x: Interval(-(x.low < 0), x.high > 0, 1, True, False, x.expects_nan),
    "Sinh": lambda x: Interval(peak=_exponential(_absolute(x)).peak, expects_nan=x.expects_nan),
    "Sqrt": _rising(np.sqrt, 0),
    "Sub": lambda a, b: _sum(a, _negated(b)),
    "Sum": lambda *xs: reduce(_sum, xs),
}
_BOUNDED = {"Sigmoid": 0, "HardSigmoid": 0, "Tanh": -1, "Erf": -1, "Sin": -1, "Cos": -1}
# The inputs whose elements it passes on.
_MIXING = {"Where": (1, 2), "ScatterND": (0, 2), "ScatterElements": (0, 2)}
_WITHIN_INPUT = ("ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", *tracing.CASTS)


def _is_embedding(table: Tensor) -> bool:
    """Such a weight is not worth reading. A causal mask may be as large, but is square."""
    is_large = table.is_constant and byte_count(table) > SMALL_BYTES
    return is_large and len(set((table.proved_shape or ())[-2:])) == 2


class _Search:
    def __init__(self) -> None:
        self._known: dict[Tensor, Interval] = {}
        self._depth = 0

    def of(self, tensor: Tensor) -> Interval:
        if tensor not in self._known:
            self._depth += 1
            self._known[tensor] = self._typed(tensor)
            self._depth -= 1
        return self._known[tensor]

    def _typed(self, tensor: Tensor) -> Interval:
        dtype, node = tensor.dtype, tensor.producer
        if dtype is None or not (dtype.kind in "biu" or arrays.is_float(dtype)):
            return Interval()
        if tensor.is_constant:
            return _of_values(tensor.value)
        if dtype.kind == "b":
            return Interval(0, 1, 1, True)
        is_known = node and self._depth <= _FURTHEST and tracing.is_op(node, node.op_type)
        found = self._made_by(node) if node and is_known else Interval()
        if math.isnan(found.low) or math.isnan(found.high):
            found = found._replace(low=-math.inf, high=math.inf)
        if dtype.kind in "iu":
            ends = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
            if not found.within(*ends) or not found.is_whole:
                return Interval(*ends, is_whole=True)
        return _rounded(found, dtype)

    def _made_by(self, node: Node) -> Interval:
        op_type, given = node.op_type, tracing.operands(node)
        if op_type == "Mul" and given[0] is given[1]:
            return _power(self.of(given[0]), Interval(2, 2, 2, True))
        if op_type in _RULES:
            return _RULES[op_type](*map(self.of, given))
        if op_type in _MIXING:
            return _joined(*(self.of(given[index]) for index in _MIXING[op_type]))
        if op_type == "ConstantOfShape":
            return _of_values(np.asarray(node.argument("value", 0.0)))
        if not given or (op_type == "MaxPool" and len(node.outputs) > 1):
            return Interval()
        if op_type == "MatMul":  # A Softmax's NaN reach the result of its attention.
            weights = self.of(given[0]) if tracing.maker(given[0], "Softmax") else _ZERO
            return Interval(expects_nan=weights.expects_nan)
        return self._from_first(node, given[0])

    def _setting(self, node: Node, name: str, default: float) -> Interval:
        given = node.argument(name, default)
        return self.of(given) if hasattr(given, "producer") else _of_values(np.asarray(given))

    def _from_first(self, node: Node, first: Tensor) -> Interval:
        op_type, entry = node.op_type, constants.entry_of(node)
        if op_type == "Gather" and _is_embedding(first):
            return Interval()
        if entry.has(Trait.MOVES_DATA) or op_type in _WITHIN_INPUT:
            return self.of(first)
        if op_type in ("Pad", "Trilu"):
            name = "value" if "value" in node.attrs else "constant_value"
            fill = self._setting(node, name, 0) if op_type == "Pad" else _ZERO
            return _joined(self.of(first), fill)
        if op_type == "Clip":
            low, high = self._setting(node, "min", -math.inf), self._setting(node, "max", math.inf)
            low, high = (end._replace(expects_infinity=False) for end in (low, high))
            return _lesser(_greater(self.of(first), low), high)
        if op_type == "Softmax":
            return Interval(0, 1, 1, expects_nan=not self.of(first).is_tame)
        if op_type in _BOUNDED:
            return Interval(_BOUNDED[op_type], 1, 1, expects_nan=self.of(first).expects_nan)
        if entry.has(Trait.ELEMENTWISE) or op_type in ("ReduceMean", "ReduceSum", "LogSoftmax"):
            x = self.of(first)
            is_positive = op_type.startswith("Reduce") and x.low >= 0
            return x._replace(low=0 if is_positive else -math.inf, high=math.inf, is_whole=False)
        return Interval()


def _rounded(exact: Interval, dtype: np.dtype[Any]) -> Interval:
    with np.errstate(all="ignore"):
        ends = np.array([*exact[:2], min(exact.peak, exact.magnitude)])
        low, high, peak = (ends.astype(dtype) if arrays.is_float(dtype) else ends).tolist()
    is_open = math.isinf(low) or math.isinf(high)
    infinity = is_open and (exact.expects_infinity or math.isinf(peak))
    peak = ORDINARY if math.isinf(peak) else peak
    return exact._replace(low=low, high=high, peak=peak, expects_infinity=infinity)


def interval_of(tensor: Tensor) -> Interval:
    return _Search().of(tensor)
