"""Telling attention where each token is."""

from __future__ import annotations

from graphedit.ops.call import Call, Dims
from graphedit.ops.contrib.common import expect_shape, register
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator


def _rotated_shape(call: Call) -> Dims:
    shape = call.shape()
    expect_shape(call, 1, (shape[0], shape[-2]))
    return shape


def _bias_shape(call: Call) -> Sizes:
    (queries,), (keys,) = (call.fact(index).values or (None,) for index in (1, 2))
    return 1, call.shape()[1], queries, keys


def _gated_bias_shape(call: Call) -> Dims:
    # Without its padding the query has lost these two, and the tokens' offsets have them.
    batch, length, *_ = call.shape(6 if call.has(6) else 0)
    return batch, call.attrs["num_heads"], length, length


register("RotaryEmbedding", Operator(Kind.ARITHMETIC, shape=_rotated_shape))
register("RelativePositionBias", Operator(Kind.OTHER, shape=_bias_shape))
register("GatedRelativePositionBias", Operator(Kind.ARITHMETIC, shape=_gated_bias_shape))
