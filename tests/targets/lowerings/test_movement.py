import math

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings import by_operator
from graphedit.targets.lowerings.movement import gathers
from tests.support import assert_same, floats, graph, ops, refused, run
from tests.targets.lowerings.drawing import ANY, NUMBERS, applied, assert_all_lower
from tests.targets.lowerings.support import (
    BASIC,
    Fixed,
    assert_equal_outputs,
    assert_lowers,
    one_node,
    reference_run,
)

END = 2**63 - 1


def flatten(d, operator):
    d.opset()
    x = d.data(d.shape(1), ANY)
    return d.node(operator, x, axis=d.choice([d.axis(x.ndim), x.ndim]))


def squeeze(d, operator):
    d.opset()
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return d.node(operator, d.data(shape, ANY), axes=axes if d.chance(0.9) else None)


def unsqueeze(d, operator):
    d.opset()
    rank = d.randint(1, 5)
    axes = d.axes(rank)
    return d.node(operator, d.data(d.shape(*[rank - len(axes)] * 2), ANY), axes=axes)


def reshape(d, operator):
    d.opset()
    x, keeps_zero = d.data(d.shape(2), ANY), d.version >= 14 and d.chance()
    target = [x.shape[0] * keeps_zero, 1, d.choice([-1, math.prod(x.shape[1:])])]
    return d.node(operator, x, d.operand(target), **{"allowzero": 1} if keeps_zero else {})


def transpose(d, operator):
    d.opset()
    x = d.data(d.shape(1), ANY)
    return d.node(operator, x, perm=d.sample(range(x.ndim), x.ndim) if d.chance(0.8) else None)


def split(d, operator):
    d.opset()
    shape, parts = d.shape(1), [d.randint(0, 3) for _ in range(d.randint(1, 3))] + [1]
    axis, is_even = d.axis(len(shape)), d.chance()
    shape[axis] = 3 * len(parts) - (d.version >= 18 and d.chance()) if is_even else sum(parts)
    sizes = [] if is_even else [d.operand(parts, since=13)]
    return d.node(operator, d.data(shape, ANY), *sizes, axis=axis, outputs=len(parts))


def slice_(d, operator):
    d.opset()
    x = d.data([size + d.choice([0, 4]) for size in d.shape(1, 3)], ANY)
    axes = d.axes(x.ndim)[:2]
    steps = [d.choice([1, 1, 2, 3, -1, -2]) if d.version >= 10 else 1 for _ in axes]
    early, late = [0, 0, 1, 2, -4, -20], [-1, -2, 3, 5, 20]
    starts = [d.choice(early if step > 0 else [*late, END, -20]) for step in steps]
    ends = [d.choice([*late, END] if step > 0 else [*early, -END]) for step in steps]
    bounds = [d.operand(each, since=10, odds=0.15) for each in (starts, ends)]
    return d.node(operator, x, *bounds, axes, *[steps] * (d.version >= 10))


def concat(d, operator):
    d.opset()
    first = d.data(d.shape(1), ANY)
    axis = d.axis(first.ndim)
    others = [first.repeat(d.randint(1, 2), axis)[...] for _ in range(d.randint(1, 4))]
    others = [d.arrays.permuted(each) for each in others]
    return d.node(operator, first, *others, axis=axis, loose=range(5))


def expand(d, operator):
    d.opset(8)
    full = d.shape(1)
    own, target = ([d.choice([1, size]) for size in full][d.randint(0, 1) :] for _ in range(2))
    return d.node(operator, d.data(own, ANY), d.operand(np.array(target or [1], np.int64)))


def tile(d, operator):
    d.opset()
    x = d.data(d.shape(1, 3), ANY)
    return d.node(operator, x, d.operand([d.choice([1, 1, 2, 3, 11]) for _ in x.shape]))


