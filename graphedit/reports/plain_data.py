"""Values that any JSON parser takes."""

from __future__ import annotations

import base64
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from graphedit.storage.wire import encode

FORMAT_VERSION = 1


def plain_data(value: Any) -> Any:
    """`value` in JSON's own types. What JSON has no word for is spelled out."""
    if isinstance(value, str):
        # A name that is not UTF-8 holds lone surrogates, which strict parsers refuse.
        return value if value.isascii() else encode(value).decode("utf-8", "backslashreplace")
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, complex):
        return plain_data({"real": value.real, "imag": value.imag})
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {plain_data(str(key)): plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value]


def report(content: Any) -> dict[str, Any]:
    """A mapping or a dataclass as plain data, with the version of its format."""
    return {"format_version": FORMAT_VERSION, **plain_data(content)}
