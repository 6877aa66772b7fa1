"""New parameters for a layer: worked out, judged, and only then put in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import graft
from graphedit.edits.nodes import editing
from graphedit.passes.common import absorb, byte_count
from graphedit.passes.fusions.weights.affine import Affine, Terms, constant_shape
from graphedit.passes.fusions.weights.layers import Channels, Layer, Slot
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import arrays, scaling
from graphedit.storage.arrays import AnyTensorProto, Array, Weight

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# About what a node takes in a file.
_NODE_BYTES = 32
# Weights that are this many of their type's smallest step have lost under 1% to rounding.
_FEWEST_STEPS = 64
# A shift that goes into a bias no longer cancels before the product, so rounding grows with it.
_LARGEST_SHIFT = 256


def _held(slot: Slot) -> tuple[AnyTensorProto, np.dtype[Any]]:
    tensor = slot.tensor
    proto = None if tensor is None else constants.held(tensor)
    if proto is None or (dtype := arrays.numpy_dtype(arrays.dense_part(proto).data_type)) is None:
        raise DeclinedError("it is computed")
    return proto, dtype


def _freed_bytes(tensor: Tensor | None, reader: Node) -> int:
    if tensor is None or tensor.is_output or reading.is_annotated(tensor):
        return 0
    is_private = len(reading.uses(tensor)) == 1 == reader.inputs.count(tensor)
    return arrays.byte_size(proto) if is_private and (proto := constants.held(tensor)) else 0


class Revision:
    """Has `layer` do the work of `affine`. Each method may decline, and only `apply` edits.

    One that is not `strict` may make the file larger, and let some float16 channels fade.
    """

    def __init__(self, layer: Layer, affine: Affine, *, strict: bool = True) -> None:
        self.layer, self.affine, self.strict = layer, affine, strict
        self.dtype = _held(layer.weights)[1]
        self.values: dict[Slot, Array] = {}
        self.factors: Array | None = None

    def _weights_times(self, factors: Array) -> scaling.ScaledSource:
        return scaling.scalable(*_held(self.layer.weights), self.layer.grid).times(factors)

    def scale_weights(self, scale: Array | None, channels: Channels) -> None:
        if scale is not None and (scale != 1).any():
            self.factors = scale.reshape(channels.shape if scale.size > 1 else (1, 1, 1))

    def put(self, slot: Slot, exact: Array) -> None:
        stored = exact.astype(self.dtype if slot.tensor is None else _held(slot)[1])
        require(np.isfinite(stored).all(), "the new values do not fit their type")
        self.values[slot] = stored

    def change_bias(self, terms: Terms) -> None:
        layer, (scale, shift) = self.layer, terms
        old = layer.bias and layer.bias.tensor
        if shift is None and old is None:
            return
        if layer.bias is None or (shape := () if old is None else constant_shape(old)) is None:
            raise DeclinedError("there is no constant bias")
        after = 0 if layer.bias_shape else -1 - layer.outputs.axis
        fits = len(shape) <= after or shape[-1 - after] in (1, layer.outputs.number)
        require(fits, "the bias has another size than the weights")

        spread = -1, *[1] * after
        bias = np.zeros(()) if old is None else old.value.astype(np.float64)
        bias = bias * layer.node.argument("beta", 1)
        bias = bias if scale is None else bias * scale.reshape(spread)
        bias = bias if shift is None else bias + shift.reshape(spread)
        if layer.bias_shape and bias.shape != layer.bias_shape:
            require(bias.ndim < 2, "the bias has another shape than the weights")
            bias = np.broadcast_to(bias, layer.bias_shape)
        self.put(layer.bias, bias)

    def change_outputs(self, terms: Terms) -> None:
        self.scale_weights(terms.scale, self.layer.outputs)
        self.change_bias(terms)

    def response_to(self, shift: Array, inputs: Channels) -> Array:
        """What each output gains when `shift` is added to the input."""
        require(self.dtype.itemsize > 2 and np.abs(shift).max() <= _LARGEST_SHIFT, "it would round")
        shape = inputs.shape if shift.size > 1 else (1, 1, 1)
        blocks = self._weights_times(shift.reshape(shape)).blocks()
        if self.layer.outputs.shape[2] == 1 == inputs.shape[1]:
            sums = np.concatenate([block.sum(1, np.float64) for block in blocks])
        else:
            sums = sum((block.sum(0, np.float64) for block in blocks), np.zeros(1))
        return np.asarray(sums * self.layer.node.argument("alpha", 1))

    def _require_no_growth(self) -> None:
        """But for a new bias, which may add 1% to the weights."""
        weights, node = self.layer.weights, self.affine.node
        size, own = byte_count(weights.tensor), _freed_bytes(weights.tensor, weights.node)
        growth = 0 if self.factors is None else size - own
        growth += sum(v.nbytes - _freed_bytes(s.tensor, s.node) for s, v in self.values.items())
        growth -= sum(_freed_bytes(tensor, node) for tensor in self.affine.constants)
        require(growth <= _NODE_BYTES + own // 100, "the file would grow")

    def _scaled_weights(self, factors: Array) -> Weight:
        source, limits = self._weights_times(factors), arrays.number_range(self.dtype)
        least = float(limits.smallest_subnormal) * _FEWEST_STEPS
        if (
            self.strict
            and self.dtype == np.float16
            and (sizes := np.abs(factors[factors != 0])).size
        ):
            least = float(limits.smallest_normal) * sizes.max() / sizes.min()
        peak = source.peak(enough=least)
        require(peak <= float(limits.max), "the weights would overflow")
        require(not 0 < peak < least, "the weights would fade")
        return source.weight(tuple(_held(self.layer.weights)[0].dims))

    def apply(self, changed: Sequence[Tensor] = (), *, is_after: bool) -> None:
        """`changed` are the tensors between the two nodes, which will have other values."""
        if self.strict:
            self._require_no_growth()
        weights = None if self.factors is None else self._scaled_weights(self.factors)
        node, removed = self.layer.node, self.affine.node
        with editing(node, "fold into"):
            if weights is not None:
                _set_weights(self.layer.weights, weights)
            if self.layer.bias in self.values and "beta" in node.attrs:
                node.set_attrs(beta=None)
            for (owner, place), value in self.values.items():
                if owner.op_type == "MatMul":
                    owner.replace("Gemm", *owner.inputs, value)
                else:
                    owner.set_input(place, value)
            for tensor in changed:
                tensor.rename(scopes.fresh_tensor_name(tensor.graph, f"{tensor.name}_folded"))
            if is_after:
                absorb(removed, self.affine.data)
            else:
                removed.remove(self.affine.data)


def _set_weights(slot: Slot, weights: Weight) -> None:
    """Named as `set_input` names an array, which it would copy."""
    (node, place), schema = slot, constants.schema_of(slot.node)
    name = f"{node.name or node.op_type}_{schema.inputs[place] if schema else place}"
    name = scopes.fresh_tensor_name(node.graph, name)
    node.set_input(place, graft.add_constant(node.graph, weights, name))
