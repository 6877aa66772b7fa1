"""A recurrent node as the same operator with plainer settings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement.cutting import FIRST_STEPS, cut, flipped, joined
from graphedit.targets.lowerings.movement.sizes import larger
from graphedit.targets.lowerings.operands import afford, optional_input, size_of
from graphedit.targets.lowerings.recurrent import activations
from graphedit.targets.lowerings.recurrent.layer import LENGTHS, OPERATORS, PEEPHOLES, Layer, X
from graphedit.targets.lowerings.registry import to_itself

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_REVERSING_ROWS = "Cast? Less? Where? ReverseSequence? Squeeze? Unsqueeze?"


def _rebuilt(layer: Layer, inputs: list[Any], **changes: Any) -> list[Any]:
    """With time first, and every output."""
    attrs = {**layer.node.attrs, "layout": None, "hidden_size": layer.hidden, **changes}
    count = 1 + len(layer.state_inputs)
    while inputs[-1] is None:
        inputs = inputs[:-1]
    return list(layer.op(layer.node.op_type, *inputs, attrs=attrs, outputs=count))


@to_itself(*OPERATORS, makes="Transpose?")
def recurrence_with_time_first(op: Builder, node: Node) -> Any:
    """`layout=0` between Transposes, and without `sequence_lens` that are all full."""
    layer = Layer(op, node)
    has_idle_lengths = layer.inputs[LENGTHS] is not optional_input(node, LENGTHS)
    require(layer.is_batch_first or has_idle_lengths, "it has time first already")
    return layer.results([_rebuilt(layer, layer.inputs)])


def _one_direction(layer: Layer, direction: int, *, only_forward: bool) -> list[Any]:
    op, inputs = layer.op, [layer.of_direction(index, direction) for index in range(PEEPHOLES + 1)]
    changes = activations.as_attributes(layer.node, layer.activations[direction])
    runs_backward = layer.runs_backward[direction]
    if not (runs_backward and only_forward):
        return _rebuilt(layer, inputs, direction="reverse" if runs_backward else None, **changes)

    def backward(tensor: Tensor, batch_axis: int) -> Any:
        if inputs[LENGTHS] is None:
            return flipped(op, tensor, 0)
        # onnxruntime 1.22 leaves a row of length 0 unwritten, and 1 reverses as little.
        lengths = larger(op, op.Cast(inputs[LENGTHS], to=np.int64), 1)
        if batch_axis == 1:
            return op.ReverseSequence(tensor, lengths)
        return op.Unsqueeze(backward(op.Squeeze(tensor, axes=[1]), 1), axes=[1])

    require(layer.node.graph.opset >= FIRST_STEPS, "reversing its input needs opset 10")
    inputs[X] = backward(inputs[X], 1)
    whole, *state = _rebuilt(layer, inputs, direction=None, **changes)
    return [backward(whole, 2), *state]


@to_itself(*OPERATORS, makes="Slice? Concat? Transpose?", cost=1)
def recurrence_for_each_direction(op: Builder, node: Node) -> Any:
    """A node that runs forward and one that runs backward."""
    layer = Layer(op, node)
    require(len(layer.runs_backward) == 2, "it has one direction")
    return layer.results([_one_direction(layer, each, only_forward=False) for each in (0, 1)])


@to_itself(*OPERATORS, makes=f"Slice? Concat? Transpose? {_REVERSING_ROWS}", cost=2)
def recurrence_running_forward(op: Builder, node: Node) -> Any:
    """Nodes that run forward, on a reversed input for the backward direction."""
    layer = Layer(op, node)
    require(any(layer.runs_backward), "it runs forward already")
    directions = range(len(layer.runs_backward))
    return layer.results([_one_direction(layer, each, only_forward=True) for each in directions])


@to_itself(*OPERATORS, makes="Slice Concat Transpose?", cost=4)
def recurrence_for_each_row(op: Builder, node: Node) -> Any:
    """A node for each row of a batch of fixed size."""
    layer = Layer(op, node)
    batch = size_of(node.inputs[X], int(not layer.is_batch_first))
    require(batch > 1, "its batch is 1 already")
    afford(nodes=4 * batch)
    axes = {X: 1, LENGTHS: 0, **dict.fromkeys(layer.state_inputs, 1)}

    def of_row(row: int) -> list[Any]:
        return [
            cut(op, tensor, axes[index], row, row + 1) if tensor and index in axes else tensor
            for index, tensor in enumerate(layer.inputs)
        ]

    whole, *state = zip(*(_rebuilt(layer, of_row(row)) for row in range(batch)), strict=True)
    return layer.results([[joined(op, whole, 2), *(joined(op, each, 1) for each in state)]])
