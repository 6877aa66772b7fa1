"""Random layers with all that may lie between them, and attentions whose operands come from layers."""

import random

import numpy as np
from onnx import helper, numpy_helper

from tests.differential import operators as ops
from tests.differential.blocks import block_subject
from tests.differential.drafts import (
    Draft,
    Plan,
    each,
    fixed,
    need,
    number,
    product,
    spliced,
)
from tests.differential.models import OPSETS, Subject, add_float_input, outputs_of


def _matrix(d, *shape):
    """Now and then as integers, with one scale or with one for each position along an axis."""
    if d.opset < 13 or d.chance(0.8):
        return d.weights(*shape)
    axis = d.one_of(None, d.axis(len(shape)))
    scale = np.float32(d.plan.numbers.uniform(0.005, 0.01, () if axis is None else shape[axis]))
    levels = d.plan.numbers.integers(-100, 100, shape).astype(np.int8)
    sizes = list(map(fixed, shape))
    return d.op(
        "DequantizeLinear", levels, np.asarray(scale), axis=axis, shape=sizes, dtype=d.dtype
    )


def linear(d, x):
    need(x.rank)
    width, count = number(x.shape[-1]), d.one_of(1, 2, 4, 6, 6, 12)
    kind, shape = (
        d.one_of(*"plain plain plain flipped gemm".split()),
        spliced(x.shape, -1, fixed(count)),
    )
    if kind == "gemm":
        rows = d.op("Reshape", x, [-1, width], shape=[product(x.shape[:-1]), x.shape[-1]])
        bias = d.weights(*d.one_of([count], [count], [1, count], []))
        settings = {"alpha": d.usually(None, 0.5), "beta": d.usually(None, 2.0), "transB": 1}
        sizes = [rows.shape[0], fixed(count)]
        y = d.op("Gemm", rows, _matrix(d, count, width), bias, shape=sizes, **settings)
        target = [*(ops.size_of(d, x, axis) for axis in range(x.rank - 1)), [count]]
        listed = d.op("Concat", *target, axis=0, shape=[fixed(x.rank)], dtype=np.int64)
        return d.op("Reshape", y, listed, shape=shape)
    if kind == "flipped":
        matrix = ops.transpose(d, _matrix(d, count, width), [1, 0])
    else:
        matrix = _matrix(d, width, count)
    y = d.op("MatMul", x, matrix, shape=shape)
    return d.commuted("Add", y, _matrix(d, count)) if d.chance(0.6) else y


def unusual_linear(d, x):
    need(x.rank > 1)
    kind = d.one_of("left", "batched", "vector", "einsum")
    if kind == "left":
        return d.op(
            "MatMul", _matrix(d, 3, number(x.shape[-2])), x, shape=spliced(x.shape, -2, fixed(3))
        )
    if kind == "vector":
        return d.op("MatMul", x, d.weights(number(x.shape[-1])), shape=x.shape[:-1])
    need(x.rank > 2)
    heads, width = number(x.shape[-3]), number(x.shape[-1])
    if kind == "batched":
        return d.op("MatMul", x, _matrix(d, heads, width, 2), shape=spliced(x.shape, -1, fixed(2)))
    shape = (*x.shape[:-3], x.shape[-2], fixed(4))
    return d.op("Einsum", x, _matrix(d, heads, width, 4), equation="...hsd,hdc->...sc", shape=shape)


