"""Rules with `algebraic=True`, case by case."""

import functools
import math

import numpy as np
import pytest

import graphedit as ge
from graphedit.rewrite.matcher import MOST_STEPS, Matcher
from tests.rewrite.support import at_output, built, probe, why
from tests.support import assert_same, floats, graph, model, ops

F, ROW = np.float32, ["N", 4]


def rebuilt(pattern):
    """Whatever this rule matches it spells as the pattern does, so a run judges the match."""
    return ge.rule(pattern, algebraic=True)(lambda op, match, **named: pattern(op, **named))


def fits(g, pattern, **options):
    match = at_output(g, pattern, algebraic=True)
    if match is not None:
        before = g.copy()
        next(m for m in g.matches(rebuilt(pattern)) if m.root is match.root).apply()
        assert_same(g, before, **options)
    assert ("does not match" in why(before if match else g, pattern, algebraic=True)) == (not match)
    return match is not None


def fits_of(fn, pattern, **options):
    return fits(built(fn, *[ROW] * (fn.__code__.co_argcount - 1), **options), pattern)


SAME = [
    (lambda op, a, b, c: a * (op.Relu(c) * b), lambda op, x, y, z: op.Relu(x) * y * z),
    (lambda op, a, b, c: (c + op.Relu(a)) + b, lambda op, x, y, z: op.Relu(x) + (y + z)),
    (lambda op, a, b, c: op.Sum(a, b, op.Relu(c)), lambda op, x, y, z: op.Relu(x) + y + z),
    (lambda op, a, b, c: a + b + c, lambda op, x, y, z: op.Sum(x, y, z)),
    (lambda op, a: a * 0.25, lambda op, x: x / 4),
    (lambda op, a: a / 3, lambda op, x: x * (1 / 3)),
    (lambda op, a: a * 0.5 * 6, lambda op, x: x * 3),
    (lambda op, a: a * 3, lambda op, x: x * 0.5 * 6),
    (lambda op, a, b: (a * 2) * (b / 6), lambda op, x, y: x * y / 3),
    (lambda op, a, b: a * op.Reciprocal(op.Exp(b)), lambda op, x, y: x / op.Exp(y)),
    (lambda op, a, b: a * (1 / b), lambda op, x, y: x / y),
    (lambda op, a, b, c: a / b / c, lambda op, x, y, z: x / (y * z)),
    (lambda op, a, b: -op.Relu(b) + a, lambda op, x, y: x - op.Relu(y)),
    (lambda op, a, b: -(a - op.Relu(b)), lambda op, x, y: op.Relu(y) - x),
    (lambda op, a, b, c: (a - op.Relu(b)) * -op.Exp(c), lambda op, x, y, z: (op.Relu(y) - x) * op.Exp(z)),
    (lambda op, a: 0 - a, lambda op, x: -x),
    (lambda op, a: a * -1, lambda op, x: -x),
    (lambda op, a: a - 2, lambda op, x: x + -2),
    (lambda op, a: (a + 3) - 1, lambda op, x: x + 2),
    (lambda op, a: a * a, lambda op, x: x**2),
    (lambda op, a: a**3, lambda op, x: x * x * x),
    (lambda op, a: a**2, lambda op, x, y: x * y),
    (lambda op, a: (a * 2) ** 2, lambda op, x: 4 * x * x),
    (lambda op, a: (a + a) * op.Tanh(a), lambda op, x: 2 * x * op.Tanh(x)),
    (lambda op, a: a + a, lambda op, x: 2 * x),
    (lambda op, a: a * 2, lambda op, x: x + x),
    (lambda op, a: a * (a * a + 1) ** -0.5, lambda op, x: x / op.Sqrt(1 + x**2)),
    (lambda op, a: a * (op.Tanh(a) * 0.5 + 0.5), lambda op, x: x / 2 * (1 + op.Tanh(x))),
    (lambda op, a: op.Erf(a / op.Sqrt(op.CastLike(np.int64(2), a))), lambda op, x: op.Erf(x * 0.5**0.5)),
    (lambda op, a, b: (t := a * b) * (op.Tanh(t) * 2), lambda op, x: 2 * x * op.Tanh(x)),
    (lambda op, a, b: (t := a * 3 + b) + (op.Tanh(t) + 1), lambda op, x: x + 1 + op.Tanh(x)),
    (lambda op, a: floats(4) * (a * 2), lambda op, x: x * floats(4) * 2),
    (lambda op, a: op.Relu(a) / 4, lambda op, x, c=ge.constant: op.Relu(x) * c),
    (lambda op, a: op.Relu(a) / floats(4), lambda op, x, c: c * op.Relu(x)),
    (lambda op, a: 2 * op.Relu(a) * 3, lambda op, x, *, c: op.Relu(x) / c),
    (lambda op, a: op.Relu(a) - floats(4), lambda op, x, c=ge.constant: op.Relu(x) + c),
]  # fmt: skip
OTHER = [
    (lambda op, a: a * 0.2501, lambda op, x: x / 4),
    (lambda op, a: 4 / a, lambda op, x: x / 4),
    (lambda op, a, b: op.Relu(a) - b, lambda op, x, y: y - op.Relu(x)),
    (lambda op, a, b: a - b, lambda op, x, y: x + y),
    (lambda op, a, b: a / b, lambda op, x, y: x * y),
    (lambda op, a, b: a * b, lambda op, x: x**2),
    (lambda op, a: a**3, lambda op, x: x * x),
    (lambda op, a: a * op.Tanh(a) * 2, lambda op, x: x * op.Tanh(x)),
    (lambda op, a, b: a * b * op.Tanh(a), lambda op, x: x * op.Tanh(x)),
    (lambda op, a: a * (op.Tanh(a) + 2) / 2, lambda op, x: x * (op.Tanh(x) + 1) / 2),
    (lambda op, a, b, c: a * (b + c), lambda op, x, y, z: x * y + x * z),
    (lambda op, a, b: op.Relu(a) * 2 * b / b, lambda op, x: op.Relu(x) * 2),
    (lambda op, a, b: op.Relu(a) + 1 + b - b, lambda op, x: op.Relu(x) + 1),
    (lambda op, a, b: op.Relu(a) * 2 + b * 0, lambda op, x: op.Relu(x) * 2),
    (lambda op, a: op.Relu(a) + 12582912 - 12582911, lambda op, x: op.Relu(x) + 1),
    (lambda op, a: op.Sqrt(a * a), lambda op, x: x * 1),
    (lambda op, a: op.Sqrt(-op.Relu(a)), lambda op, x: op.Sqrt(op.Relu(x))),
    (lambda op, a: op.Relu(a) / 0, lambda op, x, c: op.Relu(x) * c),
    (lambda op, a: op.Relu(a) * 1e30 * 1e30, lambda op, x, c: op.Relu(x) * c),
    (lambda op, a: op.Relu(a) * F([2, 2, 2, 2]), lambda op, x: op.Relu(x) * 2),
    (lambda op, a: op.Exp(op.Relu(a)) * a * 2, lambda op, x: op.Exp(s := op.Relu(x) | x * 2) * s),
]  # fmt: skip


