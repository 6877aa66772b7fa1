"""Nodes beside a matrix product that it can do without."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.passes.cleanup import known
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import RESHAPES
from graphedit.passes.steps import at

if TYPE_CHECKING:
    from graphedit import Node

# Scales that are this near to 1 take no operand out of float32's range.
_MILD = 1e4


@at("Gemm")
def transpose_into_gemm(node: Node) -> None:
    for index, flag in enumerate(["transA", "transB"]):
        earlier = known.link(node, node.inputs[index], "Transpose")
        if earlier is not None and known.listed(earlier, "perm") in [(), (1, 0)]:
            inputs = list(node.inputs)
            inputs[index] = earlier.inputs[0]
            node.replace("Gemm", *inputs, **{**node.attrs, flag: int(not node.argument(flag))})
            return


@at("MatMul")
def scales_of_both_factors(node: Node) -> None:
    """One scale stays, on the first factor: an attention's queries are no more than its keys."""
    makers = [known.private_link(node, tensor, "Mul", "Div") for tensor in node.inputs]
    if None in makers or makers[0] is makers[1] or node.output.dtype != np.float32:
        return
    first, second = map(tracing.scaled, node.inputs)
    if first and second and all(1 / _MILD < abs(each[1]) < _MILD for each in (first, second)):
        with replacing(node) as replacement:
            replacement.finish([(first[0] * (first[1] * second[1])) @ second[0]])


@at("Reshape")
def product_of_flattened_rows(node: Node) -> None:
    """A MatMul takes any rank, so the rows need not be joined for it and parted again."""
    product = known.private_link(node, node.inputs[0], "Gemm", "MatMul")
    earlier = product and known.private_link(node, product.inputs[0], *RESHAPES)
    if product is None or earlier is None:
        return
    source, (rows, weights, *rest) = earlier.inputs[0], product.inputs
    old, flat, matrix = known.sizes(source), known.sizes(rows), known.sizes(weights)
    fits = len(flat) == len(matrix) == 2 < len(old) and flat[1] == old[-1]
    if not fits or known.sizes(node.output) != (*old[:-1], matrix[1]):
        return
    plain = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    biases = [bias for bias in rest if bias is not None]
    if product.attrs.items() <= plain.items() and all(len(known.sizes(t)) <= 1 for t in biases):
        with replacing(node) as replacement:
            result = source @ weights
            replacement.finish([result + biases[0] if biases else result])
