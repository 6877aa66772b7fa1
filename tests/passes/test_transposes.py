"""`cancel_transposes`, judged by onnxruntime."""

import numpy as np
import pytest

import graphedit as ge
from graphedit.passes import cancel_transposes
from graphedit.passes.layout import regions
from tests import zoo
from tests.passes.layout_graphs import LAYOUT_OPS, half_in_branches, random_graph
from tests.support import assert_same, data, floats, graph, model, ops, sampled

THERE, BACK = [1, 2, 0], [2, 0, 1]


def count(g):
    return len(g.find(LAYOUT_OPS))


def cancelled(g):
    """Gives how many layout nodes are left."""
    before = g.to_model()
    names = {node.name for node in g.find() if node.op_type not in (*LAYOUT_OPS, "Constant")}
    after = data(cancel_transposes(g))
    assert_same(g, before, *[sampled(before, size) for size in (1, 2, 5)])
    assert names <= set(g.find().names)
    assert g.outputs.names == [output.name for output in before.graph.output]
    assert data(cancel_transposes(g.copy())) == after
    return count(g)


def built(fn, opset=17, shape=("N", 3, 4)):
    g = ge.new(opset=opset)
    made = fn(g.op, g.add_input("x", np.float32, shape))
    return g.set_outputs(*[made] if isinstance(made, ge.Tensor) else made)


def quantized(op, x, scale=0.1, **attrs):
    scale = np.asarray(scale, np.float32)
    given = scale, np.full(scale.shape, 128, np.uint8)
    return op.DequantizeLinear(op.QuantizeLinear(x, *given, **attrs), *given, **attrs)


# From which opset on, and what is done to `[3,4,N]`.
CROSSED = {
    "kept": (7, lambda op, t: t - op.ReduceMean(t, axes=[1])),
    "dropped": (7, lambda op, t: op.Unsqueeze(op.ReduceMax(t, axes=[0], keepdims=0), axes=[0])),
    "arg": (7, lambda op, t: op.Cast(op.ArgMax(t), to=1)),
    "softmax": (13, lambda op, t: op.Softmax(t)),
    "concat": (7, lambda op, t: op.Concat(t, -t, axis=1)),
    "split": (7, lambda op, t: op.Split(t, split=[1, 2])),
    "slice": (7, lambda op, t: op.Slice(t, starts=[1], ends=[3])),
    "pad": (7, lambda op, t: op.Pad(t, pads=[1, 0, 0, 0, 2, 0])),
    "tile": (7, lambda op, t: op.Tile(t, [1, 2, 3])),
    "expand": (8, lambda op, t: op.Expand(op.ReduceMax(t, axes=[1]), [5, 1])),
    "gather": (7, lambda op, t: op.Gather(t, [2, 0], axis=1)),
    "top": (10, lambda op, t: op.TopK(t, [2], axis=1)[0]),
    "cumsum": (11, lambda op, t: op.CumSum(t, 1)),
    "per tensor": (10, quantized),
    "per axis": (13, lambda op, t: quantized(op, t, [0.1, 0.2, 0.3, 0.4])),
    "where": (9, lambda op, t: op.Where(op.Less(t, floats(4, 1)), t, floats(3, 1, 1))),
}


@pytest.mark.parametrize(
    ("name", "opset"),
    [(name, opset) for name, (first, _) in CROSSED.items() for opset in {first, 13, 21}],
)
def test_an_operator_is_crossed(name, opset):
    def sandwich(op, x):
        made = CROSSED[name][1](op, op.Transpose(x, perm=THERE))
        return [
            op.Transpose(t, perm=BACK) for t in ([made] if isinstance(made, ge.Tensor) else made)
        ]

    assert cancelled(built(sandwich, opset)) == (name == "dropped")


@pytest.mark.parametrize(("perm", "left"), [([1, 0, 2], 0), ([0, 2, 1], 2)])
@pytest.mark.parametrize(
    ("opset", "fn"),
    [
        (11, lambda op, t: op.Softmax(t, axis=2)),
        (17, lambda op, t: op.LayerNormalization(t, floats(4), floats(4))),
    ],
)
def test_axes_that_must_be_last_stay_last(opset, fn, perm, left):
    def sandwich(op, x):
        return op.Transpose(fn(op, op.Transpose(x, perm=perm)), perm=perm)

    assert cancelled(built(sandwich, opset, ["N", 4, 4])) == left


@pytest.mark.parametrize("opset", [7, 13])
@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 1, 1), (1, "N")])
@pytest.mark.parametrize("other", [None, (), (1,), (1, 1)])
@pytest.mark.parametrize("steps", [("Squeeze", "Unsqueeze"), ("Unsqueeze", "Squeeze")])
def test_tensors_of_ones_keep_their_rank(opset, shape, other, steps):
    def sandwich(op, x):
        inner = op.Sigmoid(op(steps[0], x, axes=[0]))
        if other is not None and len(other) <= len(inner.shape):
            inner = floats(*other) - inner
        return op(steps[1], inner, axes=[0])

    g = built(sandwich, opset, shape)
    assert cancelled(g) == 0 and g.outputs[0].shape == shape


