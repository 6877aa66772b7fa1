"""`set_batch` refuses mixing that no run would show, and takes what only looks like it."""

import numpy as np
import pytest

import graphedit as ge
from tests.support import floats, model, refused, run

WEIGHTS = {
    "w": floats(4, 4),
    "row": floats(1, 4),
    "far": np.float32(1e6),
    "tiny": np.float32(1e-7),
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    **{
        name: np.array(values)
        for name, values in {
            "first": [0],
            "second": [1],
            "back": [-1],
            "start": [-(10**9)],
            "four": [4],
            "huge": [10**9],
            "flat": [-1],
            "halves": [-1, 2],
            "rows": [-1, 4],
            "columns": [4, -1],
            "above": [1, 0, -1, 0],
            "beside": [0, 1, 0, -1],
            "doubled": [2, 1],
            "corner": [[0, 1]],
            "top": [[0, 0, 0, 0]],
        }.items()
    },
}
LOOP = """a = Loop(two, "", x) <body = turn (int64 i, bool go, float[?,4] s) => (bool on, float[?,4] t) {
    on = Identity(go) %s }>"""

# Each makes `a` from `x`, and goes wrong at the node that makes `bad`.
MIXING = {
    "max": "bad = ReduceMax<axes = [0]>(x) a = Add(x, bad)",
    "mean of all": "bad = ReduceMean(x) a = Sub(x, bad)",
    "faint": "bad = ReduceSum(x, first) f = Mul(bad, tiny) a = Add(x, f)",
    "normalized": "bad = ReduceMax<axes = [0]>(x) f = Sub(x, bad) a = Softmax(f)",
    "flag": "g = Greater(x, far) f = Cast<to = 1>(g) bad = ReduceMax(f) a = Add(x, bad)",
    "never seen": "f = Sub(x, far) g = Relu(f) bad = ReduceSum(g, first) h = Add(x, bad) a = Softmax(h)",
    "softmax": "bad = Softmax<axis = 0>(x) a = Neg(bad)",
    "layer norm": "bad = LayerNormalization<axis = 0>(x, row) a = Neg(bad)",
    "lp norm": "bad = LpNormalization<axis = 0>(x) a = Neg(bad)",
    "running": "bad = CumSum(x, zero) a = Neg(bad)",
    "top": "bad, k = TopK<axis = 0>(x, second) a = Add(x, bad)",
    "gather": "bad = Gather(x, first) a = Add(x, bad)",
    "elements": "bad = GatherElements(x, top) a = Add(x, bad)",
    "scatter": "bad = ScatterElements(x, top, row) a = Neg(bad)",
    "scatter nd": "u = Constant<value = float[1] {7}>() bad = ScatterND(x, corner, u) a = Neg(bad)",
    "first four": "bad = Slice(x, first, four) a = Neg(bad)",
    "contracted": "t2 = Transpose(x) bad = MatMul(t2, x) a = MatMul(x, bad)",
    "einsum": 'bad = Einsum<equation = "bi,ci->bi">(x, x) a = Neg(bad)',
    "crossed": "u = ReduceMax<axes = [1]>(x) t2 = Transpose(u) bad = Add(u, t2) f = ReduceMax<axes = [1]>(bad) a = Add(x, f)",
    "merged": "f = Reshape(x, halves) bad = CumSum(f, zero) a = Reshape(bad, rows)",
    "interleaved": "t2 = Transpose(x) f = Reshape(t2, flat) g = Reshape(x, flat) bad = Add(f, g) a = Reshape(bad, rows)",
    "quantized": "bad, k, z = DynamicQuantizeLinear(x) a = DequantizeLinear(bad, k, z)",
    "carried": LOOP % "bad = CumSum(s, zero) t = Neg(bad)",
    "carried at any rank": LOOP.replace("[?,4]", "[]") % "bad = CumSum(s, zero) t = Max(bad, far)",
    "stretched": "bad = Add(x, w) a = ReduceMax<axes = [1]>(bad)",
    "later turn": LOOP.replace('"", x', '"", row') % "bad = CumSum(s, zero) t = Add(bad, x)",
    "scanned": """z = Squeeze(row, first) bad, a = Scan(z, x) <num_scan_inputs = 1, body = step
        (float[4] s, float[4] e) => (float[4] t, float[4] o) { t = Add(s, e) o = Neg(t) }>""",
}
# No rule decides on these, so a run looks at the node's own result.
SEEN_IN_A_RUN = {
    "reversed": "bad = Slice(x, back, start, first, back) a = Neg(bad)",
    "shifted": "bad = Pad(x, above) a = Neg(bad)",
    "divided": "s = Shape(x) k = Gather(s, zero) f = Cast<to = 1>(k) bad = Div(x, f) a = Neg(bad)",
    "numbered": "s = Shape(x) k = Gather(s, zero) r = Range(zero, k, one) u = Unsqueeze(r, second) f = Cast<to = 1>(u) bad = Add(x, f) a = Neg(bad)",
    "counted": "s = Shape(x) e = Expand(row, s) f = ReduceSum(e, first) bad = Add(x, f) a = Neg(bad)",
    "scrambled": "s = Shape(x) k = Gather(s, first) to = Concat<axis = 0>(four, k) bad = Reshape(x, to) a = Transpose(bad)",
    "reversed in time": "s = Shape(x) k = Gather(s, first) n = Expand(k, four) bad = ReverseSequence(x, n) a = Neg(bad)",
}
APART = {
    "along features": "m = ReduceMax<axes = [1]>(x) c = CumSum(x, one) f = Add(m, c) a = Softmax(f)",
    "transposed": "t2 = Transpose(x) f = MatMul(w, t2) c = CumSum(f, zero) a = Transpose(c)",
    "merged": "f = Reshape(x, halves) c = CumSum(f, one) a = Reshape(c, rows)",
    "interleaved": "t2 = Transpose(x) f = Reshape(t2, flat) e = Exp(f) c = Reshape(e, columns) a = Transpose(c)",
    "padded": "a = Pad(x, beside)",
    "whole slice": "a = Slice(x, first, huge)",
    "slice to its size": "s = Shape(x) k = Gather(s, first) a = Slice(x, first, k)",
    "type alone": "m = ReduceMax(x) f = CastLike(row, m) a = Add(x, f)",
    "shape alone": "m = ReduceMax<axes = [0]>(x) s = Shape(m) f = Expand(row, s) a = Add(x, f)",
    "scaled by a size": "s = Shape(x) k = Gather(s, one) f = Cast<to = 1>(k) a = Div(x, f)",
    "carried": LOOP % "c = CumSum(s, one) t = Add(c, x)",
    "scanned": """z = ReduceMax<axes = [1], keepdims = 0>(x) l, a = Scan(z, x) <num_scan_inputs = 1,
        scan_input_axes = [1], scan_output_axes = [1], body = step
        (float[?] s, float[?] e) => (float[?] t, float[?] o) { t = Add(s, e) o = Neg(t) }>""",
}
CLEARED_BY_A_RUN = {
    "shifted softmax": "m = ReduceMax(x) f = Sub(x, m) a = Softmax(f)",
    "spelt-out softmax": "m = ReduceMax(x) f = Sub(x, m) e = Exp(f) s = ReduceSum(e, second) a = Div(e, s)",
    "twins": "n = Neg(x) j = Concat<axis = 0>(x, n) f = MatMul(j, w) l, r = Split(f) a = Mul(l, r)",
    "tiled": "j = Tile(x, doubled) f = Relu(j) l, r = Split(f) a = Mul(l, r)",
    "one by one": """a = Scan(x) <num_scan_inputs = 1, body = step (float[4] e) => (float[4] o) {
        o = Softmax(e) }>""",
    "a turn each": """s = Shape(x) k = Gather(s, zero) a = Loop(k, "") <body = turn (int64 i, bool go)
        => (bool on, float[4] o) { on = Identity(go) e = Gather(x, i) o = Softmax(e) }>""",
    "no rule": "n = Constant<value = int64[1] {3}>() s = Shape(x) k = Gather(s, first) e = Expand(n, k) a = ReverseSequence<batch_axis = 0, time_axis = 1>(x, e)",
    "sequence": "q = SplitToSequence<axis = 1>(x) a = ConcatFromSequence<axis = 1>(q)",
}

