import warnings

import ml_dtypes
import numpy as np
import pytest

import graphedit as ge
from tests.quantized.support import (
    assert_same_steps,
    fused,
    grids,
    integers,
    notes,
    scales,
    unit,
    units,
)
from tests.support import assert_same, data, floats, model, ops, refused, run
from tests.zoo import path
from zoo.inputs import feeds

PASSES = [ge.passes.matmul_to_conv, ge.passes.channels_first]
LINEAR = "k = DequantizeLinear<axis = 1>(w, ws, wz) r = MatMul(d, k)"


def matrix(rows=8, columns=6, axis=1):
    length = () if axis is None else ((rows, columns)[axis],)
    return {"w": integers(rows, columns), "ws": scales(*length), "wz": np.zeros(length, np.int8)}


def converted(proto, convert=ge.passes.matmul_to_conv, convs=1):
    g = ge.load(proto).apply(convert)
    assert units(g)["Conv"] == ops(g)["Conv"] == convs
    assert_same_steps(g, proto)
    once = data(g)
    assert data(g.apply(convert)) == once
    return g


@pytest.mark.parametrize("convert", PASSES)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("outer", ["", "N,", "N,9,", "N,3,4,", "N,2,3,4,"])
def test_a_unit_stays_one_at_every_rank(outer, dtype, convert):
    weights = matrix()
    g = converted(unit(LINEAR, f"{outer}8", f"{outer}6", dtype=dtype, **weights), convert)
    kernel = g.find("Conv")[0].inputs[1].producer
    assert kernel.attrs["axis"] == 0
    np.testing.assert_array_equal(kernel.inputs[0].value[..., 0, 0], weights["w"].T, strict=True)
    np.testing.assert_array_equal(kernel.inputs[1].value, weights["ws"])
    assert fused(g)["QLinearConv"] == 1


