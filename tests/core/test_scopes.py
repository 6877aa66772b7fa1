import networkx as nx
import numpy as np
import onnx
import pytest

import graphedit as ge
from tests.support import CHAIN, LOOP, NESTED, assert_same, data, floats, graph, model, refused, run


def test_a_loop_depends_on_what_its_body_reads_and_not_on_what_it_shadows():
    g = graph(LOOP)
    loop = g.node("n_y")
    assert loop.implicit_inputs.names == ["z", "w", "x"]
    assert loop.producers.names == ["n_z"]
    assert g.node("n_z").consumers == [loop]
    assert g.node("n_a").consumers == []
    assert g.tensor("z").consumers.names == ["n_s"]
    assert isinstance(g.digraph, nx.DiGraph) and nx.is_frozen(g.digraph)
    assert list(g.digraph.edges(data=True)) == [
        (g.node("n_z"), loop, {"tensors": [g.tensor("z")], "implicit": True})
    ]


def test_renames_follow_into_a_body_unless_it_shadows_the_name():
    g = graph(LOOP)
    g.tensor("a").rename("outer")
    g.tensor("z").rename("zz")
    assert g.node("n_s").inputs.names == ["a", "zz"]
    assert_same(g, model(LOOP))
    g.tensor("outer").rename("a")
    g.tensor("zz").rename("z")
    assert data(g) == model(LOOP).SerializeToString()


def test_reading_a_shadowed_tensor_from_the_body_does_not_capture_it():
    g = graph(LOOP)
    g.node("n_r").set_input(1, g.tensor("a"))
    assert_same(g, model(LOOP.replace("r = Sub(t, x)", "p = Relu(x) r = Sub(t, p)")))


def test_cleanup_keeps_what_is_read_two_levels_down():
    g = graph(NESTED).cleanup()
    assert g.nodes.names == ["n_deep", "n_y"]
    assert_same(g, model(NESTED))


def test_cleanup_frees_what_only_dead_nodes_of_a_body_read():
    g = graph(NESTED)
    g.node("n_u").graph.op.Neg("unused")
    assert "n_unused" not in g.cleanup()


def test_a_name_that_could_clash_is_refused_but_a_siblings_is_not():
    g = graph(NESTED)
    with refused(g, "'u' is in use"):
        g.tensor("deep").rename("u")
    with refused(g, "'deep' is in use"):
        g.tensor("u").rename("deep")
    g.tensor("u").rename("v")
    with pytest.raises(ge.NotFoundError, match="ambiguous"):
        g.tensor("v")
    assert_same(g, model(NESTED))


def test_a_sibling_branchs_tensor_cannot_be_read():
    g = graph(NESTED)
    with refused(g, "cannot be read from"):
        g.node("n_e").set_input(0, "u")
    with refused(g, "cannot be read from"):
        g.op.Add("e", "u")
    with refused(g, "cannot be read from"):
        g.add_output("u")


def test_a_cycle_through_a_body_is_refused():
    g = graph(NESTED)
    with refused(g, "cycle"):
        g.node("n_u").set_input(0, "y")
    with refused(g, "cycle"):
        g.node("n_deep").set_input(0, "y")


def test_new_nodes_land_in_the_innermost_scope_and_outer_ones_move_up():
    g = graph(NESTED)
    late = g.op.Cos("x")
    result = g.tensor("u").insert(lambda t: t * late + g.op.Sin("x"))
    assert result.graph is g.node("n_u").graph is g.find("Sin").one().graph
    assert g.nodes.index(late.producer) < g.nodes.index(g.node("n_y"))
    x = floats(2, 4)
    expected = -np.cos(x) / (1 + np.exp(-x)) + np.sin(x)
    np.testing.assert_allclose(
        run(g.check(), {"x": x, "c": np.array(True)})[0], expected, atol=1e-6
    )


