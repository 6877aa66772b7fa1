"""Element-wise lowerings in a row, where several operators are missing at once."""

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings.elementwise import arithmetic
from tests.support import floats, graph, ops, run
from tests.targets.lowerings.support import assert_equal_outputs, assert_lowers, one_node

NPU = ge.Target("npu", ops=ge.targets.conv_npu.ops)
X = np.array([-200, -2, -0.5, 0, 1e-3, 0.5, 3, 200], np.float32)
ODD = np.array([np.nan, np.inf, -np.inf, 0, 1, -2, 3, 4], np.float32)
CONSTANTS = "<float zero = {0}, float one = {1}, float low = {-1e30}>"


def fitted(body, x, target=NPU):
    g = graph(f"(float[8] x) => (float[8] y) {CONSTANTS} {{ {body} }}", 20)
    expected = run(g, {"x": x})
    assert_equal_outputs(run(g.fit(target, verify=False), {"x": x}), expected, 1e-5)
    return g


@pytest.mark.parametrize(
    "body",
    [
        "c = Greater(x, zero) t = Log(x) y = Where(c, t, zero)",
        "c = Less(x, zero) t = Sqrt(x) u = Mul(t, x) y = Where(c, x, u)",
        "c = Equal(x, zero) t = Div(one, x) y = Where(c, zero, t)",
        "c = Greater(x, one) t = Exp(x) y = Where(c, x, t)",
        "c = Less(x, zero) t = Mul(x, low) u = Mul(t, low) y = Where(c, zero, x)",
    ],
)
def test_where_still_hides_what_is_not_finite(body):
    fitted(body, X, NPU.replace(ops={*NPU.ops, "Log"}))


@pytest.mark.parametrize("extra", [[], ["Equal"], ["Less"], ["IsNaN", "IsInf"], ["Greater", "Not"]])
@pytest.mark.parametrize(
    "body",
    [
        "c = IsNaN(x) y = Where(c, one, x)",
        "c = Equal(x, x) y = Where(c, x, one)",
        "c = IsInf(x) y = Where(c, one, x)",
        "c = IsInf<detect_positive = 0>(x) d = IsNaN(x) e = Or(c, d) y = Where(e, zero, x)",
    ],
)
def test_a_guard_against_nan_or_infinity_still_works(body, extra):
    fitted(body, ODD, NPU.replace(ops={*NPU.ops, *extra}))


def test_where_keeps_a_small_operand_beside_a_huge_one():
    g = fitted("c = Less(x, zero) y = Where(c, low, x)", X)
    assert "Gather" not in ops(g) and "both operands are finite" in " ".join(g.history[-1].notes)


def test_max_keeps_a_small_operand_beside_a_huge_one():
    fitted("y = Max(x, low)", X, NPU.without("Clip", "Cast"))


def test_where_needs_no_booleans_after_a_comparison():
    g = fitted("c = Less(x, one) t = Tanh(x) y = Where(c, t, x)", X, NPU.without("Cast"))
    assert "where_by_sign" in " ".join(g.history[-1].notes)


def test_logic_on_integers_needs_no_booleans():
    g = graph(
        """(int64[2,3] i, float[3,2] x) => (float[3,2] y, float[2,3] z) <int64 two = {2}> {
            a = Less(i, two) j = Neg(i) b = Equal(j, two) c = Not(b) d = And(a, c) e = Or(d, b)
            f = Xor(e, c) t = Transpose(f) n = Neg(x) y = Where(t, x, n) z = Cast<to = 1>(d)
        }"""
    )
    feeds = {"i": np.array([[-(2**62), -2, 1], [2, 3, 2**62]]), "x": floats(3, 2)}
    expected = run(g, feeds)
    assert_equal_outputs(run(g.fit(NPU, verify=False), feeds), expected, 0)
    assert all(node.output.dtype != bool for node in g.find())


@pytest.mark.parametrize("shape", [(), (0, 3), (1, 1), (2, 3)])
def test_where_keeps_infinities_at_any_size(shape):
    x, flags = floats(*shape), np.asarray(floats(*shape, seed=1) > 0)
    model, feeds = one_node("Where", flags, x, np.inf, free=[0])
    assert_equal_outputs(run(ge.load(model).lower("Where"), feeds), run(model, feeds), 0)


def test_a_quotient_needs_no_div():
    x = X[X != 0]
    assert_lowers(arithmetic.div_by_reciprocal, *one_node("Div", X[:, None], x))


def test_an_approximation_has_to_be_allowed():
    model, feeds = one_node("Gelu", X, opset=20)
    target = NPU.without("Erf", "Tanh")
    with pytest.raises(ge.FitError, match="approximate=True"):
        ge.load(model).fit(target)
    g = ge.load(model).fit(target, approximate=True)
    assert_equal_outputs(run(g, feeds), run(model, feeds), 1e-4)