@pytest.mark.parametrize(("fn", "pattern"), SAME)
def test_another_spelling_matches(fn, pattern):
    assert fits_of(fn, pattern)


@pytest.mark.parametrize(("fn", "pattern"), OTHER)
def test_another_value_does_not(fn, pattern):
    assert not fits_of(fn, pattern)


def test_alternatives_open_into_the_arithmetic_around_them():
    g = built(lambda op, a: op.Exp(a / 2))
    match = at_output(g, lambda op, x: op.Exp(op.maybe.Mul(x, 0.5)), algebraic=True)
    assert match["x"].name == "a"
    g = built(lambda op, a: a * (op.Exp(a) * 2))
    assert at_output(g, lambda op, x: (op.Relu(x) | x * 2) * op.Exp(x), algebraic=True)
    with pytest.raises(ge.EditError, match="divides by 0"):
        probe(lambda op, x: op.Relu(x / 0), algebraic=True)


def test_a_released_pattern_stays_literal():
    assert not at_output(built(lambda op, a: a * 0.25), lambda op, x: x / 4)
    assert not at_output(
        built(lambda op, a: a * (op.Relu(a) * 2)), lambda op, x: x * op.Relu(x) * 2
    )


@pytest.mark.parametrize(
    ("fn", "pattern", "expected"),
    [
        (lambda op, a: 3 * (op.Abs(a) * 2) - 1, lambda op, x: -1 + op.Abs(x) * 6, True),
        (lambda op, a: a * a, lambda op, x: x**2, True),
        (lambda op, a: (a + a) / 3 + 1, lambda op, x: 1 + (x * 2) / 3, True),
        (lambda op, a: op.Abs(a) - 3, lambda op, x, c=ge.constant: op.Abs(x) + c, True),
        (lambda op, a: op.Abs(a) / 2 * 4, lambda op, x: op.Abs(x) * 2, False),
        (lambda op, a: op.Abs(a) * 3 / 2, lambda op, x: op.Abs(x) / 2 * 3, False),
        (lambda op, a: a / 2, lambda op, x: x * 0.5, False),
        (lambda op, a: op.Abs(a) / 2, lambda op, x, c: op.Abs(x) * c, False),
        (lambda op, a: op.Abs(a) * 3, lambda op, x, c: op.Abs(x) * 2 * c, False),
        (lambda op, a: a * (2**60 + 1), lambda op, x: x * 2**60, False),
    ],
)
def test_integers_are_exact_and_their_div_is_no_product(fn, pattern, expected):
    g = built(fn, dtype=np.int64)
    feeds = {"a": np.arange(-6, 6).reshape(3, 4)}
    before = g.copy()
    assert bool(at_output(g, pattern, algebraic=True)) == expected
    assert_same(g.rewrite(rebuilt(pattern), once=True), before, feeds, tolerance=0)


