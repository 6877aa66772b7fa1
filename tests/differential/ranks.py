"""Random work at rank 5 to 7, between inputs and outputs that mostly have fewer axes."""

import math

import numpy as np

from tests.differential.blocks import Writer

END = 2**63 - 1


def _sizes(w, dims):
    """A shape operand. Free sizes are read from an input of their own."""
    parts = [[n] if isinstance(n, int) else w.Shape(w.rulers[n]) for n in dims]
    return w.Concat(*parts, axis=0) if any(isinstance(n, str) for n in dims) else dims


def _with_axes(w, op_type, x, axes, since=13, **attrs):
    if w.opset < since:
        return w.op(op_type, x, axes=axes, **attrs)
    return w.op(op_type, x, axes, **attrs)


def _operand(w, dims):
    if all(isinstance(n, int) for n in dims) and w.chance(0.6):
        return w.Identity(w.floats(*dims)) if w.chance(0.1) else w._operand(w.floats(*dims))
    if len(dims) <= 4 or w.chance(0.03):
        return w.input(*dims)
    free = [n for n in dims if isinstance(n, str)]
    x = w.input(*free, math.prod(n for n in dims if isinstance(n, int)))
    return w.Reshape(x, _sizes(w, dims))


def _some(w, dims, fixed=False):
    axes = [axis for axis, n in enumerate(dims) if not fixed or isinstance(n, int)]
    return w.rng.sample(axes, min(len(axes), w.one_of(1, 1, 2, 3, 5)))


def _spelt(w, axis, dims):
    return axis - len(dims) if w.opset >= 11 and w.chance(0.4) else axis


def _changed(dims, sizes):
    return [sizes.get(axis, n) for axis, n in enumerate(dims)]


def transpose(w, x, dims):
    perm = w.rng.sample(range(len(dims)), len(dims))
    return w.Transpose(x, perm=perm), [dims[axis] for axis in perm]


def unary(w, x, dims):
    return w.op(w.one_of("Tanh", "Sigmoid", "Neg", "Identity", "LeakyRelu"), x), dims


def broadcast(w, x, dims):
    other = [w.one_of(1, 2) if n == 1 else w.one_of(n, 1) for n in dims][w.one_of(0, 0, 1, 3) :]
    y = _operand(w, other)
    sizes = {len(dims) - len(other) + axis: n for axis, n in enumerate(other) if n != 1}
    if w.chance(0.15):
        return w.Where(w.Less(y, 0.0), x, y), _changed(dims, sizes)
    return w.commuted(w.one_of("Add", "Mul", "Sub", "Max"), x, y), _changed(dims, sizes)


def residual(w, x, dims):
    axis = w.rng.randrange(len(dims))
    op_type = w.one_of("Softmax", "Softmax", "LogSoftmax", "LayerNormalization", "CumSum")
    if op_type == "CumSum" and w.opset >= 11:
        return w.Add(x, w.CumSum(x, axis, reverse=w.one_of(None, 1))), dims
    if op_type == "LayerNormalization" and w.opset >= 17 and _fixed(dims[axis:]) == dims[axis:]:
        scale, bias = w.floats(*dims[axis:]), w.floats(*dims[axis:])
        return w.LayerNormalization(x, scale, bias, axis=axis, epsilon=0.1), dims
    op_type = op_type if "Soft" in op_type else "Softmax"
    return w.Add(x, w.op(op_type, x, axis=_spelt(w, axis, dims))), dims


def _fixed(dims):
    return [n for n in dims if isinstance(n, int)]


def reduce(w, x, dims):
    axes, keeps = _some(w, dims), w.one_of(0, 1, 1) or int(len(dims) < 6)
    op_type = w.one_of("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp")
    since, spelt = 13 if op_type == "ReduceSum" else 18, [_spelt(w, a, dims) for a in axes]
    left = [1 if a in axes else n for a, n in enumerate(dims) if keeps or a not in axes]
    return _with_axes(w, op_type, x, spelt, since, keepdims=keeps), left


def cut(w, x, dims):
    axes, bounds, sizes = _some(w, dims, fixed=True), [], {}
    for axis in axes:
        options = [(0, 1, 1), (1, END, 1), (-1, END, 1), (0, END, 1), (-9, -1, 1)]
        options += [(0, END, 2), (-1, -END, -1)] * (w.opset >= 10)
        bounds.append(w.rng.choice([b for b in options if range(dims[axis])[slice(*b)]]))
        sizes[axis] = len(range(dims[axis])[slice(*bounds[-1])])
    starts, ends, steps = map(list, zip(*bounds, strict=True))
    if w.opset < 10:
        return w.Slice(x, starts=starts, ends=ends, axes=axes), _changed(dims, sizes)
    return w.Slice(x, starts, ends, [_spelt(w, a, dims) for a in axes], steps), _changed(
        dims, sizes
    )


def split(w, x, dims):
    axis = max(_some(w, dims, fixed=True), key=dims.__getitem__)
    if dims[axis] == 1:
        return w.Concat(x, w.Neg(x), axis=axis), _changed(dims, {axis: 2})
    parts = [1, dims[axis] - 1]
    if w.opset >= 18 and w.chance(0.5):
        first, second = w.Split(x, axis=axis, num_outputs=2, outputs=2)
    elif w.opset >= 13:
        first, second = w.Split(x, parts, axis=_spelt(w, axis, dims), outputs=2)
    else:
        first, second = w.Split(x, split=parts, axis=axis, outputs=2)
    return w.Concat(w.Tanh(second), first, axis=_spelt(w, axis, dims)), dims


