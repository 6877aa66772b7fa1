"""Pictures, judged by the SVG that a user gets."""

import re
import struct
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import graphedit as ge
from tests.support import CHAIN, LOOP, NESTED, chain, data, floats, graph, model

SVG = "{http://www.w3.org/2000/svg}"


def parts(picture, kind):
    groups = ElementTree.fromstring(picture._repr_svg_()).iter(f"{SVG}g")
    return [group for group in groups if group.get("class") == kind and lines(group)]


def lines(group):
    return [text.text.strip() for text in group.iter(f"{SVG}text")]


def boxes(picture, kind="node"):
    return [lines(group) for group in parts(picture, kind)]


def titles(picture, kind="node"):
    return sorted(box[0] for box in boxes(picture, kind))


def is_dashed(group):
    return any(shape.get("stroke-dasharray") for shape in group)


def dashed_tensors(picture):
    edges = filter(is_dashed, parts(picture, "edge"))
    return {edge.find(f"{SVG}title").text.partition(":")[0] for edge in edges}


def folded(picture):
    """The title of each folded box, and how many nodes it says it holds."""
    sizes = ((box[0], re.match(r"([\d,]+) nodes?\b", box[1])) for box in boxes(picture) if box[1:])
    return {title: int(size[1].replace(",", "")) for title, size in sizes if size}


def size(picture):
    return tuple(map(int, re.match(r'<svg width="(\d+)pt" height="(\d+)pt"', picture.svg).groups()))


def test_weights_sit_inside_their_node_and_edges_carry_shapes():
    g = graph(
        """(float[N,4] x) => (float[N,3] y) {
            two = Constant<value_float = 2.0>()
            a = MatMul(x, w)
            y = Mul(a, two)
        }""",
        w=floats(4, 3),
    )
    picture = g.draw()
    assert sorted(boxes(picture)) == [
        ["MatMul", "n_a", "B: float32[4,3]"],
        ["Mul", "n_y", "B: 2"],
        ["x", "float32[N,4]"],
        ["y", "float32[N,3]"],
    ]
    assert titles(picture, "edge") == ["[N,3]", "[N,3]", "[N,4]"]


def test_operators_are_coloured_by_kind():
    nodes = parts(ge.example().draw(), "node")
    fills = {lines(node)[0]: node[1].get("fill") for node in nodes}
    assert fills["Relu"] == fills["Softmax"] and fills["Add"] == fills["Mul"]
    kinds = "MatMul", "Relu", "Add", "Transpose", "LayerNormalization", "x"
    assert len({fills[kind] for kind in kinds}) == len(kinds)


def test_attributes_at_their_defaults_are_left_out():
    g = graph(
        """(float[1,1,4,4] x) => (int64[1,1,2,2] y) {
            a = Conv<group = 1, pads = [0, 0, 0, 0], strides = [2, 2]>(x, w)
            y = Cast<to = 7>(a)
        }""",
        w=floats(1, 1, 1, 1),
    )
    shown = boxes(g.draw())
    assert ["Conv", "n_a", "W: float32[1,1,1,1]", "strides = [2, 2]"] in shown
    assert ["Cast", "n_y", "to = int64"] in shown


def test_bodies_are_frames_and_implicit_inputs_are_dashed():
    picture = graph(LOOP).draw()
    assert titles(picture, "cluster") == ["body"]
    assert dashed_tensors(picture) == {"z", "x"}
    nested = graph(NESTED).draw()
    assert titles(nested, "cluster") == ["else_branch"] * 2 + ["then_branch"] * 2
    assert dashed_tensors(nested) == {"deep", "x", "c"}


def test_a_body_draws_by_itself():
    g = graph(LOOP)
    for picture in g.node("n_y").subgraphs["body"].draw(), g.draw("n_y/body"):
        assert {"Add", "Mul", "Sub", "z", "a"} <= set(titles(picture))
        assert "Neg" not in titles(picture)


