"""Finding the nodes that work along the batch axis, from their axes rules.

That alone is no fault. The samples may all be equal there, the result may be read only for its
shape, or it may cancel out, as a maximum does that is subtracted before a Softmax.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.ops import Kind, Trait, facts
from graphedit.symbolic import substitute
from graphedit.transforms.batch.tracking import BATCH, Batch, has_batch
from graphedit.verify.batches import WORKS_ON_BATCH, refusal

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_MANY = 2**20


class Flow:
    """Where the samples' values go. They do not pass through a Shape."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.sampled = batch, set(batch.inputs)
        # By tensor, a node on the way to it that dropped samples, or computed across them.
        self.dropped_at: dict[Tensor, Node] = {}
        self.mixed_at: dict[Tensor, Node] = {}
        self._through(batch.graph)

    def refuse_drops(self) -> None:
        for node in filter(None, map(self.dropped_at.get, self.batch.graph.outputs)):
            raise refusal(node, "it picks along the batch axis, so samples would be dropped")

    def suspect(self) -> Node | None:
        """A node that may mix samples, for a run to judge. One that surely does is refused."""
        self.refuse_drops()
        mixed = [tensor for tensor in self.batch.graph.outputs if tensor in self.mixed_at]
        for output in filter(_lacks_batch, mixed):
            raise refusal(self.mixed_at[output], WORKS_ON_BATCH)
        return self.mixed_at[mixed[0]] if mixed else None

    def _through(self, scope: Graph) -> None:
        for node in scope.nodes:
            if constants.entry_of(node).has(Trait.READS_SHAPE):
                continue
            sources, results = list(filter(None, node.inputs)), list(filter(None, node.outputs))
            returned: list[Tensor] = []
            for body in scopes.bodies(node):
                self._pass_on(sources, [port.tensor for port in reading.input_ports(body)])
                self._through(body)
                returned += body.outputs
            self._pass_on(sources + returned, results)
            if self._works_on_samples(node):
                self._blame(node, results)

    def _pass_on(self, sources: list[Tensor], results: list[Tensor]) -> None:
        if not self.sampled.isdisjoint(sources):
            self.sampled.update(results)
        for blamed in self.dropped_at, self.mixed_at:
            if (node := next(filter(None, map(blamed.get, sources)), None)) is not None:
                blamed.update(dict.fromkeys(results, node))

    def _works_on_samples(self, node: Node) -> bool:
        return any(
            tensor in self.sampled and label in self.batch.axes[node].worked_on
            for tensor, label in self.batch.labels(node).items()
        )

    def _blame(self, node: Node, results: list[Tensor]) -> None:
        # What only moves elements is harmless while it keeps them all, as a Reshape does.
        is_movement = constants.entry_of(node).kind is Kind.MOVEMENT
        if not is_movement or all(map(_lacks_batch, results)):
            blamed = self.dropped_at if is_movement else self.mixed_at
            for tensor in results:
                blamed.setdefault(tensor, node)


def _lacks_batch(tensor: Tensor) -> bool:
    """Whether its sizes are known, and none grows with the batch as `min(1, batch)` does not."""
    dims = inference.fact(tensor).dims
    if dims is None or not all(map(facts.is_known, dims)):
        return False
    return all(
        substitute(size, {BATCH.leaves[0]: _MANY}) == substitute(size, {BATCH.leaves[0]: 2 * _MANY})
        for size in dims
        if size is not None and has_batch(size)
    )
