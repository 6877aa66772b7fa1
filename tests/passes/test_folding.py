"""Constants and constant branches, as `optimize` folds them."""

import tracemalloc

import numpy as np
import pytest

import graphedit as ge
from graphedit.passes.cleanup.branches import INLINE_CONSTANT_IFS
from graphedit.passes.cleanup.constants.step import FOLD_CONSTANTS
from graphedit.passes.steps import Step
from graphedit.runtime import evaluate
from tests.support import assert_same, data, floats, graph, ops, run

BOTH = Step("fold", *FOLD_CONSTANTS.rewrites, *INLINE_CONSTANT_IFS.rewrites)


def folded(g, *feeds, growth=1.0):
    before, size = g.to_model(), len(data(g))
    once = data(BOTH.run(g))
    assert len(once) <= size * growth
    assert data(BOTH.run(g)) == once == data(BOTH.run(ge.load(g.to_model())))
    assert_same(g, before, *feeds)
    return ops(g)


def built(fn, shape=(4, 4), opset=18):
    g = ge.new(opset)
    return g.add_output(fn(g.op, g.add_input("x", np.float32, shape)), "y")


def filled(op, *shape, value=1):
    return op.ConstantOfShape(shape, value=np.float32([value]))


@pytest.fixture
def sessions(monkeypatch):
    opened, real = [], evaluate.session_of
    monkeypatch.setattr(evaluate, "session_of", lambda *a, **k: opened.append(1) or real(*a, **k))
    return opened


def corner(op, mask):
    return op.Slice(mask, [0, 0], [4, 4])


def shared(op, x, *readers):
    weight = x.graph.constant(floats(12, 4))
    return op.Concat(*(x @ op.Transpose(read(weight)) for read in readers), axis=1)


def with_a_large_middle_in_use(op, x):
    mask = op.Trilu(filled(op, 64, 64))
    return op.Tile(x + op.ReduceSum(mask), [16, 16]) * mask


@pytest.mark.parametrize(
    ("fn", "left"),
    [
        (lambda op, x: x + corner(op, op.Trilu(filled(op, 256, 256))), "Add"),
        (lambda op, x: x + corner(op, 1 - op.Trilu(filled(op, 256, 256), upper=0)), "Add"),
        (lambda op, x: x + filled(op, 100, 4, 4), "Add ConstantOfShape"),
        (lambda op, x: x + filled(op, 4, 4), "Add"),
        (lambda op, x: x @ op.Transpose(floats(300, 4)), "MatMul"),
        (lambda op, x: x @ op.Cast(floats(4, 300, dtype=np.float16), to=1), "Cast MatMul"),
        (lambda op, x: op.Sum(x, *op.Split(floats(12, 4), outputs=3)), "Sum"),
        (lambda op, x: x + op.SequenceAt(op.SplitToSequence(floats(400, 4)), 2), "Add"),
        (lambda op, x: x + op.ConcatFromSequence(op.SequenceConstruct(floats(4)), axis=0), "Add"),
        (lambda op, x: x + op.Cast(op.Transpose(op.NonZero(filled(op, 4))), to=1), "Add"),
        (lambda op, x: x * op.Cast(op.Size(filled(op, 2**20, 4)), to=1), "Mul"),
        (
            lambda op, x: shared(op, x, lambda w: w[:6], lambda w: w[6:]),
            "Concat MatMul MatMul",
        ),
        (
            lambda op, x: x + op.DequantizeLinear(op.QuantizeLinear(op.Neg(floats(4)), 0.1), 0.1),
            "Add DequantizeLinear QuantizeLinear",
        ),
        (with_a_large_middle_in_use, "Add ConstantOfShape Mul Tile Trilu"),
    ],
)
def test_what_is_left(fn, left):
    assert sorted(folded(built(fn)).elements()) == left.split()


