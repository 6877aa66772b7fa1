import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit.passes import decompose_attention, fuse_attention
from graphedit.passes.fusions.attention.recognize import recognize_attention
from tests.support import assert_same, data, floats, graph, model, ops, run

pytestmark = pytest.mark.needs(onnxruntime="1.32")

LOWEST = np.finfo(np.float32).min
NUMBERS = {"c": 0.5, "zero": 0, "inf": -np.inf, "lowest": LOWEST, "big": -1e9, "mild": -1e4}


def attention(middle, inputs="", after="p = Identity(w)", outputs="", opset=23, dtype="float"):
    """`middle` makes `t` from the product `s`, and `after` makes `p` from the Softmax's `w`."""
    text = f"""({dtype}[B,2,L,4] q, {dtype}[B,2,S,4] k, {dtype}[B,2,S,3] v{inputs and ", " + inputs})
        => ({dtype}[?,?,?,?] y{outputs and ", " + outputs}) {{
        kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) {middle}
        w = Softmax<axis = -1>(t) {after} y = MatMul(p, v) }}"""
    kind = {"float": np.float32, "float16": np.float16, "double": np.float64}[dtype]
    used = {
        name: np.array(value, kind)
        for name, value in NUMBERS.items()
        if name in text.replace(",", " ").replace(")", " ").replace("(", " ").split()
    }
    return model(text, opset, 11, **used)


def feeds_for(proto):
    """At three sizes. Flags hide all of the last sample, and the first key of the others."""
    for sizes in {"B": 1, "L": 1, "S": 1}, {"B": 3, "L": 2, "S": 5}, {"B": 2, "L": 4, "S": 2}:
        sizes, feeds = sizes | {"P": sizes["B"] - 1, "any": sizes["S"]}, {}
        for seed, tensor in enumerate(ge.load(proto).inputs):
            shape = [sizes.get(dim, dim) for dim in tensor.shape]
            feeds[tensor.name] = floats(*shape, seed=seed, dtype=tensor.dtype)
            if tensor.dtype == bool and sizes["S"] > 1:
                feeds[tensor.name][..., 0] = False
                feeds[tensor.name][1:][-1:] = False
        yield feeds


def fused(proto, count=1):
    g = ge.load(proto).apply(fuse_attention)
    assert ops(g)["Attention"] == count and not g.find(["Softmax", "MatMul", "Einsum"])
    assert_same(g, proto, *feeds_for(proto))
    assert_same(g.copy().apply(decompose_attention), proto, *feeds_for(proto))
    return g


def left(proto, reason):
    g = ge.load(proto)
    assert data(g.copy().apply(fuse_attention)) == data(g)
    assert reason in fuse_attention.explain(g.node("n_w")) and not g.history


@pytest.mark.parametrize(
    ("middle", "scale"),
    [
        ("t = Identity(s)", 1),
        ("t = Mul(c, s)", 0.5),
        ("u = Div(s, c) t = Div(u, c)", 4),
        (
            "n = Shape<start = -1>(q) f = Cast<to = 1>(n) r = Sqrt(f) t = Div(s, r)",
            0.5,
        ),
    ],
)
def test_scales(middle, scale):
    (node,) = fused(attention(middle)).nodes
    assert node.attrs["scale"] == scale and [t.name for t in node.inputs] == ["q", "k", "v"]


GUARD = "nan = IsNaN(w) p = Where(nan, zero, w)"


@pytest.mark.parametrize("shape", ["B,1,L,S", "B,1,1,S", "L,S", "2,L,S", "S", "B,2,L,1"])
@pytest.mark.parametrize("low", ["inf", "lowest", "big"])
@pytest.mark.parametrize("form", ["t = Where(m, s, {})", "a = Where(m, zero, {}) t = Add(s, a)"])
def test_masks_keep_the_result_of_a_row_that_they_hide_throughout(form, low, shape):
    g = fused(attention(form.format(low), f"bool[{shape}] m", GUARD))
    assert g.find("Attention")[0].inputs[3].dtype == (bool if low == "inf" else np.float32)


def test_a_fill_that_adding_would_not_absorb_gives_the_mean_on_large_scores():
    proto = attention("u = Mul(s, c) t = Where(m, u, big)", "bool[B,1,1,S] m")
    loud = [feeds | {"q": feeds["q"] * 1000} for feeds in feeds_for(proto)]
    assert_same(fused(proto), proto, *loud, tolerance=1e-3)