def pad(d, operator):
    d.opset()
    mode = d.choice(["constant", "constant", "reflect", "edge"] + ["wrap"] * 2 * (d.version >= 19))
    x = d.data([size + 4 for size in d.shape(1, 3)], ANY)
    axes = d.axes(x.ndim) if d.version >= 18 and d.chance() else None
    amounts = [0, 0, 0, 1, 2] + [-1] * (mode != "wrap")
    pads = [d.choice(amounts) for _ in range(2 * len(axes or x.shape))]
    if d.version < 11:
        return d.node(operator, x, pads=pads, mode=mode, value=d.choice([None, 1.5]))
    value = d.choice([None, d.operand(np.ones((), x.dtype))])
    return d.node(operator, x, d.operand(pads, odds=0.2), value, axes, mode=mode)


def blocks(d, operator):
    d.opset()
    (batch, depth, height, width), side = d.shape(4, 4), d.randint(1, 3)
    if operator == "SpaceToDepth":
        return d.node(operator, d.data([batch, depth, height * side, width * side]), blocksize=side)
    mode = {"mode": d.choice(["DCR", "CRD"])} if d.version >= 11 else {}
    return d.node(operator, d.data([batch, depth * side**2, height, width]), blocksize=side, **mode)


def gather(d, operator):
    d.opset()
    x = d.data(d.shape(1, 3), ANY)
    axis = d.axis(x.ndim)
    indices = d.indices(x.shape[axis], d.shape(0, 2) if d.chance(0.9) else [70]).astype(
        d.choice([np.int64, np.int32])
    )
    return d.node(operator, x, d.operand(indices, since=9), axis=axis, loose=(0, 1))


def _reduction(d, x):
    names = ["none"] + ["add", "mul"] + ["max", "min"] * (d.version >= 18)
    return {"reduction": d.choice(names)} if d.version >= 16 and x.dtype != np.bool_ else {}


def elements(d, operator):
    d.version = 9 if operator == "Scatter" else d.opset(11)
    x = d.data(d.shape(1, 3), ANY if operator == "GatherElements" else NUMBERS)
    axis, shape = d.axis(x.ndim), [d.randint(1, size) for size in x.shape]
    shape[axis] = d.randint(1, 5)
    indices = d.operand(d.indices(x.shape[axis], shape), odds=0.4)
    if operator == "GatherElements":
        return d.node(operator, x, indices, axis=axis, loose=(0, 1))
    updates = d.data(shape, [x.dtype.type])
    return d.node(operator, x, indices, updates, axis=axis, loose=(0, 1, 2), **_reduction(d, x))


def tuples(d, operator):
    d.opset(11)
    x = d.data(d.shape(1), ANY if operator == "GatherND" else NUMBERS)
    shared = d.randrange(x.ndim) if operator == "GatherND" and d.version >= 12 else 0
    depth, outer = d.randint(1, x.ndim - shared), [*x.shape[:shared], *d.shape(0, 2)]
    indices = np.stack([d.indices(size, outer) for size in x.shape[shared:][:depth]], -1)
    if operator == "GatherND":
        return d.node(operator, x, d.operand(indices), **{"batch_dims": shared} if shared else {})
    updates = d.data([*outer, *x.shape[depth:]], [x.dtype.type])
    return d.node(operator, x, d.operand(indices), updates, loose=(0, 2), **_reduction(d, x))


def measure(d, operator):
    d.opset()
    bounds = {"start": d.choice([None, 1, -2, -9]), "end": d.choice([None, 2, -1, 9])}
    has_bounds = operator == "Shape" and d.version >= 15
    return d.node(operator, d.data(d.shape()), **bounds if has_bounds else {})


def constant_of_shape(d, operator):
    d.opset(9)
    return d.node(operator, np.array(d.shape(1)), value=d.choice([None, d.data([1], ANY)]))


def range_(d, operator):
    d.opset(11)
    dtype = d.choice(NUMBERS)
    step = d.choice([1, 1, 2, -1, -3] + [0.3, -0.7] * (np.dtype(dtype).kind == "f"))
    start, step = (d.operand(dtype(each)) for each in (d.choice([0, 0, 3, -2]), step))
    return d.node(operator, start, np.asarray(d.randint(-7, 9), dtype), step)


