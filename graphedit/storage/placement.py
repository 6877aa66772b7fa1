"""Deciding which external data file, and where in it, each weight goes to."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from google.protobuf.message import DecodeError
from onnx import ModelProto, StringStringEntryProto, TensorProto

from graphedit import limits
from graphedit.errors import LoadError
from graphedit.storage import arrays, diagnose, wire
from graphedit.storage.blobs import LARGE, Blob, blobs_in
from graphedit.storage.shape_inputs import read_by_inference
from graphedit.storage.skeleton import Chunk, Skeleton, inline, splice, strip
from graphedit.storage.sources import FileSource, MemorySource

_PAGE = 4096
_LONGEST_NAME = 255
_TEMPORARY = re.compile(r"^\.graphedit-[0-9a-f]{12}-")
_WORTH_ALIGNING = 1 << 20
_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_ABOUT_THE_FILE = ("location", "offset", "length", "checksum", "basepath")


class Placement:
    """The data files of a model that is to be saved at `path`."""

    def __init__(self, skeleton: Skeleton, path: Path, *, everything: bool) -> None:
        remainder = len(skeleton.data) + sum(b.size for b in skeleton.blobs if b.location == "")
        if everything or remainder > limits.PROTOBUF_BYTES:
            skeleton, moving = _with_raw_weights(skeleton)
        else:
            moving = [blob for blob in skeleton.blobs if blob.location != ""]
        moving = _less_what_inference_reads(skeleton, moving)
        self.skeleton = skeleton
        self.files: dict[str, list[Chunk]] = {}
        self._places: dict[Blob, tuple[str, int]] = {}
        self._folder = _Folder(path, skeleton)
        names = self._folder.names_for(moving)
        ends: dict[str, int] = {}
        for blob in dict.fromkeys(moving):
            name = names[blob.location]
            end = ends.get(name, 0)
            # Runtimes map aligned weights. One that came unaligned stays so, to keep the size.
            align = blob.size >= _WORTH_ALIGNING and not (blob.location and blob.offset % _PAGE)
            padding = -end % _PAGE if align else 0
            self.files.setdefault(name, []).extend([bytes(padding), blob])
            self._places[blob] = name, end + padding
            ends[name] = end + padding + blob.size

    def model(self, renamed: Mapping[str, str]) -> list[Chunk]:
        """The model's own file, with some data files going by other names."""

        def store(tensor: TensorProto, blob: Blob) -> list[Chunk]:
            if blob not in self._places:
                return inline(tensor, blob)
            name, offset = self._places[blob]
            place = {"location": renamed.get(name, name), "offset": offset, "length": blob.size}
            others = [entry for entry in tensor.external_data if _holds_anywhere(entry)]
            tensor = wire.clone(tensor, "raw_data", "external_data")
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                wire.set_text(tensor.external_data.add(key=key), "value", str(value))
            tensor.external_data.extend(others)
            return [tensor.SerializeToString()]

        return splice(self.skeleton.data, store)

    def rights_from(self, name: str) -> list[Path]:
        """The files whose permissions the data file `name` must not exceed."""
        path, own = self._folder.path, self._folder.own
        if name in own and (path.parent / name).is_file():
            return [path.parent / name]
        return [path, path.parent / name, *(path.parent / other for other in own)]

    def abandoned(self) -> set[Path]:
        """Temporary files that an interrupted save left the old model with."""
        folder = self._folder
        names = {name for name in folder.own if _TEMPORARY.match(name) and "/" not in name}
        return {folder.path.parent / name for name in names if not folder.is_needed(name)}


def temporary_name(name: str) -> str:
    """A hidden name that tells what the file was to be called."""
    hidden = f".graphedit-{os.urandom(6).hex()}-"
    return hidden + (name if len(os.fsencode(hidden + name)) <= _LONGEST_NAME else "data")


def _holds_anywhere(entry: StringStringEntryProto) -> bool:
    """Any number may be an offset in the old file, as in onnxruntime's `prepacked_0`."""
    return entry.key not in _ABOUT_THE_FILE and not re.search("[0-9]", wire.text(entry.value))


def _less_what_inference_reads(skeleton: Skeleton, moving: list[Blob]) -> list[Blob]:
    """A small weight is among `moving` only if it came external and the layout is to be kept."""
    needed = {blob for blob in read_by_inference(skeleton.parse()) if blob.size >= LARGE}
    rest = [blob for blob in moving if blob not in needed]
    fits = skeleton.size - sum(blob.size for blob in rest) <= limits.PROTOBUF_BYTES
    return rest if fits else moving


