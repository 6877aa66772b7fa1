import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings import by_operator
from tests.support import floats, ops, run
from tests.support import model as from_text
from tests.targets.lowerings.drawing import applied, assert_all_lower
from tests.targets.lowerings.support import (
    BASIC,
    Fixed,
    assert_equal_outputs,
    one_node,
    reference_run,
)


def _images(d, least=3):
    return [size + (axis > 1) for axis, size in enumerate(d.shape(least, 5))]


def batch(d, operator):
    d.opset()
    x = d.data(_images(d, 2))
    shape, settings = x.shape[1:2], {"epsilon": d.choice([None, 0.1])}
    if d.version < 9 and d.chance():
        shape, settings["spatial"] = x.shape[1:], 0
    if d.version >= 14 and x.ndim > 2 and d.chance(0.4):
        settings |= {"training_mode": 1, "momentum": 0.7, "outputs": 3}
    weights = [d.data(shape) for _ in range(3)] + [np.abs(d.data(shape)) + 0.1]
    return d.node(operator, x, *(d.operand(each, odds=0.1) for each in weights), **settings)


def instance(d, operator):
    d.opset()
    x = d.data(_images(d))
    weights = [d.operand(d.data(x.shape[1:2])) for _ in range(2)]
    return d.node(operator, x, *weights, epsilon=d.choice([0.01, 0.5]))


def group(d, operator):
    d.opset(21)
    shape, groups = _images(d), d.randint(1, 3)
    shape[1] *= groups
    weights = [d.operand(d.data(shape[1:2])) for _ in range(2)]
    return d.node(operator, d.data(shape), *weights, num_groups=groups, epsilon=0.01)


def trailing(d, operator):
    d.opset({"LayerNormalization": 17, "RMSNormalization": 23}.get(operator, 11))
    x = d.data([*d.shape(0, 3), d.randint(2, 5)], [np.float32] * 3 + [np.float64])
    axis, is_layer = d.axis(x.ndim), operator == "LayerNormalization"
    weights = [
        d.operand(d.data(x.shape[axis:], [x.dtype.type]))
        for _ in range(1 + (is_layer and d.chance()))
    ]
    outputs = d.choice([1, 1, {"LayerNormalization": 3, "RMSNormalization": 1}.get(operator, 2)])
    return d.node(operator, x, *weights, axis=axis, epsilon=d.choice([0.01, 0.5]), outputs=outputs)


def skip(d, operator):
    d.opset(11)
    x, most = d.data([*d.shape(2, 2), 6]), 2 if "Simplified" in operator else 3
    weights = [d.operand(d.data([6])) for _ in range(d.randint(1, most))]
    outputs = d.choice([1, ["y", None, None, "sum"], ["y", "m" if most == 3 else None, "r", "sum"]])
    skipped = d.data(d.choice([x.shape, x.shape[1:]]))
    return d.node(operator, x, skipped, *weights, epsilon=d.choice([None, 0.1]), outputs=outputs)


def lp(d, operator):
    d.opset()
    x = d.data(d.shape(1))
    x[0] = 0
    return d.node(operator, x, axis=d.axis(x.ndim), p=d.randint(1, 2))


def mean_variance(d, operator):
    d.opset(9)
    x = d.data([size + 2 for size in d.shape(4, 4)])
    return d.node(operator, x, axes=d.axes(4))


def lrn(d, operator):
    d.opset()
    settings = {"alpha": 0.7, "beta": d.choice([0.5, 1.3]), "bias": 2.0} if d.chance(0.7) else {}
    return d.node(operator, d.data(d.shape(4, 4)), size=d.choice([1, 3, 5]), **settings)


DRAWS = {
    "BatchNormalization": batch,
    "InstanceNormalization": instance,
    "GroupNormalization": group,
    "LayerNormalization": trailing,
    "SimplifiedLayerNormalization": trailing,
    "com.microsoft.SkipLayerNormalization": skip,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip,
    "LpNormalization": lp,
    "MeanVarianceNormalization": mean_variance,
    "LRN": lrn,
    "RMSNormalization": trailing,
}
IN_FLOAT16 = "instance_norm_in_float16", "trailing_norm_in_float16"


@pytest.mark.needs(onnxruntime="1.23")  # For RMSNormalization, and the Skip forms' statistics.
@pytest.mark.parametrize("operator", DRAWS)
def test_each_lowering_computes_the_same_on_drawn_nodes(operator):
    assert_all_lower(operator, DRAWS[operator], draws=8, unreached=IN_FLOAT16)


ONES, ZEROS = (Fixed(np.full(4, value, np.float16)) for value in (1, 0))
HALVES = {
    "LayerNormalization": ([ONES, ZEROS], {}, 17),
    "InstanceNormalization": ([ONES, ZEROS], {}, 17),
    "GroupNormalization": ([ONES, ZEROS], {"num_groups": 4}, 21),
    "MeanVarianceNormalization": ([], {"axes": [2]}, 17),
    "SimplifiedLayerNormalization": ([ONES], {}, 17),
}


@pytest.mark.parametrize("scale", [1e-2, 1, 2e4])
@pytest.mark.parametrize("operator", HALVES)
def test_no_square_overflows_in_float16(operator, scale):
    weights, settings, opset = HALVES[operator]
    x = (floats(2, 4, 4).clip(-3, 3) * scale).astype(np.float16)
    model, feeds = one_node(operator, x, *weights, opset=opset, **settings)
    wide = x.astype(np.float64)
    wide = wide if "Simplified" in operator else wide - wide.mean(-1, keepdims=True)
    epsilon = 0 if operator == "MeanVarianceNormalization" else 1e-5
    wanted = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + epsilon)
    for types in [None, ["float16"]][: 1 + (operator != "MeanVarianceNormalization")]:
        g = ge.load(model).fit(ge.Target(name="chip", ops=BASIC, dtypes=types), verify=False)
        assert_equal_outputs(reference_run(g, feeds), [wanted.astype(np.float16)], 5e-3)


def test_the_first_group_normalization_has_a_scale_for_each_group():
    x, scale, bias = floats(2, 4, 3), floats(2), floats(2, seed=1)
    text = "(float[2,4,3] x) => (float[2,4,3] y) { y = GroupNormalization<num_groups=2>(x, s, b) }"
    groups = x.reshape(2, 2, 6)
    plain = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    wanted = (plain * scale[:, None] + bias[:, None]).reshape(x.shape)
    for way in by_operator()["GroupNormalization"]:
        g = applied(way, from_text(text, 18, s=scale, b=bias))
        assert_equal_outputs(run(g, {"x": x}), [wanted])


def test_an_even_window_reaches_further_forward():
    x = floats(1, 5, 2, 2)
    squares = np.pad(x**2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    wanted = x / (1 + (squares[:, :-1] + squares[:, 1:]) / 2) ** 0.75
    model, feeds = one_node("LRN", x, size=2, alpha=1.0)
    for way in by_operator()["LRN"]:
        assert_equal_outputs(run(applied(way, model), feeds), [wanted])


def test_a_layer_normalization_over_three_axes_stays_one_on_qnn():
    model, feeds = one_node(
        "LayerNormalization", floats(2, 3, 4, 5), Fixed(floats(3, 4, 5)), axis=1
    )
    g = ge.load(model).fit("qnn", feeds)
    assert ops(g) == {"Reshape": 2, "LayerNormalization": 1}
