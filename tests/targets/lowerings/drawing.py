"""Every lowering of an operator, judged on nodes with drawn settings, types and free sizes."""

import os
import random
from functools import cache

import numpy as np
import onnx

import graphedit as ge
from graphedit.core.mutate.editing import group
from graphedit.rewrite.rules import DeclinedError
from graphedit.targets import applying, lowerings
from graphedit.targets.lowerings.registry import operator_name
from tests.support import run
from tests.targets.lowerings.support import Fixed, assert_equal_outputs, one_node

EFFORT = int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
NUMBERS = [np.float32] * 4 + [np.float64, np.int64, np.int32]
ANY = [*NUMBERS, np.bool_, np.uint8]


def seeds(count):
    return range(count * EFFORT)


@cache
def runs_opset(opset):
    try:
        run(*one_node("Relu", np.ones(1, np.float32), opset=opset))
    except Exception:  # Each library has its own error for an opset that is too new.
        return False
    return True


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.arrays = np.random.default_rng(seed)

    def chance(self, odds=0.5):
        return self.random() < odds

    def opset(self, first=7):
        usual = {first, 9, 11, 12, 13, 17, 18, 21, 23}
        self.version = self.choice(sorted(n for n in usual if n >= first and runs_opset(n)))
        return self.version

    def shape(self, least=0, most=4):
        return [self.choice([1, 1, 2, 3, 4, 5]) for _ in range(self.randint(least, most))]

    def data(self, shape, types=(np.float32,)):
        """Before opset 13, many operators take few types."""
        dtype = self.choice(types) if self.version >= 13 or len(types) == 1 else np.float32
        if dtype in (np.float32, np.float64):
            return np.asarray(self.arrays.standard_normal(shape), dtype)
        low, high = {np.bool_: (0, 2), np.uint8: (0, 9)}.get(dtype, (-4, 5))
        return np.asarray(self.arrays.integers(low, high, shape), dtype)

    def spelt(self, axis, rank):
        return axis - rank if self.version >= 11 and self.chance() else axis

    def axis(self, rank):
        return self.spelt(self.randrange(rank), rank)

    def axes(self, rank, least=1):
        chosen = self.sample(range(rank), self.randint(least, rank))
        return [
            self.spelt(axis, rank) for axis in (chosen if self.version >= 11 else sorted(chosen))
        ]

    def indices(self, size, shape):
        least = -size if self.version >= 11 and self.chance() else 0
        return np.asarray(self.arrays.integers(least, size, shape))

    def operand(self, value, since=0, odds=0.3):
        """Fed, or else constant."""
        value = np.asarray(value)
        return value if self.version >= since and self.chance(odds) else Fixed(value)

    def node(self, operator, *inputs, loose=(0,), **settings):
        """Half the time, some sizes of the inputs at the places `loose` are free."""
        model, feeds = one_node(operator, *inputs, opset=self.version, **settings)
        if self.chance():
            for info in model.graph.input:
                for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                    if int(info.name[1:]) in loose and self.chance(0.4):
                        dim.dim_param = f"{info.name}_{axis}"
            for dim in (d for info in model.graph.output for d in info.type.tensor_type.shape.dim):
                dim.Clear()
        return model, feeds


def applied(lowering, model):
    """None if it declines. Any other error is a fault."""
    g = ge.load(model)
    (node,) = g.find()
    try:
        with group(g, "lower"):
            applying.apply(lowering, node)
    except ge.EditError as error:
        if isinstance(error, DeclinedError) or "needs opset" in str(error):
            return None
        raise
    made = {operator_name(each) for each in g.find()} - {"Constant", "Identity"}
    assert made <= {*lowering.always, *lowering.sometimes}, f"{lowering} makes {made}"
    return g


def assert_all_lower(operator, draw_node, draws=10, unreached=()):
    """No lowering is wrong, and each is used but for the `unreached`."""
    ways, count = lowerings.by_operator()[operator], 0
    ways = [way for way in ways if way.build.__module__.split(".")[3] in _FAMILIES]
    unused = {way.name for way in ways} - set(unreached)
    while count < draws * EFFORT or (unused and count < 400):
        model, feeds = draw_node(Draw(count), operator)
        count, expected = count + 1, None
        for way in ways if count <= draws * EFFORT else [w for w in ways if w.name in unused]:
            try:
                if (g := applied(way, model)) is None:
                    continue
                expected = expected or run(model, feeds)
                g.check()
                assert_equal_outputs(run(g, feeds), expected)
            except Exception as error:
                error.add_note(f"{way} at draw {count - 1}\n{onnx.printer.to_text(model)}")
                raise
            unused.discard(way.name)
    assert not unused


_FAMILIES = "movement", "norms", "reductions"
