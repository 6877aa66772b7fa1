import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.support import floats, graph, ops, run
from tests.targets.lowerings.support import assert_equal_outputs, reference_run

INF = -np.inf
# The second sample is padded on the left, and the third throughout.
KEPT = np.array([[1, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0]], bool).reshape(3, 1, 4)
CAUSAL = np.tril(np.ones((4, 4), bool))


def added(op, scores, kept, lowest):
    return scores + op.Where(kept, np.zeros_like(lowest), INF)


def selected(op, scores, kept, lowest):
    return op.Where(op.Not(kept), INF, scores) / 2


def added_lowest(op, scores, kept, lowest):
    return scores + op.Where(kept, 0, lowest)


def two_infinities(op, scores, kept, lowest):
    return added(op, scores, kept, lowest) + np.where(CAUSAL, 0, INF).astype(lowest.dtype)


def infinity_and_lowest(op, scores, kept, lowest):
    padding = (1 - op.Cast(kept, to=lowest.dtype)) * lowest
    return op.Where(CAUSAL, scores + padding, INF)


def infinity_and_modest(op, scores, kept, lowest):
    return op.Where(kept, scores + np.where(CAUSAL, 0, -1e3).astype(lowest.dtype), INF)


def two_lowest(op, scores, kept, lowest):
    both = op.Where(kept, 0, lowest) + np.where(CAUSAL, 0, lowest).astype(lowest.dtype)
    return op.Where(op.Or(kept, CAUSAL), scores, scores * 2) + both


def filled(op, scores, kept, lowest):
    fill = op.ConstantOfShape(op.Shape(scores), value=np.array([INF], lowest.dtype))
    return op.Transpose(op.Transpose(op.Where(kept, scores, fill)))


def unmasked(op, scores, kept, lowest):
    return scores


MASKS = [added, selected, added_lowest, two_infinities, infinity_and_lowest, infinity_and_modest]
MASKS += [two_lowest, filled, unmasked]


def attention(mask, dtype=np.float32, is_guarded=True, opset=17):
    g = ge.new(opset)
    x, kept = g.add_input("x", dtype, ["batch", 4, 4]), g.add_input("kept", bool, ["batch", 1, 4])
    lowest = np.array(np.finfo(dtype).min)
    weights = g.op.Softmax(mask(g.op, x @ x, kept, lowest), axis=-1)
    g.add_output(g.op.Where(g.op.IsNaN(weights), 0, weights) if is_guarded else weights, "y")
    return g, {"x": floats(3, 4, 4, dtype=dtype), "kept": KEPT}


def has_infinities(g):
    given = [t.value for n in g.find() for t in n.inputs if t is not None and t.is_constant]
    given += [node.attrs["value"] for node in g.find("ConstantOfShape")]
    return not all(np.isfinite(values).all() for values in given)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("mask", MASKS)
def test_a_hidden_row_keeps_its_result_without_infinities(mask, opset):
    g, feeds = attention(mask, opset=opset)
    large = feeds | {"x": feeds["x"] * 1e3}
    expected = [run(g, each) for each in (feeds, large)]
    g.lower("Where", "IsNaN").check()
    assert not has_infinities(g) and not {"Gather", "Equal"} & set(ops(g))
    assert "the guard against NaN" in " ".join(g.history[-1].notes)
    for each, outputs in zip((feeds, large), expected, strict=True):
        assert_equal_outputs(run(g, each), outputs, 1e-6)


@pytest.mark.parametrize("mask", MASKS)
def test_a_float16_mask_does_not_overflow(mask):
    g, feeds = attention(mask, np.float16)
    many = [feeds, feeds | {"x": feeds["x"] * 8}]
    expected = [reference_run(g, each) for each in many]
    g.lower("Where", "IsNaN").check()
    for each, outputs in zip(many, expected, strict=True):
        assert_equal_outputs(reference_run(g, each), outputs, 2e-3)


