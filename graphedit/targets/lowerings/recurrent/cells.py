"""One step of each recurrent operator. A state of None is zero, which saves a step's product."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from functools import reduce
from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement.cutting import cut, joined
from graphedit.targets.lowerings.operands import setting
from graphedit.targets.lowerings.recurrent.layer import BIAS, PEEPHOLES, Layer, R, W, X

if TYPE_CHECKING:
    from graphedit import Builder, Tensor

State = list[Any]


def _sum(*terms: Any) -> Any:
    return reduce(operator.add, [term for term in terms if term is not None])


def _times(first: Any, second: Any) -> Any:
    return None if first is None or second is None else first * second


class Cell(ABC):
    """For one direction. The last axis of what a step gets is `axis`, and has the channels."""

    gate_count: int
    # About how many a step builds.
    node_count: int

    def __init__(self, layer: Layer, direction: int, axis: int) -> None:
        self.layer, self.direction, self.axis = layer, direction, axis
        self.functions, self.clip = layer.activations[direction], setting(layer.node, "clip")
        require(self.clip is None or self.clip > 0, "its clip is not positive")
        self.recurrence = self._matrix(R)
        self.biases = self._vector(BIAS)

    def _matrix(self, index: int) -> Any:
        op = self.layer.op
        matrix = op.Squeeze(self.layer.of_direction(index, self.direction), axes=[0])
        return op.Transpose(matrix, perm=[1, 0])

    def _vector(self, index: int) -> Any:
        tensor = self.layer.of_direction(index, self.direction)
        return tensor and self.layer.op.Reshape(tensor, [-1])

    def _gates(self, op: Builder, tensor: Any, axis: int, first: int, count: int = 1) -> Any:
        hidden = self.layer.hidden
        return tensor and cut(op, tensor, axis, first * hidden, (first + count) * hidden)

    def _bias(self, op: Builder) -> Any:
        count = self.gate_count
        return _sum(*(self._gates(op, self.biases, 0, first, count) for first in (0, count)))

    def projected(self) -> Any:
        """What the input and the biases give to the gates, for all steps at once."""
        op = self.layer.op
        product = op.MatMul(self.layer.inputs[X], self._matrix(W))
        return _sum(product, self.biases and self._bias(op))

    def _activated(self, op: Builder, index: int, x: Tensor) -> Any:
        clipped = x if self.clip is None else op.Clip(x, min=-self.clip, max=self.clip)
        return self.functions[index](op, clipped)

    @abstractmethod
    def step(self, op: Builder, given: Tensor, state: State) -> State:
        """The next state, from one step's part of `projected`."""


class _Rnn(Cell):
    gate_count, node_count = 1, 4

    def step(self, op: Builder, given: Tensor, state: State) -> State:
        (hidden,) = state
        return [self._activated(op, 0, _sum(given, hidden and op.MatMul(hidden, self.recurrence)))]


class _Gru(Cell):
    """Its gates are the update, the reset and the new value."""

    gate_count, node_count = 3, 16

    def __init__(self, layer: Layer, direction: int, axis: int) -> None:
        super().__init__(layer, direction, axis)
        self.resets_last = bool(setting(layer.node, "linear_before_reset", 0))
        self.to_gates = self._gates(layer.op, self.recurrence, 1, 0, 2)
        self.to_value = self._gates(layer.op, self.recurrence, 1, 2)
        self.inner_bias = self._gates(layer.op, self.biases, 0, 5) if self.resets_last else None

    def _bias(self, op: Builder) -> Any:
        if not self.resets_last:
            return super()._bias(op)
        gates = _sum(*(self._gates(op, self.biases, 0, first, 2) for first in (0, 3)))
        return joined(op, [gates, self._gates(op, self.biases, 0, 2)], 0)

    def step(self, op: Builder, given: Tensor, state: State) -> State:
        (hidden,), axis = state, self.axis
        gates = _sum(
            self._gates(op, given, axis, 0, 2), hidden and op.MatMul(hidden, self.to_gates)
        )
        gates = self._activated(op, 0, gates)
        update, reset = (self._gates(op, gates, axis, index) for index in (0, 1))
        if hidden is None:
            recalled = _times(reset, self.inner_bias)
        elif self.resets_last:
            recalled = reset * _sum(op.MatMul(hidden, self.to_value), self.inner_bias)
        else:
            recalled = op.MatMul(reset * hidden, self.to_value)
        value = self._activated(op, 1, _sum(self._gates(op, given, axis, 2), recalled))
        return [_sum(op.Sub(1.0, update) * value, _times(update, hidden))]


class _Lstm(Cell):
    """Its gates are the input, the output, the forget gate and the new value."""

    gate_count, node_count = 4, 16

    def __init__(self, layer: Layer, direction: int, axis: int) -> None:
        super().__init__(layer, direction, axis)
        peepholes = self._vector(PEEPHOLES)
        self.peepholes = [self._gates(layer.op, peepholes, 0, index) for index in range(3)]
        self.is_coupled = bool(setting(layer.node, "input_forget", 0))

    def step(self, op: Builder, given: Tensor, state: State) -> State:
        hidden, memory = state
        gates = _sum(given, hidden and op.MatMul(hidden, self.recurrence))

        def gate(index: int, seen: Any) -> Any:
            own = self._gates(op, gates, self.axis, index)
            return self._activated(op, 0, _sum(own, _times(self.peepholes[index], seen)))

        admitted = gate(0, memory)
        kept = memory and memory * (op.Sub(1.0, admitted) if self.is_coupled else gate(2, memory))
        memory = _sum(kept, admitted * self._activated(op, 1, self._gates(op, gates, self.axis, 3)))
        # As in onnxruntime, `clip` bounds the gates and leaves the memory alone.
        return [gate(1, memory) * self.functions[2](op, memory), memory]


CELLS: dict[str, type[Cell]] = {"RNN": _Rnn, "GRU": _Gru, "LSTM": _Lstm}
