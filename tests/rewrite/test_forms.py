"""`ge.constant`, `*xs`, `**attrs`, `one_of`, `elementwise` and `maybe`."""

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.ops import runtime_schemas, schemas
from tests.rewrite.support import at_output, built, names, probe, why
from tests.support import NESTED, assert_same, floats, graph, model, ops, run

ROW, IMAGE = ["N", 4], [1, 2, 5, 5]


def test_a_constant_parameter_picks_the_constant_on_either_side():
    def pattern(op, x, w=ge.constant):
        return x * w

    for fn in (lambda op, a: a * floats(4), lambda op, a: op.Constant(value_float=2.0) * a):
        assert at_output(built(fn), pattern)["x"].name == "a"
    assert "has a constant w" in why(built(lambda op, a: a * a), pattern)
    assert "fold_constants" in why(built(lambda op, a: a * op.Neg(floats(4))), pattern)
    fed = graph("(float[4] x, float[4] w) => (float[4] y) { y = Mul(x, w) }", w=floats(4))
    assert "a feed can override" in why(fed, pattern)


@pytest.mark.parametrize("count", [1, 2, 3, 40])
@pytest.mark.parametrize(
    "replacement",
    [
        lambda op, xs, axis: op.Concat(*map(op.Relu, xs), axis=axis),
        lambda op, *xs, axis: op.Concat(*map(op.Relu, xs), axis=axis),
        lambda op, axis, *xs: op.Concat(*map(op.Relu, xs), axis=axis),
    ],
)
def test_any_number_of_inputs(count, replacement):
    g = built(lambda op, a: op.Relu(op.Concat(*(a + i for i in range(count)), axis=1)))
    before = g.to_model()
    g.rewrite(ge.rule(lambda op, *xs, axis: op.Relu(op.Concat(*xs, axis=axis)))(replacement))
    assert ops(g)["Relu"] == count and g.nodes[-1].op_type == "Concat"
    assert_same(g, before)


@pytest.mark.parametrize(
    ("pattern", "x", "xs"),
    [
        (lambda op, x, *xs: op.Concat(x, *xs), "a", "bab"),
        (lambda op, x, *xs: op.Concat(*xs, x), "b", "aba"),
        (lambda op, *xs, x: op.Concat(*xs, x), "b", "aba"),
        (lambda op, x, z, *xs: op.Concat(x, *xs, z), "a", "ba"),
        (lambda op, x, *xs: op.Concat(x, *xs, x, *xs), "a", "b"),
        (lambda op, x, z, *xs: op.Concat(x, z, x, z, *xs), "a", ""),
        (lambda op, x, *xs: op.Concat(..., x, x, *xs), None, None),
        (lambda op, x, *xs: op.Concat(x, *xs, x), None, None),
        (lambda op, x, *xs: op.Concat(x, *xs, *xs), None, None),
        (lambda op, x, z, *xs: op.Concat(x, z, x, z, x, *xs), None, None),
    ],
)
def test_fixed_inputs_beside_a_run(pattern, x, xs):
    g = built(lambda op, a, b: op.Concat(a, b, a, b, axis=0), ROW, ROW)
    match = at_output(g, pattern)
    assert (match and match["x"].name, match and "".join(names(match["xs"]))) == (x, xs)
    assert x or "Concat node" in why(g, pattern).splitlines()[1]


@pytest.mark.parametrize("place", [0, 4, 9])
def test_a_term_beside_a_run_is_any_input_of_a_commutative_node(place):
    @ge.rule(lambda op, x, *xs: op.Sum(op.Neg(x), *xs))
    def subtract(op, x, xs):
        return op.Sum(*xs) - x

    g = built(lambda op, a: op.Sum(*(-a if i == place else a * i for i in range(10))))
    before = g.to_model()
    assert "Neg" not in ops(g.rewrite(subtract))
    assert_same(g, before)


