"""Operators whose weights and bias can do the work of a scale and a shift."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import rank_of
from graphedit.passes.fusions.weights.affine import (
    BATCH_NORM,
    FIRST_BROADCASTING,
    affine_at,
    constant_shape,
)
from graphedit.storage.scaling import Grid

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# From this opset on, a Gemm's result need not be a matrix.
_GEMM_OF_ANY_RANK = 29
_ROWS, _COLUMNS = 1, 2


class Slot(NamedTuple):
    node: Node
    place: int

    @property
    def tensor(self) -> Tensor | None:
        inputs = self.node.inputs
        return inputs[self.place] if self.place < len(inputs) else None


class Channels(NamedTuple):
    """Their axis in the data, and the shape that lays one value for each over the weights' grid."""

    axis: int
    shape: tuple[int, int, int]

    @property
    def number(self) -> int:
        return math.prod(self.shape)


class Layer(NamedTuple):
    """`rank` is the least that its result is proved to have, and `is_ranked` says it has no more.

    A bias has the shape `bias_shape` if that is given, and else broadcasts to the result.
    """

    node: Node
    data: Tensor
    weights: Slot
    grid: Grid
    outputs: Channels
    inputs: Channels | None
    rank: int
    is_ranked: bool
    bias: Slot | None
    bias_shape: tuple[int, ...] | None = None

    def with_bias(self, add: Node) -> Layer | None:
        """A MatMul together with the Add that reads it, if that adds a constant."""
        if self.node.op_type != "MatMul" or not tracing.is_op(add, "Add") or add.attrs:
            return None
        bias = Slot(add, int(add.inputs[0] is self.node.output))
        return None if constant_shape(bias.tensor) is None else self._replace(bias=bias)


def _along(grid: Grid, side: int, axis: int, *, is_grouped: bool = False) -> Channels:
    groups = grid[0] if is_grouped else 1
    return Channels(axis, (groups, grid[1], 1) if side == _ROWS else (groups, 1, grid[2]))


def _convolution(node: Node, shape: tuple[int, ...]) -> Layer | None:
    groups, rank = node.argument("group", 1), len(shape)
    if rank < 3 or groups < 1 or shape[0] % groups:
        return None
    grid = groups, shape[0] // groups, shape[1], math.prod(shape[2:])
    sides = (_ROWS, _COLUMNS) if node.op_type == "Conv" else (_COLUMNS, _ROWS)
    outputs, inputs = (_along(grid, side, 1 - rank, is_grouped=True) for side in sides)
    x, weights, bias = node.inputs[0], Slot(node, 1), Slot(node, 2)
    return Layer(node, x, weights, grid, outputs, inputs, rank, True, bias, (outputs.number,))


def _gemm(node: Node, shape: tuple[int, ...]) -> Layer | None:
    if len(shape) != 2 or (node.graph.opset >= _GEMM_OF_ANY_RANK and rank_of(node.output) != 2):
        return None
    grid = 1, shape[0], shape[1], 1
    made, read = (_ROWS, _COLUMNS) if node.argument("transB") else (_COLUMNS, _ROWS)
    outputs, inputs = _along(grid, made, -1), _along(grid, read, -1 - bool(node.argument("transA")))
    return Layer(node, node.inputs[0], Slot(node, 1), grid, outputs, inputs, 2, True, Slot(node, 2))


def _matmul(node: Node, shape: tuple[int, ...], place: int) -> Layer | None:
    """One of two matrices has the place for a bias that it gets as a Gemm."""
    x = node.inputs[1 - place]
    if len(shape) < 2 or (place == 0 and rank_of(x) < 2):
        return None
    grid = math.prod(shape[:-2]), shape[-2], shape[-1], 1
    made, read, axis = (_COLUMNS, _ROWS, -1) if place else (_ROWS, _COLUMNS, -2)
    channels, rank = (_along(grid, made, axis), _along(grid, read, axis)), rank_of(node.output)
    is_gemm = place and rank_of(x) == len(shape) == 2 and node.graph.opset >= FIRST_BROADCASTING
    bias = Slot(node, 2) if is_gemm else None
    return Layer(node, x, Slot(node, place), grid, *channels, rank or 1, bool(rank), bias)


def _norm(node: Node, shape: tuple[int, ...]) -> Layer | None:
    """Its scale serves as the weights, along the last axis or along the channels."""
    x, is_last = node.inputs[0], node.op_type in ("LayerNormalization", "RMSNormalization")
    rank = rank_of(x)
    if not shape or (not is_last and (len(shape) > 1 or rank < 2)):
        return None
    if node.op_type == BATCH_NORM and affine_at(node) is None:
        return None
    grid = 1, math.prod(shape[:-1]), shape[-1], 1
    outputs = _along(grid, _COLUMNS, -1 if is_last else 1 - rank)
    bias = None if node.op_type == "RMSNormalization" else Slot(node, 2)
    return Layer(node, x, Slot(node, 1), grid, outputs, None, rank or 1, bool(rank), bias, shape)


_DESCRIBERS = {
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gemm": _gemm,
    BATCH_NORM: _norm,
    "InstanceNormalization": _norm,
    "LayerNormalization": _norm,
    "RMSNormalization": _norm,
}
LAYERS = frozenset({*_DESCRIBERS, "MatMul"})


def layer_at(node: Node) -> Layer | None:
    """It reads no constant."""
    if not tracing.is_op(node, *LAYERS):
        return None
    place = 0 if node.op_type == "MatMul" and not node.inputs[1].is_constant else 1
    if (shape := constant_shape(node.inputs[place])) is None:
        return None
    if node.op_type == "MatMul":
        return _matmul(node, shape, place)
    return _DESCRIBERS[node.op_type](node, shape)
