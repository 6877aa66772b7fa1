"""The one policy for names, types and clean-up, through each way of replacing."""

import numpy as np
import pytest

import graphedit as ge
from graphedit import passes
from graphedit.core.infer import inference
from tests.support import CHAIN, assert_same, data, floats, graph, model, ops, refused


def negation(replacement):
    return ge.rule(lambda op, x: op.Neg(x))(replacement)


def noted(text, name, *args, **kwargs):
    proto = model(text, *args, **kwargs)
    (node,) = [node for node in proto.graph.node if node.name == name]
    node.doc_string = "why"
    node.metadata_props.add(key="k", value="v")
    return proto


def one_node(line, shape="N,4"):
    return f"(float[N,4] x) => (float[{shape}] y) {{ a = Relu(x) b = {line} y = Tanh(b) }}"


WAYS = {
    "replace": (one_node("Neg(a)"), lambda g: g.node("n_b").replace("Mul", "a", -1)),
    "rule": (one_node("Neg(a)"), negation(lambda op, x: (x + x) * -0.5)),
    "to_conv": (one_node("MatMul(a, m)"), lambda g: g.node("n_b").to_conv()),
    "gelu": (one_node('Gelu<approximate = "tanh">(a)'), passes.decompose_gelu),
    "hard_swish": (one_node("HardSwish(a)"), passes.decompose_hard_swish),
    "layer_norm": (one_node("LayerNormalization(a, v)"), passes.decompose_layer_norm),
}


@pytest.mark.parametrize(("text", "edit"), WAYS.values(), ids=WAYS)
def test_the_result_takes_over_and_helpers_are_named_under_it(text, edit):
    proto = noted(text, "n_b", 20, 10, m=floats(4, 4), v=floats(4))
    g = ge.load(proto)
    old, b, before = g.node("n_b"), g.tensor("b"), {*g.nodes, *g.tensors}
    edit(g)
    assert old.is_removed and g.tensor("b") is b and g.node("n_y").inputs == [b]
    new = g.node("n_b").to_proto()
    assert (new.doc_string, len(new.metadata_props)) == ("why", 1)
    added = {item.name for item in (*g.nodes, *g.tensors) if item not in before}
    assert all(name.startswith("n_b/") for name in added - {"n_b", "m_kernel"})
    assert (g.nodes[0].name, g.nodes[-1].name) == ("n_a", "n_y")
    assert_same(g, proto)
    assert g.undo().to_model() == proto


def test_helpers_of_one_operator_are_numbered():
    g = graph(CHAIN).rewrite(negation(lambda op, x: op.Tanh(x * 1 * 2 * 3)))
    assert g.nodes.names == ["n_a", "n_b/Mul", "n_b/Mul_1", "n_b/Mul_2", "n_b", "n_y"]
    assert g.node("n_b/Mul_1").inputs.names == ["n_b/Mul_output", "n_b/Mul_1_B"]


def test_an_unnamed_node_lends_the_name_of_its_output():
    g = graph(CHAIN).node("n_b").rename("").graph.rewrite(negation(lambda op, x: op.Abs(x) * -1))
    assert g.nodes.names == ["n_a", "b/Abs", "b/Mul", "n_y"]


@pytest.mark.parametrize("name", ["mine", "Mul"])
def test_a_name_that_the_user_gave_stays(name):
    g = graph(CHAIN)
    g.rewrite(negation(lambda op, x: op.Mul(x, g.constant(-1.0, "k"), name=name)))
    assert g.node(name).inputs.names == ["a", "k"] and g.node(name).output.name == "b"


def test_nodes_are_named_plainly_again_afterwards():
    g = graph(CHAIN)
    with refused(g, "takes 2 inputs"):
        g.node("n_b").replace("Add")
    assert g.op.Abs("y").producer.name == "Abs" == g.nodes[-1].name


def test_a_result_that_other_helpers_read_yields_too():
    text = "(float[N,4] x) => (float[N,4] y, float[N,1] z) { y, mean = LayerNormalization(x, v) z = Neg(mean) }"
    g = graph(text, v=floats(4))
    mean = g.tensor("mean")
    assert g.apply(passes.decompose_layer_norm).node("n_z").inputs == [mean]
    assert (mean.name, mean.producer.name) == ("mean", "n_y/ReduceMean")
    assert_same(g, model(text, v=floats(4)))


def test_a_replacement_may_read_what_comes_later_or_the_old_result():
    text = "(float[N] x) => (float[N] y, float[N] z) { b = Neg(x) y = Tanh(b) z = Abs(x) }"
    g = graph(text)
    g.rewrite(negation(lambda op, x: op.Sign(x) * g.tensor("z") * -1))
    assert_same(g, model(text))

    @ge.rule(lambda op, x: op.Tanh(x))
    def halve(op, match):
        ge.require(not g.find("Div"))
        return match.outputs[0] / 2

    assert g.rewrite(halve).tensor("y").producer.producers.names == ["n_y"]


@pytest.mark.parametrize("of_node", [True, False])
def test_what_the_user_built_beforehand_keeps_its_handle_and_name(of_node):
    g = graph(CHAIN)
    new = g.op.Min("x", 0)
    (g.node("n_b") if of_node else g.tensor("b")).replace_with(new)
    assert g.node("n_y").inputs == [new] and (new.name, new.producer.name) == ("Min_output", "Min")
    assert "n_a" in g and ("n_b" in g) is not of_node


