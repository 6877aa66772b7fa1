import random

import pytest

import graphedit as ge
from graphedit.passes import merge_chains, pack_attention_heads, remove_no_ops
from tests.differential.chains import chain_subject
from tests.passes.cleanup_cases import case, is_left_alone, left_by
from tests.passes.test_damaged_blocks import damage
from tests.support import floats

RANGES = """s = Shape(x) n = Gather(s, #0) r = Range(#0, n, #1) c = Range(#0, #4, #1)
    rows = Unsqueeze(r, #[1,2]) columns = Unsqueeze(c, #[0,1])"""
MERGED = {
    "a = Reshape(x, #[0,24]) b = Unsqueeze(a, #[0]) y = Reshape(b, #[-1,8,3])": "Reshape",
    "a = Unsqueeze(x, #[0]) y = Flatten<axis=2>(a)": "Reshape",
    "a = Unsqueeze(x, #[0]) y = Unsqueeze(a, #[-1])": "Unsqueeze",
    "a = Flatten(x) b = Reshape(a, #[0,4,6]) y = Tanh(b)": "Tanh",
    "a = Transpose<perm=[0,2,1]>(x) y = Transpose<perm=[1,0,2]>(a)": "Transpose",
    "a = Reshape(x, #[-1,2,6]) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, #[0,12])": "Reshape Transpose Reshape",
    "t = Reshape(x, #[0,4,2,3]) u = Tanh(t) a = Reshape(u, #[-1,2,3]) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, #[-1,4,3,2])": "Reshape Tanh Transpose",
    "a = Reshape(x, #[0,1,24]) y = Transpose<perm=[0,2,1]>(a)": "Reshape",
    "a = ReduceSum<keepdims=0>(x, #[1]) y = Unsqueeze(a, #[-2])": "ReduceSum",
    "a = ReduceMax(x, #[1,2]) y = Squeeze(a, #[2,1])": "ReduceMax",
    "a = Slice(x, #[1], #[3], #[1]) y = Slice(a, #[0], #[1], #[0])": "Slice",
    "a = Slice(x, #[1], #[END], #[2], #[2]) y = Slice(a, #[-2], #[END], #[-1])": "Slice",
    "a = Slice(x, #[0], #[4], #[0]) y = Slice(a, #[0], #[3], #[0])": "Slice",
    """a = Slice(x, #[0], #[END], #[1], #[2]) y = Slice(a, #[0], #[END], #[2], #[2])
        z = Slice(a, #[1], #[END], #[2], #[2])""": "Slice Slice",
    "a = Slice(x, #[2], #[3], #[1]) y = Squeeze(a, #[1])": "Gather",
    "a = Gather<axis=1>(x, #-1) y = Unsqueeze(a, #[1])": "Gather",
    "y = Slice(x, #[2], #[END], #[2]) z = Slice(x, #[0], #[2], #[-1])": "Split",
    "a, b = Split<axis=2>(x, #[2,4]) c = Concat<axis=-1>(a, b) y = Tanh(c)": "Tanh",
    "a, b = Split<axis=2>(x, #[2,4]) y, c = Split<axis=2>(b, #[2,2]) z = Add(a, c)": "Split Add",
    "a = Concat<axis=1>(x, x) b = Concat<axis=-2>(a, x) y = Concat<axis=1>(x, b)": "Concat",
    "t = Tanh(x) a = Concat<axis=1>(x, t) y = Slice(a, #[-4], #[END], #[1])": "Tanh",
    "t = Tanh(x) a = Concat<axis=1>(x, t) y = Gather<axis=1>(a, #5)": "Tanh Gather",
    "t = Tanh(x) a = Concat<axis=1>(x, t) b, c = Split<axis=1>(a, #[4,4]) y = Sub(b, c)": "Tanh Sub",
    "a = Pad(x, #[0,1,0,0,0,2]) y = Pad(a, #[0,1,0,1,0,0], #0.0)": "Pad",
    "a = Cast<to=11>(x) b = Cast<to=1>(a) y = Tanh(b)": "Tanh",
    "a = Less(x, #0.0) b = Cast<to=7>(a) y = CastLike(b, x)": "Less Cast",
    "a = Mul(x, #3.0) b = Neg(a) y = Div(b, #[1.0,2.0,3.0,4.0,5.0,6.0])": "Mul",
    "a = Add(x, #3.0) y = Sub(#1.0, a)": "Sub",
    "a = Neg(x) b = Neg(a) y = Tanh(b)": "Tanh",
    "a = Mul(x, #2.0) b = Add(a, #1.0) c = Div(b, #3.0) y = Sub(c, #0.5)": "Mul Add",
    "i = Cast<to=7>(x) a = Mul(i, #END) y = Mul(a, #3)": "Cast Mul",
    "t = Tanh(x) a = Neg(t) y = Add(a, x)": "Tanh Sub",
    "e = Exp(x) a = Div(#1.0, e) y = Mul(a, x)": "Exp Div",
    "a = Add(x, #3.0) b = Clip(a, #0.0, #6.0) c = Mul(x, b) y = Div(c, #6.0)": "HardSigmoid Mul",
    "l = Less(x, #0.0) a = Not(l) y = Not(a)": "Less",
    "l = Less(x, #0.0) a = Not(l) y = Where(a, x, #2.0)": "Less Where",
    "a = Softmax<axis=1>(x) y = Log(a)": "LogSoftmax",
    "a = Relu(x) y = Relu(a)": "Relu",
    "a = Relu(x) y = Clip(a, #-1.0, #0.5)": "Clip",
    "a = Clip(x, #0.5, #1.0) y = Min(a, #0.25)": "Clip",
    "a = Max(x, #-0.5) y = Min(a, #0.5)": "Clip",
    "m = ReduceMax(x, #[2]) s = Shape(x) a = Expand(m, s) y = Sub(x, a)": "ReduceMax Sub",
    "s = Shape(x) a = ConstantOfShape(s) y = Max(x, a)": "Max",
    "a = Expand(x, #[2,1,1,1]) y = Expand(a, #[3,1,1,1,1])": "Expand",
    "f = Flatten(x) a = Transpose(f) y = Gemm(a, f)": "Flatten Gemm",
    "t = Transpose<perm=[0,2,1]>(x) a = Mul(x, #0.5) b = Div(t, #3.0) y = MatMul(a, b)": "Transpose Mul MatMul",
    "w = Reshape(#[1.0,2.0,3.0,4.0,5.0,6.0], #[6,1]) a = Reshape(x, #[-1,6]) b = Gemm(a, w, #[2.0]) y = Reshape(b, #[-1,4,1])": "Reshape MatMul Add",
    f"{RANGES} m = Mul(rows, #4) i = Add(columns, m) f = Flatten<axis=2>(x) y = Gather(f, i)": "Unsqueeze",
    f"""{RANGES} m = Max(rows, columns) g = Shape(m) a = Expand(rows, g) b = Expand(columns, g)
        u = Unsqueeze(a, #[-1]) v = Unsqueeze(b, #[-1]) i = Concat<axis=-1>(u, v)
        y = GatherND(x, i)""": "Unsqueeze",
}
APART = [
    "a = Slice(x, #[-3], #[END], #[0]) y = Slice(a, #[1], #[2], #[0])",
    "a = Slice(x, #[1], #[3], #[1]) y = Slice(a, #[0], #[2], #[2]) z = Tanh(a)",
    "y = Slice(x, #[0], #[3], #[2]) z = Slice(x, #[2], #[6], #[2])",
    "a = Slice(x, #[2], #[3], #[2]) y = Squeeze(a, #[2])",
    "a, b = Split<axis=2>(x, #[3,3]) y = Concat<axis=2>(b, a)",
    "a, b = Split<axis=2>(x, #[3,3]) y = Concat<axis=1>(a, b)",
    "t = Tanh(x) a = Concat<axis=1>(x, t) y = Slice(a, #[3], #[5], #[1])",
    "t = Tanh(x) a = Concat<axis=0>(x, t) y = Gather(a, #1)",
    "a = Pad(x, #[0,1,0,0,0,0], #1.0) y = Pad(a, #[0,1,0,0,0,0])",
    "a = Pad(x, #[0,-1,0,0,0,0]) y = Pad(a, #[0,1,0,0,0,0])",
    'a = Pad<mode="reflect">(x, #[0,1,0,0,0,0]) y = Pad<mode="reflect">(a, #[0,1,0,0,0,0])',
    "a = Cast<to=10>(x) y = Cast<to=1>(a)",
    "i = Cast<to=7>(x) a = Cast<to=11>(i) y = Cast<to=7>(a)",
    "i = Cast<to=3>(x) a = Cast<to=4>(i) y = Cast<to=1>(a)",
    "a = Mul(x, #2.0) y = Add(a, #1.0)",
    "y = Mul(x, #2.0) z = Mul(y, #3.0)",
    "a = Mul(x, #1e30) y = Mul(a, #1e30)",
    "a = Mul(x, #1e-30) y = Mul(a, #1e-30)",
    "a = Sub(#1.0, x) y = Add(a, #1e-12)",
    "a = Add(x, #12582912.0) y = Sub(a, #12582912.0)",
    "i = Cast<to=7>(x) a = Div(i, #2) y = Mul(a, #2)",
    "a = Div(x, #1.4142135) e = Erf(a) b = Add(e, #1.0) c = Mul(x, b) d = Mul(c, #0.5) y = Mul(d, #3.0)",
    "a = Add(x, #3.0) b = Clip(a, #0.0, #6.0) y = Div(b, #5.0)",
    "m = ReduceMax(x, #[2]) s = Shape(x) a = Expand(m, s) y = Sub(m, a)",
    "m = ReduceMax(x, #[1]) s = Shape(x) a = Expand(m, s) y = Sub(x, a)",
    "a = Expand(x, #[1,1,1,1]) y = Add(a, x)",
    f"{RANGES} m = Mul(rows, #3) i = Add(columns, m) f = Flatten<axis=2>(x) y = Gather(f, i)",
    "q = QuantizeLinear(x, #0.1) d = DequantizeLinear(q, #0.1) a = Flatten(d) y = Reshape(a, #[-1])",
    "a = Mul(x, #2.0) b = Mul(a, #3.0) y = QuantizeLinear(b, #0.1)",
]


