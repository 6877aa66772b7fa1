"""The presets, as data. `test_runtimes.py` holds three of them to their runtimes."""

import pytest

import graphedit as ge
from tests import zoo
from tests.support import assert_same, graph

TRIED = ["opencv", "qnn", "tract"]
NAMES = sorted([*TRIED, *"coreml nnapi webnn tensorrt rknn tidl esp_dl conv_npu".split()])
# How many operators of ONNX's own domain each source lists, Constant aside, and its bounds.
SOURCES = {
    "conv_npu": (31, {"opset": 17, "ir_version": 8, "static": True, "max_rank": 4, "layout": "nchw"}),
    "coreml": (57, {"opset": None, "max_rank": 5}),
    "esp_dl": (64, {"opset": 18}),
    "nnapi": (50, {"opset": None, "static": True, "max_rank": None}),
    "rknn": (88, {"opset": 19, "static": True}),
    "tensorrt": (146, {"opset": 20, "static": False}),
    "tidl": (74, {"opset": 21, "ir_version": 10}),
    "webnn": (97, {"opset": None}),
}  # fmt: skip


def test_they_are_listed_and_a_slip_gets_near_names():
    assert dir(ge.targets) == NAMES
    with pytest.raises(AttributeError, match="Did you mean 'tensorrt'"):
        _ = ge.targets.tensor_rt


@pytest.mark.parametrize("name", NAMES)
def test_each_tells_its_source_and_is_a_file_like_a_users(name, tmp_path):
    preset = getattr(ge.targets, name)
    assert (preset.name, preset.tried) == (name, name in TRIED)
    assert preset.source.split()[0] in str(preset)
    assert ("never on the real runtime" in str(preset)) != preset.tried
    assert set(preset.limits) <= preset.ops
    preset.save(tmp_path / "copy.toml")
    assert ge.Target.load(tmp_path / "copy.toml") == preset


@pytest.mark.parametrize("name", SOURCES)
def test_one_that_was_never_tried_follows_its_source(name):
    preset, (count, fields) = getattr(ge.targets, name), SOURCES[name]
    assert sum("." not in operator for operator in preset.ops) == count
    assert {field: getattr(preset, field) for field in fields} == fields


@pytest.mark.parametrize("name", ["dinov2", "whisper"])
def test_tidl_takes_erf_in_a_gelu_and_nowhere_else(name):
    feeds = zoo.feeds(name, batch=1)
    g = ge.load(zoo.path(name)).fit("tidl", feeds, verify=False)
    assert g.find("Erf")
    assert_same(g, zoo.path(name), feeds)
    for body in "y = Erf(x)", "h = Div(x, k) e = Erf(h) s = Add(e, k) y = Mul(x, s)":
        alone = graph(f"(float[2] x) => (float[2] y) <float k = {{1}}> {{ {body} }}")
        assert [each.node.op_type for each in alone.audit("tidl")] == ["Erf"]
