"""Folding BatchNormalization into the weights before it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from graphedit.errors import RunError
from graphedit.passes.common import SMALL_BYTES, byte_count, is_sound, only_reader
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.weights.affine import BATCH_NORM, affine_at
from graphedit.passes.fusions.weights.layers import layer_at
from graphedit.passes.fusions.weights.quantized import fold_into_scales
from graphedit.passes.fusions.weights.revision import Revision
from graphedit.rewrite.rules import DeclinedError
from graphedit.transforms.quantized import units
from graphedit.transforms.quantized.weights import QuantizedWeights

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _would_copy_much(node: Node) -> bool:
    weights = node.inputs[1]
    return byte_count(weights) > SMALL_BYTES and (len(weights.consumers) > 1 or weights.is_output)


def _fold_batch_norm(norm: Node) -> None:
    x = norm.inputs[0]
    node = tracing.maker(x, "Conv", "ConvTranspose", "Gemm")
    if node is None and units.dequantizer_of(x):
        units.note_skipped(norm, "what it reads is quantized, and no weights can do that rounding")
    if node is None or only_reader(x) is not norm or _would_copy_much(node):
        return
    layer, affine = layer_at(node), affine_at(norm)
    if affine and not layer and (weights := QuantizedWeights.of(node.inputs[1])) is not None:
        try:
            with np.errstate(all="ignore"):
                fold_into_scales(node, affine, weights)
        except (DeclinedError, RunError) as error:
            units.note_skipped(norm, str(error).rstrip("."))
    if layer and affine and affine.length == layer.outputs.number:
        with suppress(DeclinedError), np.errstate(all="ignore"):
            revision = Revision(layer, affine, strict=False)
            revision.change_outputs(affine.terms())
            revision.apply(is_after=True)


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold each BatchNormalization into the Conv, ConvTranspose or Gemm that alone feeds it.

    Quantized weights take it into their scales, one for each channel, and `history` says where
    they cannot. Left alone are one in training mode, weights past 1 MiB that another node reads
    too, and weights that would no longer fit their type.
    """
    graph.find(BATCH_NORM, where=is_sound).each(_fold_batch_norm)
    return graph
