"""N edits cost N times one, however many ports the graph has and however wide a node is."""

import sys

import pytest

import graphedit as ge
from tests.edits.wide_cases import CASES, fan, rows
from tests.support import assert_same, data, graph, model


def lines_run(work):
    count = 0

    def trace(frame, event, arg):
        nonlocal count
        count += 1
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(outer)
    return count


@pytest.mark.parametrize(("text", "edit"), CASES.values(), ids=CASES)
def test_eight_times_the_size_is_eight_times_the_work(text, edit):
    def work(count):
        g = graph(text(count))
        forwards = lines_run(lambda: edit(g))
        return forwards, lines_run(lambda: [g.undo() for _ in range(len(g.history))])

    work(2)  # Fills the caches.
    (few, few_undone), (many, many_undone) = work(40), work(320)
    assert many < 9 * few
    # Putting many nodes back at one place respaces their keys, which adds a logarithm.
    assert many_undone < 12 * few_undone


@pytest.mark.parametrize(("text", "edit"), CASES.values(), ids=CASES)
def test_undo_and_redo_give_the_same_bytes(text, edit):
    g = graph(text(20))
    edit(g)
    edited, steps = data(g), len(g.history)
    for _ in range(2):
        for _ in range(steps):
            g.undo()
        assert g.to_model() == model(text(20))
        for _ in range(steps):
            g.redo()
        assert data(g) == edited


def test_a_wide_node_reads_a_tensor_until_its_last_slot_lets_go():
    g = graph(fan(20)).apply(ge.passes.merge_duplicate_nodes)
    assert_same(g, model(fan(20)))
    total, first = g.node("n_y"), g.tensor("t0")
    for index in range(20):
        assert first.consumers == [total]
        total.set_input(index, "x")
    assert not first.consumers and set(total.inputs.names) == {"x"}


def test_a_wide_node_keeps_its_inputs_through_edits_of_one_and_of_all():
    g = graph(fan(20))
    total, seen = g.node("n_y"), []
    for edit in (
        lambda: total.set_input(3, "x"),
        lambda: total.set_input(-1, None),
        lambda: total.set_input(4, 1.5),
        lambda: total.replace("Max"),
    ):
        seen.append(total.inputs)
        edit()
    for _ in range(2):
        assert [g.undo().node("n_y").inputs for _ in seen] == seen[::-1]
        assert [g.redo().node("n_y").inputs for _ in seen][:-1] == seen[1:]


def test_a_declaration_follows_edits_of_a_wide_node_that_no_read_came_between():
    terms = ", ".join("x" * 20)
    g = graph(f"(float[1] x, float[3] w) => (float[20] y) {{ y = Concat<axis = 0>({terms}) }}")
    g.node("n_y").set_input(0, "w").set_input(1, "w")
    assert g.outputs[0].shape == (24,)
    g.node("n_y").set_input(2, "w").set_input(3, "w")
    assert ge.load(g.check().to_model()).check().outputs[0].shape == (28,)
    assert g.undo().undo().undo().undo().outputs[0].shape == (20,)


def test_a_removed_port_comes_back_to_its_place():
    g = graph(rows(4)).remove_outputs("y1").add_output("y1").remove_outputs("y2")
    assert g.outputs.names == ["y0", "y3", "y1"]
    assert g.undo().outputs.names == ["y0", "y2", "y3", "y1"]
    assert g.set_outputs("y1", "y0").undo().undo().undo().outputs.names == ["y0", "y1", "y2", "y3"]
