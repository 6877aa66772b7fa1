"""Each rule of `com.microsoft` is held against a run, or against its schema's documentation."""

import random
import re
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import graphedit as ge
from graphedit.core.infer import inference
from graphedit.core.ir import constants
from graphedit.ops import registry, runtime_schemas
from graphedit.ops.runtime_schemas import DOMAIN
from tests.sizes import evaluate, unresolved, wrong_sizes
from tests.support import run

DRAWS = 10
F16, F32, I8, U8, I32, I64 = np.float16, np.float32, np.int8, np.uint8, np.int32, np.int64
SCALE = np.array(0.05, F32)


class Free(int):
    """A size that a symbolic model declares by its name."""

    name: str


class Fed(NamedTuple):
    value: np.ndarray
    dims: tuple


class Case(NamedTuple):
    # Each is fed, a constant, or None.
    inputs: list
    attrs: dict
    outputs: int | list = 1
    # The positions of the outputs that have a size which no rule can tell.
    open_ended: tuple = ()


class Draw(random.Random):
    def size(self, name, least=1, most=4):
        size = Free(self.choice([least, self.randint(least, most)]))
        size.name = name
        return size

    def sizes(self, least, most, prefix="d"):
        return [self.size(f"{prefix}{axis}") for axis in range(self.randint(least, most))]

    def flag(self):
        return self.randint(0, 1)

    def maybe(self, value):
        return self.choice([value, None])

    def array(self, *dims, dtype=F32):
        numbers = np.random.default_rng(self.getrandbits(32))
        is_float = np.dtype(dtype).kind == "f"
        return np.asarray(
            numbers.random(dims) if is_float else numbers.integers(0, 2, dims)
        ).astype(dtype)

    def fed(self, *dims, dtype=F32):
        return Fed(self.array(*dims, dtype=dtype), dims)

    def stretchable(self, dims):
        """A shape that broadcasts to `dims`."""
        return [self.choice([size, size, 1]) for size in dims[self.randint(0, len(dims)) :]]


def scaling(dtype):
    return [SCALE, np.array(1, dtype)]


def plain(draw):
    return Case([draw.fed(*draw.sizes(0, 3))], {})


def bias_gelu(draw, is_optional=False):
    x = draw.fed(*draw.sizes(1, 3))
    bias = draw.fed(x.dims[-1])
    return Case([x, draw.maybe(bias) if is_optional else bias], {})


def fused_matmul(draw, has_batch_settings=True):
    attrs = {"transA": draw.flag(), "transB": draw.flag()}
    if has_batch_settings:
        attrs |= {"transBatchA": draw.flag(), "transBatchB": draw.flag()}
    is_rigid = attrs.get("transBatchA") or attrs.get("transBatchB")
    batch, (m, k, n) = draw.sizes(1, 2), map(draw.size, "mkn")
    inputs = []
    for side, matrix in (("A", [m, k]), ("B", [k, n])):
        first, second = matrix[::-1] if attrs[f"trans{side}"] else matrix
        if attrs.get(f"transBatch{side}"):
            dims = [first, *batch, second]
        elif is_rigid:
            dims = [*batch, first, second]
        else:
            dims = draw.choice([[k], *[[*draw.stretchable(batch), first, second]] * 3])
        inputs.append(draw.fed(*dims))
    return Case(inputs, attrs)


def gemm_parts(draw, dtype, addend):
    (m, k, n), a, b = map(draw.size, "mkn"), draw.flag(), draw.flag()
    left = draw.fed(*([k, m] if a else [m, k]), dtype=dtype)
    right = draw.fed(*([n, k] if b else [k, n]), dtype=dtype)
    added = draw.maybe(draw.fed(*draw.stretchable([m, n]), dtype=addend))
    return left, right, added, {"transA": a or None, "transB": b or None}


def fused_gemm(draw):
    *inputs, attrs = gemm_parts(draw, F32, F32)
    return Case(inputs, attrs | {"activation": "Relu"})


def qgemm(draw):
    left, right, added, attrs = gemm_parts(draw, U8, I32)
    result = draw.choice([scaling(U8), []])
    return Case([left, *scaling(U8), right, *scaling(U8), added, *result], attrs)


