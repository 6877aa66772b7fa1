"""`verify(runner=)`, with runtimes that are onnxruntime plus a fault."""

import os

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.verify.elsewhere import search
from tests.support import CHAIN, LOOP, floats, graph, run

pytestmark = pytest.mark.filterwarnings("error::graphedit.VerificationWarning")
FEEDS = {"x": floats(3, 4)}


class Runtime:
    """`fault(g)` edits each model that it is handed."""

    def __init__(self, fault=lambda g: None, answer=lambda results: results):
        self.fault, self.answer, self.paths = fault, answer, []

    def __call__(self, path, feeds):
        self.paths.append(path)
        onnx.checker.check_model(path, full_check=True)
        g = ge.load(onnx.load(path))
        assert set(feeds) == set(g.inputs.names)
        names = g.outputs.names
        self.fault(g)
        return self.answer(dict(zip(names, run(g, feeds), strict=True)))


def scale(g, name, factor):
    if name in g:
        node = g.node(f"n_{name}")
        node.replace_with(g.op(node.op_type, *node.inputs, **node.attrs) * factor)


def scaling(name, factor=1.5):
    return lambda g: scale(g, name, factor)


def in_half(g, but=()):
    for node in [node for node in g.nodes if node.output.dtype == np.float32]:
        if node.output.name not in but:
            exact = g.op(node.op_type, *node.inputs, **node.attrs)
            node.replace_with(exact.astype(np.float16).astype(np.float32))


def layers(count=16):
    """Residual blocks of three nodes each."""
    lines = [
        f"m{i} = MatMul(h{i}, w) t{i} = Tanh(m{i}) h{i + 1} = Add(h{i}, t{i})" for i in range(count)
    ]
    text = f"(float[N,4] x) => (float[N,4] y) {{ h0 = Neg(x) {' '.join(lines)} y = Neg(h{count}) }}"
    return graph(text, w=floats(4, 4) / 4)


def failure(g, runner, feeds=FEEDS, reference=None, **options):
    with pytest.raises(ge.VerificationError) as caught:
        g.verify(reference or g, feeds, runner=runner, **options)
    assert not any(os.path.exists(os.path.dirname(path)) for path in runner.paths)
    return caught.value


def test_a_right_runtime_gets_one_file_and_few_calls():
    g, runner = layers(), Runtime()
    assert g.verify(g, FEEDS, runner=runner) is g
    assert len(runner.paths) == 1
    runner = Runtime()
    g.copy().lower("Neg").verify(g, runner=runner)
    assert len(runner.paths) == 3 and len(set(runner.paths)) == 1
    assert not os.path.exists(os.path.dirname(runner.paths[0])) and not g.history


@pytest.mark.parametrize("name", ["h0", "m0", "t7", "h12", "y"])
def test_the_wrong_node_is_found_in_one_more_call(name):
    runner = Runtime(scaling(name))
    error = failure(layers(), runner)
    assert error.first_divergence == name and f"n_{name}" in str(error)
    assert len(runner.paths) == 2


def test_a_small_fault_comes_before_a_later_large_one():
    runner = Runtime(lambda g: [scale(g, "t2", 1.01), scale(g, "t9", 3.0)])
    assert failure(layers(), runner).first_divergence == "t2"


def test_a_fault_that_reaches_no_output_is_passed_over():
    g = graph(
        "(float[N,4] x) => (float[N,4] y) { a = Neg(x) s = Sign(a) b = Exp(x) y = Add(s, b) }"
    )
    runner = Runtime(lambda g: [scale(g, "a", 2.0), scale(g, "b", 2.0)])
    assert failure(g, runner).first_divergence == "b"


def test_the_node_that_amplifies_a_fault_is_not_blamed():
    g = graph(
        "(float[N,4] x) => (float[N,4] y) <float k = {1000}> "
        "{ e = Neg(x) a = Neg(e) d = Sub(a, x) m = Mul(d, k) y = Add(m, x) }"
    )
    assert failure(g, Runtime(scaling("a", 1.00005))).first_divergence == "a"