def test_a_fed_mask_may_hold_the_lowest_number():
    proto = attention("t = Add(s, m)", "float[B,1,L,S] m")
    *_, feeds = feeds_for(proto)
    feeds["m"][0], feeds["m"][1, 0, 0] = LOWEST, [LOWEST, -np.inf]
    g = fused(proto)
    assert_same(g, proto, feeds)
    assert data(g.copy().apply(decompose_attention, fuse_attention)).count(b"Equal") == data(
        g
    ).count(b"Equal")


@pytest.mark.parametrize(
    "middle",
    [
        "u = Add(s, bias) t = Where(m, u, inf)",
        "u = Where(m, s, lowest) t = Sub(u, bias)",
        "a = Where(m, zero, inf) u = Sum(bias, s, a) t = Mul(u, c)",
        "a = Where(m, zero, inf) u = Add(s, a) t = Max(u, lowest)",
        "u = Div(s, c) h = Tanh(u) r = Mul(h, c) t = Add(r, bias)",
        "u = Add(s, bias) x = Constant<value_ints = [-1]>() top = ReduceMax(u, x) t = Sub(u, top)",
        "n = Shape(s) a = Expand(bias, n) t = Add(s, a)",
    ],
)
def test_several_steps_between_the_products(middle):
    fused(attention(middle, "bool[B,1,1,S] m, float[2,L,S] bias", GUARD))


def test_a_mask_may_name_its_length_differently():
    fused(attention("t = Add(s, m)", "float[B,1,1,any] m"))


def test_weights_that_are_an_output_come_from_the_node():
    (node,) = fused(attention("t = Mul(s, c)", outputs="float[?,?,?,?] w")).nodes
    assert node.outputs[3].name == "w"


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (attention("t = Where(m, s, mild)", "bool[L,S] m"), "can fall below"),
        (attention("t = Neg(s)"), "not positive"),
        (attention("t = Relu(s)"), "not a product"),
        (attention("t = Mul(s, m)", "float[L,S] m"), "not a product"),
        (attention("t = Add(s, m)", "float[P,1,L,S] m"), "may add to"),
        (attention("t = Mul(s, c)", outputs="float[?,?,?,?] s"), "used elsewhere"),
        (
            attention("t = Mul(s, c)", after="nan = IsNaN(w) p = Where(nan, c, w)"),
            "multiply values",
        ),
        (attention("t = Mul(s, c)", dtype="double"), "not float32"),
        (attention("u = Add(s, m) t = Tanh(u)", "float[L,S] m"), "not a product"),
    ],
)
def test_near_misses_are_left_with_the_reason(proto, reason):
    left(proto, reason)


def test_a_softmax_over_the_queries_is_left():
    proto = attention("t = Mul(s, c)")
    next(node for node in proto.graph.node if node.op_type == "Softmax").attribute[0].i = 2
    left(proto, "last axis")


@pytest.mark.parametrize(
    ("q", "k", "v"),
    [
        ("L,4", "4,S", "S,3"),
        ("B,L,4", "B,4,S", "B,S,3"),
        ("B,2,3,L,4", "B,2,3,4,S", "B,2,3,S,3"),
        ("B,2,3,L,4", "B,2,1,4,S", "B,2,1,S,3"),
        ("B,2,L,4", "B,1,4,S", "B,2,S,3"),
        ("1,2,L,4", "B,2,4,S", "B,2,S,3"),
        ("B,2,L,4", "4,S", "S,3"),
    ],
)
def test_any_rank_and_broadcast(q, k, v):
    rank = max(shape.count(",") for shape in (q, k)) + 1
    text = f"""(float[{q}] q, float[{k}] k, float[{v}] v, float[S] m)
        => (float[{",".join("?" * rank)}] y) {{
        s = MatMul(q, k) t = Add(s, m) w = Softmax(t) y = MatMul(w, v) }}"""
    fused(model(text, 23, 11))


