"""A recurrent node's operands and results, with time first and one direction at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear.arranging import size_at
from graphedit.targets.lowerings.movement.cutting import cut, joined
from graphedit.targets.lowerings.operands import is_wanted, optional_input, setting, size_of
from graphedit.targets.lowerings.recurrent import activations

if TYPE_CHECKING:
    from graphedit import Builder, Node

OPERATORS = ("LSTM", "GRU", "RNN")
X, W, R, BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES = range(8)
_RUNS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class Layer:
    def __init__(self, op: Builder, node: Node) -> None:
        self.op, self.node = op, node
        direction = setting(node, "direction", "forward")
        require(direction in _RUNS_BACKWARD, f"{direction!r:.40} is no direction")
        self.runs_backward = _RUNS_BACKWARD[direction]
        self.activations = activations.read(node, len(self.runs_backward))
        self.hidden: int = setting(node, "hidden_size") or size_of(node.inputs[R], 2)
        self.is_batch_first = bool(node.attrs.get("layout"))
        self.state_inputs = (HIDDEN, CELL) if node.op_type == "LSTM" else (HIDDEN,)
        shape = node.inputs[X].proved_shape
        require(shape is None or len(shape) == 3, "its input does not have three axes")
        self.inputs = [optional_input(node, index) for index in range(PEEPHOLES + 1)]
        for index in (X, *self.state_inputs):
            self.inputs[index] = self._swapped(self.inputs[index])
        if (lengths := self.inputs[LENGTHS]) is not None and lengths.is_constant:
            steps = size_at(self.inputs[X], 0)
            if isinstance(steps, int) and np.all(lengths.value == steps):
                self.inputs[LENGTHS] = None

    def _swapped(self, tensor: Any) -> Any:
        is_other = self.is_batch_first and tensor is not None
        return self.op.Transpose(tensor, perm=[1, 0, 2]) if is_other else tensor

    def of_direction(self, index: int, direction: int) -> Any:
        """That input, with a first axis of size 1 in the place of its directions."""
        tensor = self.inputs[index]
        if tensor is None or index in (X, LENGTHS) or len(self.runs_backward) == 1:
            return tensor
        return cut(self.op, tensor, 0, direction, direction + 1)

    def results(self, by_direction: Sequence[Sequence[Any]]) -> list[Any]:
        """The node's outputs, from those of a node with time first for each direction."""
        found: list[Any] = []
        for index, parts in enumerate(zip(*by_direction, strict=True)):
            if not is_wanted(self.node, index):
                found.append(None)
            elif index:
                found.append(self._swapped(joined(self.op, parts, 0)))
            elif self.is_batch_first:
                found.append(self.op.Transpose(joined(self.op, parts, 1), perm=[2, 0, 1, 3]))
            else:
                found.append(joined(self.op, parts, 1))
        return found
