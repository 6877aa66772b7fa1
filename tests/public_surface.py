"""The public API as a list and as docs/reference.md. Run it to rewrite both."""

import dataclasses
import inspect
import re
from pathlib import Path

import graphedit as ge
from tests.targets import lowering_table

SURFACE = Path(__file__).with_name("public_surface.txt")
REFERENCE = Path(__file__).parents[1] / "docs/reference.md"
FIRST = [
    "load",
    "new",
    "example",
    "merge",
    "Graph",
    "Node",
    "Tensor",
    "Selection",
    "Handles",
    "Builder",
    "rule",
    "require",
    "constant",
    "Rule",
    "Match",
    "passes",
]


def signature(function, *, is_method):
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return str(plain).replace("Ellipsis", "...")


def members(owner):
    """The name, signature and docstring of what graphedit itself defines on a class."""
    own = [cls for cls in owner.__mro__ if cls.__module__.startswith("graphedit")]
    for name in dict.fromkeys(name for cls in own for name in vars(cls)):
        member = inspect.getattr_static(owner, name)
        member = member.__func__ if isinstance(member, classmethod) else member
        if isinstance(member, property) and not name.startswith("_"):
            yield name, "", inspect.getdoc(member)
        elif inspect.isfunction(member) and (
            not name.startswith("_") or (name == "__call__" and member.__doc__)
        ):
            yield name, signature(member, is_method=True), inspect.getdoc(member)


def entries():
    """A heading's level, the name with its signature, and the docstring."""
    is_error = {name: name.endswith(("Error", "Warning")) for name in ge.__all__}
    for name in FIRST + sorted(set(ge.__all__) - set(FIRST), key=lambda n: (is_error[n], n)):
        item = getattr(ge, name)
        if inspect.isfunction(item):
            yield 2, f"ge.{name}{signature(item, is_method=False)}", inspect.getdoc(item)
        elif inspect.ismodule(item):
            yield 2, f"ge.{name}", inspect.getdoc(item)
            for inner in item.__all__:
                function = getattr(item, inner)
                yield (
                    3,
                    f"{name}.{inner}{signature(function, is_method=False)}",
                    inspect.getdoc(function),
                )
        elif not inspect.isclass(item):
            yield 2, f"ge.{name}", inspect.getdoc(item)
        else:
            fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
            shown = ", ".join(field.name for field in fields if not field.name.startswith("_"))
            yield 2, f"ge.{name}" + f": {shown}" * bool(shown), inspect.getdoc(item)
            for inner, arguments, doc in members(item):
                yield 3, f"{name}.{inner}{arguments}", doc


def surface():
    return "".join(f"{title}\n" for title in sorted(title for _, title, _ in entries()))


def reference():
    pages = [
        "# Reference\n\nMade from the docstrings by `make docs`. The examples take `ge`, `np` and `onnx` as imported."
    ]
    for level, title, doc in entries():
        text = re.sub(r" +# doctest:.*", "", doc or "")
        text = re.sub(r"(?ms)^(>>> .*?)(?=\n\n|\Z)", r"```pycon\n\1\n```", text)
        pages.append(f"{'#' * level} `{title}`\n\n{text}")
    return "\n\n".join(pages) + "\n"


if __name__ == "__main__":
    SURFACE.write_text(surface(), encoding="utf-8")
    REFERENCE.write_text(reference(), encoding="utf-8")
    lowering_table.PAGE.write_text(lowering_table.page(), encoding="utf-8")