def test_a_squeeze_stands_for_one_of_a_neighbouring_axis():
    def fn(op, x):
        return op.Squeeze(x, [1]), op.Squeeze(op.Relu(x), [0])

    assert cancelled(built(fn, shape=[1, 1, "N"])) == 1


def test_only_the_part_of_a_region_that_saves_is_moved():
    def fn(op, x):
        inner = op.Relu(op.Transpose(x, perm=BACK), name="moves")
        others = [op.Reshape(x, [4, -1, 3]) @ floats(3, 3, seed=seed) for seed in range(3)]
        return op.Transpose(inner, perm=THERE), op.Sum(inner, *others, name="stays")

    g = built(fn)
    assert cancelled(g) == 1 and g.node("stays").output.shape == (4, "N", 3)


def test_a_region_does_not_close_around_the_nodes_that_it_cancels():
    def fn(op, x):
        inner = x + op.Transpose(op.Softmax(x))
        return x - op.Transpose(inner)

    assert cancelled(built(fn, shape=[3, 3])) == 1


def test_reductions_that_meet_lose_their_transposes_together():
    def fn(op, x):
        turned = [op.Transpose(x @ floats(4, 4, seed=seed), perm=THERE) for seed in range(3)]
        return op.Sum(*[op.ReduceSum(t, axes=[0], keepdims=0) for t in turned])

    assert cancelled(built(fn)) == 1


def test_a_residual_stream_moves_as_a_whole():
    def fn(op, x):
        for seed in range(40):
            x = op.Tanh(
                x
                + op.Transpose(op.Transpose(x, perm=BACK) @ floats(3, 3, seed=seed) / 9, perm=THERE)
            )
        return x

    assert cancelled(built(fn)) == 2


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_index_inputs_keep_their_names_and_types(dtype):
    g = graph(
        """(float[N,3,4] x) => (float[?,?,?] y) { t = Transpose<perm = [1,2,0]>(x)
        a = Slice(t, start, end, axes) b = CumSum(a, axis) c = Slice(b, start, end) d = Mul(c, w)
        y = Transpose<perm = [2,0,1]>(d) }""",
        start=np.array([1], dtype),
        end=np.array([3], dtype),
        axes=np.array([1], dtype),
        axis=np.array(1, dtype),
        w=floats(2, 1),
    )
    assert cancelled(g) == 0
    assert [g.tensor(name).value.tolist() for name in ("axes", "axis")] == [[2], 2]
    assert {t.dtype for t in g.initializers if t.name != "w"} == {np.dtype(dtype)}
    assert g.tensor("w").shape == (2,)


def test_a_name_goes_on_meaning_one_value():
    text = """(float[3,3] x) => (float[3,3] y) { t = Transpose(x) a = Relu(t) b = Neg(a) c = Transpose(b)
        y = MatMul(c, x) }"""
    g, feeds = graph(text), {"x": floats(3, 3)}
    assert cancelled(g) == 0 and g.node("n_b").output.name == "c"
    kept = [name for name in "tabc" if name in g]
    np.testing.assert_equal(dict(g.run(feeds, kept)), dict(graph(text).run(feeds, kept)))


def test_a_large_constant_that_others_read_is_not_copied():
    def fn(op, x):
        w = x.graph.constant(floats(600, 600))
        return op.Transpose(op.Transpose(x) + w), x @ w

    g = built(fn, shape=[600, 600])
    assert cancelled(g) == 1 and len(g.initializers) == 1


def test_an_operator_of_ones_own_is_crossed_with_its_attributes():
    ge.define("Wiggle", "layout.test", like="Relu")
    text = """(float[N,3,4] x, float[3] w) => (float[N,3,4] y) { t = Transpose<perm = [0,2,1]>(x)
        a = layout.test.Wiggle<gain = 2.0, mode = "soft">(%s) y = Transpose<perm = [0,2,1]>(a) }"""
    g = cancel_transposes(graph(text % "t", imports='"layout.test": 1')).check()
    (node,) = g.nodes
    assert (node.name, node.domain, node.inputs.names) == ("n_a", "layout.test", ["x"])
    assert node.attrs == {"gain": 2.0, "mode": "soft"}
    # Nothing says along which axis a further input lies.
    assert count(cancel_transposes(graph(text % "t, w", imports='"layout.test": 1'))) == 2


def test_a_tensor_that_an_annotation_names_stays():
    proto = model(
        """(float[N,3] x) => (float[N,3] y) { t = Transpose(x) a = Relu(t) b = Transpose(a)
        c = Transpose(b) d = Transpose(c) y = Neg(d) }"""
    )
    proto.graph.quantization_annotation.add(tensor_name="y").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="b"
    )
    g = ge.load(proto)
    assert cancelled(g) < 4 and g.tensor("b").shape == ("N", 3)


