"""Folding BatchNormalization into the weights before it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.common import absorb, constant_or_zero, only_reader

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _scaled_weights(node: Node, factors: Any) -> Any:
    """The node's weights, with each output channel multiplied by its factor."""
    weights = node.inputs[1].value
    if node.op_type == "Gemm":
        return weights * (factors[:, None] if node.argument("transB") else factors)
    if node.op_type == "Conv":
        return weights * factors.reshape(-1, *[1] * (weights.ndim - 1))
    groups = node.argument("group")  # ConvTranspose has [inputs, outputs / groups, ...].
    grouped = weights.reshape(groups, -1, weights.shape[1], weights[0, 0].size)
    return (grouped * factors.reshape(groups, 1, -1, 1)).reshape(weights.shape)


def _fold_batch_norm(norm: Node) -> None:
    x, *parameters = norm.inputs
    node = x.producer
    is_training = (
        norm.argument("training_mode") or len(norm.outputs) > 1 or norm.argument("is_test") == 0
    )
    if is_training or node is None or node.domain or only_reader(x) is not norm:
        return
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm") or norm.argument("spatial") == 0:
        return
    bias = constant_or_zero(node, 2)
    if bias is None or not all(t.is_constant for t in (node.inputs[1], *parameters)):
        return
    scale, shift, mean, variance = (t.value.astype(np.float64) for t in parameters)
    factors = scale / np.sqrt(variance + norm.argument("epsilon"))
    dtype = node.inputs[1].dtype
    with np.errstate(over="ignore"):
        weights = _scaled_weights(node, factors).astype(dtype)
        bias = ((bias * node.argument("beta", 1) - mean) * factors + shift).astype(dtype)
    if np.isfinite(weights).all() and np.isfinite(bias).all():
        node.set_input(1, weights).set_input(2, bias)
        if node.op_type == "Gemm":
            node.set_attrs(beta=None)
        absorb(norm, x)


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold each BatchNormalization into the Conv, ConvTranspose or Gemm that alone feeds it.

    One in training mode is left as it is.
    """
    graph.find("BatchNormalization", where=lambda node: not node.domain).each(_fold_batch_norm)
    return graph
