"""Making convolutions of matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.errors import EditError
from graphedit.passes.common import absorb, bias_after, constant_or_zero, narrowed

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _convolve(node: Node) -> None:
    is_whole = len(node.inputs) > 1 and None not in node.inputs[:2]
    if not is_whole or node.inputs[1].dtype == np.float64:  # Runtimes have no such Conv.
        return
    output, following = node.output, bias_after(node)
    try:
        conv = node.to_conv()
    except EditError:
        return
    if following is not None:
        add, bias = following
        total = narrowed(constant_or_zero(conv, 2) + bias.astype(np.float64), bias.dtype)
        if total is not None:
            conv.set_input(2, total)
            absorb(add, output)


def matmul_to_conv(graph: Graph) -> Graph:
    """Turn each MatMul and Gemm that can be one into a Conv, with the Add of its bias folded in.

    Follow it with `cancel_transposes`.
    """
    graph.find(["MatMul", "Gemm"], where=lambda node: not node.domain).each(_convolve)
    return graph