def convolution(d, x):
    """Half of them with the channels last, between two Transposes."""
    need(x.rank in (3, 4))
    is_last, count = d.chance(0.5), x.rank - 2
    if is_last:
        x = ops.transpose(d, x, [0, x.rank - 1, *range(1, x.rank - 1)])
    width, stride = number(x.shape[1]), d.one_of(1, 1, 2)
    settings = {"strides": [stride] * count, "pads": [1] * 2 * count}
    if d.chance(0.8):
        sizes = [each(lambda n: (n - 1) // stride + 1, size) for size in x.shape[2:]]
        given, op_type = [_matrix(d, 4, width, *[3] * count), d.weights(4)], "Conv"
    else:
        sizes = [each(lambda n: n * stride, size) for size in x.shape[2:]]
        given, op_type = [_matrix(d, width, 4, *[3] * count)], "ConvTranspose"
        settings["output_padding"] = [stride - 1] * count
    y = d.op(op_type, x, *given, shape=[x.shape[0], fixed(4), *sizes], **settings)
    return ops.transpose(d, y, [0, *range(2, x.rank), 1]) if is_last else y


def _sizes(d, x, axes):
    return [[s[0]] if len(set(s := x.shape[i])) == 1 else ops.size_of(d, x, i) for i in axes]


def _reshaped(d, x, target, shape):
    listed = d.op("Concat", *target, axis=0, shape=[fixed(len(target))], dtype=np.int64)
    return d.op("Reshape", x, listed, shape=shape)


def parted_axis(d, x):
    need(x.rank)
    axis, count = d.one_of(x.rank - 1, d.rng.randrange(x.rank)), d.one_of(2, 2, 3)
    size = number(x.shape[axis])
    need(size % count == 0)
    parts = d.rng.sample([count, size // count], 2)
    target = _sizes(d, x, range(x.rank))
    target[axis : axis + 1] = [[part] for part in parts]
    return _reshaped(d, x, target, spliced(x.shape, axis, *map(fixed, parts)))


def merged_axes(d, x):
    need(x.rank > 1)
    axis, target = d.rng.randrange(x.rank - 1), _sizes(d, x, range(x.rank))
    target[axis : axis + 2] = [[-1]]
    shape = (*x.shape[:axis], product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    return _reshaped(d, x, target, shape)


def heads(d, x):
    need(x.rank == 3)
    parted = parted_axis(d, x)
    return ops.transpose(d, parted, [0, 2, 1, 3])


def attention(d, x):
    weights = ops.softmax(d, ops.product_of_two(d, x))
    values = [v for v in [*d.values, x] if v.rank > 1 and v.shape[-2] == weights.shape[-1]]
    need(values)
    value = d.rng.choice(values)
    lead = ops.broadcast(weights.shape[:-2], value.shape[:-2])
    return d.op("MatMul", weights, value, shape=(*lead, weights.shape[-2], value.shape[-1]))


def stacked(d, x):
    axis = d.one_of(x.rank, d.rng.randint(0, x.rank))
    parts = [ops.unsqueeze(d, own, axis) for own in (x, ops.unary(d, x))]
    return d.op("Concat", *parts, axis=axis, shape=spliced(parts[0].shape, axis, fixed(2)))


def repeated(d, x):
    wide = ops.unsqueeze(d, x, axis := d.rng.randint(0, x.rank))
    counts = [2 if i == axis else 1 for i in range(wide.rank)]
    return d.op("Expand", wide, counts, shape=spliced(wide.shape, axis, fixed(2)))


def norm(d, x):
    need(x.rank > 1)
    kind = d.one_of("Layer", "Layer", "Batch", "Instance")
    if kind == "Layer":
        sizes = list(map(number, x.shape[d.one_of(-1, -1, -2) :]))
        given = d.weights(*sizes), d.weights(*sizes)
        return d.op("LayerNormalization", x, *given, axis=-len(sizes), epsilon=0.1, shape=x.shape)
    need(kind == "Batch" or x.rank > 2)
    given = [
        d.weights(number(x.shape[1]), positive=True) for _ in range(4 if kind == "Batch" else 2)
    ]
    return d.op(f"{kind}Normalization", x, *given, epsilon=0.1, shape=x.shape)


def resized(d, x):
    need(x.rank in (3, 4) and d.opset >= 13)
    axes = d.one_of([x.rank - 1], [1], range(1, x.rank - 1))
    scales = np.float32([2 if axis in axes else 1 for axis in range(x.rank)])
    shape = [product([size, fixed(int(n))]) for size, n in zip(x.shape, scales, strict=True)]
    if d.chance(0.5):
        return d.op("Resize", x, None, scales, shape=shape)
    return d.op("Resize", x, None, None, list(map(number, shape)), shape=shape)


_LAYERS = [linear, linear, linear, convolution, convolution, unusual_linear]
_LAYOUTS = [ops.transpose, parted_axis, merged_axes, heads, ops.squeeze, stacked, repeated]
_MOTIFS = [
    *_LAYERS * 2,
    *_LAYOUTS * 2,
    *ops.KEEP_THE_RANK,
    *[attention, attention, attention, norm, norm, resized, ops.gather, ops.gather, ops.choice],
    *[ops.tile, ops.cumulate, ops.pool, ops.filled, ops.size_as_number, ops.unsqueeze],
]


def _chain(seed):
    rng = random.Random(seed)
    plan = Plan(rng, rng.choice(OPSETS), np.float32)
    middle = rng.choices([1, 2, 4, 6, "L", "L", "E"], k=rng.choice([0, 1, 1, 1, 2, 2]))
    draft = Draft(plan, [add_float_input(plan, [rng.choice(["N", "N", 1, 2]), *middle, 6])])
    for motifs, count in (_MOTIFS, rng.randint(0, 1)), (_LAYERS, 1), (_MOTIFS, rng.randint(2, 8)):
        if count:
            draft.grow(motifs, count)
    if draft.chance(0.6):
        draft.grow(_LAYERS, 1)
    plan.inputs += [value.info(default.shape) for value, default in plan.overridable]
    graph = draft.graph(plan.inputs, [v.info([None] * v.rank) for v in outputs_of(draft)])
    imports = [helper.make_opsetid("", plan.opset)]
    version = max(helper.find_min_ir_version_for(imports), 4)
    return Subject(helper.make_model(graph, opset_imports=imports, ir_version=version), plan.feeds)


def _projected_block(seed):
    """Most of its finite inputs pass through a layer first. No Conv takes an empty one."""
    subject, rng = block_subject(seed), np.random.default_rng(seed)
    graph, layers = subject.model.graph, []
    for info in graph.input:
        fed = [feeds[info.name] for feeds in subject.many_feeds]
        dims = info.type.tensor_type.shape.dim
        is_data = fed[0].dtype == np.float32 and all(
            each.size and abs(each).max() < 100 for each in fed
        )
        if is_data and len(dims) > 2 and (width := dims[-1].dim_value) and rng.random() < 0.85:
            matrix = np.float32(rng.standard_normal((width, width)) / width**0.5)
            graph.initializer.append(numpy_helper.from_array(matrix, f"{info.name}_w"))
            for node in graph.node:
                node.input[:] = [f"{n}_p" if n == info.name else n for n in node.input]
            layers.append(
                helper.make_node("MatMul", [info.name, f"{info.name}_w"], [f"{info.name}_p"])
            )
    nodes = [*layers, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return subject


def layout_subject(seed):
    return _projected_block(seed // 3) if seed % 3 == 2 else _chain(seed)
