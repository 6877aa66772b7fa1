"""`once`, `Match.apply`, and the warning about types."""

import warnings

import numpy as np
import pytest

import graphedit as ge
from graphedit.core.infer import inference
from tests.rewrite.support import built
from tests.support import NESTED, assert_same, chain, data, graph, model, ops, refused

relu_as_max = ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Max(x, 0))
max_as_relu = ge.rule(lambda op, x: op.Max(x, 0))(lambda op, x: op.Relu(x))
no_identity = ge.rule(lambda op, x: op.Identity(x))(lambda op, x: x)
one_relu = ge.rule(lambda op, x: op.Relu(op.Relu(x)))(lambda op, x: op.Relu(x))


def op_types(g):
    return [node.op_type for node in g.nodes]


def test_once_leaves_what_it_makes():
    g = built(lambda op, a: op.Max(op.Relu(a), 0))
    before = g.to_model()
    steps = len(g.history)
    assert op_types(g.rewrite(relu_as_max, max_as_relu, once=True)) == ["Max", "Relu"]
    assert len(g.history) == steps + 1 and g.undo().to_model() == before


def test_once_leaves_the_matches_that_it_brings_about():
    no_negs = ge.rule(lambda op, x: -(-x))(lambda op, x: x)  # noqa: B002
    g = built(lambda op, a: op.Abs(-op.Identity(-a)))
    assert op_types(g.rewrite(no_identity, no_negs, once=True)) == ["Neg", "Neg", "Abs"]


def test_once_takes_neighbours_but_not_overlaps():
    assert ops(ge.load(chain(8, ["Relu"])).rewrite(one_relu, once=True)) == {"Relu": 4}
    g = ge.load(chain(8, ["Identity", "Identity", "Identity", "Relu"]))
    assert op_types(g.rewrite(no_identity, relu_as_max, once=True)) == ["Max", "Max"]


def test_where_matches_overlap_the_earlier_rule_wins_wherever_it_ends():
    negated = ge.rule(lambda op, x: -op.Relu(x))(lambda op, x: op.Min(-x, 0))
    g = built(lambda op, a: -op.Relu(a))
    assert op_types(g.copy().rewrite(negated, relu_as_max, once=True)) == ["Neg", "Min"]
    assert op_types(g.copy().rewrite(relu_as_max, negated, once=True)) == ["Max", "Neg"]


def test_once_and_apply_reach_into_bodies():
    g = graph(NESTED).rewrite(relu_as_max, once=True)
    (match,) = g.matches(max_as_relu)
    assert match.apply().node("n_e").op_type == "Relu"
    assert_same(g, model(NESTED))


def test_each_match_applies_alone_as_one_step():
    g = ge.load(chain(6, ["Identity", "Relu"]))
    before = g.to_model()
    found = g.matches(no_identity, relu_as_max)
    for match in found:
        assert match.apply() is g
    assert op_types(g) == ["Max"] * 3 and len(g.history) == 6
    assert_same(g, before)
    for _ in found:
        g.undo()
    assert g.to_model() == before and op_types(found[3].apply())[3] == "Max"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda g, match: match.apply(), "Elu node 'n1' was removed"),
        (lambda g, match: g.node("n0").remove(), "Neg node 'n0' was removed"),
        (lambda g, match: g.node("n1").set_input(0, "t0"), "its nodes have changed"),
        (lambda g, match: g.node("n0").set_input(0, g.op.Abs("t0")), "its nodes have changed"),
        (lambda g, match: g.node("n1").set_attrs(alpha=2), "its nodes have changed"),
        (lambda g, match: g.node("n0").rename("kept"), r"now declines \(it is kept\)"),
    ],
)
def test_a_stale_match_is_refused(edit, cause):
    @ge.rule(lambda op, x, *, alpha: op.Elu(-x, alpha=alpha))
    def by_product(op, x, alpha, match):
        ge.require(match.nodes[0].name != "kept", "it is kept")
        return op.Elu(x * -1, alpha=alpha)

    g = ge.load(chain(3, ["Neg", "Elu", "Tanh"]))
    (match,) = g.matches(by_product)
    edit(g, match)
    with refused(
        g, f"match of by_product .* is stale: .*({cause}|'n0' was removed).* Call matches"
    ):
        match.apply()


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize(
    ("result", "change"),
    [
        (lambda op, x: x.astype(np.float64), "float64"),
        (lambda op, x: x[None], r"\[1, ?N, ?4\]"),
        (lambda op, x: x + np.ones((1, 1, 1), np.float32), r"\[1, ?N, ?4\]"),
        (lambda op, x: op.IsNaN(x), "bool"),
        (lambda op, x: 0.5, "became float32"),
    ],
)
def test_another_dtype_or_rank_is_allowed_with_one_warning(result, change, once):
    @ge.rule(lambda op, x: op.Relu(x))
    def careless(op, x):
        return result(op, x)

    g = built(lambda op, a: op.Size(op.Relu(a)) + op.Size(op.Relu(-a)))
    assert len(g.matches(careless)) == 2 and "matches" in careless.explain(g.nodes[0])
    with pytest.warns(UserWarning, match=f"rule careless .*Relu.*{change}") as caught:
        g.rewrite(careless, once=once)
    assert [warning.filename for warning in caught] == [__file__] and "Relu" not in ops(g)
    with pytest.warns(UserWarning, match="careless"):
        g.undo().matches(careless)[0].apply()


def test_the_warning_names_the_rule_that_dropped_an_operand():
    @ge.rule(lambda op, x, z: x + z * 0)
    def drops_zero(op, x):
        return x

    g = built(lambda op, a, b: op.Relu(a + b * 0), [4], [3, 4])
    with pytest.warns(UserWarning, match="drops_zero") as caught:
        g.copy().rewrite(drops_zero, relu_as_max)
    assert len(caught) == 1
    before = data(g)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        g.rewrite(drops_zero)
    assert data(g) == before


def test_a_type_that_is_unknown_or_another_size_gives_no_warning():
    for result in (lambda op, x: op("Mine", x, domain="my"), lambda op, x: x[:1]):
        g = built(lambda op, a: op.Relu(a)).rewrite(ge.rule(lambda op, x: op.Relu(x))(result))
        assert "Relu" not in ops(g)


def test_swapping_element_wise_nodes_infers_nothing(monkeypatch):
    g = ge.load(chain(4, ["Relu"]))
    monkeypatch.setattr(inference, "types", lambda _: pytest.fail("A type was asked for."))
    assert ops(g.rewrite(one_relu)) == {"Relu": 1}


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda op, match: match.apply(), "its own match"),
        (lambda op, x: op.maybe.Cast(x), "is for patterns"),
    ],
)
def test_a_mistaken_replacement_is_refused(replacement, message):
    g = built(lambda op, a: op.Relu(a))
    with refused(g, message):
        g.rewrite(ge.rule(lambda op, x: op.Relu(x))(replacement))
