import ml_dtypes
import numpy as np
import pytest

import graphedit as ge
from tests.quantized.support import grids, integers, notes, scales, unit
from tests.support import assert_same, data, floats, model, ops, run
from tests.zoo import path
from zoo.inputs import feeds


def stripped(proto):
    g = ge.load(proto).apply(ge.passes.strip_quantization)
    assert data(g.copy().apply(ge.passes.strip_quantization)) == data(g)
    return g.check()


@pytest.mark.parametrize(
    ("attrs", "shape", "dtype", "domain"),
    [
        ({}, (), np.int8, ""),
        ({}, (6,), np.uint8, ""),
        ({"axis": -2}, (8,), np.int16, ""),
        ({"axis": 0, "block_size": 3}, (3, 6), np.int8, ""),
        ({"axis": 1, "block_size": 2}, (8, 3), ml_dtypes.int4, ""),
        ({"axis": 1}, (6,), np.int16, "com.microsoft"),
        ({}, (), ml_dtypes.float8_e4m3fn, ""),
    ],
)
def test_weights_become_floats(attrs, shape, dtype, domain):
    g = ge.new()
    weights, zeros = ((np.abs(integers(*s)) // 20).astype(dtype) for s in ((8, 6), shape))
    zeros = np.asarray(zeros if dtype != ml_dtypes.float8_e4m3fn else np.zeros((), dtype))
    kernel = g.op.DequantizeLinear(weights, scales(*shape), zeros, **attrs)
    proto = g.add_output(g.add_input("x", np.float32, ["N", 8]) @ kernel).to_model()
    if domain:
        proto.graph.node[0].domain = proto.opset_import.add(domain=domain, version=1).domain
    g = stripped(proto)
    assert ops(g) == {"MatMul": 1} and [t.dtype for t in g.initializers] == [np.float32]
    assert_same(g, proto, tolerance=1e-6)


def test_nothing_is_rounded_any_more():
    g, x = stripped(unit("r = Tanh(d)", "N,4", "N,4")), floats(3, 4)
    assert ops(g) == {"Tanh": 1} and g.outputs.names == ["y"] and not g.initializers
    np.testing.assert_allclose(run(g, {"x": x})[0], np.tanh(x), rtol=1e-5)


def test_nodes_that_carry_integers_carry_floats():
    text = """(float[N,2,4] x, int64[3] i) => (float[N,4,2] y, float[3,6] e) {
        q = QuantizeLinear(x, s, z) m = MaxPool<kernel_shape = [2], strides = [2]>(q)
        a = Transpose<perm = [0, 2, 1]>(m) b = Concat<axis = 1>(a, m) y = DequantizeLinear(b, s, z)
        rows = Gather(w, i) e = DequantizeLinear(rows, t, u) }"""
    proto = model(text, w=integers(8, 6), **grids())
    g = stripped(proto)
    assert ops(g) == {"MaxPool": 1, "Transpose": 1, "Concat": 1, "Gather": 1}
    assert_same(g, proto, {"x": floats(3, 2, 4), "i": np.array([7, 0, 2])}, tolerance=0.02)


@pytest.mark.parametrize(
    ("body", "ceiling", "added"),
    [("r = Add(d, d)", 9, ["Relu"]), ("r = Mul(d, w)", 6, ["Clip"]), ("r = Sigmoid(d)", 1, [])],
)
def test_an_activation_that_the_range_stood_for_comes_back(body, ceiling, added):
    grid = {"t": np.array(ceiling / 255, "f"), "u": np.array(-128, np.int8)}
    proto = unit(body, "N,40", "N,40", w=np.float32([4]), **grid)
    g = stripped(proto)
    assert [node.op_type for node in g.nodes][1:] == added
    assert ("took over" in notes(g)) == bool(added)
    assert_same(g, proto, tolerance=0.1)


def test_integer_ports_keep_their_types():
    text = """(int8[N,4] x) => (int8[N,4] y) { a = DequantizeLinear(x, s, z) b = Neg(a)
        c = QuantizeLinear(b, s, z) d = DequantizeLinear(c, s, z) y = QuantizeLinear(d, t, u) }"""
    proto = model(text, **grids())
    g = stripped(proto)
    assert g.nodes.names == ["n_a", "n_b", "n_y"] and "n_a" in notes(g) and "n_y" in notes(g)
    assert_same(g, proto, {"x": integers(3, 4) // 2}, tolerance=0)


def test_a_pair_that_rescales_stays():
    text = (
        "(float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, t, z) }"
    )
    g = stripped(model(text, **grids()))
    assert len(g.nodes) == 2 and "the same scale" in notes(g)


def test_in_bodies_and_with_computed_scales():
    text = """(float[N,6] x, bool c) => (float[N,6] y) { q, a, b = DynamicQuantizeLinear(x)
        y = If(c) <then_branch = p () => (float[N,6] e) { e = DequantizeLinear(q, a, b) },
            else_branch = r () => (float[N,6] f) { k = DequantizeLinear(w, s) f = Add(x, k) }> }"""
    proto = model(text, w=integers(6), **grids())
    g = stripped(proto)
    assert ops(g) == {"If": 1, "Identity": 1, "Add": 1}
    assert_same(g, proto, tolerance=0.03)


@pytest.mark.parametrize("name", ["resnet", "dinov2"])
def test_the_float_model_comes_back(name):
    g, fed = stripped(path(f"{name}_qdq")), feeds(name)
    original = ge.load(path(name))
    assert ops(g) - ops(original) == {} and (ops(original) - ops(g)).keys() <= {"Identity"}
    expected = run(original, fed)[0]
    np.testing.assert_allclose(run(g, fed)[0], expected, atol=0.03 * np.abs(expected).max())
