from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from tests import zoo
from tests.support import (
    LOOP,
    NESTED,
    assert_same,
    chain,
    data,
    floats,
    graph,
    model,
    ops,
    refused,
    run,
)

PORTS = "(float[N,4] x) => (float[N,4] y)"
TWO_LAYERS = PORTS + "{ a = MatMul(x, v) b = Relu(a) c = MatMul(b, w) y = Relu(c) }"


def layers():
    return model(TWO_LAYERS, v=floats(4, 4), w=floats(4, 4, seed=1))


def outlined(proto, *regions):
    """The graph with a call of F for each pair of a start and an end."""
    g = ge.load(proto)
    calls = [g.between(*ends).to_function("F") for ends in regions]
    assert_same(g, proto)
    assert len({call.function for call in calls}) == 1
    return g, calls


def test_equal_bodies_share_a_function_and_weights_are_arguments():
    g, (first, second) = outlined(layers(), ("x", "b"), ("b", "y"))
    assert g.nodes == [first, second] and list(g.functions) == [("local", "F", "")]
    assert (first.inputs.names, second.inputs.names) == (["x", "v"], ["b", "w"])
    assert ops(first.function) == {"MatMul": 1, "Relu": 1}
    assert second.output is g.outputs[0] and second.output.proved_shape == ("N", 4)
    assert ops(g.apply(ge.passes.inline_functions)) == {"MatMul": 2, "Relu": 2} and not g.functions
    assert_same(g, layers())


@pytest.mark.parametrize(("opset", "ir", "raised"), [(7, 3, 8), (11, 6, 8), (21, 10, 10)])
def test_the_header_follows_and_it_is_one_undo_step(opset, ir, raised):
    proto = model(TWO_LAYERS, opset, ir, v=floats(4, 4), w=floats(4, 4))
    if ir == 3:
        proto.graph.input.extend(onnx.helper.make_tensor_value_info(n, 1, [4, 4]) for n in "vw")
    g = ge.load(proto)
    before, region = data(g), g.between("x", "b")
    call = region.to_function("F", domain="my.org")
    assert (g.ir_version, dict(g.opsets)) == (raised, {"": opset, "my.org": 1})
    assert dict(call.function.opsets) == {"": opset} and g.inputs.names == ["x"]
    assert_same(g, proto, {"x": floats(3, 4)})
    after = data(g)
    assert data(g.undo()) == before and region.outputs.names == ["b"]
    assert data(g.redo()) == after


def test_a_saved_function_is_shared_too(tmp_path):
    g, _ = outlined(layers(), ("x", "b"))
    g = ge.load(g.save(tmp_path / "m.onnx").to_model())
    g.between("b", "y").to_function("F")
    assert len(g.functions) == 1
    assert_same(g, layers())


def test_another_name_makes_another_function():
    g = ge.load(layers())
    assert g.between("x", "b").to_function("F").op_type == "F"
    assert g.between("b", "y").to_function("G").op_type == "G" and len(g.functions) == 2


def test_the_order_of_nodes_and_a_written_default_make_no_difference():
    text = """{ a = Neg(x) b = Softmax<axis = -1>(x) c = Sub(a, b)
                e = Softmax(c) d = Neg(c) y = Sub(d, e) }"""
    outlined(model(PORTS + text), ("x", "c"), ("c", "y"))


@pytest.mark.parametrize("step", [1, -1])
def test_a_constant_may_be_tied_in_one_place_and_not_in_another(step):
    text = PORTS + "{ a = Mul(x, u) b = Add(a, u) c = Mul(b, v) y = Add(c, w) }"
    proto = model(text, u=floats(4), v=floats(4, seed=1), w=floats(4, seed=2))
    outlined(proto, *[("x", "b"), ("b", "y")][::step])


def test_small_constant_nodes_go_inside_until_they_differ():
    text = """{ two = Constant<value_float = 2.0>() three = Constant<value_float = 3.0>()
        a = Mul(x, two) b = Add(a, two) c = Mul(b, two) d = Add(c, two)
        e = Mul(d, two) f = Add(e, three) h = Mul(f, two) y = Add(h, x) }"""
    g = graph(PORTS + text)
    regions = [g.between(f"n_{a}", f"n_{b}") for a, b in ("ab", "cd", "ef", "hy")]
    calls = [region.to_function("F") for region in regions[:2]]
    assert [len(call.inputs) for call in calls] == [1, 1]
    calls += [region.to_function("F") for region in regions[2:]]
    assert [call.inputs[1].value for call in calls[:3]] == [2, 2, 3]
    assert ops(g) == {"F": 4, "Constant": 1} and ops(calls[0].function)["Constant"] == 1
    assert_same(g, model(PORTS + text))


