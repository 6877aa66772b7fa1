import json
from pathlib import Path

import pytest

import graphedit as ge
from tests.cli.test_cli import call, folder  # noqa: F401
from tests.support import assert_same, floats, graph

# ruff: noqa: F811
SIZES = "--dim batch=1 --dim length=8"
FEEDS = {"x": floats(1, 8, 16)}


@pytest.fixture
def stuck():
    text = "(float[2,4] x) => (float[2,4] y) { a = Relu(x) b = Acos(a) y = Neg(b) }"
    graph(text).save("stuck.onnx")
    ge.Target("chip", ops=["Max", "Neg"]).save("chip.toml")


def test_targets(call):
    listed = call("targets").out
    assert all(name in listed for name in dir(ge.targets))
    assert [each["name"] for each in json.loads(call("targets --json").out)] == dir(ge.targets)
    assert "LayerNormalization" in call("targets qnn").out
    assert ge.Target(**json.loads(call("targets --target qnn --json").out)) == ge.targets.qnn
    call("targets qnn -o mine.toml")
    assert ge.Target.load("mine.toml") == ge.targets.qnn
    assert "Target qnn" in call("targets mine.toml").out
    assert "'qnn'" in call("targets qnm", 2).err
    assert "Name one" in call("targets -o all.toml", 2).err
    assert "no model" in call("targets qnn -o m.onnx", 2).err


def test_audit(call, stuck):
    assert "free sizes" in call("audit m.onnx --target qnn", 1).out
    assert "fits" in call(f"audit m.onnx -t qnn {SIZES}").out
    found = json.loads(call("audit stuck.onnx --target chip.toml --json", 1).out)
    assert [(v["op_type"], v["mendable"]) for v in found["violations"]] == [
        ("Relu", "yes"),
        ("Acos", "no"),
    ]
    assert "--target" in call("audit m.onnx", 2).err


def test_fit(call):
    ge.targets.qnn.without("Relu").save("chip.toml")
    assert "fits qnn, verified" in call(f"fit m.onnx --target chip.toml {SIZES} -o out.onnx").out
    assert not ge.load("out.onnx").audit("chip.toml")
    assert_same(ge.load("out.onnx"), ge.example(), FEEDS)
    assert "already fits" in call("fit out.onnx --target chip.toml -o again.onnx").out
    step = json.loads(call("fit m.onnx -t chip.toml --inputs in.npz -o fed.onnx --json").out)
    assert step["audit"]["fits"] and step["removed"]["Relu"] == 1
    assert ge.load("fed.onnx").inputs[0].shape == (3, 4, 16)
    assert "verified" not in call(f"fit m.onnx -t qnn {SIZES} --no-verify -o out.onnx").out


def test_a_fit_that_fails_names_options(call, stuck):
    assert "--dim batch=N --dim length=N" in call("fit m.onnx -t qnn -o out.onnx", 2).err
    printed = call("fit stuck.onnx -t chip.toml -o out.onnx", 2)
    assert "Acos" in printed.out and "--partial" in printed.err and not Path("out.onnx").exists()
    assert "Acos" in call("fit stuck.onnx -t chip.toml -o out.onnx --partial").out
    assert [node.op_type for node in ge.load("out.onnx").nodes] == ["Max", "Acos", "Neg"]


def test_fit_approximately(call):
    graph("(float[2,4] x) => (float[2,4] y) { y = Erf(x) }").save("erf.onnx")
    ge.targets.qnn.without("Gelu").save("chip.toml")
    assert "--approximate" in call("fit erf.onnx -t chip.toml -o out.onnx", 2).err
    call("fit erf.onnx -t chip.toml -o out.onnx --approximate")
    assert not ge.load("out.onnx").find("Erf")


def test_lower(call):
    assert "verified" in call("lower m.onnx Relu,Abs --verify -o out.onnx").out
    assert not ge.load("out.onnx").find("Relu")
    assert json.loads(call("lower m.onnx Relu -o out.onnx --json").out)["removed"] == {"Relu": 1}
    assert "'Relu'" in call("lower m.onnx Rleu -o out.onnx", 2).err


def test_partition(call, stuck):
    ge.targets.qnn.without("Softmax").save("npu.toml")
    assert "--dim batch=N" in call("partition m.onnx -t npu.toml").err
    assert "CPU" in call(f"partition m.onnx -t npu.toml {SIZES} --verify -o parts").out
    call(["merge", *sorted(Path("parts").iterdir()), "-o", "whole.onnx"])
    assert_same(ge.load("whole.onnx"), ge.example(), FEEDS)
    printed = call("partition stuck.onnx -t chip.toml -o parts --json")
    found = json.loads(printed.out)
    assert [stage["on_target"] for stage in found["stages"]] == [False, True]
    assert len(found["paths"]) == 2
    assert "stage_2.onnx" in printed.err
    assert "fit --partial" in call("partition stuck.onnx -t chip.toml").err
    assert "replace the model" in call("partition parts/stage_0.onnx -t qnn -o parts", 2).err


def test_verify_through_a_runner(call):
    Path("sim.py").write_text(
        "import graphedit as ge\n"
        "def right(path, feeds): return ge.load(path).run(feeds)\n"
        "def wrong(path, feeds):\n"
        "    g = ge.load(path)\n"
        "    g.find('Relu').replace('Tanh')\n"
        "    return g.run(feeds)\n"
    )
    call("verify m.onnx m.onnx --runner sim.py:right")
    found = json.loads(call("verify m.onnx m.onnx --runner sim.py:wrong --json", 1).out)
    assert found["first_divergence"] == "Relu_0_output"
    assert "sim.py:run" in call("verify m.onnx m.onnx --runner sim.py", 2).err
