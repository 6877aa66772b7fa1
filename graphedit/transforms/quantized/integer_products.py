"""What ConvInteger and QLinearConv take, in the place of MatMulInteger and QLinearMatMul."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.errors import EditError
from graphedit.storage.arrays import Array

if TYPE_CHECKING:
    from graphedit import Node, Tensor

INTEGER_PRODUCTS = ("MatMulInteger", "QLinearMatMul")


class _Factor(NamedTuple):
    integers: Tensor
    scale: Tensor | None
    zero_point: Tensor | None


def factors(node: Node) -> tuple[_Factor, _Factor]:
    given = [*node.inputs, None, None]
    if node.op_type == "MatMulInteger":
        return _Factor(node.inputs[0], None, given[2]), _Factor(node.inputs[1], None, given[3])
    return _Factor(*node.inputs[:3]), _Factor(*node.inputs[3:6])


def _single(tensor: Tensor | None) -> Any:
    if tensor is None or tensor.proved_shape in ((), (1,)):
        return tensor
    if not tensor.is_constant or len(values := np.unique(tensor.value)) != 1:
        raise EditError(
            f"{tensor.name!r} is not a single number, and runtimes convolve with only one"
        )
    return values.reshape(())


def _per_channel(scale: Tensor | None, channels: int, axis: int) -> Any:
    """`axis` is the weights' axis that the channels lie along."""
    shape = scale and scale.proved_shape
    if scale is None or shape in ((), (1,), (channels,)):
        return scale
    if not scale.is_constant or not shape or not scale.value.size == shape[axis] == channels:
        return _single(scale)
    return scale.value.reshape(-1)


class IntegerConv(NamedTuple):
    """The inputs of the Conv form, with None for the data and the kernel."""

    op_type: str
    inputs: list[Any]
    kernel_place: int
    # Added to the weights.
    offset: int = 0

    @classmethod
    def of(cls, node: Node, channels: int, *, on_right: bool) -> IntegerConv:
        """Raises `EditError` with the reason if there is none."""
        data, weights = factors(node) if on_right else factors(node)[::-1]
        types = str(data.integers.dtype), str(weights.integers.dtype)
        if not set(types) <= {"int8", "uint8"}:
            raise EditError("only 8-bit integers have a Conv")
        zero_points = _single(data.zero_point), _single(weights.zero_point)
        if node.op_type == "MatMulInteger":
            conv = cls("ConvInteger", [None, None, *zero_points], 1)
            # Most releases of onnxruntime have ConvInteger only for unsigned integers.
            return conv._recoded(3, 128) if types == ("uint8", "int8") else conv
        if data.scale is None or data.scale.dtype != np.float32:
            raise EditError("a QLinearConv takes only float32 scales")
        scale = _per_channel(weights.scale, channels, -1 if on_right else -2)
        inputs = [None, _single(data.scale), zero_points[0], None, scale, zero_points[1]]
        conv = cls("QLinearConv", [*inputs, *map(_single, node.inputs[6:])], 3)
        if node.output.dtype != data.integers.dtype:
            raise EditError("runtimes have no QLinearConv whose result is of another type")
        return conv._recoded(5, -128) if types == ("int8", "uint8") else conv

    def _recoded(self, place: int, offset: int) -> IntegerConv:
        """With weights of the other sign, if their zero point can follow."""
        inputs, given = list(self.inputs), self.inputs[place]
        if given is not None and not isinstance(given, np.ndarray):
            if not given.is_constant:
                return self
            given = given.value
        inputs[place] = _shifted(np.zeros(()) if given is None else given, offset)
        return self._replace(inputs=inputs, offset=offset)

    def kernel(self, array: Array) -> Array:
        return _shifted(array, self.offset) if self.offset else array

    def with_operands(self, image: Tensor, kernel: Tensor) -> list[Any]:
        inputs = [image, *self.inputs[1:]]
        inputs[self.kernel_place] = kernel
        return inputs


def _shifted(array: Array, offset: int) -> Array:
    return np.asarray(array.astype(np.int16) + offset).astype(np.uint8 if offset > 0 else np.int8)
