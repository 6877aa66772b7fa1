"""Random models of the other families, with Q/DQ nodes put in as a quantizer would.

The grids are coarse and unrelated to each other, so that hardly any value lies at a tie.
"""

import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.differential.blocks import block_subject
from tests.differential.chains import chain_subject
from tests.differential.layers import layer_subject
from tests.differential.layouts import layout_subject
from tests.differential.ranks import rank_subject
from tests.support import session_of

SOURCES = block_subject, chain_subject, layer_subject, layout_subject, layout_subject, rank_subject
MOVING = "Transpose Reshape Squeeze Unsqueeze Flatten Identity Slice Split Gather".split()
PRODUCTS = "Conv", "Gemm", "MatMul"


def _values(model, feeds):
    """Of each tensor in the main graph that a node makes, and of the inputs."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return feeds | dict(zip(names, session_of(probe).run(None, feeds), strict=True))


class _Quantizer:
    def __init__(self, model, rng):
        self.graph, self.rng = model.graph, rng
        self.has_axes = model.opset_import[0].version >= 13
        self.dtype = rng.choice([np.int8, np.uint8])
        self.nodes, self.grids, self.renamed = [], {}, {}

    def constant(self, name, value):
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def grid(self, name, value):
        peak = float(np.abs(value[np.isfinite(value)]).max(initial=0)) or 1
        middle = self.rng.randint(-9, 9) + 128 * (self.dtype == np.uint8)
        scale = np.float32(peak / self.rng.uniform(6, 14))
        return self.constant(f"{name}_s", scale), self.constant(f"{name}_z", self.dtype(middle))

    def add_pair(self, name, grid):
        self.renamed[name], self.grids[f"{name}_dq"] = f"{name}_dq", grid
        self.nodes += [
            helper.make_node("QuantizeLinear", [name, *grid], [f"{name}_q"]),
            helper.make_node("DequantizeLinear", [f"{name}_q", *grid], [f"{name}_dq"]),
        ]

    def add_weights(self, name, value):
        scale, attrs = np.float32(np.abs(value).max() / self.rng.uniform(50, 99) or 1), {}
        integers = self.constant(f"{name}_q", np.round(value / scale).astype(np.int8))
        if self.has_axes and self.rng.random() < 0.6:
            axis = attrs["axis"] = self.rng.choice([0, -1])
            scale = scale * np.linspace(0.71, 1.3, value.shape[axis], dtype=np.float32)
        inputs = [integers, self.constant(f"{name}_s", scale)]
        self.nodes.append(helper.make_node("DequantizeLinear", inputs, [f"{name}_dq"], **attrs))
        self.renamed[name] = f"{name}_dq"


def quantized_subject(seed):
    rng = random.Random(f"quantized {seed}")
    subject = rng.choice(SOURCES)(seed)
    graph, quantizer = subject.model.graph, _Quantizer(subject.model, rng)
    if subject.model.opset_import[0].version < 10:
        return subject
    try:
        values = _values(subject.model, subject.many_feeds[0])
    except Exception:  # The judge leaves such a model out.
        return subject
    fed = {port.name for port in graph.input}
    weights = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name not in fed}
    products = [node for node in graph.node if node.op_type in PRODUCTS]
    wanted = {name for node in products for name in (*node.input[:2], *node.output)}
    share = rng.choice([0.1, 0.4, 1])

    def quantize(name, inherited=None):
        value = values.get(name)
        is_float = getattr(value, "dtype", None) == np.float32 and np.isfinite(value).all()
        if is_float and (name in wanted or rng.random() < share):
            quantizer.add_pair(name, inherited or quantizer.grid(name, value))

    for name, value in weights.items():
        if name in wanted and value.dtype == np.float32 and value.size and value.ndim:
            quantizer.add_weights(name, value)
    for port in graph.input:
        quantize(port.name)
    for node in graph.node:
        node.input[:] = [quantizer.renamed.get(name, name) for name in node.input]
        quantizer.nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        inherits = node.op_type in MOVING and rng.random() < 0.7
        for name in node.output if node.op_type != "Constant" else ():
            quantize(name, quantizer.grids.get(node.input[0]) if inherits else None)
    del graph.node[:]
    graph.node.extend(quantizer.nodes)
    return subject._replace(is_rounded=True)