@pytest.mark.parametrize(("body", "left"), MERGED.items())
def test_a_chain_is_merged(body, left):
    assert left_by(merge_chains, case(body)) == left


@pytest.mark.parametrize("body", APART)
def test_what_nearly_is_one_stays(body):
    assert is_left_alone(merge_chains, case(body))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (
            "a = Slice<starts=[1], ends=[4], axes=[1]>(x) y = Slice<starts=[1], ends=[2], axes=[1]>(a)",
            "Slice",
        ),
        (
            "y = Slice<starts=[0], ends=[1], axes=[1]>(x) z = Slice<starts=[1], ends=[4], axes=[1]>(x)",
            "Split",
        ),
        ("a = Pad<pads=[0,1,0,0,0,0]>(x) y = Pad<pads=[0,1,0,0,0,1]>(a)", "Pad"),
        ("a = Relu(x) y = Clip<max=0.5>(a)", "Clip"),
        ("a = Unsqueeze<axes=[0,1]>(x) y = Squeeze<axes=[0]>(a)", "Unsqueeze"),
    ],
)
def test_settings_that_are_attributes_in_an_old_opset(body, left):
    assert left_by(merge_chains, case(body, opset=7)) == left


def test_float16_scales_are_merged_only_if_their_product_fits():
    assert left_by(merge_chains, case("a = Mul(x, #3.0) y = Div(a, #7.0)", "float16[N] x")) == "Mul"
    assert is_left_alone(
        merge_chains, case("a = Mul(x, #300.0) y = Mul(a, #300.0)", "float16[N] x")
    )