CASES = {
    "one scale": (LINEAR, matrix(axis=None)),
    "scales along the sum": (LINEAR.replace("= 1", "= -2"), matrix(axis=0)),
    "zero points": (LINEAR, matrix() | {"wz": integers(6) // 8}),
    "no zero point": (LINEAR.replace(", wz", ""), matrix()),
    "a relu": (LINEAR.replace("r =", "m =") + " r = Relu(m)", matrix()),
    "a bias and a clip": (
        LINEAR.replace("r =", "m =") + " a = Add(m, b) r = Clip(a, low, high)",
        matrix() | {"b": floats(6), "low": np.float32(-0.5), "high": np.float32(1)},
    ),
    "weights behind a transpose": (
        "k = DequantizeLinear<axis = 0>(w, ws, wz) m = Transpose(k) r = MatMul(d, m)",
        matrix(6, 8, 0),
    ),
    "weights that are quantized as it runs": (
        "i = QuantizeLinear<axis = 1>(w, ws, wz) " + LINEAR.replace("(w,", "(i,"),
        matrix() | {"w": floats(8, 6) / 4},
    ),
}


@pytest.mark.parametrize("convert", PASSES)
@pytest.mark.parametrize("case", CASES)
def test_forms_of_a_linear_layer(case, convert):
    body, weights = CASES[case]
    weights = {name: np.asarray(value) for name, value in weights.items()}
    converted(unit(body, "N,9,8", "N,9,6", **weights), convert)


@pytest.mark.parametrize("convert", PASSES)
def test_weights_on_the_left(convert):
    body = "k = DequantizeLinear<axis = 0>(w, ws, wz) r = MatMul(k, d)"
    converted(unit(body, "N,8,9", "N,6,9", **matrix(6, 8, 0)), convert)


@pytest.mark.parametrize("convert", PASSES)
def test_data_with_a_scale_for_each_channel(convert):
    each = {"s": scales(8) * 8, "z": integers(8) // 16, "t": scales(6) * 9, "u": integers(6) // 9}
    proto = unit(LINEAR, "N,8,8", "N,8,6", **matrix(), **each)
    for node in proto.graph.node:
        if node.output[0] in "qdpy":
            node.attribute.add(name="axis", i=-1, type=2)
    converted(proto, convert)


@pytest.mark.parametrize("convert", PASSES)
def test_16_bit_data_and_blocks_of_4_bit_weights(convert):
    body = "k = DequantizeLinear<axis = 0, block_size = 3>(w, ws) r = MatMul(d, k)"
    proto = unit(body, "N,9,8", "N,9,6", 21, np.uint16, w=floats(1), ws=scales(3, 6) * 16)
    g = ge.load(proto)
    g.tensor("w").set_value((integers(8, 6) // 16).astype(ml_dtypes.int4))
    kernel = converted(g.to_model(), convert).find("Conv")[0].inputs[1].producer
    assert dict(kernel.attrs) == {"axis": 1, "block_size": 3}
    assert (kernel.inputs[0].dtype, kernel.inputs[1].shape) == (ml_dtypes.int4, (6, 3, 1, 1))


def test_microsofts_nodes_stay_its_own():
    proto = unit(LINEAR, "N,9,8", "N,9,6", dtype=np.uint16, **matrix())
    proto.opset_import.add(domain="com.microsoft", version=1)
    for node in proto.graph.node:
        node.domain = "com.microsoft" * ("Linear" in node.op_type)
    converted(proto)


@pytest.mark.parametrize("settings", ["", ", alpha = -0.5", ", beta = 2.0"])
@pytest.mark.parametrize("bias", [(6,), (1, 6)])
def test_a_gemm_with_an_integer_bias(bias, settings):
    weights = matrix(6, 8, 0)
    body = f"""k = DequantizeLinear<axis = 0>(w, ws, wz) c = DequantizeLinear<axis = -1>(b, bs)
        r = Gemm<transB = 1{settings}>(d, k, c)"""
    weights |= {"b": integers(*bias).astype(np.int32) * 50, "bs": weights["ws"] * grids()["s"]}
    proto = unit(body, "N,8", "N,6", **weights)
    conv = converted(proto).find("Conv")[0]
    assert conv.inputs[2].is_constant == bool(settings)
    assert (conv.inputs[1].producer.inputs[1].value > 0).all()


def test_a_unit_that_an_add_would_break_is_left_and_the_history_says_why():
    body = "k = DequantizeLinear<axis = 1>(w, ws, wz) r = Gemm(d, k, c)"
    g = ge.load(unit(body, "3,8", "3,6", c=floats(3, 6), **matrix()))
    with refused(g, "would break its quantized unit"):
        g.node("n_r").to_conv()
    assert units(g.apply(ge.passes.matmul_to_conv)) == {"Gemm": 1}
    assert "'n_r'" in notes(g) and "quantized unit" in notes(g)


def test_weights_alone_are_quantized_and_shared():
    text = """(float[N,2,2,2] x) => (float[N,8] y) { k = DequantizeLinear<axis = 1>(w, ws, wz)
        f = Flatten(x) a = MatMul(f, k) b = MatMul(a, k) c = MatMul(b, k) y = Add(c, bias) }"""
    proto = model(text, bias=floats(8), **matrix(8, 8))
    g = ge.load(proto).apply(ge.passes.matmul_to_conv)
    assert (ops(g)["Conv"], ops(g)["Add"], ops(g)["QuantizeLinear"]) == (3, 0, 0)
    assert sorted(t.shape for t in g.initializers if t.dtype == np.int8 and t.ndim > 1) == [
        (8, 2, 2, 2),
        (8, 8, 1, 1),
    ]
    assert_same(g, proto)


def test_in_a_body_and_under_verify():
    text = f"""(float[N,9,8] x, bool c) => (float[N,9,6] y) {{
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        y = If(c) <then_branch = a () => (float[N,9,6] e) {{
            {LINEAR} p = QuantizeLinear(r, t, u) e = DequantizeLinear(p, t, u) }},
            else_branch = b () => (float[N,9,6] f) {{ f = MatMul(x, v) }}> }}"""
    proto = model(text, v=floats(8, 6), **grids(), **matrix())
    g = ge.load(proto)
    with g.transaction(verify=True):
        g.node("n_r").to_conv()
    assert units(g) == {"Conv": 1}
    assert_same_steps(g, proto)
    assert data(g.undo()) == proto.SerializeToString()


def test_verify_has_no_doubt_where_a_unit_follows():
    body = LINEAR.replace("r =", "m =")
    body += " a = QuantizeLinear(m, t, u) b = DequantizeLinear(a, t, u) r = Tanh(b)"
    g = ge.load(unit(body, "N,9,8", "N,9,6", **matrix()))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        g.apply(ge.passes.matmul_to_conv, verify=True)
    assert units(g) == {"Conv": 1, "Tanh": 1}


def integer_product(op_type, left, kind=np.uint8, **changed):
    weights = {"w": integers(6, 8) if left else integers(8, 6), "ws": scales(6)}
    weights = grids(kind) | weights | {"wz": np.zeros(6, np.int8)} | changed
    name, (x, y) = np.dtype(kind).name, ("N,8,9", "N,6,9") if left else ("N,9,8", "N,9,6")
    if op_type == "MatMulInteger":
        result, inputs = "int32", "w, x, wz, z" if left else "x, w, z, wz"
    else:
        result, inputs = name, ("w, ws, wz, x, s, z" if left else "x, s, z, w, ws, wz") + ", t, u"
    proto = model(f"({name}[{x}] x) => ({result}[{y}] y) {{ y = {op_type}({inputs}) }}", **weights)
    # Sums of large pairs saturate on some processors.
    return proto, {"x": integers(*(2, 8, 9) if left else (2, 9, 8), dtype=kind) // 2}


@pytest.mark.parametrize("how", ["matmul_to_conv", "channels_first", "lower"])
@pytest.mark.parametrize(
    ("op_type", "conv", "left", "kind", "changed"),
    [
        ("MatMulInteger", "ConvInteger", False, np.uint8, {}),
        (
            "MatMulInteger",
            "ConvInteger",
            True,
            np.uint8,
            {"w": integers(6, 8, dtype=np.uint8), "wz": np.array(9, np.uint8)},
        ),
        ("QLinearMatMul", "QLinearConv", False, np.uint8, {}),
        ("QLinearMatMul", "QLinearConv", False, np.int8, {}),
        (
            "QLinearMatMul",
            "QLinearConv",
            True,
            np.int8,
            {"ws": scales(), "wz": np.array(0, np.int8)},
        ),
    ],
)
def test_products_of_integers(op_type, conv, left, kind, changed, how):
    proto, fed = integer_product(op_type, left, kind, **changed)
    g = ge.load(proto)
    g.lower(op_type) if how == "lower" else g.apply(getattr(ge.passes, how))
    assert (ops(g)[op_type], ops(g)[conv]) == (0, 1)
    assert_same_steps(g, proto, fed)


def test_zero_points_that_no_runtime_convolves_with():
    proto, _ = integer_product("MatMulInteger", False, wz=integers(6))
    g = ge.load(proto).apply(ge.passes.matmul_to_conv)
    assert ops(g) == {"MatMulInteger": 1} and "'wz' is not a single number" in notes(g)


def test_dynamic_quantization():
    text = """(float[N,9,8] x) => (float[N,9,6] y) { q, s, z = DynamicQuantizeLinear(x)
        m = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(m) k = Mul(s, ws) y = Mul(f, k) }"""
    weights = matrix()
    proto = model(text, **weights | {"w": weights["w"] // 2})
    g = ge.load(proto).apply(ge.passes.matmul_to_conv)
    assert ops(g)["ConvInteger"] == 1
    assert_same(g, proto, tolerance=0)


def weight_bytes(g):
    return sum(tensor.value.nbytes for tensor in g.initializers)


def test_every_weighted_product_of_dinov2_becomes_a_conv_that_onnxruntime_fuses():
    g = ge.load(path("dinov2_qdq"))
    before, fused_before = weight_bytes(g), fused(g)["QLinearConv"]
    g.apply(ge.passes.matmul_to_conv)
    assert units(g)["Conv"] == ops(g)["Conv"] == 1 + 12 and ops(g)["MatMul"] == 4
    assert weight_bytes(g) < 1.02 * before
    assert fused(g)["QLinearConv"] == fused_before + 12
    assert fused(g.apply(ge.passes.cancel_transposes))["QLinearConv"] == fused_before + 12
    fed = feeds("dinov2_qdq")
    np.testing.assert_allclose(run(g, fed)[0], run(path("dinov2_qdq"), fed)[0], atol=0.1)
