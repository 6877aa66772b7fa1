"""Random arithmetic on shapes, as exporters write it: every size and folded value must be right."""

import os
from contextlib import suppress

import numpy as np
import onnxruntime
import pytest

import graphedit as ge
from tests.sizes import evaluate, wrong_sizes
from tests.support import run

EFFORT = int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
POINTS = [(1, 1), (1, 4), (2, 3), (6, 1), (9, 7), (0, 2), (3, 0), (4, 4)]


class Program:
    """`numbers` are vectors of one integer, and `data` are tensors of rank 2."""

    def __init__(self, seed):
        self.rng, self.g = np.random.default_rng(seed), ge.new(18)
        self.op = self.g.op
        self.data = [
            self.g.add_input("x", np.float32, ["a", "b"]),
            self.g.add_input("y", np.float32, ["b", 6]),
        ]
        self.numbers = []
        for _ in range(4):
            self.numbers.append(self.size())
        for _ in range(9):
            self.numbers.append(self.computed())
            if self.rng.random() < 0.4:
                self.data.append(self.shaped())
                self.numbers.append(self.size())

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self):
        return self.pick(
            *self.numbers, *self.numbers[-3:], self.constant(-9, -2, -1, 0, 1, 2, 3, 8)
        )

    def constant(self, *options):
        return self.g.constant([self.pick(*options)])

    def size(self):
        op, data, axis = (
            self.op,
            self.pick(*self.data[:2], self.data[-1], self.data[-1]),
            self.pick(0, 1),
        )
        return self.pick(
            lambda: op.Shape(data, start=axis, end=axis + 1),
            lambda: op.Unsqueeze(op.Gather(op.Shape(data), axis - 2), [0]),
            lambda: op.Slice(op.Shape(data), [axis - 2], [axis - 3], [0], [-1]),
            lambda: op.Reshape(op.Size(data), [-1]),
        )()

    def computed(self):
        op, a, b, c = self.op, self.number(), self.number(), self.number()
        divisor = self.constant(2, 3, -2, 4)
        pair = op.Concat(a, b, axis=0)
        as_float = op.Cast(a, to=np.float32)
        return self.pick(
            lambda: op(self.pick("Add", "Sub", "Mul", "Min", "Max"), a, b),
            lambda: op(self.pick("Add", "Sub"), a, b),
            lambda: op.Div(a, self.pick(divisor, op.Max(b, [1]))),
            lambda: op.Mod(a, self.pick(divisor, op.Max(b, [1])), fmod=self.pick(0, 1)),
            lambda: op(self.pick("Neg", "Abs", "Identity"), a),
            lambda: op.Clip(a, self.pick(None, -1, 1), self.pick(None, 3)),
            lambda: op.Where(
                op(self.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), a, b),
                c,
                a,
            ),
            lambda: op.Cast(
                op.Not(op(self.pick("And", "Or", "Xor"), op.Cast(a, to=bool), op.Less(b, c))),
                to=np.int64,
            ),
            lambda: op(self.pick("ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax"), pair),
            lambda: op.Gather(
                op.Reshape(op.Transpose(op.Reshape(op.Tile(pair, [2]), [2, 2])), [-1]),
                [self.pick(1, 2)],
            ),
            lambda: op.Cast(
                op(
                    self.pick("Floor", "Ceil", "Round", "Relu"),
                    op(self.pick("Mul", "Div", "Add"), as_float, self.pick(2.0, 0.7, 3.0)),
                ),
                to=np.int64,
            ),
            lambda: op.Cast(op.Pow(op.Abs(as_float), self.pick(2.0, 0.5)), to=np.int64),
            lambda: op.CastLike(op.Cast(op.Sqrt(op.Abs(as_float)), to=np.int32), a),
        )()

    def shaped(self):
        op, data, a, b = self.op, self.pick(*self.data), self.number(), self.number()
        small = op.Clip(a, 0, 5)
        return self.pick(
            lambda: op.Slice(data, a, b, [self.pick(0, 1)], [self.pick(1, 1, 2, -1, -2)]),
            lambda: op.Slice(data, a, [self.pick(2**63 - 1, -1)], [self.pick(0, 1)]),
            lambda: op.Reshape(data, op.Concat(*self.pick((a, [-1]), ([-1], a)), axis=0)),
            lambda: op.Reshape(data, op.Gather(op.Shape(data), [1, 0])),
            lambda: op.Expand(op.ReduceSum(data, [0]), op.Concat(small, [1], axis=0)),
            lambda: op.Pad(data, op.Concat(small, [0, 1], op.Clip(b, 0, 2), axis=0)),
            lambda: op.Tile(data, op.Concat([1], small, axis=0)),
            lambda: op.ConstantOfShape(op.Concat(small, [2], axis=0)),
            lambda: op.Cast(
                op.Unsqueeze(
                    op.Range(op.Squeeze(a, [0]), op.Squeeze(op.Min(b, [99]), [0]), self.pick(1, 3)),
                    [0],
                ),
                to=np.float32,
            ),
            lambda: op.Add(op.ReduceSum(data, [1]), op.ReduceSum(self.pick(*self.data), [1])),
        )()


