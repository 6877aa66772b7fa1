"""What the families share, above all a way to reuse the rules of ONNX's own operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from graphedit.ops import axes, registry
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, Dims, UnknownError
from graphedit.ops.facts import Fact
from graphedit.ops.registry import Kind, Operator
from graphedit.ops.runtime_schemas import DOMAIN

# The opset of ONNX that most of these operators were modelled on.
_MODEL_OPSET = 13

register = partial(registry.register, domain=DOMAIN)


def seen_as(call: Call, inputs: Sequence[Fact | None]) -> Call:
    """The call as a rule of ONNX expects it. What that requires, it requires of `call` too."""
    view = copy(call)
    view.inputs, view.version = inputs, _MODEL_OPSET
    return view


def like(op_type: str, kind: Kind, operands: Sequence[int] | slice, **more: Any) -> Operator:
    """An operator with the shapes and axes of one of ONNX's.

    `operands` are the positions of the inputs that the two share. The rest are scales, biases
    and the like: one number, or one for each position along the result's last axis.
    """

    def places(call: Call) -> Sequence[int]:
        return range(len(call.inputs))[operands] if isinstance(operands, slice) else operands

    def ask(rule: Callable[[Call], Any] | None, call: Call) -> Any:
        if rule is None:
            raise UnknownError
        return rule(seen_as(call, [call.fact(i) if call.has(i) else None for i in places(call)]))

    def shape(call: Call) -> Any:
        return ask(registry.lookup(op_type, _MODEL_OPSET).shape, call)

    def macs(call: Call) -> Any:
        return ask(registry.lookup(op_type, _MODEL_OPSET).macs, call)

    def spread_axes(call: Call) -> Axes:
        found: Axes = ask(registry.lookup(op_type, _MODEL_OPSET).axes, call)
        by_place = dict(zip(places(call), found.inputs, strict=True))
        for index in call.present():
            if index not in by_place and call.shape(index) not in ((), (1,)):
                if call.rank(index) > 1:
                    raise UnknownError
                by_place[index], found = found.outputs[0][-1:], replace(found, follow=None)
        return replace(found, inputs=tuple(map(by_place.get, range(len(call.inputs)))))

    counted = macs if kind is Kind.LINEAR else None
    return replace(Operator(kind, shape=shape, axes=spread_axes, macs=counted), **more)


def elem_of(index: int) -> Callable[[Call], int]:
    """The rule of an operator whose outputs have the element type of this input."""
    return lambda call: call.fact(index).elem


def biased(call: Call, *vectors: int) -> Dims:
    """The first input's shape, given that these inputs lie along its last axis."""
    *outer, last = call.shape()
    lengths = [call.shape(index)[0] for index in vectors if len(call.fact(index).dims or ()) == 1]
    return (*outer, call.require_equal(last, *lengths))


def pinned(call: Call, worked_on: Sequence[int] = ()) -> Axes:
    """Every input lines up with the first at the last axis, so no axis may move."""
    own = axes.labels(call.rank())
    if any(call.rank(index) > len(own) for index in call.present()):
        raise UnknownError
    inputs = tuple(
        own[len(own) - call.rank(index) :] if call.has(index) else None
        for index in range(len(call.inputs))
    )
    return Axes(inputs, (own,) * call.outputs, frozenset(own[axis] for axis in worked_on), None)


def expect_shape(call: Call, index: int, shape: Dims) -> None:
    """Tell the sampler what suits an input that may take other shapes too."""
    if len(call.fact(index).dims or ()) == len(shape):
        for given, wanted in zip(call.shape(index), shape, strict=True):
            call.expect_equal(given, wanted)
