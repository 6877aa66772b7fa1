"""Deciding which external data file, and where in it, each weight goes to."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphedit.errors import LoadError
from graphedit.storage import arrays, wire
from graphedit.storage.blobs import LARGE, Blob
from graphedit.storage.skeleton import Chunk, Skeleton, inline, splice, strip
from graphedit.storage.sources import FileSource

_PAGE = 4096
_WORTH_ALIGNING = 1 << 20
_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class Layout:
    """The data files of a model that is to be saved at `path`."""

    def __init__(self, skeleton: Skeleton, path: Path, *, everything: bool) -> None:
        self.skeleton = _with_raw_weights(skeleton) if everything else skeleton
        self.files: dict[str, list[Chunk]] = {}
        self._places: dict[Blob, tuple[str, int]] = {}
        moving = [blob for blob in self.skeleton.blobs if everything or blob.location != ""]
        names = _file_names(moving, skeleton.path, path)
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
            others = [e for e in tensor.external_data if e.key not in (*place, "checksum")]
            tensor = wire.clone(tensor, "raw_data", "external_data")
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in place.items():
                wire.set_text(tensor.external_data.add(key=key), "value", str(value))
            tensor.external_data.extend(others)
            return [tensor.SerializeToString()]

        return splice(self.skeleton.data, store)


def _with_raw_weights(skeleton: Skeleton) -> Skeleton:
    """Turn large `float_data` and its kin into raw data, the only kind that can be external."""
    model, held = skeleton.parse(), []
    for tensor in wire.messages_in(model, "TensorProto"):
        if arrays.byte_size(tensor) < LARGE or tensor.data_type == TensorProto.STRING:
            continue
        if any(getattr(tensor, name) for name in _TYPED_FIELDS) or len(tensor.raw_data) >= LARGE:
            held.append(arrays.to_weight(arrays.to_array(tensor)))
            for name in _TYPED_FIELDS:
                tensor.ClearField(name)
            tensor.raw_data = arrays.dense_part(held[-1].proto).raw_data
    return skeleton.with_model(model) if held else skeleton


def _file_names(blobs: list[Blob], origin: Path | None, path: Path) -> dict[str | None, str]:
    """A file name for each `Blob.location`. None belongs to another model or file."""
    old = list(dict.fromkeys(blob.location for blob in blobs if blob.location))
    own = _data_files(path)
    taken = {path.name}
    neighbours: set[str] | None = None

    def claim(preferred: list[str]) -> str:
        nonlocal neighbours
        default = f"{path.name}.data"
        numbered = (f"{path.name}.{n}.data" for n in itertools.count(1))
        for name in itertools.chain(preferred, [default], numbered):
            if name in taken:
                continue
            if (path.parent / name).exists():
                if neighbours is None:
                    neighbours = set(_neighbours_data_files(path))
                if name in neighbours or not (name in own or name == default):
                    continue
            taken.add(name)
            return name
        raise AssertionError("the numbers do not run out")

    names: dict[str | None, str] = {}
    keep_names = len(old) > 1 or (origin is not None and origin.name == path.name)
    for location in old:
        flat = PureWindowsPath(location).name
        names[location] = claim([flat, f"{path.name}.{flat}"] if keep_names else [])
    names[None] = names[""] = names[old[0]] if len(old) == 1 else claim([])
    return names


def _data_files(path: Path) -> set[str]:
    """The data files that the model at `path` names, if there is one."""
    try:
        if not path.is_file():
            return set()
        model = ModelProto.FromString(strip(FileSource(path.resolve()))[0])
    except (OSError, LoadError, DecodeError, wire.MalformedError):
        return set()
    return {
        PureWindowsPath(wire.text(entry.value)).as_posix()
        for tensor in wire.messages_in(model, "TensorProto")
        for entry in tensor.external_data
        if entry.key == "location"
    }


def _neighbours_data_files(path: Path) -> Iterator[str]:
    for other in path.parent.iterdir():
        is_data = other.name.startswith(".") or other.name.endswith("data")
        if other.name != path.name and ".onnx" in other.name.lower() and not is_data:
            yield from _data_files(other)
