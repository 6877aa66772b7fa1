"""Quantized forms of ONNX's simpler operators: each operand comes with a scale and a zero point."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from graphedit.ops import axes
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, same_shape
from graphedit.ops.contrib.common import elem_of, like, register
from graphedit.ops.elementwise import unary
from graphedit.ops.facts import Sizes
from graphedit.ops.quant import DEQUANTIZE, QUANTIZE
from graphedit.ops.registry import Kind, Operator, Trait

_BROADCASTS = Trait.ELEMENTWISE | Trait.BROADCASTS


def _softmax_axes(call: Call) -> Axes:
    """An attribute tells which opset's Softmax it stands for."""
    axis = call.axis(call.attrs.get("axis", -1), call.rank())
    if call.attrs["opset"] >= 13:
        return axes.along(call, axis)
    return axes.through(call, range(axis, call.rank()), None)


def _gathered(call: Call) -> Sizes:
    sizes: list[Any] = list(call.shape())
    if call.fact().elem == TensorProto.UINT8:  # Each byte packs several elements.
        sizes[-1] *= 8 // call.attrs.get("bits", 4)
    elif not call.fact().elem:
        sizes[-1] = None
    axis = call.axis(call.attrs.get("gather_axis", 0), len(sizes))
    return (*sizes[:axis], *call.shape(1), *sizes[axis + 1 :])


register("QuantizeLinear", QUANTIZE)
register("DequantizeLinear", DEQUANTIZE)
register("GatherBlockQuantized", Operator(Kind.MOVEMENT, Trait.DEQUANTIZES, _gathered, elem_of(2)))

register("QLinearLeakyRelu QLinearSigmoid QOrderedGelu", unary(Kind.ACTIVATION))
register("QLinearSoftmax", Operator(Kind.ACTIVATION, shape=same_shape, axes=_softmax_axes))
# The operands could change places only with their scales, so these do not commute.
register("QLinearAdd QLinearMul", like("Add", Kind.ARITHMETIC, (0, 3), traits=_BROADCASTS))
register(
    "QLinearWhere", like("Where", Kind.ARITHMETIC, (0, 1, 4), traits=_BROADCASTS, elems=elem_of(1))
)
register("QLinearConcat", like("Concat", Kind.MOVEMENT, slice(2, None, 3), elems=elem_of(1)))
register("QLinearReduceMean", like("ReduceMean", Kind.REDUCTION, (0,)))
