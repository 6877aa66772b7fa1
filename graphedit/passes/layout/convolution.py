"""Making convolutions of matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.mutate.editing import group, note
from graphedit.edits.nodes import editing
from graphedit.errors import EditError
from graphedit.passes.common import absorb, bias_after, constant_or_zero, narrowed
from graphedit.transforms.conv import PRODUCTS, replace_by_conv
from graphedit.transforms.quantized import mending, units

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _with_bias(node: Node) -> None:
    output = node.output
    following = bias_after(node) if node.op_type in ("MatMul", "Gemm") else None
    with editing(node, "to_conv"), mending.keeping_unit(node):
        conv = replace_by_conv(node)
        if following is not None and (earlier := constant_or_zero(conv, 2)) is not None:
            add, bias = following
            total = narrowed(earlier + bias.astype(np.float64), bias.dtype)
            if total is not None:
                conv.set_input(2, total)
                absorb(add, output)


def _convolve(node: Node) -> None:
    if len(node.inputs) < 2 or None in node.inputs[:2]:
        return
    factors = node.inputs[:4:3] if node.op_type == "QLinearMatMul" else node.inputs[:2]
    is_layer = any(tensor is not None and units.is_weight(tensor) for tensor in factors)
    if not is_layer:
        return
    if node.inputs[1].dtype == np.float64:
        units.note_skipped(node, "runtimes have no Conv in float64")
        return
    try:
        _with_bias(node)
    except EditError as error:
        note(node.graph, str(error))


def matmul_to_conv(graph: Graph) -> Graph:
    """Turn each MatMul and Gemm that can be one into a Conv, with the Add of its bias folded in.

    Quantized units stay whole, and MatMulInteger and QLinearMatMul become their Conv forms.
    `history` says why a product with weights stays. Follow it with `cancel_transposes`.
    """
    with group(graph, "matmul_to_conv"):
        graph.find(PRODUCTS, where=lambda node: not node.domain).each(_convolve)
    return graph
