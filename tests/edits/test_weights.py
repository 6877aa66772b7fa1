"""Constants by name, to and from mappings, .npz and .safetensors."""

import io
import os
import pickle
import sys
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import graphedit as ge
from tests import zoo
from tests.support import data, floats, graph, refused, run

FORMATS = [".npz", ".safetensors"]
EVERYWHERE = """(float[N,4] x, bool c, float[4] bias) => (float[N,4] y) {
    k = Constant<value_floats = [1.0, 2.0, 3.0, 4.0]>()
    a = MatMul(x, w) b = Sum(a, k, bias)
    y = If(c) <
        then_branch = yes () => (float[N,4] t) <float same = {2}, float own = {3}> {
            p = Mul(b, same) t = Add(p, own) },
        else_branch = no () => (float[N,4] e) <float same = {2}, float own = {5}> {
            inner = Constant<value = float {7}>() q = Mul(b, same) e = Sum(q, own, inner) }>
}"""


def everywhere():
    return graph(EVERYWHERE, w=floats(4, 4), bias=floats(4))


def read(path):
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    with np.load(path) as archive:
        return dict(archive)


@pytest.mark.parametrize("suffix", FORMATS)
def test_constants_of_every_kind_go_out_and_come_back(suffix, tmp_path):
    g, path, x = everywhere(), tmp_path / f"w{suffix}", floats(2, 4)
    before, saved = data(g), read(g.save_weights(path) and path)
    assert set(saved) == {
        "w",
        "bias",
        "k",
        "same",
        "inner",
        "y/then_branch/own",
        "y/else_branch/own",
    }
    assert data(g.load_weights(path)) == before

    doubled = {name: array * 2 for name, array in saved.items()}
    everywhere().load_weights(doubled).save_weights(path)
    assert g.load_weights(path) is g and len(g.history) == 2
    path.write_bytes(b"The graph no longer needs it.")
    b = 2 * (x @ floats(4, 4) + [1, 2, 3, 4] + floats(4))
    for flag, expected in ((True, b * 4 + 6), (False, b * 4 + 24)):
        (y,) = run(g.check(), {"x": x, "c": np.array(flag)})
        np.testing.assert_allclose(y, expected, atol=1e-4)
    assert g.tensor("bias").is_input and g.tensor("k").producer.op_type == "Constant"
    assert data(g.undo()) == before


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", ["smollm", "resnet_qdq"])
def test_an_export_gets_its_weights_back(name, suffix, tmp_path):
    g, path = ge.load(zoo.path(name)), tmp_path / f"w{suffix}"
    g.save_weights(path).load_weights({t.name: np.zeros_like(t.value) for t in g.initializers})
    assert not any(tensor.value.any() for tensor in g.initializers)
    np.testing.assert_equal(
        run(g.load_weights(path), zoo.feeds(name)), run(zoo.path(name), zoo.feeds(name))
    )


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_type_and_odd_name_survives(suffix, tmp_path):
    dtypes = [np.float16, np.float64, np.int8, np.uint64, bool, np.complex64, ml_dtypes.bfloat16]
    dtypes += [
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
        ml_dtypes.int4,
        ml_dtypes.float4_e2m1fn,
    ]
    values = {str(np.dtype(d)): np.array([[0, 1, 3]], np.float32).astype(d) for d in dtypes}
    values |= {name: floats(2) for name in ("file", "/a/../b", "größe", "x.npy", "a\\b\n")}
    values |= {"scalar": floats(), "empty": floats(0, 3)}
    if suffix == ".npz":
        values["text"] = np.array(["a", "ßc"], object)
    full, blank = ge.new(), ge.new()
    for name, value in values.items():
        full.constant(value, name)
        blank.constant(np.full_like(value, "" if name == "text" else 1), name)
    full.save_weights(tmp_path / f"w{suffix}")
    assert data(blank.load_weights(tmp_path / f"w{suffix}")) == data(full)


