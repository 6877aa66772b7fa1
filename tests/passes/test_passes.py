import math

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit import passes
from tests import real_models
from tests.support import NESTED, assert_same, data, floats, graph, model, ops, refused


def applied(g, *steps, feeds=(), tolerance=1e-4):
    """Checks that the outputs stay, and that a second run changes nothing."""
    before = g.to_model()
    for step in steps:
        once = data(g.apply(step))
        assert data(g.apply(step)) == once
    assert_same(g, before, *feeds, tolerance=tolerance)
    return ops(g)


def built(fn, shape=("N", 3, 4), opset=20, dtype=np.float32):
    g = ge.new(opset)
    return g.add_output(fn(g.op, g.add_input("x", dtype, shape)), "y")


GATES = [
    lambda op, x: op.Erf(x / math.sqrt(2)),
    lambda op, x: op.Erf(0.7071067811865476 * x),
    lambda op, x: op.Tanh(0.7978845608028654 * (x + 0.044715 * x**3)),
    lambda op, x: op.Tanh((x * (x * x) * 0.044715 + x) * 0.7978845608028654),
    lambda op, x: op.Tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)),
]


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(
    "order",
    [
        lambda x, s: x * (s + 1) * 0.5,
        lambda x, s: 0.5 * x * (1 + s),
        lambda x, s: x * (0.5 * (1 + s)),
        lambda x, s: (x / 4) * (2 * s + 2),
        lambda x, s: -x * (-1 - s) / 2,
        lambda x, s: x * (s + np.ones((1, 1, 1), np.float32)) * 0.5,
    ],
)
def test_gelu_in_every_spelling(gate, order):
    g = built(lambda op, x: order(x, gate(op, x)))
    assert applied(g, passes.fuse_gelu) == {"Gelu": 1}
    assert "Gelu" not in applied(g, passes.decompose_gelu)
    assert applied(g, passes.fuse_gelu) == {"Gelu": 1}


def mean(op, x):
    return op.ReduceMean(x, axes=[-1])


def centred(op, x):
    return x - mean(op, x)


def variance(op, x):
    return mean(op, (c := centred(op, x)) * c) + 1e-3


def normalize(op, x, axes):
    centred = x - op.ReduceMean(x, axes=axes)
    return centred / op.Sqrt(op.ReduceMean(centred**2, axes=axes) + 1e-3)


@pytest.mark.parametrize(
    ("fn", "left"),
    [
        (lambda op, x: normalize(op, x, [2]) * floats(4) + floats(4, seed=1), {}),
        (lambda op, x: normalize(op, x, [-2, -1]) * floats(4) + 2, {}),
        (lambda op, x: normalize(op, x, [-1]) * floats(1, 1, 4), {}),
        (lambda op, x: normalize(op, x, [-1]), {}),
        (lambda op, x: normalize(op, x, [-1]) / (floats(4) + 5) - floats(4, seed=1), {}),
        (lambda op, x: floats(4) * centred(op, x) * variance(op, x) ** -0.5, {}),
        (
            lambda op, x: (
                x * (k := 1 / op.Sqrt(variance(op, x)) * floats(4)) + (2 - mean(op, x) * k)
            ),
            {},
        ),
        (lambda op, x: normalize(op, x, [-1]) * floats(4) + x, {"Add": 1}),
        (lambda op, x: normalize(op, x, [-1]) * floats(3, 1), {"Mul": 1}),
    ],
)
@pytest.mark.parametrize("opset", [17, 18])
def test_layer_norm(fn, left, opset):
    g = built(fn, opset=opset)
    assert applied(g, passes.fuse_layer_norm) == {"LayerNormalization": 1, **left}
    assert "LayerNormalization" not in applied(g, passes.decompose_layer_norm)


@pytest.mark.parametrize(
    "fn",
    [
        lambda op, x: x * (op.Erf(x / 1.4) + 1) * 0.5,
        lambda op, x: normalize(op, x, [1]) * floats(4) + floats(4),
        lambda op, x: x * op.Clip(x + 3, 0, 5) / 6,
    ],
)
def test_near_misses_are_not_fused(fn):
    g = built(fn)
    assert data(
        g.copy().apply(passes.fuse_gelu, passes.fuse_layer_norm, passes.fuse_hard_swish)
    ) == data(g)


def test_a_fusion_that_needs_a_later_opset_refuses():
    g = built(lambda op, x: -x, opset=13)
    for step in (passes.fuse_gelu, passes.fuse_layer_norm, passes.fuse_hard_swish):
        with refused(g, "convert_opset"):
            g.apply(step)


def batch_norm(op, x, channels, **attrs):
    parameters = [floats(channels, seed=seed) for seed in range(3)]
    return op.BatchNormalization(x, *parameters, floats(channels) ** 2 + 0.1, **attrs)


