import numpy as np
import pytest

import graphedit as ge
from tests import real_models
from tests.support import (
    CALL_IN_IF,
    CHAIN,
    NESTED,
    assert_same,
    data,
    floats,
    graph,
    model,
    ops,
    refused,
)


def test_conversion_keeps_handles_functions_and_metadata():
    proto = model(CALL_IN_IF, imports='"my": 1')
    proto.graph.quantization_annotation.add(tensor_name="a")
    proto.graph.node[0].metadata_props.add(key="k", value="v")
    g = ge.load(proto)
    node = g.node("n_v")
    result = g.convert_opset(21).to_model()
    assert (g.opset, g.ir_version, len(node.inputs)) == (21, 10, 2)
    assert result.graph.quantization_annotation and result.graph.node[0].metadata_props
    assert_same(g, proto)
    assert_same(g.convert_opset(13), proto)
    assert g.undo().undo().to_model() == proto


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("scale", [0.6, 1.7])
@pytest.mark.parametrize("version", [11, 18])
def test_resize_keeps_its_meaning(mode, scale, version):
    text = f'(float[1,1,5,5] x) => (float[1,1,?,?] y) {{ y = Resize<mode = "{mode}">(x, s) }}'
    proto = model(text, 10, s=np.float32([1, 1, scale, scale]))
    assert_same(ge.load(proto).convert_opset(version), proto)


def test_softmax_keeps_its_meaning():
    proto = model("(float[N,3,4] x) => (float[N,3,4] y) { y = Softmax<axis = 1>(x) }", 11)
    assert_same(ge.load(proto).convert_opset(17), proto)


def test_constants_of_an_old_model_stay_constant():
    g = graph("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", 8, 3, w=floats(2))
    assert g.convert_opset(17).check().copy().tensor("w").is_constant


def test_a_refusal_names_the_operator():
    g = graph("(float[N] x) => (float8e4m3fn[N] y) { y = Cast<to = 17>(x) }", 20, 9)
    with refused(g, "Cast node 'n_y' cannot move to opset 17.*float8"):
        g.convert_opset(17)
    with refused(g, "no opset 99"):
        g.convert_opset(99)


def test_minilm_becomes_static(real):
    g = ge.load(real("minilm"))
    softmax = g.find("Softmax")[0]
    g.fix_dims(batch_size=2, sequence_length=11).convert_opset(17, ir_version=8).simplify()
    assert (g.dynamic_tensors, g.find(["Shape", "Gemm"]), g.ir_version, dict(g.metadata)) == (
        [],
        [],
        8,
        {},
    )
    assert softmax.output.shape == (2, 12, 11, 11)
    assert_same(g, real("minilm"), real_models.feeds("minilm", 2, 11))
    assert data(g.undo().undo().undo()) == real("minilm").read_bytes()


@pytest.mark.parametrize("name", ["ocr_cls", "silero"])
def test_simplify_on_dynamic_models(real, name):
    g = ge.load(real(name))
    feeds = [real_models.feeds(name, 1), real_models.feeds(name, 2)]
    if name == "silero":
        feeds.append({"sr": np.array(8000), "input": floats(1, 288), "state": floats(2, 1, 128)})
    count = len(g.find())
    assert len(g.simplify(feeds=feeds).find()) <= count
    assert_same(g, real(name), *feeds)


def test_simplify_refuses_a_result_that_differs(monkeypatch):
    import onnxsim

    monkeypatch.setattr(
        onnxsim, "simplify", lambda *a, **k: (model(CHAIN.replace("Relu", "Abs")), True)
    )
    g = graph(CHAIN)
    with refused(g, "onnxsim changed the results", ge.VerificationError):
        g.simplify()


def test_simplify_keeps_a_huge_models_weights_from_onnxsim(monkeypatch):
    monkeypatch.setattr("graphedit.transforms.simplify._LARGEST_WHOLE", 1000)
    text = "(float[N,300] x) => (float[N,300] y) { a = Identity(x) v = Neg(w) y = MatMul(a, v) }"
    g = graph(text, w=floats(300, 300)).simplify()
    assert ops(g) == {"Neg": 1, "MatMul": 1} and g.inputs.names == ["x"]
    assert_same(g, model(text, w=floats(300, 300)))


def test_simplify_warns_when_the_model_cannot_run():
    g = graph("(float[N] x) => (float[N] y) { a = Identity(x) y = my.Op(a) }", imports='"my": 1')
    with pytest.warns(ge.VerificationWarning, match="could not be compared"):
        assert ops(g.simplify()) == {"Op": 1}


@pytest.mark.parametrize("text", [NESTED, CALL_IN_IF])
def test_simplify_with_bodies_and_functions(text):
    assert_same(graph(text, imports='"my": 1').simplify(), model(text, imports='"my": 1'))
