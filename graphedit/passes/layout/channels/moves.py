"""The fewest layout nodes and cuts that lead from one form of a tensor to another."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, product
from typing import NamedTuple

from graphedit.passes.fusions.tracing import Sizes
from graphedit.passes.fusions.views import Axis, Digit, Layout
from graphedit.passes.layout.channels.forms import CHANNELS, Form, in_common_digits, size_of
from graphedit.rewrite.rules import DeclinedError, require


class Reshape(NamedTuple):
    old: Sizes
    new: Sizes


class Transpose(NamedTuple):
    perm: tuple[int, ...]


Move = Reshape | Transpose


class Route(NamedTuple):
    """Slices and Concats lead from `source` to `joined`, the moves from there to `moved`, Slices
    from there to `cut`, and an Expand to `target`. All are spelled in the same digits.
    """

    source: Form
    joined: Form
    moves: tuple[Move, ...]
    moved: Form
    cut: Form
    target: Form


def _flat(layout: Layout) -> Axis:
    return tuple(chain.from_iterable(layout))


def _reshape(old: Layout, new: Layout) -> list[Move]:
    before, after = Form(old).sizes, Form(new).sizes
    return [] if before == after else [Reshape(before, after)]


def _perm(old: Layout, new: Layout) -> Transpose:
    """Empty axes stay in their order."""
    empty = (place for place, slot in enumerate(old) if not slot)
    return Transpose(tuple(old.index(slot) if slot else next(empty) for slot in new))


def _sorted_like(layout: Layout, order: Axis) -> Layout:
    full = iter(sorted(filter(None, layout), key=lambda slot: order.index(slot[0])))
    return tuple(next(full) if slot else slot for slot in layout)


def _runs(old: Axis, new: Axis) -> Layout:
    """The digits that are neighbours in both orders, grouped."""
    runs: list[Axis] = []
    for digit in old:
        follows = runs and new.index(digit) == new.index(runs[-1][-1]) + 1
        runs.append((*runs.pop(), digit) if follows else (digit,))
    return tuple(runs)


def moves_between(old: Layout, new: Layout) -> list[Move]:
    """For two layouts of the same digits."""
    before, after = _flat(old), _flat(new)
    if before == after:
        return _reshape(old, new)
    if len(old) == len(new) and set(old) == set(new):
        return [_perm(old, new)]
    if _flat(middle := _sorted_like(old, after)) == after:
        return [_perm(old, middle), *_reshape(middle, new)]
    if _flat(middle := _sorted_like(new, before)) == before:
        return [*_reshape(old, middle), _perm(middle, new)]
    first = _runs(before, after)
    second = _sorted_like(first, after)
    return [*_reshape(old, first), _perm(first, second), *_reshape(second, new)]


def _is_fixed(digits: Axis) -> bool:
    return all(isinstance(digit.size, int) for digit in digits)


def _can_be_cut(slot: Axis, apart: Axis) -> bool:
    """A Slice takes a range of the outer digits, and steps over the inner ones."""
    kept = [place for place, digit in enumerate(slot) if digit not in apart]
    is_run = not kept or kept[-1] - kept[0] == len(kept) - 1
    return len(kept) == len(slot) or (is_run and _is_fixed(slot))


def _needs_no_moves(source: Form, target: Form) -> bool:
    if len(source.slots) != len(target.slots):
        return False
    for place, (old, new) in enumerate(zip(source.slots, target.slots, strict=True)):
        kept = tuple(digit for digit in old if digit not in target.apart)
        joined = tuple(digit for digit in new if digit in source.apart)
        # Channels that were cut in steps, as by a rotary embedding, are put in order by a Gather.
        may_mix = bool(joined) and place == CHANNELS and _is_fixed(new)
        is_same = set(joined + kept) == set(new) if may_mix else joined + kept == new
        if not is_same or not _can_be_cut(old, target.apart):
            return False
    return True


def _wholes(form: Form, other: Form) -> Iterator[Form]:
    """The ways to store its pieces as one tensor."""
    if not form.apart:
        yield form
        return
    order: list[Digit] = [*other.digits, *form.apart]
    digits = tuple(sorted(form.apart, key=order.index))
    for place in sorted(range(len(form.slots)), key=lambda place: place != CHANNELS):
        if _is_fixed(form.slots[place]):
            yield Form(form.with_slot(place, digits + form.slots[place]).slots)


@lru_cache(maxsize=1024)
def route_between(source: Form, target: Form) -> Route | None:
    try:
        return _route(*in_common_digits(source, target))
    except DeclinedError:
        return None


def _route(source: Form, target: Form) -> Route:
    cut = target.without(lambda digit: digit not in source.digits)
    require(len(cut.digits) == len(source.digits), "a digit has no place")
    pairs = zip(cut.slots, target.slots, strict=True)
    require(all(not own or size_of(own) == size_of(wanted) for own, wanted in pairs))
    if _needs_no_moves(source, cut):
        return Route(source, cut, (), cut, cut, target)
    routes = [
        Route(source, joined, tuple(moves_between(joined.slots, moved.slots)), moved, cut, target)
        for joined, moved in product(_wholes(source, cut), _wholes(cut, source))
    ]
    require(routes, "its pieces have no axis of fixed size to lie along")
    return min(routes, key=lambda route: len(route.moves))
