"""Running small batches apart and together, to see whether samples affect each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.errors import EditError, RunError
from graphedit.runtime.run import first_that_runs
from graphedit.runtime.sampling import Feeds, Sampler
from graphedit.runtime.session import Session, session
from graphedit.verify.closeness import Tolerance, deviation

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.storage.arrays import Array
    from graphedit.tensor import Tensor
    from graphedit.verify.pairing import ManyFeeds

Values = dict[str, Any]
# Made-up batches are louder and fainter than the first, so each maximum is another's.
_GAINS = (4, 0.25)
_MOST_BATCHES = 8


class Finding(IntEnum):
    """What a tensor held in the joint run. Of several findings, the greatest counts."""

    # The batches gave the same there, which tells nothing.
    ALIKE = 0
    # For each batch, what that gives alone.
    APART = 1
    # Its sizes follow the values, and the batches' results cannot be found in it.
    RAGGED = 2
    MIXED = 3


class _Batch(NamedTuple):
    feeds: Values
    outputs: Values


class BatchRuns:
    """Batches of `size` samples that the reference takes. None is any size that it does.

    `batched` names the inputs whose first axis is the batch. Raises `RunError` if there are none.
    """

    def __init__(
        self, reference: Graph, batched: list[str], size: int | None, feeds: ManyFeeds
    ) -> None:
        self.reference, self.batched, self.size = reference, batched, size
        many = [feeds or {}] if feeds is None or isinstance(feeds, Mapping) else feeds
        if not isinstance(many, Sequence) or not all(isinstance(f, Mapping) for f in many):
            raise RunError(f"feeds is a dict of arrays, or a list of those, not {feeds!r:.80}.")
        with session(reference) as runner:
            given = [
                [self._completed(runner, part) for part in self._parts(each)]
                for each in many or [{}]
            ]
            everything = list(chain.from_iterable(given))
            self.groups = [self._filled_up(runner, own, everything) for own in given]

    def _parts(self, feeds: Feeds) -> list[Feeds]:
        """Feeds may have any number of samples. They are dealt into batches."""
        given = Sampler.of(self.reference, feeds, None).given
        rows = {n: np.asarray(given[n]) for n in self.batched if n in given and np.ndim(given[n])}
        counts = {len(array) for array in rows.values()}
        if self.size is None or len(counts) != 1:
            return [feeds]
        count, size = counts.pop(), self.size
        places = (np.arange(at, at + size) % count for at in range(0, count, size)[:_MOST_BATCHES])
        return [{**feeds, **{n: a[at] for n, a in rows.items()}} for at in places] or [feeds]

    def _completed(self, runner: Session, feeds: Feeds) -> _Batch:
        symbol = (self.reference.tensor(self.batched[0]).shape or (None,))[0]
        dims = {symbol: self.size} if self.size and isinstance(symbol, str) else None
        return _Batch(*first_that_runs(Sampler.of(self.reference, feeds, dims), runner))

    def _filled_up(self, runner: Session, own: list[_Batch], others: list[_Batch]) -> list[_Batch]:
        """With batches of the same shapes: the user's own, and then made-up ones."""
        group, first = list(own), own[0].feeds
        lent = (
            {name: other.feeds[name] for name in self.batched}
            for other in others
            if all(other is not batch for batch in own)
        )
        for rows in chain(lent, self._made_up(first)):
            if len(group) > len(_GAINS):
                break
            if all(rows[name].shape == first[name].shape for name in rows):
                with suppress(RunError):
                    group.append(_Batch(first | rows, runner.run(first | rows)))
        return group if len(group) > 1 else group * 2

    def _made_up(self, first: Values) -> Iterator[Values]:
        """The most telling come first. The later ones are for a model that refuses those."""
        shared = {name: value for name, value in first.items() if name not in self.batched}
        sampler = Sampler.of(self.reference, shared, {n: first[n].shape for n in self.batched})
        plan = next(iter(sampler.plans()))
        drawn = [sampler.feeds(replace(plan, seed=seed + 1)) for seed in range(len(_GAINS))]
        for feeds, gain in zip(drawn, _GAINS, strict=True):
            yield {name: _unlike(feeds[name], first[name], gain) for name in self.batched}
        yield from ({name: feeds[name] for name in self.batched} for feeds in drawn)
        for shift in 1, 2:
            yield {name: np.roll(first[name], shift, -1) for name in self.batched}

    def findings(self, graph: Graph, tensors: Sequence[Tensor]) -> dict[Tensor, Finding]:
        """`graph` is the reference with a free batch. Outputs are held against the reference's."""
        names = list(dict.fromkeys(tensor.name for tensor in (*tensors, *graph.outputs)))
        inner = [name for name in names if name not in self.groups[0][0].outputs]
        found = dict.fromkeys(tensors, Finding.ALIKE)
        try:
            with session(graph, inner) as runner:
                for group in self.groups:
                    alone = [
                        b.outputs | (runner.run(b.feeds, inner) if inner else {}) for b in group
                    ]
                    rows = {n: np.concatenate([b.feeds[n] for b in group]) for n in self.batched}
                    joint = runner.run(group[0].feeds | rows, names)
                    for tensor, known in found.items():
                        parts = [results[tensor.name] for results in alone]
                        found[tensor] = max(known, _compared(joint[tensor.name], parts))
        except RunError as error:
            message = f"The batch cannot be changed. {error} Edit that node first."
            raise EditError(message) from error
        return found


