"""What `set_batch` and `wrap_transpose` take from the operators' axes rules."""

import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.support import assert_same, floats, graph, ops, refused, run


def built(fn, shape, opset=18):
    g = ge.new(opset=opset)
    return g.set_outputs(fn(g.op, g.add_input("x", np.float32, shape)))


def unrunnable(op, x):
    ge.define("Opaque", "batch.test", like="Relu")
    return op("Opaque", x, domain="batch.test")


ALONG_THE_BATCH = {
    "max": lambda op, x: op.ReduceMax(x, axes=[0], name="here"),
    "all": lambda op, x: op.ReduceSum(x, keepdims=0, name="here"),
    "centred": lambda op, x: x - op.ReduceMean(x, axes=[-2], name="here"),
    "arg": lambda op, x: op.Cast(op.ArgMax(x, name="here"), to=1),
    "top": lambda op, x: op.TopK(x, [1], axis=0, name="here")[0],
    "running": lambda op, x: op.CumSum(x, 0, name="here"),
    "gather": lambda op, x: op.Gather(x, 0, name="here"),
    "gather nd": lambda op, x: op.GatherND(x, [[0, 1], [0, 3]], name="here"),
    "broadcast back": lambda op, x: x * op.Sign(op.Exp(op.GatherND(x, [[0]], name="here"))),
    "slice": lambda op, x: op.Slice(x, [0], [1], [0], name="here"),
    "moved": lambda op, x: op.ReduceMax(op.Transpose(x), axes=[1], name="here"),
    "merged": lambda op, x: op.ReduceMax(op.Reshape(x, [-1]), name="here"),
    "gram": lambda op, x: op.MatMul(op.Transpose(x), x, name="here"),
    "squeeze": lambda op, x: op.Squeeze(x, name="here"),
}


@pytest.mark.parametrize("case", ALONG_THE_BATCH)
@pytest.mark.parametrize("runs", [True, False])
def test_a_node_that_works_along_the_batch_is_refused(case, runs):
    g = built(lambda op, x: -ALONG_THE_BATCH[case](op, x if runs else unrunnable(op, x)), [1, 4])
    with refused(g, "'here'"):
        g.set_batch("N")


def test_a_run_finds_a_node_without_a_rule_that_merges_samples():
    g = graph(
        """(float[1,4] x) => (float[1,4] y) { a = my.Top(x) y = Neg(a) }
        <domain: "my", opset_import: ["": 17]> Top (p) => (q) { q = ReduceMax<axes = [0]>(p) }""",
        imports='"my": 1',
    )
    with refused(g, "'n_a'"):
        g.set_batch("N")


def test_a_node_in_a_body_is_refused():
    g = graph(
        """(float[1,4] x, bool c) => (float[1,4] y) { y = If(c) <
        then_branch = one () => (float[1,4] u) { u = Relu(x) },
        else_branch = two () => (float[1,4] v) { m = Gather(x, k) v = Add(x, m) }> }""",
        k=np.array(0),
    )
    with refused(g, "'n_m'"):
        g.set_batch("N")


def rows(op, x):
    return op.Unsqueeze(op.Range(0, op.Gather(op.Shape(x), 0), 1), [1])


def tiled(b, *shape):
    return np.tile(floats(1, *shape), (b, *[1] * len(shape)))


HARMLESS = {
    "shape of a sample": lambda op, x, b: x + op.ConstantOfShape(op.Shape(op.Gather(x, 0))),
    "own rows": lambda op, x, b: op.GatherND(x, rows(op, x)),
    "equal rows": lambda op, x, b: x + op.Gather(op.Expand(floats(4), op.Shape(x)), 0),
    "whole slice": lambda op, x, b: op.Slice(x, [0, 1], [2**63 - 1, 3]),
    "cancels out": lambda op, x, b: op.Softmax(x - op.ReduceMax(x)),
    "addend": lambda op, x, b: op.Gemm(x, floats(4, 3), tiled(b, 3)),
    "einsum": lambda op, x, b: op.Einsum(x, tiled(b, 4, 3), equation="bi,bij->bj"),
    "product": lambda op, x, b: op.Unsqueeze(x, [1]) @ tiled(b, 4, 3),
    "indices": lambda op, x, b: op.GatherElements(x, np.tile([[3, 0]], (b, 1)), axis=1),
    "state": lambda op, x, b: op.Squeeze(
        op.RNN(
            *(op.Unsqueeze(x, [0]), floats(1, 2, 4), floats(1, 2, 2), None, np.ones(b, np.int32)),
            tiled(b, 2)[None],
            hidden_size=2,
        ),
        [0, 1],
    ),
    "named sizes": lambda op, x, b: op.Resize(x, None, None, [8, b], axes=[1, 0]),
}


