"""Motifs of one operator or a few. Each takes a draft and a float tensor, and gives another."""

import copy
import operator

import numpy as np
from onnx import TensorProto, helper

from tests.differential.drafts import ONE, broadcast, each, fixed, need, number, product, spliced

END = 2**63 - 1


def unary(d, x):
    plain = "Abs Cos Erf Identity Identity Neg Relu Sigmoid Softsign Tanh".split()
    if d.chance(0.7):
        return d.op(d.rng.choice(plain), x)
    return d.op(d.one_of("Elu", "HardSigmoid", "LeakyRelu"), x, alpha=d.one_of(None, 0.3))


def operand(d, x):
    """Something that may broadcast with `x`, now and then to a higher rank or a longer axis."""
    if d.chance(0.5):
        return d.rng.choice(d.values)
    sizes = [max(size) if set(size) <= {1, max(size)} else 1 for size in x.shape]
    sizes = [d.one_of(size, size, 1) if size > 1 else d.usually(1, 3) for size in sizes]
    return d.weights(*[1, *sizes][d.rng.randint(0, x.rank + 1) :])


def binary(d, x):
    return d.commuted(d.one_of("Add", "Add", "Mul", "Sub", "Max", "Min", "Sum"), x, operand(d, x))


def choice(d, x):
    name = d.one_of("Greater", "Less", "GreaterOrEqual")
    condition = d.op(name, d.values[0], d.one_of(0.25, -0.5), dtype=bool)
    return d.op("Where", condition, x, operand(d, x), dtype=x.dtype)


def clip(d, x):
    low, high = d.one_of((0.0, 6.0), (-1.0, None), (None, 0.5), (-0.5, 0.5))
    return d.op("Clip", x, min=low, max=high)


def cast(d, x):
    wide = d.op("Cast", x, to=TensorProto.DOUBLE, dtype=np.float64)
    if d.opset >= 15 and d.chance(0.5):
        return d.op("CastLike", wide, x, dtype=x.dtype)
    return as_float(d, wide)


def as_float(d, value):
    return d.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(d.dtype), dtype=d.dtype)


def transpose(d, x, perm=None):
    need(x.rank)
    perm = perm or d.rng.sample(range(x.rank), x.rank)
    is_default = perm == sorted(perm, reverse=True) and d.chance(0.5)
    return d.op("Transpose", x, perm=None if is_default else perm, shape=[x.shape[i] for i in perm])


def unsqueeze(d, x, axis=None):
    axis = d.rng.randint(0, x.rank) if axis is None else axis
    shape = (*x.shape[:axis], ONE, *x.shape[axis:])
    return d.op("Unsqueeze", x, axes=[d.spelled(axis, x.rank + 1)], shape=shape)


def squeeze(d, x, axis=None):
    ones = [index for index, size in enumerate(x.shape) if size == ONE]
    need(ones if axis is None else axis in ones)
    if axis is None and d.chance(0.2):
        need(all(size == ONE or 1 not in size for size in x.shape))
        return d.op("Squeeze", x, shape=[size for size in x.shape if size != ONE])
    axis = d.rng.choice(ones) if axis is None else axis
    return d.op("Squeeze", x, axes=[d.spelled(axis, x.rank)], shape=spliced(x.shape, axis))


