import numpy as np
import pytest

import graphedit as ge
from tests.support import LOOP, assert_same, floats, graph, model, ops, refused, run
from tests.targets.lowerings.support import assert_equal_outputs, reference_run

CONTAINERS = """SplitToSequence SequenceConstruct SequenceEmpty SequenceInsert SequenceErase
SequenceAt SequenceLength ConcatFromSequence SequenceMap Optional OptionalHasElement
OptionalGetElement""".split()


def assert_lowered(text, *operators, feeds=(), **options):
    proto = model(text, **options)
    g = ge.load(proto)
    before = g.to_model()
    g.lower(*operators)
    assert not set(operators) & set(ops(g))
    assert_same(g, proto, *feeds)
    assert g.copy().to_model() == g.to_model() and g.undo().to_model() == before
    return g.redo()


def loop(limit="n", condition='""', verdict="Identity(c)", turns=3, rows="N"):
    return f"""(float[{rows},4] x) => (float[?,4] y, float[?,?,4] all)
        <int64 n = {{{turns}}}, bool yes = {{1}}, bool no = {{0}}, int64 two = {{2}},
         float zero = {{0}}, float limit = {{1.2}}> {{
        count, y, all = Loop({limit}, {condition}, zero, x) <body = turn
            (int64 i, bool c, float k, float[?,4] a) => (bool d, float l, float[?,4] r, float[{rows},4] s)
            <float half = {{0.5}}> {{
            l = Add(k, half)
            d = {verdict}
            f = Cast<to = 1>(i)
            r = Mul(a, x)
            s = Add(x, f)
        }}>
    }}"""


@pytest.mark.parametrize(
    ("settings", "turns"),
    [
        ({}, 3),
        ({"turns": 1}, 1),
        ({"condition": "yes", "verdict": "Less(i, two)", "turns": 2**62}, 3),
        ({"limit": '""', "condition": "yes", "verdict": "Less(l, limit)"}, 3),
        ({"verdict": "Identity(no)"}, 1),
        ({"turns": 1, "verdict": "Greater(zero, limit)"}, 1),
    ],
)
def test_loops(settings, turns):
    assert ops(assert_lowered(loop(**settings), "Loop"))["Mul"] == turns


@pytest.mark.parametrize("settings", [{"turns": 0}, {"turns": -1}, {"condition": "no"}])
def test_no_turn(settings):
    proto, feeds = (
        model(loop(rows=2, **settings).replace("Add(x, f)", "Neg(x)")),
        {"x": floats(2, 4)},
    )
    assert_equal_outputs(run(ge.load(proto).lower("Loop"), feeds), run(proto, feeds))
    g = graph(loop(**settings))
    with refused(g, "no turn to give the shape"):
        g.lower("Loop")


def test_names_of_the_body_do_not_clash_and_its_constants_are_shared():
    assert_lowered(LOOP, "Loop")
    g = assert_lowered(loop(verdict="Less(l, limit)").replace("Mul(a, x)", "Mul(a, half)"), "Loop")
    assert len({node.inputs[1] for node in g.find("Mul")}) == 1


UNTIL_LARGE = """(float[N,4] x, bool go) => (float[N,4] y) <int64 n = {5}, float most = {9}> {
    y = Loop(n, go, x) <body = turn (int64 i, bool c, float[N,4] a) => (bool d, float[N,4] r) {
        r = Add(a, a)
        top = ReduceMax<keepdims = 0>(r)
        d = Less(top, most)
    }>
}"""


def test_a_loop_that_may_end_early():
    starts = [(True, 0.01), (True, 2), (True, 50), (False, 1)]
    feeds = [{"x": floats(2, 4) * scale, "go": np.array(go)} for go, scale in starts]
    assert ops(assert_lowered(UNTIL_LARGE, "Loop", feeds=feeds))["Add"] == 5
    g = graph(UNTIL_LARGE.replace("Add(a, a)", "Concat<axis = 0>(a, a)"))
    with refused(g, "its condition is not known"):
        g.lower("Loop")


NESTED = """(float[N,4] x) => (float[?,4] y) <int64 n = {%d}, int64 one = {1}> {
    y = Loop(n, "", x) <body = outer (int64 i, bool c, float[?,4] a) => (bool d, float[?,4] r) {
        d = Identity(c)
        is_second = Equal(i, one)
        b = If(is_second) <then_branch = t () => (float[?,4] u) { u = Concat<axis = 0>(a, x) },
                           else_branch = e () => (float[?,4] v) { v = Neg(a) }>
        r = Loop(%s, "", b) <body = inner (int64 j, bool e, float[?,4] p) => (bool f, float[?,4] q) {
            f = Identity(e)
            q = Tanh(p)
        }>
    }>
}"""


