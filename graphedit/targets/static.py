"""What a target that needs fixed sizes has against a model."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.edits.replace import is_standard
from graphedit.ops import Trait, facts
from graphedit.targets.legality import Cause

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.ops.facts import Fact

# Their first input's values give the result's sizes. With others, later inputs do.
_SIZED_BY_FIRST = {"ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"}


def _is_fixed(fact: Fact) -> bool:
    """A sequence counts as fixed: what is taken out of it tells."""
    return bool(fact.other) or facts.integers(fact.dims) is not None


def _follows_inputs(fact: Fact) -> bool:
    sizes = (None,) if fact.dims is None else fact.dims
    return bool(fact.other) or all(isinstance(n, int) or facts.follows_inputs(n) for n in sizes)


def is_fixed(tensor: Tensor) -> bool:
    """Proved; or declared, where an unknown operator or a body keeps it from being proved."""
    proved, maker = inference.proved(tensor), tensor.producer
    if _is_fixed(proved) or not _is_fixed(inference.fact(tensor)):
        return _is_fixed(proved)
    if maker is None or maker.subgraphs or not is_standard(maker):
        return True
    return not all(_is_fixed(inference.proved(t)) for t in scopes.present(maker.inputs))


def _may_list_sizes(tensor: Tensor) -> bool:
    return tensor.dtype is not None and tensor.dtype.kind in "ib" and tensor.ndim in (0, 1)


def free_inputs(graph: Graph) -> list[Tensor]:
    return [tensor for tensor in graph.inputs if not _is_fixed(inference.fact(tensor))]


def input_cause(tensor: Tensor) -> Cause:
    shape = (
        "has no known rank" if tensor.shape is None else f"is {facts.describe_shape(tensor.shape)}"
    )
    return Cause("size", "Inputs with free sizes", f"Input {tensor.name!r} {shape}.")


class OpenSizes:
    """Finds the nodes at which a size stops following from the sizes of the model's inputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._has_free_inputs = graph, bool(free_inputs(graph))

    @cached_property
    def _from_data(self) -> set[Tensor]:
        found = set(self._graph.inputs)
        for node in order.walk(self._graph):
            reads_data = not constants.entry_of(node).has(Trait.READS_SHAPE)
            if reads_data and not found.isdisjoint(scopes.reads(node)):
                found.update(scopes.present(node.outputs))
        return found

    def cause(self, node: Node) -> Cause | None:
        made = [tensor for tensor in scopes.present(node.outputs) if scopes.is_used(tensor)]
        made += [tensor for body in scopes.bodies(node) for tensor in body.inputs]
        is_settled = self._follows if self._has_free_inputs else is_fixed
        tensor = next((tensor for tensor in made if not is_settled(tensor)), None)
        if tensor is None or not all(map(is_settled, scopes.reads(node))):
            return None
        if not is_standard(node) and not node.subgraphs:
            reason = f"The sizes of {tensor.name!r} are not known. State them with ge.define()."
            return Cause("size", f"{node.op_type}: sizes are not known", reason)
        # Inference may lose track of free sizes, and then know all once they are fixed.
        if self._has_free_inputs and not self._is_sized_by_data(node):
            return None
        if (shape := tensor.proved_shape) is None:
            reason = f"Not even the rank of {tensor.name!r} is known before the model runs."
            return Cause("size", f"{node.op_type}: sizes are not known", reason)
        reason = f"The shape {facts.describe_shape(shape)} of {tensor.name!r} depends on the data."
        return Cause("size", f"{node.op_type}: a size depends on the data", reason)

    @staticmethod
    def _follows(tensor: Tensor) -> bool:
        return _follows_inputs(inference.proved(tensor)) or is_fixed(tensor)

    def _is_sized_by_data(self, node: Node) -> bool:
        if node.op_type in _SIZED_BY_FIRST:
            return not self._from_data.isdisjoint(node.inputs)
        later = (t for t in scopes.present(node.inputs[1:]) if t in self._from_data)
        is_elementwise = constants.entry_of(node).has(Trait.ELEMENTWISE)
        return not node.subgraphs and not is_elementwise and any(map(_may_list_sizes, later))
