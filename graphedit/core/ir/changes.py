"""What edits have touched, so that inference and the check can look at that alone.

The primitives report here, on the way forward and on undo alike. Nothing is inferred yet: for a
tensor whose type was never read, it is enough to note what it was computed from.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.core.ir.slots import WIDE

if TYPE_CHECKING:
    from collections.abc import Sequence

    from onnx import NodeProto

    from graphedit.core.ir.state import Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.arrays import Weight
    from graphedit.tensor import Tensor

    # A node, with the operator, the inputs and the outputs that it had.
    Recipe = tuple[Node, NodeProto, Sequence[Tensor | None], Slots]


class Changes:
    def __init__(self) -> None:
        # Touched since types were last read, each with its former source. None if that is of no
        # use: the former type is still at hand, or cannot be worked out.
        self.pending: dict[Tensor, Recipe | Weight | None] = {}
        # Whether every type is out of date, as after a change of opset.
        self.outdates_all = False

        # Loaded tensors whose inferred type may not be what it was at load.
        self.retyped: set[Tensor] = set()
        self.all_retyped = False

        # What the next check must look at.
        self.unchecked_nodes: dict[Node, None] = {}
        self.unchecked_tensors: dict[Tensor, None] = {}
        self.all_unchecked = False
        # Tensors from which on all is in `retyped` and unchecked already.
        self.doubted_onward: set[Tensor] = set()
        # Whether all that is not unchecked is known to be without a fault, even one it came with.
        self.rest_is_sound = False


def before_node_changes(node: Node) -> None:
    """Call it before a node's operator, inputs or outputs change. Removing one needs no call."""
    doc = node._graph._doc
    changes = doc.changes
    changes.unchecked_nodes[node] = None
    pending = changes.pending
    for tensor in node._outputs:
        if tensor is not None and tensor not in pending:
            pending[tensor] = _recipe(node)
    if node._bodies:
        for body in scopes.bodies(node):
            for port in body._inputs:
                pending.setdefault(port.tensor, None)
    if doc.functions:
        scope_changed(node._graph)


def _recipe(node: Node) -> Recipe | None:
    """Bodies change in place, and so do the inputs of a wide node."""
    if node._bodies or len(node._inputs) > WIDE:
        return None
    return node, node._proto, tuple(node._inputs), node._outputs


def node_added(node: Node) -> None:
    """The node is new, or undo has brought it back."""
    doc = node._graph._doc
    doc.changes.unchecked_nodes[node] = None
    if doc.functions:
        scope_changed(node._graph)


def tensor_added(tensor: Tensor) -> None:
    """The tensor is new, or undo has brought it back with whatever type it had when it went."""
    doc = tensor._graph._doc
    if tensor._types is not None:
        doc.changes.pending.setdefault(tensor, None)
    if tensor._serial <= doc.loaded:
        doc.changes.retyped.add(tensor)
        doc.changes.unchecked_tensors[tensor] = None


def before_tensor_changes(tensor: Tensor) -> None:
    """Call it before a tensor's value or declarations change, or a node starts to make it."""
    changes, node = tensor._graph._doc.changes, tensor._producer
    changes.unchecked_tensors[tensor] = None
    if tensor in changes.pending:
        return
    if node is not None:
        changes.pending[tensor] = _recipe(node)
    elif tensor._types is not None or tensor._uses or tensor._exports:
        changes.pending[tensor] = tensor._weight if tensor._input is None else None


def scope_changed(scope: Graph) -> None:
    """Any call of a function may have another type once the function has changed."""
    if scopes.root_of(scope) is not scope._doc.main:
        everything_changed(scope._doc.changes)


def everything_changed(changes: Changes) -> None:
    changes.outdates_all = changes.all_retyped = changes.all_unchecked = True
