"""Attention, with or without its projections and a cache of past keys and values."""

from __future__ import annotations

from functools import partial
from typing import Any

from graphedit.ops.call import Call, Dims, product, same_shape
from graphedit.ops.contrib.common import elem_of, expect_shape, register
from graphedit.ops.registry import Kind, Operator
from graphedit.symbolic import Size


def projected_widths(call: Call) -> tuple[Size, Size]:
    """The widths of the keys and the values, where one matrix projects them with the queries."""
    if stated := call.attrs.get("qkv_hidden_sizes"):
        return stated[1], stated[2]
    width = call.shape(1)[1] // 3
    return width, width


def _total_length(call: Call, past: int, new: Size, *, is_shared: bool) -> Size | None:
    """How many keys there are with the cached ones. A shared buffer has room for more."""
    if not call.has(past):
        return new
    return None if is_shared or call.fact(past).dims is None else call.shape(past)[-2] + new


def _projecting_shapes(call: Call, mask: int, past: int) -> list[Any]:
    """The result, and one cache that stacks the keys on the values."""
    batch, length, depth = call.shape()
    heads, (keys, values) = call.attrs["num_heads"], projected_widths(call)
    if call.fact(1).dims is not None:
        call.require_equal(depth, call.shape(1)[0])
    if call.fact(past).dims is not None:
        batch = call.require_equal(batch, call.shape(past)[1])
    is_shared = bool(call.attrs.get("past_present_share_buffer"))
    total = _total_length(call, past, length, is_shared=is_shared)
    if total is not None:
        expect_shape(call, mask, (batch, total))
    size = keys // heads if keys == values else None
    return [(batch, length, values), (2, batch, heads, total, size)]


def _projecting(mask: int, past: int, **more: Any) -> Operator:
    shape = partial(_projecting_shapes, mask=mask, past=past)

    def macs(call: Call) -> Size:
        (batch, length, _), (*_, total, _) = shape(call)
        attending = product([total, sum(projected_widths(call))])
        return product([batch, length, product(call.shape(1)) + attending])

    return Operator(Kind.LINEAR, shape=shape, macs=macs, **more)


def _as_heads(call: Call, index: int) -> Dims:
    """The keys (1) or the values (2) of MultiHeadAttention, as `[batch, heads, length, size]`."""
    heads = call.attrs["num_heads"]
    # Values may be packed with the keys, and both with the queries.
    source = max(i for i in call.present() if i <= index)
    if call.rank(source) == 4:
        return call.shape(source)
    if call.rank(source) == 5:
        batch, length, _, _, size = call.shape(source)
        return batch, heads, length, size
    batch, length, width = call.shape(source)
    return batch, heads, length, width // (heads if source else 3 * heads)


def _multi_head_shapes(call: Call, mask: int, past: int) -> list[Any]:
    """The result, the cached keys, the cached values, and the scores."""
    batch, length, *_ = call.shape()
    (key_batch, heads, new, key_size), values = _as_heads(call, 1), _as_heads(call, 2)
    call.expect_equal(key_batch, batch)
    call.expect_equal(values[2], new)
    if call.fact(past).dims is not None:
        call.expect_equal(call.shape(past)[0], batch)
    # Only a shared buffer needs the input after the cache, which tells how full it is.
    is_shared = call.has(past + 2) or bool(call.attrs.get("past_present_share_buffer"))
    total = _total_length(call, past, new, is_shared=is_shared)
    if total is not None:
        expect_shape(call, mask, (batch, total))
    return [
        (batch, length, heads * values[3]),
        (batch, heads, total, key_size),
        (batch, heads, total, values[3]),
        (batch, heads, length, total),
    ]


def _multi_head(mask: int, past: int) -> Operator:
    """`mask` and `past` are the positions of the mask and the cached keys."""
    shape = partial(_multi_head_shapes, mask=mask, past=past)

    def macs(call: Call) -> Size:
        _, keys, values, scores = shape(call)
        return product([*scores, keys[3] + values[3]])

    # The scores have whichever type the model declares for them.
    return Operator(Kind.LINEAR, shape=shape, elems=lambda call: [call.fact().elem] * 3, macs=macs)


def _grouped_shapes(call: Call) -> list[Any]:
    """The cache grows or not by the value of an input, so its length is unknown."""
    batch, length, width = call.shape()
    heads, groups = call.attrs["num_heads"], call.attrs["kv_num_heads"]
    size = width // (heads if call.has(1) else heads + 2 * groups)
    if len(call.fact(5).dims or ()) == 1:
        call.expect_equal(call.shape(5)[0], batch)
    caches = []
    for past in (3, 4):
        # A quantized cache may pack two elements into a byte.
        stored = None if call.attrs.get("kv_cache_bit_width") else size
        if call.fact(past).dims is not None:
            call.expect_equal(call.shape(past)[0], batch)
            stored = call.shape(past)[3]
        caches.append((batch, groups, None, stored))
    result = (batch, length, width if call.has(1) else heads * size)
    return [result, *caches, (batch, heads, length, None)]


def _grouped_macs(call: Call) -> Size:
    """The seventh input tells how many keys there are."""
    return 2 * product([*_grouped_shapes(call)[0], call.values(6)[0]])


def _grouped_elems(call: Call) -> list[int]:
    own = call.fact().elem
    return [own, *[call.fact(3).elem if call.has(3) else own] * 2, own]


def _ordered_shape(call: Call) -> Dims:
    return (*call.shape()[:2], call.shape(7)[1])


register("Attention DecoderMaskedSelfAttention", _projecting(mask=3, past=4))
register("QAttention", _projecting(mask=5, past=8, elems=elem_of(2)))
register("MultiHeadAttention", _multi_head(mask=4, past=6))
register("DecoderMaskedMultiHeadAttention", _multi_head(mask=3, past=5))
register(
    "GroupQueryAttention",
    Operator(Kind.LINEAR, shape=_grouped_shapes, elems=_grouped_elems, macs=_grouped_macs),
)
register("LongformerAttention", Operator(Kind.LINEAR, shape=same_shape))
register("QOrderedAttention", Operator(Kind.LINEAR, shape=_ordered_shape))
