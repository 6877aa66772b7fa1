"""Converting the nodes of bodies and functions."""

import numpy as np
import pytest
from onnx import helper

import graphedit as ge
from tests.support import CHAIN, assert_same, graph, model, refused


def with_function(opset, calls, attributes, body, inner="", elem="float"):
    header = f'<domain: "my", opset_import: ["": {opset}, "my": 1]>'
    text = f"""({elem}[N,3,4] x) => ({elem}[?,?,?] y) {{ {calls} }}
        {header} F {attributes} (p) => (q) {{ {body} }} {inner and header + inner}"""
    return model(text, opset, 10, imports='"my": 1')


TWO_LISTS = "a = my.F<k = [1]>(x) y = my.F<k = [2]>(a)"
TWO_AXES = "a = my.F<k = 1>(x) y = my.F<k = 2>(a)"
SOFTMAX = "q = Softmax<axis: int = @k>(p)"
MEAN = "q = ReduceMean<axes: ints = @k>(p)"
MEAN_18 = "s = Constant<value_ints: ints = @k>() q = ReduceMean(p, s)"


@pytest.mark.parametrize(
    ("source", "target", "calls", "attributes", "body"),
    [
        (13, 11, "y = my.F(x)", "", "q = Softmax<axis = 1>(p)"),
        (11, 13, "y = my.F(x)", "", "q = Softmax(p)"),
        (13, 11, "y = my.F<k = 1>(x)", "<k>", SOFTMAX),
        (13, 12, "a = my.F<k = -1>(x) y = my.F<k = 2>(a)", "<k>", SOFTMAX),
        (13, 12, "y = my.F(x)", "<k: int = 0>", SOFTMAX),
        (13, 10, TWO_AXES, "<k>", "q = Concat<axis: int = @k>(p, p)"),
        (13, 10, "y = my.F<k = -1>(x)", "<k>", "q = Concat<axis: int = @k>(p, p)"),
        (13, 18, TWO_LISTS, "<k>", MEAN),
        (18, 13, TWO_LISTS, "<k>", MEAN_18),
        (18, 11, TWO_LISTS, "<k>", MEAN_18),
        (13, 18, "y = my.F(x)", "<k>", MEAN),
        (10, 13, "y = my.F<k = 0.5>(x)", "<k>", "q = Clip<max: float = @k>(p)"),
        (18, 13, "y = my.F(x)", "", "r, q = Split<num_outputs = 2, axis = 1>(p)"),
    ],
)
def test_a_function_is_converted_for_its_calls(source, target, calls, attributes, body):
    proto = with_function(source, calls, attributes, body)
    g = ge.load(proto).convert_opset(target)
    assert [function.opset for function in g.functions.values()] == [target]
    assert_same(g, proto)


def test_an_attribute_is_followed_through_calls():
    inner = f"G <k> (p) => (q) {{ {SOFTMAX} }}"
    proto = with_function(13, "y = my.F<j = 0>(x)", "<j>", "q = my.G<k: int = @j>(p)", inner)
    assert_same(ge.load(proto).convert_opset(12), proto)


PAD = "s = Constant<value_ints = [0, 0, 1, 0, 0, 1]>() q = Pad<mode: string = @k>(p, s)"


@pytest.mark.parametrize(
    ("source", "target", "calls", "body", "cause"),
    [
        (13, 12, TWO_AXES, SOFTMAX, "depends on the call"),
        (12, 13, "a = my.F(x) y = my.F<k = 2>(a)", SOFTMAX, "depends on the call"),
        (19, 18, 'a = my.F<k = "edge">(x) y = my.F<k = "wrap">(a)', PAD, "wrap"),
        (14, 13, "a = my.F(x) i = Cast<to = 6>(a) y = my.F(i)", "q = Relu(p)", "int32"),
        (9, 8, "i = Cast<to = 7>(x) y = my.F(i)", "q = Flatten(p)", "integer constants"),
        (19, 18, "y = my.F<k = 17>(x)", "q = Cast<to: int = @k>(p)", "float8"),
    ],
)
def test_one_call_is_enough_to_refuse(source, target, calls, body, cause):
    g = ge.load(with_function(source, calls, "<k>", body))
    with refused(g, f"{cause}.*inline_functions"):
        g.convert_opset(target)


def test_the_advice_to_inline_works():
    proto = with_function(13, TWO_AXES, "<k>", SOFTMAX)
    assert_same(ge.load(proto).apply(ge.passes.inline_functions).convert_opset(12), proto)


@pytest.mark.parametrize(("source", "target"), [(18, 9), (18, 12), (11, 18)])
def test_bodies(source, target):
    text = """(float[N,3,4] x, bool c) => (float[N,3,4] y) { y = If(c) <
        then_branch = t () => (float[N,3,4] u) { u = Softmax<axis = -2>(x) },
        else_branch = e () => (float[N,3,4] v) { v = Loop(n, "", x) <
            body = b (int64 i, bool go, float[N,3,4] a) => (bool on, float[N,3,4] r) {
                on = Identity(go)
                r = LogSoftmax<axis = 0>(a) }> }> }"""
    proto = model(text, source, n=np.int64(2))
    assert_same(ge.load(proto).convert_opset(target), proto)


def test_scan_axes_from_the_back():
    text = """(float[N,3] x, float[N] s) => (float[N] t, float[N,3] y) {
        t, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [-1],
            body = b (float[N] a, float[N] e) => (float[N] r, float[N] o) {
                r = Add(a, e)
                o = Neg(r) }> }"""
    assert_same(graph(text, 11).convert_opset(10), model(text, 11))


def test_a_training_graph_is_not_left_behind():
    proto = model(CHAIN, 12)
    proto.training_info.add().algorithm.node.append(helper.make_node("Softmax", ["y"], ["z"]))
    g = ge.load(proto)
    with refused(g, "training graph.*Softmax"):
        g.convert_opset(13)
    assert g.convert_opset(11).opset == 11
