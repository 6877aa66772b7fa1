"""The explorer from Python. `browser/` has what it shows."""

import json
import sys

import numpy as np
import pytest

import graphedit as ge
from tests.cli.test_cli import call, folder  # noqa: F401
from tests.support import data, floats, graph

# ruff: noqa: F811
BRANCHES = """(bool c, float[2] x) => (float[2] y) {
    a = Relu(x)
    y = If(c) <then_branch = t () => (float[2] u) { u = Neg(a) },
               else_branch = e () => (float[2] v) { v = Abs(a) }>
}"""


def shown(view, side=-1):
    """What a view gets when it asks for the latest."""
    view._receive(view, {"ask": "update"}, [])
    return json.loads(view._data)["sides"][side]


def marked(view, side=-1):
    model = shown(view, side)
    names = {item["key"]: item["name"] for item in model["nodes"] + model["ports"]}
    return {names[key]: mark["kind"] for key, mark in model["marks"].items()}


def colours(view, part):
    names = {node["key"]: node["name"] for node in shown(view)["nodes"]}
    (found,) = json.loads(view._colours)["colourData"]
    return {names[key]: value for key, value in found[part].items()}


def test_the_selection_takes_nodes_in_any_form_and_gives_them_in_order():
    g = ge.example()
    view = g.explore()
    assert isinstance(view.selection, ge.Selection) and not view.selection
    relu, softmax = g.node("Relu_0"), g.node("Softmax_0")
    for given, nodes in [
        (g.find("MatMul"), g.find("MatMul")),
        (relu, [relu]),
        ("Relu_0", [relu]),
        ([relu, "Softmax_0", relu], [softmax, relu]),
        (None, []),
    ]:
        view.selection = given
        assert view.selection == nodes


def test_the_selection_follows_edits():
    g = ge.example()
    view = g.explore()
    view.selection = ["Relu_0", "Softmax_0"]
    g.node("Relu_0").remove()
    assert view.selection.names == ["Softmax_0"]
    g.undo()
    assert view.selection.names == ["Softmax_0", "Relu_0"]
    view.selection = g.node("MatMul_3").to_conv()
    assert view.selection.one().op_type == "Conv"
    assert view._selected[0] in {
        node["key"] for node in json.loads(view._data)["sides"][0]["nodes"]
    }


def test_a_wrong_selection_is_refused_and_the_old_one_stays():
    g = ge.example()
    view, gone = g.explore(), g.node("Relu_0")
    gone.remove()
    view.selection = "Softmax_0"
    for given, cause in [
        (ge.example().node("Mul_0"), "another graph"),
        (g.tensor("x"), "holds nodes"),
        (3, "holds nodes"),
        (gone, "was removed"),
        ("Sofmax_0", "Softmax_0"),
    ]:
        with pytest.raises(ge.GraphEditError, match=cause):
            view.selection = given
    assert view.selection.names == ["Softmax_0"]


@pytest.mark.parametrize(
    ("edit", "marks", "undone"),
    [
        (lambda g: g.node("Softmax_0").set_attrs(axis=1), {"Softmax_0": "changed"}, "1 changed"),
        (lambda g: g.node("Relu_0").rename("act"), {"act": "changed"}, "1 changed"),
        (lambda g: g.node("Relu_0").replace("Gelu"), {"Relu_0": "changed"}, "1 changed"),
        (lambda g: g.node("Relu_0").remove(), {"MatMul_7": "changed"}, "1 added, 1 changed"),
        (lambda g: g.load_weights({"w_output": floats(16, 16)}), {"MatMul_3": "changed"}, "1 changed"),
        (lambda g: g.fix_dims(batch=2), {"x": "changed", "y": "changed"}, "2 changed"),
        (lambda g: g.add_output(g.tensor("Relu_0_output")), {"Relu_0_output": "added"}, "1 removed"),
    ],
)  # fmt: skip
def test_an_edit_marks_what_it_changed_and_so_does_its_undo(edit, marks, undone):
    g = ge.example()
    view = g.explore()
    assert marked(view) == {}
    edit(g)
    assert marked(view) == marks
    g.undo()
    assert shown(view)["changes"] == undone


def test_an_edit_under_way_is_not_shown_and_a_closed_graph_stays_in_sight(tmp_path):
    g = ge.example()
    view = g.explore()
    with g.transaction():
        g.node("Relu_0").remove()
        assert len(shown(view)["nodes"]) == 16
    assert len(shown(view)["nodes"]) == 15
    g.close()
    assert len(shown(view)["nodes"]) == 15
    for late in g.explore, lambda: view.save(tmp_path / "page.html"):
        with pytest.raises(ge.EditError, match="closed"):
            late()


def test_a_diff_marks_each_side_and_selects_on_either():
    before, after = ge.example(), ge.example()
    after.node("Relu_0").remove()
    after.node("Softmax_0").insert_after("Tanh").rename("new")
    changes = before.diff(after)
    view = changes.explore()
    assert marked(view, 0)["Relu_0"] == "removed" and "new" not in marked(view, 0)
    assert marked(view, 1)["new"] == "added" and "Relu_0" not in marked(view, 1)
    assert marked(changes.where(lambda c: c.action == "added").explore()) == {"new": "added"}
    for side in before, after:
        view.selection = side.node("Mul_0")
        assert view.selection == [side.node("Mul_0")]
    with pytest.raises(ge.EditError, match="both sides"):
        view.selection = [before.node("Mul_0"), after.node("Mul_0")]
    after.undo().undo()
    assert "new" not in marked(view) and "new" not in marked(changes.explore())
    assert view.selection == [after.node("Mul_0")]


