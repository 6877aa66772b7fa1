"""Cards, reprs and completion."""

import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import onnxruntime
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import graphedit as ge
from graphedit.storage.sources import FileSource, MemorySource
from tests.support import CHAIN, LOOP, data, floats, graph, model

TAG = "<img src=x onerror=alert(1)>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, text):
        self.texts.append(text)


def texts(view):
    return Page(view._repr_html_()).texts


@ge.rule(lambda op, x, y: op.Mul(x, y))
def swapped(op, x, y):
    return op.Mul(y, x)


def structure(g):
    """One of each view that shows no weight's values."""
    busiest = max(g.find(), key=lambda node: len(node.inputs) + len(node.consumers))
    collections = [g.nodes, g.find(), g.inputs, g.outputs, g.initializers, g.tensors]
    return [g, *collections, g.history, busiest, busiest.inputs, g.outputs[0]]


def show(view):
    """What a notebook would be sent."""
    shown, _ = DisplayFormatter().format(view)
    assert shown["text/plain"] == repr(view)
    return shown


def test_a_graph_shows_its_interface_operators_and_size():
    g = ge.example()
    for shown in repr(g), " ".join(texts(g)):
        for part in "16 nodes", "2,097 parameters", "8 MatMul", "float32[batch,length,16]":
            assert part in shown


def test_a_node_shows_attributes_types_and_neighbours():
    shown = texts(ge.example().node("Transpose_0"))
    assert {"perm", "[0, 2, 1]", "MatMul_1", "MatMul_4", "float32[batch,16,length]"} <= set(shown)
    assert {"read by bodies", "z", "body of 4 nodes"} <= set(texts(graph(LOOP).node("n_y")))


def test_a_constant_shows_its_range_and_a_histogram():
    g = ge.new()
    ramp = g.constant(np.arange(-50, 151, dtype=np.float32))
    assert "-50 to 150, mean 50" in texts(ramp)
    assert Page(ramp._repr_html_()).tags.count("rect") == 40
    assert "all 1" in texts(g.constant(np.ones(9)))
    assert "2 values" in texts(g.constant(np.array([np.nan, np.inf, 0, 1])))


