"""Indexing, comparisons, `.T` and `.astype` in patterns."""

import numpy as np
import pytest

import graphedit as ge
from tests.support import assert_same, graph, ops

S = np.s_
KEYS = [
    S[0],
    S[[0]],
    S[:, -1],
    S[:, -1:],
    S[:, 1:],
    S[..., :2],
    S[..., ::2],
    S[::-1],
    S[1:, :, :2],
    S[:, None],
    S[None, ..., None],
    S[0, 1:, None, -1],
    S[..., None, [2, 0]],
]
FORMS = [
    *(lambda x, key=key: x[key] for key in KEYS),
    lambda x: x.T,
    lambda x: x.astype(np.int32),
    lambda x: x.astype("float16"),
    lambda x: x < 0,
    lambda x: x <= 0,
    lambda x: x > 0,
    lambda x: x >= 0,
]


def found(g, pattern):
    return len(g.matches(ge.rule(pattern)(lambda op, x: op.Identity(x))))


@pytest.mark.parametrize("opset", [12, 21])
def test_a_pattern_matches_what_the_same_code_builds_and_no_other_form(opset):
    for built in FORMS:
        g = ge.new(opset=opset)
        x = g.add_input("x", np.float32, ["B", "L", 4])
        g.add_output(g.op.Size(built(g.op.Neg(x))))
        for form in FORMS:
            assert found(g, lambda op, x: op.Size(form(-x))) == (form is built)  # noqa: B023


def test_the_spellings_of_exporters_match():
    g = graph(
        """(float[B,L,4] x) => (float y, bool z, float w) <int64[1] zero = {0}, int64[1] one = {1},
        int64[1] two = {2}, int64[1] end = {2147483647}, float half = {0.5}, int64 last = {-1}> {
        a = Slice(x, one, end, one, one) b = Unsqueeze(a, two) c = Slice(b, zero, two, three, one)
        y = Relu(c) z = Less(half, x) d = Gather(x, last) w = Gather(d, last) }""",
        three=np.array([3]),
    )
    assert found(g, lambda op, x: x[:, 1:, None, :2]) == 1
    assert found(g, lambda op, x: x[..., 1:, None, :2]) == 1
    assert found(g, lambda op, x: x[-1, -1]) == 1
    assert (found(g, lambda op, x: x > 0.5), found(g, lambda op, x: x < 0.5)) == (1, 0)
    old = graph("(float[N,4] x) => (float y) { y = Slice<starts=[1], ends=[3], axes=[1]>(x) }", 9)
    assert found(old, lambda op, x: x[:, 1:3]) == 1


def test_captured_bounds_indices_and_types_serve_in_the_replacement():
    @ge.rule(lambda op, x, n, i, *, to: op.Relu(x)[:, :n][i].astype(to))
    def pick_first(op, x, n, i, to):
        return op.Relu(x[i, :n]).astype(to)

    g = ge.new()
    x = g.add_input("x", np.float32, ["N", 4])
    before = g.add_output(g.op.Relu(x)[:, :3][[1, 0]].astype(np.float64)).copy()
    assert g.rewrite(pick_first).nodes[-2].op_type == "Relu" and ops(g) == ops(before)
    assert_same(g, before)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda op, x: op.Softmax(x, axis=x.ndim - 1), r"require\(x.ndim"),
        (lambda op, x: 0 < x < 1, r"op\.And"),
        (lambda op, x, i: x[i, i], "GatherND"),
        (lambda op, x: x[[True]], "mask"),
        (lambda op, x: x[-3::-1], r"op\.Slice"),
        (lambda op, x: x[0.5], "no index"),
    ],
)
def test_what_a_pattern_cannot_say_is_refused(pattern, message):
    with pytest.raises(ge.EditError, match=message):
        ge.rule(pattern)
