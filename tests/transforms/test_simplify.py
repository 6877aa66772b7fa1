"""What `simplify` keeps onnxsim from doing."""

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.storage import sources
from tests.support import CHAIN, assert_same, data, floats, graph, model, ops, run

X = {"x": floats(2, 4)}
DEFAULTS = {
    "folded": "v = Neg(w) y = Add(x, v)",
    "unit": "y = Mul(x, one)",
    "twins": "a = Add(x, w) y = Mul(a, twin)",
    "in a body": """y = If(yes) <then_branch = t () => (float[N,4] u) { v = Neg(w) u = Add(x, v) },
                                 else_branch = e () => (float[N,4] k) { k = Neg(x) }>""",
}


def with_defaults(nodes):
    inputs = "float[N,4] x, float[4] w, float[4] twin, float[1] one, bool yes"
    values = {"w": floats(4), "twin": floats(4), "one": np.float32([1]), "yes": np.array(True)}
    return model(
        f"({inputs}) => (float[N,4] z) {{ {nodes} i = Identity(y) z = Tanh(i) }}", **values
    )


@pytest.mark.parametrize("case", DEFAULTS)
def test_an_input_with_a_default_still_matters(case):
    proto = with_defaults(DEFAULTS[case])
    g = ge.load(proto).simplify()
    assert not g.find("Identity")
    assert [info.name for info in g.to_model().graph.input] == ["x", "w", "twin", "one", "yes"]
    fed = X | {"w": floats(4, seed=1), "one": np.float32([3])}
    assert_same(g, proto, X, fed, fed | {"yes": np.array(False)})


def test_defaults_are_folded_on_request():
    proto = with_defaults(DEFAULTS["folded"])
    g = ge.load(proto).simplify(mutable_initializer=False)
    assert (ops(g), len(g.to_model().graph.input)) == ({"Add": 1, "Tanh": 1}, 1)
    assert_same(g, proto, X)


ROW, SQUARE = {"w": floats(1, 768)}, {"w": floats(768, 768)}
SHAPE = {"s": np.array([768, 768])}
GROWING = {
    "tile": ("t = Tile(w, s)", ROW | {"s": np.array([768, 1])}),
    "expand": ("t = Expand(w, s)", ROW | SHAPE),
    "filled": ("t = ConstantOfShape<value = float[1] {2}>(s)", SHAPE),
    "computed shape": ("s = Shape(x) e = Expand(w, s) t = Neg(e)", ROW),
    "outer product": ("v = Transpose(w) t = Mul(v, w)", ROW),
    "gather": ("t = Gather(w, rows)", ROW | {"rows": np.zeros(768, np.int64)}),
    "cast": ("t = Cast<to = 1>(w)", {"w": floats(768, 768, dtype=np.float16)}),
    "shared": ("v = Transpose(w) m = Add(x, w) t = Mul(m, v)", SQUARE),
    "shared result": ("n = Neg(w) v = Transpose(n) m = Add(x, n) t = Mul(m, v)", SQUARE),
    "many": (
        " ".join(f"a{i} = Add(w, k{i}) t{i} = Expand(a{i}, s)" for i in range(4))
        + " j = Concat<axis = 0>(t0, t1, t2, t3) t = Mul(x, j)",
        ROW | {"s": np.array([192, 768])} | {f"k{i}": np.float32(i + 1) for i in range(4)},
    ),
}


@pytest.mark.parametrize("case", GROWING)
def test_the_file_does_not_grow(case):
    nodes, weights = GROWING[case]
    text = f"""(float[768,768] x) => (float[768,768] y) {{
        {nodes} b = Neg(small) i = Identity(t) p = Sub(x, i) y = Mul(p, b) }}"""
    proto = model(text, small=floats(768), **weights)
    g = ge.load(proto).simplify()
    assert len(data(g)) < proto.ByteSize() + (2**20 if case == "many" else 2**13)
    assert g.node("n_y").inputs[1].is_constant and not g.find("Identity")
    assert list(g.opsets) == [""]
    assert_same(g, proto, {"x": floats(768, 768)})


def test_a_weight_that_two_convs_share_is_not_copied_by_a_fusion():
    text = """(float[1,640,1,1] x) => (float[1,640,1,1] y) {
        a = Conv(x, w) b = BatchNormalization(a, s, s, s, s) y = Conv(b, w) }"""
    proto = model(text, w=floats(640, 640, 1, 1) / 25, s=abs(floats(640)) + 1)
    g = ge.load(proto).simplify()
    assert len(data(g)) < proto.ByteSize() + 2**13
    assert_same(g, proto)


def test_what_does_not_grow_or_is_asked_for_is_folded():
    text = "(float[768,768] x) => (float[768,768] y) { t = Transpose(w) y = Add(x, t) }"
    assert ops(graph(text, **SQUARE).simplify()) == {"Add": 1}
    g = graph(text.replace("Transpose(w)", "Expand(w, s)"), **ROW, **SHAPE)
    assert ops(g.simplify(tensor_size_threshold="1GB")) == {"Add": 1}


