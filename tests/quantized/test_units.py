from contextlib import suppress

import numpy as np
import pytest

import graphedit as ge
from tests.quantized.support import (
    assert_same_steps,
    fused,
    grids,
    integers,
    notes,
    scales,
    unit,
    units,
)
from tests.support import assert_same, floats, model, ops, run
from tests.zoo import path
from zoo.inputs import feeds

MODELS = ["resnet_qdq", "dinov2_qdq"]
PRODUCTS = ["Conv", "Gemm", "MatMul", "Einsum"]
CONV = "k = DequantizeLinear<axis = 0>(w, ws) r = Conv(d, k)"
EDITS = {name: getattr(ge.passes, name) for name in ge.passes.__all__ if "strip" not in name} | {
    "optimize": ge.Graph.optimize,
    "reduce_rank to 3": lambda g: ge.passes.reduce_rank(g, 3),
    "set_batch": lambda g: g.set_batch(3),
    "lower": lambda g: g.lower("Gemm", "MatMul"),
    "convert_opset": lambda g: g.convert_opset(21),
}


def loose_products(g):
    whole = units(g)
    return len(g.find(PRODUCTS)) - sum(whole[op_type] for op_type in PRODUCTS)


@pytest.mark.parametrize("name", MODELS)
def test_no_edit_takes_a_product_out_of_its_unit(name):
    g = ge.load(path(name))
    for label, edit in EDITS.items():
        with suppress(ge.EditError):  # Some fusions need a newer opset.
            edit(g)
        if g.history:
            assert (label, loose_products(g)) == (label, 0)
            g.undo()


def test_channels_first_loses_no_fusion():
    g = ge.load(path("dinov2_qdq"))
    layers = fused(g)["QLinearMatMul"] - 4  # The others multiply two activations.
    assert fused(g.apply(ge.passes.channels_first))["QLinearConv"] >= layers > 0


TWINS = """(float[N,8] x) => (float[N,8] y, float[N,8] v) { q = QuantizeLinear(x, s, z)
    a = DequantizeLinear(q, s, z) b = Sigmoid(a) c = QuantizeLinear(b, t, u)
    y = DequantizeLinear(c, t, u)
    d = DequantizeLinear(q, s, z) e = %s f = QuantizeLinear(e, s, z) g = DequantizeLinear(f, s, z)
    v = Add(g, d) }"""


@pytest.mark.parametrize("second", ["Tanh(d)", "Sigmoid(d)", "Sigmoid(a)"])
@pytest.mark.parametrize(
    "edit", [ge.passes.merge_duplicate_nodes, ge.Graph.simplify, ge.Graph.optimize]
)
def test_equal_nodes_of_two_units_stay_apart(edit, second):
    proto = model(TWINS % second, **grids())
    g = ge.load(proto).apply(edit)
    assert ops(g) == ops(ge.load(proto)) and units(g).total() == 2
    assert ("needs nodes of its own" in notes(g)) == (edit is ge.passes.merge_duplicate_nodes)
    assert_same(g, proto)


@pytest.mark.parametrize(
    ("body", "decompose"),
    [
        ("r = LayerNormalization(d, w)", ge.passes.decompose_layer_norm),
        ("r = Gelu(d)", ge.passes.decompose_gelu),
        ("r = HardSwish(d)", ge.passes.decompose_hard_swish),
    ],
)
def test_a_unit_is_spelled_out_only_by_lower(body, decompose):
    proto = unit(body, "N,8", "N,8", 20, w=floats(8))
    g = ge.load(proto).apply(decompose)
    ((op_type, count),) = units(g).items()
    assert count == 1 and f"lower({op_type!r})" in notes(g)
    assert not g.lower(op_type).find(op_type)
    assert f"1 quantized unit of {op_type} now computes in floats" in notes(g)
    assert_same_steps(g, proto)


def test_channels_first_leaves_a_normalization_that_is_a_unit():
    body = """k = DequantizeLinear<axis = 1>(w, ws) a = MatMul(d, k)
        b = QuantizeLinear(a, t, u) c = DequantizeLinear(b, t, u) e = LayerNormalization(c, gain)
        f = QuantizeLinear(e, s, z) g = DequantizeLinear(f, s, z) r = MatMul(g, k)"""
    proto = unit(body, "N,9,8", "N,9,8", w=integers(8, 8), ws=scales(8), gain=floats(8))
    g = ge.load(proto).apply(ge.passes.channels_first)
    assert (units(g)["Conv"], units(g)["LayerNormalization"]) == (2, 1)
    assert "no quantized unit of LayerNormalization" in notes(g)
    assert_same_steps(g, proto)