def feeds_at(a, b):
    return {"x": np.ones((a, b), np.float32), "y": np.ones((b, 6), np.float32)}


def outputs_at(g, a, b):
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    with suppress(errors.Fail, errors.RuntimeException, errors.InvalidArgument):
        return run(g, feeds_at(a, b))
    return None


@pytest.mark.parametrize("batch", range(6 * EFFORT))
def test_computed_sizes_agree_with_a_run(batch):
    stated = total = folded = 0
    for seed in range(batch * 12, (batch + 1) * 12):
        program = Program(seed)
        g, op = program.g, program.op
        # A number shows as the length of a tensor. No output is empty, even where an input is.
        lengths = [op.ConstantOfShape(op.Mod(n, [101])) for n in program.numbers]
        judged = [*program.data[2:], *lengths]
        g.set_outputs([op.Shape(tensor) for tensor in judged]).cleanup()
        model, shapes = g.to_model(), [tensor.shape for tensor in judged]
        for a, b in POINTS:
            if (results := outputs_at(model, a, b)) is None:
                continue
            for tensor, shape, result in zip(judged, shapes, results, strict=True):
                for size, actual in zip(shape, result.tolist(), strict=True):
                    value = evaluate(size, {"a": a, "b": b})
                    assert value in (None, actual), (seed, tensor.name, shape, a, b)
                    stated, total = stated + (value is not None), total + 1
            if (a, b) in POINTS[seed % 4 :: 4]:
                fixed = ge.load(model).fix_dims(a=a, b=b)
                for output, result in zip(fixed.outputs, results, strict=True):
                    shape = output.producer.inputs[0].proved_shape
                    assert all(s in (None, n) for s, n in zip(shape, result, strict=True)), (
                        seed,
                        a,
                        b,
                    )
                    folded += None not in shape
    assert stated > 0.6 * total and folded > 100


@pytest.mark.parametrize("settings", [{"split": [1, 2]}, {"num_outputs": 2}, {"num_outputs": 3}])
def test_sizes_are_followed_through_a_split(settings):
    """onnxruntime's optimizer and TensorFlow's unstack take a shape apart this way."""
    g = ge.new(18)
    x = g.add_input("x", np.float32, ["a", "b", 5])
    parts = g.op.Split(g.op.Shape(x), axis=-1, outputs=settings.get("num_outputs", 2), **settings)
    g.set_outputs([g.op.ConstantOfShape(part) for part in parts])
    assert sum((tensor.proved_shape for tensor in g.outputs), ()) == ("a", "b", 5)
    assert wrong_sizes(g, {"x": np.zeros((2, 3, 5), np.float32)}) == []


@pytest.mark.parametrize("batch", range(2 * EFFORT))
def test_sizes_hold_for_an_empty_input_if_no_output_is_empty(batch):
    """A Reshape to a size that is 0 must not vouch for itself through the outputs."""
    with_empty_input = 0
    for seed in range(batch * 60, (batch + 1) * 60):
        program = Program(seed)
        g, op, pick = program.g, program.op, program.pick
        target = op.Concat(program.size(), pick([-1], program.size()), axis=0)
        result = op.Reshape(pick(*program.data), target)
        g.set_outputs(pick(result, op.ReduceSum(result, [pick(0, 1)]), op.Shape(result))).cleanup()
        for a, b in [(0, 2), (3, 0), (0, 0), (0, 1), (1, 0), (1, 1), (6, 1)]:
            if (results := outputs_at(g, a, b)) is not None and results[0].size:
                assert wrong_sizes(g, feeds_at(a, b)) == [], seed
                with_empty_input += not a * b
    assert with_empty_input > 20
