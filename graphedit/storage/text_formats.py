"""The text formats that `onnx.load` reads: JSON, protobuf text and ONNX's own syntax."""

from __future__ import annotations

import codecs
import itertools
import re
import warnings
from pathlib import Path

from onnx import ModelProto, TensorProto, serialization

from graphedit import limits
from graphedit.errors import LoadError, SaveError
from graphedit.storage import arrays, wire

_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DEEPEST_BRACKET = 250
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|#[^\n]*', re.DOTALL)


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
        brackets = re.findall(r"[(\[{)\]}]", _STRING_OR_COMMENT.sub("", text))
        depths = itertools.accumulate(1 if bracket in "([{" else -1 for bracket in brackets)
        if max(depths, default=0) > _DEEPEST_BRACKET:
            raise ValueError(f"it nests deeper than the limit of {limits.NESTING} bodies")
        with warnings.catch_warnings(action="ignore"):
            return serialization.registry.get(name).deserialize_proto(text, ModelProto())
    except Exception as error:  # Each parser has errors of its own.
        raise LoadError(
            f"{label} is not an ONNX model in the {name} format: {_cause(error)}. "
            "Mend it or export again."
        ) from error


def _cause(error: Exception) -> str:
    """ONNX's parser speaks in bytes, and quotes a whole line between the place and the cause."""
    said = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error)
    words = " ".join(wire.text(said).split()).rstrip(".")
    return words if len(words) <= 300 else f"{words[:180]} ... {words[-110:]}"


def serialize(model: ModelProto, name: str) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"):
            data = bytes(serialization.registry.get(name).serialize_proto(model))
        # The printers spell some models in a way that their own parsers refuse or misread.
        # ONNX's own syntax has no words for how a value is stored, so less is asked of it.
        essence = _essence if name == "onnxtxt" else ModelProto.SerializeToString
        if essence(parse(data, name, "The text")) != essence(model):
            raise ValueError("it would read back as another model")
    except Exception as error:
        raise SaveError(
            f"The {name} format cannot hold this model: {_cause(error)}. Save it as .onnx."
        ) from error
    return data


def _essence(model: ModelProto) -> list[object]:
    """The wiring and the constants' values, however they are stored."""
    nodes = wire.messages_in(model, "NodeProto")
    tensors = wire.messages_in(model, "TensorProto")
    return [
        *((node.op_type, node.input[:], node.output[:]) for node in nodes),
        *((tensor.data_type, tensor.dims[:], _values(tensor)) for tensor in tensors),
    ]


def _values(tensor: TensorProto) -> bytes | None:
    try:
        return arrays.bits(arrays.to_array(tensor))
    except LoadError:
        return None
