"""`Selection.code`: what it writes must match where it came from, and read well."""

import ast
import random

import numpy as np
import onnx
import pytest
from IPython.core.formatters import DisplayFormatter
from onnx import helper

import graphedit as ge
from tests import zoo
from tests.differential.edits import random_region
from tests.differential.models import random_subject
from tests.support import LOOP, NESTED, assert_same, chain, floats, graph, model

PORTS = "(float[N,4] x) => (float[N,4] y)"


def pattern_of(code):
    names = {}
    exec(code, names)
    return names["pattern"]


def rule_of(code):
    return ge.rule(pattern_of(code))(lambda op, match: [op.Neg(t) for t in match.outputs])


def matching_code(region):
    """The region's code, once that has matched exactly its nodes."""
    code = region.code()
    scope = region[0].graph
    nodes = {node for node in region if node.graph is scope and node.op_type != "Constant"}
    rule = rule_of(code)
    # `matches` gives one way to fit at each node, and twin nodes may offer several.
    fits = (match for node in reversed(region) for match in rule._fits(node))
    assert any(set(m.nodes) == nodes and set(region.outputs) <= set(m.outputs) for m in fits), code
    return code


def body_of(text, *args, **kwargs):
    """The statements for a whole graph."""
    code = matching_code(graph(text, *args, **kwargs).nodes)
    return "; ".join(line.strip() for line in code.partition("):\n")[2].splitlines())


def test_one_layer_norm_of_minilm_matches_all(real):
    g = ge.load(real("minilm"))
    code = g.find(name="/encoder/layer.2/output/LayerNorm/*").code()
    assert code.splitlines() == [
        "import graphedit as ge",
        "",
        "",
        "def pattern(op, x, weight=ge.constant, bias=ge.constant):",
        "    diff = x - op.ReduceMean(x, axes=[-1])",
        "    ratio = diff / op.Sqrt(op.ReduceMean(diff ** 2.0, axes=[-1]) + 1e-12)",
        "    return ratio * weight + bias",
    ]
    assert len(g.matches(rule_of(code))) == 13
    assert len(g.convert_opset(18).matches(rule_of(code))) == 13
    assert len(g.matches(rule_of(g.find(name="/encoder/layer.0/*").code()))) == 6


@pytest.mark.parametrize(
    ("nodes", "written"),
    [
        ("a = Add(x, x) y = Mul(a, x)", "(x + x) * x"),
        ("a = Add(x, x) y = Add(x, a)", "x + (x + x)"),
        ("a = Mul(x, x) y = Div(x, a)", "x / (x * x)"),
        ("a = Mul(x, x) y = MatMul(a, x)", "(x * x) @ x"),
        ("a = MatMul(x, x) y = Mul(x, a)", "x * (x @ x)"),
        ("a = Pow(x, x) y = Pow(a, x)", "(x ** x) ** x"),
        ("a = Neg(x) y = Pow(a, x)", "(-x) ** x"),
        ("a = Pow(x, x) y = Neg(a)", "-(x ** x)"),
        ("k = Constant<value_float = -2.0>() y = Pow(k, x)", "op.Pow(-2.0, x)"),
        ("k = Constant<value_float = -2.0>() y = Pow(x, k)", "x ** -2.0"),
        ("k = Constant<value_floats = [0.1]>() y = Mul(k, x)", "[0.1] * x"),
        ("k = Constant<value_float = 2.0>() a = Sub(k, k) y = Sub(x, a)", "x - op.Sub(2.0, 2.0)"),
        ("k = Constant<value_float = 2.0>() a = Neg(k) y = Sub(x, a)", "x - op.Neg(2.0)"),
        ('k = Constant<value_float = 6.0>() y = Clip(x, "", k)', "op.Clip(x, max=6.0)"),
        ('y = Clip(x, "", x)', "op.Clip(x, None, x)"),
        ('y = Clip(x, "", "")', "op.Clip(x)"),
        ("y = Softmax<axis = -1>(x)", "op.Softmax(x)"),
        ("y = LeakyRelu<alpha = 0.01>(x)", "op.LeakyRelu(x)"),
        ("y = LeakyRelu<alpha = 0.2>(x)", "op.LeakyRelu(x, alpha=0.2)"),
        ("y = Transpose<perm = [1, 0]>(x)", "op.Transpose(x, perm=[1, 0])"),
        ("y = Cast<to = 10>(x)", "op.Cast(x, to=np.float16)"),
        ("y = Cast<to = 16>(x)", "op.Cast(x, to=16)"),
        ('y = Einsum<equation = "ab->ab">(x)', 'op.Einsum(x, equation="ab->ab")'),
        (
            "y = ConstantOfShape<value = int32[1] {7}>(x)",
            "op.ConstantOfShape(x, value=np.array([7], np.int32))",
        ),
    ],
)
def test_nodes_are_written_as_a_person_would(nodes, written):
    assert body_of(f"{PORTS} {{ {nodes} }}") == f"return {written}"


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (np.float32("-inf"), 'float("-inf")'),
        (np.finfo(np.float32).min, "-3.4028235e+38"),
        (np.float32(1e-45), "1e-45"),
        (np.float16(0.1), "0.1"),
        (np.finfo(np.float16).max, "65500.0"),
        (np.float64(0.1) + 0.2, "0.30000000000000004"),
        (np.uint64(2**64 - 1), "18446744073709551615"),
        (np.ones((1, 1, 1), np.float32), "[[[1.0]]]"),
        (np.float32([0.485, 0.456, 0.406]), "[0.485, 0.456, 0.406]"),
        (np.zeros(0, np.float32), "[]"),
        (np.array(0.5, helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)), "0.5"),
        (np.float32("nan"), "w"),
        (floats(3), "w"),
        (np.ones(16, np.float32), "w"),
        (np.arange(9), "w"),
        (np.zeros((0, 3), np.float32), "w"),
        (np.array("text", object), "w"),
        (np.complex64(1j), "w"),
    ],
)
def test_small_constants_are_written_out_and_others_captured(value, written):
    assert body_of(PORTS + "{ y = Add(x, w) }", w=np.asarray(value)) == f"return x + {written}"


