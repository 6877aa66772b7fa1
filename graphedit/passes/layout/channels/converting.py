"""Building a tensor in one form from the same in another."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from onnx import TensorProto

from graphedit.core.infer import inference
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.views import Axis
from graphedit.passes.layout.channels import weights
from graphedit.passes.layout.channels.forms import Form, Index, numbers, position
from graphedit.passes.layout.channels.moves import Route, Transpose, route_between
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.channels.building import Maker

_BYTES = (TensorProto.INT8, TensorProto.UINT8)


class Stored(NamedTuple):
    """The tensors that hold one of the model's."""

    form: Form
    pieces: tuple[Tensor, ...]

    def piece(self, index: Index) -> Tensor:
        return self.pieces[position(self.form.apart, index)]

    @property
    def is_weight(self) -> bool:
        return len(self.pieces) == 1 and weights.is_weight(self.pieces[0])


def cost(stored: Stored, form: Form) -> int | None:
    """How many layout nodes `converted` takes. None if it cannot be done."""
    route = route_between(stored.form, form)
    return None if route is None else 0 if stored.is_weight else len(route.moves)


def converted(maker: Maker, stored: Stored, form: Form) -> Stored:
    if (route := route_between(stored.form, form)) is None:
        raise DeclinedError("no layout nodes lead there")
    first, source, target = stored.pieces[0], route.source, route.target
    if source == target:
        return Stored(form, stored.pieces)
    is_reordered = not target.apart and set(source.digits) == set(target.digits)
    if stored.is_weight and is_reordered:
        return Stored(form, (weights.relaid(maker, first, source.slots, target.slots),))
    if stored.is_weight and first.is_constant:
        cut = Form(route.cut.slots, target.apart)
        return _expanded(maker, Stored(form, weights.pieces_of(maker, first, source, cut)), route)
    if dequantizers := _alike_dequantizers(stored):
        # Runtimes fuse DequantizeLinear with its reader only if nothing lies between.
        integers = tuple(node.inputs[0] for node in dequantizers)
        like = dequantizers[0]
        moved = converted(maker, Stored(stored.form, integers), form).pieces
        again = {t: maker.like(like, [t, *like.inputs[1:]]).output for t in dict.fromkeys(moved)}
        return Stored(form, tuple(again[piece] for piece in moved))
    require(inference.proved(first).elem <= TensorProto.BFLOAT16, "no runtime moves its type")
    joined = _regrouped(maker, Stored(source, stored.pieces), route.joined)
    cut_up = _regrouped(maker, Stored(route.moved, _moved(maker, joined, route)), route.cut)
    return _expanded(maker, Stored(form, tuple(map(cut_up.piece, target.indices()))), route)


def _alike_dequantizers(stored: Stored) -> list[Node]:
    """The makers of all the pieces, if they have one scale."""
    nodes = [node for t in stored.pieces if (node := tracing.maker(t, "DequantizeLinear"))]
    if len(nodes) < len(stored.pieces) or inference.proved(nodes[0].inputs[0]).elem not in _BYTES:
        return []
    is_one_scale = nodes[0].inputs[1].proved_shape in ((), (1,))
    is_shared = all(node.inputs[1:] == nodes[0].inputs[1:] for node in nodes)
    return nodes if is_one_scale and is_shared else []


def _moved(maker: Maker, joined: Stored, route: Route) -> tuple[Tensor, ...]:
    if not route.moves:
        return joined.pieces
    (tensor,) = joined.pieces
    for move in route.moves:
        if isinstance(move, Transpose):
            tensor = maker.once("Transpose", tensor, perm=move.perm)
        else:
            tensor = maker.reshape(tensor, move.old, move.new)
    return (tensor,)


def _expanded(maker: Maker, stored: Stored, route: Route) -> Stored:
    pairs = zip(route.cut.sizes, route.target.sizes, strict=True)
    sizes = tuple(1 if own == wanted else wanted for own, wanted in pairs)
    if set(sizes) <= {1}:
        return stored
    require(maker.scope.opset >= 8, "there is no Expand at this opset")
    shape = maker.shape(sizes, stored.pieces[:1])
    return Stored(stored.form, tuple(maker.once("Expand", t, shape) for t in stored.pieces))


def _regrouped(maker: Maker, stored: Stored, target: Form) -> Stored:
    """By Slices and Concats: each digit stays in its slot, or goes apart, or comes from there."""
    source = stored.form
    if source == target:
        return stored

    def joined(index: Index, place: int) -> Tensor:
        if place == len(target.slots):
            return _cut(maker, stored.piece(index), source, index, target.apart)
        slot = target.slots[place]
        outer = tuple(digit for digit in slot if digit in source.apart)
        parts = [joined(index | more, place + 1) for more in Form((), outer).indices()]
        tensor = maker.once("Concat", *parts, axis=place) if outer else parts[0]
        order = outer + tuple(digit for digit in source.slots[place] if digit in slot)
        return tensor if order == slot else _reordered(maker, tensor, place, order, slot)

    return Stored(target, tuple(joined(index, 0) for index in target.indices()))


def _cut(maker: Maker, tensor: Tensor, form: Form, index: Index, apart: Axis) -> Tensor:
    for place, slot in enumerate(form.slots):
        kept = [at for at, digit in enumerate(slot) if digit not in apart]
        if len(kept) < len(slot):
            sizes, start = numbers(slot), position(slot, index)
            step = math.prod(sizes[kept[-1] + 1 :]) if kept else 1
            count = math.prod(sizes[at] for at in kept)
            tensor = maker.slice(tensor, place, start, start + (count - 1) * step + 1, step)
    return tensor


def _reordered(maker: Maker, tensor: Tensor, place: int, old: Axis, new: Axis) -> Tensor:
    places = np.arange(math.prod(numbers(old))).reshape(numbers(old))
    indices = places.transpose([old.index(digit) for digit in new]).ravel()
    return maker.once("Gather", tensor, maker.numbers(indices), axis=place)
