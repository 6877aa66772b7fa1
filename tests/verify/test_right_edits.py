"""Right edits that change what is inside a model. `verify` must pass them without a word."""

import numpy as np
import onnxruntime
import pytest
from packaging.version import Version

import graphedit as ge
from graphedit.runtime.sampling import Sampler
from tests.support import floats, graph, model
from tests.verify.outcomes import said, variants

F = np.float32
W, V, B = floats(8, 8), floats(8, 8, seed=1), floats(8)
AROUND = "(float[N,8] x) => (float[N,8] y) {{ h = MatMul(x, w) {} y = MatMul(r, v) }}".format
RANKED = "(float[N,8] x) => (int64[N,1] y) {{ h = MatMul(x, w) {} y = ArgMax<axis = 1>(r) }}".format


def case(template, old, new, changed=None, **weights):
    weights = {"w": W, "v": V} | weights
    return variants(template(old), (old, new), weights=weights, changed=changed)


RIGHT = {
    "a Softmax before an ArgMax, dropped": case(RANKED, "r = Softmax(h)", "r = Identity(h)"),
    "a temperature before an ArgMax, dropped": case(
        RANKED, "r = Div(h, t)", "r = Identity(h)", t=F(3)
    ),
    "scaled weights before an ArgMax": case(RANKED, "r = Neg(h)", "r = Neg(h)", {"w": W * 2}),
    "a shift before a Softmax, dropped": case(
        AROUND, "s = Add(h, c) r = Softmax(s)", "r = Softmax(h)", c=F(3)
    ),
    "a second Relu, dropped": case(AROUND, "a = Relu(h) r = Relu(a)", "r = Relu(h)"),
    "a first Relu, dropped": case(AROUND, "a = Relu(h) r = Relu(a)", "a = Identity(h) r = Relu(a)"),
    "a Clip that a Sigmoid cannot reach": case(
        AROUND, "s = Sigmoid(h) r = Clip(s, lo, hi)", "s = Sigmoid(h) r = Relu(s)", lo=F(0), hi=F(6)
    ),
    "a Relu that a quantizer does anyway": case(
        AROUND,
        "a = Relu(h) q = QuantizeLinear(a, s) r = DequantizeLinear(q, s)",
        "q = QuantizeLinear(h, s) r = DequantizeLinear(q, s)",
        s=F(0.05),
    ),
    "an Abs of a sum of squares, dropped": case(
        AROUND,
        "t = Tanh(h) a = Mul(h, h) b = Mul(t, t) s = Add(a, b) p = Abs(s) r = Sqrt(p)",
        "t = Tanh(h) a = Mul(h, h) b = Mul(t, t) s = Add(a, b) r = Sqrt(s)",
    ),
    "a scale moved across a Relu": case(
        AROUND, "r = Relu(h)", "r = Relu(h)", {"w": W * 4, "v": V / 4}
    ),
    "channels in another order": case(
        AROUND, "r = Relu(h)", "r = Relu(h)", {"w": W[:, ::-1].copy(), "v": V[::-1].copy()}
    ),
    "the factors of a product in another order": case(
        AROUND, "s = Sigmoid(h) r = Mul(h, s)", "s = Sigmoid(h) r = Mul(s, h)"
    ),
    "a product in other brackets": case(
        AROUND,
        "s = Erf(h) p = Mul(h, s) r = Mul(p, c)",
        "s = Erf(h) p = Mul(s, c) r = Mul(h, p)",
        c=F(0.5),
    ),
    "two biases summed": case(
        AROUND, "a = Add(h, b) r = Add(a, c)", "r = Add(h, c)", {"c": B + B / 2}, b=B, c=B / 2
    ),
    "a Tanh through a Sigmoid": case(
        AROUND,
        "r = Tanh(h)",
        "d = Add(h, h) s = Sigmoid(d) t = Add(s, s) r = Sub(t, one)",
        one=F(1),
    ),
    "a Relu before a maximum instead of after": case(
        AROUND,
        "m = ReduceMax<axes = [1]>(h) k = Relu(m) r = Mul(h, k)",
        "a = Relu(h) k = ReduceMax<axes = [1]>(a) r = Mul(h, k)",
    ),
    "a Relu between two Transposes": case(
        AROUND, "t = Transpose(h) a = Relu(t) r = Transpose(a)", "r = Relu(h)"
    ),
    "another spelling of a shape": case(
        AROUND, "r = Reshape(h, s)", "r = Reshape(h, s)", {"s": [0, -1]}, s=[-1, 8]
    ),
    "another spelling of the end": case(
        AROUND, "r = Slice(h, z, e)", "r = Slice(h, z, e)", {"e": [2**31 - 1]}, z=[0], e=[2**63 - 1]
    ),
    "a milder mask": variants(
        """(float[N,S] x, int64[N,S] mask) => (float[N,S] y) {
            b = Cast<to = 9>(mask) t = Tanh(x) s = Where(b, t, low) y = Softmax(s) }""",
        weights={"low": np.finfo(F).min},
        changed={"low": F(-1e4)},
    ),
    "a mask made finite": variants(
        """(float[N,S] x, int64[N,S] mask) => (float[N,S] y) {
            b = Cast<to = 9>(mask) m = Where(b, zero, low) s = Add(x, m) y = Softmax(s) }""",
        weights={"low": F(-np.inf), "zero": F(0)},
        changed={"low": F(-1e38)},
    ),
    "a vocabulary padded": variants(
        "(int64[N,S] ids) => (float[N,S,8] y) { y = Gather(table, ids) }",
        weights={"table": floats(1000, 8)},
        changed={"table": np.pad(floats(1000, 8), [(0, 24), (0, 0)])},
    ),
    "a table dequantized after the lookup": variants(
        "(int64[N,S] ids) => (float[N,S,8] y) { t = DequantizeLinear(q, s) y = Gather(t, ids) }",
        (
            "t = DequantizeLinear(q, s) y = Gather(t, ids)",
            "g = Gather(q, ids) y = DequantizeLinear(g, s)",
        ),
        weights={"q": (floats(900, 8) * 20).astype(np.int8), "s": F(0.05)},
    ),
    "indices in 32 bits": variants(
        "(int64[N,S] ids) => (float[N,S,8] y) { y = Gather(table, ids) }",
        ("y = Gather(table, ids)", "i = Cast<to = 6>(ids) y = Gather(table, i)"),
        weights={"table": floats(1000, 8)},
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_edit_passes_in_silence(name):
    assert said(*RIGHT[name]) == ""


def test_positions_past_a_fixed_length_may_go():
    text = """(float[N,S,8] x) => (float[N,S,8] y) <int64[1] zero = {0}> {
        length = Shape<start = 1, end = 2>(x) p = Slice(table, zero, length, zero) y = Add(x, p) }"""
    g = graph(text, table=floats(512, 8)[:16]).fix_dims(S=16)
    assert said(g, model(text, table=floats(512, 8))) == ""


def test_a_branch_that_sizes_rule_out_needs_no_run():
    text = """(float[N,4] x) => (float[N,4] y) <int64[1] one = {1}> {
        width = Shape<start = 1>(x) c = Equal(width, one)
        y = If(c) <then_branch = t () => (float[N,4] u) { u = Neg(x) },
                   else_branch = e () => (float[N,4] v) { v = Abs(x) }> }"""
    assert said(*variants(text, ("Neg", "Exp"))) == ""


def test_an_input_that_sets_a_size_is_kept_small():
    text = """(float[1] scale, float[4] x) => (float[?] y) {
        e = Exp(scale) c = Ceil(e) n = Cast<to = 7>(c) a = Relu(x) y = Tile(a, n) }"""
    assert said(*variants(text, ("Relu(x)", "Max(x, z)"), weights={"z": F(0)})) == ""


def every_pass(g):
    names = [name for name in ge.passes.__all__ if not name.startswith(("decompose", "strip"))]
    if Version(onnxruntime.__version__) >= Version("1.32"):
        g.convert_opset(23)
    else:
        g.convert_opset(max(g.opset, 20))
        names = [name for name in names if not hasattr(getattr(ge.passes, name), "explain")]
    return g.apply(*(getattr(ge.passes, name) for name in names))


@pytest.mark.parametrize("name", ["dinov2", "distilbert", "e5", "resnet_qdq", "smollm", "whisper"])
def test_the_passes_on_tiny_exports(name, tiny):
    assert said(every_pass(ge.load(tiny(name))), tiny(name)) == ""


@pytest.mark.parametrize("name", ["silero", "ocr_cls", "minilm"])
def test_the_passes_on_real_models(name, real):
    assert said(every_pass(ge.load(real(name))), real(name)) == ""


def test_no_guessed_length_makes_a_huge_tensor_inside():
    g = graph(
        "(float[2,L,2] x) => (float[2,L,L] y) { t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t) }"
    )
    lengths = [plan.size for plan in Sampler.of(g, None, None).plans()]
    assert max(lengths) == 1024


def test_a_loop_whose_result_may_grow_steeply_is_not_stretched(monkeypatch):
    text = """(float[N,1] x) => (float[?,?,?] y) <int64 first = {0}> {
        sizes = Shape(x) n = Gather(sizes, first)
        last, all = Loop(n, "", x) <body = turn (int64 i, bool c, float[] a)
            => (bool d, float[] b, float[] square) {
            d = Identity(c) b = Identity(a) t = Transpose(a) square = MatMul(x, t) }>
        y = Relu(all) }"""
    lengths, feeds = [], Sampler.feeds
    monkeypatch.setattr(
        Sampler,
        "feeds",
        lambda self, plan: lengths.append(self.shapes_of(plan)["x"][0]) or feeds(self, plan),
    )
    assert said(*variants(text, ("Relu(all)", "Max(all, z)"), weights={"z": F(0)})) == ""
    assert max(lengths) == 67
