import copy
import pickle

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit import limits
from tests.support import CHAIN, assert_same, chain, data, floats, graph, model, ops, refused, run

TWO = "(float[N,4] x) => (float[N,4] y, float[N,4] z) { a = Relu(x) y = Neg(a) z = Tanh(a) }"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda n: n.remove(), "y = Identity(a)"),
        (lambda n: n.replace("Exp"), "y = Exp(a)"),
        (lambda n: n.insert_after("Exp"), "m = Neg(a) y = Exp(m)"),
        (lambda n: n.insert_before("Exp"), "m = Exp(a) y = Neg(m)"),
        (lambda n: n.replace_with("x"), "y = Identity(x)"),
        (lambda n: n.output.replace_with("z"), "y = Tanh(a)"),
        (lambda n: n.output.insert(lambda t: t * t), "m = Neg(a) y = Mul(m, m)"),
    ],
)
def test_an_output_keeps_its_name_and_place_and_undo_restores_the_bytes(edit, expected):
    g = graph(TWO)
    edit(g.node("n_y"))
    assert g.outputs.names == ["y", "z"]
    assert_same(g, model(TWO.replace("y = Neg(a)", expected)))
    edited = data(g)
    assert data(g.undo()) == model(TWO).SerializeToString()
    assert data(g.redo()) == edited


@pytest.mark.parametrize(
    "text",
    [
        "(float[N] x) => (float[N] y) { y = Relu(x) }",
        "(float[N] x) => (float[N] a, float[N] y) { a = Neg(x) y = Relu(a) }",
    ],
)
def test_both_names_survive_the_only_node_between_them(text):
    g = graph(text).node("n_y").remove()
    assert [o.name for o in g.to_model().graph.output] == [o.name for o in model(text).graph.output]
    assert g.inputs.names == ["x"]
    assert_same(g, model(text.replace("Relu", "Identity")))


def test_remove_rewires_every_use():
    text = "(float[N] x) => (float[N] p, float[N] q, float[N] r) { a = Relu(x) p = Neg(a) q = Mul(a, a) r = Exp(a) }"
    g = graph(text).node("n_a").remove()
    assert [n.inputs.names for n in g.nodes] == [["x"], ["x", "x"], ["x"]]
    assert_same(g, model(text.replace("Relu", "Identity")))


def test_remove_refuses_to_guess():
    g = graph(
        "(float[N] x, float[N] w) => (float[N] y, bool[N] m) { a = Add(x, w) y, m = Dropout(a) }"
    )
    with refused(g, "ambiguous.*'x', 'w'"):
        g.node("n_a").remove()
    with refused(g, "would still need 'm'"):
        g.node("n_y").remove()
    assert g.node("n_a").remove(through=1).node("n_y").inputs.names == ["w"]


def test_a_handle_follows_the_value():
    g = graph(CHAIN)
    old = g.tensor("y")
    new = old.insert(g.op.Exp)
    assert (new.name, new.is_output, old.is_output) == ("y", True, False)
    assert old.producer.name == "n_y" and old.name != "y"


def test_replace_keeps_the_name_the_outputs_and_the_notes():
    proto = model(CHAIN)
    proto.graph.node[1].doc_string = "why"
    g = ge.load(proto)
    old, b = g.node("n_b"), g.tensor("b")
    new = old.replace("Elu", alpha=2)
    assert (new.name, new.output, new.to_proto().doc_string) == ("n_b", b, "why")
    with pytest.raises(ge.EditError, match="removed"):
        _ = old.inputs


def test_insert_can_serve_some_readers_only():
    g = graph(TWO)
    g.tensor("a").insert(lambda t: 1 - t, only=[g.node("n_z")])
    x = floats(2, 4)
    y, z = run(g, {"x": x})
    assert np.allclose(y, -np.maximum(x, 0)) and np.allclose(z, np.tanh(1 - np.maximum(x, 0)))


def test_values_keep_their_type_and_attributes_follow_the_schema():
    g = graph(
        """(float16[N,4] x) => (float16[1,1] y) {
        k = Constant<value = float16 {1}>() a = Mul(x, k) b = LeakyRelu(a) y = ReduceMax<axes = [1]>(b) }"""
    )
    value = g.tensor("k").set_value(0.25).value
    assert (value.shape, value.dtype, value, value.flags.writeable) == ((), np.float16, 0.25, False)
    assert (
        g.node("n_b").set_attrs(alpha=2).to_proto().attribute[0].type == onnx.AttributeProto.FLOAT
    )
    assert g.node("n_y").set_attrs(axes=[]).to_proto().attribute[0].type == onnx.AttributeProto.INTS
    assert dict(g.node("n_y").set_attrs(axes=None).attrs) == {}


