import onnx
import pytest
from onnx import helper

import graphedit as ge
from graphedit.core.check import ir_version
from graphedit.core.mutate.editing import edit
from tests.support import CHAIN, graph, model, refused

PORTS = "(float[2] x, bool c) => (float[2] y)"
BACK = "y = Cast<to = 1>(a)"
HEADER = '<domain: "my", opset_import: ["": 21, "my": 1]>'
FLOAT8 = {
    "attribute": f"{PORTS} {{ a = Cast<to = 17>(x) {BACK} }}",
    "input": "(float8e5m2[2] a) => (float[2] y) { y = Cast<to = 1>(a) }",
    "output": "(float[2] x) => (float8e5m2[2] y) { y = my.Unknown(x) }",
    "value_info": f"{PORTS} <float8e5m2[2] a> {{ a = my.Unknown(x) {BACK} }}",
    "sequence": "(seq(float8e5m2[2]) s) => (float[2] y) { y = my.Unknown(s) }",
    "tensor attribute": f"""{PORTS} {{ s = Shape(x)
        a = ConstantOfShape<value = float8e5m2[1] {{0}}>(s) {BACK} }}""",
    "body": f"""{PORTS} {{ y = If(c) <
        then_branch = t () => (float[2] u) {{ a = Cast<to = 17>(x) u = Cast<to = 1>(a) }},
        else_branch = e () => (float[2] v) {{ v = Neg(x) }}> }}""",
    "function": f"""{PORTS} {{ y = my.F(x) }}
        {HEADER} F (x) => (y) {{ a = Cast<to = 17>(x) {BACK} }}""",
    "reference": f"""{PORTS} {{ y = my.F<k = 17>(x) }}
        {HEADER} F <k> (x) => (y) {{ y = my.G<j: int = @k>(x) }}
        {HEADER} G <j> (x) => (y) {{ a = Cast<to: int = @j>(x) {BACK} }}""",
}


@pytest.mark.parametrize("place", FLOAT8)
def test_a_type_counts_wherever_it_is(place):
    g = graph(FLOAT8[place], 21, 10, imports='"my": 1')
    for version in (4, 8):
        with refused(g, "For the float8.* from 9 to"):
            g.convert_opset(21, ir_version=version)
    assert g.convert_opset(21, ir_version=9).ir_version == 9


def test_features_count():
    proto = model(CHAIN, 13)
    proto.graph.node[0].metadata_props.add(key="k", value="v")
    assert ir_version.need(ge.load(proto)).version == 4
    proto.graph.quantization_annotation.add(tensor_name="a")
    assert ir_version.need(ge.load(proto)).version == 5
    values, indices = helper.make_tensor("s", 1, [1], [1]), helper.make_tensor("i", 7, [1], [0])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    assert ir_version.need(ge.load(proto)).version == 6
    optional = helper.make_optional_type_proto(helper.make_tensor_type_proto(1, [2]))
    proto.graph.input.add(name="o", type=optional)
    assert ir_version.need(ge.load(proto)).version == 8
    proto.configuration.add(name="two", num_devices=2)
    assert ge.load(proto).convert_opset(11).ir_version == 11


def test_every_element_type_has_its_version():
    assert max(onnx.TensorProto.DataType.values()) <= max(ir_version._IR_BY_LAST_ELEM)


@pytest.mark.parametrize(("opset", "before", "after"), [(21, 4, 10), (13, 9, 9), (8, 3, 3)])
def test_the_version_is_raised_and_never_lowered(opset, before, after):
    g = graph(CHAIN, opset, before)
    with edit(g, "raise"):
        ir_version.raise_to_fit(g)
    assert g.ir_version == after
