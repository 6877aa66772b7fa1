"""Costs against counts made by running, and activations against the arrays themselves."""

import json
import math
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.ops import Kind, registry
from tests.support import LOOP, floats, graph, model, run

TINY = Path(__file__).parents[1] / "zoo" / "models"
pytestmark = pytest.mark.filterwarnings("error:This cost is")


def alone(op, shapes, opset=17):
    """A model of one node, whose inputs have these shapes."""
    names = "abcdefg"[: len(shapes)]
    ports = ", ".join(f"float{list(s)} {name}" for name, s in zip(names, shapes, strict=True))
    text = f"({ports}) => (float[] y) {{ y = {op}({', '.join(names)}) }}"
    return model(text, opset, imports='"com.microsoft": 1')


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        ("MatMul", [(2, 1, 3, 5), (4, 5, 7)]),
        ("MatMul", [(5,), (4, 5, 7)]),
        ("MatMul", [(3, 5), (5,)]),
        ("Gemm<transA = 1, transB = 1>", [(5, 3), (7, 5)]),
        ('Einsum<equation = "...ij,kj->...ik">', [(2, 3, 5), (7, 5)]),
        ("Conv<group = 2, strides = [2, 1], dilations = [1, 2]>", [(2, 6, 9, 8), (4, 3, 3, 2)]),
        ("Conv", [(1, 2, 4, 5, 6), (3, 2, 2, 3, 1)]),
        ("ConvTranspose<group = 2, strides = [3]>", [(2, 6, 5), (6, 2, 4)]),
        ("com.microsoft.FusedMatMul<transA = 1>", [(2, 5, 3), (5, 7)]),
        ('com.microsoft.FusedGemm<activation = "Relu">', [(3, 5), (5, 7)]),
        ('com.microsoft.FusedConv<activation = "Relu">', [(1, 2, 5, 5), (3, 2, 2, 2)]),
    ],
)
def test_on_ones_each_multiply_add_adds_one_to_the_result(op, shapes):
    proto = alone(op, shapes)
    ones = {name: np.ones(s, np.float32) for name, s in zip("ab", shapes, strict=True)}
    assert ge.load(proto).cost().macs == run(proto, ones)[0].sum()


@pytest.mark.parametrize(
    ("op", "shapes", "macs"),
    [
        ("Conv<pads = [1, 1]>", [(1, 2, 5), (4, 2, 3)], 5 * 4 * 2 * 3),
        ('Einsum<equation = "ij,jk,kl->il">', [(2, 3), (3, 5), (5, 7)], 2 * 3 * 5 + 2 * 5 * 7),
        ('Einsum<equation = "ij->ji">', [(2, 3)], 0),
        ("LSTM<hidden_size = 3>", [(7, 2, 5), (1, 12, 5), (1, 12, 3)], 7 * 2 * 12 * (5 + 3)),
        ('GRU<direction = "bidirectional">', [(7, 2, 5), (2, 9, 5), (2, 9, 3)], 2 * 7 * 2 * 9 * 8),
        ("Attention", [(2, 6, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)], 2 * 6 * 5 * 7 * (8 + 4)),
        (
            "com.microsoft.MultiHeadAttention<num_heads = 2>",
            [(3, 5, 8), (3, 7, 8), (3, 7, 4)],
            3 * 5 * 7 * (8 + 4),
        ),
        (
            "com.microsoft.Attention<num_heads = 2>",
            [(3, 5, 6), (6, 24), (24,)],
            3 * 5 * (6 * 24 + 5 * 16),
        ),
        ("com.microsoft.MatMulNBits<K = 32, N = 7>", [(3, 32), (7, 16), (7,)], 3 * 32 * 7),
    ],
)
def test_layers_cost_what_their_products_do(op, shapes, macs):
    assert ge.load(alone(op, shapes, 23)).cost().macs == macs


def test_only_products_have_cost_rules():
    assert {entry.kind for *_, entry in registry.entries() if entry.macs} == {Kind.LINEAR}


