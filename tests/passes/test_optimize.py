import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.passes import optimize
from tests import zoo
from tests.support import assert_same, data, floats, graph, model, ops, refused, sampled

# The most nodes that each tiny export may keep, Constants aside.
MOST = {"resnet": 40, "dinov2": 90, "distilbert": 100, "e5": 85, "whisper": 72, "smollm": 190}


def count(g):
    return len(g.find(where=lambda node: node.op_type != "Constant"))


def interface(g):
    return g.opset, [(t.name, t.dtype, t.shape) for t in g.inputs], g.outputs.names


@pytest.mark.parametrize("name", MOST)
def test_tiny_exports(name):
    original = ge.load(zoo.path(name))
    g = original.copy().optimize()
    assert count(g) <= MOST[name] and interface(g) == interface(original)
    assert_same(g, original, *(zoo.feeds(name, **sizes) for sizes in zoo.SIZES))
    once = data(g)
    assert len(once) <= len(data(original)) and data(ge.load(once).optimize()) == once
    assert all(not node.domain and node.op_type != "Einsum" for node in g.find())
    assert len(g.history) == 1 and data(g.undo()) == data(original)


@pytest.mark.parametrize(("name", "best_peer"), [("minilm", 454), ("ocr_cls", 179), ("silero", 88)])
def test_real_models(real, name, best_peer):
    g = ge.load(real(name))
    feeds = [g.sample_inputs(seed=seed) for seed in range(2)]
    assert count(g.optimize()) <= best_peer
    assert_same(g, ge.load(real(name)), *feeds, check=False)


def units(g):
    """Each quantized operator, with how many of its inputs and readers are of its unit."""
    return sorted(
        (
            node.op_type,
            sum(
                t.producer is not None and t.producer.op_type == "DequantizeLinear"
                for t in node.inputs
                if t
            ),
            node.outputs[0].consumers[0].op_type,
        )
        for node in g.find(["Conv", "MatMul", "Gemm", "Softmax"])
    )


@pytest.mark.parametrize("name", ["resnet_qdq", "dinov2_qdq"])
def test_quantized_units_stay_whole(name):
    original = ge.load(zoo.path(name))
    g = original.copy().optimize()
    assert units(g) == units(original) and count(g) <= count(original)
    assert_same(g, original, zoo.feeds(name), tolerance=0)


def test_equal_dequantizers_stay_apart():
    text = """(int8[N,4] x) => (int8[N,4] y, int8[N,4] z) <float s = {0.5}, int8 zero = {0}> {
        a = DequantizeLinear(x, s, zero) b = DequantizeLinear(x, s, zero) c = Tanh(a) d = Sigmoid(b)
        y = QuantizeLinear(c, s, zero) z = QuantizeLinear(d, s, zero) }"""
    assert ops(graph(text).optimize())["DequantizeLinear"] == 2


def test_the_history_adds_up_what_each_step_did():
    g = ge.load(zoo.path("smollm"))
    before, step = ops(g), g.optimize().history[-1]
    labels = [part.label for part in step.parts]
    assert step.label == "optimize" and len(set(labels)) == len(labels) > 3
    assert set(labels) <= set(ge.passes.__all__) and "fold_shapes" in repr(g.history)
    for part in step.parts:
        before.update(part.added), before.subtract(part.removed)
    assert +before == ops(g)


@pytest.mark.parametrize("skip", ["fold_shapes", ["fold_shapes"], {ge.passes.fold_shapes}])
def test_a_skipped_step_does_nothing(skip):
    g = ge.load(zoo.path("dinov2")).optimize(skip=skip)
    assert "fold_shapes" not in [part.label for part in g.history[-1].parts] and g.find("Shape")


def test_every_step_is_a_public_pass_and_all_can_be_skipped():
    g = ge.load(zoo.path("smollm"))
    assert set(optimize.NAMES) <= set(ge.passes.__all__)
    assert data(g.copy().optimize(skip=optimize.NAMES)) == data(g)
    with refused(g, "Did you mean 'fold_shapes'"):
        g.optimize(skip=["fold_shape"])


def test_verify_takes_a_wrong_step_back(monkeypatch):
    def wrong(g):
        g.find("Relu").replace("Abs")

    monkeypatch.setattr(optimize, "_FINISHING", [optimize._Whole(wrong)])
    g = ge.example()
    with refused(g, "differ", ge.VerificationError):
        g.optimize(verify=True)


def test_a_step_that_would_grow_the_file_is_taken_back(monkeypatch):
    def fold_constants(g):
        g.tensor("x").consumers[0].rename("long" * 100)

    monkeypatch.setattr(optimize, "_FINISHING", [optimize._Whole(fold_constants)])
    g = graph("(float[N] x) => (float[N] y) { a = Neg(x) b = Neg(x) y = Add(a, b) }").optimize()
    assert g.nodes.names == ["n_a", "n_y"]


def test_functions_are_optimized_and_stay_functions():
    text = """(float[N,4] x) => (float[N,4] y) { y = my.F(x) }
    <domain: "my", opset_import: ["": 17]> F (p) => (q) {
        a = Tanh(p) b = Tanh(p) c = Identity(b) dead = Exp(p) q = Add(a, c) }"""
    proto = model(text, imports='"my": 1')
    g = ge.load(proto).optimize()
    assert ops(*g.functions.values()) == {"Tanh": 1, "Add": 1} and ops(g) == {"F": 1}
    assert_same(g, proto)