@pytest.mark.parametrize(
    "value",
    [
        np.zeros((0, 3)),
        np.array(["a", "b"]),
        np.array([True, False]),
        np.array([1j, 2]),
        np.array([np.nan, np.nan]),
        np.array([-1.7e308, 1.7e308]),
        np.array([-(2**63), 2**63 - 1]),
        floats(9, dtype=onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_constant_shows(value):
    assert "constant" in ge.new().constant(value)._repr_html_()


def test_removed_handles_and_closed_graphs_show():
    g = graph(CHAIN)
    nodes, node, tensor = g.nodes, g.node("n_b"), g.tensor("b")
    node.remove()
    for view in nodes, node, tensor:
        assert "removed" in repr(view) and "removed" in texts(view)
    g.close()
    assert "closed" in repr(g)


def test_every_view_of_piper_is_short(real):
    g, original = ge.load(real("piper")), ge.load(real("piper"))
    for node in g.find("Conv")[:70]:
        node.rename(f"{node.name}_renamed")
    g.find("LeakyRelu").replace("Relu")
    cuts, changes = g.cut_points(), original.diff(g)
    views = [*structure(g), *g.nodes[::200], *g.tensors[::200], g.matches(swapped)[0]]
    views += [g.history[-1], g.stats(), changes, changes[0], cuts, cuts[0], g.split(cuts[0])]
    views += [g.dynamic_tensors, g.draw(), changes.draw()]
    for view in views:
        shown = show(view)
        assert len(shown["text/plain"].splitlines()) < 80, type(view)
        assert len((shown.get("text/html") or shown["image/svg+xml"]).encode()) < 300_000
    assert "… and 6,403 more" in repr(g.nodes) and "… and 6,403 more" in texts(g.nodes)


@pytest.mark.parametrize("external", [False, True])
def test_showing_never_edits_runs_or_reads_other_weights(tmp_path, monkeypatch, external):
    text = "(float[N,64] x) => (float[N,32] y) { a = MatMul(x, big) b = MatMul(a, small) y = Mul(b, b) }"
    proto = model(text, big=floats(64, 64), small=floats(64, 32))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=external)
    g = ge.load(tmp_path / "m.onnx")
    before, match, read = data(g), g.matches(swapped)[0], []

    def spy(method):
        def reading(source, offset, size, *rest):
            read.append(size)
            return method(source, offset, size, *rest)

        return reading

    with monkeypatch.context() as patch:
        patch.setattr(onnxruntime, "InferenceSession", lambda *_, **__: pytest.fail("It ran."))
        for source in FileSource, MemorySource:
            patch.setattr(source, "view", spy(source.view))
            patch.setattr(source, "read", spy(source.read))
        pictures = g.draw(), g.node("n_a").draw(), g.nodes.draw()
        for view in (*structure(g), *g.nodes, match, *pictures):
            assert len(show(view)) == 2
        repr(g.tensor("big"))
        assert read == []
        assert "histogram" in show(g.tensor("small"))["text/html"]
        assert set(read) == {64 * 32 * 4}
    assert (data(g), len(g.history)) == (before, 0)


def tagged():
    g = graph("(float[N,4] x) => (float[N,4] y) { a = Mul(x, x) y = Relu(a) }")
    g.node("n_a").rename(TAG).output.rename(f"{TAG}!")
    g.tensor("x").rename("<b>x</b>").set_type(shape=["<i>", 4])
    g.op("<Op>", "y", domain="<my>", version=1, attrs={"<key>": "</table><script>"})
    g.metadata["<u>"] = "<script>alert(1)</script>"
    return g


def test_names_and_metadata_stay_text_and_nothing_is_fetched():
    g = tagged()
    ours = {"div", "b", "span", "table", "tr", "th", "td", "wbr"}
    for view in (*structure(g), *g.nodes, *g.tensors, g.matches(swapped)[0], graph(CHAIN).diff(g)):
        page = Page(view._repr_html_())
        assert set(page.tags) <= ours and page.tags.count("b") == 1
        assert page.attributes <= {"class", "style"} and "url(" not in view._repr_html_()
    assert TAG in texts(g.nodes) and TAG in repr(g.nodes)


def test_dollar_signs_cannot_start_a_formula():
    assert not any("$a$" in text for text in texts(graph(CHAIN).node("n_a").rename("$a$")))


def test_a_browser_shows_a_node_named_like_a_tag_as_text(tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    node = tagged().node(TAG)
    page = tmp_path / "page.html"
    page.write_text(
        f"""<!doctype html><meta charset="utf-8">
        <div id="card">{node._repr_html_()}</div><div id="picture">{node.draw().svg}</div>
        <script>
        const seen = [card.innerText, ...[...picture.querySelectorAll("text")].map(t => t.textContent)];
        const lines = [`images: ${{document.images.length}}`, ...seen];
        document.body.replaceChildren(...lines.map(line =>
            Object.assign(document.createElement("p"), {{textContent: line}})));
        </script>""",
        encoding="utf-8",
    )
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = ["--headless", "--no-first-run", *(f"--disable-{feature}" for feature in quiet)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    done = subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=120)
    images, card, *labels = filter(str.strip, Page(done.stdout.decode()).texts)
    assert images == "images: 0" and f"Mul {TAG}" in card and TAG in labels


@pytest.fixture(params=[True, False], ids=["jedi", "plain"])
def shell(request, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    config = Config(HistoryManager={"enabled": False}, Completer={"use_jedi": request.param})
    made = InteractiveShell.instance(config=config, user_ns={"g": ge.example()})
    yield made
    made.cleanup()
    InteractiveShell.clear_instance()


def completions(shell, line):
    with provisionalcompleter():
        found = shell.Completer.completions(line, len(line))
        return {line[: item.start] + item.text for item in found}


def test_tab_completes_the_names_of_nodes_and_tensors(shell):
    assert completions(shell, 'g["Soft') >= {'g["Softmax_0', 'g["Softmax_0_output'}
    g = shell.user_ns["g"]
    g.node("Relu_0").rename("/layer.0/act")
    assert 'g["/layer.0/act' in completions(shell, 'g["/layer.0/a')
    assert g["/layer.0/act"].op_type == "Relu" and g["w_up"].is_constant


def test_tab_lists_the_operators_of_the_opset(shell):
    assert {"g.op.Gelu", "g.op.Gemm"} <= completions(shell, "g.op.Ge")
    shell.user_ns["old"] = ge.new(opset=13)
    found = completions(shell, "old.op.Ge")
    assert "old.op.Gemm" in found and "old.op.Gelu" not in found


def test_a_question_mark_shows_an_operators_inputs_and_attributes(shell, capsys):
    shell.run_cell("g.op.Conv?")
    shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    for part in "Signature:", "B=None", "group=1", "W (required)", "kernel_shape (ints)":
        assert part in shown
    assert not shell.user_ns["g"].history
