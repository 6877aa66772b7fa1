"""Code above `edits/` reads graphs through the public properties, or `core.ir.reading`."""

import ast
import tomllib
from pathlib import Path

import pytest

# Files and folders that still use private fields.
EXEMPT = {
    "reports/history.py",
    "rewrite/algebra/matcher.py",
    "rewrite/matcher.py",
    "rewrite/retyping.py",
    "rewrite/screen.py",
    "rewrite/worklist.py",
}

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "graphedit"
HANDLES = {"graph", "node", "tensor"}
BY_NAME = {"attrgetter", "delattr", "getattr", "hasattr", "setattr"}


def private_fields():
    state = ast.parse((PACKAGE / "core/ir/state.py").read_text("utf-8"))
    classes = [item for item in state.body if isinstance(item, ast.ClassDef)]
    fields = [item for cls in classes for item in cls.body if isinstance(item, ast.AnnAssign)]
    return {field.target.id for field in fields if field.target.id.startswith("_")}


def files_above_edits():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    (layers,) = [c["layers"] for c in contracts if c.get("containers") == ["graphedit"]]
    names = [name.strip(" ()") for layer in layers for name in layer.replace(":", "|").split("|")]
    above = set(names[: names.index("edits")]) - HANDLES
    files = (path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py")))
    return [path for path in files if path.parts[0].removesuffix(".py") in above]


def is_exempt(path):
    return any(part.as_posix() in EXEMPT for part in (path, *path.parents))


def names_read(node):
    # No class up here is a handle, so what `self` has is its own, whatever its name.
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
        return [node.attr]
    if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in BY_NAME:
        texts = [str(arg.value) for arg in node.args if isinstance(arg, ast.Constant)]
        return [name for text in texts for name in text.split(".")]
    return []


def private_uses(source):
    fields = private_fields()
    nodes = ast.walk(ast.parse(source))
    return sorted((n.lineno, name) for n in nodes for name in names_read(n) if name in fields)


def test_code_above_edits_uses_no_private_field():
    found = [
        f"graphedit/{path.as_posix()}:{line}: {name}"
        for path in files_above_edits()
        if not is_exempt(path)
        for line, name in private_uses((PACKAGE / path).read_text("utf-8"))
    ]
    assert not found, "\n".join(["Use a public property, or core/ir/reading.py:", *found])


def test_the_scan_covers_what_lies_above_edits():
    files = {path.as_posix() for path in files_above_edits()}
    assert {"cli/app.py", "examples.py", "reports/diff.py", "transforms/merge.py"} <= files
    assert not files & {"graph.py", "node.py", "tensor.py", "edits/nodes.py", "core/ir/state.py"}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("node._name", ["_name"]),
        ("self.tensor._producer = None", ["_producer"]),
        ("f'{graph._doc.header}'", ["_doc"]),
        ("getattr(node, '_proto')", ["_proto"]),
        ("operator.attrgetter('producer._key')", ["_key"]),
        ("node.name, self._names, report._card()", []),
    ],
)
def test_the_scan_finds_uses(source, names):
    assert [name for _, name in private_uses(source)] == names
