from collections import Counter

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets import lowerings
from graphedit.targets.lowerings.sampling import averaging, maxima, pools
from tests.support import floats, ops, run
from tests.targets.lowerings.drawing import seeds
from tests.targets.lowerings.drawn import each_that_applies
from tests.targets.lowerings.support import (
    assert_equal_outputs,
    assert_lowers,
    lowered,
    one_node,
    reference_run,
)

FIRST_CEILING = {"AveragePool": 10, "MaxPool": 10, "LpPool": 18}
FIRST_DILATIONS = {"AveragePool": 19, "MaxPool": 10, "LpPool": 18}


def drawn_pool(rng, kind):
    opset, count = int(rng.choice([9, 11, 19, 22])), int(rng.choice([1, 2, 2, 3]))
    kernel = rng.integers(1, 6 if count < 3 else 4, count)
    attrs = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, count).tolist()}
    gaps, is_free = np.ones(count, int), rng.integers(2)
    if rng.random() < 0.25:
        attrs["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        attrs["strides"] = np.minimum(attrs["strides"], 1 if is_free else kernel).tolist()
    else:
        attrs["pads"] = (rng.integers(0, np.tile(kernel, 2)) * (rng.random() < 0.8)).tolist()
        if opset >= FIRST_CEILING[kind]:
            attrs["ceil_mode"] = int(rng.integers(2))
        if opset >= FIRST_DILATIONS[kind] and rng.random() < 0.4:
            gaps = rng.integers(1, 3, count)
            attrs["dilations"] = gaps.tolist()
    if kind != "MaxPool":
        name, values = ("p", [1, 2, 3]) if kind == "LpPool" else ("count_include_pad", [0, 1])
        is_disputed = kind == "AveragePool" and attrs.get("ceil_mode") and "dilations" in attrs
        attrs[name] = 0 if is_disputed else int(rng.choice(values))
    sizes = [(kernel - 1) * gaps + 1 + rng.integers(0, 5, count) for _ in range(1 + is_free)]
    inputs = [floats(2, 3, *each.tolist()) for each in sizes]
    free = range(rng.integers(1, 3), 5) if is_free else [0]
    model, _ = one_node(kind, inputs[0], opset=opset, free=free, **attrs)
    return model, [{"x0": x} for x in inputs]


# Earlier ones count what `ceil_mode` adds as padding.
@pytest.mark.needs(onnxruntime="1.32")
@pytest.mark.parametrize("kind", FIRST_CEILING)
def test_pools_with_any_settings(kind):
    used = Counter()
    for seed in seeds(20):
        model, feeds = drawn_pool(np.random.default_rng(seed), kind)
        applied = each_that_applies(kind, model, feeds)
        assert {averaging.average_by_slices, maxima.max_pool_by_slices} & set(applied)
        used.update(applied)
    assert {*lowerings.by_operator()[kind]} - {*used} <= {pools.AS_GLOBAL[kind]}


@pytest.mark.parametrize("kind", FIRST_CEILING)
@pytest.mark.parametrize("sizes", [(5,), (3, 4), (2, 1, 3)], ids=str)
def test_global_pools(kind, sizes):
    x = floats(2, 3, *sizes)
    model, feeds = one_node(f"Global{kind}", x, free=[0])
    assert len(each_that_applies(f"Global{kind}", model, [feeds])) == 3 - (len(sizes) == 2)
    assert_lowers(pools.AS_GLOBAL[kind], *one_node(kind, x, kernel_shape=list(sizes)))


def test_the_divisor_of_a_free_size_needs_no_shape_and_outlives_a_nan():
    x = floats(2, 3, 5, 4)
    x[0, 0, 0, :2] = np.nan, np.inf
    case = one_node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, free=[0, 2, 3])
    assert "Shape" not in ops(assert_lowers(averaging.average_by_conv, *case, {"x0": x[:0]}))


@pytest.mark.parametrize("storage_order", [0, 1])
def test_the_indices_are_those_of_the_first_maxima(storage_order):
    x = floats(2, 2, 5, 6).round()
    settings = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    case = one_node("MaxPool", x, outputs=2, storage_order=storage_order, **settings)
    assert each_that_applies("MaxPool", case[0], case[1:]) == [maxima.max_pool_by_gather]


@pytest.mark.needs(onnxruntime="1.32")  # Earlier ones have no Max of bytes.
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float64])
def test_a_dilated_max_pool_of_other_types(dtype):
    x = (floats(1, 2, 6, 6) * 9 - 50).astype(np.int64).astype(dtype)
    case = one_node("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2], pads=[1] * 4)
    assert len(each_that_applies("MaxPool", case[0], case[1:])) == 3


@pytest.mark.parametrize("size", [1, 2, 9])
@pytest.mark.parametrize("pads", [[3, 3], [0, 6], [6, 1], [5, 6]], ids=str)
def test_a_wide_max_pool_becomes_narrow_ones_on_any_size(size, pads):
    case = one_node("MaxPool", floats(1, 2, size) - 3, kernel_shape=[7], pads=pads, free=[2])
    assert ops(assert_lowers(maxima.max_pool_in_stages, *case)) == {"MaxPool": 3}


@pytest.mark.parametrize("kind", ["AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "lowering", [averaging.average_by_slices, averaging.average_by_conv], ids=repr
)
def test_float16_does_not_overflow(kind, lowering):
    x = np.full((1, 1, 3, 3), 20_000, np.float16)
    model, feeds = one_node(kind, x, kernel_shape=[3, 3])
    expected = np.full((1, 1, 1, 1), 60_000 if kind == "LpPool" else 20_000, np.float16)
    assert_equal_outputs(reference_run(lowered(lowering, model), feeds), [expected], 1e-2)


@pytest.mark.parametrize("kind", FIRST_CEILING)
def test_same_padding_that_depends_on_a_free_size_is_refused_until_that_is_fixed(kind):
    settings = {"kernel_shape": [3], "strides": [2], "auto_pad": "SAME_UPPER"}
    model, feeds = one_node(kind, floats(1, 2, 6), free=[2], **settings)
    with pytest.raises(ge.EditError, match="depends on a size that is not fixed"):
        ge.load(model).lower(kind)
    assert_equal_outputs(run(ge.load(model).fix_dims(n2=6).lower(kind), feeds), run(model, feeds))
