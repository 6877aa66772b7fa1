"""What a rule is given: one use of an operator, without the graph around it."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from graphedit.ops import facts
from graphedit.ops.facts import MOST_VALUES, Fact, Values
from graphedit.storage.arrays import Array
from graphedit.symbolic import ContradictionError, Expr, Size, at_most, broadcast
from graphedit.symbolic.conditions import Condition

# The sizes of an input. Each is a number or an expression: one that is unknown has a label.
Dims = tuple[Size, ...]


class UnknownError(Exception):
    """A rule needs what is not known before the model runs."""


class Call:
    """The getters raise `UnknownError`, so a rule can be written as if all were known.

    A rule raises `ContradictionError` for a node that cannot run.
    """

    def __init__(
        self,
        inputs: Sequence[Fact | None],
        attrs: Mapping[str, Any],
        outputs: int,
        version: int,
        may_be_zero: Container[Size] = (),
    ) -> None:
        # An omitted input is None. `attrs` has the schema's defaults too.
        self.inputs, self.attrs, self.outputs, self.version = inputs, attrs, outputs, version
        self._may_be_zero = may_be_zero
        self.conditions: list[Condition] = []
        self.presumed: list[Expr] = []
        self.was_cautious = False

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def fact(self, index: int = 0) -> Fact:
        return (self.inputs[index] if index < len(self.inputs) else None) or facts.UNKNOWN

    def present(self) -> list[int]:
        return [index for index, fact in enumerate(self.inputs) if fact is not None]

    def shape(self, index: int = 0) -> Dims:
        dims = self.fact(index).dims
        if dims is None:
            raise UnknownError
        return cast("Dims", dims)

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    def values(self, index: int = 0) -> Values:
        """The elements of a small input, flattened, with None for those that are unknown."""
        values = self.fact(index).values
        if values is not None:
            return values
        count = math.prod(self.numbers(self.shape(index)))
        if not 0 <= count <= MOST_VALUES:
            raise UnknownError
        return (None,) * count

    def array(self, index: int = 0) -> Array:
        return np.array(self.values(index), object).reshape(self.numbers(self.shape(index)))

    def extent(self, index: int = 0) -> tuple[Size, Size]:
        fact = self.fact(index)
        if fact.extent is not None:
            return fact.extent
        values = self.values(index)
        if len(values) == 1 and isinstance(values[0], int | Expr):
            return values[0], values[0]
        numbers = self.numbers(values or (None,))
        return min(numbers), max(numbers)

    def setting(self, name: str, index: int) -> Values | None:
        """A list that is an attribute in some opsets and an input in others. None if left out."""
        if name in self.attrs:
            return tuple(np.ravel(self.attrs[name]).tolist())
        return self.values(index) if self.has(index) else None

    def numbers(self, values: Sequence[object]) -> list[int]:
        found = facts.integers(values)
        if found is None:
            raise UnknownError
        return found

    def axis(self, axis: int, rank: int) -> int:
        """The axis, counted from the front."""
        if not -rank <= axis < rank:
            raise ContradictionError(f"there is no axis {axis} at rank {rank}")
        return axis % rank

    def axes(self, axes: Sequence[object], rank: int) -> list[int]:
        return [self.axis(axis, rank) for axis in self.numbers(axes)]

    def require_equal(self, *sizes: Size) -> Size:
        """The node runs only if these are one size. Gives the plainest way to write it."""
        best = max(sizes, key=facts.certainty)
        for size in sizes:
            if size != best:
                self._require(Condition(size, "==", best))
        return best

    def expect_equal(self, first: Size, second: Size) -> None:
        """The two are likely to be one size, though the node may run if they are not."""
        if first != second:
            self._require(Condition(first, "==", second, is_certain=False))

    def require_at_most(self, small: Size, large: Size, *, is_certain: bool = True) -> None:
        if not at_most(small, large):
            self._require(Condition(small, "<=", large, is_certain))

    def _require(self, condition: Condition) -> None:
        if condition.leaves:
            self.conditions.append(condition)
        elif condition.is_certain:
            raise ContradictionError(" ".join(map(str, condition[:3])) + " does not hold")

    def broadcast(self, shapes: Iterable[Sequence[Size | None]]) -> facts.Sizes:
        """The shape that these broadcast to."""
        result: list[Size | None] = []
        for column in zip_longest(*map(reversed, shapes), fillvalue=1):
            sizes = [size for size in dict.fromkeys(column) if size is not None and size != 1]
            if len(sizes) < 2 and None not in column:
                result.append(sizes[0] if sizes else 1)
                continue
            # Either may be 1 instead, so this is no more than a hint.
            for other in sizes[1:]:
                self.expect_equal(other, sizes[0])
            size = broadcast(*sizes)
            result.append(size if None not in column or at_most(2, size) else None)
        return tuple(reversed(result))

    def presume_positive(self, size: Size) -> bool:
        """Whether the rule may take the size to be 1 or more.

        That is so where a 0 would leave one of the model's outputs empty, which only the whole
        model can tell. Inference checks it afterwards, and asks the rule again if it fails.
        """
        if at_most(1, size):
            return True
        if not isinstance(size, Expr) or size in self._may_be_zero:
            self.was_cautious = True
            return False
        self.presumed.append(size)
        return True


def product(sizes: Iterable[Size | None]) -> Size:
    """For a rule, which cannot tell if one of them is unknown."""
    result: Size = 1
    for size in sizes:
        if size is None:
            raise UnknownError
        result = result * size
    return result


def same_shape(call: Call) -> Dims:
    """The commonest shape rule."""
    return call.shape()