def takes_several_samples(graph: Graph, name: str, feeds: ManyFeeds) -> bool:
    """Whether the model runs with more than one sample in the input of this name."""
    for given in None, *([feeds] if isinstance(feeds, Mapping) else feeds or ()):
        with suppress(RunError), session(graph) as runner:
            if len(first_that_runs(Sampler.of(graph, given, None), runner)[0][name]) > 1:
                return True
    return False


def _unlike(drawn: Array, first: Array, gain: float) -> Array:
    """Samples that are equal, as masks of ones are, could be swapped unseen."""
    if drawn.dtype.kind == "f":
        return np.asarray(drawn * gain, drawn.dtype)
    if drawn.dtype.kind not in "biu" or not np.array_equal(drawn, first):
        return drawn
    changed, length = drawn.copy(), drawn.shape[-1]
    tail = changed[..., length // 2 if gain > 1 else max(length - 1, 0) :]
    tail[...] = tail == 0
    return changed


def _is_close(actual: Any, expected: Any) -> bool:
    return not deviation(actual, expected, Tolerance()).problem


def _compared(whole: Any, parts: list[Any]) -> Finding:
    are_alike = all(_is_close(part, parts[0]) for part in parts[1:])
    if are_alike and _is_close(whole, parts[0]):
        return Finding.ALIKE
    if isinstance(whole, list) and all(isinstance(part, list) for part in parts):
        if all(len(part) == len(whole) for part in parts):
            return max(_compared(item, own) for item, *own in zip(whole, *parts, strict=True))
        joinings: Iterator[Any] = iter([list(chain.from_iterable(parts))])
    elif all(isinstance(each, np.ndarray) for each in (whole, *parts)):
        joinings = _joinings(whole.shape, parts)
    else:
        return Finding.MIXED
    if any(_is_close(whole, joined) for joined in joinings):
        return Finding.ALIKE if are_alike else Finding.APART
    sizes = {len(part) if isinstance(part, list) else part.shape for part in parts}
    return Finding.MIXED if len(sizes) == 1 else Finding.RAGGED


def _joinings(shape: tuple[int, ...], parts: list[Array]) -> Iterator[Array]:
    """The ways to make one array of this shape. The batch may be merged with an axis before it."""
    for axis, length in enumerate(shape):
        before, after = shape[:axis], shape[axis + 1 :]
        if any(p.ndim != len(shape) or p.shape != (*before, p.shape[axis], *after) for p in parts):
            continue
        lengths = [part.shape[axis] for part in parts]
        for outer in range(1, max(min(lengths), 1) + 1) if sum(lengths) == length else ():
            if not any(own % outer for own in lengths):
                pieces = [p.reshape(*before, outer, p.shape[axis] // outer, *after) for p in parts]
                yield np.concatenate(pieces, axis + 1).reshape(shape)
