"""Quantized weights as one value, which can be laid out anew and scaled without any rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import scopes
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import unless_unused
from graphedit.errors import RunError
from graphedit.runtime import evaluate
from graphedit.storage import arrays
from graphedit.storage.arrays import Array
from graphedit.transforms.quantized import units
from graphedit.transforms.quantized.grids import Grid

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

FIRST_PER_AXIS = 13
_LONGEST_CHAIN = 32
# The place of an element that a Pad has added. It is 0 on any scale.
_PADDING = 0


def shared_constant(scope: Graph, source: Tensor, array: Array, suffix: str) -> Tensor:
    """A constant in the place of `source`. Nodes that shared that come to share this."""
    name = f"{source.name}_{suffix}"
    if (first := scopes.visible(scope, name)) and first.proved_shape != array.shape:
        name += "_" + "x".join(map(str, array.shape))
    for earlier in source, scopes.visible(scope, name):
        if earlier is None or not earlier.is_constant:
            continue
        is_alike = (earlier.dtype, earlier.proved_shape) == (array.dtype, array.shape)
        if is_alike and earlier.value.tobytes() == array.tobytes():
            return earlier
    return unless_unused(build.new_constant(source.graph, array, name))


def _computed(node: Node, inputs: list[Any]) -> Array:
    results = None if node.domain else evaluate.in_numpy(node, inputs)
    if results is None:
        known = {t: np.asarray(x) for t, x in zip(node.inputs, inputs, strict=True) if t}
        results = evaluate.in_onnxruntime([node], known, [node.output])
    result: Array = results[0]
    return result


def value_of(tensor: Tensor) -> Array:
    """Of one that `units.is_weight`. It may raise `RunError`."""
    if (node := tensor.producer) is None or tensor.is_constant:
        return tensor.value
    if units.is_dequantizer(node) and (weights := _stored(node)) is not None:
        return weights.floats()
    return _computed(node, [each and value_of(each) for each in node.inputs])


def _compact(array: Array) -> Array:
    """Without the repeats of a broadcast."""
    return np.asarray(array[tuple(slice(None if step else 1) for step in array.strides)])


class _Granularity(NamedTuple):
    places: Array
    attrs: dict[str, int]


@dataclass(frozen=True)
class QuantizedWeights:
    """`places` has for each integer the place of its scale and zero point, counted from 1."""

    grid: Grid
    integers: Array
    places: Array
    scales: Array
    zero_points: Array

    @classmethod
    def of(cls, tensor: Tensor) -> QuantizedWeights | None:
        """If the tensor is constants that are dequantized, and then at most moved."""
        if not units.is_weight(tensor):
            return None
        moves: list[Node] = []
        while (node := tensor.producer) and len(units.moved_inputs(node)) == len(node.outputs) == 1:
            moves.append(node)
            tensor = node.inputs[0]
        try:
            dequantizer = units.dequantizer_of(tensor)
            weights = _stored(dequantizer) if dequantizer and len(moves) < _LONGEST_CHAIN else None
            for move in reversed(moves):
                weights = weights and weights.moved(partial(_moved_by, move))
        except RunError:
            return None
        return weights

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape

    @property
    def ndim(self) -> int:
        return self.integers.ndim

    @property
    def size(self) -> int:
        return self.integers.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.grid.float_type or self.scales.dtype

    def moved(self, move: Callable[[Array], Array]) -> QuantizedWeights:
        return replace(self, integers=move(self.integers), places=move(self.places))

    def reshape(self, *shape: int) -> QuantizedWeights:
        return self.moved(lambda array: array.reshape(shape))

    def transpose(self) -> QuantizedWeights:
        return self.moved(np.transpose)

    def _steps(self, dtype: Any) -> Array:
        """How far each integer is from its zero point."""
        places = _compact(self.places)
        steps = self.integers.astype(dtype) - self.zero_points.astype(dtype)[places - 1]
        return np.asarray(steps if places.all() else steps * (places != _PADDING))

    def floats(self) -> Array:
        wide = np.float64 if self.integers.dtype.itemsize > 2 else np.float32
        scales = self.scales.astype(wide)[_compact(self.places) - 1]
        return np.asarray(self._steps(wide) * scales).astype(self.dtype, copy=False)

    def times(self, factors: Array) -> QuantizedWeights | None:
        """The factors broadcast against the weights. None if a scale would not fit its type.

        A negative one turns the integers around their zero point, or else the scale's sign.
        """
        own, count = _compact(self.places).astype(np.int64), factors.size
        pairs = np.maximum(own - 1, 0) * count + np.arange(count).reshape(factors.shape)
        distinct, places = np.unique(pairs, return_inverse=True)
        old, each = distinct // count, factors.ravel()[distinct % count].astype(np.float64)
        places = np.broadcast_to(places.reshape(pairs.shape), self.shape)
        zero_points, signs, integers = self.zero_points[old], np.sign(each), self.integers
        if (signs != 1).any() or not own.all():
            limits, zeros = arrays.number_range(integers.dtype), zero_points.astype(np.float64)
            steps = self._steps(np.float64)
            turned = steps * signs[places] + zeros[places]
            signs[np.unique(places[(turned < limits.min) | (turned > limits.max)])] = 1
            integers = (steps * signs[places] + zeros[places]).astype(integers.dtype)
        with np.errstate(all="ignore"):
            exact = self.scales[old].astype(np.float64) * np.where(each == 0, 1, each * signs)
            scales = exact.astype(self.scales.dtype)
            if not (np.abs(scales.astype(np.float64) - exact) <= np.abs(exact) / 128).all():
                return None
        places = np.broadcast_to(_compact(places) + 1, self.shape)
        return QuantizedWeights(self.grid, integers, places, scales, zero_points)

    def granularity(self) -> _Granularity | None:
        """How a DequantizeLinear has to list the scales, if it can."""
        places, node = _compact(self.places), self.grid.node

        def covers(candidate: Array) -> bool:
            return bool(((places == candidate) | (places == _PADDING)).all())

        if covers(only := np.asarray(places.max(initial=1))):
            return _Granularity(only, {})
        if not node.domain and node.graph.opset < FIRST_PER_AXIS:
            return None
        for axis, length in enumerate(self.shape):
            others = tuple(other for other in range(self.ndim) if other != axis)
            if covers(row := places.max(others, keepdims=True, initial=1)):
                return _Granularity(np.broadcast_to(row.ravel(), length), {"axis": axis})
        places, block = self.places, self.grid.block
        for axis, length in enumerate(self.shape if block else ()):
            blocks = np.maximum(np.maximum.reduceat(places, range(0, length, block), axis), 1)
            if covers(blocks.take(np.arange(length) // block, axis)):
                return _Granularity(blocks, {"axis": axis, "block_size": block})
        return None

    def build(self, scope: Graph, suffix: str) -> Tensor | None:
        """The output of a new DequantizeLinear. None, with nothing built, if none gives these."""
        if (found := self.granularity()) is None:
            return None
        node, integers, places = self.grid.node, self.integers, found.places - 1
        if not _compact(self.places).all():
            zeros = self.zero_points[_spread(places, self.shape, **found.attrs)]
            integers = np.where(self.places == _PADDING, zeros, integers).astype(integers.dtype)
        values = integers, self.scales[places], self.zero_points[places]
        inputs = [
            old and shared_constant(scope, old, np.asarray(value), suffix)
            for old, value in zip(node.inputs, values, strict=False)
        ]
        attrs = {**node.attrs, "axis": None, "block_size": None, **found.attrs}
        return build.make(scope, units.DEQUANTIZE, inputs, attrs, domain=node.domain).output


def _moved_by(node: Node, array: Array) -> Array:
    """Floats hold every type of integer, and are what the node takes."""
    settings = [tensor and value_of(tensor) for tensor in node.inputs[1:]]
    if node.op_type == "Pad" and len(settings) > 1:
        settings[1] = None
    wide = np.float64 if array.dtype.itemsize > 2 else np.float32
    results = evaluate.in_numpy(node, [array.astype(wide), *settings])
    if results is None:
        raise RunError(f"{scopes.label(node)} cannot be applied to quantized weights.")
    moved: Array = results[0].astype(array.dtype)
    return moved


def _spread(listed: Array, shape: tuple[int, ...], axis: int = 0, block_size: int = 0) -> Array:
    """One for each element, from a DequantizeLinear's list."""
    if block_size:
        listed = listed.take(np.arange(shape[axis]) // block_size, axis)
    elif listed.size > 1:
        listed = listed.reshape(-1, *[1] * (len(shape) - 1 - range(len(shape))[axis]))
    return np.broadcast_to(listed if listed.size > 1 else listed.reshape(()), shape)


def _stored(dequantizer: Node) -> QuantizedWeights | None:
    grid, integers = Grid.of(dequantizer), value_of(dequantizer.inputs[0])
    scales, given = value_of(grid.scale), grid.zero_point
    zero_points = np.zeros(scales.size, integers.dtype) if given is None else value_of(given)
    listed = np.arange(1, scales.size + 1, dtype=np.int32).reshape(scales.shape)
    try:
        places = _spread(listed, integers.shape, grid.axis or 0, grid.block)
    except (ValueError, IndexError):  # The model is invalid.
        return None
    if zero_points.size != scales.size or not integers.size:
        return None
    return QuantizedWeights(grid, integers, places, scales.ravel(), zero_points.ravel())
