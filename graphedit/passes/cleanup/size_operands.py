"""Giving Reshape, Expand and Slice constant operands that say the same at every size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading
from graphedit.edits.nodes import editing
from graphedit.ops import facts
from graphedit.passes.fusions.tracing import operands, whole_numbers
from graphedit.passes.steps import at
from graphedit.symbolic import Size, at_most

if TYPE_CHECKING:
    from graphedit import Node, Tensor


def _is_computed(node: Node, index: int) -> bool:
    tensor = node.inputs[index] if index < len(node.inputs) else None
    return tensor is not None and not tensor.is_constant and node.outputs[0] is not None


def _before_and_after(node: Node) -> tuple[facts.Sizes, facts.Sizes | None]:
    before = inference.proved(operands(node)[0]).dims
    return before or (), inference.proved(node.output).dims


def _entry(size: Size | None, before: facts.Sizes, axis: int) -> int:
    if isinstance(size, int) and size:
        return size
    stays = size is not None and axis < len(before) and before[axis] == size
    return 0 if stays else -1


def _constant_target(
    before: facts.Sizes, after: facts.Sizes, old: facts.Values
) -> list[int] | None:
    """A Reshape's target from numbers, 0 for a size that stays, and one -1."""
    target = [_entry(size, before, axis) for axis, size in enumerate(after)]
    if target.count(-1) > 1:
        return None
    if -1 not in target or 0 not in target:
        return target
    # A -1 cannot be worked out beside a size that is 0. One in the old target needed every other
    # size to be 1 or more, but said nothing of its own.
    return target if -1 in old and target[old.index(-1)] else None


@at("Reshape")
def reshape_target(node: Node) -> None:
    if not _is_computed(node, 1):
        return
    before, after = _before_and_after(node)
    if after is None:
        return
    stated = inference.proved(operands(node)[1]).values or ()
    if (target := _constant_target(before, after, stated)) is not None:
        with editing(node, "fold_shapes"):
            node.set_input(1, np.array(target, np.int64))
            if "allowzero" in node.attrs:
                node.set_attrs(allowzero=None)


@at("Expand")
def expand_target(node: Node) -> None:
    if not _is_computed(node, 1):
        return
    before, after = _before_and_after(node)
    if after is None or inference.proved(operands(node)[0]).dims is None or None in after:
        return
    padded = (1,) * (len(after) - len(before)) + before
    target = facts.integers([1 if a == b else b for a, b in zip(padded, after, strict=True)])
    if target is not None:
        node.set_input(1, np.array(target, np.int64))


def _bound(node: Node, value: Size | None, size: Size | None, end: int) -> int | None:
    """A number for this position along an axis of this size, for a Slice that steps forwards."""
    if isinstance(value, int) or value is None or size is None:
        return value if isinstance(value, int) else None
    if at_most(size, value):
        return end
    back = value - size
    if not isinstance(back, int) or back == -1:
        return -1 if back == -1 else None
    # Below 0, the computed position would count from the end. At -1 the axis is empty by then.
    bounds = inference.lower_bounds(reading.document(node.graph))
    return (
        back
        if node.graph is reading.main_graph(node.graph) and bounds.is_at_least(size, -back)
        else None
    )


def _bounds(node: Node, tensor: Tensor, sizes: Sequence[Size | None]) -> list[int] | None:
    values, dtype = inference.proved(tensor).values, tensor.dtype
    if values is None or dtype is None or len(values) != len(sizes):
        return None
    end = int(np.iinfo(dtype).max)
    return facts.integers([_bound(node, *pair, end) for pair in zip(values, sizes, strict=True)])


@at("Slice")
def slice_bounds(node: Node) -> None:
    computed = [index for index in (1, 2) if _is_computed(node, index)]
    dims = inference.proved(operands(node)[0]).dims if computed else None
    count = inference.proved(operands(node)[1]).dims if dims else None
    if not dims or not count or not isinstance(count[0], int):
        return
    axes = whole_numbers(node.argument("axes", list(range(count[0]))))
    steps = whole_numbers(node.argument("steps", [1]))
    if (
        not axes
        or not steps
        or min(steps) < 1
        or not -len(dims) <= min(axes) <= max(axes) < len(dims)
    ):
        return
    for index in computed:
        tensor = operands(node)[index]
        if (bounds := _bounds(node, tensor, [dims[axis] for axis in axes])) is not None:
            node.set_input(index, np.array(bounds, tensor.dtype))
