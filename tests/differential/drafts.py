"""A graph under construction, in plain onnx.

Each model is run four times. A size here is a tuple of its values in those runs, so it takes no
inference to know that a node fits, and a free size may broadcast in one run and not in the next.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

RUNS = 4
# From which opset on these attributes are inputs, in this order.
BECAME_INPUTS = {
    "Clip": (11, "min max"),
    "Pad": (11, "pads value"),
    "Slice": (10, "starts ends axes steps"),
    "TopK": (10, "k"),
    **dict.fromkeys(["ReduceSum", "Squeeze", "Unsqueeze"], (13, "axes")),
    **dict.fromkeys(["ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin"], (18, "axes")),
    "Split": (13, "split"),
}


class MisfitError(Exception):
    """What was drawn does not suit the tensor or the opset. Something else is drawn."""


def need(condition):
    if not condition:
        raise MisfitError


def fixed(number):
    return (number,) * RUNS


ONE = fixed(1)


def each(function, *sizes):
    return tuple(map(function, *sizes))


def product(sizes):
    return each(lambda *numbers: math.prod(numbers), ONE, *sizes)


def number(size):
    need(len(set(size)) == 1)
    return size[0]


def broadcast(*shapes):
    def join(*numbers):
        need(len({1, *numbers}) <= 2)
        return max(numbers)

    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=ONE)
    return tuple(each(join, *column) for column in columns)[::-1]


def spliced(shape, axis, *sizes):
    """The shape with these sizes in the place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    def info(self, dims=None):
        elem = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, elem, dims)


class Plan:
    """What all scopes of one model share."""

    def __init__(self, rng, opset, dtype):
        self.rng, self.opset, self.dtype = rng, opset, np.dtype(dtype)
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.names = (f"t{index}" for index in itertools.count())
        self.functions, self.inputs, self.overridable = [], [], []
        self.feeds = [{} for _ in range(RUNS)]

    def add_input(self, arrays, dims):
        shape = tuple(zip(*(array.shape for array in arrays), strict=True))
        value = Value(next(self.names), arrays[0].dtype, shape)
        self.inputs.append(value.info(dims))
        for feeds, array in zip(self.feeds, arrays, strict=True):
            feeds[value.name] = array
        return value


class Draft:
    """The main graph, a body or a function. `values` are the floats that a next node may read."""

    def __init__(self, plan, values=(), *, depth=0, in_function=False):
        self.plan, self.rng, self.opset, self.dtype = plan, plan.rng, plan.opset, plan.dtype
        self.values, self.depth, self.in_function = list(values), depth, in_function
        self.nodes, self.initializers, self.constants, self.made = [], [], [], []

    def body(self, *values):
        body = Draft(self.plan, [*self.values, *values], depth=self.depth + 1)
        body.in_function, body.constants = self.in_function, list(self.constants)
        return body

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def usually(self, right, *wrong):
        """What makes a pattern, or now and then a near-miss of it."""
        return right if self.chance(0.9) else self.rng.choice(wrong)

    def axis(self, rank):
        need(rank)
        return self.spelled(self.rng.randrange(rank), rank)

    def spelled(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def fresh(self, shape, dtype=None):
        return Value(next(self.plan.names), np.dtype(dtype or self.dtype), tuple(shape))

    def weights(self, *shape, positive=False):
        shared = [c for c in self.constants if c.shape == tuple(map(fixed, shape))]
        if shared and not positive and self.chance(0.3):
            return self.rng.choice(shared)
        array = self.plan.numbers.standard_normal(shape) * 0.7
        value = self.constant(np.asarray(abs(array) + 0.2 if positive else array, self.dtype))
        self.constants.append(value)
        return value

    def constant(self, array):
        value = self.fresh(map(fixed, array.shape), array.dtype)
        if self.in_function or self.chance(0.25):
            tensor = numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
            return value
        self.initializers.append(numpy_helper.from_array(array, value.name))
        if not self.depth and array.dtype == self.dtype and self.chance(0.05):
            self.plan.overridable.append((value, array))
        return value

    def _as_value(self, given):
        if given is None or isinstance(given, Value):
            return given
        array = np.asarray(given)
        is_plain_float = array.dtype.kind == "f" and not isinstance(given, np.ndarray)
        return self.constant(array.astype(self.dtype) if is_plain_float else array)

    def op(self, op_type, *inputs, shape=None, dtype=None, **attrs):
        """One node. Its output has the shape that the inputs broadcast to, unless one is given."""
        inputs = [self._as_value(given) for given in inputs]
        shape = broadcast(*(value.shape for value in inputs)) if shape is None else shape
        result = self.fresh(shape, dtype or inputs[0].dtype)
        self.node(op_type, inputs, [result], **attrs)
        return result

    def node(self, op_type, inputs, outputs, domain="", **attrs):
        need(domain or onnx.defs.has(op_type, self.opset))
        need(all(v.rank <= 5 and max(product(v.shape)) <= 4000 for v in outputs))
        since, names = BECAME_INPUTS.get(op_type, (0, ""))
        if self.opset >= since:
            inputs = [*inputs, *(attrs.pop(name, None) for name in names.split())]
        names = [value.name if value else "" for value in map(self._as_value, inputs)]
        while names and not names[-1]:
            names.pop()
        node = helper.make_node(op_type, names, [v.name for v in outputs], domain=domain, **attrs)
        if self.chance(0.8):
            node.name = f"n_{outputs[0].name}"
        self.nodes.append(node)
        self.made += outputs
        return outputs

    def commuted(self, op_type, first, second):
        return self.op(op_type, *self.one_of((first, second), (second, first)))

    def grow(self, motifs, count):
        """Add `count` motifs, each a function of this draft and one of its values."""
        for _ in range(count * 20):
            x = self.values[-1] if self.chance(0.7) else self.rng.choice(self.values)
            lists = [
                self.nodes,
                self.initializers,
                self.constants,
                self.made,
                self.plan.overridable,
            ]
            lengths = list(map(len, lists))
            try:
                self.values.append(self.rng.choice(motifs)(self, x))
            except MisfitError:
                for items, length in zip(lists, lengths, strict=True):
                    del items[length:]
                continue
            count -= 1
            if not count:
                break
        return self.values[-1]

    def graph(self, inputs, outputs):
        return helper.make_graph(
            self.nodes, next(self.plan.names), inputs, outputs, self.initializers
        )