@pytest.mark.parametrize("depth", [0, 1, 2, 10**9])
def test_a_node_is_drawn_with_its_neighbours(depth):
    picture = ge.load(chain(11)).node("n5").draw(depth)
    names = {box[1] for box in boxes(picture) if box[1:] and box[1].startswith("n")}
    assert names == {f"n{i}" for i in range(11) if abs(i - 5) <= depth}


def test_a_neighbour_shows_what_its_bodies_read():
    picture = graph(NESTED).node("n_deep").draw(1)
    assert "If" in titles(picture) and "Neg" not in titles(picture)
    assert "deep" in dashed_tensors(picture)
    assert "Sigmoid" in titles(graph(NESTED).node("n_u").draw(1))


def test_a_crowd_of_neighbours_is_cut_with_a_count():
    g = graph(CHAIN)
    for _ in range(300):
        g.op.Abs("a")
    picture = g.node("n_a").draw(1)
    assert "The nearest 60 of 302 nodes." in picture.svg and "Relu" in titles(picture)


def test_a_selection_draws_its_nodes_alone():
    g = graph(NESTED)
    picture = g.find(["Sigmoid", "Neg"]).draw()
    assert {"Sigmoid", "Neg"} <= set(titles(picture)) and "If" not in titles(picture)
    assert dashed_tensors(picture) == {"deep"}
    assert "No nodes." in g.find("Conv").draw().svg


def test_scattered_nodes_are_set_in_rows():
    width, height = size(ge.load(chain(160)).find("Relu").draw())
    assert width < 800 and height < 2400


@pytest.mark.parametrize("count", [61, 700, 20_000])
def test_a_graph_without_name_scopes_folds_into_parts_that_open(count):
    g = ge.load(chain(count))
    picture = g.draw()
    assert sum(folded(picture).values()) == count
    while groups := folded(picture):
        assert len(boxes(picture)) <= 26
        scope = max(groups)
        picture = g.draw(scope)
        assert repr(picture).startswith(f"<Picture of {groups[scope]:,} nodes in {scope}")


def test_many_name_scopes_fold_too_and_each_still_opens():
    g = ge.load(chain(600))
    g.nodes.rename(lambda node: f"/layer.{int(node.name[1:]) // 3}/{node.op_type}")
    assert len(boxes(g.draw())) <= 26
    for spelling in "/layer.150", "layer.150/":
        assert repr(g.draw(spelling)).startswith("<Picture of 3 nodes")
    assert not folded(g.draw(limit=None))


def test_many_inputs_share_a_box():
    g = ge.new()
    g.add_output(g.op.Sum(*(g.add_input(f"x{i}", np.float32, [1]) for i in range(50))), "y")
    assert "43 more inputs" in titles(g.draw())


def test_piper_folds_by_name_scope(real):
    g = ge.load(real("piper"))
    picture = g.draw()
    assert {"/enc_p", "/dp", "/flow", "/dec"} <= set(folded(picture))
    assert len(boxes(picture)) < 20 and max(size(picture)) < 900


@pytest.mark.parametrize("name", ["piper", "minilm_int8", "silero", "ocr_rec"])
def test_every_box_of_a_real_model_opens_to_a_small_picture(real, name):
    g = ge.load(real(name))
    pending = [None]
    for scope in pending:
        picture = g.draw(scope)
        assert len(boxes(picture)) <= 90 and len(picture.svg) < 300_000
        # One box of each size will do, since layers repeat.
        kinds = {size: title for title, size in folded(picture).items()}
        pending += [title for size, title in kinds.items() if size > 20 and len(pending) < 12]
    assert len(pending) > 1


