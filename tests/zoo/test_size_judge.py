"""The judge of sizes catches what it should, shown on claims that no inference made."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.sizes import evaluate, unresolved, wrong_sizes
from tests.support import floats, graph, model

# The declaration of `z` is false, and must not reach the run.
JOINED = """(float[N,4] a, float["a.b",4] b) => (float[?,4] y) <float[9,9] z> {
    z = Concat<axis = 0>(a, b)
    y = Relu(z)
}"""


def claiming(shape, dtype=np.float32, text=JOINED):
    """A stand-in for a graph that states this of `z`, and the plain truth of the rest."""
    claims = {"a": (np.float32, ("N", 4)), "b": (np.float32, ("a.b", 4)), "z": (dtype, shape)}
    claims["y"] = np.float32, ('N + dim("a.b")', 4)
    tensors = [SimpleNamespace(name=k, dtype=d, shape=s) for k, (d, s) in claims.items()]
    return SimpleNamespace(tensors=tensors, to_model=lambda: model(text))


def feeds(first, second):
    return {"a": floats(first, 4), "b": floats(second, 4)}


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (5, 5),
        (0, 0),
        ("N", 7),
        ("past + 1", 2),
        ("a.b", 3),
        ('-N + 2 * dim("a.b") ** 2', 11),
        ("(N - 10) // 2 % 5", 3),
        ("min(N, 9, max(1, 4))", 4),
        (None, None),
        ("M", None),
        ("N + M", None),
        ('dim("c.d")', None),
        ("N / 2", None),
        ("floor(N)", None),
        ("p2o.DynamicDimension.2", None),
    ],
)
def test_a_size_is_evaluated_only_if_it_is_written_in_the_symbols(size, expected):
    assert evaluate(size, {"N": 7, "a.b": 3, "past + 1": 2}) == expected


def test_a_true_claim_is_neither_wrong_nor_unresolved():
    g = claiming(('dim("a.b") + N', 4))
    assert wrong_sizes(g, feeds(2, 3), feeds(1, 0)) == unresolved(g) == []


@pytest.mark.parametrize("shape", [None, (None, 4), ("unk__1", 4), ("N + unk__1", 4)])
def test_an_unknown_size_is_unresolved_but_not_wrong(shape):
    assert unresolved(claiming(shape)) == ["z"]
    assert wrong_sizes(claiming(shape), feeds(2, 3)) == []


@pytest.mark.parametrize(
    "g",
    [
        claiming((None, 5)),
        claiming((None, 4, 1)),
        claiming((0, 4)),
        claiming(("2 * N", 4)),
        claiming(("N // 0", 4)),
        claiming(None, np.float64),
    ],
)
def test_a_false_claim_is_reported_once_whichever_run_shows_it(g):
    assert [wrong.name for wrong in wrong_sizes(g, feeds(2, 2), feeds(2, 3), feeds(1, 0))] == ["z"]


def test_feeds_that_give_a_symbol_two_sizes_are_refused():
    with pytest.raises(ValueError, match="'N' both 2 and 3"):
        wrong_sizes(claiming(None, text=JOINED.replace('"a.b"', "N")), feeds(2, 3))


NARROW = pytest.mark.needs(onnx="1.19", onnxruntime="1.23")


@pytest.mark.parametrize(
    ("given", "nodes"),
    [
        pytest.param("float", "b = Cast<to = 16>(x) y = Cast<to = 1>(b)", marks=NARROW),
        pytest.param("float", "b = Cast<to = 17>(x) y = Cast<to = 1>(b)", marks=NARROW),
        pytest.param("float", "b = Cast<to = 22>(x) y = Cast<to = 1>(b)", marks=NARROW),
        ("float", "b = Cast<to = 8>(x) y = Cast<to = 1>(b)"),
        ("string", "y = Cast<to = 1>(x)"),
        ("float", "b = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 0>(b)"),
        ("float", "b = Optional(x) y = OptionalGetElement(b)"),
    ],
    ids=["bfloat16", "float8", "int4", "string", "string input", "sequence", "optional"],
)
def test_values_that_are_no_plain_arrays_raise_no_false_alarm(given, nodes):
    g = graph(f"({given}[N,4] x) => (float[?,4] y) {{ {nodes} }}", opset=21, ir=10)
    x = floats(2, 4)
    assert wrong_sizes(g, {"x": x.astype(str) if given == "string" else x}) == []
