"""External data, models past 2 GiB, and saves that are cut short."""

import json
import os
import pickle
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphedit as ge
from graphedit import limits
from graphedit.storage import blobs, sources, wire, write
from tests.storage.test_files import heavy, python, written
from tests.support import assert_same, floats, model, run


def layers(count=3, seed=0, width=32):
    nodes = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(count))
    weights = {f"w{i}": floats(width, width, seed=seed * 1000 + i) / 8 for i in range(count)}
    return model(f"(float[N,{width}] t0) => (float[N,{width}] t{count}) {{ {nodes} }}", **weights)


def exported(path, proto, one_file=True, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"location": "weights.bin", "all_tensors_to_one_file": one_file, **options}
    onnx.save(proto, path, save_as_external_data=True, **options)
    return path


def values(subject):
    if isinstance(subject, ge.Graph):
        subject = subject.to_model()
    proto = subject if isinstance(subject, onnx.ModelProto) else onnx.load(subject)
    return [numpy_helper.to_array(tensor).tobytes() for tensor in proto.graph.initializer]


def sizes(folder):
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}


def pointed(path, **entries):
    """Change where the first weight of the model at `path` says that it lies."""
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    return written(path, proto)


@pytest.fixture(params=[True, False], ids=["one file", "many files"])
def path(request, tmp_path):
    return exported(tmp_path / "source" / "model.onnx", layers(), request.param)


def test_it_loads_runs_and_comes_back_byte_for_byte(path, tmp_path):
    g = ge.load(path)
    assert g.to_model() == onnx.load(path)
    assert_same(g, layers())
    g.verify(layers(), exact=True).save(tmp_path / path.name)
    for file in path.parent.iterdir():
        assert (tmp_path / file.name).read_bytes() == file.read_bytes()
    with path.open("rb") as file:
        assert values(ge.load(file)) == values(layers())


def test_saving_twice_over_the_source_and_elsewhere_then_editing_on(path, tmp_path):
    g, bystander, first = ge.load(path), ge.load(path), sizes(path.parent)
    for target in [path, path, tmp_path / path.name, tmp_path / path.name, path]:
        g.tensor("w1").rename("w").rename("w1")
        g.save(target)
        assert sizes(target.parent) == first
        assert values(target) == values(layers())
    seen = []
    for _ in range(3):
        g.tensor("w1").map_value(np.negative)
        g.save(path)
        assert values(path) == values(g)
        seen.append(sizes(path.parent))
    assert seen[0] == seen[1] == seen[2]
    assert values(bystander) == values(layers())


def test_data_that_did_not_change_is_not_written_again(path):
    before = {file.name: file.stat().st_ino for file in path.parent.iterdir()}
    g = ge.load(path)
    g.nodes[0].rename("first")
    g.save(path)
    assert [f.name for f in path.parent.iterdir() if f.stat().st_ino != before[f.name]] == [
        path.name
    ]
    assert values(path) == values(layers())


def test_another_name_in_the_same_folder_gets_files_of_its_own(path):
    g, other = ge.load(path), path.with_name("other.onnx")
    g.tensor("w0").map_value(np.negative)
    g.save(other).save(other)
    assert values(path) == values(layers())
    for file in path.parent.iterdir():
        if not file.name.startswith("other.onnx"):
            file.unlink()
    assert values(other) == values(g)


def test_the_data_of_a_backup_is_not_replaced(path):
    backup = shutil.copy(path, path.with_name("backup.onnx"))
    g = ge.load(path)
    g.tensor("w0").map_value(np.negative)
    g.save(path)
    assert values(backup) == values(layers()) and values(path) == values(g)


def test_a_strangers_file_and_the_sources_data_are_not_replaced(tmp_path):
    source = exported(tmp_path / "a" / "model", layers(), location="out.onnx.data")
    g = ge.load(source)
    g.tensor("w0").map_value(np.negative)
    g.save(source.with_name("out.onnx"))
    assert values(source) == values(layers())
    (tmp_path / "out.onnx.data").write_text("notes")
    g.save(tmp_path / "model")
    assert (tmp_path / "out.onnx.data").read_text() == "notes"
    assert values(tmp_path / "model") == values(g)


