"""Indexing, `.T`, `.astype` and `.ndim`, judged by NumPy."""

import inspect
import sys
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from tests import zoo
from tests.support import LOOP, floats, graph, ops, refused, run

S = np.s_


def start(shape, opset=17, dtype=np.float32):
    g = ge.new(opset=opset)
    return g, g.add_input("x", dtype, shape)


def assert_gives(g, result, expected, **feeds):
    (actual,) = run(g.set_outputs(result).check(), feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected)


def random_item(random, size, fancy):
    def bound():
        return None if random.random() < 0.3 else int(random.integers(-size - 3, size + 4))

    kind = random.choice(["slice", "slice", "whole", "int", *["array", "array", "mask"] * fancy])
    if kind == "whole":
        return slice(None)
    if kind == "slice" or not size:
        return slice(bound(), bound(), random.choice([None, 1, 2, 3, -1, -1, -2]))
    if kind == "mask":
        return np.arange(size) == random.integers(size)
    shape = [(), (2,), (1,), (3, 1)][random.integers(4)] if kind == "array" else None
    found = random.integers(-size, size, shape)
    return found if kind == "array" else int(found)


def random_key(random, shape, fancy):
    items = [random_item(random, size, fancy) for size in shape]
    first, last = sorted(random.integers(0, len(items) + 1, 2))
    if random.random() < 0.5:
        items[first:last] = [...]
    elif random.random() < 0.5:
        del items[last:]
    for _ in range(random.choice([0, 0, 1, 2])):
        items.insert(random.integers(len(items) + 1), None)
    return items


def as_input(g, feeds, value):
    name = f"i{len(feeds)}"
    feeds[name] = np.asarray(value)
    return g.add_input(name, feeds[name].dtype, feeds[name].shape)


def computed(random, g, feeds, item):
    if isinstance(item, slice) and (item.step or 1) > 0 and item.stop is not None:
        return slice(item.start, as_input(g, feeds, np.int32(item.stop)), item.step)
    if isinstance(item, np.ndarray | int):
        narrow = np.asarray(item).dtype.kind == "i" and random.random() < 0.5
        return as_input(g, feeds, np.asarray(item, np.int32) if narrow else item)
    return item


@pytest.mark.parametrize("sizes", ["fixed", "free", "unknown rank"])
@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 21])
def test_random_indices_give_what_numpy_does(opset, sizes):
    random, built = np.random.default_rng([opset, len(sizes)]), 0
    for turn in range(150):
        shape = tuple(map(int, random.choice([0, 1, 1, 2, 3, 3, 5, 5], random.integers(0, 5))))
        stated = {"fixed": shape, "free": list("abcd")[: len(shape)], "unknown rank": None}[sizes]
        (g, x), feeds = start(stated, opset), {"x": floats(*shape)}
        key = random_key(random, shape, fancy=turn % 2)
        given = [computed(random, g, feeds, i) if random.random() < 0.2 else i for i in key]
        steps = len(g.history)
        try:
            result = x[tuple(given)]
        except ge.EditError as error:
            cure = str(error)
            is_too_old = opset < 11 and "convert_opset" in cure
            assert is_too_old or (stated is None and "set_type" in cure), key
            assert not g.nodes and not g.initializers
            continue
        built += 1
        expected = np.asarray(feeds["x"][tuple(key)])
        assert len(g.history) == steps + 1
        assert_gives(g, result, expected, **feeds)
        if stated is not None:
            assert result.ndim == expected.ndim
            onnx.checker.check_model(g.to_model(), full_check=True)
            known = zip(result.shape, expected.shape, strict=True)
            assert (
                all(ours == size for ours, size in known if isinstance(ours, int))
                or not expected.size
            )
    assert built >= (120 if opset >= 11 else 60)


@pytest.mark.parametrize("opset", [11, 17])
def test_one_graph_slices_any_length_in_both_runtimes(opset):
    bounds = [None, -sys.maxsize, -4, -2, -1, 0, 1, 3, 2**31 - 1, sys.maxsize, 10**30]
    steps = [1, 2, -1, -3, sys.maxsize, -sys.maxsize]
    keys = [slice(a, b, step) for a in bounds for b in bounds for step in steps]
    g, x = start(["N"], opset)
    g.set_outputs([x[key] for key in keys]).check()
    reference = ReferenceEvaluator(g.to_model())
    for length in (0, 1, 2, 5):
        feeds = {"x": floats(length)}
        for key, *results in zip(keys, run(g, feeds), reference.run(None, feeds), strict=True):
            assert [r.tolist() for r in results] == [feeds["x"][key].tolist()] * 2, (key, length)


@pytest.mark.parametrize(
    ("key", "nodes", "shape"),
    [
        (S[:, -1], {"Gather": 1}, ("B", 8)),
        (S[:, 1:, ::2], {"Slice": 1}, ("B", "max(0, L - 1)", 4)),
        (S[..., -3::-1], {"Slice": 1}, ("B", "L", 6)),
        (S[None, ..., None], {"Unsqueeze": 1}, (1, "B", "L", 8, 1)),
        (S[..., [7, 0]], {"Gather": 1}, ("B", "L", 2)),
        (S[..., range(3)], {"Gather": 1}, ("B", "L", 3)),
        (S[..., []], {"Gather": 1}, ("B", "L", 0)),
        (S[np.int8(0), np.uint64(1) :, :], {"Gather": 1, "Slice": 1}, ("max(0, L - 1)", 8)),
        (S[:], {"Identity": 1}, ("B", "L", 8)),
    ],
)
def test_usual_indices_take_few_nodes(key, nodes, shape):
    g, x = start(["B", "L", 8])
    assert (x[key].shape, ops(g)) == (shape, nodes)


