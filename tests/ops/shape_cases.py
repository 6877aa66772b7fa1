"""For each operator with a shape rule, a way to draw a node of it."""

from dataclasses import dataclass, field

import numpy as np
import onnx

CASES = {}
END = 2**63 - 1


@dataclass
class Fed:
    """An input that is fed. A plain array is a constant."""

    array: np.ndarray


@dataclass
class Case:
    inputs: list
    attrs: dict = field(default_factory=dict)
    outputs: int = 1
    opset: int = 0


class Draw:
    def __init__(self, rng, op_type):
        self.rng, self.op_type = rng, op_type

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def count(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def counts(self, how_many, low, high):
        return [self.count(low, high) for _ in range(how_many)]

    def shape(self, low=1, high=4):
        return [self.pick(1, 1, 2, 3, 4, 5, 7) for _ in range(self.count(low, high))]

    def fed(self, shape, dtype=np.float32):
        return Fed(self.rng.integers(1, 3, shape).astype(dtype))

    def axis(self, rank):
        return self.count(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.count(least, rank)]
        return [int(axis) - rank * self.pick(0, 1) for axis in chosen]

    def stretchable(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.count(0, len(shape)) :]]

    def some(self, **attrs):
        return {name: value for name, value in attrs.items() if self.pick(True, True, False)}


def draws(op_types):
    def enter(function):
        CASES.update(dict.fromkeys(op_types.split(), function))
        return function

    return enter


def ints(*values):
    return np.array(values, np.int64)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def dtype_for(op_type):
    schema = onnx.defs.get_schema(op_type)
    kind = schema.inputs[0].type_str
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    liked = {"float": np.float32, "uint8": np.uint8, "bool": bool, "string": str}
    return next(t for name, t in liked.items() if f"tensor({name})" in allowed.get(kind, [kind]))


@draws(
    """Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Exp
    Expm1 Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not
    RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Size
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu NonZero"""
)
def unary(d):
    return Case([d.fed(d.shape(0), dtype_for(d.op_type))])


@draws("RegexFullMatch")
def regex(d):
    return Case([d.fed(d.shape(), str)], {"pattern": "1"})


@draws("Cast BitCast")
def cast(d):
    return Case([d.fed(d.shape(0))], {"to": d.pick(6, 12)})


@draws("CastLike")
def cast_like(d):
    return Case([d.fed(d.shape(0)), d.fed(d.shape(0), np.int32)])


@draws("Dropout")
def dropout(d):
    return Case([d.fed(d.shape())], outputs=d.pick(1, 2), opset=d.pick(10, 13))


