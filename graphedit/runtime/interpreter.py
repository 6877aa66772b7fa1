"""Running a model one node at a time, in the memory of one weight and the tensors still needed.

Each tensor really has its type here. Given a whole model, onnxruntime's CPU keeps float32 between
float16 nodes, and so hides their overflow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from onnx import TensorProto

from graphedit.core.ir import constants, order, scopes
from graphedit.errors import RunError
from graphedit.runtime.node_sessions import NodeSessions
from graphedit.runtime.parts import computed_from
from graphedit.runtime.run import require_main
from graphedit.runtime.sampling import Feeds, Sampler, no_sample_runs
from graphedit.storage.blobs import blob_of

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Results = dict[str, Any]
# A Loop in a branch that was not taken may never end.
_MOST_UNASKED_TURNS = 64
_TRIES_FOR_MORE_SIZES = 3


class Watcher:
    """Is shown each value as it is made, in bodies too."""

    # Whether to try the branch that an If does not take as well, as far as it runs.
    wants_both_branches = False

    def see(self, tensor: Tensor, value: Any) -> None:
        """An input of the model or of a body, or a node's result."""

    def see_node(self, node: Node, inputs: Sequence[Any]) -> None:
        """A node without bodies that has run, and what it read."""

    def forget(self) -> None:
        """The run has failed, and was the first."""