def test_nested_loops_with_a_growing_state():
    assert ops(assert_lowered(NESTED % (4, "i"), "Loop", "If"))["Tanh"] == 6


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (loop(turns=10**9), "LOWERED_NODES"),
        (NESTED % (1000, "n"), "LOWERED_NODES"),
        (loop(verdict="Less(zero, x)"), "the condition that its body gives is not known"),
        (loop(limit="m").replace("x) =>", "x, int64 m) =>", 1), "trip count is not known"),
    ],
)
def test_loops_that_are_refused(text, reason):
    g = graph(text)
    with refused(g, reason):
        g.lower("Loop")


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "scan_input_axes = [1, -1], scan_input_directions = [1, 0],",
        "scan_output_axes = [-1, 1], scan_output_directions = [0, 1],",
    ],
)
def test_scans(settings):
    text = f"""(float[3,3] x, float[3,3] z, float[3] h) => (float[3] y, float[3,3] p, float[3,3] q) {{
        y, p, q = Scan(h, x, z) <{settings} num_scan_inputs = 2, body = turn
            (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] u, float[3] v) {{
            m = Mul(s, a)
            t = Add(m, b)
            u = Sub(t, h)
            v = Identity(a)
        }}>
    }}"""
    assert "Loop" not in ops(assert_lowered(text, "Scan"))
    assert ops(assert_lowered(text.replace("3", "N"), "Scan"))["Loop"] == 1


def test_the_first_scan_has_a_batch():
    text = """(float[2,3,4] x, float[2,4] h) => (float[2,4] y, float[2,3,4] p) {
        y, p = Scan("", h, x) <directions = [1], num_scan_inputs = 1, body = turn
            (float[4] s, float[4] a) => (float[4] t, float[4] u) { t = Sub(s, a) u = Neg(t) }>
    }"""
    assert_lowered(text, "Scan", opset=8, ir=4)


def choice(then, otherwise="Neg(x)", kind="float[N,4]"):
    return f"""(float[N,4] x, bool[1] c, int64[1] k, float[M,4] z) => ({kind} y)
        <float[4] w = {{1, 2, 3, 4}}, int64[1] far = {{7}}> {{
        y = If(c) <then_branch = t () => ({kind} u) {{ u = {then} }},
                   else_branch = e () => ({kind} v) {{ v = {otherwise} }}>
    }}"""


BOTH = [{"x": floats(2, 4), "c": np.array([c]), "k": [0], "z": floats(1, 4)} for c in (False, True)]


@pytest.mark.parametrize(
    "text",
    [
        choice("Div(x, w)"),
        choice("Softmax(x)"),
        choice("Less(x, w)", "IsNaN(x)", "bool[N,4]"),
        choice("ReduceSum<keepdims = 0>(x)", "ReduceSum<keepdims = 0>(z)", "float"),
        choice(
            """If(c) <then_branch = a () => (float[N,4] p) { p = Abs(x) },
                      else_branch = b () => (float[N,4] q) { q = Exp(x) }>"""
        ),
    ],
)
def test_both_branches(text):
    assert_lowered(text, "If", feeds=BOTH)


def test_the_branch_that_is_not_taken_leaves_no_nan():
    g = graph(choice("Log(x)")).lower("If")
    assert_equal_outputs(run(g, BOTH[0]), [-BOTH[0]["x"]])


@pytest.mark.parametrize(
    "text",
    [
        choice("Gather(x, k)", "Gather(x, k)", "float[1,4]"),
        choice("Gather(x, far)", "Gather(x, far)", "float[1,4]"),
        choice("Add(x, z)", "Add(x, z)"),
        choice("Div(far, k)", "Neg(k)", "int64[1]"),
        choice("RandomNormalLike(x)"),
        choice("Neg(z)", kind="float[?,4]"),
    ],
)
def test_branches_that_may_fail_or_differ_stay(text):
    g = graph(text)
    with refused(g, "cannot be lowered"):
        g.lower("If")


def test_an_if_on_a_fixed_size():
    text = """(float[2,4] x) => (float[?,?] y) <int64 eight = {8}> {
        size = Size(x)
        c = Equal(size, eight)
        y = If(c) <then_branch = t () => (float[?,?] u) { u = Transpose(x) },
                   else_branch = e () => (float[?,?] v) { v = Neg(x) }>
    }"""
    assert ops(assert_lowered(text, "If")) == {"Transpose": 1}


