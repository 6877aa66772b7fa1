"""Small graphs in a line of text each, for the passes that clean up."""

import re

import numpy as np
from onnx import helper

import graphedit as ge
from tests.support import assert_same, data, model, sampled

END = 2**63 - 1


def case(body, inputs="float[N,4,6] x", opset=18):
    """In `body`, `#` marks a constant: `#2.0`, `#[0,-1]`, `#true`. The outputs are y and z."""
    weights = {}

    def constant(match):
        text = match[1].replace("END", str(END))
        is_float = bool(re.search(r"[.e]|inf", text)) and text not in ("true", "false")
        dtype = np.float16 if inputs.startswith("float16") else np.float32
        items = text.strip("[]").split(",")
        values = [
            i == "true" if i.isalpha() and not is_float else (float if is_float else int)(i)
            for i in items
        ]
        array = np.array(values, dtype if is_float else None)
        weights[name := f"c{len(weights)}"] = array if text[0] == "[" else array.reshape(())
        return name

    body = re.sub(r"#(\[.*?\]|[-\w.]+)", constant, body)
    outputs = [name for name in "yz" if re.search(rf"\b{name}\b", body)]
    ports = ", ".join(f"float {name}" for name in outputs)
    proto = model(f"({inputs}) => ({ports}) {{ {body} }}", opset, ir=10, **weights)
    for port in proto.graph.output:
        port.type.Clear()
    known = ge.load(proto)
    for port in proto.graph.output:
        tensor = known.tensor(port.name)
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        port.type.tensor_type.shape.SetInParent()
        for _ in range(tensor.ndim):
            port.type.tensor_type.shape.dim.add()
    return proto


def left_by(step, proto, *many_feeds):
    """The operators that stay. The results must be the same, and a second run must do nothing."""
    g = ge.load(proto).apply(step)
    is_half = g.inputs[0].dtype == np.float16
    many_feeds = many_feeds or [sampled(proto, size) for size in (1, 2, 5)]
    assert_same(g, proto, *many_feeds, tolerance=1e-2 if is_half else 1e-4)
    assert g.outputs.names == [port.name for port in proto.graph.output]
    once = data(g)
    assert data(g.apply(step)) == once
    return " ".join(node.op_type for node in g.find())


def is_left_alone(step, proto):
    return data(ge.load(proto).apply(step)) == data(ge.load(proto))
