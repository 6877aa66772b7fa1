"""Random patterns against random spellings of them, and against near misses. Runs are the judge.

An expression is a tuple of an operator and its operands, a number, or the name of an input.
"""

import os
import random
from functools import reduce

import numpy as np
import pytest

import graphedit as ge
from tests.support import run

DRAWS = 60 * int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
SHAPES = [(), (3,), (2, 1), (2, 3), (1, 2, 3)]
OPAQUE = ["Abs", "Sign"]


def drawn(rng, is_float, depth=3):
    if depth == 0 or (depth < 3 and rng.random() < 0.25):
        return rng.choice("abc")
    operand, number = drawn(rng, is_float, depth - 1), rng.choice([2, 3, -5, 7])
    number = number * rng.choice([1, 0.1, 0.25]) if is_float else number
    name = rng.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Pow", "Neg", "opaque"])
    if name in ("Neg", "opaque", "Pow"):
        return {"Neg": (name, operand), "Pow": (name, operand, 2)}.get(
            name, (rng.choice(OPAQUE), operand)
        )
    has_number = rng.random() < 0.35 or (name == "Div" and not is_float)
    return name, operand, number if has_number else drawn(rng, is_float, depth - 1)


def is_number(item):
    return isinstance(item, int | float)


def respelt(rng, item, is_float):
    """The same value, by laws that the matcher knows."""
    if not isinstance(item, tuple):
        return item
    name, *operands = item
    operands = [respelt(rng, operand, is_float) for operand in operands]
    first, last = operands[0], operands[-1]
    if rng.random() < 0.3:
        return name, *operands
    if name == "Pow":
        return "Mul", first, first
    if name == "Neg":
        return rng.choice([("Mul", first, -1), ("Sub", 0, first)])
    if name == "Sub":
        name, operands = "Add", [first, -last if is_number(last) else ("Neg", last)]
    elif name == "Div" and is_float:
        name, operands = "Mul", [first, 1 / last if is_number(last) else ("Reciprocal", last)]
    if name not in ("Add", "Mul"):
        return name, *operands
    flat = [x for o in operands for x in (o[1:] if isinstance(o, tuple) and o[0] == name else [o])]
    if name == "Mul" and is_float and rng.random() < 0.3:
        flat += [0.4, 2.5]
    rng.shuffle(flat)
    while len(flat) > 1:
        at = rng.randrange(len(flat) - 1)
        pair = flat[at : at + 2]
        folded = all(map(is_number, pair)) and (
            sum(pair) if name == "Add" else reduce(lambda a, b: a * b, pair)
        )
        flat[at : at + 2] = [folded if all(map(is_number, pair)) else (name, *pair)]
    return flat[0]


def spoilt(rng, item):
    """With one small change, which seldom keeps the value."""
    if is_number(item):
        return rng.choice([-item, item + 1, item * 2])
    if isinstance(item, str):
        return rng.choice(
            [*"abc", ("Neg", item), ("Mul", item, 2), ("Div", item, 2), ("Add", item, "c")]
        )
    name, *operands = item
    if len(operands) == 2 and name != "Pow" and rng.random() < 0.3:
        return rng.choice(["Add", "Sub", "Mul"]), *rng.sample(operands, 2)
    at = 0 if name == "Pow" else rng.randrange(len(operands))
    operands[at] = spoilt(rng, operands[at])
    return name, *operands


def spelt(op, item, tensors, constant=lambda number: number, made=None):
    if not isinstance(item, tuple):
        return constant(item) if is_number(item) else tensors[item]
    made = {} if made is None else made
    if item not in made:
        made[item] = op(item[0], *(spelt(op, x, tensors, constant, made) for x in item[1:]))
    return made[item]


def is_rewritten_rightly(rng, pattern, subject, dtype, *, with_axes):
    """Whether the last node matches. Whatever matches, anywhere, must keep its value and shape."""
    g, shapes = ge.new(17), {name: rng.choice(SHAPES) for name in "abc"}
    inputs = {name: g.add_input(name, dtype, shape) for name, shape in shapes.items()}

    def constant(number):
        return np.full([1] * rng.choice([0, 0, 1, 3] if with_axes else [0]), number, dtype)

    result = spelt(g.op, subject, inputs, constant)
    g.add_output(result)
    for node in g.nodes[:-1]:  # Some inner results have another reader.
        if rng.random() < 0.2:
            g.add_output(node.output)
    rule = ge.rule(lambda op, a, b, c: spelt(op, pattern, locals()), algebraic=True)(
        lambda op, a, b, c: spelt(op, pattern, locals())
    )
    is_matched = any(match.outputs[0] is result for match in g.matches(rule))
    before = g.to_model()
    g.rewrite(rule, once=True)
    numbers = np.random.default_rng(rng.randrange(2**32))
    feeds = {
        name: np.asarray(numbers.uniform(1, 6, shape) * numbers.choice([-1, 1], shape)).astype(
            dtype
        )
        for name, shape in shapes.items()
    }
    for actual, expected in zip(run(g, feeds), run(before, feeds), strict=True):
        assert actual.shape == expected.shape, (pattern, subject)
        # Near a pole, rounding decides.
        is_tame = np.abs(expected) < 1e9
        np.testing.assert_allclose(
            actual[is_tame], expected[is_tame], 1e-7, 1e-7, err_msg=f"{pattern} {subject}"
        )
    return is_matched


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_every_spelling_matches_and_keeps_its_value(dtype):
    missed = []
    for seed in range(DRAWS):
        rng = random.Random(seed)
        pattern = drawn(rng, dtype == np.float64)
        subject = respelt(rng, pattern, dtype == np.float64)
        if not is_rewritten_rightly(rng, pattern, subject, dtype, with_axes=False):
            missed.append((seed, pattern, subject))
    assert missed == []


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_what_matches_among_near_misses_keeps_its_value(dtype):
    matched = 0
    for seed in range(2 * DRAWS):
        rng = random.Random(-seed)
        pattern = drawn(rng, dtype == np.float64)
        subject = respelt(rng, spoilt(rng, pattern) if seed % 3 else pattern, dtype == np.float64)
        matched += is_rewritten_rightly(rng, pattern, subject, dtype, with_axes=True)
    assert DRAWS / 3 < matched < 1.8 * DRAWS
