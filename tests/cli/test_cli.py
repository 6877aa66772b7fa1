"""Each command as a process. Variations on their arguments call `main`, which starts faster."""

import json
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.cli.app import main
from tests.support import CHAIN, assert_same, graph, model

COMMANDS = "demo info blocks cost activations run weights save-weights load-weights diff compare verify json draw explore simplify apply fix-shapes convert targets audit fit lower partition extract split merge".split()  # fmt: skip
COMMAND = [sys.executable, "-m", "graphedit"]
CUT = "LayerNormalization_0_output"
PASSES = """
import graphedit as ge

def leaky(g):
    g.find("Relu").replace("LeakyRelu")

def broken(g):
    1 / 0

@ge.rule(lambda op, x: op.Relu(x))
def relu_to_max(op, x):
    return op.Max(x, 0)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "GRAPHEDIT_TRACEBACK", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    g = ge.example().save("m.onnx")
    np.savez("in.npz", x=np.ones((3, 4, 16), np.float32))
    g.node("Relu_0").remove().save("bad.onnx")
    Path("mine.py").write_text(PASSES)


def words(line):
    return shlex.split(line) if isinstance(line, str) else list(map(str, line))


def process(line, status=0, **environment):
    done = subprocess.run(
        [*COMMAND, *words(line)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | environment,
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture
def call(capsys):
    def call(line, status=0):
        assert main(words(line)) == status, capsys.readouterr()
        return capsys.readouterr()

    return call


def test_demo():
    assert "Converted 6 of 8 MatMuls" in process("demo")
    assert_same(ge.load("example.conv.onnx"), ge.example())


def test_demo_audits_fits_and_verifies(call):
    text = call("demo --target conv_npu --dim length=7").out
    assert text.index("MatMul: not supported") < text.index("model fits") < text.index("Verified")
    fitted = ge.load("example.conv_npu.onnx")
    assert not fitted.audit("conv_npu") and fitted.inputs[0].shape[1] == 7
    assert_same(fitted, ge.example(), fitted.sample_inputs())


def test_cost_blocks_and_activations(call):
    for command, key in ("info", "cost"), ("cost", None):
        line = f"{command} m.onnx --dim batch=1 --dim length=8"
        found = json.loads(call(f"{line} --json").out)
        assert found.get(key, found)["macs"] == 18432 and "18.4 k" in call(line).out
    assert "batch=1, length=1" in call("info m.onnx").out
    assert "no symbol 'size'" in call("info m.onnx --dim size=1", 2).err
    assert json.loads(call("blocks m.onnx --json").out)["nodes"] == 16
    found = json.loads(call("activations m.onnx --inputs in.npz --json").out)
    assert found["tensors"]["x"]["mean"] == 1 and not found["sampled"]


def test_demo_on_a_real_model(real, call):
    assert "Converted 9 of 13" in call(["demo", real("ocr_rec"), "--dim", "x=1x3x48x320"]).out
    graph(CHAIN).save("chain.onnx")
    assert "nothing was saved" in call("demo chain.onnx").out


def test_info(real):
    assert '"nodes": 163' in process(["info", real("silero"), "--json"])
    text = process(["info", real("silero"), "--optimized"], COLUMNS="80")
    assert "163, with 2 subgraphs" in text and max(map(len, text.splitlines())) <= 80


def test_diff(call):
    assert "No changes" in process("diff m.onnx m.onnx")
    listed = json.loads(process("diff m.onnx m.onnx bad.onnx --json", 1))
    assert [entry["same"] for entry in listed] == [True, False]
    assert "Relu_0" in call("diff m.onnx bad.onnx --all", 1).out


def test_compare(call):
    found = json.loads(process("compare m.onnx m.onnx --inputs in.npz --runs 5 --json"))
    assert found["equal"] and found["timed_shapes"] == {"x": [3, 4, 16]}
    assert "different" in call("compare m.onnx bad.onnx", 1).out
    call("compare m.onnx bad.onnx --atol 100 --runs 0")
    graph("(float[1] x) => (float[1] y) { y = my.Op(x) }", imports='"my": 1').save("odd.onnx")
    assert "cannot load" in call("compare odd.onnx odd.onnx", 2).err


def test_verify(call):
    assert "the same" in process("verify m.onnx m.onnx --exact --dim batch=3")
    found = json.loads(call("verify m.onnx bad.onnx --json", 1).out)
    assert (found["equal"], found["first_divergence"]) == (False, "MatMul_7_output")


def test_json(call):
    printed = json.loads(process("json m.onnx"))
    call("json m.onnx -o m.json")
    assert (
        printed == json.loads(Path("m.json").read_text()) and len(printed["graph"]["nodes"]) == 16
    )


def test_draw(call):
    process("draw m.onnx -o all.svg")
    call("draw m.onnx --node Relu_0 --depth 1 -o near.png")
    call("draw m.onnx --diff bad.onnx -o diff.svg")
    assert all("Relu" in Path(name).read_text("utf-8") for name in ("all.svg", "diff.svg"))
    assert Path("near.png").read_bytes().startswith(b"\x89PNG")


def test_simplify():
    g = ge.example()
    g.node("Relu_0").insert_after("Identity").graph.save("idle.onnx")
    text = process("simplify idle.onnx --dim batch=1 -o out.onnx")
    assert re.search(r"Identity +1 +0", text) and "latency" in text
    assert_same(ge.load("out.onnx"), g)


def test_apply(call):
    text = process("apply m.onnx matmul_to_conv mine.py:relu_to_max --verify -o out.onnx")
    assert "relu_to_max" in text and len(ge.load("out.onnx").find(["Conv", "Max"])) == 7
    assert "leaky" in call("apply m.onnx mine.py:leaky --inputs in.npz -o no.onnx", 1).err
    assert not Path("no.onnx").exists()
    done = json.loads(call("apply m.onnx mine.py:leaky remove-unused -o m.onnx --json").out)
    assert done["added"] == {"LeakyRelu": 1} and ge.load("m.onnx").find("LeakyRelu")


def test_optimize(call):
    ge.example().node("Relu_0").insert_after("Identity").graph.save("idle.onnx")
    text = call("optimize idle.onnx --verify -o out.onnx").out
    assert "Identity" in text and "verified" in text and not ge.load("out.onnx").find("Identity")
    call("optimize idle.onnx --skip remove-no-ops,fold_shapes -o kept.onnx")
    assert ge.load("kept.onnx").find("Identity")
    assert json.loads(call("optimize idle.onnx -o out.onnx --json").out)["label"] == "optimize"
    assert "fold_shapes" in call("optimize idle.onnx --skip fold_shape -o no.onnx", 2).err


def test_fix_shapes(call):
    assert "float32[2,8,16]" in process(
        "fix-shapes m.onnx --dim batch=2 --dim length=8 -o out.onnx"
    )
    call("fix-shapes out.onnx --batch N -o free.onnx")
    assert ge.load("free.onnx").outputs[0].shape == ("N", 8, 16)


@pytest.mark.parametrize(
    "shape", ["1,8,16", "1x8x16", "1X8X16", "[1, 8, 16]", "(1,8,16,)", "1 8 16"]
)
def test_shapes_may_be_typed_in_several_ways(call, shape):
    call(["fix-shapes", "m.onnx", "--dim", f"x={shape}", "-o", "out.onnx"])
    assert ge.load("out.onnx").outputs[0].shape == (1, 8, 16)


@pytest.mark.parametrize("typed", ["8", " 8", "+8", "08"])
def test_a_batch_in_digits_is_a_number(call, typed):
    call(["fix-shapes", "m.onnx", "--batch", typed, "-o", "out.onnx"])
    assert ge.load("out.onnx").inputs[0].shape[0] == 8


@pytest.mark.parametrize("setting", ["default", "ignore", "error"])
def test_a_warning_is_a_plain_line(call, setting):
    text = """(float[N] x) => (float[N] y) <bool never = {0}> { y = If(never) <
        then_branch = t () => (float[N] a) { a = %s(x) },
        else_branch = e () => (float[N] b) { b = Relu(x) }> }"""
    for op_type in ("Neg", "Abs"):
        graph(text % op_type).save(f"{op_type}.onnx")
    with warnings.catch_warnings(action=setting, category=ge.VerificationWarning):
        lines = call("verify Neg.onnx Abs.onnx").err.splitlines()
    assert lines[0].startswith("warning: ") and "then_branch" in lines[0]
    assert all(line.startswith(("warning: ", "hint: ")) and ".py" not in line for line in lines)


def test_a_vector_takes_a_single_size(call):
    graph("(float[N] x) => (float[N] y) { y = Neg(x) }").save("v.onnx")
    assert "float32[5]" in call("fix-shapes v.onnx --dim x=5 -o out.onnx").out


def test_convert(call):
    process("convert m.onnx --opset 17 --ir-version 8 --external-data --verify -o out.onnx")
    g = ge.load("out.onnx")
    assert (g.opset, g.ir_version) == (17, 8) and Path("out.onnx.data").exists()
    call("simplify out.onnx -o out.onnx")
    call("convert out.onnx --single-file -o one.onnx")
    assert_same(ge.load(Path("one.onnx").read_bytes()), ge.example())


def test_extract():
    process("extract m.onnx --from Add_1_output --to Relu_0_output,MatMul_7_output -o out.onnx")
    assert ge.load("out.onnx").nodes.names == ["Relu_0", "MatMul_7"]


def test_split_and_merge(call):
    assert CUT in call("split m.onnx").out
    paths = json.loads(process(f"split m.onnx {CUT} -o stages --json"))["paths"]
    process(["merge", *paths, "-o", "whole.onnx"])
    assert_same(ge.load("whole.onnx"), ge.example())
    call("merge m.onnx m.onnx --connect y=x -o twice.onnx")
    assert len(ge.load("twice.onnx").find("Softmax")) == 2
    assert "would replace" in call(["split", paths[0], "Softmax_0_output", "-o", "stages"], 2).err


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("info mm.onnx", "Did you mean 'm.onnx'"),
        ("info mine.py", "mine.py"),
        ("inform m.onnx", "No such command"),
        ("simplify m.onnx", "Missing option"),
        ("verify m.onnx m.onnx --dim batch", "batch=2"),
        ("verify m.onnx m.onnx --dim batch=-1", "no size"),
        ("verify m.onnx m.onnx --dim batch=1.5", "no size"),
        ("verify m.onnx m.onnx --dim bach=1", "Did you mean 'batch'"),
        ("verify m.onnx m.onnx --dim batch=1 --dim batch=2", "two sizes"),
        ("verify m.onnx m.onnx --inputs absent.npz", "cannot be read"),
        ("verify m.onnx m.onnx --inputs mine.py", "not an .npz"),
        ("compare m.onnx m.onnx --inputs unnamed.npz", "no input 'arr_0'"),
        ("verify m.onnx m.onnx --inputs objects.npz", "cannot be read"),
        ("apply m.onnx fuse_gely -o out.onnx", "Did you mean 'fuse_gelu'"),
        ("apply m.onnx mine.py -o out.onnx", "mine.py:my_pass"),
        ("apply m.onnx mine.py:leeky -o out.onnx", "Did you mean 'leaky'"),
        ("apply m.onnx mine.py:broken -o out.onnx", "line 8 of mine.py: ZeroDivisionError"),
        ("apply m.onnx absent.py:f -o out.onnx", "not a file"),
        ("apply m.onnx m.onnx:f -o out.onnx", "cannot be imported"),
        ("fix-shapes m.onnx --batch 1,024 -o out.onnx", "plain digits"),
        ("fix-shapes m.onnx --batch 1.5 -o out.onnx", "plain digits"),
        ("fix-shapes m.onnx --batch 1e3 -o out.onnx", "plain digits"),
        ("fix-shapes m.onnx --batch=-1 -o out.onnx", "no batch size"),
        ("fix-shapes m.onnx --batch 0 -o out.onnx", "no batch size"),
        ("fix-shapes m.onnx --dim batch=1,024 -o out.onnx", "plain digits"),
        ("fix-shapes m.onnx --dim x=1,024,16 -o out.onnx", "plain digits"),
        ("verify m.onnx m.onnx --dim length=1,500", "plain digits"),
        ("fix-shapes m.onnx -o out.onnx", "Say what to fix"),
        ("fix-shapes m.onnx --dim z=1,2 -o out.onnx", "no input 'z'"),
        ("convert m.onnx --opset 999 -o out.onnx", "no opset 999"),
        ("convert m.onnx -o absent/out.onnx", "Cannot save"),
        ("convert m.onnx --external-data --single-file -o out.onnx", "only one"),
        ("split m.onnx x -o stages", "lists good cuts"),
        ("extract m.onnx --to Relu_output -o out.onnx", "Did you mean"),
        (f"split m.onnx {CUT}", "-o FOLDER"),
        ("merge m.onnx -o out.onnx", "two or more"),
        ("json m.onnx -o ./m.onnx", "would replace"),
        ("draw m.onnx --node a --scope b -o out.svg", "only one"),
    ],
)
def test_an_error_is_a_line_or_two(call, line, said):
    np.savez("unnamed.npz", np.ones(3))
    np.savez("objects.npz", x=np.array([{}]))
    before = Path("m.onnx").read_bytes()
    out, err = call(line, 2)
    assert said in err and len(err.splitlines()) <= 2 and not out
    assert Path("m.onnx").read_bytes() == before and not Path("out.onnx").exists()


def test_an_error_ends_the_process_with_2():
    assert not process("info absent.onnx", 2)


def test_names_stay_text(call, monkeypatch):
    name = "[red]a[/b]\x1b[2J"
    proto = model(CHAIN)
    proto.graph.node[0].name = proto.producer_name = name
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    onnx.save(proto, "odd.onnx")
    monkeypatch.setenv("FORCE_COLOR", "1")
    for line, status in [("info", 0), ("diff m.onnx", 1), ("extract --to a -o out.onnx", 0)]:
        out = call(f"{line} odd.onnx", status).out
        assert "[red]a[/b]\\x1b[2J" in out and "\x1b[2J" not in out
    assert "\x1b" not in call("verify odd.onnx odd.onnx --dim x=1,2", 2).err


def test_colour_follows_the_reader(call, monkeypatch):
    assert "\x1b" not in call("diff m.onnx bad.onnx", 1).out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[31m" in call("diff m.onnx bad.onnx", 1).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[31m" not in call("diff m.onnx bad.onnx", 1).out


def test_an_ascii_terminal():
    assert "m.onnx -> bad.onnx" in process("diff m.onnx bad.onnx", 1, PYTHONIOENCODING="ascii")


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe in another way")
def test_a_closed_pipe_is_no_error():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "info", "m.onnx"], **pipes) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(call, command):
    assert f"Example: graphedit {command}" in re.sub(
        r"\x1b\[[\d;]*m", "", call([command, "-h"]).out
    )


def test_help_loads_no_runtime(call):
    script = (
        "import sys; from graphedit.cli.app import main; main([]); main(['simplify', '--help']);"
        "assert not {'onnxruntime', 'onnxsim'} & set(sys.modules)"
    )
    text = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert all(command.encode() in text for command in COMMANDS)
    assert ge.__version__ in call("--version").out


def test_the_manuals_commands_run(call):
    text = (Path(__file__).parents[2] / "docs" / "command.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    for line in re.findall(r"^graphedit (.*)", text, re.MULTILINE):
        call(line, int(line.startswith(("diff", "verify", "audit"))))