PLACES = {
    "plain": "%s y = Neg(a)",
    "behind a bound": "%s y = Max(a, far)",
    "beside noise": "%s noise = RandomNormalLike(x) y = Add(a, noise)",
    "in a branch not taken": """peak = ReduceMax(level) rare = Greater(peak, far) y = If(rare) <
        then_branch = seldom () => (float[?,4] p) { %s p = Neg(a) },
        else_branch = mostly () => (float[?,4] q2) { q2 = Neg(x) }>""",
    "in a function": "inside = my.Outer(x) y = Max(inside, far)",
}


def placed(nodes, place):
    text = PLACES[place].replace("%s", nodes)
    text = f"(float[1,4] x, float[2] level) => (float[1,4] y) {{ {text} }}"
    if place != "in a function":
        return model(text, **WEIGHTS)
    constants = " ".join(
        f"{name} = Constant<value = {'float' if v.dtype.kind == 'f' else 'int64'}"
        f"{list(v.shape) or ''} {{{', '.join(map(str, v.ravel()))}}}>()"
        for name, v in WEIGHTS.items()
    )
    head = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    text += f"{head} Outer (x) => (a) {{ a = my.Inner(x) }} {head} Inner (x) => (a) {{ {constants} {nodes} }}"
    proto = model(text, imports='"my": 1', far=WEIGHTS["far"])
    for node in proto.functions[1].node:
        node.name = f"n_{node.output[0]}"
    return proto