def test_a_constant_tells_the_type_where_the_input_has_none():
    text = """(float[N] x) => (float[N] y) { y = my.F(x) } <domain: "my", opset_import: ["": 17]>
        F (p) => (q) { k = Constant<value_float = 4.0>() q = Div(p, k) }"""
    (function,) = graph(text, imports='"my": 1').functions.values()
    assert len(function.matches(probe(lambda op, x: x * 0.25, algebraic=True))) == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_numbers_match_within_their_dtypes_rounding(dtype):
    for error, expected in ((0, True), (40 * float(np.finfo(dtype).eps), False)):
        g = built(lambda op, a: op.Relu(a) * (0.7 + error) / math.pi, dtype=dtype)  # noqa: B023
        assert (
            bool(at_output(g, lambda op, x: op.Relu(x) * (0.7 / math.pi), algebraic=True))
            == expected
        )


@pytest.mark.parametrize(
    ("shapes", "axes", "expected"),
    [(([4], [2, 3, 4]), 3, True), (([4], [3, 4]), 3, False), (([], []), 1, False)],
)
def test_a_number_with_axes_needs_a_tensor_that_has_as_many(shapes, axes, expected):
    def pattern(op, x, y):
        return op.Relu(x) * 2 * op.Tanh(y)

    g = built(lambda op, a, b: op.Relu(a) * np.full([1] * axes, 2, F) * op.Tanh(b), *shapes)
    assert expected or "adds no axis" in why(g, pattern, algebraic=True)
    assert fits(g, pattern) == expected


def test_a_match_has_the_nodes_that_it_crossed_and_the_nearest_tensors():
    text = """(float[N] u, float[N] v) => (float[N] y, float[N] h) <float two = {2}> {
        x = Mul(u, v) h = Div(x, two) s = Sigmoid(x) y = Mul(s, h) }"""
    rule = ge.rule(lambda op, x: x * op.Sigmoid(x) * 0.5, algebraic=True)
    rule = rule(lambda op, x: x / (2 + 2 * op.Exp(-x)))
    g = graph(text)
    (match,) = g.matches(rule)
    assert (match["x"].name, match.nodes.names) == ("x", ["n_h", "n_s", "n_y"])
    assert "Sigmoid" not in ops(g.rewrite(rule)) and g.node("n_h").op_type == "Div"
    assert_same(g, model(text))


def test_a_constant_that_the_model_lacks_is_captured_as_an_array():
    g = built(lambda op, a: op.Relu(a) / 4, dtype=np.float64)
    c = at_output(g, lambda op, x, c=ge.constant: op.Relu(x) * c, algebraic=True)["c"]
    assert (c, c.value, c.dtype) == (0.25, 0.25, np.float64)
    g = built(lambda op, a: 3 * op.Relu(a))
    assert (
        at_output(g, lambda op, x, c: op.Relu(x) / (1 / c), algebraic=True)["c"]
        is g.initializers[0]
    )


