"""Signs, sums, quotients and powers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.targets.lowerings.operands import dtype_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


@lowering("Neg", makes="Mul")
def neg_as_product(op: Builder, node: Node) -> Any:
    """`x * -1`"""
    return op.Mul(node.inputs[0], -1)


@lowering("Abs", makes="Max? Neg?")
def abs_as_max(op: Builder, node: Node) -> Any:
    """`max(x, -x)`"""
    (x,) = node.inputs
    return x if dtype_of(x).kind == "u" else op.Max(x, op.Neg(x))


@lowering("Relu", makes="Max")
def relu_as_max(op: Builder, node: Node) -> Any:
    """`max(x, 0)`"""
    return op.Max(node.inputs[0], 0)
