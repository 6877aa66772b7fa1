"""Normalizations, and Softmax and its kin."""

from __future__ import annotations

from typing import Any

from graphedit.ops import axes
from graphedit.ops.axes import Axes, Labels, Settings
from graphedit.ops.call import Call, same_shape
from graphedit.ops.reduce import RANKING
from graphedit.ops.registry import Kind, Operator, register


def _from_axis_on(call: Call) -> Axes:
    """It works on all axes from `axis` on, as one."""
    count = call.rank() - call.axis(call.attrs.get("axis", -1), call.rank())
    return axes.trailing(call, count, lambda source, _: {"axis": len(source) - count}, data=3)


def _layer_shapes(call: Call) -> list[Any]:
    shape, axis = call.shape(), call.axis(call.attrs.get("axis", -1), call.rank())
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    return [shape, statistics, statistics]


def _layer_elems(call: Call) -> list[int]:
    # onnxruntime's own two take a scale of another type than the input, and follow the scale.
    return [call.fact(1).elem or call.fact().elem, *[call.attrs.get("stash_type", 1)] * 2]


def _channel_shapes(call: Call) -> list[Any]:
    """The further outputs are statistics, which have the shape of the scale."""
    return [call.shape(), *[call.fact(1).dims] * 4]


def _batch_norm_axes(call: Call) -> Axes:
    is_training = call.outputs > 1 or call.attrs.get("training_mode")
    own = axes.labels(call.rank())
    channels = own[1:] if call.attrs.get("spatial") == 0 else own[1:2]
    mixed = frozenset(own).difference(channels) if is_training else frozenset()
    return Axes((own, *[channels] * 4), (own, *[channels] * (call.outputs - 1)), mixed, None)


def _variance_axes(call: Call) -> Axes:
    mixed = call.axes(call.attrs["axes"] or range(call.rank()), call.rank())

    def follow(source: Labels, _: Labels) -> Settings:
        return {"axes": sorted(axes.positions(mixed, source))}

    return axes.through(call, mixed, follow)


_SOFTMAXES = "Hardmax LogSoftmax Softmax"
register(_SOFTMAXES, Operator(Kind.ACTIVATION, RANKING, same_shape, axes=_from_axis_on))
register(_SOFTMAXES, Operator(Kind.ACTIVATION, RANKING, same_shape, axes=axes.along_axis), since=13)

# onnxruntime has both in ONNX's own domain, the first also below the opset that defines it.
register(
    "LayerNormalization SimplifiedLayerNormalization",
    Operator(Kind.REDUCTION, shape=_layer_shapes, elems=_layer_elems, axes=_from_axis_on),
)
register(
    "RMSNormalization",
    Operator(Kind.REDUCTION, shape=same_shape, axes=_from_axis_on),
)
register(
    "BatchNormalization", Operator(Kind.REDUCTION, shape=_channel_shapes, axes=_batch_norm_axes)
)
register(
    "GroupNormalization InstanceNormalization LRN",
    Operator(Kind.REDUCTION, shape=same_shape, axes=axes.batched),
)
register("LpNormalization", Operator(Kind.REDUCTION, shape=same_shape, axes=axes.along_axis))
register(
    "MeanVarianceNormalization", Operator(Kind.REDUCTION, shape=same_shape, axes=_variance_axes)
)
