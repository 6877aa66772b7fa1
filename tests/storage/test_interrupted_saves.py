"""Wherever Ctrl-C strikes a save, the folder holds the old model or the new one, and no more."""

import os
import shutil
import sys
import threading
from functools import partial

import numpy as np
import pytest

import graphedit as ge
from graphedit import progress
from graphedit.storage import sources, write
from tests.core.soundness import assert_at_rest
from tests.interrupting import interrupted, points
from tests.storage.test_external_data import exported, layers, values
from tests.storage.test_files import Screen
from tests.support import data

# How the model is laid out, and the `external_data` that it is saved with.
LAYOUTS = {
    "inline": ({"size_threshold": 2**30}, None),
    "going external": ({"size_threshold": 2**30}, True),
    "going inline": ({}, False),
    "one file": ({}, None),
    "many files": ({"one_file": False}, None),
}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("how", ["in place", "linked", "nothing held", "elsewhere"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_save_is_done_or_not_done(layout, how, tmp_path, monkeypatch):
    options, external = LAYOUTS[layout]
    pristine, folder = exported(tmp_path / "old" / "m.onnx", layers(2), **options), tmp_path / "f"
    target = folder / ("other.onnx" if how == "elsewhere" else "m.onnx")
    monkeypatch.setattr("graphedit.storage.read.READ_WHOLE", 0)
    monkeypatch.setattr(sources, "_CAN_HOLD", how != "nothing held")
    monkeypatch.setattr(write, "_WORTH_LINKING", 0 if how == "linked" else 2**30)
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def start():
        shutil.rmtree(folder, ignore_errors=True)
        g = ge.load(shutil.copytree(pristine.parent, folder) / "m.onnx")
        g.tensor("w0").map_value(np.negative)
        return g, partial(g.save, target, external_data=external)

    g, save = start()
    old, edited = contents(folder), data(g)
    save()
    new = contents(folder)
    assert values(target) == values(g) != values(pristine)
    struck = 0
    for point in points(start()[1], 12, seed=f"{layout} {how}"):
        g, save = start()
        interrupt = interrupted(save, point)
        struck += interrupt is not None
        assert contents(folder) in (old, new), point
        assert_at_rest(g)
        assert data(g) == edited, point
        save()
        assert values(target) == values(g), point
        assert values(g.undo()) == values(pristine), point
    assert struck >= 6


def test_no_progress_bar_outlives_an_interrupt(monkeypatch):
    def work():
        with progress.progress("Working", 2) as advance:
            advance(1)

    monkeypatch.setattr(sys, "stderr", Screen(True))
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1000)
    threads = threading.active_count()
    for point in points(work, 100, seed=0):
        assert interrupted(work, point) is not None
        assert threading.active_count() == threads, point


@pytest.mark.parametrize("lost", range(3))
def test_a_draft_that_is_removed_under_a_save_is_an_error(lost, tmp_path, monkeypatch):
    path, replace, renamed = exported(tmp_path / "m.onnx", layers()), os.replace, []
    g = ge.load(path)
    g.tensor("w0").map_value(np.negative)

    def robbed(draft, target):
        if len(renamed) == lost:
            draft.unlink()
        renamed.append(draft)
        replace(draft, target)

    monkeypatch.setattr(os, "replace", robbed)
    with pytest.raises(ge.SaveError, match="No such file"):
        g.save(path)
    assert values(path) == values(g if lost else layers())
