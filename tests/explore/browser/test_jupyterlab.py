"""The widget in a real JupyterLab. It is one test, so that only one server is ever started."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from tests.explore.browser.screen import Screen

ROOT = Path(__file__).parents[3]
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
}


@pytest.fixture
def lab_address(tmp_path):
    folders = "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR IPYTHONDIR".split()
    folders += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    private = {name: str(tmp_path / name) for name in folders}
    for name, settings in SETTINGS.items():
        file = tmp_path / f"JUPYTERLAB_SETTINGS_DIR/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    kernel = {"name": "python3", "display_name": "Python"}
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
    nbformat.write(notebook, tmp_path / "look.ipynb")
    token = secrets.token_hex()
    options = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --expose-app-in-browser"
    options += " --LabApp.extension_manager=readonly"
    settings = os.environ | private | {"JUPYTER_TOKEN": token, "PYTHONPATH": str(ROOT)}
    with (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options.split()]
        server = subprocess.Popen(command, cwd=tmp_path, env=settings, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not any(tmp_path.glob("JUPYTER_RUNTIME_DIR/jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()
            time.sleep(0.1)
        (record,) = tmp_path.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json")
        yield f"{json.loads(record.read_text())['url']}doc/tree/look.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


class Notebook:
    def __init__(self, page):
        self.page = page
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )

    def start(self, source):
        """Runs it in a new last cell, and gives that."""
        count = self.page.evaluate(
            """source => {
                const {content} = jupyterapp.shell.currentWidget;
                const count = content.widgets.length;
                content.model.sharedModel.insertCell(count, {cell_type: "code", source});
                content.activeCellIndex = count;
                content.deselectAll();
                window.running = jupyterapp.commands.execute("notebook:run-cell");
                return count;
            }""",
            source,
        )
        return self.page.locator(".jp-Notebook .jp-Cell").nth(count)

    def run(self, source):
        cell = self.start(source)
        assert self.page.evaluate("running.then(() => true)")
        return "".join(cell.locator(".jp-OutputArea-output").all_text_contents()).strip()


def test_looking_picking_and_editing_in_jupyterlab(browser, lab_address, tmp_path):
    page = browser.new_page(viewport={"width": 1200, "height": 1500})
    page.set_default_timeout(120_000)
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].partition(":")[0]))
    page.goto(lab_address)
    notebook = Notebook(page)
    model = ROOT / "tests/zoo/models/smollm.onnx"
    notebook.run(f"import graphedit as ge\ng = ge.load({str(model)!r})\nview = g.explore()\nview")
    screen = Screen(page, page.locator(".ge-explorer"))

    # Open, search and click.
    screen.click("\N{MULTIPLICATION SIGN}2")
    expect(screen.box("^self_attn")).to_be_visible()
    screen.search("layers.1 Softmax")
    expect(screen.details).to_contain_text("layers.1/self_attn/Softmax")
    screen.click(r"^Add .*layers.1/self_attn/Add_2$", modifiers=["Shift"])
    expect(screen.status).to_contain_text("2 nodes selected")
    assert notebook.run("print(*(node.op_type for node in view.selection))") == "Add Softmax"
    assert notebook.run("print(view.selection.code())").count("op.Softmax(") == 1

    # Keys go to the explorer. To the notebook, these would add a cell and delete one.
    cells = page.locator(".jp-Notebook .jp-Cell").count()
    screen.click("^Softmax")
    screen.press("b", "b", "d", "d", "ArrowDown", "Enter")
    expect(screen.details.get_by_role("heading").first).to_have_text("IsNaN")
    assert page.locator(".jp-Notebook .jp-Cell").count() == cells

    # The view follows an edit and its undo, and stays where it is.
    screen.click("^Softmax")
    place = screen.spot("^Softmax")
    notebook.run("_ = view.selection.one().insert_after('Relu')")
    expect(screen.canvas.locator(".ge-node.ge-added")).to_have_attribute("aria-label", "Relu Relu")
    expect(screen.status).to_contain_text("1 added")
    assert screen.spot("^Softmax") == pytest.approx(place, abs=1)
    notebook.run("_ = g.undo()")
    expect(screen.status).to_contain_text("1 removed")
    assert not screen.box("^Relu").count()
    assert screen.spot("^Softmax") == pytest.approx(place, abs=1)

    # A selection from Python is brought into sight, and the kernel reads its weight.
    notebook.run("view.selection = g.find('MatMul')[-1:]")
    expect(screen.selected).to_have_attribute("aria-label", "MatMul /model/lm_head/MatMul")
    expect(screen.details.get_by_role("img", name="histogram")).to_be_visible()
    assert "MatMul /model/lm_head/MatMul" in screen.in_sight()

    # So it is in a view that is made later.
    notebook.run("view")
    screen = Screen(page, page.locator(".ge-explorer").nth(1))
    expect(screen.details.get_by_role("img", name="histogram")).to_be_visible()
    assert "MatMul /model/lm_head/MatMul" in screen.in_sight()

    screen.root.get_by_role("combobox").select_option("Audit: qnn")
    expect(screen.status).to_contain_text("violations for qnn")

    expect(screen.root).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(screen.root).to_have_css("background-color", "rgb(20, 23, 28)")

    # The progress bar appears on slow work, moves, and goes.
    cell = notebook.start(
        "import os, time\n"
        "with ge.progress.progress('Slow <b>work</b>', 4) as advance:\n"
        "    for step in 'one', 'two':\n"
        "        advance(1)\n"
        "        while not os.path.exists(step):\n"
        "            time.sleep(0.05)"
    )
    output = cell.locator(".jp-OutputArea")
    expect(output).to_contain_text("Slow <b>work</b>")
    for value, step in ("1", "one"), ("2", "two"):
        expect(output.locator("progress")).to_have_attribute("value", value)
        (tmp_path / step).touch()
    expect(output.locator("progress")).to_have_count(0)
    assert hosts == {"127.0.0.1"}
    page.close()
