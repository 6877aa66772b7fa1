"""Activations, alone or fused with the bias that comes before them."""

from __future__ import annotations

from onnx import TensorProto

from graphedit.ops import axes
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, Dims, same_shape
from graphedit.ops.contrib.common import biased, expect_shape, pinned, register
from graphedit.ops.elementwise import piecewise
from graphedit.ops.registry import Kind, Operator, Trait


def _gelu_shape(call: Call) -> Dims:
    return biased(call, 1) if call.has(1) else call.shape()


def _gelu_axes(call: Call) -> Axes:
    return pinned(call) if call.has(1) else axes.unchanged(call)


def _halved(call: Call) -> Dims:
    """One half of the last axis gates the other."""
    *outer, last = biased(call, 1)
    return (*outer, last // 2)


def _residual_shape(call: Call) -> Dims:
    expect_shape(call, 2, call.shape())
    return biased(call, 1)


register("Gelu QuickGelu", piecewise())
# A bias ties these to their last axis, so they do not count as element-wise.
register(
    "BiasGelu FastGelu", Operator(Kind.ACTIVATION, Trait.PIECEWISE, _gelu_shape, axes=_gelu_axes)
)
register("BiasAdd", Operator(Kind.ARITHMETIC, shape=_residual_shape, axes=pinned))
register(
    "BiasSplitGelu", Operator(Kind.ACTIVATION, shape=_halved, axes=lambda call: pinned(call, [-1]))
)
register("BiasSoftmax", Operator(Kind.ACTIVATION, shape=same_shape))
register(
    "BiasDropout",
    Operator(
        Kind.OTHER,
        shape=_residual_shape,
        elems=lambda call: [call.fact().elem, TensorProto.BOOL],
        axes=pinned,
        random_input=4,
    ),
)
