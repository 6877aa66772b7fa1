"""Products of matrices, and the layers that are made of them."""

from __future__ import annotations

from typing import Any

from graphedit.ops import axes
from graphedit.ops.axes import Axes, Labels
from graphedit.ops.call import Call, Dims, product, same_shape
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator, register
from graphedit.symbolic import ContradictionError, Size


def multiplied(call: Call, left: Dims, right: Dims) -> Sizes:
    """The shape of a matrix product, as NumPy has it."""
    call.require_equal(left[-1], right[-2 if len(right) > 1 else 0])
    columns = right[-1:] if len(right) > 1 else ()
    return (*call.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


def matmul(second: int = 1) -> Operator:
    """`second` is the position of the right-hand matrix."""

    def shape(call: Call) -> Sizes:
        return multiplied(call, call.shape(), call.shape(second))

    def product_axes(call: Call) -> Axes:
        left, right = call.rank(), call.rank(second)
        *batch, rows, inner, columns = axes.labels(max(left, right, 2) + 1)
        inputs: list[Labels | None] = [None] * len(call.inputs)
        inputs[0] = (*batch, rows, inner)[-left:]
        inputs[second] = (*batch, inner, columns)[-right:] if right > 1 else (inner,)
        result = (*batch, *[rows] * (left > 1), *[columns] * (right > 1))
        return Axes(tuple(inputs), (result,), frozenset([inner]), None, broadcasts=True)

    def macs(call: Call) -> Size:
        return product(shape(call)) * call.shape()[-1]

    return Operator(Kind.LINEAR, shape=shape, axes=product_axes, macs=macs)


def swapped(items: tuple[Any, ...], when: object) -> tuple[Any, ...]:
    """With the last two changed round."""
    return (*items[:-2], *items[-2:][::-1]) if when else items


def gemm_shape(call: Call, second: int = 1) -> Sizes:
    if call.fact().dims is None and call.version < 29:  # Until then, it took matrices alone.
        return None, swapped(call.shape(second), call.attrs.get("transB"))[1]
    left = swapped(call.shape(), call.attrs.get("transA"))
    return multiplied(call, left, swapped(call.shape(second), call.attrs.get("transB")))


def _gemm_macs(call: Call) -> Size:
    return product([*gemm_shape(call), swapped(call.shape(), call.attrs.get("transA"))[-1]])


def _gemm_axes(call: Call) -> Axes:
    *outer, inner, columns = axes.labels(call.rank() + 1)
    left = swapped((*outer, inner), call.attrs.get("transA"))
    right = swapped((inner, columns), call.attrs.get("transB"))
    result = (*outer, columns)
    addend = result[len(result) - call.rank(2) :] if call.has(2) else None
    inputs = (left, right, addend)[: len(call.inputs)]
    return Axes(inputs, (result,), frozenset([inner]), None, broadcasts=True)


def _einsum_labels(call: Call) -> tuple[list[Labels], Labels]:
    """Letters are labelled by their code, and the axes of an ellipsis from -1 backwards."""
    given, arrow, wanted = "".join(call.attrs["equation"].split()).partition("->")

    def read(term: str, spare: int) -> Labels:
        before, dots, after = term.partition("...")
        if spare < 0 or (spare and not dots):
            raise ContradictionError("the equation does not fit the ranks")
        return (*map(ord, before), *range(-spare, 0), *map(ord, after))

    terms = zip(given.split(","), call.present(), strict=True)
    inputs = [read(term, call.rank(index) - len(term.replace("...", ""))) for term, index in terms]
    if not arrow:
        once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
        wanted = "..." + "".join(once)
    spare = -min((label for term in inputs for label in term if label < 0), default=0)
    return inputs, read(wanted, spare if "..." in wanted else 0)


def _einsum_sizes(call: Call, inputs: list[Labels]) -> dict[int, Size | None]:
    sizes: dict[int, list[Dims]] = {}
    for index, term in enumerate(inputs):
        for label, size in zip(term, call.shape(index), strict=True):
            sizes.setdefault(label, []).append((size,))
    return {label: call.broadcast(found)[0] for label, found in sizes.items()}


def _einsum_shape(call: Call) -> Sizes:
    inputs, result = _einsum_labels(call)
    sizes = _einsum_sizes(call, inputs)
    return tuple(sizes[label] for label in result)


def _einsum_macs(call: Call) -> Size:
    """Operands are multiplied from the left. An axis is summed away as soon as it can be."""
    inputs, result = _einsum_labels(call)
    sizes, held = _einsum_sizes(call, inputs), set(inputs[0])
    total: Size = 0
    for index, term in enumerate(inputs[1:], 2):
        later = set(result).union(*inputs[index:])
        involved = held.intersection(term) | (held.union(term) & later)
        total, held = total + product(sizes[label] for label in involved), involved & later
    return total


def _einsum_axes(call: Call) -> Axes:
    inputs, result = _einsum_labels(call)
    mixed = {a for term in inputs for a in term if a not in result or term.count(a) > 1}
    return Axes(tuple(inputs), (result,), frozenset(mixed), None, broadcasts=True)


def _as_heads(call: Call, index: int, name: str) -> Dims:
    """An input of Attention as `[batch, heads, length, size]`."""
    if call.rank(index) == 4:
        return call.shape(index)
    batch, length, hidden = call.shape(index)
    return batch, call.attrs[name], length, hidden // call.attrs[name]


def _attention_shapes(call: Call) -> list[Any]:
    batch, heads, length, size = _as_heads(call, 0, "q_num_heads")
    key, value = (_as_heads(call, index, "kv_num_heads") for index in (1, 2))
    batch = call.require_equal(batch, key[0], value[0])
    total: Size | None = call.require_equal(key[2], value[2])
    if call.has(4):
        total = None if call.fact(4).dims is None else call.shape(4)[2] + key[2]
    if call.has(3) and call.fact(3).dims and total is not None:
        call.broadcast([call.shape(3), (batch, heads, length, call.shape(3)[-1])])
        call.expect_equal(call.shape(3)[-1], total)
    result = (batch, heads, length, value[3])
    return [
        result if call.rank() == 4 else (batch, length, heads * value[3]),
        (batch, key[1], total, call.require_equal(size, key[3])),
        (batch, value[1], total, value[3]),
        (batch, heads, length, total),
    ]


def _attention_macs(call: Call) -> Size:
    """The scores, and their product with the values. A mask saves nothing."""
    _, keys, values, scores = _attention_shapes(call)
    return product([*scores, keys[3] + values[3]])


def recurrent_macs(call: Call) -> Size:
    """Each step of each sample goes through both matrices, of each direction."""
    return product(call.shape()[:2]) * (product(call.shape(1)) + product(call.shape(2)))


def recurrent_shapes(call: Call) -> list[Any]:
    hidden = call.attrs.get("hidden_size") or call.shape(2)[2]
    directions = 2 if call.attrs.get("direction") == "bidirectional" else 1
    is_batch_first = call.attrs.get("layout")
    first, second, _ = call.fact().dims or (None,) * 3
    batch = first if is_batch_first else second
    for index in (5, 6):
        if batch is not None and call.fact(index).dims is not None:
            batch = call.require_equal(batch, call.shape(index)[0 if is_batch_first else 1])
    if is_batch_first:
        return [(batch, second, directions, hidden), *[(batch, directions, hidden)] * 2]
    return [(first, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


def _recurrent_axes(call: Call) -> Axes:
    time, batch, features, directions, hidden = range(5)
    if call.attrs.get("layout"):
        data, state = (batch, time, features), (batch, directions, hidden)
        result = (batch, time, directions, hidden)
    else:
        data, state = (time, batch, features), (directions, batch, hidden)
        result = (time, directions, batch, hidden)
    roles = {0: data, 4: (batch,), 5: state, 6: state}
    inputs = tuple(roles.get(i) if call.has(i) else None for i in range(len(call.inputs)))
    mixed = frozenset([time, features, directions, hidden])
    return Axes(inputs, (result, state, state)[: call.outputs], mixed, None)


def _attention_axes(call: Call) -> Axes:
    """Only the batch passes through. A mask has one if it has four axes."""
    own = {index: axes.labels(call.rank(index)) for index in call.present()}
    if 3 in own and len(own[3]) < 4:
        own[3] = axes.labels(4)[-len(own[3]) :]
    outputs = (own[0], *[axes.labels(4)] * (call.outputs - 1))
    inputs = tuple(own.get(index) for index in range(len(call.inputs)))
    return Axes(inputs, outputs, frozenset([1, 2, 3]), None)


register("MatMul MatMulInteger", matmul())
register("QLinearMatMul", matmul(second=3))
register("Gemm", Operator(Kind.LINEAR, shape=gemm_shape, axes=_gemm_axes, macs=_gemm_macs))
register("Einsum", Operator(Kind.LINEAR, shape=_einsum_shape, axes=_einsum_axes, macs=_einsum_macs))
register(
    "Attention",
    Operator(Kind.LINEAR, shape=_attention_shapes, axes=_attention_axes, macs=_attention_macs),
)
register("RotaryEmbedding", Operator(Kind.ARITHMETIC, shape=same_shape))
register(
    "GRU LSTM RNN",
    Operator(Kind.LINEAR, shape=recurrent_shapes, axes=_recurrent_axes, macs=recurrent_macs),
)
register("CausalConvWithState GroupedMatMul LinearAttention", Operator(Kind.LINEAR))
