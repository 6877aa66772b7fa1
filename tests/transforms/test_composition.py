import numpy as np
import onnx
import onnxruntime
import pytest

import graphedit as ge
from tests import real_models
from tests.support import (
    CALL_IN_IF,
    CHAIN,
    LOOP,
    NESTED,
    assert_same,
    floats,
    graph,
    model,
    ops,
    refused,
    run,
)

CUTS = [f"/encoder/layer.{n}/output/LayerNorm/Add_1_output_0" for n in (1, 3)]


def test_extract_cuts_at_the_middle():
    g = graph("(float[N] x) => (float[N] y) { m = Relu(x) y = Neg(m) }")
    g.metadata["k"] = "v"
    part = g.extract(["m"]).check()
    assert (ops(part), part.inputs[0].shape, dict(part.metadata)) == (
        {"Neg": 1},
        ("N",),
        {"k": "v"},
    )
    assert ops(g.extract(outputs="m")) == {"Relu": 1} and len(g.nodes) == 2


def test_extract_names_what_is_lacking():
    with pytest.raises(ge.EditError, match="also need 'x'"):
        graph(LOOP).extract("z", "y")


def test_extract_keeps_a_function_that_a_body_calls():
    g = graph(CALL_IN_IF, imports='"my": 1')
    feeds = {"a": floats(2, 4), "c": np.array(True)}
    assert np.allclose(run(g.extract(["a", "c"]), feeds)[0], feeds["a"].mean(1, keepdims=True))
    assert not g.extract(outputs="a").functions


def test_a_body_can_be_extracted():
    part = graph(LOOP).extract(outputs="t").check()
    assert (part.inputs.names, part.initializers.names) == (["a", "z"], ["w"])
    assert np.allclose(run(part, {"a": floats(2, 4), "z": floats(2, 4)})[0], floats(2, 4))


def test_split_passes_everything_along():
    text = """(float[N,4] x, float[N,4] late) => (float[N,4] y, float[N,4] a) {
        k = Neg(w) a = Mul(x, k) b = Tanh(a) c = Exp(b) d = Sum(c, a, late) y = Mul(d, k) }"""
    proto = model(text, w=floats(4))
    stages = ge.load(proto).split("b", ["c"])
    assert [s.initializers.names for s in stages] == [["w"], [], ["w"]]
    values = feeds = {"x": floats(2, 4), "late": floats(2, 4, seed=1)}
    for stage in stages:
        values = dict(zip(stage.check().outputs.names, run(stage, values), strict=True))
    assert np.array_equal(list(values.values()), run(proto, feeds))
    assert list(stages.run(feeds)) == ["y", "a"] and len(stages[2].split("d")) == 2
    stages[1].node("n_c").insert_after("Identity")
    assert_same(stages.verify(proto).merge(), proto)
    stages[1].node("n_c").remove()
    with pytest.raises(ge.VerificationError):
        stages.verify(proto)


@pytest.mark.parametrize("cuts", [["x"], ["y"], ["a", "a"]])
def test_a_cut_that_leaves_a_stage_empty_is_refused(cuts):
    with pytest.raises(ge.EditError):
        graph(CHAIN).split(*cuts)


def test_minilm_splits_and_merges(real, tmp_path):
    g, feeds = ge.load(real("minilm")), real_models.feeds("minilm", 2)
    offered = {cut.name: cut for cut in g.cut_points()}
    assert all(set(offered[name].crossing.names) == {name, "/Mul_output_0"} for name in CUTS)
    stages, values = g.split(*CUTS), feeds
    paths = stages.save(tmp_path / "stages")
    for stage, path in zip(stages, paths, strict=True):
        onnx.checker.check_model(path, full_check=True)
        values = dict(zip(stage.outputs.names, run(path, values), strict=True))
    assert np.array_equal(values["last_hidden_state"], run(real("minilm"), feeds)[0])
    size = real("minilm").stat().st_size
    assert sum(path.stat().st_size for path in paths) == pytest.approx(size, rel=0.01)
    assert paths[0].stat().st_size == pytest.approx(offered[CUTS[0]].weights_before, rel=0.01)
    whole = stages.merge().save(tmp_path / "whole.onnx")
    assert (tmp_path / "whole.onnx").stat().st_size == pytest.approx(size, rel=0.01)
    assert_same(whole, real("minilm"), feeds)


def test_merge_follows_into_bodies_and_keeps_both_weights():
    first = model(
        "(float[B,4] p) => (float[B,4] q) { deep = Add(p, w) q = Neg(deep) }", 11, w=floats(4)
    )
    second = model(NESTED.replace("Sigmoid(x)", "Mul(x, w)"), w=floats(4, seed=1))
    both = ge.merge(first, second, {"q": "x"}).check()
    assert (both.inputs.names, both.outputs[0].shape, both.opset) == (["p", "c"], ("B", 4), 17)
    for flag in (True, False):
        feeds = {"p": floats(3, 4), "c": np.array(flag)}
        assert np.allclose(run(both, feeds)[0], run(second, feeds | {"x": run(first, feeds)[0]})[0])


