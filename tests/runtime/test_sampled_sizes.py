"""Sampled sizes keep what the graph implies, so that the first ones tried run."""

import numpy as np
import pytest

import graphedit as ge
from graphedit.runtime.sampling import Sampler
from tests import zoo
from tests.support import floats, graph, run


def first_sample(g, **dims):
    sampler = Sampler.of(g, None, dims)
    return sampler.feeds(next(sampler.plans()))


NEEDS = {
    "concat": ("float[A,B] p, float[C,D] q", "y = Concat<axis = 0>(p, q)"),
    "matmul": ("float[A,B] p, float[C,D] q", "y = MatMul(p, q)"),
    "weights": ("float[A,?] p", "y = MatMul(p, w)"),
    "broadcast": (
        "float[A,B] p, float[A,C] q, float[A,D] r",
        "u = Concat<axis = 1>(p, q) y = Add(u, r)",
    ),
    "multiple": ("float[A] p", "y = Reshape(p, rows)"),
    "product": ("float[A,B] p, float[C] q", "s = Shape(p) y = Reshape(q, s)"),
    "index": ("float[A,B] p", "y = Gather<axis = 1>(p, far)"),
    "table": ("float[A,B] p", "n = Size(p) r = Range(zero, n, one) y = Gather(small, r)"),
    "window": ("float[1,1,A] p", "u = Conv<strides = [9]>(p, k) y = Conv(u, k)"),
    "squeeze": ("float[A,B] p", "y = Squeeze(p, second)"),
}
WEIGHTS = {
    "w": floats(37, 2),
    "k": floats(1, 1, 40),
    "small": floats(6),
    **{
        k: np.array(v)
        for k, v in {"rows": [-1, 19], "far": 1200, "zero": 0, "one": 1, "second": [1]}.items()
    },
}


@pytest.mark.parametrize("case", NEEDS)
def test_the_first_sample_runs(case):
    inputs, nodes = NEEDS[case]
    g = graph(f"({inputs}) => (y) {{ {nodes} }}", **WEIGHTS)
    assert run(g, first_sample(g))[0].size


def test_an_exporters_name_is_a_hint():
    g = graph('(float[B,past] p, float[B,"past + 1"] q) => (y) { y = Concat<axis = 1>(p, q) }')
    assert g.tensor("y").shape == ("B", 'past + dim("past + 1")')
    for dims in ({}, {"past": 11}, {"past + 1": 4}):
        p, q = g.sample_inputs(dims=dims).values()
        assert q.shape[1] == p.shape[1] + 1
    assert g.sample_inputs(dims={"past": 2, "past + 1": 9})["q"].shape[1] == 9


@pytest.mark.parametrize("dims", [{}, {"past": 0}, {"past": 40, "length": 1}, {"total": 4}])
def test_a_decoder_needs_no_hint(dims):
    g = ge.load(zoo.path("smollm"))
    feeds = first_sample(g, **dims)
    length, past = feeds["input_ids"].shape[1], feeds["past.0.key"].shape[2]
    assert feeds["attention_mask"].shape[1] >= past + length
    assert np.isfinite(run(g, feeds)[0]).all()
    assert g.run()["present.0.key"].shape[2] > g.verify(g).run()["logits"].shape[1]


def test_an_edit_cannot_narrow_the_sizes_that_it_is_verified_at():
    reference = graph("(float[A,B] p) => (float[?,?] y) { y = Relu(p) }")
    g = reference.copy()
    g.node("n_y").insert_after("Unsqueeze", [0]).insert_after("Reshape", [-1, 16])
    with pytest.raises(ge.VerificationError):
        g.verify(reference)
