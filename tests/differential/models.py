"""A model and its inputs: drawn from a seed, or read from a file."""

import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from tests.differential import nesting
from tests.differential.drafts import RUNS, Draft, Plan, fixed

# Each symbol's size in the four runs. The last three broadcast with 4, with N and with L.
SYMBOLS = {
    "N": (1, 1, 3, 4),
    "L": (1, 5, 2, 4),
    "E": (2, 4, 6, 3),
    "W": (1, 4, 4, 1),
    "M": (1, 1, 1, 4),
    "K": (1, 5, 1, 1),
}
# Opset 22 is the last that the oldest supported onnxruntime has all kernels for.
OPSETS = [9, 10, 11, 12, 13, 13, 14, 15, 16, 17, 17, 18, 18, 19, 20, 20, 20, 21, 21, 22, 22]
MAGNITUDES = (2, 1, 2, 5)
# Products and squares of such values overflow in float16.
LARGE = 3000


class Subject(NamedTuple):
    model: onnx.ModelProto
    many_feeds: list
    # Whether its `value_info` may be untrue.
    is_stale: bool = False
    # Whether its Q/DQ nodes round, so that it computes something else without them.
    is_rounded: bool = False


def add_float_input(plan, dims):
    sizes = [SYMBOLS.get(dim) or fixed(dim) for dim in dims]
    arrays = [
        np.asarray(plan.numbers.standard_normal([size[run] for size in sizes]) * scale, plan.dtype)
        for run, scale in enumerate(MAGNITUDES)
    ]
    unnamed = [None if dim in SYMBOLS and plan.rng.random() < 0.15 else dim for dim in dims]
    return plan.add_input(arrays, unnamed)


def _inputs(plan):
    rng = plan.rng
    later = [1, 1, 2, 3, 4, 4, 4, *["L", "L", "E", "W"] * (rng.random() < 0.7)]
    dims = [
        rng.choice(["N", "N", "N", 1, 1, 2]),
        *rng.choices(later, k=rng.choice([0, 1, 1, 2, 2, 3])),
    ]
    values = [add_float_input(plan, dims)]
    if rng.random() < 0.4:
        stretching = {"N": "M", "L": "K", 4: "W"}
        others = [rng.choice([dim, dim, 1, stretching.get(dim, dim)]) for dim in dims]
        values.insert(0, add_float_input(plan, others[rng.choice([0, 0, len(dims) - 1]) :]))
    return values


def outputs_of(draft):
    """The last tensor, most of those that nothing reads, and a few that are read."""
    read = {name for node in draft.nodes for name in node.input}
    ends = [v for v in draft.values if v in draft.made and v.name not in read and draft.chance(0.8)]
    inner = [value for value in draft.made if draft.chance(0.04)]
    return list(dict.fromkeys([draft.values[-1], *ends, *inner]))


def _feed_overridables(plan):
    for value, default in plan.overridable:
        plan.inputs.append(value.info(default.shape))
        if default.shape != (4,) or default[0] != 1:  # Resize's scales decide a shape.
            for feeds in plan.feeds[RUNS // 2 :]:
                feeds[value.name] = np.asarray(default * 1.5, default.dtype)


def random_subject(seed):
    rng = random.Random(seed)
    plan = Plan(rng, rng.choice(OPSETS), np.float16 if rng.random() < 0.15 else np.float32)
    draft = Draft(plan, _inputs(plan))
    draft.grow(nesting.MOTIFS, rng.randint(2, 6))
    _feed_overridables(plan)
    outputs = outputs_of(draft)
    graph = draft.graph(plan.inputs, [value.info([None] * value.rank) for value in outputs])
    imports = [helper.make_opsetid("", plan.opset)]
    model = helper.make_model(graph, opset_imports=imports, functions=plan.functions)
    model.ir_version = max(helper.find_min_ir_version_for(imports), 9 if plan.functions else 4)
    if plan.functions:
        model.opset_import.add(domain=nesting.DOMAIN, version=1)

    is_stale = draft.chance(0.15)
    if is_stale or draft.chance(0.2):
        for value in draft.made:
            # Stale sizes are as if the inputs had been freed after an export at size 1.
            dims = [size[0] if is_stale else None for size in value.shape]
            if value not in outputs and draft.chance(0.6):
                model.graph.value_info.append(value.info(dims))

    many_feeds = plan.feeds
    if plan.dtype == np.float16:
        defaults = {value.name for value, _ in plan.overridable}
        large = {
            name: array * LARGE if array.dtype == np.float16 else array
            for name, array in plan.feeds[2].items()
            if name not in defaults
        }
        many_feeds = [*many_feeds, large]
    return Subject(model, many_feeds, is_stale)


def _values(info, size, level, rng):
    tensor = info.type.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else size for dim in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape) * 2 if level else rng.random(shape) + 1, dtype)
    # Nothing tells what an integer is for, so wide and narrow ranges are both tried.
    whole = rng.integers(*[(1, 2), (0, 2), (1, 4), (0, 1)][level], shape)
    return np.asarray(whole.astype(str).astype(object) if dtype.kind == "O" else whole, dtype)


def stored_subject(path):
    """The feeds that the model cannot run on are dropped later."""
    model, rng = onnx.load(path), np.random.default_rng(0)
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = [info for info in model.graph.input if info.name not in defaults]
    many_feeds = [
        {info.name: _values(info, size, level, rng) for info in inputs}
        for size, level in [(1, 1), (2, 2), (3, 1), (4, 0), (1, 0), (8, 3)]
    ]
    return Subject(model, many_feeds)
