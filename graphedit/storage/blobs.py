"""Large weights, kept out of protobuf.

A large tensor's `raw_data` holds a short marker that names a `Blob`. Such a proto is cheap to
copy, and to hand to onnx's inference and converter. A marker works while something holds its blob.
"""

from __future__ import annotations

import itertools
import os
import re
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import TensorProto

from graphedit.errors import LoadError
from graphedit.storage.sources import CHUNK, MOST_HELD, FileSource, MemorySource, Source

LARGE = 1024
MAGIC = b"\x00\xf7graphedit blob\x9d\x00"
MARKER_SIZE = len(MAGIC) + 16
_MARKER = re.compile(re.escape(MAGIC) + b".{16}", re.DOTALL)
_PICKLE_BY_PATH = 256 << 20
_blobs: weakref.WeakValueDictionary[bytes, Blob] = weakref.WeakValueDictionary()
_serials = itertools.count()
_process = os.urandom(10)


def _rename_process() -> None:
    global _process
    _process = os.urandom(10)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_rename_process)


class Blob:
    """A range of bytes that never changes.

    `location` is the external data file that the model named for it, `""` if it lay in the
    model's own file, and `None` if an edit made it.
    """

    __slots__ = ("__weakref__", "location", "marker", "offset", "size", "source")

    def __init__(
        self, source: Source, offset: int, size: int, location: str | None, marker: bytes = b""
    ) -> None:
        self.source, self.offset, self.size, self.location = source, offset, size, location
        self.marker = marker or MAGIC + _process + next(_serials).to_bytes(6, "little")
        _blobs[self.marker] = self

    def view(self) -> bytes | memoryview:
        return self.source.view(self.offset, self.size)

    def spans(self, step: int = CHUNK) -> Iterator[tuple[int, int]]:
        """Offsets and sizes of pieces that are small enough to hold."""
        end = self.offset + self.size
        return ((at, min(step, end - at)) for at in range(self.offset, end, step))

    def __reduce__(self) -> tuple[Any, ...]:
        source = self.source
        place: bytes | tuple[Path, tuple[int, int, int], int, int, int]
        large = isinstance(source, FileSource) and source.model_size > _PICKLE_BY_PATH
        if isinstance(source, FileSource) and large and source.is_at_its_path():
            place = (source.path, source.identity, source.model_size, self.offset, self.size)
        else:
            place = bytes(self.view())
        return _unpickle, (self.marker, self.location, place)


_reopened: weakref.WeakValueDictionary[object, FileSource] = weakref.WeakValueDictionary()


def _unpickle(marker: bytes, location: str | None, place: Any) -> Blob:
    if (known := _blobs.get(marker)) is not None:
        if isinstance(place, bytes) and not known.source.is_intact():
            known.source, known.offset = MemorySource(place), 0
        return known
    if isinstance(place, bytes):
        return Blob(MemorySource(place), 0, len(place), location, marker)
    path, identity, model_size, offset, size = place
    source = _reopened.get((path, identity))
    if source is None and path.is_file():
        source = FileSource(path, hold=len(_reopened) < MOST_HELD)
    if source is None or source.identity != identity:
        raise LoadError(
            f"This graph left its weights in {str(path)!r}, which was changed or removed after "
            "the graph was pickled. Load the model again."
        )
    _reopened[path, identity], source.model_size = source, model_size
    return Blob(source, offset, size, location, marker)


def _blob(marker: bytes) -> Blob:
    blob = _blobs.get(marker)
    if blob is None:
        raise LoadError("This graph was closed, and its weights with it. Load the model again.")
    return blob


def blob_in(raw_data: bytes) -> Blob | None:
    is_marker = len(raw_data) == MARKER_SIZE and raw_data.startswith(MAGIC)
    return _blob(raw_data) if is_marker else None


def blob_of(tensor: TensorProto) -> Blob | None:
    return blob_in(tensor.raw_data)


def blobs_in(serialized: bytes) -> list[Blob]:
    return [_blob(marker) for marker in _MARKER.findall(serialized)]
