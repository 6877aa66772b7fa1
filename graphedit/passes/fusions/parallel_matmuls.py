"""One matrix product for several that read the same tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import scopes, weight_counts
from graphedit.passes.common import (
    bias_after,
    constant_or_zero,
    is_quantized,
    is_sound,
    narrowed,
    replacing,
)
from graphedit.storage.arrays import is_float

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# From this opset on, Split's axis may count from the end.
_NEGATIVE_AXES = 11


class _Product(NamedTuple):
    """A MatMul or a Gemm, and the Add of its bias if it has one."""

    nodes: tuple[Node, ...]
    columns: int
    bias: Any

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def result(self) -> Tensor:
        return self.nodes[-1].output


def _weights_shape(node: Node) -> tuple[Any, ...]:
    """As a MatMul would have them."""
    shape: tuple[Any, ...] = node.inputs[1].proved_shape
    return shape[::-1] if node.argument("transB") else shape


def _has_own_weights(node: Node) -> bool:
    """Weights that something else needs would be in the file twice."""
    x, weights = node.inputs[:2]
    is_own = weights.is_constant and weights is not x and not weights.is_output
    if not is_own or weights.consumers != [node] or weight_counts.storage_of(weights) == "sparse":
        return False
    return len(weights.proved_shape) >= 2 and 0 not in weights.proved_shape


def _gemm(node: Node) -> _Product | None:
    columns, dtype, addend = (
        _weights_shape(node)[-1],
        node.inputs[1].dtype,
        constant_or_zero(node, 2),
    )
    is_matrix = len(node.output.proved_shape or ()) == len(_weights_shape(node)) == 2
    if addend is None or not is_matrix or not is_float(dtype):
        return None
    if addend.shape not in ((), (1,), (1, 1), (columns,), (1, columns)):
        return None
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return _Product((node,), columns, None)
    bias = narrowed(np.broadcast_to(addend.reshape(-1), columns) * node.argument("beta"), dtype)
    return None if bias is None else _Product((node,), columns, bias)


def _product(node: Node) -> _Product | None:
    if not is_sound(node) or not _has_own_weights(node) or not scopes.is_used(node.output):
        return None
    if node.op_type == "Gemm":
        found = _gemm(node)
    elif node.graph.opset < _NEGATIVE_AXES and node.output.proved_shape is None:
        return None
    else:
        add, bias = bias_after(node) or (None, None)
        found = _Product((node, add) if add else (node,), _weights_shape(node)[-1], bias)
    is_free = found and not any(map(is_quantized, found.nodes))
    return found if is_free else None


def _kind(node: Node) -> tuple[Any, ...]:
    """Products of one kind can be one. Gemm's defaults are what a MatMul does."""
    settings = node.argument("transA", 0), node.argument("alpha", 1.0)
    return node.graph, node.inputs[1].dtype, _weights_shape(node)[:-1], settings


def _joined(products: list[_Product]) -> tuple[Node, Tensor]:
    """The new MatMul or Gemm, and the result with the biases."""
    first = products[0].node
    op, x, dtype = first.graph.op, first.inputs[0], first.inputs[1].dtype
    parts = [p.node.inputs[1].value for p in products]
    parts = [w.T if p.node.argument("transB") else w for p, w in zip(products, parts, strict=True)]
    weights, bias = np.concatenate(parts, axis=-1), None
    if any(p.bias is not None for p in products):
        rows = [np.zeros(p.columns, dtype) if p.bias is None else p.bias for p in products]
        bias = np.concatenate(rows)
    gemm = next((p.node for p in products if p.node.op_type == "Gemm"), None)
    if gemm is None:
        result = op.MatMul(x, weights)
        return result.producer, result if bias is None else result + bias
    settings = {name: value for name, value in gemm.attrs.items() if name != "beta"}
    result = op.Gemm(x, weights.T if settings.get("transB") else weights, bias, **settings)
    return result.producer, result


def _merge(products: list[_Product]) -> None:
    first = products[0].node
    scope, name = first.graph, first.name
    axis = -1 if scope.opset >= _NEGATIVE_AXES else len(first.output.proved_shape or ()) - 1
    with replacing(first) as replacement:
        product, whole = _joined(products)
        # Named here, so that the old node's name is left for the product.
        split = scopes.fresh_node_name(scope, f"{replacement.prefix}Split")
        parts = scope.op.Split(whole, axis=axis, split=[p.columns for p in products], name=split)
        nodes = [node for p in products for node in p.nodes]
        replacement.finish_match([p.result for p in products], parts, nodes)
        if name and not scopes.has_node_named(scope, name):
            product.rename(name)


def _merge_all(graph: Graph) -> bool:
    readers: dict[Tensor, list[Node]] = {}
    for node in graph.find(["MatMul", "Gemm"], where=is_sound):
        readers.setdefault(node.inputs[0], []).append(node)
    has_merged = False
    for nodes in (nodes for nodes in readers.values() if len(nodes) > 1):
        groups: dict[object, list[_Product]] = {}
        for product in filter(None, map(_product, nodes)):
            groups.setdefault(_kind(product.node), []).append(product)
        for products in (group for group in groups.values() if len(group) > 1):
            _merge(products)
            has_merged = True
    return has_merged


def merge_parallel_matmuls(graph: Graph) -> Graph:
    """Make one MatMul or Gemm and a Split of those that multiply one tensor by constant weights.

    Their biases are joined too. Left alone are weights that something else reads, and products
    next to a QuantizeLinear or DequantizeLinear.

    >>> g = ge.example().apply(ge.passes.merge_parallel_matmuls)
    >>> g.node("MatMul_0").inputs[1].shape, len(g.find("Split").one().outputs)
    ((16, 48), 3)
    """
    with graph.transaction(label="merge_parallel_matmuls"):
        while _merge_all(graph):  # A merge may leave another product's weights to that alone.
            pass
    return graph
