"""Judging a lowering on one node, by runs."""

import numpy as np
import onnx
from onnx import numpy_helper

import graphedit as ge
from graphedit.core.mutate.editing import group
from graphedit.targets import applying
from graphedit.targets.lowerings.registry import operator_name
from tests.support import run

# What a small chip might have. Most of ONNX can be written with it.
BASIC = """Add Sub Mul Div MatMul Conv Relu Sigmoid Tanh Exp Log Sqrt Erf Softmax Max Min Clip Floor
ReduceMean ReduceSum ReduceMax MaxPool Concat Slice Reshape Transpose Gather Cast Where Equal
Greater Less""".split()


class Fixed:
    """An input of `one_node` that is a constant. Lists and numbers are so anyway."""

    def __init__(self, value):
        self.value = np.asarray(value)


def one_node(operator, *inputs, opset=18, free=(), outputs=1, **attrs):
    """A model and its feeds. Arrays are fed. `free` are axes of the first one that get a symbol.

    Settings may be given by name, whichever way the opset spells them.
    """
    g, feeds, operands = ge.new(opset), {}, []
    for index, given in enumerate(inputs):
        if isinstance(given, np.ndarray):
            shape = [f"n{a}" if a in free and not feeds else n for a, n in enumerate(given.shape)]
            feeds[f"x{index}"] = given
            given = g.add_input(f"x{index}", given.dtype, shape)
        operands.append(given.value if isinstance(given, Fixed) else given)
    domain, _, op_type = operator.rpartition(".")
    made = g.op(op_type, *operands, domain=domain, outputs=outputs, attrs=attrs)
    for index, tensor in enumerate(made if isinstance(made, tuple) else [made]):
        if tensor is not None:
            g.add_output(tensor, f"y{index}")
    return g.to_model(), feeds


def lowered(lowering, model):
    """The model with this one lowering at each of its operator's nodes. Raises if it declines."""
    g = ge.load(model)
    nodes = [node for node in g.find() if operator_name(node) in lowering.operators]
    assert nodes
    for node in nodes:
        before = set(g.find())
        with group(g, "lower"):
            applying.apply(lowering, node)
        made = {operator_name(n) for n in g.find() if n not in before} - {"Constant", "Identity"}
        if not lowering.nests:
            assert made <= {*lowering.always, *lowering.sometimes}, "`makes` lacks one"
        assert set(lowering.always) - {"Identity"} <= made, "`makes` needs a question mark"
    return g


def assert_equal_outputs(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = (np.asarray(_plain(value)) for value in (ours, theirs))
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def _plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_lowers(lowering, model, *many_feeds, tolerance=1e-4):
    """Both models give the same in onnxruntime, NaN and infinities included."""
    g = lowered(lowering, model)
    g.check()
    onnx.checker.check_model(g.to_model(), full_check=True)
    assert many_feeds
    for feeds in many_feeds:
        assert_equal_outputs(run(g, feeds), run(model, feeds), tolerance)
    return g


def reference_run(model, feeds):
    """For float16, and for what onnxruntime lacks."""
    from onnx.reference import ReferenceEvaluator

    model = model.to_model() if isinstance(model, ge.Graph) else model
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)
