"""`fold_into_weights`: what it folds, what it leaves, and what that costs."""

import pickle
import tracemalloc

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit.passes import fold_into_weights
from tests.passes.test_passes import batch_norm
from tests.support import assert_same, data, floats, graph, sampled

IMAGE, TOKENS, ROWS = ("N", 4, 5, 5), ("N", 3, 4), ("N", 4)
PER_CHANNEL, ROW = floats(4, 1, 1) + 3, floats(4) + 3
AROUND = [0, 0, 1, 0, 0, 0, 1, 2]


def built(fn, shape, opset=21, dtype=np.float32):
    g = ge.new(opset)
    return g.add_output(fn(g.op, g.add_input("x", dtype, shape)), "y")


def left_of(g):
    """The operators after the pass, which must keep the results and the file's size."""
    before = g.to_model()
    after = data(g.apply(fold_into_weights))
    assert_same(g, before, sampled(before, 1), sampled(before, 4))
    assert data(g.apply(fold_into_weights)) == after
    assert g.inputs.names == ["x"] and g.outputs.names == [o.name for o in before.graph.output]
    return " ".join(node.op_type for node in g.find() if node.op_type != "Constant")


def conv(op, x, group=1, op_type="Conv", **attrs):
    return op(op_type, x, floats(4, 4 // group, 3, 3), group=group, **attrs)


def linear(x):
    return x @ floats(4, 4) + floats(4)


def pooled(op, op_type, x, value=0.0, **attrs):
    return op(op_type, op.Pad(x, AROUND, value), kernel_shape=[3, 3], **attrs)


CASES = [
    (IMAGE, "Conv", lambda op, x: 1 - conv(op, x, 2, pads=[1] * 4) / PER_CHANNEL),
    (IMAGE, "Conv", lambda op, x: conv(op, (x - PER_CHANNEL) / PER_CHANNEL, 2)),
    (IMAGE, "Conv", lambda op, x: conv(op, (x / 1000 - 0.45) / 0.2)),
    (IMAGE, "Conv", lambda op, x: batch_norm(op, conv(op, batch_norm(op, x, 4), 4), 4)),
    (IMAGE, "Conv", lambda op, x: conv(op, op.Pad(-x, AROUND), pads=[1, 0, 0, 1])),
    (IMAGE, "Conv", lambda op, x: conv(op, op.Pad(x, AROUND), auto_pad="VALID")),
    (IMAGE, "Add Conv", lambda op, x: conv(op, x * PER_CHANNEL + PER_CHANNEL, pads=[1] * 4)),
    (IMAGE, "Add Conv", lambda op, x: conv(op, op.Pad(x + 1, AROUND))),
    (IMAGE, "Add Conv", lambda op, x: conv(op, x + 1, auto_pad="SAME_LOWER")),
    (IMAGE, "Pad Conv", lambda op, x: conv(op, op.Pad(x, AROUND, 1.0))),
    (IMAGE, "Pad Conv", lambda op, x: conv(op, op.Pad(x, AROUND, mode="reflect"))),
    (IMAGE, "Pad Conv", lambda op, x: conv(op, op.Pad(x, [0, 0, -1, 0] * 2))),
    (IMAGE, "Pad Conv", lambda op, x: conv(op, op.Pad(x, [1, 0, 1, 0] * 2))),
    (IMAGE, "Pad Conv", lambda op, x: conv(op, op.Pad(x, AROUND), auto_pad="SAME_UPPER")),
    (IMAGE, "Conv Mul", lambda op, x: conv(op, x, pads=[1, 1, 0, 0]) * ROW),
    (IMAGE, "Conv Div", lambda op, x: 2 / (conv(op, x))),
    (IMAGE, "Conv Mul", lambda op, x: conv(op, x) * np.full([1] * 5, 2, np.float32)),
    (("N", 1, 5, 5), "Mul Conv", lambda op, x: conv(op, x * PER_CHANNEL)),
    (IMAGE, "Relu Conv Relu", lambda op, x: op.Relu(conv(op, op.Relu(x / 3))) * 2),
    (IMAGE, "Conv Relu Mul", lambda op, x: op.Relu(conv(op, x)) * -2),
    (IMAGE, "ConvTranspose", lambda op, x: conv(op, x * PER_CHANNEL, 2, "ConvTranspose") * PER_CHANNEL + 1),
    (IMAGE, "Add ConvTranspose", lambda op, x: conv(op, x + 1, 1, "ConvTranspose")),
    (IMAGE, "ConvTranspose", lambda op, x: conv(op, op.Pad(x, AROUND), 1, "ConvTranspose", pads=[2] * 4, strides=[2, 1])),
    (IMAGE, "BatchNormalization", lambda op, x: batch_norm(op, x * PER_CHANNEL - 1, 4) / 3 + PER_CHANNEL),
    (IMAGE, "BatchNormalization", lambda op, x: batch_norm(op, batch_norm(op, x, 4), 4)),
    (IMAGE, "Mul BatchNormalization", lambda op, x: batch_norm(op, x * 0, 4)),
    (IMAGE, "InstanceNormalization", lambda op, x: op.InstanceNormalization(x, ROW, ROW) * PER_CHANNEL),
    (IMAGE, "Pad AveragePool", lambda op, x: pooled(op, "AveragePool", x)),
    (IMAGE, "Pad AveragePool", lambda op, x: pooled(op, "AveragePool", x, pads=[1, 0, 0, 0])),
    (("N", 4, "H", 5), "AveragePool", lambda op, x: op.AveragePool(op.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3])),
    (("N", 4, "H", 5), "Pad AveragePool", lambda op, x: op.AveragePool(op.Pad(x, [0, 0, 2, 1] * 2), kernel_shape=[3, 3])),
    (IMAGE, "MaxPool", lambda op, x: pooled(op, "MaxPool", x, -np.inf)),
    (IMAGE, "Relu MaxPool", lambda op, x: pooled(op, "MaxPool", op.Relu(x))),
    (IMAGE, "Pad MaxPool", lambda op, x: pooled(op, "MaxPool", x)),
    (ROWS, "Gemm", lambda op, x: op.Gemm(x * ROW - 1, floats(4, 4), ROW, alpha=2.0, beta=3.0, transB=1) * ROW),
    (ROWS, "Gemm", lambda op, x: linear(x)),
    (ROWS, "Gemm", lambda op, x: batch_norm(op, x @ floats(4, 4), 4)),
    (ROWS, "Gemm Mul", lambda op, x: op.Gemm(x, floats(4, 4), x) * ROW),
    (ROWS, "Sub Gemm", lambda op, x: linear(x - 1e6) / 1e6),
    (ROWS, "MatMul Add", lambda op, x: x @ floats(4, 4) + floats(2, 1, 4)),
    ((1, 4), "MatMul Add", lambda op, x: x @ floats(4, 4) + floats(3, 4)),
    (TOKENS, "MatMul Add", lambda op, x: linear(x * ROW + ROW) * ROW - 1),
    (TOKENS, "MatMul", lambda op, x: op.MatMul(floats(2, 3), x * floats(3, 1)) * floats(2, 1)),
    (TOKENS, "Add MatMul", lambda op, x: (x + 1) @ floats(4, 4)),
    (TOKENS, "MatMul Add Reshape Transpose", lambda op, x: op.Transpose(op.Reshape(linear(x), [0, 3, 2, 2])) / 8),
    (("N", 4, 4), "MatMul Transpose Mul", lambda op, x: op.Transpose(x @ floats(4, 4), perm=[0, 2, 1]) * ROW),
    (TOKENS, "LayerNormalization", lambda op, x: op.LayerNormalization(x, ROW) * ROW + 1),
    (TOKENS, "LayerNormalization Mul", lambda op, x: op.LayerNormalization(x, ROW) * floats(3, 1)),
    (TOKENS, "MatMul Mul Add", lambda op, x: (y := x @ floats(4, 4)) * 2 + y),
    (TOKENS, "MatMul Add Transpose MatMul", lambda op, x: x @ op.Transpose(linear(x), perm=[0, 2, 1]) * 0.5),
    (("N", 4, 4), "MatMul MatMul Mul", lambda op, x: (y := x @ floats(4, 4)) @ y * 0.5),
    # onnxruntime fuses these only with their last nodes.
    (TOKENS, "MatMul Add Transpose MatMul Div", lambda op, x: x @ op.Transpose(linear(x), perm=[0, 2, 1]) / 2),
    (TOKENS, "Div Erf Add Mul Mul MatMul", lambda op, x: x * (op.Erf(x / 2**0.5) + 1) * 0.5 @ floats(4, 4)),
    (TOKENS, "Abs Sqrt Div Mul Add MatMul Add", lambda op, x: linear(x / op.Sqrt(op.Abs(x)) * ROW + ROW)),
]  # fmt: skip


@pytest.mark.parametrize(("shape", "left", "fn"), CASES)
def test_what_is_left(shape, left, fn):
    assert left_of(built(fn, shape)) == left


def test_verify_has_no_doubt_of_a_scale_that_was_moved_from_an_output():
    g = built(lambda op, x: op.Relu(op.Transpose(linear(x))) * 3, TOKENS)
    assert not g.apply(fold_into_weights, verify=True).find("Mul")


def test_integers_and_overridable_weights_stay():
    weights = np.eye(4, dtype=np.int32)
    g = built(lambda op, x: x @ weights / 2 + 1, ROWS, dtype=np.int32)
    assert data(g.copy().apply(fold_into_weights)) == data(g)
    text = "(float[N,4] x, float[4,4] w) => (float[N,4] y) { m = MatMul(x, w) y = Neg(m) }"
    g = graph(text, w=floats(4, 4))
    assert data(g.copy().apply(fold_into_weights)) == data(g)


def test_a_quantized_unit_stays_whole():
    def fn(op, x):
        y = conv(op, op.DequantizeLinear(op.QuantizeLinear(x, 0.1), 0.1)) * 2
        return op.DequantizeLinear(op.QuantizeLinear(y, 0.1), 0.1)

    assert "Conv Mul" in left_of(built(fn, IMAGE))


def test_a_shared_weight_is_not_copied_and_a_scalar_does_not_become_a_large_bias():
    def shared(op, x):
        w = x.graph.constant(floats(4, 4, 3, 3))
        return batch_norm(op, op.Conv(x, w), 4) + op.Conv(x, w) * 2

    assert left_of(built(shared, IMAGE)) == "Conv BatchNormalization Conv Mul Add"
    g = built(lambda op, x: op.Conv(x, floats(500, 1, 1)) + 1, ("N", 1, 2))
    assert left_of(g) == "Conv Add"


@pytest.mark.parametrize(
    ("factors", "count"), [([2, 3], 1), ([1e3, 1], 2), ([1e-7, 1e-7], 2), ([1e-7, 1], 2)]
)
def test_float16_weights_neither_overflow_nor_fade(factors, count):
    weights, x = np.float16([[100, 0.01], [0.5, 2]]), np.float16([[0.25, 0.5]])
    g = built(lambda op, x: x * np.float16(factors) @ weights, (1, 2), dtype=np.float16)
    expected = ReferenceEvaluator(g.to_model()).run(None, {"x": x})
    assert len(g.apply(fold_into_weights).nodes) == count
    actual = ReferenceEvaluator(g.to_model()).run(None, {"x": x})
    np.testing.assert_allclose(actual, expected, 2e-3)


def test_it_works_in_a_body_on_outer_weights_and_in_a_function():
    text = """(float[N,4] x, bool c) => (float[N,4] y) {
        outer = MatMul(x, v)
        y = If(c) <then_branch = t () => (float[N,4] a) { m = MatMul(x, w) a = Neg(m) },
                   else_branch = e () => (float[N,4] b) { b = Neg(outer) }> }"""
    g = graph(text, v=floats(4, 4), w=floats(4, 4, seed=1))
    before = g.to_model()
    assert g.apply(fold_into_weights).find("Neg").names == ["n_b"]
    assert_same(g, before)

    text = """(float[N,2] x) => (float[N,2] y) { y = my.F(x) }
    <domain: "my", opset_import: ["": 17]> F (p) => (q) {
        w = Constant<value = float[2,2] {1, 2, 3, 4}>() k = Constant<value_float = 3.0>()
        s = Mul(k, p) m = MatMul(s, w) q = Neg(m) }"""
    g = graph(text, 17, 9, '"my": 1')
    before, (function,) = g.to_model(), g.functions.values()
    assert not function.apply(fold_into_weights).find(["Mul", "Neg"])
    assert_same(g, before)


def test_no_name_comes_to_stand_for_another_value():
    g = built(lambda op, x: op.Relu(op.Transpose(linear(op.Identity(x * 2))) * 3), TOKENS)
    feeds, names = {"x": floats(2, 3, 4)}, [node.output.name for node in g.nodes]
    before = g.run(feeds, outputs=names)
    kept = [n.output.name for n in g.apply(fold_into_weights).nodes if n.output.name in names]
    assert len(g.nodes) == 5 and len(kept) == 2
    for name, value in g.run(feeds, outputs=kept).items():
        np.testing.assert_allclose(value, before[name], 1e-4, 1e-4)


@pytest.mark.parametrize("skipped", ["fold_batch_norm", "fold_into_weights"])
def test_optimize_skips_each_of_the_two_steps(skipped):
    g = built(lambda op, x: batch_norm(op, conv(op, x * PER_CHANNEL), 4), IMAGE)
    left = {node.op_type for node in g.optimize(skip=[skipped]).nodes}
    assert left == {"Conv", "BatchNormalization" if "batch" in skipped else "Mul"}


@pytest.fixture
def large(tmp_path):
    """Grouped, with rows that do not divide a block, and the weights that it should come to have."""
    weights, before, after = floats(900, 300, 7), floats(900, 1), floats(900, 1, seed=1)
    g = built(lambda op, x: op.Conv(x * before, weights, group=3) * after, (1, 900, 7))
    g.save(tmp_path / "large.onnx")
    inputs = before.reshape(3, 1, 300, 1).repeat(300, 1).reshape(900, 300, 1)
    return tmp_path / "large.onnx", weights * inputs * after[:, None]


def test_changed_weights_are_not_held_in_memory(large, tmp_path):
    path, expected = large
    ge.load(path).apply(fold_into_weights).save(tmp_path / "warm.onnx")
    tracemalloc.start()
    ge.load(path).apply(fold_into_weights).save(tmp_path / "folded.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < expected.nbytes / 5
    (node,) = ge.load(tmp_path / "folded.onnx").nodes
    np.testing.assert_allclose(node.inputs[1].value, expected, 1e-5)


@pytest.mark.parametrize("external", [False, True])
def test_changed_weights_survive_saving_over_their_file_and_pickling(large, external):
    path, expected = large
    ge.load(path).save(path, external_data=external)
    g = ge.load(path).apply(fold_into_weights)
    g.save(path)
    g.save(path)
    for each in g, ge.load(path), pickle.loads(pickle.dumps(g)), g.copy():
        np.testing.assert_allclose(each.find("Conv")[0].inputs[1].value, expected, 1e-5)


def test_a_pickle_has_changed_weights_whose_file_is_lost(large):
    path, expected = large
    g = ge.load(path).apply(fold_into_weights)
    pickled = pickle.dumps(g)
    path.write_bytes(b"lost")
    with pytest.raises(ge.LoadError, match="was changed or removed"):
        g.nodes[0].inputs[1].value  # noqa: B018
    np.testing.assert_allclose(pickle.loads(pickled).nodes[0].inputs[1].value, expected, 1e-5)
