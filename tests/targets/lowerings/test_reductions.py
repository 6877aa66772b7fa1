import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings import by_operator
from graphedit.targets.lowerings.reductions.reducing import ALL
from tests.support import floats, ops, run
from tests.targets.lowerings.drawing import NUMBERS, applied, assert_all_lower, runs_opset
from tests.targets.lowerings.support import (
    BASIC,
    assert_equal_outputs,
    one_node,
    reference_run,
)

FLOATS = [np.float32, np.float32, np.float64]


def reduction(d, operator):
    d.opset()
    types = FLOATS if "Log" in operator else NUMBERS
    if operator in ("ReduceMax", "ReduceMin"):
        types = [*types, np.uint8, np.int8] + [np.bool_] * 2 * (d.version >= 20)
    x = d.data(d.shape(1), types)
    x = np.abs(x) if operator == "ReduceLogSum" else x
    axes, settings = d.axes(x.ndim, least=0) or None, {"keepdims": d.randint(0, 1)}
    if d.version >= (13 if operator == "ReduceSum" else 18):
        # Older runtimes fail on such a node, or only copy its input.
        settings["noop_with_empty_axes"] = int(d.chance(0.4) and runs_opset(23))
        axes = axes and d.operand(axes, odds=0.15)
    return d.node(operator, x, axes, **settings)


def softmax(d, operator):
    d.opset()
    x = d.data(d.shape(1)) * 9
    axis = d.axis(x.ndim) if x.ndim == 1 or d.chance(0.8) else None
    return d.node(operator, np.asarray(x.round() if operator == "Hardmax" else x), axis=axis)


def argument(d, operator):
    d.opset()
    x = d.data(d.shape(1), [np.float32, np.float64, np.int32, np.uint8]).round()
    last = {"select_last_index": d.randint(0, 1)} if d.version >= 12 else {}
    return d.node(operator, x, axis=d.axis(x.ndim), keepdims=d.randint(0, 1), **last)


def running(d, operator):
    d.version = 26 if operator == "CumProd" else d.opset(11)
    x = d.data(d.shape(1, 3), NUMBERS)
    return d.node(operator, x, d.axis(x.ndim), exclusive=d.randint(0, 1), reverse=d.randint(0, 1))


DRAWS = {
    **dict.fromkeys(ALL, reduction),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], softmax),
    **dict.fromkeys(["ArgMax", "ArgMin"], argument),
    **dict.fromkeys(["CumSum"] + ["CumProd"] * runs_opset(26), running),
}


@pytest.mark.parametrize("operator", DRAWS)
def test_each_lowering_computes_the_same_on_drawn_nodes(operator):
    unreached = ["reduction_of_nothing", "empty_as_constant"] + ["reduction_over_no_axes"] * (
        not runs_opset(23)
    )
    assert_all_lower(operator, DRAWS[operator], draws=6, unreached=unreached)


def _in_basic(model):
    return ge.load(model).fit(ge.Target(name="chip", ops=BASIC), verify=False)


@pytest.mark.parametrize("free", [(), (1,)])
@pytest.mark.parametrize("operator", ALL)
def test_a_reduction_of_no_elements(operator, free):
    model, feeds = one_node(operator, floats(2, 0, 3), [1], free=free)
    assert_equal_outputs(run(ge.load(model).lower(operator), feeds), run(model, feeds))


@pytest.mark.parametrize("operator", ALL)
def test_a_reduction_of_a_scalar(operator):
    model, feeds = one_node(operator, np.array(2, np.float32))
    assert_equal_outputs(run(ge.load(model).lower(operator), feeds), run(model, feeds))


def test_log_sum_exp_holds_at_the_extremes():
    x = np.array([[1e4, 1e4], [-1e4, -np.inf], [-np.inf] * 2, [np.inf, 0]], np.float32)
    model, feeds = one_node("ReduceLogSumExp", x, [1], keepdims=0)
    assert_equal_outputs(run(_in_basic(model), feeds), [np.logaddexp(*x.T)])


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_a_softmax_holds_far_from_0(operator):
    x = np.array([[1e4, 0, -np.inf], [-1e4, -1e4, -2e4]], np.float32)
    model, feeds = one_node(operator, x)
    assert_equal_outputs(run(ge.load(model).lower(operator), feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("operator", "value", "result"),
    [("ReduceL2", 1000, 64000), ("ReduceMean", 1000, 1000), ("ReduceLogSum", 1000, 15.226)],
)
def test_float16_does_not_overflow_on_the_way(operator, value, result):
    model, feeds = one_node(operator, np.full(4096, value, np.float16))
    actual = reference_run(ge.load(model).lower(operator), feeds)
    assert_equal_outputs(actual, [np.array([result], np.float16)], 2e-3)


@pytest.mark.parametrize("operator", ["ReduceMin", "ArgMin"])
def test_the_lowest_integer_stays_the_least(operator):
    model, feeds = one_node(operator, np.array([5, -(2**31), 2**31 - 1], np.int32))
    assert_equal_outputs(run(_in_basic(model), feeds), run(model, feeds))


@pytest.mark.needs(onnx="1.24")
def test_a_running_log_sum_exp_holds_at_the_extremes():
    x = np.array([[-np.inf, -np.inf, -1e4, 1, 2, 1e4, np.inf]], np.float32)
    model, feeds = one_node("LogCumSumExp", x, axis=-1, opset=29)
    for way in by_operator()["LogCumSumExp"]:
        g = applied(way, model).convert_opset(18)
        assert_equal_outputs(run(g, feeds), [np.logaddexp.accumulate(x, 1)])


def test_a_later_infinity_leaves_the_sums_before_it():
    model, feeds = one_node("CumSum", np.array([1, 2, np.inf, 3], np.float32), 0)
    assert_equal_outputs(run(_in_basic(model), feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("operator", "settings", "limits"),
    [
        ("ReduceMax", {"axes": [0, 2], "keepdims": 0}, {"axes": [-2], "keepdims": [1]}),
        ("Softmax", {"axis": 0}, {"axis": [-1]}),
        ("Softmax", {"axis": 2}, {"batch": [1]}),
    ],
)
def test_a_limit_is_met_by_moving_the_data(operator, settings, limits):
    model, feeds = one_node(operator, floats(2, 3, 4), **settings)
    target = ge.Target(name="chip", ops=[*BASIC, "ReduceMin"], limits={operator: limits})
    g = ge.load(model).fit(target, verify=False)
    assert {operator} == set(ops(g)) - {"Reshape", "Transpose"}
    assert_equal_outputs(run(g, feeds), run(model, feeds))
