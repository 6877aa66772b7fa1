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


def assert_per_sample(g, before, feeds, size=1):
    """For models whose inputs and outputs all have the batch first."""
    count = len(next(iter(feeds.values())))
    parts = [{k: v[at : at + size] for k, v in feeds.items()} for at in range(0, count, size)]
    alone = zip(*(run(before, part) for part in parts), strict=True)
    for actual, expected in zip(run(g.check(), feeds), alone, strict=True):
        np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-4, strict=True)


@pytest.mark.parametrize("name", ["distilbert", "e5", "smollm", "dinov2"])
@pytest.mark.parametrize(
    ("fixed", "new"),
    [({"batch": 1, "length": 16}, "N"), ({"batch": 2, "length": 16}, 4), ({"batch": 1}, "N")],
)
def test_a_simplified_export_is_freed(name, fixed, new):
    g = ge.load(zoo.path(name))
    symbols = {size for tensor in g.inputs for size in tensor.shape}
    sizes = fixed | ({"past": 5, "total": 21} if "length" in fixed else {})
    before = g.fix_dims({k: v for k, v in sizes.items() if k in symbols}).simplify().to_model()
    assert g.set_batch(new).outputs[0].shape[0] == new
    assert new == "N" or not g.find("Shape")
    assert_per_sample(g, before, zoo.feeds(name, batch=4, length=16), fixed["batch"])


def best(op, x):
    return op.ArgMax(x, axis=1, keepdims=0)


def pairs(b, *columns):
    return np.array([[[row, column] for column in columns] for row in range(b)])


LOOKUPS = {
    "pairs": lambda op, x, b: op.GatherND(x, pairs(b, 3, 0, -1)),
    "pairs from the end": lambda op, x, b: op.GatherND(x, pairs(b, 2) - [b, 0]),
    "flat": lambda op, x, b: op.Gather(op.Reshape(x, [-1]), pairs(b, 3, 1) @ [4, 1]),
    "flat rows": lambda op, x, b: op.Gather(op.Reshape(x, [-1, 2]), np.arange(b) * 2 + 1),
}
COMPUTED_LOOKUPS = {
    "best of flat": lambda op, x, b: op.Gather(op.Reshape(x, [-1]), best(op, -x) + np.int64([0])),
    "best of pairs": lambda op, x, b: op.GatherND(
        x, op.Concat([[0]], op.Unsqueeze(best(op, -x), [1]), axis=1)
    ),
}


@pytest.mark.parametrize(
    ("case", "old"), [*((c, 1) for c in LOOKUPS | COMPUTED_LOOKUPS), *((c, 2) for c in LOOKUPS)]
)
@pytest.mark.parametrize("new", ["N", 6])
def test_each_sample_looks_up_its_own_rows(case, old, new):
    g = built(lambda op, x: -(LOOKUPS | COMPUTED_LOOKUPS)[case](op, x, old), [old, 4])
    before = g.to_model()
    assert_per_sample(g.set_batch(new), before, {"x": floats(6, 4)}, old)


@pytest.mark.parametrize(
    "fn",
    [
        lambda op, x: op.GatherND(x, pairs(2, 1)[::-1], name="here"),
        lambda op, x: op.GatherND(x, [[0, 1], [1, 2]], name="here"),
        lambda op, x: op.Gather(op.Reshape(x, [-1]), [5, 1], name="here"),
    ],
)
def test_a_lookup_that_treats_samples_differently_is_refused(fn):
    with refused(g := built(fn, [2, 4]), "'here'"):
        g.set_batch("N")


def test_a_lookup_in_a_free_batch_means_what_it_says():
    g = built(lambda op, x: op.GatherND(x, pairs(1, 3)), ["N", 4])
    before = g.to_model()
    assert_same(g.set_batch(3), before, {"x": floats(3, 4)})


# It runs only on such an `s` as no sampled input is.
PICKY = """(float[1,4] x, int64[2] s) => (float[1,4] y) {
    k = Constant<value = float[2,2] {1, 2, 3, 4}>() f = Constant<value = int64[2] {1, 4}>()
    e = Constant<value = int64[2] {500, 900}>() d = Sub(s, e) r = Reshape(k, d) w = Reshape(r, f)
    a = Mul(x, w) y = %s }"""
PICKY_FEEDS = {"x": floats(1, 4), "s": np.array([502, 902])}


@pytest.mark.parametrize(
    "feeds",
    [PICKY_FEEDS, PICKY_FEEDS | {"x": floats(5, 4)}, {"s": [502, 902]}, [PICKY_FEEDS] * 2],
)
def test_feeds_serve_where_samples_do_not_run(feeds):
    with pytest.warns(ge.VerificationWarning, match="not checked"):
        graph(PICKY % "Neg(a)").set_batch("N")
    assert graph(PICKY % "Neg(a)").set_batch("N", feeds).outputs[0].shape[0] == "N"
    with refused(g := graph(PICKY % "EyeLike(a)"), "'n_y'"):
        g.set_batch("N", feeds=feeds)


@pytest.mark.parametrize(
    ("feeds", "match"),
    [
        ({"z": 1}, "'z'"),
        ({"x": floats(1, 5)}, "x"),
        ({"x": [[1], [1, 2]]}, "'x'"),
        (3, "dict"),
        ([1], "dict"),
    ],
)
@pytest.mark.parametrize("old", [1, "B"])
def test_bad_feeds_are_refused(feeds, match, old):
    with refused(g := built(lambda op, x: -x, [old, 4]), match, ge.RunError):
        g.set_batch(3, feeds)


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
