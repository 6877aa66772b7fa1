from pathlib import Path

import numpy as np
import onnx
import pytest

import graphedit as ge
from tests import real_models
from tests.support import CHAIN, LOOP, NESTED, assert_same, data, floats, graph, ops, refused, run


def test_minilm_gets_every_shape(real):
    g = ge.load(real("minilm")).infer_shapes().copy()
    made = [tensor for tensor in g.tensors if tensor.producer]
    assert len(made) == 637 and not [t for t in made if t.shape is None or None in t.shape]
    assert len(g.to_model().graph.value_info) == 636
    hidden = g.tensor("/encoder/layer.3/output/LayerNorm/Add_1_output_0")
    assert hidden.shape == g.outputs[0].shape == ("batch_size", "sequence_length", 384)
    assert not g.clear_shapes().to_model().graph.value_info


@pytest.mark.parametrize("name", ["ocr_rec", "ocr_cls", "silero", "piper"])
def test_stored_shapes_agree_with_a_run(real, name):
    g = ge.load(real(name)).infer_shapes().check()
    for key, array in g.run(
        real_models.feeds(name, 2), [t for t in g.tensors if t.producer]
    ).items():
        for dim, size in zip(g.tensor(key).shape or (), array.shape, strict=False):
            assert dim == size or not isinstance(dim, int), key


def test_an_unknown_operator_does_not_stop_inference():
    text = "(float[N,4] x) => (float[?,?] y, float[?,?] z) { u = my.Op(x) y = Relu(u) g = com.microsoft.Gelu(x) z = Concat<axis = 0>(g, x) }"
    g = graph(text, imports='"my": 1, "com.microsoft": 1').infer_shapes()
    assert [g.tensor(name).shape for name in "ugz"] == [None, ("N", 4), ("2*N", 4)]
    assert g.fix_dims(N=3).tensor("z").shape == (6, 4)


@pytest.mark.parametrize("text", [LOOP, NESTED])
def test_fix_dims_reaches_every_declaration(text):
    g = graph(text).infer_shapes()
    before = data(g)
    assert "dim_param" not in str(g.fix_dims(N=3).check().to_model()) and g.dynamic_tensors == []
    assert data(g.undo()) == before


def test_fix_dims_reaches_what_only_a_declaration_knows():
    g = graph(
        "(float[N,4] x) => (float[N,9] y) <float[N,9] m> { m = my.Op(x) y = Neg(m) }",
        imports='"my": 1',
    )
    assert g.fix_dims({"N": 2}).copy().tensor("m").shape == (2, 9)


def test_fix_shape_works_out_the_outputs(real):
    g = ge.load(real("ocr_rec"))
    g.inputs[0].fix_shape([1, 3, 48, 320])
    assert g.copy().outputs[0].shape == (1, 40, 6625)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.fix_dims(batch=1), "no symbol 'batch'. It has 'N'"),
        (lambda g: g.fix_dims(N=-4), "not a size"),
        (lambda g: g.tensor("x").fix_shape([1, 4, 1]), r"float32\[N,4\]"),
        (lambda g: g.tensor("x").fix_shape([1, 5]), r"float32\[N,4\]"),
        (lambda g: g.tensor("a").fix_shape([1, 4]), "The inputs are 'x'"),
    ],
)
def test_wrong_sizes_are_refused(edit, message):
    g = graph(CHAIN)
    with refused(g, message):
        edit(g)


def length_first(op, x, b):
    rows = op.Softmax(op.Reshape(op.Transpose(x, perm=[1, 0, 2]), [3 * b, 4]))
    return op.Transpose(op.Reshape(rows, [3, b, 4]), perm=[1, 0, 2])


def heads(op, x, b):
    apart = op.Transpose(op.Reshape(x, [b, 3, 2, 2]), perm=[0, 2, 1, 3])
    return op.Reshape(op.Reshape(apart, [b * 2, 3, 2]), [b, 2, 6])


BAKED = {
    "flatten": ([16, 1, 1], lambda op, x, b: op.Reshape(x, [b, 16])),
    "rest": ([4, 2], lambda op, x, b: op.Reshape(x, [b, -1])),
    "folded": (
        [3, 4],
        lambda op, x, b: op.Reshape(op.Reshape(x, [b * 3, 4]) @ floats(4, 5), [b, 3, 5]),
    ),
    "inner": ([3, 4], length_first),
    "merged": (
        [4, 5, 2],
        lambda op, x, b: op.Transpose(
            op.Reshape(
                op.Reshape(op.Transpose(x, perm=[2, 0, 1, 3]), [5 * b, 8]) @ floats(8, 8), [5, b, 8]
            ),
            perm=[1, 0, 2],
        ),
    ),
    "heads": ([3, 4], heads),
    "token": ([3, 4], lambda op, x, b: op.Concat(op.Expand(floats(1, 1, 4), [b, 1, 4]), x, axis=1)),
    "expand": (
        [1, 4],
        lambda op, x, b: op.Expand(x, [b, 3, 4]) + np.tile(floats(1, 3, 4), (b, 1, 1)),
    ),
    "resize": ([1, 2, 2], lambda op, x, b: op.Resize(x, None, None, [b, 1, 4, 4])),
    "symbolic": (["S", 4], lambda op, x, b: op.Reshape(x, [b, -1, 2])),
}


