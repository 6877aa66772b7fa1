"""Keeping one of what is repeated."""

from __future__ import annotations

import hashlib
from collections import ChainMap, Counter
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import reading
from graphedit.core.ir.constants import entry_of
from graphedit.ops import Trait

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


def merge_duplicate_nodes(graph: Graph) -> Graph:
    """Keep one of each set of nodes with the same operator, attributes and inputs.

    Random operators, nodes with bodies and operators of unknown domains are never merged.
    """
    seen: dict[object, Node] = {}

    def merge(node: Node) -> None:
        is_known = node.domain in ("", "ai.onnx.ml") or node.function is not None
        keeps_a_name = node.op_type == "Identity" and node.output.is_output
        if not is_known or keeps_a_name or not node.inputs or node.subgraphs or node.is_random:
            return
        proto = reading.node_proto(node)
        proto = node.to_proto() if proto.attribute else proto  # That has the bytes of large ones.
        settings = frozenset(attribute.SerializeToString() for attribute in proto.attribute)
        commutes = len(node.inputs) > 1 and entry_of(node).has(Trait.COMMUTATIVE)
        inputs = frozenset(Counter(node.inputs).items()) if commutes else node.inputs
        made = tuple(output is None for output in node.outputs)
        key = node.graph, node.domain, node.op_type, proto.overload, settings, inputs, made
        if (first := seen.setdefault(key, node)) is not node:
            node.replace_with(*first.outputs)

    graph.find().each(merge)
    return graph


def merge_duplicate_constants(graph: Graph) -> Graph:
    """Keep one of each set of constants with the same type, shape and bits."""
    with graph.transaction(label="merge_duplicate_constants"):
        _merge_constants(graph, ChainMap())
    return graph


def _digest(tensor: Tensor) -> bytes:
    value = tensor.value
    bits = (
        repr(value.tolist()).encode()
        if value.dtype == object
        else value.reshape(-1).view(np.uint8).data
    )
    return hashlib.sha256(bits).digest()


def _merge_constants(scope: Graph, seen: ChainMap[object, Tensor]) -> None:
    """`seen` has the first constant of each type and shape, and read ones by their digest."""
    read = set()
    for tensor in scope.tensors:
        if not tensor.is_constant or tensor.is_output or not tensor.consumers:
            continue
        kind = tensor.dtype, tensor.proved_shape
        first = seen.setdefault(kind, tensor)
        if first is tensor:  # Alone in its shape so far, so there is no need to read it.
            continue
        if kind not in read:
            read.add(kind)
            seen.setdefault((kind, _digest(first)), first)
        tensor.replace_with(seen.setdefault((kind, _digest(tensor)), tensor))
    for node in scope.nodes:
        for body in node.subgraphs.values():
            _merge_constants(body, seen.new_child())
