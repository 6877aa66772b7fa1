"""For each operator with an axes rule, a function that draws one use of it."""

from dataclasses import dataclass, field

import numpy as np

# By operator: the function, and the opsets at which onnxruntime runs what it draws.
CASES = {}


@dataclass
class Use:
    inputs: list
    attrs: dict = field(default_factory=dict)
    outputs: int = 1


class Draw:
    def __init__(self, seed, op_type, opset):
        self.random, self.op_type, self.opset = np.random.default_rng(seed), op_type, opset

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return self.number(0, 1)

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def shape(self, least=1, most=4):
        return tuple(self.choice(1, 2, 3, 4) for _ in range(self.number(least, most)))

    def floats(self, shape):
        return np.asarray(self.random.uniform(-0.9, 0.9, shape), np.float32)

    def integers(self, shape, low=1, high=7, dtype=np.int64):
        return np.asarray(self.random.integers(low, high + 1, shape), dtype)

    def data(self, least=1, most=4):
        return self.floats(self.shape(least, most))

    def spelt(self, axis, rank):
        return int(axis) - rank * (self.opset >= 11 and self.flag())

    def axis(self, rank):
        return self.spelt(self.number(0, rank - 1), rank)

    def axes(self, rank):
        chosen = self.random.permutation(rank)[: self.number(1, rank)]
        return [self.spelt(axis, rank) for axis in chosen]

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.choice(1, n, n) for n in shape[self.choice(0, 0, 1, 2) :])

    def index_type(self):
        return self.choice(np.int32, np.int64)


def case(op_types, *opsets):
    def enter(draw):
        CASES.update(dict.fromkeys(op_types.split(), (draw, opsets)))
        return draw

    return enter


def resized(shape, axis, size):
    return tuple(size if i == axis % len(shape) else n for i, n in enumerate(shape))


def floats(d, shape):
    return d.floats(shape)


def positives(d, shape):
    return np.asarray(d.floats(shape) + 2)


def flags(d, shape):
    return np.asarray(d.floats(shape) > 0)


def small(d, shape):
    return d.integers(shape, dtype=np.uint8)


def words(d, shape):
    return d.integers(shape).astype(str).astype(object)


def special(d, shape):
    return np.asarray(d.random.choice([1, np.nan, np.inf], shape), np.float32)


def unary(op_types, values, *opsets, **attrs):
    case(op_types, *opsets)(lambda d: Use([values(d, d.shape(0))], attrs))


def broadcasting(op_types, kinds, *opsets, **attrs):
    def draw(d):
        shape = d.shape(0)
        return Use([values(d, d.narrower(shape)) for values in kinds], attrs)

    case(op_types, *opsets)(draw)


unary(
    "Abs Acos Asin Atan Ceil Cos Dropout Elu Exp Floor HardSigmoid Identity LeakyRelu Neg Relu Selu "
    "Sigmoid Sin Softplus Softsign Tan Tanh",
    *(floats, 7, 17),
)
unary("Asinh Atanh Celu Cosh Erf HardSwish Round Shrink Sign Sinh", floats, 17)
unary("Gelu Mish Swish", floats, 24)
unary("Expm1", floats, 29)
unary("Acosh Log Reciprocal Sqrt ThresholdedRelu", positives, 17)
unary("Log1p", positives, 29)
unary("IsInf IsNaN", special, 17)
unary("Not", flags, 7)
unary("BitwiseNot", small, 18)
unary("Cast", positives, 7, 19, to=6)
unary("BitCast", floats, 26, to=6)
unary("RegexFullMatch", words, 20, pattern="[1-3]")
broadcasting("Add Div Greater Less Mul Pow Sub", [positives] * 2, 7, 17)
broadcasting("Max Mean Min Sum", [floats] * 3, 8, 17)
broadcasting("And Or Xor", [flags] * 2, 7)
broadcasting("BitwiseAnd BitwiseOr BitwiseXor Mod", [small] * 2, 18)
broadcasting("BitShift", [small] * 2, 11, direction="LEFT")
broadcasting("Equal GreaterOrEqual LessOrEqual", [Draw.integers] * 2, 17)
broadcasting("StringConcat", [words] * 2, 20)
broadcasting("Where", [flags, floats, floats], 9, 17)
case("Clip", 7, 13)(lambda d: Use([d.data(0), np.float32(-0.3), np.float32(0.4)]))
case("CastLike", 15)(lambda d: Use([d.data(0), np.zeros((2, 3), np.float64)]))
case("GeGLU SwiGLU", 29)(lambda d: Use(list(d.floats((2, *d.shape())))))