def test_reshapes_of_a_cache_still_take_an_empty_one():
    body = """a = Transpose<perm=[1,0,2]>(past) b = Unsqueeze(a, #[0]) c = Flatten<axis=2>(b)
        y = Concat<axis=0>(c, x)"""
    proto = case(body, "float[1,M] x, float[N,P,4] past")
    feeds = [{"x": floats(1, 8), "past": floats(2, length, 4)} for length in (0, 1, 3)]
    assert left_by(merge_chains, proto, *feeds).count("Transpose") == 1


def test_a_zero_in_a_target_still_copies_the_same_size():
    body = """a = Reshape(x, #[-1,2,3]) n = Shape<end=1>(other) s = Concat<axis=0>(#[0], n, #[-1])
        y = Reshape(a, s)"""
    proto = case(body, "float[N,12] x, float[M] other")
    assert is_left_alone(merge_chains, proto)


def test_slices_that_become_a_split_keep_their_names():
    body = "a = Slice(x, #[0], #[3], #[2]) b = Slice(x, #[3], #[6], #[2]) y = Sub(a, b)"
    assert merge_chains(ge.load(case(body))).nodes[0].outputs.names == ["a", "b"]


def test_a_shared_weight_is_not_copied():
    g = ge.new()
    x, weight = g.add_input("x", "float32", ("N", 64)), g.constant(floats(64))
    g.add_output(x * weight * 2, "y").add_output(x + weight, "z")
    assert len(merge_chains(g).nodes) == 3


