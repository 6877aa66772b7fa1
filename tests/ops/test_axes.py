"""Each axes rule, held against onnxruntime."""

import zlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit.core.infer import inference
from graphedit.ops import registry, schemas
from tests.ops.axes_cases import CASES, Draw
from tests.support import run

DRAWS = 12
NEWEST_IN_RUNTIME = 28
# Their axes stay where they are. All others must be able to move theirs.
IMMOVABLE = """Attention AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
Einsum Flatten GRU GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization
InstanceNormalization LRN LSTM LpPool MatMul MatMulInteger MaxPool QLinearConv QLinearMatMul RNN
Reshape Resize SpaceToDepth Upsample""".split()


class Subject:
    """One node, whose inputs are all constants."""

    def __init__(self, op_type, opset, use):
        self.op_type, self.opset, self.count = op_type, opset, use.outputs
        self.schema = schemas.lookup(op_type, opset)
        attrs = {name: value for name, value in use.attrs.items() if value is not None}
        if op_type == "Split" and opset >= 18 and "split" not in attrs:
            attrs["num_outputs"] = use.outputs
        self.inputs, self.attrs = self.spelt(use.inputs, attrs)
        self.axes = inference.axes(ge.load(self.model(self.inputs, self.attrs)).nodes[0])
        self.outputs = self.run(self.inputs)

    def spelt(self, inputs, attrs):
        if self.schema is not None:
            inputs, attrs = schemas.respell(self.schema, inputs, attrs)
        return [None if value is None else np.asarray(value) for value in inputs], attrs

    def model(self, inputs, attrs):
        names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
        results = [f"y{index}" for index in range(self.count)]
        weights = [numpy_helper.from_array(v, n) for v, n in zip(inputs, names, strict=True) if n]
        node = helper.make_node(self.op_type, names, results, **attrs)
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        return helper.make_model(
            helper.make_graph([node], "one", [], outputs, weights),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=10,
        )

    def run(self, inputs, settings=None):
        inputs, attrs = list(inputs), dict(self.attrs)
        for key, value in (settings or {}).items():
            index = self.schema and self.schema.input_for_attribute(key)
            if isinstance(key, int) or index:
                inputs += [None] * ((index or key) + 1 - len(inputs))
                is_slice = self.op_type == "Slice"  # Its axes have the type of its starts.
                inputs[index or key] = np.array(value, inputs[1].dtype if is_slice else np.int64)
            else:
                attrs[key] = value
        model = self.model(inputs, attrs)
        if self.opset > NEWEST_IN_RUNTIME:
            return ReferenceEvaluator(model).run(None, {})
        return run(model, {})


def laid_out(array, old, new):
    if old == new:
        return array
    sizes = dict(zip(old, array.shape, strict=True))
    order = [old.index(label) for label in dict.fromkeys((*new, *old)) if label in old]
    return array.transpose(order).reshape([sizes.get(label, 1) for label in new])


def assert_equal(actual, expected, about):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=about, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=about, strict=True)


def proposals(subject, d):
    """For the data or the result: another order, an axis more, an axis less, and all at once."""
    axes = subject.axes
    sides = [(axes.inputs[0], subject.inputs[0]), (axes.outputs[0], subject.outputs[0])]
    for shuffles, adds, drops in [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)]:
        old, array = sides[1] if axes.broadcasts else d.choice(*sides)
        new = d.random.permutation(old).tolist() if shuffles else list(old)
        ones = [label for label, size in zip(old, array.shape, strict=True) if size == 1]
        if drops and ones:
            new.remove(d.choice(*ones))
        if adds:
            new.insert(d.number(0, len(new)), -1)
        if tuple(new) != old:
            yield old, tuple(new)


def check_moves(subject, d):
    """Gives how many of the proposals the rule took up."""
    axes, count = subject.axes, 0
    for old, new in proposals(subject, d):
        if (moved := axes.rearranged(old, new)) is not None:
            assert new in (moved.inputs[0], moved.outputs[0])
            inputs = map(laid_out, subject.inputs, axes.inputs, moved.inputs)
            expected = map(laid_out, subject.outputs, axes.outputs, moved.outputs)
            for pair in zip(subject.run(inputs, moved.settings), expected, strict=True):
                assert_equal(*pair, f"{subject.attrs} from {old} to {new}")
            count += 1
    return count


def at(array, labels, label, position):
    if labels is None or label not in labels or array.shape[labels.index(label)] == 1:
        return array
    return array.take([position], labels.index(label))


def check_positions(subject, d):
    """Along one axis that is not worked on. Gives how many positions were compared."""
    axes = subject.axes
    sizes = {}
    for array, labels in zip(subject.inputs, axes.inputs, strict=True):
        assert labels is None or len(labels) == array.ndim
        for label, size in zip(labels or (), np.shape(array), strict=False):
            sizes[label] = max(size, sizes.get(label, 1))
    for array, labels in zip(subject.outputs, axes.outputs, strict=True):
        assert len(labels) == array.ndim
    apart = [label for label, size in sizes.items() if size > 1 and label not in axes.worked_on]
    if not apart:
        return 0
    label = d.choice(*apart)
    assert label in axes.outputs[0]
    for position in range(sizes[label]):
        pairs = zip(subject.inputs, axes.inputs, strict=True)
        inputs = [at(array, labels, label, position) for array, labels in pairs]
        pairs = zip(subject.outputs, axes.outputs, strict=True)
        expected = [at(array, labels, label, position) for array, labels in pairs]
        if (slot := registry.lookup(subject.op_type, subject.opset).sizes_input) == 1:
            inputs[slot] = np.array(expected[0].shape)
        for pair in zip(subject.run(inputs), expected, strict=True):
            assert_equal(*pair, f"{subject.attrs} at {position} of axis {label}")
    return sizes[label]


def test_every_axes_rule_has_a_case():
    ruled = {
        name for domain, name, _, e in registry.entries() if e.axes and e.is_built_in and not domain
    }
    assert ruled == set(CASES)


@pytest.mark.parametrize("op_type", CASES)
def test_an_axes_rule_agrees_with_a_run(op_type):
    draw, opsets = CASES[op_type]
    if min(opsets) > onnx.defs.onnx_opset_version():
        pytest.skip("the installed onnx is too old")
    # The element-wise operators share two rules, which need few draws from each.
    is_plain = registry.lookup(op_type, opsets[-1]).has(registry.Trait.ELEMENTWISE)
    moves = positions = 0
    for turn in range(DRAWS // 3 if is_plain else DRAWS):
        d = Draw([zlib.crc32(op_type.encode()), turn], op_type, opsets[turn % len(opsets)])
        subject = Subject(op_type, d.opset, draw(d))
        moves += check_moves(subject, d)
        positions += check_positions(subject, d)
    assert bool(moves) == (op_type not in IMMOVABLE)
    assert bool(positions) == (op_type != "DynamicQuantizeLinear")
