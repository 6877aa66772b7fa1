"""ONNX's own test models, which we did not write."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import graphedit as ge
from tests.support import data, run

PARTS = 4


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(node_cases.collect_testcases(None), key=lambda case: case.name)


def assert_comes_back(source, original):
    g = ge.load(source)
    assert data(g) == original
    tensors = [
        t
        for scope in (g, *(b for n in g.find() for b in n.subgraphs.values()))
        for t in scope.tensors
    ]
    names = [tensor.name for tensor in tensors]
    for index, tensor in enumerate(tensors):
        tensor.rename(f"another name {index}")
    assert data(g) != original
    for tensor, name in zip(tensors, names, strict=True):
        tensor.rename(name)
    assert data(g) == original


def test_stored_models_come_back_byte_for_byte():
    folder = Path(onnx.__file__).parent / "backend/test/data"
    paths = [*folder.glob("light/*.onnx"), *folder.glob("simple/*/model.onnx")]
    assert len(paths) >= 32
    for path in paths:
        assert_comes_back(path, path.read_bytes())
        ge.load(path).check()


def agrees(results, expected):
    if isinstance(expected, list | tuple):
        return len(results) == len(expected) and all(map(agrees, results, expected))
    if expected is None or results is None:
        return results is expected
    actual, expected = np.asarray(results), np.asarray(expected)
    if actual.shape != expected.shape or expected.dtype.kind in "OSU":
        return np.array_equal(actual, expected)
    rtol = 1e-2 if expected.dtype == np.float16 else 1e-3
    return actual.dtype == expected.dtype and np.allclose(
        actual, expected, rtol, rtol / 100, equal_nan=True
    )


def all_passes(g):
    for name in ge.passes.__all__ * 2:  # Twice, since one pass makes work for another.
        try:
            g.apply(getattr(ge.passes, name))
        except ge.EditError as error:
            if "convert_opset" not in str(error):
                raise
    return g


def converted(version):
    def convert(g):
        try:
            return g.convert_opset(version)
        except ge.EditError:
            return g

    return convert


EDITS = {
    "passes": all_passes,
    "add_prefix": lambda g: g.add_prefix("p/"),
    "copy": lambda g: g.infer_shapes().copy(),
    "extract": lambda g: g.extract(g.inputs, g.outputs),
    "opset 13": converted(13),
    "opset 21": converted(21),
}
MAY_CHANGE_NOTHING = {"add_prefix", "copy", "extract"}
# The least share of the cases that run which each edit must really take, so refusals cannot pass.
FLOORS = {
    "passes": 0.12,
    "add_prefix": 1,
    "copy": 1,
    "extract": 1,
    "opset 13": 0.3,
    "opset 21": 0.75,
}


def failures_of(case, counts):
    assert_comes_back(case.model, case.model.SerializeToString())
    counts["kept"] += 1
    inputs, expected = case.data_sets[0]
    names = [info.name for info in case.model.graph.input]
    feeds = {
        n: np.asarray(v) if isinstance(v, np.generic) else v
        for n, v in zip(names, inputs, strict=False)
    }
    try:
        if not agrees(run(case.model, feeds), expected):
            return
    except Exception:  # onnxruntime lacks the operator or the type.
        return
    counts["run"] += 1
    for name, edit in EDITS.items():
        try:
            g = edit(ge.load(case.model).check()).check()
            if data(g) == case.model.SerializeToString():
                counts[name] += name in MAY_CHANGE_NOTHING
                continue
            if not agrees(run(g, feeds), expected):
                yield f"{case.name}, {name}: other outputs"
            counts[name] += 1
        except Exception as error:
            if not (name.startswith("opset") and "NOT_IMPLEMENTED" in str(error)):
                yield f"{case.name}, {name}: {error!r:.300}"


@pytest.mark.full
@pytest.mark.parametrize("part", range(PARTS))
def test_node_cases_come_back_and_compute_the_same_after_edits(cases, part):
    counts = Counter()
    failures = [failure for case in cases[part::PARTS] for failure in failures_of(case, counts)]
    print(counts, *failures, sep="\n")
    assert not failures
    assert counts["kept"] >= 2228 // PARTS and counts["run"] >= 1500 // PARTS
    assert [name for name in EDITS if counts[name] < FLOORS[name] * counts["run"]] == []
