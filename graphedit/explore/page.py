"""The explorer's script and styles as single texts, and the page that holds them."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from functools import cache
from html import escape
from importlib import resources
from pathlib import Path
from string import Template

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.M)


def _text(name: str) -> str:
    return (resources.files(__package__) / "front" / name).read_text(encoding="utf-8")


@cache
def script(entry: str) -> str:
    """One module of `front/` after all that it imports. So their top-level names must differ."""
    texts: dict[str, str] = {}

    def include(name: str) -> None:
        text = _text(name)
        for needed in _IMPORT.findall(text):
            if needed not in texts:
                include(needed)
        texts[name] = re.sub(r"(?m)^export (?!default)", "", _IMPORT.sub("", text))

    include(entry)
    return "\n".join(texts.values())


def styles(*more: str) -> str:
    return "\n".join(map(_text, ("controls.css", "picture.css", *more)))


def as_json(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def write(path: Path, title: str, saved: object) -> None:
    """The page's policy lets it run its own script and styles, and load nothing."""
    code, css = script("page.js"), styles("page.css")
    text = Template(_text("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_digest(code)}; style-src {_digest(css)}",
        title=escape(title),
        styles=css,
        # No name can then end the element.
        data=as_json(saved).replace("<", "\\u003c"),
        script=code,
    )
    path.write_bytes(text.encode())
