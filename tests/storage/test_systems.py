"""Permissions, few descriptors, and Windows as far as it can be simulated."""

import errno
import gc
import os
import pickle
import stat
import weakref
from pathlib import Path

import numpy as np
import pytest

import graphedit as ge
from graphedit.storage import blobs, sources, write
from tests.storage.test_external_data import exported, layers, values
from tests.storage.test_files import heavy, written


def modes(folder):
    return {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}


def edited(path):
    g = ge.load(path)
    g.initializers[0].map_value(np.negative)
    return g


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o444])
def test_a_new_data_file_has_the_models_mode(mode, tmp_path):
    path = written(tmp_path / "m.onnx", layers())
    path.chmod(mode)
    ge.load(path).save(path, external_data=True)
    assert modes(tmp_path) == {"m.onnx": mode, "m.onnx.data": mode}


def test_a_leftover_data_file_does_not_open_a_private_model(tmp_path):
    path = written(tmp_path / "m.onnx", layers())
    path.chmod(0o600)
    written(tmp_path / "m.onnx.data", layers()).chmod(0o644)
    ge.load(path).save(path, external_data=True)
    assert set(modes(tmp_path).values()) == {0o600}


@pytest.mark.parametrize(("ours", "its"), [(0o644, 0o600), (0o600, 0o640)])
def test_a_data_file_keeps_its_own_mode(ours, its, tmp_path):
    path = exported(tmp_path / "m.onnx", layers())
    path.chmod(ours)
    (tmp_path / "weights.bin").chmod(its)
    edited(path).save(path)
    assert modes(tmp_path) == {"m.onnx": ours, "weights.bin": its}


def test_data_that_moves_to_another_file_stays_private(tmp_path):
    path = exported(tmp_path / "m.onnx", layers(), one_file=False)
    for file in tmp_path.glob("w?"):
        file.chmod(0o600)
    edited(path).save(path)
    assert modes(tmp_path)["m.onnx.data"] == 0o600


@pytest.mark.parametrize("linking", [0, 2**30])
def test_no_temporary_file_is_ever_more_open(linking, tmp_path, monkeypatch):
    path, seen = exported(tmp_path / "m.onnx", layers()), {}
    for file in tmp_path.iterdir():
        file.chmod(0o600)

    def watched(function):
        def call(*args):
            for name, mode in modes(tmp_path).items():
                seen[name] = seen.get(name, 0) | mode
            return function(*args)

        return call

    monkeypatch.setattr(write, "_WORTH_LINKING", linking)
    for name in ("chmod", "fsync", "replace"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    edited(path).save(path)
    assert len(seen) == 6 and set(seen.values()) == {0o600}


def test_the_group_is_kept_or_its_rights_are_not(tmp_path, monkeypatch):
    path, given = written(tmp_path / "m.onnx", layers()), []
    path.chmod(0o664)
    group = path.stat().st_gid + 1
    monkeypatch.setattr(
        os, "stat", reporting(os.stat, lambda p: Path(p) == path and {"st_gid": group})
    )
    monkeypatch.setattr(os, "chown", lambda _, user, group: given.append(group))
    ge.example().save(path)
    assert given == [group] and modes(tmp_path) == {"m.onnx": 0o664}
    monkeypatch.setattr(os, "chown", forbidden)
    ge.example().save(path)
    assert modes(tmp_path) == {"m.onnx": 0o644}


def forbidden(*_):
    raise PermissionError(errno.EPERM, "Operation not permitted")


def test_a_file_system_without_modes(tmp_path, monkeypatch):
    path = written(tmp_path / "m.onnx", layers())
    monkeypatch.setattr(os, "chmod", forbidden)
    assert values(edited(path).save(path)) == values(path) != values(layers())


def reporting(stat_function, changes):
    """A `stat` that gives other values for some fields."""

    def changed(path, **options):
        sequence, named = stat_function(path, **options).__reduce__()[1]
        fields, sequence = changes(path) or {}, list(sequence)
        sequence[stat.ST_GID] = fields.get("st_gid", sequence[stat.ST_GID])
        return os.stat_result(sequence, {key: fields.get(key, named[key]) for key in named})

    return changed


@pytest.fixture
def windows(monkeypatch):
    """No file is held open, calls are missing, and a path's `st_ctime` is its time of birth."""
    monkeypatch.setattr(sources, "_CAN_HOLD", False)
    for name in ("pread", "copy_file_range", "sysconf", "chown", "getxattr", "fchmod"):
        monkeypatch.delattr(os, name, raising=False)
    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, reporting(getattr(os, name), lambda _: {"st_ctime_ns": 1}))


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize("external", [False, True])
def test_windows_loads_pickles_and_saves_in_place(external, tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    ge.load(heavy()).save(path, external_data=external)
    monkeypatch.setattr(blobs, "_PICKLE_BY_PATH", 0)
    with ge.load(path) as first:
        pickled = pickle.dumps(first)
    bystander = pickle.loads(pickled)
    for _ in range(2):
        assert values(edited(path).save(path)) == values(path)
    assert values(bystander) == values(path) == values(heavy())


@pytest.mark.usefixtures("windows")
def test_windows_still_notices_a_changed_source(tmp_path):
    g = ge.load(written(tmp_path / "m.onnx", heavy()))
    written(tmp_path / "m.onnx", heavy(1))
    with pytest.raises(ge.LoadError, match="changed or removed"):
        g.to_model()


@pytest.mark.usefixtures("windows")
def test_weights_outlive_a_scratch_folder():
    with sources.scratch_folder() as folder:
        g = ge.load(exported(folder / "m.onnx", layers()))
    assert not folder.exists() and values(g) == values(layers())


@pytest.mark.usefixtures("windows")
def test_a_read_only_model_on_windows_is_refused_without_leftovers(tmp_path, monkeypatch):
    def writable_only(function):
        return lambda *paths: (function if os.stat(paths[-1]).st_mode & 0o200 else forbidden)(
            *paths
        )

    path = written(tmp_path / "m.onnx", layers())
    path.chmod(0o444)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, writable_only(getattr(os, name)))
    with pytest.raises(ge.SaveError, match="not permitted"):
        edited(path).save(path)
    assert os.listdir(tmp_path) == ["m.onnx"] and values(path) == values(layers())


@pytest.fixture
def collections(monkeypatch):
    """With a budget of 8 descriptors, a list that grows at each full collection."""
    made, collect, sysconf = [], gc.collect, os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 32 if name == "SC_OPEN_MAX" else sysconf(name))
    monkeypatch.setattr(sources, "_holders", weakref.WeakSet())
    monkeypatch.setattr(sources, "_reclaimer", sources._Reclaimer())
    monkeypatch.setattr(gc, "collect", lambda: made.append(collect()))
    return made


@pytest.mark.parametrize("kept", [7, 100])
def test_loading_past_the_budget_seldom_collects(kept, collections, tmp_path):
    path = exported(tmp_path / "m.onnx", layers(1))
    graphs = [ge.load(path) for _ in range(kept)]
    for _ in range(100):
        graphs.append(ge.load(path))
        graphs.pop()
    assert len(collections) <= 2 and values(graphs[-1]) == values(layers(1))


@pytest.mark.usefixtures("collections")
def test_dropped_graphs_give_their_descriptors_to_new_ones(tmp_path):
    for number in range(20):
        g = ge.load(exported(tmp_path / str(number) / "m.onnx", layers(1)))
        (tmp_path / str(number) / "weights.bin").unlink()
        assert values(g) == values(layers(1))
