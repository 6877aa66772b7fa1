"""NumPy's values for constant nodes, against onnxruntime's."""

import os
import random
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import graphedit as ge
from graphedit.runtime import kernels
from graphedit.runtime.evaluate import in_numpy, in_onnxruntime
from tests.support import graph

DRAWS = 60 * int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
FLOATS = ["float32", "float32", "float64", "float16"]
NUMBERS = [*FLOATS, "int64", "int64", "int32", "int8", "uint8", "uint64"]
ENDS = [2**63 - 1, -(2**63), 2**31 - 1, -(2**31)]
SEQUENCES = {"ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceLength"}


class Draw(random.Random):
    def of(self, *options):
        return self.choice(options)

    def shape(self, least=0):
        return [self.of(0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 17) for _ in range(self.randint(least, 3))]

    def array(self, dtype, shape):
        numbers, dtype = np.random.default_rng(self.getrandbits(32)), np.dtype(dtype)
        values = numbers.standard_normal(shape) * self.of(1, 3, 3, 100, 1e5, 1e12)
        with np.errstate(all="ignore"):
            if dtype.kind == "b":
                return np.asarray(values > 0)
            if dtype.kind == "f":
                values = np.round(values * 2) / self.of(1, 2) if self.random() < 0.5 else values
                odd = [np.nan, np.inf, -np.inf, -0.0, 2.0**63]
            else:
                values = np.asarray(values).astype(np.int64)
                odd = [np.iinfo(dtype).min, np.iinfo(dtype).max]
            values = np.array(values).astype(dtype)
            if values.size and self.random() < 0.25:
                values.flat[self.randrange(values.size)] = self.choice(odd)
        return values

    def ints(self, count, low=-4, high=4):
        return np.array([self.randint(low, high) for _ in range(count)], np.int64)

    def axes(self, rank, count=None):
        chosen = self.sample(range(rank), self.randint(0, rank) if count is None else count)
        return np.array([axis - self.of(0, rank) for axis in chosen], np.int64)


def resize_operands(d):
    x = d.array("float32", [d.of(1, 2), 2, d.randint(1, 9), d.randint(1, 9)])
    scales = np.float32([1, 1, d.of(1, 0.5, 2, 1.3), d.uniform(0.3, 3)])
    sizes = np.array([*x.shape[:2], *d.ints(2, 1, 12)])
    mappings = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    attrs = {"mode": d.of("linear", "cubic"), "coordinate_transformation_mode": d.of(*mappings)}
    nothing = np.float32([])
    given = d.of([nothing, scales], [nothing, nothing, sizes])
    return [x, *given], attrs | {"cubic_coeff_a": d.of(-0.5, -0.75)}


