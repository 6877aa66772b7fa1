import copy
import json
import pickle

import pytest

import graphedit as ge
from tests.support import CHAIN, LOOP, NESTED, data, floats, graph
from tests.targets.functions import calling

ANY = ge.Target("chip")
STATIC = ge.Target("chip", static=True)
NON_ZERO = "(float[{},3] x) => (int64[2,?] y) {{ a = Relu(x) b = NonZero(a) y = Neg(b) }}"


def named(audit):
    return [each.node and each.node.name for each in audit]


def test_a_model_that_fits_has_an_empty_audit():
    audit = graph(CHAIN).audit(ge.Target("chip", ops="Relu Neg Tanh", opset=17, ir_version=8))
    assert len(audit) == 0 and not audit and "fits" in repr(audit)
    assert audit.to_dict()["fits"]


def test_it_lists_every_node_and_what_is_about_the_whole_model():
    g = graph(CHAIN)
    audit = g.audit(ge.Target("chip", ops=["Relu"], opset=13, ir_version=7, static=True))
    assert named(audit) == [None, None, None, "n_b", "n_y"]
    reasons = " ".join(each.reason for each in audit)
    assert all(word in reasons for word in ("opset 17", "IR version 8", "'x' is [N,4]", "no Tanh"))
    assert audit.nodes.names == ["n_b", "n_y"] and audit[3].node is g.node("n_b")


def test_it_changes_nothing_and_leaves_redo_open():
    g = calling("q = Neg(p)")
    g.node("n_a").rename("first").graph.undo()
    before = data(g)
    assert "yes" in repr(g.audit(ANY.without("Neg")))
    assert (data(g), len(g.history)) == (before, 0)
    assert g.redo().node("first")


@pytest.mark.parametrize(("text", "names"), [(LOOP, ["n_z"]), (NESTED, ["n_u"])])
def test_it_looks_into_bodies(text, names):
    assert named(graph(text).audit(ANY.without("Neg"))) == names


def test_each_call_counts_the_body_with_its_own_settings():
    calls = "a = my.F<k = 0>(x) b = my.F<k = 1>(a) y = my.F<k = 0>(b)"
    g = calling("r = Neg(p) q = Softmax<axis: int = @k>(r)", calls)
    audit = g.audit(ge.Target("chip", limits={"Softmax": {"axis": [1]}}))
    assert [(v.node.op_type, v.call.name) for v in audit] == [
        ("Softmax", "n_a"),
        ("Softmax", "n_y"),
    ]
    assert audit[0].node.graph is g.node("n_a").function
    assert len(g.audit(ANY.without("Neg"))) == 3
    assert not g.audit(ge.Target("chip", ops=["my.F"]))


def test_a_node_that_the_opset_lacks_is_named():
    g = graph("(float[N] x) => (float[N] y) { a = Relu(x) y = Gelu(a) }", 20, 9)
    audit = g.audit(ge.Target("chip", opset=13))
    assert named(audit) == [None, "n_y"] and "came with opset 20" in audit[1].reason
    assert [each.mendable for each in audit] == ["yes", "yes"]


@pytest.mark.parametrize(("rows", "names"), [(2, ["n_b"]), ("N", [None, "n_b"])])
def test_only_the_node_where_a_size_comes_from_the_data_is_named(rows, names):
    audit = graph(NON_ZERO.format(rows)).audit(STATIC)
    assert named(audit) == names
    assert "depends on the data" in audit[-1].reason and audit[-1].mendable == "no"


def test_a_declared_size_is_no_proof():
    g = graph("(float[6] x, int64[2] s) => (float[2,3] y) { y = Reshape(x, s) }")
    assert named(g.audit(STATIC)) == ["n_y"]


def test_behind_an_unknown_operator_the_declared_sizes_count():
    text = "(float[3] x) => (float[{}] y) <float[{}] a> {{ a = my.Op(x) y = Relu(a) }}"
    assert not graph(text.format(3, 3), imports='"my": 1').audit(STATIC)
    (found,) = graph(text.format("?", "?"), imports='"my": 1').audit(STATIC)
    assert found.node.name == "n_a" and "ge.define" in found.reason


def test_it_says_what_fit_can_mend():
    nodes = (
        "a = Neg(x) b = Erf(a) s = Shape(b) c = Reshape(b, s) d = Det(c) n = Size(x) y = Relu(d)"
    )
    g = graph(f"(float[N,3,3] x) => (float[N] y, int64 n) {{ {nodes} }}")
    audit = g.audit(ANY.without("Neg", "Erf", "Det", "Shape", "Size", "Gelu"))
    found = {each.node.op_type: each.mendable for each in audit}
    assert found == {
        "Neg": "yes",
        "Erf": "approximately",
        "Shape": "yes",
        "Det": "no",
        "Size": "with dims",
    }
    assert "Det" in audit[3].obstacle


def test_what_it_says_is_of_the_model_as_it_was():
    g = graph(CHAIN)
    audit = g.audit(ANY.without("Neg"))
    g.fit(ANY.without("Neg"))
    assert audit[0].mendable == "yes" and "n_b" in repr(audit)
    assert audit.to_dict()["violations"][0]["node"] == "n_b" and not audit.nodes


def test_it_prints_grouped_by_cause_and_names_stay_text():
    nodes = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(30))
    g = graph(f"(float[2] t0) => (float[2] y) {{ {nodes} y = Relu(t30) }}")
    g.node("n_t1").rename("<b>\x1b[2J")
    audit = g.audit(ANY.without("Neg", "Relu"))
    text, html = repr(audit), audit._repr_html_()
    assert text.count("Neg: not supported") == 1 and "30" in text and "31 violations" in text
    assert "\x1b" not in text and "<b>\\" not in html and "&lt;b&gt;" in html
    assert "Neg" in repr(audit[0]) and len(audit[:2]) == 2


def test_it_can_be_copied_pickled_and_written_as_json():
    g = graph(NON_ZERO.format("N"), w=floats(2))
    audit = g.audit(STATIC)
    for twin in copy.deepcopy(audit), pickle.loads(pickle.dumps(audit)), copy.copy(audit):
        assert twin.to_dict() == json.loads(json.dumps(audit.to_dict()))
        assert twin[1].node.op_type == "NonZero"


def test_a_name_or_a_path_serves_as_the_target(tmp_path):
    ANY.without("Neg").save(tmp_path / "chip.toml")
    assert named(graph(CHAIN).audit(tmp_path / "chip.toml")) == ["n_b"]
    assert named(graph(CHAIN).audit("qnn")) == [None]
