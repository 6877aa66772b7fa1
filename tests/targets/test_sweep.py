"""Nodes and models that were not written for the steps, taken to both sides of each."""

import os
import random
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import graphedit as ge
from graphedit.ops import schemas
from tests import zoo
from tests.differential.judge import checker_complaint
from tests.support import assert_same, run

# More cases, for a longer search by hand.
EFFORT = int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
# onnxruntime runs hardly anything older.
OLDEST = 7


def at_opset(proto, opset):
    """The same nodes, which may mean something else there, or be invalid."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    copy.opset_import[0].version, copy.ir_version = opset, 10
    return copy


def with_constants(proto, feeds):
    """All inputs but the first become constants, as most settings are in a real model."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    for info in copy.graph.input[1:]:
        copy.graph.initializer.append(numpy_helper.from_array(feeds[info.name], info.name))
    del copy.graph.input[1:]
    return copy


def results(proto, feeds):
    """None if onnxruntime lacks the opset or the kernel. It raises if the model is at fault."""
    try:
        return run(proto, feeds)
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error) or "under development" in str(error):
            return None
        raise


def is_close(actual, expected):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_close, actual, expected))
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    # Some kernels give the lowest number where others give an infinity.
    tolerance = 1e-2 if expected.dtype == np.float16 else 1e-4
    # A sum that cancels keeps the rounding of its terms: onnxruntime's DFT is 3e-4 off beside 945.
    noise = 1e-6 * float(abs(expected[abs(expected) < 1e4]).max(initial=0))
    return np.allclose(np.nan_to_num(actual), np.nan_to_num(expected), tolerance, tolerance + noise)


def sweep(proto, feeds, opsets, counts):
    """From the oldest and the newest of the opsets at which the node runs, to all the others."""
    sources = {}
    for opset in opsets:
        source = at_opset(proto, opset)
        try:
            if not checker_complaint(source):
                sources[opset] = source, run(source, feeds)
        except Exception:
            continue
    for opset in {min(sources), max(sources)} if sources else ():
        source, expected = sources[opset]
        for target in set(opsets) - {opset}:
            about = f"{proto.graph.name} from {opset} to {target}"
            try:
                g = ge.load(source).convert_opset(target, ir_version=10)
            except ge.EditError:
                counts["refused"] += 1
                continue
            converted = g.check().to_model()
            assert not checker_complaint(converted), about
            if (actual := results(converted, feeds)) is not None:
                assert is_close(actual, expected), about
                counts["up" if target > opset else "down"] += 1


@pytest.mark.needs(numpy="2")  # onnx's cases use np.bool.
def test_node_cases_on_both_sides_of_each_version():
    with warnings.catch_warnings(action="ignore"):
        cases = sorted(node_cases.collect_testcases(None), key=lambda case: case.name)
    random.Random(0).shuffle(cases)
    counts, taken = Counter(), Counter()
    for case in cases:
        proto, given = case.model, case.data_sets[0][0]
        op_type, *others = (node.op_type for node in proto.graph.node)
        is_plain = all(isinstance(each, np.ndarray | np.generic) for each in given)
        is_random = op_type.startswith(("Random", "Bernoulli")) or "training" in case.name
        if others or is_random or not is_plain or taken[op_type] >= 3 * EFFORT:
            continue
        taken[op_type] += 1
        feeds = {info.name: np.asarray(v) for info, v in zip(proto.graph.input, given, strict=True)}
        sides = {
            max(OLDEST, since - side) for since in schemas.versions(op_type) for side in (0, 1)
        }
        subject = with_constants(proto, feeds) if taken[op_type] % 3 else proto
        sweep(subject, feeds, sorted(sides), counts)
    assert counts["up"] >= 950 and counts["down"] >= 1200, counts


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("resnet", [7, 11, 21]),
        ("resnet_qdq", [13, 21]),
        ("dinov2", [11, 21]),
        ("distilbert", [11, 21]),
        ("e5", [11, 13, 21]),
        ("whisper", [9, 21]),
        ("smollm", [12, 21]),
    ],
)
def test_tiny_models(name, targets):
    original = onnx.load(zoo.path(name))
    many_feeds = zoo.feeds(name), zoo.feeds(name, batch=1, length=1)
    for target in targets:
        assert_same(ge.load(original).convert_opset(target), original, *many_feeds)
