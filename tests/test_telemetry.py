"""Nothing leaves the machine. No process here runs onnxruntime with its telemetry on."""

import os
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

import graphedit as ge

ROOT = Path(__file__).parents[1]
VARIABLE = "ORT_DISABLE_TELEMETRY"
# Python runs this as it starts. It ends the process just before onnxruntime would be imported.
WATCHER = f"""
import os, sys

class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            with open("seen", "w") as file:
                file.write(os.environ.get("{VARIABLE}", "unset"))
            os._exit(0)

sys.meta_path.insert(0, Watcher())
"""


def script(text):
    return ["-c", f"import graphedit as ge; {text}"]


ROUTES = {
    "run": script("ge.example().run()"),
    "onnxsim": script("ge.example().simplify()"),
    "a runtime's operator": script("ge.example().op.Gelu('x', domain='com.microsoft')"),
    "the user's import of a tool": script("from onnxruntime import quantization"),
    "a child process": script(
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import onnxruntime'])"
    ),
    "the demo": ["-m", "graphedit", "demo"],
    "the tests": ["-c", "import tests.support"],
    "the benchmarks": ["-c", "import benchmarks.__main__"],
    "a peer in the benchmarks": ["-c", "import benchmarks, onnxruntime"],
    "the zoo": ["-c", "import zoo.quantize"],
}


def seen_at_import(arguments, folder, **given):
    (folder / "sitecustomize.py").write_text(WATCHER)
    env = {name: value for name, value in os.environ.items() if name != VARIABLE}
    env |= {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", **given}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=env, check=True)
    return (folder / "seen").read_text()


@pytest.mark.parametrize("route", ROUTES)
def test_telemetry_is_off_before_onnxruntime_is_imported(route, tmp_path):
    assert seen_at_import(ROUTES[route], tmp_path) == "1"


@pytest.mark.parametrize("value", ["0", ""])
def test_the_users_setting_stands(value, tmp_path):
    assert seen_at_import(ROUTES["run"], tmp_path, **{VARIABLE: value}) == value


def test_the_watcher_sees_an_import_that_comes_first(tmp_path):
    assert seen_at_import(["-c", "import onnxruntime, graphedit"], tmp_path) == "unset"


@pytest.mark.parametrize(("value", "is_silenced"), [("1", True), ("0", False)])
def test_an_onnxruntime_that_was_imported_first_is_told_too(value, is_silenced, monkeypatch):
    calls = []
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: calls.append(None))
    monkeypatch.setenv(VARIABLE, value)  # onnxruntime has read it by now.
    ge.example().run()
    assert bool(calls) == is_silenced


def test_no_work_opens_a_socket(tmp_path):
    text = """
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.")) and os._exit(9))
import graphedit as ge
g = ge.example().simplify().convert_opset(17).save("m.onnx")
g.verify(ge.example())
print(*(shown._repr_html_() for shown in (g, g.stats(), g.diff(ge.example()))))
"""
    subprocess.run([sys.executable, "-c", text], cwd=tmp_path, check=True, capture_output=True)