@pytest.mark.parametrize(
    ("first", "second", "xs"),
    [("Sum", "Concat", "ba"), ("Concat", "Sum", "ab"), ("Concat", "Concat", None)],
)
def test_a_run_that_is_used_twice_takes_the_order_that_matters(first, second, xs):
    def call(op, name, *inputs):
        return op(name, *inputs, **({"axis": 0} if name == "Concat" else {}))

    def pattern(op, *xs):
        return call(op, first, *xs) - call(op, second, *xs)

    g = built(lambda op, a, b: call(op, first, a, b) - call(op, second, b, a), [1, 4], [1, 4])
    match = at_output(g, pattern)
    assert (match and "".join(names(match["xs"]))) == xs
    assert xs or "*xs is 'b', 'a' at Concat" in why(g, pattern)


def test_a_search_among_many_inputs_ends():
    g = built(lambda op, a: -op.Sum(*(a * i for i in range(200))))
    rule = ge.rule(lambda op, a, b, c, d, *xs: -op.Sum(a, b, c, d, *xs))(lambda op: ge.require(0))
    assert g.matches(rule) == []


@pytest.mark.parametrize("attrs", [{}, {"strides": [2, 2], "pads": [1, 0, 1, 0], "group": 1}])
@pytest.mark.parametrize(
    "replacement",
    [
        lambda op, x, w, attrs: op.Conv(x, -w.value, **attrs),
        lambda op, x, w, **attrs: op.Conv(x, -w.value, **attrs),
        lambda op, **named: op.Conv(named["x"], -named["w"].value, attrs=named["attrs"]),
    ],
)
def test_any_attributes(attrs, replacement):
    g = built(lambda op, a: -op.Conv(a, floats(3, 2, 3, 3), **attrs), IMAGE)
    before = g.to_model()
    rule = ge.rule(lambda op, x, w=ge.constant, **attrs: -op.Conv(x, w, **attrs))(replacement)
    assert g.matches(rule)[0]["attrs"] == attrs
    assert ops(g.rewrite(rule)) == {"Conv": 1}
    assert_same(g, before)


def test_other_attributes_beside_named_ones():
    g = built(
        lambda op, a: op.Conv(a, floats(2, 1, 1, 1), group=2, strides=[2, 2], pads=[1] * 4), IMAGE
    )
    match = at_output(g, lambda op, *xs, pads, **rest: op.Conv(*xs, group=2, pads=pads, **rest))
    assert (match["pads"], match["rest"]) == ([1] * 4, {"strides": [2, 2]})
    assert "group=2, and the pattern has group=1" in why(
        g, lambda op, *xs, **r: op.Conv(*xs, group=1, **r)
    )
    assert "add **attrs" in why(g, lambda op, *xs: op.Conv(*xs))
    assert "strides" in str(match._card())


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_attributes_include_those_that_an_opset_has_as_inputs(opset):
    @ge.rule(lambda op, x, **attrs: op.ReduceSum(-x, **attrs))
    def outside(op, x, attrs):
        assert attrs == {"axes": [1], "keepdims": 0}
        return -op.ReduceSum(x, **attrs)

    g = built(lambda op, a: op.ReduceSum(-a, axes=[1], keepdims=0), opset=opset)
    before = g.to_model()
    assert g.rewrite(outside).nodes[-1].op_type == "Neg"
    assert_same(g, before)


@pytest.mark.parametrize(
    ("first", "second", "fits"),
    [(2, 2, True), (None, 1, True), (1, None, True), (2, None, False), (None, 2, False)],
)
def test_attributes_that_are_used_twice_must_agree(first, second, fits):
    def pattern(op, x, **attrs):
        return op.Elu(x, **attrs) - op.Elu(-x, **attrs)

    g = built(lambda op, a: op.Elu(a, alpha=first) - op.Elu(-a, alpha=second))
    assert bool(at_output(g, pattern)) == fits
    assert fits or "not what **attrs has elsewhere" in why(g, pattern)


def test_bodies_can_be_handed_on_among_the_attributes():
    text = NESTED.replace("y = If(c)", "n = Not(c) m = Not(n) y = If(m)")
    rule = ge.rule(lambda op, c, **attrs: op.If(op.Not(op.Not(c)), **attrs))
    g = graph(text).rewrite(rule(lambda op, c, attrs: op.If(c, **attrs)))
    assert "Not" not in ops(g)
    assert_same(g, model(text))


