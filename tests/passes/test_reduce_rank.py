"""`reduce_rank` on the forms that exporters write. The random ones are in `tests/differential`."""

from functools import partial
from itertools import pairwise, permutations

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.passes.layout.rank.transposes import steps_to_sort
from graphedit.storage.sources import FileSource
from tests.support import (
    all_nodes,
    assert_same,
    data,
    floats,
    graph,
    model,
    ops,
    refused,
    sampled,
)

LAYOUT_NODES = "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"


def ints(**lists):
    return {name: np.array(values, np.int64) for name, values in lists.items()}


def highest_rank(proto):
    """By onnx's own inference."""
    inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    graphs = [inferred, *(a.g for node in all_nodes(inferred) for a in node.attribute)]
    infos = (info for each in graphs for info in each.value_info)
    return max(len(info.type.tensor_type.shape.dim) for info in (*infos, *inferred.output))


def reduced(original, *many_feeds, bound=4):
    g = ge.passes.reduce_rank(ge.load(original), bound)
    assert highest_rank(g.to_model()) <= bound < highest_rank(original)
    assert not g.audit(ge.Target("chip", max_rank=bound)) and not g.history[-1].notes
    assert_same(g, original, *many_feeds or [sampled(original, size) for size in (1, 2, 3)])
    once = data(g)
    assert data(ge.passes.reduce_rank(g, bound)) == once and len(g.history) == 1
    return g


def layout_nodes(g):
    return len(g.find(LAYOUT_NODES))


def shuffled(shape, perm, start, end, opset=17):
    return model(
        f"""(float{start} x) => (float{end} y) {{
        a = Reshape(x, high)
        b = Transpose<perm={perm}>(a)
        y = Reshape(b, low) }}""".replace("'", ""),
        opset,
        **ints(high=shape, low=[n if isinstance(n, int) else -1 for n in end]),
    )


@pytest.mark.parametrize(
    ("shape", "perm", "start", "end", "transposes"),
    [
        ([0, 2, 3, 4, 5], [0, 2, 1, 3, 4], ["N", 6, 4, 5], ["N", 6, 4, 5], 1),
        ([0, 2, 3, 2, 3, 5], [0, 1, 3, 2, 4, 5], ["N", 6, 6, 5], ["W", 9, 5], 1),
        ([0, 3, 2, 2, 4, 5], [0, 1, 4, 2, 5, 3], ["N", 12, 4, 5], ["N", 3, 8, 10], 2),
        ([0, 3, 4, 2, 5, 2], [0, 3, 5, 1, 2, 4], ["N", 3, 8, 10], ["N", 12, 4, 5], 2),
        ([1, 3, 1, 4, 5], [2, 1, 0, 3, 4], [1, 3, 4, 5], [3, 20], 0),
    ],
    ids=["channels", "windows", "pixels", "space to depth", "only ones"],
)
def test_a_shuffle_takes_few_transposes(shape, perm, start, end, transposes):
    g = reduced(shuffled(shape, perm, start, end))
    assert ops(g)["Transpose"] == transposes and layout_nodes(g) <= 2 * transposes + 1


@pytest.mark.parametrize("bound", [3, 4])
def test_every_order_of_five_axes_is_reached_within_the_bound(bound):
    for order in permutations(range(5)):
        steps = [order, *steps_to_sort(order, bound)]
        assert steps[-1] == (0, 1, 2, 3, 4) and len(steps) <= 8 - bound
        for old, new in pairwise(steps):
            assert len(set(pairwise(new)) - set(pairwise(old))) < bound


def test_windows_of_an_image_of_any_size():
    original = model(
        """(float[N,H,W,3] x) => (float[M,4,3] y) {
        s = Shape(x)
        counts = Div(s, sides)
        picked = Gather(counts, places)
        shape = Where(is_side, two, picked)
        a = Reshape(x, shape)
        b = Transpose<perm=[0,1,3,2,4,5]>(a)
        y = Reshape(b, low) }""",
        is_side=np.array([0, 0, 1, 0, 1, 0], bool),
        **ints(sides=[1, 2, 2, 1], places=[0, 1, 0, 2, 0, 3], two=2, low=[-1, 4, 3]),
    )
    reduced(original, {"x": floats(1, 2, 2, 3)}, {"x": floats(2, 4, 6, 3)})


def test_a_shape_that_is_fed_may_hold_0_and_minus_1():
    original = model("""(float[2,6,20] x, int64[5] shape) => (float[A,B] y) {
        a = Reshape(x, shape)
        b = Transpose<perm=[0,2,1,3,4]>(a)
        y = Flatten<axis=2>(b) }""")
    g = ge.passes.reduce_rank(ge.load(original))
    assert not g.audit(ge.Target("chip", max_rank=4))
    shapes = [2, 2, 3, 4, 5], [0, 0, -1, 2, 5], [-1, 3, 2, 1, 4]
    assert_same(g, original, *({"x": floats(2, 6, 20), **ints(shape=s)} for s in shapes))


