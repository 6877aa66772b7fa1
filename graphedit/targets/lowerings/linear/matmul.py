"""MatMul, through the other products and at lower ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear.arranging import (
    RESHAPES,
    is_number,
    length,
    lengths,
    require_type,
    reshaped,
    stretched,
)
from graphedit.targets.lowerings.movement.cutting import cut, joined
from graphedit.targets.lowerings.movement.sizes import Length, product
from graphedit.targets.lowerings.operands import afford, float_type, rank_of, size_of
from graphedit.targets.lowerings.registry import lowering
from graphedit.transforms import conv, layout

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# Before this opset, a Gemm needs a C.
_OPTIONAL_BIAS = 11


class _Stacks(NamedTuple):
    """A MatMul's operands as `[count, rows, depth]` and `[count, depth, columns]`, less the first
    axis if one matrix on the right serves all rows."""

    left: Tensor
    right: Tensor
    rank: int
    sizes: list[Length]


def _as_matrices(op: Builder, node: Node) -> tuple[Tensor, Tensor]:
    left, right = node.inputs
    require(rank_of(left) > 0 and rank_of(right) > 0, "it multiplies a scalar")
    if rank_of(left) == 1:
        left = reshaped(op, left, [1, length(op, left, 0)])
    if rank_of(right) == 1:
        right = reshaped(op, right, [length(op, right, 0), 1])
    return left, right


def _stacks(op: Builder, node: Node) -> _Stacks:
    pair = _as_matrices(op, node)
    rank = max(map(rank_of, pair))
    lefts, rights = ([1] * (rank - rank_of(t)) + lengths(op, t, rank_of(t)) for t in pair)
    has_rows, has_columns = (rank_of(tensor) > 1 for tensor in node.inputs)
    last = lefts[-2:-1] * has_rows + rights[-1:] * has_columns
    if all(is_number(size, 1) for size in rights[:-2]):
        left = reshaped(op, pair[0], [product(lefts[:-1]), lefts[-1]])
        return _Stacks(left, reshaped(op, pair[1], rights[-2:]), 2, lefts[:-2] + last)
    left = stretched(op, reshaped(op, pair[0], lefts), [*rights[:-2], 1, 1])
    right = stretched(op, reshaped(op, pair[1], rights), [*lefts[:-2], 1, 1])
    batch = lengths(op, left, rank - 2)
    left = reshaped(op, left, [product(batch), *lefts[-2:]])
    return _Stacks(left, reshaped(op, right, [product(batch), *rights[-2:]]), 3, batch + last)


@lowering("MatMul", makes=f"Gemm {RESHAPES}")
def matmul_as_gemm(op: Builder, node: Node) -> Any:
    """A Gemm on all rows at once, if one matrix is on the right."""
    float_type(node.inputs[0])  # onnxruntime has no Gemm of integers.
    left, right, rank, sizes = _stacks(op, node)
    require(rank == 2, f"{node.inputs[1].name!r} is a batch of matrices")
    bias = None if node.graph.opset >= _OPTIONAL_BIAS else [0.0]
    return reshaped(op, op.Gemm(left, right, bias), sizes)


@lowering("MatMul", "Gemm", makes=f"Conv Transpose? Add? {RESHAPES}", cost=4)
def product_as_conv(op: Builder, node: Node) -> Any:
    """A 1x1 Conv, if one operand is constant."""
    _require_convolvable(node.inputs[0])
    return conv.as_convolution(node)


@lowering("MatMulInteger", makes=f"ConvInteger Transpose? {RESHAPES}")
def integer_product_as_conv(op: Builder, node: Node) -> Any:
    """A 1x1 ConvInteger, if one operand is constant."""
    return conv.as_convolution(node)


@lowering("QLinearMatMul", makes=f"QLinearConv Transpose? {RESHAPES}")
def quantized_product_as_conv(op: Builder, node: Node) -> Any:
    """A 1x1 QLinearConv, if one operand is constant."""
    return conv.as_convolution(node)


def _require_convolvable(tensor: Tensor) -> None:
    require(float_type(tensor).itemsize < 8, "runtimes have no Conv in float64")


@lowering("MatMul", makes="Einsum", cost=80)
def matmul_as_einsum(op: Builder, node: Node) -> Any:
    """The Einsum of the same product."""
    return op.Einsum(*node.inputs, equation=layout.matmul_equation(node))


@lowering("MatMul", makes=f"MatMul Expand? {RESHAPES}")
def matmul_of_stacks(op: Builder, node: Node) -> Any:
    """A MatMul of two matrices or of two equal stacks of them: no vector, and no broadcast."""
    left, right, _, sizes = _stacks(op, node)
    require([left, right] != list(node.inputs), "its operands are as plain as can be")
    return reshaped(op, op.MatMul(left, right), sizes)


@lowering("MatMul", makes=f"MatMul Expand? {RESHAPES}", cost=100)
def matmul_for_each_matrix(op: Builder, node: Node) -> Any:
    """One MatMul for each matrix of a batch of fixed size."""
    left, right, rank, sizes = _stacks(op, node)
    require(rank == 3, "it has one matrix on the right already")
    count = size_of(left, 0)
    require(count > 0, "its batch is empty")
    afford(nodes=5 * count)

    def matrix(stack: Tensor, index: int) -> Any:
        return reshaped(op, cut(op, stack, 0, index, index + 1), lengths(op, stack, 3)[1:])

    products = [op.MatMul(matrix(left, index), matrix(right, index)) for index in range(count)]
    return reshaped(op, joined(op, products, 0), sizes)


@lowering("MatMul", makes=f"Conv Expand? {RESHAPES}", cost=200)
def matmul_as_grouped_conv(op: Builder, node: Node) -> Any:
    """A 1x1 Conv with the left operand for weights, and a group for each matrix."""
    _require_convolvable(node.inputs[0])
    left, right, rank, sizes = _stacks(op, node)
    count, depth = size_of(left, 0) if rank == 3 else 1, length(op, left, -1)
    require(0 not in (*(left.proved_shape or ()), *(right.proved_shape or ())), "it is empty")
    weights = reshaped(op, left, [product([count, length(op, left, -2)]), depth, 1, 1])
    image = reshaped(op, right, [1, product([count, depth]), 1, length(op, right, -1)])
    return reshaped(op, op.Conv(image, weights, kernel_shape=[1, 1], group=count), sizes)


@lowering("MatMul", makes=f"Mul ReduceSum {RESHAPES}", cost=300)
def matmul_as_sum(op: Builder, node: Node) -> Any:
    """The sum of all products of elements, which are held at once as the model runs."""
    left, right = node.inputs
    require_type("ReduceSum", left)
    left_rank, right_rank = rank_of(left), rank_of(right)
    if right_rank == 1:
        return op.ReduceSum(op.Mul(left, right), axes=[left_rank - 1], keepdims=0)
    left = op.Unsqueeze(left, axes=[left_rank])
    if left_rank > 1 and right_rank > 2:
        right = op.Unsqueeze(right, axes=[right_rank - 2])
    products = op.Mul(left, right)
    return op.ReduceSum(products, axes=[rank_of(products) - 2], keepdims=0)
