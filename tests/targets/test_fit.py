import pickle

import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.support import (
    CHAIN,
    LOOP,
    NESTED,
    assert_same,
    data,
    floats,
    graph,
    model,
    ops,
    refused,
    run,
)
from tests.targets.functions import calling
from tests.targets.lowerings.support import BASIC

ANY = ge.Target("chip")
STATIC = ge.Target("chip", static=True)
ROWS = "(float[N,4] x) => (float[N,4] y)"
ERF_GELU = f"""{ROWS} <float r = {{1.4142135}}, float o = {{1.0}}, float h = {{0.5}}> {{
    a = Div(x, r) b = Erf(a) c = Add(b, o) d = Mul(x, c) y = Mul(d, h) }}"""
FLATTENED = """(float[N,2,3] x) => (float[?,6] y) <int64[1] z = {0}, int64[1] m = {-1}> {
    s = Shape(x) n = Gather(s, z) u = Identity(m) t = Concat<axis = 0>(n, u) y = Reshape(x, t) }"""


def fitted(g, target, *many_feeds, **options):
    original = g.to_model()
    assert g.fit(target, **options) is g and not g.audit(target)
    assert_same(g, original, *many_feeds)
    return g


def test_a_model_that_fits_stays_as_it_is():
    g = graph(
        f"{ROWS} {{ a = Identity(x) dead = Exp(a) k = Constant<value_float = 1.0>() y = Mul(a, k) }}"
    )
    before = data(g)
    assert data(g.fit(ge.Target("chip", ops=list(ops(g)), opset=21, ir_version=10))) == before


def test_only_what_blocks_is_changed_and_it_is_one_undo_step():
    g = graph(f"{ROWS} {{ a = Identity(x) b = Identity(a) c = Relu(b) d = Tanh(c) y = Neg(d) }}")
    before, kept = data(g), g.nodes[:4]
    fitted(g, ANY.without("Neg"))
    assert g.nodes[:4] == kept and ops(g)["Mul"] == 1 and g.opset == 17
    assert len(g.history) == 1 and "neg_as_product" in repr(g.history)
    assert data(g.undo()) == before


@pytest.mark.filterwarnings("ignore:The models differ inside else_branch")  # No input enters it.
@pytest.mark.parametrize("text", [LOOP, NESTED])
def test_it_works_inside_bodies(text):
    g = fitted(graph(text), ANY.without("Neg", "Sub", "Abs"))
    assert g.find(["Loop", "If"])


def test_several_operators_may_be_missing_at_once():
    g = graph(f"{ROWS} {{ a = Abs(x) b = Sub(a, x) c = Tanh(b) y = Relu(c) }}")
    fitted(g, ge.Target("chip", ops="Add Mul Max Sigmoid"))


@pytest.mark.parametrize(
    "sizes", [{"dims": {"N": 5}}, {"dims": {"x": [5, 2, 3]}}, {"feeds": {"x": floats(5, 2, 3)}}]
)
def test_a_static_target_takes_its_sizes_and_their_arithmetic_is_folded(sizes):
    g = fitted(graph(FLATTENED), STATIC, {"x": floats(5, 2, 3)}, **sizes)
    assert g.outputs[0].shape == (5, 6) and ops(g) == {"Reshape": 1}


def test_dims_go_before_the_feeds_which_give_the_rest():
    g = graph("(float[N,M] x) => (float[N,M] y) { y = Relu(x) }")
    g.fit(STATIC, {"x": floats(2, 3)}, dims={"N": 1})
    assert g.inputs[0].shape == (1, 3) and "1 set of feeds" in g.history[-1].notes[0]


def test_feeds_fix_no_size_for_a_target_that_takes_any():
    g = graph(CHAIN).fit(ANY.without("Neg"), {"x": floats(2, 4)})
    assert g.inputs[0].shape == ("N", 4)


def test_no_size_is_guessed():
    g = graph("(float[N,?] x, float[M] z) => (float[N,?] y, float[M] w) { y = Relu(x) w = Neg(z) }")
    with refused(g, r"dims=\{'x': \[\.\.\., \.\.\.\], 'M': \.\.\.\}", ge.FitError):
        g.fit(STATIC)
    with refused(g, "no symbol 'n'.*'N'"):
        g.fit(STATIC, dims={"n": 1})
    with refused(g, "no input 'X'"):
        g.fit(STATIC, {"X": floats(1, 1)})