def test_a_fresh_constant_takes_the_name_of_what_it_stands_for():
    text = "(float[4] x) => (float[4] y) { b = Neg(v) y = Add(x, b) }"
    for edit in (
        passes.fold_constants,
        negation(lambda op, x: -x.value),
        lambda g: g.node("n_b").replace_with(-floats(4)),
    ):
        g = graph(text, v=floats(4))
        edit(g)
        assert g.initializers.names == ["b"]
        assert_same(g, model(text, v=floats(4)))


def test_a_node_that_absorbs_another_keeps_its_handles():
    text = "(float[N,4] x) => (float[N,4] y) { a = Gemm(x, m) b = BatchNormalization(a, v, v, v, v) y = Tanh(b) }"
    g = graph(text, m=floats(4, 4), v=floats(4) ** 2)
    result = g.apply(passes.fold_batch_norm).node("n_a").output
    assert result.name == "b" and g.undo().tensor("a") is result


def test_history_counts_what_came_and_went():
    g = graph(CHAIN).rewrite(negation(lambda op, x: (op.Exp(x), op.Abs(x) * -1)[1]))
    step = g.history[-1]
    assert (step.added, step.removed, step.changed) == ({"Abs": 1, "Mul": 1}, {"Neg": 1}, 1)


def mine(op, x):
    return op("Mine", x, domain="my.org")


UNKNOWN_WAYS = {
    "replace": lambda g: g.node("n_b").replace("Mine", domain="my.org"),
    "rule": negation(mine),
    "rule with a known last node": negation(lambda op, x: op.Abs(mine(op, x))),
    "node": lambda g: g.node("n_b").replace_with(mine(g.op, "a")),
    "tensor": lambda g: g.tensor("b").replace_with(g.op.Abs(mine(g.op, "a"))),
    "built beforehand": lambda g: g.node("n_b").replace("Abs", mine(g.op, "a")),
}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("edit", UNKNOWN_WAYS.values(), ids=UNKNOWN_WAYS)
def test_an_unknown_operator_keeps_the_type_of_what_it_replaces(edit, declared, tmp_path):
    proto = model(
        "(float[N,4] x) => (float[4,N] y) { a = Relu(x) b = Neg(a) c = Transpose(b) y = Tanh(c) }"
    )
    proto = ge.load(proto).infer_shapes().to_model() if declared else proto
    g = ge.load(proto)
    edit(g)
    for edited in (g, ge.load(g.save(tmp_path / "m.onnx") and tmp_path / "m.onnx")):
        assert (edited.tensor("c").dtype, edited.tensor("c").shape) == (np.float32, (4, "N"))
    assert g.tensor("c").proved_shape == (4, "N")
    while g.history:
        g.undo()
    assert data(g) == proto.SerializeToString()


def test_later_matches_see_the_kept_type():
    @ge.rule(lambda op, x: op.Neg(x))
    def lower(op, x):
        ge.require(x.dtype == np.float32 and x.proved_shape == ("N", 4))
        return mine(op, x)

    g = graph("(float[N,4] x) => (float[N,4] y) { a = Neg(x) b = Relu(a) c = Neg(b) y = Neg(c) }")
    assert ops(g.rewrite(lower)) == {"Mine": 3, "Relu": 1}
    assert g.fix_dims(N=2).tensor("c").shape == (2, 4)


def test_a_size_that_only_the_file_declared_is_kept_and_still_not_proved():
    text = "(float[N] x) => (float[?] y) <float[5] a> { a = Unique(x) b = Neg(a) y = Tanh(b) }"
    b = graph(text).rewrite(negation(mine)).tensor("b")
    assert b.shape == (5,) and b.proved_shape != (5,)


def test_a_type_that_the_replacement_states_wins():
    g = graph(CHAIN)
    with pytest.warns(UserWarning, match="another dtype or rank"):
        g.rewrite(negation(lambda op, x: mine(op, x).set_type(dtype=np.float32, shape=[7])))
    assert g.tensor("b").shape == (7,)


def test_an_inlined_branch_keeps_the_type_that_it_declared():
    text = """(float[N] x, bool c) => (float[N] y) {
        a = If(c) <then_branch = t () => (float[N] u) { u = my.Mine(x) },
                   else_branch = e () => (float[N] v) { v = Abs(x) }>
        y = Neg(a) }"""
    g = graph(text, imports='"my": 1').node("n_a").inline("then_branch")
    assert (g.tensor("a").producer.name, g.tensor("a").shape) == ("n_u", ("N",))


@pytest.mark.parametrize("imports", ["", '"my.org": 1'])
def test_known_operators_are_replaced_without_asking_for_a_type(imports, monkeypatch):
    g = graph(CHAIN, imports=imports)
    monkeypatch.setattr(inference, "fact", lambda tensor: pytest.fail("A type was asked for."))
    g.rewrite(negation(lambda op, x: op.Abs(op.Exp(x))))
    g.node("n_a").replace("Elu").replace_with(g.op.Sin("x"))
    monkeypatch.undo()
    assert not g.to_model().graph.value_info
