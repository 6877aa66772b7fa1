"""Finding what onnxsim must leave alone, for a model's weights not to grow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, reading, scopes, weight_counts
from graphedit.ops import Trait, facts
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# How much the weights may grow in all, and the size of a result that does not count.
ALLOWANCE = 1 << 20
_NEGLIGIBLE = 1 << 10
_LARGE = 64 << 10


def causes(graph: Graph) -> tuple[set[Tensor], set[Node]]:
    """Weights that a fusion would copy for each reader, and nodes that fold into more bytes."""
    shared = {
        tensor
        for tensor in weight_counts.weights(scopes.all_scopes(graph))
        if weight_counts.weight_bytes(tensor) > _LARGE and _is_shared(tensor)
    }
    nodes = {tensor.producer for tensor in shared if tensor.producer}
    folded: set[Tensor] = set()
    left = ALLOWANCE
    for node in order.walk(graph):
        inputs, outputs = scopes.present(node.inputs), scopes.present(node.outputs)
        if all(facts.to_constant(inference.proved(t)) is not None for t in outputs):
            folded.update(outputs)
        elif _folds(node) and all(t in folded or t.is_constant for t in inputs):
            sizes = list(map(_bytes, outputs))
            freed = sum(_bytes(t) or 0 for t in set(inputs) if not _is_shared(t))
            growth = sum(filter(None, sizes)) - freed
            if not shared.isdisjoint(inputs) or None in sizes or growth > max(left, _NEGLIGIBLE):
                nodes.update([node] * (not scopes.is_op(node, "Identity")))
            else:
                left -= growth * (growth > _NEGLIGIBLE)
                folded.update(outputs)
    return {t for t in shared if t.graph is graph and reading.is_initializer(t)}, nodes


def _folds(node: Node) -> bool:
    is_plain = bool(node.inputs) and not node.domain and not node.subgraphs
    return is_plain and not constants.entry_of(node).has(Trait.DEQUANTIZES)


def _is_shared(tensor: Tensor) -> bool:
    readers = [n for n in tensor.consumers if not constants.entry_of(n).has(Trait.READS_SHAPE)]
    return len(readers) + tensor.is_output > 1


def _bytes(tensor: Tensor) -> int | None:
    known = inference.proved(tensor)
    sizes, dtype = facts.integers(known.dims), arrays.numpy_dtype(known.elem)
    return None if sizes is None or dtype is None else arrays.element_count(sizes) * dtype.itemsize
