import numpy as np
import pytest

import graphedit as ge
from tests.support import CHAIN, assert_same, floats, graph, model, refused


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (2, 3, 4)),
        ((5, 2, 3), (3, 4)),
        ((5, 1, 2, 3), (6, 3, 4)),
        ((1, 2, 3), (5, 3, 4)),
    ],
)
def test_to_einsum(left, right):
    g = ge.new()
    product = g.add_input("a", np.float32, left) @ g.add_input("b", np.float32, right)
    before = g.add_output(product).to_model()
    assert product.producer.to_einsum().op_type == "Einsum"
    assert_same(g, before)


def test_wrap_transpose_copies_a_shared_constant():
    text = "(float[N,2,3] x) => (float[N,2,3] y) { a = Add(x, w) y = Mul(a, w) }"
    g = graph(text, w=floats(3))
    assert g.node("n_a").wrap_transpose([2, 0, 1]).output.shape == (3, "N", 2)
    assert g.tensor("w").shape == (3,)
    assert_same(g, model(text, w=floats(3)))


def test_slices_go_with_insert_and_concat():
    g = graph(CHAIN)
    g.tensor("a").insert(lambda t: g.op.Concat(*t.slices(1, 2, 3), axis=1))
    assert [n.output.shape for n in g.find("Slice")] == [("N", 3), ("N", 1)]
    assert_same(g, model(CHAIN))


def test_relayout():
    w = ge.new().constant(floats(2, 3))
    assert np.array_equal(w.relayout("ck", "kchw").value, floats(2, 3).T[:, :, None, None])
    assert np.array_equal(w.relayout("kchw", "ck").value, floats(2, 3))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.tensor("w_up").relayout("ck", "k"), "must stay"),
        (lambda g: g.tensor("w_up").relayout("c", "c"), "one letter for each"),
        (lambda g: g.tensor("x").slices(0, 2), "Pass size"),
        (lambda g: g.tensor("x").slices(2, 3), "Pass size"),
        (lambda g: g.tensor("x").slices(3, 2), "no axis 3"),
        (lambda g: g.node("Relu_0").wrap_transpose([1, 0]), "not the rank"),
        (lambda g: g.node("Relu_0").wrap_transpose([0, 1, 1]), "each axis once"),
        (lambda g: g.node("Relu_0").to_einsum(), "not a MatMul"),
        (lambda g: g.node("MatMul_0").to_einsum("ij->ji"), "two inputs"),
    ],
)
def test_refusals(edit, message):
    g = ge.example()
    with refused(g, message):
        edit(g)