def test_data_that_was_never_loaded_is_not_replaced(tmp_path):
    path = exported(tmp_path / "m.onnx", layers(), location="m.onnx.data")
    g = ge.load(path.read_bytes())
    with pytest.raises(ge.LoadError, match="loaded by its path"):
        g.tensor("w1").value.sum()
    g.tensor("w0").set_value(floats(32, 32))
    g.save(path, external_data=True)
    assert values(path) == [floats(32, 32).tobytes(), *values(layers())[1:]]


def test_changing_the_layout(path, tmp_path):
    ge.load(path).save(tmp_path / "in.onnx", external_data=False)
    assert list(sizes(tmp_path)) == ["in.onnx"]
    ge.load(tmp_path / "in.onnx").save(tmp_path / "out.onnx", external_data=True)
    assert sizes(tmp_path)["out.onnx.data"] == 3 * 32 * 32 * 4
    assert values(tmp_path / "in.onnx") == values(tmp_path / "out.onnx") == values(layers())


def test_typed_fields_go_external_and_broken_ones_stay(tmp_path):
    proto = layers(2)
    for tensor, count in zip(proto.graph.initializer, [1024, 1000], strict=True):
        tensor.ClearField("raw_data")
        tensor.float_data.extend(range(count))
    ge.load(proto).save(tmp_path / "m.onnx", external_data=True)
    assert (tmp_path / "m.onnx.data").read_bytes() == np.arange(1024, dtype="<f4").tobytes()
    assert onnx.load(tmp_path / "m.onnx").graph.initializer[1] == proto.graph.initializer[1]


def test_small_weights_and_those_of_attributes_and_bodies(tmp_path):
    def make():
        proto = model(
            """(float[N,4] x, bool c) => (float[M,2] y) {
                k = Constant<value = float[1] {0}>()
                a = Mul(x, k)
                b = If(c) <then_branch = yes () => (float[N,4] u) { u = Add(a, inner) },
                           else_branch = no () => (float[N,4] v) { v = Abs(a) }>
                y = Reshape(b, shape)
            }""",
            shape=np.array([-1, 2]),
        )
        proto.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(floats(4)))
        proto.graph.node[2].attribute[0].g.initializer.append(
            numpy_helper.from_array(floats(4, seed=1), "inner")
        )
        return proto

    path = exported(tmp_path / "m.onnx", make(), size_threshold=0, convert_attribute=True)
    g = ge.load(path)
    assert g.tensor("shape").value.tolist() == [-1, 2]
    assert_same(g, make())
    assert g.node("n_k").to_proto() == onnx.load(path).graph.node[0]
    g.save(tmp_path / "out.onnx", external_data=True)
    feeds = {"x": floats(2, 4), "c": np.array(True)}
    assert np.array_equal(run(tmp_path / "out.onnx", feeds), run(make(), feeds))


def test_tied_weights_stay_one_range(tmp_path):
    path = pointed(exported(tmp_path / "a" / "m.onnx", layers(2)), offset=4096)
    ge.load(path).save(tmp_path / "m.onnx")
    assert sizes(tmp_path)["weights.bin"] == 4096
    assert values(tmp_path / "m.onnx") == values(path)


@pytest.mark.parametrize(
    "location", ["sub/w.bin", "sub\\w.bin", "./w:0", "w:0", "权重 1", "n" * 255]
)
def test_spellings_of_a_location(location, tmp_path):
    path = exported(tmp_path / "m.onnx", layers(1))
    (tmp_path / "sub").mkdir()
    (tmp_path / "weights.bin").rename(tmp_path / location.replace("\\", "/"))
    g = ge.load(pointed(path, location=location))
    assert values(g) == values(layers(1))
    g.tensor("w0").map_value(np.negative)
    for target in (path, path, tmp_path / ("m" * 250 + ".onnx")):
        assert values(g.save(target)) == values(target)