@pytest.mark.parametrize(
    ("fn", "listed", "elementwise"),
    [
        (lambda op, a: op.Relu(a), True, True),
        (lambda op, a: op.LeakyRelu(a, alpha=0.3), True, True),
        (lambda op, a: op.Clip(a, 0, 6), True, False),
        (lambda op, a: op("Gelu", a, domain="com.microsoft"), True, True),
        (
            lambda op, a: op("Relu", a, domain="other").set_type(dtype=np.float32, shape=ROW),
            False,
            False,
        ),
        (lambda op, a: op.Cast(a, to=np.int32), False, True),
        (lambda op, a: op.Softmax(a), False, False),
        (lambda op, a: a + a, False, False),
    ],
)
def test_families(fn, listed, elementwise):
    g, some = built(fn), ("Relu", "LeakyRelu", "Clip", "com.microsoft.Gelu")
    assert bool(at_output(g, lambda op, x: op.one_of(*some)(x))) == listed
    assert bool(at_output(g, lambda op, x: op.elementwise(x))) == elementwise


def test_any_element_wise_operator_can_be_rebuilt():
    @ge.rule(lambda op, x, **attrs: op.elementwise(op.Transpose(x), **attrs))
    def sink(op, x, attrs, match):
        return op.Transpose(op(match.root.op_type, x, **attrs))

    g = built(lambda op, a: op.Softmax(op.Clip(op.Elu(op.Transpose(a), alpha=3), -1, 0.5)))
    before = g.to_model()
    assert [n.op_type for n in g.rewrite(sink).nodes] == ["Elu", "Clip", "Transpose", "Softmax"]
    assert_same(g, before)


def test_a_family_commutes_where_its_member_does():
    for name, fits in (("Add", True), ("Sub", False)):
        g = built(lambda op, a: op(name, a, op.Relu(a)))  # noqa: B023
        assert bool(at_output(g, lambda op, x: op.one_of("Add", "Sub")(op.Relu(x), x))) == fits
        assert bool(at_output(g, lambda op, x: op.elementwise(op.Relu(x), ...))) == fits
    assert "the pattern has Relu or Tanh" in why(g, lambda op, x: op.one_of("Relu", "Tanh")(x))
    assert "an element-wise operator" in why(
        built(lambda op, a: a.T), lambda op, x: op.elementwise(x)
    )


def test_an_operator_that_is_defined_later_is_element_wise():
    rule = probe(lambda op, x: op.elementwise(x))
    ge.define("LateSnake", "patterns.test", like="Relu")
    assert len(built(lambda op, a: op("LateSnake", a, domain="patterns.test")).matches(rule)) == 1


@pytest.mark.parametrize("casts", [[], [np.float16], [np.float64, np.int32]])
def test_maybe_takes_the_nodes_that_are_there(casts):
    def fn(op, a):
        for dtype in casts:
            a = a.astype(dtype)
        return op.Abs(a)

    match = at_output(
        built(fn), lambda op, x, *, to: op.Abs(op.maybe.Cast(op.maybe.Cast(x), to=to))
    )
    assert match["x"].name == "a" and len(match.nodes) == 1 + len(casts)
    assert match["to"] == (
        onnx.helper.np_dtype_to_tensor_dtype(np.dtype(casts[-1])) if casts else None
    )


