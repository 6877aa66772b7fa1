"""Dropping a batch's padding, attention over the tokens that are left, and putting it back."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from graphedit.ops.call import Call, Dims
from graphedit.ops.contrib.attention import projected_widths
from graphedit.ops.contrib.common import expect_shape, register
from graphedit.ops.registry import Kind, Operator


def _removed_shapes(call: Call) -> list[Any]:
    """The tokens, where each came from, where each row starts, and the longest row's length."""
    batch, length, width = call.shape()
    expect_shape(call, 1, (batch,))
    return [(None, width), (batch, length), (batch + 1,), (1,)]


def _removed_elems(call: Call) -> list[int]:
    return [call.fact().elem, *[TensorProto.INT32] * 3]


def _restored_shape(call: Call) -> Dims:
    return (*call.shape(1), call.shape()[1])


def _projecting_shape(call: Call) -> Dims:
    return call.shape()[0], projected_widths(call)[1]


def _multi_head_shape(call: Call) -> Dims:
    if call.has(2):
        return call.shape()[0], call.shape(2)[1]
    tokens, heads, _, size = call.shape()
    return tokens, heads * size


register("RemovePadding", Operator(Kind.MOVEMENT, shape=_removed_shapes, elems=_removed_elems))
register("RestorePadding", Operator(Kind.MOVEMENT, shape=_restored_shape))
register("PackedAttention", Operator(Kind.LINEAR, shape=_projecting_shape))
register("PackedMultiHeadAttention", Operator(Kind.LINEAR, shape=_multi_head_shape))
