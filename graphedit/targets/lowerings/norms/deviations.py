"""Dividing by a deviation, as the normalizations do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement.casting import bounded, widened
from graphedit.targets.lowerings.operands import optional_input, setting

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# For `makes`.
SPELLED_OUT = "ReduceMean Mul Add Sqrt Div Sub? Cast?"
RESCALED = "ReduceMean ReduceMax Abs Clip Mul Add Sqrt Div Sub?"


class Standardized(NamedTuple):
    """All in float32, where the input had 16 bits."""

    result: Tensor
    mean: Tensor | None
    deviation: Tensor


def epsilon_of(node: Node, default: float = 1e-5) -> float:
    """onnxruntime's own operators have no schema that gives the default."""
    return float(setting(node, "epsilon", default))


def standardized(
    op: Builder, x: Tensor, axes: Sequence[int], epsilon: float, *, centres: bool = True
) -> Standardized:
    x = widened(op, x)
    mean = op.ReduceMean(x, axes=list(axes)) if centres else None
    x = x - mean if centres else x
    deviation = op.Sqrt(op.ReduceMean(x * x, axes=list(axes)) + epsilon)
    return Standardized(x / deviation, mean, deviation)


def standardized_in_float16(
    op: Builder, x: Tensor, axes: Sequence[int], epsilon: float, *, centres: bool = True
) -> Any:
    """For a target without float32. Divided by its largest entry, no square is past 1."""
    require(x.dtype == np.float16, "")
    # Halved, so that no distance from the mean overflows.
    x, floor = x * 0.5, max(math.sqrt(epsilon) / 2, float(np.finfo(np.float16).smallest_subnormal))
    x = x - op.ReduceMean(x, axes=list(axes)) if centres else x
    largest = bounded(op, op.ReduceMax(op.Abs(x), axes=list(axes)), floor)
    x, rest = x / largest, op.Div(floor, largest)
    return x / op.Sqrt(op.ReduceMean(x * x, axes=list(axes)) + rest * rest)


def shifted(x: Tensor, node: Node, index: int) -> Any:
    """Plus the node's input at this index, if it has one."""
    bias = optional_input(node, index)
    return x if bias is None else x + bias