def test_an_assumption_gives_the_sizes_that_follow():
    g = graph("(float[N] x, float[M] z) => (float[?] y) { y = Concat<axis = 0>(x, z) }")
    assert g.assume(M="2 * N").fit(STATIC, dims={"N": 2}).outputs[0].shape == (6,)


def test_a_branch_on_sizes_goes():
    text = f"""{ROWS} <int64 many = {{8}}> {{ n = Size(x) c = Greater(n, many)
        y = If(c) <then_branch = t () => (float[N,4] u) {{ s = Shape(x) r = Reshape(x, s) u = Neg(r) }},
                   else_branch = e () => (float[N,4] v) {{ v = Relu(x) }}> }}"""
    chip = ge.Target("chip", ops="Mul Relu", static=True)
    assert ops(fitted(graph(text), chip, {"x": floats(3, 4)}, dims={"N": 3})) == {"Mul": 1}
    assert ops(fitted(graph(text), chip, {"x": floats(1, 4)}, dims={"N": 1})) == {"Relu": 1}


def test_what_is_constant_or_unused_needs_no_lowering():
    nodes = "a = Transpose(w) b = Det(a) dead = Det(x) more = Relu(dead) y = Mul(x, b)"
    g = graph(f"(float[2,2] x) => (float[2,2] y) {{ {nodes} }}", w=floats(2, 2))
    assert ops(fitted(g, ANY.without("Det"))) == {"Mul": 1}


def test_a_limit_on_a_setting_is_met_by_folding_it():
    text = f"{ROWS} <int64[1] k = {{-1}}> {{ a = Neg(k) m = ReduceSum(x, a) y = Add(x, m) }}"
    g = fitted(graph(text), ge.Target("chip", limits={"ReduceSum": {"axes": "constant"}}))
    assert ops(g) == {"ReduceSum": 1, "Add": 1}


def test_a_neighbour_takes_over_what_the_target_lacks():
    nodes = "a = Pad(x, p) b = Conv(a, w) y = BatchNormalization(b, s, s, s, v)"
    weights = {"p": np.array([0, 0, 1, 0, 0, 1]), "w": floats(2, 2, 3), "s": floats(2)}
    g = graph(f"(float[N,2,5] x) => (float[N,2,5] y) {{ {nodes} }}", **weights, v=floats(2) ** 2)
    assert ops(fitted(g, ge.Target("chip", ops=["Conv"]))) == {"Conv": 1}


def test_a_scale_goes_into_weights_only_if_nothing_else_helps():
    text, weights = f"{ROWS} {{ a = MatMul(x, w) y = Neg(a) }}", floats(4, 4)
    assert ops(fitted(graph(text, w=weights), ANY.without("Neg"))) == {"MatMul": 1, "Mul": 1}
    assert ops(fitted(graph(text, w=weights), ge.Target("chip", ops=["MatMul"]))) == {"MatMul": 1}


def test_transposes_that_cancel_go():
    g = graph(f"{ROWS} {{ a = Transpose(x) b = Relu(a) y = Transpose(b) }}")
    assert ops(fitted(g, ge.Target("chip", ops=["Relu"]))) == {"Relu": 1}


@pytest.mark.parametrize("opset", [13, 20])
def test_a_fusion_is_a_route_and_the_opset_rises_for_it(opset):
    g = fitted(graph(ERF_GELU, opset, 9), ANY.without("Erf"))
    assert ops(g) == {"Gelu": 1} and g.opset == 20


def test_the_opset_rises_no_further_than_the_target_takes():
    g = graph(ERF_GELU)
    with refused(g, "Erf 'n_b'(?s:.*)approximate=True", ge.FitError):
        g.fit(ANY.without("Erf").replace(opset=19))


def test_a_renamed_operator_is_reached_in_both_directions():
    text = "(float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Upsample(x, s) }"
    g = graph(text, 9, 4, s=np.float32([1, 1, 2, 2]))
    assert ops(fitted(g, ge.Target("new", ops=["Resize"]))) == {"Resize": 1}
    assert ops(fitted(g, ge.Target("old", ops=["Upsample"], opset=9))) == {"Upsample": 1}


def test_what_the_older_opset_adds_is_held_to_the_target_too():
    g = graph("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis = 1>(x) }")
    g = fitted(g, ANY.without("Transpose").replace(opset=11, ir_version=6))
    assert (g.opset, g.ir_version) == (11, 6)


def test_the_ir_version_alone_can_fall():
    g = fitted(graph(CHAIN, 13, 10), ge.Target("chip", ir_version=7))
    assert (g.opset, g.ir_version) == (13, 7)


