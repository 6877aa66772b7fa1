"""Folding BatchNormalization into the weights before it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.common import (
    SMALL_BYTES,
    absorb,
    byte_count,
    constant_or_zero,
    is_sound,
    narrowed,
    only_reader,
)

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# From this opset on, a Gemm's result need not be a matrix.
_GEMM_OF_ANY_RANK = 29


def _makes_channels(node: Node) -> bool:
    """Whether axis 1 of its result is the one that its weights have a row or a column for."""
    if node.op_type == "Gemm":
        return node.graph.opset < _GEMM_OF_ANY_RANK or len(node.output.proved_shape or ()) == 2
    return node.op_type in ("Conv", "ConvTranspose")


def _sizes_agree(node: Node, parameters: list[Tensor], bias: Any) -> bool:
    """Whether the parameters and the bias have one value for each channel that the weights make."""
    shape, groups = node.inputs[1].proved_shape, node.argument("group", 1)
    if len(shape) < 2 or 0 in shape or (len(shape) == 2) != (node.op_type == "Gemm"):
        return False
    if groups < 1 or shape[0] % groups:
        return False
    channels = shape[0] if node.op_type == "Conv" or node.argument("transB") else shape[1] * groups
    fits = bias.shape[-1:] in ((), (1,), (channels,))
    return fits and all(t.proved_shape == (channels,) for t in parameters)


def _would_copy_much(node: Node) -> bool:
    weights = node.inputs[1]
    return byte_count(weights) > SMALL_BYTES and (len(weights.consumers) > 1 or weights.is_output)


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
    if is_training or node is None or not is_sound(node) or only_reader(x) is not norm:
        return
    if not _makes_channels(node) or norm.argument("spatial") == 0 or _would_copy_much(node):
        return
    bias = constant_or_zero(node, 2)
    if bias is None or not all(t.is_constant for t in (node.inputs[1], *parameters)):
        return
    if not _sizes_agree(node, parameters, bias):
        return
    scale, shift, mean, variance = (t.value.astype(np.float64) for t in parameters)
    dtype = node.inputs[1].dtype
    with np.errstate(all="ignore"):
        factors = scale / np.sqrt(variance + norm.argument("epsilon"))
        weights = narrowed(_scaled_weights(node, factors), dtype)
        bias = ((bias * node.argument("beta", 1) - mean) * factors + shift).astype(dtype)
    if weights is not None and np.isfinite(bias).all():
        node.set_input(1, weights).set_input(2, bias)
        if node.op_type == "Gemm":
            node.set_attrs(beta=None)
        absorb(norm, x)


def fold_batch_norm(graph: Graph) -> Graph:
    """Fold each BatchNormalization into the Conv, ConvTranspose or Gemm that alone feeds it.

    Left alone are one in training mode, weights past 1 MiB that another node reads too, and
    weights that would no longer fit their type.
    """
    graph.find("BatchNormalization", where=is_sound).each(_fold_batch_norm)
    return graph