@pytest.mark.parametrize("case", BAKED)
@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("new", [32, "N"])
def test_set_batch(case, old, new):
    shape, fn = BAKED[case]
    g = ge.new()
    g.add_output(fn(g.op, g.add_input("x", np.float32, [old, *shape]), old), "y")
    before = g.add_output(g.op.Neg(floats(1, 7)), "fixed").infer_shapes().to_model()
    y, fixed = g.set_batch(new).check().copy().outputs
    assert (y.shape[0], fixed.shape) == (new, (1, 7))
    assert new == "N" or "Shape" not in ops(g)
    x = floats(32, *[5 if size == "S" else size for size in shape])
    expected = np.concatenate([run(before, {"x": part})[0] for part in np.split(x, 32 // old)])
    np.testing.assert_allclose(run(g, {"x": x})[0], expected, atol=1e-5)
    assert g.undo().to_model() == before


@pytest.mark.parametrize(
    "fn",
    [
        lambda op, x: op.Squeeze(x, [0], name="here"),
        lambda op, x: op.Softmax(x, axis=0, name="here"),
        lambda op, x: op.Concat(x, floats(1, 4), axis=0, name="here"),
        lambda op, x: op.Reshape(op.ReduceMax(x, [1]), np.array([], np.int64), name="here"),
    ],
)
def test_set_batch_names_the_node_that_stops_it(fn):
    g = ge.new()
    g.add_output(-fn(g.op, g.add_input("x", np.float32, [1, 4])))
    with refused(g, "'here'"):
        g.set_batch("N")


def test_a_free_batch_is_mended_if_baked_in_and_else_only_fixed():
    baked = graph("(float[N,4] x) => (float[1,4] y) { y = Reshape(x, s) }", s=np.array([1, -1]))
    assert baked.set_batch(3).outputs[0].shape == (3, 4)
    mixing = graph("(float[N,4] x) => (float[N,4] y) { y = Softmax<axis = 0>(x) }")
    assert mixing.set_batch(3).outputs[0].shape == (3, 4)


def test_light_resnet_runs_at_batch_3():
    g = ge.load(
        Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
    ).set_batch("N")
    assert run(g, {g.inputs[0].name: floats(3, 3, 224, 224)})[0].shape == (3, 1000)


@pytest.mark.parametrize("name", ["ocr_cls", "minilm"])
def test_a_free_batch_can_be_fixed_and_freed_again(real, name):
    g = ge.load(real(name)).set_batch(1)
    assert g.outputs[0].shape[0] == 1 and g.set_batch("B").outputs[0].shape[0] == "B"
    assert_same(g, real(name), real_models.feeds(name, 3))


@pytest.mark.parametrize(
    "edit",
    [
        lambda g: g.convert_opset(14),
        lambda g: g.find("MatMul").to_conv(),
        lambda g: g.clear_shapes(),
    ],
)
def test_an_output_keeps_its_rank_where_inference_loses_it(edit):
    text = """(float[2,3,4] x) => (float[?,?,?] y, float[?,?,?] z) <int64 n = {2}, float[2,3,4] a> {
        a, z = Loop(n, "", x, x) <body = turn (int64 i, bool c, float[] p, float[] q) => (bool d, float[] r, float[] s) {
            d = Identity(c) r = MatMul(p, w) s = Softmax<axis = 2>(q) }>
        sizes = Shape(a) y = Reshape(a, sizes) }"""
    g = graph(text, 11, w=floats(4, 4))
    before = g.to_model()
    edit(g)
    assert g.to_model() != before and [len(t.shape) for t in g.outputs] == [3, 3]
    assert_same(g, before)


@pytest.mark.parametrize(
    "edit", [lambda g: g.convert_opset(14), lambda g: g.find("MatMul").to_conv()]
)
def test_a_scans_outputs_keep_their_ranks(edit):
    text = """(float[N,3,4] x) => (float[?,?,?] y) {
        n = Constant<value = int64 {1}>()
        a = Loop(n, "", x) <body = turn (int64 i, bool c, float[] p) => (bool d, float[] q) { d = Identity(c) q = Neg(p) }>
        y = Scan(x) <num_scan_inputs = 1, body = row (float[3,4] r) => (float[?,?] s) {
            m = MatMul(a, w) t = Softmax<axis = 2>(m) u = ReduceSum<axes = [0], keepdims = 0>(t) s = Add(r, u) }> }"""
    g = graph(text, 11, w=floats(4, 4))
    before = g.to_model()
    edit(g)
    assert_same(g, before)