@pytest.mark.parametrize("case", MIXING)
@pytest.mark.parametrize("place", PLACES)
def test_mixing_is_refused_at_its_node(case, place):
    g = ge.load(placed(MIXING[case], place))
    with refused(g, "bad'.*'n_inside'" if place == "in a function" else "'n_bad'"):
        g.set_batch("N")


@pytest.mark.parametrize("case", SEEN_IN_A_RUN)
@pytest.mark.parametrize("place", PLACES)
def test_what_no_rule_covers_is_refused_or_else_warned_of(case, place):
    g = ge.load(placed(SEEN_IN_A_RUN[case], place))
    if place == "in a branch not taken":
        with pytest.warns(ge.VerificationWarning, match="'n_bad'"):
            g.set_batch("N")
    else:
        with refused(g, "n_bad'"):
            g.set_batch("N")


def assert_freed(proto):
    g = ge.load(proto).set_batch("N").check()
    for level in 0, 2e6:
        feeds = {"x": floats(5, 4), "level": np.float32([level, 0])}
        alone = [run(proto, feeds | {"x": row[None]})[0] for row in feeds["x"]]
        np.testing.assert_allclose(run(g, feeds)[0], np.concatenate(alone), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("case", APART)
@pytest.mark.parametrize("place", ["plain", "in a branch not taken"])
def test_what_is_proved_needs_no_run_to_reach_it(case, place):
    assert_freed(placed(APART[case], place))


@pytest.mark.parametrize("case", CLEARED_BY_A_RUN)
@pytest.mark.parametrize("place", ["plain", "in a function"])
def test_what_a_run_clears_is_taken(case, place):
    proto = placed(CLEARED_BY_A_RUN[case], place)
    proto.graph.node[-1].CopyFrom(model("(float a) => (float y) { y = Relu(a) }").graph.node[0])
    proto.graph.node[-1].input[0] = "a" if place == "plain" else "inside"
    assert_freed(proto)


def test_a_node_that_runs_with_one_sample_alone_is_refused():
    nodes = "j = Tile(x, doubled) bad = Add(x, j) a = Neg(bad)"
    with refused(g := ge.load(placed(nodes, "in a branch not taken")), "'n_bad'.*not of 2"):
        g.set_batch("N")


def test_one_condition_cannot_serve_all_samples():
    text = """(float[1,4] x) => (float[1,4] y) { m = ReduceMax<axes = [1]>(x) c = Greater(m, far)
        y = If(c) <then_branch = t () => (float[?,4] p) { p = Neg(x) },
                   else_branch = e () => (float[?,4] q) { q = Abs(x) }> }"""
    with refused(g := ge.load(model(text, **WEIGHTS)), "'n_y'.*own condition"):
        g.set_batch("N")


@pytest.mark.parametrize(
    ("inputs", "nodes"),
    [
        ("float[1,4] x", "r = Relu(x) bad = NonZero(r) y = Cast<to = 1>(bad)"),
        (
            "int64[1,1] x",
            """bad = ReduceMax<keepdims = 0>(x) r = Range(zero, bad, one) m = Less(r, x)
               y = Cast<to = 1>(m)""",
        ),
    ],
)
def test_sizes_that_follow_the_samples_give_a_warning(inputs, nodes):
    g = ge.load(model(f"({inputs}) => (float[?,?] y) {{ {nodes} }}", **WEIGHTS))
    with pytest.warns(ge.VerificationWarning, match="'n_bad'"):
        assert g.set_batch("N").inputs[0].shape[0] == "N"


def test_masks_that_are_all_ones_do_not_hide_a_swap():
    text = """(int64[1,4] attention_mask) => (int64[1,4] y) {
        y = Slice(attention_mask, back, start, first, back) }"""
    with refused(g := ge.load(model(text, **WEIGHTS)), "'n_y'"):
        g.set_batch("N")


def test_a_classifier_that_gives_one_label_is_cleared_by_its_scores():
    text = """(float[1,2] x) => (int64[1] label, float[1,2] scores) {
        label, scores = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 2.0, 3.0, 4.0],
            intercepts = [999.0, 0.0], classlabels_ints = [0, 1]>(x) }"""
    proto, x = model(text, imports='"ai.onnx.ml": 2'), floats(3, 2)
    _, scores = run(ge.load(proto).set_batch("N"), {"x": x})
    np.testing.assert_allclose(scores[2:], run(proto, {"x": x[2:]})[1], 1e-6)