@pytest.mark.parametrize(
    ("shape", "fn"),
    [
        (["N", 4], lambda op, x: op.Gemm(x, floats(4, 6), floats(6), beta=2.0, alpha=0.5)),
        (["N", 4], lambda op, x: op.Gemm(x, floats(6, 4), transB=1)),
        (["N", 4, 5, 5], lambda op, x: op.Conv(x, floats(6, 2, 3, 3), floats(6), group=2)),
        (["N", 4, 5], lambda op, x: op.Conv(x, floats(6, 4, 3))),
        (["N", 4, 5, 5], lambda op, x: op.ConvTranspose(x, floats(4, 3, 2, 2), group=2)),
    ],
)
def test_fold_batch_norm(shape, fn):
    g = built(lambda op, x: batch_norm(op, fn(op, x), 6), shape)
    assert applied(g, passes.fold_batch_norm).total() == 1


def test_batch_norm_stays_in_training_mode_or_beside_another_reader():
    def conv(op, x):
        return op.Conv(x, floats(6, 3, 1))

    for fn in (
        lambda op, x: batch_norm(op, conv(op, x), 6, training_mode=1)[0],
        lambda op, x: batch_norm(op, c := conv(op, x), 6) + c,
    ):
        g = built(fn)
        assert data(g.copy().apply(passes.fold_batch_norm, passes.remove_unused)) == data(g)


def test_fold_constants():
    g = built(
        lambda op, x: op.Reshape(
            x + op.Neg(op.Exp(floats(4))), op.Concat([-1], op.Shape(x, start=2), axis=0)
        )
    )
    g.add_output(g.op.Abs(-2.0), "two")
    assert applied(g, passes.fold_constants) == {"Add": 1, "Reshape": 1, "Constant": 1}


@pytest.mark.parametrize(
    "text",
    [
        "(float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Neg(w) }",
        "() => (float[2] y) <int8[2] w = {1, 2}, float s = {0.5}> { y = DequantizeLinear(w, s) }",
        "() => (float[?] y) <float[1] w = {1}, int64[1] n = {25000000}> { y = Tile(w, n) }",
        "() => (float[2] y) <float[2] w = {1, 2}> { a = RandomUniformLike(w) b = RandomUniformLike(w) y = Sub(a, b) }",
        "() => (float[2] y) <float[2] w = {1, 2}, bool t = {1}> { a = Dropout(w, , t) b = Dropout(w, , t) y = Sub(a, b) }",
    ],
)
def test_what_must_not_be_folded_or_merged(text):
    g = graph(text).apply(passes.fold_constants, passes.merge_duplicate_nodes)
    assert g.to_model() == model(text)


def test_tidying():
    g = graph(
        """(float[N] x) => (float[N] y, float[N] z, float[N] same) <float p = {2}, float q = {2}, float[1] r = {2}> {
        k = Constant<value_float = 2.0>() i = Identity(x) a = Mul(i, p) b = Mul(q, x) c = Mul(x, k) d = Mul(x, r)
        dead = Exp(x) s = Sum(a, b, c, d) y = Identity(s) z = Identity(s) same = Identity(x) }"""
    )
    steps = (
        passes.remove_identities,
        passes.merge_duplicate_constants,
        passes.merge_duplicate_nodes,
        passes.remove_unused,
    )
    assert applied(g, *steps) == {"Mul": 2, "Sum": 1, "Identity": 2}
    assert g.initializers.names == ["p", "r"]


@pytest.mark.parametrize(
    ("fn", "left"),
    [
        (lambda op, x: op.Transpose(op.Transpose(x)), 0),
        (lambda op, x: op.Transpose(op.Transpose(x, perm=[0, 2, 1]), perm=[1, 0, 2]), 1),
        (lambda op, x: op.Transpose(x) - op.Transpose(x), 1),
        (lambda op, x: op.Transpose(x) * op.Transpose(-x), 1),
        (
            lambda op, x: op.Transpose(
                op.Relu(op.Transpose(x, perm=[0, 2, 1]) + floats(3)), perm=[0, 2, 1]
            ),
            0,
        ),
        (lambda op, x: op.Transpose(op.Relu(op.Transpose(x, perm=[0, 2, 1])), perm=[1, 0, 2]), 1),
        (lambda op, x: op.Transpose(op.Softmax(op.Transpose(x))), 0),
        (
            lambda op, x: op.Transpose(
                op.Transpose(x, perm=[0, 2, 1]) + op.ReduceMax(x, axes=[0, 2], keepdims=0),
                perm=[0, 2, 1],
            ),
            1,
        ),
        (lambda op, x: op.Squeeze(op.Unsqueeze(x, [1]) * floats(3, 1), [-3]), 0),
    ],
)
def test_cancel_transposes(fn, left):
    counts = applied(built(fn), passes.cancel_transposes)
    assert counts["Transpose"] + counts["Squeeze"] + counts["Unsqueeze"] == left


