"""Which values change with the size of the batch, and which bear on the outputs at all."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Trait, facts
from graphedit.symbolic import Expr
from graphedit.transforms.batch.tracking import axes_of, batch_axis, has_batch

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# By operator, the input of which only the type is read, and the one that only says where to stop.
_TYPE_INPUTS = {"CastLike": 1, "EyeLike": 0, "RandomNormalLike": 0, "RandomUniformLike": 0}
_LIMIT_INPUTS = {"Range": 1, "Slice": 2}


def read_inputs(node: Node) -> dict[int, Tensor]:
    """By position, the inputs whose elements the node reads."""
    if constants.entry_of(node).has(Trait.READS_SHAPE):
        return {}
    unread = None if node.domain else _TYPE_INPUTS.get(node.op_type)
    return {slot: t for slot, t in enumerate(node.inputs) if t is not None and slot != unread}


def bearing_on_outputs(graph: Graph, *, through_sizes: bool) -> set[Node]:
    """The nodes whose values reach an output's values or, `through_sizes`, just its sizes."""
    found: set[Node] = set()
    pending = list(graph.outputs)
    while pending:
        node = pending.pop().producer
        if node is not None and node not in found:
            found.add(node)
            sizes = constants.entry_of(node).sizes_input, _LIMIT_INPUTS.get(node.op_type)
            pending += (t for i, t in read_inputs(node).items() if through_sizes or i not in sizes)
            pending += (tensor for body in scopes.bodies(node) for tensor in body.outputs)
    return found


class Counts:
    """The tensors whose elements may tell the batch size or a sample's place, as a Range does."""

    def __init__(self) -> None:
        self.tensors: set[Tensor] = set()

    def reach(self, node: Node) -> bool:
        """Whether the node computes with one. To be given its result's sizes is harmless."""
        sizes = constants.entry_of(node).sizes_input
        return any(t in self.tensors for slot, t in read_inputs(node).items() if slot != sizes)

    def note(self, node: Node) -> None:
        """Nodes come in order."""
        reads_shape = constants.entry_of(node).has(Trait.READS_SHAPE)
        returned = (tensor for body in scopes.bodies(node) for tensor in body.outputs)
        if reads_shape or self.reach(node) or _counts_rows(node) or self.tensors & set(returned):
            self.add(scopes.present(node.outputs))

    def add(self, tensors: Iterable[Tensor]) -> None:
        self.tensors.update(t for t in tensors if not _is_same_for_any_batch(t))


def _counts_rows(node: Node) -> bool:
    """As a sum along the batch axis does, even of equal rows."""
    axes = {slot: batch_axis(tensor) for slot, tensor in enumerate(node.inputs)}
    batched = {slot: axis for slot, axis in axes.items() if axis is not None}
    if not batched or node.subgraphs or constants.entry_of(node).has(Trait.MOVES_DATA):
        return False
    rule = axes_of(node)
    return rule is None or any(
        (own := rule.inputs[slot]) and own[axis] in rule.worked_on
        for slot, axis in batched.items()
        if slot < len(rule.inputs)
    )


def _is_same_for_any_batch(tensor: Tensor) -> bool:
    return not any(
        value is None
        or has_batch(value)
        or (isinstance(value, Expr) and not facts.follows_inputs(value))
        for value in inference.fact(tensor).values or (None,)
    )
