"""Which axis of an input becomes which axis of an output, and how settings follow when axes move.

Axes carry labels, as in an Einsum equation: axes with one label are the same axis. Softmax over
the last of three is `(0, 1, 2) -> (0, 1, 2)`, working on 2.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphedit.ops.call import Call

Labels = tuple[int, ...]
# By name, or by position for an input that never was an attribute.
Settings = dict[str | int, Any]


def _no_settings(source: Labels, result: Labels) -> Settings:
    return {}


@dataclass(frozen=True)
class Axes:
    # None for an input that is omitted, that holds settings, or that no layout bears on.
    inputs: tuple[Labels | None, ...]
    outputs: tuple[Labels, ...]
    # The axes along which it mixes, picks, joins or resizes. Along any other, each position is
    # computed apart from the rest.
    worked_on: frozenset[int] = frozenset()
    # The settings that do the same work once the first input and the first output have these
    # labels, in this order. A label that it has not seen is a new axis of size 1; one that is
    # gone had size 1, and was not worked on. None if the operator needs its axes where they are.
    follow: Callable[[Labels, Labels], Settings] | None = _no_settings
    # Whether the inputs line up at their last axes, and an axis of size 1 may be stretched.
    broadcasts: bool = False


def labels(rank: int) -> Labels:
    return tuple(range(rank))


def through(
    call: Call,
    worked_on: Iterable[int] = (),
    follow: Callable[[Labels, Labels], Settings] | None = _no_settings,
    *,
    data: int = 1,
) -> Axes:
    """The first `data` inputs and every output have the same axes."""
    own = labels(call.rank())
    inputs = tuple(own if index < data else None for index in range(len(call.inputs)))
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


def batched(call: Call) -> Axes:
    """The rule of an operator with a fixed layout, whose first axis holds separate samples."""
    return through(call, range(1, call.rank()), None)


def positions(wanted: Iterable[int], among: Labels) -> list[int]:
    return [among.index(label) for label in wanted]


def reordered(by_label: Mapping[int, Any] | Sequence[Any], order: Labels, fill: Any) -> list[Any]:
    """A setting that has one entry for each axis, in the new order."""
    entries = by_label if isinstance(by_label, Mapping) else dict(enumerate(by_label))
    return [entries.get(label, fill) for label in order]
