import pytest

import graphedit as ge
from graphedit import limits
from graphedit.targets import lowerings
from tests.support import CHAIN, LOOP, assert_same, data, graph, model, ops, refused
from tests.targets import lowering_table, node_suite
from tests.targets.functions import calling

ROWS = "(float[N,4] x) => (float[N,4] y)"


def test_it_replaces_just_these_operators_at_the_same_opset():
    g = graph(CHAIN)
    before, tanh = data(g), g.node("n_y")
    assert_same(g.lower("Relu", "Neg"), model(CHAIN))
    assert not g.find(["Relu", "Neg"]) and g.node("n_y") is tanh and g.opset == 17
    assert data(g.undo()) == before


def test_no_route_goes_through_another_of_them():
    text = f"{ROWS} {{ y = Abs(x) }}"
    g = graph(text).lower(["Abs", "Max", "Neg"])
    assert not g.find(["Abs", "Max", "Neg"])
    assert_same(g, model(text))


def test_it_works_inside_bodies():
    g = graph(LOOP).lower("Sub")
    assert not g.find("Sub") and g.find("Loop")
    assert_same(g, model(LOOP))


def test_an_operand_that_is_known_is_folded_for_a_lowering_that_needs_it():
    text = f"{ROWS} <int64 k = {{-1}}> {{ a = Neg(k) y = CumSum(x, a) }}"
    assert_same(graph(text).lower("CumSum"), model(text))


def test_a_refusal_lists_all_that_stays_and_changes_nothing():
    g = graph("(float[2,2] x) => (float y) { a = Neg(x) b = Det(a) c = Det(x) y = Add(b, c) }")
    with refused(g, "Det node 'n_b' and 1 more: there is no lowering of Det"):
        g.lower("Neg", "Det")
    with refused(g, "no operator 'Matmul'.*'MatMul'"):
        g.lower("Matmul")


def test_nothing_is_built_on_a_type_that_is_not_known():
    (function,) = calling("q = Relu(p)", opset=13).functions.values()
    with pytest.raises(ge.EditError, match="element type of 'p' is not known"):
        function.lower("Relu")


def test_a_lowering_past_the_limit_is_refused(monkeypatch):
    g = graph(LOOP)
    monkeypatch.setattr(limits, "LOWERED_NODES", 5)
    with refused(g, "LOWERED_NODES is 5"):
        g.lower("Loop")


def test_the_history_has_the_range_on_which_a_lowering_holds():
    g = graph(f"{ROWS} <float k = {{0.75}}> {{ y = Mod<fmod = 1>(x, k) }}").lower("Mod")
    assert "It holds where" in g.history[-1].notes[0] and "holds where" in repr(g.history)


def test_convert_opset_lowers_only_what_cannot_cross():
    text = f"{ROWS} {{ a = Gelu(x) b = Mish(a) y = Softplus(b) }}"
    g = graph(text, 20, 9).convert_opset(18)
    assert (ops(g)["Gelu"], ops(g)["Mish"], len(g.history)) == (0, 1, 1)
    assert_same(g.convert_opset(11), model(text, 20, 9))


def test_convert_opset_lists_all_that_blocks_at_once():
    nodes = "a = Gelu(x) b = Cast<to = 17>(a) c = Cast<to = 1>(b) y = DequantizeLinear(q, s) "
    g = graph(
        f"(float[3] x, int8[2,3] q, float[3] s) => (float[3] c, float[2,3] y) {{ {nodes} }}", 20, 9
    )
    with refused(g, r"3 nodes cannot move to opset 12.\n.*'n_b' and 1 more.*\n.*'n_y'"):
        g.convert_opset(12)


def test_the_manual_has_every_lowering():
    assert all(each.summary for found in lowerings.by_operator().values() for each in found)
    assert lowering_table.page() == lowering_table.PAGE.read_text("utf-8"), "run `make docs`"


@pytest.mark.needs(onnxruntime="1.32")
def test_onnx_s_node_cases_fit_a_small_set_of_operators_and_none_is_wrong():
    refusals = {name: node_suite.outcome(*case) for name, _, *case in node_suite.cases()}
    refused_ones = {name: why for name, why in refusals.items() if why}
    assert len(refusals) > 600 and len(refused_ones) < 0.05 * len(refusals), refused_ones