def test_a_weight_that_stays_is_not_copied_or_read(monkeypatch):
    text = (
        "(float[4,64] x) => (float[4,64] y) { t = Transpose(w) a = MatMul(x, t) y = MatMul(a, w) }"
    )
    g = graph(text, w=floats(64, 64))
    monkeypatch.setattr(ge.Tensor, "value", None)
    assert ops(BOTH.run(g))["Transpose"] == 1


def test_a_dead_reader_frees_nothing_by_staying():
    text = "(float[64,64] x) => (float[64,64] y) { t = Transpose(w) dead = Neg(w) y = Add(x, t) }"
    assert folded(graph(text, w=floats(64, 64))) == {"Add": 1}


def test_huge_middles_take_no_memory():
    side = 60_000
    g = built(lambda op, x: x + corner(op, op.Trilu(filled(op, side, side))))
    other = built(lambda op, x: x + op.ReduceMax(op.Erf(filled(op, side, side))))
    tracemalloc.start()
    BOTH.run(g), BOTH.run(other)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20 and ops(other)["Erf"] == 1 and ops(g) == {"Add": 1}
    assert np.array_equal(g.initializers.one().value, np.triu(np.ones((4, 4))))


def test_many_large_middles_are_not_held_at_once():
    def fn(op, x):
        middles = [op.Neg(filled(op, 2048, 2048, value=i)) for i in range(40)]
        return x + op.ReduceMax(op.Max(*middles))

    g = built(fn)
    tracemalloc.start()
    BOTH.run(g)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 << 20


def test_what_overflows_float16_on_the_way_stays():
    def fn(op, x):
        large = x.graph.constant(np.float16([300, 2, 3, 4]))
        return x + op.Cast(large * large / large, to=1)

    assert folded(built(fn))["Mul"] == 1


@pytest.mark.parametrize(("count", "left"), [(2, 0), (40, 40)])
def test_a_large_model_affords_a_little_growth_once(count, left):
    def fn(op, x):
        return op.Sum(x @ floats(512, 512), *(filled(op, 512, value=i) for i in range(count)))

    assert folded(built(fn, (1, 512)), growth=1.01)["ConstantOfShape"] == left


def test_small_integers_are_stored_tightly_where_they_must_be():
    g = graph("""(float[24] x) => (float[?,?,?,?] y) <int64[2] a = {1, 2}, int64[2] b = {3, 4}> {
        s = Concat<axis = 0>(a, b) y = Reshape(x, s) }""")
    g.nodes[0].rename("")
    assert folded(g) == {"Reshape": 1}


def test_one_session_serves_all_that_numpy_lacks(sessions):
    def fn(op, x):
        return op.Sum(x, *(op.Softmax(-op.Erf(floats(4, seed=i))) for i in range(20)))

    assert folded(built(fn)) == {"Sum": 1} and len(sessions) == 1


def test_numpy_needs_no_session(sessions):
    g = built(lambda op, x: x @ op.Exp(op.Transpose(floats(4, 4)) * 2))
    assert folded(g) == {"MatMul": 1} and not sessions


def test_onnxruntime_decides_the_bit_that_is_rounded_on():
    def buckets(op, x):
        distances = np.arange(8, 1032, dtype=np.float32)
        return x + op.Floor(op.Log(distances / 8) / np.log(np.float32(16)) * 8)

    g = built(buckets, [1024])
    feeds = {"x": np.zeros(1024, np.float32)}
    expected = run(g, feeds)
    assert folded(g) == {"Add": 1} and np.array_equal(run(g, feeds), expected)


@pytest.mark.parametrize(
    "bad", ["Div(least, minus)", "Mod(least, zero)", "Gather(least, far)", "Div(asked, minus)"]
)
def test_a_node_without_a_value_stays_and_spares_the_others(bad):
    text = f"""(float[4] x) => (float[4] y, int64[1] z) {{ e = Erf(w) y = Add(x, e)
        asked = GatherElements(least, zero) b = {bad} z = Add(b, b) }}"""
    numbers = {"least": -(2**63), "minus": -1, "zero": 0, "far": 7}
    g = graph(text, w=floats(4), **{name: np.array([n]) for name, n in numbers.items()})
    assert not BOTH.run(g).find("Erf") and not g.tensor("b").is_constant


