from functools import partial

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings.linear import conv, conv_transpose, either_conv, fourier
from tests.support import floats, ops, refused, run
from tests.targets.lowerings.drawn import assert_lowers_drawn, normal, pick, some_axes
from tests.targets.lowerings.support import (
    Fixed,
    assert_equal_outputs,
    assert_lowers,
    lowered,
    one_node,
)

UNSURE = ["runtimes differ", "is not fixed", "no fixed size"]


def draw(operator, rng):
    count, group, opset = pick(rng, 1, 1, 2, 2, 3), pick(rng, 1, 1, 2, 3), pick(rng, 9, 11, 13, 18)
    kernel, strides, dilations = (rng.integers(1, most, count) for most in (6, 4, 3))
    mode = pick(rng, *["NOTSET"] * 4, "VALID", "SAME_UPPER", "SAME_LOWER")
    if rng.random() < 0.4 or (operator == "Conv" and "SAME" in mode):  # onnxruntime refuses that.
        dilations[:] = 1
    reach, pads = (kernel - 1) * dilations + 1, rng.integers(0, 3, 2 * count) * (mode == "NOTSET")
    inputs, outputs = rng.integers(1, 3, 2)
    settings = {"strides": strides, "dilations": dilations, "group": group, "auto_pad": mode}
    if operator == "Conv":
        sizes = np.maximum(reach - pads[:count] - pads[count:], 1) + rng.integers(0, 5, count)
        weights = normal(rng, group * outputs, inputs, *kernel)
    else:
        sizes = rng.integers(1, 5, count)
        weights = normal(rng, group * inputs, outputs, *kernel)
        whole = (sizes - 1) * strides + reach
        pads = np.minimum(pads, np.tile((whole - 1) // 2, 2))
        if rng.random() < 0.25:
            settings["output_shape"] = np.maximum(whole + rng.integers(-3, strides), 1)
            pads[:] = 0
        elif rng.random() < 0.5:
            settings["output_padding"] = rng.integers(0, strides)
    settings["pads"] = pads if pads.any() else None
    settings["kernel_shape"] = pick(rng, kernel, None)
    bias, x = normal(rng, group * outputs), normal(rng, rng.integers(1, 3), group * inputs, *sizes)
    operands = x, pick(rng, weights, *[Fixed(weights)] * 2), pick(rng, bias, Fixed(bias), None)
    free = some_axes(rng, x.ndim) if opset > 9 else []
    return one_node(operator, *operands, opset=opset, free=free, **settings)


EITHER = [
    (either_conv.conv_with_stated_pads, ["already"]),
    (either_conv.conv1d_as_conv2d, ["not 1-D"]),
    (either_conv.conv_then_bias, ["no bias"]),
    (either_conv.conv_without_dilations, ["no dilations", "not constant"]),
    (either_conv.conv_for_each_group, ["one group"]),
    (either_conv.conv_without_groups, ["one group", "not constant"]),
]


@pytest.mark.parametrize(
    ("lowering", "declines"),
    [
        (conv.conv_as_matmul, []),
        (conv.conv_after_pad, ["pads nothing"]),
        (conv.conv_of_blocks, ["no common factor"]),
        (conv.conv_without_strides, ["no strides"]),
        (conv.conv_of_short_kernels, ["already"]),
        (conv.conv_for_each_tap, ["one position"]),
        (conv.conv3d_as_conv2d, ["at most two"]),
        (conv_transpose.conv_transpose_as_conv, []),
        (conv_transpose.conv_transpose_then_crop, ["no pads"]),
        *((lowering, declines) for both, declines in EITHER for lowering in both.values()),
    ],
    ids=lambda value: f"{value.operators[0]}-{value.name}" if hasattr(value, "name") else "",
)
def test_convolutions(lowering, declines):
    count = 30 if lowering is conv_transpose.conv_transpose_as_conv else 5
    assert_lowers_drawn(lowering, partial(draw, *lowering.operators), count, declines + UNSURE)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("mode", ["NOTSET", "SAME_LOWER"])
def test_a_lowered_convolution_takes_every_size(operator, mode):
    weights = Fixed(floats(2, 2, 4, 3))
    proto, _ = one_node(
        operator, floats(1, 2, 5, 5), weights, free=(0, 2, 3), strides=[2, 2], auto_pad=mode
    )
    g = ge.load(proto).lower(operator)
    assert operator not in ops(g)
    for shape in [(1, 2, 4, 3), (3, 2, 7, 8), (2, 2, 10, 5)]:
        feeds = {"x0": floats(*shape)}
        assert_equal_outputs(run(g, feeds), run(proto, feeds))


def test_upsampling_in_2d_stays_at_rank_4_and_computes_no_zeros():
    proto, feeds = one_node(
        "ConvTranspose", floats(1, 3, 5, 5), Fixed(floats(3, 2, 4, 4)), strides=[2, 2], pads=[1] * 4
    )
    g = assert_lowers(conv_transpose.conv_transpose_as_conv, proto, feeds)
    assert max(node.output.ndim for node in g.find()) == 4
    assert [node.inputs[1].value.shape for node in g.find("Conv")] == [(8, 3, 2, 2)]


def test_many_groups_are_joined_into_blocks():
    proto, feeds = one_node("Conv", floats(1, 150, 4), Fixed(floats(150, 1, 3)), group=150)
    assert ops(assert_lowers(either_conv.conv_without_groups["Conv"], proto, feeds))["Conv"] == 3


def as_pairs(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


def as_complex(pairs):
    return pairs[..., 0] + (1j * pairs[..., 1] if pairs.shape[-1] == 2 else 0)


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("transform", [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft])
def test_dft(opset, transform):
    name = transform.__name__
    settings = {"inverse": int(name[0] == "i"), "onesided": int("r" in name)}
    for axis, period, free in [(None, None, (0,)), (1, 9, ()), (-2, 3, (2,)), (1, 8, (0, 1))]:
        x = floats(2, 5, 4, {"rfft": 1, "irfft": 2}.get(name, 1 + (period == 9)))
        proto, feeds = one_node("DFT", x, period, opset=opset, axis=axis, free=free, **settings)
        along = (axis or (1 if opset == 17 else -2)) % 4
        expected = as_pairs(transform(as_complex(x), period, along))
        expected = expected[..., :1] if name == "irfft" else expected
        assert_equal_outputs(run(lowered(fourier.dft_as_matmul, proto), feeds), [expected])


def test_stft():
    def draw_stft(rng):
        dtype, parts = pick(rng, np.float32, np.float64), pick(rng, 1, 1, 2)
        taps, step = int(rng.integers(2, 9)), int(rng.integers(1, 6))
        window = normal(rng, taps, dtype=dtype)
        window = pick(rng, window, Fixed(window), None)
        signal = normal(rng, 2, taps + rng.integers(0, 9), parts, dtype=dtype)
        length = taps if window is None else pick(rng, taps, None)
        onesided = pick(rng, 0, 1) if parts == 1 else 0
        free = some_axes(rng, 2)
        return one_node("STFT", signal, step, window, length, onesided=onesided, free=free)

    def by_numpy(proto, feeds):
        (node,) = ge.load(proto).find()
        signal, window = feeds["x0"], feeds.get("x2", node.argument("window"))
        taps = node.argument("frame_length") or len(window)
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(signal), taps, 1)
        spectra = np.fft.fft(
            frames[:, :: node.argument("frame_step")] * np.r_[1 if window is None else window]
        )
        bins = taps // 2 + 1 if node.argument("onesided") else taps
        return [as_pairs(spectra[..., :bins]).astype(signal.dtype)]

    assert_lowers_drawn(fourier.stft_as_conv, draw_stft, judge=by_numpy)
    speech = one_node("STFT", floats(1, 2000, 1), 160, Fixed(np.hanning(400).astype("f")))
    assert_lowers(fourier.stft_as_conv, *speech, tolerance=2e-3)


def test_a_long_transform_is_refused():
    g = ge.load(one_node("DFT", floats(1, 2**16, 1))[0])
    with refused(g, "LOWERED_BYTES"):
        g.lower("DFT")


@pytest.mark.parametrize(
    ("limits", "made"),
    [
        ({"group": [1]}, {"Slice": 2, "Conv": 2, "Concat": 1}),
        ({"dilations": [1]}, {"Conv": 1}),
        ({"pads": [0]}, {"Pad": 1, "Conv": 1}),
        ({"strides": [1], "rank": [4]}, {"Unsqueeze": 1, "Conv": 1, "Squeeze": 1, "Slice": 1}),
    ],
)
def test_only_the_settings_that_a_target_limits_are_changed(limits, made):
    settings = {"strides": [2], "dilations": [2], "pads": [1, 1], "group": 2}
    operands = floats(1, 4, 12), Fixed(floats(6, 2, 4)), Fixed(floats(6))
    proto, feeds = one_node("Conv", *operands, **settings)
    g = ge.load(proto).fit(ge.Target(name="chip", limits={"Conv": limits}))
    assert ops(g) == made
    assert_equal_outputs(run(g, feeds), run(proto, feeds))
