"""`max_rank` in `fit`."""

import numpy as np
import pytest

import graphedit as ge
from tests.support import assert_same, data, graph, model, ops

CHIP = ge.Target("chip", max_rank=4)
HIGH = {"high": np.array([0, 2, 3, 2, 2])}


def fitted(original, target):
    g = ge.load(original)
    assert {violation.mendable for violation in g.audit(target)} == {"yes"}
    assert not g.fit(target, verify=False).audit(target)
    assert_same(g, original)
    return g


def test_only_what_is_above_the_bound_changes():
    original = model(
        """(float[N,6,4] x) => (float[N,24] y) {
        there = Transpose<perm=[0,2,1]>(x)
        back = Transpose<perm=[0,2,1]>(there)
        idle = Abs(back)
        a = Reshape(idle, high)
        b = Transpose<perm=[0,2,1,3,4]>(a)
        y = Flatten(b) }""",
        **HIGH,
    )
    g = fitted(original, CHIP)
    assert g.find().names[:3] == ["n_there", "n_back", "n_idle"]
    assert "reduce_rank" in [part.label for part in g.history[-1].parts]
    assert data(ge.load(original).fit(CHIP.replace(max_rank=5))) == data(ge.load(original))


@pytest.mark.parametrize(
    ("work", "lacks"),
    [("Softplus(a)", ["Softplus"]), ('Einsum<equation="abcde,aedcb->adb">(a, t)', [])],
)
def test_a_node_above_the_bound_is_lowered_too(work, lacks):
    text = f"""(float[N,24] x) => (float[N,K] y) {{
        a = Reshape(x, high)
        t = Transpose<perm=[0,4,3,2,1]>(a)
        b = {work}
        y = Flatten(b) }}"""
    fitted(model(text, **HIGH), CHIP.without(*lacks))


def test_a_lowering_may_pass_through_a_higher_rank():
    text = "(float[2,4,3,2] x) => (float[2,8,3,4] y) { y = Tile(x, twice) }"
    original = model(text, twice=np.array([1, 2, 1, 2]))
    g = ge.load(original).fit(CHIP.replace(ops=["Reshape", "Expand"]), verify=False)
    assert ops(g)["Expand"] == 2 and not g.audit(CHIP)
    assert_same(g, original)


def test_an_input_and_an_output_above_the_bound_are_obstacles():
    text = "(float[1,2,3,4,5] x) => (float[1,2,3,4,5] y) { a = Relu(x) b = Tanh(a) y = Neg(b) }"
    g = graph(text)
    with pytest.raises(
        ge.FitError, match=r"(?s)an input keeps its shape.*'y' is an output"
    ) as error:
        g.fit(CHIP)
    assert {v.node and v.node.name for v in error.value.audit} == {None, "n_a", "n_y"}
    g.fit(CHIP, partial=True)
    assert {v.node.op_type for v in g.audit(CHIP) if v.node} == {"Reshape"}
    assert_same(g, model(text))


def test_relayout_cures_a_batch_of_1():
    g = graph("(float[1,2,3,4,5] x) => (float[1,2,3,4,5] y) { y = Relu(x) }")
    for port in (*g.inputs, *g.outputs):
        port.relayout("ncdhw", "cdhw")
    assert ops(g.fit(CHIP)) == {"Relu": 1}


def test_a_node_that_needs_its_rank_is_named():
    text = "(float[N,24] x) => (float[N,2,3] y) { a = Reshape(x, high) y = Det(a) }"
    with pytest.raises(ge.FitError, match=r"Det 'n_y'.*it needs its axes as they are"):
        graph(text, **HIGH).fit(CHIP)
