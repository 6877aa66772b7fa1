import pytest

import graphedit as ge
from tests import zoo
from tests.support import assert_same, chain, model, refused


def rule_for(selection):
    names = {}
    exec(selection.code(), names)
    return ge.rule(names["pattern"])(lambda op, match: [op.Neg(t) for t in match.outputs])


@pytest.mark.parametrize("name", ["dinov2", "smollm"])
def test_a_whole_model_matches_its_own_code(name):
    g = ge.load(zoo.path(name))
    assert len(g.matches(rule_for(g.find()))) == 1


def test_a_pattern_past_the_stack_is_refused():
    g = ge.load(chain(2000))
    deep = rule_for(g.find())
    for attempt in g.rewrite, g.matches, lambda rule: rule.explain(g.nodes[-1]):
        with refused(g, "too deep"):
            attempt(deep)


def test_a_number_to_the_power_of_a_tensor():
    g = ge.new(17)
    g.add_output(2 ** g.add_input("x", "float32", ["N", 4]))
    assert_same(g, model("(float[N,4] x) => (float[N,4] y) <float b = {2}> { y = Pow(b, x) }"))
    assert len(g.matches(ge.rule(lambda op, x: 2**x)(lambda op, x: op.Exp(x)))) == 1