def test_a_constant_keeps_its_type(tmp_path):
    g, halves = ge.new(), np.array([0.1, -3], ml_dtypes.bfloat16)
    single, brain = g.constant(floats(2), "single"), g.constant(halves * 0, "brain")
    safetensors.numpy.save_file({"single": halves, "brain": np.array([0.1, -3])}, tmp_path / "w")
    g.load_weights(tmp_path / "w")
    np.testing.assert_array_equal(single.value, halves.astype(np.float32), strict=True)
    assert (brain.dtype, brain.value.tobytes()) == (halves.dtype, halves.tobytes())

    np.savez(tmp_path / "raw.npz", brain=-halves)
    assert g.load_weights(tmp_path / "raw.npz").tensor("brain").value[1] == 3
    np.savez(tmp_path / "raw.npz", single=halves)
    with refused(g, "raw bytes, as numpy.savez writes bfloat16"):
        g.load_weights(tmp_path / "raw.npz")
    g.load_weights({"single": np.array([1, 2], ">f4"), brain: single})
    assert single.value.tolist() == [1, 2] and brain.dtype == halves.dtype


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        (np.float16, np.full(100, 1e6), "1000000.0 does not fit float16"),
        (np.int8, np.full(100, 0.5), "0.5 does not fit int8"),
        (np.uint8, np.arange(100) - 1, "-1 does not fit uint8"),
        (np.float32, np.full(100, 1j), "an array of complex128"),
        (np.float32, ["a"] * 100, "an array of <U1"),
        (np.float32, [None] * 100, "an array of object"),
        (np.float32, [[1], [1, 2]], "cannot be read as an array"),
    ],
)
def test_values_that_would_change_are_refused(dtype, value, message):
    g = ge.new()
    g.constant(np.float32(0), "first"), g.constant(np.zeros(100, dtype), "w")
    with refused(g, message):
        g.load_weights({"first": 1, "w": value})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"bais": floats(4), "zzz": 1},
            r"named 'bais'. Did you mean 'bias' .*Nor is any named 'zzz'",
        ),
        ({"innre": floats(9)}, "Did you mean 'inner'"),
        ({"own": 1}, "Give 'y/then_branch/own' or 'y/else_branch/own'"),
        ({"a": 1}, "MatMul node 'n_a' computes it from 'w'"),
        ({"x": 1}, "It is an input"),
        (
            {"w": floats(4, 5)},
            r"'w' \(float32\[4,4\], read by 'n_a'\).* shape \[4, 5\].*strict=False",
        ),
    ],
)
def test_strict_refuses_by_naming_the_cause(given, message):
    g = everywhere()
    with refused(g, message):
        g.load_weights({"k": floats(4), **given})


def test_a_weight_that_the_exporter_renamed_is_found_by_its_reader():
    g = ge.load(zoo.path("smollm"))
    reader = "/model/model/layers.1/mlp/up_proj/MatMul"
    weight = g.node(reader).inputs[1]
    assert weight.name.startswith("onnx::MatMul_") and "/mlp/up_proj/MatMul" in repr(
        g.initializers.where(lambda t: t is weight)
    )
    with refused(g, rf"Did you mean the transpose '{weight.name}' \(\S+, read by '{reader}'\) or "):
        g.load_weights({"model.layers.1.mlp.up_proj.weight": weight.value.T})
    with refused(g, rf"'{weight.name}' \(\S+, read by '{reader}'\)"):
        g.load_weights({"model.layers.1.mlp.up_proj.weight": floats(7, 7)})
    with refused(g, "Transpose it"):
        g.load_weights({weight.name: weight.value.T})


def test_without_strict_names_are_skipped_and_shapes_taken():
    text = "(float[N,4] x, float[2] b) => (float[N,2] y) { a = MatMul(x, w) y = Add(a, b) }"
    g, x = graph(text, w=floats(4, 2), b=floats(2)), floats(5, 4)
    g.load_weights({"w": floats(4, 3), "b": floats(3), "other": 1}, strict=False).check()
    assert g.outputs[0].shape == ("N", 3)
    np.testing.assert_allclose(run(g, {"x": x})[0], x @ floats(4, 3) + floats(3), atol=1e-5)
    with pytest.warns(UserWarning, match="Nothing was loaded"):
        g.load_weights({"other": 1}, strict=False)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(name):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, "text")

    return written(write)


