"""Merging layout nodes that follow each other, or that do the same to one tensor."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from graphedit.core.mutate import wiring
from graphedit.edits.nodes import editing
from graphedit.passes.common import absorb
from graphedit.passes.layout.changes import NO_CHANGE, Change, change_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor


def merge_with_producer(node: Node, unnamed: Container[Tensor] = ()) -> bool:
    """Make one node or none of two in a row, and so on backwards. Says whether it did.

    Where they cancel, and what is left is one of `unnamed`, that takes the node's output's name.
    """
    has_merged = False
    while (change := change_of(node)) is not None:
        source, earlier = node.inputs[0], node.inputs[0].producer
        if _does_nothing(change, source):
            node.replace_with(source)
            return True
        first = change_of(earlier)
        if first is None or (both := first.then(change)) is None:
            break
        has_merged, source = True, earlier.inputs[0]
        if both == NO_CHANGE and source in unnamed:
            absorb(node, source)
        elif both == NO_CHANGE:
            node.replace_with(source)
        elif both.op_type == node.op_type:
            node.set_input(0, source).set_attrs(attrs=both.attrs)
        else:
            node = node.replace(both.op_type, source, attrs=both.attrs)
        remove_if_unused(earlier)
        if node.is_removed:
            break
    return has_merged


def _does_nothing(change: Change, tensor: Tensor) -> bool:
    """As a Transpose that only swaps axes of size 1."""
    if not change.is_transpose:
        return change == NO_CHANGE
    shape = tensor.proved_shape or ()
    moved = (axis for axis, source in enumerate(change.axes) if axis != source)
    return len(shape) == len(change.axes) and all(shape[axis] == 1 for axis in moved)


def remove_if_unused(node: Node) -> None:
    if not node.is_removed and wiring.is_dead(node):
        with editing(node, "remove"):
            wiring.drop_node(node)


def merge_all(nodes: Iterable[Node]) -> bool:
    """For layout nodes in the model's order. Says whether anything changed."""
    has_merged = False
    firsts: dict[object, Node] = {}
    for node in nodes:
        has_merged |= not node.is_removed and merge_with_producer(node)
        if not node.is_removed and (change := change_of(node)) is not None:
            key = node.graph, node.inputs[0], change
            if key in firsts and not firsts[key].is_removed:
                node.replace_with(firsts[key].output)
                has_merged = True
            else:
                firsts[key] = node
    return has_merged
