"""`relayout` on inputs and outputs."""

import numpy as np
import pytest

import graphedit as ge
from tests.support import data, floats, graph, model, ops, refused, run

NHWC = """(float[N,H,W,3] x, float[1] gain) => (float[1] first, float[N,H,W,2] y) {
    a = Transpose<perm=[0,3,1,2]>(x)
    b = Conv(a, w)
    c = Transpose<perm=[0,2,3,1]>(b)
    y = Mul(c, gain)
    first = Neg(gain) }"""
W = floats(2, 3, 1, 1)


def test_an_nhwc_export_loses_its_transposes():
    original = model(NHWC, w=W)
    g = ge.load(original)
    x, y = g.tensor("x"), g.tensor("y")
    assert x.relayout("nhwc", "nchw") is x and y.relayout("nhwc", "nchw") is y
    assert (g.inputs.names, g.outputs.names) == (["x", "gain"], ["first", "y"])
    g = ge.load(g.apply(ge.passes.cancel_transposes).check().to_model())
    assert (g.inputs[0].shape, g.outputs[1].shape) == (("N", 3, "H", "W"), ("N", 2, "H", "W"))
    assert "Transpose" not in ops(g)
    feeds = {"x": floats(2, 4, 5, 3), "gain": floats(1)}
    turned = run(g, feeds | {"x": feeds["x"].transpose(0, 3, 1, 2)})[1]
    assert np.allclose(turned.transpose(0, 2, 3, 1), run(original, feeds)[1], atol=1e-6)


def test_each_is_one_step():
    g = graph(NHWC, w=W)
    before = data(g)
    g.tensor("x").relayout("nhwc", "nchw")
    g.tensor("y").relayout("nhwc", "nchw")
    assert data(g.undo().undo()) == before


def test_axes_of_size_1_come_and_go_and_other_readers_keep_their_layout():
    g = graph("(float[1,L,3] x) => (float[1,L,3] y, float[1,L,3] z) { y = Neg(x) z = Abs(y) }")
    assert g.tensor("x").relayout("nlc", "chl").shape == (3, 1, "L")
    assert g.tensor("y").relayout("nlc", "lwc").shape == ("L", 1, 3)
    value = floats(1, 4, 3)
    y, z = run(g.check(), {"x": value.transpose(2, 0, 1)})
    assert np.array_equal(y, -value.transpose(1, 0, 2)) and np.array_equal(z, abs(value))


def test_denotations_follow_their_axes_even_at_equal_sizes():
    original = model("(float[2,2] x) => (float[2,2] y) { y = Neg(x) }")
    for port in (*original.graph.input, *original.graph.output):
        port.type.tensor_type.shape.dim[0].denotation = "DATA_CHANNEL"
    g = ge.load(original)
    for port in (*g.inputs, *g.outputs):
        port.relayout("ct", "tc")
    saved = g.to_model().graph
    for port in (*saved.input, *saved.output):
        assert [dim.denotation for dim in port.type.tensor_type.shape.dim] == ["", "DATA_CHANNEL"]


def test_an_input_that_is_an_output_and_that_a_body_reads():
    g = graph("""(float[2,3] x, bool flag) => (float[2,3] x, float[2,3] y) {
        y = If(flag) <then_branch = a () => (float[2,3] t) { t = Neg(x) },
                      else_branch = b () => (float[2,3] e) { e = Abs(x) }> }""")
    g.tensor("x").relayout("ab", "ba")
    value = floats(2, 3)
    x, y = run(g.check(), {"x": value.T, "flag": np.array(True)})
    assert np.array_equal(x, value.T) and np.array_equal(y, -value)


def test_an_input_with_a_default_is_still_a_weight():
    g = graph("(float[2,2] x, float[2,2] w) => (float[2,2] y) { y = Add(x, w) }", w=floats(2, 2))
    assert np.array_equal(g.tensor("w").relayout("ab", "ba").value, floats(2, 2).T)


@pytest.mark.parametrize(
    ("name", "source", "target", "message"),
    [
        ("x", "hwc", "chw", "one letter for each"),
        ("y", "nhwc", "nchh", "none twice"),
        ("x", "nhwc", "chw", "has size N, so it must stay"),
        ("b", "nchw", "nhwc", "'b'"),
    ],
)
def test_refusals(name, source, target, message):
    g = graph(NHWC, w=W)
    with refused(g, message, ge.GraphEditError):
        g.tensor(name).relayout(source, target)