def test_large_tensors_come_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(search, "_ROOM", 6 * FEEDS["x"].nbytes)
    counts = []
    runner = Runtime(scaling("t9"), lambda results: counts.append(len(results)) or results)
    assert failure(layers(), runner).first_divergence == "t9"
    assert max(counts) <= 7 and len(counts) <= 5


@pytest.mark.parametrize("block", [0, 5, 15])
def test_a_fault_that_exposing_takes_away_is_found_by_cutting(block):
    def fuses_wrongly(g):
        if f"t{block}" in g and not g.tensor(f"m{block}").is_output:
            scale(g, f"t{block}", 1.5)

    runner = Runtime(fuses_wrongly)
    error = failure(layers(), runner)
    assert error.first_divergence == f"t{block}" and "fuse" in str(error)
    assert len(runner.paths) <= 10


def test_a_runtime_that_takes_one_output_only():
    def single(g):
        assert len(g.outputs) == 1
        scale(g, "m11", 1.5)

    runner = Runtime(single)
    assert failure(layers(), runner).first_divergence == "m11"
    assert len(runner.paths) <= 10


def test_a_runner_that_ignores_the_files_outputs_is_told_so():
    runner = Runtime(scaling("t3"), lambda results: {"y": results["y"]})
    error = failure(layers(), runner)
    assert error.first_divergence is None and "all of that file's outputs" in str(error)
    assert len(runner.paths) <= 5


def test_the_node_that_makes_a_runner_raise():
    def lacks_it(g):
        if "t6" in g:
            raise NotImplementedError("no kernel")

    runner = Runtime(lacks_it)
    error = failure(layers(), runner)
    assert error.first_divergence == "t6" and "NotImplementedError: no kernel" in str(error)
    assert isinstance(error.__cause__, NotImplementedError) and len(runner.paths) <= 9


def test_a_runner_that_always_raises_blames_no_node():
    runner = Runtime(lambda g: 1 / 0)
    error = failure(layers(), runner)
    assert error.first_divergence is None and "ZeroDivisionError" in str(error)
    assert len(runner.paths) == 2


def test_half_precision():
    g, loose = layers(), {"rtol": 2e-2, "atol": 2e-2}
    g.verify(g, FEEDS, runner=Runtime(in_half), **loose)
    assert "half precision" in str(failure(g, Runtime(in_half)))
    runner = Runtime(lambda g: [in_half(g, but=["t9"]), scale(g, "t9", 1.5)])
    assert failure(g, runner, **loose).first_divergence == "t9"


def test_an_atol_for_a_small_output_does_not_blame_large_tensors():
    g = graph(
        "(float[N,4] x) => (float[N,4] y) <float k = {3000}> "
        "{ a = Mul(x, k) b = Div(a, k) c = Tanh(b) y = Neg(c) }"
    )
    runner = Runtime(lambda g: [in_half(g, but=["c"]), scale(g, "c", 1.5)])
    assert failure(g, runner, rtol=0, atol=1e-2).first_divergence == "c"


def test_roundings_that_add_up_are_called_that():
    def drifts(g):
        for index in range(40):
            scale(g, f"a{index}", 1.0005)

    body = " ".join(f"a{i + 1} = Neg(a{i})" for i in range(40))
    g = graph(f"(float[N,4] x) => (float[N,4] a40) {{ a0 = Neg(x) {body} }}")
    error = failure(g, Runtime(drifts), rtol=1e-2, atol=0)
    assert "roundings add up" in str(error) and error.first_divergence


