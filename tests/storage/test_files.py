"""Loading and saving single files, and what an open graph holds."""

import copy
import errno
import gc
import io
import multiprocessing
import os
import pickle
import re
import stat
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphedit as ge
from graphedit import progress
from graphedit.storage import blobs, wire
from tests import real_models
from tests.support import data, floats, model

ROOT = Path(__file__).parents[2]


def heavy(seed=0, width=600):
    """Past the size that is read whole, so its weights stay in the file."""
    text = f"(float[N,{width}] x) => (float[N,{width}] y) {{ a = MatMul(x, w) b = Add(a, v) y = Relu(b) }}"
    return model(text, w=floats(width, width, seed=seed), v=floats(width, seed=seed))


def written(path, proto):
    path.write_bytes(proto.SerializeToString())
    return path


def python(script, *args):
    """Run a script in a fresh process."""
    command = [sys.executable, "-c", script, *map(str, args)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=100)
    assert done.returncode == 0, done.stderr
    return done


def descriptors():
    return len(os.listdir("/dev/fd"))


@pytest.fixture
def path(tmp_path):
    return written(tmp_path / "model.onnx", heavy())


@pytest.mark.parametrize("name", real_models.SOURCES)
def test_real_models_come_back_byte_for_byte(real, name, tmp_path):
    original, out = real(name).read_bytes(), tmp_path / "out.onnx"
    g = ge.load(real(name)).save(out)
    assert out.read_bytes() == original
    out.unlink()
    middle = g.nodes[len(g.nodes) // 2].outputs[0]
    for tensor in [middle, g.inputs[0], g.outputs[0], *g.initializers[:1]]:
        old = tensor.name
        tensor.rename("for a while").rename(old)
    g.save(out)
    assert out.read_bytes() == original


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview, io.BytesIO, onnx.load_from_string])
def test_sources_in_memory(kind, path):
    assert data(ge.load(kind(path.read_bytes()))) == path.read_bytes()


def test_a_binary_file_stays_open_and_is_not_needed_afterwards(path):
    with path.open("rb") as file:
        g = ge.load(file)
        assert not file.closed
    path.write_bytes(b"")
    assert data(g) == heavy().SerializeToString()


def test_the_graph_and_the_callers_proto_leave_each_other_alone():
    proto = heavy()
    g = ge.Graph(proto)
    g.tensor("w").rename("u")
    assert proto == heavy()
    proto.graph.initializer[0].raw_data = b""
    proto.graph.node[0].op_type = "Add"
    assert g.undo().to_model() == heavy()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ge.SaveError, match="No space left") as caught:
        ge.example().save(path)
    assert caught.value.errno == errno.ENOSPC
    assert onnx.load(path) == heavy()
    assert os.listdir(path.parent) == [path.name]