def one_hot(d, operator):
    d.opset(9)
    indices = d.arrays.integers(-6, 6, d.shape(1, 3))
    values, depth = d.operand(d.data([2], [d.choice([np.float32, np.int64])])), np.int64(4)
    return d.node(operator, indices, d.operand(depth), values, axis=d.axis(indices.ndim + 1))


def eye_like(d, operator):
    d.opset(9)
    return d.node(operator, d.data(d.shape(2, 2)), k=d.randint(-3, 3), dtype=d.choice([None, 7]))


def trilu(d, operator):
    d.opset(14)
    x, offset = d.data(d.shape(2), [*NUMBERS, np.bool_]), d.operand(np.int64(d.randint(-3, 3)))
    return d.node(operator, x, d.choice([None, offset, offset]), upper=d.randint(0, 1))


def dropout(d, operator):
    if d.opset() < 12:
        return d.node(operator, d.data(d.shape()), ratio=0.5)
    ratio, is_training = d.choice([(0.5, False), (0.0, True), (0.5, None)])
    return d.node(operator, d.data(d.shape()), ratio, is_training, outputs=d.randint(1, 2))


def center_crop_pad(d, operator):
    d.opset(18)
    x = d.data(d.shape(1))
    axes = d.axes(x.ndim)
    return d.node(operator, x, [d.randint(1, 6) for _ in axes], axes=axes, loose=())


DRAWS = {
    "Flatten": flatten,
    "Squeeze": squeeze,
    "Unsqueeze": unsqueeze,
    "Reshape": reshape,
    "Transpose": transpose,
    "Split": split,
    "Slice": slice_,
    "Concat": concat,
    "Expand": expand,
    "Tile": tile,
    "Pad": pad,
    "DepthToSpace": blocks,
    "SpaceToDepth": blocks,
    "Gather": gather,
    "GatherElements": elements,
    "Scatter": elements,
    "ScatterElements": elements,
    "GatherND": tuples,
    "ScatterND": tuples,
    "Shape": measure,
    "Size": measure,
    "ConstantOfShape": constant_of_shape,
    "Range": range_,
    "OneHot": one_hot,
    "EyeLike": eye_like,
    "Trilu": trilu,
    "Dropout": dropout,
    "CenterCropPad": center_crop_pad,
}
TESTED_APART = "empty_as_constant", "unit_axes_by_shape", "space_to_depth_in_dcr"
TESTED_APART += ("axis_from_the_front",)


@pytest.mark.parametrize("operator", DRAWS)
def test_each_lowering_computes_the_same_on_drawn_nodes(operator):
    assert_all_lower(operator, DRAWS[operator], unreached=TESTED_APART)


def _fitted(model, **target):
    return ge.load(model).fit(ge.Target(name="chip", **target), verify=False)


@pytest.mark.parametrize("batch", [0, 1, 3])
@pytest.mark.parametrize(
    ("operator", "shape", "settings"),
    [
        ("Unsqueeze", [2, 4], {"axes": [0, 2]}),
        ("Squeeze", [1, 2], {"axes": [1]}),
        ("Flatten", [2, 4], {"axis": 2}),
        ("Split", [4], {"axis": 1, "outputs": 2}),
        ("Tile", [2], {"repeats": [2, 3]}),
        ("Pad", [2], {"pads": [1, 1, 2, 0]}),
        ("Trilu", [3], {}),
    ],
)
def test_free_sizes_may_be_0(operator, shape, settings, batch):
    settings = dict(settings)
    inputs = [settings.pop("repeats")] if operator == "Tile" else []
    free = [0] if operator == "Squeeze" else [0, 1]
    model, _ = one_node(operator, floats(2, *shape), *inputs, free=free, **settings)
    feeds = {"x0": floats(batch, *shape)}
    assert_equal_outputs(run(ge.load(model).lower(operator), feeds), run(model, feeds))


