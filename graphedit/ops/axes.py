"""Which axis of an input becomes which axis of an output, and how settings follow when axes move.

Axes carry labels, as in an Einsum equation: axes with one label are the same axis. A sum over the
last of three is `(0, 1, 2) -> (0, 1)`, working on 2. Propose another layout for one of its
tensors, and `Axes.rearranged` gives the layouts of the others, and the settings to go with them:

>>> from graphedit.core.infer import inference
>>> total = ge.example().op.ReduceSum("x", axes=[2], keepdims=0).producer
>>> inference.axes(total).rearranged((0, 1, 2), (2, 1, 0))
Arrangement(inputs=((2, 1, 0), None), outputs=((1, 0),), settings={'axes': [0]})
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from graphedit.ops.call import Call, UnknownError

Labels = tuple[int, ...]
# By name, or by position for an input that never was an attribute.
Settings = dict[str | int, Any]
# The settings that do the same work once the data and the result have these labels, in this order.
# It raises `UnknownError` for an order in which the operator cannot work.
Follow = Callable[[Labels, Labels], Settings]


def no_settings(source: Labels, result: Labels) -> Settings:
    return {}


class Arrangement(NamedTuple):
    """A node in another layout: the labels that its tensors have there, and its settings."""

    inputs: tuple[Labels | None, ...]
    outputs: tuple[Labels, ...]
    settings: Settings


@dataclass(frozen=True)
class Axes:
    # None for an input that is omitted, that holds settings, or that no layout bears on. The first
    # input with labels is the data, and the first output is the result.
    inputs: tuple[Labels | None, ...]
    outputs: tuple[Labels, ...]
    # The axes along which it mixes, picks, joins or resizes. Along any other, each position is
    # computed apart from the rest.
    worked_on: frozenset[int] = frozenset()
    # None if the operator needs its axes where they are.
    follow: Follow | None = no_settings
    # Whether an input's axis of size 1 may be stretched. If its axes can move, the inputs line up
    # with the result at their last axes.
    broadcasts: bool = False
    # The inputs that keep their own layout when the data's changes, such as one scale per channel.
    fixed_inputs: frozenset[int] = frozenset()

    @property
    def moving_inputs(self) -> list[int]:
        """The inputs that change their layout together: the data, and those laid out like it."""
        labelled = {i: own for i, own in enumerate(self.inputs) if own is not None}
        data = next(iter(labelled.values()), None)
        alike = (i for i, own in labelled.items() if self.broadcasts or own == data)
        return [index for index in alike if index not in self.fixed_inputs]

    def rearranged(self, old: Labels, new: Labels) -> Arrangement | None:
        """The node once its data or its result has the labels `new` for `old`. None if it cannot.

        A label that only `new` has is a new axis of size 1, and must be negative. One that only
        `old` has is dropped: the caller sees to it that its size is 1 on both sides. An input that
        broadcasts is given all the labels of the result, and has size 1 at those that it lacks.
        """
        moving, result = self.moving_inputs, self.outputs[0]
        if self.follow is None or not moving:
            return None
        data = result if self.broadcasts else self.inputs[moving[0]] or ()
        fixed = (own or () for index, own in enumerate(self.inputs) if index not in moving)
        if old not in (data, result) or self.worked_on.union(*fixed) & (set(old) - set(new)):
            return None
        try:
            new_data, new_result = _carried(data, old, new), _carried(result, old, new)
            settings = self.follow(new_data, new_result)
        except UnknownError:
            return None
        if [] in settings.values():  # An empty list often means "all", or is refused.
            return None
        inputs = (new_data if index in moving else own for index, own in enumerate(self.inputs))
        outputs = (new_result if own == result else own for own in self.outputs)
        return Arrangement(tuple(inputs), tuple(outputs), settings)


def _carried(own: Labels, old: Labels, new: Labels) -> Labels:
    """What becomes of one side of a node, when the other goes from `old` to `new`."""
    if own == old:
        return new
    only_own, only_old = _without(own, old), _without(old, own)
    if only_own and only_old:  # The one stands where the other does, as in a Gather.
        start = new.index(only_old[0])
        if new[start : start + len(only_old)] != only_old:
            raise UnknownError
        return (*new[:start], *only_own, *new[start + len(only_old) :])
    kept, moved = _without(own, _without(old, new)), _without(new, only_old)
    # An operator that reorders takes up a new order itself. Any other passes it on.
    reorders = _without(own, only_own) != _without(old, only_old)
    return _merged(kept, moved) if reorders else _merged(moved, kept)


def _without(some: Labels, others: Labels) -> Labels:
    return tuple(label for label in some if label not in others)


def _merged(order: Labels, extra: Labels) -> Labels:
    """`order`, with each label that only `extra` has after the one that it follows there."""
    merged, place = list(order), 0
    for label in extra:
        if label not in merged:
            merged.insert(place, label)
        place = merged.index(label) + 1
    return tuple(merged)


def labels(rank: int) -> Labels:
    return tuple(range(rank))


def through(
    call: Call,
    worked_on: Iterable[int] = (),
    follow: Follow | None = no_settings,
    *,
    data: int = 1,
) -> Axes:
    """The first `data` inputs and every output have the same axes."""
    own = labels(call.rank())
    inputs = tuple(own if i < data and call.has(i) else None for i in range(len(call.inputs)))
    return Axes(inputs, (own,) * call.outputs, frozenset(worked_on), follow)


def unchanged(call: Call) -> Axes:
    """The rule of an operator that treats each element of its first input alone."""
    return through(call)


def aligned(call: Call) -> Axes:
    """The rule of an operator that broadcasts."""
    own = labels(max(call.rank(index) for index in call.present()))
    inputs = tuple(
        own[len(own) - call.rank(index) :] if call.has(index) else None
        for index in range(len(call.inputs))
    )
    return Axes(inputs, (own,) * call.outputs, broadcasts=True)


def along(call: Call, axis: int, *, data: int = 1, name: str | int = "axis") -> Axes:
    """For an operator that works on the one axis that a setting names."""
    label = call.axis(axis, call.rank())
    return through(call, [label], lambda source, _: {name: source.index(label)}, data=data)


def along_axis(call: Call) -> Axes:
    """The rule of an operator that works on the axis that its attribute `axis` names."""
    return along(call, call.attrs["axis"])


def trailing(call: Call, count: int, follow: Follow = no_settings, *, data: int = 1) -> Axes:
    """For an operator that works on its last `count` axes, so only those before them can move.

    Its inputs up to the first `data` line up with them, and may reach further back.
    """
    own = labels(call.rank())
    others = {i: own[len(own) - call.rank(i) :] for i in range(1, data) if call.has(i)}
    worked_on = own[len(own) - count :]
    last = max([worked_on, *others.values()], key=len)

    def checked(source: Labels, result: Labels) -> Settings:
        if source[len(source) - len(last) :] != last:
            raise UnknownError
        return follow(source, result)

    inputs = (own, *(others.get(index) for index in range(1, len(call.inputs))))
    found = through(call, worked_on, checked)
    return replace(found, inputs=inputs, broadcasts=bool(others), fixed_inputs=frozenset(others))


def batched(call: Call) -> Axes:
    """The rule of an operator with a fixed layout, whose first axis holds separate samples."""
    return through(call, range(1, call.rank()), None)


def positions(wanted: Iterable[int], among: Labels) -> list[int]:
    """Where these labels are. A setting cannot name an axis that was dropped."""
    try:
        return [among.index(label) for label in wanted]
    except ValueError:
        raise UnknownError from None


def reordered(by_label: Mapping[int, Any] | Sequence[Any], order: Labels, fill: Any) -> list[Any]:
    """A setting that has one entry for each axis, in the new order."""
    entries = by_label if isinstance(by_label, Mapping) else dict(enumerate(by_label))
    return [entries.get(label, fill) for label in order]
