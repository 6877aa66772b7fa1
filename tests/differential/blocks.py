"""Random attentions, RMS norms and rotary embeddings at opset 23, and what nearly is one."""

import random

import numpy as np
from onnx import helper, numpy_helper

from tests.differential.models import Subject

# The batch, the queries, other keys and the cache, in each run.
SIZES = {"B": (1, 3, 2, 2), "L": (1, 4, 1, 3), "S": (1, 2, 5, 3), "P": (0, 2, 3, 1)}
SIZES["T"] = tuple(map(sum, zip(SIZES["L"], SIZES["P"], strict=True)))
END = 2**63 - 1


class Writer:
    """`w.Add(a, 1.0)` adds a node and gives its output's name. Numbers have the model's float type."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = np.float16 if self.chance(0.15) else np.float32
        self.nodes, self.weights, self.inputs, self.outputs = [], [], [], []
        self.feeds = [{} for _ in range(4)]
        self.fixed = {}
        if self.chance(0.25):
            run = self.rng.choice([0, 1, 2, 3])
            self.fixed = {name: sizes[run] for name, sizes in SIZES.items()}
        self.opset = self.one_of(23, 23, 24)

    def chance(self, odds):
        return self.rng.random() < odds

    def one_of(self, *options):
        return self.rng.choice(options)

    def floats(self, *shape):
        return self.numbers.standard_normal(shape).astype(self.dtype)

    def input(self, *dims, draw=None):
        name, dims = f"in{len(self.inputs)}", [self.fixed.get(dim, dim) for dim in dims]
        for run, feeds in enumerate(self.feeds):
            shape = [SIZES[dim][run] if dim in SIZES else dim for dim in dims]
            feeds[name] = np.asarray((draw or self.floats)(*shape))
        elem = helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
        self.inputs.append(helper.make_tensor_value_info(name, elem, dims))
        return name

    def flags(self, *dims):
        return self.input(*dims, draw=lambda *shape: self.numbers.random(shape) < 0.6)

    def output(self, name, rank, dtype=None):
        elem = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.outputs.append(helper.make_tensor_value_info(name, elem, [None] * rank))

    def _operand(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        array = np.asarray(given, self.dtype if type(given) is float else None)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op_type, *inputs, outputs=1, **attrs):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        inputs = [self._operand(given) for given in inputs]
        attrs = {name: value for name, value in attrs.items() if value is not None}
        self.nodes.append(helper.make_node(op_type, inputs, names, f"n{len(self.nodes)}", **attrs))
        return names[0] if outputs == 1 else names

    def __getattr__(self, op_type):
        return lambda *inputs, **attrs: self.op(op_type, *inputs, **attrs)

    def commuted(self, op_type, *inputs):
        return self.op(op_type, *self.rng.sample(inputs, len(inputs)))

    def cast(self, x, dtype=None):
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype)))

    def idle(self, x):
        kind = self.one_of(*[None] * 9, "Identity", "Dropout", "Reshape")
        return (
            self.Reshape(x, self.Shape(x)) if kind == "Reshape" else self.op(kind, x) if kind else x
        )

    def size(self, x, axis):
        return self.Shape(x, start=axis, end=axis + 1 or None)

    def reshape(self, x, *sizes):
        parts = [[size] if isinstance(size, int) else size for size in sizes]
        return self.Reshape(x, self.Concat(*parts, axis=0))

    def scaled(self, x, factor):
        return self.Div(x, 1 / factor) if self.chance(0.4) else self.commuted("Mul", x, factor)

    def subject(self):
        graph = helper.make_graph(self.nodes, "block", self.inputs, self.outputs, self.weights)
        imports = [helper.make_opsetid("", self.opset)]
        return Subject(
            helper.make_model(graph, opset_imports=imports, ir_version=10 + (self.opset > 22)),
            self.feeds,
        )


def _heads(w, length, heads, size, batch="B"):
    if w.chance(0.3):
        return w.input(batch, heads, length, size)
    split = w.Reshape(w.input(batch, length, heads * size), [0, 0, heads, size])
    return w.Transpose(split, perm=[0, 2, 1, 3])


def _repeated(w, x, heads, group, size):
    """Now and then in the wrong order, which is an attention with as many heads as the query."""
    if group == 1 or (heads == 1 and w.chance(0.5)):
        return x
    axis = 2 if w.chance(0.8) else 1
    counts = [group if i == axis else 1 for i in range(5)]
    copies = w.op(w.one_of("Expand", "Tile"), w.Unsqueeze(x, [axis]), counts)
    return w.reshape(copies, w.size(x, 0), heads * group, w.size(x, 2), size)


def _masked(w, scores, heads, keys):
    dims = [w.one_of("B", 1), w.one_of(1, 1, heads), w.one_of("L", 1), w.one_of(*[keys] * 7, 1)]
    dims = dims[w.one_of(0, 0, 0, 1, 2, 3) :]
    lowest = float(np.finfo(w.dtype).min)
    low = w.one_of(-np.inf, -np.inf, lowest, max(lowest, -1e9), -1e4, -2.0)
    kind = w.one_of("bias", "bias", "added", "added", "shows", "hides", "cut")
    if kind in ("added", "cut") and low > -np.inf and (w.dtype == np.float16 or low == -1e4):
        low = -2.0  # What rounding leaves of a row that is masked throughout is noise.
    if kind == "bias":
        return w.op(w.one_of("Add", "Add", "Sub"), scores, w.input(*dims))
    if kind == "cut":
        table = np.triu(np.full((9, 9), low, w.dtype), 1)
        ends = w.Concat(w.size(scores, -2), w.size(scores, -1), axis=0)
        return w.Add(scores, w.Slice(table, [0, 0], ends))
    flags = w.flags(*dims)
    if kind == "added":
        return w.commuted("Add", scores, w.Where(flags, 0.0, low))
    return w.Where(flags, scores, low) if kind == "shows" else w.Where(w.Not(flags), low, scores)


def attention(w):
    heads, group, size = w.one_of(1, 2, 3), w.one_of(1, 1, 2, 3), w.one_of(2, 4)
    total, keys, width = heads * group, w.one_of("L", "L", "S", "T"), w.one_of(size, 3)
    query = _heads(w, "L", total, size, w.one_of(*"BBBBB", 1))
    pair = []
    for channels in (size, width):
        own = _heads(w, "L" if keys == "T" else keys, heads, channels)
        if keys == "T":
            own = w.Concat(w.input("B", heads, "P", channels), own, axis=w.one_of(2, -2))
            if w.chance(0.8):
                w.output(own, 4)
        pair.append(_repeated(w, own, heads, group, channels))
    key, value = pair
    is_folded, is_einsum = w.chance(0.25), w.chance(0.15)
    query, key = (w.scaled(x, 0.6) if w.chance(0.4) else x for x in (query, key))
    batch = w.size(key, 0)

    def folded(x):
        full = w.Expand(x, w.Concat(batch, [total, 1, 1], axis=0))
        return w.reshape(full, w.Mul(batch, [total]), w.Shape(x, start=2))

    def unfolded(x):
        return w.reshape(x, batch, total, w.Shape(x, start=1))

    if is_folded:
        query, key, value = map(folded, (query, key, value))
    if is_einsum:
        scores = w.Einsum(query, key, equation="...qd,...kd->...qk")
    else:
        scores = w.MatMul(query, w.Transpose(key, perm=[0, 2, 1] if is_folded else [0, 1, 3, 2]))
    steps = w.rng.sample(["scale", "mask", "mask", "cap"], w.one_of(0, 1, 2, 2, 3))
    if w.dtype == np.float16:  # onnxruntime keeps a bias that real float16 loses in a large fill.
        steps = list(dict.fromkeys(steps))
    for step in sorted(steps, reverse=True, key="mask cap scale".index) if w.chance(0.8) else steps:
        if step == "scale":
            scores = w.scaled(scores, w.one_of(0.5, 0.5, 0.25, 2.0, -0.5))
        elif step == "cap":
            scores = w.scaled(w.Tanh(w.Div(scores, 2.0)), w.one_of(2.0, 3.0))
        elif is_folded:
            scores = folded(_masked(w, unfolded(scores), total, keys))
        else:
            scores = _masked(w, w.idle(scores), total, keys)
    rank, is_cast = 4 - is_folded, w.chance(0.3)
    if w.chance(0.05):
        w.output(scores, rank)
    weights = w.Softmax(
        w.cast(scores, np.float32) if is_cast else scores, axis=w.one_of(*[-1, rank - 1] * 8, -2)
    )
    weights = w.idle(w.cast(weights) if is_cast else weights)
    if w.chance(0.4):
        weights = w.Where(w.IsNaN(weights), w.one_of(*[0.0] * 9, 0.5), weights)
    if w.chance(0.1):
        w.output(weights, rank)
    if is_einsum and not is_folded:
        order = w.one_of("bhqd", "bqhd")
        return w.output(w.Einsum(weights, value, equation=f"bhqk,bhkd->{order}"), 4)
    result = w.MatMul(weights, value)
    return w.output(unfolded(result) if is_folded else result, 4)


def fused_attention(w):
    heads, group, is_packed = w.one_of(1, 2), w.one_of(1, 1, 3), w.chance(0.4)
    keys = w.one_of("L", "S", "T")
    new = "L" if keys == "T" else keys
    shapes = [("L", heads * group, 4), (new, heads, 4), (new, heads, 3)]
    inputs = [
        w.input("B", length, count * size) if is_packed else w.input("B", count, length, size)
        for length, count, size in shapes
    ]
    dims = [w.one_of("B", 1), w.one_of(1, heads * group), "L", keys][w.one_of(0, 0, 1, 2) :]
    inputs.append(w.one_of(lambda *_: None, w.input, w.flags)(*dims))
    if keys == "T":
        inputs += [w.input("B", heads, "P", size) for size in (4, 3)]
    mode = w.one_of(None, None, 3)
    results = w.Attention(
        *inputs,
        outputs=4 if mode else 3,
        q_num_heads=heads * group if is_packed else None,
        kv_num_heads=heads if is_packed else None,
        scale=w.one_of(None, 0.3, 1.0),
        is_causal=w.one_of(None, 1),
        softcap=w.one_of(None, None, 1.5),
        qk_matmul_output_mode=mode,
    )
    if keys != "T":
        w.nodes[-1].output[1:] = ["", "", results[3]] if mode else []
    for index, name in enumerate(w.nodes[-1].output):
        if name:
            w.output(name, 3 if is_packed and not index else 4)


def rms_norm(w):
    dims = ["B", w.one_of("L", 3), w.one_of(4, 4, 4, "S")][w.one_of(0, 0, 1, 2) :]
    x, is_cast = w.input(*dims), w.chance(0.5)
    wide = np.float32 if is_cast else w.dtype
    own = w.cast(x, wide) if is_cast else x
    other = own if w.chance(0.9) else w.Abs(own)
    square = w.Mul(own, own) if w.chance(0.5) else w.Pow(own, wide(w.one_of(*[2] * 9, 4)))
    axes = w.one_of([-1], [-1], [len(dims) - 1], [-2, -1][-len(dims) :], [0])
    if w.chance(0.2):
        mean = w.Div(w.ReduceSum(square, axes), wide(w.one_of(4, 4, 12)))
    else:
        mean = w.ReduceMean(square, axes)
    shifted = w.commuted("Add", mean, np.full(w.one_of((), (), (1,), (1, 1, 1)), 0.25, wide))
    rank = max(len(dims), len(w.weights[-1].dims))
    shape = w.one_of(dims[-1:], dims[-1:], dims[-2:], [1], dims[:1] + [1] * (len(dims) - 1))
    is_free = any(isinstance(dim, str) for dim in shape)
    scale = w.input(*shape) if is_free or w.chance(0.2) else w.floats(*shape)
    form = w.one_of("Div", "Div", "Reciprocal", "1/", "Pow")
    if form == "Div":
        result = w.Div(other, w.Sqrt(shifted))
    else:
        if form == "Pow":
            inverse = w.Pow(shifted, wide(-0.5))
        else:
            inverse = (
                w.Div(wide(1), w.Sqrt(shifted)) if "/" in form else w.op(form, w.Sqrt(shifted))
            )
        if w.chance(0.2):
            inverse, scale = w.commuted("Mul", inverse, w.cast(scale, wide)), None
        result = w.commuted("Mul", other, w.idle(inverse))
    if scale is not None and w.chance(0.25):
        result, scale = w.commuted("Mul", result, w.cast(scale, wide)), None
    result = w.cast(result) if is_cast else result
    w.output(result if scale is None or w.chance(0.2) else w.commuted("Mul", result, scale), rank)


def fused_rms_norm(w):
    axis = w.one_of(None, -1, -2, 1)
    scale = w.floats(*([4] if axis in (None, -1) or w.chance(0.3) else [3, 4]))
    w.output(
        w.RMSNormalization(w.input("B", 3, 4), scale, axis=axis, epsilon=w.one_of(None, 0.5)), 3
    )


def _interleaved(w, first, second, width):
    pairs = w.Concat(w.Unsqueeze(first, [-1]), w.Unsqueeze(second, [-1]), axis=-1)
    return w.reshape(pairs, w.Shape(first, end=-1), width)


def rotary_embedding(w):
    lead, table = w.one_of(
        (["B", 2, "L"], ["B", 1, "L"]),
        (["B", 2, "L"], ["L"]),
        (["B", "L", 2], [1, "L", 1]),
        (["B", 2, "L"], ["B", 2, "L"]),
        (["B", "L"], ["L"]),
        (["L", 2], ["L", 1]),
        (["L"], ["L"]),
        (["B", 2, 3, "L"], ["B", 1, 1, "L"]),
    )
    width, extra, is_interleaved = w.one_of(2, 4, 6), w.one_of(0, 0, 2), w.chance(0.4)
    whole, half = w.input(*lead, width + extra), width // 2
    x = w.Slice(whole, [0], [width], [-1]) if extra else whole

    def joined(first, second, kind=is_interleaved):
        return _interleaved(w, first, second, width) if kind else w.Concat(first, second, axis=-1)

    if is_interleaved:
        first, second = (w.Slice(x, [start], [END], [-1], [2]) for start in (0, 1))
    elif w.chance(0.5):
        first, second = w.Split(x, axis=-1, num_outputs=2, outputs=2)
    else:
        first, second = w.Slice(x, [0], [half], [-1]), w.Slice(x, [half], [END], [len(lead)])
    angles = w.input(*table, half)
    if w.chance(0.35):
        cos, sin = w.Cos(angles), w.Sin(angles)
        signs = w.one_of(*[("Sub", "Add")] * 5, ("Add", "Sub"), ("Add", "Add"))
        result = joined(
            w.op(signs[0], w.commuted("Mul", first, cos), w.commuted("Mul", second, sin)),
            w.op(signs[1], w.commuted("Mul", second, cos), w.commuted("Mul", first, sin)),
            is_interleaved != w.chance(0.1),
        )
    else:
        twin = angles if w.chance(0.85) else w.input(*table, half)
        both = joined(angles, twin, is_interleaved != w.chance(0.1))
        cos, sin = (w.idle(w.Mul(w.op(name, both), 1.5)) for name in ("Cos", "Sin"))
        negated = w.one_of(w.Neg, w.Neg, w.Neg, lambda t: w.Mul(t, -1.0), w.Identity)
        turned = joined(negated(second), first) if w.chance(0.8) else joined(second, negated(first))
        result = w.commuted("Add", w.commuted("Mul", x, cos), w.commuted("Mul", turned, sin))
    if extra:
        parts = [result, w.Slice(whole, [width], [END], [-1])]
        result = w.Concat(*parts[:: w.one_of(1, 1, 1, -1)], axis=-1)
    w.output(result, len(lead) + 1)


def fused_rotary_embedding(w):
    is_packed, width = w.chance(0.5), w.one_of(None, 2, 4, 6)
    x, half = w.input("B", "L", 12) if is_packed else w.input("B", 2, "L", 6), (width or 6) // 2
    if w.chance(0.5):
        places = w.input("B", "L", draw=lambda *shape: w.numbers.integers(0, 7, shape))
        tables = [w.floats(7, half), w.floats(7, half), places]
    else:
        tables = [w.input("B", "L", half) for _ in range(2)]
    settings = {"num_heads": 2 if is_packed else None, "interleaved": w.one_of(None, 1)}
    w.output(w.RotaryEmbedding(x, *tables, rotary_embedding_dim=width, **settings), 4 - is_packed)


KINDS = [attention, attention, attention, rms_norm, rms_norm, rotary_embedding, rotary_embedding]
KINDS += [fused_attention, fused_rms_norm, fused_rotary_embedding]


def block_subject(seed):
    w = Writer(seed)
    KINDS[seed % len(KINDS)](w)
    return w.subject()
