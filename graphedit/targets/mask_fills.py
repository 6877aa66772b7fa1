"""Tracing a Softmax's input back to its scores, and to the constants that its masks fill in."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import constants
from graphedit.ops import Trait
from graphedit.passes.cleanup import known
from graphedit.passes.fusions import tracing
from graphedit.targets.lowerings.elementwise.intervals import interval_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# A constant this far below 0 is there to hide scores.
LEAST_FILL = 1e3
# And one this far is the lowest float, or a share of it.
HUGE = 1e20
_FURTHEST = 64
_MIXING = {"Where": [1, 2], "ScatterND": [0, 2], "ScatterElements": [0, 2], "Trilu": [0]}


class Fills(NamedTuple):
    """What an element of a tensor may be the sum of."""

    # How far below 0 the finite constants reach.
    depth: float = 0
    # The infinities' factors: their sum, and the least.
    infinities: float = 0
    least_factor: float = math.inf
    # The terms that have no bounds, and whether the caller feeds one.
    scores: int = 0
    is_fed: bool = False
    # Whether it may hold infinities or huge values that are not from a traced constant.
    is_foreign: bool = False

    @property
    def hides(self) -> bool:
        return self.infinities > 0 or self.depth >= LEAST_FILL

    @property
    def is_traced(self) -> bool:
        """What is fed is taken for the scores, unless it can be a mask."""
        return not self.is_foreign and not (self.is_fed and (self.scores > 1 or not self.hides))


def _combined(parts: list[Fills], total: Any) -> Fills:
    depth, infinities, factor, scores, is_fed, is_foreign = zip(*parts, strict=True)
    return Fills(
        total(depth), total(infinities), min(factor), total(scores), any(is_fed), any(is_foreign)
    )


def fill_values(tensor: Tensor) -> Any:
    """Those of a constant or of a ConstantOfShape, else None."""
    if tensor.is_constant:
        return tensor.value
    node = tracing.maker(tensor, "ConstantOfShape")
    return None if node is None else np.asarray(node.attrs.get("value", np.float32(0)))


def _of_values(values: Any) -> Fills:
    values = values if values.dtype.kind == "f" else values.astype(np.float32)
    finite, hidden = values[np.isfinite(values)], values == -np.inf
    is_foreign = finite.size + hidden.sum() < values.size or float(finite.max(initial=0)) >= HUGE
    fills = Fills(-float(finite.min(initial=0)), is_foreign=is_foreign)
    return fills._replace(infinities=1, least_factor=1) if hidden.any() else fills


def _passes_values_on(node: Node) -> bool:
    entry = constants.entry_of(node)
    return node.op_type == "Concat" or entry.has(Trait.ELEMENTWISE) or entry.has(Trait.MOVES_DATA)


def _is_fed(tensor: Tensor) -> bool:
    """Whether floats from outside reach it, with no layer between."""
    pending, seen = [tensor], {tensor}
    while pending:
        node = pending.pop().producer
        if node is None or node.subgraphs or node.function is not None:
            return True
        if _passes_values_on(node):
            given = {t for t in tracing.operands(node) if tracing.is_float(t) and not t.is_constant}
            pending += given - seen
            seen |= given
    return False


def _of_leaf(tensor: Tensor) -> Fills:
    values = interval_of(tensor)
    is_foreign = not values.is_tame or values.peak >= HUGE or tensor.dtype is None
    if math.isfinite(values.magnitude):
        return Fills(min(max(-values.low, 0), values.peak), is_foreign=is_foreign)
    return Fills(values.peak, scores=1, is_fed=_is_fed(tensor), is_foreign=is_foreign)


class Tracer:
    def __init__(self) -> None:
        self._fills: dict[Tensor, Fills] = {}
        # By tensor, the inputs of its producer that were followed.
        self.followed: dict[Tensor, list[int]] = {}

    def fills(self, tensor: Tensor, depth: int = 0) -> Fills:
        if tensor not in self._fills:
            values, node = fill_values(tensor), tensor.producer
            found = None if values is None else _of_values(values)
            if found is None and node and depth < _FURTHEST and tracing.is_op(node, node.op_type):
                found = self._made_by(node, tensor, depth + 1)
            self._fills[tensor] = found or _of_leaf(tensor)
        return self._fills[tensor]

    def _made_by(self, node: Node, tensor: Tensor, depth: int) -> Fills | None:
        def follow(slots: list[int], total: Any = max) -> Fills:
            self.followed[tensor] = slots
            return _combined([self.fills(node.inputs[slot], depth) for slot in slots], total)

        op_type, every = node.op_type, list(range(len(node.inputs)))
        if op_type in ("Add", "Sum", "Concat"):
            return follow(every, max if op_type == "Concat" else sum)
        if op_type in _MIXING and node.attrs.get("reduction", "none") == "none":
            return follow(_MIXING[op_type])
        if op_type in tracing.CASTS or constants.entry_of(node).has(Trait.MOVES_DATA):
            return follow([0]) if tracing.is_float(node.inputs[0]) else None
        if op_type not in ("Mul", "Div"):
            return None
        for slot in every if op_type == "Mul" else [0]:
            other = node.inputs[1 - slot]
            if (number := known.uniform(other)) and 0 < number < math.inf:
                own, factor = follow([slot]), number if op_type == "Mul" else 1 / number
                return own._replace(
                    depth=own.depth * factor,
                    infinities=own.infinities * factor,
                    least_factor=own.least_factor * factor,
                )
            own = self.fills(node.inputs[slot], depth)
            # As in `(1 - mask) * lowest`. What is multiplied by such a number is 0 or 1.
            if op_type == "Mul" and own.hides and not own.infinities and not own.scores:
                return follow([slot]) if interval_of(other).is_tame else None
        return None

    def sources(self, tensor: Tensor) -> list[tuple[Node, int]]:
        """The inputs that were followed from it."""
        node: Any = tensor.producer
        return [(node, slot) for slot in self.followed.get(tensor, ())]

    def carriers(self, tensor: Tensor) -> list[Tensor]:
        """It and the tensors before it, as far as they carry infinities or huge values."""
        found: dict[Tensor, None] = {}
        pending = [tensor]
        while pending:
            each = pending.pop()
            fills = self.fills(each)
            if each not in found and (fills.infinities or fills.depth >= HUGE):
                found[each] = None
                pending += [node.inputs[slot] for node, slot in self.sources(each)]
        return list(found)
