"""Where a rewrite that is usually right is not: size 1, float16, old and new opsets, shared weights."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit import passes
from tests.passes.test_passes import GATES, applied, batch_norm, built, normalize
from tests.support import data, floats, graph, ops


def in_reference(g, x):
    with np.errstate(over="ignore"):
        return ReferenceEvaluator(g.to_model()).run(None, {"x": x})[0]


def in_function(body, signature="(p) => (q)", call="F(x)", opset=17, shape="float[2,4]"):
    text = f"""({shape} x) => ({shape} y) {{ y = my.{call} }}
    <domain: "my", opset_import: ["": {opset}]> F {signature} {{ {body} }}"""
    return graph(text, opset, 9, '"my": 1')


def on_function(step):
    return lambda g: [step(function) for function in g.functions.values()]


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 3), (1, 1, 1), (1, 3, 1), (1, 1, 3)])
def test_layout_nodes_around_axes_of_size_one(shape):
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    for gone, back in itertools.product(ones, range(len(shape))):
        g = ge.new(17)
        inner = g.op.Sigmoid(g.op.Squeeze(g.add_input("x", np.float32, shape), [gone]))
        g.add_output(g.op.Unsqueeze(inner, [back]), "y")
        left = applied(g, passes.cancel_transposes)
        assert gone != back or left == {"Sigmoid": 1}


@pytest.mark.parametrize(
    "fn",
    [
        lambda op, x: normalize(op, x, [-1]) * floats(4),
        lambda op, x: normalize(op, x, [-1]) * floats(4) + floats(4, seed=1),
        lambda op, x: normalize(op, x, [-2, -1]) * floats(2, 4) + floats(2, 4, seed=1),
    ],
)
def test_a_layer_norm_whose_scale_may_stretch_it(fn):
    feeds = [{"x": floats(2, length)} for length in (1, 4)]
    applied(built(fn, (2, "L")), passes.fuse_layer_norm, feeds=feeds)
    assert applied(built(fn, (2, 4)), passes.fuse_layer_norm) == {"LayerNormalization": 1}


@pytest.mark.parametrize(
    ("size", "scale_size", "fused"), [("L", "L", 1), (None, None, 0), ("L", "M", 0)]
)
def test_a_computed_scale_must_be_proved_to_fit(size, scale_size, fused):
    g = ge.new(17)
    x, scale = (
        g.add_input("x", np.float32, [2, size]),
        g.add_input("s", np.float32, [2, scale_size]),
    )
    g.add_output(normalize(g.op, x, [-2, -1]) * scale, "y")
    feeds = [{"x": floats(2, length), "s": floats(2, 4)} for length in (4, 4 if fused else 1)]
    assert applied(g, passes.fuse_layer_norm, feeds=feeds)["LayerNormalization"] == fused


def test_one_number_is_not_given_to_layer_normalization():
    g = built(lambda op, x: normalize(op, x, [-1]) * floats(1) + floats(1), (3, 1))
    assert "LayerNormalization" not in applied(g, passes.fuse_layer_norm)


@pytest.mark.parametrize(("shape", "fused"), [((), 1), ((1,), 0)])
@pytest.mark.parametrize(
    ("step", "fn"),
    [
        (passes.fuse_gelu, lambda op, x, one: x * (GATES[0](op, x) + one) * 0.5),
        (passes.fuse_hard_swish, lambda op, x, one: x * op.Clip(x + one * 3, 0, 6) / 6),
    ],
)
def test_a_tensor_of_unknown_rank_may_be_a_scalar(step, fn, shape, fused):
    g = ge.new(20)
    x = g.op.Squeeze(g.add_input("x", np.float32, ["N"]))
    g.add_output(g.op.Size(g.op.Shape(fn(g.op, x, np.ones(shape, np.float32)))), "rank")
    left = applied(g, step, feeds=[{"x": floats(1)}, {"x": floats(3)}])
    assert left["Gelu"] + left["HardSwish"] == fused


@pytest.mark.needs(onnx="1.24")
@pytest.mark.parametrize(("shape", "left"), [((2, 3, 4), 1), ((3, 3, 4), 1), ((2, 4), 0)])
def test_batch_norm_after_a_gemm_of_any_rank(shape, left):
    g = built(lambda op, x: batch_norm(op, op.Gemm(x, floats(4, 3), floats(3)), 3), shape, 29)
    expected = in_reference(g, floats(*shape))
    assert ops(g.apply(passes.fold_batch_norm))["BatchNormalization"] == left
    np.testing.assert_allclose(in_reference(g, floats(*shape)), expected, 1e-4, 1e-5)


LARGE = np.float16([[12_000, -12_000, 65_504, -65_504], [40_000, 300, 50, -50]])


@pytest.mark.parametrize(
    ("step", "fn"),
    [
        (passes.decompose_hard_swish, lambda op, x: op.HardSwish(x)),
        (passes.decompose_gelu, lambda op, x: op.Gelu(x)),
        (passes.decompose_gelu, lambda op, x: op.Gelu(x, approximate="tanh")),
    ],
)
def test_a_decomposed_activation_does_not_overflow_in_float16(step, fn):
    g = built(fn, (2, 4), dtype=np.float16).apply(step)
    assert len(g.nodes) > 3
    np.testing.assert_array_equal(in_reference(g, LARGE), np.maximum(LARGE, 0), strict=True)


@pytest.mark.parametrize(("opset", "left"), [(14, 1), (15, 0)])
def test_a_hard_swish_of_unknown_type_needs_cast_like(opset, left):
    g = in_function("q = HardSwish(p)", opset=opset, shape="float16[2,4]")
    steps = on_function(passes.decompose_hard_swish), passes.inline_functions
    assert applied(g, *steps, tolerance=5e-3)["HardSwish"] == left


def test_a_layer_norm_of_unknown_type_does_not_overflow_in_float16():
    body = "s = Sign(p) q = LayerNormalization(p, s)"
    g = in_function(body, shape="float16[2,4]").apply(on_function(passes.decompose_layer_norm))
    assert "LayerNormalization" not in ops(g.apply(passes.inline_functions))
    centred = LARGE - LARGE.mean(1, np.float64, keepdims=True)
    expected = centred / centred.std(1, keepdims=True) * np.sign(LARGE)
    np.testing.assert_allclose(in_reference(g, LARGE), expected, 2e-3)


@pytest.mark.parametrize(("scale", "left"), [(1, 0), (1e-4, 1), (6e4, 1)])
def test_folded_weights_must_fit_float16(scale, left):
    def fn(op, x):
        parameters = np.float16([[scale], [0], [0], [1]])
        weights = np.float16([[[2e-4 if scale < 1 else 2]]])
        return op.BatchNormalization(op.Conv(x, weights), *parameters)

    g = built(fn, (1, 1, 4), dtype=np.float16).apply(passes.fold_batch_norm)
    assert ops(g)["BatchNormalization"] == left


def test_two_biases_whose_sum_overflows_stay_apart():
    bias = np.float16([40_000])
    g = built(lambda op, x: op.Gemm(x, np.float16([[1]]), bias) + bias, (1, 1), dtype=np.float16)
    assert ops(g.apply(passes.matmul_to_conv))["Conv"] == 1
    assert in_reference(g, np.float16([[-60_000]])).item() == 20_000


@pytest.mark.parametrize("opset", [9, 11, 16])
@pytest.mark.parametrize("attrs", ["", "<axis = 1>", "<axis = -1, epsilon = 0.5, stash_type = 1>"])
def test_onnxruntimes_layer_norm_decomposes(opset, attrs):
    text = f"""(float[N,4] x) => (float[N,4] y, float[N,1] mean, float[N,1] inverse) {{
        y, mean, inverse = LayerNormalization{attrs}(x, s, b) }}"""
    g = graph(text, opset, s=floats(4), b=floats(4, seed=1))
    assert "LayerNormalization" not in applied(g, passes.decompose_layer_norm)
    assert opset >= 11 or all(node.attrs["axes"] == [1] for node in g.find("ReduceMean"))


def test_onnxruntimes_layer_norm_gives_the_type_of_its_scale():
    g = graph(
        "(float16[N,4] x) => (float[N,4] y) { y = LayerNormalization(x, s) }", 13, s=floats(4)
    )
    assert "LayerNormalization" not in applied(g, passes.decompose_layer_norm)


@pytest.mark.parametrize("ir", [3, 4])
@pytest.mark.parametrize(
    "text",
    [
        "(int64[2] y) { y = Shape(x) }",
        "(int64 y) { y = Size(x) }",
        "(int32[2] y) { s = Shape(x) y = Cast<to = 6>(s) }",
        "(bool[2] y) { s = Shape(x) y = Equal(s, s) }",
    ],
)
def test_a_folded_output_that_no_old_constant_node_holds(text, ir):
    g = graph(f"(float[2,3] x) => {text}", 8, ir)
    assert applied(g, passes.fold_constants) == {"Identity": 1}


def test_an_old_function_keeps_the_integers_that_it_computes():
    body = "c = Constant<value = float[2] {1, 2}>() s = Shape(c) f = Cast<to = 1>(s) n = Neg(c) m = Mul(p, f) q = Sum(m, m)"
    g = in_function(body, opset=8)
    applied(g, on_function(passes.fold_constants))
    assert "Neg" not in ops(*g.functions.values())


NORM = "w = Constant<value = float[4,4] {1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7}>() v = Constant<value = float[4] {1,2,3,4}>()"


@pytest.mark.parametrize(
    ("step", "value", "body"),
    [
        (passes.fold_constants, "0.5", "c = Constant<value_float = -2.0>() d = LeakyRelu<alpha: float = @k>(c) q = Mul(p, d)"),
        (passes.fold_constants, "1", "s = Shape<start: int = @k>(w) f = Cast<to = 1>(s) q = Mul(p, f)"),
        (passes.fold_batch_norm, "1", "g = Gemm<transB: int = @k>(p, w) q = BatchNormalization(g, v, v, v, v)"),
        (passes.fold_batch_norm, "0.5", "g = Gemm(p, w) q = BatchNormalization<epsilon: float = @k>(g, v, v, v, v)"),
        (passes.decompose_layer_norm, "1", "q = LayerNormalization<axis: int = @k>(p, v)"),
        (passes.decompose_layer_norm, "0.5", "q = LayerNormalization<epsilon: float = @k>(p, v)"),
    ],
)  # fmt: skip
def test_an_attribute_that_each_call_sets(step, value, body):
    g = in_function(f"{NORM} {body}", "<k> (p) => (q)", f"F<k = {value}>(x)")
    applied(g, on_function(step), passes.inline_functions)
    before = data(g)
    applied(g, step)
    assert data(g) != before


def with_weight(fn, rows=1024):
    g = ge.new(17)
    x, weight = g.add_input("x", np.float32, [1, 512]), g.constant(floats(rows, 512) / 20)
    return g.add_output(fn(g.op, x, weight), "y")


def thirds(op, x, w):
    """The bounds of the later slices are yet to be folded when the first is met."""
    parts = [op.Slice(w, [i * 512], op.Add([i * 512], [512])) for i in range(3)]
    return x @ parts[0] + x @ parts[1] + x @ parts[2]


@pytest.mark.parametrize(
    ("fn", "rows", "left"),
    [
        (lambda op, x, w: x @ op.Transpose(w) @ w, 1024, {"Transpose": 1}),
        (lambda op, x, w: x @ op.Transpose(w) @ w, 128, {"Transpose": 1}),
        (lambda op, x, w: x @ op.Transpose(w) @ op.Neg(w), 1024, {"Transpose": 1, "Neg": 1}),
        (lambda op, x, w: x @ op.Concat(w, w, axis=1), 512, {"Concat": 1}),
        (lambda op, x, w: x @ op.Identity(w) @ w, 512, {}),
        (lambda op, x, w: x @ op.Transpose(w), 1024, {}),
        (
            lambda op, x, w: x @ op.Transpose(w) / op.Cast(op.Size(w), to=np.float32),
            1024,
            {"Div": 1},
        ),
        (lambda op, x, w: x @ w + op.ReduceMax(w), 512, {"Add": 1}),
        (thirds, 1536, {"Add": 2}),
    ],
)
def test_folding_does_not_copy_a_weight(fn, rows, left):
    g = with_weight(fn, rows)
    size = len(data(g))
    counts = applied(g, passes.fold_constants)
    assert {name: n for name, n in counts.items() if name != "MatMul"} == left
    assert len(data(g)) < size + 1000


def test_folding_a_batch_norm_does_not_copy_a_weight():
    g = with_weight(lambda op, x, w: batch_norm(op, op.Gemm(x, w, transB=1), 1024) @ w)
    assert data(g.copy().apply(passes.fold_batch_norm)) == data(g)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(x, x)",
        'y = If("") <then_branch = t () => (float u) { u = Neg(x) }, else_branch = e () => (float e) { e = Abs(x) }>',
        "y = Squeeze(x, w)",
        'y = Shape<start = "a">(x)',
        "y = LayerNormalization(x)",
        "y = RMSNormalization(x)",
        "y = Attention(x, x)",
        "s = MatMul(x) p = Softmax(s) y = MatMul(p, w)",
        "y = LayerNormalization<axis = [1]>(x, v)",
        "g = Gemm(x) y = BatchNormalization(g, v, v, v, v)",
        "g = Gemm(x, w) y = BatchNormalization(g, v, v, v)",
        "g = Gemm(x, w) y = BatchNormalization(g, v, v, odd, v)",
        "g = Gemm(x, w, odd) y = BatchNormalization(g, v, v, v, v)",
        "g = Gemm(x, v) y = BatchNormalization(g, v, v, v, v)",
        "g = ConvTranspose<group = 0>(x, w) y = BatchNormalization(g, v, v, v, v)",
    ],
)
def test_a_malformed_node_is_left_alone(nodes):
    weights = {"w": floats(4, 4), "v": floats(4) ** 2, "odd": floats(7)}
    g = graph(f"(float[2,4] x) => (float[2,4] y) {{ {nodes} }}", 23, **weights)
    before = ops(g)
    converting = ["channels_first", "matmul_to_conv"]
    g.apply([getattr(passes, name) for name in passes.__all__ if name not in converting])
    assert ops(g) == before
    malformed = set(before) - {"Gemm", "MatMul"}
    assert malformed <= set(ops(g.apply(passes.channels_first)))