def test_a_weight_in_a_constant_node_stays_outside():
    g = ge.load(layers())
    for name in "vw":
        value = g[name].value
        g[name].replace_with(g.op.Constant(value=value, name=f"hold_{name}"))
    before = g.copy()
    call = (g.between("x", "b") | g["hold_v"]).to_function("F")
    assert call.inputs[1].producer is g["hold_v"] and "Constant" not in ops(call.function)
    assert_same(g, before)


def test_several_outputs_keep_their_handles_and_a_later_call_may_need_fewer():
    text = """(float[N,4] x) => (float[N,4] y, float[N,4] a, float[N,4] early) {
        a = Relu(x) early = Exp(a) late = Tanh(x) b = Add(a, late) c = Relu(b) y = Add(c, late) }"""
    g, (first, second) = outlined(model(text), ("n_a", "n_b"), ("n_c", "n_y"))
    assert (first.outputs.names, second.outputs.names) == (["a", "b"], ["c", "y"])
    g.undo().undo().between("n_c", "n_y").to_function("F")
    with refused(g, "does not return what stands for 'a'"):
        g.between("n_a", "n_b").to_function("F")


def test_omitted_slots_and_unused_results_survive():
    text = """{ a = Clip(x, "", top) b, "", spread = LayerNormalization(a, w) idle = Neg(b)
                y = Abs(b) }"""
    g = graph(PORTS + text, top=np.float32(0.5), w=floats(4))
    before = g.copy()
    call = g.nodes.to_function("F")
    assert call.outputs.names == ["idle", "y"] and ops(call.function) == ops(before)
    assert_same(g, before)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("c = LeakyRelu<alpha = 0.2>(b) y = Sub(c, b)", "settings and sources of LeakyRelu node"),
        ("c = Elu(b) y = Sub(c, b)", "it has 0 Elu where the selection has 1"),
        ("c = LeakyRelu(b) y = Sub(b, c)", "settings and sources of Sub node 'n_y'"),
        ("c = LeakyRelu(b) y = Sub(c, x)", "one input for both"),
    ],
)
def test_another_body_under_one_name_is_refused(second, cause):
    g = graph(f"{PORTS} {{ a = LeakyRelu(x) b = Sub(a, x) {second} }}")
    g.between("n_a", "n_b").to_function("F")
    with refused(g, f"function 'F' with another body: .*{cause}.* Choose another name"):
        g.between("n_c", "n_y").to_function("F")


def test_nodes_that_are_joined_differently_are_refused():
    text = """{ a = Relu(x) b = Relu(x) c = Mul(a, a) d = Add(c, b)
                e = Relu(d) f = Relu(d) h = Mul(e, f) y = Add(h, f) }"""
    g = graph(PORTS + text)
    g.between("x", "d").to_function("F")
    with refused(g, "joined differently"):
        g.between("d", "y").to_function("F")


def test_a_function_of_another_opset_is_not_shared():
    text = (
        PORTS
        + """{ a = local.F(x) y = Softmax(a) }
        <domain: "local", opset_import: ["": 11]> F (p) => (q) { q = Softmax(p) }"""
    )
    g = graph(text, imports='"local": 1')
    with refused(g, "opset 11, not 17"):
        g.find("Softmax").to_function("F")


def test_a_selection_that_is_not_convex_is_refused_with_a_cure():
    g = ge.load(layers())
    relus = g.find("Relu")
    with refused(g, "not convex.* through MatMul node 'n_c'.*between"):
        relus.to_function("F")
    assert len(g.between(relus, relus).to_function("F").function.nodes) == 3
    nested = graph(NESTED.replace("y = If", "k = If").replace("}>\n}", "}> y = Neg(k) }"))
    with refused(nested, "through If node"):
        (nested.find("Sigmoid") | nested["n_y"]).to_function("F")


def test_bad_names_and_selections_are_refused():
    g = graph(PORTS + "{ a = my.Op(x) y = Relu(a) }", imports='"my": 3')
    for arguments, reason in [
        (("",), "cannot name a function"),
        ((3,), "cannot name a function"),
        (("F", ""), "cannot name a domain"),
        (("F", "com.microsoft"), "not yours"),
        (("Op", "my"), "would become a call"),
    ]:
        with refused(g, reason):
            g.find("Relu").to_function(*arguments)
    with refused(g, "is empty"):
        g.find("Tanh").to_function("F")
    looped = graph(LOOP)
    with refused(looped, "one scope"):
        looped.find(["Neg", "Mul"]).to_function("F")
    call = g.nodes.to_function("F", "my")
    assert dict(call.function.opsets) == dict(g.opsets) == {"": 17, "my": 3}
    assert g.outputs[0].shape == ("N", 4)


