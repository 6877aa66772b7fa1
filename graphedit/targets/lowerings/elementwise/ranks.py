"""Element-wise operators that a target has, but not at this rank or from this type."""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import dtype_of, static_shape
from graphedit.targets.lowerings.registry import lowering, to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node

_OPERATORS = """Add And Atan Ceil Cos Div Elu Erf Exp Floor HardSigmoid HardSwish Log Max Min Mish
Mul Neg Not Or Pow Relu Round Selu Sigmoid Sign Sin Softplus Sqrt Sub Tan Tanh Where Xor""".split()
_RANK = 4


@to_itself(*_OPERATORS, makes="Reshape Reshape?")
def elementwise_at_a_lower_rank(op: Builder, node: Node) -> Any:
    """Above rank 4, neighbouring axes that broadcast alike joined into one. For fixed sizes."""
    whole = static_shape(node.output)
    require(len(whole) > _RANK and all(whole), "")
    shapes = [[1] * (len(whole) - len(own)) + own for own in map(static_shape, node.inputs)]
    long = (axis for axis, size in enumerate(whole) if size > 1)
    runs = [list(run) for _, run in groupby(long, lambda axis: [s[axis] > 1 for s in shapes])]
    require(len(runs) <= _RANK, f"its inputs broadcast in more than {_RANK} different ways")
    joined = [
        op.Reshape(tensor, [math.prod(shape[axis] for axis in run) for run in runs] or [1])
        for tensor, shape in zip(node.inputs, shapes, strict=True)
    ]
    return op.Reshape(op(node.op_type, *joined, **node.attrs), whole)


@lowering("Cast", makes="Cast Cast")
def cast_through_int32(op: Builder, node: Node) -> Any:
    """A narrow integer widened to int32 first."""
    x, wanted = node.inputs[0], dtype_of(node.output)
    require(dtype_of(x).kind in "iu" and dtype_of(x).itemsize < 4 and wanted != np.int32, "")
    return op.Cast(op.Cast(x, to=np.int32), **node.attrs)
