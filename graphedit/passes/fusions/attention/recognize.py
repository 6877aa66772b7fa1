"""Finding the attention around a Softmax, at any opset. Nothing here changes a graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.passes.fusions import tracing, views
from graphedit.passes.fusions.attention.scores import Mask, scores_before, weights_after
from graphedit.passes.fusions.tracing import Sizes, operands, sizes_of
from graphedit.passes.fusions.views import Digit, Layout, Place, View
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import Size, exact_quotient, product_of

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.ops.axes import Labels

# The roles of digits. The batch and the heads are the outer and the inner part of one index.
_LEAD, _POSITION, _CHANNEL = range(3)


class Cache(NamedTuple):
    """`present` is `past` and `new`, joined along the positions."""

    past: Tensor
    new: Tensor
    present: Tensor


class Attention(NamedTuple):
    """`result = softmax(masks(cap(query @ key.T * scale))) @ value`.

    Each view is `[batch, heads, positions, channels]`. An operand's batch or heads may be 1 where
    the result's are not, and the key and the value may have one head for each group of the query's.
    """

    query: View
    key: View
    value: View
    result: View
    scale: float
    # `cap(x)` is `softcap * tanh(x / softcap)`, or `x` if this is 0.
    softcap: float
    masks: tuple[Mask, ...]
    # Whether a row that is masked throughout gives 0, and not NaN.
    is_guarded: bool
    # Forms of the Softmax's result that something else uses too.
    exposed: tuple[Tensor, ...]
    # The bytes of the widest float in the products and the masks, and of the Softmax's.
    width: int
    softmax_width: int

    @property
    def caches(self) -> tuple[Cache, Cache] | None:
        """Of the key and of the value, if each is a past followed by the query's positions."""
        key, value = (_cache(view, self.query.sizes[2]) for view in (self.key, self.value))
        is_pair = key and value and key.present is not value.present
        return (key, value) if key and value and is_pair else None


def _cache(view: View, length: Size) -> Cache | None:
    node = None if view.cost else tracing.maker(view.tensor, "Concat")
    if node is None or len(node.inputs) != 2 or node.argument("axis") not in (2, -2):
        return None
    past, new = operands(node)
    own = inference.proved(new).dims
    return Cache(past, new, view.tensor) if own and own[2] == length else None


class _Factor(NamedTuple):
    """An operand or the result of a product, with a label for each axis."""

    tensor: Tensor
    labels: Labels

    def size(self, label: int) -> Size:
        return sizes_of(self.tensor)[self.labels.index(label)] if label in self.labels else 1

    def layout(self, lead: dict[int, Digit], position: int, channel: int) -> Layout:
        roles = {position: _POSITION, channel: _CHANNEL}
        digits = []
        for label, size in zip(self.labels, sizes_of(self.tensor), strict=True):
            digit = Digit(roles[label], size) if label in roles else lead[label]
            require(
                size in (1, digit.size),
                f"{self.tensor.name!r} is not proved to have the scores' batch and heads",
            )
            digits.append(digit._replace(size=size))
        return views.layout_of(digits)


def _factors(product: Node) -> list[_Factor]:
    """Its two operands and its result."""
    tensors = [*operands(product), product.output]
    labels: Sequence[Labels | None] = ()
    if product.op_type == "MatMul":
        row, inner, column = 0, 1, 2
        ends = (row, inner), (inner, column), (row, column)
        ranks = [len(sizes_of(tensor)) for tensor in tensors]
        labels = [(*range(2 - rank, 0), *end) for rank, end in zip(ranks, ends, strict=True)]
    elif (axes := inference.axes(product)) is not None:
        labels = [*axes.inputs, *axes.outputs]
    found = [_Factor(t, own) for t, own in zip(tensors, labels, strict=False) if own]
    require(
        len(found) == 3 and all(len(set(own)) == len(sizes_of(t)) > 1 for t, own in found),
        f"{scopes.label(product)} is no product of two matrices",
    )
    return found


def _lead(factor: _Factor) -> dict[int, Digit]:
    digits = views.digits_of(_LEAD, sizes_of(factor.tensor)[:-2])
    return dict(zip(factor.labels, digits, strict=False))


def _only_other(factor: _Factor, known: Labels, product: Node) -> int:
    others = set(factor.labels) - set(known)
    require(len(others) == 1, f"{scopes.label(product)} is no product of two matrices")
    return others.pop()


def _query_and_key(product: Node) -> tuple[Place, Place]:
    query, key, scores = _factors(product)
    row, column = scores.labels[-2:]
    if row in key.labels:
        query, key = key, query
    channel = _only_other(query, (*scores.labels[:-2], row), product)
    require(
        _only_other(key, (*scores.labels[:-2], column), product) == channel
        and (product.op_type == "MatMul" or query.size(channel) == key.size(channel)),
        f"{scopes.label(product)} does not sum over the channels of queries and keys",
    )
    lead = _lead(scores)
    return (
        Place(query.tensor, query.layout(lead, row, channel)),
        Place(key.tensor, key.layout(lead, column, channel)),
    )


