"""Judging a lowering on nodes with drawn settings, of which it may decline some."""

import numpy as np
from onnx import printer

from graphedit import EditError
from graphedit.rewrite.rules import DeclinedError
from graphedit.targets import lowerings
from tests.support import run
from tests.targets.lowerings.drawing import EFFORT
from tests.targets.lowerings.support import assert_equal_outputs, assert_lowers, lowered


def normal(rng, *shape, dtype=np.float32):
    return np.asarray(rng.standard_normal(shape), dtype)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def some_axes(rng, rank):
    return [axis for axis in range(rank) if rng.random() < 0.4] * (rng.random() < 0.6)


def assert_lowers_drawn(lowering, draw, count=12, declines=None, judge=None):
    """`count` of the nodes are lowered. Those that are not must give a reason with `declines`.

    `draw(rng)` gives a model and its feeds. `judge` runs the model, if not onnxruntime.
    """
    done = 0
    for seed in range(40 * count * EFFORT):
        model, feeds = draw(np.random.default_rng(seed))
        try:
            if judge is None:
                assert_lowers(lowering, model, feeds)
            else:
                assert_equal_outputs(run(lowered(lowering, model), feeds), judge(model, feeds))
            done += 1
        except Exception as error:
            if not isinstance(error, EditError) or not any(d in str(error) for d in declines or ()):
                error.add_note(f"Seed {seed}: {printer.to_text(model.graph.node[-1])}")
                raise
        if done == count * EFFORT:
            return
    raise AssertionError(f"It lowered only {done}.")


def each_that_applies(operator, model, many_feeds):
    """The lowerings that did not decline. Each of them has given the right result."""
    applied = []
    for lowering in lowerings.by_operator()[operator]:
        try:
            assert_lowers(lowering, model, *many_feeds)
        except DeclinedError:
            continue
        except Exception as error:
            error.add_note(f"{lowering}: {printer.to_text(model)}")
            raise
        applied.append(lowering)
    return applied
