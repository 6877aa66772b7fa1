import numpy as np
import pytest

import graphedit as ge
from tests.support import floats, graph

TEXT = """(F[N,4] x, I[N] p) => (F[N,4] y, I[N] q) {
    rows = Gather(w, p) a = Add(x, rows) y = Tanh(a) q = Neg(p) }"""
PAIRS = [("float16", "int32"), ("double", "int64"), ("float", "int32")]


def typed(real="float", whole="int64", text=TEXT):
    w = floats(5, 4).astype("float32" if real == "float" else real)
    return graph(text.replace("F[", f"{real}[").replace("I[", f"{whole}["), w=w)


@pytest.mark.parametrize("types", PAIRS)
def test_equal_models_pass_both_ways(types):
    feeds = {"x": floats(2, 4), "p": np.array([0, 4])}
    typed(*types).verify(typed()).verify(typed(), feeds)
    typed().verify(typed(*types))
    found = typed().compare(typed(*types), runs=1)
    assert found.equal and found.latency and found.outputs["q"].verdict == "identical"


@pytest.mark.parametrize("types", PAIRS)
@pytest.mark.parametrize(("old", "new", "place"), [("Add", "Sub", "a"), ("Neg", "Identity", "q")])
def test_a_wrong_node_is_still_found(types, old, new, place):
    with pytest.raises(ge.VerificationError) as failure:
        typed(*types, TEXT.replace(old, new)).verify(typed())
    assert failure.value.first_divergence == place


def test_an_integer_does_not_pass_for_a_float():
    text = "(float[2] x) => (float[2] y) { y = Floor(x) }"
    g = graph(text)
    g.tensor("y").insert(lambda y: y.astype(np.int32))
    with pytest.raises(ge.VerificationError, match="int32 instead of float32"):
        g.verify(graph(text))


def test_a_diff_pairs_all_and_names_the_types():
    found = typed().diff(typed("float16", "int32"))
    assert {change.action for change in found} == {"changed"}
    assert {change.name for change in found} == {"x", "p", "y", "q", "w"}
