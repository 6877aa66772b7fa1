import numpy as np
import pytest

import graphedit as ge
from graphedit.passes import remove_no_ops
from tests.passes.cleanup_cases import case, is_left_alone, left_by
from tests.support import assert_same, floats, model

IDLE = [
    "y = Identity(a)",
    "y, unused = Dropout(a, #0.5, #false)",
    "y = Cast<to=1>(a)",
    "y = CastLike(a, x)",
    "y = Reshape(a, #[-1,4,6])",
    "s = Shape(x) y = Reshape(a, s)",
    "y = Expand(a, #[1,6])",
    "y = Transpose<perm=[0,1,2]>(a)",
    "y = Tile(a, #[1,1,1])",
    "y = Slice(a, #[0,-4], #[END,9], #[0,1])",
    "n = Shape<end=1>(x) y = Slice(a, #[0], n)",
    "y = Pad(a, #[0,0,0,0,0,0])",
    "y = Concat<axis=1>(a)",
    "e = Slice(x, #[2], #[2], #[1]) y = Concat<axis=-2>(e, a, e)",
    "y = Split<num_outputs=1>(a)",
    "y = Mul(#1.0, a)",
    "y = Div(a, #[1.0])",
    "y = Add(a, #[0.0,0.0,0.0,0.0,0.0,0.0])",
    "s = Shape(x) o = ConstantOfShape(s) y = Sub(a, o)",
    "y = Pow(a, #1)",
    "y = Max(a, #-inf)",
    "y = Min(a, a)",
    "y = Mean(a)",
    "y = Where(#true, a, x)",
    "s = Shape(x) e = Expand(#true, s) c = Not(e) y = Where(c, #2.0, a)",
    "l = Less(x, #0.0) y = Where(l, a, a)",
    pytest.param(
        "y = ReduceSum<noop_with_empty_axes=1>(a)", marks=pytest.mark.needs(onnxruntime="1.32")
    ),
    "y = MaxPool<kernel_shape=[1]>(a)",
    "y = Clip(a)",
    'y = Resize(a, "", #[1.0,1.0,1.0])',
    's = Shape(x) y = Resize<mode="linear">(a, "", "", s)',
    "y = Gather<axis=1>(a, #[0,1,2,3])",
    "s = Shape(x) n = Gather(s, #0) r = Range(#0, n, #1) y = Gather(a, r)",
    "s = Shape(x) n = Gather(s, #0) r = Range(#0, n, #1) i = Unsqueeze(r, #[1]) y = ScatterND(x, i, a)",
    "y = LeakyRelu<alpha=1.0>(a)",
]
BUSY = [
    "y = Dropout(x, #0.5, #true)",
    "y, z = Dropout(x)",
    "y = Cast<to=10>(x)",
    "y = Reshape(x, #[-1,6,4])",
    "y = Expand(x, #[1,1,1,1])",
    "y = Expand(x, #[3,1,1])",
    "s = Slice(x, #[0], #[4], #[2]) y = Transpose<perm=[0,2,1]>(s)",
    "y = Slice(x, #[0], #[1000], #[0])",
    "y = Slice(x, #[-1], #[-END], #[1], #[-1])",
    "y = Pad(x, #[0,-1,0,0,1,0])",
    "y = Sub(#0.0, x)",
    "y = Div(#1.0, x)",
    "y = Mul(x, #[1.0,1.0,1.0,1.0,1.0,2.0])",
    "m = ReduceMax(x, #[2]) y = Add(m, #[0.0,0.0])",
    "y = Sum(x, x)",
    "y = Where(#true, #1.0, x)",
    "y = ReduceSum(x, #[0])",
    "y = MaxPool<kernel_shape=[1], strides=[2]>(x)",
    "y = Clip(x, #-3.4e38, #3.4e38)",
    'y = Resize<mode="linear">(x, "", #[1.0,1.0,1.1])',
    "y = Gather<axis=1>(x, #[0,1,3,2])",
]


@pytest.mark.parametrize("body", IDLE)
def test_a_no_op_goes_and_its_producer_makes_the_output(body):
    assert left_by(remove_no_ops, case(f"a = Tanh(x) {body}")) == "Tanh"


@pytest.mark.parametrize("body", BUSY)
def test_what_nearly_is_one_stays(body):
    assert is_left_alone(remove_no_ops, case(body))


