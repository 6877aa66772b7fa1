"""From a path, bytes, file or `ModelProto` to a `Skeleton`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeVar

from google.protobuf.message import DecodeError, EncodeError, Message
from onnx import ModelProto

from graphedit.errors import LoadError, suggestion
from graphedit.storage import diagnose, external, text_formats, wire
from graphedit.storage.blobs import LARGE, MAGIC, Blob
from graphedit.storage.skeleton import Skeleton, strip
from graphedit.storage.sources import READ_WHOLE, FileSource, MemorySource, Source

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ModelProto
M = TypeVar("M", bound=Message)
_PROTO = "The ModelProto"


def read(source: ModelSource) -> tuple[Skeleton, ModelProto]:
    """The skeleton, and a parse of it that belongs to the caller."""
    if isinstance(source, ModelProto):
        return _from_proto(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(MemorySource(bytes(source)), "The data", None)
    if isinstance(source, str | os.PathLike):
        return _from_path(Path(os.path.expanduser(source)).absolute(), repr(os.fspath(source)))
    if not hasattr(source, "read"):
        raise LoadError(
            f"Cannot load a {type(source).__name__}. Give a path, bytes, a binary file or a "
            "ModelProto."
        )
    try:
        data = source.read()
    except (OSError, ValueError) as error:
        raise LoadError(f"The file cannot be read: {error}. Open it with mode 'rb'.") from error
    if not isinstance(data, bytes):
        raise LoadError("The file is open as text. Open it with mode 'rb', or give its path.")
    name = getattr(source, "name", None)
    path = Path(name).absolute() if isinstance(name, str) and os.path.isfile(name) else None
    return _parse(MemorySource(data), "The file", path)


def _from_path(path: Path, label: str) -> tuple[Skeleton, ModelProto]:
    try:
        if path.is_dir():
            inside = sorted(p.name for p in path.iterdir() if p.suffix.lower() == ".onnx")
            example = f", such as {inside[0]!r}" if inside else ""
            raise LoadError(f"{label} is a folder. Give the path of a model file in it{example}.")
        if not path.exists():
            if path.is_symlink():
                raise LoadError(
                    f"{label} is a symlink to {os.readlink(path)!r}, which does not exist. "
                    "Download the model again, or copy it with its links followed."
                )
            if "://" in label:
                raise LoadError(f"{label} is a URL. Download the file, and give its path.")
            beside = sorted(os.listdir(path.parent)) if path.parent.is_dir() else []
            near = suggestion(path.name, (n for n in beside if ".onnx" in n.lower()))
            raise LoadError(f"{label} does not exist.{near or ' Check the path.'}")
        if path.is_char_device():
            raise LoadError(f"{label} is a device. Give the path of a model file.")
        if path.stat().st_size <= READ_WHOLE:
            return _parse(MemorySource(path.read_bytes()), label, path)
        return _parse(FileSource(path.resolve()), label, path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise LoadError(f"{label} cannot be read: {cause}. Check the path.") from error


def _from_proto(
    model: ModelProto, path: Path | None = None, label: str = _PROTO
) -> tuple[Skeleton, ModelProto]:
    held: list[Blob] = []
    try:
        source = MemorySource(model.SerializeToString())
    except (EncodeError, ValueError):  # Past 2 GiB, so the weights must come out first.
        model = wire.clone(model)
        for tensor in wire.messages_in(model, "TensorProto"):
            if len(raw := tensor.raw_data) >= LARGE:
                held.append(Blob(MemorySource(raw), 0, len(raw), ""))
                tensor.raw_data = held[-1].marker
        try:
            source = MemorySource(model.SerializeToString())
        except (EncodeError, ValueError) as error:
            raise LoadError(
                f"{label} has more than 2 GiB outside its raw weights, or nests too deep, for "
                "protobuf. Store its weights in raw_data."
            ) from error
    skeleton, parsed = _parse(source, label, path, from_proto=True)
    return replace(skeleton, blobs=skeleton.blobs + held, file=None), parsed


def _parse(
    source: Source, label: str, path: Path | None, *, from_proto: bool = False
) -> tuple[Skeleton, ModelProto]:
    start = source.read(0, min(source.size, 4096))
    failure = None
    try:
        data, blobs = strip(source)
        model = ModelProto.FromString(data)
    except (wire.MalformedError, DecodeError, UnicodeDecodeError, MemoryError) as error:
        failure = error
    if failure or not _is_model(model):
        if from_proto and not failure:
            raise LoadError(f"{label} is empty: it has no graph. Give a whole ONNX model.")
        known = from_proto or diagnose.other_format(start)
        name = None if known else text_formats.guess(start) or text_formats.named_by(path)
        if name and not (failure and diagnose.starts_like_a_model(start)):
            parsed = text_formats.parse(source.read(0, source.size), name, label)
            return _from_proto(parsed, path, label)
        raise LoadError(f"{label} {diagnose.why_unreadable(start, failure)}") from failure
    if not from_proto and data.count(MAGIC) > len(blobs):
        raise LoadError(
            f"{label} holds graphedit's internal markers where weights should be. Write it again "
            "with save() or to_model()."
        )
    if path is not None and b"location" in data and (found := external.attach(model, path)):
        return Skeleton(model.SerializeToString(), blobs + found, path, external=True), model
    if path is None and b"location" in data and external.detach_loaded(model):
        return Skeleton(model.SerializeToString(), blobs), model
    return Skeleton(data, blobs, path, file=Blob(source, 0, source.size, "")), model


def _is_model(model: ModelProto) -> bool:
    """Protobuf takes many things for a model, the empty file among them."""
    has_content = model.ir_version or model.opset_import or model.graph.node
    return model.HasField("graph") and bool(has_content)


def lightened(message: M) -> tuple[M, list[Blob]]:
    """A private copy of a caller's node or graph, with markers for its large weights."""
    data, blobs = strip(MemorySource(message.SerializeToString()), message.DESCRIPTOR.name)
    return type(message).FromString(data), blobs