def test_a_domain_that_is_no_longer_used_is_not_imported():
    g = graph(f"{ROWS} {{ y = com.microsoft.Gelu(x) }}", imports='"com.microsoft": 1')
    assert dict(fitted(g, ge.Target("chip", ops=BASIC)).opsets) == {"": 17}


def test_only_the_calls_that_must_change_are_inlined():
    g = calling("q = Softmax<axis: int = @k>(p)", "a = my.F<k = 0>(x) y = my.F<k = 1>(a)")
    fitted(g, ge.Target("chip", limits={"Softmax": {"axis": [1]}}))
    assert ops(g)["F"] == 1 and len(g.functions) == 1
    assert not fitted(calling("q = Neg(p)"), ANY.without("Neg")).functions
    assert not fitted(calling("q = Neg(p)"), ge.Target("chip", ir_version=7)).functions


def test_calls_that_need_different_rewrites_at_another_opset_are_inlined():
    calls = "a = my.F<k = 0>(x) y = my.F<k = 1>(a)"
    g = calling("q = Softmax<axis: int = @k>(p)", calls, opset=13)
    assert not fitted(g, ge.Target("chip", opset=11)).functions


def test_onnx_s_own_definition_is_the_last_resort():
    text = "(float[3,4] x, int64[3] t) => (float y) { y = SoftmaxCrossEntropyLoss(x, t) }"
    feeds = {"x": floats(3, 4), "t": np.array([0, 3, 1])}
    g = fitted(graph(text, 21, 10), ANY.without("SoftmaxCrossEntropyLoss"), feeds)
    assert "onnx_definition" in g.history[-1].notes[0]


def test_the_user_s_rules_come_first_and_what_they_make_is_lowered():
    rule = ge.rule(lambda op, x: op.Neg(x))(lambda op, x: op.Sub(op.Abs(x), op.Abs(x) + x))
    g = fitted(graph(CHAIN), ANY.without("Neg", "Abs").replace(rules=[rule]))
    assert ops(g)["Sub"] == 1 and not ops(g)["Abs"]


def test_a_rule_may_end_at_a_node_that_can_stay_and_applies_nowhere_else():
    turned = ge.rule(lambda op, x: op.Tanh(op.Neg(x)))(lambda op, x: 0 - op.Tanh(x))
    unneeded = ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Max(x, 0))
    g = fitted(graph(CHAIN), ANY.without("Neg").replace(rules=[unneeded, turned]))
    assert ops(g) == {"Relu": 1, "Tanh": 1, "Sub": 1}


def test_rules_that_undo_each_other_end():
    there = ge.rule(lambda op, x: op.Det(x))(lambda op, x: op.Det(op.Transpose(x)))
    g = graph("(float[2,2] x) => (float y) { y = Det(x) }")
    with refused(g, "Det", ge.FitError):
        g.fit(ANY.without("Det").replace(rules=[there]))


def test_a_wrong_rule_is_caught():
    wrong = ge.rule(lambda op, x: op.Neg(x))(lambda op, x: x * 2)
    g, chip = graph(CHAIN), ANY.without("Neg").replace(rules=[wrong])
    for options in {}, {"approximate": True}, {"partial": True}:
        with refused(g, "changed the results", ge.VerificationError):
            g.fit(chip, **options)
    assert not g.fit(chip, verify=False).audit(chip)


def test_an_operator_of_the_chip_s_own_gives_a_warning():
    own = ge.rule(lambda op, x: op.Neg(x))(lambda op, x: op("Flip", x, domain="acme"))
    chip = ge.Target("chip", ops="Relu Tanh acme.Flip", rules=[own])
    with pytest.warns(ge.VerificationWarning, match="acme.Flip"):
        assert ops(graph(CHAIN).fit(chip))["Flip"] == 1


def test_a_model_that_cannot_run_gives_a_warning():
    g = graph(f"{ROWS} {{ a = Neg(x) y = my.Op(a) }}", imports='"my": 1')
    with pytest.warns(ge.VerificationWarning, match="could not be compared"):
        assert not g.fit(ge.Target("chip", ops="Mul my.Op")).find("Neg")


BLOCKED = """(float[2,2] x, bool c) => (float y) <bool yes = {1}> {
    a = Neg(x) b = Det(a) d = Det(a)
    e = If(yes) <then_branch = t () => (float u) { r = Relu(x) u = Det(r) },
                 else_branch = f () => (float v) { v = Identity(b) }>
    y = Sum(b, d, e) }"""


