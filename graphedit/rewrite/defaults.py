"""Whether a node would do the same without an attribute or an optional input of this value.

The schemas hold the simple defaults of attributes. These are the ones that the specification gives
in prose. Where one follows from a shape, that must be proved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.storage.arrays import Array

    Test = Callable[[Node, Array], object]

_TESTS: dict[tuple[str, str], Test] = {}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def has_default(node: Node, name: str) -> bool:
    """Asked first, so that no weight is read in vain."""
    return (node.op_type, name) in _TESTS and not node.domain


def is_default(node: Node, name: str, value: Any) -> bool:
    if has_default(node, name):
        return bool(_TESTS[node.op_type, name](node, np.asarray(value)))
    return constants.is_implied(node, name, value)


def _enter(op_types: str, names: str, test: Test) -> None:
    _TESTS.update({(op_type, name): test for op_type in op_types.split() for name in names.split()})


def _shape(node: Node, slot: int = 0) -> tuple[Any, ...] | None:
    tensor = node.inputs[slot] if slot < len(node.inputs) else None
    return None if tensor is None else tensor.proved_shape


def _positions(node: Node, axes: Array) -> list[int]:
    """Negative axes stay so where the rank is unknown."""
    return [axis + len(_shape(node) or ()) if axis < 0 else axis for axis in axes.ravel().tolist()]


def _all(number: float) -> Test:
    return lambda _, value: value.dtype.kind not in "OSU" and np.all(value == number)


def _every_axis(node: Node, axes: Array) -> bool:
    shape = _shape(node)
    return shape is not None and _positions(node, axes) == list(range(len(shape)))


def _reduces_all(node: Node, axes: Array) -> bool:
    if axes.size == 0 or node.argument("noop_with_empty_axes"):
        return axes.size == 0
    return _every_axis(node, np.sort(_positions(node, axes)))


def _squeezes_all(node: Node, axes: Array) -> bool:
    shape = _shape(node)
    if shape is None or not all(isinstance(size, int) for size in shape):
        return False
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    return sorted(_positions(node, axes)) == ones


def _one_for_each_start(node: Node, value: Array) -> bool:
    starts = node.attrs.get("starts")
    return (_shape(node, 1) if starts is None else (len(starts),)) == (value.size,)


def _leading_axes(node: Node, axes: Array) -> bool:
    return _positions(node, axes) == list(range(axes.size)) and _one_for_each_start(node, axes)


def _unit_steps(node: Node, steps: Array) -> bool:
    # A node that has steps has as many as it needs.
    return bool(np.all(steps == 1)) and (len(node.inputs) > 4 or _one_for_each_start(node, steps))


def _no_bound(sign: int) -> Test:
    def test(node: Node, bound: Array) -> bool:
        dtype = node.inputs[0].dtype or np.dtype(np.float64)
        limits = arrays.number_range(dtype)
        extreme = np.asarray(limits.max if sign > 0 else limits.min).item()
        return bound.size == 1 and bool(sign * bound.item() >= sign * extreme)

    return test


def _pads_with_zero(node: Node, value: Array) -> bool:
    return node.argument("mode") != "constant" or value.ravel().tolist() in ([0], [""], [])


def _pads_nothing(node: Node, mode: Array) -> bool:
    """With `ceil_mode`, the specification gives VALID other sizes."""
    is_plain = not any(node.attrs.get("pads", ())) and not node.attrs.get("ceil_mode")
    return is_plain and mode.tolist() in ("NOTSET", "VALID")


def _unsigned_zero(node: Node, zero: Array) -> bool:
    """The zero point gives the result its type. A pattern's number has none."""
    elem = node.argument("output_dtype") or arrays.elem_type(np.dtype(np.uint8))
    return (zero.dtype == np.int64 or arrays.elem_type(zero.dtype) == elem) and not zero.any()


def _equal_parts(node: Node, sizes: Array) -> bool:
    if sizes.shape != (len(node.outputs),) or len(set(sizes.tolist())) != 1:
        return False
    shape, axis = _shape(node), node.argument("axis")
    is_written = len(node.inputs) > 1 or "split" in node.attrs
    return is_written or (shape is not None and shape[axis:][:1] == (sizes.sum(),))


def _from_first_axis(node: Node, start: Array) -> bool:
    return bool(start == 0) or ((shape := _shape(node)) is not None and bool(start <= -len(shape)))


def _to_last_axis(node: Node, end: Array) -> bool:
    return (shape := _shape(node)) is not None and bool(end >= len(shape))


