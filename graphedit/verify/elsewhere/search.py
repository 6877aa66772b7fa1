"""Finding the first node that the runner gets wrong, or raises at, in few calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.errors import RunError
from graphedit.runtime import parts
from graphedit.runtime.footprint import Footprint, shapes_of
from graphedit.storage import arrays
from graphedit.verify.closeness import Deviation, Tolerance, default_rtol, deviation, rounds
from graphedit.verify.elsewhere.probes import Prober, Values
from graphedit.verify.elsewhere.runner import RunnerRaisedError

if TYPE_CHECKING:
    from graphedit.tensor import Tensor

# What one call may be asked for: bytes, and tensors.
_ROOM, _MOST_EXPOSED = 256 << 20, 1024
_MOST_REFUSALS = 3
# A gap that is this many times its inputs' did not merely come along with them.
_JUMP = 2.0
# In tolerances: how large a gap must be to be blamed, and to count as passed on. In this order.
_LEVELS = ((1.0, 1.0), (1.0, 0.0), (0.1, 0.0))
# A mask holds numbers past the first. Half precision turns those into some past the second.
_MASKED, _MASKED_IN_HALF = -1e8, -6e4


class Finding(NamedTuple):
    tensor: Tensor
    gap: Deviation
    # False if its node is right for the inputs that the runner gave it.
    is_at_fault: bool
    # What it is made of, and the runner did not show.
    unseen: list[Tensor]


def _candidates(prober: Prober) -> list[Tensor]:
    """What the failed outputs are computed from, in order."""
    upstream = scopes.ancestors(prober.outputs)
    made = (t for node in order.nodes(prober.pair.graph) for t in scopes.present(node._outputs))
    return [t for t in made if t in upstream and constants.held(t) is None]


def _reads(tensor: Tensor) -> list[Tensor]:
    return scopes.reads(tensor._producer) if tensor._producer else []


def _middle(tensors: Sequence[Tensor]) -> Tensor:
    """Floats come first, as some runtimes give nothing else."""
    floats = [tensor for tensor in tensors if rounds(tensor.dtype)] or tensors
    return floats[(len(floats) - 1) // 2]


class Search:
    """`share` is the gap that is allowed, relative to a tensor's magnitude.

    It exposes many tensors at once. If the runner refuses that, or the outputs are then right, as
    when the fault lies in a fusion, it bisects with models that end at one tensor.
    """

    def __init__(self, prober: Prober, got: Values, share: float) -> None:
        self.prober, self.share = prober, share
        self.tensors = _candidates(prober)
        self.askable = set(
            prober.stand_ins([t for t in self.tensors if not inference.fact(t).other])
        )
        self.gaps: dict[Tensor, Deviation] = {}
        # The runner's, as far as there is room.
        self.values: Values = {}
        self.cleared: set[Tensor] = set()
        self.is_cutting = self.vanished = False
        self.refusals = 0
        self.calls_left = 6 + 2 * len(self.tensors).bit_length()
        footprint = Footprint(prober.pair.graph, shapes_of(prober.feeds))
        self.sizes = dict(zip(self.tensors, footprint.estimates(self.tensors), strict=True))
        self.expected_outputs = prober.expected(prober.outputs)
        self._note(got, self.expected_outputs)

    def run(self) -> Finding | None:
        for least, link in _LEVELS:
            while (tensor := self._first_jump(least, link)) is not None:
                if self._look_behind(tensor, least):
                    continue
                if self._is_at_fault(tensor, least):
                    return self._finding(tensor, is_at_fault=True)
                self.cleared.add(tensor)
            self.cleared.clear()
        linked = self._linked(1.0)
        drifted = (t for t in self.tensors if t in linked and t in self.gaps)
        return next((self._finding(tensor, is_at_fault=False) for tensor in drifted), None)

    def _finding(self, tensor: Tensor, *, is_at_fault: bool) -> Finding:
        unseen = [t for t in _reads(tensor) if t in self.sizes and t not in self.gaps]
        varying = list(filter(self.prober.delta.varies, unseen))
        return Finding(tensor, self.gaps[tensor], is_at_fault, varying)

    def _linked(self, link: float) -> set[Tensor]:
        """The tensors whose gap may reach a failed output."""
        found: set[Tensor] = set()
        pending = list(self.prober.outputs)
        while pending:
            tensor = pending.pop()
            if tensor not in found and (tensor not in self.gaps or self.gaps[tensor].excess > link):
                found.add(tensor)
                pending += _reads(tensor)
        return found

    def _first_jump(self, least: float, link: float) -> Tensor | None:
        linked = self._linked(link)
        # Each tensor's gap, or that of the nearest ones before it that were measured.
        carried: dict[Tensor, float] = {}
        for tensor in self.tensors:
            before = max((carried.get(read, 0.0) for read in _reads(tensor)), default=0.0)
            carried[tensor] = own = self.gaps[tensor].excess if tensor in self.gaps else before
            if own > max(least, _JUMP * before) and tensor in linked and tensor not in self.cleared:
                return tensor
        return None

    def _suspects(self, tensor: Tensor, least: float) -> list[Tensor]:
        """What is unmeasured between it and the tensors that are known to be right."""
        unmeasured = parts.nodes_between(self.gaps.keys() - {tensor}, [tensor])
        behind = {t for node in unmeasured for t in node._outputs}
        right = scopes.ancestors(t for t, gap in self.gaps.items() if gap.excess <= least)
        among = self.askable.intersection((behind - right).union(_reads(tensor))) - self.gaps.keys()
        found = [t for t in self.tensors if t in among]
        # What follows from weights alone is large, and seldom wrong.
        return list(filter(self.prober.delta.varies, found)) or found

    def _look_behind(self, tensor: Tensor, least: float) -> bool:
        """Whether there was more to ask."""
        suspects = self._suspects(tensor, least)
        if not suspects or not self.calls_left or self.refusals >= _MOST_REFUSALS:
            return False
        self.calls_left -= 1
        if self.is_cutting:
            self._cut_at(_middle(suspects))
        else:
            self._expose(self._spread(suspects))
        return True

    def _spread(self, suspects: list[Tensor]) -> list[Tensor]:
        """As many as one call has room for, at even distances."""
        room = sum(map(self.sizes.__getitem__, suspects)) / _ROOM
        step = math.ceil(max(room, len(suspects) / _MOST_EXPOSED))
        while step < len(suspects):
            chosen = suspects[step // 2 :: step]
            if sum(map(self.sizes.__getitem__, chosen)) <= _ROOM:
                return chosen
            step += 1
        return [_middle(suspects)]

    def _expose(self, tensors: list[Tensor]) -> None:
        expected = self.prober.expected(tensors) | self.expected_outputs
        try:
            got = self.prober.exposing(expected)
        except RunError:
            self.is_cutting = True
            return
        if any(
            self._gap(got[t], expected[t]).excess * _JUMP >= self.gaps[t].excess
            for t in self.prober.outputs
        ):
            self._note(got, expected)
        else:
            self.is_cutting = self.vanished = True

    def _cut_at(self, tensor: Tensor) -> None:
        expected = self.prober.expected([tensor])
        try:
            self._note(self.prober.ending_at(expected), expected)
            self.refusals = 0
        except RunError:
            self.askable.remove(tensor)
            self.refusals += 1

    def _note(self, got: Values, expected: Values) -> None:
        self.gaps |= {tensor: self._gap(value, expected[tensor]) for tensor, value in got.items()}
        self.values |= got
        held = sum(self.sizes.get(tensor, 0) for tensor in self.values)
        for tensor in [tensor for tensor in self.values if tensor not in got]:
            if held > 2 * _ROOM:
                held -= self.sizes.get(tensor, 0)
                del self.values[tensor]

    def _gap(self, actual: Any, expected: Any) -> Deviation:
        if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray):
            return deviation(actual, expected, Tolerance())
        if actual.size == 1 and not expected.ndim:  # Not every runtime has scalars.
            actual = actual.reshape(())
        if not arrays.is_float(expected.dtype) or actual.shape != expected.shape:
            return deviation(actual, expected, Tolerance())
        with np.errstate(all="ignore"):
            masked = (expected < np.float32(_MASKED)) & (actual < np.float32(_MASKED_IN_HALF))
        actual = np.where(masked, expected, actual) if masked.any() else actual
        unit = default_rtol(expected.dtype)
        # A float16 tensor cannot be as close as a float32 output, unless all must be exact.
        allowed = max(self.share, unit) if self.share else 0.0
        return deviation(actual, expected, Tolerance(slack=allowed / unit))

    def _is_at_fault(self, tensor: Tensor, least: float) -> bool:
        """Whether its node is wrong even for the runner's own values of its inputs."""
        reads = [t for t in _reads(tensor) if t in self.gaps]
        if not any(self.gaps[t].excess for t in reads) or not self.values.keys() >= {
            tensor,
            *reads,
        }:
            return True
        given = self.prober.fed() | {read: self.values[read] for read in reads}
        with suppress(RunError):
            (right,) = parts.computed_from(given, [tensor])
            return self._gap(self.values[tensor], right).excess > least
        return True


def first_refused(prober: Prober) -> Tensor | None:
    """Where the shortest model ends that the runner raises on. None if it runs no node."""
    suspects = [t for t in _candidates(prober) if not inference.fact(t).other]
    askable = prober.stand_ins(suspects)
    suspects = [tensor for tensor in suspects if tensor in askable]
    first = next(filter(prober.delta.varies, suspects), None)

    def runs(tensor: Tensor) -> bool:
        try:
            prober.ending_at(prober.expected([tensor]))
        except RunnerRaisedError:
            return False
        return True

    if first is None or first in prober.outputs or not runs(first):
        return None
    suspects.remove(first)
    found = None
    for _ in range(4 + 2 * len(suspects).bit_length()):
        if not suspects:
            return found
        tensor = _middle(list(filter(prober.delta.varies, suspects)) or suspects)
        behind = scopes.ancestors([tensor])
        if runs(tensor):
            suspects = [t for t in suspects if t not in behind]
        else:
            found, suspects = tensor, [t for t in suspects if t in behind and t is not tensor]
    return found
