"""Taking large weights out of a serialized model, and putting them back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto

from graphedit import limits
from graphedit.errors import GraphEditError, LoadError
from graphedit.storage import wire
from graphedit.storage.blobs import LARGE, MAGIC, Blob, blob_of, blobs_in
from graphedit.storage.sources import Source
from graphedit.storage.wire import M

Chunk = bytes | Blob
_WINDOW = 1 << 14
_LONGEST_HEADER = 16
_NODE_TAGS = {"GraphProto": 1 << 3 | 2, "FunctionProto": 7 << 3 | 2}


@dataclass(frozen=True)
class Skeleton:
    """A serialized model with markers for its large weights, and the blobs that they name."""

    data: bytes
    blobs: list[Blob] = field(default_factory=list)
    path: Path | None = None
    external: bool = False
    # The file itself, where it holds the whole model: protobuf may spell the same model otherwise.
    file: Blob | None = None

    def with_model(self, model: ModelProto) -> Skeleton:
        """Another model, of the same origin and layout."""
        try:
            data = model.SerializeToString()
        except EncodeError as error:
            raise GraphEditError(
                "This model has more than 2 GiB outside its raw weights, which protobuf cannot "
                "hold. Save its parts with external_data=True, and load those."
            ) from error
        return replace(self, data=data, blobs=blobs_in(data), file=None)

    def parse(self) -> ModelProto:
        return ModelProto.FromString(self.data)

    @property
    def size(self) -> int:
        """An upper bound on the whole model's size, good to a few bytes a weight."""
        return len(self.data) + sum(blob.size for blob in self.blobs)

    def to_bytes(self) -> bytes:
        if self.size > limits.PROTOBUF_BYTES:
            raise GraphEditError(
                f"This model has {self.size / 2**30:.1f} GiB, and a ModelProto holds at most 2. "
                "Use save(), which writes the weights as external data."
            )
        return _join(splice(self.data, inline))


def too_many_nodes() -> LoadError:
    return LoadError(f"The model has more nodes than the limit of {limits.NODES:,}. Split it.")


def strip(source: Source, kind: str = "ModelProto") -> tuple[bytes, list[Blob]]:
    """The message in `source`, with a marker for each large `raw_data`."""
    found = _Found()
    return _strip(_Reader(source), 0, source.size, kind, found, 0), found.blobs


@dataclass
class _Found:
    blobs: list[Blob] = field(default_factory=list)
    # Counted before protobuf parses them, which takes a hundred times the bytes of an empty one.
    nodes: int = 0


class _Reader:
    """What lies between two weights is read once, for all the messages that it is part of."""

    def __init__(self, source: Source) -> None:
        self.source, self.start, self.data = source, 0, b""

    def window(self, start: int, end: int) -> bytes:
        """The first bytes of the range, and enough of them for a field's header."""
        if not self.start <= start <= self.start + len(self.data) - _LONGEST_HEADER:
            size = min(_WINDOW, self.source.size - start)
            self.start, self.data = start, self.source.read(start, size)
        return self.data[start - self.start : end - self.start]

    def whole(self, start: int, end: int) -> bytes:
        if end - start > limits.PROTOBUF_BYTES:
            raise wire.MalformedError
        if self.start <= start and end <= self.start + len(self.data):
            return self.data[start - self.start : end - self.start]
        return self.source.read(start, end - start) if end > start else b""


def _strip(reader: _Reader, start: int, end: int, kind: str, found: _Found, depth: int) -> bytes:
    blobs, node_tag = found.blobs, _NODE_TAGS.get(kind, -1)
    onward = wire.TOWARDS_TENSORS[kind]
    pieces = []
    kept = at = base = start
    window, safe, nodes, groups = b"", -1, 0, 0
    while at < end:
        i = at - base
        if i > safe:
            window, base, i = reader.window(at, end), at, 0
            safe = len(window) - (_LONGEST_HEADER if at + len(window) < end else 2)
            if found.nodes + nodes > limits.NODES:
                raise too_many_nodes()
        tag = window[i]
        nodes += tag == node_tag
        if tag & 0x87 == 2 and i <= safe and window[i + 1] < 128:
            at += window[i + 1] + 2
            continue
        if tag & 0x87 == 0 and tag and i <= safe and window[i + 1] < 128:
            at += 2
            continue
        tag, first, last = wire.read_field(window, i)
        here, first, at, number = at, base + first, base + last, tag >> 3
        groups += (tag & 7 == 3) - (tag & 7 == 4)
        if tag & 7 != 2 or at - first < LARGE or at > end or groups or depth > 100:
            continue
        if kind == "TensorProto" and number == wire.RAW_DATA:
            blobs.append(Blob(reader.source, first, at - first, ""))
            inner = blobs[-1].marker
        elif number in onward:
            inner = _strip(reader, first, at, onward[number], found, depth + 1)
        else:
            continue
        pieces += [reader.whole(kept, here), wire.header(number, len(inner)), inner]
        kept = at
    if at > end:
        raise wire.TruncatedError
    found.nodes += nodes
    return b"".join([*pieces, reader.whole(kept, end)])


def size_of(chunks: list[Chunk]) -> int:
    return sum([len(chunk) if isinstance(chunk, bytes) else chunk.size for chunk in chunks])


def _join(chunks: list[Chunk]) -> bytes:
    return b"".join(chunk if isinstance(chunk, bytes) else chunk.view() for chunk in chunks)


Store = Callable[[TensorProto, Blob], list[Chunk]]


def splice(data: bytes, store: Store, kind: str = "ModelProto") -> list[Chunk]:
    """The message in `data`, with each tensor that has a marker written by `store`."""
    if kind == "TensorProto":
        tensor = TensorProto.FromString(data)
        blob = blob_of(tensor)
        return [data] if blob is None else store(tensor, blob)
    onward = wire.TOWARDS_TENSORS[kind]
    chunks: list[Chunk] = []
    kept = at = 0
    marker = data.find(MAGIC)
    while marker >= 0:
        if data[at] & 0x87 == 2 and data[at + 1] < 128 and at + data[at + 1] < marker:
            at += data[at + 1] + 2
            continue
        here = at
        tag, start, at = wire.read_field(data, at)
        if at > marker:
            if tag >> 3 in onward:
                inner = splice(data[start:at], store, onward[tag >> 3])
                chunks += [data[kept:here], wire.header(tag >> 3, size_of(inner)), *inner]
                kept = at
            marker = data.find(MAGIC, at)
    return [*chunks, data[kept:]]


def inline(tensor: TensorProto, blob: Blob) -> list[Chunk]:
    """Store a weight in the tensor itself."""
    if tensor.data_location == TensorProto.EXTERNAL:
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.DEFAULT
    before, _, after = tensor.SerializeToString().partition(wire.field(wire.RAW_DATA, blob.marker))
    return [before + wire.header(wire.RAW_DATA, blob.size), blob, after]


def filled(message: M) -> M:
    """A copy of part of a model, with its weights in place."""
    chunks = splice(message.SerializeToString(), inline, message.DESCRIPTOR.name)
    return type(message).FromString(_join(chunks))
