"""Files of named arrays: `.npz` and `.safetensors`."""

from __future__ import annotations

import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

from graphedit.errors import GraphEditError, LoadError, SaveError
from graphedit.storage import diagnose
from graphedit.storage.arrays import Array, is_float
from graphedit.storage.write import target_path, write_with

# What zipfile and NumPy raise between them for a damaged file.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, MemoryError),
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
)
# The safetensors library writes these from NumPy arrays, and reads them only as bytes.
_FLOAT8 = {
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
_SAFETENSORS_TYPES = re.compile(r"bool|u?int(8|16|32|64)|b?float(8_.*|16|32|64)|complex64")


class Entry(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    read: Callable[[], Any]


def _safetensors(error: type[GraphEditError]) -> Any:
    try:
        import safetensors.numpy
    except ImportError:
        safetensors = None  # type: ignore[assignment]
    if not hasattr(safetensors, "TensorSpec"):
        raise error(
            "A .safetensors file needs safetensors 0.8 or later. Install it with: "
            "pip install 'graphedit[safetensors]'"
        )
    return safetensors


@contextmanager
def opened(source: str | os.PathLike[str]) -> Iterator[dict[str, Entry]]:
    """The file's arrays by name. Its content decides the format."""
    label = repr(os.fspath(source))
    with ExitStack() as stack:
        file, start = _open(source, stack)
        if diagnose.starts_like_safetensors(start):
            yield _safetensors_entries(Path(file.name), label, stack)
        elif start.startswith(b"PK"):
            yield _npz_entries(file, label, stack)
        else:
            raise LoadError(f"{label} {diagnose.why_no_arrays(start)}")


def one_array(source: str | os.PathLike[str]) -> Array:
    """That of an `.npy` file."""
    label = repr(os.fspath(source))
    with ExitStack() as stack:
        file, start = _open(source, stack)
        if not start.startswith(npy.MAGIC_PREFIX):
            raise LoadError(f"{label} is not an .npy file. Write one with numpy.save(path, array).")
        guarded = partial(_unless_damaged, label, DAMAGE)
        _refuse_pickle(label, "its array", guarded(_header, file)[2])
        file.seek(0)
        array: Array = guarded(npy.read_array, file)
    return array


def _open(source: str | os.PathLike[str], stack: ExitStack) -> tuple[BinaryIO, bytes]:
    """The file, and its first bytes."""
    path, label = Path(os.path.expanduser(source)), repr(os.fspath(source))
    try:
        if path.is_dir():
            raise LoadError(f"{label} is a folder. Give the path of a file in it.")
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        start = file.read(256)
        file.seek(0)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise LoadError(f"{label} cannot be read: {cause}. Check the path.") from error
    return file, start


def _header(data: BinaryIO) -> tuple[Any, ...]:
    """An array's shape, order and dtype."""
    is_first = npy.read_magic(data) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(data)


def _refuse_pickle(label: str, what: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise LoadError(
            f"{label} cannot be read: it holds {what} as a pickle, which could run code. "
            "Save arrays of numbers or of str, not of objects."
        )


def _unless_damaged(label: str, errors: Any, read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except errors as error:
        raise LoadError(
            f"{label} is truncated or damaged ({error!s:.120}). Download or save it again."
        ) from error


def _npz_entries(file: BinaryIO, label: str, stack: ExitStack) -> dict[str, Entry]:
    guarded = partial(_unless_damaged, label, DAMAGE)
    archive = stack.enter_context(guarded(zipfile.ZipFile, file))

    def header(member: str) -> tuple[Any, ...]:
        with archive.open(member) as data:
            return _header(data)

    def values(member: str) -> Array:
        with archive.open(member) as data:
            return npy.read_array(data, allow_pickle=False)

    entries = {}
    for member in archive.namelist():
        if member.endswith(".pkl"):
            raise LoadError(f"{label} {diagnose.PICKLED_WEIGHTS}")
        if not member.endswith(".npy"):
            raise LoadError(f"{label} is a zip archive of other files than arrays. Unpack it.")
        name, (shape, _, dtype) = member.removesuffix(".npy"), guarded(header, member)
        _refuse_pickle(label, repr(name), dtype)
        entries[name] = Entry(shape, partial(guarded, values, member))
    return entries


def _safetensors_entries(path: Path, label: str, stack: ExitStack) -> dict[str, Entry]:
    library = _safetensors(LoadError)
    guarded = partial(_unless_damaged, label, (library.SafetensorError, OSError))
    # A memory map would kill the process if the file shrank.
    file = stack.enter_context(guarded(partial(library.safe_open, path, "np", backend="pread")))
    raw = cache(lambda: dict(library.deserialize(path.read_bytes())))

    def values(name: str) -> Any:
        part = file.get_slice(name)
        if (kind := part.get_dtype()) in _FLOAT8:
            return np.frombuffer(raw()[name]["data"], _FLOAT8[kind]).reshape(part.get_shape())
        if kind.startswith(("F4", "F6_")):
            raise LoadError(f"{label} holds {name!r} as {kind}, which NumPy lacks. Widen it.")
        return file.get_tensor(name)

    return {
        name: Entry(tuple(file.get_slice(name).get_shape()), partial(guarded, values, name))
        for name in file.offset_keys()
    }


def save(target: str | os.PathLike[str], readers: Mapping[str, Callable[[], Array]]) -> None:
    """Write the format that the extension names. If that fails, the path keeps what it held."""
    writer = writer_for(target)
    for name in readers:
        if re.search("[\0\ud800-\udfff]", name) or name == "__metadata__":
            raise SaveError(f"The name {name!r} cannot stand in such a file. rename() the tensor.")
    write_with(target, lambda draft: writer(draft, readers))


def writer_for(target: str | os.PathLike[str]) -> Callable[..., None]:
    suffix = target_path(target).suffix.lower()
    if suffix not in (".npz", ".safetensors"):
        raise SaveError(
            f"{os.fspath(target)!r} names no format for arrays. End it in .npz or .safetensors."
        )
    return _write_npz if suffix == ".npz" else _write_safetensors


def _write_npz(path: Path, readers: Mapping[str, Callable[[], Array]]) -> None:
    """One array at a time, which `numpy.savez` cannot do."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, read in readers.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, _widened(read()), allow_pickle=False)


def _widened(array: Array) -> Array:
    """The same values, in a type of NumPy's own."""
    if array.dtype.type.__module__ != "numpy":
        return array.astype(np.float32 if is_float(array.dtype) else np.int8)
    return array.astype(str) if array.dtype == object else array


def _write_safetensors(path: Path, readers: Mapping[str, Callable[[], Array]]) -> None:
    library, arrays = _safetensors(SaveError), {}
    for name, read in readers.items():
        array = read()
        if not _SAFETENSORS_TYPES.fullmatch(array.dtype.name):
            array = _widened(array)
        if not _SAFETENSORS_TYPES.fullmatch(array.dtype.name):
            kind = "strings" if array.dtype.kind == "U" else array.dtype
            raise SaveError(f"safetensors cannot hold {name!r}, which has {kind}. Save as .npz.")
        arrays[name] = np.asarray(array, order="C")
    try:
        library.numpy.save_file(arrays, path)
    except library.SafetensorError as error:
        raise OSError(str(error)) from error