def _with_raw_weights(skeleton: Skeleton) -> tuple[Skeleton, list[Blob]]:
    """The model with all large weights as raw data, and those of them that should be external."""
    model, held, misnamed = skeleton.parse(), [], []
    for tensor in wire.messages_in(model, "TensorProto"):
        if tensor.name != wire.text(tensor.name):  # It is not UTF-8.
            misnamed.append(tensor)
        raw = tensor.raw_data
        is_typed = not raw and any(getattr(tensor, name) for name in _TYPED_FIELDS)
        if is_typed and arrays.byte_size(tensor) >= LARGE and not tensor.string_data:
            with suppress(LoadError):  # Broken data stays as it is.
                raw = arrays.to_proto(arrays.to_array(tensor)).raw_data
        if len(raw) >= LARGE:
            held.append(Blob(MemorySource(raw), 0, len(raw), None))
            for name in _TYPED_FIELDS:
                tensor.ClearField(name)
            tensor.raw_data = held[-1].marker
    skeleton = skeleton.with_model(model)
    # onnx.load reads no external data for these, so they stay where they are if they fit.
    unseen = [
        *misnamed,
        *wire.messages_in(model, "SparseTensorProto"),
        *model.training_info,
        *(default for function in model.functions for default in function.attribute_proto),
    ]
    staying = [b for part in unseen for b in blobs_in(part.SerializeToString()) if not b.location]
    fits = len(skeleton.data) + sum(blob.size for blob in staying) <= limits.PROTOBUF_BYTES
    kept = set(staying if fits else ())
    return skeleton, [blob for blob in skeleton.blobs if blob.size >= LARGE and blob not in kept]


class _Folder:
    """Names for the data files of the model at `path`. None belongs to another model or file."""

    def __init__(self, path: Path, skeleton: Skeleton) -> None:
        self.path, self.skeleton = path, skeleton
        self.own = _data_files(path)
        self._replaceable = {_TEMPORARY.sub("", name) for name in self.own}
        # Some file systems ignore case.
        self._taken = {path.name.casefold()}
        self._numbers = itertools.count(1)

    def names_for(self, blobs: list[Blob]) -> dict[str | None, str]:
        """A file name for each `Blob.location`."""
        old = list(dict.fromkeys(blob.location for blob in blobs if blob.location))
        origin = self.skeleton.path
        keep_names = len(old) > 1 or (origin is not None and origin.name == self.path.name)
        names: dict[str | None, str] = {}
        for location in old:
            flat = _TEMPORARY.sub("", location.replace("\\", "/").rpartition("/")[2])
            names[location] = self._claim([flat, f"{self.path.name}.{flat}"] if keep_names else [])
        if any(not blob.location for blob in blobs):
            names[None] = names[""] = names[old[0]] if len(old) == 1 else self._claim([])
        return names

    def _claim(self, preferred: list[str]) -> str:
        stem = self.path.name
        while len(os.fsencode(stem)) > _LONGEST_NAME - 16:
            stem = stem[:-1]
        default = f"{stem}.data"
        numbered = (f"{stem}.{n}.data" for n in self._numbers)
        for name in itertools.chain(preferred, [default], numbered):
            if name.casefold() in self._taken or not 0 < len(os.fsencode(name)) <= _LONGEST_NAME:
                continue
            file = self.path.parent / name
            if os.path.lexists(file):
                is_ours = name in self._replaceable or name == default
                if not is_ours or file.is_dir() or self.is_needed(name):
                    continue
            elif name in self._never_loaded:
                continue
            self._taken.add(name.casefold())
            return name
        raise AssertionError("the numbers do not run out")

    def is_needed(self, name: str) -> bool:
        return name in self._never_loaded or _real(self.path.parent / name) in self._neighbours

    @cached_property
    def _never_loaded(self) -> set[str]:
        """The files that a model from bytes or from a proto names, and goes on naming."""
        if b"location" not in self.skeleton.data:
            return set()
        tensors = wire.messages_in(self.skeleton.parse(), "TensorProto")
        return _locations(tensor for tensor in tensors if not tensor.raw_data)

    @cached_property
    def _neighbours(self) -> set[str]:
        """The real paths of the data files of the folder's other models."""
        origin, found = self.skeleton.path, set[str]()
        for other in self.path.parent.iterdir():
            if other.name == self.path.name or other.name in self.own:
                continue
            if (origin is not None and origin.name == other.name) or _may_be_model(other):
                found.update(_real(other.parent / name) for name in _data_files(other))
        return found


def _real(path: Path) -> str:
    """Equal for all spellings of one file's path. Some file systems ignore case."""
    return "" if "\0" in str(path) else os.path.realpath(path).casefold()


def _may_be_model(path: Path) -> bool:
    if _TEMPORARY.match(path.name):
        return False
    try:
        if not path.is_file():
            return False
        if ".onnx" in path.name.lower() and not path.name.endswith("data"):
            return True
        with path.open("rb") as file:
            return diagnose.starts_like_a_model(file.read(8))
    except OSError:
        return False


def _data_files(path: Path) -> set[str]:
    """The data files that the model at `path` names, if there is one."""
    try:
        if not path.is_file():
            return set()
        data = strip(FileSource(path.resolve()))[0]
        model = ModelProto.FromString(data if b"location" in data else b"")
    except (OSError, LoadError, DecodeError, wire.MalformedError):
        return set()
    return _locations(wire.messages_in(model, "TensorProto"))


def _locations(tensors: Iterable[TensorProto]) -> set[str]:
    return {
        PureWindowsPath(wire.text(entry.value)).as_posix()
        for tensor in tensors
        for entry in tensor.external_data
        if entry.key == "location"
    }