def with_sequence(nodes, result="float[?,?]", shape="N,6"):
    return f"""(float[{shape}] x) => ({result} y) <int64 one = {{1}}, int64 back = {{-2}},
        int64 four = {{4}}, int64[3] parts = {{1, 3, 2}}> {{ {nodes} }}"""


COLLECTING = """e = SequenceEmpty()
    s = Loop(four, "", e) <body = turn (int64 i, bool c, seq(float[?,?]) p) => (bool d, seq(float[?,?]) q) {
        d = Identity(c)
        f = Cast<to = 1>(i)
        a = Mul(x, f)
        q = SequenceInsert(p, a)
    }>
    y = ConcatFromSequence<axis = 1>(s)"""
SEQUENCES = [
    with_sequence("s = SplitToSequence<axis = 1>(x, parts) y = SequenceAt(s, back)"),
    with_sequence("s = SplitToSequence<axis = -1>(x, four) y = SequenceAt(s, one)"),
    with_sequence("s = SplitToSequence(x) y = SequenceAt(s, back)"),
    with_sequence("s = SplitToSequence<keepdims = 0>(x) y = SequenceAt(s, one)", "float[6]"),
    with_sequence("s = SplitToSequence(x) y = SequenceLength(s)", "int64"),
    with_sequence(
        "s = SplitToSequence<keepdims = 0>(x) y = ConcatFromSequence<axis = -1, new_axis = 1>(s)"
    ),
    with_sequence(
        """s = SplitToSequence<axis = 1, keepdims = 0>(x) t = SequenceErase(s, back)
        a = SequenceAt(s, back) u = SequenceInsert(t, a, one) v = SequenceErase(u)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(v)"""
    ),
    with_sequence(
        """n = Neg(x) s = SequenceConstruct(x, n, x) t = Identity(s) k = SequenceLength(t)
        i = Add(k, back) y = SequenceAt(t, i)"""
    ),
    with_sequence(
        """n = Neg(x) s = SequenceConstruct(x, n) m = ReduceMax<keepdims = 0>(x) g = Sign(m)
        i = Cast<to = 7>(g) y = SequenceAt(s, i)"""
    ),
    with_sequence(
        """s = SplitToSequence<axis = 1>(x, parts) w = ReduceSum(x)
        t = SequenceMap(s, w, s) <body = each (float[?,?] a, float[?,?] b, float[?,?] c) => (float[?,?] r) {
            m = Mul(a, b) r = Add(m, c) }>
        y = ConcatFromSequence<axis = -1>(t)"""
    ),
    with_sequence(
        "s = SequenceConstruct(x, x) o = Optional(s) t = OptionalGetElement(o) y = SequenceAt(t, one)"
    ),
    with_sequence("o = Optional(x) y = OptionalHasElement(o)", "bool"),
    with_sequence(COLLECTING),
]


@pytest.mark.parametrize("text", SEQUENCES, ids=range(len(SEQUENCES)))
def test_sequences(text):
    assert_lowered(text, *CONTAINERS)


@pytest.mark.parametrize("operator", ["Loop", "SequenceEmpty"])
def test_a_loop_that_collects(operator):
    g = assert_lowered(with_sequence(COLLECTING), operator, "ConcatFromSequence")
    assert set(ops(g)) == {"Mul", "Concat"}


def test_an_empty_optional():
    g = ge.new(18)
    x = g.add_input("x", np.float32, [2])
    nothing = g.op.Optional(type=ge.load(model(LOOP)).to_model().graph.input[0].type)
    g.add_output(g.op.OptionalHasElement(nothing), "no").add_output(
        g.op.OptionalHasElement(x), "yes"
    )
    results = reference_run(g.lower(*CONTAINERS), {"x": floats(2)})
    assert [bool(each) for each in results] == [False, True]


@pytest.mark.parametrize(
    ("nodes", "result", "reason"),
    [
        ("y = SequenceConstruct(x, x)", "seq(float[?,?])", "is an output"),
        ("s = SplitToSequence(x, four) y = SequenceAt(s, one)", "float[?,?]", "no fixed size"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, four)", "float[?,?]", "past the end"),
    ],
)
def test_sequences_that_stay(nodes, result, reason):
    g = graph(with_sequence(nodes, result))
    with refused(g, reason):
        g.lower(*CONTAINERS)
