"""What each pass looks for, and what nearly is that. A new pass adds its motif here."""

import math

import numpy as np

from tests.differential import operators
from tests.differential.drafts import ONE, broadcast, each, fixed, need, number, spliced
from tests.differential.operators import operand, squeeze, transpose, unsqueeze


def literal(d, value):
    """A pattern's number: now and then another one, or one that adds axes."""
    shape = d.usually((), (1,), (1,), (1, 1, 1))
    return np.full(shape, value * (1 if d.chance(0.96) else 1.25), d.dtype)


def divided(d, x, divisor):
    if d.chance(0.5):
        return d.op("Div", x, literal(d, divisor))
    return d.commuted("Mul", x, literal(d, 1 / divisor))


def nearly(d, x):
    return x if d.chance(0.95) else d.op("Abs", x)


def gelu(d, x):
    if d.opset >= 20 and d.chance(0.4):
        return d.op("Gelu", x, approximate=d.one_of(None, "none", "tanh"))
    if d.chance(0.5):
        sigmoid = d.op("Erf", divided(d, nearly(d, x), math.sqrt(2)))
    else:
        cube = d.op("Pow", x, literal(d, 3)) if d.chance(0.5) else d.op("Mul", d.op("Mul", x, x), x)
        inner = d.commuted("Add", x, d.commuted("Mul", cube, literal(d, 0.044715)))
        sigmoid = d.op("Tanh", d.commuted("Mul", inner, literal(d, math.sqrt(2 / math.pi))))
    gate = d.commuted("Add", sigmoid, literal(d, 1))
    if d.chance(0.5):
        return d.commuted("Mul", divided(d, x, 2), gate)
    return divided(d, d.commuted("Mul", x, gate), 2)


def hard_swish(d, x):
    if d.opset >= 14 and d.chance(0.4):
        return d.op("HardSwish", x)
    if d.chance(0.3):
        gate = d.op("HardSigmoid", x, alpha=d.usually(1 / 6, None), beta=d.usually(None, 0.5, 0.4))
        return d.commuted("Mul", nearly(d, x), gate)
    shifted = d.commuted("Add", nearly(d, x), literal(d, 3))
    ramp = d.op("Clip", shifted, min=d.usually(0.0, None), max=d.usually(6.0, 5.0, None))
    if d.chance(0.5):
        return d.commuted("Mul", x, divided(d, ramp, 6))
    return divided(d, d.commuted("Mul", x, ramp), 6)


def _parameter(d, x, count):
    """A scale or a bias. It may be what makes a last axis of 1 longer."""
    if d.chance(0.25):
        return operand(d, x)
    return d.weights(*(max(size) if len({1, *size}) <= 2 else 1 for size in x.shape[-count:]))


def layer_norm(d, x):
    need(x.rank)
    count = d.rng.randint(1, min(x.rank, 2))
    last = list(range(x.rank - count, x.rank))

    def mean(value):
        axes, keeps = d.usually((last, 1), ([0], 1), (last, 0))
        shape = [
            ONE if i in axes else s for i, s in enumerate(value.shape) if keeps or i not in axes
        ]
        axes = [d.spelled(axis, value.rank) for axis in axes] if is_mixed else axes
        return d.op("ReduceMean", value, axes=axes, keepdims=None if keeps else 0, shape=shape)

    is_mixed = d.chance(0.5)
    centred = d.op("Sub", x, mean(x))
    square = d.op("Pow", centred, literal(d, 2)) if d.chance(0.5) else d.op("Mul", centred, centred)
    deviation = d.op("Sqrt", d.commuted("Add", mean(square), literal(d, d.one_of(1e-2, 0.5))))
    if d.chance(0.7):
        result = d.op("Div", centred, deviation)
    else:
        result = d.commuted("Mul", centred, d.op("Reciprocal", deviation))
    for name in ("Mul", "Add")[: d.one_of(0, 1, 2, 2)]:
        result = d.commuted(name, result, _parameter(d, x, count))
    return result


def fused_layer_norm(d, x):
    need(x.rank)
    axis = d.rng.randrange(max(x.rank - 2, 0), x.rank)
    parameters = [d.weights(*map(number, x.shape[axis:])) for _ in range(d.one_of(1, 2))]
    statistics = (*x.shape[:axis], *[ONE] * (x.rank - axis))
    outputs = [
        d.fresh(x.shape),
        *(d.fresh(statistics, np.float32) for _ in range(d.usually(0, 1, 2))),
    ]
    attrs = {"axis": d.spelled(axis, x.rank), "epsilon": d.one_of(None, 0.1)}
    return d.node("LayerNormalization", [x, *parameters], outputs, **attrs)[0]