def test_python_numbers_take_the_type_that_the_schema_calls_for():
    g = ge.new()
    half, count = g.add_input("h", np.float16, [4]), g.add_input("i", np.int32, [4])

    def constants(tensor):
        return [t.dtype for t in tensor.producer.inputs if t and t.is_constant]

    assert constants(2 * half) == constants(g.op.Clip(half, None, 6)) == [np.float16]
    assert constants(count + 1) == [np.int32]
    assert constants(g.op.Reshape(half, [2, 2])) == constants(g.op.Gather(half, 0)) == [np.int64]
    assert constants(g.op.Where([True], 0, half)) == [np.bool_, np.float16]
    assert constants(g.op.Resize(half, None, [2])) == [np.float32]
    assert constants(np.ones(4, np.float16) - half) == [np.float16]
    with refused(g, "does not fit int32"):
        count * 0.5


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_arguments_go_where_the_opset_has_them(opset):
    g = ge.new(opset)
    x = g.add_input("x", np.float32, [2, 3])
    mean = g.op.ReduceMean(g.op.Clip(x, 0, 1), axes=[1], keepdims=0)
    g.add_output(g.op.Unsqueeze(mean, [0]))
    assert mean.producer.argument("axes") == [1]
    assert np.allclose(run(g, {"x": floats(2, 3)})[0], floats(2, 3).clip(0, 1).mean(1)[None])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.node("n_a").set_input(0, "y"), "cycle"),
        (lambda g: g.node("n_a").set_input(0, "a"), "cycle"),
        (lambda g: g.tensor("a").replace_with("b"), "cycle"),
        (lambda g: g.tensor("a").rename("b"), "in use"),
        (lambda g: g.tensor("a").rename(""), "cannot name"),
        (lambda g: g.node("n_a").rename("n_b"), "in use"),
        (lambda g: g.op.Relu("x", name="n_b"), "in use"),
        (lambda g: g.constant(1, "x"), "in use"),
        (lambda g: g.add_input("y", np.float32, []), "in use"),
        (lambda g: g.add_input("k", "nonsense", []), "no type"),
        (lambda g: g.op.Rellu("x"), "Did you mean 'Relu'"),
        (lambda g: g.op("Gelu", "x"), r"convert_opset\(20\)"),
        (lambda g: g.op.Softmax("x", axes=1), "Did you mean 'axis'"),
        (lambda g: g.op.Softmax("x", axis="last"), "takes INT"),
        (lambda g: g.op.Concat("x", 1.0), "needs the attribute 'axis'"),
        (lambda g: g.op.Add("x"), "takes 2 inputs"),
        (lambda g: g.op.Split("x"), "outputs=n"),
        (lambda g: g.op.Add("x", object()), "no tensor, array or number"),
        (lambda g: g.op.Add("x", graph(CHAIN).tensor("a")), "another graph"),
        (lambda g: g.node("n_a").set_attrs(alpha=1), "no attribute 'alpha'"),
        (lambda g: g.node("n_a").set_input(1, "x"), "takes 1 input"),
        (lambda g: g.node("n_a").replace("Add"), "takes 2 inputs"),
        (lambda g: g.tensor("x").remove(), "read by Relu node 'n_a'"),
        (lambda g: g.tensor("a").set_value(1), "computed by"),
        (lambda g: g.tensor("x").set_value([1, 2]), "has shape"),
        (lambda g: g.tensor("a").insert(lambda t: g.op.Neg(t) and None), "must return"),
        (lambda g: g.add_node(onnx.helper.make_node("Neg", ["nope"], ["k"])), "no tensor in scope"),
        (lambda g: g.find().set_attrs(alpha=1), "no attribute"),
        (lambda g: g.undo(), "nothing to undo"),
    ],
)
def test_a_wrong_edit_is_refused_and_changes_nothing(edit, message):
    g = graph(CHAIN)
    with refused(g, message):
        edit(g)


def test_a_mistyped_name_gives_near_names():
    with pytest.raises(LookupError, match="Did you mean 'MatMul_3'"):
        ge.example().node("matmul_3")
    with pytest.raises(ge.NotFoundError, match="'t4321'"):
        ge.load(chain(5000)).tensor("t4321x")


def test_orphaned_constants_go_and_other_dead_code_stays():
    g = graph(
        """(float[N] x) => (float[N] y) <float w = {2}, float idle = {3}> {
        k = Constant<value_float = 1.0>() e = Exp(x) s = Sum(e, w, k) y = Neg(s) }"""
    )
    g.node("n_s").replace_with("x")
    assert (g.initializers.names, g.nodes.names) == (["idle"], ["n_e", "n_y"])
    assert (g.cleanup().initializers.names, g.nodes.names) == ([], ["n_y"])


@pytest.mark.parametrize(("ir", "constant"), [(3, True), (8, False)])
def test_an_initializer_that_is_an_input_is_constant_only_in_old_models(ir, constant):
    g = graph("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", 8, ir, w=floats(2))
    assert g.tensor("w").is_constant is constant and g.inputs.names == ["x"]
    g.node("n_y").set_input(1, [1, 2])
    onnx.checker.check_model(g.to_model(), full_check=True)
    assert len(g.to_model().graph.input) == 2
    assert np.allclose(run(g, {"x": floats(2)})[0], floats(2) + np.array([1, 2]))


