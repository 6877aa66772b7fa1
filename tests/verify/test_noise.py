"""A gap that the reference's own rounding explains is no fault of the edit."""

import numpy as np
import pytest

import graphedit as ge
from tests.support import floats, graph
from tests.verify.outcomes import said

FAINT = """(float[N,8,6,6] x) => (float[N,8,6,6] y) {
    c = Conv(x, w) n = BatchNormalization(c, scale, bias, mean, variance) y = Sigmoid(n) }"""


def faint():
    """Its outputs are near 1e-5, where onnxruntime's Sigmoid moves in steps of a per cent."""
    ones = np.ones(8, np.float32)
    weights = {"scale": ones / 9, "bias": ones * -11.5, "mean": floats(8), "variance": ones * 3}
    return graph(FAINT, w=floats(8, 8, 1, 1), **weights)


def quantized(layers=12):
    g, random = ge.new(opset=17), np.random.default_rng(0)
    x = g.add_input("x", "float32", ["N", 128, 64])
    for _ in range(layers):
        x = g.op.MatMul(x, random.standard_normal((64, 64), np.float32) / 4)
        x = g.op.QuantizeLinear(
            g.op.Tanh(g.op.Div(x, np.float32(0.7))), np.float32(1 / 127), np.int8(0)
        )
        x = g.op.DequantizeLinear(x, np.float32(1 / 127), np.int8(0))
    return g.add_output(x.rename("y"))


def with_products(g, factor=1 + 5e-7):
    for node in g.find("Div"):
        node.replace("Mul", node.inputs[0], np.float32(factor / 0.7))
    return g


def test_a_fold_before_a_faint_sigmoid_is_not_blamed():
    g = faint().apply(ge.passes.fold_batch_norm)
    outcome = said(g, faint(), {"x": floats(16, 8, 6, 6)})
    assert (
        outcome.startswith("warning: Output 'y' differs") and "Rounding noise explains" in outcome
    )


def test_a_wrong_fold_there_still_is():
    g = faint().apply(ge.passes.fold_batch_norm)
    g.find("Conv")[0].inputs[2].map_value(lambda bias: bias + 0.2)
    assert said(g, faint()).startswith("error")


def test_another_rounding_in_a_quantized_model_is_not_blamed():
    outcome = said(with_products(quantized()), quantized())
    assert outcome.startswith("warning") and "the reference's own roundings move it" in outcome


def test_an_error_that_a_quantized_model_would_drown_is_found_where_it_begins():
    assert said(with_products(quantized(), 1.01), quantized()).startswith("error")


@pytest.mark.parametrize("options", [{"exact": True}, {"rtol": 1e-4, "atol": 1e-4}])
def test_a_tolerance_that_is_given_holds_whatever_the_noise(options):
    assert said(with_products(quantized()), quantized(), **options).startswith("error")


def test_compare_has_a_verdict_for_it():
    found = quantized().compare(with_products(quantized()), runs=0)
    assert found.outputs["y"].verdict == "noisy" and found.outputs["y"].largest > 1e-3
    assert not found.equal and "Rounding noise explains" in found.notes[0]


def test_a_pole_does_not_excuse_an_error_everywhere_else():
    text = "(float[N,4096] x) => (float[N,4096] y) { t = Tanh(x) s = Sub(t, c) r = Reciprocal(s) y = Mul(r, k) }"
    near = {"c": np.array(0.5, np.float32), "k": np.array(1, np.float32)}
    g = graph(text, **near | {"k": np.array(1.001, np.float32)})
    assert said(g, graph(text, **near)).startswith("error")