def test_a_failed_check_writes_nothing(path):
    g = ge.load(path)
    g.tensor("w").set_value(floats(3, 3))
    with pytest.raises(ge.CheckError):
        g.save(path)
    assert onnx.load(path) == heavy()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("no/such.onnx", "folder exists"),
        ("folder", "is a folder"),
        ("a\0b", "path of a file"),
        (io.BytesIO(), "path of a file"),
        ("n" * 300, "too long"),
    ],
    ids=["no folder", "folder", "null", "stream", "long"],
)
def test_targets_that_cannot_be_written(target, cause, external, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder")
    with pytest.raises(ge.SaveError, match=cause):
        ge.example().save(target, external_data=external)
    assert os.listdir() == ["folder"]


def test_a_pipe_is_written_to_and_never_replaced(path):
    pipe, received = path.with_name("pipe"), []
    os.mkfifo(pipe)
    with pytest.raises(ge.SaveError, match="pipe"):
        ge.load(path).save(pipe, external_data=True)
    reader = threading.Thread(target=lambda: received.append(ge.load(pipe)), daemon=True)
    reader.start()
    ge.load(path).save(pipe)
    reader.join(60)
    assert data(received[0]) == path.read_bytes()
    assert pipe.is_fifo()


def test_saving_keeps_permissions_and_replaces_a_symlink_itself(path):
    link = path.with_name("link.onnx")
    link.symlink_to(path)
    path.chmod(0o600)
    ge.example().save(link)
    assert not link.is_symlink() and onnx.load(path) == heavy()
    ge.example().save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_saving_again_and_again_and_editing_on(path):
    g, size, other = ge.load(path), path.stat().st_size, path.parent / "other" / "m.onnx"
    other.parent.mkdir()
    for number, target in enumerate([other, other, path, path, other]):
        g.nodes[0].rename(f"n_{number}")
        g.save(target)
        assert target.stat().st_size == size
        assert onnx.load(target).graph.initializer == heavy().graph.initializer
        assert onnx.load(target).graph.node[0].name == f"n_{number}"
    assert np.array_equal(g.tensor("w").value, floats(600, 600))


def test_copying_falls_back_where_the_kernel_cannot(path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "copy_file_range", refuse, raising=False)
    ge.load(path).save(path.with_name("out.onnx"))
    assert path.with_name("out.onnx").read_bytes() == path.read_bytes()


def overwrite_keeping_the_time(path):
    before = path.stat()
    written(path, heavy(1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "harm",
    [lambda p: written(p, heavy(1)), overwrite_keeping_the_time, lambda p: os.truncate(p, 5000)],
    ids=["overwritten", "time set back", "truncated"],
)
def test_a_source_changed_in_place_is_an_error_and_never_other_numbers(harm, path):
    g = ge.load(path)
    harm(path)
    out = path.with_name("out.onnx")
    for use in (lambda: g.tensor("w").value, g.to_model, g.run, lambda: g.save(out)):
        with pytest.raises(ge.LoadError, match="changed or removed"):
            use()
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "harm",
    [
        os.remove,
        lambda p: p.rename(p.with_name("moved")),
        lambda p: written(p.with_name("new"), heavy(1)).replace(p),
        lambda p: p.chmod(0o400),
        lambda p: os.link(p, p.with_name("linked")),
    ],
    ids=["deleted", "moved", "replaced", "chmod", "linked"],
)
def test_weights_outlive_what_leaves_their_bytes_alone(harm, path):
    g = ge.load(path)
    harm(path)
    assert g.to_model() == heavy()


def test_a_relative_path_survives_a_change_of_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    g = ge.load(path.name)
    monkeypatch.chdir(path.parent.parent)
    assert g.to_model() == heavy()


def test_descriptors_go_with_the_graph(path):
    gc.collect()
    before = descriptors()
    with ge.load(path) as g:
        g.tensor("w").map_value(np.negative)
        g.check().run()
        weight = g.tensor("v")
    assert descriptors() == before
    for use in (lambda: weight.value, g.to_model, lambda: g.save(path)):
        with pytest.raises(ge.GraphEditError, match="closed"):
            use()
    g = ge.load(path)
    twin = copy.deepcopy(g)
    g.close()
    g.close()
    assert descriptors() == before + 1 and twin.to_model() == heavy()
    del twin
    gc.collect()
    assert descriptors() == before


def negate(g):
    g.tensor("v").map_value(np.negative)
    return g


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_pool_edits_many_models(method, tmp_path):
    with multiprocessing.get_context(method).Pool(2) as pool:
        graphs = [ge.load(written(tmp_path / f"{n}.onnx", heavy(n))) for n in range(3)]
        graphs[0].tensor("w").map_value(np.negative)
        graphs[1] = ge.load(graphs[1].save(tmp_path / "e.onnx", external_data=True))
        results = pool.map_async(negate, graphs).get(100)
    assert [data(g) for g in results] == [data(negate(g)) for g in graphs]


def test_a_pickle_stands_alone_even_beside_a_graph_that_lost_its_file(path):
    g = ge.load(path)
    pickled = pickle.dumps(g)
    written(path, heavy(1))
    assert pickle.loads(pickled).to_model() == heavy()


def test_a_large_model_is_pickled_by_its_path(path, monkeypatch):
    monkeypatch.setattr(blobs, "_PICKLE_BY_PATH", 1000)
    with ge.load(path) as g:
        pickled = pickle.dumps(g)
    assert len(pickled) < 2000
    with pickle.loads(pickled) as g:
        assert g.to_model() == heavy()
    written(path, heavy(1))
    with pytest.raises(ge.LoadError, match="after the graph was pickled"):
        pickle.loads(pickled)


def test_a_pickle_of_a_later_format_is_refused():
    restore, (version, *state) = ge.example().__reduce__()
    with pytest.raises(ge.LoadError, match="Upgrade graphedit"):
        restore(version + 1, *state)


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.drawn = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "Saving" in text:
            self.drawn.set()
        return super().write(text)


class Notebook(Screen):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("screen", [Screen(True), Notebook(False)], ids=["terminal", "notebook"])
def test_a_long_save_shows_progress(screen, path, monkeypatch):
    def display(bundle, **_):
        screen.write(bundle["text/html"])
        return SimpleNamespace(update=display)

    monkeypatch.setattr("IPython.display.display", display)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: screen.drawn.wait(30))
    ge.load(path).save(path)
    assert "Saving model.onnx" in screen.getvalue()