RANKLESS = {
    "known": ("a = Identity(x) y = Neg(a)", {"Neg": 1}),
    "copied": ("a = Neg(x) y = Identity(a)", {"Neg": 1}),
    "squeezed": ("a = Identity(x) b = Squeeze(a) y = Identity(b)", {"Squeeze": 1}),
    "the input": ("a = Identity(x) y = Identity(a)", {"Identity": 1}),
    "constant": ("k = Constant<value = float[2] {1, 2}>() y = Neg(k)", {}),
}


@pytest.mark.parametrize("case", RANKLESS)
@pytest.mark.parametrize("sides", [["output"], ["input"], ["input", "output"]])
def test_ports_of_undeclared_rank(case, sides):
    nodes, left = RANKLESS[case]
    shape = "2" if case == "constant" else "?,?"
    proto = model(f"(float[N,4] x) => (float[{shape}] y) {{ {nodes} }}")
    for side in sides:
        getattr(proto.graph, side)[0].type.tensor_type.ClearField("shape")
    g = ge.load(proto).simplify(feeds=X)
    assert (g.inputs.names, g.outputs.names) == (["x"], ["y"])
    assert {op: count for op, count in ops(g).items() if op != "Constant"} == left
    assert b"graphedit" not in data(g)
    assert_same(g, proto, X, {"x": floats(1, 4)}, check=False)


@pytest.mark.parametrize(
    "nodes", ["z = Neg(w) y = Add(x, z)", "z = Shape(x) v = Neg(w) y = Add(x, v)"]
)
def test_an_ir_3_model_with_a_constant_output(nodes):
    kind = "int64[2]" if "Shape" in nodes else "float[4]"
    text = f"(float[2,4] x, float[4] w) => (float[2,4] y, {kind} z) {{ {nodes} }}"
    proto = model(text, 8, 3, w=floats(4))
    g = ge.load(proto).simplify()
    assert (ops(g), g.ir_version, g.inputs.names) == ({"Add": 1}, 3, ["x"])
    assert_same(g, proto, X)


@pytest.mark.parametrize(("old", "new", "ir"), [(12, 21, 10), (13, 12, 7), (17, 17, 8)])
def test_a_target_opset_is_reached_as_convert_opset_does(old, new, ir):
    text = "(float[2,3,4] x) => (float[2,3,4] y) { a = Identity(x) y = Softmax<axis = 2>(a) }"
    g = graph(text, old).simplify(target_opset_version=new)
    assert (g.opset, g.ir_version, len(g.history), ops(g)["Identity"]) == (new, ir, 1, 0)
    assert_same(g, model(text, old))


def test_a_stale_declaration_is_not_folded():
    text = """(float[N,4] x) => (int64[2] y, float[1,4] b, int64[2] z) <float[1,4] a> {
        a = Relu(x) y = Shape(a) b = Neg(x) z = Shape(b) }"""
    g = graph(text).simplify(feeds={"x": floats(1, 4)})
    y, _, z = run(g, {"x": floats(3, 4)})
    assert y.tolist() == z.tolist() == [3, 4]


@pytest.mark.filterwarnings("ignore::graphedit.VerificationWarning")
@pytest.mark.parametrize("draw", ["RandomNormalLike(x)", "my.Noise(x)"])
def test_two_random_nodes_stay_two(draw):
    text = f"""(float[2,4] x) => (float[2,4] y) {{ a = {draw} b = {draw} d = Add(a, b) y = Identity(d) }}
        <domain: "my", opset_import: ["": 17]> Noise (p) => (q) {{ q = RandomNormalLike(p) }}"""
    g = graph(text, imports='"my": 1').simplify()
    assert len(g.check().nodes) == 3 and g.node("n_a").attrs == g.node("n_b").attrs == {}


def test_a_weight_that_training_updates_is_not_folded():
    proto = model("(float[2,4] x) => (float[2,4] y) { v = Neg(w) y = Add(x, v) }", w=floats(4))
    training = proto.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("step () => (float[4] u) { u = Abs(w) }"))
    training.update_binding.add(key="w", value="u")
    assert ge.load(proto).simplify().node("n_v").inputs.names == ["w"]


def test_options_do_not_outlast_their_call():
    text = "(float[1,2,1,1] x) => (float[1,2,1,1] y) { a = Conv(x, w) y = BatchNormalization(a, s, s, s, s) }"
    proto = model(text, w=floats(2, 2, 1, 1), s=np.float32([1, 2]))
    assert len(ge.load(proto).simplify(skip_fuse_bn=True, check_n=1).nodes) == 2
    assert len(ge.load(proto).simplify().nodes) == 1


