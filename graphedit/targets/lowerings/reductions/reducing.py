"""What the lowerings of all reductions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement import sizes
from graphedit.targets.lowerings.movement.sizes import Length
from graphedit.targets.lowerings.operands import axis_of, optional_input, rank_of, setting

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

ALL = [f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()]


def _named(node: Node) -> Any:
    """None stands for all axes, and a tensor for computed ones."""
    given = optional_input(node, 1)
    axes = [] if given is not None and given.proved_shape == (0,) else node.argument("axes", [])
    if isinstance(axes, int | list | tuple):
        return np.ravel(axes).tolist() or ([] if setting(node, "noop_with_empty_axes") else None)
    return axes


def has_no_axes(node: Node) -> bool:
    named = _named(node)
    return isinstance(named, list) and not named


def axes_of(node: Node) -> list[int]:
    """Counted from the front, in order."""
    x, named = node.inputs[0], _named(node)
    if named is None:
        return list(range(rank_of(x)))
    return sorted(
        {axis_of(x, axis) for axis in (named if isinstance(named, list) else setting(node, "axes"))}
    )


def alike(op: Builder, operator: str, x: Tensor, node: Node, keepdims: int | None = None) -> Any:
    """Another reduction over the node's axes, which may be computed, at any rank."""
    axes, keepdims = _named(node), setting(node, "keepdims") if keepdims is None else keepdims
    if isinstance(axes, list):
        return op(operator, x, axes=axes, keepdims=keepdims) if axes else x
    skips = setting(node, "noop_with_empty_axes") or None
    return op(operator, x, axes=axes, keepdims=keepdims, noop_with_empty_axes=skips)


def count_of(op: Builder, x: Tensor, axes: Sequence[int]) -> Length:
    return sizes.product([sizes.length(op, x, axis) for axis in axes])


def finished(op: Builder, node: Node, kept: Tensor) -> Any:
    """From a result that has kept the node's axes."""
    return kept if setting(node, "keepdims") else sizes.squeezed(op, kept, axes_of(node))


def neutral(operator: str, dtype: Any) -> Any:
    """What the reduction gives for no elements."""
    if operator in ("ReduceMax", "ReduceMin") and dtype.kind in "biu":
        ends = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array(ends[operator == "ReduceMin"], dtype)
    others = {"ReduceProd": 1, "ReduceMin": np.inf}
    is_lowest = operator in ("ReduceMax", "ReduceLogSum", "ReduceLogSumExp")
    return np.array(-np.inf if is_lowest else others.get(operator, 0), dtype)


def on_one_axis(
    op: Builder, node: Node, reduce: Callable[[Tensor, Length, Length, Length], Any]
) -> Any:
    """Calls `reduce(x, before, count, after)`, for which `x` is to be read as of those three sizes.

    That gives `before * after` elements in any shape.
    """
    x, axes = node.inputs[0], axes_of(node)
    require(axes, "")
    own = sizes.lengths(op, x)
    before = [axis for axis in range(axes[-1]) if axis not in axes]
    after = list(range(axes[-1] + 1, len(own)))
    x = sizes.transposed(op, x, before + axes + after)
    result = reduce(
        x, *(sizes.product([own[axis] for axis in part]) for part in (before, axes, after))
    )
    if setting(node, "keepdims"):
        return sizes.reshaped(
            op, result, [1 if axis in axes else size for axis, size in enumerate(own)]
        )
    return sizes.reshaped(op, result, [own[axis] for axis in before + after])