def test_einsum_with_the_heads_behind_the_positions():
    text = """(float[B,L,2,4] q, float[B,S,2,4] k, float[B,S,2,3] v) => (float[B,L,2,3] y) {
        s = Einsum<equation = "bkhd,bqhd->bhqk">(k, q) w = Softmax(s)
        y = Einsum<equation = "bhqk,bkhd->bqhd">(w, v) }"""
    assert ops(fused(model(text, 23, 11))) == {"Transpose": 4, "Attention": 1}


CACHED = """(float[B,2,L,4] q, float[B,2,L,4] k, float[B,2,L,4] v, float[B,2,P,4] pk,
        float[B,2,P,4] pv) => (float[B,2,L,4] y, float[B,2,?,4] keys, float[B,2,?,4] values)
        <int64[1] first = {{0}}, int64[1] last = {{-1}}, int64[2] own = {{2, 3}}> {{
    keys = Concat<axis = 2>(pk, k) values = Concat<axis = -2>(pv, v) {}
    kt = Transpose<perm = [0, 1, 3, 2]>(keys) s = MatMul(q, kt) t = Add(s, m)
    w = Softmax(t) y = MatMul(w, values) }}"""


@pytest.mark.parametrize(
    ("mask", "inputs"),
    [
        ("n = Shape<start = 2, end = 3>(keys) m = Slice(table, first, n)", 6),
        ("r = ReduceMean(keys, last) m = Transpose<perm = [0, 1, 3, 2]>(r)", 4),
    ],
)
def test_a_mask_that_depends_on_the_joined_keys(mask, inputs):
    g = fused(model(CACHED.format(mask), 23, 11, table=floats(9)))
    assert len(g.find("Attention")[0].inputs) == inputs


def test_inside_a_body():
    text = """(float[B,2,L,4] q, float[B,2,4,L] k, bool c) => (float[B,2,L,4] y) {
        y = If(c) <then_branch = a () => (float[B,2,L,4] r) {
            s = MatMul(q, k) w = Softmax(s) r = MatMul(w, q) },
        else_branch = b () => (float[B,2,L,4] e) { e = Neg(q) }> }"""
    proto = model(text, 23, 11)
    g = ge.load(proto).apply(fuse_attention)
    assert g.find("Attention")[0].graph is not g
    assert_same(g, proto)
    assert_same(g.apply(decompose_attention), proto)


def test_float16_with_a_wide_softmax_does_not_overflow():
    middle = "u = Mul(s, c) t = Cast<to = 1>(u)"
    proto = attention(middle, after="p = Cast<to = 10>(w)", dtype="float16")
    g = ge.load(proto).apply(fuse_attention)
    assert [dict(node.attrs) for node in g.nodes] == [{"scale": 0.5, "softmax_precision": 1}]
    *_, feeds = feeds_for(proto)
    (expected,) = ReferenceEvaluator(proto).run(None, feeds)
    for _ in range(2):
        (actual,) = ReferenceEvaluator(g.to_model()).run(None, feeds)
        np.testing.assert_allclose(actual, expected, atol=1e-2, strict=True)
        g.apply(decompose_attention)
    loud = feeds | {name: np.full_like(feeds[name], 150) for name in "qk"}
    assert np.isfinite(ReferenceEvaluator(g.to_model()).run(None, loud)[0]).all()


def test_the_recognizer_works_at_any_opset_and_changes_nothing():
    g = ge.load(attention("u = Mul(s, c) t = Add(u, m)", "float[L,S] m", opset=11))
    found = recognize_attention(g.node("n_w"))
    assert [view.tensor.name for view in found[:4]] == ["q", "k", "v", "y"]
    assert (found.scale, found.masks[0].tensor.name, found.caches) == (0.5, "m", None)
    assert not g.history


@pytest.mark.parametrize("shapes", [("B,H,L,D", "B,G,S,D"), ("?,?,?,?", "?,?,?,?"), ("", "")])
def test_decomposing_needs_no_size(shapes):
    text = f"""(float[{shapes[0]}] q, float[{shapes[1]}] k) => (float[?,?,?,?] y) {{
        y = Attention<is_causal = 1>(q, k, k) }}"""
    g, feeds = graph(text, 23, 11), {"q": floats(2, 6, 3, 4), "k": floats(2, 2, 5, 4)}
    expected = run(g, feeds)
    assert not g.apply(decompose_attention).find("Attention")
    np.testing.assert_allclose(run(g, feeds), expected, atol=1e-5)