@pytest.mark.parametrize(
    "body",
    [
        "y = Pad<pads=[0,0,0,0,0,0]>(a)",
        "y = Slice<starts=[0], ends=[4], axes=[1]>(a)",
        "y = Dropout<ratio=0.3>(a)",
        "y = Clip(a)",
        "y = Upsample<scales=[1.0,1.0,1.0]>(a)",
    ],
)
def test_settings_that_are_attributes_in_an_old_opset(body):
    assert left_by(remove_no_ops, case(f"a = Tanh(x) {body}", opset=7)) == "Tanh"


def test_neutral_flags_go():
    body = "a = Less(x, #0.0) b = And(#true, a) c = Or(b, #false) y = Xor(c, #false)"
    assert left_by(remove_no_ops, case(body)) == "Less"


@pytest.mark.parametrize(
    ("body", "left"),
    [("y = Mul(x, #1.0)", "Identity"), ("y = Tanh(x) z = Add(y, #0.0)", "Tanh Identity")],
)
def test_an_identity_keeps_two_names_apart(body, left):
    assert left_by(remove_no_ops, case(body)) == left


def test_a_default_that_can_be_fed_is_not_neutral():
    text = "(float[N] x, float w) => (float[N] y) { y = Mul(x, w) }"
    assert is_left_alone(remove_no_ops, model(text, w=np.array(1, np.float32)))


def test_a_declared_shape_proves_nothing():
    text = """(float[N,4] x, int64[2] s) => (float[N,4] y) <float[N,4] a> {
        a = Reshape(x, s) y = Tanh(a) }"""
    assert is_left_alone(remove_no_ops, model(text))


def test_a_cache_that_may_be_empty_stays_in_its_concat():
    proto = case("y = Concat<axis=0>(past, x)", "float[N,4] x, float[P,4] past")
    assert is_left_alone(remove_no_ops, proto)


def test_a_quantized_unit_stays_whole():
    body = "q = QuantizeLinear(x, #0.1) d = DequantizeLinear(q, #0.1) r = Reshape(d, #[0,4,6]) y = QuantizeLinear(r, #0.1)"
    assert is_left_alone(remove_no_ops, case(body))


def test_a_norm_keeps_the_ones_and_zeros_that_a_fusion_looks_for():
    body = """m = ReduceMean(x, #[-1]) d = Sub(x, m) p = Pow(d, #2.0) v = ReduceMean(p, #[-1])
        e = Add(v, #1e-5) s = Sqrt(e) n = Div(d, s) g = Mul(n, #[1.0,1.0]) y = Add(g, #[0.0,0.0])"""
    assert is_left_alone(remove_no_ops, case(body, "float[N,2] x"))


@pytest.mark.parametrize(("value", "is_dropped"), [(0, True), (1, False)])
@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_initial_state_of_zeros_is_left_out(op_type, gates, value, is_dropped):
    proto = model(
        f"""(float[L,N,3] x) => (float[L,1,N,2] y) <int64[1] two = {{2}}> {{
        n = Shape<start = 1, end = 2>(x) s = Concat<axis = 0>(two, n, two)
        z = ConstantOfShape<value = float[1] {{{value}}}>(s) h, c = Split(z)
        y = {op_type}<hidden_size = 2>(x, w, r, "", "", {"h, c" if gates == 4 else "c"}) }}""",
        w=floats(1, 2 * gates, 3),
        r=floats(1, 2 * gates, 2),
    )
    g = ge.load(proto).optimize()
    assert_same(g, proto)
    assert (len(g.nodes) == 1) == is_dropped


def test_a_body_still_returns_a_tensor_of_its_own():
    proto = model(
        """(float[N] x, bool c) => (float[N] y) <float one = {1.0}> { a = Tanh(x)
        y = If(c) <then_branch = t () => (float[N] u) { u = Mul(a, one) },
                   else_branch = e () => (float[N] v) { n = Neg(a) v = Div(n, one) }> }"""
    )
    assert sorted(left_by(remove_no_ops, proto).split()) == ["Identity", "If", "Neg", "Tanh"]


def test_in_a_function_only_what_needs_no_type_goes():
    proto = model(
        """(float[N] x) => (float[N] y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 17]> F (p) => (q) {
            one = Constant<value = float {1.0}>() ones = Constant<value = float[1] {1.0}>()
            a = Mul(p, one) b = Cast<to=1>(a) q = Mul(b, ones) }""",
        imports='"my": 1',
    )
    g = ge.load(proto)
    (function,) = g.functions.values()
    assert [node.op_type for node in remove_no_ops(function).nodes] == ["Constant", "Cast", "Mul"]
    assert g.run({"x": floats(3)})["y"].tolist() == floats(3).tolist()
