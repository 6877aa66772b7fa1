"""Making convolutions of matrix products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.errors import EditError
from graphedit.passes.common import absorb, constant_or_zero, narrowed, only_reader

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _bias_after(node: Node) -> tuple[Node, Any] | None:
    """The Add that follows, and its constant, if that has one value for each output column."""
    weights, add = node.inputs[1], only_reader(node.output)
    if add is None or (add.domain, add.op_type) != ("", "Add") or add.attrs:
        return None
    bias = add.inputs[add.inputs[0] is node.output]
    if not weights.is_constant or len(weights.proved_shape) < 2 or not bias.is_constant:
        return None
    columns = weights.proved_shape[0 if node.argument("transB") else -1]
    value = bias.value
    is_row = value.size == 1 or value.size == value.shape[-1] == columns
    fits = is_row and value.ndim <= len(node.output.proved_shape or (columns,))
    return (add, np.broadcast_to(value.reshape(-1), columns)) if fits else None


def _convolve(node: Node) -> None:
    is_whole = len(node.inputs) > 1 and None not in node.inputs[:2]
    if not is_whole or node.inputs[1].dtype == np.float64:  # Runtimes have no such Conv.
        return
    output, following = node.output, _bias_after(node)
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
