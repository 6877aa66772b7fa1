import os
import subprocess
import sys

import numpy as np
import pytest

import graphedit as ge
from graphedit.rewrite.matcher import Matcher
from tests.support import NESTED, assert_same, chain, data, floats, graph, model, ops, refused, run


@ge.rule(lambda op, x: op.Mul(x, op.Sigmoid(x)))
def swish(op, x):
    ge.require(x.dtype == np.float32, "needs float32")
    return x / (1 + op.Exp(-x))


def unary(body, opset=17, kind="float", **weights):
    return graph(f"({kind}[N,4] x) => ({kind}[N,4] y) {{ {body} }}", opset, **weights)


def probe(pattern):
    return ge.rule(pattern)(lambda op, x: op.Abs(x))


@pytest.mark.parametrize(("product", "count"), [("x, s", 1), ("s, x", 1), ("n, s", 0)])
def test_either_order_matches_and_a_parameter_is_one_tensor(product, count):
    g = unary(f"n = Neg(x) s = Sigmoid(x) y = Mul({product})")
    before = g.to_model()
    assert len(g.matches(swish)) == count and g.to_model() == before and not g.history
    assert ops(g.rewrite(swish))["Sigmoid"] == 1 - count
    assert_same(g, before)
    assert g.undo().to_model() == before


def test_commutative_matching_backtracks():
    g = unary("n = Neg(x) s = Add(n, x) y = Sub(s, n)")
    (match,) = g.matches(ge.rule(lambda op, a, b: (a + b) - b)(lambda op, a: a))
    assert (match["a"].name, match["b"].name, match.nodes.names) == ("x", "n", ["n_s", "n_y"])


@pytest.mark.parametrize(
    ("value", "count"),
    [
        (np.float32(0.1), 1),
        (np.float32([0.1]), 1),
        (np.float16(0.1), 1),
        (np.float32(0.10001), 0),
        (np.finfo(np.float32).min, 0),
        (np.finfo(np.float16).max, 0),
        (np.float32([[0.1]]), 1),
        (np.float32([[[0.1]]]), 0),
        (np.float32([0.1] * 4), 0),
    ],
)
def test_a_number_matches_within_its_dtypes_rounding(value, count):
    g = unary(
        "y = Mul(k, x)",
        kind="float16" if value.dtype == np.float16 else "float",
        k=np.asarray(value),
    )
    assert len(g.matches(probe(lambda op, x: x * 0.1))) == count


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_one_pattern_serves_every_opset(opset):
    g = ge.new(opset)
    x = g.add_input("x", np.float32, ["N", 4])
    g.add_output(
        g.op.Unsqueeze(g.op.ReduceMean(g.op.Clip(x, 0, 6), axes=[1], keepdims=0), axes=[1])
    )
    before = g.to_model()

    @ge.rule(
        lambda op, x, top, *, axes: op.Unsqueeze(
            op.ReduceMean(op.Clip(x, 0, top), axes=axes, keepdims=0), [-1]
        )
    )
    def keep(op, x, top, axes):
        return op.ReduceMean(op.Min(op.Relu(x), top), axes=axes)

    assert ops(g.rewrite(keep)) == {"Relu": 1, "Min": 1, "ReduceMean": 1}
    assert_same(g, before)


@pytest.mark.parametrize(
    ("attribute", "count"), [("", 1), ("<axis = -1>", 1), ("<axis = 1>", 1), ("<axis = 0>", 0)]
)
def test_an_attribute_that_is_left_out_is_its_default(attribute, count):
    g = unary(f"y = Softmax{attribute}(x)")
    assert len(g.matches(probe(lambda op, x: op.Softmax(x)))) == count
    assert len(g.matches(probe(lambda op, x: op.Softmax(x, axis=-1)))) == count


def test_rules_apply_inside_bodies():
    g = graph(NESTED).rewrite(
        ge.rule(lambda op, x: op.Neg(op.Sigmoid(x)))(lambda op, x: op.Sigmoid(-x) - 1)
    )
    assert g.node("n_u").op_type == "Sub" and g.node("n_u").graph.parent.name == "n_t"
    assert_same(g, model(NESTED))


