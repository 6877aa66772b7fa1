"""Doing ahead of time what does not depend on the inputs."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import reading
from graphedit.core.ir.constants import entry_of
from graphedit.errors import RunError
from graphedit.ops import Trait
from graphedit.passes.cleanup.constants import storing
from graphedit.passes.common import SMALL_BYTES, byte_count, is_settled, is_sound

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


# The most that is copied of a weight that has to stay for another reader.
_SMALL_COPY = 64 << 10


def _is_computable(node: Node) -> bool:
    inputs = [t for t in node.inputs if t is not None]
    if not inputs or not all(t.is_constant for t in inputs) or node.subgraphs or node.is_random:
        return False
    has_types = all(t.dtype is not None for t in node.outputs if t is not None)
    return has_types and is_settled(node) and not entry_of(node).has(Trait.DEQUANTIZES)


def _result_bytes(node: Node) -> int:
    return sum(byte_count(t) for t in node.outputs if t is not None)


def _goes_with(node: Node, weight: Tensor) -> bool:
    """Whether the node alone needs the weight, or it and others that each fold a part of it."""
    if weight.is_output or reading.is_annotated(weight):
        return False
    readers = [n for n in weight.consumers if not entry_of(n).has(Trait.READS_SHAPE)]
    if readers == [node]:
        return True
    sizes = list(map(_result_bytes, readers))
    return all(sizes) and sum(sizes) <= byte_count(weight) and all(map(_is_computable, readers))


def _allowance(node: Node) -> int:
    """How many bytes its results may have: a few, or as many as folding it frees."""
    if all(0 < byte_count(t) <= _SMALL_COPY for t in node.outputs if t is not None):
        return SMALL_BYTES  # Spares going through a table's readers for each of them.
    weights = {t for t in node.inputs if t is not None}
    staying = {t for t in weights if byte_count(t) > _SMALL_COPY and not _goes_with(node, t)}
    return max(_SMALL_COPY if staying else SMALL_BYTES, sum(map(byte_count, weights - staying)))


def sizes_read(node: Node) -> list[Any] | None:
    reads_shape = entry_of(node).has(Trait.READS_SHAPE) and is_sound(node)
    shape = node.inputs[0].proved_shape if reads_shape else None
    if shape is None:
        return None
    sizes = shape[node.argument("start", 0) : node.argument("end")]
    if not all(isinstance(size, int) for size in sizes):
        return None
    return [np.array(sizes if node.op_type == "Shape" else math.prod(sizes), np.int64)]


def _computed(node: Node, allowed: int) -> list[Any] | None:
    try:
        values = node.evaluate()
    except RunError:
        return None
    return values if sum(v.nbytes for v in values if v is not None) <= allowed else None


def _fold(node: Node, too_large: list[Node]) -> None:
    values = sizes_read(node)
    if values is None and _is_computable(node):
        if _result_bytes(node) <= (allowed := _allowance(node)):
            values = _computed(node, allowed)
        elif node.op_type == "Identity" and not node.output.is_output:
            node.remove()  # Its readers get the constant itself.
        else:
            too_large.append(node)
    if values is not None and storing.can_hold_results(node):
        storing.replace_by_values(node, values)


def _fold_all(graph: Graph) -> None:
    """A node that would copy a weight is tried again, once the weight's other readers are gone."""
    while True:
        too_large: list[Node] = []
        graph.find(where=is_settled).each(partial(_fold, too_large=too_large))
        if all(_result_bytes(node) > _allowance(node) for node in too_large):
            return


def give_range_scalars(node: Node) -> None:
    """Range takes scalars. onnxruntime accepts shape [1] too, but only while it cannot tell."""
    for index, bound in enumerate(node.inputs):
        if bound is not None and bound.proved_shape == (1,):
            scalar = bound.value.reshape(()) if bound.is_constant else node.graph.op.Squeeze(bound)
            node.set_input(index, scalar)


def _give_ranges_scalars(graph: Graph) -> Graph:
    for node in graph.find("Range", where=lambda node: not node.domain):
        give_range_scalars(node)
    return graph


def fold_constants(graph: Graph) -> Graph:
    """Replace nodes that read only constants, and Shapes of static tensors, by their values.

    Left alone are random operators, DequantizeLinear, other domains, whatever reads an
    overridable initializer, and what would make the file grow: results past 1 MiB that are larger
    than their inputs, and copies past 64 KiB of a weight that another node still needs.
    """
    with graph.transaction(label="fold_constants"):
        _fold_all(graph)
        return _give_ranges_scalars(graph)


def inline_constant_ifs(graph: Graph) -> Graph:
    """Replace each If whose condition is a constant by the branch that it takes."""
    with graph.transaction(label="inline_constant_ifs"):
        while decided := graph.find("If", where=lambda n: is_sound(n) and n.inputs[0].is_constant):
            decided.each(lambda node: node.inline())
        return _give_ranges_scalars(graph)


def inline_functions(graph: Graph) -> Graph:
    """Replace each call of a local function by its body, and drop the functions."""
    with graph.transaction(label="inline_functions"):
        while calls := graph.find(where=lambda node: node.function is not None):
            calls.each(lambda node: node.inline())
        return graph.remove_unused_functions()
