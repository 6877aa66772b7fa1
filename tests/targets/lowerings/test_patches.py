import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings.sampling import patches, regions
from tests.support import assert_same, floats, refused
from tests.targets.lowerings.support import Fixed, assert_lowers, one_node

BOXES = np.float32([[1, 2, 9, 7], [-6, -5, 4, 3], [3, 3, 3.5, 3.2], [8, 5, 19, 21]])


def _roi_align(**settings):
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, **settings}
    return one_node("RoiAlign", floats(2, 3, 5, 6), BOXES, np.int64([1, 0, 0, 1]), **settings)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 1), ("avg", 2), ("max", 3)])
@pytest.mark.parametrize(
    "settings",
    [
        {"opset": 10},
        {"opset": 16, "free": [0, 2, 3]},
        {"coordinate_transformation_mode": "output_half_pixel"},
    ],
    ids=str,
)
def test_roi_align(mode, ratio, settings):
    case = _roi_align(mode=mode, sampling_ratio=ratio, **settings)
    assert_lowers(regions.roi_align_by_gather, *case)


def test_roi_align_at_pixel_centres_goes_down_if_it_has_a_fixed_number_of_samples():
    model, feeds = _roi_align(sampling_ratio=2)
    assert_same(ge.load(model).convert_opset(11), model, feeds)
    with refused(g := ge.load(_roi_align()[0]), "sampling_ratio"):
        g.convert_opset(11)


@pytest.mark.needs(onnxruntime="1.32")
@pytest.mark.parametrize(
    ("settings", "counts", "has_rest"),
    [
        ({}, (4, 4), False),
        ({"pads": [1, 0, 2, 1], "strides": [2, 1], "offset_group": 2}, (4, 5), True),
        ({"dilations": [2, 1], "group": 2}, (3, 4), True),
    ],
    ids=str,
)
def test_deform_conv(settings, counts, has_rest):
    taps = 6 * settings.get("offset_group", 1)
    weights = Fixed(floats(6, 4 // settings.get("group", 1), 2, 3))
    rest = [floats(6), floats(2, taps, *counts)] * has_rest
    operands = floats(2, 4, 5, 6), weights, 2 * floats(2, 2 * taps, *counts), *rest
    model, feeds = one_node("DeformConv", *operands, opset=19, free=[0], **settings)
    assert_lowers(patches.deform_conv_by_grid_sample, model, feeds)
    assert_same(ge.load(model).convert_opset(11), model, feeds)


@pytest.mark.parametrize(
    ("sizes", "block", "settings", "count"),
    [
        ([4, 5], [2, 3], {}, 9),
        ([6, 5], [2, 2], {"strides": [3, 2], "pads": [1, 0, 0, 2], "dilations": [1, 2]}, 6),
        ([3, 2, 4], [2, 1, 2], {}, 12),
    ],
    ids=str,
)
def test_col2im(sizes, block, settings, count):
    x = floats(2, 3 * np.prod(block), count)
    case = one_node("Col2Im", x, sizes, block, free=[0], **settings)
    assert_lowers(patches.col2im_by_conv_transpose, *case)