def _kernel_of(slot: int) -> Test:
    return lambda node, kernel: list((_shape(node, slot) or ())[2:]) == kernel.tolist()


def _type_of_input(node: Node, elem: Array) -> bool:
    dtype = node.inputs[0].dtype
    return dtype is not None and bool(elem == arrays.elem_type(dtype))


def _usual_activations(node: Node, names: Array) -> bool:
    return names.tolist() in (_ACTIVATIONS[node.op_type], _ACTIVATIONS[node.op_type] * 2)


def _head_size(node: Node, heads: str) -> int | None:
    shape = _shape(node) or (None,)
    count = 1 if len(shape) == 4 else node.attrs.get(heads)
    return shape[-1] // count if count and isinstance(shape[-1], int) else None


def _usual_scale(node: Node, scale: Array) -> bool:
    size = _head_size(node, "q_num_heads")
    return bool(size and np.isclose(scale, size**-0.5, rtol=2e-7, atol=0))


def _heads_of(slot: int) -> Test:
    return lambda node, count: len(shape := _shape(node, slot) or ()) == 4 and shape[1] == count


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()
_CONVS = "Conv ConvInteger ConvTranspose DeformConv"

_enter(f"{_CONVS} QLinearConv LayerNormalization", "B", _all(0))
_enter(_CONVS, "kernel_shape", _kernel_of(1))
_enter("QLinearConv", "kernel_shape", _kernel_of(3))
_enter(
    f"{_CONVS} QLinearConv AveragePool LpPool MaxPool",
    "auto_pad",
    _pads_nothing,
)
_enter("DeformConv", "mask", _all(1))
_enter("Gemm", "C", _all(0))
_enter("GRU LSTM RNN", "B initial_h initial_c P", _all(0))
_enter("GRU LSTM RNN", "activations", _usual_activations)
_enter("GRU LSTM RNN", "hidden_size", lambda node, size: (_shape(node, 2) or [0])[-1] == size)
_enter("Attention", "scale", _usual_scale)
_enter("Attention", "softmax_precision", _type_of_input)
_enter("Attention", "q_num_heads", _heads_of(0))
_enter("Attention", "kv_num_heads", _heads_of(1))
_enter("RotaryEmbedding", "num_heads", _heads_of(0))
_enter(
    "RotaryEmbedding",
    "rotary_embedding_dim",
    lambda node, size: size in (0, _head_size(node, "num_heads")),
)

_enter("QuantizeLinear", "y_zero_point", _unsigned_zero)
_enter("DequantizeLinear ConvInteger", "x_zero_point w_zero_point", _all(0))
_enter("MatMulInteger", "a_zero_point b_zero_point", _all(0))

_enter(" ".join(f"Reduce{name}" for name in _REDUCTIONS), "axes", _reduces_all)
_enter("CenterCropPad Pad Resize", "axes", _every_axis)
_enter("Squeeze", "axes", _squeezes_all)
_enter("Slice", "axes", _leading_axes)
_enter("Slice", "steps", _unit_steps)
_enter("Split", "split", _equal_parts)
_enter("Pad", "constant_value value", _pads_with_zero)
_enter("Shape", "start", _from_first_axis)
_enter("Shape", "end", _to_last_axis)
_enter("Trilu", "k", _all(0))
_enter("Resize", "scales sizes", lambda _, value: value.size == 0)
_enter(
    "Resize",
    "roi",
    lambda node, roi: (
        roi.size == 0 or node.argument("coordinate_transformation_mode") != "tf_crop_and_resize"
    ),
)

_enter("Clip", "min", _no_bound(-1))
_enter("Clip", "max", _no_bound(1))
_enter("Dropout", "ratio", _all(0.5))
_enter("Dropout", "training_mode", _all(False))
_enter("ConstantOfShape", "value", lambda _, value: value.dtype == np.float32 and not value.any())
_enter("Bernoulli EyeLike RandomNormalLike RandomUniformLike", "dtype", _type_of_input)
_enter("DFT", "axis", lambda node, axis: axis == (-2 if node.graph.opset >= 20 else 1))
_enter("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "weight weights", _all(1))
_enter("NonMaxSuppression", "max_output_boxes_per_class iou_threshold", _all(0))
_enter(
    "Scan", "scan_input_axes scan_input_directions scan_output_axes scan_output_directions", _all(0)
)
_enter("SequenceEmpty", "dtype", _all(arrays.elem_type(np.dtype(np.float32))))
_enter("SequenceErase", "position", _all(-1))
_enter("TensorScatter", "write_indices", _all(0))
