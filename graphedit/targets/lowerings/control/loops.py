"""Loop and Scan, as a copy of the body for each turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import reading, scopes
from graphedit.ops import facts
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.control import bodies
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.linear.arranging import size_at
from graphedit.targets.lowerings.movement.cutting import joined
from graphedit.targets.lowerings.operands import (
    axis_of,
    dtype_of,
    is_wanted,
    optional_input,
    rank_of,
    setting,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Graph, Node, Tensor

# At opset 8, a Scan has a batch axis and other settings.
_PLAIN_SCAN = 9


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


class _Stacks:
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
    is_counted, stacks = scopes.is_used(graph.inputs[0]), _Stacks(node, len(state), zeros)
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


def _per_operand(node: Node, name: str, count: int) -> list[int]:
    values: list[int] = node.attrs.get(name) or [0] * count
    require(len(values) == count, f"its {name} are not one for each")
    return values


def _scanned_count(node: Node, inputs: Sequence[Any]) -> int:
    count: int = setting(node, "num_scan_inputs")
    require(0 < count <= len(inputs) and None not in inputs, "it lacks an input")
    require(len(node.outputs) >= len(inputs) - count, "it lacks an output")
    return count


def _fixed_length(sequences: Sequence[Tensor], axes: Sequence[int]) -> int:
    """All have to be as long as the one whose length is fixed."""
    sizes = [size_at(tensor, axis) for tensor, axis in zip(sequences, axes, strict=True)]
    fixed = {size for size in sizes if isinstance(size, int)}
    require(len(fixed) < 2, "what it scans differs in length")
    return fixed.pop() if fixed else size_of(sequences[0], axes[0])


def _scan(
    op: Builder,
    body: bodies.Body,
    state: list[Any],
    sequences: Sequence[tuple[Tensor, int, int]],
    length: int,
) -> tuple[list[Any], list[list[Tensor]]]:
    """Each sequence comes with its axis, and whether it is read backward."""
    gathered = []
    for turn in range(length):
        items = [
            op.Gather(tensor, length - 1 - turn if is_backward else turn, axis=axis)
            for tensor, axis, is_backward in sequences
        ]
        results = body.copy(turn, [*state, *items])
        state = results[: len(state)]
        gathered.append(results[len(state) :])
    return state, gathered


def _batched_scan(op: Builder, node: Node) -> list[Any]:
    require(node.inputs[0] is None, "it has sequence_lens")
    inputs = list(node.inputs[1:])
    count = _scanned_count(node, inputs)
    directions, rows = _per_operand(node, "directions", count), []
    batch, length = (size_of(inputs[-1], axis) for axis in (0, 1))
    require(batch * length > 0, "it scans nothing")
    body = bodies.taken_from(node)["body"]
    body.afford(batch * length, len(node.outputs) + count)
    for row in range(batch):
        own = [op.Gather(tensor, row) for tensor in inputs]
        sequences = list(zip(own[-count:], [0] * count, directions, strict=True))
        state, turns = _scan(op, body, own[:-count], sequences, length)
        rows.append([*state, *(stacked(op, parts, 0) for parts in zip(*turns, strict=True))])
    return [stacked(op, parts, 0) for parts in zip(*rows, strict=True)]


@lowering("Scan", makes="Gather? Unsqueeze? Concat?", nests=True)
def scan_unrolled(op: Builder, node: Node) -> Any:
    """A copy of the body for each item, if their number is fixed."""
    if node.graph.opset < _PLAIN_SCAN:
        return _batched_scan(op, node)
    count = _scanned_count(node, node.inputs)
    starts, sequences = list(node.inputs[:-count]), node.inputs[-count:]
    axes = list(map(axis_of, sequences, _per_operand(node, "scan_input_axes", count)))
    directions = _per_operand(node, "scan_input_directions", count)
    length, stack_count = _fixed_length(sequences, axes), len(node.outputs) - len(starts)
    stacks = _Stacks(node, len(starts), _per_operand(node, "scan_output_axes", stack_count))
    backward = _per_operand(node, "scan_output_directions", stack_count)
    body = bodies.taken_from(node)["body"]
    body.afford(length, count + stack_count)
    state, turns = _scan(
        op, body, starts, list(zip(sequences, axes, directions, strict=True)), length
    )
    return [*state, *stacks.of(op, turns, backward)]
