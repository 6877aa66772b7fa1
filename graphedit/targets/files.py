"""A target's fields as a TOML file."""

from __future__ import annotations

import codecs
import os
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
        fields = tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise LoadError(f"{label} is not valid TOML: {error}.") from None
    version = fields.pop("format", FORMAT)
    if version != FORMAT:
        raise LoadError(f"{label} has format {version!r:.40}, and this graphedit reads {FORMAT}.")
    return {"name": Path(label).stem, **fields}


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    import tomli_w

    def fill(draft: Path) -> None:
        draft.write_bytes(tomli_w.dumps({"format": FORMAT, **fields}).encode())

    write_with(path, fill)
