"""Checking that a model treats each sample of a batch on its own."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.errors import EditError, RunError, VerificationWarning
from graphedit.runtime.run import first_that_runs
from graphedit.runtime.sampling import Plan, Sampler
from graphedit.runtime.session import session
from graphedit.symbolic import Size
from graphedit.verify.closeness import Tolerance, deviation

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

WORKS_ON_BATCH = "it works along the batch axis, so samples would affect each other"


def refusal(node: Node, reason: str) -> EditError:
    return EditError(
        f"The batch cannot be changed at {scopes.label(node)}: {reason}. Edit that node first."
    )


class BatchCheck:
    """The reference has the old batch size, and the graph a free one."""

    def __init__(self, graph: Graph, reference: Graph, inputs: list[Tensor]) -> None:
        self.graph, self.reference = graph, reference
        self.batched = [tensor._name for tensor in inputs]

    def confirm(self, interleaved: Mapping[Size | None, Size], suspect: Node | None) -> None:
        """`suspect` is a node that works along the batch axis. Only a run can clear it."""
        try:
            batches = self._batches()
        except RunError as error:
            if suspect is not None:
                raise refusal(suspect, WORKS_ON_BATCH) from None
            message = f"The new batch size was not checked by running the model. {error}"
            warnings.warn(message, VerificationWarning, stacklevel=4)
            return
        mixed = self._mixed(batches, list(self.graph.outputs), interleaved)
        if mixed is None or any(map(constants.is_random, order.nodes(self.graph))):
            return
        shared = [t for t in self.graph.tensors if t._producer and t._name in self.reference]
        culprit = (self._mixed(batches, shared, interleaved) or mixed)._producer
        raise EditError(
            f"The batch cannot be changed at {scopes.label(culprit) if culprit else mixed._name}: "
            "a sample's results would depend on the rest of its batch. Edit that node first."
        )

    def _batches(self) -> list[dict[str, Any]]:
        with session(self.reference) as runner:
            first = first_that_runs(Sampler.of(self.reference, None, None), runner)[0]
            shared = {name: value for name, value in first.items() if name not in self.batched}
            shapes = {name: first[name].shape for name in self.batched}
            second = Sampler.of(self.reference, shared, shapes).feeds(Plan(1, 1, seed=1))
            runner.run(second)
        return [first, second]

    def _mixed(
        self,
        batches: list[dict[str, Any]],
        tensors: list[Tensor],
        interleaved: Mapping[Size | None, Size],
    ) -> Tensor | None:
        """The first of the tensors that is not, for both batches at once, what it is for each."""
        names = [tensor._name for tensor in tensors]
        with session(self.reference, names) as runner:
            apart = [runner.run(feeds, names) for feeds in batches]
        joined = {name: np.concatenate([feeds[name] for feeds in batches]) for name in self.batched}
        try:
            with session(self.graph, names) as runner:
                together = runner.run(batches[0] | joined, names)
        except RunError as error:
            raise EditError(
                f"The batch cannot be changed. {error} Edit that node first."
            ) from error
        for tensor in tensors:
            whole, parts = together[tensor._name], [results[tensor._name] for results in apart]
            if not isinstance(whole, np.ndarray) or whole.ndim != parts[0].ndim:
                continue
            grown = [
                axis for axis in range(whole.ndim) if whole.shape[axis] != parts[0].shape[axis]
            ]
            # One result for both batches cannot be right, if each has its own.
            is_shared = not grown and parts[0].shape == parts[1].shape
            if is_shared and deviation(parts[0], parts[1], Tolerance()).problem:
                return tensor
            if len(grown) != 1 or parts[0].shape != parts[1].shape:
                continue
            expected, dims = np.concatenate(parts, grown[0]), inference.fact(tensor).dims
            if dims and interleaved.get(dims[grown[0]], 1) != 1:
                whole, expected = np.sort(whole, grown[0]), np.sort(expected, grown[0])
            if deviation(whole, expected, Tolerance()).problem:
                return tensor
        return None