def test_the_hugging_face_cache_opens_and_its_blobs_are_never_written(path, tmp_path):
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    store.mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        file.rename(store / f"{number:064x}")
        (snapshot / file.name).symlink_to(f"../../../blobs/{number:064x}")
    before = {file: file.read_bytes() for file in store.iterdir()}
    g = ge.load(snapshot / path.name)
    assert_same(g, layers())
    g.save(snapshot / path.name)
    assert values(snapshot / path.name) == values(layers())
    assert {file: file.read_bytes() for file in store.iterdir()} == before


def test_data_is_found_beside_the_file_that_a_link_points_to(path, tmp_path):
    (tmp_path / "link.onnx").symlink_to(path)
    assert values(ge.load(tmp_path / "link.onnx")) == values(layers())


@pytest.mark.parametrize(
    "location",
    [
        "../private",
        "sub/../../private",
        "..\\private",
        "{}/private",
        "link",
        "up/private",
        "",
        "a\0b",
    ],
)
def test_data_outside_the_folder_is_refused_unopened(location, tmp_path, monkeypatch):
    path = exported(tmp_path / "model" / "m.onnx", layers(1))
    (path.parent / "weights.bin").rename(tmp_path / "private")
    (path.parent / "link").symlink_to(tmp_path / "private")
    (path.parent / "up").symlink_to(tmp_path)
    pointed(path, location=location.format(tmp_path))
    monkeypatch.setattr(sources.FileSource, "__init__", lambda *_, **__: pytest.fail("opened"))
    with pytest.raises(ge.LoadError, match="'w0'.*outside the model's folder"):
        ge.load(path)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (os.remove, "'weights.bin'.* is missing. Put it beside"),
        (lambda p: os.truncate(p, 5000), "too short.*'w1'.*again"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda p: (p.unlink(), os.mkfifo(p)), "is missing"),
        (lambda p: pointed(p.with_name("m.onnx"), offset=-1), "not a count of bytes"),
        (lambda p: pointed(p.with_name("m.onnx"), length="many"), "not a count of bytes"),
        (lambda p: pointed(p.with_name("m.onnx"), length=2**70), "too short"),
    ],
)
def test_data_that_cannot_be_read(harm, message, tmp_path):
    path = exported(tmp_path / "m.onnx", layers())
    harm(tmp_path / "weights.bin")
    with pytest.raises(ge.LoadError, match=message):
        ge.load(path)


@pytest.mark.parametrize(
    "harm", [os.remove, lambda p: os.truncate(p, 9), lambda p: p.write_bytes(bytes(4096))]
)
def test_data_harmed_while_open_gives_the_old_weights_or_an_error(harm, tmp_path):
    g = ge.load(exported(tmp_path / "m.onnx", layers(40), one_file=False))
    for index in (0, 39):
        harm(tmp_path / f"w{index}")
    if harm is os.remove:
        assert g.tensor("w0").value.tobytes() == values(layers(1))[0]
    for name in ["w39"] if harm is os.remove else ["w0", "w39"]:
        with pytest.raises(ge.LoadError, match="changed or removed"):
            g.tensor(name).value.sum()


def test_a_model_in_many_small_files_is_pickled_by_their_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "_PICKLE_BY_PATH", 5000)
    with ge.load(exported(tmp_path / "m.onnx", layers(), one_file=False)) as g:
        pickled = pickle.dumps(g)
    assert len(pickled) < 4096
    assert values(pickle.loads(pickled)) == values(layers())


def test_many_files_and_many_graphs_with_few_descriptors(tmp_path):
    for name, seed in [("old", 0), ("new", 1)]:
        exported(tmp_path / name / "m.onnx", layers(70, seed), one_file=False)
    script = """
import resource, sys, graphedit as ge
from graphedit.storage import sources
sources.READ_WHOLE = 0
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
old, new, out = sys.argv[1:]
graphs = [ge.load(old) for _ in range(4)]
ge.load(new).save(old)
assert len({g.to_model().SerializeToString() for g in graphs}) == 1
graphs[-1].save(out)
"""
    python(script, tmp_path / "old/m.onnx", tmp_path / "new/m.onnx", tmp_path / "m.onnx")
    assert values(tmp_path / "m.onnx") == values(layers(70, 0))
    assert values(tmp_path / "old/m.onnx") == values(layers(70, 1))


