"""Writing a model so that its path holds the old one or the new one, whole, at every moment."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto

from graphedit import limits
from graphedit.errors import SaveError
from graphedit.interrupts import Guarded
from graphedit.progress import progress
from graphedit.storage import permissions, text_formats
from graphedit.storage.placement import Placement, temporary_name
from graphedit.storage.skeleton import Chunk, Skeleton, inline, size_of, splice
from graphedit.storage.sources import FileSource, before_replacing

# onnx.load refuses data that has a second hard link, so a twin is a copy where that is cheap.
_WORTH_LINKING = 64 << 20


def target_path(target: str | os.PathLike[str]) -> Path:
    if not isinstance(target, str | os.PathLike) or "\0" in os.fspath(target):
        raise SaveError(f"Cannot save to {target!r:.80}. Give the path of a file.")
    return Path(os.path.expanduser(target)).absolute()


def _require_no_folder(path: Path, target: str | os.PathLike[str]) -> None:
    if path.is_dir():
        raise SaveError(f"{os.fspath(target)!r} is a folder. Give the path of a file in it.")


def _failure(target: str | os.PathLike[str], error: OSError) -> SaveError:
    failure = SaveError(
        f"Cannot save {os.fspath(target)!r}: {error.strerror or error}. Check that its folder "
        "exists, can be written to and has room."
    )
    failure.errno = error.errno
    return failure


def write(skeleton: Skeleton, target: str | os.PathLike[str], external: bool | None) -> None:
    path = target_path(target)
    text_format = text_formats.named_by(path)
    too_large = skeleton.size > limits.PROTOBUF_BYTES
    if too_large and external is False:
        raise SaveError("A model past 2 GiB does not fit one file. Leave external_data unset.")
    if text_format and (external or too_large):
        raise SaveError(f"The {text_format} format is written without external data. Use .onnx.")
    try:
        _require_no_folder(path, target)
        with progress(f"Saving {path.name}", skeleton.size) as advance, _Staging(advance) as stage:
            if text_format:
                model = ModelProto.FromString(skeleton.to_bytes())
                stage.put([text_formats.serialize(model, text_format)], path)
            elif external or too_large or (external is None and skeleton.external):
                everything = bool(external) or not skeleton.external
                _write_with_data(Placement(skeleton, path, everything=everything), path, stage)
            else:
                stage.put([skeleton.file] if skeleton.file else splice(skeleton.data, inline), path)
    except SaveError:
        raise
    except OSError as error:
        raise _failure(target, error) from error


def write_with(target: str | os.PathLike[str], fill: Callable[[Path], None]) -> None:
    """As `write`, for a file that `fill` makes at the path that it is given."""
    path = target_path(target)
    try:
        _require_no_folder(path, target)
        if path.exists() and not path.is_file():
            raise SaveError(f"{os.fspath(target)!r} is a pipe or a device. Give a file's path.")
        with _Staging(lambda _: None) as stage:
            # A library may put a file of its own in the draft's place, with other rights.
            rights, draft = stage.draft([], path, False), stage.draft([], path, False)
            with suppress(OSError):  # The path may hold a file that is only to be read.
                draft.chmod(0o600)
            fill(draft)
            _sync(draft)
            permissions.copy_rights([rights], draft)
            before_replacing({path} if path.exists() else (), path.parent)
            stage.move([(draft, path)], True, set())
    except SaveError:
        raise
    except OSError as error:
        raise _failure(target, error) from error


def _write_with_data(layout: Placement, path: Path, stage: _Staging) -> None:
    """Two files cannot be replaced at once, so an interim model bridges the change.

    It names the new data by temporary names, and stands at `path` while the old data is replaced.
    """
    exists = path.exists()
    if exists and not path.is_file():
        raise SaveError(f"{str(path)!r} is a pipe or a device. Save with external_data=False.")
    finals = {name: path.parent / name for name in layout.files}
    clashing = {name for name, final in finals.items() if final.exists()}
    for name in [name for name in clashing if _holds(finals[name], layout.files[name])]:
        _sync(finals.pop(name))
        clashing.remove(name)
    durable = exists or bool(clashing)
    drafts = {
        name: stage.draft(layout.files[name], final, durable, layout.rights_from(name))
        for name, final in finals.items()
    }
    model = stage.draft(layout.model({}), path, durable)
    abandoned = layout.abandoned()
    before_replacing({path, *abandoned, *(finals[name] for name in clashing)}, path.parent)
    moves = [*((drafts[name], finals[name]) for name in finals), (model, path)]
    if clashing and exists:
        link = sum(size_of(layout.files[name]) for name in finals) > _WORTH_LINKING
        twins = {name: stage.twin(draft, finals[name], link) for name, draft in drafts.items()}
        interim = stage.draft(layout.model({n: t.name for n, t in twins.items()}), path, True)
        _sync(path.parent)
        moves.insert(0, (interim, path))
        abandoned |= set(twins.values())
    stage.move(moves, durable, abandoned)


def _holds(path: Path, chunks: list[Chunk]) -> bool:
    """Whether these weights were loaded from this file, fill it, and keep their places."""
    sources, at = set(), 0
    for chunk in chunks:
        if not isinstance(chunk, bytes):
            if chunk.offset != at:
                return False
            sources.add(chunk.source)
        at += size_of([chunk])
    return all(isinstance(s, FileSource) and s.size == at and s.is_only_at(path) for s in sources)


def _is_there(draft: Path) -> bool:
    """Unlike `exists`, it takes no other error for absence."""
    try:
        draft.lstat()
    except FileNotFoundError:
        return False
    return True


def _sync(path: Path) -> None:
    with suppress(OSError):  # Not every system can sync a folder, or a file that is only read.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Staging(Guarded):
    """Temporary files beside their targets. What is left of them goes on exit."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.advance = advance
        self.leftovers: set[Path] = set()
        self.moves: list[tuple[Path, Path]] = []
        self.durable = False
        self.spare: set[Path] = set()

    def __enter__(self) -> _Staging:
        self.is_open = True
        return self

    def move(self, moves: list[tuple[Path, Path]], durable: bool, spare: set[Path]) -> None:
        """Rename drafts in turn, the model's last. The `spare` files are needed until then."""
        self.moves, self.durable, self.spare = moves, durable, spare
        self._rename(moves)

    def _rename(self, moves: list[tuple[Path, Path]]) -> None:
        first, (model, path) = self.moves[0][0], self.moves[-1]
        for draft, target in moves:
            if draft == model != first and self.durable:
                _sync(path.parent)
            try:
                os.replace(draft, target)
            except OSError:
                needed = set() if draft == first else self.spare
                self.leftovers, self.moves = self.leftovers - needed, []
                raise
            if target == path and self.durable:
                _sync(path.parent)

    def clean_up(self) -> None:
        """A save that was interrupted after its first rename is carried through."""
        if self.moves and not _is_there(self.moves[0][0]):
            rest = [move for move in self.moves if _is_there(move[0])]
            with suppress(OSError):
                self._rename(rest)
                self.leftovers |= self.spare
        self.moves = []
        for path in self.leftovers:
            with suppress(OSError):
                permissions.remove(path)

    def _name_beside(self, path: Path) -> Path:
        name = path.with_name(temporary_name(path.name))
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

    def draft(
        self, chunks: list[Chunk], path: Path, durable: bool, like: Sequence[Path] = ()
    ) -> Path:
        """A hidden file with the permissions of those in `like`, or else of the one at `path`."""
        draft = self._name_beside(path)
        with permissions.create(draft, like or [path]) as out:
            self._pour(chunks, out)
            out.flush()
            if os.fstat(out.fileno()).st_size != size_of(chunks):
                raise OSError("the file came out incomplete")
            if durable:
                os.fsync(out.fileno())
        return draft

    def twin(self, draft: Path, path: Path, link: bool) -> Path:
        twin = self._name_beside(path)
        if link:
            with suppress(OSError):  # Not every file system has hard links.
                os.link(draft, twin)
                return twin
        with open(draft, "rb") as data, permissions.create(twin, [draft]) as out:
            shutil.copyfileobj(data, out)
            out.flush()
            os.fsync(out.fileno())
        return twin

    def put(self, chunks: list[Chunk], path: Path) -> None:
        exists = path.exists()
        if exists and not path.is_file():  # A pipe or a device is written to, not replaced.
            with open(path, "wb") as out:
                self._pour(chunks, out)
            return
        draft = self.draft(chunks, path, exists)
        if exists:
            before_replacing({path}, path.parent)
        self.move([(draft, path)], exists, set())
