import ml_dtypes
import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.passes.precision.support import made_in, notes, typed, valid
from tests.support import LOOP, data, floats, graph, model, refused, run, sampled

i32, i64 = np.int32, np.int64


def assert_equal_values(g, original, feeds):
    for actual, expected in zip(run(valid(g), typed(g, feeds)), run(original, feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["float16", "double", "bfloat16"])
def test_every_float_becomes_float32(name):
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    w, elem = floats(4, 4, dtype=dtype), {"float16": 10, "double": 11, "bfloat16": 16}[name]
    text = f"""({name}[N,4] x) => ({name}[N,4] y) {{
        a = MatMul(x, w) wide = Cast<to = 1>(a) t = Tanh(wide) y = Cast<to = {elem}>(t) }}"""
    g, x = graph(text, w=floats(4, 4)), floats(3, 4)
    valid(g.tensor("w").set_value(w).graph.to_float32())
    assert not g.find("Cast") and g.outputs.names == ["y"]
    np.testing.assert_allclose(run(g, {"x": x})[0], np.tanh(x @ w.astype(np.float32)), atol=1e-5)


def test_bodies_and_sequences_become_float32():
    text = LOOP.replace("a = Relu(x)", "q = SequenceConstruct(x) a = ConcatFromSequence<axis=0>(q)")
    g = graph(text.replace("float", "double")).to_float32()
    assert_equal_values(g, model(text), sampled(model(text), 3))


def test_float64_that_is_needed():
    text = "(double[3] x) => (double[3] y) <double k = {1e9}> { a = Add(x, k) y = Sub(a, k) }"
    with pytest.warns(ge.VerificationWarning, match="may need float64"):
        graph(text).to_float32()
    g = graph(text.replace("1e9", "1e300"))
    with refused(g, "'k', read by Add node 'n_a'.*1e.300"):
        g.to_float32()


@pytest.mark.parametrize("name", ["distilbert", "smollm"])
def test_int64_is_left_only_where_it_is_demanded(name):
    g = ge.load(zoo.path(name))
    original = g.copy()
    g.to_int32()
    assert i64 not in [tensor.dtype for tensor in g.inputs] and "int64 is left" in notes(g)
    assert {g.node(node).op_type for node in made_in(g, i64)} == {"Shape"}
    for sizes in zoo.SIZES[1:3]:
        assert_equal_values(g, original, zoo.feeds(name, **sizes))
    assert data(g.undo()) == data(original)


def test_known_sizes_leave_no_int64():
    text = """(int64[2,3] p) => (int64[6] y) <int64[1] last = {-1}> {
        s = Shape(p) n = ReduceProd(s) flat = Reshape(p, last) m = Expand(flat, s1) y = Add(m, n) }"""
    proto = model(text.replace("m = Expand(flat, s1)", "z = Shape(flat) m = Expand(flat, z)"))
    g = ge.load(proto).to_int32()
    assert not [t for node in g.nodes for t in node.outputs if t.dtype == i64]
    assert_equal_values(g, proto, {"p": np.arange(6).reshape(2, 3)})


@pytest.mark.parametrize(
    ("start", "end", "step"), [(1, 2**63 - 1, 1), (-1, 1 - 2**63, -1), (3, 2**40, -1)]
)
def test_the_bounds_of_a_slice_are_clamped(start, end, step):
    text = """(float[N] x) => (float[M] y) <int64[1] zero = {0}> {
        ends = Unsqueeze(end, zero) y = Slice(x, start, ends, zero, step) }"""
    proto = model(text, start=np.array([start]), end=np.array(end), step=np.array([step]))
    g = ge.load(proto).to_int32()
    assert {tensor.dtype for tensor in g.node("n_y").inputs[1:]} == {np.dtype(i32)}
    assert_equal_values(g, proto, {"x": floats(5)})


@pytest.mark.parametrize(
    ("k", "match"), [(2**40, "'k', read by Add node 'n_a'"), (10**5, "'y', from Mul node 'n_y'")]
)
def test_what_does_not_fit_is_refused(k, match):
    g = graph("(int64[3] x) => (int64[3] y) { a = Add(x, k) y = Mul(a, a) }", k=np.array(k))
    with refused(g, match):
        g.to_int32()


@pytest.mark.parametrize("call", ['Pad(x, two, "", last)', "CenterCropPad(x, two)"])
def test_an_input_stays_where_only_the_schema_allows_int32(call):
    text = f"(int64[3,4] x) => (int64[?,?] y) {{ y = {call} }}"
    proto = model(text, 18, two=np.array([2, 5]), last=np.array([1]))
    assert_equal_values(ge.load(proto).to_int32(), proto, {"x": np.arange(12).reshape(3, 4)})


BUCKETS = """(int64[N] x) => (int64[N] y) <int64 four = {{4}}, int64 zero = {{0}}> {{
    d = Mul(x, x) f = Cast<to = 1>(d) e = Cast<to = 1>(zero) k = Mul(f, e) l = Log({})
    i = Cast<to = 7>(l) a = Add(i, four) near = Less(d, four) {} }}""".format


def test_a_cast_of_infinity_is_taken_if_nothing_comes_of_it():
    proto = model(BUCKETS("f", "y = Where(near, d, a)"))
    g = ge.load(proto).to_int32()
    assert_equal_values(g, proto, {"x": np.arange(-9, 30)})
    g = graph(BUCKETS("k", "never = Less(d, zero) y = Where(never, a, d)")).to_int32()
    assert g.run({"x": [2, -3]})["y"].tolist() == [4, 9]


def test_a_cast_of_infinity_is_refused_if_it_reaches_an_output():
    g = graph(BUCKETS("k", "y = Identity(a)"))
    with refused(g, "'i', from Cast node 'n_i'"):
        g.to_int32()


@pytest.mark.parametrize("keep_io", [False, True])
def test_a_loop_counts_in_int64_and_carries_int32(keep_io):
    text = """(int64 n, int64[2] x) => (int64[2] y, int64[T] turns, int64[1] best) {
        y, turns = Loop(n, "", x) <body = b (int64 i, bool c, int64[2] s)
            => (bool d, int64[2] r, int64 j) { d = Identity(c) r = Add(s, i) j = Identity(i) }>
        f = Cast<to = 1>(y) best = ArgMax(f) }"""
    g = graph(text).to_int32(keep_io=keep_io)
    assert {t.dtype for t in (*g.inputs, *g.outputs)} == {np.dtype(i64 if keep_io else i32)}
    assert made_in(g, i64) == {"n_best"} and g.outputs.names == ["y", "turns", "best"]
    assert_equal_values(g, model(text), {"n": np.array(4), "x": np.array([-3, 7])})


def test_only_the_calls_that_must_change_are_inlined():
    text = """(int64[2] p, float[2] x) => (int64[2] q, float[2] y) { q = my.Twice(p) y = my.Twice(x) }
        <domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    g = graph(text, imports='"my": 1').to_int32()
    assert g.find("Twice").names == ["n_y"]
    assert_equal_values(g, model(text, imports='"my": 1'), {"p": np.array([1, -2]), "x": floats(2)})


def test_an_unknown_operator_keeps_its_types():
    text = "(int64[2] p) => (int64[2] y) <int64[2] b> { a = Neg(p) b = my.Own(a) y = Neg(b) }"
    g = graph(text, imports='"my": 1').to_int32().check()
    own = g.node("n_b")
    assert [t.dtype for t in (*own.inputs, *own.outputs, *g.outputs)] == [i64, i64, i32]