def test_weights_outlive_a_save_where_no_file_can_be_held(path, monkeypatch):
    monkeypatch.setattr(sources, "_CAN_HOLD", False)
    g = ge.load(path)
    ge.load(exported(path.parent.parent / "new" / path.name, layers(seed=1))).save(path)
    assert values(g) == values(layers()) and values(path) == values(layers(seed=1))


def hollow(path, size, inline):
    """A model of one sparse file's worth of zeros, of which it gathers a few."""
    proto = model("(int64[N] i) => (uint8[N] y) { y = Gather(w, i) }")
    weight = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[size])
    if inline:
        start = weight.SerializeToString() + wire.header(wire.RAW_DATA, size)
        start = wire.header(5, len(start) + size) + start
        path.write_bytes(proto.SerializeToString() + wire.header(7, len(start) + size) + start)
        os.truncate(path, path.stat().st_size + size)
        return path
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="hollow.bin")
    proto.graph.initializer.append(weight)
    with path.with_name("hollow.bin").open("wb") as file:
        file.truncate(size)
    return written(path, proto)


def test_a_model_past_2_gib_is_edited_in_little_memory(tmp_path):
    path = hollow(tmp_path / "m.onnx", 3 << 30, inline=False)
    script = """
import pickle, resource, sys, pytest, graphedit as ge
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
g = ge.load(sys.argv[1])
g.tensor("w").rename("table")
g.node("n_y").insert_after("Identity")
g = pickle.loads(pickle.dumps(g.check().copy()))
with pytest.raises(ge.GraphEditError, match="3.0 GiB.*Use save"):
    g.to_model()
with pytest.raises(ge.SaveError, match="past 2 GiB"):
    g.save(sys.argv[1], external_data=False)
g.save(sys.argv[1])
"""
    python(script, path)
    assert ge.load(path).check().tensor("table").shape == (3 << 30,)


@pytest.mark.full
def test_a_single_file_grows_past_2_gib_and_goes_external(tmp_path):
    g = ge.load(hollow(tmp_path / "m.onnx", 2**31 - 10_000, inline=True))
    g.add_output(g.op.Neg(g.constant(floats(5000), "more")), "z")
    try:
        g.save(tmp_path / "out.onnx")
        assert sizes(tmp_path)["out.onnx"] < 1000 and sizes(tmp_path)["out.onnx.data"] > 2**31
        y, z = run(tmp_path / "out.onnx", {"i": np.array([0, 2**31 - 10_001])})
        assert y.tolist() == [0, 0] and np.array_equal(z, -floats(5000))
    finally:
        (tmp_path / "out.onnx.data").unlink(missing_ok=True)


def test_an_inline_remainder_goes_external_only_past_the_limit(tmp_path, monkeypatch):
    path = exported(tmp_path / "a" / "m.onnx", heavy(), size_threshold=10_000)
    g = ge.load(path).save(tmp_path / "m.onnx")
    assert sizes(tmp_path)["m.onnx"] > 2400
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 2000)
    g.save(tmp_path / "m.onnx")
    assert sizes(tmp_path)["m.onnx"] < 2000
    assert values(tmp_path / "m.onnx") == values(heavy())


def test_a_merge_whose_inline_weights_pass_the_limit_is_saved(tmp_path, monkeypatch):
    first = ge.load(exported(tmp_path / "a" / "m.onnx", layers(1)))
    g = ge.merge(first, layers(2, seed=1), {"t1": "t0"})
    expected = values(g)
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 6000)
    g.save(tmp_path / "m.onnx")
    assert sizes(tmp_path)["m.onnx"] < 6000 and values(tmp_path / "m.onnx") == expected


