import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit.passes import (
    decompose_rms_norm,
    decompose_rotary_embedding,
    fuse_rms_norm,
    fuse_rotary_embedding,
)
from tests.support import assert_same, data, floats, model, ops, sampled

pytestmark = pytest.mark.needs(onnxruntime="1.32")

NUMBERS = """<int64[1] last = {-1}, float two = {2}, float eps = {0.25}, float half = {-0.5},
    float four = {4}, int64[1] first = {0}, int64[1] mid = {2}, int64[1] end = {4}>"""
MEAN = "sq = Pow(x, two) mean = ReduceMean(sq, last) sum = Add(mean, eps)"
ROOT = f"{MEAN} root = Sqrt(sum)"


def same_at_three_sizes(g, proto):
    assert_same(g, proto, *(sampled(proto, size) for size in (1, 2, 3)))


def norm(body, scale=(4,), x="B,L,4"):
    text = f"(float[{x}] x) => (float[?,?,?] y) {NUMBERS} {{ {body} }}"
    return model(text, 23, 11, w=floats(*scale))


@pytest.mark.parametrize(
    "body",
    [
        f"{ROOT} n = Div(x, root) y = Mul(w, n)",
        f"{ROOT} r = Reciprocal(root) n = Mul(r, x) y = Mul(n, w)",
        f"{ROOT} n = Mul(x, w) y = Div(n, root)",
        f"{ROOT} r = Div(w, root) y = Mul(x, r)",
        f"{MEAN} r = Pow(sum, half) s = Mul(r, w) y = Mul(s, x)",
        f"{ROOT} y = Div(x, root)",
        "sq = Mul(x, x) all = ReduceSum(sq, last) mean = Div(all, four) root = Sqrt(mean) y = Div(x, root)",
    ],
)
@pytest.mark.parametrize("scale", [(4,), (1, 1, 4), (1,)])
def test_rms_norm_in_any_order(body, scale):
    proto = norm(body, scale)
    g = ge.load(proto).apply(fuse_rms_norm)
    assert ops(g) == {"RMSNormalization": 1} and g.nodes[0].inputs[1].shape == (4,)
    same_at_three_sizes(g, proto)
    same_at_three_sizes(g.apply(decompose_rms_norm), proto)


@pytest.mark.parametrize(("scale", "x"), [((3, 1, 1), "3,L,4"), ((4,), "B,L,1")])
def test_a_scale_along_other_axes_or_one_that_stretches_stays_outside(scale, x):
    proto = norm(f"{ROOT} n = Div(x, root) y = Mul(w, n)", scale, x)
    g = ge.load(proto).apply(fuse_rms_norm)
    assert ops(g) == {"RMSNormalization": 1, "Mul": 1}
    same_at_three_sizes(g, proto)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{ROOT} y = Mul(x, root)", "not divided"),
        (f"{ROOT} z = Neg(x) y = Div(z, root)", "not divided"),
        (f"{ROOT.replace('two', 'four')} y = Div(x, root)", "no square"),
        (f"{ROOT.replace('last', 'first')} y = Div(x, root)", "last axes"),
        (f"{ROOT.replace('eps', 'w')} y = Div(x, root)", "constant epsilon"),
        (f"{ROOT.replace('ReduceMean', 'ReduceSum')} y = Div(x, root)", "constant epsilon"),
        (
            f"m = ReduceMean(x, last) z = Sub(x, m) {ROOT.replace('(x', '(z')} y = Div(z, root)",
            "layer_norm",
        ),
    ],
)
def test_what_nearly_is_an_rms_norm_is_left(body, reason):
    g = ge.load(norm(body))
    assert data(g.copy().apply(fuse_rms_norm)) == data(g)
    assert reason in fuse_rms_norm.explain(g.node("n_mean"))


@pytest.mark.parametrize(
    "end",
    [
        "h = Cast<to = 10>(n) y = Mul(w, h)",
        "f = Cast<to = 1>(w) s = Mul(n, f) y = Cast<to = 10>(s)",
    ],
)
def test_the_casts_around_a_float16_norm_go_and_come_back(end):
    text = f"""(float16[B,4] in) => (float16[B,4] y) {NUMBERS} {{
        x = Cast<to = 1>(in) {ROOT} n = Div(x, root) {end} }}"""
    proto = model(text, 23, 11, w=floats(4, dtype=np.float16))
    g, feeds = ge.load(proto).apply(fuse_rms_norm), {"in": floats(3, 4, dtype=np.float16) * 9000}
    assert ops(g) == {"RMSNormalization": 1}
    expected = ReferenceEvaluator(proto).run(None, feeds)
    for _ in range(2):
        actual = ReferenceEvaluator(g.to_model()).run(None, feeds)
        np.testing.assert_allclose(actual, expected, 5e-3, strict=True)
        g.apply(decompose_rms_norm)


