"""Proving, node by node, that the samples of a batch stay apart.

A node that works along the batch axis is refused. Where no rule tells, or where the effect may
cancel out, the proof leaves a claim about one tensor for a run to test.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.transforms.batch.counting import Counts, bearing_on_outputs, read_inputs
from graphedit.transforms.batch.samples import (
    WORKS_ON_BATCH,
    Mixed,
    Samples,
    Step,
    doubted,
    is_smooth,
)
from graphedit.transforms.batch.tracking import axes_of, dims_at, dims_of, refusal

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_ONE_CONDITION = "it decides once for the whole batch, and each sample has its own condition"


class Claim(NamedTuple):
    """That each sample has in `tensor` what it has alone. If not, `node` is to blame."""

    tensor: Tensor
    node: Node
    # Set if the node does mix samples, and the claim is that this has cancelled out.
    mixing: str = ""


class Proof:
    """`label` names a node for the user. `largest` is the greatest batch to allow for."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Tensor],
        largest: int,
        label: Callable[[Node], str] = scopes.label,
    ) -> None:
        self.graph, self.largest, self.label = graph, largest, label
        # Tensors that are not in it depend on no sample.
        self.states: dict[Tensor, Samples | Mixed] = dict.fromkeys(inputs, Samples(0))
        self.claims: list[Claim] = []
        # Nodes of which neither a rule nor a run can tell.
        self.open: list[Node] = []
        self.counts = Counts()
        self._doubts_in_bodies: list[Node] = []
        self._relevant = bearing_on_outputs(graph, through_sizes=True)
        self._valued = bearing_on_outputs(graph, through_sizes=False)

    def of_nodes(self, nodes: Collection[Node]) -> None:
        """Refuse what goes wrong among these nodes, which are the model's first."""
        self._relevant.intersection_update(nodes)
        self._through(self.graph)
        for state in self.states.values():
            if isinstance(state, Mixed) and not state.may_cancel:
                raise refusal(self.label(state.at), state.reason)

    def of_outputs(self) -> Proof:
        self._through(self.graph)
        for tensor in self.graph.outputs:
            if (state := self._unmixed(tensor)) and state.doubt:
                self.claims.append(Claim(tensor, state.doubt))
        return self

    def _through(self, scope: Graph) -> None:
        for node in filter(self._relevant.__contains__, scope.nodes):
            if node.subgraphs:
                self._through_bodies(node)
            elif self.states.keys().isdisjoint(read_inputs(node).values()):
                self.counts.note(node)
            elif not self._stays_mixed(node):
                given = {slot: self._unmixed(t) for slot, t in read_inputs(node).items()}
                sampled = {slot: state for slot, state in given.items() if state}
                step = Step(node, sampled, self.largest, is_counting=self.counts.reach(node))
                for tensor, state in step.results().items():
                    self._settle(tensor, state)

    def _stays_mixed(self, node: Node) -> bool:
        """Up to the first node that could hide it, a run can tell whether mixing has an effect."""
        states = {tensor: self.states.get(tensor) for tensor in read_inputs(node).values()}
        mixed = {tensor: state for tensor, state in states.items() if isinstance(state, Mixed)}
        if not mixed or not is_smooth(node) or any(t.graph is not node.graph for t in mixed):
            return False
        first, rule = next(iter(mixed.values())), axes_of(node)
        may_cancel = first.may_cancel or len(mixed) > 1 or bool(rule and rule.worked_on)
        state = first._replace(may_cancel=may_cancel)
        self.states.update(dict.fromkeys(scopes.present(node.outputs), state))
        return True

    def _unmixed(self, tensor: Tensor | None) -> Samples | None:
        """The state of a tensor in which the samples have to be apart."""
        if tensor is None:
            return None
        if not isinstance(state := self.states.get(tensor), Mixed):
            return state
        likely = doubted(tensor, state.at)
        if not state.may_cancel or tensor.graph is not self.graph or likely.axis is None:
            raise refusal(self.label(state.at), state.reason)
        self.claims.append(Claim(tensor, state.at, state.reason))
        self._settle(tensor, likely)
        return self._unmixed(tensor)

    def _settle(self, tensor: Tensor, state: Samples | Mixed) -> None:
        """A doubt ends at the first tensor that has the batch as an axis of its own."""
        if isinstance(state, Mixed):
            if state.at not in self._valued:  # Such as the longest sample's length, to pad to.
                self.open.append(state.at)
                self.counts.add([tensor])
                return
        elif state.doubt and self._is_batch(tensor, state.axis):
            if tensor.graph is self.graph:
                self.claims.append(Claim(tensor, state.doubt))
            else:
                self._doubts_in_bodies.append(state.doubt)
            state = Samples(state.axis)
        self.states[tensor] = state

    def _is_batch(self, tensor: Tensor, axis: int | None) -> bool:
        sizes = dims_at(self.largest, tensor)
        return axis is not None and sizes[axis : axis + 1] == (self.largest,)

    def _through_bodies(self, node: Node) -> None:
        given, known = list(map(self._unmixed, node.inputs)), len(self._doubts_in_bodies)
        follow = {"If": self._branches, "Loop": self._loop, "Scan": self._scan}.get(node.op_type)
        is_plain = not node.domain and not inference.objection(node)
        results = follow(node, given) if follow and is_plain else None
        self.counts.note(node)
        doubts = self._doubts_in_bodies[known:]
        del self._doubts_in_bodies[known:]
        if results is None:
            results, doubts = [Samples(None)] * len(node.outputs), [node]
        elif scopes.is_op(node, "If") and not node.inputs[0].is_constant:
            # A run may not take the branch.
            self.open += [*doubts, *(state.doubt for state in results if state and state.doubt)]
        for tensor, state in zip(node.outputs, results, strict=True):
            if tensor is not None and state is not None:
                doubt = state.doubt or next(iter(doubts), None)
                if doubt is None and self.counts.reach(node):
                    doubt = node
                self._settle(tensor, doubted(tensor, doubt) if doubt else state)

    def _branches(self, node: Node, given: list[Samples | None]) -> list[Samples | None]:
        if given[0]:
            raise refusal(self.label(node), _ONE_CONDITION)
        taken = {(1,): ["then_branch"], (0,): ["else_branch"]}
        names = taken.get(inference.proved(node.inputs[0]).values or (), list(node.subgraphs))
        returned = [self._returned(node.subgraphs[name]) for name in names]
        return [_either(node, *pair) for pair in zip(returned[0], returned[-1], strict=True)]

    def _loop(self, node: Node, given: list[Samples | None]) -> list[Samples | None] | None:
        if any(given[:2]):
            raise refusal(self.label(node), _ONE_CONDITION)
        if node.inputs[0] in self.counts.tensors:  # It may take one turn for each sample.
            return None
        carried = len(given) - 2
        goes_on, *returned = self._turns(node, given, slice(2, None), slice(1, 1 + carried))
        if goes_on:
            raise refusal(self.label(node), _ONE_CONDITION)
        if node.subgraphs["body"].outputs[0] in self.counts.tensors:
            return None
        return [*returned[:carried], *(_with_axis(state, 0) for state in returned[carried:])]

    def _scan(self, node: Node, given: list[Samples | None]) -> list[Samples | None] | None:
        carried = len(given) - constants.attribute(node, "num_scan_inputs")
        if (node.graph.opset or 0) < 9:
            return None
        for slot, state in list(enumerate(given))[carried:]:
            axis = _scan_axis(node, "scan_input_axes", slot - carried, node.inputs[slot])
            if state and axis is not None and axis == state.axis and carried:
                raise refusal(self.label(node), WORKS_ON_BATCH)
            if state and (axis is None or state.axis in (None, axis)):
                return None
            if state and state.axis is not None and axis is not None:
                given[slot] = state._replace(axis=state.axis - (axis < state.axis))
        returned = self._turns(node, given, slice(carried), slice(carried))
        for slot, state in list(enumerate(returned))[carried:]:
            axis = _scan_axis(node, "scan_output_axes", slot - carried, node.outputs[slot])
            if axis is None:
                return None
            returned[slot] = _with_axis(state, axis)
        return returned

    def _turns(
        self, node: Node, given: list[Samples | None], taken: slice, handed_on: slice
    ) -> list[Samples | None]:
        """The body's results, once a further turn changes nothing in what it carries."""
        body = node.subgraphs["body"]
        ports = [port.tensor for port in reading.input_ports(body)]
        counts = self.counts.tensors
        counts.update(port for port, t in zip(ports, node.inputs, strict=False) if t in counts)
        while True:
            self.states.update((t, s) for t, s in zip(ports, given, strict=False) if s)
            returned, known = self._returned(body), len(counts)
            pairs = zip(ports[taken], list(body.outputs)[handed_on], strict=False)
            counts.update([port for port, tensor in pairs if tensor in counts])
            starts, ends = given[taken], returned[handed_on]
            merged = [_either(node, *pair) for pair in zip(starts, ends, strict=True)]
            if merged == starts and len(counts) == known:
                returned[handed_on] = merged
                return returned
            given[taken] = merged

    def _returned(self, body: Graph) -> list[Samples | None]:
        self._through(body)
        return list(map(self._unmixed, body.outputs))


def _either(node: Node, first: Samples | None, second: Samples | None) -> Samples | None:
    if first is None or second is None or first == second:
        return first or second
    return Samples(None, None, first.doubt or second.doubt or node)


def _with_axis(state: Samples | None, axis: int) -> Samples | None:
    if state is None or state.axis is None:
        return state
    return state._replace(axis=state.axis + (axis <= state.axis))


def _scan_axis(node: Node, name: str, index: int, tensor: Tensor | None) -> int | None:
    axis: int = (constants.attribute(node, name) or [0] * (index + 1))[index]
    return axis if axis >= 0 else axis + len(dims_of(tensor)) if dims_of(tensor) else None
