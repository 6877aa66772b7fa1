import itertools

import numpy as np
import pytest

import graphedit as ge
from tests import real_models
from tests.support import assert_same, floats, graph, model, ops, refused, run


def matmul(shape, weight, left, known, opset, dtype="float"):
    expected = (weight @ floats(*shape) if left else floats(*shape) @ weight).shape
    free = [["?"] * len(s) for s in (shape, expected)]
    x, y = (f"{dtype}[{','.join(dims)}]" if dims else dtype for dims in free)
    proto = model(
        f"({x} x) => ({y} y) {{ y = MatMul({'w, x' if left else 'x, w'}) }}", opset, w=weight
    )
    if not known:
        proto.graph.input[0].type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize("opset", [9, 11, 18])
@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5, 6])
def test_matmul_at_every_rank(rank, vector, left, known, opset):
    def shape(size):
        dims = [size + axis for axis in range(rank)]
        dims[-2 if left and rank > 1 else -1] = 7
        return dims

    weight = floats(7) if vector else floats(6, 7) if left else floats(7, 6)
    proto = matmul(shape(2), weight, left, known, opset)
    g = ge.load(proto)
    conv = g.node("n_y").to_conv()
    assert (conv.op_type, conv.name, ops(g)["MatMul"]) == ("Conv", "n_y", 0)
    assert_same(g, proto, {"x": floats(*shape(1))}, {"x": floats(*shape(3))}, check=known)


@pytest.mark.parametrize("rank", [1, 2, 3, 5])
def test_weights_with_leading_ones(rank):
    shape = [2] * (rank - 1) + [7]
    proto = matmul(shape, floats(1, 1, 7, 6), False, True, 17)
    assert_same(ge.load(proto).node("n_y").to_conv().graph, proto, {"x": floats(*shape)})


def test_float16():
    proto = matmul([2, 3, 7], floats(7, 6, dtype=np.float16), False, True, 17, "float16")
    feeds = {"x": floats(2, 3, 7, dtype=np.float16)}
    assert_same(ge.load(proto).node("n_y").to_conv().graph, proto, feeds, tolerance=1e-2)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("c", [None, (), (1,), (5,), (1, 5), (3, 1), (3, 5), "fed"])
def test_gemm(left, c):
    for flip_a, flip_b, beta in itertools.product([0, 1], [0, 1], [0.0, 1.0, -2.0]):
        a, b = (3, 4)[:: -1 if flip_a else 1], (4, 5)[:: -1 if flip_b else 1]
        weights = {"a": floats(*a)} if left else {"b": floats(*b)}
        weights |= {"c": floats(*c, seed=1)} if isinstance(c, tuple) else {}
        inputs = f"float{list(b)} b" if left else f"float{list(a)} a"
        proto = model(
            f"({inputs}{', float[5] c' * (c == 'fed')}) => (float[3,5] y) {{ y = Gemm<transA={flip_a}, "
            f"transB={flip_b}, alpha=0.5, beta={beta}>(a, b{', c' * (c is not None)}) }}",
            **weights,
        )
        assert_same(ge.load(proto).node("n_y").to_conv().graph, proto)


def test_the_batch_stays_on_axis_0():
    g = graph("(float[B,H,W,7] x) => (float[B,H,W,6] y) { y = MatMul(x, w) }", w=floats(7, 6))
    assert g.node("n_y").to_conv().inputs[0].shape == ("B", 7, "H", "W")


def test_the_outputs_keep_their_declaration():
    g = ge.example()
    g.find("MatMul", where=lambda n: n.inputs[1].is_constant).to_conv()
    assert g.to_model().graph.output == ge.example().to_model().graph.output


def test_a_shared_weight_is_left_alone_and_then_shared_again():
    text = "(float[N,4] x) => (float[N,4] y) { a = MatMul(x, w) y = MatMul(a, w) }"
    g = graph(text, w=floats(4, 4))
    g.node("n_a").to_conv()
    assert np.array_equal(g.node("n_y").inputs[1].value, floats(4, 4))
    assert g.node("n_y").to_conv().inputs[1] is g.node("n_a").inputs[1]
    assert_same(g, model(text, w=floats(4, 4)))


def test_without_adapting_no_layout_node_is_added():
    g = graph("(float[N,4] x) => (float[N,6] y) { y = MatMul(x, w) }", w=floats(4, 6))
    g.tensor("x").set_type(shape=["N", 4, 2, 2])
    g.node("n_y").to_conv(adapt=False)
    assert ops(g.check()) == {"Conv": 1} and g.outputs[0].shape == ("N", 6, 2, 2)