def rotation(tables, inputs="", turn="Concat<axis = -1>(minus, a)", x="B,2,L,4", **weights):
    text = f"""(float[{x}] x{inputs and ", " + inputs}) => (float[{x}] y) {NUMBERS} {{
        {tables} a = Slice(x, first, mid, last) b = Slice(x, mid, end, last) minus = Neg(b)
        turned = {turn} p = Mul(x, cos) q = Mul(sin, turned) y = Add(p, q) }}"""
    return model(text, 23, 11, **weights)


def doubled(table, sign=1):
    return np.concatenate([table * sign, table], -1)


ANGLES = "both = Concat<axis = -1>(t, t) cos = Cos(both) sin = Sin(both)"
CUT = "n = Shape<start = -2, end = -1>(x) cos = Slice(c, first, n) sin = Slice(s, first, n)"
LOOKED_UP = """n = Shape<start = -2, end = -1>(x) count = Squeeze(n) zero = Squeeze(first)
    one = Constant<value_int = 1>() at = Range(zero, count, one) cos = Gather(c, at) sin = Gather(s, at)"""
TABLES = {"c": doubled(floats(8, 2)), "s": doubled(floats(8, 2, seed=1))}
SIGNED = TABLES | {"s": doubled(floats(8, 2), -1)}


@pytest.mark.parametrize(
    "proto",
    [
        rotation(ANGLES, "float[B,1,L,2] t"),
        rotation(ANGLES, "float[L,2] t"),
        rotation(ANGLES, "float[2] t"),
        rotation(ANGLES, "float[1,L,1,2] t", x="B,L,2,4"),
        rotation(ANGLES, "float[2,L,2] t"),
        rotation(ANGLES, "float[L,2] t", x="L,4"),
        rotation(CUT, **TABLES),
        rotation(LOOKED_UP, **TABLES),
        rotation(CUT, turn="Concat<axis = 3>(b, a)", **SIGNED),
    ],
)
def test_rotations_by_any_table(proto):
    g = ge.load(proto).apply(fuse_rotary_embedding)
    assert ops(g)["RotaryEmbedding"] == 1 and not g.find("Add")
    same_at_three_sizes(g, proto)
    same_at_three_sizes(g.apply(decompose_rotary_embedding), proto)
    assert ops(g.apply(fuse_rotary_embedding))["RotaryEmbedding"] == 1


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (rotation("", "float[L,4] cos, float[L,4] sin"), "not proved to share"),
        (rotation(CUT, c=floats(8, 4), s=TABLES["s"]), "not proved to share"),
        (rotation(ANGLES, "float[L,2] t", "Concat<axis = -1>(b, a)"), "not proved to share"),
        (rotation(ANGLES, "float[L,2] t", "Concat<axis = -1>(a, minus)"), "do not pair"),
        (rotation(ANGLES, "float[3,1,L,2] t", x="1,2,L,4"), "do not pair"),
    ],
)
def test_what_nearly_is_a_rotation_is_left(proto, reason):
    g = ge.load(proto)
    assert data(g.copy().apply(fuse_rotary_embedding)) == data(g)
    assert reason in fuse_rotary_embedding.explain(g.node("n_y"))


def test_a_float16_input_is_turned_in_the_type_of_its_tables():
    text = f"""(float16[B,2,L,4] x, float[L,2] t) => (float16[B,2,L,4] y) {NUMBERS} {{ {ANGLES}
        a, b = Split<axis = -1, num_outputs = 2>(x) minus = Neg(b) turned = Concat<axis = -1>(minus, a)
        wide = Cast<to = 1>(x) other = Cast<to = 1>(turned)
        p = Mul(wide, cos) q = Mul(other, sin) r = Add(p, q) y = Cast<to = 10>(r) }}"""
    proto = model(text, 23, 11)
    g = ge.load(proto).apply(fuse_rotary_embedding)
    assert g.find("RotaryEmbedding")[0].inputs[0].name == "wide" and not g.find("Split")
    assert_same(g, proto, tolerance=2e-3)
