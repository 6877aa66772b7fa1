"""Finding the rotation that a sum is part of, at any opset. Nothing here changes a graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.rotary.lanes import Array, Lanes, Seen
from graphedit.passes.fusions.tracing import RESHAPES, operands
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_FURTHEST_RESULT = 5


class Part(NamedTuple):
    """`sign * tensor[..., start:stop:step]`, once its last `tail` axes are made one."""

    tensor: Tensor
    tail: int
    start: int
    stop: int
    step: int
    sign: int


class Rotation(NamedTuple):
    """`result` is `x`, with pairs of its first `width` channels turned by the two tables.

    A pair is two neighbours if `is_interleaved`, and else a channel of each half. The tables have
    a lane for each pair, and their other axes broadcast against those of `x`.
    """

    x: Part
    cos: Part
    sin: Part
    width: int
    is_interleaved: bool
    result: Tensor


def _part_of(seen: Seen, wanted: Array) -> Part | None:
    for sign in (1, -1):
        places = np.flatnonzero(seen.lanes == sign * wanted[0])
        if not places.size:
            continue
        start, later = int(places[0]), seen.lanes[places[0] + 1 :]
        gaps = np.flatnonzero(later == sign * wanted[1]) if len(wanted) > 1 else [0]
        step = int(gaps[0]) + 1 if len(gaps) else 1
        stop = start + (len(wanted) - 1) * step + 1
        if np.array_equal(seen.lanes[start:stop:step], sign * wanted):
            return Part(seen.tensor, seen.tail, start, stop, step, sign)
    return None


def _part(lanes: Lanes, wanted: Array, result: Tensor) -> Part | None:
    """From the tensor on the way that takes the fewest nodes."""
    options = [
        (part, (len(seen.lanes) > len(wanted)) + (seen.tail != 1) + (part.sign < 0))
        for seen in lanes.seen
        if (part := _part_of(seen, wanted)) is not None
    ]
    costs = {part: cost + (part.tensor.dtype != result.dtype) for part, cost in options}
    return min(costs, key=costs.__getitem__, default=None)


def _inputs(lanes: Lanes, sums: Array, result: Tensor) -> Iterator[Array]:
    """The lanes that `x` may have: those of a factor of every term, in an order that they had."""
    lead, numbers = tracing.sizes_of(result)[:-1], np.abs(sums)
    for leaf in {id(leaf): leaf for leaf in map(lanes.leaf_of, numbers[0, 0])}.values():
        used = np.intersect1d(numbers, leaf.lanes)
        if leaf.lead == lead and len(used) == len(sums):
            orders = [s.lanes for s in lanes.seen if np.array_equal(np.sort(s.lanes), used)]
            yield from {order.tobytes(): order for order in [used, *orders]}.values()


def _multipliers(sums: Array, lanes: Array) -> Array:
    """What multiplies each of these lanes in its position's sum. None if one is not there."""
    rows, terms, factors = np.nonzero(np.abs(sums) == lanes[:, None, None])
    if not np.array_equal(rows, np.arange(len(lanes))):
        return None
    return np.sign(sums[rows, terms, factors]) * sums[rows, terms, 1 - factors]


def _rotation(lanes: Lanes, result: Tensor) -> Rotation:
    lanes.start()
    sums = lanes.sums(result)
    width = len(sums)
    require(width % 2 == 0, "the number of channels is odd")
    reason = "its terms do not pair the channels of one tensor"
    for own, is_interleaved in product(list(_inputs(lanes, sums, result)), (False, True)):
        places = np.arange(width)
        first, second = places.reshape(-1, 2).T if is_interleaved else places.reshape(2, -1)
        partners = np.empty_like(own)
        partners[first], partners[second] = own[second], own[first]
        cos, sin = _multipliers(sums, own), _multipliers(sums, partners)
        if cos is None or sin is None:
            continue
        parts = [_part(lanes, wanted, result) for wanted in (own, cos[first], sin[second])]
        seen, same = lanes.seen[:], lanes.canonical(np.concatenate([cos, sin])).reshape(2, -1)
        lanes.seen = seen
        if not np.array_equal(same[:, first], same[:, second] * [[1], [-1]]):
            reason = "the two channels of a pair are not proved to share a cosine and a sine"
        elif (x := parts[0]) and parts[1] and parts[2]:
            found = Rotation(x, parts[1], parts[2], width, is_interleaved, result)
            return _with_the_rest(lanes, found, own)
    raise DeclinedError(reason)


def _with_the_rest(lanes: Lanes, found: Rotation, own: Array) -> Rotation:
    """Takes in the Concat with the channels that are not turned."""
    node, rank = tracing.sole_reader(found.result), len(tracing.sizes_of(found.result))
    if node and tracing.is_op(node, "Concat") and node.argument("axis") in (-1, rank - 1):
        turned, *others = operands(node)
        with suppress(DeclinedError):
            rest = [lanes.moved(other, 1).ravel() for other in others]
            x = _part(lanes, np.concatenate([own, *rest]), node.output)
            if x is not None and turned is found.result and tracing.known_sizes(node.output):
                return found._replace(x=x, result=node.output)
    return found


def _is_product(tensor: Tensor) -> bool:
    node = tracing.maker(tracing.origin(tensor), "Mul", "Neg", "Concat", *tracing.CASTS, *RESHAPES)
    return node is not None


def recognize_rotation(node: Node, lanes: Lanes) -> Rotation:
    """The rotation that this Add or Sub is part of. `DeclinedError` says why there is none."""
    require(all(map(_is_product, operands(node))), "it is no sum of two products")
    # Where each half has a sum of its own, the result is what joins them.
    results = [node.output]
    while len(results) < _FURTHEST_RESULT:
        reader = tracing.sole_reader(results[-1])
        if reader is None or not tracing.is_op(reader, "Concat", "Transpose", *RESHAPES):
            break
        results.append(reader.output)
    reasons = []
    # The two of a pair may be stacked on an axis of their own, which later joins the channels.
    for result in sorted(results, key=lambda t: (tracing.known_sizes(t) or (2,))[-1] == 2):
        try:
            return _rotation(lanes, result)
        except DeclinedError as declined:
            reasons.append(str(declined))
    raise DeclinedError(next((text for text in reasons if "share" in text), reasons[0]))
