"""Nodes that an older opset spells in another way, or only with other operators, and the way up."""

import numpy as np
import onnx
import pytest

import graphedit as ge
from tests import zoo
from tests.support import assert_same, floats, model, ops, run, sampled
from tests.targets.lowerings.support import assert_equal_outputs
from tests.targets.test_steps import IMAGE, VOLUME, F, I, text

LOWEST, HIGHEST = np.iinfo(I).min, np.iinfo(I).max


def converted(proto, target, **fed):
    """It is judged at several sizes of N, with floats for the inputs that are not `fed`."""
    g = ge.load(proto).convert_opset(target)
    assert g.opset == target
    assert_same(g, proto, *({**sampled(proto, size), **fed} for size in (1, 2, 5)))
    return g


@pytest.mark.parametrize("target", [10, 9, 7])
@pytest.mark.parametrize(
    ("axis", "kind", "indices"),
    [
        (0, "int64[3]", I([-1, 0, -1])),
        (-3, "int32", np.array(-1, np.int32)),
        (2, "int64[3]", I([-4, 3, -1])),
    ],
)
def test_gather_with_indices_that_count_from_the_end(target, axis, kind, indices):
    rank, node = 2 + indices.ndim, f"y = Gather<axis = {axis}>(x, i)"
    converted(model(text(f"{VOLUME}, {kind} i", rank, node), 11), target, i=indices)
    converted(model(text(VOLUME, rank, node), 11, i=indices), target)


def test_gather_stays_alone_if_its_indices_cannot_be_negative():
    nodes = "i = Shape(x) y = Gather(table, i)"
    proto = model(text(VOLUME, 2, nodes), 11, table=floats(9, 2))
    assert ops(converted(proto, 10)) == {"Shape": 1, "Gather": 1}


def test_scatter_and_one_hot_with_computed_negative_indices():
    scatter = text(f"{VOLUME}, int64[1,1,2] i, float[1,1,2] u", 3, "y = ScatterElements(x, i, u)")
    converted(model(scatter, 11), 9, i=I([[[-1, 0]]]))
    for depth, weights in ((", int64 d", {}), ("", {"d": I(4)})):
        proto = model(
            text(f"int64[3] i, float[2] v{depth}", 2, "y = OneHot(i, d, v)"), 11, **weights
        )
        converted(proto, 9, i=I([-1, 2, -4]), d=np.array(4))


def test_slice_with_computed_axes():
    inputs = f"{VOLUME}, int64[2] s, int64[2] e, int64[2] a"
    proto = model(text(inputs, 3, "y = Slice(x, s, e, a)"), 11)
    converted(proto, 10, s=I([1, -2]), e=I([3, 9]), a=I([-1, 1]))


@pytest.mark.parametrize("target", [10, 9, 7])
@pytest.mark.parametrize(("start", "end", "step"), [(1, 9, 1), (0, 4, 3), (-1, -9, -2)])
def test_slice_with_negative_axes_and_steps(target, start, end, step):
    bounds = {"s": I([start]), "e": I([end]), "a": I([-1]), "t": I([step])}
    converted(model(text(VOLUME, 3, "y = Slice(x, s, e, a, t)"), 11, **bounds), target)


@pytest.mark.parametrize("target", [10, 9, 7])
@pytest.mark.parametrize(
    "settings",
    [
        "pads = [1, 0, 1, 0]",
        "strides = [2, 2], ceil_mode = 1",
        "dilations = [2, 1], strides = [2, 1]",
    ],
)
@pytest.mark.parametrize("image", [IMAGE, "float[1,2,5,W] x"])
def test_max_pool(target, settings, image):
    proto = model(text(image, 4, f"y = MaxPool<kernel_shape = [2, 1], {settings}>(x)"), 11)
    converted(proto, target)


@pytest.mark.parametrize("exponent", [F(3), I(3), I([1, 2, 3, -2]), np.float64(2)], ids=repr)
def test_pow(exponent):
    assert ops(converted(model(text(VOLUME, 3, "y = Pow(x, e)"), 13, e=exponent), 10)) == {"Pow": 1}


@pytest.mark.parametrize("base", ["float", "double"])
def test_pow_with_a_computed_whole_exponent(base):
    proto = model(text(f"{base}[N,3] x, int32[3] e", 2, "y = Pow(x, e)", base), 13)
    converted(proto, 10, e=np.int32([2, -1, 3]))


@pytest.mark.parametrize("operands", ['"", s', '"", "", n'])
def test_resize_without_a_roi(operands):
    given = {"s": F([1, 1, 2, 1.5])} if "s" in operands else {"n": I([1, 4, 7, 3])}
    proto = model(text("float[1,4,N,5] x", 4, f"y = Resize(x, {operands})"), 13, **given)
    assert ops(converted(proto, 11)) == {"Resize": 1}


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("target", [10, 9])
def test_resize_at_pixel_centres_before_that_was_a_setting(mode, target):
    nodes = f'y = Resize<mode = "{mode}">(x, "", s)'
    converted(model(text("float[1,2,N,5] x", 4, nodes), 13, s=F([1, 1, 2, 1.5])), target)


