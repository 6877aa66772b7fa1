"""Writing a model so that its path holds the old one or the new one, whole, at every moment."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto

from graphedit import limits
from graphedit.errors import SaveError
from graphedit.progress import progress
from graphedit.storage import text_formats
from graphedit.storage.layout import Layout
from graphedit.storage.skeleton import Chunk, Skeleton, inline, size_of, splice
from graphedit.storage.sources import before_replacing


def write(skeleton: Skeleton, target: str | os.PathLike[str], external: bool | None) -> None:
    path = Path(os.path.expanduser(target)).absolute()
    too_large = skeleton.size > limits.PROTOBUF_BYTES
    if too_large and external is False:
        raise SaveError("A model past 2 GiB does not fit one file. Leave external_data unset.")
    try:
        with progress(f"Saving {path.name}", skeleton.size) as advance, _Staging(advance) as stage:
            if text_format := text_formats.named_by(path):
                model = ModelProto.FromString(skeleton.to_bytes())
                stage.put([text_formats.serialize(model, text_format)], path)
            elif external or too_large or (external is None and skeleton.external):
                everything = bool(external) or not skeleton.external
                _write_with_data(Layout(skeleton, path, everything=everything), path, stage)
            else:
                stage.put([skeleton.file] if skeleton.file else splice(skeleton.data, inline), path)
    except OSError as error:
        failure = SaveError(
            f"Cannot save {os.fspath(target)!r}: {error.strerror or error}. Check that its folder "
            "exists, can be written to and has room."
        )
        failure.errno = error.errno
        raise failure from error


def _write_with_data(layout: Layout, path: Path, stage: _Staging) -> None:
    """Two files cannot be replaced at once, so an interim model bridges the change.

    It names the new data by temporary names, and stands at `path` while the old data is replaced.
    """
    finals = {name: path.parent / name for name in layout.files}
    clashing = {name for name, final in finals.items() if final.exists()}
    durable = path.exists() or bool(clashing)
    drafts = {name: stage.draft(layout.files[name], finals[name], durable) for name in finals}
    model = stage.draft(layout.model({}), path, durable)
    before_replacing({path, *(finals[name] for name in clashing)})
    if clashing and path.exists():
        aliases = {name: stage.alias(draft) for name, draft in drafts.items()}
        interim = stage.draft(layout.model({n: a.name for n, a in aliases.items()}), path, True)
        # From here the aliases must survive a failure, since the model at `path` may need them.
        stage.leftovers -= set(aliases.values())
        _replace(interim, path, durable)
    else:
        aliases = {}
    for name, draft in drafts.items():
        _replace(draft, finals[name], durable)
    _replace(model, path, durable)
    stage.leftovers |= set(aliases.values())


def _replace(draft: Path, path: Path, durable: bool) -> None:
    os.replace(draft, path)
    if durable and os.name != "nt":
        with suppress(OSError):  # Not every file system can sync a folder.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


class _Staging:
    """Temporary files beside their targets. What is left of them goes on exit."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.advance = advance
        self.leftovers: set[Path] = set()

    def __enter__(self) -> _Staging:
        return self

    def __exit__(self, *_: object) -> None:
        for path in self.leftovers:
            with suppress(OSError):
                path.unlink()

    def _name_beside(self, path: Path) -> Path:
        name = path.with_name(f".graphedit-{os.urandom(6).hex()}.tmp")
        self.leftovers.add(name)
        return name

    def _pour(self, chunks: list[Chunk], out: BinaryIO) -> None:
        for chunk in chunks:
            if isinstance(chunk, bytes):
                out.write(chunk)
                continue
            for offset, size in chunk.spans():
                chunk.source.copy_to(out, offset, size)
                self.advance(size)

    def draft(self, chunks: list[Chunk], path: Path, durable: bool) -> Path:
        draft = self._name_beside(path)
        with open(draft, "xb") as out:
            if path.exists():
                shutil.copymode(path, draft)
            self._pour(chunks, out)
            out.flush()
            if os.fstat(out.fileno()).st_size != size_of(chunks):
                raise OSError("the file came out incomplete")
            if durable:
                os.fsync(out.fileno())
        return draft

    def alias(self, draft: Path) -> Path:
        alias = self._name_beside(draft)
        try:
            os.link(draft, alias)
        except OSError:
            with open(draft, "rb") as data, open(alias, "xb") as out:
                shutil.copyfileobj(data, out)
                out.flush()
                os.fsync(out.fileno())
        return alias

    def put(self, chunks: list[Chunk], path: Path) -> None:
        exists = path.exists()
        if exists and not path.is_file():  # A pipe or a device is written to, not replaced.
            with open(path, "wb") as out:
                self._pour(chunks, out)
            return
        draft = self.draft(chunks, path, exists)
        if exists:
            before_replacing({path})
        _replace(draft, path, exists)