def _value_and_result(product: Node, tensor: Tensor) -> tuple[Place, Place]:
    weights, value, result = _factors(product)
    if value.tensor is tensor:
        weights, value = value, weights
    row, column = weights.labels[-2:]
    channel = _only_other(value, weights.labels, product)
    require(
        set(result.labels) == {*weights.labels[:-1], channel}
        and row not in value.labels
        and (product.op_type == "MatMul" or value.size(column) == weights.size(column))
        and column in value.labels,
        f"{scopes.label(product)} does not sum weighted values",
    )
    lead = _lead(weights)
    return (
        Place(value.tensor, value.layout(lead, column, channel)),
        Place(result.tensor, result.layout(lead, row, channel)),
    )


def _size(place: Place, role: int) -> Size:
    return product_of(digit.size for axis in place.layout for digit in axis if digit.role == role)


def _heads(leads: list[Sizes], query: Place, key: Place) -> Size:
    """How many of the scores' matrices are the heads of one sample."""
    lead = min(leads, key=lambda sizes: (len(sizes) != 2, -len(sizes)))
    if len(lead) > 1:
        strides = [digit.stride for axis in key.layout for digit in axis if digit.role == _LEAD]
        is_grouped = len(lead) > 2 and 1 not in strides
        return product_of(lead[-2:]) if is_grouped else lead[-1]
    # Heads that are folded into the batch had an axis of their own, or one with the channels.
    for place in views.trail(query.tensor, query.layout):
        digits = [digit for axis in place.layout for digit in axis if digit.role == _LEAD]
        is_apart = len(place.layout) == 4 or (len(digits) > 1)
        if is_apart and digits and not (len(digits) == 1 and digits[0] in place.layout[0]):
            return next((digit.size for digit in digits if digit.stride == 1), 1)
    return 1


def _views(
    start: Place, batch: Size, heads: Size, *, downstream: bool = False
) -> Iterator[tuple[View, float]]:
    """The tensors that can stand for it, with their factors. Later ones save more nodes."""
    rest = [Digit(role, _size(start, role)) for role in (_POSITION, _CHANNEL)]
    for place in views.trail(start.tensor, start.layout, downstream=downstream):
        for own_batch in dict.fromkeys([batch, 1]):
            own_heads = exact_quotient(_size(place, _LEAD), own_batch)
            group = None if own_heads is None else exact_quotient(heads, own_heads)
            if own_heads is None or group is None:
                continue
            lead = [Digit(_LEAD, own_batch, heads), Digit(_LEAD, own_heads, group)]
            if (view := views.view_of(place, lead + rest)) is not None:
                yield view, place.factor
                break


def _cheapest(options: Iterator[tuple[View, float]], batch: Size) -> dict[Size, tuple[View, float]]:
    """For each number of heads, the view that takes the fewest nodes."""
    best: dict[Size, tuple[View, float]] = {}
    costs: dict[Size, int] = {}
    for view, factor in options:
        heads, cost = view.sizes[1], view.cost + (view.sizes[0] != batch)
        if factor > 0 and cost <= costs.get(heads, cost):
            best[heads], costs[heads] = (view, factor), cost
    return best


def recognize_attention(softmax: Node) -> Attention:
    """The attention that this Softmax is part of. `DeclinedError` says why there is none."""
    scores, weights = scores_before(softmax), weights_after(softmax)
    query, key = _query_and_key(scores.product)
    value, result = _value_and_result(weights.product, weights.tensor)
    total, seen = _size(key, _POSITION), sizes_of(weights.tensor)
    require(
        total in (seen[-1], _size(value, _POSITION)),
        "a mask may be longer than the keys, for all that is proved",
    )
    leads = [sizes_of(scores.product.output)[:-2], *(m.lead for m in scores.masks), seen[:-2]]
    heads = _heads(leads, query, key)
    batch = product_of(leads[0]) // heads
    queries, keys = (_cheapest(_views(place, batch, heads), batch) for place in (query, key))
    values = _cheapest((found for found in _views(value, batch, heads) if found[1] == 1), batch)
    results = _cheapest(_views(result, batch, heads, downstream=True), batch)

    # The fewest heads that the key and the value agree on. A single one can be repeated.
    pairs = [(n, n) for n in reversed(keys) if n in values]
    pairs += [(k, v) for k in keys for v in values if 1 in (k, v)]
    own = queries.get(heads) or queries.get(1)
    if not pairs or own is None or heads not in results:
        raise DeclinedError("its operands do not have a batch and heads that Attention can take")
    key_heads, value_heads = min(pairs, key=lambda pair: (pair[0] != pair[1], heads in pair))
    key_view, key_factor = keys[key_heads]
    scale = scores.scale * own[1] * key_factor
    require(0 < scale < math.inf, "its scale is not positive")
    return Attention(
        own[0],
        key_view,
        values[value_heads][0],
        results[heads][0],
        scale,
        scores.softcap,
        scores.masks,
        weights.is_guarded,
        weights.exposed,
        max(scores.width, tracing.width(query.tensor), tracing.width(value.tensor)),
        tracing.width(softmax.output),
    )