@pytest.mark.parametrize("name", ["resnet", "resnet_qdq", "smollm", "dinov2", "distilbert"])
def test_an_export_costs_what_its_tensors_show_in_a_run(name):
    g = ge.load(TINY / f"{name}.onnx")
    feeds, products = g.sample_inputs(), g.find(["MatMul", "Gemm", "Conv"])
    seen = g.run(feeds, [t for node in products for t in (node.inputs[0], node.outputs[0])])
    cost = g.cost({name: value.shape for name, value in feeds.items()})
    for node in products:
        depth = seen[node.inputs[0].name].shape[-1]
        depth = math.prod(node.inputs[1].shape[1:]) if node.op_type == "Conv" else depth
        assert cost.by_node[node].macs == seen[node.outputs[0].name].size * depth
    assert cost.macs == sum(cost.by_node[node.name].macs for node in products) > 0
    assert cost.weight_bytes == g.stats().parameter_bytes


def test_the_peak_and_the_scopes():
    g = graph(
        """(float[N,4] x) => (float[N,4] y) {
            t = Transpose(w) a = MatMul(x, w) b = Relu(a) c = MatMul(b, t) y = Add(c, x)
        }""",
        w=floats(4, 100),
    )
    g.nodes[:4].rename(lambda node: f"/mlp/{'up' if node.name == 'n_a' else 'rest'}/{node.name}")
    cost = g.cost({"N": 3})
    assert cost.peak_activation_bytes == 3 * 4 * (4 + 100 + 100)
    assert cost.by_scope["/mlp/up"] == ge.Share(1200, 1600, 3 * 4 * (4 + 100))
    assert (cost.by_scope["/mlp"].macs, cost.by_scope["/mlp"].weight_bytes) == (2400, 1600)
    assert json.loads(json.dumps(cost.to_dict()))["by_node"]["n_y"]["macs"] == 0
    assert cost.by_node.get("nothing") is None
    with pytest.raises(ge.NotFoundError, match="Did you mean '/mlp"):
        cost.by_scope["/mpl"]
    with pytest.raises(ge.EditError, match="no symbol 'M'"):
        g.cost({"M": 3})


def test_open_sizes_are_never_assumed_in_silence():
    cost = ge.example().cost({"length": 8})
    assert cost.assumed == {"batch": 1} and "batch=1" in repr(cost) and cost.weight_bytes
    with pytest.warns(UserWarning, match="batch=1"):
        assert cost.macs == 18432
    assert eval(cost.formula, {"batch": 3, "length": 8}) == 3 * 18432


def test_a_size_that_follows_from_the_given_ones_is_not_assumed():
    g = graph(
        "(float[N,4] x, float[M,4] z) => (float[N,4] a, float[M,4] b) { a = Neg(x) b = MatMul(z, w) }",
        w=floats(4, 4),
    )
    assert g.cost({"N": 3}).assumed == {"M": 1}
    assert g.assume(M="2*N").cost({"N": 3}).macs == 6 * 16


def test_a_size_with_little_leeway_is_still_assumed():
    text = "(float[1,1,L] x) => (float[1] y) <int64[1] one = {1}> { a = Conv<strides = [8]>(x, w) y = Reshape(a, one) }"
    assert list(graph(text, w=floats(1, 1, 3)).cost().assumed) == ["L"]


def test_an_open_size_is_one_at_which_a_body_can_run():
    g = graph(
        """(float[1,1,L] x, bool c) => (float[1,1,?] y) {
            y = If(c) <then_branch = t () => (float[1,1,?] a) { a = Conv(x, w) },
                       else_branch = e () => (float[1,1,?] b) { b = Neg(x) }>
        }""",
        w=floats(1, 1, 20),
    )
    cost = g.cost()
    assert not cost.unknown and cost.by_node["n_a"].macs == (cost.assumed["L"] - 19) * 20 > 0
    assert g.cost({"L": 5}).unknown == {"n_a": "it cannot run at these sizes"}


def test_an_input_of_unknown_rank_needs_its_shape():
    g = graph("(float[] x) => (float[] y) { y = MatMul(x, w) }", w=floats(4, 4))
    assert list(g.cost().unknown) == ["n_y"] and g.cost({"x": [2, 3, 4]}).macs == 96


def test_what_only_a_run_can_tell_is_left_out_and_named():
    g = graph(
        """(float[6,4] x, bool[6] keep) => (float[?,4] y, float[6,4] z) <float[6,4] odd> {
            some = Compress<axis = 0>(x, keep) y = MatMul(some, w)
            odd = my.Op(x) z = MatMul(odd, w)
        }""",
        imports='"my": 1',
        w=floats(4, 4),
    )
    cost = g.cost()
    assert set(cost.unknown) == {"n_some", "n_y", "n_odd"} and "at least 96" in repr(cost)
    with pytest.warns(UserWarning, match="incomplete"):
        assert cost.macs == 96


