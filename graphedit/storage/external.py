"""Finding a model's external data, without leaving the model's folder."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, TensorProto

from graphedit.errors import LoadError
from graphedit.storage import diagnose, wire
from graphedit.storage.arrays import byte_size
from graphedit.storage.blobs import Blob
from graphedit.storage.sources import MOST_HELD, FileSource


def attach(model: ModelProto, path: Path) -> list[Blob]:
    """Give every external tensor of the model at `path` a marker. No weight is read."""
    files: dict[str, FileSource] = {}
    # Tied weights name one range, and stay one.
    ranges: dict[tuple[str, int, int], Blob] = {}
    blobs, hold = [], True
    folders = [path.parent.resolve(), path.resolve().parent]
    for tensor in wire.messages_in(model, "TensorProto"):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        name = wire.text(tensor.name)
        entries = {entry.key: wire.text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in files:
            try:
                files[location] = FileSource(_find(folders, location, name), hold=hold)
            except OSError as error:
                raise LoadError(
                    f"The external data file {location!r} cannot be read: {error.strerror}. "
                    "Check its permissions."
                ) from error
            hold = files[location].is_held and len(files) < MOST_HELD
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
            if stand_in := diagnose.failed_download(file.read(0, min(file.size, 256))):
                raise LoadError(f"The external data file {location!r} {stand_in}")
            raise LoadError(
                f"The external data file {location!r} is too short: it has {file.size:,} bytes, "
                f"and {name!r} ends at {offset + size:,}. Download or copy it again."
            )
        if (location, offset, size) not in ranges:
            ranges[location, offset, size] = Blob(file, offset, size, location)
        blobs.append(ranges[location, offset, size])
        tensor.raw_data = blobs[-1].marker
    total = sum(file.size for file in files.values())
    for file in files.values():
        file.model_size = total
    return blobs


def detach_loaded(model: ModelProto) -> bool:
    """Make inline the tensors that hold their data and also point to a file. Says if any did.

    Some of onnx's helpers leave them so. Saved, the pointer would win, and lead to other bytes.
    """
    tensors = wire.messages_in(model, "TensorProto")
    loaded = [t for t in tensors if t.data_location == TensorProto.EXTERNAL and t.raw_data]
    for tensor in loaded:
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.DEFAULT
    return bool(loaded)


def _find(folders: list[Path], location: str, tensor: str) -> Path:
    refusal = LoadError(
        f"The external data of {tensor!r} is at {location!r}, outside the model's folder, so it "
        "is not read. Put the data file beside the model, and name it by a relative path."
    )
    spelled = PureWindowsPath(location)
    # Except on Windows, a name such as "w:0" has no drive.
    is_absolute = spelled.root or Path(location).anchor
    if not location or "\0" in location or is_absolute or ".." in spelled.parts:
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
        f"Put it beside the model, in {str(folders[0])!r}."
    )