def test_a_long_run_of_concats_is_one_edit():
    g = ge.new()
    x = joined = g.add_input("x", "float32", (1, 2))
    for _ in range(300):
        joined = g.op.Concat(joined, x, axis=0)
    g.add_output(joined, "y")
    assert [len(node.inputs) for node in merge_chains(g).nodes] == [301]


def attention(*, rotates=False, shows_keys=False, order=(0, 2, 1, 3)):
    g = ge.new(opset=23)
    op, operands = g.op, []
    angles = g.add_input("angles", "float32", ("B", "L", 2))
    for name, heads in ("q", 4), ("k", 2), ("v", 2):
        x = op.Reshape(g.add_input(name, "float32", ("B", "L", heads * 4)), [0, 0, heads, 4])
        x = op.Transpose(x, perm=[0, 2, 1, 3])
        operands.append(op.RotaryEmbedding(x, angles, angles) if rotates and name != "v" else x)
    caches = [g.add_input(name, "float32", ("B", 2, "P", 4)) for name in ("past_k", "past_v")]
    result, keys, values = op.Attention(*operands, None, *caches, outputs=3, name="attention")
    g.add_output(op.Reshape(op.Transpose(result, perm=list(order)), [0, 0, 16]), "y")
    g.add_output(keys, "keys").add_output(values, "values")
    return (g.add_output(operands[1], "new_keys") if shows_keys else g).to_model()


@pytest.mark.needs(onnxruntime="1.32")
@pytest.mark.parametrize("rotates", [False, True])
def test_an_attention_splits_and_joins_its_own_heads(rotates):
    proto = attention(rotates=rotates)
    assert left_by(pack_attention_heads, proto) == "RotaryEmbedding " * 2 * rotates + "Attention"
    assert pack_attention_heads(ge.load(proto)).find("Attention").names == ["attention"]


@pytest.mark.parametrize("settings", [{"shows_keys": True}, {"order": (2, 0, 1, 3)}])
def test_heads_that_are_read_or_ordered_otherwise_stay(settings):
    assert is_left_alone(pack_attention_heads, attention(**settings))


@pytest.mark.needs(onnxruntime="1.32")
def test_a_rotation_is_still_fused_once_its_table_is_reshaped_in_one_step():
    body = """u = Unsqueeze(angles, #[-1]) e = Expand(u, #[2]) r = Reshape(e, #[1,-1,4])
        both = Unsqueeze(r, #[1]) c = Cos(both) s = Sin(both)
        p = Reshape(x, #[0,0,0,2,2]) a, b = Split<axis=-1>(p, #[1,1]) n = Neg(b)
        j = Concat<axis=-1>(n, a) t = Reshape(j, #[0,0,0,4])
        l = Mul(x, c) m = Mul(t, s) y = Add(l, m)"""
    proto = case(body, "float[1,3,L,4] x, float[1,L,2] angles", opset=23)
    assert "RotaryEmbedding" in left_by([merge_chains, ge.passes.fuse_rotary_embedding], proto)


def test_a_damaged_chain_raises_nothing():
    changed = 0
    for seed in [*range(300), 1891, 6141, 7457, 7667, 7845, 8110, 8908]:
        proto = chain_subject(seed).model
        damage(proto.graph, random.Random(seed))
        g = ge.load(proto).apply(remove_no_ops, merge_chains, pack_attention_heads)
        changed += len(g.nodes) < len(proto.graph.node)
    assert changed > 100
