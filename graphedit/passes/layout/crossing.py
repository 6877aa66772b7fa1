"""What it takes for one node to work in another layout."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading
from graphedit.core.mutate import build
from graphedit.ops.axes import Axes, Labels, Settings, positions
from graphedit.passes.layout.changes import NO_CHANGE, Change, between

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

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


def cross(node: Node, tensor: Tensor, change: Change) -> Crossing | None:
    """What follows if the node reads or makes `tensor` with this change. None if it cannot."""
    described = _described(node)
    if described is None:
        return None
    axes, known = described
    slots = (*node.inputs, *node.outputs)
    key = change, tuple([slot is tensor for slot in slots])
    if key not in known:
        found = _crossing(node, axes, tensor, change)
        known[key] = found and (found, node.outputs)
    if (alike := known[key]) is None:
        return None
    own = dict(zip(alike[1], node.outputs, strict=True))
    first: Crossing = alike[0]
    return first._replace(outputs={own[t]: needed for t, needed in first.outputs.items()})


@reading.until_next_edit
def _described(node: Node) -> tuple[Axes, dict[object, Any]] | None:
    """Its axes, and the crossings that were found for it or for its like in another layer."""
    if (axes := _axes_of(node)) is None:
        return None
    slots = [
        t and (inference.proved(t).dims, _may_be_rewritten(t))
        for t in (*node.inputs, *node.outputs)
    ]
    # Nodes with the same settings and facts share one `Axes`, which the entry keeps alive.
    return _crossings_in(reading.main_graph(node.graph)).setdefault((id(axes), *slots), (axes, {}))


@reading.until_next_edit
def _crossings_in(graph: Graph) -> dict[object, tuple[Axes, dict[object, Any]]]:
    return {}


def _crossing(node: Node, axes: Axes, tensor: Tensor, change: Change) -> Crossing | None:
    sides = [(node.inputs[index], axes.inputs[index]) for index in axes.moving_inputs]
    sides += zip(node.outputs, axes.outputs, strict=False)
    old = next((own for side, own in sides if side is tensor), None)
    new = None if old is None else change.applied_to(old)
    moved = None if old is None or new is None else axes.rearranged(old, new)
    if moved is None:
        return None

    crossing = Crossing({}, {}, {}, moved.settings)
    for index in axes.moving_inputs:
        source, old, new = node.inputs[index], axes.inputs[index] or (), moved.inputs[index] or ()
        stretches = axes.broadcasts and len(old) < len(axes.outputs[0])
        options = _layouts(source, old, new, stretches=stretches)
        if (needed := _change_to_any(source, old, options)) == NO_CHANGE:
            continue
        if options and _may_be_rewritten(source):
            crossing.constants[index] = _rewrite(source, old, options[0])
        elif needed is None:
            return None
        else:
            crossing.inputs[index] = needed
    for result, old, new in zip(node.outputs, axes.outputs, moved.outputs, strict=False):
        if result is not None:
            needed = _change_to_any(result, old, _layouts(result, old, new))
            if needed is None:
                return None
            if needed != NO_CHANGE:
                crossing.outputs[result] = needed
    return crossing


def _axes_of(node: Node) -> Axes | None:
    entry = constants.entry_of(node)
    if entry.axes is None or node.is_random or build.violation(node):
        return None
    # A borrowed rule knows nothing of the inputs and outputs that its own operator lacks.
    if entry.like is not None:
        extra = filter(None, node.inputs[entry.like.max_input :])
        if len(node.outputs) > entry.like.max_output or any(t.proved_shape != () for t in extra):
            return None
    return inference.axes(node)


def _ones(tensor: Tensor, own: Labels) -> set[int]:
    return {label for label, size in zip(own, tensor.proved_shape or (), strict=False) if size == 1}


def _layouts(tensor: Tensor, old: Labels, new: Labels, *, stretches: bool = False) -> list[Labels]:
    """The labels that would do for the tensor. There are none if it would lose a longer axis.

    One that broadcasts to a higher rank may leave out leading axes. The others keep that rank up.
    """
    needed = set(old) - _ones(tensor, old)
    starts = range(len(new), -1, -1) if stretches else [0]
    return [new[start:] for start in starts if needed.issubset(new[start:])]


def _change_to_any(tensor: Tensor, old: Labels, options: list[Labels]) -> Change | None:
    loose = [between(old, new, _ones(tensor, old)) for new in options]
    if NO_CHANGE in loose:
        return NO_CHANGE
    return next(filter(None, (*(between(old, new) for new in options), *loose)), None)


def _may_be_rewritten(tensor: Tensor) -> bool:
    if not tensor.is_constant:
        return False
    return len(reading.uses(tensor)) == 1 or math.prod(_sizes(tensor)) <= _LARGEST_COPY


def _sizes(constant: Tensor) -> list[int]:
    return [size for size in constant.proved_shape or () if isinstance(size, int)]


def _rewrite(constant: Tensor, old: Labels, new: Labels) -> Rewrite:
    sizes = dict(zip(old, _sizes(constant), strict=True))
    order = positions((label for label in dict.fromkeys((*new, *old)) if label in old), old)
    return Rewrite(tuple(order), tuple(sizes.get(label, 1) for label in new))
