"""Version steps of the operators that take or give indices."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graphedit.ops.versions.changes import (
    became_input,
    count_from_front,
    negative_axes,
    new_attribute,
    new_values,
    size_along,
)
from graphedit.ops.versions.draft import Draft, Value, require
from graphedit.ops.versions.table import Change, step

_NEGATIVE = "its indices may be negative, which needs opset 11"


def _indices_from_front(draft: Draft) -> None:
    indices = draft.input(1)
    if indices is None or indices.is_never_negative:
        return
    known, size = indices.array, size_along(draft, draft.get("axis"))
    # One place is better lowered to a Slice, which needs no size.
    is_one_place = draft.op_type == "Gather" and known is not None and known.size == 1
    require(size.load or not is_one_place or draft.fact().dims is None, _NEGATIVE)
    count_from_front(draft, 1, size)


def _classes_from_front(draft: Draft) -> None:
    classes, depth = draft.inputs[0], draft.known(1)
    if classes and classes.is_never_negative:
        return
    require(draft.fact().elem in (TensorProto.INT32, TensorProto.INT64), _NEGATIVE)
    if depth is None:
        size = draft.emit("Reshape", draft.emit("Cast", draft.inputs[1], to=TensorProto.INT64), [1])
    else:
        size = Value.of(depth.ravel(), np.int64)
    count_from_front(draft, 0, size)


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
    Change(down=_classes_from_front),
)
step("Scatter", 11, Change(up=_scatter_up))
step("ScatterElements", 11, Change(down=_scatter_down))
step("ScatterElements ScatterND", 16, new_attribute("reduction"))
step("ScatterElements ScatterND", 18, new_values("reduction", "max", "min"))
step("ScatterElements", 29, new_values("reduction", "mean"))
step("ScatterND", 29, new_values("reduction", "mean"), Change(down=_wide_indices))
step("TopK", 10, became_input("k", 1, "K")._replace(down=_count_down))
step("TopK", 11, new_attribute("largest"), new_attribute("sorted"), negative_axes("axis"))
