import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.support import assert_same, data, floats, graph, model, ops

WEIGHTS = {"u": floats(4, 3), "v": floats(4, 5), "w": floats(4, 3, seed=1)}
WEIGHTS |= {"ut": floats(3, 4), "p": floats(3), "q": floats(1, 5), "s": floats()}


def merged(nodes, x="[N,4]", opset=17, ports="", **more):
    text = f"(float{x} x{ports}) => (float[] a, float[] b) {{ {nodes} }}"
    weights = {k: v for k, v in (WEIGHTS | more).items() if f" {k})" in nodes or f" {k}," in nodes}
    g = graph(text, opset, **weights).infer_shapes()
    before = g.copy()
    once = data(ge.passes.merge_parallel_matmuls(g))
    assert data(ge.passes.merge_parallel_matmuls(g)) == once
    return g, before


@pytest.mark.parametrize("opset", [7, 11, 13, 21])
@pytest.mark.parametrize(
    ("nodes", "x", "left"),
    [
        ("a = MatMul(x, u) b = MatMul(x, v)", "[B,N,4]", "MatMul Split"),
        ("a = MatMul(x, u) b = MatMul(x, v)", "[4]", "MatMul Split"),
        ("c = MatMul(x, u) a = Add(c, p) d = MatMul(x, v) b = Add(d, q)", "[B,N,4]", "MatMul Add Split"),
        ("a = MatMul(x, u) d = MatMul(x, v) b = Add(d, s)", "[N,4]", "MatMul Add Split"),
        ("a = MatMul(x, u) d = MatMul(x, v) b = Add(d, q)", "[4]", "MatMul Split Add"),
        ("a = MatMul(x, u) d = MatMul(x, w) b = Add(d, a)", "[N,4]", "MatMul Split Add"),
        ("a = Gemm<transB=1>(x, ut, p) b = Gemm<beta=0.5>(x, v, q)", "[N,4]", "Gemm Split"),
        ("d = MatMul(x, v) b = Add(d, q) a = Gemm<transB=1>(x, ut, s)", "[N,4]", "Gemm Split"),
        ("a = Gemm<transA=1, alpha=2.0>(x, u, p) b = Gemm<transA=1, alpha=2.0>(x, w, p)", "[4,N]", "Gemm Split"),
    ],
)  # fmt: skip
def test_products_of_one_tensor_become_one(nodes, x, left, opset):
    g, before = merged(nodes, x, opset)
    assert [node.op_type for node in g.nodes] == left.split()
    assert g.nodes[0].name == before.nodes[0].name and g.outputs.names == ["a", "b"]
    assert_same(g, before)
    assert data(g.undo()) == data(before)


@pytest.mark.parametrize(
    ("nodes", "ports"),
    [
        ("a = MatMul(x, u) b = MatMul(x, u)", ""),
        ("a = MatMul(x, u) c = MatMul(x, v) d = Neg(x) e = MatMul(d, v) b = Add(c, e)", ""),
        ("a = MatMul(x, u) b = MatMul(x, v)", ", float[4,5] v"),
        ("a = MatMul(x, u) dead = MatMul(x, v) b = Neg(a)", ""),
        ("a = Gemm<alpha=2.0>(x, u) b = Gemm(x, v)", ""),
        ("a = Gemm(x, u) b = Gemm(x, w, a)", ""),
        ("a = Gemm(x, u) b = Gemm(x, w, tall)", ""),
        ("a = MatMul(x, u) b = MatMul(x, stack)", ""),
        ("i = QuantizeLinear(x, s) y = DequantizeLinear(i, s) a = MatMul(y, u) b = MatMul(y, v)", ""),
        ("a = MatMul(x, u) c = MatMul(x, v) i = QuantizeLinear(c, s) b = DequantizeLinear(i, s)", ""),
    ],
)  # fmt: skip
def test_what_cannot_or_should_not_be_joined_stays(nodes, ports):
    g, before = merged(nodes, "[2,4]", ports=ports, tall=floats(2, 1), stack=floats(2, 4, 3))
    assert data(g) == data(before)


def test_each_body_is_merged_by_itself():
    text = """(float[N,4] x, bool c) => (float[N,3] y, float[N,5] z) { z = MatMul(x, v)
        y = If(c) <then_branch = yes () => (float[N,3] t) { a = MatMul(x, u) b = MatMul(x, w) t = Mul(a, b) },
                   else_branch = no () => (float[N,3] e) { e = Gemm<transB=1>(x, ut) }> }"""
    before = model(text, **WEIGHTS)
    g = ge.load(before).apply(ge.passes.merge_parallel_matmuls)
    assert ops(g) == {"MatMul": 2, "Split": 1, "Mul": 1, "Gemm": 1, "If": 1}
    assert_same(g, before)


@pytest.mark.parametrize(
    ("name", "splits"), [("smollm", 4), ("distilbert", 2), ("whisper", 2), ("dinov2_qdq", 0)]
)
def test_exports(name, splits):
    before = ge.load(zoo.path(name))
    g = before.copy().apply(ge.passes.merge_parallel_matmuls)
    assert ops(g)["Split"] - ops(before)["Split"] == splits
    assert len(data(g)) <= len(data(before)) * 1.01
    assert_same(g, before, *(zoo.feeds(name, **sizes) for sizes in zoo.SIZES[::3]))


def test_frozen_weights_can_be_merged():
    text = "(float[4,K] u, float[N,4] x, float[4,5] v) => (float[N,K] a, float[N,5] b) { a = MatMul(x, u) b = MatMul(x, v) }"
    before = model(text, u=WEIGHTS["u"], v=WEIGHTS["v"])
    g = ge.passes.freeze_initializers(ge.load(before))
    assert [info.name for info in g.to_model().graph.input] == ["x"] and len(g.history) == 1
    assert g.tensor("u").is_constant and g.outputs[0].shape == ("N", 3)
    assert ops(g.apply(ge.passes.merge_parallel_matmuls)) == {"MatMul": 1, "Split": 1}
    assert_same(g, before, {"x": floats(2, 4)})
    assert g.undo().undo().to_model() == before


def test_freezing_raises_ir_version_3():
    text = "(float[N,3] x, float[3] p) => (float[N,3] y) { y = Add(x, p) }"
    before = model(text, opset=8, ir=3, p=np.ones(3, np.float32))
    g = ge.load(before).apply(ge.passes.freeze_initializers)
    assert (g.ir_version, [info.name for info in g.to_model().graph.input]) == (4, ["x"])
    assert_same(g, before, {"x": floats(2, 3)})
    bare = graph("(float[N] x) => (float[N] y) { y = Neg(x) }", opset=8, ir=3)
    assert bare.apply(ge.passes.freeze_initializers).ir_version == 3
