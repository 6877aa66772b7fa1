"""Small quantized models, and judges of their units that share no code with graphedit."""

import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tests.support import all_nodes, model, run, sampled

MOVING = {"Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"}


def integers(*shape, dtype=np.int8, seed=0):
    limits = np.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return random.integers(max(limits.min, -127), min(limits.max, 255), shape).astype(dtype)


def scales(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(0.002, 0.005, shape), "f")


def grids(dtype=np.int8):
    """`s, z` suit standard normal data, and `t, u` a product of that with weights."""
    middle = (int(np.iinfo(dtype).min) + int(np.iinfo(dtype).max)) // 2
    given = {
        "s": np.float32(0.03),
        "z": dtype(middle + 3),
        "t": np.float32(0.04),
        "u": dtype(middle - 5),
    }
    return {name: np.asarray(value) for name, value in given.items()}


def unit(body, x, y, opset=17, dtype=np.int8, **weights):
    """`body` makes `r` of `d`, which lie just inside the quantization of `x` and `y`."""
    text = f"""(float[{x}] x) => (float[{y}] y) {{
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        {body}
        p = QuantizeLinear(r, t, u) y = DequantizeLinear(p, t, u) }}"""
    return model(text, opset, 8 if opset < 21 else 10, **(grids(dtype) | weights))


def notes(g):
    return " ".join(g.history[-1].notes)


def units(g):
    """By operator, the nodes that read only dequantized floats and feed only QuantizeLinear."""
    nodes = list(all_nodes(g.to_model().graph))
    makers = {name: node.op_type for node in nodes for name in node.output}
    readers = defaultdict(set)
    for node in nodes:
        for name in node.input:
            readers[name].add(node.op_type)

    for node in nodes:
        if node.op_type in ("Relu", "Clip") and makers.get(node.input[0]) != "DequantizeLinear":
            readers[node.input[0]].discard(node.op_type)
            readers[node.input[0]] |= readers[node.output[0]]

    def is_unit(node):
        data = filter(None, node.input[: 1 if node.op_type in MOVING else 2])
        sources = {makers.get(name) for name in data}
        if node.op_type not in ("Conv", "Gemm", "MatMul"):
            sources -= {None, "Constant"}
        return sources == {"DequantizeLinear"} and readers[node.output[0]] == {"QuantizeLinear"}

    found = Counter(node.op_type for node in nodes if is_unit(node))
    del found["QuantizeLinear"]
    return found


def fused(g):
    """The operators that are left after onnxruntime's optimizer."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder, "fused.onnx"))
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        onnxruntime.InferenceSession(g.to_model().SerializeToString(), options)
        model = onnx.load(options.optimized_model_filepath)
    return Counter(node.op_type for node in all_nodes(model.graph))


def assert_same_steps(g, reference, *many_feeds):
    """A sum in another order may round to the next integer, but that is rare."""
    g.check()
    onnx.checker.check_model(g.to_model(), full_check=True)
    for feeds in many_feeds or [sampled(reference, size) for size in (1, 3)]:
        for actual, expected in zip(run(g, feeds), run(reference, feeds), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert len(np.unique(expected)) > 1
            gaps = np.abs(actual.astype(np.float64) - expected)
            assert (gaps > 1e-4).mean() <= 0.02
            assert gaps.max() <= 0.02 * np.abs(expected.astype(np.float64)).max()
