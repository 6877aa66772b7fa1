"""Transforms and rules in a local function, where a call may set a node's attributes."""

import pytest

import graphedit as ge
from tests.support import assert_same, floats, model, ops, refused

OPSETS = 'domain: "my", opset_import: ["": 17, "my": 1]'
WEIGHTS = "w = Constant<value = float[2,2] {1, 2, -3, 4}>() c = Constant<value = float[2] {5, 6}>()"


def with_functions(calls, *functions):
    definitions = " ".join(f"<{OPSETS}> {text}" for text in functions)
    text = f"(float[2,2] x) => (float[2,2] y) {{ {calls} }} {definitions}"
    return model(text, ir=9, imports='"my": 1')


def function(g, name):
    return g.functions["my", name, ""]


def gemm(setting, value):
    body = f"F <k> (p) => (q) {{ {WEIGHTS} q = Gemm<{setting}>(p, w, c) }}"
    return with_functions(f"y = my.F<k = {value}>(x)", body)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("transB: int = @k", 0),
        ("transA: int = @k", 0),
        ("alpha: float = @k", 2.0),
        ("beta: float = @k", 0.0),
    ],
)
def test_a_gemm_that_its_caller_sets_up_becomes_a_conv_once_inlined(setting, value):
    proto = gemm(setting, value)
    g = ge.load(proto)
    with refused(g, "each call of its function sets.*inline_functions"):
        function(g, "F").find("Gemm").to_conv()
    ge.passes.matmul_to_conv(function(g, "F"))
    assert_same(g, proto)
    g.apply(ge.passes.inline_functions, ge.passes.matmul_to_conv)
    assert ops(g)["Conv"] == 1
    assert_same(g, proto)


def test_a_gemm_with_settings_of_its_own_becomes_a_conv_in_its_function():
    proto = gemm("transB = 1, alpha = 2.0", 0)
    g = ge.load(proto)
    assert function(g, "F").find("Gemm").one().to_conv().op_type == "Conv"
    assert_same(g, proto)


LEAKY = "G <a: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }"
NO_DEFAULT = LEAKY.replace("<a: float = 0.5>", "<a>")
HANDS_ON = "F <k> (p) => (q) { q = my.G<a: float = @k>(p) }"
OUTERMOST = "E <j> (p) => (q) { q = my.F<k: float = @j>(p) }"
IN_A_BODY = """F <k> (p) => (q) { c = Constant<value = bool {1}>() q = If(c) <
    then_branch = t () => (float[2,2] u) { u = my.G<a: float = @k>(p) },
    else_branch = e () => (float[2,2] v) { v = Neg(p) }> }"""
UNSET = {
    "directly": ("y = my.F(x)", HANDS_ON, LEAKY),
    "by one call": ("m = my.F<k = 0.25>(x) y = my.F(m)", HANDS_ON, LEAKY),
    "further out": ("y = my.E(x)", OUTERMOST, HANDS_ON, LEAKY),
    "in a body": ("y = my.F(x)", IN_A_BODY, LEAKY),
}
SETTLED = {
    "set": ("m = my.F<k = 0.25>(x) y = my.F<k = 2.0>(m)", HANDS_ON, LEAKY),
    "set further out": ("y = my.E<j = 3.0>(x)", OUTERMOST, HANDS_ON, LEAKY),
    "outer default": ("y = my.F(x)", HANDS_ON.replace("<k>", "<k: float = 2.0>"), LEAKY),
    "no default": ("y = my.F(x)", HANDS_ON, NO_DEFAULT),
    "set in a body": ("y = my.F<k = 2.0>(x)", IN_A_BODY, LEAKY),
}


@pytest.mark.parametrize("case", UNSET)
def test_a_call_that_hands_on_an_unset_attribute_keeps_its_default(case):
    g = ge.load(with_functions(*UNSET[case]))
    with refused(g, "leaves 'k' unset.*inline_functions"):
        function(g, "F").find("G").one().inline()


@pytest.mark.parametrize("case", SETTLED)
def test_a_call_in_a_function_is_inlined(case):
    proto = with_functions(*SETTLED[case])
    g = ge.load(proto)
    function(g, "F").find("G").one().inline()
    assert function(g, "F").find("LeakyRelu") and not function(g, "F").find("G")
    assert_same(g, proto)


@pytest.mark.parametrize("case", [*UNSET, *SETTLED])
def test_inlining_from_the_outside_keeps_the_defaults(case):
    proto = with_functions(*(UNSET | SETTLED)[case])
    g = ge.load(proto).apply(ge.passes.inline_functions)
    assert not g.functions
    assert_same(g, proto, {"x": -abs(floats(2, 2))})


@pytest.mark.parametrize(
    "pattern",
    [
        lambda op, x: op.LeakyRelu(x),
        lambda op, x: op.LeakyRelu(x, alpha=0.0),
        lambda op, x, *, alpha: op.LeakyRelu(x, alpha=alpha),
    ],
)
def test_no_pattern_takes_an_attribute_that_a_call_sets(pattern):
    inner = function(ge.load(with_functions("y = my.G(x)", LEAKY)), "G")
    rule = ge.rule(pattern)(lambda op, x: op.Relu(x))
    assert inner.matches(rule) == []
    assert "alpha=@a, which each call of its function sets" in rule.explain(inner.nodes[0])