def test_one_undo_takes_it_all_back():
    g = random_graph(15)
    before = data(g)
    assert data(cancel_transposes(g)) != before and data(g.undo()) == before


def test_a_declared_rank_is_not_relied_on():
    text = """(float[N,3] x) => (float[N,3] y) <float[N,3] u> { u = my.Op(x) t = Transpose(x)
        a = Add(t, u) y = Transpose(a) }"""
    g = graph(text, imports='"my": 1')
    before = data(g)
    assert data(cancel_transposes(g)) == before


def test_transposes_that_move_down_stop_above_a_quantized_unit():
    def fn(op, x):
        left, right = (op.Transpose(x @ floats(4, 4, seed=seed), perm=BACK) for seed in (0, 1))
        return quantized(op, quantized(op, left + right) @ floats(3, 3))

    g = built(fn)
    assert cancelled(g) == 1
    (transpose,) = g.find("Transpose")
    assert transpose.producers[0].op_type != "DequantizeLinear"
    assert transpose.consumers[0].op_type != "QuantizeLinear"


def test_transposes_that_move_up_stop_below_a_quantized_unit():
    def fn(op, x):
        product = quantized(op, x) @ floats(4, 4)
        stored = op.QuantizeLinear(product, np.float32(0.1), np.uint8(128))
        return op.Transpose(op.Cast(stored, to=1)), op.Transpose(op.Cast(stored, to=6))

    g = built(fn)
    assert cancelled(g) == 1 and g.find("Transpose")[0].producers[0].op_type == "QuantizeLinear"


def test_a_saving_inside_a_quantized_unit_is_forgone():
    def fn(op, x):
        # Both would cancel, for one Transpose between the DequantizeLinear and the MatMul.
        real = quantized(op, op.Transpose(x))
        return op.Transpose(real), real @ floats(3, 3)

    g = built(fn, shape=[3, 3])
    assert cancelled(g) == 2 and g.find("MatMul")[0].producers[0].op_type == "DequantizeLinear"


def test_it_works_in_bodies():
    g = graph(
        """(float[N,3] x, bool c) => (float[N,3] y) { t = Transpose(x)
        y = If(c) <then_branch = one () => (float[N,3] u) { a = Softmax<axis = 0>(t) u = Transpose(a) },
            else_branch = two () => (float[N,3] v) { p = Transpose(x) q = CumSum(p, k) v = Transpose(q) }> }""",
        k=np.array(0),
    )
    assert cancelled(g) == 0


def in_units(g):
    """The layout nodes that stand right after a DequantizeLinear or right before a QuantizeLinear."""
    after = [
        n for n in g.find(LAYOUT_OPS) if "DequantizeLinear" in {p.op_type for p in n.producers}
    ]
    return {
        *after,
        *g.find(LAYOUT_OPS).where(lambda n: "QuantizeLinear" in {c.op_type for c in n.consumers}),
    }


@pytest.mark.parametrize("name", ["dinov2_qdq", "smollm"])
def test_an_export_loses_layout_nodes(name):
    g = ge.load(zoo.path(name)).apply([] if "qdq" in name else ge.passes.matmul_to_conv)
    before, inside = count(g), len(in_units(g))
    assert count(cancel_transposes(g)) < 0.7 * before and len(in_units(g)) <= inside
    assert_same(g, zoo.path(name), zoo.feeds(name, full=False))


@pytest.mark.parametrize("batch", range(5))
def test_random_graphs(batch):
    before = after = 0
    for seed in range(20 * batch, 20 * batch + 20):
        g = random_graph(seed)
        g = (g.infer_shapes() if seed % 2 else g if seed % 4 else half_in_branches(g)).copy()
        had, others = count(g), ops(g)
        left = cancelled(g)
        assert left <= had
        assert set(ops(g)) - set(others) <= {"Identity", *LAYOUT_OPS}
        before, after = before + had, after + left
    assert after < 0.7 * before


def row(op, x, length):
    for index in range(length):
        x = op.Relu(op.Transpose(x, perm=[THERE, [0, 2, 1]][index % 2]))
    return x


def no_saving(op, x, length):
    for _ in range(length):
        x = x + op.Transpose(x @ floats(3, 3), perm=THERE)
    return x


@pytest.mark.parametrize("fn", [row, no_saving])
def test_the_work_is_linear(fn, monkeypatch):
    calls, cross = [], regions.cross
    monkeypatch.setattr(regions, "cross", lambda *given: calls.append(1) or cross(*given))
    totals = []
    for length in (30, 120):
        calls.clear()
        cancel_transposes(built(lambda op, x, n=length: fn(op, x, n), shape=[3, 3, 3]))
        totals.append(len(calls))
    assert 0 < totals[1] < 5 * totals[0]
