"""Folding a Pad into the padding of the convolution or the pool that reads it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from graphedit.passes.common import is_quantized, only_reader
from graphedit.passes.fusions import tracing
from graphedit.passes.steps import at

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_WINDOWS = ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool")
_FIRST_COUNTING_PADS = 7


def _filling(pad: Node) -> float | None:
    given = pad.argument("value" if len(pad.inputs) == 1 else "constant_value", 0)
    if not isinstance(given, int | float | list):
        return tracing.number(given)
    return float(np.ravel(given)[0]) if np.size(given) == 1 else None


def _spatial_pads(pad: Node, rank: int) -> list[int] | None:
    """As a convolution has them, if nothing is cropped and no batch or channel is added."""
    amounts = tracing.whole_numbers(pad.argument("pads"))
    axes = tracing.whole_numbers(pad.argument("axes", list(range(rank))))
    if not amounts or not axes or len(amounts) != 2 * len(axes) or min(amounts) < 0:
        return None
    if not all(-rank <= axis < rank for axis in axes):
        return None
    ends = np.zeros((2, rank), np.int64)
    ends[:, axes] = np.reshape(amounts, (2, -1))
    return None if ends[:, :2].any() else [int(amount) for amount in ends[:, 2:].flat]


def _is_never_negative(tensor: Tensor) -> bool:
    return tracing.maker(tensor, "Relu", "Sigmoid", "HardSigmoid", "Abs", "Exp") is not None


def _pool_takes(pool: Node, x: Tensor, filling: float, own: list[int], pads: list[int]) -> bool:
    """onnxruntime wants pads smaller than the window, so that each window has an element."""
    kernel = pool.argument("kernel_shape")
    if pool.argument("ceil_mode") or max(pool.argument("dilations") or [1]) > 1:
        return False
    if any(amount >= size for amount, size in zip(pads, kernel * 2, strict=True)):
        return False
    sizes = (x.proved_shape or ())[2:] or [None] * len(kernel)
    for size, length, start, end in zip(sizes, kernel, pads, pads[len(kernel) :], strict=False):
        if start + end >= length and not (isinstance(size, int) and size):
            return False  # The Pad alone fills a window, and a pool refuses an empty input.
    if pool.op_type == "MaxPool":
        is_least = filling == -math.inf or (filling == 0 and _is_never_negative(x))
        return is_least and len(pool.outputs) == 1
    if pool.op_type == "AveragePool":
        counts_all = pool.argument("count_include_pad") or not any(own)
        # onnxruntime 1.22 miscounts pads that differ between the two ends of an axis.
        is_even = list(pads[: len(kernel)]) == list(pads[len(kernel) :])
        return filling == 0 and counts_all and is_even and pool.graph.opset >= _FIRST_COUNTING_PADS
    return filling == 0


def _spatial_rank(node: Node) -> int:
    if kernel := node.argument("kernel_shape"):
        return len(kernel)
    return len(node.inputs[1].proved_shape or ()) - 2 if len(node.inputs) > 1 else 0


@at("Pad")
def fold_pad(pad: Node) -> None:
    x, node = pad.inputs[0], pad.outputs[0] and only_reader(pad.output)
    if node is None or not tracing.is_op(node, *_WINDOWS) or pad.output in node.inputs[1:]:
        return
    if node.argument("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or is_quantized(node):
        return
    rank, filling = _spatial_rank(node), _filling(pad)
    if rank < 1 or filling is None or pad.argument("mode") != "constant" or is_quantized(pad):
        return
    added, own = _spatial_pads(pad, rank + 2), node.argument("pads") or [0] * 2 * rank
    if added is None or len(own) != len(added) or min(own) < 0:
        return
    if any(own) and node.argument("auto_pad") == "VALID":
        return
    steps = [1] * rank
    if node.op_type == "ConvTranspose":  # Its pads crop the result, which each zero lengthens.
        steps = [-stride for stride in node.argument("strides") or steps]
    if len(steps) != rank or node.argument("output_shape"):
        return
    pads = [old + new * step for old, new, step in zip(own, added, steps * 2, strict=True)]
    is_pool = node.op_type.endswith("Pool")
    if _pool_takes(node, x, filling, own, pads) if is_pool else filling == 0 and min(pads) >= 0:
        counting = {"count_include_pad": 1} if node.op_type == "AveragePool" else {}
        node.set_attrs(pads=pads, auto_pad=None, attrs=counting)
        pad.remove(0)
