"""Products of matrices that have taken in a transpose, a bias, an activation or a quantization."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

from onnx import TensorProto

from graphedit.ops import axes
from graphedit.ops.axes import Axes
from graphedit.ops.call import Call, Dims, UnknownError, product, same_shape
from graphedit.ops.contrib.common import elem_of, like, register
from graphedit.ops.facts import Sizes
from graphedit.ops.linear import multiplied, recurrent_macs, recurrent_shapes, swapped
from graphedit.ops.registry import Kind, Operator
from graphedit.symbolic import Size

T = TypeVar("T")


def _as_multiplied(call: Call, side: str, items: tuple[T, ...]) -> tuple[T, ...]:
    """The axes of side "A" or "B", in the order in which they enter the product."""
    if call.attrs.get(f"transBatch{side}"):  # The first axis holds the rows.
        items = (*items[1:-1], items[0], items[-1])
    return swapped(items, call.attrs.get(f"trans{side}"))


def _fused_shape(call: Call) -> Sizes:
    left, right = _as_multiplied(call, "A", call.shape()), _as_multiplied(call, "B", call.shape(1))
    return multiplied(call, left, right)


def _fused_macs(call: Call) -> Size:
    return product(_fused_shape(call)) * _as_multiplied(call, "A", call.shape())[-1]


def _fused_axes(call: Call) -> Axes:
    if min(call.rank(), call.rank(1)) < 2:
        raise UnknownError
    *batch, rows, inner, columns = axes.labels(max(call.rank(), call.rank(1)) + 1)
    inputs = []
    for index, (side, matrix) in enumerate([("A", (rows, inner)), ("B", (inner, columns))]):
        order = _as_multiplied(call, side, axes.labels(call.rank(index)))
        by_axis = dict(zip(order, (*batch, *matrix)[-len(order) :], strict=True))
        inputs.append(tuple(by_axis[axis] for axis in sorted(order)))
    return Axes(tuple(inputs), ((*batch, rows, columns),), frozenset([inner]), None, True)


def _projected(call: Call, width: str = "N", depth: str = "K") -> Dims:
    """The weights are packed, so attributes give the size of the matrix that they stand for."""
    *outer, last = call.shape()
    call.require_equal(last, call.attrs[depth])
    return (*outer, call.attrs[width])


def _packed_macs(call: Call) -> Size:
    return product([*call.shape()[:-1], call.attrs["K"], call.attrs["N"]])


def _qkv_macs(call: Call) -> Size:
    return product([*call.shape(), call.attrs["Nq"] + 2 * call.attrs["Nkv"]])


def _row_by_row(call: Call) -> Axes:
    return axes.through(call, [call.rank() - 1], None)


def _bnb4_shape(call: Call) -> Dims:
    return _projected(call) if call.attrs.get("transB", 1) else _projected(call, "K", "N")


def _mlp_shapes(call: Call) -> list[Any]:
    return [_projected(call), call.shape()]


def _qkv_shapes(call: Call) -> list[Any]:
    return [_projected(call, "Nq"), *[_projected(call, "Nkv")] * 2, call.shape()]


def _qgemm_elem(call: Call) -> int:
    return call.fact(8).elem if call.has(8) else TensorProto.FLOAT


def _lstm_shapes(call: Call) -> list[Any]:
    if "hidden_size" not in call.attrs:  # ONNX's rule would read it from weights of another layout.
        raise UnknownError
    return recurrent_shapes(call)


_FUSED = Operator(Kind.LINEAR, shape=_fused_shape, axes=_fused_axes, macs=_fused_macs)
register("FusedMatMul TransposeMatMul", _FUSED)
# Its activation may be a Softmax, which mixes along an axis.
register("FusedMatMulActivation", replace(_FUSED, axes=None))
register("FusedGemm", like("Gemm", Kind.LINEAR, (0, 1, 2)))
register("GemmFastGelu", like("MatMul", Kind.LINEAR, (0, 1)))

register(
    "MatMulNBits", Operator(Kind.LINEAR, shape=_projected, axes=_row_by_row, macs=_packed_macs)
)
register(
    "MatMulBnb4", Operator(Kind.LINEAR, shape=_bnb4_shape, axes=_row_by_row, macs=_packed_macs)
)
register(
    "MatMulNBitsMlp",
    Operator(Kind.LINEAR, shape=_mlp_shapes, macs=lambda call: 2 * _packed_macs(call)),
)
register("MatMulNBitsQkv", Operator(Kind.LINEAR, shape=_qkv_shapes, macs=_qkv_macs))

register("MatMulIntegerToFloat", like("MatMul", Kind.LINEAR, (0, 1), elems=elem_of(2)))
register("QGemm", like("Gemm", Kind.LINEAR, (0, 3, 6), elems=_qgemm_elem))
register("QOrderedMatMul", like("MatMul", Kind.LINEAR, (0, 2), axes=None))
# These two take a scale from the whole of their input, so no axis is computed apart.
register("DynamicQuantizeMatMul", like("MatMul", Kind.LINEAR, (0, 1), axes=None))
register("DynamicQuantizeLSTM", Operator(Kind.LINEAR, shape=_lstm_shapes, macs=recurrent_macs))

register("MoE QMoE", Operator(Kind.LINEAR, shape=same_shape))