def test_a_detection_head_keeps_one_shape_throughout():
    original = model(
        """(float[N,21,4,5] x) => (float[N,60,7] y) {
        a = Reshape(x, high)
        b = Transpose<perm=[0,1,3,4,2]>(a)
        c = Sigmoid(b)
        xy, wh, rest = Split<axis=4>(c, parts)
        centres = Add(xy, grid)
        sides = Mul(wh, anchors)
        boxes = Concat<axis=-1>(centres, sides, rest)
        y = Reshape(boxes, low) }""",
        grid=floats(1, 1, 4, 5, 2),
        anchors=floats(1, 3, 1, 1, 2),
        **ints(high=[0, 3, 7, 4, 5], parts=[2, 2, 3], low=[0, 60, 7]),
    )
    g = reduced(original)
    assert ops(g) == ops(ge.load(original))
    assert g.node("n_boxes").output.shape == ("N", 3, 20, 7)


@pytest.mark.parametrize(
    "picks",
    [
        "q = Gather(b, zero)\nk = Gather(b, one)\nv = Gather(b, last)",
        "q5, k5, v5 = Split(b)\nq = Squeeze(q5, at)\nk = Squeeze(k5, at)\nv = Squeeze(v5, at)",
    ],
    ids=["Gather", "Split"],
)
def test_fused_heads_are_parted_before_they_are_transposed(picks):
    text = f"""(float[N,L,24] x) => (float[N,2,L,4] q, float[N,2,L,4] k, float[N,2,L,4] v) {{
        a = Reshape(x, high)
        b = Transpose<perm=[2,0,3,1,4]>(a)
        {picks} }}"""
    g = reduced(model(text, **ints(high=[0, 0, 3, 2, 4], zero=0, one=1, last=-1, at=[0])))
    assert (ops(g)["Reshape"], ops(g)["Transpose"], layout_nodes(g)) == (1, 3, 4)


def test_repeated_key_heads():
    original = model(
        """(float[N,2,L,4] x) => (float[N,6,L,4] y) {
        a = Unsqueeze(x, at)
        b = Expand(a, copies)
        y = Reshape(b, low) }""",
        **ints(at=[2], copies=[1, 1, 3, 1, 1], low=[0, 6, -1, 4]),
    )
    assert ops(reduced(original)) == {"Reshape": 2, "Expand": 1}


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("there", [[3, 1, 0, 2, 4], [2, 0, 4, 3, 1], [4, 3, 2, 1, 0]])
def test_a_cache_may_be_empty_on_any_axis(opset, there):
    original = model(
        f"""(float[N,2,P,4] past, float[N,6,L,4] new) => (float[N,6,T,4] y) {{
        a = Unsqueeze(past, at)
        b = Expand(a, copies)
        c = Transpose<perm={there}>(b)
        d = Softmax<axis=2>(c)
        e = Transpose<perm={np.argsort(there).tolist()}>(d)
        f = Reshape(new, high)
        both = Concat<axis=3>(e, f)
        y = Reshape(both, low) }}""",
        opset,
        **ints(at=[2], copies=[1, 1, 3, 1, 1], high=[0, 2, 3, -1, 4], low=[0, 6, -1, 4]),
    )
    sizes = (1, 1), (2, 3), (2, 0)
    reduced(original, *({"past": floats(n, 2, p, 4), "new": floats(n, 6, 2, 4)} for n, p in sizes))


def test_interleaved_rotary():
    original = model(
        """(float[N,3,L,8] x) => (float[N,3,L,8] y) {
        pairs = Reshape(x, high)
        even, odd = Split<axis=-1>(pairs)
        minus = Neg(odd)
        turned = Concat<axis=-1>(minus, even)
        y = Reshape(turned, low) }""",
        **ints(high=[0, 0, 0, 4, 2], low=[0, 0, 0, 8]),
    )
    assert layout_nodes(reduced(original)) == 2