@pytest.mark.parametrize("case", HARMLESS)
@pytest.mark.parametrize(("old", "new"), [(1, "N"), (2, "N"), (2, 6)])
def test_samples_stay_apart(case, old, new):
    g = built(lambda op, x: HARMLESS[case](op, x, old), [old, 4])
    before, x = g.to_model(), floats(6, 4)
    expected = np.concatenate([run(before, {"x": part})[0] for part in np.split(x, 6 // old)])
    actual = run(g.set_batch(new).check(), {"x": x})[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_a_free_batch_that_is_summed_over_can_be_fixed():
    g = built(lambda op, x: op.ReduceSum(x, axes=[0]), ["N", 4])
    assert g.set_batch(3).inputs[0].shape == (3, 4)
    g = built(lambda op, x: op.ReduceSum(unrunnable(op, x), axes=[0]), ["N", 4])
    with pytest.warns(ge.VerificationWarning, match="not checked"):
        assert g.set_batch(3).inputs[0].shape == (3, 4)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_an_export_is_freed_after_fix_dims(name):
    g = ge.load(zoo.path(name))
    if isinstance(symbol := g.inputs[0].shape[0], str):
        g.fix_dims({symbol: 1})
    original, feeds = g.to_model(), zoo.feeds(name, batch=1)
    assert g.set_batch("N").outputs[0].shape[0] == "N"
    (expected, *_), tripled = (
        run(original, feeds),
        {k: np.repeat(v, 3, 0) for k, v in feeds.items()},
    )
    np.testing.assert_allclose(
        run(g, tripled)[0], np.repeat(expected, 3, 0), atol=1e-4, strict=True
    )


@pytest.mark.parametrize("name", ["distilbert", "e5"])
@pytest.mark.parametrize("old", [1, 2])
def test_folded_row_numbers_are_refused_where_they_are_used(name, old):
    g = ge.load(zoo.path(name)).fix_dims(batch=old, length=8).apply(ge.passes.fold_constants)
    with refused(g, "at GatherND node"):
        g.set_batch("N")


@pytest.mark.parametrize(
    ("fn", "transposes"),
    [
        (lambda op, x: op.Concat(x, -x, floats(2, 3, 1), axis=2), 3),
        (lambda op, x: op.GatherElements(x, op.ArgMax(x, axis=2), axis=2), 3),
        (lambda op, x: op.Gather(x, op.ArgMax(floats(2, 4), axis=1, keepdims=0), axis=2), 2),
        (lambda op, x: op.QuantizeLinear(x, abs(floats(4)), axis=2), 2),
    ],
)
def test_wrap_transpose_takes_the_inputs_that_share_a_layout(fn, transposes):
    g = built(fn, [2, 3, 4])
    before = g.to_model()
    node = g.outputs[0].producer.wrap_transpose([2, 0, 1])
    assert node.attrs["axis"] == 2 and ops(g)["Transpose"] == transposes
    assert_same(node.set_attrs(axis=0).graph, before)


def test_wrap_transpose_takes_all_of_a_concat_whose_ranks_and_axis_are_open():
    g = graph(
        """(float[2,3] x) => (float[?,?] y) { y = my.Join<k = 0>(x, x) }
        <domain: "my", opset_import: ["": 17]> Join <k> (p, q) => (r) { r = Concat<axis: int = @k>(p, q) }""",
        imports='"my": 1',
    )
    g.outputs[0].producer.function.nodes[0].wrap_transpose([1, 0])
    x = floats(2, 3)
    np.testing.assert_array_equal(run(g, {"x": x})[0], np.concatenate([x, x], 1))
