"""Selections and tabular reports as data frames."""

import sys

import pytest

import graphedit as ge
from tests.structure.test_blocks import transformer
from tests.support import CHAIN, graph

NO_NEG = ge.Target("chip", ops=["Relu", "Tanh"])


def edited():
    return graph(CHAIN).node("n_b").replace("Abs").graph.apply(ge.passes.remove_unused)


@pytest.mark.parametrize(
    ("make", "column", "values"),
    [
        (lambda g: g.nodes[1:], "op_type", ["Neg", "Tanh"]),
        (lambda g: g.nodes[:1], "shape", [("N", 4)]),
        (lambda g: g.find("Conv"), "op_type", []),
        (lambda g: g.inputs, "readers", [["n_a"]]),
        (lambda g: g.stats(), "nodes", [1, 1, 1]),
        (lambda g: g.diff(edited()), "details", ["operator Neg → Abs"]),
        (lambda g: g.diff(g), "action", []),
        (lambda g: g.compare(edited(), runs=0), "verdict", ["different"]),
        (lambda g: g.audit(NO_NEG), "node", ["n_b"]),
        (lambda g: g.partition(NO_NEG), "on_target", [True, False, True]),
        (lambda g: g.split("a"), "nodes", [1, 2]),
        (lambda g: edited().history[:1], "added_ops", [{"Abs": 1}]),
        (lambda g: edited().history[0], "removed", [1]),
        (lambda g: g.cost({"N": 1}), "peak_activation_bytes", [32] * 3),
        (lambda g: g.cost().by_scope, "scope", []),
        (lambda g: g.activations({"x": [[-1, 0, 1, 2]]}), "count", [4] * 4),
        (lambda g: transformer(2).blocks(), "copies", [2]),
        (lambda g: transformer(2).blocks()[0], "nodes", [18, 18]),
    ],
)
def test_a_frame_has_a_row_for_each_item(make, column, values):
    assert make(graph(CHAIN)).to_dataframe()[column].tolist() == values


def test_cuts_have_their_names():
    cuts = ge.example().cut_points()
    assert cuts.to_dataframe().tensor.tolist() == cuts.names != []


def test_without_pandas_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ge.GraphEditError, match="pip install pandas"):
        graph(CHAIN).nodes.to_dataframe()
