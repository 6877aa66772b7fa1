"""A small model that calls a local function."""

import onnx

import graphedit as ge
from tests.support import model


def calling(body, calls="a = my.F(x) y = my.F(a)", opset=17, shape="N,4"):
    """`body` makes `q` of `p`, and may refer to the attribute `k`."""
    proto = model(f"(float[{shape}] x) => (float[{shape}] y) {{ {calls} }}", opset, 8, '"my": 1')
    header = f'<domain: "my", opset_import: ["": {opset}]>'
    proto.functions.append(onnx.parser.parse_function(f"{header} F <k> (p) => (q) {{ {body} }}"))
    return ge.load(proto)