def test_wrap_transpose():
    body = "k = DequantizeLinear<axis = 1>(w, ws) r = Add(d, k)"
    proto = unit(body, "N,4,8", "N,4,8", w=integers(4, 8), ws=scales(8))
    g = ge.load(proto)
    add = g.node("n_r").wrap_transpose([2, 0, 1])
    assert units(g)["Add"] == 1 and add.inputs[1].producer.inputs[0].shape == (8, 1, 4)
    assert_same_steps(g, proto)


@pytest.mark.parametrize("edit", [ge.passes.conv1d_to_conv2d, ge.passes.channels_first])
def test_a_1d_convolution(edit):
    proto = unit(CONV, "N,4,9", "N,6,7", w=integers(6, 4, 3), ws=scales(6))
    g = ge.load(proto).apply(edit)
    assert g.find("Conv")[0].output.ndim == 4 and fused(g)["QLinearConv"] == 1
    assert_same_steps(g, proto)


def test_transposes_cancel_across_units():
    body = """k = DequantizeLinear<axis = 1>(w, ws) a = MatMul(d, k)
        b = QuantizeLinear(a, t, u) c = DequantizeLinear(b, t, u) e = Sigmoid(c)
        f = QuantizeLinear(e, s, z) g = DequantizeLinear(f, s, z) r = MatMul(g, k)"""
    proto = unit(body, "N,9,8", "N,9,8", w=integers(8, 8), ws=scales(8))
    g = ge.load(proto).apply([ge.passes.matmul_to_conv, ge.passes.cancel_transposes])
    assert (ops(g)["Transpose"], units(g)["Conv"], units(g)["Sigmoid"]) == (2, 2, 1)
    assert fused(g)["QLinearConv"] == 2 and ops(g)["QuantizeLinear"] == 6
    assert_same_steps(g, proto)


@pytest.mark.parametrize(
    ("body", "x", "y", "weights", "limits", "operator"),
    [
        ("r = Softmax(d)", "2,8", "2,8", {}, {"Softmax": {"rank": [4]}}, "Softmax"),
        (CONV, "2,4,9", "2,6,7", (6, 4, 3), {"Conv": {"rank": [4], "W": "constant"}}, "Conv"),
        (
            CONV.replace("Conv", "Conv<strides = [4, 4]>"),
            "2,3,8,8",
            "2,6,2,2",
            (6, 3, 4, 4),
            {"Conv": {"strides": [1]}},
            "Conv",
        ),
    ],
)
def test_fit_gives_a_unit_again(body, x, y, weights, limits, operator):
    given = {"w": integers(*weights), "ws": scales(6)} if weights else {"t": scales()}
    proto, target = unit(body, x, y, **given), ge.Target("chip", limits=limits)
    g = ge.load(proto)
    assert g.audit(target) and not g.fit(target).audit(target)
    assert units(g)[operator] == ops(g)[operator] == 1 and "in floats" not in notes(g)
    assert all(t.dtype == np.int8 for t in g.initializers if t.ndim > 1)
    assert_same_steps(g, proto)


def test_fit_brings_a_unit_within_a_bound_on_rank():
    body = """a = Reshape(d, five) b = QuantizeLinear(a, s, z) c = DequantizeLinear(b, s, z)
        k = DequantizeLinear<axis = 1>(w, ws) e = MatMul(c, k)
        f = QuantizeLinear(e, t, u) g = DequantizeLinear(f, t, u) r = Reshape(g, three)"""
    shapes = {"five": np.array([2, 2, 3, 4, 8]), "three": np.array([2, 24, 6])}
    proto = unit(body, "2,24,8", "2,24,6", w=integers(8, 6), ws=scales(6), **shapes)
    g = ge.load(proto).fit(ge.Target("chip", max_rank=4))
    assert units(g)["MatMul"] == 1
    assert_same_steps(g, proto)


