"""Loop, as a copy of the body for each turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import reading, scopes
from graphedit.ops import facts
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets import applying
from graphedit.targets.lowerings.control import bodies, speculating
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.linear.arranging import reshaped
from graphedit.targets.lowerings.movement.cutting import joined
from graphedit.targets.lowerings.operands import (
    afford,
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


def _turn_builder(node: Node) -> Callable[[int, Sequence[Tensor]], list[Tensor]]:
    """Takes the body. What it gives builds a turn from its number and the state before it."""
    scope, graph, turns = node.graph, node.subgraphs["body"], bodies.sure_turns(node)
    require(bodies.is_whole(node), "it lacks an input or an output")
    counter_sizes, flag_sizes = (_declared_sizes(graph, index) for index in (0, 1))
    is_counted, stack_count = (
        scopes.is_used(graph.inputs[0]),
        len(node.outputs[len(node.inputs) - 2 :]),
    )
    body = bodies.taken_from(node)["body"]
    body.afford(turns or 0, stack_count)
    flag = scope.constant(np.ones(flag_sizes, bool))

    def build(turn: int, state: Sequence[Tensor]) -> list[Tensor]:
        body.afford(turn + 1, stack_count)
        counter = scope.constant(np.full(counter_sizes, turn, np.int64)) if is_counted else None
        return body.copy(turn, [counter, flag, *state])

    return build


@lowering("Loop", makes="Unsqueeze? Concat?", nests=True)
def loop_unrolled(op: Builder, node: Node) -> Any:
    """A copy of the body for each turn, if the trip count and the conditions are known."""
    known, state = Known(), list(node.inputs[2:])
    limit, condition = optional_input(node, 0), optional_input(node, 1)
    goes_on, most = 1 if condition is None else known.number(condition), known.number(limit)
    require(goes_on is not None or (most is not None and most <= 0), "its condition is not known")
    require(limit is None or most is not None or not goes_on, "its trip count is not known")
    zeros = [0] * (len(node.outputs) - len(state))
    stacks, gathered = Stacks(node, len(state), zeros), list[Any]()
    build_turn = _turn_builder(node)
    # onnxruntime heeds the body's condition even where the Loop has none.
    while goes_on != 0 and (most is None or len(gathered) < most):
        require(goes_on is not None, "the condition that its body gives is not known")
        verdict, *results = build_turn(len(gathered), state)
        goes_on, state = known.number(verdict), results[: len(state)]
        gathered.append(results[len(state) :])
    return [*state, *stacks.of(op, gathered, zeros)]


@lowering("Loop", makes=f"Reshape? {speculating.CHOOSING}", cost=100, nests=True)
def loop_run_to_its_limit(op: Builder, node: Node) -> Any:
    """Every turn up to a known limit, with a Where that keeps the state once the loop has ended."""
    scope, state, most = node.graph, list(node.inputs[2:]), Known().number(optional_input(node, 0))
    if most is None:
        raise DeclinedError("its trip count is not known")
    stacked_ones = range(len(state), len(node.outputs))
    require(not any(is_wanted(node, i) for i in stacked_ones), "it stacks an unknown number")
    afford(nodes=most * (len(node.subgraphs["body"].nodes) + len(state) + 1))
    condition, build_turn = optional_input(node, 1), _turn_builder(node)
    is_running = condition and reshaped(op, condition, [])
    for turn in range(most):
        start = applying.mark(scope)
        verdict, *results = build_turn(turn, state)
        speculating.require_safe(applying.added_since(scope, start))
        verdict, pairs = reshaped(op, verdict, []), zip(results, state, strict=False)
        state = [speculating.either(op, is_running, *p) if is_running else p[0] for p in pairs]
        is_running = op.And(is_running, verdict) if is_running else verdict
    return state
