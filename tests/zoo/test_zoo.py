"""The tiny models are fit to stand in for the real ones."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphedit as ge
from tests import zoo
from tests.support import data, ops, run
from zoo import cache, catalog

QDQ = "QuantizeLinear DequantizeLinear"
TELLTALE = {
    "resnet": "Conv Relu MaxPool Add GlobalAveragePool Flatten Gemm",
    "dinov2": "Conv Resize Shape Gather ConstantOfShape Expand LayerNormalization Softmax Erf",
    "distilbert": "And GreaterOrEqual GatherND IsNaN Where Range Gelu",
    "e5": "Attention GatherElements GatherND Gelu",
    "whisper": "Conv Gather Gelu LayerNormalization Softmax",
    "smollm": "Range LessOrEqual Cos Sin Neg Pow ReduceMean Sqrt Expand Sigmoid",
    "resnet_qdq": f"Conv Gemm {QDQ}",
    "dinov2_qdq": f"Conv MatMul Resize {QDQ}",
}
each_model = pytest.mark.parametrize("name", zoo.NAMES)


def load(name):
    return ge.load(zoo.path(name))


@each_model
def test_a_model_is_small_and_names_no_source_file(name):
    content = zoo.path(name).read_bytes()
    assert len(content) < 300_000
    assert re.findall(rb"site-packages|stack_trace|\w{3}\.py\b", content) == []


@each_model
def test_a_model_passes_the_check_and_round_trips_byte_for_byte(name, tmp_path):
    g = load(name).check()
    g.save(tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx").read_bytes() == data(g) == zoo.path(name).read_bytes()


@each_model
def test_a_model_is_what_the_catalog_describes(name):
    model, interface = onnx.load(zoo.path(name)), catalog.interface(name, full=False)
    declared = {
        info.name: tuple(dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim)
        for info in model.graph.input
    }
    assert declared == interface.inputs
    assert tuple(info.name for info in model.graph.output) == interface.outputs
    assert load(name).opset == catalog.ARCHITECTURES[catalog.QUANTIZED.get(name, name)].opset


@each_model
def test_a_model_has_its_telltale_operators(name):
    assert set(TELLTALE[name].split()) - set(ops(load(name))) == set()


@pytest.mark.parametrize(
    ("name", "op_type", "attribute"),
    [
        ("distilbert", "Reshape", "allowzero"),
        ("resnet_qdq", "DequantizeLinear", "axis"),
        ("dinov2_qdq", "DequantizeLinear", "axis"),
    ],
)
def test_a_model_has_its_telltale_setting(name, op_type, attribute):
    nodes = [node for node in onnx.load(zoo.path(name)).graph.node if node.op_type == op_type]
    assert attribute in {found.name for node in nodes for found in node.attribute}


@each_model
@pytest.mark.parametrize("sizes", zoo.SIZES, ids=lambda sizes: "x".join(map(str, sizes.values())))
def test_a_model_runs_and_its_outputs_are_not_degenerate(name, sizes):
    outputs = run(zoo.path(name), zoo.feeds(name, **sizes))
    for output in outputs:
        assert len(output) == (1 if name == "whisper" else sizes["batch"])
        assert 0.02 < output.std() < 5


@pytest.mark.parametrize("name", [name for name in zoo.NAMES if name != "whisper"])
def test_a_models_output_depends_on_its_input(name):
    first, second = run(zoo.path(name), zoo.feeds(name, batch=2))[0]
    assert np.abs(first - second).mean() > 0.02


def test_the_decoder_gives_the_same_logits_with_its_cache_as_without():
    whole = zoo.feeds("smollm", batch=1, length=6, past=0)
    start = {key: value[:, :4] if value.ndim == 2 else value for key, value in whole.items()}
    _, *present = run(zoo.path("smollm"), start)
    rest = whole | {key: whole[key][:, 4:] for key in ("input_ids", "position_ids")}
    rest |= zip([key for key in whole if key.startswith("past.")], present, strict=True)
    expected = run(zoo.path("smollm"), whole)[0][:, 4:]
    np.testing.assert_allclose(run(zoo.path("smollm"), rest)[0], expected, atol=1e-4)


def test_a_failed_export_leaves_nothing_and_a_finished_one_is_kept(tmp_path, monkeypatch):
    def failing(name, target):
        target.write_text("half")
        raise MemoryError

    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    monkeypatch.setattr(cache, "_write", failing)
    with pytest.raises(MemoryError):
        cache.fetch("e5")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(cache, "_write", lambda name, target: target.write_text("whole"))
    cache.fetch("e5")
    monkeypatch.setattr(cache, "_write", failing)
    assert cache.fetch("e5").read_text() == "whole"


def test_only_exporting_needs_torch():
    script = (
        "import sys, tests.zoo, zoo.__main__; print(*{'torch', 'transformers'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root).strip() == b""
