"""Stages with and without passthrough, which both stand for the whole model."""

import itertools
import pickle
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import graphedit as ge
from tests import zoo
from tests.support import LOOP, assert_same, floats, graph, model, ops, run

# Outputs that are early, a cut, an input and a constant; inputs that are late, unread and optional.
AWKWARD = """(float[N,4] late, float[N,4] unread, float[N,4] x, float[4] w, float[N,4] echo)
    => (float[N,4] y, float[N,4] echo, float[N,4] side, float[4] k, float[N,4] b, float[N,4] x,
        float[N,4] a) {
    k = Neg(v) a = Mul(x, k) b = Add(a, w) side = Abs(a) c = Tanh(b) d = Sum(c, a, late, w)
    e = Sigmoid(d) y = Sum(e, a, k) }"""


def in_turn(stages, feeds):
    values = dict(feeds)
    for stage in stages:
        onnx.checker.check_model(stage.check().to_model(), full_check=True)
        values |= zip(stage.outputs.names, run(stage, values), strict=True)
    return values


def assert_only_its_own(stage):
    assert all(tensor.consumers for tensor in stage.inputs)
    assert not any(tensor.is_input for tensor in stage.outputs)


@pytest.mark.parametrize("passthrough", [True, False])
@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_a_pipeline_covers_the_whole_interface_in_order(count, passthrough):
    proto = model(AWKWARD, w=floats(4), v=floats(4, seed=1))
    g = ge.load(proto)
    fed = {name: floats(3, 4, seed=seed) for seed, name in enumerate(g.inputs.names)}
    for cuts in itertools.combinations("abcde", count):
        stages = g.split(*cuts, passthrough=passthrough)
        whole = stages.merge()
        assert (whole.inputs.names, whole.outputs.names) == (g.inputs.names, g.outputs.names)
        assert not whole.history and list(stages.run()) == g.outputs.names
        for feeds in (fed, fed | {"w": floats(4, seed=5)}):
            expected = dict(zip(g.outputs.names, run(proto, feeds), strict=True))
            assert list(stages.run(feeds)) == list(expected)
            np.testing.assert_equal(stages.run(feeds), expected)
            np.testing.assert_equal(run(whole.check(), feeds), list(expected.values()))
        for stage in [] if passthrough else stages:
            assert_only_its_own(stage)
    stages.verify(g)


def test_a_tensor_skips_the_stages_that_do_not_read_it(monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.2")  # No copies are needed here.
    g = graph(AWKWARD, w=floats(4), v=floats(4))
    stages = g.split("b", "c", passthrough=False)
    assert [(s.inputs.names, s.outputs.names) for s in stages] == [
        (["x"], ["b", "side", "a"]),
        (["b"], ["c"]),
        (["c", "late", "a"], ["y", "k"]),
    ]
    assert stages.to_dict()["outputs"] == g.outputs.names
    assert "pass nothing through" in repr(stages)
    assert pickle.loads(pickle.dumps(stages)).merge().outputs.names == g.outputs.names
    with pytest.raises(ge.RunError, match="no input 'lat'.*'late'"):
        stages.run({"lat": floats(2, 4)})


def test_some_of_the_stages_and_edited_ones():
    text = "(float[N] x) => (float[N] y) { a = Neg(x) b = Exp(a) c = Tanh(b) y = Add(c, a) }"
    stages, x = graph(text).split("b", "c", passthrough=False), floats(3)
    first = stages[:2].run({"x": x})
    assert list(first) == stages[:2].merge().outputs.names == ["a", "c"]
    np.testing.assert_allclose(stages[2:].run(first)["y"], np.tanh(np.exp(-x)) - x, atol=1e-6)

    assert stages[:].merge().outputs.names == ["y"] and stages[:0].run() == {}

    stages[1].add_output(-stages[1].tensor("c"), "probe")
    stages[2].tensor("y").rename("result")
    assert list(stages.run({"x": x})) == stages.merge().outputs.names == ["probe", "result"]


def test_verify_sees_an_early_output_that_changed():
    g = graph(AWKWARD, w=floats(4), v=floats(4))
    stages = g.split("c", passthrough=False)
    stages[0].node("n_side").replace("Neg")
    with pytest.raises(ge.VerificationError, match="side"):
        stages.verify(g)


def test_what_a_body_reads_is_taken():
    stages = graph(LOOP).split("z", passthrough=False)
    assert [s.inputs.names for s in stages] == [["x"], ["z", "x"]]
    assert_same(stages.merge(), model(LOOP))


def test_a_cache_stays_with_its_layer():
    """Each layer asks the first cache for its length, and returns its own through a Cast."""
    g = ge.new(opset=17)
    h = g.add_input("x", np.float32, ["L", 4])
    pasts = [g.add_input(f"past{n}", np.float32, ["P", 4]) for n in range(3)]
    cuts = []
    for n, past in enumerate(pasts):
        keys = g.op.Concat(past, h, axis=0)
        g.add_output(keys.astype(np.float16), f"present{n}")
        length = g.op.Shape(g.op.Identity(pasts[0]))[0].astype(np.float32)
        cuts.append(h := g.op.Tanh(h @ keys.T @ keys) + length)
    stages = g.add_output(h, "y").split(*cuts[:2], passthrough=False)
    for n, stage in enumerate(stages):
        ports = [*stage.inputs, *stage.outputs]
        assert [t.name for t in ports if t.ndim == 2 and "P" in t.shape[0]] == [
            f"past{n}",
            f"present{n}",
        ]
    assert ops(stages.merge()) == ops(g)
    for length in (0, 3):
        feeds = {"x": floats(2, 4)} | {f"past{n}": floats(length, 4, seed=n) for n in range(3)}
        values = in_turn(stages, feeds)
        np.testing.assert_equal([values[name] for name in g.outputs.names], run(g, feeds))


@pytest.mark.parametrize("assumes", [False, True])
def test_each_stage_of_a_decoder_has_its_own_cache(assumes, tmp_path):
    g = ge.load(zoo.path("smollm"))
    if assumes:
        g.assume(total="past + length")
    cuts = [f"/model/model/layers.{n}/Add_1_output_0" for n in (0, 1)]
    stages = g.split(*cuts, passthrough=False).verify(g)
    for stage, layers in zip(stages, ["0000", "1111", ""], strict=True):
        assert_only_its_own(stage)
        names = " ".join(stage.inputs.names + stage.outputs.names)
        assert "".join(re.findall(r"(?:past|present)\.(\d+)\.", names)) == layers
        assert stage.run()
    saved, whole = list(map(ge.load, stages.save(tmp_path))), stages.merge()
    assert [(t.name, t.shape) for t in whole.inputs + whole.outputs] == [
        (t.name, t.shape) for t in g.inputs + g.outputs
    ]
    for sizes in zoo.SIZES:
        feeds = zoo.feeds("smollm", **sizes)
        expected, values = run(g, feeds), in_turn(saved, feeds)
        np.testing.assert_equal([values[name] for name in g.outputs.names], expected)
        np.testing.assert_equal(list(stages.run(feeds).values()), expected)
        np.testing.assert_equal(run(whole, feeds), expected)
    assert dict(whole.metadata) == dict(g.metadata)
    assert not saved[1].fix_dims(batch=1, length=2, past=3).dynamic_tensors
    assert list(stages.run({"input_ids": [[1, 2, 3]]})) == g.outputs.names
