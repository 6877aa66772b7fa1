"""What points into a data file stays true when the file is written anew."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import external_data_helper, helper, numpy_helper

import graphedit as ge
from graphedit.runtime import session
from graphedit.storage import wire
from tests.storage.test_external_data import exported, layers, values
from tests.storage.test_files import exotic, written
from tests.support import floats, model, run

FEEDS = {"t0": floats(2, 64)}


def tensors(path):
    return list(wire.messages_in(onnx.load(path, load_external_data=False), "TensorProto"))


def keys(path):
    return {entry.key for tensor in tensors(path) for entry in tensor.external_data}


@pytest.fixture
def prepacked(tmp_path):
    options, path = onnxruntime.SessionOptions(), tmp_path / "m.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    for key, value in {
        "optimized_model_external_initializers_file_name": "m.bin",
        "optimized_model_external_initializers_min_size_in_bytes": "100",
        "save_external_prepacked_constant_initializers": "1",
    }.items():
        options.add_session_config_entry(f"session.{key}", value)
    onnxruntime.InferenceSession(layers(width=64).SerializeToString(), options)
    assert "prepacked_0" in keys(path)
    return path


@pytest.mark.parametrize("external", [None, True, False])
@pytest.mark.parametrize("name", ["m.onnx", "other.onnx"])
@pytest.mark.parametrize("sign", [1, -1], ids=["unedited", "edited"])
def test_a_model_with_prepacked_weights_stays_whole(prepacked, sign, name, external):
    g, target = ge.load(prepacked), prepacked.with_name(name)
    if sign < 0:
        g.tensor("w2").map_value(np.negative)
    g.save(target, external_data=external)
    (expected,) = run(layers(width=64), FEEDS)
    np.testing.assert_array_equal(run(target, FEEDS)[0], sign * expected)
    if target != prepacked:
        np.testing.assert_array_equal(run(prepacked, FEEDS)[0], expected)


def test_keys_that_may_describe_the_old_file_go_wherever_the_tensor_is(tmp_path):
    proto, path = exotic(), tmp_path / "m.onnx"
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(floats(300)))
    for scope in (proto.graph, proto.graph.node[3].attribute[0].g, proto.functions[0]):
        scope.node.append(constant)
    extra = {"checksum": "abcdef", "basepath": "/old", "index": "4096:80", "origin": "exporter"}
    data, expected = b"padding", []
    for tensor in wire.messages_in(proto, "TensorProto"):
        if len(raw := tensor.raw_data) > 1024:
            external_data_helper.set_external_data(tensor, "m.bin", len(data), len(raw))
            for key, value in extra.items():
                tensor.external_data.add(key=key, value=value)
            tensor.ClearField("raw_data")
            data += raw
            expected.append(raw)
    path.with_name("m.bin").write_bytes(data)
    ge.load(written(path, proto)).save(path)
    data, found = path.with_name("m.bin").read_bytes(), []
    for tensor in tensors(path):
        if entries := {entry.key: entry.value for entry in tensor.external_data}:
            assert list(entries) == ["location", "offset", "length", "origin"]
            found.append(data[int(entries["offset"]) :][: int(entries["length"])])
    assert found == expected and len(found) == 8


def test_a_tensor_that_holds_its_data_loses_its_old_pointer(tmp_path):
    def make():
        text = "(float[N,64] t0) => (float[N,64] y) { a = Add(t0, b) y = MatMul(a, w) }"
        return model(text, b=floats(64), w=floats(64, 64))

    path = exported(tmp_path / "m.onnx", make(), size_threshold=0)
    proto = onnx.load(path, load_external_data=False)
    for tensor, whole in zip(proto.graph.initializer, make().graph.initializer, strict=True):
        tensor.raw_data = whole.raw_data
    g = ge.load(proto)
    np.testing.assert_array_equal(g.tensor("b").value, floats(64))
    g.save(path, external_data=True)
    path.with_name("weights.bin").unlink()
    np.testing.assert_array_equal(run(path, FEEDS), run(make(), FEEDS))


@pytest.mark.parametrize("name", ["backup", "backup.pb", ".backup.onnx", "onnx_metadata"])
def test_data_that_a_model_of_any_name_shares_is_not_replaced(name, tmp_path):
    path = exported(tmp_path / "m.onnx", layers())
    other = shutil.copy(path, tmp_path / name)
    g = ge.load(path)
    g.tensor("w0").map_value(np.negative)
    g.save(path)
    assert values(ge.load(other)) == values(layers()) and values(path) == values(g)


def test_data_that_is_shared_through_a_link_is_not_replaced(tmp_path):
    other = exported(tmp_path / "other.onnx", layers(), location="link.bin")
    path = exported(tmp_path / "m.onnx", layers())
    (tmp_path / "link.bin").unlink()
    (tmp_path / "link.bin").symlink_to("weights.bin")
    g = ge.load(path)
    g.tensor("w0").map_value(np.negative)
    g.save(path)
    assert values(ge.load(other)) == values(layers()) and values(path) == values(g)


SIZES = np.ones(128, np.int64)
PARTS = ", ".join(f"p{i}" for i in range(128))
SPLIT = f"{PARTS} = Split(a, sizes)"
LITERAL = "int64[128] {" + ",".join("1" * 128) + "}"
BRANCH = "() => (float[1] p5) { %s }"
FUNCTION = '<domain: "my", opset_import: ["": 17, "my": 1]> '
READERS = {
    "initializer": f"{SPLIT} y = Neg(p5) }}",
    "constant": f"k = Constant<value = {LITERAL}>() {PARTS} = Split(a, k) y = Neg(p5) }}",
    "identity": f"i = Identity(sizes) k = Cast<to = 7>(i) {PARTS} = Split(a, k) y = Neg(p5) }}",
    "sequence": """s = SplitToSequence(a, sizes) i = Constant<value_int = 5>()
        y = SequenceAt(s, i) }""",
    "body": f"""y = If(c) <then_branch = t {BRANCH % SPLIT},
        else_branch = e {BRANCH % f"k = Constant<value = {LITERAL}>() {PARTS} = Split(a, k)"}> }}""",
    "function": f"""y = my.Outer(a, sizes) }}
        {FUNCTION} Outer (u, v) => (r) {{ r = my.Inner(u, v) }}
        {FUNCTION} Inner (a, sizes) => (r) {{ {SPLIT} r = Neg(p5) }}""",
    "in a function": f"""y = my.Own(a) }}
        {FUNCTION} Own (a) => (r) {{ sizes = Constant<value = {LITERAL}>() {SPLIT} r = Neg(p5) }}""",
    "attribute": f"""y = my.Set<given = {LITERAL}>(a) }}
        {FUNCTION} Set <given> (a) => (r) {{
            sizes = Constant<value: tensor = @given>() {SPLIT} r = Neg(p5) }}""",
}


def splitting(reader):
    start = "(float[128] x, bool c) => (float[1] y) { g = Gather(w, table) a = Add(x, g) "
    weights = {"sizes": SIZES, "w": floats(300), "table": np.arange(128)}
    return model(start + READERS[reader], imports='"my": 1', **weights)


@pytest.mark.parametrize("reader", READERS)
def test_what_inference_reads_stays_inline(reader, tmp_path, monkeypatch):
    proto, path = splitting(reader), tmp_path / "m.onnx"
    feeds = {"x": floats(128), "c": np.array(True)}
    g = ge.load(proto).save(path, external_data=True)
    assert {"w", "table"} <= {tensor.name for tensor in tensors(path) if tensor.external_data}
    onnx.checker.check_model(path, full_check=True)
    expected = run(proto, feeds)
    np.testing.assert_array_equal(run(path, feeds), expected)
    np.testing.assert_array_equal(onnxruntime.InferenceSession(path).run(None, feeds), expected)
    monkeypatch.setattr(session, "THROUGH_FILES", 0)
    np.testing.assert_array_equal(g.run(feeds)["y"], expected[0])


def test_new_sizes_stay_inline_in_a_model_that_came_external(tmp_path):
    ge.load(splitting("initializer")).save(tmp_path / "m.onnx", external_data=True)
    g = ge.load(tmp_path / "m.onnx")
    g.tensor("sizes").set_value(SIZES.copy())
    g.save(tmp_path / "m.onnx")
    assert run(tmp_path / "m.onnx", {"x": floats(128), "c": np.array(True)})[0].shape == (1,)


def test_the_indices_of_an_old_one_hot_stay_inline(tmp_path):
    text = "(float[2] x) => (float[10,20,3] y) { y = OneHot(i, depth, x) }"
    proto = model(text, opset=9, i=np.ones((10, 20), np.int64), depth=np.array(3))
    ge.load(proto).save(tmp_path / "m.onnx", external_data=True)
    feeds = {"x": floats(2)}
    np.testing.assert_array_equal(run(tmp_path / "m.onnx", feeds), run(proto, feeds))
