"""What users meet in an environment that is old, or half installed."""

import sys
from types import ModuleType

import pytest

import graphedit as ge


@pytest.mark.parametrize(
    ("left", "cause"), [(None, "cannot be imported"), (ModuleType("onnxruntime"), "lost its files")]
)
def test_a_broken_onnxruntime_is_named_and_editing_goes_on(left, cause, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", left)
    g = ge.example()
    with pytest.raises(ge.RunError, match=f"{cause}.*onnxruntime-gpu"):
        g.run()
    g.node("MatMul_3").to_conv().graph.save(tmp_path / "m.onnx")
    assert len(ge.load(tmp_path / "m.onnx").find("Conv")) == 1
