"""Defaults that are written out, and numbers that have axes."""

import numpy as np
import pytest

import graphedit as ge
from tests.rewrite.support import at_output, built, probe, why
from tests.support import assert_same, floats

F, IMAGE, W = np.float32, [1, 2, 4, 4], floats(2, 2, 3, 3)
RECURRENT = floats(1, 3, 4), floats(1, 3, 3)


# A node as a function of one setting, values that are its default, values that are not, and more.
CASES = {
    "Pad value": (lambda op, x, v: op.Pad(x, [0, 0, 1, 1] * 2, v), [0], [1], {}),
    "Pad value, old": (lambda op, x, v: op.Pad(x, [0, 0, 1, 1] * 2, v), [0], [1], {"opset": 9}),
    "Pad axes": (lambda op, x, v: op.Pad(x, [0, 0, 1, 1] * 2, None, v), [[0, 1, 2, -1]], [[3, 2, 1, 0]], {"opset": 18}),
    "Slice steps": (lambda op, x, v: op.Slice(x, [0], [3], [2], v), [[1]], [[2]], {}),
    "Slice axes": (lambda op, x, v: op.Slice(x, [0, 1], [1, 2], v), [[0, 1], [0, -3]], [[0, 2]], {}),
    "Slice axes, old": (lambda op, x, v: op.Slice(x, [0], [1], v), [[0]], [[2]], {"opset": 9}),
    "Clip min": (lambda op, x, v: op.Clip(x, v, 1), [-np.inf, np.finfo(F).min], [-1], {}),
    "Clip max, old": (lambda op, x, v: op.Clip(x, 0, v), [np.inf], [1], {"opset": 9}),
    "Conv bias": (lambda op, x, v: op.Conv(x, W, v), [F([0, 0])], [F([0, 1])], {}),
    "Conv strides": (lambda op, x, v: op.Conv(x, W, strides=v), [[1, 1]], [[1, 2]], {}),
    "Conv auto_pad": (lambda op, x, v: op.Conv(x, W, auto_pad=v), ["NOTSET", "VALID"], ["SAME_UPPER"], {}),
    "Conv kernel": (lambda op, x, v: op.Conv(x, W, kernel_shape=v), [[3, 3]], [], {}),
    "Gemm C": (lambda op, x, v: op.Gemm(x, floats(4, 3), v), [F([0, 0, 0])], [F([1])], {"shape": [2, 4]}),
    "LayerNorm B": (lambda op, x, v: op.LayerNormalization(x, floats(4), v), [F([0] * 4)], [floats(4)], {}),
    "ReduceSum axes": (lambda op, x, v: op.ReduceSum(x, axes=v), [[3, 0, 1, -2]], [[2]], {}),
    "ReduceMax axes": (lambda op, x, v: op.ReduceMax(x, axes=v), [[0, 1, 2, 3]], [[2]], {}),
    "no-op axes": (lambda op, x, v: op.ReduceSum(x, axes=v, noop_with_empty_axes=1), [np.int64([])], [[0, 1, 2, 3]], {}),
    "Squeeze axes": (lambda op, x, v: op.Squeeze(x, axes=v), [[-1, 0]], [[0]], {"shape": [1, 3, 1]}),
    "Squeeze, free": (lambda op, x, v: op.Squeeze(x, axes=v), [], [[0]], {"shape": [1, "N"]}),
    "Split": (lambda op, x, v: op.Split(x, split=v, axis=2, outputs=2)[0], [[2, 2]], [[1, 3]], {}),
    "Transpose": (lambda op, x, v: op.Transpose(x, perm=v), [[3, 2, 1, 0]], [[0, 1, 3, 2]], {}),
    "Trilu": (lambda op, x, v: op.Trilu(x, v), [0], [1], {}),
    "Shape end": (lambda op, x, v: op.Shape(x, end=v), [4, 99], [3], {}),
    "Shape start": (lambda op, x, v: op.Shape(x, start=v), [0, -4], [1], {}),
    "Dropout": (lambda op, x, v: op.Dropout(x, None, v), [False], [True], {}),
    "Resize roi": (lambda op, x, v: op.Resize(x, v, F([1, 1, 2, 2])), [F([])], [], {}),
    "Quantize": (lambda op, x, v: op.QuantizeLinear(x, 0.1, v), [np.uint8(0)], [np.int8(0), np.uint8(1)], {}),
    "fill": (lambda op, x, v: op.ConstantOfShape(op.Shape(x), value=v), [F([0])], [np.int64([0]), F([1])], {}),
    "RNN": (lambda op, x, v: op.RNN(x, *RECURRENT, v, hidden_size=3), [np.zeros((1, 6), F)], [floats(1, 6)], {"shape": [2, 1, 4]}),
}  # fmt: skip


