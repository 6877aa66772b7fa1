"""Where weights lie: in memory, or in a file that is watched for changes."""

from __future__ import annotations

import errno
import gc
import io
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, Protocol

from graphedit.errors import LoadError

CHUNK = 8 << 20
READ_WHOLE = 1 << 20
# A model may have a file for each tensor, and a process has few descriptors.
MOST_HELD = 32
# Windows cannot replace a file that is open.
_CAN_HOLD = os.name != "nt"
_CLOCK_TICK_NS = 16_000_000 if os.name == "nt" else 10_000_000
_open_sources: weakref.WeakSet[FileSource] = weakref.WeakSet()
_holders: weakref.WeakSet[FileSource] = weakref.WeakSet()
_seeking = threading.Lock()


class Source(Protocol):
    """Bytes that never change."""

    size: int

    def read(self, offset: int, size: int) -> bytes: ...

    def view(self, offset: int, size: int) -> bytes | memoryview: ...

    def copy_to(self, out: BinaryIO, offset: int, size: int) -> None: ...

    def is_intact(self) -> bool: ...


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

    def is_intact(self) -> bool:
        return True


class _Refuge:
    """One nameless file, for the contents of any number of files that are about to be replaced."""

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def take(self, source: FileSource) -> int:
        start = self.file.seek(0, os.SEEK_END)
        for at in range(0, source.size, CHUNK):
            self.file.write(source.read(at, min(CHUNK, source.size - at)))
        self.file.flush()
        return start


class FileSource:
    """A file whose bytes are either those it had when it was opened, or an error.

    A held descriptor outlives the file's deletion or replacement. A memory map would too,
    but it kills the process if the file shrinks.
    """

    def __init__(self, path: Path, *, hold: bool = True) -> None:
        self.path = path
        self._held: io.FileIO | None = None
        self._kept: tuple[_Refuge, int] | None = None
        if hold and _CAN_HOLD and (_descriptor_to_spare() or _reclaimer.frees_a_descriptor()):
            self._hold()
        # Always of the open file: on Windows, a path's `st_ctime` means another time.
        with nullcontext(self._held) if self._held else self._open() as file:
            self._stat = os.fstat(file.fileno())
        self.size = self._stat.st_size
        # Of all the files of its model together.
        self.model_size = self.size
        # A write in the same tick of the file system's clock would leave no trace.
        age = time.time_ns() - self._stat.st_mtime_ns
        if 0 <= age < _CLOCK_TICK_NS:
            time.sleep((_CLOCK_TICK_NS - age) / 1e9)
        _open_sources.add(self)

    @property
    def identity(self) -> tuple[int, int, int]:
        return _identity(self._stat)

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def is_intact(self) -> bool:
        try:
            self.read(0, 0)
        except LoadError:
            return False
        return True

    def is_only_at(self, path: Path) -> bool:
        """Whether `path` is this very file, unchanged, and no link of either kind."""
        now = path.lstat()
        same = os.path.samestat(now, self._stat) and _identity(now) == self.identity
        return same and now.st_nlink == 1 and self.is_intact()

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
        gc.collect()
        return io.FileIO(self.path)

    def _hold(self) -> None:
        self._held = self._open()
        weakref.finalize(self, self._held.close)
        _holders.add(self)

    def outlive_its_path(self, refuge: Callable[[], _Refuge]) -> None:
        if self._held or self._kept:
            return
        if _descriptor_to_spare():
            self._hold()
        else:
            self._kept = refuge(), refuge().take(self)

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
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise self._changed() from error
        except OSError as error:
            raise LoadError(
                f"Weights that were left in {str(self.path)!r} cannot be read: {error.strerror}."
            ) from error
        try:
            yield file
            self._confirm(file)
        finally:
            if file is not self._held:
                file.close()

    def read(self, offset: int, size: int) -> bytes:
        if self._kept:
            refuge, start = self._kept
            return _read_at(refuge.file, start + offset, size)
        if self._held:
            data = _read_at(self._held, offset, size)
            self._confirm(self._held)
        else:
            with self._unchanged() as file:
                data = _read_at(file, offset, size)
        if len(data) < size:
            raise self._changed()
        return data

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


def _identity(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _ownership(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_nlink, stat.st_mode, stat.st_uid, stat.st_gid


def _descriptor_to_spare() -> bool:
    """Graphs hold a quarter of the process's descriptors at most."""
    if not _CAN_HOLD:
        return False
    limit = os.sysconf("SC_OPEN_MAX")
    return limit < 0 or len(_holders) < limit // 4


class _Reclaimer:
    """Dropped graphs are cycles, and hold their files until they are collected.

    A collection costs more than a load, so it is tried ever more seldom while it frees little.
    """

    def __init__(self) -> None:
        self.pause = self.passes_left = 0

    def frees_a_descriptor(self) -> bool:
        if self.passes_left:
            self.passes_left -= 1
            return False
        held = len(_holders)
        gc.collect()
        was_worth_it = 2 * len(_holders) < held
        self.pause = self.passes_left = 0 if was_worth_it else max(4 * self.pause, held, 64)
        return _descriptor_to_spare()


_reclaimer = _Reclaimer()


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Short only where the file ends."""
    pieces = []
    while size:
        if hasattr(os, "pread"):  # Threads and forked processes share a descriptor's position.
            piece = os.pread(file.fileno(), min(size, 2**30), offset)
        else:
            with _seeking:
                file.seek(offset)
                piece = file.read(min(size, 2**30))
        if not piece:
            break
        pieces.append(piece)
        offset, size = offset + len(piece), size - len(piece)
    return b"".join(pieces)


def before_replacing(paths: Iterable[Path], room: Path) -> None:
    """Let every open graph keep the weights that it has in these files.

    Where a file cannot be held open, it is copied to a nameless one in the folder `room`.
    """
    doomed = set()
    for path in paths:
        with suppress(OSError):  # A symlink is replaced itself, which spares the file behind it.
            doomed.add(_identity(path.lstat()))
    refuge = cache(lambda: _Refuge(room))
    for source in list(_open_sources):
        if source.identity in doomed and source.is_at_its_path():
            with suppress(LoadError):  # Another graph's loss must not stop this save.
                source.outlive_its_path(refuge)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. Weights that were loaded from its files outlive it."""
    with tempfile.TemporaryDirectory(prefix="graphedit-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        yield folder
        before_replacing(folder.iterdir(), folder.parent)
