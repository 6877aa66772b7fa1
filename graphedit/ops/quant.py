"""Moving between floats and quantized integers."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from graphedit.ops import axes
from graphedit.ops.axes import Axes, Labels, Settings
from graphedit.ops.call import Call, UnknownError, same_shape
from graphedit.ops.registry import Kind, Operator, Trait, register


def _scale_axes(call: Call) -> Axes:
    """The scale is one number, one for each position along `axis`, or one for each block."""
    if call.shape(1) in ((), (1,)) and not call.attrs.get("block_size"):
        return axes.unchanged(call)
    if "axis" not in call.attrs:
        raise UnknownError
    if call.attrs.get("block_size"):
        return axes.along(call, call.attrs["axis"], data=3)
    own, label = axes.labels(call.rank()), call.axis(call.attrs["axis"], call.rank())

    def follow(source: Labels, _: Labels) -> Settings:
        return {"axis": source.index(label)}

    scales = ((label,) if call.has(index) else None for index in range(1, len(call.inputs)))
    return Axes((own, *scales), (own,), follow=follow, fixed_inputs=frozenset([1, 2]))


def _quantized_elem(call: Call) -> int:
    return call.fact(2).elem if call.has(2) else call.attrs.get("output_dtype") or TensorProto.UINT8


def _dequantized_elem(call: Call) -> int:
    return call.attrs.get("output_dtype") or call.fact(1).elem


def _dynamic_shapes(call: Call) -> list[Any]:
    return [call.fact().dims, (), ()]


def _dynamic_axes(call: Call) -> Axes:
    """Its scale follows from every element."""
    own = axes.labels(call.rank())
    return Axes((own,), (own, (), ()), frozenset(own), axes.no_settings if own else None)


QUANTIZE = Operator(Kind.CONVERSION, Trait.PIECEWISE, same_shape, _quantized_elem, axes=_scale_axes)
DEQUANTIZE = Operator(
    Kind.CONVERSION, Trait.DEQUANTIZES, same_shape, _dequantized_elem, axes=_scale_axes
)
register("QuantizeLinear", QUANTIZE)
register("DequantizeLinear", DEQUANTIZE)
register("DequantizePacked", Operator(Kind.CONVERSION, Trait.DEQUANTIZES))
register(
    "DynamicQuantizeLinear",
    Operator(Kind.CONVERSION, Trait.PIECEWISE, _dynamic_shapes, axes=_dynamic_axes),
)