@pytest.mark.parametrize("flatten", ["Flatten(x)", "Reshape(x, s)"])
@pytest.mark.parametrize("product", ["MatMul(f, w)", "Gemm<alpha=2.0>(f, w, b)"])
def test_a_flatten_is_absorbed(flatten, product):
    text = f"(float[N,2,3,4] x) => (float[N,5] y) {{ f = {flatten} y = {product} }}"
    proto = model(text, w=floats(24, 5), b=floats(5), s=np.array([-1, 24]))
    g = ge.load(proto)
    assert g.node("n_y").to_conv().inputs[1].shape == (5, 2, 3, 4)
    assert ops(g) == {"Conv": 1, "Squeeze": 1}
    assert_same(g, proto)


@pytest.mark.parametrize(
    ("kind", "weights", "reason"),
    [
        ("float", {}, "neither 'x' nor 'x' is a constant"),
        ("float", {"w": floats(2, 2, 2)}, "batch of matrices"),
        ("int64", {"w": np.ones((2, 2), np.int64)}, "cannot compute in int64"),
    ],
)
def test_what_no_conv_computes_is_refused(kind, weights, reason):
    other = "w" if weights else "x"
    g = graph(f"({kind}[2,2,2] x) => ({kind}[2,2,2] y) {{ y = MatMul(x, {other}) }}", **weights)
    with refused(g, reason):
        g.node("n_y").to_conv()


@pytest.mark.parametrize(("name", "count"), [("minilm", 36), ("ocr_rec", 9)])
def test_real_models(real, tmp_path, name, count):
    source, target = real(name), tmp_path / "conv.onnx"
    g = ge.load(source)
    weighted = g.find("MatMul", where=lambda n: n.inputs[1].is_constant)
    assert [len(node.inputs[0].shape) for node in weighted] == [3] * count
    with g.transaction(verify=True):
        weighted.to_conv()
    assert g.outputs[0].shape == ge.load(source).outputs[0].shape
    assert g.save(target) and target.stat().st_size < 1.02 * source.stat().st_size
    assert_same(ge.load(target), source, real_models.feeds(name, 1), real_models.feeds(name, 3))
    assert g.undo().save(target) and target.read_bytes() == source.read_bytes()


def wide_gemm(a, settings, c, left):
    """From opset 29, a Gemm's A has any rank. Gives the model, its feeds and NumPy's result."""
    flips = "transA = 1" in settings and len(a) > 1
    first = floats(*a[:-2], a[-1], a[-2]) if flips else floats(*a)
    second, addend = floats(a[-1], 5), floats(*c)
    expected = 2 * (first.swapaxes(-1, -2) if flips else first) @ second + 3 * addend
    (name, fed), weights = (("b", second), {"a": first}) if left else (("a", first), {"b": second})
    x, y = (",".join(map(str, value.shape)) for value in (fed, expected))
    text = f"""(float[{x}] {name}) => (float[{y}] y) {{
        y = Gemm<alpha = 2.0, beta = 3.0{settings}>(a, b, c) }}"""
    return model(text, 29, 13, c=addend, **weights), {name: fed}, expected


@pytest.mark.needs(onnx="1.24")
@pytest.mark.parametrize("settings", ["", ", transA = 1"])
@pytest.mark.parametrize(
    ("a", "c", "left"),
    [
        ((4,), (5,), False),
        ((3, 4, 4), (5,), False),
        ((2, 3, 4), (3, 1), False),
        ((2, 2, 3, 4), (2, 1, 1, 1), False),
        ((2, 1, 2, 3, 4), (), False),
        ((4,), (5,), True),
        ((1, 3, 4), (3, 1), True),
    ],
)
def test_gemm_of_any_rank(a, c, left, settings):
    proto, feeds, expected = wide_gemm(a, settings, c, left)
    converted = ge.load(proto).node("n_y").to_conv().graph.check().to_model()
    converted.opset_import[0].version, converted.ir_version = 21, 10  # For onnxruntime to load it.
    np.testing.assert_allclose(run(converted, feeds)[0], expected, atol=1e-4, strict=True)


@pytest.mark.needs(onnx="1.24")
def test_gemm_of_unknown_rank():
    proto, feeds, expected = wide_gemm((2, 3, 4), "", (5,), False)
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    g = ge.load(proto)
    with refused(g.node("n_y").set_attrs(transA=1).graph, "rank of 'a'"):
        g.node("n_y").to_conv()
    converted = g.undo().node("n_y").to_conv().graph.to_model()
    converted.opset_import[0].version, converted.ir_version = 21, 10
    np.testing.assert_allclose(run(converted, feeds)[0], expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(("alpha", "weight"), [(1000.0, 100), (1e-6, 0.01)])
def test_weights_that_alpha_takes_out_of_range_are_refused(alpha, weight):
    text = f"(float16[2,2] x) => (float16[2,2] y) {{ y = Gemm<alpha = {alpha:f}>(x, w) }}"
    g = graph(text, w=np.full((2, 2), weight, np.float16))
    with refused(g, "times alpha do not fit float16"):
        g.node("n_y").to_conv()
