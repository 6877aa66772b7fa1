import numpy as np
import pytest

from graphedit.targets.lowerings.reductions.reducing import ALL
from tests.targets.lowerings.drawing import NUMBERS, assert_all_lower, runs_opset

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
        settings["noop_with_empty_axes"] = int(d.chance(0.3))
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
    assert_all_lower(operator, DRAWS[operator], draws=8, unreached=["reduction_of_nothing"])
