"""Loading and saving a model's constants by name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.core.ir.state import TensorState
from graphedit.core.mutate import declaring
from graphedit.core.mutate.editing import edit
from graphedit.display.card import count
from graphedit.edits.tensors import store_value
from graphedit.edits.weight_names import WeightNames
from graphedit.errors import EditError, LoadError, UnknownNameError, listing, warn
from graphedit.ops.facts import Fact
from graphedit.storage import array_files, arrays
from graphedit.storage.array_files import Entry
from graphedit.storage.arrays import AnyTensorProto, Array

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor

WeightSource = Mapping[str, Any] | str | os.PathLike[str]


def load_weights(graph: Graph, source: WeightSource, *, strict: bool = True) -> Graph:
    """Set constants by name, from a mapping or from an `.npz` or `.safetensors` file.

    Each keeps its dtype, and those that `source` lacks keep their values. `strict` refuses an
    unknown name or another shape. Without it, the name is skipped and the shape is taken.

    >>> ge.example().load_weights({"scale": 0.5}).tensor("scale").value
    array(0.5, dtype=float32)
    """
    with _entries(source) as entries, edit(graph, "load_weights"):
        names = WeightNames(graph)
        unknown = [name for name in entries if not names.find(name)]
        if strict:
            _require_fitting(names, entries, unknown)
        elif unknown and len(unknown) == len(entries):
            cause = _no_such_constant(names, entries, unknown)
            warn(f"Nothing was loaded. {cause}", UserWarning)
        for name, entry in entries.items():
            for tensor in names.find(name):
                _set(tensor, names.held[tensor], entry.read())
    return graph


def save_weights(graph: Graph, path: str | os.PathLike[str]) -> Graph:
    """Write all constants by name, as `.npz` or `.safetensors`. Defaults of inputs are among them.

    If that fails, the path keeps what it held.

    >>> g = ge.example().save_weights("weights.npz")
    >>> np.load("weights.npz")["w_up"].shape
    (16, 32)
    """
    graph._doc.require_open()
    listed = WeightNames(graph).listed
    array_files.save(path, {name: partial(constants.value, ts[0]) for name, ts in listed.items()})
    return graph


@contextmanager
def _entries(source: WeightSource) -> Iterator[dict[str, Entry]]:
    if isinstance(source, str | os.PathLike):
        with array_files.opened(source) as entries:
            yield entries
    elif isinstance(source, Mapping):
        readers = {getattr(key, "name", key): partial(_given, source, key) for key in source}
        yield {str(name): Entry(read().shape, read) for name, read in readers.items()}
    else:
        raise LoadError(
            f"Weights cannot come from a {type(source).__name__}. Give a dict of arrays by name, "
            "or the path of an .npz or .safetensors file."
        )


def _given(source: Mapping[Any, Any], key: Any) -> Array:
    try:
        value = source[key]
        if isinstance(value, TensorState):
            return constants.value(scopes.live_tensor(value))  # type: ignore[arg-type]
        return arrays.to_array(value) if isinstance(value, AnyTensorProto) else np.asarray(value)
    except array_files.DAMAGE as error:
        raise EditError(
            f"The value for {key!r} cannot be read as an array: {error!s:.200}. Give NumPy arrays."
        ) from error


def _no_such_constant(names: WeightNames, entries: Mapping[str, Entry], unknown: list[str]) -> str:
    first, *rest = unknown
    others = f" Nor is any named {listing(rest, 3)}." if rest else ""
    return (
        f"No constant is named {first!r}.{names.why_unknown(first, entries[first].shape)}{others}"
    )


def _require_fitting(names: WeightNames, entries: Mapping[str, Entry], unknown: list[str]) -> None:
    if unknown:
        cause = _no_such_constant(names, entries, unknown)
        raise UnknownNameError(f"{cause} Use the model's names, or pass strict=False to skip it.")
    misfits = [
        (tensor, entry.shape)
        for name, entry in entries.items()
        for tensor in names.find(name)
        if names.shape(tensor) != entry.shape
    ]
    for tensor, shape in misfits[:1]:
        cure = "Transpose it" if names.shape(tensor) == shape[::-1] else "Give one that fits"
        others = f" So it is with {count(len(misfits) - 1, 'other')}." * (len(misfits) > 1)
        raise EditError(
            f"Constant {names.describe(tensor)} is given an array of shape {list(shape)}.{others} "
            f"{cure}, or pass strict=False to change the constant's shape."
        )


def _set(tensor: Tensor, old: AnyTensorProto, given: Array) -> None:
    elem = arrays.dense_part(old).data_type
    value = _as_type(given, arrays.numpy_dtype(elem) or given.dtype, tensor._name)
    if value.shape == tuple(old.dims) and _holds(old, value):
        return  # It stays on disk.
    store_value(tensor, value)
    if constants.is_overridable(tensor) and value.shape != tuple(old.dims):
        declaring.declare(tensor, Fact(elem, value.shape))


def _holds(old: AnyTensorProto, value: Array) -> bool:
    flat, at = value.reshape(-1), 0
    try:
        for piece in arrays.pieces(old):
            if arrays.bits(piece) != arrays.bits(flat[at : at + piece.size]):
                return False
            at += piece.size
    except LoadError:  # Weights that were lost or damaged can be replaced.
        return False
    return True


def _as_type(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """Floats may round. Nothing may overflow, and no integer may change."""
    if array.dtype == dtype and dtype.kind != "O":
        return array
    is_ours = dtype.type.__module__ != "numpy"
    if array.dtype.type is np.void and is_ours and array.itemsize == dtype.itemsize:
        return array.view(dtype)  # As numpy.savez writes bfloat16.
    is_text = array.dtype.kind in "OSU" and all(isinstance(v, str | bytes) for v in array.flat)
    is_number = array.dtype.kind not in "OSUMm" and array.dtype.type is not np.void
    if is_text and dtype.kind == "O":
        return array.astype(object)
    if not is_number or dtype.kind == "O" or (array.dtype.kind == "c" and dtype.kind != "c"):
        kind = "raw bytes, as numpy.savez writes bfloat16" if array.dtype.type is np.void else None
        raise EditError(
            f"Constant {name!r} is {dtype}, and is given {kind or f'an array of {array.dtype}'}. "
            f"Give values that {dtype} can hold."
        )
    # ml_dtypes does not convert between all of its own types.
    wide = array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
    return constants.converted(wide, dtype, f"constant {name!r}")
