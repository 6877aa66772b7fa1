import numpy as np

import graphedit as ge
from tests.support import floats, model, run


def test_a_scan_behind_a_cut_of_unknown_rank_still_runs():
    text = """(float[N,4] x, int64[2] sizes) => (float[?,?] y) <int64 n = {1}> {
        a = Loop(n, "", x) <body = turn (int64 i, bool c, float[] p) => (bool d, float[] q) {
            d = Identity(c) q = Neg(p) }>
        y = Scan(a) <num_scan_inputs = 1,
            body = step (float[] row) => (float[?] out) { out = Relu(row) }> }"""
    _, second = ge.load(model(text)).split("a")
    x = floats(3, 4)
    np.testing.assert_array_equal(run(second, {"a": x})[0], np.maximum(x, 0))
