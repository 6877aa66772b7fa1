import numpy as np
import pytest

import graphedit as ge
from tests.quantized.support import assert_same_steps, fused, grids, integers, notes, scales, unit
from tests.support import assert_same, floats, model, ops

NORM = {
    "gain": np.float32([1.5, -0.7, 0, 0.2, -2, 1]),
    "shift": floats(6),
    "mean": floats(6, seed=1),
    "variance": floats(6, seed=2) ** 2 + 0.5,
}
NORMALIZE = "BatchNormalization(c, gain, shift, mean, variance)"


def normalized(layer, x, w, axis, opset=17):
    size = () if axis is None else (w[axis],)
    y = ",".join("?" * len(x.split(",")))
    text = f"""(float[{x}] x) => (float[{y}] y) {{
        k = DequantizeLinear{"" if axis is None else f"<axis = {axis}>"}(w, ws, wz)
        c = {layer} y = {NORMALIZE} }}"""
    weights = {"w": integers(*w), "ws": scales(*size), "wz": np.zeros(size, np.int8)}
    return model(text, opset, b=floats(6, seed=3), **NORM, **weights)


@pytest.mark.parametrize(
    ("layer", "x", "w", "axis"),
    [
        ("Conv(x, k, b)", "N,4,5,5", (6, 4, 3, 3), 0),
        ("Conv<group = 2>(x, k)", "N,4,5", (6, 2, 3), None),
        ("ConvTranspose(x, k, b)", "N,4,5,5", (4, 6, 2, 2), 1),
        ("ConvTranspose<group = 6>(x, k)", "N,6,5,5", (6, 1, 2, 2), 0),
        ("Gemm<alpha = 2.0, beta = 0.5>(x, k, b)", "N,4", (4, 6), 1),
        ("Gemm<transB = 1>(x, k)", "N,4", (6, 4), -2),
    ],
)
def test_it_goes_into_the_scales(layer, x, w, axis):
    proto = normalized(layer, x, w, axis)
    g = ge.load(proto).apply(ge.passes.fold_batch_norm)
    dequantizer, _ = g.nodes
    assert dequantizer.inputs[0].dtype == np.int8 and not dequantizer.inputs[2].value.any()
    assert dequantizer.inputs[1].shape == (6,) and (dequantizer.inputs[1].value > 0).all()
    assert_same(g, proto)


def test_integers_that_cannot_change_sign():
    weights = integers(6, 4)
    weights[1, 0] = -128
    g = ge.load(normalized("Gemm<transB = 1>(x, k)", "N,4", (6, 4), 0))
    g.tensor("w").set_value(weights)
    proto = g.to_model()
    assert not g.apply(ge.passes.fold_batch_norm).find("BatchNormalization")
    assert "negative scale" in notes(g)
    assert_same(g, proto)


@pytest.mark.parametrize(("axis", "opset"), [(1, 17), (None, 11)])
def test_scales_that_cannot_lie_along_the_outputs(axis, opset):
    g = ge.load(normalized("Conv(x, k)", "N,4,5", (6, 4, 3), axis, opset))
    assert ops(g.apply(ge.passes.fold_batch_norm))["BatchNormalization"] == 1
    assert "a scale for each output channel" in notes(g)


def test_a_unit_comes_of_it_with_its_integer_bias():
    body = f"""k = DequantizeLinear<axis = 0>(w, ws) e = DequantizeLinear<axis = 0>(b, bs)
        c = Conv(d, k, e) r = {NORMALIZE}"""
    weights = {"w": integers(6, 4, 3, 3), "ws": scales(6), "bs": scales(6) * grids()["s"]}
    proto = unit(body, "N,4,9,9", "N,6,7,7", b=integers(6).astype(np.int32) * 40, **weights, **NORM)
    g = ge.load(proto).apply(ge.passes.fold_batch_norm)
    data, kernel, bias = (tensor.producer.inputs for tensor in g.find("Conv")[0].inputs)
    assert bias[0].dtype == np.int32 and fused(g)["QLinearConv"] == 1
    np.testing.assert_array_equal(bias[1].value, data[1].value * kernel[1].value)
    assert_same_steps(g, proto)


def test_no_rounding_is_folded_across():
    g = ge.load(unit(f"r = {NORMALIZE.replace('(c', '(d')}", "N,6", "N,6", **NORM))
    assert ops(g.apply(ge.passes.fold_batch_norm))["BatchNormalization"] == 1
    assert "what it reads is quantized" in notes(g)