def test_maybe_is_absent_where_the_node_differs_or_the_replacement_declines():
    g = built(lambda op, a: op.Abs(a.astype(np.int32)))
    assert len(at_output(g, lambda op, x: op.Abs(op.maybe.Cast(x, to=np.float16))).nodes) == 1
    rule = ge.rule(lambda op, x: op.Abs(op.maybe.Cast(x)))
    (match,) = g.matches(rule(lambda op, x: ge.require(x.dtype == np.int32) or -x))
    assert match["x"].producer.op_type == "Cast"
    scaled = built(lambda op, a: op.Abs(a))
    assert at_output(scaled, lambda op, x: op.Abs(op.maybe.Mul(2, x)))["x"].name == "a"


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("tail", [[], ["Neg"], ["Abs"], ["Neg", "Abs"]])
def test_maybe_at_the_end_takes_the_longest_form(tail, once):
    def fn(op, a):
        a = op.Relu(a)
        for name in tail:
            a = op(name, a)
        return a

    g = built(fn)
    rule = ge.rule(lambda op, x: op.maybe.Abs(op.maybe.Neg(op.Relu(x))))(lambda op, x: op.Tanh(x))
    assert [len(match.nodes) for match in g.matches(rule)] == [1 + len(tail)]
    assert ops(g.rewrite(rule, once=once)) == {"Tanh": 1}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda op, x: op.maybe.Cast(x), "would match every tensor"),
        (lambda op, x: op.Relu(op.maybe.Cats(x)), "Did you mean 'Cast'"),
        (lambda op, *xs: op.Relu(op.maybe.Concat(*xs)), "an input to stand for it"),
        (lambda op, x: op.one_of("Relu", "Tahn")(x), "Did you mean .*'Tanh'"),
        (lambda op, x: op.one_of(x), "names of operators"),
        (lambda op, x: op.one_of("Relu", "Elu")(x, alfa=1), "Did you mean 'alpha'"),
        (lambda op, *xs: op.Concat(xs), "Unpack it"),
        (lambda op, x: x * ge.constant, "a parameter's default"),
        (lambda op, x: op.Neg(op.one_of("Relu")), "Call an operator"),
        (lambda op, x, **attrs: op.Elu(x, attrs), r"as \*\*attrs"),
        (lambda op, x, **attrs: op.Elu(x, alpha=attrs["alpha"]), "keyword-only"),
        (lambda op, *xs: op.Concat(*[op.Relu(x) for x in xs]), "all its inputs at once"),
        (lambda op, *xs: xs[0] + 1, "all its inputs at once"),
        (lambda op, *match: op.Sum(*match), "other than `match`"),
        (lambda op, x: op.SimplifiedLayerNormalization(x, x, eps=1), "Did you mean 'epsilon'"),
    ],
)
def test_a_mistaken_form_is_refused(pattern, message):
    with pytest.raises(ge.EditError, match=message):
        ge.rule(pattern)


@pytest.mark.parametrize("opset", [13, 21])
def test_onnxruntimes_operators_in_the_default_domain_are_matched_and_built(opset, tmp_path):
    @ge.rule(lambda op, x, w, *, epsilon: op.SimplifiedLayerNormalization(x, w, epsilon=epsilon))
    def spell_out(op, x, w, epsilon):
        return x / op.Sqrt(op.ReduceMean(x * x, axes=[-1]) + epsilon) * w

    @ge.rule(lambda op, x, e, w: x / op.Sqrt(op.ReduceMean(x * x, axes=[-1]) + e) * w)
    def fuse(op, x, e, w):
        return op.SimplifiedLayerNormalization(x, w, epsilon=e.value)

    text = "(float[N,4] x) => (float[N,4] y) { y = SimplifiedLayerNormalization<axis = 1, stash_type = 1>(x, w) }"
    before = model(text, opset, w=floats(4))
    g = ge.load(before).rewrite(spell_out)
    assert_same(g, before)
    assert ops(g.rewrite(fuse)) == {"SimplifiedLayerNormalization": 1}
    assert_same(
        ge.load(before).rewrite(spell_out).rewrite(fuse).save(tmp_path / "m.onnx"),
        before,
        check=False,
    )


def test_a_retired_operator_of_onnxruntime_is_built_only_where_it_runs():
    rule = ge.rule(lambda op, x: x * 2 + 1)(lambda op, x: op.Affine(x, alpha=2, beta=1))
    g = built(lambda op, a: op.Relu(a * 2 + 1), opset=9).rewrite(rule)
    assert g.matches(probe(lambda op, x: op.Affine(x, alpha=2, beta=1)))
    assert run(g, {"a": np.ones((1, 4), np.float32)})[0].tolist() == [[3] * 4]
    with pytest.raises(ge.EditError, match="onnxruntime has none at opset 17"):
        built(lambda op, a: a * 2 + 1).rewrite(rule)


def test_the_list_of_onnxruntimes_additions_is_complete():
    everything = runtime_schemas.import_onnxruntime().capi._pybind_state.get_all_operator_schema()
    added = {s.name for s in everything if not s.domain and s.since_version == 1}
    assert {n for n in added if not schemas.is_official(n, "")} <= runtime_schemas.IN_DEFAULT_DOMAIN
