"""`run`, `info --node`, the commands for weights, and stages that pass nothing through."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import graphedit as ge
from tests import zoo
from tests.cli.test_cli import call, folder, process  # noqa: F401
from tests.support import NESTED, assert_same, floats, graph, run

# ruff: noqa: F811


def test_run_prints_and_saves():
    text = process("run m.onnx --inputs in.npz -o out.npz")
    (expected,) = run("m.onnx", dict(np.load("in.npz")))
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected)
    assert "float32[3,4,16]" in text and "given" in text and f"{expected.flat[0]:.6g}" in text


def test_run_takes_sizes_seeds_and_inner_tensors(call):
    def result(line):
        return json.loads(call(f"run m.onnx --json --dim batch=1 --dim length=3 {line}").out)

    found = result("--seed 4 --tensor x,Softmax_0_output")
    assert found["inputs"]["x"]["sampled"] and list(found["outputs"]) == ["x", "Softmax_0_output"]
    fed = ge.example().sample_inputs(4, {"batch": 1, "length": 3})["x"]
    np.testing.assert_array_equal(found["outputs"]["x"]["values"], fed)
    np.testing.assert_allclose(np.sum(found["outputs"]["Softmax_0_output"]["values"], -1), 1, 1e-5)
    assert result("")["outputs"]["y"]["shape"] == [1, 3, 16]


def test_run_mixes_files_typed_values_and_samples(call):
    feeds = zoo.feeds("smollm", batch=1, length=3, past=0)
    np.save("ids=1.npy", feeds["input_ids"].astype(np.int32))
    safetensors.numpy.save_file(
        {n: v for n, v in feeds.items() if "past" in n}, "cache.safetensors"
    )
    line = ["run", zoo.path("smollm"), "--inputs", "cache.safetensors", "-o", "out.safetensors"]
    line += ["--feed", "input_ids=ids=1.npy", "--feed", "position_ids=[[0, 1, 2]]"]
    assert "int64[1,3]" in call(line).out
    call([*line, "--feed", "attention_mask = [[1,1,1]]"])
    logits = safetensors.numpy.load_file("out.safetensors")["logits"]
    np.testing.assert_array_equal(logits, run(zoo.path("smollm"), feeds)[0])


def test_run_shows_any_kind_of_result(call):
    g = ge.new()
    x, text = g.add_input("x", np.float32, [2]), g.add_input("text", str, [1])
    g.add_output(g.op.Log(x), "[red]log").add_output(g.op.SplitToSequence(x), "parts")
    g.add_output(x[:0], "empty").add_output(x > 0, "flags").add_output(text[0], "word").save(
        "k.onnx"
    )
    line = ["run", "k.onnx", "--feed", "x=[-1,1]", "--feed", 'text=["a=\\u001b"]']
    out = call([*line, "-o", "out.npz"]).out
    assert (
        "[red]log" in out and "1 not finite" in out and "False, True" in out and "\x1b" not in out
    )
    assert (np.load("out.npz")["parts.1"], np.load("out.npz")["word"]) == (1, "a=\x1b")
    assert json.loads(call([*line, "--json"]).out)["outputs"]["[red]log"]["values"] == ["NaN", 0]


def test_info_on_one_node(call):
    text = process("info m.onnx --node MatMul_3")
    assert "w_output" in text and "float32[batch,length,16]" in text and "Add_0" in text
    assert call("info m.onnx --node MatMul_3_output").out.split() == text.split()
    found = json.loads(call("info m.onnx --node Mul_0 --json").out)
    assert (found["op_type"], found["tensors"]["scale"]["values"]) == ("Mul", [0.25])
    assert found["tensors"]["Mul_0_output"]["consumers"] == ["Softmax_0"]
    graph(NESTED).save("nested.onnx")
    assert "deep" in call("info nested.onnx --node n_u").out


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])
def test_weights_go_from_one_model_to_another(call, name):
    ge.example().load_weights({"w_up": floats(16, 32)}).save("tuned.onnx")
    call(f"save-weights tuned.onnx -o {name}")
    assert "Loaded 9 of 9 arrays." in call(f"load-weights m.onnx {name} -o out.onnx").out
    assert_same(ge.load("out.onnx"), ge.load("tuned.onnx"))
    np.savez("some.npz", scale=2, other=1)
    out = call("load-weights m.onnx some.npz --no-strict -o out.onnx").out
    assert "Skipped other" in out and ge.load("out.onnx").tensor("scale").value == 2


def test_weights_are_listed_with_their_readers(call):
    lines = call(["weights", zoo.path("smollm")]).out.splitlines()
    (head,) = [line for line in lines if "/model/lm_head/MatMul" in line]
    assert head.startswith("onnx::MatMul_")
    listed = json.loads(call("weights m.onnx --json").out)["weights"]
    assert {
        "name": "w_up",
        "type": "float32[16,32]",
        "size": 2048,
        "read_by": ["MatMul_6"],
    } in listed


def test_stages_without_passthrough_merge_again(call):
    cuts = "Softmax_0_output LayerNormalization_0_output Relu_0_output"
    found = json.loads(call(f"split m.onnx {cuts} --no-passthrough -o stages --json").out)
    assert found["stages"][2]["outputs"] == ["Relu_0_output"] and found["outputs"] == ["y"]
    call(["merge", *found["paths"], "-o", "whole.onnx"])
    assert ge.load("whole.onnx").inputs.names == ["x"]
    assert_same(ge.load("whole.onnx"), ge.example())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run m.onnx --feed x", "x=image.npy"),
        ("run m.onnx --feed x=1,2", "[[1,2,3]]"),
        ("run m.onnx --feed x=[[1],[1,2]]", "The feed for 'x' cannot be used"),
        ("run m.onnx --feed x=null", "'x'"),
        ("run m.onnx --feed x={}", "'x'"),
        ("run m.onnx --feed x=[1]", "rank"),
        ("run m.onnx --feed z=1", "no input 'z'"),
        ("run m.onnx --feed x=absent.npy", "cannot be read"),
        ("run m.onnx --feed x=in.npz", "not an .npy"),
        ("run m.onnx --feed x=object.npy", "pickle"),
        ("run m.onnx --feed x=cut.npy", "truncated"),
        ("run m.onnx --inputs cut.npy", "has no name"),
        ("run m.onnx --tensor Relu_output", "Did you mean"),
        ("run m.onnx -o out.onnx", ".npz or .safetensors"),
        ("run m.onnx -o m.onnx", "would replace"),
        ("info m.onnx --node Matmul_3", "Did you mean 'MatMul_3'"),
        ("info m.onnx --node w_up", "read it: 'MatMul_6'"),
        ("info m.onnx --node Relu_0 --optimized", "does not go with"),
        ("save-weights m.onnx -o out.onnx", ".npz or .safetensors"),
        ("load-weights m.onnx in.npz -o out.onnx", "--no-strict"),
        ("load-weights m.onnx m.onnx -o out.onnx", "graphedit save-weights"),
    ],
)
def test_an_error_is_a_line_or_two(call, line, said):
    np.save("object.npy", np.array([{}]))
    np.save("cut.npy", floats(9))
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:-1])
    out, err = call(line, 2)
    assert said in err and len(err.splitlines()) <= 2 and "TRACEBACK" not in err
    assert not out and not Path("out.onnx").exists()
