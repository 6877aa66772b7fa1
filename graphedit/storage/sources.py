"""Where weights lie: in memory, or in a file that is watched for changes."""

from __future__ import annotations

import errno
import gc
import io
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from graphedit.errors import LoadError

CHUNK = 8 << 20
READ_WHOLE = 1 << 20
# Windows cannot replace a file that is open.
_CAN_HOLD = os.name != "nt"
_CLOCK_TICK_NS = 10_000_000
_open_sources: weakref.WeakSet[FileSource] = weakref.WeakSet()


class MemorySource:
    def __init__(self, data: bytes | memoryview) -> None:
        self.data = memoryview(data)
        self.size = self.data.nbytes

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.data[offset : offset + size])

    def view(self, offset: int, size: int) -> bytes | memoryview:
        return self.data[offset : offset + size]

    def copy_to(self, out: BinaryIO, offset: int, size: int) -> None:
        out.write(self.view(offset, size))


class FileSource:
    """A file whose bytes are either those it had when it was opened, or an error.

    A held descriptor outlives the file's deletion or replacement. A memory map would too,
    but it kills the process if the file shrinks.
    """

    def __init__(self, path: Path, *, hold: bool = True) -> None:
        self.path = path
        self._held: io.FileIO | None = None
        self._kept: MemorySource | None = None
        if hold and _CAN_HOLD:
            self._hold()
        self._stat = os.fstat(self._held.fileno()) if self._held else path.stat()
        self.size = self._stat.st_size
        # A write in the same tick of the file system's clock would leave no trace.
        age = time.time_ns() - self._stat.st_mtime_ns
        if 0 <= age < _CLOCK_TICK_NS:
            time.sleep((_CLOCK_TICK_NS - age) / 1e9)
        _open_sources.add(self)

    @property
    def identity(self) -> tuple[int, int, int]:
        return _identity(self._stat)

    def is_at_its_path(self) -> bool:
        try:
            return _identity(self.path.stat()) == self.identity
        except OSError:
            return False

    def _open(self) -> io.FileIO:
        try:
            return io.FileIO(self.path)
        except OSError as error:
            if error.errno != errno.EMFILE:
                raise
        gc.collect()  # Dropped graphs are cycles, and hold their files until collected.
        return io.FileIO(self.path)

    def _hold(self) -> None:
        self._held = self._open()
        weakref.finalize(self, self._held.close)

    def outlive_replacement(self) -> None:
        if self._held or self._kept:
            return
        if _CAN_HOLD and self.size > READ_WHOLE:
            self._hold()
        else:
            self._kept = MemorySource(self.read(0, self.size))

    def _changed(self) -> LoadError:
        return LoadError(
            f"{str(self.path)!r} was changed or removed after the model was loaded, and "
            "weights that were left in it are gone. Load the model again."
        )

    def _confirm(self, file: io.FileIO) -> None:
        now, then = os.fstat(file.fileno()), self._stat
        if _identity(now) != _identity(then):
            raise self._changed()
        if now.st_ctime_ns != then.st_ctime_ns:
            # Unless a link, move or chmod explains it, a write had its time stamp set back.
            if _ownership(now) == _ownership(then) and self.is_at_its_path():
                raise self._changed()
            self._stat = now

    @contextmanager
    def _unchanged(self) -> Iterator[io.FileIO]:
        try:
            file = self._held or self._open()
        except OSError as error:
            raise self._changed() from error
        try:
            yield file
            self._confirm(file)
        finally:
            if file is not self._held:
                file.close()

    def read(self, offset: int, size: int) -> bytes:
        if self._kept:
            return self._kept.read(offset, size)
        pieces = []
        with self._unchanged() as file:
            while size:
                piece = _read_at(file, offset, min(size, 2**30))
                if not piece:
                    raise self._changed()
                pieces.append(piece)
                offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    view = read

    def copy_to(self, out: BinaryIO, offset: int, size: int) -> None:
        if size >= 1 << 16 and not self._kept and hasattr(os, "copy_file_range"):
            out.flush()
            with self._unchanged() as file:
                try:
                    copied = os.copy_file_range(file.fileno(), out.fileno(), size, offset)
                except OSError:
                    copied = 0  # The plain write below says so if the disk is at fault.
            offset, size = offset + copied, size - copied
        if size:
            out.write(self.read(offset, size))


Source = MemorySource | FileSource


def _identity(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _ownership(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_nlink, stat.st_mode, stat.st_uid, stat.st_gid


def _read_at(file: io.FileIO, offset: int, size: int) -> bytes:
    if hasattr(os, "pread"):  # Threads and forked processes share a descriptor's position.
        return os.pread(file.fileno(), size, offset)
    file.seek(offset)
    return file.read(size)


def before_replacing(paths: set[Path]) -> None:
    """Let every open graph keep the weights that it has in these files."""
    real = {path.resolve() for path in paths}
    for source in list(_open_sources):
        if source.path in real and source.is_at_its_path():
            source.outlive_replacement()
