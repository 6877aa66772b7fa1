"""`<`, `<=`, `>` and `>=`, and what they must not do to truth, identity and sorting."""

import operator
import pprint

import numpy as np
import onnx
import pytest
from IPython.lib.pretty import pretty

import graphedit as ge
from tests.support import data, refused, run

ORDERS = [operator.lt, operator.le, operator.gt, operator.ge]
VALUES = {
    np.float32: [-np.inf, -1, -0.0, 0, 0.5, 1, np.inf, np.nan],
    np.float64: [-1e300, 0, 1, 1 + 1e-12, np.nan],
    np.int32: [-(2**31), -1, 0, 1, 2**31 - 2, 2**31 - 1],
    np.int64: [-(2**63), 0, 1, 2**63 - 2, 2**63 - 1],
    np.bool_: [False, True],
}


@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("opset", [7, 9, 11, 12, 21])
def test_comparisons_give_what_numpy_does(opset, dtype):
    g, values = ge.new(opset=opset), np.array(VALUES[dtype], dtype)
    a, b = g.add_input("a", dtype, ["N", 1]), g.add_input("b", dtype, ["N"])
    feeds = {"a": values[:, None], "b": values}
    pairs = [(a, 1), (1, a), (dtype(0), b), (g.constant(np.ones((), dtype)), b)]
    if dtype is np.int64 and opset < 9:
        with refused(g, r"convert_opset\(9\)"):
            operator.lt(a, b)
    else:
        pairs += [(a, b), (a, values), (values, a)]

    def plain(item):
        if not isinstance(item, ge.Tensor):
            return item
        return item.value if item.is_constant else feeds[item.name]

    cases = [(order, *pair) for order in ORDERS for pair in pairs]
    steps = len(g.history)
    results = [order(first, second) for order, first, second in cases]
    assert len(g.history) == steps + len(cases)
    onnx.checker.check_model(g.set_outputs(results).check().to_model(), full_check=True)
    for (order, first, second), actual in zip(cases, run(g, feeds), strict=True):
        np.testing.assert_array_equal(actual, order(plain(first), plain(second)), strict=True)


def test_comparisons_can_be_joined():
    g, values = ge.new(), np.array([-1, 0.5, 2, np.nan], np.float32)
    x = g.add_input("x", np.float32, [4])
    forms = [
        lambda x: (x > 0) & (x < 1),
        lambda x: ~(x >= 0) | (x > 1),
        lambda x: (values < 0) | (True & (x > 1)),
    ]
    g.set_outputs([form(x) for form in forms]).check()
    np.testing.assert_array_equal(run(g, {"x": values}), [form(values) for form in forms])
    with refused(g, r"booleans, and 'x' is not.*\(x > 0\) & "):
        operator.and_(0, x)


def test_a_number_that_does_not_fit_is_refused():
    g = ge.new()
    ids = g.add_input("ids", np.int64, ["N"])
    with refused(g, "0.5 does not fit int64"):
        operator.lt(ids, 0.5)
    with refused(g, "None is no tensor"):
        operator.lt(ids, None)


def test_a_comparison_is_neither_true_nor_false():
    g = ge.example()
    x, y = g.tensor("x"), g.tensor("y")
    kept = x < y
    for test in (lambda: bool(x < y), lambda: 0 <= x < 1, lambda: not kept, lambda: kept and x):
        with pytest.raises(ge.EditError, match=r"neither true nor false.*op\.Where"):
            test()
    assert isinstance(kept, ge.Tensor) and kept.producer.output is kept
    assert "Less" in repr(kept) + repr(g) and len(g.copy().cleanup().nodes) == 16
    # Once it is in use, code that walks the graph may test it like any other slot.
    assert all(g.op.Where(kept, x, y).producer.inputs)


def test_identity_and_truth_of_other_tensors_are_as_released():
    g = ge.example()
    x, y = g.tensor("x"), g.tensor("y")
    assert x and g.op.Less(x, y) and x == g.tensor("x") and x != y and {x: 1}[x]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_sorting_fails_as_released_and_changes_nothing(in_transaction):
    g = ge.example().node("Relu_0").rename("first").graph
    tensors, before = list(g.tensors), data(g)

    def sort():
        for use in (sorted, min, max):
            with pytest.raises(TypeError, match="key="):
                use(tensors)
        assert "w_up" in pretty(set(tensors))
        assert "w_up" in pprint.pformat(dict.fromkeys(tensors))
        assert data(g) == before

    if in_transaction:
        with g.transaction():
            sort()
    else:
        sort()
    assert len(g.history) == 1
    with pytest.raises(ge.EditError, match="nothing to redo"):
        g.redo()
