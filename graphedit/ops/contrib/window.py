"""Convolutions and pools that are fused or quantized, or that have their channels last."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from graphedit.ops import axes
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call
from graphedit.ops.contrib.common import elem_of, register, seen_as
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator
from graphedit.ops.window import conv_macs, convolved, globally_pooled, pooled

Rule = Callable[[Call], Sizes]


def _channels_last(rule: Rule, call: Call) -> Sizes:
    """Apply a rule that expects the channels second."""
    dims = call.fact().dims
    image = call.fact()._replace(dims=dims and (dims[0], dims[-1], *dims[1:-1]))
    batch, channels, *sizes = rule(seen_as(call, [image, *call.inputs[1:]]))
    return (batch, *sizes, channels)


def _either_layout(rule: Rule, call: Call) -> Sizes:
    return _channels_last(rule, call) if call.attrs.get("channels_last") else rule(call)


def _nhwc_convolved(call: Call) -> Sizes:
    """The documentation has the filters' channels second, and the kernel has them last.

    Only the count of filters is the same in both, so the window must come from `kernel_shape`.
    """
    filters = (call.fact(1).dims or (None,))[0]
    if "kernel_shape" not in call.attrs:
        return (call.shape()[0], *[None] * (call.rank() - 2), filters)
    return (*_channels_last(convolved, seen_as(call, [call.fact()]))[:-1], filters)


def _summed_axes(call: Call) -> Axes:
    """The fourth input is added to the result, so it has a batch too."""
    found = axes.batched(call)
    return replace(found, inputs=(*found.inputs[:3], *found.outputs)) if call.has(3) else found


def _pool_axes(call: Call, default: int = 0) -> Axes:
    first = 1 if call.attrs.get("channels_last", default) else 2
    return axes.through(call, range(first, first + call.rank() - 2), None)


def _convolution(shape: Rule, rule: Callable[[Call], Axes], weights: int = 1) -> Operator:
    macs = partial(conv_macs, weights=weights, shape=shape)
    return Operator(Kind.LINEAR, shape=shape, axes=rule, macs=macs)


register("FusedConv", _convolution(convolved, _summed_axes))
register("NhwcConv", _convolution(_nhwc_convolved, axes.batched))
register("NhwcFusedConv", _convolution(partial(_channels_last, convolved), _summed_axes))
_QUANTIZED = _convolution(partial(_either_layout, partial(convolved, weights=3)), axes.batched, 3)
register("QLinearConv", replace(_QUANTIZED, elems=elem_of(7)))

register(
    "NhwcMaxPool",
    Operator(
        Kind.REDUCTION, shape=partial(_channels_last, pooled), axes=partial(_pool_axes, default=1)
    ),
)
register(
    "QLinearAveragePool",
    Operator(Kind.REDUCTION, shape=partial(_either_layout, pooled), axes=_pool_axes),
)
register(
    "QLinearGlobalAveragePool",
    Operator(Kind.REDUCTION, shape=partial(_either_layout, globally_pooled), axes=_pool_axes),
)
