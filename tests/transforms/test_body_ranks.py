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


def test_a_loop_keeps_the_shapes_of_its_count_and_condition():
    text = """(float[N,4] x) => (float[N,4] y) { y = my.Turns<axes = [0]>(x) }
    <domain: "my", opset_import: ["": 11]> Turns <axes> (p) => (q) {
        two = Constant<value = int64 {2}>() listed = Unsqueeze<axes: ints = @axes>(two)
        n = Squeeze(listed) go = Constant<value = bool {1}>()
        q = Loop(n, go, p) <body = turn (int64 i, bool c, float[] a) => (bool d, float[] b) {
            d = Identity(c) b = Add(a, a) }> }"""
    g, x = ge.load(model(text, 11, imports='"my": 1')).convert_opset(13), floats(3, 4)
    np.testing.assert_array_equal(run(g, {"x": x})[0], x * 4)
