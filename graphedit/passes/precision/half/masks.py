"""Huge constants that only hide scores. They are clamped, with room for their sums."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.core.mutate.editing import note
from graphedit.display.card import brief
from graphedit.ops import Trait
from graphedit.passes.precision.half.measuring import SAFE, Measures
from graphedit.passes.precision.retyping import Retyping, fill_of
from graphedit.runtime.ranges import Range
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# For all masks that are added up. What is left of float16 is for the scores.
_ROOM = 49152.0
# A mask must be this many times larger than the scores that it hides.
_LEAD = 4
_SUMS = ("Add", "Sub", "Sum")
_CHOICES = ("Cast", "CastLike", "Concat", "Neg", "Pad", "ScatterND", "Trilu", "Where")
_EXTREMES = ("Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu")
# They give the same for any number that is large enough.
_ENDS = (
    *("ArgMax", "ArgMin", "Exp", "Hardmax", "IsInf", "IsNaN", "ReduceLogSumExp", "Shape"),
    *("Sigmoid", "Size", "Softmax", "Tanh"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)


class Masks:
    def __init__(self, retyping: Retyping, measures: Measures) -> None:
        self.retyping, self.measures = retyping, measures
        found = {t: self._carriers(t) for t in retyping.elems if self._is_huge_constant(t)}
        self.seeds = [tensor for tensor, carriers in found.items() if carriers]
        # For each tensor that may hold masks, how many times their value it can reach.
        self.gains = dict.fromkeys(self.seeds, 1.0)
        carriers = {tensor for each in found.values() for tensor in each or ()}
        scores = 0.0
        for node in retyping.slots:
            for tensor in carriers.intersection(node.outputs) - self.gains.keys():
                self.gains[tensor] = self._gain(node)
                others = (t for t in node.inputs if t in retyping.elems and t not in carriers)
                scores = max([scores, *(self._range(t).peak for t in others)])
        self.value = float(np.float16(_ROOM / max([1.0, *self.gains.values()])))
        if self.value < _LEAD * scores:
            self.seeds, self.gains = [], {}

    def _range(self, tensor: Tensor) -> Range:
        return self.measures.of(tensor) or Range()

    def _is_huge_constant(self, tensor: Tensor) -> bool:
        """Its huge values must be alike, or their differences would count."""
        fill = None if tensor.is_input else fill_of(tensor)
        if fill is None or self._range(tensor).peak <= SAFE:
            return False
        huge: set[float] = set()
        for piece in arrays.pieces(fill):
            huge.update(np.unique(piece[np.isfinite(piece) & (np.abs(piece) > SAFE)])[:2].tolist())
        return len(huge) == 1

    def _carriers(self, seed: Tensor) -> set[Tensor] | None:
        """The tensors that its value may reach, or None if that value matters somewhere."""
        pending, found = [seed], {seed}
        while pending:
            if (tensor := pending.pop()).is_output:
                return None
            for node in tensor.consumers:
                if self._ends_at(node, tensor):
                    continue
                if not self._passes(node, tensor):
                    return None
                pending += (made := [t for t in scopes.present(node.outputs) if t not in found])
                found.update(made)
        return found

    def _ends_at(self, node: Node, tensor: Tensor) -> bool:
        if scopes.is_op(node, "Attention"):
            return tensor not in node.inputs[:3] and len(node.outputs) < 4
        if scopes.is_op(node, "Cast", "CastLike"):
            return node.inputs[0] is not tensor or node.outputs[0].dtype == np.bool_
        if scopes.is_op(node, *_EXTREMES) and not tensor.is_constant:
            return self._range(node.outputs[0]).peak <= SAFE / _LEAD
        if scopes.is_op(node, *_ENDS[-4:]):
            others = (self._range(t).peak for t in node.inputs if t is not tensor)
            return max(others, default=0) <= SAFE / _LEAD
        return scopes.is_op(node, *_ENDS)

    def _passes(self, node: Node, tensor: Tensor) -> bool:
        if node.domain or not all(t in self.retyping.elems for t in scopes.present(node.outputs)):
            return False
        other = next((t for t in node.inputs if t and t is not tensor), None)
        if node.op_type in ("Mul", "Div") and other is not None:
            factor, is_mul = self._range(other), node.op_type == "Mul"
            is_flags = is_mul and factor.is_whole and factor.peak <= 1
            is_scale = other.is_constant and factor.smallest >= 1 / 32 and factor.peak <= 32
            return is_flags or (is_scale and (is_mul or other is node.inputs[1]))
        if node.op_type in _EXTREMES:
            return not tensor.is_constant  # That is a bound, which saturates.
        entry = constants.entry_of(node)
        moves = entry.has(Trait.MOVES_DATA) or entry.has(Trait.LOOKS_UP)
        return moves or node.op_type in (*_SUMS, *_CHOICES)

    def _gain(self, node: Node) -> float:
        gains = [self.gains[t] for t in node.inputs if t in self.gains]
        if node.op_type in ("Mul", "Div"):
            factor = self._range(
                next((t for t in node.inputs if t not in self.gains), node.inputs[0])
            )
            return max(gains) * max(
                1, factor.peak if node.op_type == "Mul" else 1 / factor.smallest
            )
        return sum(gains) if node.op_type in _SUMS else max(gains)

    def clamp(self) -> dict[Tensor, Range]:
        """Inside an edit. Gives the new ranges of the tensors that may hold masks."""
        for seed in self.seeds:
            fill, node = fill_of(seed), seed.producer
            assert fill is not None
            old = arrays.to_array(fill)
            is_huge = np.isfinite(old) & (np.abs(old) > SAFE)
            new = np.where(is_huge, np.sign(old) * self.value, old).astype(old.dtype)
            seed.set_value(new) if seed.is_constant or not node else node.set_attrs(value=new)
        if self.seeds:
            names = brief(repr(seed.name) for seed in self.seeds)
            note(
                self.retyping.graph,
                f"Masks were clamped to a magnitude of {self.value:,.0f}, so that their sums stay "
                f"finite: {names}.",
            )
        return {t: replace(self._range(t), min=-SAFE, max=0.0) for t in self.gains}
