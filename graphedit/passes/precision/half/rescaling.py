"""Scaling by powers of two what float16 cannot hold, for a target that has no float32.

A tensor of *shift* `s` is stored as its value over `2**s`. Each node is given inputs of such shifts
that it still computes its result, at some shift, and a Mul makes up any difference.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import note
from graphedit.errors import EditError
from graphedit.ops import Trait
from graphedit.passes.precision.half import hazards
from graphedit.passes.precision.half.measuring import (
    LARGEST,
    LEAST_NORMAL,
    NORMS,
    SAFE,
    Measures,
)
from graphedit.passes.precision.retyping import Retyping, named
from graphedit.passes.precision.slots import dtype_of
from graphedit.runtime.ranges import Range

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# Scaling all their float inputs by one factor scales the result by that.
_HOMOGENEOUS = (
    *("Abs", "Add", "AveragePool", "Cast", "Concat", "CumSum", "GlobalAveragePool"),
    *("GlobalMaxPool", "LeakyRelu", "Max", "MaxPool", "Mean", "Min", "Neg", "Pad", "ReduceL1"),
    *("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Sub", "Sum"),
    *("Trilu", "Where", "TopK"),
    # These give no float.
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN"),
)
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Mul")
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1.0, "ReduceSumSquare": 2.0}
# They are flat long before an input overflows.
_SATURATING = ("Erf", "HardSigmoid", "Sigmoid", "Sign", "Tanh")
# Scaling starts here, and then leaves the usual room.
_TOO_LARGE = LARGEST / 2
_LONGEST_STEP, _LAST_EXACT = 14, 2048

# The shifts for a node's inputs, by place, and the shift that its results then have.
_Recipe = tuple[dict[int, float], float]


def _shift_below(peak: float, limit: float = SAFE) -> float:
    return math.ceil(math.log2(peak / limit)) if peak else -math.inf


class Rescaler:
    def __init__(self, retyping: Retyping, measures: Measures) -> None:
        self.retyping, self.measures = retyping, measures
        self._shifts: dict[Tensor, float] = {}
        self._copies: dict[tuple[Tensor, float], Tensor] = {}

    def apply(self) -> None:
        """Inside an edit. In the model's own types, this changes no result."""
        retyping, changed = self.retyping, []
        wishes = {tensor: self._wish(tensor) for tensor in retyping.elems}
        for tensor in retyping.elems:
            if tensor.is_input or tensor.is_output:
                self._require_fit(tensor, "it is an input or an output")
        for node in retyping.nodes:
            self._require_exact_integers(node)
            if retyping.slots[node].can_change or scopes.is_op(node, "Cast"):
                changed += [node] * self._rescale(node, wishes)
        if changed:
            note(retyping.graph, f"Rescaled by powers of two to fit float16: {named(changed)}.")

    def _range(self, tensor: Tensor) -> Range:
        return self.measures.of(tensor) or Range()

    def _least(self, tensor: Tensor) -> float:
        """The lowest shift at which it fits."""
        return _shift_below(self._range(tensor).peak)

    def _wish(self, tensor: Tensor) -> float:
        found = self._range(tensor)
        if tensor.is_input or tensor.is_output or hazards.is_bound(tensor):
            return 0
        if found.peak > (LARGEST if tensor.is_constant else _TOO_LARGE):
            return self._least(tensor)
        if hazards.underflows(tensor, self.measures):
            return min(0, max(self._least(tensor), _shift_below(found.smallest, 1)))
        return 0

    def _require_fit(self, tensor: Tensor, cause: str) -> None:
        if (peak := self._range(tensor).peak) > LARGEST and not hazards.is_bound(tensor):
            raise EditError(
                f"{tensor.name!r} reaches {peak:.3g}, which float16 cannot hold, and it cannot be "
                f"rescaled: {cause}. Allow float32, or pass feeds like those that the model gets."
            )

    def _require_exact_integers(self, node: Node) -> None:
        dtype = node.outputs[0].dtype if scopes.is_op(node, "Cast") else None
        if dtype is None or dtype.kind not in "iu" or node.inputs[0] not in self.retyping.elems:
            return
        if (peak := self._range(node.inputs[0]).peak) > _LAST_EXACT:
            raise EditError(
                f"{scopes.label(node)} makes integers up to {peak:,.0f}, and float16 has gaps "
                f"past {_LAST_EXACT:,}. Allow float32."
            )

    def _rescale(self, node: Node, wishes: dict[Tensor, float]) -> bool:
        elems, inner = self.retyping.elems, self.measures.inner_peak(node)
        read = {place: t for place, t in enumerate(node.inputs) if t in elems}
        made = [tensor for tensor in node.outputs if tensor in elems]
        now = {p: wishes[t] if t.is_constant else self._shifts.get(t, 0) for p, t in read.items()}
        wish = wishes[made[0]] if len(made) == 1 else max(map(wishes.__getitem__, made), default=0)
        fades = self.measures.variance.get(node, 1) < LEAST_NORMAL
        if not (wish or any(now.values()) or inner > _TOO_LARGE or fades):
            return False
        if (recipe := self._recipe(node, read, now, wish)) is None:
            recipe, cause = (dict.fromkeys(read, 0), 0), f"{scopes.label(node)} does not allow it"
            for tensor in () if scopes.is_op(node, *_SATURATING) else (*read.values(), *made):
                self._require_fit(tensor, cause)
            if inner > LARGEST and node.op_type == "Attention":
                raise EditError(f"The scores of {scopes.label(node)} may overflow float16.")
        for place, shift in recipe[0].items():
            if (scaled := self._at(read[place], shift)) is not read[place]:
                wiring.connect_one(node, place, scaled)
        for tensor in made:
            self._shifts[tensor] = recipe[1]
            if tensor.is_output and recipe[1]:
                wiring.move_outputs(tensor, self._at(tensor, 0))
            elif recipe[1] and not wishes[tensor] and not _is_scaled_further(tensor, wishes):
                readers = list(tensor.consumers)
                plain = self._at(tensor, 0)
                wiring.move_uses(tensor, plain, readers)
                elems[plain], wishes[plain] = elems[tensor], 0
                self.measures.ranges[plain] = self._range(tensor)
        return recipe[1] != 0 or any(recipe[0].values())

    def _recipe(
        self, node: Node, read: dict[int, Tensor], now: dict[int, float], wish: float
    ) -> _Recipe | None:
        op_type, entry = node.op_type, constants.entry_of(node)
        if node.domain or not read or (op_type == "Cast" and not self._casts_floats(node)):
            return None
        moves = entry.has(Trait.MOVES_DATA) or entry.has(Trait.LOOKS_UP)
        if moves or op_type in _HOMOGENEOUS or (op_type == "Clip" and not node.attrs):
            return self._homogeneous(node, read, now, wish)
        if op_type in _PRODUCTS and read.keys() >= {0, 1}:
            return self._product(read, now, wish)
        if op_type == "Div":
            top = max(wish + now[1], self._least(read[0]))
            return {0: top, 1: now[1]}, top - now[1]
        if op_type in NORMS and len(scopes.present(node.outputs)) == 1:
            return self._norm(node, read, now)
        exponent = node.inputs[1] if op_type == "Pow" else None
        is_fixed = exponent is not None and exponent.is_constant and exponent.value.size == 1
        power = float(exponent.value.item()) if exponent and is_fixed else _POWERS.get(op_type)
        if not power:
            return None
        shift = math.ceil(wish / power) if power > 0 else math.floor(wish / power)
        shift = now[0] if 0 < power < 1 else max(shift, self._least(read[0]))  # type: ignore[assignment]
        return {0: shift}, shift * power

    def _casts_floats(self, node: Node) -> bool:
        return node.outputs[0] in self.retyping.elems

    def _homogeneous(
        self, node: Node, read: dict[int, Tensor], now: dict[int, float], wish: float
    ) -> _Recipe:
        computed = [now[place] for place, tensor in read.items() if not tensor.is_constant]
        lowest = [self._least(t) for t in read.values() if not hazards.is_bound(t)]
        makes_floats = not self.retyping.elems.keys().isdisjoint(node.outputs)
        shift = max([*lowest, *computed, *[wish] * makes_floats, *[0] * (not computed)])
        inner = _shift_below(self.measures.inner_peak(node))
        shift = max(shift, inner / 2 if node.op_type == "ReduceL2" else inner)
        return dict.fromkeys(read, shift), shift

    def _product(self, read: dict[int, Tensor], now: dict[int, float], wish: float) -> _Recipe:
        if 2 in read:
            wish = max(wish, self._least(read[2]))
        shifts, lacking = {0: now[0], 1: now[1]}, wish - now[0] - now[1]
        if read[0] is read[1]:
            shifts = dict.fromkeys(shifts, max(math.ceil(wish / 2), self._least(read[0])))
        else:  # The larger operand is made smaller, or the smaller one larger.
            by_size = sorted(shifts, key=lambda place: self._least(read[place]) - now[place])
            place = by_size[lacking > 0]
            shifts[place] = max(now[place] + lacking, self._least(read[place]))
        result = shifts[0] + shifts[1]
        return shifts | dict.fromkeys(read.keys() & {2}, result), result

    def _norm(self, node: Node, read: dict[int, Tensor], now: dict[int, float]) -> _Recipe:
        lowest = max(self._least(read[0]), _shift_below(self.measures.inner_peak(node)) / 2)
        fades = self.measures.variance.get(node, 1) < LEAST_NORMAL
        shift = math.ceil(max(lowest, -_LONGEST_STEP) if fades else max(lowest, 0))
        if (epsilon := node.argument("epsilon")) is not None:
            node.set_attrs(epsilon=epsilon * 4.0**-shift)
        return dict.fromkeys(read, 0.0) | {0: shift}, 0

    def _at(self, tensor: Tensor, shift: float) -> Tensor:
        """The tensor's value at this shift."""
        left = self._shifts.get(tensor, 0) - shift
        if left and (tensor, shift) not in self._copies:
            scope, dtype, result = tensor.graph, dtype_of(self.retyping.elems[tensor]), tensor
            if tensor.is_constant:
                with np.errstate(over="ignore"):
                    values = (tensor.value.astype(np.float64) * 2.0**left).astype(dtype)
                result, left = build.new_constant(scope, values, f"{tensor.name}_scaled"), 0
            while left:  # Each factor must itself be a float16.
                step = max(-_LONGEST_STEP, min(left, _LONGEST_STEP))
                factor = np.array(2.0**step, dtype)
                result, left = build.emit(scope, "Rescale", "Mul", result, factor), left - step
            self._copies[tensor, shift] = result
        return self._copies.get((tensor, shift), tensor)


def _is_scaled_further(tensor: Tensor, wishes: dict[Tensor, float]) -> bool:
    """Whether all that read it make what needs a shift too, so that the way back would be idle."""
    return all(any(map(wishes.get, node.outputs)) for node in tensor.consumers)