@pytest.mark.parametrize(
    "options", [{"input_shapes": {"x": [2, 4]}}, {"overwrite_input_shapes": {None: ["2", 4]}}]
)
def test_input_shapes_that_onnxsim_would_rely_on_are_set(options):
    assert graph(CHAIN).simplify(**options).inputs[0].shape == (2, 4)


def test_weights_outlive_the_files_that_they_went_through(monkeypatch, tmp_path):
    """As on Windows, where no descriptor keeps a deleted file, with a model past 256 MiB."""
    monkeypatch.setattr(sources, "_CAN_HOLD", False)
    monkeypatch.setattr("graphedit.transforms.simplify.THROUGH_FILES", 0)
    text = "(float[N,768] x) => (float[N,768] y) { v = Neg(w) y = MatMul(x, v) }"
    g = graph(text, **SQUARE).simplify().save(tmp_path / "simple.onnx")
    assert np.array_equal(g.node("n_y").inputs[1].value, -SQUARE["w"])
    assert_same(ge.load(tmp_path / "simple.onnx"), model(text, **SQUARE))


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(x, w) e = Mul(a, w)",
        "e = If(d) <then_branch = p () => (float[1] u) { u = Add(x, w) }, else_branch = q () => (float[1] v) { v = Sub(x, w) }>",
    ],
)
def test_a_decided_branch_that_reads_its_own_weight_twice(nodes):
    text = f"""(float[1] x, bool d) => (float[1] y) <bool yes = {{1}}> {{ c = Not(yes) y = If(c) <
        then_branch = t () => (float[1] t) {{ t = Neg(x) }},
        else_branch = e () => (float[1] e) <float[1] w = {{2}}> {{ {nodes} }}> }}"""
    g = graph(text).simplify()
    assert_same(g, model(text))
    assert len(g.find("If")) == nodes.count("If") and not g.find("Neg")
    assert graph(text).simplify(skipped_optimizers=["eliminate_if_with_const_cond"]).find("Neg")


@pytest.mark.parametrize(
    "branch",
    [
        "u = my.Twice(x)",
        "u = com.microsoft.Gelu(x)",
        "u = Abs(x) unread = Neg(u) further = Exp(unread)",
        """v = Identity(x) r = Size(v) inner = Greater(r, one) u = If(inner) <
           then_branch = p () => (float[2,4] a) { a = my.Twice(x) },
           else_branch = q () => (float[2,4] b) { b = Exp(x) }>""",
    ],
)
def test_an_if_that_folding_decides_is_inlined(branch):
    text = f"""(float[2,4] x) => (float[2,4] y) {{ n = Size(x) c = Greater(n, one)
        i = If(c) <then_branch = t () => (float[2,4] u) {{ {branch} }},
                   else_branch = e () => (float[2,4] k) {{ k = Neg(x) }}> y = Tanh(i) }}
        <domain: "my", opset_import: ["": 17]> Twice (p) => (q) {{ q = Add(p, p) }}"""
    proto = model(text, imports='"my": 1, "com.microsoft": 1', one=np.array(1))
    g = ge.load(proto).simplify()
    assert len(g.find()) == 2
    assert_same(g, proto)
    assert ge.load(proto).simplify(skipped_optimizers=["eliminate_if_with_const_cond"]).find("If")


@pytest.mark.parametrize("name", ["Identity", "Dropout", "Relu"])
def test_a_function_is_not_taken_for_the_operator_of_its_name(name):
    text = f"""(float[2,4] x) => (float[2,4] y) {{ a = my.{name}(x) b = my.{name}(a) y = Neg(b) }}
        <domain: "my", opset_import: ["": 17]> {name} (p) => (q) {{ q = Add(p, p) }}"""
    proto = model(text, imports='"my": 1')
    assert_same(ge.load(proto).simplify(), proto)


@pytest.mark.parametrize("source", ["x", "left"])
def test_two_transposes_without_an_order_cancel(source):
    text = f"""(float[2,4] x, float[1] k) => (float[?,4] y) {{ left, right = Split(x)
        a = Transpose({source}) b = Transpose(a) c = Add(b, right) y = Mul(c, k) }}"""
    g = graph(text).simplify()
    assert not g.find("Transpose")
    assert_same(g, model(text))


def test_a_stale_declaration_behind_a_loop_is_not_folded():
    text = """(float[N] x) => (int64[1] size) <int64 n = {2}, float[1] last> {
        last = Loop(n, "", x) <body = turn (int64 i, bool c, float[] a) => (bool d, float[] b) {
            d = Identity(c) b = Concat<axis = 0>(a, a) }>
        size = Shape(last) }"""
    proto = model(text)
    proto.graph.value_info[-1].type.tensor_type.shape.dim[0].dim_value = 4
    (size,) = run(ge.load(proto).simplify(), {"x": floats(3)})
    assert size.tolist() == [12]