@pytest.mark.parametrize("op_types", [["Loop"], ["Neg", "Loop"], ["Add", "Mul"], None])
def test_bodies_and_what_they_read_from_outside(op_types):
    g = graph(LOOP)
    g.find(op_types).to_function("F")
    assert_same(g, model(LOOP), check=False)
    assert_same(g.apply(ge.passes.inline_functions), model(LOOP), check=False)
    assert ops(g) == ops(graph(LOOP))


def test_equal_bodies_inside_are_compared_too():
    def branches(name, source, op_type, size):
        return f"""{name} = If(c) <
            then_branch = t () => (float[N,{size}] {name}t) {{ {name}t = {op_type}({source}) }},
            else_branch = e () => (float[N,{size}] {name}e) {{ {name}e = Abs({source}) }}>"""

    text = f"""(float[N,4] x, bool c) => (float[N,8] y) {{ {branches("a", "x", "Neg", 4)}
        wide = Concat<axis = 1>(a, x) {branches("b", "wide", "Neg", 8)}
        {branches("y", "b", "Exp", 8)} }}"""
    g, _ = outlined(model(text), ("n_a", "n_a"), ("n_b", "n_b"))
    with refused(g, "another body"):
        g.find("If").to_function("F")


def test_inside_a_function_its_attributes_are_handed_on():
    text = (
        PORTS
        + """{ a = my.Outer<slope = 0.3>(x) y = my.Outer<slope = 2.0>(a) }
        <domain: "my", opset_import: ["": 17]> Outer <slope> (p) => (q) {
            r = Neg(p) k = Constant<value_float: float = @slope>() s = Mul(r, k) q = Add(s, p) }"""
    )
    proto = model(text, imports='"my": 1')
    g = ge.load(proto)
    outer = g.nodes[0].function
    with refused(g, "cannot call itself"):
        outer.nodes.to_function("Outer", "my")
    outer.nodes[:3].to_function("Inner")
    assert_same(g, proto)
    feeds = {"x": floats(2, 4)}
    assert np.allclose(ReferenceEvaluator(g.to_model()).run(None, feeds), run(proto, feeds))
    assert_same(g.apply(ge.passes.inline_functions), proto)


def test_a_long_chain_needs_no_recursion():
    g = ge.load(chain(8000))
    for half in (g.nodes[:4000], g.nodes[4000:]):
        half.to_function("F")
    assert ops(g) == {"F": 2}


def norms(g):
    return g.find("LayerNormalization")


BORDERS = {
    "distilbert": lambda g: [norm.output for norm in norms(g)],
    "e5": lambda g: [norm.output for norm in norms(g)],
    "dinov2": lambda g: [norm.inputs[0] for norm in norms(g)],
    "dinov2_qdq": lambda g: [norm.inputs[0] for norm in norms(g)],
    "whisper": lambda g: [norm.inputs[0] for norm in norms(g)],
    "smollm": lambda g: [square.inputs[0] for square in g.find("Pow")],
}


@pytest.mark.parametrize("name", BORDERS)
def test_the_layers_of_an_export_become_calls_of_one_function(name):
    g, original = ge.load(zoo.path(name)), ge.load(zoo.path(name))
    calls = [g.between(*ends).to_function("Layer") for ends in pairwise(BORDERS[name](g)[::2])]
    assert len(calls) == 2 and len(g.functions) == 1 and not g.find(["Softmax", "Attention"])
    assert_same(g, original, *(zoo.feeds(name, **sizes) for sizes in zoo.SIZES))
    assert ops(g.apply(ge.passes.inline_functions))["MatMul"] == ops(original)["MatMul"]


def test_minilms_layers_become_calls_of_one_function_and_come_back(real):
    g, original = ge.load(real("minilm")), ge.load(real("minilm"))
    calls = [g.find(name=f"/encoder/layer.{i}/*").to_function("Layer") for i in range(6)]
    assert len(g.functions) == 1 and len(g.nodes) == 637 - 6 * 100
    assert calls[3].name == "/encoder/layer.3" and len(calls[3].inputs) == 2 + 16
    sizes = [{"batch_size": 1, "sequence_length": 1}, {"batch_size": 2, "sequence_length": 9}]
    assert_same(g, original, *(original.sample_inputs(dims=dims) for dims in sizes))
    g.apply(ge.passes.inline_functions)
    assert sorted(g.nodes.names) == sorted(original.nodes.names)
