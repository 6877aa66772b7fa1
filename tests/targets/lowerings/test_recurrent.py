from functools import partial

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings.recurrent import settings, steps
from tests.support import floats, ops, refused, run
from tests.targets.lowerings.drawn import assert_lowers_drawn, normal, pick
from tests.targets.lowerings.support import Fixed, assert_equal_outputs, lowered, one_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
NUMBERS = {"Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2, "LeakyRelu": 1, "Elu": 1}
NAMES = [*NUMBERS, "ThresholdedRelu", "Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"]
UNSURE = ["runtimes differ"]


def draw_activations(rng, operator, directions):
    names = [pick(rng, *NAMES) for _ in range(FUNCTIONS[operator] * directions)]
    counts = [2 if operator == "RNN" else NUMBERS.get(n, n == "ThresholdedRelu") for n in names]
    alphas, betas = ([rng.uniform(0.2, 0.8) for n in counts if n > i] or None for i in (0, 1))
    return {"activations": names, "activation_alpha": alphas, "activation_beta": betas}


def draw(operator, rng, free=(), **attrs):
    direction = pick(rng, "forward", "reverse", "bidirectional")
    ways, (length, batch, width, hidden) = 1 + (len(direction) > 7), rng.integers(1, 4, 4).tolist()
    rows = GATES[operator] * hidden

    def maybe(*shape):
        value = normal(rng, *shape) / 2
        return pick(rng, value, Fixed(value), None)

    lengths = rng.integers(0, length + 1, batch).astype(np.int32)
    operands = [
        normal(rng, length, batch, width),
        Fixed(normal(rng, ways, rows, width) / 2),
        pick(rng, np.asarray, Fixed)(normal(rng, ways, rows, hidden) / 2),
        maybe(ways, 2 * rows),
        pick(rng, None, None, lengths, Fixed(lengths), Fixed(lengths * 0 + length)),
        maybe(ways, batch, hidden),
    ]
    attrs |= {"direction": direction, "hidden_size": hidden, "clip": pick(rng, None, 0.6)}
    if operator == "LSTM":
        operands += [maybe(ways, batch, hidden), maybe(ways, 3 * hidden)]
        attrs["input_forget"] = pick(rng, 0, 0, 1)
    if operator == "GRU":
        attrs["linear_before_reset"] = pick(rng, 0, 1)
    if rng.random() < 0.5:
        attrs |= draw_activations(rng, operator, ways)
    outputs = [
        pick(rng, name, name, None) for name in ["all", "h", "c"][: 2 + (operator == "LSTM")]
    ]
    outputs = outputs if any(outputs) else 1
    free, opset = pick(rng, (), free), pick(rng, 11, 14, 22)
    return one_node(operator, *operands, opset=opset, free=free, outputs=outputs, **attrs)


@pytest.mark.parametrize("operator", GATES)
def test_unrolled(operator):
    assert_lowers_drawn(steps.recurrence_unrolled, partial(draw, operator, free=(1,)), 12, UNSURE)


@pytest.mark.parametrize("operator", GATES)
def test_as_scan(operator):
    assert_lowers_drawn(steps.recurrence_as_scan, partial(draw, operator, free=(0, 1)), 5, UNSURE)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize(
    "each",
    [
        settings.recurrence_with_time_first,
        settings.recurrence_for_each_direction,
        settings.recurrence_running_forward,
        settings.recurrence_for_each_row,
    ],
    ids=lambda each: each["RNN"].name,
)
def test_plainer_settings(operator, each):
    assert_lowers_drawn(
        each[operator], partial(draw, operator), 3, ["already", "one direction", *UNSURE]
    )


def lstm(x, start=None, **attrs):
    weights = (Fixed(floats(2, *shape)) for shape in [(12, x.shape[2]), (12, 3), (24,)])
    attrs |= {"hidden_size": 3, "direction": "bidirectional", "outputs": 3}
    return one_node("LSTM", x, *weights, None, start, start, **attrs)


@pytest.mark.parametrize(
    "lowering",
    [
        steps.recurrence_unrolled,
        steps.recurrence_as_scan,
        settings.recurrence_with_time_first["LSTM"],
        settings.recurrence_running_forward["LSTM"],
        settings.recurrence_for_each_row["LSTM"],
    ],
)
def test_batch_first(lowering):
    x, start = floats(4, 5, 6), floats(2, 5, 3)
    whole, hidden, cell = run(*lstm(x, start))
    proto, feeds = lstm(x.swapaxes(0, 1).copy(), start.swapaxes(0, 1).copy(), layout=1)
    expected = [whole.transpose(2, 0, 1, 3), hidden.swapaxes(0, 1), cell.swapaxes(0, 1)]
    assert_equal_outputs(run(lowered(lowering, proto), feeds), expected)


@pytest.mark.parametrize(("free", "scans", "length"), [((1,), 0, 4), ((0, 1), 2, 7)])
def test_free_sizes_stay_free(free, scans, length):
    proto, _ = lstm(floats(4, 2, 6), free=free, opset=7 if free == (1,) else 13)
    g = ge.load(proto).lower("LSTM")
    assert (ops(g)["LSTM"], ops(g)["Scan"]) == (0, scans)
    for batch in (1, 5):
        feeds = {"x0": floats(length, batch, 6)}
        assert_equal_outputs(run(g, feeds), run(proto, feeds))


def test_what_lies_past_a_row_s_length_does_not_matter():
    x, weights = floats(3, 2, 2), Fixed(floats(1, 6, 2))
    x[1:, 0] = np.nan
    lengths = np.int32([1, 3])
    proto, feeds = one_node(
        "GRU", x, weights, weights, None, lengths, hidden_size=2, direction="reverse", outputs=2
    )
    results = run(ge.load(proto).lower("GRU"), feeds)
    assert all(np.isfinite(each).all() for each in results)
    assert_equal_outputs(results, run(proto, feeds))


def test_refusals():
    g = ge.load(lstm(floats(5000, 1, 1))[0])
    with refused(g, "LOWERED_NODES"):
        g.lower("LSTM", "Scan", "Loop")
    weights = Fixed(floats(1, 2, 2))
    g = ge.load(one_node("RNN", floats(2, 1, 2), weights, weights, activations=["LeakyRelu"])[0])
    with refused(g, "runtimes differ on the alpha or beta of its LeakyRelu"):
        g.lower("RNN")
