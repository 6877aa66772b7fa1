import numpy as np
import pytest

import graphedit as ge
from graphedit.storage.blobs import blob_of
from graphedit.storage.converting import ConvertedSource
from tests import zoo
from tests.passes.precision.support import error, made_in, notes, valid
from tests.support import (
    CALL_IN_IF,
    LOOP,
    NESTED,
    data,
    floats,
    graph,
    model,
    refused,
    run,
    sampled,
)

f16, f32 = np.float16, np.float32
NORM = """(float[N,16] x) => (float[N,16] y) <float eps = {1e-12}> {
    h = MatMul(x, w) s = Mul(h, h) m = ReduceMean<axes = [1]>(s) e = Add(m, eps) r = Sqrt(e)
    n = Div(h, r) y = MatMul(n, v) }"""
MASKED = """(float[N,4] x, float[N,4] a, bool[N,4] b) => (float[N,4] y)
    <float low = {-3.4e38}, float one = {1}, float zero = {0}> {
    hidden = Sub(one, a) first = Mul(hidden, low) second = Where(b, zero, low)
    mask = Add(first, second) scores = Add(x, mask) y = Softmax(scores) }"""


def norm(gain):
    return model(NORM, w=floats(16, 16) * f32(gain), v=floats(16, 16, seed=1))


def masks(first_row=(1, 1, 0, 0)):
    a = np.array([first_row, [1, 0, 1, 0]], f32)
    return {"x": floats(2, 4), "a": a, "b": a > 0}


@pytest.mark.parametrize("name", ["resnet", "distilbert", "smollm"])
def test_exports_hold_on_other_inputs(name):
    g = ge.load(zoo.path(name))
    original = g.copy()
    g.to_float16(zoo.feeds(name))
    assert error(g, original, zoo.feeds(name, batch=1, length=3, past=2)) < 0.01
    assert {node.output.dtype for node in g.find(["MatMul", "Conv"])} == {np.dtype(f16)}
    assert (g.inputs.names, g.outputs.names) == (original.inputs.names, original.outputs.names)
    assert data(g.undo()) == data(original)


@pytest.mark.parametrize(
    ("gain", "kept", "why"),
    [(1, "", "rounded"), (300, "s m e r", "overflow"), (1e-4, "s m e r", "underflow")],
)
def test_only_what_does_not_fit_is_kept(gain, kept, why):
    g, feeds = ge.load(norm(gain)), {"x": floats(5, 16)}
    g.to_float16(feeds)
    assert made_in(g, f32) == {f"n_{name}" for name in kept.split()}
    assert len(g.find("Cast")) == 2 + 2 * bool(kept)
    assert error(g, norm(gain), feeds) < 3e-3
    assert why in notes(g) and all(f"'n_{name}'" in notes(g) for name in kept.split())
    once = data(g)
    assert data(g.to_float16(feeds)) == once


def test_an_epsilon_still_guards():
    g = ge.load(norm(1)).to_float16()
    assert error(g, norm(1), {"x": floats(2, 16) * f32([[0], [1]])}) < 3e-3


def test_squares_inside_an_operator_count():
    text = "(float[N,16] x) => (float[N,16] y) { a = Neg(x) y = LayerNormalization(a, s) }"
    proto, feeds = model(text, s=floats(16)), {"x": 200 * floats(3, 16)}
    g = ge.load(proto).to_float16(feeds)
    assert made_in(g, f32) == {"n_y"} and error(g, proto, feeds) < 2e-3


@pytest.mark.parametrize("first_row", [(1, 1, 0, 0), (0, 0, 0, 0)])
def test_sums_of_masks_stay_finite(first_row):
    g = graph(MASKED).to_float16(masks())
    assert not made_in(g, f32) and error(g, model(MASKED), masks()) < 2e-3
    assert 2 * abs(float(g.tensor("low").value)) < 65504
    assert np.isfinite(g.run(masks(first_row), "mask")["mask"]).all()


def test_a_row_that_is_hidden_throughout_keeps_its_result():
    text, feeds = MASKED.replace("3.4e38", "1e30"), masks((0, 0, 0, 0))
    feeds["x"] *= 20
    assert error(graph(text).to_float16(feeds), model(text), feeds) < 0.01


def test_a_huge_constant_that_is_no_mask_keeps_its_value():
    text = """(float[N,4] x, bool[N,4] b) => (float[N,4] y) <float low = {-1e9}> {
        a = Tanh(x) y = Where(b, a, low) }"""
    g = graph(text).to_float16()
    assert g.tensor("low").value == f32(-1e9) and made_in(g, f16) == {"n_a"}


def test_bounds_saturate():
    text = """(float[N] x) => (float[N] y) <float low = {0}, float high = {3e38}> {
        y = Clip(x, low, high) }"""
    g = graph(text).to_float16()
    assert g.tensor("high").value == 65504 and error(g, model(text), {"x": floats(9)}) < 1e-3


def test_scales_stay_float32():
    text = """(float[1,1,4,4] x, float[4] s) => (float[1,1,H,W] y) <float one = {1}> {
        t = Mul(s, one) a = Tanh(x) y = Resize(a, "", t) }"""
    feeds = {"x": floats(1, 1, 4, 4), "s": f32([1, 1, 2, 1.7499])}
    g = graph(text).to_float16(feeds, keep_io=False)
    assert [t.dtype for t in (*g.inputs, *g.outputs)] == [f16, f32, f16]
    assert not g.find("Cast") and error(g, model(text), feeds) < 1e-3