@pytest.mark.parametrize(("opset", "ir"), [(8, 3), (9, 3), (8, 4), (17, 8)])
def test_bodies_and_old_models(opset, ir):
    text = """(float[2] x, bool c) => (float[2] y) {
        k = Constant<value = float[2] {1, 2}>()
        y = If(c) <then_branch = t () => (float[2] u) { a = Neg(k) b = Exp(a) d = Abs(b) u = Add(x, d) },
                   else_branch = e () => (float[2] v) { f = Neg(k) g = Abs(f) h = Exp(g) v = Add(h, x) }> }"""
    counts = folded(graph(text, opset, ir))
    assert set(counts) <= {"If", "Add", "Constant"}


def test_constant_nodes_become_initializers_and_keep_their_handles():
    g = graph("""(float[2] x) => (float[2] y, float k) {
        c = Constant<value_floats = [1.0, 2.0]>() k = Constant<value_float = 3.0>() y = Add(x, c) }""")
    handle, before = g.tensor("c"), data(g)
    assert folded(g) == {"Add": 1, "Constant": 1} and list(g.initializers) == [handle]
    assert data(g.undo()) == before


def test_a_function_keeps_constant_nodes():
    g = graph(
        """(float[2] x) => (float[2] y) { y = my.F(x) } <domain: "my", opset_import: ["": 17]>
        F (p) => (q) { c = Constant<value_floats = [1.0, 2.0]>() d = Neg(c) e = Exp(d) q = Add(p, e) }""",
        imports='"my": 1',
    )
    before, (function,) = g.to_model(), g.functions.values()
    assert ops(BOTH.run(function)) == {"Constant": 1, "Add": 1}
    assert_same(g, before)


@pytest.mark.parametrize(
    ("test", "left"),
    [
        ("Equal(w, w)", "Neg"),
        ("Less(n, zero)", "Abs"),
        ("Equal(n, n)", "Neg"),
        ("Less(n, w)", "If"),
    ],
)
def test_a_condition_that_sizes_prove(test, left):
    text = f"""(float[N,4] x) => (float[N,4] y) <int64[1] zero = {{0}}> {{
        n = Shape<end = 1>(x) w = Shape<start = 1>(x) c = {test}
        y = If(c) <then_branch = t () => (float[N,4] u) {{ u = Neg(x) }},
                   else_branch = e () => (float[N,4] v) {{ v = Abs(x) }}> }}"""
    counts = folded(graph(text))
    assert left in counts and ("If" in counts) == (left == "If")


@pytest.mark.parametrize(
    ("turns", "begins", "stacks", "stays"),
    [(0, "", 0, 0), (-1, "", 0, 0), (5, "no", 0, 0), (1, "", 1, 0), (1, "yes", 1, 0),
     (0, "", 1, 1), (2, "", 0, 1), (1, "maybe", 0, 1)],
)  # fmt: skip
def test_a_loop_of_no_turn_or_one(turns, begins, stacks, stays):
    text = f"""(float[N] x, bool maybe) => (float[N] y{", float[?,?] all" * stacks})
        <int64 n = {{{turns}}}, bool yes = {{1}}, bool no = {{0}}> {{
        y, all = Loop(n, {begins or '""'}, x) <body = b (int64 i, bool c, float[N] a) => (bool d, float[N] r, float[N] s) {{
            d = Identity(c) f = Cast<to = 1>(i) s = Sub(f, a) r = Mul(s, x) }}> }}"""
    g = graph(text)
    before = g.to_model()
    assert ops(BOTH.run(g))["Loop"] == stays
    if not stays:
        assert_same(g, before)