def operands(d, op_type):
    """Inputs and attributes, not always valid ones."""
    if op_type == "Resize":
        return resize_operands(d)
    dtype = "bool" if op_type in ("And", "Or", "Xor", "Not") else d.choice(NUMBERS)
    if op_type in kernels.ROUNDED and d.random() < 0.7:
        dtype = d.choice(FLOATS)
    shape = d.shape(d.of(0, 1, 1, 2))
    x, rank = d.array(dtype, shape), len(shape)
    axis = d.randint(-rank, max(rank - 1, 0))
    length = shape[axis] if rank else 1

    def peer(dtype=dtype):
        return d.array(dtype, [d.of(size, size, 1) for size in shape[d.randint(0, rank) :]])

    def bounds(count):
        return np.array([d.of(*ENDS, *range(-6, 7)) for _ in range(count)], np.int64)

    count = d.randint(min(rank, 1), rank)
    other, cut = d.of(*NUMBERS, "bool"), d.randint(0, length)
    special = {
        "Cast": lambda: ([d.of(x, peer("bool"))], {"to": np.dtype(other)}),
        "CastLike": lambda: ([x, peer(other)], {}),
        "Clip": lambda: ([x, d.of(None, d.array(dtype, [])), d.array(dtype, [])], {}),
        "Concat": lambda: ([x, d.array(dtype, shape)], {"axis": axis}),
        "ConstantOfShape": lambda: ([np.int64(shape)], {"value": d.of(None, d.array(other, [1]))}),
        "CumSum": lambda: ([x, np.array(axis)], {"reverse": d.of(0, 0, 0, 1)}),
        "Expand": lambda: ([x, np.int64([2, *(d.of(n, 1) for n in shape)][d.of(0, 1) :])], {}),
        "Flatten": lambda: ([x], {"axis": d.randint(-rank, rank)}),
        "Gather": lambda: ([x, d.of(d.ints(2, -2, 2), np.array(-1))], {"axis": axis}),
        "MatMul": lambda: ([x, d.array(dtype, [*shape[-1:], *d.of([], [3])])], {}),
        "Mod": lambda: ([x, peer()], {"fmod": d.of(0, 1)}),
        "Pad": lambda: ([x, d.ints(2 * rank, d.of(0, -1), 2), d.of(None, d.array(dtype, []))], {}),
        "Pow": lambda: ([x, np.array(d.of(2, 3, 0.5, -1, 1.7, 0)).astype(d.of(dtype, "f"))], {}),
        "Range": lambda: (
            [
                np.array(d.randint(-9, 9) / d.of(1, 1, 1, 10)).astype(dtype.strip("u"))
                for _ in "abc"
            ],
            {},
        ),
        "Reshape": lambda: ([x, np.int64(d.of([-1], [0, -1], shape[::-1], [1, *shape]))], {}),
        "Slice": lambda: (
            [x, bounds(count), bounds(count), d.axes(rank, count), d.of(None, bounds(count))],
            {},
        ),
        "Split": lambda: ([x, np.int64([cut, length - cut])], {"axis": axis}),
        "SplitToSequence": lambda: (
            [x, d.of(None, np.array(2), np.int64([cut, length - cut]))],
            {"axis": axis, "keepdims": d.of(0, 1, 1)},
        ),
        "Squeeze": lambda: ([x, d.of(None, d.axes(rank))], {}),
        "Tile": lambda: ([x, d.ints(rank, 0, 2)], {}),
        "Transpose": lambda: ([x], {"perm": d.of(None, d.sample(range(rank), rank) or None)}),
        "Trilu": lambda: ([x, d.of(None, bounds(1)[0] // d.of(1, 2))], {"upper": d.of(0, 1)}),
        "Unsqueeze": lambda: ([x, d.axes(rank + 2, 2)], {}),
        "Where": lambda: ([peer("bool"), x, peer()], {}),
    }
    if op_type in special:
        return special[op_type]()
    if op_type.startswith("Reduce"):
        return [x], {"axes": d.axes(rank).tolist() or None, "keepdims": d.of(0, 1)}
    schema = onnx.defs.get_schema(op_type, 21)
    return [x, *(peer() for _ in range(min(schema.max_input, 3) - 1))], {}


def assert_agree(ours, theirs, is_exact):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair, is_exact)
    elif is_exact:
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = 2e-3 if ours.dtype == np.float16 else 1e-5
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * float(scale))


def is_compared(node):
    """Whether a kernel answered. Then onnxruntime must agree, unless it lacks the type."""
    inputs = [t and t.value for t in node.inputs]
    try:
        exact = in_numpy(node, inputs)
        ours = exact or in_numpy(node, inputs, may_round=True)
    except ge.RunError:
        return False
    if ours is None:
        return False
    try:
        theirs = in_onnxruntime([node], {}, list(node.outputs))
    except ge.RunError as error:
        if "not find an implementation" not in str(error):
            raise
        return False
    try:
        assert_agree(ours, theirs, exact is not None)
    except AssertionError as error:
        error.add_note(f"{node.op_type} {dict(node.attrs)} {inputs}")
        raise
    return True


# onnxruntime 1.22 refuses to tile a scalar, and some broadcasts of a MatMul.
@pytest.mark.parametrize(
    "op_type",
    [
        pytest.param(
            name, marks=[pytest.mark.needs(onnxruntime="1.32")] * (name in ("MatMul", "Tile"))
        )
        for name in sorted({*kernels.EXACT, *kernels.ROUNDED} - SEQUENCES)
    ],
)
def test_a_kernel_agrees_on_random_operands(op_type):
    compared = 0
    for seed in range(DRAWS):
        d = Draw(f"{op_type} {seed}")
        inputs, attrs = operands(d, op_type)
        g = ge.new(d.of(11, 13, 18, 21, 21))
        count = {"outputs": 2} if op_type == "Split" else {}
        try:
            getattr(g.op, op_type)(*inputs, **attrs, **count)
        except ge.EditError:
            continue
        compared += is_compared(g.nodes[-1])
    assert compared >= DRAWS // 12


@pytest.mark.needs(numpy="2")  # onnx draws its cases with that.
def test_kernels_agree_on_the_node_suite():
    with warnings.catch_warnings(action="ignore"):
        cases = node_cases.collect_testcases(None)
    answered = set()
    for case in cases:
        nodes, (given, expected) = case.model.graph.node, case.data_sets[0]
        op_type = nodes[0].op_type
        if len(nodes) > 1 or nodes[0].domain or op_type not in {*kernels.EXACT, *kernels.ROUNDED}:
            continue
        names = [info.name for info in case.model.graph.input]
        fed = {name: as_array(value) for name, value in zip(names, given, strict=True)}
        if not all(isinstance(value, np.ndarray) for value in fed.values()):
            continue
        (node,) = ge.load(case.model).nodes
        ours = in_numpy(node, [t and fed[t.name] for t in node.inputs], may_round=True)
        if ours is not None:
            assert_agree(ours, list(map(as_array, expected)), is_exact=False)
            answered.add(case.name)
    assert len(answered) > 250


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (2, 5), (3, 5, 2)])
def test_a_mask_that_takes_no_memory(shape, upper):
    for k in range(-6, 7):
        mask = kernels.EXACT["Trilu"](np.broadcast_to(-np.inf, shape), np.array(k), upper=upper)
        assert np.array_equal(mask, (np.triu if upper else np.tril)(np.full(shape, -np.inf), k))


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
@pytest.mark.parametrize("pair", [(1, 0), (-(2**63), -1)])
def test_a_division_that_traps_is_refused(op_type, pair):
    g = graph(
        f"() => (int64 y) {{ y = {op_type}(a, b) }}", a=np.array(pair[0]), b=np.array(pair[1])
    )
    with pytest.raises(ge.RunError, match="has no value"):
        g.nodes[0].evaluate()


def test_evaluate_gives_arrays_of_the_callers_own():
    g = graph("() => (float[2,3] y) { y = Expand(a, s) }", a=np.float32([1]), s=np.array([2, 3]))
    (value,) = g.nodes[0].evaluate()
    value[0, 0] = 5
    assert value.sum() == 10 and g.tensor("a").value == 1
