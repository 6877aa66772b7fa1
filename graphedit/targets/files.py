"""A target's fields as a TOML file."""

from __future__ import annotations

import codecs
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from graphedit import limits
from graphedit.errors import LoadError
from graphedit.storage.write import write_with

FORMAT = 1
PRESETS = Path(__file__).with_name("presets")


@cache
def preset_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in PRESETS.glob("*.toml")))


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    import tomllib

    if not isinstance(path, str | os.PathLike):
        raise LoadError(f"A target is loaded from a file's path, not from {path!r:.60}.")
    label = os.fspath(path)
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(limits.TARGET_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise LoadError(f"The target's file {label[:300]!r} cannot be read: {cause}.") from None
    if len(data) > limits.TARGET_BYTES:
        raise LoadError(
            f"{label} is no target's file: those have at most {limits.TARGET_BYTES:,} bytes."
        )
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeError as error:
        raise LoadError(f"{label} is not UTF-8 text: {error}. Save it as UTF-8.") from None
    try:
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{label} is not valid TOML: {error}.{_quoted_line(text, error)}") from None
    if not fields:
        # Any model would fit it.
        raise LoadError(f'{label} is empty. A target has keys such as ops = ["Conv", "Relu"].')
    _check_format(label, fields.pop("format", FORMAT))
    return {"name": Path(label).stem, **fields}


def _quoted_line(text: str, error: Exception) -> str:
    """Its repr shows what an editor hides, such as a no-break space."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1].rstrip("\r") if found else ""
    return f" That line is {line!r:.120}." if line else ""


def _check_format(label: str, version: object) -> None:
    if type(version) is not int or version < 1:
        raise LoadError(
            f"{label}: format is a whole number, not {version!r:.40}. Write format = 1."
        )
    if version > FORMAT:
        raise LoadError(
            f"{label} has format {version}, and this graphedit reads {FORMAT}. Upgrade graphedit."
        )


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    import tomli_w

    def fill(draft: Path) -> None:
        draft.write_bytes(tomli_w.dumps({"format": FORMAT, **fields}).encode())

    write_with(path, fill)
