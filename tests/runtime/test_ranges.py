import numpy as np
import pytest

import graphedit as ge
from graphedit.runtime.interpreter import Interpreter
from graphedit.runtime.ranges import Range, ranges
from tests.support import CALL_IN_IF, LOOP, NESTED, floats, graph, model, run, sampled

SCAN = """(float[N,4] x) => (float[N] s, float[N,4] y) {
    zero = ReduceMax<axes = [1], keepdims = 0>(x)
    s, y = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], body = b (float[N] p, float[N] q) => (float[N] r, float[N] t) {
            r = Add(p, q) t = Neg(r) }> }"""
SEQUENCE = """(float[N,4] x) => (float[M,4] y) {
    s = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 0>(s) }"""


@pytest.mark.parametrize("text", [LOOP, NESTED, CALL_IN_IF, SCAN, SEQUENCE])
@pytest.mark.parametrize("size", [1, 2])
def test_node_by_node_gives_what_the_whole_model_does(text, size):
    proto = model(text, imports='"my": 1')
    feeds = sampled(proto, size)
    with Interpreter(ge.load(proto)) as interpreter:
        found = interpreter.run(feeds)
    for actual, expected in zip(found.values(), run(proto, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6, strict=True)


def test_float16_overflows_between_nodes():
    g = graph("(float16[1] x) => (float16[1] y) { s = Mul(x, x) y = Sqrt(s) }")
    assert ranges(g, {"x": [300]})[g.tensor("y")].inf == 1


def test_ranges_cover_all_feeds_and_every_turn():
    g, xs = graph(LOOP), [floats(3, 4), 5 + floats(2, 4)]
    found = ranges(g, [{"x": x} for x in xs])
    z, expected = found[g.tensor("z")], -np.concatenate(xs)
    assert (z.min, z.max, z.count) == (expected.min(), expected.max(), 20)
    assert (z.mean, z.std) == pytest.approx((expected.mean(), expected.std()))
    assert found[g.tensor("s")].count == 60


def test_what_is_not_finite_is_counted_apart():
    found = Range()
    found.add(np.array([np.nan, -np.inf, 0, -3, 0.5]))
    assert (found.nan, found.inf, found.peak, found.smallest) == (1, 1, 3, 0.5)


def test_a_node_that_cannot_run_is_named():
    g = graph("(float[2] x) => (float[2] y) { y = my.Own(x) }", imports='"my": 1')
    with pytest.raises(ge.RunError, match="Own node 'n_y'"):
        ranges(g)