@case("PRelu", 7, 16)
def prelu(d):
    x = d.data()
    return Use([x, d.floats(d.narrower(x.shape))])


@case(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare",
    *(7, 13, 18),
)
def reduction(d):
    x, attrs = positives(d, d.shape(0)), {"keepdims": d.flag()}
    if x.ndim and d.number(0, 3):
        attrs["axes"] = d.axes(x.ndim)
    elif d.opset >= 18:
        attrs["noop_with_empty_axes"] = d.flag()
    return Use([x], attrs)


@case("ArgMax ArgMin", 7, 13)
def arg_extreme(d):
    x = d.data().round()
    return Use([x], {"axis": d.choice(None, d.axis(x.ndim)), "keepdims": d.flag()})


@case("TopK", 7, 10, 11)
def top(d):
    x = d.data().round()
    axis = d.axis(x.ndim)
    k = d.number(1, x.shape[axis])
    return Use([x], {"axis": axis, "k": k if d.opset < 10 else [k]}, 2)


def running(d):
    x = d.data()
    return Use([x, d.index_type()(d.axis(x.ndim))], {"reverse": d.flag(), "exclusive": d.flag()})


case("CumSum", 11, 14)(running)
case("CumProd", 26)(running)


def along_axis(d):
    x = d.data(2)
    return Use([x], {"axis": d.choice(None, d.axis(x.ndim), d.axis(x.ndim))})


case("Hardmax LogSoftmax Softmax LpNormalization", 7, 11, 13)(along_axis)
case("LogCumSumExp", 29)(along_axis)


def layer_norm(d):
    x = d.data(2)
    axis = d.axis(x.ndim)
    shape = d.choice(x.shape[axis:], x.shape[axis:], d.narrower(x.shape) or (1,))
    if d.op_type != "LayerNormalization":
        return Use([x, d.floats(shape)], {"axis": axis})
    return Use([x, d.floats(shape), d.floats(shape)], {"axis": axis}, d.choice(1, 3))


case("LayerNormalization SimplifiedLayerNormalization", 17)(layer_norm)
case("RMSNormalization", 23)(layer_norm)


@case("MeanVarianceNormalization", 9, 13)
def variance(d):
    x = d.floats((3, 1, 4, 3))
    return Use([x], {"axes": d.choice(None, [0, 2], [2, 3], [0, 1, 2, 3], [3])})


@case("BatchNormalization", 7, 15)
def batch_norm(d):
    x, is_training = d.data(2), d.opset >= 15 and d.flag()
    inputs = [x, *(positives(d, x.shape[1]) for _ in range(4))]
    return Use(inputs, {"training_mode": 1}, 3) if is_training else Use(inputs)


@case("GroupNormalization InstanceNormalization", 21)
def group_norm(d):
    attrs = {"num_groups": 2} if d.op_type == "GroupNormalization" else {}
    return Use([d.floats((3, 4, 5)), d.floats(4), d.floats(4)], attrs)


@case("QuantizeLinear DequantizeLinear", 10, 13, 21)
def quantization(d):
    shape = d.shape()
    axis, attrs, scales = d.axis(len(shape)), {}, d.choice((), (1,))
    if d.opset >= 13 and d.number(0, 3):
        attrs, scales = {"axis": axis}, (shape[axis],)
        if d.opset >= 21 and d.flag():
            shape, scales = resized(shape, axis, 4), resized(shape, axis, 2)
            attrs["block_size"] = 2
    x = d.floats(shape) * 90 if d.op_type == "QuantizeLinear" else small(d, shape)
    return Use([x, positives(d, scales), d.choice(None, small(d, scales))], attrs)


