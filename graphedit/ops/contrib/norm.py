"""Normalizations that have taken in the sum or the embeddings before them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnx import TensorProto

from graphedit.ops import axes
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, same_shape
from graphedit.ops.contrib.common import biased, expect_shape, pinned, register
from graphedit.ops.registry import Kind, Operator


def _skip_shapes(call: Call) -> list[Any]:
    """The result, two statistics, and the sum that was normalized."""
    shape = biased(call, 2, 3, 4)
    if skip := call.fact(1).dims:  # It may lack the batch, or have one of 1.
        expect_shape(call, 1, shape[-len(skip) :])
    statistics = (*shape[:-1], 1)
    return [shape, statistics, statistics, shape]


def _skip_elems(call: Call) -> list[int]:
    return [call.fact().elem, TensorProto.FLOAT, TensorProto.FLOAT, call.fact().elem]


def _skip_axes(call: Call) -> Axes:
    return replace(pinned(call, [-1]), broadcasts=True)


def _embedding_shapes(call: Call) -> list[Any]:
    """The result, the count of unmasked tokens in each row, and the sum that was normalized."""
    batch, length = call.shape()
    for index in (1, 7):  # The segments and the mask.
        if call.fact(index).dims is not None:
            batch = call.require_equal(batch, call.shape(index)[0])
            length = call.require_equal(length, call.shape(index)[1])
    if call.fact(3).dims is not None:  # Only given positions could reach less far.
        call.require_at_most(length, call.shape(3)[0], is_certain=False)
    shape = (batch, length, call.shape(2)[1])
    return [shape, (batch,), shape]


def _embedding(floats: int) -> Operator:
    """`floats` is the position of an input that has the result's element type."""

    def elems(call: Call) -> list[int]:
        return [call.fact(floats).elem, TensorProto.INT32, call.fact(floats).elem]

    return Operator(Kind.REDUCTION, shape=_embedding_shapes, elems=elems)


register(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    Operator(Kind.REDUCTION, shape=_skip_shapes, elems=_skip_elems, axes=_skip_axes),
)
register("EmbedLayerNormalization", _embedding(floats=2))
register("QEmbedLayerNormalization", _embedding(floats=8))
register("GroupNorm", Operator(Kind.REDUCTION, shape=same_shape, axes=axes.batched))
register("SkipGroupNorm QOrderedLayerNormalization", Operator(Kind.REDUCTION, shape=same_shape))
