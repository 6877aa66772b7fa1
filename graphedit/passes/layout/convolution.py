"""Making convolutions, and folding what follows them into their weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.errors import EditError
from graphedit.passes.common import keep_name, only_reader

if TYPE_CHECKING:
    from graphedit import Graph, Node


def _constant_or_zero(node: Node, index: int) -> Any:
    """An optional input's value, or None if it is computed."""
    tensor = node.inputs[index] if index < len(node.inputs) else None
    if tensor is None:
        return np.zeros(())
    return tensor.value.astype(np.float64) if tensor.is_constant else None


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
    bias = _constant_or_zero(node, 2)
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
        name = norm.output.name
        norm.remove(through=0)
        keep_name(x, name)


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold each BatchNormalization into the Conv, ConvTranspose or Gemm that alone feeds it.

    One in training mode is left as it is.
    """
    graph.find("BatchNormalization", where=lambda node: not node.domain).each(_fold_batch_norm)
    return graph


def _bias_after(node: Node) -> tuple[Node, Any] | None:
    """The Add that follows, and its constant, if that has one value for each output column."""
    weights, add = node.inputs[1], only_reader(node.output)
    if add is None or (add.domain, add.op_type) != ("", "Add") or add.attrs:
        return None
    bias = add.inputs[add.inputs[0] is node.output]
    if not weights.is_constant or len(weights.shape) < 2 or not bias.is_constant:
        return None
    columns = weights.shape[0 if node.argument("transB") else -1]
    value = bias.value
    is_row = value.size == 1 or value.size == value.shape[-1] == columns
    fits = is_row and value.ndim <= len(node.output.shape or (columns,))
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
        conv.set_input(2, (_constant_or_zero(conv, 2) + bias.astype(np.float64)).astype(bias.dtype))
        name = add.output.name
        add.remove(through=output)
        keep_name(output, name)


def matmul_to_conv(graph: Graph) -> Graph:
    """Turn each MatMul and Gemm that can be one into a Conv, with the Add of its bias folded in.

    Follow it with `cancel_transposes`.
    """
    graph.find(["MatMul", "Gemm"], where=lambda node: not node.domain).each(_convolve)
    return graph