def test_a_captured_constant_matches_only_constants_and_a_default_is_no_constant():
    text = "(float[4] x, float v) => (float[4] y) { a = Mul(x, w) b = Mul(a, a) y = Add(b, v) }"
    g = graph(text, w=floats(4), v=np.float32(2))
    assert len(g.matches(rule_of(g.nodes[:1].code()))) == 1
    assert matching_code(g.find("Add")) == "def pattern(op, x, v):\n    return x + v\n"


def test_constant_nodes_may_be_selected_or_not():
    g = graph(PORTS + "{ k = Constant<value_float = 2.0>() a = Mul(x, k) y = Add(a, k) }")
    assert matching_code(g.nodes[:2]) == matching_code(g.nodes[1:2])
    with pytest.raises(ge.EditError, match="only constants"):
        g.nodes[:1].code()


def test_old_opsets():
    assert (
        body_of(PORTS + "{ y = Add<broadcast = 1>(x, x) }", 6) == "return op.Add(x, x, broadcast=1)"
    )
    assert body_of(PORTS + "{ y = Upsample<scales = [1.0, 2.0]>(x) }", 7) == (
        "return op.Upsample(x, scales=[1.0, 2.0])"
    )
    old = graph(PORTS + "{ y = Pad<pads = [0, 1, 0, 1], value = 2.0>(x) }", 10)
    code = matching_code(old.nodes)
    assert matching_code(old.convert_opset(17).find("Pad")) == code


def test_several_outputs():
    text = """(float[N,6] x) => (float[N,2] y, float[N,2] b) {
        a, b, c = Split<axis = 1>(x) n, "", s = LayerNormalization(a, w) y = Mul(n, s) }"""
    assert body_of(text, w=floats(2)) == (
        "a, b, _ = op.Split(x, axis=1, outputs=3); "
        "n, _, s = op.LayerNormalization(a, w, outputs=3); y = n * s; return b, y"
    )


def test_nodes_that_are_not_joined_or_not_used():
    g = graph(PORTS + "{ a = Relu(x) b = Exp(a) idle = Abs(a) y = Tanh(b) }")
    matching_code(g.find(["Relu", "Tanh"]))
    assert matching_code(g.nodes).endswith("return idle, y\n")


def test_bodies_are_captured_and_can_be_entered():
    assert "*, then_branch, else_branch):" in matching_code(graph(NESTED).find())
    assert "op.Loop(3, None, x, body=body" in matching_code(graph(LOOP).nodes)
    assert matching_code(graph(LOOP).find(["Add", "Mul"])).endswith("(a + x) * [0.5]\n")