def gemm(d, x):
    need(x.rank == 2)
    flips_a, flips_b, columns = d.chance(0.2), d.chance(0.5), d.one_of(1, 3, 4)
    rows, inner = x.shape[::-1] if flips_a else x.shape
    weights = d.weights(*[number(inner), columns][:: -1 if flips_b else 1])
    tall = rows[0] if len(set(rows)) == 1 else 1
    shapes = [(columns,), (columns,), (1, columns), (), (1,), (tall, 1), (tall, columns)]
    addend = d.weights(*d.rng.choice(shapes)) if d.opset < 11 or d.chance(0.7) else None
    attrs = {"alpha": d.one_of(None, None, 0.5), "beta": d.one_of(None, None, 2.0, 0.0)}
    attrs |= {"transA": 1 if flips_a else None, "transB": 1 if flips_b else d.one_of(None, 0)}
    return d.op("Gemm", x, weights, addend, shape=[rows, fixed(columns)], **attrs)


def matmul(d, x):
    need(x.rank)
    columns = d.one_of(1, 3, 4)
    if x.rank > 1 and d.chance(0.2):
        weights = d.weights(columns, number(x.shape[-2]))
        return d.op("MatMul", weights, x, shape=spliced(x.shape, -2, fixed(columns)))
    inner = number(x.shape[-1])
    weights = d.weights(
        *d.usually((inner, columns), (inner,), (1, inner, columns), (2, inner, columns))
    )
    batch = broadcast(x.shape[:-2], weights.shape[:-2])
    shape = (*batch, *x.shape[-2:-1], *weights.shape[1:][-1:])
    return d.op("MatMul", x, weights, shape=shape)


def linear(d, x):
    if x.rank > 2 and d.chance(0.3):
        x = operators.flatten(d, x)
    result = d.one_of(gemm, matmul)(d, x)
    return d.commuted("Add", result, operand(d, result)) if d.chance(0.6) else result


def projections(d, x):
    """Several linear layers on one tensor."""
    if x.rank > 2 and d.chance(0.3):
        x = operators.flatten(d, x)
    results = [
        d.one_of(gemm if x.rank == 2 else matmul, matmul)(d, x) for _ in range(d.one_of(2, 3))
    ]
    results = [d.commuted("Add", r, operand(d, r)) if d.chance(0.5) else r for r in results]
    d.values += results[1:]
    return results[0]


def conv(d, x):
    need(x.rank in (3, 4))
    channels, count, kernel = number(x.shape[1]), x.rank - 2, d.one_of(1, 3)
    groups = d.one_of(1, channels)
    outputs, stride = groups * d.one_of(1, 2), d.one_of(1, 1, 2)
    if d.chance(0.3):
        name, sizes = "ConvTranspose", (channels, outputs // groups)
        lengths = [each(lambda n: (n - 1) * stride + 1, size) for size in x.shape[2:]]
    else:
        name, sizes = "Conv", (outputs, channels // groups)
        lengths = [each(lambda n: (n - 1) // stride + 1, size) for size in x.shape[2:]]
    inputs = x, d.weights(*sizes, *[kernel] * count), d.weights(outputs) if d.chance(0.5) else None
    attrs = {"group": groups, "strides": [stride] * count, "pads": [kernel // 2] * 2 * count}
    return d.op(name, *inputs, shape=[x.shape[0], fixed(outputs), *lengths], **attrs)


def batch_norm(d, x):
    x = d.usually(gemm if x.rank == 2 else conv, operators.unary, matmul)(d, x)
    need(x.rank > 1)
    parameters = [d.weights(number(x.shape[1]), positive=index == 3) for index in range(4)]
    return d.op("BatchNormalization", x, *parameters, epsilon=d.one_of(None, 0.1), shape=x.shape)


def sandwich(d, x):
    """A change of layout, a few nodes, and usually the change back."""

    def filling(value):
        for _ in range(d.rng.randint(0, 3)):
            value = d.rng.choice(operators.KEEP_THE_RANK)(d, value)
        return value

    if d.chance(0.5):
        perm = d.rng.sample(range(x.rank), x.rank)
        inner = filling(transpose(d, x, perm))
        need(inner.rank == x.rank)
        return transpose(d, inner, d.usually(np.argsort(perm).tolist(), perm))
    ones = [axis for axis, size in enumerate(x.shape) if size == ONE]
    if ones and d.chance(0.7):
        axis = d.rng.choice(ones)
        inner = filling(squeeze(d, x, axis))
        return unsqueeze(d, inner, d.usually(min(axis, inner.rank), None))
    axis = d.rng.randint(0, x.rank)
    return squeeze(d, filling(unsqueeze(d, x, axis)), d.usually(axis, None))


MOTIFS = [gelu, hard_swish, layer_norm, fused_layer_norm, linear, batch_norm, sandwich, sandwich]
MOTIFS += [projections]