def test_a_row_that_gave_nan_gives_numbers_and_the_history_says_so():
    g, feeds = attention(added, is_guarded=False)
    (expected,) = run(g, feeds)
    (actual,) = run(g.lower("Where"), feeds)
    np.testing.assert_allclose(actual[:2], expected[:2], 1e-6)
    assert np.isnan(expected[2]).all() and np.isfinite(actual).all()
    assert "A row that gave NaN" in " ".join(g.history[-1].notes)


def test_a_mask_that_is_given_out_keeps_its_infinities():
    g, feeds = attention(selected)
    g.add_output(g.find("Softmax")[0].inputs[0], "scores")
    expected = run(g, feeds)
    assert_equal_outputs(run(g.lower("Where", "IsNaN"), feeds), expected, 1e-6)


def test_a_row_stays_nan_for_a_later_test_of_that():
    g, feeds = attention(added, is_guarded=False)
    g.add_output(g.op.IsNaN(g.outputs[0] @ g.inputs[0]), "is_nan")
    expected = run(g, feeds)
    assert_equal_outputs(run(g.lower("Where"), feeds), expected, 1e-6)


@pytest.mark.parametrize("mask", [unmasked, added, selected])
def test_a_mask_that_is_fed_may_hold_infinities_and_lowest_floats(mask):
    def with_bias(op, scores, kept, lowest):
        return mask(op, scores + scores.graph.add_input("bias", np.float32, [4, 4]), kept, lowest)

    g, feeds = attention(with_bias)
    feeds["bias"] = np.where(CAUSAL, 0, INF).astype(np.float32)
    feeds["bias"][1], feeds["bias"][2, :3] = INF, np.finfo(np.float32).min
    expected = run(g, feeds)
    assert_equal_outputs(run(g.lower("Where", "IsNaN"), feeds), expected, 1e-6)


def test_a_mask_is_left_alone_where_its_nodes_can_stay():
    g, _ = attention(added)
    g.add_output(g.op.Where(g.inputs[1], g.op.Abs(g.inputs[0]), 0), "other")
    assert has_infinities(g.lower("Abs")) and ops(g)["IsNaN"] == 1


def _with_hidden_rows(name):
    feeds = zoo.feeds(name, batch=3, length=5, past=2)
    feeds["attention_mask"][0, :4], feeds["attention_mask"][2] = 0, 0
    feeds["attention_mask"][1, :2] = 2, -1
    return feeds


@pytest.mark.parametrize("name", ["distilbert", "e5", "smollm"])
def test_a_transformer_fits_a_target_without_logic(name):
    feeds, g = _with_hidden_rows(name), ge.load(zoo.path(name))
    expected = run(g, feeds)
    if name == "e5":
        g.apply(ge.passes.decompose_attention)
    logic = {"Where", "And", "Not", "Equal", "Less", "LessOrEqual", "Max", "IsNaN"}
    kept = {*ge.targets.conv_npu.ops, *ops(g)} - logic
    g.fit(ge.Target("no_logic", ops=kept, static=True), feeds, verify=False)
    assert_equal_outputs(run(g, feeds), expected)
    assert not has_infinities(g)
    assert all(node.outputs[0].dtype != bool for node in g.find())


def test_a_mask_from_outside_is_followed_into_a_body():
    g = graph(
        """(float[3,4,4] x, bool[3,1,4] kept, bool c) => (float[3,4,4] y) <float zero = {0}> {
            mask = Where(kept, zero, low)
            y = If(c) <else_branch = plain () => (float[3,4,4] e) { e = Neg(x) },
                then_branch = attend () => (float[3,4,4] t) {
                    s = Add(x, mask) p = Softmax(s) n = IsNaN(p) t = Where(n, zero, p)
                }>
        }""",
        low=np.array(INF, np.float32),
    )
    feeds = {"x": floats(3, 4, 4), "kept": KEPT, "c": np.array(True)}
    expected = run(g, feeds)
    g.lower("Where").check()
    assert not has_infinities(g)
    assert_equal_outputs(run(g, feeds), expected, 1e-6)
