from collections import Counter

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets import lowerings
from graphedit.targets.lowerings.sampling import resize, respelling
from tests.support import assert_same, floats, graph, ops
from tests.targets.lowerings.drawing import seeds
from tests.targets.lowerings.drawn import each_that_applies
from tests.targets.lowerings.support import (
    Fixed,
    assert_equal_outputs,
    assert_lowers,
    lowered,
    one_node,
    reference_run,
)

MAPPINGS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric".split()
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def scales(*numbers):
    return Fixed(np.array(numbers, np.float32))


def drawn_resize(rng):
    mode = str(rng.choice(["nearest", "linear", "cubic"]))
    mapping = str(rng.choice([*MAPPINGS, "tf_crop_and_resize"]))
    attrs = {"mode": mode, "coordinate_transformation_mode": mapping}
    attrs["nearest_mode"] = str(rng.choice(ROUNDINGS))
    is_free, is_computed, is_whole = rng.random(3) < [0.4, 0.15, 0.4]
    if mode != "nearest" and not is_computed and mapping != "tf_crop_and_resize":
        attrs["antialias"] = int(rng.random() < 0.4)
    if mode == "cubic" or attrs.get("antialias"):
        attrs.update(exclude_outside=int(rng.random() < 0.3), cubic_coeff_a=-0.5)
    sizes = rng.integers(4, 9, 2)
    factors = rng.choice([2, 2, 3] if is_whole else [0.3, 0.5, 0.7, 1.5, 2.3], 2)
    lead = [1, 1]
    if rng.integers(2):
        attrs["axes"], lead = [2, 3], []
    roi = None
    if mapping == "tf_crop_and_resize":
        start, end = rng.uniform(-0.2, 0.4, 2), rng.uniform(0.6, 1.2, 2)
        roi = scales(*[0] * len(lead), *start, *lead, *end)
        attrs["extrapolation_value"] = 7.0
    operands = [np.array([*lead, *factors], np.float32)]
    if rng.integers(2) and not (is_free and attrs.get("antialias")):
        operands = [None, np.array([*[2, 3][: len(lead)], *(sizes * factors)], np.int64)]
        if not lead and roi is None:
            policy = rng.choice(["stretch", "not_larger", "not_smaller"])
            attrs["keep_aspect_ratio_policy"] = str(policy)
    operands[-1] = operands[-1] if is_computed else Fixed(operands[-1])
    x = floats(2, 3, *sizes.tolist())
    model, feeds = one_node(
        "Resize", x, roi, *operands, opset=19, free=[2, 3] * int(is_free), **attrs
    )
    is_scaled = is_free and len(operands) == 1
    return model, [feeds, *[{**feeds, "x0": floats(2, 3, 11, 5)}] * int(is_scaled)]


# Earlier ones break ties in another way.
@pytest.mark.needs(onnxruntime="1.32")
def test_a_resize_with_any_settings():
    used = Counter()
    for seed in seeds(50):
        applied = each_that_applies("Resize", *drawn_resize(np.random.default_rng(seed)))
        assert resize.resize_by_gather in applied
        used.update(applied)
    assert {*lowerings.by_operator()["Resize"]} - {*used} <= {
        respelling.resize_in_two_dimensions,
        resize.resize_by_depth_to_space,
    }


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_old_spellings(operator, opset, mode):
    settings = {"opset": opset, "mode": mode}
    for factors, routes in (([2, 2], 3 + (mode == "nearest")), ([1.5, 0.6 + (opset < 10)], 2)):
        given = [1.0, 1.0, *map(float, factors)]
        operands, named = ([], {"scales": given}) if opset == 7 else ([scales(*given)], {})
        model, feeds = one_node(operator, floats(1, 2, 3, 5), *operands, **named, **settings)
        assert len(each_that_applies(operator, model, [feeds])) == routes


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric"])
def test_doubling_a_free_size_needs_no_shape(mode, mapping):
    settings = {"mode": mode, "coordinate_transformation_mode": mapping, "free": [0, 2, 3]}
    model, feeds = one_node("Resize", floats(2, 2, 3, 4), None, scales(1, 1, 2, 2), **settings)
    g = assert_lowers(resize.resize_by_conv_transpose, model, feeds, {"x0": floats(1, 2, 1, 1)})
    assert set(ops(g)) <= {"Pad", "ConvTranspose"}


def test_sizes_that_are_proved_multiples_become_scales():
    text = """(float[N,2,H,W] x) => (float[N,2,?,?] y) {
        s = Shape(x)
        t = Mul(s, k)
        y = Resize<mode = "linear">(x, "", "", t) }"""
    g = graph(text, k=np.array([1, 1, 2, 3]))
    plain = lowered(respelling.resize_by_scales, g.to_model())
    assert ops(plain) == {"Resize": 1}
    assert_same(plain, g)


@pytest.mark.parametrize("operands", [[scales(1, 1, 1.7)], [None, [1, 2, 7]]], ids=len)
def test_one_dimension_as_two(operands):
    case = one_node("Resize", floats(1, 2, 5), None, *operands, mode="linear")
    assert_lowers(respelling.resize_in_two_dimensions, *case)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_integers_are_picked_but_not_blended(dtype):
    operands = np.arange(12, dtype=dtype).reshape(1, 1, 3, 4), None, scales(1, 1, 2, 1.5)
    assert_lowers(resize.resize_by_gather, *one_node("Resize", *operands))
    with pytest.raises(ge.EditError, match="needs floats"):
        ge.load(one_node("Resize", *operands, mode="linear")[0]).lower("Resize")


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-6)])
def test_other_floats_on_every_axis(dtype, tolerance):
    model, feeds = one_node(
        "Resize", floats(2, 3, 4, dtype=dtype), None, None, [3, 5, 3], mode="cubic"
    )
    for lowering in (resize.resize_by_gather, resize.resize_by_matmul):
        actual = reference_run(lowered(lowering, model), feeds)
        assert_equal_outputs(actual, reference_run(model, feeds), tolerance)


def test_a_huge_result_is_refused_before_it_is_built():
    model, _ = one_node("Resize", floats(1, 1, 2, 2), None, None, [1, 1, 2, 2**33], mode="linear")
    with pytest.raises(ge.EditError, match="LOWERED_BYTES"):
        ge.load(model).lower("Resize")