@pytest.mark.parametrize("opset", [13, 17])
def test_a_free_size_may_move_beside_an_empty_cache(opset):
    text = """(float[P,1,N] past, float[L,N,1] x) => (float[T,N,1] y) {
        r = Transpose<perm = [0, 2, 1]>(past) y = Concat<axis = 0>(r, x) }"""
    g = graph(text, opset)
    feeds = [{"past": floats(past, 1, 2), "x": floats(1, 2, 1)} for past in (0, 3)]
    assert_same(g.copy().lower("Transpose"), g, *feeds)


@pytest.mark.parametrize(("operator", "inputs"), [("Tile", [[0, 2]]), ("Hardmax", [])])
def test_an_empty_result_becomes_a_constant(operator, inputs):
    model, feeds = one_node(operator, floats(2, 0), *inputs)
    assert_equal_outputs(run(_fitted(model, ops=["ArgMax", "Add"]), feeds), run(model, feeds))


@pytest.mark.parametrize("axes", [[0], [3, 1], [-1], [-3, -1], [-2]])
def test_unit_axes_come_and_go_at_an_unknown_rank(axes):
    x = floats(2, 3, 4)
    for operator, given, wanted in (
        ("Unsqueeze", x, np.expand_dims(x, axes)),
        ("Squeeze", np.expand_dims(x, axes), x),
    ):
        g = ge.new(18)
        g.add_output(g.op(operator, g.add_input("x", "float32", None), axes=axes), "y")
        assert_equal_outputs(run(g.lower(operator), {"x": given}), [wanted])


def test_a_mask_that_is_gathered_in_its_own_order_is_only_reshaped():
    tuples = np.stack(np.indices([2, 3]), -1)[:, None, None]
    model, feeds = one_node("GatherND", floats(2, 3) > 0, Fixed(tuples))
    assert ops(assert_lowers(gathers.gather_nd_as_gather, model, feeds)) == {"Reshape": 1}


def test_an_index_past_its_axis_does_not_reach_the_next_row():
    g = ge.load(one_node("GatherND", floats(2, 3), [[0, 4]])[0])
    with refused(g, "out of range"):
        g.lower("GatherND")


def test_a_dropout_that_drops_is_refused():
    g = ge.load(one_node("Dropout", floats(2, 3), 0.5, True)[0])
    with refused(g, "drops at random"):
        g.lower("Dropout")


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_pads_may_be_longer_than_their_axis(mode):
    x = floats(3)
    model, feeds = one_node("Pad", x, [7, 4], mode=mode, opset=19)
    assert_equal_outputs(run(ge.load(model).lower("Pad"), feeds), [np.pad(x, (7, 4), mode)])


