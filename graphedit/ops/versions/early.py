"""The steps up to opset 8, when broadcasting became NumPy's and Caffe2's attributes went."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graphedit.ops.versions.changes import (
    became_input,
    dropped_hint,
    incompatible,
    new_attribute,
    new_default,
    relaxed,
)
from graphedit.ops.versions.draft import Draft, Value, are_proved_equal, require
from graphedit.ops.versions.table import Change, step

_IN_PLACE = dropped_hint("consumed_inputs")


def _align_second(draft: Draft, axis: int) -> None:
    """Have the second input's axes start at this one of the first's."""
    rank = draft.rank(1)
    missing = draft.rank() - axis - rank
    if missing > 0 and rank:
        axes = list(range(rank, rank + missing))
        draft.inputs[1] = draft.emit("Unsqueeze", draft.inputs[1], axes)


def _numpy_broadcast_up(draft: Draft) -> None:
    is_on, axis = draft.pop("broadcast"), draft.pop("axis")
    if is_on and axis is not None:
        _align_second(draft, axis if axis >= 0 else axis + draft.rank())


def _numpy_broadcast_down(draft: Draft) -> None:
    first, second = draft.shape(0), draft.shape(1)
    if draft.inputs[0] is draft.inputs[1] or are_proved_equal(first, second):
        return
    fits = set(second) <= {1} or are_proved_equal(first[-len(second) :], second)
    require(fits and len(second) <= len(first), "this way of broadcasting needs opset 7")
    draft.attrs["broadcast"] = 1


def _require_one_shape(draft: Draft) -> None:
    for index, value in enumerate(draft.inputs):
        is_same = value is draft.inputs[0] or are_proved_equal(draft.shape(), draft.shape(index))
        require(is_same, "its inputs are not proved to have one shape, as they must below opset 8")


def _slopes_up(draft: Draft) -> None:
    """A list of slopes had one for each channel."""
    if draft.rank(1) == 1 and draft.size(0, 1) != 1:
        _align_second(draft, 1)


def _slopes_down(draft: Draft) -> None:
    slopes = draft.shape(1)
    is_plain = set(slopes) <= {1} or are_proved_equal(slopes, draft.shape())
    require(is_plain or (len(slopes), draft.rank()) == (1, 2), "slopes broadcast only from opset 7")


def _test_mode_up(draft: Draft) -> None:
    """From opset 7, a model is run for inference unless BatchNormalization has more outputs."""
    if "is_test" in draft.attrs:
        has_statistics = draft.op_type == "BatchNormalization" and any(draft.outputs[1:])
        require(bool(draft.pop("is_test")) != has_statistics, "later opsets have no 'is_test'")


def _test_mode_down(draft: Draft) -> None:
    draft.attrs["is_test"] = int(draft.op_type == "Dropout" or not any(draft.outputs[1:]))


def _require_images(draft: Draft) -> None:
    require(draft.rank() == 4, "below opset 6 it takes only inputs of rank 4")


def _type_name_up(draft: Draft) -> None:
    name = str(draft.get("to")).upper()
    require(name in dict(TensorProto.DataType.items()), f"there is no element type {name!r}")
    draft.attrs["to"] = TensorProto.DataType.Value(name)


def _type_name_down(draft: Draft) -> None:
    draft.attrs["to"] = TensorProto.DataType.Name(draft.get("to"))


def _whole_power(draft: Draft) -> None:
    power = draft.get("p")
    require(float(power).is_integer(), f"later opsets have no p={power}")
    draft.attrs["p"] = int(power)


def _split_sizes_up(draft: Draft) -> None:
    if draft.input(1):
        draft.attrs["split"] = draft.constant(1).astype(np.int64).tolist()
    draft.set_input(1, None)


def _concat_axis_up(draft: Draft) -> None:
    draft.attrs["axis"] = 1 if (axis := draft.get("axis")) is None else axis


def _sequence_output_down(draft: Draft) -> None:
    draft.attrs["output_sequence"] = int(isinstance(draft.outputs[0], Value))


step("GlobalLpPool", 2, Change("p", up=_whole_power))
step("LpPool", 2, Change("p", up=_whole_power), relaxed("kernel_shape"))
step("Pad", 2, incompatible("paddings pads", "opset 1 does not settle the order of Pad's amounts"))
step("Split", 2, Change("split outputs... outputs", up=_split_sizes_up), Change("axis"))
# Its default direction was misspelt.
step("GRU", 3, new_attribute("linear_before_reset"), relaxed("Y_h direction"))
step("Concat", 4, Change("axis", up=_concat_axis_up))
step("Reshape", 5, _IN_PLACE, became_input("shape", 1))

step("Abs Add Ceil Div Dropout Elu Exp Floor HardSigmoid LeakyRelu Log Max Mean", 6, _IN_PLACE)
step("Min Mul Neg PRelu Reciprocal Relu Sigmoid Sqrt Sub Sum Tanh", 6, _IN_PLACE)
step("Clip", 6, _IN_PLACE, relaxed("min max"))
step("Selu", 6, _IN_PLACE, new_default("alpha"), new_default("gamma"))
step("InstanceNormalization", 6, _IN_PLACE, Change(down=_require_images))
step(
    "BatchNormalization",
    6,
    _IN_PLACE._replace(down=lambda draft: draft.attrs.update(consumed_inputs=[0, 0, 0, 1, 1])),
    Change(down=_require_images),
)
step("Cast", 6, Change("to", _type_name_up, _type_name_down))
step("Tile", 6, incompatible("tiles axis repeats", "below opset 6, Tile takes other inputs"))

step(
    "Add And Div Equal Greater Less Mul Or Pow Sub Xor",
    7,
    Change("axis broadcast", _numpy_broadcast_up, _numpy_broadcast_down),
)
step("Gemm", 7, dropped_hint("broadcast")._replace(down=lambda d: d.attrs.update(broadcast=1)))
step("PRelu", 7, Change("", _slopes_up, _slopes_down))
step("BatchNormalization Dropout", 7, Change("is_test", _test_mode_up, _test_mode_down))
step("GRU LSTM RNN", 7, dropped_hint("output_sequence")._replace(down=_sequence_output_down))
step("Max Mean Min Sum", 8, Change(down=_require_one_shape))
