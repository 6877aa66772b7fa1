"""Keeping one of what is repeated."""

from __future__ import annotations

import hashlib
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import attributes, constants, reading, scopes
from graphedit.ops import Trait
from graphedit.passes.common import is_quantized
from graphedit.passes.steps import Step
from graphedit.storage.arrays import dense_part
from graphedit.storage.blobs import MAGIC
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


# Constants of this many elements are held in memory, so comparing them reads no file.
_SMALL = 64


def _computation(node: Node, inputs: Sequence[object]) -> Hashable:
    """Equal for nodes that compute the same from these."""
    proto = reading.node_proto(node)
    settings = frozenset([attribute.SerializeToString() for attribute in attributes.of(proto)])
    if any(MAGIC in setting for setting in settings):  # A large one is compared by its bytes.
        settings = frozenset(each.SerializeToString() for each in node.to_proto().attribute)
    commutes = len(inputs) > 1 and constants.entry_of(node).has(Trait.COMMUTATIVE)
    read = frozenset(Counter(inputs).items()) if commutes else tuple(inputs)
    made = tuple(output is None for output in node.outputs)
    return node.domain, node.op_type, proto.overload, settings, read, made


def _is_small_constant(tensor: Tensor) -> bool:
    held = constants.held(tensor) if constants.is_constant(tensor) else None
    return held is not None and math.prod(held.dims[:]) <= _SMALL


def _content(tensor: Tensor | None) -> Hashable:
    """A small constant's type and bits. Any other tensor stands for itself."""
    if tensor is None or not _is_small_constant(tensor):
        return tensor
    value = tensor.value
    return tensor if value.dtype == object else (value.dtype, value.shape, value.tobytes())


def _by_content(node: Node) -> Hashable:
    return _computation(node, list(map(_content, node.inputs)))


def _can_stand_for(first: Node, node: Node) -> bool:
    if first is node or reading.is_removed(first) or node.is_random:
        return False
    pairs = [(a, b) for a, b in zip(node.outputs, first.outputs, strict=True) if a and b]
    if any(a.is_output and (b.is_output or first.graph is not node.graph) for a, b in pairs):
        return False  # An Identity would take its place, to keep a name.
    # A rewrite may have changed the first since it was seen.
    return (
        not is_quantized(node)
        and not is_quantized(first)
        and _by_content(first) == _by_content(node)
    )


class _RepeatedNodes:
    """As `merge_duplicate_nodes`, and also across equal constants and from inside bodies."""

    op_types: Collection[str] | None = None

    def __init__(self) -> None:
        # Most nodes are alone in reading their computed inputs, and need no closer look.
        self._alike: dict[Hashable, list[Node]] = {}
        self._seen: dict[Hashable, Node] = {}

    def apply(self, node: Node) -> None:
        computed = reading.computed_inputs(node)
        if not (computed or node.inputs) or reading.has_bodies(node):
            return
        waiting = self._alike.setdefault((node.op_type, frozenset(computed)), alone := [node])
        if waiting == alone:
            return
        while waiting:
            if not reading.is_removed(other := waiting.pop()):
                self._seen[other.graph, _by_content(other)] = other
        key = _by_content(node)
        for scope in scopes.chain(node.graph):
            if (first := self._seen.get((scope, key))) and _can_stand_for(first, node):
                node.replace_with(*first.outputs)
                return
        self._seen[node.graph, key] = node


REPEATED_NODES = Step("merge_duplicate_nodes", _RepeatedNodes)


def _is_in_a_unit(node: Node) -> bool:
    return is_quantized(node) and not constants.entry_of(node).has(Trait.READS_SHAPE)


def merge_duplicate_nodes(graph: Graph) -> Graph:
    """Keep one of each set of nodes with the same operator, attributes and inputs.

    Random operators, nodes with bodies, operators of unknown domains and the nodes of quantized
    units are never merged.
    """
    seen: dict[object, Node] = {}
    is_in_a_unit = cache(_is_in_a_unit)  # The first of many gathers ever more readers.

    def merge(node: Node) -> None:
        is_known = node.domain in ("", "ai.onnx.ml") or node.function is not None
        keeps_a_name = node.op_type == "Identity" and node.output.is_output
        if not is_known or keeps_a_name or not node.inputs or node.subgraphs or node.is_random:
            return
        key = node.graph, _computation(node, node.inputs)
        if (first := seen.setdefault(key, node)) is node:
            return
        if is_in_a_unit(node) or is_in_a_unit(first):
            units.note_skipped(node, "each quantized unit needs nodes of its own")
        else:
            node.replace_with(*first.outputs)

    graph.find().each(merge)
    return graph


def merge_duplicate_constants(graph: Graph) -> Graph:
    """Keep one of each set of constants with the same type, shape and bits."""
    with graph.transaction(label="merge_duplicate_constants"):
        _merge_constants(graph, ChainMap(), lambda tensor: tensor.is_constant)
    return graph


def merge_small_constants(graph: Graph) -> None:
    """As `merge_duplicate_constants`, but no weight is read."""
    with graph.transaction(label="merge_duplicate_constants"):
        _merge_constants(graph, ChainMap(), _is_small_constant)


def _digest(tensor: Tensor) -> bytes:
    value = tensor.value
    if value.dtype == object:
        return hashlib.sha256(repr(value.tolist()).encode()).digest()
    if value.size <= _SMALL:
        return value.tobytes()
    return hashlib.sha256(value.reshape(-1).view(np.uint8).data).digest()


def _merge_constants(
    scope: Graph, seen: ChainMap[object, Tensor], is_wanted: Callable[[Tensor], bool]
) -> None:
    """`seen` has the first constant of each type and shape, and read ones by their digest."""
    read = set()
    for tensor in scope.tensors:
        held = constants.held(tensor) if is_wanted(tensor) else None
        if held is None or tensor.is_output or not scopes.readers(tensor):
            continue
        kind = dense_part(held).data_type, *held.dims[:]
        first = seen.setdefault(kind, tensor)
        if first is tensor:  # Alone in its shape so far, so there is no need to read it.
            continue
        if kind not in read:
            read.add(kind)
            seen.setdefault((kind, _digest(first)), first)
        tensor.replace_with(seen.setdefault((kind, _digest(tensor)), tensor))
    for node in filter(reading.has_bodies, scope.nodes):
        for body in scopes.bodies(node):
            _merge_constants(body, seen.new_child(), is_wanted)
