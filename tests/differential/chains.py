"""Random runs of cheap nodes, many of which do nothing or can be merged, and many nearly so."""

import math

import numpy as np

from tests.differential.blocks import END, Writer

AXES_AS_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13}


class Walk:
    """A tensor that is made from the last one, step by step. A free size is a letter or None."""

    def __init__(self, w):
        self.w = w
        self.dims = [w.one_of("B", "L", 1, 1, 2, 3, 4, 6) for _ in range(w.one_of(1, 2, 3, 3, 4))]
        if w.chance(0.15):
            self.dims[self.any_axis()] = "P"
        self.has_cache = "P" in self.dims
        self.x = w.input(*self.dims)

    @property
    def rank(self):
        return len(self.dims)

    def any_axis(self):
        return self.w.rng.randrange(self.rank)

    def spelt(self, axis, rank=None):
        return axis - (rank or self.rank) * (self.w.opset >= 11 and self.w.chance(0.4))

    def with_axes(self, op_type, x, axes, **attrs):
        if self.w.opset >= AXES_AS_INPUT.get(op_type, 18):
            return self.w.op(op_type, x, axes, **attrs)
        return self.w.op(op_type, x, axes=axes, **attrs)

    def size(self, axis):
        return self.w.Gather(self.w.Shape(self.x), [axis])

    def other(self, dims, draw=None):
        return self.w.input(*(1 if size is None else size for size in dims), draw=draw)

    def sliced(self, x, axis, start, end, step=1):
        if self.w.opset < 10:
            return self.w.Slice(x, starts=[start], ends=[end], axes=[axis])
        return self.w.Slice(x, [start], [end], [self.spelt(axis)], [step])

    def reshape(self):
        """It joins two axes, parts one, or keeps all."""
        w, axis = self.w, self.any_axis()
        own = self.dims[axis]
        target = [
            [size] if isinstance(size, int) else [0] if i < axis and w.chance(0.5) else self.size(i)
            for i, size in enumerate(self.dims)
        ]
        if own in (4, 6) and w.chance(0.7):
            parts = w.rng.sample([2, own // 2], 2)
            self.dims[axis : axis + 1], target[axis] = parts, parts
        elif axis + 1 < self.rank and w.chance(0.7):
            pair = self.dims[axis : axis + 2]
            size = math.prod(pair) if all(isinstance(each, int) for each in pair) else None
            product = w.Mul(self.size(axis), self.size(axis + 1))
            target[axis : axis + 2] = [w.one_of([size or -1], [-1], product)]
            self.dims[axis : axis + 2] = [size]
        is_fixed = all(isinstance(part, list) for part in target)
        shape = [n for part in target for n in part] if is_fixed else w.Concat(*target, axis=0)
        allows = w.opset >= 14 and [0] not in target and [-1] not in target and w.chance(0.5)
        self.x = w.Reshape(self.x, shape, allowzero=1 if allows else None)

    def flatten(self):
        axis = self.any_axis()
        halves = self.dims[:axis], self.dims[axis:]
        self.x = self.w.Flatten(self.x, axis=axis)
        self.dims = [math.prod(h) if all(isinstance(n, int) for n in h) else None for h in halves]

    def unsqueeze(self):
        axis = self.w.rng.randrange(self.rank + 1)
        self.x = self.with_axes("Unsqueeze", self.x, [self.spelt(axis, self.rank + 1)])
        self.dims.insert(axis, 1)

    def squeeze(self):
        if self.rank > 1 and (ones := [i for i, size in enumerate(self.dims) if size == 1]):
            axis = self.w.rng.choice(ones)
            self.x = self.with_axes("Squeeze", self.x, [self.spelt(axis)])
            del self.dims[axis]

    def transpose(self):
        order = self.w.rng.sample(range(self.rank), self.rank)
        self.x, self.dims = self.w.Transpose(self.x, perm=order), [self.dims[i] for i in order]

    def reduce(self):
        w, axis, keeps = self.w, self.any_axis(), self.rank == 1 or self.w.chance(0.5)
        kind = w.one_of("ReduceSum", "ReduceSum", "ReduceL1", "ReduceSumSquare")
        self.x = self.with_axes(kind, self.x, [self.spelt(axis)], keepdims=int(keeps))
        self.dims[axis : axis + 1] = [1] * keeps

    def slice(self):
        w, axis = self.w, self.w.one_of(0, self.any_axis())
        start, end = w.one_of(0, 0, 0, 1, 2, -1, -2, -9), w.one_of(END, END, 1, 2, 3, 4, -1, 9)
        step = w.one_of(1, 1, 1, 1, 2, -1) if w.opset >= 10 else 1
        start, end = (-1, -END) if step < 0 else (start, end)
        size = self.dims[axis]
        size = len(range(size)[start:end:step]) if isinstance(size, int) else None
        if size != 0:
            self.x, self.dims[axis] = self.sliced(self.x, axis, start, end, step), size

    def gather(self):
        w, axis = self.w, self.any_axis()
        size = self.dims[axis] if isinstance(self.dims[axis], int) else 1
        picked = w.one_of(0, -1, size - 1, [0], [-1], [*range(size)], [*range(size)][::-1])
        if np.ndim(picked) or self.rank > 1:
            self.x = w.Gather(self.x, picked, axis=self.spelt(axis))
            self.dims[axis : axis + 1] = np.shape(picked)

    def concat(self):
        w, axis = self.w, self.w.one_of(0, self.any_axis())
        lengths = [w.one_of(0, 1, 2, 2, "S") for _ in range(w.one_of(0, 1, 1, 2))]
        lengths = [] if None in self.dims else lengths
        shapes = [[*self.dims[:axis], n, *self.dims[axis + 1 :]] for n in lengths]
        parts = w.rng.sample([self.x, *map(self.other, shapes)], len(shapes) + 1)
        self.x, lengths = w.Concat(*parts, axis=self.spelt(axis)), [*lengths, self.dims[axis]]
        self.dims[axis] = sum(lengths) if all(isinstance(n, int) for n in lengths) else None

    def part_and_join(self):
        w, axis = self.w, self.any_axis()
        if not isinstance(size := self.dims[axis], int) or size < 2:
            return
        cut = w.rng.randrange(1, size)
        if w.chance(0.5):
            start = cut - w.chance(0.2)
            parts = [self.sliced(self.x, axis, *span) for span in [(0, cut), (start, END)]]
            self.dims[axis] += cut - start
        elif w.opset >= 13:
            parts = w.Split(self.x, [cut, size - cut], axis=self.spelt(axis), outputs=2)
        else:
            parts = w.Split(self.x, split=[cut, size - cut], axis=axis, outputs=2)
        if w.opset >= 13 and cut > 1 and w.chance(0.4):
            parts[:1] = w.Split(parts[0], [1, cut - 1], axis=axis, outputs=2)
        parts = w.one_of(parts, parts, parts[::-1])
        parts[0] = w.Neg(parts[0]) if w.chance(0.3) else parts[0]
        self.x = w.Concat(*parts, axis=self.spelt(axis))

    def pad(self):
        w, mode = self.w, self.w.one_of(None, None, None, "edge")
        pads = [w.one_of(0, 0, 0, 1) for _ in range(2 * self.rank)]
        axis = self.any_axis()
        if self.dims[axis] in (3, 4, 6) and not mode and w.chance(0.3):
            pads[axis], pads[axis + self.rank] = -1, 1
        fill = w.one_of(None, None, 0.0, 1.5)
        if w.opset >= 11:
            self.x = w.Pad(self.x, pads, fill, mode=mode)
        else:
            self.x = w.Pad(self.x, pads=pads, value=fill, mode=mode)
        for axis, size in enumerate(self.dims):
            if more := pads[axis] + pads[axis + self.rank]:
                self.dims[axis] = size + more if isinstance(size, int) else None

    def repeat(self):
        w = self.w
        counts = [w.one_of(1, 1, 2, 3) if size == 1 else 1 for size in self.dims]
        kind = w.one_of("Expand", "Expand", "Tile") if w.opset >= 8 else "Tile"
        if kind == "Expand" and w.chance(0.2):
            counts, self.dims = [w.one_of(1, 2), *counts], [1, *self.dims]
        self.x = w.op(kind, self.x, counts)
        self.dims = [size if n == 1 else n for size, n in zip(self.dims, counts, strict=True)]

    def operand(self, *numbers):
        """A constant that is of one value, or nearly."""
        w, value = self.w, self.w.one_of(*numbers)
        last = self.dims[-1] if isinstance(self.dims[-1], int) else 1
        if w.opset >= 9 and w.chance(0.15):
            return w.Expand(value, w.Shape(self.x))
        array = np.full(w.one_of((), (), (), (1,), (last,), (1,) * 4), value, w.dtype)
        array.flat[-1] += w.chance(0.1)
        self.dims[:0] = [1] * (array.ndim - self.rank)
        return array

    def arithmetic(self):
        w, kind = self.w, self.w.one_of("Add", "Sub", "Mul", "Div", "Neg", "Pow")
        if kind == "Neg":
            self.x = w.Neg(self.x)
        elif kind == "Pow":
            self.x = w.Pow(self.x, self.operand(1.0))
        elif kind == "Div":
            self.x = w.Div(self.x, self.operand(1.0, 2.0, -3.0))
        else:
            self.x = w.commuted(kind, self.x, self.operand(0.0, 1.0, 1.0, -1.0, 0.5, 3.0))

    def combine(self):
        w = self.w
        dims = [w.one_of(size, size, 1) for size in self.dims][w.one_of(0, 0, 1) :]
        other, kind = self.other(dims), w.one_of("Add", "Sub", "Mul", "Where")
        if kind == "Mul" and w.chance(0.6):
            other = w.Exp(other)
            other = w.Reciprocal(other) if w.chance(0.5) else w.Div(w.one_of(1.0, 2.0), other)
        if kind != "Where" or w.opset < 9:
            self.x = w.commuted(kind.replace("Where", "Add"), self.x, other)
            return
        flags = w.one_of(w.Less(self.x, 0.0), w.Expand(np.array(w.chance(0.5)), w.Shape(self.x)))
        for _ in range(w.one_of(0, 1, 2)):
            fixed = np.array(w.chance(0.5))
            flags = w.one_of(w.Not(flags), w.commuted(w.one_of("And", "Or", "Xor"), flags, fixed))
        self.x = w.Where(flags, *w.rng.sample([self.x, w.one_of(other, other, self.x)], 2))

    def casts(self):
        w = self.w
        self.x = w.Mul(self.x, 20.0) if w.dtype == np.float32 else self.x
        types = [np.float32, np.float64, np.int32, np.int64, np.int8, np.bool_]
        for _ in range(w.one_of(0, 1, 2, 3)):
            self.x = w.cast(self.x, w.one_of(*types))
        is_like = w.opset >= 15 and w.chance(0.3)
        self.x = w.CastLike(self.x, "in0") if is_like else w.cast(self.x)

    def clipped(self, x, low, high):
        w = self.w
        return w.Clip(x, low, high) if w.opset >= 11 else w.Clip(x, min=low, max=high)

    def bound(self):
        w, kind = self.w, self.w.one_of("Clip", "Clip", "Relu", "Max", "Min", "Abs", "Sigmoid")
        if kind == "Clip":
            self.x = self.clipped(self.x, w.one_of(None, -1.0, 0.5), w.one_of(None, -0.5, 1.0))
        elif kind in ("Max", "Min"):
            self.x = w.op(kind, self.x, *[w.one_of(-0.5, 0.5)] * (w.opset >= 8 and w.chance(0.8)))
        else:
            self.x = w.op(kind, self.x)

    def hard_gate(self):
        w = self.w
        gate = self.clipped(w.commuted("Add", self.x, 1.0), w.one_of(0.0, 0.0, 0.5), 2.0)
        gate = w.commuted("Mul", self.x, gate) if w.chance(0.6) else gate
        self.x = w.scaled(gate, w.one_of(0.5, 0.5, 0.25))

    def copy(self):
        self.x = self.w.op(self.w.one_of("Identity", "Dropout", "Sum"), self.x)

    def show(self):
        """Sizes are proved for runs with no empty output, so an empty cache must give none."""
        w, x = self.w, self.x
        if self.has_cache:
            w.output(w.Shape(x), 1, np.int64)
            x = w.Concat(w.Flatten(x, axis=0), np.ones((1, 1), w.dtype), axis=1)
        w.output(x, 2 if self.has_cache else self.rank)


def _heads(w):
    heads, group, has_cache = w.one_of(1, 2), w.one_of(1, 2), w.chance(0.4)
    angles, operands = w.input("B", "L", 2), []
    for count in heads * group, heads, heads:
        if w.chance(0.2):
            x = w.input("B", "L", count, 4)
        else:
            x = w.Reshape(w.input("B", "L", count * 4), [0, 0, count, 4])
        if w.chance(0.1):  # The heads come from other channels.
            x = w.Transpose(w.Reshape(x, [0, 0, 4, count]), perm=[0, 3, 1, 2])
        else:
            x = w.Transpose(x, perm=[0, 2, 1, 3])
        if w.chance(0.3):
            x = w.RotaryEmbedding(x, w.Cos(angles), w.Sin(angles), interleaved=w.one_of(None, 1))
        if w.chance(0.05):
            w.output(x, 4)
        operands.append(x)
    operands.append(w.input("B", 1, "L", "T" if has_cache else "L") if w.chance(0.5) else None)
    operands += [w.input("B", heads, "P", 4) for _ in range(2 * has_cache)]
    made = w.Attention(*operands, outputs=1 + 2 * has_cache, is_causal=w.one_of(None, 1))
    result, *caches = made if has_cache else [made]
    for cache in caches:
        w.output(cache, 4)
    result = w.Transpose(result, perm=w.one_of(*[[0, 2, 1, 3]] * 6, [2, 0, 1, 3]))
    target = w.one_of([0, 0, -1], [0, 0, -1], [-1, heads * group * 4], None)
    w.output(w.Reshape(result, target) if target else result, len(target or "four"))


def _lookup(w):
    """`table[rows, columns]` in both exporters' ways, now and then of other elements."""
    table = w.input(*w.one_of("BL", "BL", "LL", ("B", 3), "BL"), *w.one_of((), (), (2,)))
    rank = len(w.inputs[0].type.tensor_type.shape.dim)
    sizes = [w.Gather(w.Shape(table), axis) for axis in (0, 1)]
    counts = [w.Range(0, size, 1) for size in sizes]
    if w.chance(0.15):
        counts[1] = w.Range(w.Sub(sizes[1], 1), -1, -1)
    rows, columns = map(w.Unsqueeze, counts, w.one_of(*[([1, 2], [0, 1])] * 3, ([0, 1], [1, 2])))
    if w.chance(0.5):
        grid = w.Shape(w.Max(rows, columns))
        pair = [w.Unsqueeze(w.Expand(each, grid), [-1]) for each in (rows, columns)]
        w.output(w.GatherND(table, w.Concat(*pair, axis=-1)), rank + 1)
    else:
        places = w.commuted("Add", w.commuted("Mul", rows, w.one_of(*[sizes[1]] * 5, 1)), columns)
        w.output(w.Gather(w.Flatten(table, axis=2), places), 4)


def _product(w):
    x, weights = w.input("B", "L", 4), w.floats(4, 4)
    if w.chance(0.3):
        other = w.scaled(w.input("B", 4, "S"), w.one_of(0.5, -3.0))
        return w.output(w.MatMul(w.scaled(x, 0.25), other), 3)
    rows, is_turned = w.Reshape(x, [-1, 4]), w.chance(0.3)
    result = w.Gemm(
        w.Transpose(rows) if is_turned else rows,
        w.Transpose(w.input(4, 4), perm=w.one_of([1, 0], [0, 1])) if w.chance(0.3) else weights,
        w.one_of(None, w.floats(4), w.floats(4), w.floats(1, 4)),
        alpha=w.one_of(None, None, 1.0, 2.0),
        transA=int(is_turned),
        transB=w.one_of(None, None, 1),
    )
    first, second = w.one_of((0, 1), (0, 1), (1, 0))
    return w.output(w.reshape(result, w.size(x, first), w.size(x, second), 4), 3)


THEMES = [
    "reshape reshape flatten squeeze unsqueeze copy",
    "reshape reshape transpose transpose squeeze unsqueeze",
    "reduce squeeze unsqueeze gather slice",
    "slice slice slice squeeze",
    "concat concat slice gather part_and_join",
    "pad",
    "repeat repeat combine arithmetic",
    "arithmetic arithmetic arithmetic combine",
    "casts copy",
    "bound bound bound hard_gate",
]
THEMES.append(" ".join(THEMES))


def chain_subject(seed):
    w = Writer(seed)
    if (kind := seed % (len(THEMES) + 3) - len(THEMES)) >= 0:
        (_heads, _lookup, _product)[kind](w)
        return w.subject()
    w.opset = w.one_of(7, 9, 10, 11, 12, 13, 15, 17, 18, 21, 23)
    w.dtype = w.dtype if w.opset >= 13 else np.float32
    walk, steps = Walk(w), THEMES[kind].split()
    for _ in range(w.rng.randrange(2, 7)):
        getattr(walk, w.rng.choice(steps))()
        if w.chance(0.1) and walk.x != "in0":
            walk.show()
            walk.x = w.Identity(walk.x) if w.chance(0.5) else walk.x
    if walk.x == "in0" or walk.x in [output.name for output in w.outputs]:
        walk.copy()
    walk.show()
    return w.subject()