@pytest.mark.parametrize(
    ("fn", "defaults", "others", "more"),
    [
        pytest.param(
            *case, id=name, marks=[pytest.mark.needs(onnxruntime="1.32")] * (name == "no-op axes")
        )
        for name, case in CASES.items()
    ],
)
def test_a_default_matches_whether_or_not_it_is_written(fn, defaults, others, more):
    def node(value):
        shape, opset = more.get("shape", IMAGE), more.get("opset", 17)
        return built(lambda op, a: fn(op, a, value), shape, opset=opset)

    def fits(written, wanted):
        return bool(at_output(node(written), lambda op, x: fn(op, x, wanted)))

    for value in defaults:
        assert_same(node(value), node(None))
        assert fits(value, None) and fits(None, value) and fits(value, value)
    for value in others:
        assert not fits(value, None) and not fits(None, value) and fits(value, value)


def test_a_default_that_the_opset_cannot_write():
    g = built(lambda op, a: op.Slice(a, [0], [3], [1]), opset=9)
    assert at_output(g, lambda op, x: op.Slice(x, [0], [3], [1], [1]))
    assert not at_output(g, lambda op, x: op.Slice(x, [0], [3], [1], [2]))


def test_a_default_says_how_many_axes_there_are():
    g = built(lambda op, a: op.Slice(a, [0, 1], [1, 3]))
    assert at_output(g, lambda op, x, s, e: op.Slice(x, s, e, [0, 1], [1, 1]))
    assert not at_output(g, lambda op, x, s, e: op.Slice(x, s, e, [0]))
    assert not at_output(g, lambda op, x, s, e: op.Slice(x, s, e, None, [1]))


@pytest.mark.parametrize(("strides", "fits"), [([1, 1], True), ([3, 3], False)])
def test_one_capture_stands_for_a_default_in_both_spellings(strides, fits):
    def pools(op, a):
        size = {"kernel_shape": [2, 2]}
        return op.MaxPool(a, **size) - op.AveragePool(a, strides=strides, **size)

    def pattern(op, x, *, s):
        return op.MaxPool(x, strides=s) - op.AveragePool(x, strides=s)

    assert bool(at_output(built(pools, IMAGE), pattern)) == fits


def test_an_input_that_can_be_fed_is_no_default():
    g = built(lambda op, a, b: op.Pad(a, [0, 1, 0, 1], b), [2, 4], [])
    assert "add a parameter" in why(g, lambda op, x, pads: op.Pad(x, pads))


@pytest.mark.parametrize(
    ("shape", "axes", "fits"),
    [
        ([2, "N", 4], 3, True),
        ([2, 3, 3, 4], 3, True),
        (["N", 4], 3, False),
        ([4], 2, False),
        ([], 1, True),
    ],
)
def test_a_number_with_axes_matches_where_it_adds_none(shape, axes, fits):
    g = built(lambda op, a: op.Erf(a) + np.ones([1] * axes, F), shape)
    assert bool(at_output(g, lambda op, x: op.Erf(x) + 1)) == fits
    assert fits or "the result's rank" in why(g, lambda op, x: op.Erf(x) + 1)


def test_a_rank_that_is_only_declared_is_not_enough():
    g = built(lambda op, a: op.Squeeze(a) + np.ones((1, 1), F), ["N", 3, 4])
    proto = g.to_model()
    proto.graph.value_info.add().CopyFrom(proto.graph.input[0])
    proto.graph.value_info[-1].name = g.nodes[0].output.name
    g = ge.load(proto)
    assert g.nodes[0].output.ndim == 3 and not g.matches(probe(lambda op, x: x + 1))


def test_two_numbers_do_not_vouch_for_each_others_rank():
    ones = np.ones((1, 1, 1), F)
    g = built(lambda op, a: op.Where(a > 0, ones, ones * 2))
    assert not at_output(g, lambda op, c: op.Where(c, 1, 2))
    row = floats(4)
    g = built(lambda op, a: op.Where(a > 0, row[None, None], ones))
    assert not at_output(g, lambda op, c: op.Where(c, row, 1))
    g = built(lambda op, a: op.Gather(a, np.zeros((1, 1), np.int64)))
    assert not at_output(g, lambda op, x: op.Gather(x, 0))
