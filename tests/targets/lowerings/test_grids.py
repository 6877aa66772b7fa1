import numpy as np
import pytest
from onnx import helper

from graphedit.targets.lowerings.sampling import grids
from tests.support import floats, ops
from tests.targets.lowerings.support import (
    Fixed,
    assert_equal_outputs,
    assert_lowers,
    lowered,
    one_node,
    reference_run,
)

GATHER, MATMUL = grids.grid_sample_by_gather, grids.grid_sample_by_matmul


def _grid(*shape):
    """It has ties between two pixels, and points far outside."""
    grid = floats(*shape) * 1.5
    grid.flat[:8] = [0, 0, -1, 1, 0.5, -0.5, 9.25, -7.5]
    return grid


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.needs(onnxruntime="1.32")
def test_grid_sample(mode, padding_mode, align_corners):
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    x, grid = floats(2, 3, 4, 5), _grid(2, 3, 4, 2)
    model, feeds = one_node("GridSample", x, grid, opset=20, free=[0, 2, 3], **settings)
    assert_lowers(GATHER, model, feeds, {**feeds, "x0": floats(2, 3, 2, 1)})
    fixed = assert_lowers(GATHER, *one_node("GridSample", x, Fixed(grid), opset=20, **settings))
    assert "Cast" not in ops(fixed)
    if mode != "cubic":
        volume = floats(1, 2, 3, 4, 2), _grid(1, 2, 2, 3, 3)
        assert_lowers(GATHER, *one_node("GridSample", *volume, opset=20, **settings))


@pytest.mark.parametrize("lowering", [GATHER, MATMUL], ids=repr)
@pytest.mark.parametrize(
    ("operator", "opset"), [("GridSample", 16), ("com.microsoft.GridSample", 13)]
)
@pytest.mark.parametrize(
    "settings",
    [{}, {"mode": "bicubic", "align_corners": 1}, {"mode": "bilinear", "padding_mode": "border"}],
    ids=str,
)
def test_the_older_spellings(lowering, operator, opset, settings):
    operands = floats(2, 3, 4, 5), _grid(2, 3, 4, 2)
    model, feeds = one_node(operator, *operands, opset=opset, **settings)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", 1, [2, 3, 3, 4]))
    assert_lowers(lowering, model, feeds)


def test_an_infinite_pixel_at_the_edge_does_not_leak_into_the_padding():
    x, grid = np.full((1, 1, 2, 2), np.inf, np.float32), np.full((1, 1, 1, 2), 5, np.float32)
    assert_lowers(GATHER, *one_node("GridSample", x, grid))


def test_float16_tells_the_pixels_of_a_wide_image_apart():
    x, grid = floats(1, 1, 1, 5001, dtype=np.float16), np.array([[[[0.751, 0]]]], np.float16)
    model, feeds = one_node("GridSample", x, grid, mode="nearest", align_corners=1)
    place = round((float(grid.flat[0]) + 1) * 2500)
    assert_equal_outputs(reference_run(lowered(GATHER, model), feeds), [x[..., [place]]])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [[2, 1, 3, 4], [2, 1, 2, 3, 4]], ids=len)
@pytest.mark.parametrize("given", [list, np.array], ids=["constant", "computed"])
def test_affine_grid(align_corners, size, given):
    theta = floats(2, len(size) - 2, len(size) - 1)
    case = one_node("AffineGrid", theta, given(size), opset=20, align_corners=align_corners)
    assert_lowers(grids.affine_grid_as_sum, *case)
