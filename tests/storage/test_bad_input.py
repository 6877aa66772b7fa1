"""Files that are no models, the forms that models really come in, and the limits."""

import gzip
import io
import os
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphedit as ge
from graphedit import limits
from graphedit.storage import blobs, wire
from tests.storage.test_files import exotic, heavy, python, written
from tests.support import CHAIN, LOOP, data, floats, model

TEXT_FORMATS = ["json", "textproto", "onnxtxt"]


def zipped():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return stream.getvalue()


def safetensors(length):
    return struct.pack("<Q", length) + b'{"w":{"dtype":"F32"}}'.ljust(length) + bytes(8)


NO_MODELS = {
    "empty": (b"", "is empty. Download"),
    "truncated": (model(CHAIN).SerializeToString()[:40], "truncated.*again"),
    "truncated weights": (heavy().SerializeToString()[:1_200_000], "truncated.*again"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "html": (b"\n<!DOCTYPE html><html></html>", "HTML page.*raw file"),
    "zip": (zipped(), "zip.*PyTorch.*torch.onnx.export"),
    "pickle": (pickle.dumps({"w": 1}, 2), "PyTorch.*torch.onnx.export"),
    "safetensors": (safetensors(64), "safetensors.*Export"),
    "safetensors that start like a pickle": (safetensors(0x280), "safetensors.*Export"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(20), "TFLite.*Convert"),
    "ort": (b"\x14\0\0\0ORTM" + bytes(20), r"\.ort format.*\.onnx file"),
    "gzip": (gzip.compress(b"x"), "gzip.*Unpack"),
    "zeros": (bytes(2 << 20), "not an ONNX model"),
    "prose": (b"404: Not Found", "not an ONNX model"),
    "config": (b'{"hidden_size": 384}', "not an ONNX model in the json format"),
    "tensor": (numpy_helper.from_array(floats(3), "t").SerializeToString(), "ONNX model"),
    "graph": (model(CHAIN).graph.SerializeToString(), "not an ONNX model"),
}


@pytest.mark.parametrize("kind", NO_MODELS)
def test_the_error_names_the_file_the_cause_and_the_cure(kind, tmp_path):
    content, message = NO_MODELS[kind]
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ge.LoadError, match=f"m.onnx.*{message}"):
        ge.load(tmp_path / "m.onnx")
    with pytest.raises(ge.LoadError, match=message):
        ge.load(content)


def test_paths_that_hold_no_file(tmp_path):
    written(tmp_path / "model.onnx", model(CHAIN))
    (tmp_path / "link.onnx").symlink_to("gone")
    (tmp_path / "none.json").write_text("{}")
    for name, message in [
        ("modle.onnx", "does not exist. Did you mean 'model.onnx'"),
        ("no/model.onnx", "does not exist"),
        ("model.onnx/x", "does not exist"),
        ("", "is a folder.*such as"),
        ("link.onnx", "symlink to 'gone'"),
        ("none.json", "none.json' is empty"),
        ("a\0b", "Check the path|There is"),
        ("n" * 300, "Check the path|There is"),
    ]:
        with pytest.raises(ge.LoadError, match=message):
            ge.load(tmp_path / name)


def test_things_that_are_no_source():
    closed = io.BytesIO()
    closed.close()
    for source, message in [
        (None, "Give a path"),
        (model(CHAIN).graph, "GraphProto"),
        (onnx.ModelProto(), "is empty"),
        (io.StringIO("x"), "'rb'"),
        (closed, "closed file"),
        (os.devnull, "is a device"),
        ("https://example.invalid/m.onnx", "is a URL"),
    ]:
        with pytest.raises(ge.LoadError, match=message):
            ge.load(source)


def test_no_prefix_of_a_model_passes_for_a_sound_one():
    whole = wire.clone(model(LOOP), "opset_import").SerializeToString()
    for end in range(len(whole)):
        with pytest.raises((ge.LoadError, ge.CheckError)):
            ge.load(whole[:end]).check()


def test_a_file_cannot_name_the_weights_of_another_graph():
    g = ge.load(heavy())
    proto = model(CHAIN, w=floats(1))
    proto.graph.initializer[0].raw_data = g._doc.original.blobs[0].marker
    assert blobs.MAGIC in proto.SerializeToString()
    with pytest.raises(ge.LoadError, match="internal markers"):
        ge.load(proto.SerializeToString())


@pytest.mark.parametrize(
    "name", ["M.ONNX", "model", "my model (1).onnx", "模型 é.onnx", "m.pb", ".onnx"]
)
@pytest.mark.parametrize("external", [False, True])
def test_names_that_users_have(name, external, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    g = ge.example().save(f"~/{name}", external_data=external)
    assert (tmp_path / name).is_file()
    assert np.array_equal(ge.load(f"~/{name}").tensor("w_up").value, g.tensor("w_up").value)


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("kind", TEXT_FORMATS)
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n\n" + text).replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "cr"],
)
def test_text_formats_by_any_name(kind, respell, tmp_path):
    onnx.save(model(LOOP), tmp_path / f"m.{kind}")
    expected = onnx.load(tmp_path / f"m.{kind}")
    content = respell((tmp_path / f"m.{kind}").read_text())
    for name in (f"m.{kind.upper()}", "m.onnx", "m"):
        (tmp_path / name).write_bytes(content)
        assert ge.load(tmp_path / name).to_model() == expected
    assert ge.load(content).to_model() == expected