# Saves once for each call that changes the disk, in a child that is stopped at that call.
INTERRUPT = """
import errno, itertools, json, os, shutil, signal, sys, graphedit as ge
from graphedit.storage import write
root, how, write._WORTH_LINKING = sys.argv[1], sys.argv[2], int(sys.argv[3])
def trap(function):
    def trapped(*args, **kwargs):
        if next(calls) == step:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*args, **kwargs)
    return trapped
ends = []
for step in itertools.count():
    shutil.copytree(f"{root}/old", f"{root}/{step}")
    if not os.fork():
        g, calls = ge.load(f"{root}/new/m.onnx"), itertools.count()
        for name in ("replace", "link", "fsync", "unlink", "chmod"):
            setattr(os, name, trap(getattr(os, name)))
        try:
            g.save(f"{root}/{step}/m.onnx")
        except ge.SaveError:
            os._exit(2)
        os._exit(0 if next(calls) <= step else 3)
    ends.append(os.waitstatus_to_exitcode(os.wait()[1]))
    if ends[-1] in (0, 1):
        break
print(json.dumps(ends))
"""


@pytest.mark.parametrize("how", ["kill", "full disk"])
@pytest.mark.parametrize("layout", ["inline", "one file", "many files", "linked"])
def test_a_save_cut_short_at_any_step_leaves_a_whole_model(how, layout, tmp_path):
    # The weights differ in size, so that a model with the other's data cannot pass.
    models = {"old": (2, 0, 32), "new": (2, 1, 40)}
    for name, arguments in models.items():
        threshold = 2**30 if layout == "inline" else 0
        target = tmp_path / name / "m.onnx"
        exported(target, layers(*arguments), layout != "many files", size_threshold=threshold)
    old, new = (values(layers(*arguments)) for arguments in models.values())
    linking = 0 if layout == "linked" else write._WORTH_LINKING
    ends = json.loads(python(INTERRUPT, tmp_path, how, linking).stdout)
    assert ends[-1] == 0
    states = []
    for step, end in enumerate(ends):
        path = tmp_path / str(step) / "m.onnx"
        g = ge.load(path)
        states.append([old, new].index(values(g)))
        if layout != "linked":
            assert values(path) == values(g)
        if end == 3:
            assert values(g) == new
        if end == 2 and values(g) == old:
            assert sizes(path.parent) == sizes(tmp_path / "old")
        g.save(path)
        assert values(path) == values(g)
        assert b".graphedit" not in path.read_bytes()
        assert {n for n in sizes(path.parent) if n[0] != "."} == set(sizes(tmp_path / "old"))
    stopped = [state for state, end in zip(states, ends, strict=True) if end != 3]
    assert stopped == sorted(stopped) and set(stopped) == {0, 1}


def test_a_disk_that_fills_half_way_through(tmp_path):
    written(tmp_path / "new.onnx", heavy())
    path = exported(tmp_path / "old" / "m.onnx", layers(), location="m.onnx.data")
    before = sizes(path.parent)
    script = """
import resource, sys, pytest, graphedit as ge
g = ge.load(sys.argv[1])
for limit in (0, 100, 100_000, 1_441_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    for external in (False, True):
        with pytest.raises(ge.SaveError, match="has room"):
            g.save(sys.argv[2], external_data=external)
"""
    python(script, tmp_path / "new.onnx", path)
    assert values(path) == values(layers()) and sizes(path.parent) == before


@pytest.mark.parametrize("external", [False, True])
def test_every_file_is_synced_before_it_replaces_another(external, tmp_path, monkeypatch):
    path, synced, replaced = tmp_path / "m.onnx", set(), []
    ge.load(layers()).save(path, external_data=external)
    fsync, replace = os.fsync, os.replace

    def sync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def move(draft, target):
        replaced.append(os.stat(draft).st_ino in synced)
        synced.discard(tmp_path.stat().st_ino)
        replace(draft, target)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "replace", move)
    ge.load(layers(seed=1)).save(path, external_data=external)
    assert replaced == [True] * (3 if external else 1)
    assert tmp_path.stat().st_ino in synced
