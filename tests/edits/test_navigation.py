import random
import warnings

import networkx as nx
import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.support import CALL_IN_IF, LOOP, NESTED, chain, floats, graph, model, ops, run

DIAMOND = """(float[N,4] x, float[N,4] m) => (float[N,4] y, float[N,4] b) {
    a = Relu(x) k = Constant<value_float = 2.0>() side = Exp(m) b = Mul(a, k) c = Add(a, side)
    dead = Abs(c) d = Sub(b, c) y = Mul(d, w) }"""
CYCLE = "(float[N] x) => (float[N] y) { a = Add(x, b) b = Neg(a) y = Relu(b) }"


@pytest.fixture
def g():
    return graph(DIAMOND, w=floats(4))


def made(selection):
    return " ".join(name.removeprefix("n_") for name in selection.names)


def test_ancestors_and_descendants_are_in_order(g):
    assert made(g["n_d"].ancestors) == "a k side b c"
    assert made(g["n_a"].descendants) == "b c dead d y"
    assert g["n_a"].ancestors == g["n_y"].descendants == []


@pytest.mark.parametrize(
    ("start", "end", "nodes"),
    [
        ("a", "d", "b c d"),
        ("n_a", "n_d", "a b c d"),
        ("x", "c", "a c"),
        (["x", "m"], ["c", "n_b"], "a side b c"),
        ("n_c", "n_c", "c"),
        ("c", "c", ""),
        ("d", "a", ""),
        ("b", "c", ""),
        ("a", "x", ""),
        ("w", "y", "y"),
        ([], "y", ""),
    ],
)
def test_between(g, start, end, nodes):
    assert made(g.between(start, end)) == nodes


def test_between_takes_handles_and_one_output_of_several():
    g = graph(
        "(float[4] x) => (float[2] y) { p, q = Split(x) a = Neg(p) b = Abs(q) y = Add(a, b) }"
    )
    assert made(g.between(g["q"], g.outputs)) == "b y"
    assert made(g.between(g.find("Split"), g["n_y"])) == "p a b y"
    g["n_a"].rename("a")
    assert made(g.between("a", "y")) == "y"
    cuts = ge.example().cut_points()
    assert cuts[0].tensor.graph.between(cuts[0], cuts[-1]).outputs == [cuts[-1].tensor]


def test_between_refuses_what_is_not_in_the_graph(g):
    with pytest.raises(ge.NotFoundError, match="Did you mean 'side'"):
        g.between("sid", "y")
    for stranger in (graph(LOOP)["n_z"], graph(LOOP)["z"]):
        with pytest.raises(ge.EditError, match="another graph"):
            g.between(stranger, "y")
    with pytest.raises(ge.EditError, match="not a tensor"):
        g.between(3, "y")


def test_what_a_body_reads_counts():
    g = graph(NESTED)
    assert made(g["n_y"].ancestors) == "deep" and made(g["n_deep"].descendants) == "y"
    assert made(g.between("x", "y")) == "deep y"
    assert made(g.between("x", "u")) == "deep u" and made(g["n_u"].ancestors) == "deep"
    assert made(g.between("n_u", "y")) == "y"
    assert g.find("If").inputs.names == ["c", "deep", "x"] and g.find("If").outputs.names == ["y"]
    assert g.find("Sigmoid").outputs.names == ["deep"]
    assert (g.find().inputs.names, g.find().outputs.names) == (["x", "c"], ["y"])


@pytest.mark.parametrize("name", ["dinov2", "smollm", "distilbert"])
def test_paths_agree_with_networkx(name):
    g, rng = ge.load(zoo.path(name)), random.Random(0)
    for _ in range(30):
        first, last = (g.nodes[i] for i in sorted(rng.sample(range(len(g.nodes)), 2)))
        after, before = nx.descendants(g.digraph, first), nx.ancestors(g.digraph, last)
        assert first.descendants == g.nodes.where(after.__contains__)
        assert last.ancestors == g.nodes.where(before.__contains__)
        on_paths = (after | {first}) & (before | {last})
        assert g.between(first, last) == g.nodes.where(on_paths.__contains__)


def test_a_long_chain_needs_no_recursion():
    g = ge.load(chain(20_000))
    assert g.between("t0", "t20000") == g.nodes == g.nodes[0].descendants | g.nodes[-1].ancestors


def test_a_cycle_can_be_walked_and_not_extracted():
    g = graph(CYCLE)
    assert made(g["n_a"].ancestors) == "b" and set(g.between("x", "y")) == set(g.nodes)
    with pytest.raises(ge.EditError, match="in a cycle"):
        g.nodes.extract()


def test_set_operations_give_the_graphs_order(g):
    late, early = g.nodes[:2:-1], g.nodes[:5]
    assert late | early == g.nodes and made(late & early) == "b c"
    assert made(late - early) == "dead d y" and made(early - g["n_k"] - [g["n_a"]]) == "side b c"
    assert made(g["n_y"] | g.find("Relu")) == "a y"
    assert (late | early).rename(lambda node: node.name.upper()).names[0] == "N_A"


