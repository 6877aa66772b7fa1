"""The scale and zero point of a QuantizeLinear or DequantizeLinear, to build others with."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.mutate import build
from graphedit.ops import facts
from graphedit.transforms.quantized.units import QUANTIZE

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_LARGEST_COMPARED = 2**16


def _content(tensor: Tensor | None, *, absent: float | None = None) -> Hashable:
    sizes = facts.integers(tensor.proved_shape) if tensor and tensor.is_constant else None
    if tensor is None or sizes is None or np.prod(sizes) > _LARGEST_COMPARED:
        return tensor
    value = tensor.value.astype(np.float64)
    return None if (value == absent).all() else value.tobytes()


class Grid(NamedTuple):
    """The floats that the integers of `node` stand for. `axis` is None for a single scale."""

    node: Node
    axis: int | None

    @classmethod
    def of(cls, node: Node) -> Grid:
        is_single = node.inputs[1].proved_shape in ((), (1,)) and not node.attrs.get("block_size")
        return cls(node, None if is_single else node.attrs.get("axis", 1))

    @property
    def scale(self) -> Tensor:
        scale: Tensor = self.node.inputs[1]
        return scale

    @property
    def zero_point(self) -> Tensor | None:
        return self.node.inputs[2] if len(self.node.inputs) > 2 else None

    @property
    def block(self) -> int:
        return int(self.node.attrs.get("block_size", 0))

    @property
    def integer_type(self) -> np.dtype[Any] | None:
        node = self.node
        return (node.output if node.op_type == QUANTIZE else node.inputs[0]).dtype

    @property
    def float_type(self) -> np.dtype[Any] | None:
        node = self.node
        return (node.inputs[0] if node.op_type == QUANTIZE else node.output).dtype

    @property
    def key(self) -> Hashable:
        """Equal for grids on which each integer has the same value."""
        axis, rank = self.axis, len(self.node.inputs[0].proved_shape or ())
        axis = axis + rank if axis is not None and axis < 0 else axis
        numbers = _content(self.scale), _content(self.zero_point, absent=0)
        return numbers, axis, self.block, self.integer_type

    @property
    def is_repeatable(self) -> bool:
        """Whether quantizing the floats again gives the same integers."""
        integers, floats = self.integer_type, self.float_type
        if integers is None or floats is None or floats != self.scale.dtype or self.block:
            return False
        if self.zero_point is None and facts.integers(self.scale.proved_shape) is None:
            return False
        return integers.itemsize <= {"float32": 2, "float16": 1}.get(floats.name, 0)

    def across(self, move: Node, *, backwards: bool = False) -> Grid | None:
        """The same on the other side of a node that moves data, if the scales' axis survives."""
        if self.axis is None:
            return self
        if (axes := inference.axes(move)) is None:
            return None
        sides = axes.inputs[0] or (), axes.outputs[0]
        source, target = sides[::-1] if backwards else sides
        label = source[self.axis] if -len(source) <= self.axis < len(source) else None
        if label is None or label not in target or label in axes.worked_on:
            return None
        return self._replace(axis=target.index(label))

    def convert(self, scope: Graph, op_type: str, tensor: Tensor) -> Tensor:
        """Builds a QuantizeLinear or a DequantizeLinear on this grid."""
        node, zero_point = self.node, self.zero_point
        attrs = dict(node.attrs) if node.op_type == op_type else {}
        attrs["axis"] = self.axis
        inputs: list[Any] = [tensor, self.scale, zero_point]
        if zero_point is None and op_type == QUANTIZE != node.op_type:  # It states the type.
            inputs[2] = np.zeros(facts.integers(self.scale.proved_shape) or (), self.integer_type)
        return build.make(scope, op_type, inputs, attrs, domain=node.domain).output