def test_pinning_an_input_makes_it_a_constant():
    text = "(float[N] x, float k) => (float[N] y) { y = Mul(x, k) }"
    g = graph(text)
    assert g.tensor("k").set_value(3).is_constant and g.inputs.names == ["x"]
    g.verify(model(text))


def test_operators_of_other_domains():
    g = graph(CHAIN)
    node = g.node("n_a").insert_after(
        "Mine", domain="my.org", version=2, attrs={"name": "k"}, f=0.5
    )
    assert (g.opsets["my.org"], dict(node.set_attrs(f=2).attrs)) == (2, {"name": "k", "f": 2.0})
    assert isinstance(node.attrs["f"], float)
    assert g.check().outputs[0].shape == ("N", 4)
    assert "my.org" not in g.undo().undo().opsets


def test_outputs_can_be_added_chosen_and_removed():
    g = graph(CHAIN).add_output("a", "features").add_output("x", "echo")
    assert (g.outputs.names, g.inputs.names) == (["y", "features", "echo"], ["x"])
    g.remove_outputs("echo").set_outputs("b", "y")
    assert_same(g, model(CHAIN.replace("(float[N,4] y)", "(float[N,4] b, float[N,4] y)")))


def test_transactions_nest_roll_back_and_are_one_step():
    g = graph(CHAIN)
    with g.transaction():
        g.node("n_a").remove()
        with pytest.raises(KeyError), g.transaction():
            g.node("n_b").remove()
            g.metadata["k"] = "v"
            raise KeyError
        g.tensor("b").rename("c")
    assert (g.nodes.names, dict(g.metadata), len(g.history)) == (["n_b", "n_y"], {}, 1)
    assert data(g.undo()) == model(CHAIN).SerializeToString()
    g.cleanup()
    with refused(g, "nothing to redo"):
        g.redo()


def test_history_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "UNDO_STEPS", 5)
    monkeypatch.setattr(limits, "UNDO_BYTES", 5000)
    g = ge.example()
    for index in range(9):
        g.metadata["n"] = str(index)
    assert len(g.history) == 5
    for _ in range(4):
        g.tensor("w_up").map_value(np.negative)
    assert len(g.history) == 2


def test_selections():
    g = graph(
        "(float[N] x) => (float[N] y) { a = Identity(x) b = Identity(a) c = Elu(b) y = Elu(c) }"
    )
    assert g.find("Conv").to_conv() == [] and g.find("Conv").remove() is g and not g.history
    assert (
        g.find("Elu")
        .set_attrs(alpha=2)
        .insert_after("Neg")
        .where(lambda n: n.output.is_output)
        .one()
        .op_type
        == "Neg"
    )
    assert ops(g.find(name="n_[ab]").remove()) == {"Elu": 2, "Neg": 2} and len(g.history) == 3
    assert g.find("Elu").each(lambda n: n.replace("Abs")).names == ["n_c", "n_y"]
    with pytest.raises(ge.NotFoundError, match="found 2"):
        g.find("Neg").one()


def test_the_callers_proto_and_arrays_stay_apart_from_the_graph():
    proto, weights = model(CHAIN), floats(600)
    g = ge.Graph(proto)
    k = g.constant(weights)
    g.node("n_a").rename("other")
    assert proto == model(CHAIN)
    proto.graph.node[1].op_type, weights[:] = "Abs", 0
    assert g.to_model().graph.node[1].op_type == "Neg" and np.array_equal(k.value, floats(600))


@pytest.mark.parametrize(
    "twin", [ge.Graph.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_copies_are_whole_and_independent(twin):
    g = ge.example().node("MatMul_3").to_conv().graph
    other = twin(g)
    assert data(other) == data(g)
    other.node("Relu_0").remove()
    assert "Relu_0" in g


def test_a_handle_is_never_duplicated():
    node = ge.example().nodes[0]
    assert copy.deepcopy([node]) == [node]
    with pytest.raises(TypeError, match="Pickle its graph"):
        pickle.dumps(node)


def test_no_edit_passes_the_limit_on_nodes(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 20)
    g = ge.load(chain(20))
    with refused(g, "over 20 nodes"):
        g.nodes[0].insert_after("Neg")


def test_a_long_chain_needs_no_recursion(tmp_path):
    g = ge.load(chain(100_000))
    g.node("n0").insert_after("Unsqueeze", [0])
    g.cleanup().save(tmp_path / "m.onnx")
    saved = onnx.load(tmp_path / "m.onnx").graph
    assert (len(saved.node), len(saved.output[0].type.tensor_type.shape.dim)) == (100_001, 3)


def test_many_inserts_at_one_place_stay_sorted():
    g = graph(CHAIN)
    for _ in range(300):
        g.node("n_a").insert_after("Neg")
        g.node("n_y").insert_before("Neg")
    assert_same(g, model(CHAIN))