@pytest.mark.parametrize(
    "name",
    ["<script>x</script>", 'a"b', "&lt;", "&", "\\N\\G", "end\\", "]]>", "-->", " ", "名前", "$x$"],
)
def test_names_stay_text(name):
    g = graph(CHAIN)
    g.node("n_a").rename(name)
    g.tensor("x").rename(name).set_type(shape=[name[:9], 4])
    g.node("n_b").rename(f"{name}/one")
    g.node("n_y").rename(f"{name}/two")
    picture = g.draw()
    assert ["Relu", name.strip()] in boxes(picture)
    assert name.strip() in titles(picture)
    assert name.strip() in titles(picture, "cluster")
    assert f"[{name[:9].strip() or '?'},4]" in titles(picture, "edge")
    tags = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(picture.svg).iter()}
    assert tags <= {"svg", "g", "title", "text", "path", "polygon", "polyline"}


def test_control_characters_and_long_names_are_tamed():
    g = graph(CHAIN)
    g.node("n_a").rename("a\x00\nb")
    g.node("n_b").rename("long/" * 5000)
    picture = g.draw()
    assert ["Relu", "a\\x00\\nb"] in boxes(picture) and len(picture.svg) < 20_000


def test_nothing_points_at_the_network():
    svg = ge.example().draw().svg
    assert "href" not in svg and "://" not in re.sub(r'xmlns(:\w+)?="[^"]*"', "", svg)


def test_odd_and_broken_graphs_draw():
    assert "No nodes." in ge.new().draw().svg
    cycle = model("(float[4] x) => (float[4] y) { a = Add(x, y) y = Mul(a, ghost) }")
    assert {"Add", "Mul", "ghost"} <= set(titles(ge.load(cycle).draw()))
    unknown = graph("(float[4] x) => (float[4] y) { y = my.Op(x) }", imports='"my": 1')
    assert "my.Op" in titles(unknown.draw())
    direct = graph("(float[4] x) => (float[4] x, float k) { k = Constant<value_float = 1.0>() }")
    assert titles(direct.draw()) == ["Constant", "k", "x", "x"]
    assert len(parts(direct.draw(), "edge")) == 2


def test_a_function_draws():
    proto = model("(float[4] x) => (float[4] y) { y = my.Twice(x) }", imports='"my": 1')
    text = '<domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }'
    proto.functions.append(onnx.parser.parse_function(text))
    assert titles(ge.load(proto).node("n_y").function.draw()) == ["Add", "a", "b"]


def test_a_picture_is_a_snapshot_and_drawing_edits_nothing():
    g = ge.example()
    before, picture = data(g), g.draw()
    assert (data(g), len(g.history)) == (before, 0) and g.draw().svg == picture.svg
    g.node("Relu_0").remove()
    assert "Relu" in titles(picture)


def test_pictures_save_as_svg_and_png(tmp_path):
    picture = graph(CHAIN).draw()
    picture.save(tmp_path / "a.svg").save(str(tmp_path / "a.PNG"))
    assert (tmp_path / "a.svg").read_text("utf-8") == picture._repr_svg_()
    png = (tmp_path / "a.PNG").read_bytes()
    assert png.startswith(b"\x89PNG")
    assert struct.unpack(">II", png[16:24]) == pytest.approx([2 * n for n in size(picture)], 0.05)


def test_a_very_tall_png_is_scaled_to_fit(tmp_path, capfd):
    ge.load(chain(400)).draw(limit=None).save(tmp_path / "a.png")
    assert 20_000 < struct.unpack(">II", (tmp_path / "a.png").read_bytes()[16:24])[1] < 32_767
    assert capfd.readouterr() == ("", "")


def test_mistakes_are_explained(tmp_path):
    g = graph(CHAIN)
    with pytest.raises(ge.SaveError, match=r"\.svg or \.png"):
        g.draw().save(tmp_path / "a.pdf")
    with pytest.raises(ge.SaveError, match="Cannot write"):
        g.draw().save(tmp_path / "nowhere" / "a.svg")
    with pytest.raises(ge.NotFoundError, match="has none"):
        g.draw("/encoder")
    node = g.node("n_b").rename("/encoder/Neg")
    with pytest.raises(ge.NotFoundError, match="Did you mean '/encoder'"):
        g.draw("/encodr")
    with pytest.raises(ge.EditError, match="depth"):
        node.draw(-1)
    with pytest.raises(ge.EditError, match="limit"):
        g.draw(limit=0)
    node.remove()
    with pytest.raises(ge.EditError, match="removed"):
        node.draw()