# An older onnx prints floats with six digits, so saving in its syntax is refused.
@pytest.mark.parametrize(
    "kind", ["json", "textproto", pytest.param("onnxtxt", marks=pytest.mark.needs(onnx="1.24"))]
)
def test_saving_as_text(kind, tmp_path):
    g, path = ge.example(), tmp_path / f"m.{kind}"
    assert ge.load(g.save(path)).verify(path, exact=True)
    assert path.read_text().isascii()
    with pytest.raises(ge.SaveError, match="without external data"):
        g.save(path, external_data=True)
    path.write_bytes(data(g))
    assert data(ge.load(path)) == data(g)
    path.write_bytes(data(g)[:100])
    with pytest.raises(ge.LoadError, match="truncated"):
        ge.load(path)


@pytest.mark.parametrize("kind", TEXT_FORMATS)
def test_text_that_would_not_read_back_is_not_written(kind, tmp_path):
    with pytest.raises(ge.SaveError, match="cannot hold this model"):
        ge.load(exotic()).save(tmp_path / f"m.{kind}")
    assert not os.listdir(tmp_path)


def nested(depth):
    """Bodies in bodies, as bytes: protobuf would not build the deepest."""
    graph = wire.field(2, b"g")
    for _ in range(depth):
        attribute = wire.field(1, b"body") + wire.field(6, graph) + b"\xa0\x01\x05"
        graph = wire.field(1, wire.field(4, b"If") + wire.field(5, attribute))
    return b"\x08\x08" + wire.field(7, graph)


def declaring(**fields):
    proto = model("(float[1] x) => (float[?] y) { y = Add(x, w) }")
    proto.graph.initializer.add(name="w", **{"data_type": 1, "raw_data": bytes(4), **fields})
    return proto.SerializeToString()


def test_the_deepest_nesting_loads():
    assert len(ge.load(nested(limits.NESTING)).find()) == limits.NESTING


def test_no_edit_nests_past_what_can_be_read_back():
    g = ge.new()
    flag = g.add_input("c", bool, [])

    def branch(scope, depth):
        body = scope.body()
        result = body.op.Identity(flag)
        if depth > 1:
            result = body.op.If(
                flag, then_branch=branch(body, depth - 1), else_branch=branch(body, 1)
            )
        return body.add_output(result)

    def nest(depth):
        with g.transaction():
            g.add_output(g.op.If(flag, then_branch=branch(g, depth), else_branch=branch(g, 1)))

    nest(limits.NESTING)
    assert data(ge.load(data(g))) == data(g)
    with pytest.raises(ge.EditError, match=str(limits.NESTING)):
        nest(limits.NESTING + 1)


CAPPED = """
import contextlib, pathlib, resource, sys, graphedit as ge
resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        g = ge.load(path)
        for use in (ge.Graph.check, ge.Graph.to_model, ge.passes.fold_constants,
                    ge.passes.merge_duplicate_constants,
                    lambda g: g.save(path.with_name("out"), external_data=True)):
            with contextlib.suppress(ge.GraphEditError):
                use(g)
        g.sample_inputs(), g.tensor("w").value
    except ge.GraphEditError as error:
        print(path.name, str(error)[-300:].replace("\\n", " "))
"""


def test_past_a_limit_the_refusal_is_clear_and_takes_little(tmp_path):
    sparse = model("(float[1] x) => (float[?] y) { y = Add(x, w) }")
    one = [numpy_helper.from_array(a, "w") for a in (floats(1), np.array([0]))]
    sparse.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*one, [2**40]))
    opening = '<ir_version: 8, opset_import: ["": 17]> g () => () {'
    many, start = b"\x0a\0" * 500_000, b"\x08\x08" + wire.field(7, b"")
    cases = {
        "nesting": (nested(40), "limit of 31"),
        "nesting_far": (nested(3000), "limit of 31"),
        "nesting_json": (b'{"graph":' + b'{"node":[{"attribute":[{"g":' * 50_000, "limit of 31"),
        "nesting_text": (
            (opening + "y = If(c) <b = g () => () {" * 50_000).encode(),
            "limit of 31",
        ),
        "nesting_commented": (
            (opening + "y = If(c) <b = g () => () { # }\n" * 50_000).encode(),
            "limit of 31",
        ),
        "quotes": (opening.encode() + b'"' + b'\\"' * 500_000, "Incomplete string literal"),
        "nodes": (start + wire.field(7, many * 20), "limit of 2,000,000"),
        "nodes_in_parts": (start + wire.field(7, many) * 20, "limit of 2,000,000"),
        "nodes_in_function": (start + wire.field(25, b"\x3a\0" * 10_000_000), "limit of 2,000,000"),
        "length": (b"\x08\x08" + wire.header(7, 2**31 - 1), "truncated"),
        "tensor": (declaring(dims=[2**20, 2**20]), "cannot be read"),
        "tensor_empty": (declaring(dims=[2**40], raw_data=None), "cannot be read"),
        "tensor_int4": (declaring(dims=[2**40], data_type=TensorProto.INT4), "cannot be read"),
        "tensor_negative": (declaring(dims=[-1]), "negative"),
        "tensor_rank": (declaring(dims=[2**62] * 5000), "cannot be read|set_value"),
        "sparse": (sparse.SerializeToString(), "limit of 2 GiB"),
        "input": (
            model("(float[999999,999999] x) => (float[?,?] y) { y = Neg(x) }").SerializeToString(),
            "GiB",
        ),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    said = dict(line.split(" ", 1) for line in python(CAPPED, tmp_path).stdout.splitlines())
    for name, (_, message) in cases.items():
        assert any(part in said[name] for part in message.split("|")), said[name]


def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "UNDO_STEPS", 5)
    g = ge.example()
    for number in range(20):
        g.nodes[0].rename(f"n{number}")
    assert len(g.history) == 5
