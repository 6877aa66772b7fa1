"""Generated models."""

from itertools import cycle

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, LAYERS = 4096, 45


def _model(nodes, first, last, shape, weights=(), opset=17):
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, shape)] for n in (first, last)]
    graph = helper.make_graph(nodes, "generated", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def chain(count, op_types=("Relu", "Neg", "Identity", "Tanh")):
    nodes = [
        onnx.NodeProto(op_type=op_type, input=[f"t{i}"], output=[f"t{i + 1}"], name=f"n{i}")
        for i, op_type in zip(range(count), cycle(op_types))
    ]
    return _model(nodes, "t0", f"t{count}", ["N", 4])


def blocks(count):
    """Blocks that each have work for every built-in pass."""
    import graphedit as ge

    g, random = ge.new(23), np.random.default_rng(0)
    op, x = g.op, g.add_input("x", np.float32, ["N", 4, 4])
    angles = g.add_input("angles", np.float32, ["N", 4, 1])

    def weight(*shape):
        return random.standard_normal(shape, np.float32)

    def swapped(t):
        return op.Transpose(t, perm=[0, 2, 1, 3])

    with g.transaction():
        for index in range(count):
            x = (
                op.LayerNormalization(op.Identity(x), weight(4))
                @ op.Neg(weight(4, 4))
                @ weight(4, 4)
            )
            x = op.HardSwish(op.Gelu(op.Transpose(op.Relu(op.Transpose(x)))))
            x = op.BatchNormalization(op.Conv(x, weight(4, 4, 1)), *[weight(4) ** 2] * 4)
            branches = {side: g.body().add_output(x) for side in ("then_branch", "else_branch")}
            x = op.If(True, **branches) + op.Tanh(x) * op.Tanh(x)
            x = op.RMSNormalization(x @ weight(4, 4) + x @ weight(4, 4), weight(4))
            turned = op.RotaryEmbedding(x, angles, angles, num_heads=2)
            target = op.Concat(op.Shape(x, end=2), [2, 2], axis=0)
            heads = [swapped(op.Reshape(t, target)) for t in (turned, x, op.Relu(op.Relu(x)))]
            x = op.Reshape(swapped(op.Attention(*heads)), [0, 4, 4])
            x = op("Twice", x * g.constant(weight(4), f"gain{index}"), domain="local")
            shuffled = op.Transpose(op.Reshape(x, [0, 2, 2, 2, 2]), perm=[0, 2, 1, 3, 4])
            step, zero = np.float32(0.05), np.int8(0)
            x = op.Sigmoid(op.Reshape(shuffled, [0, 4, 4]))
            x = op.DequantizeLinear(op.QuantizeLinear(x, step, zero), step, zero)
            op.Exp(x)
    model = g.add_output(x).to_model()
    for index in range(count):
        model.graph.input.append(helper.make_tensor_value_info(f"gain{index}", 1, [4]))
    model.functions.append(
        onnx.parser.parse_function(
            '<domain: "local", opset_import: ["": 23]> Twice (p) => (q) { q = Add(p, p) }'
        )
    )
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    return model


def write_large(path):
    """3 GB of MatMul weights in one external file, written without holding them."""
    nodes, weights = [], []
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    with open(f"{path}.data", "wb") as data:
        for i in range(LAYERS):
            tensor = numpy_helper.from_array(np.zeros(0, np.float32), f"w{i}")
            onnx.external_data_helper.set_external_data(
                tensor, f"{path.name}.data", data.tell(), matrix.nbytes
            )
            tensor.ClearField("raw_data")
            tensor.dims[:] = matrix.shape
            weights.append(tensor)
            np.roll(matrix, i).tofile(data)
            nodes.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"m{i}"], f"matmul{i}"))
            nodes.append(helper.make_node("Tanh", [f"m{i}"], [f"t{i + 1}"], f"tanh{i}"))
    path.write_bytes(_model(nodes, "t0", f"t{LAYERS}", ["N", WIDTH], weights).SerializeToString())