def test_a_selection_with_removed_nodes_can_be_subtracted(g):
    before = g.nodes
    g["n_a"].replace("Tanh")
    assert [node.op_type for node in g.nodes - before] == ["Tanh"]
    assert [node.is_removed for node in before - g.nodes] == [True]
    with pytest.raises(ge.EditError, match="was removed"):
        _ = before.inputs


def test_set_operations_refuse_strangers(g):
    with pytest.raises(ge.EditError, match="another graph"):
        g.nodes | g.copy().nodes
    for other in ("n_a", g["a"], g.inputs):
        with pytest.raises(ge.EditError, match="combines with nodes"):
            g.nodes - other


def test_inputs_and_outputs_leave_out_constants(g):
    region = g.between("a", "y")
    assert (region.inputs.names, region.outputs.names) == (["a", "side"], ["b", "c", "y"])
    assert g.nodes[:2].outputs.names == ["a"]
    assert g.find("Tanh").inputs == g.find("Abs").outputs == []


def test_a_selection_is_extracted_with_its_constants(g):
    part = g.between("a", "y").extract().check()
    assert (part.inputs.names, part.outputs.names) == (["a", "side"], ["b", "c", "y"])
    a, side = floats(3, 4), floats(3, 4, seed=1)
    assert np.allclose(run(part, {"a": a, "side": side})[2], (a - side) * floats(4), atol=1e-6)
    assert g.nodes.extract().nodes.names == g.nodes.names and not g.history


def test_a_selection_with_a_gap_is_extracted(g):
    part = (g.find("Relu") | g.find("Sub")).extract().check()
    assert (ops(part), part.inputs.names) == ({"Relu": 1, "Sub": 1}, ["x", "b", "c"])


def test_extracting_keeps_defaults_and_works_in_a_body():
    text = "(float[4] x, float[4] w) => (float[4] y) { a = Neg(x) y = Add(a, w) }"
    part = graph(text, w=floats(4)).find("Add").extract()
    assert part.inputs.names == ["a"] and part["w"].is_input
    part = graph(LOOP).find(["Add", "Mul"]).extract().check()
    assert (part.inputs.names, part.outputs.names) == (["a", "z"], ["t"])


def test_extracting_refuses_no_nodes_and_several_scopes(g):
    for selection, reason in [
        (g.find("Tanh"), "is empty"),
        (g.find("Constant"), "only constants"),
        (graph(LOOP).find(["Neg", "Mul"]), "one scope"),
    ]:
        with pytest.raises(ge.EditError, match=reason):
            selection.extract()


def lacking(g, inputs, outputs):
    """The names in the refusal, once they are shown to cure it."""
    with pytest.raises(ge.EditError, match="also need") as refusal:
        g.extract(inputs, outputs)
    names = str(refusal.value).split("'")[1::2]
    assert g.extract([inputs, names], outputs).inputs.names[-len(names) :] == names
    return names


def test_extracts_refusal_names_the_edge(g):
    assert lacking(g, "a", "y") == ["side"]
    assert lacking(g, "b", "y") == ["c"]
    assert lacking(g, "a", ["b", "side"]) == ["m"]
    bert = ge.load(zoo.path("distilbert"))
    assert set(lacking(bert, "layer_norm_2", "layer_norm_4")) == {"val_86", "val_124", "val_140"}


def test_extracts_refusal_names_every_tensor_and_none_without_a_type():
    sides = " ".join(f"s{i} = Neg(m)" for i in range(12))
    names = [f"s{i}" for i in range(12)]
    text = f"""(float[N] x, float[N] m) => (float[N] y) {{
        {sides} e = Exp(m) u = my.Op(e) y = Sum(x, {", ".join(names)}, u) }}"""
    assert lacking(graph(text, imports='"my": 1'), "x", "y") == [*names, "e"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Matmul", "MatMul"), ("relu", "Relu"), ("LayerNorm", "LayerNormalization"), ("mean", "Mean")],
)
def test_a_misspelt_operator_finds_nothing_and_warns(typed, meant):
    with pytest.warns(UserWarning, match=f"Did you mean '{meant}'") as said:
        assert ge.example().find(typed) == []
    assert [warning.filename for warning in said] == [__file__]
    with pytest.warns(UserWarning, match=meant):
        assert len(ge.example().find([typed, "Softmax"])) == 1


def test_an_operator_of_the_model_is_suggested():
    g = graph("(float[N] x) => (float[N] y) { y = my.Wobble(x) }", imports='"my": 1')
    with pytest.warns(UserWarning, match="'Wobble'"):
        g.find("wobble")


def test_an_absent_operator_gives_no_warning():
    g = ge.load(model(CALL_IN_IF.replace("Mean(", "Means(").replace("> Mean", "> Means")))
    absent = "Conv Upsample TreeEnsemble FusedMatMul SimplifiedLayerNormalization Wobble Layer é"
    with warnings.catch_warnings(action="error"):
        assert g.find(absent.split()) == g.find("Relu", name="other") == []
        assert g["n_y"].subgraphs["else_branch"].find("Means") == []
        ge.example().convert_opset(23).apply([getattr(ge.passes, n) for n in ge.passes.__all__])
