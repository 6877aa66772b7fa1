"""The pass that folds constants into weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.passes.common import absorb, is_quantized
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.weights.affine import ARITHMETIC, BATCH_NORM, constant_shape
from graphedit.passes.fusions.weights.layers import layer_at
from graphedit.passes.fusions.weights.padding import fold_pad
from graphedit.passes.fusions.weights.scales import fold_affine
from graphedit.passes.steps import Step, at

if TYPE_CHECKING:
    from graphedit import Graph, Node


@at("Add")
def _bias_into_gemm(add: Node) -> None:
    """The bias is not read, so it may be shared, and be a matrix."""
    first, second = add.inputs
    for product, bias in (first, second), (second, first):
        if (node := product.producer) is None or node.op_type != "MatMul":
            continue
        if tracing.rank_of(product) != 2 or tracing.sole_reader(product) is not add:
            continue
        layer, shape = layer_at(node), constant_shape(bias)
        if layer is None or layer.bias is None or shape is None or len(shape) > 2:
            continue
        sizes = zip(shape[::-1], product.proved_shape[::-1], strict=False)
        fits = all(own in (1, size) for own, size in sizes)
        if fits and not is_quantized(node) and not is_quantized(add):
            node.replace("Gemm", *node.inputs, bias)
            absorb(add, product)
            return


# `optimize` has these as two steps, so that each can be skipped.
BATCH_NORMS = Step("fold_batch_norm", at(BATCH_NORM)(fold_affine))
INTO_WEIGHTS = Step("fold_into_weights", _bias_into_gemm, at(*ARITHMETIC)(fold_affine), fold_pad)


def fold_into_weights(graph: Graph) -> Graph:
    """Have layers do the work of the constant scales, shifts and Pads before and after them.

    Mul, Div, Add, Sub, Neg and BatchNormalization go into the weights and bias of a Conv,
    ConvTranspose, Gemm, MatMul or norm, and Pad into a convolution or a pool. A MatMul of two
    matrices becomes a Gemm to take its bias. No weight that another node reads is copied.

    >>> g = ge.new()
    >>> x = g.add_input("x", np.float32, ["N", 2])
    >>> g = g.add_output((x / 2 @ np.eye(2, dtype=np.float32) + 1) * 6)
    >>> (gemm,) = g.apply(ge.passes.fold_into_weights).nodes
    >>> [tensor.value.tolist() for tensor in gemm.inputs[1:]]
    [[[3.0, 0.0], [0.0, 3.0]], [6.0]]
    """
    return Step(INTO_WEIGHTS.name, *BATCH_NORMS.rewrites, *INTO_WEIGHTS.rewrites).run(graph)
