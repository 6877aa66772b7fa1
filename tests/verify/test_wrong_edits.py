"""Subtly wrong edits of small models. Each must fail, or be named in a warning."""

import re

import numpy as np
import pytest

import graphedit as ge
from tests.support import floats
from tests.verify.outcomes import altered, said, variants

F = np.float32
TABLE, POSITIONS, CLASSES = floats(5000, 8), floats(512, 8), floats(8, 300)
BYTES = (TABLE * 20).astype(np.int8)
LOSER = altered(np.zeros(300, F), 77, -50)

UNARY = "(float[N,4] x) => (float[N,4] y) {{ {} }}".format
# Whatever the input, what reaches `h` lies between -1 and 1.
DEEP = (
    "(float[N,4] x) => (float[N,4] y) {{ t = Tanh(x) h = MatMul(t, w) {} y = MatMul(r, w) }}".format
)
DEEP_W = {"w": floats(4, 4) / 8}
EMBEDDING = "(int64[N,S] ids) => (float[N,S,8] y) { y = Gather(table, ids) }"
QUANTIZED = """(int64[N,S] ids) => (float[N,S,8] y) <float s = {0.05}> {
    table = DequantizeLinear(q, s) y = Gather(table, ids) }"""
PLACED = """(float[N,S,8] x) => (float[N,S,8] y) <int64[1] zero = {0}> {
    length = Shape<start = 1, end = 2>(x) p = Slice(positions, zero, length, zero) y = Add(x, p) }"""
COUNTED = """(int64[N,S] mask) => (float[N,S,8] y) <int64 one = {1}> {
    c = CumSum(mask, one) y = Gather(positions, c) }"""
CLASSIFIER = """(float[N,8] x) => (int64[N] y) {
    m = MatMul(x, w) s = Add(m, b) y = ArgMax<axis = 1, keepdims = 0>(s) }"""
MASKED = """(float[N,S] x, float[N,S] attention_mask) => (float[N,S] y) <float c = {0.5}> {
    kept = Greater(attention_mask, c) f = Cast<to = 1>(kept) y = Mul(x, f) }"""
FLAGS = """(float[N,4] x, bool a, bool b) => (float[N,4] y) {
    n = Neg(x) e = Exp(x) u = Where(a, x, n) y = Where(b, u, e) }"""
BRANCH = """(float[N,4] x) => (float[N,4] y) <float far = {1e20}> {
    outer = Sigmoid(x) m = MatMul(x, w) top = ReduceMax<keepdims = 0>(m) c = Greater(top, far)
    y = If(c) <then_branch = t () => (float[N,4] u) { u = Neg(outer) },
               else_branch = e () => (float[N,4] v) { v = Abs(x) }> }"""
RATE = """(float[N,4] x, int64 rate) => (float[N,4] y) <int64 high = {44100}> { c = Equal(rate, high)
    y = If(c) <then_branch = t () => (float[N,4] u) { u = Neg(x) },
               else_branch = e () => (float[N,4] v) { v = Abs(x) }> }"""
RMS = """s = Mul({0}, {0}) m = ReduceMean<axes = [1]>(s) v = Add(m, eps) d = Sqrt(v) {1} = Div({0}, d)"""
TWO = "(float[N,4] x) => (float[N,4] a, float[N,4] b) { a = Relu(x) b = Neg(x) }"
CLIP = {"lo": F(0), "hi": F(6)}


def case(expected, text, *changes, **options):
    return expected, variants(text, *changes, **options)


