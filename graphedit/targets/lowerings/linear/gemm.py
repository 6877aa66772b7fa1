"""Gemm, and the other products that have taken in a transpose, a scale or a bias."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.linear.arranging import (
    RESHAPES,
    length,
    lengths,
    moved,
    reshaped,
)
from graphedit.targets.lowerings.movement.sizes import product, transposed
from graphedit.targets.lowerings.operands import optional_input, rank_of, setting, size_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# From this opset on, a Gemm's A need not be a matrix.
_ANY_RANK = 29


def _scaled(op: Builder, tensor: Tensor, factor: float) -> Any:
    if factor == 1:
        return tensor
    if tensor.dtype is None or arrays.is_float(tensor.dtype):
        return op.Mul(tensor, factor)
    require(factor == int(factor), f"it scales integers by {factor:g}")
    return op.Mul(tensor, int(factor))


def _scales_first(left: Tensor, alpha: float) -> bool:
    """Else the product might overflow, where the scaled one does not."""
    return left.dtype == np.float16 and abs(alpha) < 1


def _scaled_product(op: Builder, left: Tensor, right: Tensor, alpha: float) -> Any:
    if _scales_first(left, alpha):
        return op.MatMul(_scaled(op, left, alpha), right)
    return _scaled(op, op.MatMul(left, right), alpha)


def _rank_of_left(node: Node) -> int:
    return 2 if node.domain or node.graph.opset < _ANY_RANK else rank_of(node.inputs[0])


def _left(op: Builder, node: Node) -> Any:
    left = node.inputs[0]
    is_swapped = setting(node, "transA", 0) and _rank_of_left(node) > 1
    return moved(op, left, _rank_of_left(node), -1, -2) if is_swapped else left


def _addend(op: Builder, node: Node) -> Any:
    addend, beta = optional_input(node, 2), setting(node, "beta", 1.0)
    return None if addend is None or beta == 0 else _scaled(op, addend, beta)


@lowering("Gemm", makes="MatMul Transpose? Mul? Add?")
def gemm_as_matmul(op: Builder, node: Node) -> Any:
    """`alpha * (A @ B) + beta * C`"""
    right = transposed(op, node.inputs[1], [1, 0] if setting(node, "transB", 0) else [0, 1])
    result = _scaled_product(op, _left(op, node), right, setting(node, "alpha", 1.0))
    return result if (addend := _addend(op, node)) is None else op.Add(result, addend)


@lowering("Gemm", makes=f"Gemm Transpose? Add? {RESHAPES}")
def gemm_as_linear_layer(op: Builder, node: Node) -> Any:
    """A Gemm of matrices with `transB=1`, no other setting, and a vector for a bias."""
    rank, alpha, given = _rank_of_left(node), setting(node, "alpha", 1.0), optional_input(node, 2)
    right = transposed(op, node.inputs[1], [0, 1] if setting(node, "transB", 0) else [1, 0])
    columns, left, addend = size_of(right, 0), _left(op, node), _addend(op, node)
    is_row = addend is not None and addend.proved_shape in ((columns,), (1, columns))
    bias = reshaped(op, addend, [columns]) if is_row else [0] * columns
    is_plain = bias is given and left is node.inputs[0] and right is node.inputs[1]
    require(not (is_plain and alpha == 1 and rank == 2), "it is a plain linear layer already")
    *outer, depth = lengths(op, left, rank)
    rows = left if rank == 2 else reshaped(op, left, [product(outer), depth])
    result = op.Gemm(_scaled(op, rows, alpha), right, bias, transB=1)
    result = result if rank == 2 else reshaped(op, result, [*outer, columns])
    return result if is_row or addend is None else op.Add(result, addend)


def _fused_operand(op: Builder, node: Node, side: str) -> Any:
    tensor = node.inputs["AB".index(side)]
    swaps, rotates = (setting(node, f"{name}{side}", 0) for name in ("trans", "transBatch"))
    if not (swaps or rotates) or rank_of(tensor) < 2:
        return tensor
    perm = list(range(rank_of(tensor)))
    if rotates:  # The first axis holds the rows.
        perm = [*perm[1:-1], perm[0], perm[-1]]
    return transposed(op, tensor, [*perm[:-2], perm[-1], perm[-2]] if swaps else perm)


@lowering(
    "com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul", makes="MatMul Transpose? Mul?"
)
def fused_matmul_in_steps(op: Builder, node: Node) -> Any:
    """`alpha * (A @ B)`, after the transposes."""
    left, right = (_fused_operand(op, node, side) for side in "AB")
    return _scaled_product(op, left, right, setting(node, "alpha", 1.0))


@lowering("GroupedMatMul", makes=f"Gather MatMul Transpose? Add? {RESHAPES}")
def grouped_matmul_by_lookup(op: Builder, node: Node) -> Any:
    """Each row times the matrices that are looked up for it."""
    rows, weights, groups = node.inputs[:3]
    if setting(node, "transB", 0):
        weights = op.Transpose(weights, perm=[0, 2, 1])
    spread = reshaped(op, rows, [length(op, rows, 0), 1, 1, length(op, rows, 1)])
    result = op.Squeeze(op.MatMul(spread, op.Gather(weights, groups)), axes=[2])
    bias = optional_input(node, 3)
    return result if bias is None else op.Add(result, op.Gather(bias, groups))