def integer_matmul(draw, is_dynamic):
    k, n = draw.size("k"), draw.size("n")
    left = draw.fed(*draw.sizes(1, 3), k, dtype=F32 if is_dynamic else U8)
    right, scale = draw.fed(k, n, dtype=I8), draw.choice([SCALE, draw.fed(n)])
    scales = [scale, None] if is_dynamic else [SCALE, scale, None, None]
    return Case([left, right, *scales, draw.maybe(draw.fed(n))], {})


def nbits(draw):
    k, n, bits = draw.choice([16, 40]), draw.randint(1, 5), draw.choice([4, 8])
    blocks = -(-k // 16)
    weights = [draw.array(n, blocks, 2 * bits, dtype=U8), draw.array(n, blocks)]
    attrs = {"K": k, "N": n, "bits": bits, "block_size": 16}
    return Case([draw.fed(*draw.sizes(0, 3), k), *weights], attrs)


def bnb4(draw):
    k, n = 16, draw.choice([1, 3, 32])
    weights = [draw.array(k * n // 2, dtype=U8), draw.array(n)]
    attrs = {"K": k, "N": n, "quant_type": draw.flag(), "block_size": 16}
    return Case([draw.fed(*draw.sizes(1, 3), k), *weights], attrs)


def lstm(draw):
    hidden, depth, ways = draw.randint(1, 3), draw.randint(1, 3), draw.randint(1, 2)
    batch = draw.size("batch")
    weights = [draw.array(ways, rows, 4 * hidden, dtype=U8) for rows in (depth, hidden)]
    state = draw.maybe(draw.fed(ways, batch, hidden))
    scales = [draw.array(ways), np.zeros(ways, U8)] * 2
    inputs = [draw.fed(draw.size("time"), batch, depth), *weights, None, None, state, state, None]
    attrs = {"hidden_size": hidden, "direction": "bidirectional" if ways == 2 else None}
    return Case(inputs + scales, attrs, draw.randint(1, 3))


def experts(draw, is_quantized):
    tokens, count, width = draw.sizes(1, 2), 2, 16
    inputs = [draw.fed(*tokens, width), draw.fed(int(np.prod(tokens)), count)]
    for rows in (2 * width, width):
        if is_quantized:
            inputs += [draw.array(count, rows, width // 2, dtype=U8), draw.array(count, rows), None]
        else:
            inputs += [draw.array(count, rows, width), None]
    return Case(inputs, {"activation_type": "swiglu", "swiglu_fusion": 1})


def window(draw, *, is_pool, dilates=True):
    """The sizes of an image, and settings for a window that fits it."""
    count = draw.randint(1, 2)
    kernel, strides = ([draw.randint(1, 3) for _ in range(count)] for _ in "ks")
    attrs = {"kernel_shape": kernel, "strides": draw.maybe(strides)}
    attrs["auto_pad"] = draw.choice([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])
    if attrs["auto_pad"] is None:
        attrs["pads"] = [draw.randrange(taps) for taps in kernel * 2]
        attrs["dilations"] = draw.maybe([2] * count) if dilates else None
        attrs["ceil_mode"] = draw.flag() if is_pool else None
    elif is_pool:  # onnxruntime's pools cannot skip past their own reach with automatic pads.
        attrs["strides"] = list(map(min, strides, kernel))
    reaches = [2 * taps - 1 if attrs.get("dilations") else taps for taps in kernel]
    return [draw.size(f"d{axis}", reach, 9) for axis, reach in enumerate(reaches)], attrs


def image(draw, sizes, depth, dtype, is_last):
    return draw.fed(
        draw.size("batch"), *([*sizes, depth] if is_last else [depth, *sizes]), dtype=dtype
    )


def conv(draw, is_quantized):
    (sizes, attrs), group = window(draw, is_pool=False), draw.randint(1, 2)
    dtype, is_last = (U8, draw.flag()) if is_quantized else (F32, 0)
    x = image(draw, sizes, 2 * group, dtype, is_last)
    weights = draw.array(group * draw.randint(1, 2), 2, *attrs["kernel_shape"], dtype=dtype)
    attrs |= {"group": group, "kernel_shape": draw.maybe(attrs["kernel_shape"])}
    if is_quantized:
        inputs = [x, *scaling(U8), weights, *scaling(U8), *scaling(U8)]
        return Case(inputs, attrs | {"channels_last": is_last or None})
    if draw.flag():
        return Case([x, weights], attrs | {"activation": "Relu"})
    added = draw.fed(x.dims[0], len(weights), *sizes)
    return Case([x, weights, None, added], {"group": group, "auto_pad": "SAME_UPPER"})


def pool(draw, is_average):
    sizes, attrs = window(draw, is_pool=True, dilates=not is_average)
    is_last, dtype = draw.flag() if is_average else 1, draw.choice([I8, U8])
    inputs = [image(draw, sizes, draw.size("depth"), dtype, is_last)]
    if is_average:
        inputs, attrs = inputs + scaling(dtype) * 2, attrs | {"channels_last": is_last or None}
    # Rounding up may add a window that starts in the padding, which only the kernel drops.
    return Case(inputs, attrs, open_ended=(0,) if attrs.get("ceil_mode") else ())


def global_pool(draw):
    is_last = draw.flag()
    x = image(draw, draw.sizes(1, 3), draw.size("depth"), U8, is_last)
    return Case([x, *scaling(U8) * 2], {"channels_last": is_last or None})


def skip_norm(draw, vectors):
    dtype, x = draw.choice([F16, F32]), draw.sizes(2, 3)
    skip = draw.choice([x, x, x[1:], [1, *x[1:]]]) if len(x) == 3 else x
    more = [draw.maybe(draw.fed(x[-1], dtype=dtype)) for _ in range(vectors)]
    inputs = [draw.fed(*dims, dtype=dtype) for dims in (x, skip, x[-1:])]
    return Case(inputs + more, {}, draw.choice([1, 4, ["y0", "", "", "y3"]]))


def embedding(draw, is_quantized):
    ids, width = [draw.size("batch"), draw.size("length")], draw.randint(1, 4)
    dtype, has_segments = U8 if is_quantized else F32, draw.flag()
    tokens = partial(draw.fed, *ids, dtype=I32)
    table = partial(draw.array, 4, width, dtype=dtype)
    segments = [tokens(), table()] if has_segments else [None, None]
    vector = draw.array(width, dtype=dtype)
    mask = draw.maybe(Fed(np.ones(ids, I32), ids))
    inputs = [tokens(), segments[0], table(), table(), segments[1], vector, vector, mask]
    if not is_quantized:
        return Case([*inputs, draw.maybe(tokens())], {}, draw.randint(2, 3))
    for number in scaling(U8):
        inputs += [number, number, number if has_segments else None, number, number]
    return Case(inputs, {}, 2)


def attention_sizes(draw):
    return draw.size("batch"), draw.size("length"), draw.randint(1, 3), draw.randint(1, 3)


def projecting_attention(draw, is_quantized):
    (batch, length, heads, size), depth = attention_sizes(draw), draw.randint(1, 4)
    past = draw.maybe(draw.fed(2, batch, heads, draw.size("past", 0), size))
    widths = [heads * size] * 3
    attrs = {"num_heads": heads, "unidirectional": draw.flag()}
    mask = draw.maybe(draw.fed(batch, length + (past.dims[3] if past else 0), dtype=I32))
    outputs = 2 if past else draw.randint(1, 2)
    if not (is_quantized or past) and draw.flag():
        widths[2] *= 2
        attrs["qkv_hidden_sizes"], outputs = widths, 1
    dtype = U8 if is_quantized else F32
    x, weights = (
        draw.fed(batch, length, depth, dtype=dtype),
        draw.array(depth, sum(widths), dtype=dtype),
    )
    rest = [SCALE, SCALE, mask, None, None, past] if is_quantized else [mask, past]
    return Case([x, weights, draw.array(sum(widths)), *rest], attrs, outputs)


def multi_head(draw):
    (batch, length, heads, size), keys = attention_sizes(draw), draw.size("keys")
    query, attrs = draw.fed(batch, length, heads * size), {"num_heads": heads}
    form = draw.choice(["plain", "heads", "cached"])
    sizes = [size, draw.randint(1, 3) if form == "plain" else size]
    if form == "heads":
        return Case([query, *(draw.fed(batch, heads, keys, each) for each in sizes)], attrs)
    inputs = [query, *(draw.fed(batch, keys, heads * each) for each in sizes)]
    if form == "plain":
        return Case(inputs, attrs, draw.choice([1, 3]))
    past = draw.fed(batch, heads, draw.size("past", 0), size)
    return Case([*inputs, None, None, None, past, past], attrs, 3)


def masked_multi_head(draw):
    batch, _, heads, size = attention_sizes(draw)
    query, attrs = draw.fed(batch, 1, heads * size), {"num_heads": heads}
    cache = draw.fed(batch, heads, draw.size("room", 2), size)
    if draw.flag():
        return Case([query, cache, cache], attrs)
    inputs = [query, query, query, None, None, cache, cache, np.array([1], I32)]
    return Case(inputs, attrs | {"past_present_share_buffer": 1}, 3, open_ended=(1, 2))


def grouped(draw):
    (batch, length, groups, _), size = attention_sizes(draw), 8
    heads = groups * draw.randint(1, 2)
    # Several rows of several tokens can only be a first prompt.
    is_prompt = batch > 1 and length > 1
    if draw.flag():  # The cache has room for the new tokens already.
        past = draw.size("past", length, 8)
        total = length if is_prompt else draw.randint(length, past)
    else:
        past = draw.size("past", 0, 0 if is_prompt else 4)
        total = length + past
    counts = draw.choice([[heads, groups, groups], [heads + 2 * groups, 0, 0]])
    inputs = [draw.fed(batch, length, count * size) if count else None for count in counts]
    cache = draw.fed(batch, groups, past, size)
    inputs += [cache if total > length else draw.maybe(cache)] * 2
    inputs += [Fed(np.full(batch, total - 1, I32), [batch]), Fed(np.array(total, I32), [])]
    has_scores = draw.flag()
    attrs = {"num_heads": heads, "kv_num_heads": groups, "qk_output": has_scores}
    return Case(inputs, attrs, 3 + has_scores, open_ended=(1, 2, 3))


def rotary(draw):
    batch, length, heads, _ = attention_sizes(draw)
    x = draw.fed(*draw.choice([[batch, length, heads * 4], [batch, heads, length, 4]]))
    positions = draw.choice([draw.fed(batch, length, dtype=I64), np.zeros(1, I64)])
    return Case([x, positions, draw.array(8, 2), draw.array(8, 2)], {})


def conversion(draw, widens):
    dims, dtype = draw.sizes(1, 3), draw.choice([I8, U8, np.int16, np.uint16])
    axis = draw.maybe(draw.randrange(-len(dims), len(dims)))
    per = [] if axis is None else [dims[axis]]
    point = draw.maybe(draw.fed(*per, dtype=dtype))
    return Case(
        [draw.fed(*dims, dtype=dtype if widens else F32), draw.fed(*per), point], {"axis": axis}
    )


def block_gather(draw):
    bits, dtype = draw.choice([(4, U8), (8, U8), (2, U8), (4, ml_dtypes.int4)])
    is_packed, rows = dtype is U8, [2, 3][: draw.randint(1, 2)]
    table = draw.array(*rows, 4 * bits if is_packed else 32, dtype=dtype)
    scales = draw.array(*rows, 2, dtype=draw.choice([F16, F32]))
    attrs = {"bits": None if bits == 4 else bits, "block_size": 16, "quantize_axis": -1}
    attrs["gather_axis"] = None if is_packed else draw.randrange(len(rows))
    return Case([table, draw.fed(*draw.sizes(0, 2), dtype=I64), scales], attrs)


def quantized_unary(draw):
    dtype = draw.choice([I8, U8])
    return Case([draw.fed(*draw.sizes(1, 3), dtype=dtype), *scaling(dtype) * 2], {})


def quantized_softmax(draw):
    inputs = quantized_unary(draw).inputs
    attrs = {
        "opset": draw.choice([11, 13]),
        "axis": draw.maybe(draw.randrange(len(inputs[0].dims))),
    }
    return Case(inputs, attrs)


def quantized_binary(draw, has_condition=False):
    dims, dtype = draw.sizes(1, 3), draw.choice([I8, U8])
    left, right = (draw.fed(*draw.stretchable(dims), dtype=dtype) for _ in "ab")
    inputs = [left, *scaling(dtype), right, *scaling(dtype) * 2]
    return Case([draw.fed(*draw.stretchable(dims), dtype=bool)] * has_condition + inputs, {})


def quantized_concat(draw):
    dims, dtype = draw.sizes(1, 3), draw.choice([I8, U8])
    axis, inputs = draw.randrange(-len(dims), len(dims)), scaling(dtype)
    for part in draw.sizes(1, 3, "part"):
        dims[axis] = part
        inputs += [draw.fed(*dims, dtype=dtype), *scaling(dtype)]
    return Case(inputs, {"axis": axis})


RUN = {
    "Attention": partial(projecting_attention, is_quantized=False),
    "BiasGelu": bias_gelu,
    "DecoderMaskedMultiHeadAttention": masked_multi_head,
    "DequantizeLinear": partial(conversion, widens=True),
    "DynamicQuantizeLSTM": lstm,
    "DynamicQuantizeMatMul": partial(integer_matmul, is_dynamic=True),
    "EmbedLayerNormalization": partial(embedding, is_quantized=False),
    "FastGelu": partial(bias_gelu, is_optional=True),
    "FusedConv": partial(conv, is_quantized=False),
    "FusedGemm": fused_gemm,
    "FusedMatMul": fused_matmul,
    "GatherBlockQuantized": block_gather,
    "Gelu": plain,
    "GroupQueryAttention": grouped,
    "MatMulBnb4": bnb4,
    "MatMulIntegerToFloat": partial(integer_matmul, is_dynamic=False),
    "MatMulNBits": nbits,
    "MoE": partial(experts, is_quantized=False),
    "MultiHeadAttention": multi_head,
    "NhwcMaxPool": partial(pool, is_average=False),
    "QAttention": partial(projecting_attention, is_quantized=True),
    "QEmbedLayerNormalization": partial(embedding, is_quantized=True),
    "QGemm": qgemm,
    "QLinearAdd": quantized_binary,
    "QLinearAveragePool": partial(pool, is_average=True),
    "QLinearConcat": quantized_concat,
    "QLinearConv": partial(conv, is_quantized=True),
    "QLinearGlobalAveragePool": global_pool,
    "QLinearLeakyRelu": quantized_unary,
    "QLinearMul": quantized_binary,
    "QLinearSigmoid": quantized_unary,
    "QLinearSoftmax": quantized_softmax,
    "QLinearWhere": partial(quantized_binary, has_condition=True),
    "QMoE": partial(experts, is_quantized=True),
    "QuantizeLinear": partial(conversion, widens=False),
    "QuickGelu": plain,
    "RotaryEmbedding": rotary,
    "SkipLayerNormalization": partial(skip_norm, vectors=2),
    "SkipSimplifiedLayerNormalization": partial(skip_norm, vectors=1),
    "TransposeMatMul": partial(fused_matmul, has_batch_settings=False),
}

X, VECTOR, ONE = "float16[b,s,8]", "float16[8]", "float32[]"
OFFSETS, BYTES, IMAGE = "int32[b,s] int32[starts]", "int8[b,s,8]", "float16[b,h,w,8]"
PACKED = "uint8[4,1,8] float16[4,1] -"
BLOCKS = {"K": 8, "block_size": 16}
GROUPS, HEADS = {"groups": 2, "activation": 0}, {"num_heads": 2}
# What onnxruntime cannot run on a CPU: the inputs, the settings, and the documented outputs.
DOCUMENTED = [
    ("BiasAdd", f"{X} {VECTOR} {X}", {}, X),
    ("BiasDropout", f"{X} {VECTOR} {X}", {}, f"{X} bool[b,s,8]"),
    ("BiasSoftmax", f"{X} float16[b,1,8]", {"is_inner_broadcast": 1, "axis": 2}, X),
    ("BiasSplitGelu", f"{X} {VECTOR}", {}, "float16[b,s,4]"),
    (
        "DecoderMaskedSelfAttention",
        "float16[b,1,8] float16[8,12] float16[12] - float16[2,b,2,room,2] - int32[1]",
        HEADS | {"past_present_share_buffer": 1},
        "float16[b,1,4] float16[2,b,2,?,2]",
    ),
    (
        "FusedMatMulActivation",
        f"{X} float16[3,8]",
        {"activation": "Relu", "transB": 1},
        "float16[b,s,3]",
    ),
    (
        "GatedRelativePositionBias",
        f"{X} {VECTOR} float16[1,2,s,s] float16[4,8] {VECTOR} float16[1,2,1,1]",
        HEADS,
        "float16[b,2,s,s]",
    ),
    (
        "GatedRelativePositionBias",
        f"float16[t,8] {VECTOR} float16[1,2,s,s] float16[4,8] {VECTOR} float16[1,2,1,1] int32[b,s]",
        HEADS,
        "float16[b,2,s,s]",
    ),
    ("GemmFastGelu", f"{X} float16[8,3] float16[3]", {}, "float16[b,s,3]"),
    ("GroupNorm", f"{IMAGE} float32[8] float32[8]", GROUPS, IMAGE),
    (
        "LongformerAttention",
        f"{X} float16[8,24] float16[24] float16[b,s] float16[8,24] float16[24] int32[b,s]",
        HEADS | {"window": 2},
        X,
    ),
    (
        "MatMulBnb4",
        f"{X} uint8[64] {VECTOR}",
        {"K": 16, "N": 8, "quant_type": 0, "block_size": 16, "transB": 0},
        "float16[b,s,16]",
    ),
    (
        "MatMulNBitsMlp",
        f"{X} {X} {VECTOR} {PACKED} {PACKED}",
        BLOCKS | {"N": 4, "activation": "silu"},
        f"float16[b,s,4] {X}",
    ),
    (
        "MatMulNBitsQkv",
        f"{X} {X} {VECTOR} {PACKED}" + " uint8[2,1,8] float16[2,1] -" * 2,
        BLOCKS | {"Nq": 4, "Nkv": 2},
        f"float16[b,s,4] float16[b,s,2] float16[b,s,2] {X}",
    ),
    ("MultiHeadAttention", "float16[b,s,2,3,4]", HEADS, X),
    ("MultiHeadAttention", f"{X} float16[b,keys,2,2,4]", HEADS, X),
    (
        "NhwcConv",
        "float16[b,9,7,8] float16[5,3,3,8]",
        {"kernel_shape": [3, 3], "strides": [2, 1]},
        "float16[b,4,5,5]",
    ),
    ("NhwcConv", "float16[b,9,7,8] float16[5,3,3,8]", {}, "float16[b,?,?,5]"),
    ("NhwcFusedConv", "float16[b,9,7,8] float16[5,8,3,1]", {}, "float16[b,7,7,5]"),
    ("PackedAttention", f"float16[t,8] float16[8,12] float16[12] {OFFSETS}", HEADS, "float16[t,4]"),
    ("PackedMultiHeadAttention", f"float16[t,2,3,4] - - - {OFFSETS}", HEADS, "float16[t,8]"),
    (
        "PackedMultiHeadAttention",
        f"float16[t,8] float16[t,8] float16[t,6] - {OFFSETS}",
        HEADS,
        "float16[t,6]",
    ),
    (
        "QLinearReduceMean",
        f"{BYTES} {ONE} - {ONE}",
        {"axes": [1], "keepdims": 0},
        "int8[b,8]",
    ),
    (
        "QOrderedAttention",
        BYTES
        + f" {ONE}" * 4
        + " int8[8,8]" * 3
        + f" {ONE}" * 3
        + " float32[8]" * 3
        + f" {ONE}" * 3,
        HEADS | {"order_input": 1, "order_weight": 0, "order_output": 1},
        BYTES,
    ),
    ("QOrderedGelu", f"{BYTES} {ONE} {ONE}", {}, BYTES),
    ("QOrderedLayerNormalization", f"{BYTES} {ONE} {VECTOR} {VECTOR} {ONE}", {}, BYTES),
    (
        "QOrderedMatMul",
        f"{BYTES} {ONE} int8[8,3] {ONE} {ONE}",
        {"order_A": 1, "order_B": 0, "order_Y": 1},
        "int8[b,s,3]",
    ),
    (
        "RelativePositionBias",
        "float16[32,2] int64[] int64[]",
        {"max_distance": 8},
        "float16[1,2,?,?]",
    ),
    ("RemovePadding", f"{X} int32[b]", {}, "float16[?,8] int32[b,s] int32[b+1] int32[1]"),
    ("RestorePadding", "float16[t,8] int32[b,s]", {}, X),
    ("SkipGroupNorm", f"{IMAGE} {VECTOR} {VECTOR} float16[b,8]", GROUPS, f"{IMAGE} {IMAGE}"),
]


def build(op_type, case, *, is_symbolic=False):
    """A model of the one node, which declares nothing of its outputs, and its feeds."""
    names = ["" if given is None else f"x{index}" for index, given in enumerate(case.inputs)]
    while not names[-1]:
        names.pop()
    inputs, weights, feeds = [], [], {}
    for name, given in zip(names, case.inputs, strict=False):
        if isinstance(given, Fed):
            dims = [getattr(size, "name", size) if is_symbolic else size for size in given.dims]
            elem = helper.np_dtype_to_tensor_dtype(given.value.dtype)
            inputs.append(helper.make_tensor_value_info(name, elem, dims))
            feeds[name] = given.value
        elif name:
            weights.append(onnx.numpy_helper.from_array(given, name))
    made = case.outputs
    made = made if isinstance(made, list) else [f"y{index}" for index in range(made)]
    node = helper.make_node(op_type, names, made, "node", domain=DOMAIN, **case.attrs)
    outputs = [onnx.ValueInfoProto(name=name) for name in made if name]
    imports = [helper.make_opsetid("", 21), helper.make_opsetid(DOMAIN, 1)]
    main = helper.make_graph([node], "main", inputs, outputs, weights)
    return ge.load(helper.make_model(main, opset_imports=imports, ir_version=10)), feeds


def drawn(op_type):
    return [RUN[op_type](Draw(f"{op_type} {seed}")) for seed in range(DRAWS)]


def read_type(text):
    dtype, sizes = re.fullmatch(r"(\w+)\[(.*)\]", text).groups()
    dims = [None if s == "?" else int(s) if s.isdigit() else s for s in sizes.split(",") if s]
    return np.dtype(dtype), tuple(dims)


def typed(op_type, inputs, attrs, outputs=1):
    """A model of one node, whose inputs are given as types alone."""
    types = [None if text == "-" else read_type(text) for text in inputs.split()]
    fed = [each and Fed(np.zeros((), each[0]), each[1]) for each in types]
    return build(op_type, Case(fed, attrs, outputs))[0]


def test_each_entry_has_a_schema_and_a_case_and_is_run_if_it_can_be():
    entries = {
        op_type
        for domain, op_type, _, entry in registry.entries()
        if domain == DOMAIN and entry.is_built_in
    }
    assert entries <= set(runtime_schemas.schemas())
    assert entries == set(RUN) | {row[0] for row in DOCUMENTED}
    kernels = runtime_schemas.import_onnxruntime().capi._pybind_state.get_all_opkernel_def()
    on_cpu = {k.op_name for k in kernels if k.domain == DOMAIN and k.provider.startswith("CPU")}
    # Only some processors have a kernel for this one.
    assert entries & on_cpu <= {*RUN, "NhwcFusedConv"}


@pytest.mark.parametrize("op_type", RUN)
@pytest.mark.parametrize("is_symbolic", [False, True], ids=["fixed", "symbolic"])
def test_types_and_sizes_agree_with_a_run(op_type, is_symbolic):
    for case in drawn(op_type):
        g, feeds = build(op_type, case, is_symbolic=is_symbolic)
        assert wrong_sizes(g, feeds) == [], case.attrs
        assert set(unresolved(g)) <= {f"y{index}" for index in case.open_ended}, case.attrs
        assert all(t.dtype is not None and t.shape is not None for t in g.outputs)
        g.check()


@pytest.mark.parametrize(
    "op_type", [name for name in RUN if registry.lookup(name, 1, DOMAIN).axes is not None]
)
def test_an_axis_that_is_not_worked_on_is_computed_position_by_position(op_type):
    def last(array, labels, label):
        return array[(slice(None),) * labels.index(label) + (slice(-1, None),)]

    tried = 0
    for case in drawn(op_type):
        g, feeds = build(op_type, case)
        if (found := inference.axes(g.node("node"))) is None:
            continue
        whole = run(g, feeds)[0]
        assert len(found.outputs[0]) == whole.ndim
        for label in set(found.outputs[0]) - found.worked_on:
            inputs = list(case.inputs)
            for index, labels in enumerate(found.inputs):
                if label in (labels or ()):
                    part = last(inputs[index].value, labels, label)
                    inputs[index] = Fed(part, part.shape)
            actual = run(*build(op_type, case._replace(inputs=inputs)))[0]
            expected = last(whole, found.outputs[0], label)
            np.testing.assert_allclose(actual, expected, 1e-2, 1e-3, strict=True)
            tried += 1
    assert tried


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "outputs"), DOCUMENTED, ids=[row[0] for row in DOCUMENTED]
)
def test_types_and_sizes_agree_with_the_documentation(op_type, inputs, attrs, outputs):
    expected = list(map(read_type, outputs.split()))
    g = typed(op_type, inputs, attrs, len(expected)).check()
    symbols = {"b": 101, "s": 103, "t": 107, "h": 109, "w": 113}

    def numbers(dtype, shape):
        return dtype, [evaluate(size, symbols) for size in shape]

    assert [numbers(t.dtype, t.shape) for t in g.outputs] == [numbers(*each) for each in expected]


def test_the_scores_of_an_attention_have_a_shape_and_leave_their_type_to_the_model():
    x, past = "float32[b,s,8]", "float32[b,2,past,4]"
    g = typed("MultiHeadAttention", f"{x} {x} {x} - - - {past} {past}", HEADS, 4)
    scores = g.outputs[3]
    assert (scores.dtype, scores.shape) == (None, ("b", 2, "s", "past + s"))
    scores.set_type(dtype=F32)
    assert run(g.check(), g.sample_inputs(dims={"b": 1, "s": 3, "past": 4}))[3].shape == (
        1,
        2,
        3,
        7,
    )


def test_a_position_bias_takes_its_sizes_from_the_values_of_its_inputs():
    g = typed("Gelu", X, {})
    length = g.op.Gather(g.op.Shape("x0"), 1)
    table = np.zeros((32, 2), F16)
    bias = g.op("RelativePositionBias", table, length, length, max_distance=8, domain=DOMAIN)
    assert bias.shape == (1, 2, "s", "s")


@pytest.mark.parametrize("is_training", [False, True])
def test_dropout_is_random_only_in_training(is_training):
    node = typed("BiasDropout", f"{X} {VECTOR}", {}).node("node").set_input(4, is_training)
    assert constants.is_random(node) == is_training


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("BiasGelu", "float32[b,width] float32[6]", {}),
        ("FusedMatMul", "float32[k,m] float32[6,n]", {"transA": 1}),
        ("SkipLayerNormalization", "float32[b,s,w] float32[c,t,v] float32[6]", {}),
        ("Attention", "float32[b,s,w] float32[4,12] float32[12] int32[c,t]", HEADS),
        (
            "Attention",
            "float32[b,s,4] float32[4,12] float32[12] int32[b,total] float32[2,b,2,past,2]",
            HEADS,
        ),
    ],
)
def test_sampled_inputs_fit_what_the_operator_needs(op_type, inputs, attrs):
    g = typed(op_type, inputs, attrs, 2 if "past" in inputs else 1)
    assert wrong_sizes(g, g.sample_inputs()) == []


@pytest.mark.parametrize("op_type", RUN)
def test_a_rule_copes_with_inputs_of_unknown_rank(op_type):
    case = drawn(op_type)[0]
    g, feeds = build(op_type, case)
    for name in feeds:
        model = g.to_model()
        next(i for i in model.graph.input if i.name == name).type.tensor_type.ClearField("shape")
        assert wrong_sizes(ge.load(model), feeds) == []