def test_several_outputs():
    @ge.rule(lambda op, x: (op.Relu(x) * 2, x * 3 + 1), algebraic=True)
    def both(op, x):
        return op.Max(x + x, 0), op.Sum(x, x, x, 1)

    g = built(lambda op, a: op.Max(op.Relu(a) / 0.5, (1 + 3 * a) * 1))
    before = g.copy()
    assert "Relu" not in ops(g.rewrite(both))
    assert_same(g, before)


def test_factoring_settles():
    @ge.rule(lambda op, x, y, z: x * y + x * z, algebraic=True)
    def factor(op, x, y, z):
        return x * (y + z)

    g = built(lambda op, a, b, c: b * a + a * c + a * a, ROW, ROW, ROW)
    before = g.copy()
    assert ops(g.rewrite(factor)) == {"Mul": 1, "Add": 2}
    assert_same(g, before)


def tree(items, join):
    half = len(items) // 2
    return join(tree(items[:half], join), tree(items[half:], join)) if half else items[0]


def test_a_long_run_of_numbers_is_one_number():
    def fn(op, a):
        return functools.reduce(lambda t, _: 1.1 * t, range(25), op.Relu(a))

    assert fits(built(fn), lambda op, x: op.Relu(x) * 1.1**25)
    assert at_output(built(fn), lambda op, x, c: op.Relu(x) * c, algebraic=True)[
        "c"
    ] == pytest.approx(1.1**25)


def test_a_long_pattern_matches_in_another_order():
    def pattern(op, a, b, c, d, e, f, g, h, i, j):
        return a + b + c + d + e + f + g + h - op.Relu(i) + j * j

    def fn(op, a):
        terms = [op.LeakyRelu(a, alpha=i) for i in range(8)]
        return tree([*terms[:3], a**2, *terms[3:], -op.Relu(a)], op.Add)

    assert fits(built(fn), pattern)


@pytest.mark.parametrize("shape", ["chain", "tree", "squares", "numbers"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_search_at_a_node_is_bounded(shape, dtype, monkeypatch):
    def fn(op, a):
        if shape == "tree":
            return tree([op.Abs(a) for _ in range(256)], op.Mul)
        a = a * 3
        for _ in range(256):
            a = a * {
                "chain": lambda a: op.Abs("a"),
                "squares": lambda a: a,
                "numbers": lambda a: 3,
            }[shape](a)
        return a

    def never(op):
        tried.append(None)
        ge.require(False)

    tried, steps, count = [], [], Matcher.may_go_on
    monkeypatch.setattr(Matcher, "may_go_on", lambda *given: steps.append(1) or count(*given))
    rule = ge.rule(lambda op, a, b, c, d, e, f, g, h: a * b * c * d * e * f * g * h, algebraic=True)
    assert "does not match" in rule(never).explain(built(fn, dtype=dtype).nodes[-1])
    assert len(steps) < 2 * MOST_STEPS and len(tried) < 400


def gelu(op, x):
    return x * (1 + op.Erf(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("fn", "dtype", "expected"),
    [
        (lambda op, a: a * (1 + op.Erf(a / 1.5)) / 2, F, "computes 0.66666667 * 'a', and the pattern has 0.70710678 * x: the numbers differ"),
        (lambda op, a: a * 0.25 * (1 + op.Erf(a / 2**0.5)), F, "computes 0.25 * 'a' * ('Erf_output' + 1), and the pattern has 0.5 * (Erf(...) + 1) * x"),
        (lambda op, a: a * (2 + op.Erf(a / 2**0.5)) / 2, F, "the numbers differ"),
        (lambda op, a: a * (1 + op.Tanh(a / 2**0.5)) / 2, F, "computes 0.5 * 'a' * ('Tanh_output' + 1), and the pattern has 0.5 * (Erf(...) + 1) * x"),
        (lambda op, a: op.Abs(a) * (1 + op.Erf(a / 2**0.5)) / 2, F, "and the pattern has 'a' again"),
        (lambda op, a: op.Relu(a), F, "is a Relu, and the pattern has Div"),
    ],
)  # fmt: skip
def test_explain_shows_both_sides(fn, dtype, expected):
    assert expected in why(built(fn, dtype=dtype), gelu, algebraic=True)


def test_explain_tells_why_integers_differ():
    g = built(lambda op, a: a / 2, dtype=np.int32)
    assert "These are int32, and only on floats" in why(g, lambda op, x: x * 0.5, algebraic=True)
