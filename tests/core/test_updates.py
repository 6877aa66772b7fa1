"""Types and faults that are kept up edit by edit must be those that a fresh look finds."""

import os
import random
from contextlib import suppress

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.core.infer import operators
from tests import zoo
from tests.support import CALL_IN_IF, LOOP, NESTED, chain, data, faults, model

EFFORT = int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
CUSTOM = """(float[N,4] x) => (float[N,9] y, float[K,4] z) <float[N,9] m> {
    a = Relu(x) m = my.Op(a) y = Neg(m) b = Tanh(a) c = Greater(b, x) d = ReduceSum<keepdims = 0>(x, one)
    e = Cast<to = 9>(d) z = Compress<axis = 0>(b, e) }"""
MODELS = {
    "example": lambda: ge.example().to_model(),
    "long": lambda: chain(150),
    "loop": lambda: model(LOOP),
    "nested": lambda: model(NESTED),
    "call": lambda: model(CALL_IN_IF, imports='"my": 1'),
    "custom": lambda: model(CUSTOM, imports='"my": 1', one=np.array([1])),
    "resnet": lambda: onnx.load(zoo.path("resnet")),
}


def tensors(g):
    return [*g.inputs, *(t for node in g.find() for t in node.outputs if t is not None)]


def edit(g, rng):
    node, tensor, other = rng.choice(g.find()), rng.choice(tensors(g)), rng.choice(tensors(g))
    constant = rng.choice([*g.initializers, tensor])
    edits = [
        lambda: node.insert_after("Neg"),
        lambda: node.insert_after("Transpose"),
        lambda: node.insert_before("Transpose").insert_after("Transpose"),
        lambda: node.insert_after("Cast", to=np.float64),
        lambda: node.insert_after("Not"),
        lambda: node.insert_after("Flatten", axis=0),
        lambda: node.replace("Abs", node.inputs[0]),
        lambda: node.replace("Sum", *[node.inputs[0]] * 20),
        lambda: node.remove(0),
        lambda: node.set_input(0, other),
        lambda: tensor.replace_with(other),
        lambda: constant.map_value(lambda value: value[None]),
        lambda: constant.map_value(lambda value: value.astype(np.float16)),
        lambda: g.add_output(tensor),
        lambda: g.inputs[0].set_type(shape=[3, *g.inputs[0].shape[1:]]),
        lambda: g.inputs[0].set_type(dtype=np.int32),
        g.cleanup,
        *[g.undo] * 6,
        g.redo,
    ]
    with suppress(ge.EditError, IndexError):
        rng.choice(edits)()


def saves(g, path):
    try:
        return bool(g.save(path))
    except ge.CheckError:
        return False


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("declared", [False, True])
def test_edits_with_reads_between_them_end_as_a_fresh_look_does(name, declared, tmp_path):
    proto = ge.load(MODELS[name]()).infer_shapes().to_model() if declared else MODELS[name]()
    verdicts = set()
    for seed in range(8 * EFFORT):
        g, unread, reader = ge.load(proto), ge.load(proto), random.Random(seed)
        if seed % 2:
            g.check()
        for step in range(10):
            for each in (g, unread):
                if each.find():
                    edit(each, random.Random(f"{seed} {step}"))
            if reader.random() < 0.5:
                _ = reader.choice(tensors(g)).shape
            if reader.random() < 0.4:
                fresh = g.copy()
                assert [t.proved_shape for t in tensors(g)] == [
                    t.proved_shape for t in tensors(fresh)
                ], (seed, step)
                verdicts.add(is_sound := not faults(fresh))
                assert saves(g, tmp_path / "m.onnx") == is_sound, (seed, step)
                assert seed % 4 == 0 or (not faults(g)) == is_sound, (seed, step)
        assert data(g) == data(unread), seed
    assert verdicts == {False, True}


@pytest.mark.parametrize("declared", [False, True])
def test_a_check_after_an_edit_costs_what_changed(declared, tmp_path, monkeypatch):
    asked = []
    infer = operators.infer
    monkeypatch.setattr(
        operators, "infer", lambda node, *rest: asked.append(node) or infer(node, *rest)
    )
    proto = chain(2000)
    g = ge.load(onnx.shape_inference.infer_shapes(proto) if declared else proto)
    g.node("n5").replace("Sigmoid")
    g.node("n9").insert_after("Transpose").insert_after("Transpose")
    g.save(tmp_path / "m.onnx")
    assert 0 < len(asked) < 40

    g.check()
    asked.clear()
    for index in range(100, 2000, 100):
        g.node(f"n{index}").remove().check()
    assert len(asked) < 19 * 5

    g.node("n1001").insert_after("Cast", to=np.int32)
    with pytest.raises(ge.CheckError, match="Tanh node 'n1003' cannot take int32"):
        g.save(tmp_path / "m.onnx")
    g.undo().check()


def test_a_rules_rewrites_are_checked_undone_and_redone(tmp_path):
    g = ge.load(chain(8))
    before, shapes = data(g), [t.shape for t in g.tensors]
    with pytest.warns(UserWarning, match="another dtype or rank"):
        g.rewrite(ge.rule(lambda op, x: op.Neg(op.Relu(x)))(lambda op, x: op.ArgMax(x)))
    after = data(g)
    for _ in range(2):
        assert g.tensor("t2").shape == (1, 4) and not saves(g, tmp_path / "m.onnx")
        assert data(g.undo()) == before and [t.shape for t in g.check().tensors] == shapes
        assert data(g.redo()) == after and g.node("n1").op_type == "ArgMax"