@pytest.mark.parametrize(
    ("operator", "inputs", "settings"),
    [
        ("Trilu", [], {}),
        ("Expand", [[2, 1, 1]], {}),
        ("Pad", [[1, 0, 0, 2], -np.inf], {}),
        ("GatherElements", [[[2, 0, 1]]], {"axis": 1}),
        ("ScatterND", [[[1, 1], [0, 0]], [np.inf, 1.0]], {}),
    ],
)
def test_infinities_and_nan_are_only_moved(operator, inputs, settings):
    x = np.array([[np.nan, -np.inf, 1], [np.inf, 2, np.nan]], np.float32)
    model, feeds = one_node(operator, x, *inputs, **settings)
    assert_equal_outputs(run(_fitted(model, ops=BASIC), feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("operator", "shape", "inputs", "settings", "limits"),
    [
        ("Slice", [2, 9], [[1], [9], [1], [3]], {}, {"steps": [1], "rank": [4]}),
        ("Slice", [2, 5], [[-1], [-9], [1], [-1]], {}, {"steps": [1]}),
        ("Pad", [2, 5], [[0, -1, 1, 2]], {"mode": "reflect"}, {"mode": ["constant"]}),
        ("Pad", [2, 5], [[0, -1, 1, 2]], {}, {"pads": {"min": 0}}),
        ("Gather", [2, 5], [-1], {"axis": 1}, {"indices_rank": [1], "indices": {"min": 0}}),
        ("Concat", [2], [[1.0], [2.0], [3.0], [4.0]], {"axis": 0}, {"inputs": {"max": 2}}),
        ("Reshape", [2, 6], [[0, 2, 3]], {}, {"shape": {"min": 1}}),
        ("DepthToSpace", [1, 8, 2, 3], [], {"blocksize": 2, "mode": "CRD"}, {"mode": ["DCR"]}),
    ],
)
def test_a_limit_on_a_setting_is_met(operator, shape, inputs, settings, limits):
    model, feeds = one_node(operator, floats(*shape), *inputs, **settings)
    operators = {operator, "Slice", "Concat", "Reshape", "Transpose"}
    g = _fitted(model, ops=sorted(operators), limits={operator: limits})
    assert len(g.history[-1].added) and len(g.nodes) < 10
    assert_equal_outputs(run(g, feeds), run(model, feeds))


@pytest.mark.parametrize("free", [(), (0,)])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_gather_by_computed_indices_stays_one_below_opset_11(free, dtype):
    model, feeds = one_node("Gather", floats(5, 2), np.array([[-1, 0, -5]], dtype), free=free)
    g = ge.load(model).convert_opset(9)
    assert g.outputs[0].producer.op_type == "Gather"
    assert_equal_outputs(run(g, feeds), run(model, feeds))


def test_narrow_integers_wrap_as_they_did():
    x, updates = np.array([200, 7], np.uint8), np.full(4, 251, np.uint8)
    model, feeds = one_node("ScatterND", x, [[0]] * 4, updates, reduction="mul")
    assert_equal_outputs(run(ge.load(model).lower("ScatterND"), feeds), run(model, feeds))


def test_a_wide_result_is_refused_before_it_is_built():
    g = ge.new(18)
    g.add_output(g.op.Trilu(g.add_input("x", "float32", (10**5, 10**5))), "y")
    with refused(g, "LOWERED_BYTES"):
        g.lower("Trilu")


CACHE = [floats(2, 3, 5, 2), floats(2, 3, 2, 2)]
NEWEST = [
    (24, "TensorScatter", CACHE, {}),
    (24, "TensorScatter", [*CACHE, np.array([1, 3])], {"free": [0]}),
    (24, "TensorScatter", [*CACHE, [4, 7]], {"mode": "circular"}),
    (28, "SpaceToDepth", [floats(1, 2, 4, 6)], {"blocksize": 2, "mode": "CRD"}),
    (29, "ScatterND", [floats(3, 2), [[1], [0], [1]], floats(3, 2)], {"reduction": "mean"}),
    (
        29,
        "ScatterElements",
        [floats(3), np.array([2, 2, 0]), floats(3, seed=1)],
        {"reduction": "mean"},
    ),
]


@pytest.mark.needs(onnx="1.24")
@pytest.mark.parametrize(("opset", "operator", "inputs", "settings"), NEWEST)
def test_the_settings_of_the_newest_opsets(opset, operator, inputs, settings):
    model, feeds = one_node(operator, *inputs, opset=opset, **settings)
    results = [g for way in by_operator()[operator] if (g := applied(way, model))]
    assert results
    for g in results:
        assert_equal_outputs(reference_run(g, feeds), reference_run(model, feeds))


@pytest.mark.needs(onnxruntime="1.32")
@pytest.mark.parametrize("pads", [[-3, 4], [4, -3]])
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_crop_past_the_end_of_a_free_axis_eats_into_the_padding(pads, is_fed):
    model, feeds = one_node("Pad", floats(5), np.array(pads) if is_fed else pads, 7.0, free=[0])
    g = ge.load(model).lower("Pad")
    for size in (1, 2, 3, 5):
        fed = feeds | {"x0": floats(size)}
        assert_equal_outputs(run(g, fed), run(model, fed))
