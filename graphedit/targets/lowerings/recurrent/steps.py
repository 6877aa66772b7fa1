"""A recurrent node as its steps: side by side, or as the body of a Scan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.control import bodies
from graphedit.targets.lowerings.linear.arranging import length
from graphedit.targets.lowerings.movement.cutting import cut, joined
from graphedit.targets.lowerings.movement.sizes import listing
from graphedit.targets.lowerings.operands import afford, dtype_of, is_wanted, size_of
from graphedit.targets.lowerings.recurrent.activations import ACTIVATIONS
from graphedit.targets.lowerings.recurrent.cells import CELLS, Cell, State
from graphedit.targets.lowerings.recurrent.layer import LENGTHS, OPERATORS, Layer, X
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_STEP = (
    "MatMul Add? Mul? Sub? Clip? Slice? Concat? Reshape? Squeeze? Unsqueeze? Transpose? Cast? "
    f"Greater? Where? {ACTIVATIONS}"
)
_FIRST_WHERE = 9


def _lengths(layer: Layer) -> Any:
    """As a column, or None if every row has all steps."""
    if (lengths := layer.inputs[LENGTHS]) is None:
        return None
    require(lengths.graph.opset >= _FIRST_WHERE, f"its sequence_lens need opset {_FIRST_WHERE}")
    return layer.op.Reshape(lengths, [-1, 1])


def _advanced(
    op: Builder, cell: Cell, given: Tensor, state: State, is_running: Any
) -> tuple[State, Tensor]:
    """The next state and the step's output. A row that has ended keeps the one, and gives 0."""
    new = cell.step(op, given, state)
    if is_running is None:
        return new, new[0]
    pairs = zip(new, state, strict=True)
    kept = [op.Where(is_running, now, 0.0 if old is None else old) for now, old in pairs]
    return kept, op.Where(is_running, new[0], 0.0)


def _final(layer: Layer, direction: int, state: State, lengths: Any) -> State:
    """For a row without steps, onnxruntime gives 0 and not the initial state."""
    op, starts = layer.op, [layer.of_direction(i, direction) for i in layer.state_inputs]
    if lengths is None or not any(starts):
        return state
    return [op.Where(op.Greater(lengths, 0), each, 0.0) for each in state]


@lowering(*OPERATORS, makes=_STEP)
def recurrence_unrolled(op: Builder, node: Node) -> Any:
    """The nodes of each step, if the length is fixed."""
    layer, kind, results = Layer(op, node), CELLS[node.op_type], []
    steps, lengths = size_of(node.inputs[X], int(layer.is_batch_first)), _lengths(layer)
    require(steps > 0, "it has no steps")
    afford(nodes=steps * len(layer.runs_backward) * kind.node_count)
    running = [lengths and op.Greater(lengths, step) for step in range(steps)]
    for direction, runs_backward in enumerate(layer.runs_backward):
        cell, outputs = kind(layer, direction, 2), {}
        projected = cell.projected()
        state = [layer.of_direction(index, direction) for index in layer.state_inputs]
        for step in range(steps)[:: -1 if runs_backward else 1]:
            given = cut(op, projected, 0, step, step + 1)
            state, outputs[step] = _advanced(op, cell, given, state, running[step])
        whole = op.Unsqueeze(joined(op, [outputs[step] for step in range(steps)], 0), axes=[1])
        results.append([whole, *_final(layer, direction, state, lengths)])
    return layer.results(results)


def _initial_state(layer: Layer, direction: int) -> State:
    op, x = layer.op, layer.inputs[X]
    sizes = listing(op, [length(op, x, 1), layer.hidden])
    zeros = op.ConstantOfShape(sizes, value=np.zeros(1, dtype_of(x)))
    given = (layer.of_direction(index, direction) for index in layer.state_inputs)
    return [zeros if each is None else op.Squeeze(each, axes=[0]) for each in given]


def _scanned(layer: Layer, direction: int, lengths: Any) -> list[Any]:
    op, node = layer.op, layer.node
    cell, starts = CELLS[node.op_type](layer, direction, 1), _initial_state(layer, direction)
    sequences = [cell.projected()]
    if lengths is not None:
        steps = op.Gather(op.Shape(layer.inputs[X]), 0)
        sequences.append(op.Cast(op.Range(0, steps, 1), to=np.int32))
    body = node.graph.body()

    def fed(like: Tensor, rank: int) -> Tensor:
        return bodies.new_input(body, dtype_of(like), rank)

    state, given = [fed(start, 2) for start in starts], fed(sequences[0], 2)
    is_running = lengths and body.op.Greater(lengths, fed(sequences[1], 0))
    state, output = _advanced(body.op, cell, given, state, is_running)
    for tensor in [*state, *([body.op.Identity(output)] if is_wanted(node, 0) else [])]:
        body.add_output(tensor)
    order = [int(layer.runs_backward[direction])]
    made = op.Scan(
        *starts,
        *sequences,
        body=body,
        num_scan_inputs=len(sequences),
        scan_input_directions=order * len(sequences),
        scan_output_directions=order if is_wanted(node, 0) else None,
    )
    made = list(made) if isinstance(made, tuple) else [made]
    whole = op.Unsqueeze(made.pop(), axes=[1]) if is_wanted(node, 0) else None
    return [whole, *(op.Unsqueeze(t, axes=[0]) for t in _final(layer, direction, made, lengths))]


@lowering(*OPERATORS, makes=f"Scan {_STEP} Shape? ConstantOfShape? Gather? Range?", cost=50)
def recurrence_as_scan(op: Builder, node: Node) -> Any:
    """A Scan with the nodes of one step, for any length."""
    require(node.graph.opset >= _FIRST_WHERE, f"a Scan needs opset {_FIRST_WHERE}")
    layer = Layer(op, node)
    lengths = _lengths(layer)
    return layer.results([_scanned(layer, i, lengths) for i in range(len(layer.runs_backward))])