@pytest.mark.parametrize("seed", range(60))
def test_cancel_transposes_on_random_graphs(seed):
    random = np.random.default_rng(seed)
    g = ge.new()
    tensors = [g.add_input("x", np.float32, [3, 3, 3])]
    for _ in range(14):
        a, b = (tensors[-1 - min(int(random.exponential(1.5)), len(tensors) - 1)] for _ in range(2))
        perm = [[0, 2, 1], [0, 2, 1], [1, 2, 0], [2, 0, 1]][random.integers(4)]
        kind = random.integers(7)
        if kind < 3:
            tensors.append(g.op.Transpose(a, perm=perm))
        else:
            tensors.append(
                g.op.Softmax(a)
                if kind == 3
                else g.op.Tanh(a)
                if kind == 4
                else a - (b if kind == 5 else floats(3, 1))
            )
    before = ops(g.set_outputs(tensors[-1], tensors[random.integers(1, 14)]))["Transpose"]
    assert applied(g, passes.cancel_transposes)["Transpose"] <= before


@pytest.mark.parametrize(
    ("bias", "adds"),
    [((5,), 0), ((), 0), ((1, 1, 5), 0), ((3, 5), 1), ((3, 1), 1), ((1, 1, 1, 5), 1)],
)
def test_matmul_to_conv_folds_a_bias(bias, adds):
    counts = applied(built(lambda op, x: floats(*bias) + x @ floats(4, 5)), passes.matmul_to_conv)
    assert (counts["Conv"], counts["Add"]) == (1, adds)


@pytest.mark.parametrize("flag", [True, False])
def test_inline_constant_ifs(flag):
    g = graph(NESTED)
    g.tensor("c").set_value(flag)
    assert "If" not in applied(g, passes.inline_constant_ifs)


FUNCTIONS = """(float[N] x) => (float[N] y) { a = my.Outer<gain = 3.0>(x) y = my.Outer(a) }
<domain: "my", opset_import: ["": 17, "my": 1]> Outer <gain: float = 0.5> (p) => (q) { t = my.Inner<slope: float = @gain>(p) q = Sub(t, p) }
<domain: "my", opset_import: ["": 17]> Inner <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"""


def test_inline_functions():
    g = graph(FUNCTIONS, ir=9, imports='"my": 1')
    assert applied(g, passes.inline_functions) == {"LeakyRelu": 2, "Sub": 2}
    assert [n.attrs["alpha"] for n in g.find("LeakyRelu")] == [3, 0.5] and not g.functions


def at_opset(path, version):
    return ge.load(onnx.version_converter.convert_version(onnx.load(path), version))


def test_minilm_fuses_and_decomposes(real):
    g, feeds = at_opset(real("minilm"), 20), [real_models.feeds("minilm", 2)]
    counts = applied(g, passes.fuse_layer_norm, passes.fuse_gelu, feeds=feeds)
    assert (counts["LayerNormalization"], counts["Gelu"], counts["Erf"]) == (13, 6, 0)
    counts = applied(g, passes.decompose_layer_norm, passes.decompose_gelu, feeds=feeds)
    assert (counts["LayerNormalization"], counts["Gelu"], counts["Erf"]) == (0, 0, 6)


def test_ocr_rec_fuses(real):
    g, feeds = at_opset(real("ocr_rec"), 17), [real_models.feeds("ocr_rec", 2)]
    counts = applied(g, passes.fuse_layer_norm, passes.fuse_hard_swish, feeds=feeds)
    assert (counts["LayerNormalization"], counts["HardSwish"]) == (5, 28)
    assert "HardSwish" not in applied(g, passes.decompose_hard_swish, feeds=feeds)


def test_ocr_cls_fuses_and_folds(real):
    g = at_opset(real("ocr_cls"), 14)
    counts = applied(
        g, passes.fuse_hard_swish, passes.fold_batch_norm, feeds=[real_models.feeds("ocr_cls", 2)]
    )
    assert (counts["HardSwish"], counts["BatchNormalization"]) == (18, 0)


def test_minilm_convolves(real):
    g = ge.load(real("minilm"))
    counts = applied(
        g, passes.matmul_to_conv, passes.cancel_transposes, feeds=[real_models.feeds("minilm", 3)]
    )
    assert counts["Transpose"] <= 24 + 48 and counts["Add"] == 88 - 36
    assert [(n.inputs[0].shape[0], len(n.inputs)) for n in g.find("Conv")] == [
        ("batch_size", 3)
    ] * 36


def test_silero_loses_its_if(real):
    g = ge.load(real("silero"))
    g.tensor("sr").set_value(16000)
    feeds = [real_models.feeds("silero", batch) for batch in (1, 2)]
    assert "If" not in applied(g, passes.fold_constants, passes.inline_constant_ifs, feeds=feeds)


@pytest.mark.parametrize(
    ("op_type", "second", "left"),
    [("Max", "b, a", 1), ("Sum", "b, a", 1), ("Sub", "b, a", 2), ("Sum", "a, b, b", 2)],
)
def test_duplicates_merge_in_any_order_where_the_operator_commutes(op_type, second, left):
    text = f"(float[N] a, float[N] b) => (float[N] y) {{ p = {op_type}(a, b) q = {op_type}({second}) y = Mul(p, q) }}"
    g = graph(text).apply(ge.passes.merge_duplicate_nodes)
    assert ops(g)[op_type] == left
    assert_same(g, model(text))
