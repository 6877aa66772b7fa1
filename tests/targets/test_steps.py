"""Nodes that have to be changed to cross a step, and nodes that cannot cross it."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit.targets.opset import step_across
from tests.support import assert_same, floats, graph, model, ops, refused, run, sampled

NEWEST = pytest.mark.needs(onnx="1.24")
F, I = np.float32, np.int64  # noqa: E741
IMAGE, VOLUME = "float[N,4,5,5] x", "float[N,3,4] x"


def text(inputs, rank, nodes, elem="float"):
    return f"({inputs}) => ({elem}[{','.join('?' * rank)}] y) {{ {nodes} }}".replace("[] y", " y")


def case(source, targets, inputs, rank, nodes, elem="float", marks=(), **weights):
    args = source, targets, text(inputs, rank, nodes, elem), weights
    return pytest.param(*args, id=f"{source} {nodes[:60]}", marks=marks)


SCALES = F([1, 1, 2, 1.5])
POOL = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
CONVERTED = [
    case(13, [10, 7], VOLUME, 3, "y = Concat<axis = -1>(x, x)"),
    case(13, [10], VOLUME, 2, "y = Flatten<axis = -1>(x)"),
    case(13, [10], VOLUME, 5, "y = Unsqueeze(x, a)", a=I([-1, 0])),
    case(13, [10], "float[N,1,3,1] x", 2, "y = Squeeze(x, a)", a=I([-1, 1])),
    case(13, [10], VOLUME, 3, "y = ArgMax<axis = -2>(x)", "int64"),
    case(13, [10], VOLUME, 3, "y = Compress<axis = -1>(x, c)", c=np.array([True, False, True])),
    case(13, [10], VOLUME, 3, "y = Gather<axis = -1>(x, i)", i=I([-1, 0])),
    case(13, [10, 9], VOLUME, 2, "y = Gather(x, i)", i=np.int32(-1)),
    case(13, [10, 9], VOLUME, 3, "y = Slice(x, s, e, a)", s=I([1]), e=I([-1]), a=I([-1])),
    case(13, [10, 9], VOLUME, 3, "y, i = TopK<axis = -2>(x, k)", k=I([2])),
    case(18, [17, 10], VOLUME, 2, "y = ReduceMean<keepdims = 0>(x, a)", a=I([-2])),
    case(18, [17, 10], VOLUME, 3, "y = ReduceMax<noop_with_empty_axes = 1>(x, a)", a=I([1])),
    case(18, [17, 10], VOLUME, 3, "y = ReduceMax(x, a)", a=I([])),
    case(13, [12], VOLUME, 3, "y = ReduceSum<noop_with_empty_axes = 1>(x, a)", a=I([])),
    case(18, [17, 10], VOLUME, 3, 'y = Pad(x, p, "", a)', p=I([1, 2]), a=I([-2])),
    case(10, [11, 19], VOLUME, 3, "y = Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(x)"),
    case(13, [10], VOLUME, 3, 'y = Clip(x, "", b)', b=F(0.5)),
    case(13, [10], f"{VOLUME}, float b", 3, "y = Clip(x, a, b)", a=F(-0.5)),
    case(13, [10], VOLUME, 3, "y = Clip(x, a, b)", a=F(0.5), b=F(-0.5)),
    case(9, [13, 18], IMAGE, 4, "y = MeanVarianceNormalization(x)"),
    case(
        11,
        [10],
        "float[1,N,4] b, float[1,1,N] s",
        2,
        "y = NonMaxSuppression(b, s, k)",
        "int64",
        k=I([2]),
    ),
    case(15, [14, 9], VOLUME, 1, "y = Shape<start = -2>(x)", "int64"),
    case(15, [13], VOLUME, 1, "y = Shape<start = 1, end = -1>(x)", "int64"),
    case(14, [13], VOLUME, 2, "y = Reshape<allowzero = 1>(x, s)", s=I([-1, 4])),
    case(14, [13], VOLUME, 3, "s = Shape(x) y = Reshape<allowzero = 1>(x, s)"),
    case(13, [10, 7], "float[N,3] x", 2, "y = Gemm<transB = 1>(x, w)", w=floats(2, 3)),
    case(13, [11, 8], VOLUME, 2, "s = Constant<value_ints = [-1, 2]>() y = Reshape(x, s)"),
    case(9, [8], VOLUME, 2, "s = Shape(x) y = Flatten<axis = 0>(s)", "int64"),
    case(9, [8], VOLUME, 1, "s = Shape(x) y = Greater(s, n)", "bool", n=I(3)),
    case(7, [10, 13], VOLUME, 3, "y, unused = Dropout<ratio = 0.2>(x)"),
    case(13, [11, 7], VOLUME, 3, "y, unused = Dropout<seed = 1>(x, r, t)", r=F(0.1), t=np.False_),
    case(9, [11, 18], VOLUME, 3, "y = Scatter<axis = 2>(x, i, u)", i=I([[[1]]]), u=F([[[7]]])),
    case(18, [9], VOLUME, 3, "y = ScatterElements<axis=2>(x, i, u)", i=I([[[-1]]]), u=F([[[7]]])),
    case(7, [9, 10, 11, 19], IMAGE, 4, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
    case(9, [7, 13], IMAGE, 4, 'y = Upsample<mode = "linear">(x, s)', s=SCALES),
    case(13, [11, 19], IMAGE, 4, 'y = Resize(x, "", s)', s=SCALES),
    case(11, [13], IMAGE, 4, "y = Resize(x, e, e, s)", e=F([]), s=I([1, 4, 7, 3])),
    case(18, [13, 11], IMAGE, 4, 'y = Resize<axes = [3, 2]>(x, "", s)', s=F([2, 0.6])),
    case(
        13,
        [10, 7],
        IMAGE,
        4,
        'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x,"",s)',
        s=SCALES,
    ),
    case(10, [16], IMAGE, 4, "y = RoiAlign(x, r, b)", r=F([[0, 1, 3, 4]]), b=I([0])),
    case(16, [20], f"{IMAGE}, float[N,2,2,2] g", 4, 'y = GridSample<mode = "bicubic">(x, g)'),
    case(20, [16], f"{IMAGE}, float[N,2,2,2] g", 4, 'y = GridSample<mode = "linear">(x, g)'),
    case(17, [20], "float[N,4,3,1] x", 4, "y = DFT(x)"),
    case(20, [17], "float[N,4,3,1] x", 4, "y = DFT(x)"),
    case(22, [21, 10], IMAGE, 4, f"y = MaxPool<{POOL}>(x)"),
    case(19, [22], IMAGE, 4, f"y = AveragePool<{POOL}>(x)"),
    case(13, [7], IMAGE, 4, "y, unused = MaxPool<kernel_shape = [2, 2], dilations = [1, 1]>(x)"),
    case(21, [13, 10], VOLUME, 3, "y = QuantizeLinear<output_dtype = 3>(x, s)", "int8", s=F(0.1)),
    case(
        18,
        [21],
        IMAGE,
        4,
        "y = GroupNormalization<num_groups = 2>(x, s, b)",
        s=floats(2),
        b=floats(2, seed=1),
    ),
    # onnxruntime's own definitions, from before ONNX had one.
    case(11, [17, 21], VOLUME, 3, "y = LayerNormalization<axis = 2>(x, s, s)", s=floats(4)),
    case(8, [10], VOLUME, 3, "y = ThresholdedRelu<alpha = 0.5>(x)"),
    case(8, [13], IMAGE, 4, "y = MeanVarianceNormalization<across_channels = 1>(x)"),
    case(8, [13], IMAGE, 4, "y = ImageScaler<scale = 2.0, bias = [1.0, 2.0, 3.0, 4.0]>(x)"),
]


def assert_equal_at_all_sizes(g, proto):
    assert_same(g, proto, *(sampled(proto, size) for size in (1, 2, 5)))


@pytest.mark.parametrize(("source", "targets", "text", "weights"), CONVERTED)
def test_a_node_computes_the_same(source, targets, text, weights):
    proto = model(text, source, 10, **weights)
    for target in targets:
        g = ge.load(proto).convert_opset(target)
        assert g.opset == target
        assert_equal_at_all_sizes(g, proto)
        assert g.undo().to_model() == proto


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("axis", ["", "<axis = 0>", "<axis = 1>", "<axis = -2>", "<axis = 2>"])
@pytest.mark.parametrize(("source", "target"), [(13, 12), (17, 9), (11, 13), (12, 17)])
def test_softmax_and_its_kin(op_type, axis, source, target):
    proto = model(text(VOLUME, 3, f"y = {op_type}{axis}(x)"), source)
    g = ge.load(proto).convert_opset(target)
    assert_equal_at_all_sizes(g, proto)
    if axis == "<axis = 2>":
        assert ops(g) == {op_type: 1}


@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor"])
def test_resize_as_tensorflow_does(rounding):
    mode = f'coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "{rounding}"'
    nodes = f"y = Resize<{mode}>(x, e, e, s)"
    proto = model(text("float[N] x, int64[1] s", 1, nodes), 11, e=F([]))
    g = ge.load(proto).convert_opset(13)
    assert g.node("n_y").attrs["coordinate_transformation_mode"] == "half_pixel"
    sizes = [(old, new) for old in range(1, 13) for new in range(1, 13)]
    assert_same(g, proto, *({"x": floats(old), "s": I([new])} for old, new in sizes))


def test_softmax_does_not_rest_on_a_declared_rank():
    nodes = "<float[N,3] a> { a = Reshape(x, s) y = Softmax<axis = 1>(a) }"
    proto = model(f"({VOLUME}, int64[K] s) => (float[?,?,?] y) {nodes}", 13)
    g = ge.load(proto).convert_opset(12)
    assert_same(g, proto, {"x": floats(2, 3, 4), "s": I([2, 3, 4])}, check=False)


@pytest.mark.parametrize(
    ("size", "target"), [("N", 17), ("N", 13), ("N", 12), ("N", 10), ("5", 17), ("5", 9)]
)
def test_split_into_unequal_parts(size, target):
    nodes = "a, b, c = Split<num_outputs = 3, axis = -1>(x)"
    proto = model(f"(float[{size}] x) => (float[?] a, float[?] b, float[?] c) {{ {nodes} }}", 18)
    g = ge.load(proto).convert_opset(target)
    assert_same(g, proto, *(sampled(proto, n) for n in (3, 5, 6, 7)))
    assert_same(g.convert_opset(18), proto, sampled(proto, 5))


@pytest.mark.parametrize("dtype", ["float16", "double"])
@pytest.mark.parametrize("node", ["Clip<min = -0.3>", "Pad<pads = [1, 2], value = 0.3>"])
def test_new_constants_have_the_type_of_the_input(dtype, node):
    proto = model(text(f"{dtype}[N] x", 1, f"y = {node}(x)", dtype), 10)
    feeds, g = sampled(proto, 9), ge.load(proto)
    for target in (13, 10):
        result = g.convert_opset(target).check().to_model()
        onnx.checker.check_model(result, full_check=True)
        actual, expected = (ReferenceEvaluator(m).run(None, feeds)[0] for m in (result, proto))
        np.testing.assert_array_equal(actual, expected.astype(feeds["x"].dtype), strict=True)


X = floats(2, 3, 4)
OLD = {
    "Add<broadcast = 1, axis = 1>": (floats(3), lambda w: X + w[:, None]),
    "Sub<broadcast = 1>": (floats(4), lambda w: X - w),
    "PRelu": (floats(3), lambda w: np.where(X < 0, X * w[:, None], X)),
}


@pytest.mark.parametrize("node", OLD)
def test_broadcasts_of_opset_6(node):
    weight, compute = OLD[node]
    g = graph(text(VOLUME, 3, f"y = {node}(x, w)"), 6, w=weight).convert_opset(13).check()
    np.testing.assert_allclose(run(g, {"x": X})[0], compute(weight))


def test_a_model_returns_from_opset_1():
    nodes = "a = Add(x, w) b = Selu(a) c = Cast<to = 1>(b) d = Dropout(c) y = Reshape(d, s)"
    proto = model(text(VOLUME, 2, nodes), 13, w=floats(4), s=I([-1, 6]))
    g = ge.load(proto).convert_opset(1)
    onnx.checker.check_model(g.to_model())
    assert_equal_at_all_sizes(g.convert_opset(13), proto)


UP_TO_29 = [
    case(29, [18], "int64 x", 1, "y = HammingWindow(x)"),
    case(29, [17], "int64 x", 1, "y = HammingWindow<alpha = 0.7, beta = 0.2, periodic = 0>(x)"),
    case(29, [17], "int64 x", 1, "y = HammingWindow<output_datatype = 11>(x)", "double"),
    case(17, [29], "int64 x", 1, "y = HammingWindow(x)"),
    case(29, [28, 9], VOLUME, 3, "y = Gemm<alpha = 2.0, beta = 3.0>(x, w, c)", w=X[0].T, c=X[0, :, 0]),
    case(29, [13], VOLUME, 3, "y = Gemm<transA = 1, transB = 1>(x, w)", w=floats(2, 3)),
    case(29, [13], "float[4] x", 1, "y = Gemm<transA = 1>(x, w)", w=floats(4, 2)),
    case(29, [13], IMAGE, 4, "y = MeanVarianceNormalization<epsilon = 0.5>(x)"),
    case(29, [13], IMAGE, 4, "y = MeanVarianceNormalization(x)"),
    case(29, [9], IMAGE, 4, "y = MeanVarianceNormalization<epsilon = 0.5, axes = [-1]>(x)"),
    case(29, [13], VOLUME, 3, "y = GatherND(x, i)", i=np.int32([[0]])),
]  # fmt: skip


@NEWEST
@pytest.mark.parametrize(("source", "targets", "text", "weights"), UP_TO_29)
def test_the_changes_of_opset_29(source, targets, text, weights):
    proto = model(text, source, 10, **weights)
    feeds = {"x": np.array(7)} if "Window" in text else sampled(proto, 2)

    def results(m):
        is_new = m.opset_import[0].version == 29
        return ReferenceEvaluator(m).run(None, feeds) if is_new else run(m, feeds)

    for target in targets:
        result = ge.load(proto).convert_opset(target).check().to_model()
        onnx.checker.check_model(result, full_check=True)
        np.testing.assert_allclose(results(result), results(proto), 1e-5, 1e-5)


@NEWEST
@pytest.mark.parametrize(("source", "target", "width"), [(24, 23, 2), (24, 23, 3), (23, 24, 1)])
def test_a_short_attention_mask(source, target, width):
    inputs = "float[1,1,2,2] q, float[1,1,K,2] k, float[2,W] m"
    g = graph(text(inputs, 4, "y = Attention(q, k, k, m)"), source, 10).convert_opset(target)
    q, k, mask = floats(1, 1, 2, 2), floats(1, 1, 3, 2), floats(2, width)
    rest = np.full((2, 3 - width), -np.inf if source == 24 else mask)
    scores = np.exp(q @ k.swapaxes(2, 3) / 2**0.5 + np.hstack([mask, rest]))
    (actual,) = run(g.check(), {"q": q, "k": k, "m": mask})
    np.testing.assert_allclose(actual, scores / scores.sum(-1, keepdims=True) @ k, 1e-5)


def blocked(source, target, inputs, nodes, cause, marks=(), **weights):
    args = source, target, f"({inputs}) => (y) {{ {nodes} }}", weights, cause
    return pytest.param(*args, id=f"{source} {nodes[:60]}", marks=marks)


SCATTER = "float[4] x, int64[2] i, float[2] u"
BRANCHES = """then_branch = t () => (float[2] u) { u = Neg(x) },
    else_branch = e () => (float[4] v) { v = Concat<axis = 0>(x, x) }"""
BLOCKED = [
    blocked(29, 18, SCATTER, 'y = ScatterElements<reduction="mean">(x, i, u)', "mean", NEWEST),
    blocked(29, 28, SCATTER, 'y = ScatterND<reduction="mean">(x, i, u)', "mean", NEWEST),
    blocked(28, 27, VOLUME, "y = Mod(x, x)", "fmod=0", NEWEST),
    blocked(27, 28, "int32[2] x", "y = ReduceLogSum(x)", "int32", NEWEST),
    blocked(18, 16, SCATTER, 'y = ScatterElements<reduction="max">(x, i, u)', "needs opset 18"),
    blocked(13, 12, "int8[2,3] x, float[3] s", "y = DequantizeLinear(x, s)", "each index"),
    blocked(13, 12, "float[2,3] x, float[3] s", "y = QuantizeLinear(x, s)", "each index"),
    blocked(21, 19, "int8[2,4] x, float[2,2] s", "y = DequantizeLinear<block_size=2>(x, s)", "block"),
    blocked(11, 10, "float[2] x, bool c", f"y = If(c) <{BRANCHES}>", r"float32\[2\] and"),
    blocked(11, 10, "float[N] x", "y = Gather(x, i)", "may be negative", i=I(-1)),
    blocked(11, 10, "float[2] i, int64 d, float[2] v", "y = OneHot(i, d, v)", "may be negative"),
    blocked(11, 10, "float[4] x, int64[K] s", "a = Reshape(x, s) y = Concat<axis=-1>(a)", "not proved"),
    blocked(14, 13, "int32[2] x", "y = Relu(x)", "int32"),
    blocked(14, 13, "seq(float[2]) x", "y = Identity(x)", "seq"),
    blocked(12, 13, "int32[2] x", "y = Erf(x)", "int32", NEWEST),
    blocked(19, 18, VOLUME, "y = Cast<to = 17>(x)", "float8"),
    blocked(13, 11, "float[2] x, int64[2] n", "y = Pow(x, n)", "int64"),
    blocked(15, 14, "float16[1,2] x, float[2] s", "y = BatchNormalization(x,s,s,s,s)", "one type"),
    blocked(13, 14, "float[1,2] x, float[2] s", "y,a,b,c,d = BatchNormalization(x,s,s,s,s)", "train"),
    blocked(14, 13, "float[2,0] x", "y = Reshape<allowzero = 1>(x, s)", "allowzero", s=I([0, 2])),
    blocked(18, 17, "float[2] x, int64[1] a", "y = ReduceMax(x, a)", "'axes' has to be a constant"),
    blocked(18, 9, "float[N] x", "y, z = Split<num_outputs = 2>(x)", "Slice.*constant"),
    blocked(12, 11, VOLUME, "a, y = Dropout(x)", "mask"),
    blocked(11, 12, VOLUME, "a, y = Dropout(x)", "mask"),
    blocked(13, 12, "float[1,2] x", "y = Squeeze(x, a)", "empty", a=I([])),
    blocked(19, 18, VOLUME, 'y = Pad<mode = "wrap">(x, p)', "wrap", p=I([0] * 6)),
    blocked(11, 10, "double[2] x", "y = Pad(x, p, v)", "no float32", p=I([1, 1]), v=np.float64(0.1)),
    blocked(11, 10, IMAGE, "y = Resize(x, e, s)", "half_pixel", e=F([]), s=SCALES),
    blocked(10, 11, f"{IMAGE}, float[4] s", "y = Resize(x, s)", "computed"),
    blocked(20, 19, "float[1,1,2,2,2] x, float[1,2,2,2,3] g", "y = GridSample(x, g)", "rank 5"),
    blocked(21, 18, f"{IMAGE}, float[4] s", "y = GroupNormalization<num_groups=2>(x,s,s)", "withdr"),
    blocked(9, 8, "int64[2] a, int64[2] b", "y = Less(a, b)", "64-bit"),
    blocked(8, 7, "float[2] a, float[1] b", "y = Max(a, b)", "one shape"),
    blocked(8, 13, IMAGE, "y = Crop<border = [1, 1, 1, 1]>(x)", "experimental"),
    blocked(13, 11, VOLUME, "y = Softmax<axis = -7>(x)", "do not fit"),
    blocked(18, 13, VOLUME, 'y = Pad(x, p, "", p)', "do not fit", p=I([1, 1])),
    blocked(11, 9, VOLUME, "y, i = TopK(x, k)", "do not fit", k=I([])),
    blocked(22, 19, VOLUME, "y = MaxPool<kernel_shape=[2], strides=[0], ceil_mode=1>(x)", "not fit"),
    blocked(13, 14, VOLUME, "y = Relu<slope = 1>(x)", "invalid already"),
]  # fmt: skip


@pytest.mark.parametrize(("source", "target", "text", "weights", "cause"), BLOCKED)
def test_a_node_that_cannot_cross_is_refused(source, target, text, weights, cause):
    g = graph(text, source, 10, **weights)
    with refused(g, f"cannot move: .*{cause}"):
        step_across(g, target)


def test_operators_of_onnxruntime_stay_where_it_has_them():
    nodes = "a = LayerNormalization(x, s) y = SimplifiedLayerNormalization(a, s)"
    proto = model(text(VOLUME, 3, nodes), 11, s=floats(4))
    for target in (13, 17):
        assert_same(ge.load(proto).convert_opset(target), proto, check=False)


@pytest.mark.parametrize("dtype", ["float16", "float"])
def test_behind_an_unknown_operator_a_type_follows_from_later_nodes(dtype):
    nodes = "a = my.Op(x) b = Clip<max = 6.0>(a) c = Relu(b) d = Add(c, x) y = Shape(d)"
    g = graph(text(f"{dtype}[N] x", 1, nodes, "int64"), 10, imports='"my": 1').convert_opset(13)
    bound = g.node("n_b").inputs[2].value
    assert (bound, bound.dtype) == (6, g.tensor("x").dtype)


def test_a_type_that_nothing_tells_is_not_guessed():
    nodes = "a = my.Op(x) b = Clip<max = 6.0>(a) y = Shape(b)"
    g = graph(text("float[N] x", 1, nodes, "int64"), 10, imports='"my": 1')
    with refused(g, "element type.*set_type"):
        g.convert_opset(13)
    assert ops(g.copy().convert_opset(15))["CastLike"] == 1
    g.tensor("a").set_type(dtype=np.float16)
    assert g.convert_opset(13).node("n_b").inputs[2].dtype == np.float16


def test_a_node_that_outlived_its_operator_is_mended():
    source = text(IMAGE, 4, "y = Upsample(x, s)")
    assert_same(graph(source, 11, s=SCALES).convert_opset(13), model(source, 9, s=SCALES))
