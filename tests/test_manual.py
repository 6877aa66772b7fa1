import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import public_surface

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", text)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__manual__"}
    for block in re.findall(r"(?ms)^```python\n(.*?)^```", text):
        exec(compile(block, page.name, "exec"), names)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_public_names_and_signatures_are_the_listed_ones():
    assert public_surface.surface() == public_surface.SURFACE.read_text(encoding="utf-8"), (
        "run `make docs`"
    )


def test_every_public_name_has_a_docstring_and_the_reference_is_current():
    assert [title for _, title, doc in public_surface.entries() if not doc] == []
    assert public_surface.reference() == public_surface.REFERENCE.read_text(encoding="utf-8"), (
        "run `make docs`"
    )


def test_loading_editing_and_saving_import_no_heavy_library(tmp_path):
    script = (
        "import sys, graphedit as ge\n"
        "ge.example().node('MatMul_3').to_conv().graph.save('m.onnx')\n"
        "print(*{'onnxruntime', 'onnxsim', 'networkx', 'rich', 'sympy', 'pygraphviz', 'anywidget'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b""
