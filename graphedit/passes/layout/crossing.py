"""What it takes for one node to work in another layout."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, reading
from graphedit.core.mutate import build
from graphedit.ops import facts
from graphedit.ops.axes import Axes, Labels, Settings, positions
from graphedit.passes.common import is_built_in
from graphedit.passes.layout.changes import NO_CHANGE, Change, between

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# The most elements of a constant that is copied although other nodes go on reading it.
_LARGEST_COPY = 2**18


class Rewrite(NamedTuple):
    """How to lay a constant out anew: transpose it by `order`, then reshape it."""

    order: tuple[int, ...]
    shape: tuple[int, ...]


class Crossing(NamedTuple):
    """The tensors that are not listed stay as they are."""

    # By position.
    inputs: dict[int, Change]
    constants: dict[int, Rewrite]
    outputs: dict[Tensor, Change]
    settings: Settings


class _Slot(NamedTuple):
    """All that matters here of an input or an output."""

    # The axes of size 1.
    ones: tuple[int, ...]
    # The shape of a constant that may be laid out anew.
    constant: tuple[int, ...] | None = None


# A crossing, with positions for its outputs.
_Plan = tuple[dict[int, Change], dict[int, Rewrite], dict[int, Change], Settings]


class _Plans(dict[tuple[int, Change], _Plan | None]):
    """For nodes that are alike in their axes and slots: by slot and change, what follows."""

    def __init__(self, axes: Axes, slots: tuple[_Slot | None, ...], inputs: int) -> None:
        self.axes, self.slots = axes, slots
        self.moving_inputs, self.first_output = axes.moving_inputs, inputs
        # The labels of the slots that can change, inputs first.
        self.labels = {index: axes.inputs[index] or () for index in self.moving_inputs}
        self.labels.update(zip(range(inputs, len(slots)), axes.outputs, strict=False))

    def __missing__(self, key: tuple[int, Change]) -> _Plan | None:
        plan = self[key] = self._plan(self.labels[key[0]], key[1])
        return plan

    def _plan(self, old: Labels, change: Change) -> _Plan | None:
        axes, new = self.axes, change.applied_to(old)
        if new is None or (moved := axes.rearranged(old, new)) is None:
            return None
        inputs, rewrites, outputs = {}, {}, {}
        for index in self.moving_inputs:
            slot, old, new = self.slots[index], self.labels[index], moved.inputs[index] or ()
            assert slot is not None
            stretches = axes.broadcasts and len(old) < len(axes.outputs[0])
            needed, layout = _relaid(old, new, slot.ones, stretches)
            if needed == NO_CHANGE:
                continue
            if layout is not None and slot.constant is not None:
                rewrites[index] = _rewrite(slot.constant, old, layout)
            elif needed is None:
                return None
            else:
                inputs[index] = needed
        results = zip(self.slots[self.first_output :], axes.outputs, moved.outputs, strict=False)
        for index, (slot, old, new) in enumerate(results):
            needed = NO_CHANGE if slot is None else _relaid(old, new, slot.ones, False)[0]
            if needed is None:
                return None
            if needed != NO_CHANGE:
                outputs[index] = needed
        return inputs, rewrites, outputs, moved.settings


_plans_for = lru_cache(maxsize=1024)(_Plans)


def cross(node: Node, tensor: Tensor, change: Change) -> Crossing | None:
    """What follows if the node reads or makes `tensor` with this change. None if it cannot."""
    if (described := _described(node)) is None:
        return None
    plans, tensors = described
    for place in plans.labels:
        if tensors[place] is tensor:
            break
    else:
        return None
    if (plan := plans[place, change]) is None:
        return None
    inputs, rewrites, outputs, settings = plan
    made = {tensors[plans.first_output + index]: needed for index, needed in outputs.items()}
    return Crossing(inputs, rewrites, made, settings)


@reading.until_next_edit
def _described(node: Node) -> tuple[_Plans, tuple[Tensor, ...]] | None:
    """With its inputs and then its outputs."""
    if (axes := movable_axes(node)) is None:
        return None
    tensors = (*(inputs := node.inputs), *node.outputs)
    return _plans_for(axes, tuple([t and _slot_of(t) for t in tensors]), len(inputs)), tensors


def movable_axes(node: Node) -> Axes | None:
    entry = constants.entry_of(node)
    if entry.axes is None or (not is_built_in(node) and build.violation(node)):
        return None
    # A borrowed rule knows nothing of the inputs and outputs that its own operator lacks.
    if entry.like is not None:
        extra = filter(None, node.inputs[entry.like.max_input :])
        if len(node.outputs) > entry.like.max_output or any(t.proved_shape != () for t in extra):
            return None
    axes = inference.axes(node)
    return None if axes is None or axes.follow is None or node.is_random else axes


def _slot_of(tensor: Tensor) -> _Slot:
    sizes = declarations.shown_as_proved(tensor).dims or ()
    ones = tuple([axis for axis, size in enumerate(sizes) if size == 1]) if 1 in sizes else ()
    if not tensor.is_constant:
        return _Slot(ones)
    shape = tuple(facts.integers(sizes) or ())
    may_be_rewritten = len(reading.uses(tensor)) == 1 or math.prod(shape) <= _LARGEST_COPY
    return _Slot(ones, shape if may_be_rewritten else None)


@lru_cache(maxsize=1024)
def _relaid(
    old: Labels, new: Labels, ones: tuple[int, ...], stretches: bool
) -> tuple[Change | None, Labels | None]:
    """One change to labels that would do, and the fewest that do. None may lose a longer axis.

    A tensor that `stretches` to a higher rank may leave out leading axes. The others keep it up.
    """
    single = {label for axis, label in enumerate(old) if axis in ones}
    starts = range(len(new), -1, -1) if stretches else [0]
    options = [new[start:] for start in starts if single.union(new[start:]).issuperset(old)]
    loose = [between(old, option, single) for option in options]
    exact = (between(old, option) for option in options)
    change = NO_CHANGE if NO_CHANGE in loose else next(filter(None, (*exact, *loose)), None)
    return change, next(iter(options), None)


def _rewrite(shape: tuple[int, ...], old: Labels, new: Labels) -> Rewrite:
    sizes = dict(zip(old, shape, strict=True))
    order = positions((label for label in dict.fromkeys((*new, *old)) if label in old), old)
    return Rewrite(tuple(order), tuple(sizes.get(label, 1) for label in new))