def test_what_no_pattern_can_match_is_refused():
    text = (
        PORTS
        + """{ a = my.F<slope = 0.3>(x) y = Wobble(a) }
        <domain: "my", opset_import: ["": 17]> F <slope> (p) => (q) {
            q = LeakyRelu<alpha: float = @slope>(p) }"""
    )
    g = graph(text, imports='"my": 1')
    assert 'op("F", x, slope=0.3, domain="my")' in matching_code(g.nodes[:1])
    for selection, reason in [
        (g.nodes[0].function.nodes, "inline_functions"),
        (g.nodes, "No pattern matches Wobble node 'n_y'"),
        (g.nodes[:0], "is empty"),
        (graph(LOOP).find(["Neg", "Mul"]), "one scope"),
    ]:
        with pytest.raises(ge.EditError, match=reason):
            selection.code()


HOSTILE = [
    *"op match ge np pattern float class None lambda x X _ 0 1a é ﬁ a.b a/b a_b __debug__".split(),
    *(
        "domain",
        "outputs",
        "attrs",
        "one_of",
        "maybe",
        "a b",
        "'",
        '"',
        "\\",
        "\t",
        "\0",
        "a" * 999,
    ),
    *('"""\nraise SystemExit\n"""', "x): pass\nraise SystemExit #", "\n```\n<script>", "\u202e"),
]


def assert_only_a_pattern(code):
    *imports, function = ast.parse(code).body
    assert all(isinstance(statement, ast.Import) for statement in imports)
    assert all(isinstance(statement, ast.Assign | ast.Return) for statement in function.body)
    assert all(line.isprintable() and "```" not in line[:8] for line in code.split("\n"))


@pytest.mark.parametrize("role", ["input", "weight", "result"])
def test_tensors_names_stay_text(role):
    g = ge.new()
    first = g.add_input("first", np.float32, [9])
    total = g.op.Cast(first, to=np.float32) + float("inf")
    for name in HOSTILE:
        if role == "input":
            other = g.add_input(name, np.float32, [9])
        else:
            other = g.constant(floats(9), name) if role == "weight" else (-first).rename(name)
        total = g.op.Sub(total, other / other, name=f"{name}/{name}")
    assert_only_a_pattern(matching_code(g.add_output(total).nodes))


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_operators_domains_and_attributes_stay_text(name):
    proto = model(PORTS + "{ y = Relu(x) }")
    node = proto.graph.node[0]
    node.op_type = node.domain = name
    settings = {name: name, "list": [name, "b"], "raw": b"\xff'", "nan": np.nan, "big": floats(9)}
    for key, value in settings.items():
        value = onnx.numpy_helper.from_array(value) if key == "big" else value
        node.attribute.append(helper.make_attribute(key, value))
    assert_only_a_pattern(matching_code(ge.load(proto).nodes))


def test_it_prints_and_shows_as_source():
    code = ge.example().find("Relu").code()
    assert isinstance(code, str) and f"{code}" == "def pattern(op, x):\n    return op.Relu(x)\n"
    shown, _ = DisplayFormatter().format(code)
    assert shown == {"text/plain": code.strip(), "text/markdown": f"```python\n{code}```"}


@pytest.mark.parametrize("name", zoo.NAMES)
def test_regions_of_exports_match_and_fit_the_page(name):
    g, rng = ge.load(zoo.path(name)), random.Random(name)
    regions = [random_region(g, rng) for _ in range(60)]
    for region in [g.nodes, *regions]:
        if any(node.op_type != "Constant" for node in region):
            assert max(map(len, matching_code(region).splitlines())) <= 88


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_regions_of_random_graphs_match(first):
    matched = 0
    for seed in range(first, first + 50):
        g, rng = ge.load(random_subject(seed).model), random.Random(seed)
        for region in [g.nodes, *(random_region(g, rng) for _ in range(3))]:
            if any(node.op_type != "Constant" for node in region):
                matched += bool(matching_code(region))
    assert matched > 150


@pytest.mark.parametrize("name", ["distilbert", "resnet_qdq", "smollm"])
def test_the_pattern_builds_what_it_matches(name):
    g = ge.load(zoo.path(name))
    region = g.between(g.nodes[len(g.nodes) // 2 :][:60], g.nodes[len(g.nodes) // 2 :][:60])
    pattern = pattern_of(region.code())
    g.rewrite(ge.rule(pattern)(pattern), once=True)
    assert any(node.is_removed for node in region)
    assert_same(g, ge.load(zoo.path(name)), zoo.feeds(name, batch=2, length=7, past=5))


def test_long_and_wide_regions():
    assert len(ge.load(chain(20_000)).nodes.code().splitlines()) < 10_000
    g = ge.new()
    x = g.add_input("x", np.float32, [2])
    g.add_output(g.op.Concat(*(x * n for n in range(300)), axis=0))
    assert max(map(len, matching_code(g.nodes).splitlines())) <= 88
    matching_code(ge.load(chain(120)).nodes)
