"""The comparison of optimizers tells right results from wrong ones, and counts only the right."""

import sys

import onnx
import pytest

from tests.support import NESTED, floats, model
from zoo import cache
from zoo.optimizing import latency
from zoo.optimizing.outcomes import Outcome, Subject, node_count
from zoo.optimizing.table import Ratios, ratios, targets

FEEDS = [{"x": floats(size, 4)} for size in (1, 3, 0)]


@pytest.fixture
def saved(tmp_path):
    def save(nodes, output="y"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(model(f"(float[N,4] x) => (float[N,4] {output}) {{ {nodes} }}"), path)
        return path

    return save


@pytest.fixture
def subject(saved):
    return Subject("tiny", saved("a = Identity(x) y = Relu(a)"), FEEDS, FEEDS[0])


@pytest.mark.parametrize(
    ("nodes", "output", "fault"),
    [
        ("y = Relu(x)", "y", ""),
        ("y = Abs(x)", "y", "Wrong"),
        ("z = Relu(x)", "z", "Other"),
        ("s = Constant<value_ints = [1, 4]>() a = Reshape(x, s) y = Relu(a)", "y", "Does"),
    ],
)
def test_a_result_is_judged_at_every_size(subject, saved, nodes, output, fault):
    assert subject.fault_of(saved(nodes, output)).partition(" ")[0] == fault


def test_nodes_count_in_bodies_and_constants_do_not(saved, tmp_path):
    onnx.save(model(NESTED), tmp_path / "nested.onnx")
    assert node_count(tmp_path / "nested.onnx") == 7
    assert node_count(saved("c = Constant<value_float = 2.0>() y = Mul(x, c)")) == 1


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_a_tool_is_measured_and_its_failure_is_an_outcome(subject, monkeypatch):
    monkeypatch.setattr(latency, "_SECONDS", 0)
    outcome = subject.outcome("graphedit")
    assert (outcome.fault, outcome.nodes) == ("", 1)
    assert min(outcome.cpu, outcome.latency) > 0 and outcome.size < subject.path.stat().st_size
    subject.path.write_text("no model")
    assert subject.outcome("graphedit") == Outcome("Fails")


def test_a_peers_outcome_is_reused_while_the_model_is_the_same(subject, tmp_path, monkeypatch):
    counts = iter(range(9))
    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    monkeypatch.setattr(Subject, "outcome", lambda self, tool: Outcome(nodes=next(counts)))
    found = [subject.peer_outcome("onnxsim", reuse=reuse).nodes for reuse in (True, True, False)]
    subject.path.write_text("another model")
    assert [*found, subject.peer_outcome("onnxsim", reuse=True).nodes] == [0, 0, 1, 2]


def test_each_figure_is_compared_with_the_best_right_peer():
    ours, wrong = Outcome("", 50, 1, 2, latency=1.2), Outcome("Wrong", 1, 1, 1)
    peers = [Outcome("", 100, 9, 30), Outcome("", 200, 2, 90), wrong, Outcome("Fails")]
    assert ratios(ours, peers) == Ratios(nodes=0.5, cpu=2, memory=15)
    assert ratios(ours, [wrong]) is ratios(wrong, peers) is None
    met = [row[-1] for row in targets([ours], [ratios(ours, peers)])]
    assert met == [True, True, False, True, False, False]
