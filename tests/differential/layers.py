"""Random layers with scales, shifts and Pads around them, of which many cannot be folded."""

import numpy as np

from tests.differential.blocks import Writer


def _constant(w, dims, axis):
    """One number, or values along the channels or another axis, which they may stretch."""
    axis = w.one_of(None, None, axis, axis, axis, axis, w.rng.randrange(len(dims)))
    shape = [1] * w.rng.randint(0, len(dims))
    if axis is not None and isinstance(dims[axis], int):
        size = 3 if dims[axis] == 1 and w.chance(0.3) else dims[axis]
        shape = [size if i == axis % len(dims) else 1 for i in range(len(dims))]
        shape = shape[w.one_of(0, axis % len(dims)) :]
    values = w.numbers.uniform(0.5, 2, shape) * w.numbers.choice([1, 1, -1], shape)
    return np.asarray(values, w.dtype)


def _batch_norm(w, x, channels):
    parameters = [w.floats(channels) for _ in range(3)]
    variance = w.floats(channels) ** 2 + w.dtype(0.5)
    return w.BatchNormalization(x, *parameters, variance, epsilon=w.one_of(None, 0.25))


def _steps(w, x, dims, axis):
    for _ in range(w.one_of(0, 1, 1, 2, 3)):
        kind = w.one_of(*"Mul Mul Mul Div Add Add Sub Neg Norm Relu Turn Read Mix".split())
        if kind == "Norm" and len(dims) > 1 and isinstance(dims[1], int):
            x = _batch_norm(w, x, dims[1])
        elif kind in ("Mul", "Add", "Sub"):
            x = w.commuted(kind, x, _constant(w, dims, axis))
        elif kind == "Div":
            x = w.Div(x, _constant(w, dims, axis))
        elif kind == "Relu":
            x = w.op(w.one_of("Relu", "LeakyRelu"), x)
        elif kind == "Turn":
            x = w.Reshape(w.Transpose(x), w.Shape(x))
        elif kind == "Mix" and isinstance(dims[-1], int):
            x = w.MatMul(x, w.input(dims[-1], dims[-1]))
        elif kind == "Read":
            w.output(w.one_of(x, w.Tanh(x)), len(dims))
        else:
            x = w.Neg(x)
    return x


def _padded(w, x, rank):
    pads = [0 if i % rank < 2 else w.one_of(0, 1, 1, 1, 2) for i in range(2 * rank)]
    if w.chance(0.15):
        pads[w.one_of(0, 2, -1)] = w.one_of(-1, 1)
    value, mode = w.one_of(None, None, 0.0, 0.0, 1.0), w.one_of(*[None] * 8, "edge")
    if w.opset < 11:
        return w.Pad(x, pads=pads, value=value, mode=mode)
    if w.opset >= 18 and w.chance(0.5):
        return w.Pad(x, [pads[rank - 1], pads[-1]], value, [-1], mode=mode)
    return w.Pad(x, pads, value, mode=mode)


def _window(w, spatial):
    padding = w.one_of(None, None, None, "pads", "pads", "VALID", "SAME_UPPER")
    pads = [w.one_of(0, 1) for _ in range(2 * spatial)] if padding == "pads" else None
    strides = w.one_of(None, [2] * spatial)
    return {"pads": pads, "auto_pad": None if pads else padding, "strides": strides}


def _bias(w, *shape):
    return w.one_of(None, *[w.floats(*shape)] * 4, *[w.input(*shape)] * w.chance(0.3))


def convolution(w):
    groups, reads, makes = w.one_of(1, 1, 2, 3), w.one_of(1, 2, 3), w.one_of(1, 2, 3)
    kernel = [w.one_of(1, 2, 3) for _ in range(w.one_of(1, 2))]
    op_type = w.one_of("Conv", "Conv", "ConvTranspose")
    if op_type == "ConvTranspose" and groups > 1:
        w.dtype = np.float32  # `onnx.reference`, which judges float16, misplaces its bias.
    dims = ["B", groups * reads, *[6] * len(kernel)]
    x = _steps(w, w.input(*dims), dims, 1)
    x = _padded(w, x, len(dims)) if w.chance(0.3) else x
    sides = (groups * makes, reads) if op_type == "Conv" else (groups * reads, makes)
    operands = w.floats(*sides, *kernel), _bias(w, groups * makes)
    y = w.op(op_type, x, *operands, group=groups, **_window(w, len(kernel)))
    return y, ["B", groups * makes, *[None] * len(kernel)], 1