def gather(w, x, dims):
    axis = _some(w, dims, fixed=True)[0]
    if w.opset >= 11 and len(_fixed(dims)) == len(dims) and w.chance(0.3):
        indices = w.numbers.integers(0, dims[axis], _changed(dims, {axis: 2}))
        return w.GatherElements(x, indices, axis=axis), list(indices.shape)
    shape = w.one_of((), (), (2,), (1, 2)) if len(dims) < 7 else ()
    indices = w.numbers.integers(-dims[axis] * (w.opset >= 11), dims[axis], shape)
    return w.Gather(x, indices, axis=axis), [*dims[:axis], *shape, *dims[axis + 1 :]]


def coordinates(w, x, dims):
    depth = w.rng.randint(1, len(dims))
    if w.opset < 11 or len(_fixed(dims[:depth])) < depth:
        return x, dims
    indices = np.array([[[w.rng.randrange(-n, n) for n in dims[:depth]]]])
    indices = w.Identity(indices) if w.chance(0.5) else indices
    return w.ScatterND(x, indices, w.Neg(w.GatherND(x, indices))), dims


def pad(w, x, dims):
    axes, mode = _some(w, dims, fixed=True), w.one_of(None, "edge")
    pads = [w.one_of(0, 1) * (axis % len(dims) in axes) for axis in range(2 * len(dims))]
    sizes = {axis: dims[axis] + pads[axis] + pads[axis + len(dims)] for axis in axes}
    if w.opset >= 18 and w.chance(0.5):
        own = [pads[axis + side] for side in (0, len(dims)) for axis in axes]
        return w.Pad(x, own, 1.5, axes, mode=mode), _changed(dims, sizes)
    y = w.Pad(x, pads=pads, mode=mode) if w.opset < 11 else w.Pad(x, pads, mode=mode)
    return y, _changed(dims, sizes)


def repeat(w, x, dims):
    if 1 in dims and w.chance(0.7):
        wide = [w.one_of(1, 2, 2, *w.rulers) if n == 1 else n for n in dims]
        return w.Expand(x, _sizes(w, wide)), wide
    axes = _some(w, dims, fixed=True)
    repeats = [2 if axis in axes else 1 for axis in range(len(dims))]
    return w.Tile(x, repeats), _changed(dims, {axis: 2 * dims[axis] for axis in axes})


def product(w, x, dims):
    if len(dims) < 2:
        return x, dims
    batch = [w.one_of(n, n, 1) for n in dims[:-2]][w.one_of(0, 0, 1, 9) :]
    if w.opset >= 12 and w.chance(0.3):
        y = _operand(w, [*dims[:-2], dims[-1], 2])
        return w.Einsum(x, y, equation="...ij,...jk->...ik"), [*dims[:-1], 2]
    if w.chance(0.3):
        return w.MatMul(_operand(w, [*batch, 2, dims[-2]]), x), [*dims[:-2], 2, dims[-1]]
    return w.MatMul(x, _operand(w, [*batch, dims[-1], 2])), [*dims[:-1], 2]


def channels(w, x, dims):
    if len(dims) < 3 or not isinstance(dims[1], int):
        return x, dims
    if len(dims) < 6 and w.chance(0.3):
        return w.Add(x, w.GlobalAveragePool(x)), dims
    parameters = [w.floats(dims[1]) for _ in range(3)]
    return w.BatchNormalization(x, *parameters, w.floats(dims[1]) ** 2 + 1), dims


def unsqueeze(w, x, dims):
    axis = w.rng.randint(0, len(dims))
    if len(dims) > 6:
        return w.Reshape(w.Flatten(x, axis=axis), w.Shape(x)), dims
    return _with_axes(w, "Unsqueeze", x, [axis]), [*dims[:axis], 1, *dims[axis:]]


STEPS = [
    *(transpose, transpose, transpose, unary, broadcast, broadcast, residual, reduce, cut, split),
    *(gather, gather, coordinates, pad, repeat, product, channels, unsqueeze),
]


def _leave(w, x, dims):
    if len(dims) <= 4 or w.chance(0.08):
        w.output(x, len(dims))
    else:
        w.output(w.Flatten(x, axis=w.rng.randint(1, len(dims) - 1)), 2)


def rank_subject(seed):
    w = Writer(seed)
    w.dtype, w.opset = np.float32, w.one_of(9, 11, 13, 13, 14, 17, 18, 21)
    dims = [w.one_of(1, 2, 2, 2, 3, 3) for _ in range(w.one_of(5, 5, 5, 6, 6, 7))]
    free = [] if w.fixed else ["B", "S"][: w.one_of(0, 1, 1, 2)]
    w.rulers = {name: w.input(name) for name in free}
    for name in free:
        dims[0 if name == "B" else w.rng.randrange(1, len(dims))] = name
    x = w.Tanh(_operand(w, dims))
    for _ in range(w.one_of(1, 2, 3, 5)):
        if not _fixed(dims) or math.prod(_fixed(dims)) > 2000:
            break
        x, dims = w.rng.choice(STEPS)(w, x, dims)
        if w.chance(0.1):
            _leave(w, w.Neg(x), dims)
    _leave(w, w.Neg(x), dims)
    return w.subject()