def test_removing_a_bodys_only_node_leaves_an_identity():
    g = graph(NESTED)
    g.node("n_e").remove()
    assert_same(g, model(NESTED.replace("e = Relu", "e = Identity")))


def test_bodies_are_built_or_given_as_protos_and_attach_once():
    g = graph("(float[N,4] x, bool c) => (float[N,4] a) { a = Relu(x) }")
    yes = g.body()
    yes.add_output(yes.op.Neg("a"))
    no = onnx.parser.parse_graph("no () => (float[N,4] e) { e = Tanh(x) }")
    result = g.op.If("c", then_branch=yes, else_branch=no)
    assert yes.parent is result.producer and result.shape == ("N", 4)
    with refused(g, "attached already"):
        g.op.If("c", then_branch=yes, else_branch=no)
    g.set_outputs(result).check()
    x = floats(2, 4)
    assert np.allclose(run(g, {"x": x, "c": np.array(True)})[0], -np.maximum(x, 0))
    result.producer.set_attrs(
        **dict(zip(["else_branch", "then_branch"], result.producer.subgraphs.values(), strict=True))
    )
    assert np.allclose(run(g, {"x": x, "c": np.array(True)})[0], np.tanh(x))


def test_branches_with_different_numbers_of_outputs_are_refused():
    g = graph(NESTED)
    one, two = g.body().set_outputs("x"), g.body().set_outputs("x", "deep")
    with refused(g, "does not fit its body"):
        g.op.If("c", then_branch=one, else_branch=two)


def test_a_loop_and_a_scan_can_be_built():
    g = ge.new()
    x = g.add_input("x", np.float32, [5, 2])
    turn = g.body()
    _, going = turn.add_input("i", np.int64, []), turn.add_input("going", bool, [])
    turn.set_outputs(going, turn.add_input("acc", np.float32, [5, 2]) + x)
    step = g.body()
    total = step.add_input("sum", np.float32, [2]) + step.add_input("row", np.float32, [2])
    step.set_outputs(total, total)
    _, sums = g.op.Scan([0.0, 0.0], x, body=step, num_scan_inputs=1)
    g.set_outputs(g.op.Loop(2, None, x, body=turn), sums).check()
    assert [t.shape for t in g.outputs] == [(5, 2), (5, 2)]
    tripled, cumulative = run(g, {"x": floats(5, 2)})
    assert np.allclose(tripled, 3 * floats(5, 2)) and np.allclose(
        cumulative, floats(5, 2).cumsum(0)
    )


def test_removing_an_owner_frees_its_bodys_reads_and_undo_revives_them():
    g = graph(NESTED)
    inner = g.node("n_u")
    g.node("n_y").replace_with("x")
    assert g.tensor("deep").consumers == []
    with pytest.raises(ge.EditError, match="removed"):
        inner.rename("late")
    assert g.undo().tensor("deep").consumers == [inner]


def test_the_digraph_is_cached_until_an_edit():
    g = graph(CHAIN)
    first = g.digraph
    assert g.digraph is first
    g.node("n_b").remove()
    assert (len(first), len(g.digraph)) == (3, 2)


FUNCTION = """(float[N,4] x) => (float[N,4] y) { m = my.Twice(x) y = Relu(m) }
<domain: "my", opset_import: ["": 17]> Twice (p) => (q) { q = Add(p, p) }"""


def test_a_function_can_be_edited_and_is_not_searched():
    g = graph(FUNCTION, imports='"my": 1')
    assert g.find("Add") == [] and g.tensor("m").shape == ("N", 4)
    function = g.functions["my", "Twice", ""]
    function.outputs[0].insert(lambda t: t * 3)
    assert np.allclose(run(g.check(), {"x": floats(2, 4)})[0], np.maximum(6 * floats(2, 4), 0))
    function.outputs[0].insert(lambda t: function.op.ReduceSum(t, axes=[1]))
    assert g.outputs[0].shape == ("N", 1)
