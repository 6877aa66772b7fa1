"""Where the elements of a tensor lie, once it is stored for a convolution. Nothing here edits.

An index is written in digits, as in `fusions/views.py`, and a digit's role is its axis. A Reshape
or a Transpose then only renames digits. Queries of `[B,S,C]` that are stored as `[B,C,1,S]`, and
the same as `[B,heads,S,64]`:

>>> tokens = Form(((Digit(0, 2),), (Digit(2, 384),), (), (Digit(1, 9),)))
>>> heads = tokens.reshaped((2, 9, 384), (2, 9, 6, 64))
>>> heads.slots[CHANNELS]
(Digit(role=2, size=6, stride=1), Digit(role=3, size=64, stride=1))
>>> heads.with_apart(heads.slots[CHANNELS][:1]).sizes
(2, 64, 1, 9)
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cmp_to_key
from itertools import chain, pairwise, product
from typing import NamedTuple

from graphedit.passes.fusions.tracing import Sizes
from graphedit.passes.fusions.views import Axis, Digit, Layout, axis_of, digits_of, layout_of
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import Size, exact_quotient, product_of

BATCH, CHANNELS, HEIGHT, WIDTH = range(4)
# More heads than this would make more nodes than they are worth.
MOST_PIECES = 256
# The value of each digit that tells one piece from the others.
Index = dict[Digit, int]


class Form(NamedTuple):
    """A digit that is in neither place is one along which the tensor only repeats."""

    # The digits that each stored axis holds, outermost first.
    slots: Layout
    # The digits whose every value has a stored tensor of its own, called a piece.
    apart: Axis = ()

    @property
    def sizes(self) -> Sizes:
        """Of each piece."""
        return tuple(map(size_of, self.slots))

    @property
    def stored(self) -> Axis:
        return tuple(chain.from_iterable(self.slots))

    @property
    def digits(self) -> Axis:
        return self.apart + self.stored

    def indices(self) -> Iterator[Index]:
        """One for each piece, in their order."""
        for values in product(*map(range, numbers(self.apart))):
            yield dict(zip(self.apart, values, strict=True))

    def mapped(self, change: Callable[[Digit], Iterable[Digit]]) -> Form:
        """With other digits in the place of each."""
        slots = (tuple(new for digit in slot for new in change(digit)) for slot in self.slots)
        return Form(tuple(slots), tuple(new for digit in self.apart for new in change(digit)))

    def joined(self) -> Form:
        """Its one spelling."""
        return Form(tuple(map(axis_of, self.slots)), axis_of(self.apart))

    def renamed(self, roles: Mapping[int, int] | Sequence[int]) -> Form:
        return self.mapped(lambda digit: [digit._replace(role=roles[digit.role])])

    def without(self, is_gone: Callable[[Digit], bool]) -> Form:
        return self.mapped(lambda digit: () if is_gone(digit) else (digit,))

    def with_slot(self, place: int, digits: Iterable[Digit]) -> Form:
        return Form((*self.slots[:place], tuple(digits), *self.slots[place + 1 :]), self.apart)

    def with_apart(self, digits: Iterable[Digit]) -> Form:
        added = tuple(digit for digit in digits if digit not in self.apart)
        require(math.prod(numbers(self.apart + added)) <= MOST_PIECES, "it has too many heads")
        return Form(self.without(added.__contains__).slots, self.apart + added)

    def place_of(self, role: int) -> int | None:
        """The slot with the innermost of its stored digits."""
        own = outermost_first(digit for digit in self.stored if digit.role == role)
        return next(i for i, slot in enumerate(self.slots) if own[-1] in slot) if own else None

    def size_along(self, role: int) -> Size:
        return size_of(digit for digit in self.digits if digit.role == role)

    def reshaped(self, old: Sizes, new: Sizes) -> Form:
        """The same storage, for a tensor that is reshaped from the sizes `old`."""
        require(product_of(old) == product_of(new), "the sizes are not proved to match")
        before, after = digits_of(0, old), digits_of(0, new)
        flat = self.mapped(lambda d: [Digit(0, d.size, d.stride * before[d.role].stride)]).joined()

        def in_new_axes(digit: Digit) -> Iterator[Digit]:
            for part in _cut(digit, [axis.stride for axis in after]):
                role = next((i for i, axis in enumerate(after) if _lies_in(part, axis)), None)
                if role is None:
                    raise DeclinedError("its axes do not divide the new ones")
                yield Digit(role, part.size, part.stride // after[role].stride)

        return flat.mapped(in_new_axes).joined()


def plain(sizes: Sizes) -> Form:
    """As the model has the tensor."""
    return Form(layout_of(Digit(axis, size) for axis, size in enumerate(sizes)))


def size_of(digits: Iterable[Digit]) -> Size:
    return product_of(digit.size for digit in digits)


def numbers(digits: Iterable[Digit]) -> tuple[int, ...]:
    sizes = [digit.size for digit in digits]
    fixed = tuple(size for size in sizes if isinstance(size, int))
    require(len(fixed) == len(sizes), "a size is free")
    return fixed


def position(digits: Axis, index: Index) -> int:
    """The number that these digits spell. Those that the index lacks are 0."""
    total = 0
    for digit, size in zip(digits, numbers(digits), strict=True):
        total = total * size + index.get(digit, 0)
    return total


def _divides(part: Size, whole: Size) -> bool:
    return part == 1 or part == whole or exact_quotient(whole, part) is not None


def _lies_in(part: Digit, whole: Digit) -> bool:
    top = whole.stride * whole.size
    return _divides(whole.stride, part.stride) and _divides(part.stride * part.size, top)


def _larger_first(first: Size, second: Size) -> int:
    return -1 if _divides(second, first) else 1


def _falling(strides: Iterable[Size]) -> list[Size]:
    """Each is a multiple of the next, or they cannot be the strides of one index."""
    ordered = sorted(set(strides), key=cmp_to_key(_larger_first))
    require(all(_divides(b, a) for a, b in pairwise(ordered)), "its axes do not divide each other")
    return ordered


def outermost_first(digits: Iterable[Digit]) -> Axis:
    """In the order of their axes, and in each from the largest stride."""

    def compared(first: Digit, second: Digit) -> int:
        return first.role - second.role or _larger_first(first.stride, second.stride)

    return tuple(sorted(digits, key=cmp_to_key(compared)))


def _cut(digit: Digit, strides: Iterable[Size]) -> Axis:
    top = digit.stride * digit.size
    inside = (s for s in strides if _divides(digit.stride, s) and _divides(s, top))
    ends = _falling([top, *inside, digit.stride])
    parts = tuple(Digit(digit.role, above // below, below) for above, below in pairwise(ends))
    return parts if len(parts) > 1 else (digit,)


def in_common_digits(*forms: Form) -> list[Form]:
    """Spelled so that any two digits are the same or have nothing in common."""
    ends: defaultdict[int, set[Size]] = defaultdict(set)
    for digit in chain.from_iterable(form.digits for form in forms):
        ends[digit.role] |= {digit.stride, digit.stride * digit.size}
    cuts = {role: _falling(own) for role, own in ends.items() if len(own) > 2}
    return [form.mapped(lambda digit: _cut(digit, cuts.get(digit.role, ()))) for form in forms]


def repeats(form: Form, sizes: Mapping[int, Size]) -> Axis:
    """The digits of axes of these sizes that the form lacks."""
    whole = Form(layout_of(Digit(role, size) for role, size in sizes.items()))
    own, whole = in_common_digits(form, whole)
    return tuple(digit for digit in whole.digits if digit not in own.digits)
