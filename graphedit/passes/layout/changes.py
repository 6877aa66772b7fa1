"""What one layout node does: a Transpose, a Squeeze or an Unsqueeze."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading
from graphedit.core.mutate import build
from graphedit.ops.axes import Labels, labels, positions
from graphedit.passes.common import is_built_in
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

LAYOUT_OPS = ("Transpose", "Squeeze", "Unsqueeze")
_HIGHEST_RANK = 64


class Change(NamedTuple):
    """A change of layout that takes one node. It holds at any rank that has its axes.

    >>> Change("Unsqueeze", (0,)).then(Change("Transpose", (1, 0, 2)))
    Change(op_type='Unsqueeze', axes=(1,))
    """

    op_type: str
    # A Transpose's `perm`, or the axes that go or come, counted from the front and sorted.
    axes: tuple[int, ...]

    @property
    def is_transpose(self) -> bool:
        return self.op_type == "Transpose"

    @property
    def inverse(self) -> Change:
        return _inverse(self)

    @property
    def attrs(self) -> dict[str, Any]:
        return {"perm" if self.is_transpose else "axes": list(self.axes)}

    def applied_to(self, old: Labels) -> Labels | None:
        """The labels after it, with negative ones for new axes. None if the rank does not fit."""
        if self.is_transpose:
            return tuple(old[axis] for axis in self.axes) if len(old) == len(self.axes) else None
        rank = len(old) + len(self.axes) * (self.op_type == "Unsqueeze")
        if max(self.axes, default=-1) >= rank:
            return None
        if self.op_type == "Squeeze":
            return tuple(label for axis, label in enumerate(old) if axis not in self.axes)
        kept, added = iter(old), count(-1, -1)
        return tuple(next(added if axis in self.axes else kept) for axis in range(rank))

    def then(self, later: Change) -> Change | None:
        """Both as one, if one node can do that."""
        return _composed(self, later)

    def build(self, scope: Graph, tensor: Tensor) -> Node:
        return build.make(scope, self.op_type, [tensor], self.attrs)


NO_CHANGE = Change("Identity", ())


@lru_cache(maxsize=1024)
def _inverse(change: Change) -> Change:
    if change.is_transpose:
        return Change("Transpose", tuple(positions(labels(len(change.axes)), change.axes)))
    return Change("Squeeze" if change.op_type == "Unsqueeze" else "Unsqueeze", change.axes)


@lru_cache(maxsize=1024)
def _composed(earlier: Change, later: Change) -> Change | None:
    ranks = [len(change.axes) for change in (earlier, later) if change.is_transpose]
    both = earlier.axes + later.axes
    middle = labels(ranks[0] if ranks else max(both, default=0) + len(both))
    first, last = earlier.inverse.applied_to(middle), later.applied_to(middle)
    return None if first is None or last is None else between(first, last)


def between(old: Labels, new: Labels, ones: Container[int] = ()) -> Change | None:
    """The change from one order of labels to another, if one node can make it.

    Axes of size 1 can stand for each other: those in `ones`, and all that come or go.
    """
    named = {label for label in old if label >= 0 and label in new and label not in ones}
    before, after = ([label if label in named else None for label in own] for own in (old, new))
    if before == after:
        return NO_CHANGE
    if len(old) == len(new):
        is_reordered = set(old) == set(new) and min(old) >= 0
        return Change("Transpose", tuple(positions(new, old))) if is_reordered else None
    shorter, longer = sorted([before, after], key=len)
    extra = []
    for axis, label in enumerate(longer):
        if shorter and shorter[0] == label:
            del shorter[0]
        else:
            extra.append(axis)
    return None if shorter else Change("Squeeze" if longer is before else "Unsqueeze", tuple(extra))


def change_of(node: Node | None) -> Change | None:
    """What the node does, if it is a layout node that may be merged away."""
    return None if node is None or node.op_type not in LAYOUT_OPS else _stated_change(node)


def _parts_signed_units(node: Node) -> bool:
    """Whether it lies on one of several ways from a DequantizeLinear to a QuantizeLinear.

    On x64, onnxruntime fuses no signed units that share a QuantizeLinear.
    """
    start, end = node.inputs[0], node.output
    while (maker := reading.made_by(start, LAYOUT_OPS)) is not None and maker.inputs[0]:
        start = maker.inputs[0]
    dequantizer = units.dequantizer_of(start)
    if dequantizer is None or dequantizer.inputs[0].dtype != np.int8:
        return False
    while len(readers := end.consumers) == 1 and readers[0].op_type in LAYOUT_OPS:
        if (result := reading.result_of(readers[0])) is None:
            return False
        end = result
    return len(units.value_readers(start)) > 1 and bool(units.quantizers_of(end))


@reading.until_next_edit
def _stated_change(node: Node) -> Change | None:
    if not is_built_in(node) or node.outputs[0] is None or reading.is_annotated(node.output):
        return None
    if reading.may_have_cycle(node.graph) or _parts_signed_units(node):
        return None
    # Settings that count from the front need no rank, which is not proved everywhere.
    stated = node.argument("perm" if node.op_type == "Transpose" else "axes")
    if isinstance(stated, list) and set(map(type, stated)) == {int} and min(stated) >= 0:
        if len(set(stated)) < len(stated) or max(stated) >= _HIGHEST_RANK:
            return None
        if node.op_type != "Transpose":
            return Change(node.op_type, tuple(sorted(stated)))
        return between(labels(len(stated)), tuple(stated))
    axes = inference.axes(node)
    return None if axes is None else between(axes.inputs[0] or (), axes.outputs[0])
