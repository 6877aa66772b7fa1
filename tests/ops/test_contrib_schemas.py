"""Nodes of `com.microsoft` are held against onnxruntime's schemas, and against no more."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import graphedit as ge
from graphedit.ops import registry, runtime_schemas, schemas
from graphedit.ops.runtime_schemas import DOMAIN
from tests.sizes import unresolved, wrong_sizes
from tests.support import CHAIN, floats, graph, model, ops, refused, run

IMPORTS = f'"{DOMAIN}": 1'
FUSED = """(float[N,4] x) => (float[N,4] y) {
    a = Relu(x) b = Neg(a) c = Abs(b) q = com.microsoft.QuickGelu<alpha = 2.0>(c) y = Tanh(q) }"""
FOREIGN = FUSED.replace("QuickGelu", "FromTheFuture")
FEEDS = {"x": floats(3, 4)}


def by_op(g, op_type, *more, **attrs):
    g.tensor("b").replace_with(g.op(op_type, "a", *more, domain=DOMAIN, **attrs))


def by_replace(g, op_type, *more, **attrs):
    g.node("n_b").replace(op_type, "a", *more, domain=DOMAIN, **attrs)


def by_insert_after(g, op_type, *more, **attrs):
    g.node("n_b").insert_after(op_type, *more, domain=DOMAIN, **attrs)


def by_rule(g, op_type, *more, **attrs):
    found = ge.rule(lambda op, x: op.Neg(x))
    g.rewrite(found(lambda op, x: op(op_type, x, *more, domain=DOMAIN, **attrs)))


def to_sigmoid(op_type, **attrs):
    found = ge.rule(lambda op, x: op(op_type, x, domain=DOMAIN, **attrs))
    return found(lambda op, x: op.Sigmoid(x))


each_way = pytest.mark.parametrize("build", [by_op, by_replace, by_insert_after, by_rule])


@pytest.fixture
def private_registry(monkeypatch):
    """What `define` enters is forgotten after the test."""
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    monkeypatch.setattr(schemas, "defined", set())
    yield
    registry.lookup.cache_clear()


@each_way
def test_a_whole_number_for_a_float_attribute_gives_a_model_that_runs(build):
    g = graph(CHAIN)
    build(g, "QuickGelu", alpha=1)
    assert ops(g.check())["QuickGelu"] == 1
    assert (wrong_sizes(g, FEEDS), unresolved(g)) == ([], [])


@each_way
@pytest.mark.parametrize(
    ("op_type", "more", "attrs", "message"),
    [
        ("QuickGelu", [], {"alhpa": 1}, "of 'com.microsoft' has no attribute 'alhpa'.*'alpha'"),
        ("QuickGelu", [], {"alpha": "one"}, "alpha"),
        ("QuikGelu", [], {}, "no operator 'QuikGelu'.*Did you mean 'QuickGelu'"),
        ("Relu", [], {}, "ONNX's own: leave domain= out"),
        ("QuickGelu", ["x"], {}, r"of 'com.microsoft' takes 1 input \(X\), not 2"),
        ("BiasGelu", [], {}, r"takes 2 inputs \(A, B\), not 1"),
        ("BiasSoftmax", ["x"], {}, "needs the attribute 'is_inner_broadcast'"),
        ("SkipLayerNormalization", [None, "x"], {}, r"needs input 1 \(skip\)"),
    ],
)
def test_a_node_that_would_not_load_is_refused(build, op_type, more, attrs, message):
    g = graph(CHAIN)
    with refused(g, message):
        build(g, op_type, *more, **attrs)


@pytest.mark.parametrize(
    ("inputs", "attrs", "message"),
    [
        (["a"], {"alhpa": 1.0}, "Did you mean 'alpha'"),
        (["a"], {"alpha": 1}, "takes FLOAT for 'alpha', not INT"),
        (["a", "x"], {}, "takes 1 input"),
    ],
)
def test_a_proto_is_checked_as_it_is_added(inputs, attrs, message):
    g = graph(CHAIN)
    with refused(g, message):
        g.add_node(helper.make_node("QuickGelu", inputs, ["q"], domain=DOMAIN, **attrs))
    g.add_node(helper.make_node("QuickGelu", ["a"], ["q"], domain=DOMAIN, alpha=1.0))
    assert wrong_sizes(g.check(), FEEDS) == []


def test_changing_a_node_is_checked_too():
    g = graph(FUSED, imports=IMPORTS)
    node = g.node("n_q").set_attrs(alpha=1)
    assert wrong_sizes(g, FEEDS) == []
    with refused(g, "Did you mean 'alpha'"):
        node.set_attrs(alhpa=1.0)
    with refused(g, "takes 1 input"):
        node.set_input(1, "x")
    node = g.op("BiasSoftmax", "x", "x", is_inner_broadcast=1, domain=DOMAIN).producer
    with refused(g, "needs the attribute 'is_inner_broadcast'"):
        node.set_attrs(is_inner_broadcast=None)


def test_a_loaded_node_that_is_wrong_is_reported_and_can_be_mended():
    g = graph(FUSED.replace("alpha", "alhpa"), imports=IMPORTS)
    with pytest.raises(ge.CheckError, match="Did you mean 'alpha'"):
        g.check()
    g.node("n_q").set_attrs(alhpa=None, alpha=2)
    assert wrong_sizes(g.check(), FEEDS) == []


@each_way
@pytest.mark.usefixtures("private_registry")
def test_define_vouches_for_an_operator_that_the_installed_runtime_lacks(build):
    g = graph(CHAIN)
    with refused(g, r"graphedit.define\('Newer', 'com.microsoft'\)"):
        build(g, "Newer", level=2)
    ge.define("Newer", DOMAIN)
    build(g, "Newer", level=2)
    assert ops(g.check())["Newer"] == 1


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_numbers_take_the_types_that_the_schema_gives_them(dtype):
    g = graph(CHAIN)
    op = g.op
    q = op("QuantizeLinear", "x", 0.1, dtype(3), domain=DOMAIN)
    added = op("QLinearAdd", q, 0.1, 3, [1, 2, 3, 4], 1, 0, 0.2, 3, domain=DOMAIN)
    joined = op("QLinearConcat", 0.2, 3, q, 0.1, 3, added, 1, 3, axis=1, domain=DOMAIN)
    wide = op("DequantizeLinear", joined, 0.2, 3, domain=DOMAIN)
    result = op("BiasGelu", wide, [1] * 8, domain=DOMAIN)
    result.producer.set_input(1, [2] * 8)
    assert [t.dtype for t in joined.producer.inputs] == [np.float32, dtype, dtype] * 2 + [
        np.float32,
        dtype,
    ]
    assert (result.dtype, result.shape) == (np.float32, ("N", 8))
    assert wrong_sizes(g.add_output(result).check(), FEEDS) == []


def test_outputs_asks_for_the_optional_ones():
    g = graph(CHAIN)

    def normalized(**more):
        return g.op("SkipLayerNormalization", "x", "a", [1] * 4, domain=DOMAIN, **more)

    assert normalized().shape == ("N", 4)
    assert [t.shape for t in normalized(outputs=4)] == [("N", 4), ("N", 1), ("N", 1), ("N", 4)]
    assert wrong_sizes(g, FEEDS) == []
    with refused(g, "has 1 to 4 outputs, not 5"):
        normalized(outputs=5)


@pytest.mark.parametrize(
    ("bias", "message"),
    [
        (np.ones(4, np.int64), r"input 1 \(B\) must be float16 or float32"),
        (np.ones(4, np.float16), r"input 1 \(B\) must be float32, as input 0 \(A\) is"),
    ],
)
def test_the_check_finds_a_wrong_element_type(bias, message, tmp_path):
    g = graph(CHAIN)
    g.node("n_b").insert_after("BiasGelu", bias, domain=DOMAIN)
    with pytest.raises(ge.CheckError, match=message):
        g.check()
    with pytest.raises(ge.CheckError, match=message):
        g.save(tmp_path / "wrong.onnx")


def test_an_attribute_of_any_name_is_refused_just_where_onnxruntime_refuses_it():
    ours, theirs = set(), set()
    for op_type, raw in runtime_schemas.schemas().items():
        if schemas.lookup(op_type, 1, DOMAIN).unknown_attribute("novel"):
            ours.add(op_type)
        outputs = [f"y{index}" for index in range(max(raw.min_output, 1))]
        proto = model(CHAIN, imports=IMPORTS)
        proto.graph.node.append(
            helper.make_node(op_type, ["x"] * raw.min_input, outputs, domain=DOMAIN, novel=1)
        )
        with pytest.raises(Exception, match="ONNXRuntimeError") as refusal:
            run(proto, FEEDS)
        if "Unrecognized attribute: novel" in str(refusal.value):
            theirs.add(op_type)
    assert ours == theirs
    assert len(ours) > 100


def test_a_compiled_context_takes_any_attributes_and_any_mix_of_inputs():
    g = graph(CHAIN)
    result = g.op("EPContext", "x", np.ones(2, np.int64), vendor_key="a", domain=DOMAIN)
    assert dict(result.producer.attrs) == {"vendor_key": "a"}
    g.check()


def test_an_input_that_is_no_dense_tensor_is_not_judged():
    schema = schemas.lookup("SparseToDenseMatMul", 1, DOMAIN)
    assert schema.type_violation([onnx.TensorProto.FLOAT] * 2) is None


def test_a_model_with_an_unknown_operator_loads_edits_checks_and_saves(tmp_path):
    g = graph(FOREIGN, imports=IMPORTS).check()
    g.node("n_q").set_attrs(alpha=3, beta=1).set_input(1, "x").insert_after("Neg")
    g.node("n_c").remove()
    g.add_node(helper.make_node("FromTheFuture", ["x"], ["twin"], domain=DOMAIN))
    g.check().save(tmp_path / "edited.onnx")
    node = ge.load(tmp_path / "edited.onnx").node("n_q")
    assert (node.op_type, dict(node.attrs)) == ("FromTheFuture", {"alpha": 3.0, "beta": 1})


@pytest.mark.parametrize(("text", "op_type"), [(FUSED, "QuickGelu"), (FOREIGN, "FromTheFuture")])
def test_a_pattern_names_an_operator_whether_or_not_it_is_known(text, op_type):
    g = graph(text, imports=IMPORTS)
    g.rewrite(to_sigmoid(op_type, alpha=2.0))
    assert (ops(g)[op_type], ops(g)["Sigmoid"]) == (0, 1)


def test_a_pattern_sees_an_attribute_that_is_left_at_its_default():
    g = graph(FUSED.replace("<alpha = 2.0>", ""), imports=IMPORTS)
    assert len(g.matches(to_sigmoid("QuickGelu", alpha=1.702))) == 1
    assert len(g.matches(to_sigmoid("QuickGelu", alpha=1.0))) == 0


def test_shapes_and_an_unrelated_edit_do_not_import_onnxruntime(tmp_path):
    onnx.save(model(FUSED, imports=IMPORTS), tmp_path / "fused.onnx")
    script = """
import sys, graphedit as ge
g = ge.load("fused.onnx")
print(g.tensor("q").shape, "onnxruntime" in sys.modules)
g.node("n_a").replace("Sigmoid")
g.save("edited.onnx")
print(g.tensor("q").shape, "onnxruntime" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["('N', 4) False"] * 2


@pytest.mark.parametrize(
    ("op_type", "outputs"),
    [("LayerNormalization", "y, mean, scale"), ("SimplifiedLayerNormalization", "y, scale")],
)
def test_the_norms_that_onnxruntime_adds_to_the_default_domain_have_shapes(op_type, outputs):
    text = f"(float[N,4] x) => (float[N,4] z) {{ {outputs} = {op_type}(x, w) z = Neg(y) }}"
    g = graph(text, opset=14, w=floats(4))
    assert (wrong_sizes(g, FEEDS), unresolved(g)) == ([], [])