@pytest.mark.parametrize(
    ("work", "weights"),
    [
        ("Add(a, w)", {"w": floats(1, 3, 1, 3, 1)}),
        ("MatMul(a, w)", {"w": floats(2, 1, 2, 3, 3)[:, :, :, :2]}),
        ("ReduceLogSumExp<axes=[0,2,4]>(a)", {}),
        ('Pad<mode="reflect">(a, w)', ints(w=[1] * 10)),
        ("Slice(a, w, ends, axes, w)", ints(w=[-1] * 5, ends=[-9] * 5, axes=range(5))),
        ("InstanceNormalization(a, w, w)", {"w": floats(3)}),
        ('Einsum<equation="abcde,cdef->abf">(a, w)', {"w": floats(2, 3, 2, 4)}),
        ('Einsum<equation="abcde->edcba">(a)', {}),
        ("Hardmax<axis=2>(a)", {}),
        ("Trilu(a)", {}),
    ],
)
def test_an_operator_at_rank_5(work, weights):
    text = f"(float[72] x) => (float[A,B] y) {{ a = Reshape(x, high) b = {work} y = Flatten(b) }}"
    reduced(model(text, **ints(high=[2, 3, 2, 3, 2]), **weights))


def test_a_quantized_unit_keeps_its_nodes_together():
    original = model(
        """(int8[2,6,20] x) => (int8[2,120] y) {
        a = Reshape(x, high)
        b = DequantizeLinear(a, scale, zero)
        c = Softmax<axis=2>(b)
        d = QuantizeLinear<axis=1>(c, scales, zeros)
        y = Flatten(d) }""",
        scale=np.float32(0.5),
        zero=np.int8(1),
        scales=np.array([0.01, 0.02], np.float32),
        zeros=np.zeros(2, np.int8),
        **ints(high=[2, 2, 3, 4, 5]),
    )
    softmax = reduced(original, {"x": (3 * floats(2, 6, 20)).astype(np.int8)}).node("n_c")
    assert (softmax.producers.names, softmax.consumers.names) == (["n_b"], ["n_d"])


def test_bodies_and_what_they_read_from_outside():
    original = model(
        """(float[N,6,4] x, bool flag) => (float[N,24] y) {
        a = Reshape(x, high)
        b = Tanh(a)
        y = If(flag) <
            then_branch = g1 () => (float[N,24] t) {
                c = Transpose<perm=[0,2,1,4,3]>(b)
                t = Flatten(c) },
            else_branch = g2 () => (float[N,24] e) { d = Softmax<axis=2>(b)  e = Flatten(d) }> }""",
        **ints(high=[0, 2, 3, 2, 2]),
    )
    reduced(original)


def test_a_large_constant_is_not_read_and_stays_shared(tmp_path, monkeypatch):
    original = model(
        """(float[4,1024] x) => (float[4,1024] y) {
        a = Reshape(x, high)
        b = Mul(a, w)
        c = Flatten(b)
        d = Tanh(c)
        e = Reshape(d, high)
        f = Mul(e, w)
        y = Flatten(f) }""",
        w=floats(1, 4, 4, 8, 8),
        **ints(high=[4, 4, 4, 8, 8]),
    )
    onnx.save(original, tmp_path / "model.onnx")
    g = ge.load(tmp_path / "model.onnx")
    with monkeypatch.context() as patch:
        for method in "read", "view":
            patch.setattr(FileSource, method, lambda *_: pytest.fail("a weight was read"))
        ge.passes.reduce_rank(g)
    assert [t.shape for t in g.initializers] == [(1, 1024)] and not layout_nodes(g)
    assert_same(g, original)


def test_inputs_and_outputs_keep_their_rank_and_the_history_says_so():
    text = "(float[N,2,3,4,5] x) => (float[N,2,3,4,5] y) { a = Softmax<axis=2>(x) y = Neg(a) }"
    g = graph(text).apply(ge.passes.reduce_rank)
    assert [node.op_type for node in g.find()] == ["Reshape", "Softmax", "Neg", "Reshape"]
    first, second = g.history[-1].notes
    assert "'x' is an input" in first and "'y' is an output" in second
    assert_same(g, model(text))


def test_what_lies_between_3d_convolutions_is_left():
    g = graph(
        "(float[1,2,4,4,4] x) => (float[1,2,2,2,2] y) { a = Conv(x, w) b = Relu(a) y = Conv(b, w) }",
        w=floats(2, 2, 2, 2, 2),
    )
    before = data(g)
    assert data(ge.passes.reduce_rank(g)) == before
    first, second = g.history[-1].notes
    assert "'n_a', Conv node 'n_y', as it needs its axes" in first and "'n_b'" in second


def test_the_bound_is_an_argument():
    original = shuffled([0, 3, 2, 2, 4, 5], [0, 1, 4, 2, 5, 3], ["N", 12, 20], ["N", 24, 10])
    assert ops(reduced(original, bound=5))["Transpose"] == 1
    assert ops(reduced(original, bound=3))["Transpose"] > 1
    g = ge.load(original)
    assert data(g.apply(partial(ge.passes.reduce_rank, max_rank=6))) == data(ge.load(original))
    for wrong in 0, 4.0, True, None:
        with refused(g, "whole number from 1"):
            ge.passes.reduce_rank(g, wrong)
