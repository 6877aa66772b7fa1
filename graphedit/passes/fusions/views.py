"""Following a tensor's axes through nodes that only reshape, transpose or repeat it.

An index along an axis is written in *digits*: where heads are folded into the batch, one axis has
two. A *layout* says which digits each axis of a tensor holds, so two tensors with the same layout
are equal however an exporter got from one to the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cmp_to_key
from typing import TYPE_CHECKING, NamedTuple

from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import RESHAPES, Sizes
from graphedit.symbolic import Size, exact_quotient

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_FURTHEST = 24


class Digit(NamedTuple):
    """`index // stride % size`, of the index that has this role."""

    role: int
    size: Size
    stride: Size = 1


Axis = tuple[Digit, ...]
Layout = tuple[Axis, ...]


class Place(NamedTuple):
    """A tensor on a trail, and what the trail's first tensor is a multiple of it by."""

    tensor: Tensor
    layout: Layout
    factor: float = 1.0


class View(NamedTuple):
    """`tensor`, transposed by `order` and then reshaped to `sizes`."""

    tensor: Tensor
    order: tuple[int, ...]
    sizes: Sizes

    @property
    def transposed_sizes(self) -> Sizes:
        own = tracing.sizes_of(self.tensor)
        return tuple(own[axis] for axis in self.order)

    @property
    def is_transposed(self) -> bool:
        return self.order != tuple(sorted(self.order))

    @property
    def cost(self) -> int:
        """How many nodes it takes."""
        return self.is_transposed + (self.transposed_sizes != self.sizes)


def axis_of(digits: Iterable[Digit]) -> Axis:
    """In its one form: no digit has size 1, and neighbours that make one digit are joined."""
    joined: list[Digit] = []
    for digit in digits:
        last = joined[-1] if joined else None
        if digit.size == 1:
            continue
        if last and last.role == digit.role and last.stride == digit.size * digit.stride:
            joined[-1] = Digit(digit.role, last.size * digit.size, digit.stride)
        else:
            joined.append(digit)
    return tuple(joined)


def layout_of(digits: Iterable[Digit]) -> Layout:
    """An axis for each digit."""
    return tuple(axis_of([digit]) for digit in digits)


def digits_of(role: int, sizes: Sizes) -> list[Digit]:
    """One index, spread over axes of these sizes."""
    digits: list[Digit] = []
    stride: Size = 1
    for size in reversed(sizes):
        digits.insert(0, Digit(role, size, stride))
        stride = stride * size
    return digits


def flattened(layout: Iterable[Axis]) -> Axis:
    return axis_of(digit for axis in layout for digit in axis)


def _reshaped(layout: Layout, sizes: Sizes) -> Layout | None:
    pending, axes = list(flattened(layout)), list[Axis]()
    for size in reversed(sizes):
        own: list[Digit] = []
        left = size
        while left != 1:
            if not pending:
                return None
            digit = pending.pop()
            if (rest := exact_quotient(left, digit.size)) is None:
                if (outer := exact_quotient(digit.size, left)) is None:
                    return None
                pending.append(Digit(digit.role, outer, digit.stride * left))
                digit, rest = digit._replace(size=left), 1
            own.insert(0, digit)
            left = rest
        axes.insert(0, tuple(own))
    return None if pending else tuple(axes)


def _before_repeating(layout: Layout, after: Sizes, before: Sizes) -> Layout | None:
    """Expand and Tile put their copies in an axis's outermost digit."""
    start, axes = len(after) - len(before), []
    for axis, whole, part in zip(layout[start:], after[start:], before, strict=True):
        copies = exact_quotient(whole, part)
        if copies is None or (split := _reshaped((axis,), (copies, part))) is None:
            return None
        axes.append(split[1])
    return tuple(axes)


def permutation(node: Node, rank: int) -> list[int] | None:
    """A Transpose's order, if it is one for this rank."""
    order = node.argument("perm") or list(range(rank))[::-1]
    return order if sorted(order) == list(range(rank)) else None


def _earlier(place: Place) -> Place | None:
    if (multiple := tracing.scaled(place.tensor)) is not None:
        return Place(multiple[0], place.layout, place.factor * multiple[1])
    if (source := tracing.copied(place.tensor)) is not None:
        return place._replace(tensor=source)
    if (node := tracing.maker(place.tensor, "Transpose", "Expand", "Tile", *RESHAPES)) is None:
        return None
    source = tracing.operands(node)[0]
    if (before := tracing.known_sizes(source)) is None:
        return None
    if node.op_type == "Transpose":
        order = permutation(node, len(before))
        layout = tuple(place.layout[order.index(i)] for i in sorted(order)) if order else None
    elif node.op_type in RESHAPES:
        layout = _reshaped(place.layout, before)
    else:
        layout = _before_repeating(place.layout, tracing.sizes_of(place.tensor), before)
    return None if layout is None else Place(source, layout, place.factor)


def _later(place: Place) -> Place | None:
    node = tracing.sole_reader(place.tensor)
    if node is None or not tracing.is_op(node, "Identity", "Transpose", *RESHAPES):
        return None
    if (after := tracing.known_sizes(node.output)) is None:
        return None
    if node.op_type == "Transpose":
        order = permutation(node, len(after))
        layout = tuple(place.layout[axis] for axis in order) if order else None
    else:
        layout = _reshaped(place.layout, after)
    return None if layout is None else Place(node.output, layout)


def trail(tensor: Tensor, layout: Layout, *, downstream: bool = False) -> Iterator[Place]:
    """The tensor, and those that it is made from. Downstream, those made from it and no other."""
    place: Place | None = Place(tensor, layout)
    for _ in range(_FURTHEST):
        if place is None or tracing.known_sizes(place.tensor) is None:
            return
        yield place
        place = _later(place) if downstream else _earlier(place)


def _outer_first(first: Digit, second: Digit) -> int:
    is_outer = exact_quotient(first.stride, second.stride) is not None
    return first.role - second.role or (-1 if is_outer else 1)


def view_of(place: Place, wanted: Sequence[Digit]) -> View | None:
    """The tensor with an axis for each of these digits, if a Transpose and a Reshape can do it."""
    layout, goal = place.layout, layout_of(wanted)
    sizes = tuple(digit.size for digit in wanted)
    empty = [index for index, axis in enumerate(layout) if not axis]
    if len(layout) == len(goal) and set(layout) == set(goal):
        order = [layout.index(axis) if axis else empty.pop(0) for axis in goal]
        return View(place.tensor, tuple(order), sizes)
    by_digit = cmp_to_key(_outer_first)
    full = sorted(set(range(len(layout))) - set(empty), key=lambda i: by_digit(layout[i][0]))
    order = [full.pop(0) if axis else index for index, axis in enumerate(layout)]
    is_same = flattened(layout[index] for index in order) == flattened(goal)
    return View(place.tensor, tuple(order), sizes) if is_same else None
