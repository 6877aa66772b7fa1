"""Transformers of any depth, in the ways that exporters write their attention."""

import itertools

import numpy as np

import graphedit as ge
from tests.support import floats

WIDTH, HEADS, SIZE = 24, 4, 6
_seeds = itertools.count()


def weights(*shape):
    return floats(*shape, seed=next(_seeds)) / np.float32(shape[0] ** 0.5)


def linear(x, count):
    return x @ weights(x.shape[-1], count) + weights(count)


def _heads(op, x, count=HEADS):
    return op.Transpose(op.Reshape(x, [0, 0, count, SIZE]), perm=[0, 2, 1, 3])


def _turned(op, x):
    return op.Transpose(x, perm=[0, 1, 3, 2])


def _attend(op, query, key, value, mask):
    mixed = op.Softmax(query @ _turned(op, key) * 0.4 + mask, axis=-1) @ value
    return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def separate(op, x):
    return [_heads(op, linear(x, WIDTH)) for _ in range(3)]


def split_weight(op, x):
    return [_heads(op, part) for part in op.Split(linear(x, 3 * WIDTH), axis=-1, outputs=3)]


def stacked_weight(op, x):
    stack = op.Reshape(linear(x, 3 * WIDTH), [0, 0, 3, HEADS, SIZE])
    stack = op.Transpose(stack, perm=[2, 0, 3, 1, 4])
    return [op.Gather(stack, index, axis=0) for index in range(3)]


def interleaved_weight(op, x):
    stack = op.Reshape(linear(x, 3 * WIDTH), [0, 0, HEADS, 3, SIZE])
    return [op.Transpose(op.Gather(stack, i, axis=3), perm=[0, 2, 1, 3]) for i in range(3)]


def one_key_head(op, x):
    return [_heads(op, linear(x, count * SIZE), count) for count in (HEADS, 1, 1)]


def grouped(op, x):
    def repeated(own):
        copies = op.Expand(op.Unsqueeze(own, axes=[2]), [1, 1, 2, 1, 1])
        return op.Reshape(copies, [0, HEADS, -1, SIZE])

    pairs = (repeated(_heads(op, linear(x, 2 * SIZE), 2)) for _ in range(2))
    return [_heads(op, linear(x, WIDTH)), *pairs]


def rotary_halves(op, x):
    *turned, value = separate(op, x)
    cos, sin = (op.graph.tensor(name) for name in ("cos", "sin"))
    return [*(t * cos + op.Concat(-t[..., 3:], t[..., :3], axis=-1) * sin for t in turned), value]


def rotary_pairs(op, x):
    def swapped(t):
        pairs = [op.Unsqueeze(part, axes=[4]) for part in (-t[..., 1::2], t[..., ::2])]
        return op.Reshape(op.Concat(*pairs, axis=4), [0, 0, 0, SIZE])

    *turned, value = separate(op, x)
    cos, sin = (op.graph.tensor(name) for name in ("cos", "sin"))
    return [*(t * cos + swapped(t) * sin for t in turned), value]


def normalized_heads(op, x):
    *scaled, value = separate(op, x)
    return [*(op.LayerNormalization(t, weights(SIZE)) for t in scaled), value]


KINDS = [
    *(separate, split_weight, stacked_weight, interleaved_weight, one_key_head, grouped),
    *(rotary_halves, rotary_pairs, normalized_heads),
]


class _Ops:
    def __init__(self, g):
        self.graph = g

    def __getattr__(self, name):
        return getattr(self.graph.op, name)


def transformer(kind, depth, *, cache=False):
    g = ge.new(opset=17)
    op, x = _Ops(g), g.add_input("x", "float32", ("B", "L", WIDTH))
    mask = g.add_input("mask", "float32", ("B", 1, "L", "T" if cache else "L"))
    for name in "cos", "sin":
        g.add_input(name, "float32", ("B", 1, "L", SIZE))
    for layer in range(depth):
        query, *others = kind(op, op.LayerNormalization(x, weights(WIDTH), weights(WIDTH)))
        for index, new in enumerate(others if cache else ()):
            past = g.add_input(f"past{layer}{index}", "float32", ("B", new.shape[1], "P", SIZE))
            others[index] = op.Concat(past, new, axis=2)
            g.add_output(others[index], f"present{layer}{index}")
        x = x + linear(_attend(op, query, *others, mask), WIDTH)
        x = x + linear(op.Relu(linear(x, 10)), WIDTH)
    g.add_output(x, "y")
    return g


def feeds_for(g, batch, length, past=0):
    sizes = {"B": batch, "L": length, "P": past, "T": past + length}
    shapes = {t.name: [sizes.get(size, size) for size in t.shape] for t in g.inputs}
    return {name: floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