def test_positions_stay_exact_past_those_measured():
    text = """(int64[N] p, float[N] x) => (float[N] y) <float rate = {0.7}> {
        f = Cast<to = 1>(p) angle = Mul(f, rate) c = Cos(angle) y = Mul(x, c) }"""
    g = graph(text).to_float16({"p": np.arange(3), "x": floats(3)})
    assert error(g, model(text), {"p": np.arange(5001, 5004), "x": floats(3)}) < 2e-3
    assert made_in(g, f16) == {"n_y"}


@pytest.mark.parametrize("text", [LOOP, NESTED, CALL_IN_IF])
@pytest.mark.parametrize("keep_io", [True, False])
def test_bodies_and_calls(text, keep_io):
    # onnx.reference needs a Loop's condition, and lets an outer name hide a body's.
    text = text.replace('n, "", x', "n, go, x").replace("a) => (bool", "v) => (bool")
    proto = model(text.replace("Add(a, z)", "Add(v, z)"), imports='"my": 1', go=np.array(True))
    g = ge.load(proto).to_float16(keep_io=keep_io)
    assert not made_in(g, f32) and not g.functions and (keep_io or not g.find("Cast"))
    assert max(error(g, proto, sampled(proto, size)) for size in (1, 2)) < 3e-3


def test_overflow_in_a_late_turn_of_a_loop():
    text = """(float[2] x) => (float[2] y) <int64 n = {6}, bool go = {1}, float k = {10}> {
        a = Tanh(x)
        z = Loop(n, go, a) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] r) {
            d = Identity(c) r = Mul(s, k) }>
        y = Atan(z) }"""
    g = graph(text).to_float16()
    assert made_in(g, f16) == {"n_a"} and error(g, model(text), {"x": floats(2)}) < 1e-3


def test_an_output_keeps_a_shape_that_only_its_declaration_has():
    g = graph("(float[2,3] x, int64[K] axes) => (float[2,1] y) { y = ReduceSum(x, axes) }")
    y = valid(g.to_float16({"axes": [1]}, keep_io=False)).outputs[0]
    assert (y.dtype, y.shape) == (f16, (2, 1))


def test_a_sequence_changes_as_a_whole():
    text = """(float[N,4] x) => (float[M,4] y) {
        a = Tanh(x) s = SequenceConstruct(a, a) y = ConcatFromSequence<axis = 0>(s) }"""
    for keep, half in ((), {"n_a", "n_y"}), (["n_y"], {"n_a"}):
        g = graph(text).to_float16(keep=keep)
        assert made_in(g, f16) == half and error(g, model(text), {"x": floats(2, 4)}) < 1e-3


def test_a_random_model_is_judged_on_the_same_draws():
    g = graph("(float[9] x) => (float[9] y) { r = RandomNormalLike(x) y = Add(x, r) }")
    assert made_in(valid(g.to_float16()), f16) == {"n_y"}


def test_quantized_units_stay_whole():
    g = ge.load(zoo.path("resnet_qdq")).to_float16()
    for conv in valid(g).find("Conv"):
        assert {tensor.producer.op_type for tensor in conv.inputs} == {"DequantizeLinear"}
    assert not any(q.inputs[0].producer.op_type == "Cast" for q in g.find("QuantizeLinear")[1:])


def test_the_search_keeps_just_the_nodes_that_cancel():
    text = """(float[N,16] x) => (float[N,16] y) <float big = {500}> {
        a = MatMul(x, w) b = Tanh(a) up = Add(b, big) down = Sub(up, big) c = MatMul(down, w)
        d = Tanh(c) y = Add(d, b) }"""
    proto, feeds = model(text, w=floats(16, 16) / 4), {"x": floats(8, 16)}
    g = ge.load(proto).to_float16(feeds, max_error=3e-3)
    assert made_in(g, f32) == {"n_up", "n_down"} and error(g, proto, feeds) < 3e-3
    assert "within 0.003: 2 nodes" in notes(g)


def test_a_bound_that_the_interface_breaks_is_refused():
    g = ge.load(norm(1))
    with refused(g, "keep_io=True", ge.VerificationError):
        g.to_float16(max_error=1e-6, keep_io=False)
    assert not made_in(g.to_float16(max_error=1e-6), f16)


def test_keep_takes_types_nodes_and_names():
    g = ge.load(norm(1))
    assert made_in(g.to_float16(keep=["Sqrt", g.node("n_s"), "n_y"]), f32) == {"n_r", "n_s", "n_y"}


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ({"keep": ["Matmul"]}, "Did you mean 'MatMul'"),
        ({"keep": ge.example().nodes[:1]}, "of this model"),
        ({"max_error": 0}, "above 0"),
        ({"max_error": "1%"}, "above 0"),
    ],
)
def test_bad_arguments(arguments, match):
    g = ge.load(norm(1))
    with refused(g, match):
        g.to_float16(**arguments)


def test_a_model_that_cannot_run_is_refused():
    g = graph("(float[2] x) => (float[2] y) { a = Neg(x) y = my.Own(a) }", imports='"my": 1')
    with refused(g, "cannot be measured.*'n_y'", ge.RunError):
        g.to_float16()


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_are_converted_as_they_are_read(tmp_path, external):
    w = floats(300, 301)
    g = graph("(float[N,300] x) => (float[N,301] y) { y = MatMul(x, w) }", w=w).to_float16()
    source = blob_of(g.tensor("w")._weight.proto).source
    assert isinstance(source, ConvertedSource)
    assert source.read(3, 150_001) == w.astype(f16).tobytes()[3:150_004]
    g.save(tmp_path / "half.onnx", external_data=external)
    np.testing.assert_array_equal(ge.load(tmp_path / "half.onnx").tensor("w").value, w.astype(f16))
    assert run(tmp_path / "half.onnx", {"x": floats(1, 300)})[0].dtype == f32