@pytest.mark.parametrize("outputs", ["float[N] s", "float[N] z"])
def test_a_middle_tensor_lives_on_for_its_other_users(outputs):
    text = f"(float[N] x) => (float[N] y, {outputs}) {{ s = Sigmoid(x) y = Mul(x, s) z = Neg(s) }}"
    assert_same(graph(text).rewrite(swish), model(text))


def test_two_matches_add_constants_of_two_names():
    g = unary("s = Sigmoid(x) m = Mul(x, s) t = Sigmoid(m) y = Mul(m, t)")
    before = g.to_model()
    assert len(set(g.rewrite(swish).initializers.names)) == 2
    assert_same(g, before)


def test_several_outputs():
    @ge.rule(lambda op, x, v, w: (x @ v, x @ w))
    def side_by_side(op, x, v, w):
        ge.require(v.is_constant and w.is_constant)
        return op.Split(
            op.Einsum(x, np.hstack([v.value, w.value]), equation="ab,bc->ac"), axis=1, outputs=2
        )

    g = unary(
        "a = MatMul(x, v) r = Relu(a) b = MatMul(x, w) y = Sub(r, b)",
        v=floats(4, 4),
        w=floats(4, 4, seed=1),
    )
    before = g.to_model()
    assert len(g.matches(side_by_side)) == 1
    assert ops(g.rewrite(side_by_side)) == {"Einsum": 1, "Split": 1, "Relu": 1, "Sub": 1}
    assert_same(g, before)


def test_a_node_with_another_output_in_use_stays():
    text = "(float[N] x) => (float[N] y, bool[N] m) { d, m = Dropout(x) y = Neg(d) }"
    g = graph(text).rewrite(ge.rule(lambda op, x: op.Dropout(x))(lambda op, x: x))
    assert g.node("n_y").inputs.names == ["x"] and ops(g)["Dropout"] == 1


def test_rewriting_goes_on_until_nothing_matches():
    g = ge.load(chain(5000, ["Relu"])).rewrite(
        ge.rule(lambda op, x: op.Relu(op.Relu(x)))(lambda op, x: op.Relu(x))
    )
    assert ops(g) == {"Relu": 1}
    assert ops(
        unary("y = Identity(x)").rewrite(ge.rule(lambda op, x: op.Identity(x))(lambda op, x: x))
    ) == {"Identity": 1}


def test_rules_that_never_settle_are_named():
    @ge.rule(lambda op, x: op.Relu(x))
    def there(op, x):
        return op.Max(x, 0)

    @ge.rule(lambda op, x: op.Max(x, 0))
    def back(op, x):
        return op.Relu(x)

    g = unary("y = Relu(x)")
    with refused(g, "back and there"):
        g.rewrite(there, back, swish)
    with refused(g, "never settle"):
        g.rewrite(ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Relu(op.Relu(x))))


def test_a_replacement_that_declines_or_raises_leaves_nothing():
    def attempt(outcome):
        return ge.rule(lambda op, x: op.Relu(x))(lambda op, x: outcome(x + 1))

    g = unary("y = Relu(x)")
    before = data(g)
    assert data(g.rewrite(attempt(lambda t: ge.require(False, "no")))) == before
    with refused(g, "zero", ZeroDivisionError):
        g.rewrite(attempt(lambda t: 1 / 0))
    with refused(g, r"use require\(\)"):
        g.rewrite(attempt(lambda t: None))


@pytest.mark.parametrize(
    ("rule", "body", "expected"),
    [
        (swish, "s = Sigmoid(x) y = Mul(x, s)", "swish matches at"),
        (swish, "s = Tanh(x) y = Mul(x, s)", "from Tanh node 'n_s', and the pattern has Sigmoid"),
        (swish, "y = Relu(x)", "is a Relu, and the pattern has Mul"),
        (swish, "n = Neg(x) s = Sigmoid(n) y = Mul(s, x)", "of Sigmoid node 'n_s' is 'n'"),
        (swish, "d = Cast<to = 11>(x) s = Sigmoid(d) y = Mul(d, s)", "declines: needs float32"),
        (
            probe(lambda op, x: -(x + 3)),
            "k = Constant<value_float = 2.0>() a = Add(k, x) y = Neg(a)",
            "input 0 of Add node 'n_a' is the constant 2, and the pattern has the constant 3",
        ),
        (
            probe(lambda op, x: -op.Elu(x, alpha=2)),
            "a = Elu(x) y = Neg(a)",
            "Elu node 'n_a' has alpha=1.0, and the pattern has alpha=2",
        ),
    ],
)
def test_explain_names_the_first_difference(rule, body, expected):
    assert expected in rule.explain(unary(body).node("n_y"))