def reduce(d, x):
    need(x.rank)
    name = d.one_of("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
    axes, keeps = d.rng.sample(range(x.rank), d.rng.randint(1, min(x.rank, 2))), d.chance(0.6)
    shape = [ONE if i in axes else s for i, s in enumerate(x.shape) if keeps or i not in axes]
    axes = None if len(axes) == x.rank and d.chance(0.5) else [d.spelled(a, x.rank) for a in axes]
    return d.op(name, x, axes=axes, keepdims=int(keeps), shape=shape)


def softmax(d, x):
    axis = None if x.rank > 1 and d.chance(0.2) else d.axis(x.rank)
    return d.op(d.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)


def ranking(d, _):
    """On an input, where no rounding can break a tie."""
    x = d.values[0]
    need(not d.depth)
    axis, name = d.axis(x.rank), d.one_of("ArgMax", "Hardmax", "TopK")
    shape = spliced(x.shape, axis, ONE)
    if name == "ArgMax":
        return as_float(d, d.op(name, x, axis=axis, shape=shape, dtype=np.int64))
    if name == "Hardmax":
        return d.op(name, x, axis=axis)
    outputs = [d.fresh(shape), d.fresh(shape, np.int64)]
    return d.node(name, [x], outputs, axis=axis, k=[1] if d.opset >= 10 else 1)[0]


def cumulate(d, x):
    return d.op("CumSum", x, d.axis(x.rank), reverse=d.one_of(0, 1))


def concat(d, x):
    axis = d.axis(x.rank)
    rest = spliced(x.shape, axis)
    other = d.rng.choice(
        [v for v in [*d.values, x] if v.rank == x.rank and spliced(v.shape, axis) == rest]
    )
    if d.chance(0.3):
        other = d.weights(*map(number, spliced(x.shape, axis, fixed(2))))
    size = each(operator.add, x.shape[axis], other.shape[axis])
    return d.op("Concat", x, other, axis=axis, shape=spliced(x.shape, axis, size))


def split(d, x):
    axis = d.axis(x.rank)
    size = x.shape[axis]
    need(min(size) > 1)
    if d.chance(0.5):
        first, attrs = ONE, {"split": [1, number(size) - 1]}
    else:
        need(d.opset >= 18 or not any(n % 2 for n in size))
        first, attrs = each(lambda n: -(-n // 2), size), {"num_outputs": 2} if d.opset >= 18 else {}
    parts = [d.fresh(spliced(x.shape, axis, s)) for s in (first, each(operator.sub, size, first))]
    return d.rng.choice(d.node("Split", [x], parts, axis=axis, **attrs))


def slice_(d, x):
    axis, step = d.axis(x.rank), d.one_of(1, 1, 2, -1) if d.opset >= 10 else 1
    start, end = d.one_of(0, 0, 1, -1, -2, -8), d.one_of(END, END, 1, 2, -1, 8)
    if step < 0:
        start, end = d.one_of(-1, 2, END), d.one_of(-END, -3, 0)
    size = each(lambda n: len(range(n)[start:end:step]), x.shape[axis])
    need(min(size))
    steps = None if step == 1 else [step]
    shape = spliced(x.shape, axis, size)
    return d.op("Slice", x, starts=[start], ends=[end], axes=[axis], steps=steps, shape=shape)


def gather(d, x):
    axis = d.axis(x.rank)
    last = -1 if d.opset >= 11 else min(x.shape[axis]) - 1
    indices = np.array(d.one_of(0, last, [0], [last, 0], [[0, last]]))
    shape = spliced(x.shape, axis, *map(fixed, indices.shape))
    return d.op("Gather", x, indices, axis=axis, shape=shape)


def pad(d, x):
    need(x.rank)
    pads = [d.one_of(0, 0, 1) for _ in range(2 * x.rank)]
    shape = [each(operator.add, s, fixed(sum(pads[i :: x.rank]))) for i, s in enumerate(x.shape)]
    attrs = d.one_of({}, {"value": 1.5}, {"mode": "edge"})
    return d.op("Pad", x, pads=pads, shape=shape, **attrs)


def tile(d, x):
    need(x.rank)
    repeats = [d.one_of(1, 1, 2) for _ in x.shape]
    shape = [product([size, fixed(n)]) for size, n in zip(x.shape, repeats, strict=True)]
    return d.op("Tile", x, repeats, shape=shape)


def flatten(d, x):
    axis = d.axis(x.rank)
    return d.op("Flatten", x, axis=axis, shape=[product(x.shape[:axis]), product(x.shape[axis:])])


def reshape(d, x):
    need(x.rank)
    target, shape = d.one_of(
        ([-1], [product(x.shape)]),
        ([0, -1], [x.shape[0], product(x.shape[1:])]),
        ([1, -1], [ONE, product(x.shape)]),
        ([0, 1, -1], [x.shape[0], ONE, product(x.shape[1:])]),
        ([-1, x.shape[-1][0]], [product(x.shape[:-1]), x.shape[-1]]),
    )
    need(target[-1] == -1 or number(x.shape[-1]))
    return d.op("Reshape", x, target, shape=shape)


def shape_of(d, x):
    need(x.rank)
    return d.op("Shape", x, shape=[fixed(x.rank)], dtype=np.int64)


def size_of(d, x, axis):
    """One size as a list of one, in the ways that exporters write it."""
    axis %= x.rank
    if d.opset >= 15 and d.chance(0.3):
        start = d.spelled(axis, x.rank)
        return d.op("Shape", x, start=start, end=axis + 1, shape=[ONE], dtype=np.int64)
    if d.chance(0.5):
        return d.op("Slice", shape_of(d, x), starts=[axis], ends=[axis + 1], shape=[ONE])
    return unsqueeze(d, d.op("Gather", shape_of(d, x), axis, shape=()))


def computed_reshape(d, x):
    need(x.rank > 1)
    axis = d.rng.randrange(x.rank - 1)
    sizes = [size_of(d, x, index) for index in range(x.rank)]
    sizes[axis : axis + 2] = [d.op("Mul", *sizes[axis : axis + 2]) if d.chance(0.7) else [-1]]
    target = d.op("Concat", *sizes, axis=0, shape=[fixed(len(sizes))], dtype=np.int64)
    shape = (*x.shape[:axis], product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    merged = d.op("Reshape", x, target, shape=shape)
    if d.chance(0.5):
        return merged
    return d.op("Reshape", unary(d, merged), shape_of(d, x), shape=x.shape)


def size_as_number(d, x):
    """Makes a wrong size a wrong value."""
    axis = d.axis(x.rank)
    size = size_of(d, x, axis) if d.chance(0.8) else d.op("Size", x, shape=(), dtype=np.int64)
    for _ in range(d.rng.randint(0, 2)):
        name = d.one_of("Add", "Sub", "Mul", "Div", "Mod", *["Min", "Max"] * (d.opset >= 12))
        size = d.op(name, size, d.one_of(2, 3, -2))
    return d.op("Add", x, d.op("Sin", as_float(d, size)))


def filled(d, x):
    if d.chance(0.5):
        other = d.rng.choice(d.values)
        return d.op("Expand", x, shape_of(d, other), shape=broadcast(x.shape, other.shape))
    value = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(d.dtype), [1], [0.5])
    halves = d.op("ConstantOfShape", shape_of(d, x), value=value, shape=x.shape, dtype=d.dtype)
    return d.op("Sub", x, halves)


def positions(d, x):
    need(x.rank)
    length = squeeze(d, size_of(d, x, -1))
    return d.op("Add", x, as_float(d, d.op("Range", 0, length, 1, shape=x.shape[-1:])))


def pool(d, x):
    need(x.rank in (3, 4))
    if d.chance(0.2):
        return d.op("GlobalAveragePool", x, shape=[*x.shape[:2], *[ONE] * (x.rank - 2)])
    count, stride, ceil = x.rank - 2, d.one_of(1, 2), d.opset >= 10 and d.chance(0.4)

    def length(n):  # A last window that would start in the padding is left out.
        windows = (-(-n // stride) if ceil else n // stride) + 1
        return windows - ((windows - 1) * stride > n)

    return d.op(
        d.one_of("MaxPool", "AveragePool"),
        x,
        kernel_shape=[2] * count,
        strides=[stride] * count,
        pads=[1] * 2 * count,
        ceil_mode=1 if ceil else None,
        shape=[*x.shape[:2], *(each(length, size) for size in x.shape[2:])],
    )


def resize(d, x):
    need(x.rank == 4)
    factor = d.one_of(2, 1.5)
    scales = np.array([1, 1, factor, 2], np.float32)
    shape = [each(lambda n, s=s: int(n * s), size) for size, s in zip(x.shape, scales, strict=True)]
    inputs = [np.zeros(0, np.float32), scales] if d.opset >= 11 else [scales]
    name = "Resize" if d.opset >= 10 else "Upsample"
    return d.op(name, x, *inputs, mode=d.one_of("nearest", "linear"), shape=shape)


def product_of_two(d, x):
    need(x.rank > 1)
    other = d.rng.choice([v for v in [*d.values, x] if v.rank > 1 and v.shape[-1] == x.shape[-1]])
    shape = (*broadcast(x.shape[:-2], other.shape[:-2]), x.shape[-2], other.shape[-2])
    if d.opset >= 12 and x.rank == other.rank and d.chance(0.4):
        batch = d.one_of("...", "abc"[: x.rank - 2])
        return d.op("Einsum", x, other, equation=f"{batch}ij,{batch}kj->{batch}ik", shape=shape)
    swapped = transpose(d, other, [*range(other.rank - 2), other.rank - 1, other.rank - 2])
    return d.op("MatMul", x, swapped, shape=shape)


def quantized(d, _):
    """Weights that are stored as integers, with one scale or with one for each column."""
    need(d.dtype == np.float32)
    levels = d.plan.numbers.integers(-100, 100, (3, 4)).astype(np.int8)
    scale = np.float32([0.01, 0.02, 0.005, 0.01] if d.opset >= 13 and d.chance(0.5) else 0.01)
    inputs = levels, np.asarray(scale), np.ones(scale.shape, np.int8)
    return d.op("DequantizeLinear", *inputs, shape=[fixed(3), fixed(4)], dtype=d.dtype)


def constant_part(d, x):
    weights = operand(d, x)
    need(weights in d.constants)
    motif = d.one_of(unary, unary, transpose, unsqueeze, reduce, softmax, clip, cast, pad, slice_)
    return d.commuted("Add", x, motif(d, weights))


def twins(d, x):
    """The same nodes twice, on equal constants. Now and then the second differ a little."""
    motif = d.one_of(unary, binary, clip, softmax, reduce, transpose, slice_, gather, split)
    states = d.rng.getstate(), copy.deepcopy(d.plan.numbers.bit_generator.state)
    first = motif(d, x)
    if d.chance(0.8):
        d.rng.setstate(states[0])
        d.plan.numbers.bit_generator.state = states[1]
    return d.op("Add", first, motif(d, x))


def mirrored(d, x):
    """Two nodes that differ in the order of their inputs alone."""
    name, other = d.one_of("Add", "Sub", "Max", "Mul"), operand(d, x)
    return d.op("Add", d.op(name, x, other), d.op("Tanh", d.op(name, other, x)))


KEEP_THE_RANK = [unary, unary, binary, binary, clip, softmax, reduce, concat, slice_, pad, split]
MOTIFS = [
    *KEEP_THE_RANK,
    *[choice, cast, transpose, unsqueeze, squeeze, ranking, cumulate, gather, tile, flatten],
    *[reshape, computed_reshape, size_as_number, size_as_number, filled, positions, pool, pool],
    *[resize, resize, product_of_two, quantized, constant_part, constant_part, twins, mirrored],
]