def gemm(w):
    reads, makes, rows = (w.one_of(1, 3, 3, 4) for _ in range(3))
    turns_a, turns_b = int(w.chance(0.3)), int(w.chance(0.5))
    dims = [reads, rows] if turns_a else [rows, reads]
    x = _steps(w, w.input(*dims), dims, 1 - turns_a)
    bias = _bias(w, *w.one_of([makes], [makes], [], [1, makes], [rows, 1], [rows, makes]))
    bias = 0.0 if bias is None and w.opset < 11 else bias
    factors = {name: w.one_of(None, None, 0.5, -2.0) for name in ("alpha", "beta")}
    weights = w.floats(makes, reads) if turns_b else w.floats(reads, makes)
    return w.Gemm(x, weights, bias, transA=turns_a, transB=turns_b, **factors), [rows, makes], 1


def matmul(w):
    reads, makes = w.one_of(1, 3, 3, 20), w.one_of(1, 3, 3, 20)
    lead, batch = w.one_of([], ["B"], ["B"], [3], ["B", 3], [3, "L"]), [1] * w.chance(0.1)
    if lead and w.chance(0.2):
        dims = [*lead[:-1], reads, lead[-1]]
        y = w.MatMul(w.floats(makes, reads), _steps(w, w.input(*dims), dims, -2))
        made, axis = [*lead[:-1], makes, lead[-1]], -2
    else:
        batch = [3] if lead == [3, "L"] and w.chance(0.5) else batch * (len(lead) > 1)
        dims, made, axis = [*lead, reads], [*lead, makes], -1
        y = w.MatMul(_steps(w, w.input(*dims), dims, -1), w.floats(*batch, reads, makes))
    return w.commuted("Add", y, _constant(w, made, axis)) if w.chance(0.6) else y, made, axis


def norm(w):
    dims = w.one_of(["B", 3, 3], ["B", 3, 4], ["B", 4, 3, 3])
    x, kind = _steps(w, w.input(*dims), dims, 1), w.one_of("Batch", "Instance", "Layer", "RMS")
    if kind == "Instance":
        return w.InstanceNormalization(x, w.floats(dims[1]), w.floats(dims[1])), dims, 1
    if kind == "Batch" or w.opset < (17 if kind == "Layer" else 23):
        return _batch_norm(w, x, dims[1]), dims, 1
    axis = w.one_of(-1, -1, -2)
    parameters = [w.floats(*dims[axis:]), *[_bias(w, *dims[axis:])] * (kind == "Layer")]
    return w.op(f"{kind}Normalization", x, *parameters, axis=axis), dims, -1


def pool(w):
    w.dtype = np.float32  # `onnx.reference` gets a MaxPool with uneven pads wrong.
    spatial, op_type = w.one_of(1, 2), w.one_of("AveragePool", "MaxPool", "LpPool")
    dims = ["B", 2, *[6] * spatial]
    x = w.op(w.one_of("Relu", "Relu", "Tanh"), w.input(*dims))
    settings = _window(w, spatial) | {"kernel_shape": [w.one_of(2, 3, 4)] * spatial}
    if op_type == "AveragePool":
        settings["count_include_pad"] = w.one_of(None, 1)
    if w.opset >= 18 and not settings["auto_pad"]:
        settings["ceil_mode"] = w.one_of(None, None, 1)
    return w.op(op_type, _padded(w, x, len(dims)), **settings), ["B", 2, *[None] * spatial], 1


KINDS = [convolution, matmul, convolution, gemm, matmul, norm, pool]


def layer_subject(seed):
    w = Writer(seed)
    w.opset = w.one_of(7, 9, 11, 13, 15, 17, 18, 21, 21, 23)
    y, dims, axis = KINDS[seed % len(KINDS)](w)
    if len(dims) > 1 and isinstance(dims[1], int) and w.chance(0.15):
        y = _batch_norm(w, y, dims[1])
    w.output(w.Identity(y) if w.chance(0.1) else _steps(w, y, dims, axis), len(dims))
    return w.subject()
