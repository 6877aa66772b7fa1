import numpy as np
import pytest

from tests.targets.lowerings.drawing import assert_all_lower, runs_opset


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
    x = d.data([*d.shape(0, 3), d.randint(2, 5)])
    axis, is_layer = d.axis(x.ndim), operator == "LayerNormalization"
    weights = [d.operand(d.data(x.shape[axis:])) for _ in range(1 + (is_layer and d.chance()))]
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
    **dict.fromkeys(["RMSNormalization"] * runs_opset(23), trailing),
}
IN_FLOAT16 = "instance_norm_in_float16", "trailing_norm_in_float16"


@pytest.mark.parametrize("operator", DRAWS)
def test_each_lowering_computes_the_same_on_drawn_nodes(operator):
    assert_all_lower(operator, DRAWS[operator], draws=8, unreached=IN_FLOAT16)