def test_without_pygraphviz_draw_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    g = ge.example()
    assert "MatMul" in g._repr_html_()
    with pytest.raises(ge.GraphEditError, match=re.escape("graphedit[draw]")):
        g.draw()


def test_pygraphviz_loads_on_first_use_and_prints_nothing():
    script = (
        "import sys, graphedit as ge\nassert 'pygraphviz' not in sys.modules; ge.example().draw()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def drawn_change(g, edit, **options):
    before = g.copy()
    edit(g)
    return before.diff(g).draw(**options)


def marked(picture):
    return [title for title in titles(picture) if title[0] in "+~\N{MINUS SIGN}"]


def test_a_diff_shows_the_changed_place_and_its_neighbours_alone():
    g = ge.example().fix_dims(batch=1, length=5)
    picture = drawn_change(g, lambda g: g.node("MatMul_3").to_conv())
    assert "[1,16,1,5]" in titles(picture, "edge")
    assert titles(picture, "cluster") == ["after", "before"]
    assert {"\N{MINUS SIGN} MatMul", "+ Conv", "+ Transpose", "+ Squeeze"} <= set(marked(picture))
    unmarked = {box[1] for box in boxes(picture) if box[0] in ("MatMul", "Add", "Softmax", "Relu")}
    assert unmarked == {"MatMul_5", "Add_0"}


def test_a_removed_node_is_marked_by_a_sign_and_a_dashed_border():
    picture = drawn_change(ge.load(chain(9)), lambda g: g.node("n4").remove())
    (gone,) = filter(is_dashed, parts(picture, "node"))
    assert lines(gone) == ["\N{MINUS SIGN} Relu", "n4"]
    assert [box[1] for box in boxes(picture)].count("n3") == 2 and "n0" not in picture.svg


@pytest.mark.parametrize(
    ("edit", "signs", "words"),
    [
        (lambda g: g.node("Softmax_0").set_attrs(axis=1), ["~ Softmax"] * 2, "axis"),
        (lambda g: g.tensor("w_up").map_value(np.negative), ["~ MatMul"] * 2, "values differ"),
        (lambda g: g.add_output("Relu_0_output"), ["+ Relu_0_output"], "Relu_0"),
        (lambda g: g.add_input("spare", np.int64, [1]), ["+ spare"], "nothing"),
        (lambda g: g.metadata.update(author="me"), [], "Not drawn: metadata author"),
        (lambda g: g, [], "No changes."),
    ],
)
def test_each_kind_of_change_is_drawn_or_named(edit, signs, words):
    picture = drawn_change(ge.example(), edit)
    assert marked(picture) == signs and words in picture.svg


def test_a_change_inside_a_body_is_drawn():
    picture = drawn_change(graph(NESTED), lambda g: g.node("n_u").insert_after("Tanh"))
    assert "+ Tanh" in marked(picture) and "deep" in dashed_tensors(picture)


def test_a_long_diff_is_cut_with_a_count():
    def rename_some(g):
        g.nodes[5::10].rename(lambda node: f"{node.name}!")

    picture = drawn_change(ge.load(chain(500)), rename_some)
    assert repr(picture) == "<Picture of 50 changed places>" and "38 more places" in picture.svg
    assert len(marked(drawn_change(ge.load(chain(500)), rename_some, limit=None))) == 100
    picture = drawn_change(ge.load(chain(500)), lambda g: g.nodes.rename(lambda n: f"{n.name}!"))
    assert len(boxes(picture)) < 40 and "the rest of this place" in picture.svg


def test_a_diff_that_later_edits_outdated_says_so():
    g = ge.example()
    added = g.node("Relu_0").insert_after("Tanh")
    changes = ge.example().diff(g)
    added.remove()
    with pytest.raises(ge.EditError, match=r"Call diff\(\) again"):
        changes.draw()
