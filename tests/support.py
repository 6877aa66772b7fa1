"""Small models from text, and a judge of edits that shares no code with `verify`."""

import re
from collections import Counter
from contextlib import contextmanager

import numpy as np
import onnx
import onnxruntime
import pytest

import graphedit as ge


def model(text, opset=17, ir=8, imports="", **weights):
    """`text` is a graph in ONNX's syntax, less its name. Its nodes are named after their outputs."""
    # The parser of onnx 1.18 takes no quoted symbol, so those of the main graph go in later.
    ports, brace, rest = text.partition("{")
    quoted = {f"quoted{i}_": found for i, found in enumerate(re.findall('(?<=[,[])"(.*?)"', ports))}
    for stand_in, symbol in quoted.items():
        ports = ports.replace(f'"{symbol}"', stand_in)
    header = f'<ir_version: {ir}, opset_import: ["": {opset}{imports and ", " + imports}]>'
    proto = onnx.parser.parse_model(f"{header} main {ports}{brace}{rest}")
    for info in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param in quoted:
                dim.dim_param = quoted[dim.dim_param]
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    for node in all_nodes(proto.graph):
        node.name = node.name or f"n_{next(filter(None, node.output))}"
    return proto


def graph(text, *args, **kwargs):
    return ge.load(model(text, *args, **kwargs))


def all_nodes(proto):
    for node in proto.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def floats(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def data(g):
    return g.to_model().SerializeToString()


def ops(g):
    return Counter(node.op_type for node in g.find())


def faults(g):
    try:
        g.check()
    except ge.CheckError as error:
        return error.faults
    return []


def session_of(subject):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    subject = subject.to_model() if isinstance(subject, ge.Graph) else subject
    source = subject.SerializeToString() if isinstance(subject, onnx.ModelProto) else str(subject)
    return onnxruntime.InferenceSession(source, options)


def run(subject, feeds):
    session = session_of(subject)
    names = {i.name for i in (*session.get_inputs(), *session.get_overridable_initializers())}
    return session.run(None, {name: value for name, value in feeds.items() if name in names})


def sampled(proto, size):
    """Floats for every input, with `size` for every symbol and both values of a flag."""
    feeds = {}
    for seed, info in enumerate(proto.graph.input):
        tensor = info.type.tensor_type
        shape = [dim.dim_value or size for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        flags = np.full(shape, size % 2 == 1)
        feeds[info.name] = flags if dtype == np.bool_ else floats(*shape, seed=seed, dtype=dtype)
    return feeds


def assert_same(g, reference, *many_feeds, tolerance=1e-4, check=True):
    if check:
        g.check()
        onnx.checker.check_model(g.to_model(), full_check=True)
    reference = reference.to_model() if isinstance(reference, ge.Graph) else reference
    for feeds in many_feeds or [sampled(reference, 2), sampled(reference, 3)]:
        for actual, expected in zip(run(g, feeds), run(reference, feeds), strict=True):
            actual, expected = np.asarray(actual), np.asarray(expected)
            assert np.isfinite(expected).any()
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance)


@contextmanager
def refused(g, match, error=ge.EditError):
    before, steps = data(g), len(g.history)
    with pytest.raises(error, match=match):
        yield
    assert (data(g), len(g.history)) == (before, steps)


CHAIN = "(float[N,4] x) => (float[N,4] y) { a = Relu(x) b = Neg(a) y = Tanh(b) }"
# The body has an `a` of its own, and reads `z`, an input and an initializer from outside.
LOOP = """(float[N,4] x) => (float[N,4] y, float[N,4] a) <int64 n = {3}, float[1] w = {0.5}> {
    a = Relu(x)
    z = Neg(x)
    y = Loop(n, "", x) <body = turn (int64 i, bool c, float[N,4] a) => (bool d, float[N,4] r) {
        d = Identity(c)
        s = Add(a, z)
        t = Mul(s, w)
        r = Sub(t, x)
    }>
}"""
NESTED = """(float[N,4] x, bool c) => (float[N,4] y) {
    deep = Sigmoid(x)
    unused = Exp(x)
    y = If(c) <
        then_branch = outer () => (float[N,4] t) {
            t = If(c) <
                then_branch = inner () => (float[N,4] u) { u = Neg(deep) },
                else_branch = other () => (float[N,4] v) { v = Abs(x) }>
        },
        else_branch = plain () => (float[N,4] e) { e = Relu(x) }>
}"""


def chain(count, op_types=("Relu", "Neg", "Identity", "Tanh")):
    nodes = [
        onnx.NodeProto(
            op_type=op_types[i % len(op_types)], input=[f"t{i}"], output=[f"t{i + 1}"], name=f"n{i}"
        )
        for i in range(count)
    ]
    ends = [[onnx.helper.make_tensor_value_info(f"t{i}", 1, ["N", 4])] for i in (0, count)]
    imports = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "chain", *ends), opset_imports=imports, ir_version=8
    )


CALL_IN_IF = """(float[N,4] x, bool c) => (float[N,1] y) {
    a = Relu(x)
    y = If(c) <then_branch = t () => (float[N,1] u) { u = my.Mean(a) },
               else_branch = e () => (float[N,1] v) { v = ReduceMax<axes = [1]>(a) }> }
<domain: "my", opset_import: ["": 17]> Mean (p) => (q) { q = ReduceMean<axes = [1]>(p) }"""