def test_one_element_has_size_1_only_where_no_output_is_empty():
    g, x = start(["N"])
    last = x[-1:]
    assert g.set_outputs(g.op.Shape(last)).tensor(last.name).shape == ("min(1, N)",)
    assert g.set_outputs(last).copy().outputs[0].shape == (1,)


def test_each_rows_last_token_and_a_computed_mask():
    g, x = start(["B", "L", 4])
    rows, lengths = (g.add_input(name, np.int64, ["B"]) for name in ("rows", "lengths"))
    feeds = {"x": floats(3, 5, 4), "rows": np.arange(3), "lengths": np.array([5, 1, 3])}
    data = feeds["x"]
    assert_gives(g, x[rows, lengths - 1], data[[0, 1, 2], [4, 0, 2]], **feeds)
    assert_gives(g, x[x > 0], data[data > 0], **feeds)
    assert_gives(g, x[:, x[0] > 0], data[:, data[0] > 0], **feeds)
    assert_gives(g, x[:, lengths[1] : lengths[2]], data[:, 1:3], **feeds)
    assert_gives(g, x[lengths.astype(np.uint8)[1:2].producer], data[[1]], **feeds)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (S[0, 0, 0], "it has 2 axes, and the index is for 3"),
        (S[:, 4], "index 4 is outside an axis of size 4"),
        (S[:, [0, -5]], "index -5 is outside"),
        (S[..., 0, ...], "only one '...'"),
        (S[::0], "step"),
        (S[0.5], "0.5 is no index"),
        (S[:1.0], "1.0 cannot be part of a slice"),
        (S["x"], "'x' is no index"),
        (S[True], "True is no index"),
        (S[2**64], "is no index"),
        (S[[[0], [0, 1]]], "is no index"),
        (S[:, [True, False]], "2 entries for an axis of size 4"),
        (S[[0, 1], [0, 1, 2]], "do not broadcast"),
        (lambda x, n: S[1:, x], "'x' is float32.*astype"),
        (lambda x, n: S[[n, n]], "is no index"),
        (lambda x, n: S[::n], "step must be a number"),
        (lambda x, n: S[n::-1], r"t\[low:high\]\[::-1\]"),
        (lambda x, n: S[:n], "'n' is not one number"),
    ],
)
def test_a_wrong_index_is_refused(key, message):
    g, x = start(["N", 4])
    n = g.add_input("n", np.int64, [2])
    for error in (ge.EditError, IndexError):
        with refused(g, message, error):
            x[key(x, n) if callable(key) else key]


def test_assigning_and_indexing_a_sequence_are_refused():
    g, x = start(["N", 4])
    sequence = g.op.SplitToSequence(x)
    with refused(g, "SequenceAt"):
        sequence[0]
    with refused(g, "map_value"):
        x[0] = 1


def test_the_cure_for_an_old_opset_works():
    g, x = start(["N"], opset=9)
    with refused(g, r"convert_opset\(10\)"):
        x[::-1]
    g.convert_opset(10)
    assert_gives(g, x[::-1], floats(3)[::-1], x=floats(3))


def test_indexing_in_a_body_and_as_one_step():
    g = graph(LOOP)
    expected = run(graph(LOOP.replace("Add(a, z)", "Add(a, x)")), {"x": floats(2, 4)})
    before = g.to_model()
    g.node("n_s").inputs[1].insert(lambda z: -z[::-1, None][::-1, 0], only="n_s")
    assert {node.graph for node in g.find(["Slice", "Gather", "Unsqueeze"])} == {
        g.node("n_s").graph
    }
    np.testing.assert_array_equal(run(g.check(), {"x": floats(2, 4)}), expected)
    assert g.undo().to_model() == before


def test_a_tensor_is_no_sequence_and_looking_at_it_adds_nothing():
    g = ge.example()
    w = g.tensor("w_up")
    assert not isinstance(w, Iterable | Sequence)
    for use in (list, len, reversed, lambda t: 0 in t):
        with pytest.raises(TypeError):
            use(w)
    assert np.asarray(w).shape == () and np.asarray([w, w]).tolist() == [w, w]
    assert dict(inspect.getmembers(w))["ndim"] == 2
    assert not g.history


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 3, 4)])
def test_transposing_and_casting(shape, opset):
    data = floats(*shape) * np.float32(3)
    for stated in (shape, None):
        g, x = start(stated, opset)
        assert x.ndim == (None if stated is None else len(shape))
        assert_gives(g, x.T, data.T, x=np.asarray(data))
        for dtype in (np.int32, "float64", bool, int, np.dtype(np.float16)):
            assert_gives(g, x.astype(dtype), data.astype(dtype), x=np.asarray(data))
    with refused(g, "no type 'floaty'"):
        x.astype("floaty")


def test_last_token_logits_of_a_decoder(tmp_path):
    g = ge.load(zoo.path("smollm"))
    g.tensor("logits").producer.inputs[0].insert(lambda t: t[:, -1:])
    saved = ge.load(g.save(tmp_path / "last.onnx").to_model())
    assert saved.tensor("logits").shape == ("batch", 1, 128)
    assert saved.to_model().graph.output[0].type.tensor_type.shape.dim[1].dim_value == 1
    for sizes in zoo.SIZES:
        feeds = zoo.feeds("smollm", **sizes)
        (logits, *cache), (whole, *expected) = run(saved, feeds), run(zoo.path("smollm"), feeds)
        np.testing.assert_allclose(logits, whole[:, -1:], atol=1e-5, strict=True)
        np.testing.assert_array_equal(cache, expected)