def test_bodies_and_functions_are_explored_with_the_model_or_alone():
    g = graph(BRANCHES)
    g.find("Relu").to_function("act")
    view = g.explore()
    assert sorted(n["op"] for n in shown(view)["nodes"]) == [
        "Abs",
        "If",
        "Neg",
        "Relu",
        "local.act",
    ]
    (function,) = g.functions.values()
    for inner in g.find("Neg"), function.nodes:
        view.selection = inner
        assert view.selection == inner
    body = shown(g.node("n_y").subgraphs["then_branch"].explore())
    assert {(p["role"], p["name"]) for p in body["ports"]} == {("input", "a"), ("output", "u")}


def test_colours_are_the_reports_figures_and_follow_edits():
    g = graph("(float[n,4] x) => (float[n,3] y) { a = MatMul(x, w) y = Log(a) }", w=np.ones((4, 3), "f"))  # fmt: skip
    stored, view = data(g), g.explore()
    assert colours(view.color_by("cost", dims={"n": 5}), "values") == {"n_a": 60}
    assert colours(view.color_by("weights"), "values") == {"n_a": 48}
    view.color_by("activations", {"x": np.float32([[1] * 4, [-2] * 4])})
    assert colours(view, "notes") == {"n_a": "-8 to 4", "n_y": "1.39 to 1.39"}
    assert colours(view, "faults")["n_y"][0] == "3 NaN"
    view.color_by(ge.Target("chip", ops=["MatMul", "Abs"]))
    assert colours(view, "faults") == {"n_y": ["Log: not supported", "chip has no Log."]}
    assert data(g) == stored and not g.history
    g.node("n_y").replace("Abs")
    assert colours(view, "faults") == {}


def test_a_colouring_that_fails_says_why_and_leaves_the_last():
    g = ge.example()
    view = g.explore().color_by("weights")
    for arguments, cause in [
        (("costs",), "'cost'"),
        (("cost", {"x": 1}), "feeds are for"),
        (("activations", {"z": floats(2)}), "'z'"),
    ]:
        with pytest.raises(ge.GraphEditError, match=cause):
            view.color_by(*arguments)
    assert colours(view, "values")["MatMul_3"] == 1024
    view.color_by("activations")
    g.node("Relu_0").replace("Mystery", domain="my.org")
    shown(view)
    found = json.loads(view._colours)
    assert found["colourName"] == "kind" and "Mystery" in found["complaint"]


def test_a_page_replaces_no_model_and_names_a_missing_folder(tmp_path):
    view = ge.example().explore()
    with pytest.raises(ge.SaveError, match=r"\.html"):
        view.save(tmp_path / "model.onnx")
    with pytest.raises(ge.SaveError, match="nowhere"):
        view.save(tmp_path / "nowhere/page.html")
    assert not (tmp_path / "model.onnx").exists()


def test_without_anywidget_the_cure_is_named_and_the_command_works(call, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    with pytest.raises(ge.GraphEditError, match=r"graphedit\[explore\]"):
        ge.example().explore()
    ge.example().node("Relu_0").remove().save("other.onnx")
    options = "--diff other.onnx --target qnn --activations --dim batch=2 --dim length=3"
    assert "Saved page.html" in call(f"explore m.onnx -o page.html {options}").out
    with open("page.html", encoding="utf-8") as page:
        saved = json.loads(page.read().split('json">')[1].split("</script>")[0])
    assert saved["colourName"] == "audit qnn" and len(saved["data"]["sides"]) == 2
    assert set(saved["colours"]) == {"kind", "cost", "weights", "activations", "audit qnn"}
    assert "replace the model" in call("explore m.onnx -o m.onnx", 2).err


def groups(group):
    yield group
    for member in group["members"]:
        yield from groups(member) if isinstance(member, dict) else ()


def test_hundreds_of_repeats_open_a_stretch_at_a_time():
    g = ge.new()
    x = g.add_input("x", "float32", [8])
    for _ in range(205):
        x = g.op.Tanh(x + 1)
    model = shown(g.add_output(x, "y").explore())
    found = list(groups(model["tree"]))
    assert [group["title"] for group in found[1:4]] == [
        "block \N{MULTIPLICATION SIGN}205",
        "block[0] to block[9]",
        "block[0]",
    ]
    assert found[1]["operators"] == "each Tanh, Add" and len(found[1]["members"]) == 21
    keys = [member for group in found for member in group["members"] if isinstance(member, str)]
    assert sorted(keys) == sorted(item["key"] for item in model["nodes"] + model["ports"])


def test_what_an_edit_built_around_a_node_is_one_block_with_it():
    g = ge.example()
    g.node("MatMul_3").to_conv()
    (block,) = list(groups(shown(g.explore())["tree"]))[1:]
    assert (block["title"], len(block["members"])) == ("MatMul_3", 5)
