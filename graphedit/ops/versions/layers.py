"""Version steps of the layers: products, pools, normalizations, recurrences and attention."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graphedit.ops import facts
from graphedit.ops.versions.changes import (
    from_front,
    incompatible,
    new_attribute,
    new_default,
    new_hint,
    new_input,
    new_output,
    number_like_input,
    shape_of,
    size_along,
)
from graphedit.ops.versions.draft import Draft, Value, require
from graphedit.ops.versions.table import Change, step
from graphedit.symbolic import Size, at_most

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_KEY, _MASK, _PAST_KEY = 1, 3, 4


def _give_a_bias(draft: Draft) -> None:
    if not draft.input(2):
        draft.set_input(2, Value.of([0], draft.dtype()))


def _gemm_of_matrices(draft: Draft) -> None:
    """Before opset 29, `A` had to be a matrix."""
    dims, (a, b, c) = draft.fact().dims, map(draft.input, range(3))
    if dims is not None and len(dims) == 2:
        return
    if draft.get("transA") and (rank := draft.rank()) > 1:
        a = draft.emit("Transpose", a, perm=[*range(rank - 2), rank - 1, rank - 2])
    if draft.get("transB"):
        b = draft.emit("Transpose", b, perm=[1, 0])
    alpha, beta = draft.get("alpha"), draft.get("beta")
    c = c if beta else None

    def factor(number: float) -> Value:
        require(draft.fact().elem not in facts.INTEGERS, "scaling integers needs a matrix there")
        return Value.of(number, draft.dtype())

    if c is not None:
        draft.then("Add", c if beta == 1 else draft.emit("Mul", c, factor(beta)))
    if alpha != 1:
        draft.then("Mul", factor(alpha))
    draft.become("MatMul", a, b)


def _keep_the_last_window_out(draft: Draft) -> None:
    """From opset 22, `ceil_mode` adds no window that would start in the padding.

    onnxruntime never adds it, but onnx's inference does, and would contradict fixed sizes.
    """
    if not any(draft.options("ceil_mode")) or draft.get("auto_pad") != "NOTSET":
        return
    kernel = draft.get("kernel_shape")
    ones, pads = [1] * len(kernel), draft.get("pads") or [0] * 2 * len(kernel)
    settings = kernel, draft.get("strides") or ones, draft.get("dilations") or ones
    drops = rounds_up = False
    for axis, (width, stride, dilation) in enumerate(zip(*settings, strict=False)):
        size = draft.size(2 + axis)
        if not isinstance(size, int):
            rounds_up |= stride > 1
            continue
        before, after = pads[axis], pads[axis + len(kernel)]
        slack = size + before + after - (width - 1) * dilation - 1
        if slack % stride:
            is_dropped = (slack // stride + 1) * stride >= size + before
            drops, rounds_up = drops or is_dropped, rounds_up or not is_dropped
    if drops:
        require(not rounds_up, "its last window starts in the padding, which needs opset 22")
        draft.attrs["ceil_mode"] = 0


def _require_spatial(draft: Draft) -> None:
    require(all(draft.options("spatial")), "later opsets have no spatial=0")
    draft.attrs.pop("spatial", None)


def _require_channels(draft: Draft) -> None:
    require(len(draft.fact().dims or ()) != 1, "an input of rank 1 needs opset 9")


def _require_inference(draft: Draft) -> None:
    is_training = any(draft.outputs[1:]) or any(draft.options("training_mode"))
    require(not is_training, "it is in training mode, whose outputs changed at opset 14")
    draft.attrs.pop("training_mode", None)
    del draft.outputs[1:]


def _scale_each_channel(draft: Draft) -> None:
    """Before opset 21, the scale and the bias had an entry for each group."""
    groups, channels = draft.get("num_groups"), draft.size(1)
    require(groups > 0, "it has no groups")
    if isinstance(channels, int):
        group_of_channel = Value.of(np.repeat(np.arange(groups), channels // groups), np.int64)
    else:
        members = draft.emit("Div", size_along(draft, 1), [groups])
        table = draft.emit("Expand", np.arange(groups, dtype=np.int64)[:, None], members)
        group_of_channel = draft.emit("Reshape", table, [-1])
    for index in (1, 2):
        require(draft.size(0, index) == groups, f"its {draft.role(index)} is not one per group")
        if (known := draft.known(index)) is not None and group_of_channel.load:
            draft.inputs[index] = Value.of(known[group_of_channel.load()])
        else:
            draft.inputs[index] = draft.emit("Gather", draft.inputs[index], group_of_channel)
    if draft.fact().elem == TensorProto.DOUBLE:
        draft.attrs["stash_type"] = TensorProto.DOUBLE


def _spell_out_normalization(draft: Draft) -> None:
    """Opset 29 made epsilon a setting, computes halves in float32, and reads no axes as all."""
    elem = draft.fact().elem
    is_default = all(each == draft.default("epsilon") for each in draft.options("epsilon"))
    if is_default and elem not in _HALVES and all(draft.options("axes")):
        draft.attrs.pop("epsilon", None)
        return
    x, given = draft.inputs[0], draft.get("axes")
    if given and min(given) < 0 and draft.target < 11:
        given = from_front(given, draft.rank())
    axes = {"axes": given} if given else {}
    epsilon = Value.of(draft.get("epsilon"), np.float32 if elem in _HALVES else draft.dtype())
    if elem in _HALVES:
        x = draft.emit("Cast", x, to=TensorProto.FLOAT)
    centred = draft.emit("Sub", x, draft.emit("ReduceMean", x, **axes))
    variance = draft.emit("ReduceMean", draft.emit("Mul", centred, centred), **axes)
    spread = draft.emit("Add", draft.emit("Sqrt", variance), epsilon)
    if elem in _HALVES:
        draft.become("Cast", draft.emit("Div", centred, spread), to=elem)
    else:
        draft.become("Div", centred, spread)


def _from_runtime_normalization(draft: Draft) -> None:
    """onnxruntime has an operator of this name below opset 9, for images."""
    require(draft.pop("normalize_variance") != 0, "later opsets have no normalize_variance=0")
    if draft.pop("across_channels"):
        draft.attrs["axes"] = [0, 1, 2, 3]


def _key_count(draft: Draft) -> Size | None:
    new, past = draft.size(-2, _KEY), draft.size(-2, _PAST_KEY) if draft.input(_PAST_KEY) else 0
    return None if new is None or past is None else new + past


def _counted_keys(draft: Draft) -> Value:
    present = [index for index in (_KEY, _PAST_KEY) if draft.input(index)]
    counts = [draft.emit("Gather", shape_of(draft, index), [-2]) for index in present]
    return draft.emit("Add", *counts) if len(counts) > 1 else counts[0]


def _mask_may_be_short(draft: Draft) -> bool:
    width = draft.size(-1, _MASK)
    return bool(draft.input(_MASK)) and (width is None or width != _key_count(draft))


def _broadcast_the_mask(draft: Draft) -> None:
    """A mask of width 1 was broadcast over the keys. From opset 24 it hides all but the first."""
    width = draft.size(-1, _MASK)
    if _mask_may_be_short(draft) and (width is None or not at_most(2, width)):
        draft.inputs[_MASK] = draft.emit("Expand", draft.inputs[_MASK], _counted_keys(draft))


def _pad_the_mask(draft: Draft) -> None:
    if _mask_may_be_short(draft):
        dtype, rank = draft.dtype(_MASK), draft.rank(_MASK)
        require(draft.fact(_MASK).elem not in facts.INTEGERS, "its mask may be too short there")
        width = draft.emit("Gather", shape_of(draft, _MASK), [-1])
        missing = draft.emit("Sub", _counted_keys(draft), width)
        pads = draft.emit("Concat", [0] * (2 * rank - 1), missing, axis=0)
        hidden = Value.of(False if dtype == np.bool_ else -np.inf, dtype)
        draft.inputs[_MASK] = draft.emit("Pad", draft.inputs[_MASK], pads, hidden)


def _image_scaler_up(draft: Draft) -> None:
    x, scale, bias = draft.inputs[0], draft.get("scale"), draft.get("bias") or [0.0]
    scaled = draft.emit("Mul", x, number_like_input(draft, 1.0 if scale is None else scale))
    draft.become("Add", scaled, number_like_input(draft, np.reshape(bias, (-1, 1, 1))))


_CEILING, _DILATIONS = new_attribute("ceil_mode"), new_attribute("dilations", 1)

step("Gemm", 11, Change("C", down=_give_a_bias))
step("Gemm", 29, Change(down=_gemm_of_matrices))

step("AveragePool", 7, new_attribute("count_include_pad"))
step("AveragePool", 10, _CEILING)
step("AveragePool", 19, _DILATIONS)
step("LpPool", 18, _CEILING, _DILATIONS)
step("MaxPool", 8, new_output("Indices", 1), new_hint("storage_order"))
step("MaxPool", 10, _CEILING, _DILATIONS)
step("AveragePool LpPool MaxPool", 22, Change(down=_keep_the_last_window_out))

step("BatchNormalization", 9, Change("spatial", _require_spatial, _require_channels))
step(
    "BatchNormalization",
    14,
    Change(
        "training_mode mean var saved_mean saved_var input_mean input_var running_mean running_var",
        _require_inference,
        _require_inference,
    ),
)
step(
    "GroupNormalization",
    21,
    incompatible("stash_type", "ONNX has withdrawn the GroupNormalization of opset 18")._replace(
        up=_scale_each_channel
    ),
)
step(
    "MeanVarianceNormalization",
    9,
    incompatible("", "MeanVarianceNormalization came with opset 9")._replace(
        up=_from_runtime_normalization
    ),
)
# From 13 to 28, onnx's checker fails on a node that leaves its axes out.
step("MeanVarianceNormalization", 13, new_default("axes"))
step(
    "MeanVarianceNormalization",
    29,
    Change("epsilon", down=_spell_out_normalization),
    new_default("axes"),
)

step("GRU LSTM RNN", 14, new_attribute("layout"))
step("CausalConvWithState", 29, new_attribute("dilation"))
step("LinearAttention", 29, new_attribute("v_num_heads"), new_output("states", 2))
step(
    "Attention",
    24,
    new_input("nonpad_kv_seqlen", 6),
    Change("", _broadcast_the_mask, _pad_the_mask),
)
step("Attention", 25, new_attribute("left_window_size"), new_attribute("right_window_size"))

# ONNX's experimental operators. Its schemas have forgotten them; onnxruntime runs them up to 9.
step("ImageScaler", 10, Change(up=_image_scaler_up))
step(
    "ATen Affine ConstantFill Crop DynamicSlice GRUUnit GivenTensorFill ParametricSoftplus Scale "
    "ScaledTanh",
    10,
    incompatible("", "it was experimental, and is gone from opset 10")._replace(down=None),
)
