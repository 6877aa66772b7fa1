"""The table of lowerings that ends the manual's page on targets. `make docs` writes it."""

from dataclasses import replace
from pathlib import Path

from graphedit.targets import lowerings

PAGE = Path(__file__).parents[2] / "docs" / "targets.md"
MARK = "<!-- `make docs` writes the rest of this page from the lowerings' docstrings. -->\n"


def _row(lowering):
    text = lowering.summary.rstrip(".")
    text += f". **Holds where** {lowering.holds}" * bool(lowering.holds)
    text += f". **Approximate:** off by {lowering.error}" * bool(lowering.error)
    cells = ", ".join(lowering.operators), lowering.name, text
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _distinct():
    """One that is registered for each of its operators apart gets one row."""
    merged = {}
    for each in dict.fromkeys(w for found in lowerings.by_operator().values() for w in found):
        earlier = merged[each.build].operators if each.build in merged else ()
        merged[each.build] = replace(each, operators=earlier + each.operators)
    return merged.values()


def page():
    families = {}
    for lowering in _distinct():
        family = lowering.build.__module__.removeprefix(f"{lowerings.__name__}.").split(".")[0]
        families.setdefault(family, []).append(lowering)
    tables = [
        f"\n### {family.capitalize()}\n\n| Operator | Name in `history` | Becomes |\n|---|---|---|\n"
        + "".join(f"{_row(each)}\n" for each in sorted(found, key=lambda each: each.operators))
        for family, found in sorted(families.items())
    ]
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "".join(tables)
