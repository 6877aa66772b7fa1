import math

import numpy as np
import pytest

from tests.targets.lowerings.drawing import ANY, NUMBERS, assert_all_lower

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


def identity(d, operator):
    d.opset()
    return d.node(operator, d.data(d.shape(), ANY))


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
    indices = d.indices(x.shape[axis], d.shape(0, 2)).astype(d.choice([np.int64, np.int32]))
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
    indices = d.indices(5, d.shape(1, 3))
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
    "Identity": identity,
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
TESTED_BELOW = "empty_as_constant", "unit_axes_by_shape", "space_to_depth_in_dcr"


@pytest.mark.parametrize("operator", DRAWS)
def test_each_lowering_computes_the_same_on_drawn_nodes(operator):
    assert_all_lower(operator, DRAWS[operator], unreached=TESTED_BELOW)