class Interpreter:
    """For a `with` block. The graph may be edited between runs. Random nodes repeat themselves.

    Up to `room` bytes of weights are held from run to run.
    """

    def __init__(self, graph: Graph, room: int = 0) -> None:
        require_main(graph)
        self.graph, self.room = graph, room
        self.sessions = NodeSessions()
        self._weights: dict[bytes, Any] = {}
        self._values: dict[Tensor, Any] = {}
        self._watcher, self._is_unasked = Watcher(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._weights = {}
        self.sessions.close()

    def run(self, feeds: Feeds, watcher: Watcher | None = None) -> Results:
        """The outputs. `feeds` has a value of the right type for each input without a default."""
        graph, self._watcher = self.graph, watcher or Watcher()
        try:
            results = self._scope(graph, {t: feeds[t._name] for t in _fed(graph, feeds)})
        finally:
            self._values = {}
        return {port.tensor._name: v for port, v in zip(graph._outputs, results, strict=True)}

    def runs(
        self, feeds: Feeds | Sequence[Feeds] | None, watcher: Watcher, samples: int = 1
    ) -> Iterator[tuple[Feeds, Results]]:
        """Each set of feeds with its outputs. One that lacks inputs is sampled `samples` times."""
        many: Any = feeds if isinstance(feeds, list | tuple) and feeds else [feeds or None]
        for index, given in enumerate(many):
            sampler = Sampler.of(self.graph, given, None)
            plans, failures = sampler.plans(), []
            for plan in plans:
                try:
                    results = self.run(whole := sampler.feeds(plan), watcher)
                    break
                except RunError as error:
                    failures.append(error)
                    if not index:
                        watcher.forget()
            else:
                raise no_sample_runs(sampler, failures[0])
            yield whole, results
            for seed in range(1, samples if sampler.sampled else 0):
                for other in (*islice(plans, _TRIES_FOR_MORE_SIZES), plan):
                    with suppress(RunError):
                        whole = sampler.feeds(replace(other, seed=seed))
                        yield whole, self.run(whole, watcher)
                        break

    def _value(self, tensor: Tensor | None) -> Any:
        if tensor is None or tensor in self._values:
            return tensor and self._values[tensor]
        if (held := constants.held(tensor)) is None:
            raise RunError(f"Nothing gives {tensor._name!r} a value. See check().")
        blob = blob_of(held) if isinstance(held, TensorProto) else None
        if blob is not None and blob.marker in self._weights:
            return self._weights[blob.marker]
        value = constants.value(tensor)
        if blob is not None and blob.size <= self.room:
            self._weights[blob.marker], self.room = value, self.room - blob.size
        return value

    def _scope(self, scope: Graph, given: dict[Tensor, Any]) -> list[Any]:
        nodes = [node for node in order.nodes(scope) if constants.held_by_node(node) is None]
        last_users = {
            tensor: node
            for node in nodes
            for tensor in (*scopes.present(node._outputs), *scopes.reads(node))
            if tensor._graph is scope and not scopes.exports(tensor).get(scope)
        }
        self._keep(given)
        for node in nodes:
            try:
                made = zip(node._outputs, self._node(node), strict=False)
            except RunError as error:
                raise RunError(f"At {scopes.label(node)}: {error}") from None
            self._keep({tensor: value for tensor, value in made if tensor is not None})
            for tensor in (*scopes.present(node._outputs), *scopes.reads(node)):
                if last_users.get(tensor) is node:
                    self._values.pop(tensor, None)
        results = [self._value(port.tensor) for port in scope._outputs]
        for tensor, _ in scope._outputs:
            if tensor._graph is scope:
                self._values.pop(tensor, None)
        return results

    def _keep(self, values: dict[Tensor, Any]) -> None:
        self._values.update(values)
        for tensor, value in values.items():
            self._watcher.see(tensor, value)

    def _body(self, body: Graph, values: Sequence[Any]) -> list[Any]:
        return self._scope(body, dict(zip((t for t, _ in body._inputs), values, strict=False)))

    def _node(self, node: Node) -> Sequence[Any]:
        if not node._bodies and scopes.callee(node) is None:
            inputs = list(map(self._value, node._inputs))
            results = self.sessions.run(node, inputs)
            self._watcher.see_node(node, inputs)
            return results
        follow: Callable[[Node, list[Any]], list[Any] | None] | None = None
        if is_followed(node):
            follow = {"If": self._if, "Loop": self._loop, "Scan": self._scan}[node._op_type]
        if follow and (found := follow(node, list(map(self._value, node._inputs)))) is not None:
            return found
        given = {t: self._values[t] for t in scopes.reads(node) if t in self._values}
        made = iter(computed_from(given, scopes.present(node._outputs)))
        return [tensor and next(made) for tensor in node._outputs]

    def _if(self, node: Node, inputs: list[Any]) -> list[Any]:
        bodies = scopes.named_bodies(node)
        taken, other = bodies["then_branch"], bodies["else_branch"]
        if not inputs[0].all():
            taken, other = other, taken
        if self._watcher.wants_both_branches:
            before, self._is_unasked = self._is_unasked, True
            with suppress(RunError):
                self._body(other, ())
            self._is_unasked = before
        return self._body(taken, ())

    def _loop(self, node: Node, inputs: list[Any]) -> list[Any] | None:
        """None after no turn, since only a runtime knows the shapes of what is stacked then."""
        (body,), (most, goes_on, *state) = (
            scopes.bodies(node),
            [*inputs, None][: max(len(inputs), 2)],
        )
        goes_on, turns = np.array(True) if goes_on is None else goes_on, []
        # onnxruntime gives the turn's number the rank that the body states.
        rank = len(next(iter(body._inputs)).declaration.proto.type.tensor_type.shape.dim)
        for turn in count() if most is None else range(most.item()):
            if not goes_on.all() or (self._is_unasked and turn == _MOST_UNASKED_TURNS):
                break
            number = np.full((1,) * rank, turn, np.int64)
            goes_on, *results = self._body(body, [number, goes_on, *state])
            state = results[: len(state)]
            turns.append(results[len(state) :])
        return [*state, *map(_stacked, zip(*turns, strict=True))] if turns else None

    def _scan(self, node: Node, inputs: list[Any]) -> list[Any] | None:
        def settings(side: str) -> Iterator[tuple[int, int]]:
            axes, ways = (constants.attribute(node, f"scan_{side}_{s}") for s in _SCAN_SETTINGS)
            return ((axes[i] if axes else 0, -1 if ways and ways[i] else 1) for i in count())

        (body,), states = scopes.bodies(node), -constants.attribute(node, "num_scan_inputs")
        state, turns = inputs[:states], []
        scanned = zip(inputs[states:], settings("input"), strict=False)
        for items in zip(*(np.moveaxis(x, a, 0)[::way] for x, (a, way) in scanned), strict=False):
            results = self._body(body, [*state, *map(np.array, items)])
            state = results[: len(state)]
            turns.append(results[len(state) :])
        made = zip(zip(*turns, strict=True), settings("output"), strict=False)
        return [*state, *(_stacked(x[::way], a) for x, (a, way) in made)] if turns else None


_SCAN_SETTINGS = ("axes", "directions")


def is_followed(node: Node) -> bool:
    """Whether the nodes in its bodies are run one by one as well."""
    is_first_scan = node._op_type == "Scan" and scopes.opsets(node._graph).get("", 0) < 9
    return bool(node._bodies) and scopes.is_op(node, "If", "Loop", "Scan") and not is_first_scan


def _fed(graph: Graph, feeds: Feeds) -> list[Tensor]:
    return [tensor for tensor in constants.feedable(graph) if tensor._name in feeds]


def _stacked(items: Sequence[Any], axis: int = 0) -> Any:
    try:
        return np.stack(items, axis)
    except ValueError:
        raise RunError("The turns of its body give results of different shapes.") from None
