"""Pictures and diffs fold repeats, hide shape arithmetic and fit a page."""

import re

import numpy as np
import pytest

import graphedit as ge
from tests.display.test_drawing import boxes, drawn_change, folded, marked, size, titles
from tests.structure.test_blocks import SIZES, TINY, transformer
from tests.support import graph

TIMES = "\N{MULTIPLICATION SIGN}"


def test_layers_fold_into_one_box_that_opens_on_one_copy():
    g = transformer(6)
    (box,) = (box for box in boxes(g.draw()) if box[0] == f"layer {TIMES}6")
    assert box[1].startswith("108 nodes") and "8 MatMul, Softmax" in box[2]
    for scope, number in (f"layer {TIMES}6", 0), ("layer", 0), ("layer[4]", 4), ("layer[2:5]", 2):
        shown = [box[1] for box in boxes(g.draw(scope)) if box[0] == "Softmax"]
        assert shown == [g.find("Softmax")[number].name]
    assert titles(g.draw("layer[0:2]", limit=None)).count("Softmax") == 2
    with pytest.raises(ge.NotFoundError, match=r"layer\[5\]"):
        g.draw("layer[6]")


def test_a_selection_folds_the_copies_that_it_holds_whole():
    layers = transformer(6).blocks()[0]
    some = layers[1] | layers[2] | layers[3] | layers[4][:3]
    assert folded(some.draw(limit=20)) == {f"layer[1:4] {TIMES}3": 54}
    assert titles(some.draw("layer[1:4]")).count("Softmax") == 1


@pytest.mark.parametrize("name", ["smollm", "dinov2", "distilbert"])
def test_every_box_of_an_export_opens_and_fits_a_page(name):
    g, pending, drawn = ge.load(TINY / f"{name}.onnx"), [None], set()
    for scope in pending:
        picture = g.draw(scope)
        natural = float(re.search(r'viewBox="\S+ \S+ (\S+)', picture.svg)[1])
        assert size(picture)[0] <= 720 and natural < 1000
        drawn.update(titles(picture))
        pending += folded(picture)
    assert f"layer {TIMES}2" in pending and "Softmax" in drawn and "Shape" not in drawn


def test_a_name_scope_inside_a_repeat_still_opens():
    g = ge.load(TINY / "dinov2.onnx")
    picture = g.draw("/model/encoder/layer.1/attention")
    assert titles(picture).count("MatMul") == 6 and "layer.0" not in picture.svg


def test_inputs_that_are_numbered_by_layer_share_a_box():
    g = ge.new()
    names = ["x", *(f"past.{i}.{part}" for i in range(9) for part in ("key", "value"))]
    g.add_output(g.op.Sum(*(g.add_input(name, np.float32, [1]) for name in names)), "y")
    assert titles(g.draw()) == ["Sum", f"past.*.key {TIMES}9", f"past.*.value {TIMES}9", "x", "y"]


def test_shape_arithmetic_shows_as_the_sizes_that_it_computes():
    g = graph(SIZES)
    for subject in g, g.node("n_y"), g.nodes:
        assert ["Reshape", "n_y", "shape: [N, L, 2, 4]"] in boxes(subject.draw())
        assert "Concat" not in titles(subject.draw())
        assert "Concat" in titles(subject.draw(shapes=True))
    for subject in g.node("n_target"), g.find(["Shape", "Concat"]):
        assert {"Shape", "Concat"} <= set(titles(subject.draw()))


def test_a_diff_draws_shape_arithmetic_only_where_nothing_else_shows_the_change():
    picture = drawn_change(graph(SIZES), lambda g: g.node("n_outer").set_attrs(end=-1))
    assert marked(picture) == ["~ Shape"] * 2

    def fix(g):
        g.node("n_y").set_input(1, np.array([0, 0, 2, 4])).graph.cleanup()

    assert marked(drawn_change(graph(SIZES), fix)) == ["~ Reshape"] * 2
    assert "\N{MINUS SIGN} Concat" in marked(drawn_change(graph(SIZES), fix, shapes=True))


def test_a_diff_folds_the_layers_that_changed_alike_and_keeps_the_odd_one():
    before = transformer(6)
    g = before.copy()
    for number, node in enumerate(g.find("Relu")):
        node.insert_after("Tanh").graph.node(node.name).replace("Elu", alpha=1.0 + (number == 3))
    diff = before.diff(g)
    text = repr(diff)
    assert f"layer {TIMES}5" in text and "alike in 0 to 2, 4 to 5" in text
    assert re.findall(r"alpha none → (\d)", text) == ["2", "1"]
    assert len(diff.where(lambda change: change.action == "added")) == 6
    assert marked(diff.draw()).count("+ Tanh") == 2 and f"layer {TIMES}5" in diff.draw().svg
    assert marked(diff.draw(limit=None)).count("+ Tanh") == 6


def test_a_folded_diff_shows_the_copy_whose_weights_moved_most():
    before = transformer(8)
    g = before.copy()
    for number, node in enumerate(g.find("Relu")):
        weight = node.outputs[0].consumers.one().inputs[1]
        weight.map_value(lambda w, shift=50 if number == 5 else 1: w + shift)
    assert "as in layer[5]" in repr(before.diff(g)) and "50" in repr(before.diff(g))