def test_reshape_with_allowzero_and_no_zero():
    nodes = "n = Shape<end = 1>(x) s = Concat<axis = 0>(n, k) y = Reshape<allowzero = 1>(x, s)"
    converted(model(text(VOLUME, 2, nodes), 15, k=I([12])), 13)
    fixed = model(text(VOLUME, 2, "y = Reshape<allowzero = 1>(x, s)"), 14, s=I([-1, 6]))
    assert ops(converted(fixed, 13)) == {"Reshape": 1}


@pytest.mark.parametrize("part", ["start = 1", "start = -1", "start = 1, end = -1", "end = 9"])
def test_a_part_of_a_shape(part):
    converted(model(text(VOLUME, 1, f"y = Shape<{part}>(x)", "int64"), 15), 13)


@pytest.mark.parametrize("target", [16, 13, 11])
@pytest.mark.parametrize(
    ("mode", "inputs", "rank"),
    [
        ("cubic", f"{IMAGE}, float[N,2,3,2] g", 4),
        ("linear", "float[N,2,3,4,2] x, float[N,2,2,3,3] g", 5),
    ],
)
def test_grid_sample(target, mode, inputs, rank):
    nodes = f'y = GridSample<mode = "{mode}">(x, g)'
    g = converted(model(text(inputs, rank, nodes), 20, 9), target)
    assert ("GridSample" in ops(g)) == (target == 16 and rank == 4)


@pytest.mark.parametrize("op_type", ["GreaterOrEqual", "LessOrEqual"])
@pytest.mark.parametrize(
    ("elem", "a", "b"),
    [
        ("float", F([1, 2, np.nan, np.inf, -1]), F([1, 1, 0, np.inf, 0])),
        ("int64", I([1, 2, HIGHEST, LOWEST, -1]), I([1, 1, HIGHEST - 1, HIGHEST, 0])),
    ],
)
def test_comparisons_that_allow_equality(op_type, elem, a, b):
    proto = model(text(f"{elem}[5] a, {elem}[5] b", 1, f"y = {op_type}(a, b)", "bool"), 16)
    converted(proto, 11, a=a, b=b)


@pytest.mark.parametrize(("op_type", "compute"), [("Max", np.maximum), ("Min", np.minimum)])
def test_extremes_of_int64(op_type, compute):
    proto = model(text("int64[4] a, int64[4] b", 1, f"y = {op_type}(a, b)", "int64"), 13)
    feeds = {"a": I([HIGHEST, LOWEST, 2**53 + 1, -3]), "b": I([HIGHEST - 1, 5, 2**53, -2])}
    g = ge.load(proto).convert_opset(11).check()
    assert_equal_outputs(run(g, feeds), [compute(*feeds.values())])
    assert len(g.nodes) == 2


@pytest.mark.parametrize("bounds", ["a, b", "a", '"", b', "b, a"])
def test_a_clip_of_doubles_still_runs(bounds):
    nodes, given = f"y = Clip(x, {bounds})", {"a": np.float64(-0.1), "b": np.float64(0.3)}
    converted(model(text("double[N,9] x", 2, nodes, "double"), 13, **given), 11)


@pytest.mark.parametrize("node", ["Clip<min = -0.3, max = 0.5>", "Pad<pads = [1, 2], value = 0.3>"])
def test_float16_goes_up(node):
    proto = model(text("float16[N] x", 1, f"y = {node}(x)", "float16"), 10)
    g, feeds = ge.load(proto).convert_opset(13), sampled(proto, 9)
    onnx.checker.check_model(g.to_model(), full_check=True)
    assert_equal_outputs(run(g, feeds), run(proto, feeds), 0)


@pytest.mark.parametrize("channels", [6, "C"])
def test_group_normalization_goes_up(channels):
    nodes = "y = GroupNormalization<num_groups = 2>(x, s, b)"
    proto = model(text(f"float[N,{channels},3] x, float[2] b", 3, nodes), 18, s=F([2, -3]))
    g, feeds = ge.load(proto).convert_opset(21).check(), {"x": floats(2, 6, 3), "b": F([1, 5])}
    assert_equal_outputs(run(g, feeds), run(proto, feeds))


@pytest.mark.parametrize("name", ["e5", "distilbert"])
def test_a_transformer_with_free_sizes_goes_below_negative_indices(name):
    original = onnx.load(zoo.path(name))
    g = ge.load(original).convert_opset(9)
    assert_same(g, original, zoo.feeds(name), zoo.feeds(name, batch=1, length=1))


@pytest.mark.parametrize("opset", [9, 13])
def test_top_k_takes_its_count_as_a_number_at_any_opset(opset):
    g = ge.new(opset)
    g.add_output(g.op.TopK(g.add_input("x", np.float32, [3]), k=2)[0], "y")
    assert run(g.check(), {"x": np.float32([1, 3, 2])})[0].tolist() == [3, 2]