@draws(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Mod Mul Or Pow PRelu StringConcat Sub Xor"""
)
def binary(d):
    shape, dtype = d.shape(0), dtype_for(d.op_type)
    attrs = {"BitShift": {"direction": "LEFT"}, "Mod": {"fmod": 1}}.get(d.op_type, {})
    return Case([d.fed(d.stretchable(shape), dtype) for _ in range(2)], attrs)


@draws("GeGLU SwiGLU")
def gated(d):
    return Case([d.fed(d.shape())] * 2)


@draws("Max Mean Min Sum")
def variadic(d):
    shape = d.shape(0)
    return Case([d.fed(d.stretchable(shape)) for _ in range(d.count(1, 4))])


@draws("Where")
def where(d):
    shape = d.shape(0)
    return Case([d.fed(d.stretchable(shape), dtype) for dtype in (bool, np.float32, np.float32)])


@draws(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
def reduction(d):
    shape, attrs = d.shape(), d.some(keepdims=d.pick(0, 1))
    axes = d.axes(len(shape), 0)
    if d.pick(True, False):
        return Case([d.fed(shape)], attrs | ({"axes": axes} if axes else {}), opset=11)
    attrs |= d.some(noop_with_empty_axes=d.pick(0, 1))
    return Case([d.fed(shape), d.pick(ints(*axes), ints(*axes), None)], attrs, opset=18)


@draws("ArgMax ArgMin")
def arg(d):
    shape = d.shape()
    return Case([d.fed(shape)], d.some(axis=d.axis(len(shape)), keepdims=d.pick(0, 1)))


@draws("TopK")
def top(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    k = d.count(1, shape[axis])
    if d.pick(True, False):
        return Case([d.fed(shape)], {"axis": axis, "k": k}, 2, opset=9)
    return Case([d.fed(shape), ints(k)], {"axis": axis}, 2)


@draws("CumProd CumSum")
def running(d):
    shape = d.shape()
    return Case([d.fed(shape), np.array(d.axis(len(shape)))], d.some(reverse=1, exclusive=1))


@draws("Hardmax LogSoftmax Softmax LpNormalization LogCumSumExp")
def along_axis(d):
    shape = d.shape()
    opset = d.pick(0, 11) if "max" in d.op_type else 0
    return Case([d.fed(shape)], {"axis": d.axis(len(shape))}, opset=opset)


@draws("LayerNormalization RMSNormalization")
def layer_norm(d):
    shape = d.shape()
    axis, outputs = d.axis(len(shape)), d.count(1, 3) if "Layer" in d.op_type else 1
    return Case([d.fed(shape), ones(*shape[axis:])], {"axis": axis}, outputs)


@draws("BatchNormalization InstanceNormalization GroupNormalization")
def channel_norm(d):
    shape = d.shape(3)
    rows = [ones(shape[1])] * (4 if "Batch" in d.op_type else 2)
    if "Batch" in d.op_type and d.pick(True, False):
        return Case([d.fed(shape), *rows], {"training_mode": 1}, 3)
    return Case([d.fed(shape), *rows], {"num_groups": 1} if "Group" in d.op_type else {})


@draws("LRN MeanVarianceNormalization GlobalAveragePool GlobalLpPool GlobalMaxPool")
def image(d):
    shape = d.shape(3, 5) if "Global" in d.op_type else d.shape(4, 4)
    return Case([d.fed(shape)], {"size": 3} if d.op_type == "LRN" else {}, opset=13)


@draws("QuantizeLinear DequantizeLinear")
def quantize(d):
    shape, kind = d.shape(), d.pick(np.int8, np.uint8)
    axis = d.axis(len(shape))
    scales = d.pick([], [shape[axis]])
    data = d.fed(shape, kind if "De" in d.op_type else np.float32)
    return Case([data, ones(*scales), d.pick(None, ones(*scales, dtype=kind))], {"axis": axis})


@draws("DynamicQuantizeLinear")
def dynamic_quantize(d):
    return Case([d.fed(d.shape())], outputs=3)


@draws("Shape")
def shape_of(d):
    return Case([d.fed(d.shape(0))], d.some(start=d.count(-6, 6), end=d.count(-6, 6)))


@draws("ConstantOfShape")
def filled(d):
    fill = onnx.numpy_helper.from_array(ones(1, dtype=d.pick(np.int64, bool, np.float64)))
    return Case([ints(*d.counts(d.count(0, 3), 0, 4))], d.some(value=fill))


@draws("Range")
def counted(d):
    dtype, unit = d.pick((np.int64, 1), (np.int32, 1), (np.float32, 1), (np.float32, 0.1))
    bounds = d.count(-9, 9), d.count(-9, 30), d.pick(-3, -1, 1, 1, 2, 7)
    return Case([np.array(bound * unit, dtype) for bound in bounds])


@draws("EyeLike Multinomial")
def matrix(d):
    attrs = {"sample_size": d.count(1, 3)} if d.op_type == "Multinomial" else {}
    return Case([d.fed(d.shape(2, 2))], attrs | d.some(dtype=7))


@draws("RandomNormal RandomUniform")
def noise(d):
    return Case([], {"shape": d.shape()} | d.some(dtype=11))


@draws("Reshape")
def reshape(d):
    shape = d.shape()
    target = list(map(int, d.rng.permutation(shape))) if d.pick(True, False) else list(shape)
    at = d.count(0, len(target) - 1)
    target[at : at + 2] = [int(np.prod(target[at : at + 2]))]
    target = [0 if shape[i] == n and d.pick(True, False) else n for i, n in enumerate(target)]
    if d.pick(True, False):
        target[d.count(0, len(target) - 1)] = -1
    return Case(
        [d.fed(shape), ints(*target, *[1] * d.count(0, 1))], d.some(allowzero=d.pick(0, 0, 1))
    )


@draws("Flatten")
def flatten(d):
    shape = d.shape()
    return Case([d.fed(shape)], d.some(axis=d.count(-len(shape), len(shape))))


@draws("Squeeze Unsqueeze")
def squeeze(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    if d.op_type == "Squeeze":
        for axis in axes:
            shape[axis] = 1
        axes = d.pick(axes, axes, axes, [])
    else:
        shape = shape[len(axes) :]
    if d.pick(True, False):
        return Case([d.fed(shape)], {"axes": axes} if axes else {}, opset=11)
    return Case([d.fed(shape), ints(*axes) if axes else d.pick(None, ints())])


@draws("Transpose")
def transpose(d):
    shape = d.shape()
    return Case([d.fed(shape)], d.some(perm=d.rng.permutation(len(shape)).tolist()))


@draws("Concat")
def concat(d):
    shape = d.shape()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.count(1, 3)):
        shape[axis] = d.count(0, 4)
        parts.append(d.fed(shape))
    return Case(parts, {"axis": axis})


@draws("Split")
def split(d):
    shape, parts = d.shape(), d.counts(d.count(1, 3), 1, 4)
    axis = d.axis(len(shape))
    shape[axis] = sum(parts)
    data, attrs, count = d.fed(shape), {"axis": axis}, len(parts)
    return d.pick(
        Case([data], attrs | {"split": parts}, count, opset=11),
        Case([data], attrs, count, opset=13),
        Case([data, ints(*parts)], attrs, count),
        Case([data], attrs | {"num_outputs": count}, count),
    )


@draws("Expand")
def expand(d):
    shape = d.shape(0)
    return Case([d.fed(d.stretchable(shape)), ints(*d.stretchable(shape))])


@draws("Tile")
def tile(d):
    shape = d.shape()
    return Case([d.fed(shape), ints(*d.counts(len(shape), 0, 3))])


@draws("Pad")
def pad(d):
    shape, attrs = d.shape(), d.some(mode=d.pick("constant", "constant", "edge", "reflect"))
    axes, pads = d.axes(len(shape)), d.counts(2 * len(shape), -1, 2)
    return d.pick(
        Case([d.fed(shape)], attrs | {"pads": pads}, opset=10),
        Case([d.fed(shape), ints(*pads)], attrs),
        Case([d.fed(shape), ints(*pads[: 2 * len(axes)]), None, ints(*axes)], attrs),
    )


@draws("DepthToSpace SpaceToDepth")
def blocks(d):
    block, (n, c, h, w) = d.count(1, 3), d.shape(4, 4)
    is_deep = d.op_type == "DepthToSpace"
    shape = (n, c * block**2, h, w) if is_deep else (n, c, h * block, w * block)
    return Case([d.fed(shape)], {"blocksize": block})


@draws("Trilu")
def triangle(d):
    return Case([d.fed(d.shape(2)), np.array(d.count(-2, 2))])


@draws("ReverseSequence")
def reverse(d):
    shape = d.shape(2)
    return Case([d.fed(shape), ones(shape[1], dtype=np.int64)])


@draws("Slice")
def sliced(d):
    shape = d.shape(1, 3)
    axes = d.axes(len(shape))
    far = (END, -END - 1, -END, 2**31 - 1, 99, -99)
    starts, ends = ([d.pick(*[d.count(-8, 8)] * 9, *far) for _ in axes] for _ in range(2))
    if d.count(0, 4) == 0:
        return Case([d.fed(shape)], {"starts": starts, "ends": ends, "axes": axes}, opset=9)
    steps = [d.pick(-3, -2, -1, -1, 1, 1, 2, 5) for _ in axes]
    more = d.pick(ints(*axes), ints(*axes), None), d.pick(ints(*steps), ints(*steps), None)
    return Case([d.fed(shape), ints(*starts), ints(*ends), *more])


@draws("Gather")
def gather(d):
    shape, indices = d.shape(), np.full(d.shape(0, 2), d.pick(0, -1))
    return Case([d.fed(shape), d.pick(indices, Fed(indices))], d.some(axis=d.axis(len(shape))))


@draws("GatherElements Scatter ScatterElements")
def elements(d):
    shape = d.shape()
    taken = [d.count(1, size) for size in shape]
    inputs = [d.fed(shape), Fed(np.zeros(taken, np.int64))]
    inputs += [d.fed(taken)] * ("Scatter" in d.op_type)
    return Case(inputs, {"axis": d.axis(len(shape))}, opset=10 if d.op_type == "Scatter" else 18)


@draws("GatherND ScatterND")
def by_tuples(d):
    shape = d.shape()
    shared = d.count(0, len(shape) - 1) if d.op_type == "GatherND" else 0
    outer, depth = shape[:shared] + d.shape(0, 2), d.count(1, len(shape) - shared)
    inputs = [d.fed(shape), np.zeros([*outer, depth], np.int64)]
    if d.op_type == "GatherND":
        return Case(inputs, {"batch_dims": shared})
    return Case([*inputs, d.fed(outer + shape[depth:])])


@draws("TensorScatter")
def cache_update(d):
    batch, heads, size = d.shape(3, 3)
    return Case([d.fed([batch, heads, 6, size]), d.fed([batch, heads, 2, size])])


@draws("Compress")
def compress(d):
    shape = d.shape()
    return Case([d.fed(shape), d.fed([1], bool)], d.some(axis=d.axis(len(shape))))


@draws("OneHot")
def one_hot(d):
    shape, depth = d.shape(), np.array(d.count(1, 5), d.pick(np.int64, np.float32))
    return Case([d.fed(shape, np.int64), depth, ones(2)], d.some(axis=d.axis(len(shape) + 1)))


def window(d, count):
    padding = d.pick(
        {"pads": d.counts(2 * count, 0, 2)},
        {"pads": d.counts(2 * count, 0, 1)},
        {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")},
        {},
    )
    dilations = {"dilations": d.counts(count, 1, 2)} if d.count(0, 2) == 0 else {}
    return padding | dilations | d.some(strides=d.counts(count, 1, 3))


@draws("AveragePool LpPool MaxPool")
def pool(d):
    count = d.count(1, 2)
    attrs = window(d, count) | {"kernel_shape": d.counts(count, 1, 4), "ceil_mode": d.pick(0, 1)}
    outputs = d.pick(1, 2) if d.op_type == "MaxPool" else 1
    return Case([d.fed(d.shape(2, 2) + d.counts(count, 1, 11))], attrs, outputs, d.pick(19, 22))


@draws("Conv ConvInteger ConvTranspose DeformConv QLinearConv")
def conv(d):
    count, group, (batch, ins, outs) = d.count(1, 2), d.count(1, 2), d.counts(3, 1, 3)
    kernel, sizes = d.counts(count, 1, 4), d.counts(count, 1, 11)
    attrs = window(d, count) | {"group": group} | d.some(kernel_shape=kernel)
    dtype = np.uint8 if d.op_type in ("ConvInteger", "QLinearConv") else np.float32
    data, weights = d.fed([batch, ins * group, *sizes], dtype), ones(outs * group, ins, *kernel)
    if d.op_type == "ConvTranspose":
        wanted = [
            size * step for size, step in zip(sizes, attrs.get("strides", [1, 1]), strict=False)
        ]
        attrs |= d.pick({}, {"output_padding": d.counts(count, 0, 1)}, {"output_shape": wanted})
        return Case([data, ones(ins * group, outs, *kernel)], attrs)
    if d.op_type == "DeformConv":
        offsets = d.fed([batch, 8, sizes[0], sizes[-1]])
        return Case([d.fed([batch, 1, sizes[0] + 1, sizes[-1] + 1]), ones(outs, 1, 2, 2), offsets])
    scale = [ones(), ones(dtype=np.uint8)] * (d.op_type == "QLinearConv")
    return Case([data, *scale, weights.astype(dtype), *scale, *scale], attrs)


@draws("Resize Upsample")
def resize(d):
    shape = d.shape(2, 2) + d.counts(2, 1, 12)
    choices = (1, 2, 1.5, 2.3) if d.op_type == "Upsample" else (0.3, 0.5, 0.6, 0.7, 1, 1.1, 2, 2.5)
    scales = np.array([1, 1, d.pick(*choices), d.pick(*choices)], np.float32)
    if d.op_type == "Upsample":
        return d.pick(
            Case([d.fed(shape)], {"scales": scales.tolist()}, opset=7),
            Case([d.fed(shape), scales], opset=9),
        )
    sizes, axes = ints(*d.counts(2, 1, 14)), d.pick([2, 3], [3, 2])
    policy = d.some(keep_aspect_ratio_policy=d.pick("stretch", "not_larger", "not_smaller"))
    region = np.array([0, 0, 0.2, 0, 1, 1, 0.7, 1], np.float32)
    return d.pick(
        Case([d.fed(shape), scales], opset=10),
        Case([d.fed(shape), None, scales]),
        Case([d.fed(shape), None, scales[2:]], {"axes": axes}),
        Case([d.fed(shape), ones(0), ones(0), ints(*shape[:2], *sizes)], opset=11),
        Case([d.fed(shape), None, None, sizes], {"axes": axes} | policy),
        Case(
            [d.fed(shape), region, scales], {"coordinate_transformation_mode": "tf_crop_and_resize"}
        ),
    )


@draws("GridSample")
def grid(d):
    shape = d.shape(4, 4)
    return Case([d.fed(shape), d.fed([shape[0], *d.shape(2, 2), 2])])


@draws("MatMul MatMulInteger QLinearMatMul")
def matmul(d):
    batch, (rows, inner, columns) = d.shape(0, 2), d.shape(3, 3)
    dtype = np.float32 if d.op_type == "MatMul" else np.uint8
    left = d.pick([inner], *[[*d.stretchable(batch), rows, inner]] * 3)
    right = d.pick([inner], *[[*d.stretchable(batch), inner, columns]] * 3)
    scale = [ones(), ones(dtype=np.uint8)] * (d.op_type == "QLinearMatMul")
    return Case([d.fed(left, dtype), *scale, d.fed(right, dtype), *scale, *scale])


@draws("Gemm")
def gemm(d):
    (rows, inner, columns), flip_a, flip_b = d.shape(3, 3), d.pick(0, 1), d.pick(0, 1)
    left = d.fed([inner, rows] if flip_a else [rows, inner])
    right = d.fed([columns, inner] if flip_b else [inner, columns])
    addend = d.pick(None, d.fed(d.stretchable([rows, columns])))
    return Case([left, right, addend], {"transA": flip_a, "transB": flip_b})


@draws("Einsum")
def einsum(d):
    equation = d.pick(
        *"bij,bjk->bik|...ij,...jk->...ik|ij,jk|ji|ii->i|ij->|b...c, c -> ...b|aB,Bc|i,j,k->kji".split(
            "|"
        )
    )
    sizes, spare, inputs = dict(zip("abcijkB", d.shape(7, 7), strict=True)), d.shape(0, 2), []
    for term in equation.replace(" ", "").split("->")[0].split(","):
        parts = [spare if letter == "." else [sizes[letter]] for letter in term.replace("...", ".")]
        shape = [size for part in parts for size in part]
        inputs.append(d.fed(shape if term == "ii" else [d.pick(n, n, n, 1) for n in shape]))
    return Case(inputs, {"equation": equation})


@draws("Attention")
def attention(d):
    batch, length, keys, shared, past = d.counts(5, 1, 3)
    heads, size, values = shared * d.count(1, 2), d.pick(2, 4), d.pick(2, 3)
    shapes = [(heads, length, size), (shared, keys, size), (shared, keys, values)]
    inputs, attrs = [d.fed([batch, *shape]) for shape in shapes], {}
    if d.pick(True, False):
        inputs = [d.fed([batch, count, h * width]) for h, count, width in shapes]
        attrs = {"q_num_heads": heads, "kv_num_heads": shared}
    if d.pick(True, False):
        return Case([*inputs, d.pick(None, d.fed([length, keys]))], attrs, opset=23)
    cache = [d.fed([batch, shared, past, width]) for width in (size, values)]
    return Case([*inputs, None, *cache], attrs, d.pick(3, 4), opset=23)


@draws("RotaryEmbedding")
def rotary(d):
    batch, heads, length = d.shape(3, 3)
    return Case([d.fed([batch, heads, length, 4]), *[d.fed([batch, length, 2])] * 2])


@draws("GRU LSTM RNN")
def recurrent(d):
    (length, batch, size, hidden), ways = d.shape(4, 4), d.pick(1, 2)
    rows = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op_type]
    inputs = [d.fed([length, batch, size]), ones(ways, rows, size), ones(ways, rows, hidden)]
    state = d.pick([], [None, None, d.fed([ways, batch, hidden])])
    attrs = {"hidden_size": hidden, "direction": "bidirectional" if ways == 2 else "reverse"}
    return Case([*inputs, *state], attrs, 3 if d.op_type == "LSTM" else 2)