def test_a_rule_says_what_it_takes():
    g, rule = ge.example(), ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Abs(x))
    for wrong in (g, g.find("Relu"), g.outputs[0], "Relu_0", None):
        with pytest.raises(ge.EditError, match=f"takes a node.* {type(wrong).__name__}"):
            rule.explain(wrong)
    with pytest.raises(ge.EditError, match="rewrites a graph.* Node"):
        rule(g.node("Relu_0"))


def test_a_mistaken_rule_is_refused_as_it_is_defined():
    with pytest.raises(ge.EditError, match="Did you mean 'Sigmoid'"):
        ge.rule(lambda op, x: op.Sigmod(x))
    with pytest.raises(ge.EditError, match="no pattern captures"):
        ge.rule(lambda op, x: op.Relu(x))(lambda op, y: y)


def test_apply_names_the_pass_that_changed_the_outputs():
    def careless(g):
        g.find("Exp").remove()

    g = unary("s = Sigmoid(x) y = Mul(x, s)")
    with refused(g, "pass careless", ge.VerificationError):
        g.apply(swish, careless, verify=True)
    (step,) = g.apply(swish, ge.passes.remove_unused, verify=True).history
    assert [(part.label, part.removed) for part in step.parts] == [
        ("swish", {"Sigmoid": 1, "Mul": 1}),
        ("remove_unused", {}),
    ]
    assert "remove_unused" in str(g.history) and run(g, {"x": floats(1, 4)})


def test_one_script_gives_the_same_bytes_under_any_hash_seed():
    script = (
        "import graphedit as ge, hashlib; p = ge.passes\n"
        "g = ge.example().convert_opset(23).apply(*[getattr(p, n) for n in sorted(p.__all__)], p.cancel_transposes)\n"
        "print(hashlib.sha256(g.to_model().SerializeToString()).hexdigest())"
    )
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(digests) == 1


def test_a_node_among_the_wrong_operators_is_rejected_before_anything_is_bound(monkeypatch):
    g = unary("a = Add(x, x) b = Mul(a, x) c = Mul(b, a) y = Div(c, b)", 20)
    monkeypatch.setattr(Matcher, "_term", lambda *_: pytest.fail("The matcher was entered."))
    assert not g.apply(ge.passes.fuse_gelu, ge.passes.fuse_hard_swish).history[-1].removed


@pytest.mark.parametrize("body", ["y = Sub(x, x)", "n = Neg(x) y = Sub(n, x)"])
def test_an_alternative_that_is_any_tensor_rejects_no_operator(body):
    assert len(unary(body).matches(probe(lambda op, x: (op.Neg(x) | x) - x))) == 1


@pytest.mark.parametrize(
    ("node", "pattern", "fits"),
    [
        (lambda op, x: op.Flatten(x, axis=2), lambda op, x: op.Flatten(x, axis=0), False),
        (lambda op, x: op.Flatten(x, axis=1), lambda op, x: op.Flatten(x, axis=-1), True),
        (lambda op, x: op.Softmax(x, axis=0), lambda op, x: op.Softmax(x, axis=2), False),
        (lambda op, x: op.ReduceSum(x, [1, 0]), lambda op, x: op.ReduceSum(x, [0, -1]), True),
        (
            lambda op, x: op.Slice(x, [0, 1], [1, 3], [1, 0]),
            lambda op, x: op.Slice(x, [0, 1], [1, 3], [0, 1]),
            False,
        ),
        (
            lambda op, x: op.Slice(x, [0, 1], [1, 3], [1, 0]),
            lambda op, x: op.Slice(x, [0, 1], [1, 3], [-1, 0]),
            True,
        ),
    ],
)
def test_axes_match_only_where_they_mean_the_same(node, pattern, fits):
    g = ge.new()
    g.add_output(node(g.op, g.add_input("x", np.float32, [3, 3])))
    assert len(g.matches(ge.rule(pattern)(lambda op, x: op.Neg(x)))) == fits
