"""Python's own integers are the oracle."""

import copy
import itertools
import pickle
import random

import pytest

from graphedit import symbolic
from graphedit.symbolic import at_most, broadcast, maximum, minimum, parse, spell, symbol
from graphedit.symbolic.conditions import LowerBounds
from graphedit.symbolic.functions import with_plain_broadcasts
from graphedit.symbolic.text import spell_expression

a, b = symbol("a"), symbol("b")
POINTS = [{"a": x, "b": y} for x, y in itertools.product([0, 1, 2, 3, 7, 8, 21], [0, 1, 4, 9])]


def drawn(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(["a", "b", "a", "b", "0", "1", "2", "3", "8", "(-1)", "(-5)"])
    form = rng.choice(
        "({}+{}) ({}-{}) ({}*{}) ({}//{}) ({}%{}) ({}//2) ({}//-3) ({}%4) min({},{}) max({},{})".split()
    )
    return form.format(drawn(rng, depth - 1), drawn(rng, depth - 1))


def values(text):
    for point in POINTS:
        try:
            yield point, eval(text, {}, point)
        except ZeroDivisionError:
            continue


def samples(seed):
    rng = random.Random(seed)
    texts = (drawn(rng, rng.randint(1, 4)) for _ in range(150))
    return [(text, parse(text)) for text in texts if any(values(text))]


@pytest.mark.parametrize("seed", range(8))
def test_simplifying_spelling_and_substituting_keep_the_value(seed):
    for text, size in samples(seed):
        spelt = spell_expression(size)
        for point, expected in values(text):
            assert eval(spelt, {}, point) == expected, (text, spelt)
            assert symbolic.substitute(size, {a.atom: point["a"], b.atom: point["b"]}) == expected
            assert symbolic.lowest(size) <= expected, text


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_holds(seed):
    proved = 0
    for (small, first), (large, second) in itertools.pairwise(samples(seed)):
        bounds = LowerBounds()
        bounds.learn(first)
        both = [pair for _, pair in values(f"{small}, {large}")]
        if at_most(first, second):
            proved += 1
            assert all(x <= y for x, y in both), (small, large)
        if bounds.is_at_least(second):
            assert all(y >= 1 for x, y in both if x >= 1), (small, large)
    assert proved > 10


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("(a + b)*(a - b)", "a**2 - b**2"),
        ("2*(a*a)", "2*a**2"),
        ("(6*a*b + 6*a*a) // (2*a + 2*b)", "3*a"),
        ("((a - 1)//2 + 1 - 1)//2 + 1", "(a + 3)//4"),
        ("min(a, 1) + max(a - 1, 0)", "a"),
        ("a - max(a - 8, 0)", "min(8, a)"),
        ("max(1, max(1, a//2)//2)", "max(1, a//4)"),
        ("min(a, a + b, 2*a)", "a"),
        ("min(a//2, a)", "a//2"),
        ("(4*a + 6) % 4", "2"),
        ("2*dim('a.b') + dim('min')", '2*dim("a.b") + dim("min")'),
        ("dim('past + 1')", "past + 1"),
    ],
)
def test_a_size_has_one_short_spelling(text, spelt):
    assert spell(parse(text)) == spelt


def test_equal_sizes_are_one_object():
    assert (a + b) * 2 is b + a + a + b is pickle.loads(pickle.dumps(2 * a + 2 * b))
    assert copy.deepcopy(minimum(a, b)) is minimum(b, a) is a + b - maximum(a, b)


def test_a_broadcast_proves_no_equality():
    assert (broadcast(a, 1), broadcast(a, 5), broadcast(a, minimum(a, 512))) == (a, 5, a)
    both = broadcast(broadcast(a, b), a)
    for x, y, expected in [(1, 4, 4), (4, 1, 4), (0, 1, 0), (1, 0, 0), (3, 3, 3)]:
        assert eval(spell(both), {"a": x, "b": y}) == expected
    bounds = LowerBounds()
    bounds.learn(both)
    assert spell(with_plain_broadcasts(both, bounds.is_at_least)) == "max(a, b)"


@pytest.mark.parametrize(
    "text",
    ["a/2", "1.5", "a +", "f(a)", "a.b", "a**b", "9**9**9", "a//0", "True", "a+" * 600 + "a", "\0"],
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError):
        parse(text)
