"""A damaged transformer block gives a result or a refusal, and never another exception."""

import os
import random
from contextlib import suppress

import numpy as np
from onnx import numpy_helper

import graphedit as ge
from tests.differential.blocks import block_subject
from tests.support import data

KINDS = ("attention", "rms_norm", "rotary_embedding")
PASSES = [getattr(ge.passes, f"{way}_{kind}") for way in ("fuse", "decompose") for kind in KINDS]


def damage(proto, rng):
    node, kind = rng.choice(proto.node), rng.randrange(7)
    names = [
        "",
        "missing",
        *(name for other in proto.node for name in (*other.input, *other.output)),
    ]
    if kind == 0:
        node.input[rng.randrange(len(node.input))] = rng.choice(names)
    elif kind == 1:
        del node.input[-1]
    elif kind == 2 and node.attribute:
        setting = rng.choice(node.attribute)
        setting.i, setting.f = rng.choice([-9, 0, 1, 7]), rng.choice([-1.0, 0.0, np.nan])
        setting.ints[:] = [rng.randint(-2, 4) for _ in setting.ints[rng.randrange(2) :]]
    elif kind == 3 and proto.initializer:
        weight = rng.choice(proto.initializer)
        dtype = rng.choice([numpy_helper.to_array(weight).dtype, np.float32, np.int64])
        array = np.full(rng.choice([(), (0,), (1,), (2, 2)]), rng.choice([0, -1, 9]), dtype)
        weight.CopyFrom(numpy_helper.from_array(array, weight.name))
    elif kind == 4:
        rng.choice(proto.input).type.tensor_type.ClearField(rng.choice(["shape", "elem_type"]))
    elif kind == 5:
        rng.choice(rng.choice(proto.input).type.tensor_type.shape.dim).dim_value = rng.choice(
            [0, 1, 5]
        )
    else:
        node.output[0] = ""


def test_damaged_blocks():
    changed, count = 0, 300 * int(os.environ.get("GRAPHEDIT_EFFORT", 1))
    for seed in range(count):
        proto = block_subject(seed).model
        damage(proto.graph, random.Random(seed))
        g = ge.load(proto)
        before = data(g)
        for step in PASSES:
            with suppress(ge.GraphEditError):
                g.apply(step)
        changed += data(g) != before
    assert changed > count / 8