def test_a_body_shares_what_the_graph_has_computed():
    text = """(float[N,4] x, bool c) => (float[N,4] y, float[N,4] z) <float one = {2}, float same = {2}> {
        a = Pow(x, one) z = Neg(a)
        y = If(c) <then_branch = t () => (float[N,4] u) { b = Pow(x, same) u = Sin(b) },
                   else_branch = e () => (float[N,4] v) { v = Pow(x, one) }> }"""
    proto = model(text)
    g = ge.load(proto).optimize()
    assert ops(g)["Pow"] == 2
    assert_same(g, proto)


def test_it_reads_no_weight_that_it_keeps_and_starts_no_runtime(tmp_path):
    text = """(float[N,L,64] x) => (float[N,L,8,8] y) <int64[2] heads = {8, 8}> {
        a = MatMul(x, first) b = MatMul(a, second) s = Shape<end = 2>(x) n = Neg(heads) h = Neg(n)
        t = Concat<axis = 0>(s, h) y = Reshape(b, t) }"""
    onnx.save(model(text, first=floats(64, 64), second=floats(64, 64)), path := tmp_path / "m.onnx")
    script = """import sys, graphedit as ge
g = ge.load(sys.argv[1])
del ge.storage.blobs.Blob.view, ge.storage.blobs.Blob.spans
print(len(g.optimize().nodes), "onnxruntime" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == [
        "3",
        "False",
    ]


SIZES = """<int64[1] first = {0}, int64[1] one = {1}, int64[1] gap = {-1}, int64[1] two = {2},
    int64 second = {1}, int64[1] end = {99}>"""


def folded(body, output, inputs="float[B,L,4] x", opset=17):
    proto = model(f"({inputs}) => (float[{output}] y) {SIZES} {{ {body} }}", opset)
    g = ge.load(proto).apply(ge.passes.fold_shapes)
    assert_same(g, proto, *(sampled(proto, size) for size in (1, 2, 3)))
    return g, proto


@pytest.mark.parametrize(
    ("body", "output", "constant"),
    [
        (
            "s = Shape<end = 2>(x) t = Concat<axis = 0>(s, two, two) y = Reshape<allowzero = 1>(x, t)",
            "?,?,?,?",
            [0, 0, 2, 2],
        ),
        (
            "s = Shape<end = 2>(x) n = ReduceProd(s) t = Concat<axis = 0>(n, two, two) y = Reshape(x, t)",
            "?,?,?",
            [-1, 2, 2],
        ),
        ("s = Shape<end = 1>(x) t = Concat<axis = 0>(s, gap) y = Reshape(x, t)", "?,?", [0, -1]),
        ("s = Shape(x) t = Concat<axis = 0>(two, s) y = Expand(x, t)", "?,?,?,?", [2, 1, 1, 1]),
        (
            "n = Shape<start = 1, end = 2>(x) t = Sub(n, one) y = Slice(x, t, end, one)",
            "?,?,?",
            [-1],
        ),
    ],
)
def test_computed_operands_become_constants(body, output, constant):
    (node,) = folded(body, output)[0].nodes
    assert node.inputs[1].value.tolist() == constant


def test_no_gap_is_put_beside_a_size_that_may_be_zero():
    body = """p = Shape<end = 1>(past) n = Shape<start = 1>(past) m = ReduceProd(n)
        t = Concat<axis = 0>(p, m) y = Reshape<allowzero = 1>(past, t)"""
    g, _ = folded(body, "?,?", "float[P,N,4] past")
    assert not any(-1 in t.value for t in g.tensors if t.is_constant and t.consumers)
    assert np.shape(g.run({"past": floats(0, 3, 4)})["y"]) == (0, 12)


@pytest.mark.parametrize("opset", [13, 17])
def test_equal_sizes_are_computed_once(opset):
    def ones(name, source):
        return f"""s{name} = Shape({source}) g{name} = Gather(s{name}, second)
            u{name} = Unsqueeze(g{name}, first) {name} = ConstantOfShape(u{name})"""

    body = f"r = Relu(x) {ones('a', 'x')} {ones('b', 'r')} y = Add(a, b)"
    g, _ = folded(body, "?", opset=opset)
    assert ops(g) == {"Shape": 1, "ConstantOfShape": 2, "Add": 1} | (
        {"Gather": 1} if opset < 15 else {}
    )


def test_a_declared_size_is_not_folded():
    text = """(float[N] x) => (float[?] y) <int64[1,3] found> {
        found = NonZero(x) n = Shape<start = 1>(found) y = ConstantOfShape(n) }"""
    assert ops(graph(text).optimize())["NonZero"] == 1


SCALED = "(float[N,2] x) => (float[N,2] y) { a = Identity(x) y = LeakyRelu<alpha = 0.5>(a) }"


def test_what_is_saved_follows_the_edits_after_optimize():
    original = data(graph(SCALED))
    assert ops(ge.load(data(graph(SCALED).optimize()))) == {"LeakyRelu": 1}
    assert data(graph(SCALED).optimize().undo()) == original
    g = graph(SCALED).optimize()
    g.nodes[0].set_attrs(alpha=0.25)
    assert ge.load(data(g)).nodes[0].attrs["alpha"] == 0.25
    with pytest.raises(ZeroDivisionError), (g := graph(SCALED)).transaction():
        g.optimize()
        raise ZeroDivisionError
    g.tensor("a").rename("b")
    assert [node.output.name for node in ge.load(data(g)).nodes] == ["b", "y"]