WRONG = {
    "a vocabulary cut short": case(
        "error: .*this model does not",
        EMBEDDING,
        weights={"table": TABLE},
        changed={"table": TABLE[:200]},
    ),
    "only the last word cut": case(
        "error", EMBEDDING, weights={"table": TABLE}, changed={"table": TABLE[:-1]}
    ),
    "one row behind DequantizeLinear": case(
        "error: .*changed rows",
        QUANTIZED,
        weights={"q": BYTES},
        changed={"q": altered(BYTES, 3141, 0)},
    ),
    "one row, with the table dequantized after the lookup": case(
        "error",
        QUANTIZED,
        (
            "table = DequantizeLinear(q, s) y = Gather(table, ids)",
            "g = Gather(q, ids) y = DequantizeLinear(g, s)",
        ),
        weights={"q": BYTES},
        changed={"q": altered(BYTES, 3141, 0)},
    ),
    "one row, behind an offset": case(
        "error",
        EMBEDDING.replace("y = Gather(table, ids)", "i = Add(ids, two) y = Gather(table, i)"),
        weights={"table": TABLE, "two": np.int64(2)},
        changed={"table": altered(TABLE, 2718, 0)},
    ),
    "one row of a table with the entries in columns": case(
        "error",
        "(int64[N] ids) => (float[8,N] y) { y = Gather<axis = 1>(table, ids) }",
        weights={"table": TABLE.T.copy()},
        changed={"table": altered(TABLE, 2718, 0).T.copy()},
    ),
    "one row at a computed index": case(
        "warning: .*'table'.*no input tried",
        "(float[N,8] x) => (float[N,8] y) { m = MatMul(x, w) i = ArgMax<axis = 1, keepdims = 0>(m)"
        " y = Gather(table, i) }",
        weights={"table": TABLE, "w": CLASSES},
        changed={"table": altered(TABLE, 2718, 0)},
    ),
    "late positions zeroed": case(
        "error",
        PLACED,
        weights={"positions": POSITIONS},
        changed={"positions": altered(POSITIONS, slice(400, None), 0)},
    ),
    "late positions zeroed, with the sequence first": case(
        "error",
        """(float[S,N,8] x) => (float[S,N,8] y) <int64[1] zero = {0}> {
            length = Shape<end = 1>(x) p = Slice(positions, zero, length, zero) y = Add(x, p) }""",
        weights={"positions": floats(5000, 1, 8)},
        changed={"positions": altered(floats(5000, 1, 8), slice(4000, None), 0)},
    ),
    "positions cut short": case(
        "error", PLACED, weights={"positions": POSITIONS}, changed={"positions": POSITIONS[:256]}
    ),
    "one position that a mask counts up to": case(
        "error",
        COUNTED,
        weights={"positions": POSITIONS},
        changed={"positions": altered(POSITIONS, 300, 0)},
    ),
    "a window of 2,000 instead of 4,000": case(
        r"error: .*\[1, \d{4}\]",
        "(float[N,S] x) => (float[N,?] y) <int64[1] z = {0}, int64[1] e = {4000}, int64[1] a = {1}>"
        "{ y = Slice(x, z, e, a) }",
        ("4000", "2000"),
    ),
    "a Squeeze of every axis": case(
        r"error: .*x \[1, 1, 4\]",
        "(float[N,1,4] x) => (float[N,4] y) <int64[1] a = {1}> { y = Squeeze(x, a) }",
        ("Squeeze(x, a)", "Squeeze(x)"),
    ),
    "a Squeeze that fails only at length 1": case(
        "error",
        "(float[3,1,S] x) => (float[3,S] y) <int64[1] a = {1}> { y = Squeeze(x, a) }",
        ("Squeeze(x, a)", "Squeeze(x)"),
    ),
    "a Reshape that fails on an empty cache": case(
        r"error: .*past \[\d, 0, 4\]",
        "(float[N,P,4] past, float[N,1,4] x) => (float[N,?,4] y) <int64[3] s = {0, 0, -1}>"
        "{ y = Concat<axis = 1>(past, x) }",
        ("y = Concat<axis = 1>(past, x)", "p = Reshape(past, s) y = Concat<axis = 1>(p, x)"),
    ),
    "Clip to Relu": case(
        "error", UNARY("y = Clip(x, lo, hi)"), ("Clip(x, lo, hi)", "Relu(x)"), weights=CLIP
    ),
    "Clip to Relu, deep inside": case(
        "warning: The change at Relu node 'n_r'",
        DEEP("r = Clip(h, lo, hi)"),
        ("Clip(h, lo, hi)", "Relu(h)"),
        weights=CLIP | DEEP_W,
    ),
    "a far bound moved": case(
        "error", UNARY("y = Clip(x, lo, hi)"), weights=CLIP | {"hi": F(6e4)}, changed={"hi": F(5e4)}
    ),
    "a bound moved, deep inside": case(
        "warning: .*'hi'", DEEP("r = Clip(h, lo, hi)"), weights=CLIP | DEEP_W, changed={"hi": F(5)}
    ),
    "Clip to Relu in a function": case(
        "warning",
        DEEP("r = my.Act(h)") + '<domain: "my", opset_import: ["": 17]> Act (p) => (q) {'
        " l = Constant<value_float = 0.0>() u = Constant<value_float = 6.0>() q = Clip(p, l, u) }",
        ("Clip(p, l, u)", "Relu(p)"),
        weights=DEEP_W,
        imports='"my": 1',
    ),
    "Clip to Relu in a loop": case(
        "warning",
        DEEP(
            """r = Loop(n, "", h) <body = b (int64 i, bool c, float[N,4] a) => (bool d, float[N,4] o)
            { d = Identity(c) m = MatMul(a, w) o = Clip(m, lo, hi) }>"""
        ),
        ("Clip(m, lo, hi)", "Relu(m)"),
        weights=CLIP | DEEP_W | {"n": np.int64(2)},
    ),
    "an epsilon": case(
        "error",
        UNARY("y = LayerNormalization<epsilon = 1e-5>(x, g)"),
        ("1e-5", "1e-12"),
        weights={"g": floats(4)},
    ),
    "a tiny epsilon": case(
        "error", UNARY(RMS.format("x", "y")), weights={"eps": F(1e-12)}, changed={"eps": F(1e-14)}
    ),
    "an epsilon, deep inside": case(
        "warning: The change at LayerNormalization",
        DEEP("b = Add(h, c) r = LayerNormalization<epsilon = 1e-5>(b, g)"),
        ("1e-5", "1e-12"),
        weights=DEEP_W | {"g": floats(4), "c": F([4, -4, 2, 9])},
    ),
    "a spelt-out epsilon, deep inside": case(
        "warning: .*'eps'",
        DEEP("b = Add(h, c) " + RMS.format("b", "r")),
        weights=DEEP_W | {"eps": F(1e-5), "c": F([4, -4, 2, 9])},
        changed={"eps": F(1e-12)},
    ),
    "a fusion that drops the epsilon": case(
        "warning",
        DEEP("b = Add(h, c) " + RMS.format("b", "r")),
        (RMS.format("b", "r"), "l = LpNormalization<axis = 1>(b) r = Add(l, l)"),
        weights=DEEP_W | {"eps": F(1e-5), "c": F([4, -4, 2, 9])},
    ),
    "a Relu dropped where samples are positive": case(
        "warning",
        DEEP("b = Add(h, c) r = Relu(b)"),
        ("Relu(b)", "Identity(b)"),
        weights=DEEP_W | {"c": F([4, 5, 6, 7])},
    ),
    "a Softmax that overflows": case(
        "error: .*NaN",
        UNARY("y = Softmax(x)"),
        ("y = Softmax(x)", "e = Exp(x) s = ReduceSum(e, a) y = Div(e, s)"),
        weights={"a": np.array([1])},
    ),
    "Less for LessOrEqual": case(
        "error",
        "(float[N,4] x) => (bool[N,4] y) <float c = {0.3}> { y = LessOrEqual(x, c) }",
        ("LessOrEqual", "Less"),
    ),
    "Round as Floor of a sum": case(
        "error: .*halves",
        UNARY("y = Round(x)"),
        ("y = Round(x)", "a = Add(x, h) y = Floor(a)"),
        weights={"h": F(0.5)},
    ),
    "Sign as a quotient": case(
        "error: .*NaN", UNARY("y = Sign(x)"), ("y = Sign(x)", "a = Abs(x) y = Div(x, a)")
    ),
    "the last of tied scores": case(
        "error",
        "(float[N,40] x) => (int64[N,1] y) { y = ArgMax<axis = 1>(x) }",
        ("axis = 1", "axis = 1, select_last_index = 1"),
    ),
    "a maximum that starts at 0": case(
        "error: .*negative",
        "(float[N,64] x) => (float[N,1] y) { y = ReduceMax<axes = [1]>(x) }",
        ("y = ReduceMax<axes = [1]>(x)", "r = Relu(x) y = ReduceMax<axes = [1]>(r)"),
    ),
    "integers through int8": case(
        "error",
        "(int32[N,4] x) => (float[N,4] y) { y = Cast<to = 1>(x) }",
        ("y = Cast<to = 1>(x)", "b = Cast<to = 3>(x) y = Cast<to = 1>(b)"),
    ),
    "another padding token": case(
        "error",
        "(int64[N,S] ids) => (float[N,S,8] y) <int64 pad = {4242}, int64[1] a = {2}> {"
        " e = Gather(table, ids) p = Equal(ids, pad) u = Unsqueeze(p, a) n = Neg(e) y = Where(u, n, e) }",
        ("4242", "4243"),
        weights={"table": TABLE},
    ),
    "a float mask ignored": case("error", MASKED, ("Mul(x, f)", "Identity(x)")),
    "a mask of 0 taken for 1": case(
        "error",
        "(float[N,S] x, float[N,S] keep) => (float[N,S] y) { b = Cast<to = 9>(keep) n = Neg(x)"
        " y = Where(b, x, n) }",
        ("Where(b, x, n)", "Identity(x)"),
    ),
    "a guard for rows that are all masked, dropped": case(
        "error: .*masked throughout",
        "(float[N,S] x, int64[N,S] mask) => (float[N,1] y) <int64[1] a = {1}, float least = {1e-9}> {"
        " f = Cast<to = 1>(mask) p = Mul(x, f) s = ReduceSum(p, a) n = ReduceSum(f, a)"
        " d = Max(n, least) y = Div(s, d) }",
        ("Div(s, d)", "Div(s, n)"),
    ),
    "two flags swapped": case(
        "error: .*only '.' true", FLAGS, ("(a, x", "(b, x"), ("(b, u", "(a, u")
    ),
    "one of five flags for another": case(
        "error",
        "(float[N,4] x, bool a, bool b, bool c, bool d, bool e) => (float[N,4] y) {"
        " n = Neg(x) y = Where(d, x, n) }",
        ("Where(d", "Where(e"),
    ),
    "two integer flags swapped": case(
        "error",
        "(float[N,4] x, int64 a, int64 b) => (float[N,4] y) { n = Neg(x) p = Cast<to = 9>(a)"
        " q = Cast<to = 9>(b) y = Where(p, x, n) }",
        ("Where(p", "Where(q"),
    ),
    "one class's column before an ArgMax": case(
        "error: .*scores rank differently",
        CLASSIFIER,
        weights={"w": CLASSES, "b": np.zeros(300, F)},
        changed={"w": altered(CLASSES, (slice(None), 77), 0)},
    ),
    "the column of a class that always loses": case(
        "warning: .*ArgMax node 'n_y' hides",
        CLASSIFIER.replace("m = MatMul(x, w)", "t = Tanh(x) m = MatMul(t, w)"),
        weights={"w": CLASSES, "b": LOSER},
        changed={"w": altered(CLASSES, (slice(None), 77), 0)},
    ),
    "that column before a Softmax": case(
        "warning: .*Softmax node 'n_p' hides",
        CLASSIFIER.replace("m = MatMul(x, w)", "t = Tanh(x) m = MatMul(t, w)").replace(
            "y = ArgMax<axis = 1, keepdims = 0>(s)",
            "p = Softmax(s) y = ArgMax<axis = 1, keepdims = 0>(p)",
        ),
        weights={"w": CLASSES, "b": LOSER},
        changed={"w": altered(CLASSES, (slice(None), 77), 0)},
    ),
    "scores behind a threshold": case(
        "warning: .*Greater node 'n_y' hides",
        "(float[N,8] x) => (bool[N,300] y) <float c = {0.0}> { t = Tanh(x) m = MatMul(t, w) s = Add(m, b)"
        " y = Greater(s, c) }",
        weights={"w": CLASSES, "b": LOSER},
        changed={"b": altered(LOSER, 77, -40)},
    ),
    "the weights of a channel that Relu silences": case(
        "warning: .*Relu node 'n_r' hides",
        DEEP("k = MatMul(h, v) b = Add(k, c) r = Relu(b)"),
        weights=DEEP_W | {"v": floats(4, 4), "c": F([0, 0, -9, 0])},
        changed={"v": altered(floats(4, 4), (slice(None), 2), 1)},
    ),
    "a gap that later nodes shrink": case(
        "warning: .*the later nodes shrink that",
        DEEP("a = Sin(h) u = Add(a, c) p = Sqrt(u) q = Sqrt(p) k = Mul(q, m) r = Add(h, k)"),
        ("Sin(h)", "Neg(h)"),
        weights=DEEP_W | {"c": F(9), "m": F(0.001)},
    ),
    "the side of a Where that is not taken": case(
        "warning: .*Where node 'n_r' hides",
        DEEP("c = Greater(h, far) o = Exp(h) r = Where(c, o, h)"),
        ("Exp(h)", "Sin(h)"),
        weights=DEEP_W | {"far": F(1e6)},
    ),
    "an outer node that only an idle branch reads": case(
        "warning: .*Tanh node 'n_outer', which only a body reads",
        BRANCH,
        ("Sigmoid", "Tanh"),
        weights=DEEP_W,
    ),
    "an idle branch": case("warning: .*then_branch of If", BRANCH, ("Neg", "Exp"), weights=DEEP_W),
    "an idle branch that reads another tensor": case(
        "warning: .*then_branch of If", BRANCH, ("Neg(outer)", "Neg(m)"), weights=DEEP_W
    ),
    "a weight that only an idle branch reads": case(
        "warning",
        BRANCH.replace("Neg(outer)", "MatMul(outer, k)"),
        weights=DEEP_W | {"k": floats(4, 4)},
        changed={"k": -floats(4, 4)},
    ),
    "an If replaced by the branch that samples take": case(
        "warning: The reference has then_branch",
        BRANCH,
        (BRANCH[BRANCH.index("If(c)") : -1], "Abs(x)"),
        weights=DEEP_W,
    ),
    "a branch for one sampling rate": case("error: .*'rate' at 44100", RATE, ("Neg", "Relu")),
    "an initializer that can no longer be overridden": case(
        "error: .*other values fed for 'w'",
        "(float[N,4] x, float[4] w) => (float[N,4] y) { n = Neg(w) y = Add(x, n) }",
        ("n = Neg(w) y = Add(x, n)", "y = Add(x, folded)"),
        weights={"w": floats(4), "folded": -floats(4)},
    ),
    "outputs that are all zero": case(
        "warning: Output 'y' is zero throughout",
        UNARY("a = Exp(x) y = Sub(a, a)"),
        ("Exp", "Tanh"),
    ),
    "outputs that are saturated": case(
        "warning: Output 'y' is 1.0 throughout",
        UNARY("a = Tanh(x) b = Add(a, c) y = Sigmoid(b)"),
        ("Tanh", "Sin"),
        weights={"c": F(50)},
    ),
    "outputs in another order": case(
        "warning: The outputs are in another order",
        TWO,
        ("float[N,4] a, float[N,4] b", "float[N,4] b, float[N,4] a"),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_edit_does_not_pass_in_silence(name):
    expected, (edited, reference) = WRONG[name]
    outcome = said(edited, reference)
    assert re.match(expected, outcome), outcome


@pytest.mark.parametrize("name", WRONG)
def test_the_same_model_with_a_harmless_edit_passes(name):
    """So that the test above cannot be passed by distrusting these models."""
    reference = WRONG[name][1][1]
    g = ge.load(reference)
    g.outputs[0].producer.insert_after("Concat", axis=0)
    outcome = said(g, reference)
    assert not outcome or name.startswith("outputs that are"), outcome


def test_empty_outputs_prove_nothing():
    edited, reference = variants(UNARY("y = Relu(x)"), ("Relu", "Neg"))
    assert said(edited, reference, dims={"N": 0}).startswith("warning: Output 'y' is empty")


def test_feeds_are_never_changed_but_what_they_miss_is_named():
    edited, reference = WRONG["Clip to Relu"][1]
    assert "Given values of about 10" in said(edited, reference, {"x": floats(2, 4)})
    edited, reference = WRONG["one row behind DequantizeLinear"][1]
    assert said(edited, reference, {"ids": [[1, 2]]}).startswith(
        "warning: The models differ in 'table'"
    )
    assert said(edited, reference, {"ids": [[1, 3141]]}).startswith("error")


def test_a_tolerance_of_the_users_is_not_held_against_extreme_values():
    edited, reference = WRONG["an epsilon"][1]
    outcome = said(edited, reference, atol=0.05)
    assert outcome.startswith("warning: The tolerance holds for everyday values only"), outcome
