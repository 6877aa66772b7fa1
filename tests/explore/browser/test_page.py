"""The saved page in Chromium."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import graphedit as ge
from tests.explore.browser.screen import Screen
from tests.explore.test_exploring import BRANCHES
from tests.support import floats, graph

MODELS = Path(__file__).parents[2] / "zoo/models"
TAG = '</script><img src=x onerror="document.title=1"><!-- $script & \u2028'


@pytest.fixture
def show(tab, tmp_path):
    """Saves an explorer and opens the file. That must raise nothing and load nothing else."""
    problems, path = [], tmp_path / "page.html"
    listeners = {
        "pageerror": lambda error: problems.append(error.stack),
        "console": lambda message: problems.append(message.text),
        "request": lambda sent: sent.url == path.as_uri() or problems.append(sent.url),
    }

    def opened(view, width=1000, scheme="light"):
        view.save(path)
        tab.set_viewport_size({"width": width, "height": 680})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        assert not problems
        return Screen(tab, tab.locator(".ge-explorer"))

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems


def test_a_decoder_fits_the_screen_and_its_softmax_is_three_clicks_away(show):
    screen = show(ge.load(MODELS / "smollm.onnx").explore())
    first = screen.names(".ge-box")
    assert screen.in_sight() == first and len(first) < 20
    screen.click("\N{MULTIPLICATION SIGN}2")
    screen.click("^self_attn")
    screen.assert_tidy()
    assert not any(name.startswith("Shape ") for name in screen.names())
    expect(screen.box("^Reshape")).to_contain_text("shape: [batch, length, ")
    screen.click("^Softmax")
    expect(screen.details).to_contain_text("float32[batch,6,length,length + past]")

    screen.root.get_by_role("button", name="Show shape arithmetic").click()
    expect(screen.box("^Shape ")).to_contain_text("= [batch, ")
    screen.assert_tidy()
    screen.root.get_by_role("button", name="Show shape arithmetic").click()
    screen.root.get_by_role("button", name="Close every block").click()
    assert screen.in_sight() == first


def test_the_mouse_pans_zooms_and_picks(show):
    screen = show(ge.example().explore())
    (x, y), mouse = screen.spot("^Mul "), screen.page.mouse
    mouse.move(20, 100)
    mouse.down()
    mouse.move(70, 130)
    mouse.up()
    assert screen.spot("^Mul ") == pytest.approx((x + 50, y + 30), abs=1)
    face = screen.box("^Mul ").locator(".ge-face")
    width = face.bounding_box()["width"]
    face.dispatch_event("wheel", {"deltaY": -100, "ctrlKey": True, "bubbles": True})
    assert face.bounding_box()["width"] > 1.2 * width
    screen.press("0")
    assert screen.in_sight() == screen.names()

    screen.click("MatMul_3")
    for said in "w_output", "float32[16,16]", "MatMul_5":
        expect(screen.details).to_contain_text(said)
    tips = screen.details.get_by_role("img", name="histogram").locator("title").all_text_contents()
    counts, _ = np.histogram(ge.example().tensor("w_output").value, 40)
    assert [int(tip.split()[0]) for tip in tips] == counts.tolist()
    screen.details.get_by_role("button", name="← MatMul MatMul_5").click()
    screen.click("^Softmax", modifiers=["Shift"])
    assert screen.names("[aria-selected=true]") == ["Softmax Softmax_0", "MatMul MatMul_5"]
    screen.click("^Softmax", modifiers=["Shift"])
    assert screen.names("[aria-selected=true]") == ["MatMul MatMul_5"]


def test_the_keyboard_alone_searches_walks_opens_and_closes(show):
    screen = show(ge.load(MODELS / "distilbert.onnx").explore())
    screen.press("/")
    screen.page.keyboard.insert_text("softmax")
    expect(screen.root.get_by_role("listbox")).to_contain_text("2 results")
    screen.press("Enter", "Enter")
    expect(screen.status).to_contain_text("Result 2 of 2")
    (second,) = screen.names("[aria-selected=true]")
    assert second.endswith(ge.load(MODELS / "distilbert.onnx").find("Softmax")[1].name)
    assert second in screen.in_sight()
    screen.press("Escape", "ArrowUp", " ")
    assert [name.split()[0] for name in screen.names("[aria-selected=true]")] == ["Add", "Softmax"]
    screen.press("Backspace")
    assert second not in screen.names() and screen.selected.count() == 1
    screen.press("Enter")
    assert second in screen.names()
    screen.press("Escape")
    assert not screen.selected.count()


def test_names_stay_text(show, tmp_path):
    g = ge.example()
    g.node("Relu_0").rename(f"/{TAG}/{TAG}").output.rename(TAG)
    g.node("MatMul_7").rename(f"/{TAG}/b")
    g.tensor("x").rename(f"{TAG}x")
    g.metadata[TAG] = TAG
    g.save(tmp_path / "<i>&.onnx")
    screen = show(
        ge.load(tmp_path / "<i>&.onnx").explore().color_by(ge.Target("<img>", ops=["Add"]))
    )
    screen.search("<img relu")
    expect(screen.details).to_contain_text(TAG[:-1] + r"\u2028")
    screen.press("Escape", "?")
    assert screen.page.title() == "<i>&.onnx" and not screen.page.locator("img").count()


def test_a_page_keeps_the_selection_and_colours_in_a_dark_and_narrow_window(show):
    g = ge.example()
    view = g.explore().color_by("activations").color_by(ge.Target("chip").without("Relu"))
    view.selection = "Softmax_0"
    screen = show(view, 380, "dark")
    expect(screen.root).to_have_css("background-color", "rgb(20, 23, 28)")
    assert screen.page.evaluate("document.documentElement.scrollWidth") == 380
    assert "Softmax Softmax_0" in set(screen.names("[aria-selected=true]")) & set(screen.in_sight())
    screen.press("n")
    expect(screen.details).to_contain_text("chip has no Relu.")

    def fill(pattern):
        return screen.box(pattern).locator(".ge-face").evaluate("e => getComputedStyle(e).fill")

    assert fill("^Relu") != fill("^Softmax") == fill("MatMul_7")
    screen.root.get_by_role("combobox").select_option("Multiply-adds")
    assert fill("^Relu") == fill("^Softmax") != fill("MatMul_7")
    expect(screen.box("MatMul_3")).to_contain_text("256 MACs")
    screen.root.get_by_role("combobox").select_option("Activation range")
    expect(screen.box("^Relu")).to_contain_text("0 to ")
    screen.assert_tidy()


def test_a_diff_goes_from_change_to_change_and_from_side_to_side(show):
    before, after = (ge.load(MODELS / "dinov2.onnx") for _ in range(2))
    after.find("Softmax")[1].insert_after("Tanh")
    after.find("Erf")[0].remove()
    screen = show(before.diff(after).explore())
    screen.search("Tanh")
    assert screen.names(".ge-node.ge-added") == ["Tanh Tanh"]
    softmax = after.find("Softmax")[1].name
    screen.click(softmax)
    place = screen.spot(softmax)
    screen.root.get_by_role("button", name="Show the model before").click()
    assert not screen.box("^Tanh").count()
    assert screen.spot(softmax) == pytest.approx(place, abs=1)
    screen.root.get_by_role("button", name="Next change").click()
    expect(screen.details.get_by_role("heading").first).to_have_text("Erf")
    assert screen.names(".ge-node.ge-removed") == [f"Erf {before.find('Erf')[0].name}"]


def tangle(seed):
    """Random wiring under random name scopes, which therefore feed each other both ways."""
    g, random = ge.new(), np.random.default_rng(seed)
    tensors = [g.add_input(f"x{i}", "float32", [2]) for i in range(12)]
    for index in range(36):
        made = g.op.Sum(*(tensors[i] for i in random.integers(len(tensors), size=index % 3 + 1)))
        made.producer.rename("/{}/{}/n{}".format(*random.integers(3, size=2), index))
        tensors.append(made)
    return g.set_outputs(tensors[-10:])


def with_function():
    g = graph(BRANCHES)
    g.find("Relu").to_function("act")
    return g


ODD = {
    "tangle": lambda: tangle(0),
    "function": with_function,
    "cycle": lambda: graph("(float[2] x) => (float[2] y) { a = Add(x, y) y = Add(a, lost) }"),
    "no nodes": lambda: graph("(float[2] x) => (float[2] x, float[9] w) {}", w=floats(9)),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_model_shows_every_node_in_a_place_of_its_own(show, name):
    g = ODD[name]()
    screen = show(g.explore())
    screen.canvas.evaluate(
        """canvas => {
            for (let box; (box = canvas.querySelector("[aria-expanded=false]")); ) {
                box.dispatchEvent(new MouseEvent("click", {bubbles: true}));
            }
        }"""
    )
    screen.assert_tidy()
    assert len(screen.names(".ge-node")) == sum(len(s.find()) for s in (g, *g.functions.values()))