@pytest.mark.parametrize(
    "answer",
    [
        lambda r: {"y": r["y"].tolist(), "i": r["i"].tolist(), "latency": "3 ms"},
        lambda r: {"y": r["y"].astype(np.float16), "i": r["i"].astype(np.int32)},
        lambda r: {"i": r["i"].astype(np.float32), "y": r["y"].astype(np.float64)},
        lambda r: list(r.values()),
    ],
)
def test_answers_in_other_forms(answer):
    g = graph("(float[N,4] x) => (float[N,4] y, int64[1,4] i) { y = Exp(x) i = ArgMax(x) }")
    g.verify(g, FEEDS, runner=Runtime(answer=answer))
    assert failure(g, Runtime(scaling("y"), answer)).first_divergence == "y"


def test_a_fraction_does_not_pass_for_an_integer():
    g = graph("(float[N,4] x) => (int64[1,4] i) { i = ArgMax(x) }")
    assert failure(g, Runtime(answer=lambda r: {"i": r["i"] + 0.5})).first_divergence == "i"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "returned None"),
        ({"out": 1}, "gave no 'y'. It gave 'out'"),
        ([1, 2], "returned 2 results"),
        ({"y": None}, "no array"),
    ],
)
def test_answers_that_are_no_outputs(answer, message):
    with pytest.raises(ge.RunError, match=message):
        graph(CHAIN).verify(graph(CHAIN), runner=lambda path, feeds: answer)


def test_a_runner_must_be_a_function():
    with pytest.raises(ge.RunError, match="function of"):
        graph(CHAIN).verify(graph(CHAIN), runner="qnn")


def test_a_runner_may_write_into_its_feeds():
    def runner(path, feeds):
        results = ge.load(path).run(feeds)
        feeds["x"][:] = 0
        return results

    feeds = {"x": floats(3, 4)}
    graph(CHAIN).verify(graph(CHAIN), feeds, runner=runner)
    assert np.array_equal(feeds["x"], floats(3, 4))


def test_a_wrong_edit_costs_no_search_through_the_runner():
    g, runner = layers(), Runtime()
    g.node("n_t4").replace("Sigmoid")
    error = failure(g, runner, reference=layers())
    assert error.first_divergence == "t4" and "the edit is the cause" in str(error)
    assert len(runner.paths) == 1


def test_an_edit_that_only_aimed_inputs_show():
    g = graph(CHAIN.replace("Tanh", "Abs"))
    reference = g.copy()
    g.node("n_a").replace("Clip", g.inputs[0], 0.0, 50.0)
    runner = Runtime()
    assert failure(g, runner, None, reference).first_divergence == "a"
    assert len(runner.paths) == 4


def test_a_model_that_only_the_runner_can_run():
    reference = layers(4)
    g = reference.copy()
    node = g.node("n_t1")
    node.replace_with(g.op("Tanh", node.inputs[0], domain="vendor"))

    def knows_it(g):
        for node in [node for node in g.nodes if node.domain]:
            node.replace_with(g.op.Tanh(node.inputs[0]))

    g.verify(reference, runner=Runtime(knows_it))
    runner = Runtime(lambda g: [knows_it(g), scale(g, "m3", 1.5)])
    assert failure(g, runner, reference=reference).first_divergence == "m3"


def test_a_fault_in_a_body_is_its_nodes():
    g = graph(LOOP)
    runner = Runtime(lambda g: g.find("Sub").replace("Add"))
    assert failure(g, runner).first_divergence == "y"


def test_a_fault_in_what_follows_from_weights():
    text = "(float[N,4] x) => (float[N,4] y) { v = Neg(w) a = Relu(x) y = MatMul(a, v) }"
    assert failure(graph(text, w=floats(4, 4)), Runtime(scaling("v"))).first_divergence == "v"


def test_external_weights_reach_the_runner(tmp_path):
    text = "(float[N,4] x) => (float[N,900] y) { a = MatMul(x, w) y = Tanh(a) }"
    graph(text, w=floats(4, 900)).save(tmp_path / "m.onnx", external_data=True)
    before = sorted(tmp_path.iterdir())
    assert failure(ge.load(tmp_path / "m.onnx"), Runtime(scaling("a"))).first_divergence == "a"
    assert sorted(tmp_path.iterdir()) == before
