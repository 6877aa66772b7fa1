"""The text formats that `onnx.load` reads: JSON, protobuf text and ONNX's own syntax."""

from __future__ import annotations

import codecs
import itertools
import re
import warnings
from pathlib import Path

from onnx import ModelProto, serialization

from graphedit import limits
from graphedit.errors import LoadError

_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DEEPEST_BRACKET = 250


def named_by(path: Path | None) -> str | None:
    """The text format that a file's extension stands for."""
    suffix = path.suffix.lower() if path else ""
    name = serialization.registry.get_format_from_file_extension(suffix)
    return None if name == "protobuf" else name


def _decode(data: bytes, errors: str = "strict") -> str:
    return data.decode("utf-16" if data.startswith(_UTF16) else "utf-8-sig", errors)


def guess(start: bytes) -> str | None:
    """The text format that a file starts like."""
    text = re.sub(r"(?m)^\s*#.*$", "", _decode(start, "ignore")).lstrip()
    if re.match(r'\{\s*"', text):
        return "json"
    if re.match(r"<\s*\w+\s*:", text):
        return "onnxtxt"
    if re.match(r"(ir_version|producer_name|graph|opset_import)\s*[:{]", text):
        return "textproto"
    return None


def parse(data: bytes, name: str, label: str) -> ModelProto:
    try:
        text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
        # The parsers recurse, and ONNX's own would overflow the stack.
        brackets = re.findall(r"[(\[{)\]}]", re.sub(r'"(?:[^"\\\n]|\\.)*"', "", text))
        depths = itertools.accumulate(1 if bracket in "([{" else -1 for bracket in brackets)
        if max(depths, default=0) > _DEEPEST_BRACKET:
            raise ValueError(f"it nests deeper than the limit of {limits.NESTING} bodies")
        with warnings.catch_warnings(action="ignore"):
            return serialization.registry.get(name).deserialize_proto(text, ModelProto())
    except Exception as error:  # Each parser has errors of its own.
        cause = " ".join(str(error).split())[:300]
        raise LoadError(
            f"{label} is not an ONNX model in the {name} format: {cause}. Mend it or export again."
        ) from error


def serialize(model: ModelProto, name: str) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        return bytes(serialization.registry.get(name).serialize_proto(model))
