"""Version steps of the operators that take or give indices."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graphedit.ops.versions.changes import (
    became_input,
    negative_axes,
    new_attribute,
    new_values,
    shape_of,
)
from graphedit.ops.versions.draft import Draft, Value, require
from graphedit.ops.versions.table import Change, step

_NEGATIVE = "its indices may be negative, which needs opset 11"
_FIRST_WHERE = 9


def _indices_from_front(draft: Draft) -> None:
    indices = draft.input(1)
    if indices is None or indices.is_never_negative:
        return
    axis, elem = draft.get("axis"), indices.fact.elem
    known, size = indices.array, draft.size(axis)
    if known is not None and isinstance(size, int):
        draft.inputs[1] = Value.of(np.where(known < 0, known + size, known), known.dtype)
        return
    require(draft.target >= _FIRST_WHERE and elem, _NEGATIVE)
    dtype = np.int64 if elem == TensorProto.INT64 else np.int32
    if isinstance(size, int):
        length = Value.of(size, dtype)
    else:
        place = Value.of(axis if axis >= 0 else axis + draft.rank(), np.int64)
        length = draft.emit("Gather", shape_of(draft, 0), place)
        length = length if dtype is np.int64 else draft.emit("Cast", length, to=elem)
    is_negative = draft.emit("Less", indices, Value.of(0, dtype), elem=TensorProto.BOOL)
    shifted = draft.emit("Add", indices, length)
    draft.inputs[1] = draft.emit("Where", is_negative, shifted, indices, elem=elem)


def _require_plain_classes(draft: Draft) -> None:
    require(draft.inputs[0] and draft.inputs[0].is_never_negative, _NEGATIVE)


def _wide_indices(draft: Draft) -> None:
    indices = draft.inputs[1]
    if indices and indices.fact.elem != TensorProto.INT64:
        draft.inputs[1] = draft.emit("Cast", indices, to=TensorProto.INT64)


def _scatter_up(draft: Draft) -> None:
    draft.op_type, draft.version = "ScatterElements", 11


def _scatter_down(draft: Draft) -> None:
    _indices_from_front(draft)
    draft.op_type, draft.version = "Scatter", 10


def _count_down(draft: Draft) -> None:
    draft.attrs["k"] = int(draft.constant(1).ravel()[0])
    draft.set_input(1, None)


step("Compress", 11, negative_axes("axis"))
# Its axis could always be negative.
step("Gather", 11, Change(down=_indices_from_front))
step("GatherND", 12, new_attribute("batch_dims"))
step("GatherND", 29, Change(down=_wide_indices))
step(
    "OneHot",
    11,
    negative_axes("axis", lambda draft: draft.rank() + 1),
    Change(down=_require_plain_classes),
)
step("Scatter", 11, Change(up=_scatter_up))
step("ScatterElements", 11, Change(down=_scatter_down))
step("ScatterElements ScatterND", 16, new_attribute("reduction"))
step("ScatterElements ScatterND", 18, new_values("reduction", "max", "min"))
step("ScatterElements", 29, new_values("reduction", "mean"))
step("ScatterND", 29, new_values("reduction", "mean"), Change(down=_wide_indices))
step("TopK", 10, became_input("k", 1, "K")._replace(down=_count_down))
step("TopK", 11, new_attribute("largest"), new_attribute("sorted"), negative_axes("axis"))
