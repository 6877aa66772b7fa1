"""Finding a model's external data, without leaving the model's folder."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, TensorProto

from graphedit.errors import LoadError
from graphedit.storage import wire
from graphedit.storage.arrays import byte_size
from graphedit.storage.blobs import Blob
from graphedit.storage.sources import FileSource

# A model may have a file for each tensor, and a process has few descriptors.
_MOST_HELD = 32


def attach(model: ModelProto, path: Path) -> list[Blob]:
    """Give every external tensor of the model at `path` a marker. No weight is read."""
    files: dict[str, FileSource] = {}
    blobs = []
    for tensor in wire.messages_in(model, "TensorProto"):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        name = wire.text(tensor.name)
        entries = {entry.key: wire.text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in files:
            files[location] = FileSource(_find(path, location, name), hold=len(files) < _MOST_HELD)
        file = files[location]
        try:
            offset = int(entries.get("offset") or 0)
            size = int(entries.get("length") or 0) or byte_size(tensor)
        except ValueError:
            offset = size = -1
        if offset < 0 or size < 0:
            raise LoadError(
                f"The external data of {name!r} has an offset or length that is not a count of "
                f"bytes: {entries}. Export the model again."
            )
        if offset + size > file.size:
            raise LoadError(
                f"The external data file {location!r} is too short: it has {file.size:,} bytes, "
                f"and {name!r} ends at {offset + size:,}. Download or copy it again."
            )
        blobs.append(Blob(file, offset, size, location))
        tensor.raw_data = blobs[-1].marker
    return blobs


def _find(model: Path, location: str, tensor: str) -> Path:
    folders = [model.parent.resolve(), model.resolve().parent]
    refusal = LoadError(
        f"The external data of {tensor!r} is at {location!r}, outside the model's folder, so it "
        "is not read. Put the data file beside the model, and name it by a relative path."
    )
    spelled = PureWindowsPath(location)
    if not location or "\0" in location or spelled.anchor or ".." in spelled.parts:
        raise refusal
    for folder in folders:
        for relative in (location, spelled.as_posix()):
            real = Path(os.path.realpath(folder / relative))
            if not any(real.is_relative_to(allowed) for allowed in folders):
                raise refusal
            if os.path.isfile(real):
                return real
    raise LoadError(
        f"The external data file {location!r}, which holds {tensor!r}, is missing. "
        f"Put it beside the model, in {str(model.parent)!r}."
    )
