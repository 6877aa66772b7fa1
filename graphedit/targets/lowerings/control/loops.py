"""Loop, as a copy of the body for each turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import reading, scopes
from graphedit.ops import facts
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.control import bodies
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.movement.cutting import joined
from graphedit.targets.lowerings.operands import (
    dtype_of,
    is_wanted,
    optional_input,
    rank_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Graph, Node, Tensor


def stacked(op: Builder, parts: Sequence[Tensor], axis: int) -> Any:
    if axis < 0 and parts[0].proved_shape is not None:
        axis += rank_of(parts[0]) + 1
    return joined(op, [op.Unsqueeze(part, axes=[axis]) for part in parts], axis)


def _nothing_stacked(part: Tensor, axis: int) -> Any:
    """What no turn at all stacks. For sizes that are not fixed, each runtime has its own answer."""
    sizes = facts.integers(part.proved_shape)
    if sizes is None:
        return None
    sizes.insert(axis % (len(sizes) + 1), 0)
    return np.zeros(sizes, dtype_of(part))


class Stacks:
    """The outputs of a node that gather a result of each turn."""

    def __init__(self, node: Node, first: int, axes: Sequence[int]) -> None:
        parts = node.subgraphs["body"].outputs[first + (node.op_type == "Loop") :]
        self._axes, self._wanted = axes, [is_wanted(node, first + i) for i in range(len(parts))]
        self._empty = list(map(_nothing_stacked, parts, axes))

    def of(self, op: Builder, turns: Sequence[Sequence[Tensor]], backward: Sequence[int]) -> Any:
        results: list[Any] = [None] * len(self._wanted)
        for index in (index for index, is_used in enumerate(self._wanted) if is_used):
            parts = [turn[index] for turn in turns][:: -1 if backward[index] else 1]
            results[index] = stacked(op, parts, self._axes[index]) if parts else self._empty[index]
            require(
                results[index] is not None, "it has no turn to give the shape of what it stacks"
            )
        return results


def _declared_sizes(body: Graph, index: int) -> list[int]:
    """onnxruntime gives the counter and the condition the rank that the body declares."""
    dims = facts.from_type(reading.input_ports(body)[index].declaration.proto.type).dims
    return [1] * len(dims or ())


@lowering("Loop", makes="Unsqueeze? Concat?", nests=True)
def loop_unrolled(op: Builder, node: Node) -> Any:
    """A copy of the body for each turn, if the trip count and the conditions are known."""
    known, scope, state = Known(), node.graph, list(node.inputs[2:])
    limit, condition = optional_input(node, 0), optional_input(node, 1)
    goes_on, most = 1 if condition is None else known.number(condition), known.number(limit)
    require(goes_on is not None or (most is not None and most <= 0), "its condition is not known")
    require(limit is None or most is not None or not goes_on, "its trip count is not known")
    require(len(node.inputs) >= 2 and None not in state, "it lacks an input")
    turns, graph = bodies.sure_turns(node), node.subgraphs["body"]
    require(len(graph.inputs) >= 2, "its body lacks an input")
    zeros = [0] * (len(node.outputs) - len(state))
    counter_sizes, flag_sizes = (_declared_sizes(graph, index) for index in (0, 1))
    is_counted, stacks = scopes.is_used(graph.inputs[0]), Stacks(node, len(state), zeros)
    body, gathered = bodies.taken_from(node)["body"], list[Any]()
    body.afford(turns or 0, len(zeros))
    flag = scope.constant(np.ones(flag_sizes, bool))
    # onnxruntime heeds the body's condition even where the Loop has none.
    while goes_on != 0 and (most is None or len(gathered) < most):
        require(goes_on is not None, "the condition that its body gives is not known")
        turn = len(gathered)
        body.afford(turn + 1, len(zeros))
        counter = scope.constant(np.full(counter_sizes, turn, np.int64)) if is_counted else None
        verdict, *results = body.copy(turn, [counter, flag, *state])
        goes_on, state = known.number(verdict), results[: len(state)]
        gathered.append(results[len(state) :])
    return [*state, *stacks.of(op, gathered, zeros)]
