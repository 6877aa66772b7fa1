"""Random graphs that compute sizes from shapes, and reshape, expand and slice by them."""

import numpy as np

from tests.differential.blocks import END, Writer


def _size(w, x, axis):
    """As a tensor of shape [1], in one of the ways that exporters write."""
    way = w.rng.randrange(4)
    if way == 0 and w.opset >= 15:
        return w.size(x, axis)
    if way == 1:
        return w.Slice(w.Shape(x), [axis], [axis + 1])
    scalar = w.Gather(w.Shape(x), np.int64(axis))
    if w.chance(0.2):
        scalar = w.cast(w.cast(scalar, np.int32), np.int64)
    return w.Unsqueeze(scalar, [0]) if way == 2 else w.Reshape(scalar, [-1])


def _joined(w, parts):
    target = w.Concat(*parts, axis=0)
    if w.chance(0.2):  # As torch spells `expand`.
        target = w.Where(w.Equal(target, [-7]), [1], target)
    return target


def _reshape(w, x, rank):
    sizes = [_size(w, x, axis) for axis in range(rank)]
    kind = w.one_of("merge", "merge", "swap", "add", "same", "gap")
    at = w.rng.randrange(rank)
    if kind == "merge" and at:
        sizes[at - 1 : at + 1] = [w.Mul(sizes[at - 1], sizes[at]) if w.chance(0.6) else [-1]]
    elif kind == "swap":
        sizes[at], sizes[0] = sizes[0], sizes[at]
    elif kind == "add" and rank < 5:
        sizes.insert(at, [1])
    elif kind == "gap":
        sizes[at] = [-1]
    takes_zero = w.opset >= 14 and [-1] not in sizes and w.chance(0.6)
    return w.Reshape(x, _joined(w, sizes), allowzero=1 if takes_zero else None), len(sizes)


def _expand(w, x, rank):
    sizes = [_size(w, x, axis) if w.chance(0.7) else [1] for axis in range(rank)]
    if rank < 5:
        sizes.insert(0, w.one_of([2], [1], _size(w, w.first, w.rng.randrange(3))))
    return w.Expand(x, _joined(w, sizes)), len(sizes)


def _slice(w, x, rank):
    axis = w.rng.randrange(rank)

    def bound(usual):
        size = _size(w, *w.one_of((x, axis), (x, axis), (w.first, 1)))
        return w.one_of(
            [usual], size, w.Sub(size, [w.one_of(1, 2)]), w.Add(size, [1]), w.Div(size, [2])
        )

    step = w.one_of(None, None, [1], [2], [-1])
    return w.Slice(x, bound(0) if w.chance(0.6) else [0], bound(END), [axis], step), rank


def _count(w, x, rank):
    count = w.Squeeze(_size(w, x, rank - 1), [0])
    return w.Add(x, w.cast(w.Range(np.int64(0), count, np.int64(1)))), rank


def size_subject(seed):
    w = Writer(seed)
    w.opset, w.dtype = w.one_of(13, 14, 17, 21), np.float32
    x = w.first = w.input("B", "L", w.one_of(4, 6, "S"))
    if w.chance(0.5):
        cache = w.input("B", "P", w.inputs[0].type.tensor_type.shape.dim[2].dim_value or "S")
        x = w.Concat(cache, x, axis=1) if w.chance(0.6) else cache
    rank = 3
    for _ in range(w.rng.randint(1, 4)):
        x, rank = w.one_of(_reshape, _reshape, _reshape, _expand, _slice, _count)(w, x, rank)
        x = w.Neg(x) if w.chance(0.5) else x
    # Joined to an input, so that the output is not empty where the result is.
    flat = w.Concat(w.Reshape(x, [-1]), w.Reshape(w.first, [-1]), axis=0)
    w.output(flat, 1)
    w.output(w.Shape(x), 1, np.int64)
    return w.subject()
