"""Which values a mask can hold, as far as its constants and its types prove that."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import constants
from graphedit.ops import Trait
from graphedit.passes.fusions import tracing

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
_MOST_NODES = 64


class Range(NamedTuple):
    """The bounds of the finite elements, and whether there can be others."""

    low: float
    high: float
    may_be_infinite: bool = False


_ANY = Range(-np.inf, np.inf, True)


def just_above_lowest(dtype: Any) -> Any:
    lowest = np.finfo(dtype).min
    return np.nextafter(lowest, type(lowest)(0))


def _of_values(values: Any) -> Range:
    finite = values[np.isfinite(values)]
    ends = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return Range(*ends, finite.size < values.size)


def _joined(ranges: Iterable[Range]) -> Range:
    lows, highs, infinities = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), any(infinities))


def _rounded(exact: Range, dtype: Any) -> Range:
    with np.errstate(over="ignore"):
        ends = np.array(exact[:2]).astype(dtype)
    low, high = np.nan_to_num(ends).tolist()
    return Range(low, high, exact.may_be_infinite or not np.isfinite(ends).all())


class _Search:
    def __init__(self) -> None:
        self.allowance = _MOST_NODES

    def range_of(self, tensor: Tensor) -> Range:
        dtype, node = tensor.dtype, tensor.producer
        self.allowance -= 1
        if dtype is None or dtype.kind not in "biuf":
            return _ANY
        if tensor.is_constant:
            return _of_values(tensor.value)
        if dtype.kind != "f":
            limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            return Range(float(limits[0]), float(limits[1]))
        is_known = self.allowance > 0 and node and tracing.is_op(node, node.op_type)
        return _rounded(self._made_by(node) if node and is_known else _ANY, dtype)

    def _made_by(self, node: Node) -> Range:
        given, op_type = tracing.operands(node), node.op_type
        if op_type == "ConstantOfShape":
            return _of_values(np.asarray(node.argument("value", 0.0)))
        if op_type == "Where":
            return _joined([self.range_of(given[1]), self._where_false(node)])
        if op_type == "Concat":
            return _joined(map(self.range_of, given))
        if op_type == "Trilu":
            return _joined([self.range_of(given[0]), Range(0, 0)])
        if op_type in ("Pad", "Max"):
            others = given[2:3] if op_type == "Pad" else given[1:]
            return _joined([Range(0, 0), *map(self.range_of, [given[0], *others])])
        if op_type in tracing.CASTS or constants.entry_of(node).has(Trait.MOVES_DATA):
            return self.range_of(given[0])
        if op_type in _ARITHMETIC:
            left, right = map(self.range_of, given)
            ends = [_ARITHMETIC[op_type](a, b) for a, b in product(left[:2], right[:2])]
            return Range(min(ends), max(ends), left.may_be_infinite or right.may_be_infinite)
        return _ANY

    def _where_false(self, node: Node) -> Range:
        """`where(x == lowest, ..., x)` lets no lowest number through."""
        flags, _, tensor = tracing.operands(node)
        found, test = self.range_of(tensor), tracing.maker(flags, "Equal")
        dtype: Any = tensor.dtype
        is_tested = test and test.inputs[0] is tensor
        if test and is_tested and tracing.number(tracing.operands(test)[1]) == np.finfo(dtype).min:
            return found._replace(low=max(found.low, float(just_above_lowest(dtype))))
        return found


def range_of(tensor: Tensor) -> Range:
    return _Search().range_of(tensor)
