"""Giving a new file the access rights of those that it stands in for."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_ACCESS_LIST = "system.posix_acl_access"
# What a file system without modes answers, such as a memory card's.
_HAS_NO_MODES = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def create(path: Path, like: Sequence[Path]) -> BinaryIO:
    """A new file that is never open to anyone whom one of the files in `like` shuts out.

    It has the first one's owner. If none of them exists, it is made as any file is.
    """
    existing = [other for other in like if other.is_file()]
    if not existing:
        return open(path, "xb")
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        copy_rights(existing, path)
    except BaseException:
        file.close()
        raise
    return file


def copy_rights(sources: list[Path], path: Path) -> None:
    first = sources[0].stat()
    mode = stat.S_IMODE(first.st_mode)
    for other in sources[1:]:
        mode &= other.stat().st_mode
    if not _copy_owner(first, path):  # The group's rights would go to another group.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.setxattr(path, _ACCESS_LIST, os.getxattr(sources[0], _ACCESS_LIST))
    try:
        os.chmod(path, mode)
    except OSError as error:
        if error.errno not in _HAS_NO_MODES:
            raise


def _copy_owner(wanted: os.stat_result, path: Path) -> bool:
    """As far as this process may. Says whether the file has the wanted group."""
    made = path.stat()
    if hasattr(os, "chown") and (made.st_uid, made.st_gid) != (wanted.st_uid, wanted.st_gid):
        for user in (wanted.st_uid, -1):
            with suppress(OSError):
                os.chown(path, user, wanted.st_gid)
                return True
    return made.st_gid == wanted.st_gid


def remove(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError:  # Windows keeps a file that is read-only.
        if not path.is_symlink() and path.stat().st_nlink == 1:
            path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        path.unlink()