NPZ = written(lambda file: np.savez(file, w=floats(4, 4)))
SAFETENSORS = safetensors.numpy.save({"w": floats(4, 4)})
BAD_FILES = {
    "as a pickle": written(lambda file: np.savez(file, w=floats(4, 4), z=np.array(Trap()))),
    "is a pickle": pickle.dumps(Trap()),
    "PyTorch checkpoint": zipped("model/data.pkl"),
    "other files": zipped("notes.txt"),
    "is empty": b"",
    "truncated or damaged .*zip": NPZ[:-30],
    "truncated or damaged .*CRC": NPZ.replace(floats(4, 4).tobytes(), bytes(64)),
    "truncated or damaged": SAFETENSORS[:-1],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "HTML page": b"<!DOCTYPE html>",
    "an .npy file": written(lambda file: np.save(file, floats(4))),
    "ONNX model": data(ge.example()),
    "but a GGUF model": b"GGUF\3\0\0\0",
    "not an .npz file": b"w,1,2,3",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_for_what_it_is(message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g, path = everywhere(), tmp_path / "weights.npz"
    path.write_bytes(BAD_FILES[message])
    with refused(g, f"weights.npz.*{message}", ge.LoadError):
        g.load_weights(path, strict=False)
    assert os.listdir() == ["weights.npz"]


@pytest.mark.parametrize("content", [NPZ, SAFETENSORS], ids=FORMATS)
def test_no_damage_gives_a_raw_exception_and_any_extension_serves(content, tmp_path):
    g, path = graph("() => (float[4,4] w) {}", w=floats(4, 4, seed=1)), tmp_path / "w.bin"
    refusals = 0
    for at in range(len(content)):
        for damaged in (
            content[:at],
            content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                g.load_weights(path)
            except ge.GraphEditError:
                refusals += 1
    assert refusals > len(content)
    path.write_bytes(content)
    np.testing.assert_array_equal(g.load_weights(path).tensor("w").value, floats(4, 4))


def test_other_sources_and_targets_are_refused(tmp_path):
    g = everywhere()
    for source, message in ((tmp_path, "folder"), (tmp_path / "no", "No such"), ([1], "a list")):
        with refused(g, message, ge.LoadError):
            g.load_weights(source)
    (tmp_path / "d.npz").mkdir()
    for name, message in (
        ("w.bin", "End it in"),
        ("no/w.npz", "folder exists"),
        ("d.npz", "a folder"),
    ):
        with pytest.raises(ge.SaveError, match=message):
            g.save_weights(tmp_path / name)


@pytest.mark.parametrize("suffix", FORMATS)
def test_saving_keeps_the_rights_and_a_failure_the_old_file(suffix, tmp_path):
    g, path = everywhere(), tmp_path / f"w{suffix}"
    (tmp_path / "usual").touch()
    assert g.save_weights(path) and path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    mode = path.stat().st_mode
    assert g.save_weights(path) and path.stat().st_mode == mode
    before, broken = path.read_bytes(), g.to_model()
    broken.graph.initializer[-1].raw_data = b"short"
    with pytest.raises(ge.LoadError, match="'bias'"):
        ge.load(broken).save_weights(path)
    assert path.read_bytes() == before and sorted(os.listdir(tmp_path)) == ["usual", path.name]
    assert data(ge.load(broken).load_weights(path)) == data(g)


def test_safetensors_is_optional_and_holds_no_strings(tmp_path, monkeypatch):
    g, path = everywhere(), tmp_path / "w.safetensors"
    g.save_weights(path).constant(["a"], "labels")
    with pytest.raises(ge.SaveError, match="'labels', which has strings.*npz"):
        g.save_weights(path)
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    for call in (g.save_weights, g.load_weights):
        with pytest.raises(ge.GraphEditError, match=r"graphedit\[safetensors\]"):
            call(path)
    g.save_weights(tmp_path / "w.npz").load_weights(tmp_path / "w.npz")


def test_an_npz_is_written_and_compared_one_weight_at_a_time(tmp_path):
    g = ge.new()
    for index in range(32):
        g.add_output(g.constant(np.full(2**17, index, np.float32)))
    g.save(tmp_path / "m.onnx")
    with ge.load(tmp_path / "m.onnx") as g:
        tracemalloc.start()
        g.save_weights(tmp_path / "w.npz").load_weights(tmp_path / "w.npz")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (tmp_path / "w.npz").stat().st_size / 4