def test_a_short_save_shows_nothing(path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1000)
    ge.load(path).save(path)
    assert screen.getvalue() == ""


def test_no_bar_is_started_unwatched(monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    for stream in (Screen(False), None, closed, object()):
        monkeypatch.setattr(sys, "stderr", stream)
        threads = threading.active_count()
        with progress.progress("Saving"):
            assert threading.active_count() == threads


def exotic():
    proto = model(
        """(float[N,4] x, seq(float[2]) s, optional(float[2]) o, map(int64, float) m, bool c)
        => (float[N,4] y, seq(float[2]) t, optional(float[2]) p) <float[N,4] a> {
            a = Relu(x)
            b = local.F:one(a)
            d = local.F:two(b)
            y = If(c) <then_branch = yes () => (float[N,4] u) { u = Neg(d) },
                       else_branch = no () => (float[N,4] v) { v = Abs(d) }>
            t = Identity(s)
            p = Identity(o)
        }
        <domain: "local", overload: "one", opset_import: ["": 21]> F (i) => (j) { j = Neg(i) }
        <domain: "local", overload: "two", opset_import: ["": 21]> F (i) => (j) { j = Abs(i) }""",
        opset=21,
        ir=10,
        imports='"local": 1',
        unused=floats(2),
    )
    graph, large = proto.graph, numpy_helper.from_array(floats(400), "sparse")
    places = numpy_helper.from_array(np.arange(400), "places")
    graph.sparse_initializer.append(helper.make_sparse_tensor(large, places, [1000]))
    for kind, size in [(TensorProto.FLOAT8E4M3FN, 3001), (TensorProto.INT4, 1501)]:
        graph.initializer.add(name=f"w{kind}", data_type=kind, dims=[3001], raw_data=b"!" * size)
    graph.initializer.add(
        name="words", data_type=TensorProto.STRING, dims=[1], string_data=[b"\xff"]
    )
    training = proto.training_info.add()
    training.algorithm.node.add(op_type="Neg", input=["unused"], output=["next"])
    training.algorithm.initializer.append(numpy_helper.from_array(floats(500), "rate"))
    training.update_binding.add(key="unused", value="next")
    graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="unused"
    )
    body = graph.node[3].attribute[0]
    described = [proto, graph, *graph.node, *graph.initializer, *graph.input, *graph.output]
    described += [
        *graph.value_info,
        body.g,
        *body.g.node,
        *proto.functions,
        proto.functions[0].node[0],
    ]
    for message in described:
        message.metadata_props.add(key="note", value="kept")
        wire.set_text(message, "doc_string", "not UTF-8: \udcff")
    for message in [*described, body, training, graph.input[0].type, *proto.opset_import]:
        message.MergeFromString(wire.field(900, b"unknown" * 200) + b"\xf8\x3f\x01")
    wire.set_text(graph.node[1], "name", "caf\udce9")
    wire.set_text(graph.initializer[1], "name", "\udcfe")
    return proto


@pytest.mark.parametrize(
    "edit",
    [
        lambda g: g.tensor("a").rename("z").rename("a"),
        lambda g: g.tensor("d").rename("z").rename("d"),
        lambda g: [t.rename("z").rename(n) for t, n in [(t, t.name) for t in g.tensors]],
        lambda g: g.node("n_d").insert_after("Identity").remove(),
    ],
    ids=["annotated", "read by a body", "every tensor", "insert and remove"],
)
def test_the_unusual_survives_an_unrelated_edit(edit, tmp_path):
    expected = exotic()
    g = ge.load(written(tmp_path / "in.onnx", expected))
    edit(g)
    g.node("n_a").rename("first")
    expected.graph.node[0].name = "first"
    g.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == expected.SerializeToString()
    assert data(g.copy()) == data(pickle.loads(pickle.dumps(g))) == expected.SerializeToString()


def test_the_unusual_survives_external_data_as_onnx_reads_it(tmp_path):
    ge.load(exotic()).save(tmp_path / "m.onnx", external_data=True)
    for back in (onnx.load(tmp_path / "m.onnx"), ge.load(tmp_path / "m.onnx").to_model()):
        for tensor in back.graph.initializer:
            tensor.ClearField("data_location")
        assert back.SerializeToString() == exotic().SerializeToString()


@pytest.mark.parametrize("page", ["files.md", "limits.md"])
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