def test_merge_side_by_side_shares_inputs_and_equal_constants():
    text = "(float[N,4] x) => (float[N,4] y) { y = Mul(x, w) }"
    both = ge.merge(
        model(text, w=floats(4)), model(text.replace("Mul", "Add"), w=floats(4)), {}
    ).check()
    assert (both.inputs.names, both.initializers.names, both.outputs[0].name) == (["x"], ["w"], "y")
    assert np.allclose(
        run(both, {"x": floats(2, 4)}), [floats(2, 4) * floats(4), floats(2, 4) + floats(4)]
    )


def test_merge_keeps_two_functions_of_one_name():
    first, second = (
        model(CALL_IN_IF.replace("ReduceMean", name), imports='"my": 1')
        for name in ("ReduceMean", "ReduceL1")
    )
    feeds = {"x": floats(2, 4), "c": np.array(True)}
    assert np.allclose(run(ge.merge(first, second), feeds), run(first, feeds) + run(second, feeds))
    assert len(ge.merge(first, first).functions) == 1


def test_merge_refuses_mismatched_types_by_naming_both_ends():
    with pytest.raises(
        ge.EditError, match=r"'y' of the first model is float32\[N,4\].*'x' of the second is int64"
    ):
        ge.merge(model(CHAIN), model("(int64[N,4] x) => (int64[N,4] z) { z = Neg(x) }"), {"y": "x"})
    with pytest.raises(ge.NotFoundError, match="which has 'x'"):
        ge.merge(model(CHAIN), model(CHAIN), {"y": "input"})


def test_add_prefix():
    g = graph(LOOP).add_prefix("p/")
    assert (g.inputs.names, g.outputs.names, g.node("p/n_s").inputs.names) == (
        ["x"],
        ["y", "a"],
        ["p/a", "p/z"],
    )
    assert_same(g, model(LOOP))
    assert g.add_prefix("in_", kinds=["inputs"]).inputs.names == ["in_x"]
    g.tensor("p/z").rename("out_y")
    with refused(g, "in use"):
        g.add_prefix("out_", kinds="outputs")


def test_ocr_cls_gets_pre_and_post_processing(real):
    pre = ge.new(opset=13)
    image = pre.op.Cast(pre.add_input("image", np.uint8, ["N", 48, 192, 3]), to=np.float32)
    pre.add_output(pre.op.Transpose(image, perm=[0, 3, 1, 2]) / 127.5 - 1, "x")
    g = ge.merge(pre, real("ocr_cls"))
    g.outputs[0].insert(lambda t: g.op.ArgMax(t, axis=1, keepdims=0))

    pixels = np.random.default_rng(0).integers(0, 256, (5, 48, 192, 3), np.uint8)
    scaled = pixels.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
    expected = run(real("ocr_cls"), {"x": scaled})[0].argmax(1)
    assert np.array_equal(run(g.check(), {"image": pixels})[0], expected)
    assert (g.outputs[0].dtype, g.outputs[0].shape) == (np.int64, ("N",))


PASSED_ON = """(float[N,4] x, float[N,4] late) => (float[N,4] y, float[N,4] a, float[N,4] c) {
    a = Neg(x) b = Tanh(a) c = Exp(b) d = Abs(c) e = Sum(d, a, late) y = Mul(e, b) }"""


@pytest.mark.parametrize("cuts", [["b"], ["b", "c"], ["a", "b", "d"]])
def test_under_an_old_runtime_no_stage_returns_an_input(monkeypatch, cuts):
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.2")
    proto, feeds = model(PASSED_ON), {"x": floats(2, 4), "late": floats(2, 4, seed=1)}
    stages, values = ge.load(proto).split(*cuts), feeds
    for stage in stages:
        assert stage.check().inputs.names == list(values) and not stage.history
        assert not set(values) & set(stage.outputs.names)
        values = dict(zip(stage.outputs.names, run(stage, values), strict=True))
    assert list(values) == list(stages.run(feeds)) == ["y", "a", "c"]
    assert np.array_equal(list(values.values()), run(proto, feeds))
    whole = stages.merge()
    assert (ops(whole), whole.outputs.names) == (ops(ge.load(proto)), ["y", "a", "c"])
    assert_same(whole, proto)
    with pytest.warns(UserWarning, match="'a' is both an input and an output"):
        assert ge.load(proto).extract("a", ["a", "b"]).outputs.names == ["a", "b"]


def test_under_a_new_runtime_what_is_passed_on_keeps_its_name(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.24.1")
    _, middle, _ = graph(PASSED_ON).split("b", "c")
    assert (middle.inputs.names, ops(middle)) == (["b", "late", "a"], {"Exp": 1})
    assert middle.outputs.names == ["c", "late", "a", "b"]