def test_fit_says_which_units_it_cannot_keep():
    proto = unit(CONV, "2,4,5,5", "2,6,5,5", w=integers(6, 4, 1, 1), ws=scales(6))
    g = ge.load(proto)
    g.node("n_r").insert_after("Relu")
    reference = g.to_model()
    g.fit(
        ge.Target("chip", ops=["Conv", "Mul", "Add", "Abs", "QuantizeLinear", "DequantizeLinear"])
    )
    assert "1 quantized unit of Relu now computes in floats" in notes(g)
    assert_same_steps(g, reference)


def test_a_route_whose_scales_no_axis_can_follow_is_passed_over():
    body = CONV.replace("Conv", "Conv<group = 2>")
    proto = unit(body, "2,4,5,5", "2,6,3,3", w=integers(6, 2, 3, 3), ws=scales(6))
    g = ge.load(proto).lower("Conv")
    assert units(g)["MatMul"] == ops(g)["MatMul"] == 2 and "in floats" not in notes(g)
    assert_same_steps(g, proto, {"x": floats(2, 4, 5, 5)})


def test_quantized_weights_count_as_constant_for_a_target():
    g = ge.load(path("resnet_qdq"))
    assert units(g.fit(ge.targets.nnapi, feeds("resnet_qdq")))["Conv"] == 15


@pytest.mark.parametrize("passthrough", [True, False])
def test_resnet_is_cut_on_integers(passthrough):
    g, fed = ge.load(path("resnet_qdq")), feeds("resnet_qdq")
    cuts = g.cut_points()
    assert len(cuts) > 3 and {t.dtype for cut in cuts for t in cut.crossing} == {np.dtype("int8")}
    # Inside a block, the shortcut crosses too.
    inner = g.find("Conv")[7].consumers[0].output
    stages = g.split(cuts[1], inner, passthrough=passthrough)
    assert {t.dtype for stage in stages[1:] for t in stage.inputs} == {np.dtype("int8")}
    assert len(stages[2].inputs) == 2
    assert sum((units(stage) for stage in stages[1:]), units(stages[0])) == units(g)
    np.testing.assert_array_equal(run(stages.merge(), fed)[0], run(g, fed)[0])


def test_a_cut_that_names_floats_gets_them():
    g = ge.load(unit("r = Relu(d)", "N,4", "N,4"))
    assert [stage.outputs.names for stage in g.split("d")] == [["d"], ["y"]]


@pytest.mark.parametrize("name", MODELS)
def test_no_cut_or_partition_parts_a_unit(name):
    g = ge.load(path(name))
    target = ge.Target("chip", ops=sorted(set(ops(g)) - {"Relu", "Softmax"}))
    for stages in g.split(*g.cut_points()), g.partition(target):
        assert len(stages) > 2 and not any(map(loose_products, stages))


@pytest.mark.parametrize("edit", ["channels_first", "reduce_rank to 3"])
def test_each_result_of_a_split_keeps_its_own_grid(edit):
    """As in LeViT, whose queries, keys and values are cut from one layer's heads."""
    proto = model(
        """(float[1,5,8] x) => (float[1,2,5,4] y) <int64[4] heads = {1, 5, 2, 8}> {
        xq = QuantizeLinear(x, s, z) d = DequantizeLinear(xq, s, z) k = DequantizeLinear(w, ws)
        m = MatMul(d, k) mq = QuantizeLinear(m, t, u) n = DequantizeLinear(mq, t, u)
        g = Tanh(n) h = Reshape(g, heads) a, b = Split<axis = 3>(h)
        at = Transpose<perm = [0, 2, 1, 3]>(a) aq = QuantizeLinear(at, coarse, z)
        bt = Transpose<perm = [0, 2, 3, 1]>(b) bq = QuantizeLinear(bt, fine, z)
        ad = DequantizeLinear(aq, coarse, z) bd = DequantizeLinear(bq, fine, z)
        scores = MatMul(ad, bd) y = MatMul(scores, ad) }""",
        w=integers(8, 16),
        ws=scales(),
        coarse=np.float32(0.37),
        fine=np.float32(0.011),
        **grids(),
    )
    g = ge.load(proto)
    EDITS[edit](g)
    assert g.history
    assert_same_steps(g, proto)
