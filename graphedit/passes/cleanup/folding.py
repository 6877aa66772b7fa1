"""Doing ahead of time what does not depend on the inputs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphedit.core.ir.constants import entry_of
from graphedit.errors import RunError
from graphedit.ops import Trait
from graphedit.passes.common import replacing

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


# A folded result may be this large, or else no larger than what it is computed from.
_SMALL_BYTES = 1 << 20


def _bytes(tensor: Any) -> int:
    shape = tensor.proved_shape
    is_static = shape is not None and all(isinstance(size, int) for size in shape)
    return math.prod(shape) * tensor.dtype.itemsize if is_static and tensor.dtype else 0


def _values(node: Node) -> list[Any] | None:
    inputs, outputs = ([t for t in ts if t is not None] for ts in (node.inputs, node.outputs))
    entry = entry_of(node)
    if entry.has(Trait.READS_SHAPE) and inputs[0].proved_shape is not None:
        sizes = inputs[0].proved_shape[node.argument("start", 0) : node.argument("end")]
        if all(isinstance(size, int) for size in sizes):
            return [np.array(sizes if node.op_type == "Shape" else math.prod(sizes), np.int64)]
    if not inputs or not all(t.is_constant for t in inputs) or node.subgraphs or node.is_random:
        return None
    allowed = max(_SMALL_BYTES, sum(map(_bytes, inputs)))
    if entry.has(Trait.DEQUANTIZES) or sum(map(_bytes, outputs)) > allowed:
        return None
    if any(t.dtype is None for t in outputs):
        return None
    try:
        values = node.evaluate()
    except RunError:
        return None
    return values if sum(v.nbytes for v in values if v is not None) <= allowed else None


def _constant_for(old: Tensor | None, value: Any) -> Tensor | None:
    if old is None:
        return None
    if old.is_output:  # A node must make it, to keep its name.
        return cast("Tensor", old.graph.op.Constant(value=value))
    return old.graph.constant(value) if old.consumers else None


def _fold(node: Node) -> None:
    if (values := _values(node)) is not None:
        with replacing(node) as replacement:
            replacement.finish(list(map(_constant_for, node.outputs, values)))


def _give_ranges_scalars(graph: Graph) -> Graph:
    """Range takes scalars. onnxruntime accepts shape [1] too, but only while it cannot tell."""
    for node in graph.find("Range", where=lambda node: not node.domain):
        for index, bound in enumerate(node.inputs):
            if bound is not None and bound.proved_shape == (1,):
                scalar = (
                    bound.value.reshape(()) if bound.is_constant else node.graph.op.Squeeze(bound)
                )
                node.set_input(index, scalar)
    return graph


def fold_constants(graph: Graph) -> Graph:
    """Replace nodes that read only constants, and Shapes of static tensors, by their values.

    Left alone are random operators, DequantizeLinear, other domains, whatever reads an
    overridable initializer, and results past 1 MiB that are larger than their inputs.
    """
    with graph.transaction(label="fold_constants"):
        graph.find(where=lambda node: not node.domain).each(_fold)
        return _give_ranges_scalars(graph)


def inline_constant_ifs(graph: Graph) -> Graph:
    """Replace each If whose condition is a constant by the branch that it takes."""
    with graph.transaction(label="inline_constant_ifs"):
        while decided := graph.find("If", where=lambda n: not n.domain and n.inputs[0].is_constant):
            decided.each(lambda node: node.inline())
        return _give_ranges_scalars(graph)


def inline_functions(graph: Graph) -> Graph:
    """Replace each call of a local function by its body, and drop the functions."""
    with graph.transaction(label="inline_functions"):
        while calls := graph.find(where=lambda node: node.function is not None):
            calls.each(lambda node: node.inline())
        return graph.remove_unused_functions()
