import json
import pickle

import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.sizes import wrong_sizes
from tests.support import data, graph, refused, run

KEY = "graphedit.assume"
MASKED = """(float[past] old, float[length] new, float[total] mask) => (float[?] y) {
    joined = Concat<axis = 0>(old, new) y = Mul(joined, mask) }"""


def assumed():
    return graph(MASKED).assume(total="past + length")


def shapes(g):
    return [t.shape[0] for t in (*g.inputs, *g.outputs)]


def test_inference_uses_it_and_the_inputs_keep_their_names(tmp_path):
    g = graph(MASKED)
    before = data(g)
    assert shapes(g)[-1] == "max(length + past, total)"
    g.assume(total="past + length").save(tmp_path / "m.onnx")
    for each in (g, ge.load(tmp_path / "m.onnx"), pickle.loads(pickle.dumps(g))):
        assert shapes(each) == ["past", "length", "total", "length + past"]
    assert data(g.undo()) == before and shapes(g)[-1] == "max(length + past, total)"


def test_version_1_of_the_entry_is_what_is_written_and_read():
    entry = '{"version": 1, "equal": [["total", "length + past"]]}'
    assert assumed().metadata[KEY] == entry
    g = graph(MASKED)
    g.metadata[KEY] = entry
    assert shapes(g)[-1] == "length + past"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"past": 3, "length": 2}], [3, 2, 5, 5]),
        ([{"total": 5, "length": 2}], [3, 2, 5, 5]),
        ([{"total": 5}, {"past": 0}], [0, 5, 5, 5]),
        ([{"length": 1}], ["past", 1, "total", "past + 1"]),
        ([{"total": 8}], ["past", "length", 8, 8]),
        ([{"past": "P"}, {"total": "T"}, {"P": 1, "T": 4}], [1, 3, 4, 4]),
    ],
)
def test_fix_dims_derives_from_it(steps, expected):
    g = assumed()
    for sizes in steps:
        g = g.fix_dims(sizes).copy()
    assert shapes(g.check()) == expected
    assert (KEY in g.metadata) == any(isinstance(size, str) for size in expected)
    assert wrong_sizes(g, g.sample_inputs()) == []


@pytest.mark.parametrize("sizes", [{"past": 3, "length": 2, "total": 6}, {"total": 2, "length": 3}])
def test_sizes_that_break_it_are_refused(sizes):
    g = assumed()
    with refused(g, r"breaks the assumption total = length \+ past"):
        g.fix_dims(sizes)
    with pytest.raises(ge.RunError, match="breaks the assumption"):
        g.sample_inputs(dims=sizes)


def test_fix_shape_and_a_size_that_does_not_divide():
    g = graph(MASKED).assume(total="2*length", past="length")
    with refused(g, "breaks the assumption"):
        g.fix_dims(total=7)
    assert shapes(g.tensor("mask").fix_shape([8]).graph) == [4, 4, 8, 8]


def test_sampling_keeps_a_relation_that_the_nodes_do_not_show():
    g = graph(
        '(float["a.b"] p, float[n] q, float[m] r) => (float[?] y) { y = Concat<axis = 0>(p, q, r) }'
    )
    g.assume({"a.b": "n"}, m='3*dim("a.b") + n//2')
    for dims in ({}, {"n": 9}, {"a.b": 4}, {"m": 21}):
        p, q, r = map(len, g.sample_inputs(dims=dims).values())
        assert p == q and r == 3 * p + q // 2


@pytest.mark.parametrize(
    ("relations", "message"),
    [
        ({"totl": "past"}, "no symbol 'totl'. Did you mean 'total'"),
        ({"past": "lenght + 1"}, "no symbol 'lenght'"),
        ({"past": "length / 2"}, "cannot be the size of 'past'"),
        ({"past": "__import__('os')"}, "cannot be the size"),
        ({"past": "past + 1"}, "cannot hold"),
        ({"past": -1}, "cannot hold"),
        ({"total": "past + length + 1"}, r"cannot hold beside total = length \+ past"),
    ],
)
def test_a_wrong_relation_is_refused(relations, message):
    g = assumed()
    with refused(g, message):
        g.assume(relations)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (json.dumps({"version": 2}), "Upgrade graphedit"),
        ("[", "cannot be read"),
        ('{"version": 1, "equal": [[1, 2]]}', "cannot be read"),
    ],
)
def test_an_entry_that_cannot_be_read_assumes_nothing_and_is_kept(entry, message):
    g = graph(MASKED)
    g.metadata[KEY] = entry
    assert shapes(g.copy())[-1] == "max(length + past, total)"
    with refused(g, message):
        g.fix_dims(past=1)
    del g.metadata[KEY]
    assert shapes(g.fix_dims(past=1))[0] == 1


def test_parts_and_joins_keep_the_relations_of_their_own_inputs():
    part = assumed().extract(["joined", "mask"], "y")
    assert wrong_sizes(part, part.sample_inputs()) == []
    other = graph("(float[a] p, float[b] q) => (float[?] z) { z = Add(p, q) }").assume(a="b")
    assert [t.shape for t in ge.merge(assumed(), other).outputs] == [("length + past",), ("b",)]


def test_a_decoder_is_made_static_from_two_sizes():
    g = (
        ge.load(zoo.path("smollm"))
        .assume(total="past + length")
        .fix_dims(batch=1, past=4, length=1)
    )
    assert g.dynamic_tensors == [] and g.tensor("attention_mask").shape == (1, 5)
    feeds = zoo.feeds("smollm", batch=1, past=4, length=1)
    np.testing.assert_array_equal(run(g, feeds)[0], run(zoo.path("smollm"), feeds)[0])