case("DynamicQuantizeLinear", 11)(lambda d: Use([d.data()], outputs=3))


@case("Transpose", 7, 21)
def transpose(d):
    x = d.data()
    return Use([x], {"perm": d.choice(None, d.random.permutation(x.ndim).tolist())})


@case("Concat", 7, 13)
def concat(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    return Use([d.floats(resized(shape, axis, d.number(1, 3))) for _ in range(3)], {"axis": axis})


@case("Split", 7, 13, 18)
def split(d):
    shape = d.shape()
    axis = d.axis(len(shape))
    attrs = {"axis": axis or None, "split": d.choice(None, [1, 3])}
    return Use([d.floats(resized(shape, axis, 4))], attrs, 2)


@case("Expand", 8, 13)
def expand(d):
    shape = d.shape()
    return Use([d.floats(d.narrower(shape)), np.array(d.narrower(shape), np.int64)])


@case("Tile", 7, 13)
def tile(d):
    x = d.data()
    return Use([x, d.integers(x.ndim, 1, 2)])


@case("Pad", 7, 11, 18)
def pad(d):
    x, mode = d.data(), d.choice("constant", "edge")
    named = d.axes(x.ndim) if d.opset >= 18 and d.flag() else None
    pads = [d.choice(0, 0, 1, 2) for _ in range(2 * len(named or x.shape))]
    if named:
        return Use([x, pads, None, np.array(named)], {"mode": mode})
    return Use([x], {"pads": pads, "mode": mode})


@case("Slice", 7, 10, 13)
def sliced(d):
    x = d.data()
    named = d.choice(None, d.axes(x.ndim), d.axes(x.ndim))
    count, dtype = len(named) if named else d.number(1, x.ndim), d.index_type()
    options = [(0, np.iinfo(dtype).max, 1), (0, 2, 1), (-1, 9, 1)]
    options += [(-1, -9, -1), (0, np.iinfo(dtype).max, 2)] * (d.opset >= 10)
    starts, ends, steps = np.array([d.choice(*options) for _ in range(count)], dtype).T
    if d.opset < 10:
        return Use([x], {"starts": starts.tolist(), "ends": ends.tolist(), "axes": named})
    return Use([x, starts, ends, named and np.array(named, dtype), steps])


@case("Gather", 7, 13)
def gather(d):
    x = d.data()
    axis = d.axis(x.ndim)
    return Use([x, d.integers(d.shape(0, 2), 0, x.shape[axis] - 1, d.index_type())], {"axis": axis})


def elements(d):
    x = d.data()
    axis = d.axis(x.ndim)
    shape = resized([d.choice(1, n, n, n) for n in x.shape], axis, d.number(1, x.shape[axis]))
    inputs = [x, d.integers(shape, 0, x.shape[axis] - 1), d.floats(shape)]
    return Use(inputs[: 2 if d.op_type == "GatherElements" else 3], {"axis": axis})


case("GatherElements ScatterElements", 11, 18)(elements)
case("Scatter", 9)(elements)


@case("GatherND", 13)
def gather_nd(d):
    shared, taken = d.flag(), d.number(1, 2)
    indices = d.integers((*[2] * shared, *d.shape(0, 2), taken), 0, 1)
    return Use([d.floats((2, 3, 2, 4)), indices], {"batch_dims": shared})


@case("Squeeze", 7, 13)
def squeeze(d):
    shape = d.shape()
    named = d.axes(len(shape))
    for axis in named:
        shape = resized(shape, axis, 1)
    return Use([d.floats(shape)], {"axes": d.choice(None, named, named)})


@case("Unsqueeze", 7, 13)
def unsqueeze(d):
    rank = d.number(1, 4)
    named = d.axes(rank)
    return Use([d.data(rank - len(named), rank - len(named))], {"axes": named})


@case("Reshape", 7, 14)
def reshape(d):
    target = d.choice([0, -1], [0, 0, 2, 2], [-1, 4], [1, 0, -1], [2, 1, 3, 4], [3, 2, 4])
    return Use([d.floats((2, 3, 4)), target])


case("Flatten", 7, 13)(lambda d: Use([d.data(3)], {"axis": d.number(0, 3)}))
case("Trilu", 14)(lambda d: Use([d.data(2), np.int64(d.number(-1, 1))], {"upper": d.flag()}))
case("DepthToSpace SpaceToDepth", 7, 13)(lambda d: Use([d.floats((3, 4, 2, 2))], {"blocksize": 2}))
case("LRN", 7, 13)(lambda d: Use([d.floats((2, 4, 2, 2))], {"size": 3, "alpha": 1.0}))
case("GlobalAveragePool GlobalLpPool GlobalMaxPool", 7, 17)(lambda d: Use([d.data(3)]))


@case("AveragePool LpPool MaxPool", 8, 18)
def pool(d):
    outputs = d.number(1, 2) if d.op_type == "MaxPool" else 1
    return Use([d.floats((2, 3, 4, 4))], {"kernel_shape": [2, 2]}, outputs)


def quantized(d, left, right):
    left, right, scale, zero = small(d, left), small(d, right), np.float32(0.5), np.uint8(1)
    if d.op_type.endswith("Integer"):
        return Use([left, right, zero, zero])
    return Use([left, scale, zero, right, scale, zero, scale, zero])


case("Conv ConvTranspose", 7, 17)(lambda d: Use([d.floats((3, 2, 4)), d.floats((2, 2, 3))]))
case("ConvInteger QLinearConv", 10)(lambda d: quantized(d, (3, 2, 4, 4), (2, 2, 3, 3)))


@case("MatMul MatMulInteger QLinearMatMul", 13)
def matmul(d):
    batch = d.shape(0, 2)
    left = d.choice((3,), *[(*d.narrower(batch), 2, 3)] * 3)
    right = d.choice((3,), *[(*d.narrower(batch), 3, 4)] * 3)
    if d.op_type == "MatMul":
        return Use([d.floats(left), d.floats(right)])
    return quantized(d, left, right)


@case("Gemm", 7, 13)
def gemm(d):
    a, b, attrs = d.floats((2, 3)), d.floats((3, 4)), {"transA": d.flag(), "transB": d.flag()}
    a, b = a.T if attrs["transA"] else a, b.T if attrs["transB"] else b
    return Use([a, b, d.floats(d.narrower((2, 4)))], attrs)


@case("Einsum", 12)
def einsum(d):
    equation = d.choice("bij,bjk->bik", "...ij,...jk", "bij,bjk->kb", "bii,bjk->bik")
    return Use([d.floats((2, 3, 3)), d.floats((2, 3, 4))], {"equation": equation})


@case("GRU LSTM RNN", 7, 14)
def recurrent(d):
    gates = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op_type]
    inputs = [d.floats((4, 3, 5)), d.floats((1, gates, 5)), d.floats((1, gates, 2)), None]
    inputs += [d.integers(3, 1, 4, np.int32), d.floats((1, 3, 2))]
    return Use(inputs, {"hidden_size": 2}, 2)


@case("Attention", 23)
def attention(d):
    mask = d.floats(d.choice((3, 3), (2, 1, 3, 3), (1, 1, 3, 3), (2, 3, 3)))
    if d.flag():
        return Use([*d.floats((3, 2, 2, 3, 4)), mask])
    return Use([*d.floats((3, 2, 3, 8)), mask], {"q_num_heads": 2, "kv_num_heads": 2})


def resize(d):
    x, scales = d.floats((2, 3, 2, 2)), np.array([1, 1, d.number(1, 2), 2], np.float32)
    return Use([x, scales] if d.opset < 11 else [x, None, scales])


case("Resize", 10, 13)(resize)
case("Upsample", 9)(resize)
