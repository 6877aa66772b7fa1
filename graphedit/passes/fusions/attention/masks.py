"""Making the one mask of an Attention node from the masks and biases of a spelt-out attention."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.attention.ranges import just_above_lowest, range_of
from graphedit.passes.fusions.attention.scores import Effect, Mask
from graphedit.passes.fusions.shaping import padded
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Tensor
    from graphedit.passes.fusions.shaping import Shaper
    from graphedit.passes.fusions.tracing import Sizes

# A score that is set to this, or less, loses to any that float32 can tell from its neighbours.
_HIDING = -1e9
# And adding a score to this, or less, leaves it as it is.
_ABSORBING = -1e30


def _plainest(mask: Mask) -> Mask:
    """Without the nodes that each layer repeats, so that layers can share the result."""
    tensor = tracing.origin(mask.tensor)
    if mask.effect is Effect.ADDS and (choice := tracing.maker(tensor, "Where")) is not None:
        flags, *sides = tracing.operands(choice)
        values = [(value or 0) * mask.value for value in map(tracing.number, sides)]
        if None not in map(tracing.number, sides) and sorted(values) == [-math.inf, 0]:
            effect = Effect.HIDES if values[0] else Effect.SHOWS
            return _plainest(Mask(effect, flags, -math.inf, mask.lead))
    if (negation := tracing.maker(tensor, "Not")) is not None:
        effect = Effect.HIDES if mask.effect is Effect.SHOWS else Effect.SHOWS
        return _plainest(mask._replace(effect=effect, tensor=tracing.operands(negation)[0]))
    return mask._replace(tensor=tensor)


def _is_idle(mask: Mask) -> bool:
    if mask.effect is Effect.ADDS:
        return tracing.number(mask.tensor) == 0
    if mask.effect is Effect.FLOORS:
        return mask.value == -math.inf
    return tracing.number(mask.tensor) == (mask.effect is Effect.SHOWS)


class Masking:
    """For scores of these `sizes`, `[batch, heads, queries, keys]`, and this `dtype`."""

    def __init__(self, masks: tuple[Mask, ...], sizes: Sizes, dtype: Any, shaper: Shaper) -> None:
        self.masks = tuple(mask for mask in map(_plainest, masks) if not _is_idle(mask))
        self.sizes, self.dtype, self.shaper, self.op = sizes, dtype, shaper, shaper.op
        self.lowest = float(np.finfo(dtype).min)
        for effect, tensor, value, _ in self.masks:
            limit = _ABSORBING if effect is Effect.FLOORS else max(_HIDING, self.lowest)
            require(
                effect is Effect.ADDS or value <= limit,
                f"{tensor.name!r} sets scores to {value:g}, which others can fall below. "
                "Attention can only add a mask",
            )

    def _regrouped(self, mask: Mask) -> Any:
        return self.shaper.regroup(mask.tensor, mask.lead, (self.sizes[0], self.sizes[1]), 2)

    def _shown(self, masks: list[Mask]) -> Any:
        flags = [(self._regrouped(mask), mask.effect is Effect.HIDES) for mask in masks]
        return reduce(self.op.And, [self.op.Not(t) if hides else t for t, hides in flags])

    def _number(self, value: float) -> Any:
        exact = value if value == -math.inf else max(value, just_above_lowest(self.dtype))
        return np.array(exact, self.dtype)

    def _added(self) -> Any:
        total = None
        for mask in self.masks:
            so_far = self._number(0) if total is None else total
            if mask.effect is Effect.ADDS:
                term = self.shaper.cast(self._regrouped(mask), self.dtype)
                term = term if mask.value == 1 else term * mask.value
                total = term if total is None else total + term
            elif mask.effect is Effect.FLOORS:
                total = total and self.op.Max(total, self._number(mask.value))
            else:
                sides = so_far, self._number(mask.value)
                order = 1 if mask.effect is Effect.SHOWS else -1
                total = self.op.Where(self._regrouped(mask), *sides[::order])
        return total and self._above_lowest(total)

    def _above_lowest(self, mask: Tensor) -> Any:
        """onnxruntime gives 0, not a mean, for a row with nothing above the lowest number."""
        if range_of(mask).low > self.lowest:
            return mask
        if mask.is_constant and (np.atleast_1d(mask.value).max(-1) != self.lowest).all():
            return mask
        is_lowest = self.op.Equal(mask, np.array(self.lowest, self.dtype))
        return self.op.Where(is_lowest, self._number(self.lowest), mask)

    def _combined(self) -> Any:
        is_boolean = all(mask.value == -math.inf for mask in self.masks)
        mask = self._shown(list(self.masks)) if is_boolean else self._added()
        # onnxruntime broadcasts a mask over the batch and the heads alone.
        mask = self.shaper.expand(mask, self.sizes[2:])
        own = tracing.sizes_of(mask)
        return mask if len(own) == 2 else self.shaper.reshape(mask, padded(own, 4))

    def mask(self) -> Tensor | None:
        if all(mask.effect is Effect.FLOORS for mask in self.masks):
            return None
        return self.shaper.once((self.masks, self.sizes, self.dtype), self._combined)

    def query(self, query: Tensor) -> Any:
        """With zeros in rows whose scores were all set to one number, as adding would not do."""
        fills = [
            mask
            for mask in self.masks
            if mask.effect in (Effect.SHOWS, Effect.HIDES) and mask.value > _ABSORBING
        ]
        if not fills or (len(fills) == 1 and _shows_every_row(fills[0])):
            return query

        def live_rows() -> Any:
            shown = self._shown(fills)
            shown = self.shaper.reshape(shown, padded(tracing.sizes_of(shown), 4))
            return self.op.ReduceMax(self.op.Cast(shown, to=self.dtype), axes=[-1])

        return query * self.shaper.once(("rows", *fills, self.sizes, self.dtype), live_rows)


def _shows_every_row(mask: Mask) -> bool:
    if not mask.tensor.is_constant:
        return False
    return bool((np.atleast_1d(mask.tensor.value) == (mask.effect is Effect.SHOWS)).any(-1).all())
