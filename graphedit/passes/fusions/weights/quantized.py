"""Folding a BatchNormalization into the scales of quantized weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import scopes
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import note
from graphedit.core.mutate.site import Site
from graphedit.edits.nodes import editing
from graphedit.passes.common import absorb, narrowed
from graphedit.passes.fusions.weights.affine import Affine
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage.arrays import Array
from graphedit.transforms.quantized import units
from graphedit.transforms.quantized.grids import Grid
from graphedit.transforms.quantized.weights import QuantizedWeights, value_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_INT32 = np.iinfo(np.int32)


def _channels(layer: Node, shape: tuple[int, ...]) -> Array:
    """For each weight, the output channel that it goes into. It broadcasts against them."""
    ones = [1] * (len(shape) - 2)
    if layer.op_type == "Conv" or layer.argument("transB"):
        return np.arange(shape[0]).reshape(-1, 1, *ones)
    columns, groups = np.arange(shape[1]).reshape(1, -1, *ones), layer.argument("group", 1)
    if groups == 1:
        return columns
    require(groups > 0 and not shape[0] % groups, "its groups do not divide its weights")
    rows = np.arange(shape[0]).reshape(-1, 1, *ones) // (shape[0] // groups)
    return np.asarray(rows * shape[1] + columns)


def _integer_bias(layer: Node, kernel: Tensor, exact: Array) -> Tensor | None:
    """On the grid of the sums of products, where runtimes take it to be."""
    data, weights = units.dequantizer_of(layer.inputs[0]), units.dequantizer_of(kernel)
    if data is None or weights is None or Grid.of(weights).block:
        return None
    scales = Grid.of(data).scale, Grid.of(weights).scale
    if Grid.of(data).axis is not None or not scales[0].is_constant:
        return None
    scale = scales[0].value.ravel() * scales[1].value.ravel()
    if scale.size not in (1, exact.size):
        return None
    integers = np.rint(exact / scale)
    if not (np.abs(integers) <= _INT32.max).all():
        return None
    scale = scale if scale.size > 1 else scale.reshape(())
    inputs = [integers.astype(np.int32), scale, np.zeros(scale.shape, np.int32)]
    attrs = {"axis": 0} if scale.ndim else {}
    return build.make(layer.graph, units.DEQUANTIZE, inputs, attrs, domain=weights.domain).output


def fold_into_scales(layer: Node, norm: Affine, weights: QuantizedWeights) -> None:
    """`layer` is the Conv, ConvTranspose or Gemm that alone feeds the norm. It may decline."""
    require(weights.ndim >= 2, "the weights before it are no matrix")
    channels, (factors, shift) = _channels(layer, weights.shape), norm.terms()
    assert factors is not None
    require(channels.max() + 1 == norm.length, "it has other channels than the weights before it")
    require(layer.op_type != "Gemm" or len(norm.data.proved_shape or "ab") == 2, "it is no matrix")
    old = layer.inputs[2] if len(layer.inputs) > 2 else None
    require(old is None or units.is_weight(old), "the bias before it is computed")
    bias = np.zeros(()) if old is None else value_of(old).astype(np.float64)
    exact = bias * layer.argument("beta", 1) * factors + shift
    stored, scaled = narrowed(exact, weights.dtype), weights.times(factors[channels])
    if stored is None or scaled is None:
        raise DeclinedError("the new scales or the bias would not fit their type")
    # Only before a QuantizeLinear is the bias's rounding lost in a coarser one.
    stays_integer = (
        units.dequantizer_of(old) is not None
        and exact.ndim == 1
        and layer.argument("alpha", 1) == 1
        and units.quantizers_of(norm.node.output)
    )
    makers = [tensor.producer for tensor in scopes.present(layer.inputs[1:])]
    with editing(layer, "fold into"), Site(layer):
        if (kernel := scaled.build(layer.graph, "folded")) is None:
            raise DeclinedError(
                "it takes a scale for each output channel, which these weights cannot have "
                "at this opset or beside their own scales"
            )
        integers = _integer_bias(layer, kernel, exact) if stays_integer else None
        layer.set_input(1, kernel).set_input(2, integers or stored)
        if "beta" in layer.attrs:
            layer.set_attrs(beta=None)
        wiring.drop_if_dead(makers, upstream=True)
        absorb(norm.node, norm.data)
    if integers is not None:
        note(layer.graph, "Biases that were int32 are rounded to int32 again.")
    if (scaled.scales < 0).any():
        note(
            layer.graph,
            f"{scopes.label(layer)} has a negative scale, which some runtimes refuse: "
            "the integers of that channel cannot change their sign.",
        )
