"""Scan, as a copy of the body for each item or as a Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.control import bodies
from graphedit.targets.lowerings.control.loops import Stacks, stacked
from graphedit.targets.lowerings.linear.arranging import moved, size_at
from graphedit.targets.lowerings.movement.cutting import FIRST_STEPS, flipped
from graphedit.targets.lowerings.operands import (
    axis_of,
    dtype_of,
    rank_of,
    setting,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# At opset 8, a Scan has a batch axis and other settings.
_PLAIN_SCAN = 9
# A tensor, its axis, and whether it is read backward.
_Scanned = tuple["Tensor", int, int]


def _per_operand(node: Node, name: str, count: int) -> list[int]:
    values: list[int] = node.attrs.get(name) or [0] * count
    require(len(values) == count, f"its {name} are not one for each")
    return values


def _scanned_count(node: Node, inputs: Sequence[Any]) -> int:
    count: int = setting(node, "num_scan_inputs")
    require(0 < count <= len(inputs) and None not in inputs, "it lacks an input")
    require(len(node.outputs) >= len(inputs) - count, "it lacks an output")
    return count


def _fixed_length(sequences: Sequence[_Scanned]) -> int:
    """All have to be as long as the one whose length is fixed."""
    sizes = [size_at(tensor, axis) for tensor, axis, _ in sequences]
    fixed = {size for size in sizes if isinstance(size, int)}
    require(len(fixed) < 2, "what it scans differs in length")
    return fixed.pop() if fixed else size_of(*sequences[0][:2])


def _scan(
    op: Builder,
    body: bodies.Body,
    state: list[Any],
    sequences: Sequence[_Scanned],
    length: int,
) -> tuple[list[Any], list[list[Tensor]]]:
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


def _read(node: Node) -> tuple[list[Tensor], list[_Scanned], list[int], list[int]]:
    """The initial state, what is scanned, and the axes and the directions of what is stacked."""
    count = _scanned_count(node, node.inputs)
    starts, sequences = list(node.inputs[:-count]), node.inputs[-count:]
    axes = map(axis_of, sequences, _per_operand(node, "scan_input_axes", count))
    directions = _per_operand(node, "scan_input_directions", count)
    stack_count = len(node.outputs) - len(starts)
    return (
        starts,
        list(zip(sequences, axes, directions, strict=True)),
        _per_operand(node, "scan_output_axes", stack_count),
        _per_operand(node, "scan_output_directions", stack_count),
    )


@lowering("Scan", makes="Gather? Unsqueeze? Concat?", nests=True)
def scan_unrolled(op: Builder, node: Node) -> Any:
    """A copy of the body for each item, if their number is fixed."""
    if node.graph.opset < _PLAIN_SCAN:
        return _batched_scan(op, node)
    starts, sequences, axes, backward = _read(node)
    length, stacks = _fixed_length(sequences), Stacks(node, len(starts), axes)
    body = bodies.taken_from(node)["body"]
    body.afford(length, len(sequences) + len(axes))
    state, turns = _scan(op, body, starts, sequences, length)
    return [*state, *stacks.of(op, turns, backward)]


@lowering("Scan", makes="Loop Gather Shape? Slice? Transpose?", cost=50, nests=True)
def scan_as_loop(op: Builder, node: Node) -> Any:
    """A Loop that gathers each item, for any number of them."""
    require(node.graph.opset >= FIRST_STEPS, f"this needs opset {FIRST_STEPS}")
    starts, sequences, axes, backward = _read(node)
    places = enumerate(axes, len(starts))
    ranks = {i: rank_of(node.subgraphs["body"].outputs[i]) + 1 for i, axis in places if axis}
    turns = op.Gather(op.Shape(sequences[0][0]), sequences[0][1])
    ordered = [flipped(op, x, axis) if is_backward else x for x, axis, is_backward in sequences]
    old, body = bodies.taken_from(node)["body"], node.graph.body()
    counter, flag = bodies.new_input(body, np.int64, 0), bodies.new_input(body, bool, 0)
    state = [bodies.new_input(body, dtype_of(start), start.ndim) for start in starts]
    pairs = zip(ordered, sequences, strict=True)
    items = [body.op.Gather(x, counter, axis=axis) for x, (_, axis, _) in pairs]
    for result in (flag, *old.inside(body, [*state, *items])):
        body.add_output(body.op.Identity(result))
    made = op.Loop(turns, None, *starts, body=body)
    results = list(made) if isinstance(made, tuple) else [made]
    for index, (axis, is_backward) in enumerate(zip(axes, backward, strict=True), len(starts)):
        stack = flipped(op, results[index], 0) if is_backward else results[index]
        results[index] = moved(op, stack, ranks[index], 0, axis) if axis else stack
    return results
