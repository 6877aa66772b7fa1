"""Laying constants out anew, also behind the nodes that dequantize or widen them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.views import Layout
from graphedit.passes.layout.channels.forms import Form, in_common_digits, numbers, plain, position
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import transposing

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.channels.building import Maker
    from graphedit.storage.arrays import Array

_CONVERSIONS = ("DequantizeLinear", "QuantizeLinear", "Cast")
_MOST_CONVERSIONS = 4


def is_weight(tensor: Tensor, depth: int = _MOST_CONVERSIONS) -> bool:
    """Whether it is a constant, or one that is only converted as the model runs."""
    if tensor.is_constant or not depth:
        return tensor.is_constant
    node = tracing.maker(tensor, *_CONVERSIONS)
    return node is not None and all(is_weight(t, depth - 1) for t in tracing.operands(node))


def _dims(form: Form) -> tuple[int, ...]:
    return tuple(int(np.prod(numbers(slot), dtype=np.int64)) for slot in form.slots)


def relaid(maker: Maker, tensor: Tensor, source: Layout, target: Layout) -> Tensor:
    """A weight, for two layouts of the same digits. A large one is not read."""
    if not tensor.is_constant and tensor.producer is not None:
        return _converted(maker, tensor.producer, source, target)
    old, new = Form(source), Form(target)
    held: Any = constants.held(tensor)
    dtype: Any = tensor.dtype
    order = tuple(map(old.stored.index, new.stored))
    weight = transposing.transposed(held, dtype, numbers(old.stored), order, _dims(new))
    return maker.weight(weight, f"{tensor.name}_nchw")


def _converted(maker: Maker, node: Node, source: Layout, target: Layout) -> Tensor:
    axes = inference.axes(node)
    if axes is None or axes.follow is None:
        raise DeclinedError("its scales are not understood")
    order = [source.index(s) if s and s in source else -1 - i for i, s in enumerate(target)]
    scaled = {label for own in axes.inputs[1:] for label in own or () if source[label]}
    require(scaled <= set(order) and axes.worked_on <= set(order), "its scales would be mixed")
    inputs = list(node.inputs)
    inputs[0] = relaid(maker, inputs[0], source, target)
    for index in axes.moving_inputs[1:]:
        blocks = plain(tracing.sizes_of(inputs[index])).slots
        moved = tuple(blocks[axis] if axis >= 0 else () for axis in order)
        inputs[index] = relaid(maker, inputs[index], blocks, moved)
    return maker.like(node, inputs, axes.follow(tuple(order), tuple(order))).output


def spread(constant: Tensor, source: Form, target: Form) -> Array:
    """Its values with an axis for each digit that is apart, and then the target's slots."""
    source, wanted = in_common_digits(source, target)
    order = [source.stored.index(digit) for digit in wanted.digits if digit in source.stored]
    sizes = numbers(d if d in source.stored else d._replace(size=1) for d in wanted.digits)
    value = constant.value.reshape(numbers(source.stored)).transpose(order).reshape(sizes)
    value = np.broadcast_to(value, numbers(wanted.digits))
    return value.reshape(numbers(target.apart) + _dims(target))


def pieces_of(maker: Maker, constant: Tensor, source: Form, target: Form) -> tuple[Tensor, ...]:
    """A constant, cut and repeated. Pieces that only repeat are one tensor."""
    source, target = in_common_digits(source, target)
    distinct = Form(target.slots, tuple(d for d in target.apart if d in source.stored))
    values = spread(constant, source, distinct).reshape(-1, *_dims(target))
    made = [maker.array(np.array(value), f"{constant.name}_nchw") for value in values]
    return tuple(made[position(distinct.apart, index)] for index in target.indices())
