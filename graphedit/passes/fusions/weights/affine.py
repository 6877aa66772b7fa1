"""Nodes that compute `scale * x + shift` with constants, and keep the shape of `x`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from onnx import TensorProto

from graphedit.core.ir import constants
from graphedit.storage.arrays import Array, dense_part

if TYPE_CHECKING:
    from graphedit import Node, Tensor

ARITHMETIC = ("Mul", "Div", "Add", "Sub", "Neg")
BATCH_NORM = "BatchNormalization"
# Before this opset, attributes said how operands broadcast.
FIRST_BROADCASTING = 7
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


class Terms(NamedTuple):
    """Flat and in float64. None stands for ones, or for zeros."""

    scale: Array | None
    shift: Array | None


class Affine(NamedTuple):
    """Its constants have `length` values along `axis`, and need `data` to have `rank` axes.

    The axis counts from the back, but for a BatchNormalization's. None means one number for all.
    """

    node: Node
    data: Tensor
    constants: tuple[Tensor, ...] = ()
    length: int = 1
    axis: int | None = None
    rank: int = 0

    @property
    def scales(self) -> bool:
        is_negated = self.node.op_type == "Sub" and self.node.inputs[0] is not self.data
        return is_negated or self.node.op_type not in ("Add", "Sub")

    @property
    def shifts(self) -> bool:
        return self.node.op_type in ("Add", "Sub", BATCH_NORM)

    def lies_along(self, axis: int, count: int, rank: int) -> bool:
        """Whether it has one value for all, or one for each of `count` channels on that axis."""
        if self.rank > rank:
            return False
        return self.axis is None or (self.length == count and (self.axis - axis) % rank == 0)

    def keeps_shape(self) -> bool:
        """Whether it is proved that the constants add no axis to the data, and stretch none."""
        if not self.rank or self.node.op_type == BATCH_NORM:
            return True
        shape = self.data.proved_shape or ()
        return len(shape) >= self.rank and (self.axis is None or shape[self.axis] == self.length)

    def terms(self) -> Terms:
        values = [tensor.value.astype(np.float64).reshape(-1) for tensor in self.constants]
        match self.node.op_type:
            case "Mul":
                return Terms(values[0], None)
            case "Div":
                return Terms(1 / values[0], None)
            case "Neg":
                return Terms(-np.ones(1), None)
            case "Add":
                return Terms(None, values[0])
            case "Sub":
                return Terms(-np.ones(1), values[0]) if self.scales else Terms(None, -values[0])
        scale, shift, mean, variance = values
        factors = scale / np.sqrt(variance + self.node.argument("epsilon"))
        return Terms(factors, shift - mean * factors)


def constant_shape(tensor: Tensor | None) -> tuple[int, ...] | None:
    """The shape of a constant that has floats to compute with."""
    if tensor is None or (held := constants.held(tensor)) is None:
        return None
    shape, is_float = tuple(held.dims[:]), dense_part(held).data_type in _FLOATS
    is_usable = is_float and min(shape, default=1) > 0 and not constants.is_overridable(tensor)
    return shape if is_usable else None


def _batch_norm(node: Node) -> Affine | None:
    data, *parameters = node.inputs
    is_training = (
        node.argument("training_mode") or len(node.outputs) > 1 or node.argument("is_test") == 0
    )
    shape, *others = set(map(constant_shape, parameters))
    if is_training or node.argument("spatial") == 0 or others or shape is None or len(shape) != 1:
        return None
    return Affine(node, data, tuple(parameters), shape[0], axis=1, rank=2)


def affine_at(node: Node) -> Affine | None:
    """For a sound node. It reads no constant."""
    if (op_type := node.op_type) == BATCH_NORM:
        return _batch_norm(node)
    if op_type not in ARITHMETIC or node.graph.opset < FIRST_BROADCASTING:
        return None
    if op_type == "Neg":
        return Affine(node, node.inputs[0])
    data, constant = node.inputs
    if data.is_constant:
        if op_type == "Div" or constant.is_constant:
            return None
        data, constant = constant, data
    if (shape := constant_shape(constant)) is None:
        return None
    match [axis for axis in range(-len(shape), 0) if shape[axis] != 1]:
        case []:
            return Affine(node, data, (constant,), rank=len(shape))
        case [axis]:
            return Affine(node, data, (constant,), shape[axis], axis, len(shape))
    return None
