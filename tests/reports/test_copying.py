"""Reports can be copied, and sent to another process."""

import copy
import pickle

import numpy as np
import pytest

import graphedit as ge
from tests.structure.test_blocks import transformer
from tests.support import CALL_IN_IF, NESTED, data, graph, model, refused


def pickled(subject):
    return pickle.loads(pickle.dumps(subject))


def edited():
    g = ge.example().node("Relu_0").remove().apply(ge.passes.matmul_to_conv, ge.passes.fuse_gelu)
    g.node("Softmax_0").set_attrs(axis=1)
    g.tensor("scale").map_value(np.negative)
    return g


def without_its_function():
    g = graph(CALL_IN_IF, imports='"my": 1')
    return g.diff(g.copy().apply(ge.passes.inline_functions))


def with_an_edited_function():
    g = graph(CALL_IN_IF, imports='"my": 1')
    g.find("Mean").one().function.nodes[0].insert_before("Abs").graph.name_nodes()
    g.find("ReduceMax").one().replace("ReduceMin")
    g.metadata["key"] = "value"
    return g


def of_two_bodies():
    return (
        graph(NESTED)["n_y"]
        .subgraphs["else_branch"]
        .diff(graph(NESTED)["n_e"].replace("Exp").graph)
    )


REPORTS = {
    "diff": lambda: ge.example().diff(edited()),
    "empty diff": lambda: ge.example().diff(ge.example()),
    "part of a diff": lambda: ge.example().diff(edited()).where(lambda c: c.kind == "node")[1:],
    "diff with a function": without_its_function,
    "diff of bodies": of_two_bodies,
    "change": lambda: ge.example().diff(edited())[0],
    "change of a function": lambda: without_its_function().where(lambda c: c.kind == "function")[0],
    "history": lambda: edited().history,
    "history of a function": lambda: with_an_edited_function().history,
    "step": lambda: edited().history[1],
    "cut points": lambda: ge.example().cut_points(),
    "blocks": lambda: transformer(2).blocks(),
    "cost": lambda: ge.example().cost(),
    "activations": lambda: ge.example().activations(),
    "stats": lambda: ge.example().stats(),
    "comparison": lambda: ge.example().compare(ge.example(), runs=1, warmup=0),
}


@pytest.mark.parametrize("twin", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize("name", REPORTS)
def test_a_copy_says_the_same(name, twin):
    report = REPORTS[name]()
    other = twin(twin(report))
    assert other is not report and type(other) is type(report)
    assert (other.to_dict(), str(other)) == (report.to_dict(), str(report))


def test_a_deep_copy_of_a_diff_is_about_the_same_graphs():
    diff = without_its_function()
    other = copy.deepcopy(diff)
    assert other == diff and other[0] is not diff[0]
    assert (other.before, other.after) == (diff.before, diff.after)
    assert (other.nodes, other.tensors, other.scopes) == (diff.nodes, diff.tensors, diff.scopes)


@pytest.mark.parametrize("named", [True, False])
def test_the_handles_of_a_pickled_diff_lead_into_its_graphs(named):
    proto = model(NESTED)
    before, after = ge.load(proto), ge.load(proto)
    after.node("n_u").replace("Exp").insert_after("Abs")
    for node in () if named else (*before.find(), *after.find()):
        node.rename("")
    g, diff = pickled((after, before.diff(after)))
    assert diff.after is g and data(g) == data(after)
    anew = diff.before.diff(diff.after)
    assert diff == anew and len(diff) > 1
    assert (diff.nodes, diff.tensors, diff.scopes) == (anew.nodes, anew.tensors, anew.scopes)


def test_what_was_removed_since_is_removed_in_the_pickle():
    g = ge.example()
    node = g.node("Relu_0").insert_after("Neg", name="passing")
    diff = ge.example().diff(g)
    node.remove()
    other = pickled(diff)
    assert other.to_dict() == diff.to_dict()
    assert other.where(lambda change: change.name == "passing")[0].after.is_removed


def test_pickled_cut_points_split_their_graph():
    g = ge.example()
    twin, cuts = pickled((g, g.cut_points()))
    assert list(map(data, twin.split(*cuts))) == list(map(data, g.split(*g.cut_points())))


def test_a_deep_copy_of_a_selection_edits_all_or_none():
    g = ge.example()
    nodes = copy.deepcopy(g.find(["Relu", "Softmax"]))
    with refused(g, "axis"):
        nodes.set_attrs(axis=1)
    assert len(nodes.insert_after("Neg")) == 2 and len(g.history) == 1