def test_each_call_counts_its_body_at_its_own_sizes():
    proto = model(
        """(float[3,4] x, float[5,4] z) => (float[3,3] a, float[4,4] b) {
            a = my.Gram<last = 1, first = 0>(x) b = my.Twice(z)
        }""",
        imports='"my": 1',
    )
    head = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    for text in (
        "Gram <first, last> (p) => (q) { q = Gemm<transA: int = @first, transB: int = @last>(p, p) }",
        "Twice (p) => (r) { q = my.Gram<first = 1, last = 0>(p) r = MatMul(q, q) }",
    ):
        proto.functions.append(onnx.parser.parse_function(f"{head} {text}"))
    g = ge.load(proto)
    assert [share.macs for share in g.cost().by_node.values()] == [36, 80 + 64]
    assert g.cost().macs == g.copy().apply(ge.passes.inline_functions).cost().macs


def test_bodies_count_their_turns_and_the_dearer_branch():
    g = graph(
        """(float[T,2,4] xs, float[2,4] x, bool c) => (float[2,4] y) <int64 n = {5}> {
            looped = Loop(n, "", x) <body = turn (int64 i, bool on, float[2,4] a) => (bool go, float[2,4] r) {
                go = Identity(on) r = MatMul(a, w) }>
            scanned = Scan(looped, xs) <num_scan_inputs = 1, body = step (float[2,4] s, float[2,4] item) => (float[2,4] u) {
                m = MatMul(item, w) u = Add(s, m) }>
            y = If(c) <then_branch = t () => (float[2,4] once) { once = MatMul(scanned, w) },
                else_branch = e () => (float[2,4] twice) { h = MatMul(x, w) twice = MatMul(h, w) }>
        }""",
        w=floats(4, 4),
    )
    cost = g.cost({"T": 7})
    dear = {name: share.macs // 32 for name, share in cost.by_node.items() if share.macs}
    assert dear == {"n_r": 5, "n_m": 7, "n_h": 1, "n_twice": 1} and cost.macs == 14 * 32
    g.node("n_y").set_input(0, np.array(True))
    assert g.cost({"T": 7}).macs == 13 * 32
    g.node("n_looped").set_input(1, "c")
    assert list(g.cost({"T": 7}).unknown) == ["n_looped"]


def test_activations_are_those_of_the_arrays_over_all_feeds():
    g = ge.example()
    feeds = [{"x": floats(2, 3, 16)}, {"x": floats(1, 7, 16) * 3}]
    found = g.activations(feeds)
    runs = [g.run(each, list(found)) for each in feeds]
    assert list(found) == ["x", *(node.outputs[0].name for node in g.nodes)]
    for name, seen in found.items():
        values = np.concatenate([each[name].ravel() for each in runs])
        wanted = [values.min(), values.max(), values.mean(), values.std()]
        np.testing.assert_allclose([seen.min, seen.max, seen.mean, seen.std], wanted, 1e-4, 1e-5)
    assert "sampled" not in repr(found) and "sampled" in repr(g.activations())


def test_activations_count_what_is_not_finite_and_show_it_first():
    g = graph("(float[4] x) => (float[4] y) { big = Exp(x) a = Log(x) y = Sub(a, a) }")
    found = g.activations({"x": [-1, 0, 0, 1]})
    assert (found["a"].nan, found["a"].inf, found["a"].max, found["y"].nan) == (1, 2, 0, 3)
    assert repr(found).split("\n")[1].split() == ["first", "NaN", "a"]
    nothing = g.activations({"x": [-1] * 4}).to_dict()["tensors"]["y"]
    assert json.loads(json.dumps(nothing, allow_nan=False))["min"] == "NaN"


def test_activations_tell_a_body_s_tensor_from_its_namesake():
    g, x = graph(LOOP), floats(2, 4)
    found = g.activations({"x": x})
    assert found["a"] == found[g.tensor("a")] and found["a"].count == 8
    assert found["a (2)"].count == 3 * 8 and found["a (2)"].min < 0 == found["a"].min