def test_the_error_has_every_node_of_the_unchanged_graph_that_blocks():
    g, chip = graph(BLOCKED), ANY.without("Neg", "Det", "If").replace(opset=13)
    before = data(g)
    with pytest.raises(ge.EditError, match="Det 'n_b' and 2 more") as caught:
        g.fit(chip)
    assert (data(g), len(g.history)) == (before, 0)
    assert [each.node for each in caught.value.audit] == list(g.find("Det"))
    assert pickle.loads(pickle.dumps(caught.value)).audit.nodes.names == ["n_b", "n_d", "n_u"]


def test_a_node_that_blocks_inside_a_function_is_named_with_its_call():
    g = calling("d = Det(p) q = Mul(p, d)", shape="2,2")
    with pytest.raises(ge.FitError) as caught:
        g.fit(ANY.without("Det"))
    found = {(each.node, each.call.name) for each in caught.value.audit}
    (det,) = g.node("n_a").function.find("Det")
    assert found == {(det, "n_a"), (det, "n_y")}


def test_without_sizes_the_error_still_has_all_that_blocks():
    g = graph("(float[N,2,2] x) => (float[N] y) { a = Neg(x) y = Det(a) }")
    with pytest.raises(ge.FitError) as caught:
        g.fit(STATIC.without("Det", "Neg"))
    found = [(each.node and each.node.name, each.mendable) for each in caught.value.audit]
    assert found == [(None, "with dims"), ("n_y", "no")]


def test_the_error_names_a_cure_that_works():
    text = "(float[2,2] x, float[2,2] w) => (float[2,2] y) { d = Det(w) y = Mul(x, d) }"
    g = graph(text, w=floats(2, 2))
    with refused(g, "freeze_initializers", ge.FitError):
        g.fit(ANY.without("Det"))
    assert ops(g.apply(ge.passes.freeze_initializers).fit(ANY.without("Det"))) == {"Mul": 1}
    g = graph("(float[N] x) => (int64 y) { y = Size(x) }")
    with refused(g, r"dims=\{'N'", ge.FitError):
        g.fit(ANY.without("Size", "Shape"))


def test_partial_mends_what_it_can():
    g, chip = graph(BLOCKED), ANY.without("Neg", "Det", "If").replace(opset=13)
    assert_same(g.fit(chip, partial=True), model(BLOCKED))
    assert {each.node.op_type for each in g.audit(chip)} == {"Det"} and g.opset == 13
    assert "Det: not supported" in g.history[-1].notes[-1]


def test_an_approximation_is_used_only_if_allowed_and_needed_and_its_error_is_told():
    text, feeds = f"{ROWS} {{ a = Neg(x) y = Erf(a) }}", {"x": floats(50, 4) * 2}
    chip = ge.Target("chip", ops="Add Mul Div Tanh", opset=13)
    g = graph(text)
    with refused(g, "approximate=True", ge.FitError):
        g.fit(chip)
    assert not g.fit(chip, feeds, approximate=True).audit(chip)
    gap = np.abs(run(g, feeds)[0] - run(model(text), feeds)[0]).max()
    notes = " ".join(g.history[-1].notes)
    assert 0 < gap < 1e-3 and "approximate" in notes and f"measured is {gap:.2g}" in notes
    exact = graph(text).fit(chip.replace(ops=[*chip.ops, "Erf"]), approximate=True)
    assert ops(exact)["Erf"] == 1 and "approxima" not in " ".join(exact.history[-1].notes)


def test_large_weights_are_not_read(tmp_path):
    graph(
        f"{ROWS} {{ a = MatMul(x, v) b = Neg(a) y = MatMul(b, w) }}",
        v=floats(4, 999),
        w=floats(999, 4),
    ).save(tmp_path / "m.onnx")
    g = ge.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"")
    assert ops(g.fit(ANY.without("Neg"), verify=False)) == {"MatMul": 2, "Mul": 1}


@pytest.mark.parametrize("name", ["resnet", "dinov2", "distilbert", "e5", "whisper", "smollm"])
def test_the_tiny_exports_fit_a_small_set_of_operators(name):
    g, feeds = ge.load(zoo.path(name)), zoo.feeds(name)
    chip = ge.Target("chip", ops=[*BASIC, "Sin", "Cos"], opset=13, static=True)
    fitted(g, chip, feeds, feeds=feeds, verify=False)
    once = data(g)
    assert data(g.fit(chip)) == once
