"""Version steps of QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graphedit.ops import facts
from graphedit.ops.versions.changes import new_attribute, new_hint
from graphedit.ops.versions.draft import BlockedError, Draft, Value, require
from graphedit.ops.versions.table import Change, step
from graphedit.storage import arrays


def _require_one_scale(draft: Draft) -> None:
    require(draft.shape(1) in ((), (1,)), "a scale for each index of an axis needs opset 13")
    draft.attrs.pop("axis", None)


def _type_by_zero_point(draft: Draft) -> None:
    """Before `output_dtype`, the zero point gave the type, and without one it was uint8."""
    if not draft.input(2) and (elem := draft.get("output_dtype")) not in (0, TensorProto.UINT8):
        sizes = facts.integers(draft.shape(1))
        if sizes is None:
            raise BlockedError("it needs a zero point there, and its scale has no fixed shape")
        draft.set_input(2, Value.of(np.zeros(sizes, arrays.numpy_dtype(elem))))
    draft.attrs.pop("output_dtype", None)


def _type_of_scale(name: str) -> Change:
    """An attribute that names an element type, where that of the scale used to count."""

    def down(draft: Draft) -> None:
        is_same = set(draft.options(name)) <= {0, draft.fact(1).elem}
        require(is_same, f"its {name!r} is not the type of its scale, which needs opset 23")
        draft.attrs.pop(name, None)

    return Change(name, down=down)


step("DequantizeLinear QuantizeLinear", 13, Change("axis", down=_require_one_scale))
step("QuantizeLinear", 19, new_hint("saturate"))
step("DequantizeLinear", 21, new_attribute("block_size"))
step(
    "QuantizeLinear",
    21,
    new_attribute("block_size"),
    Change("output_dtype", down=_type_by_zero_point),
)
step("DequantizeLinear", 23, _type_of_scale("output_dtype"))
step("QuantizeLinear", 23, _type_of_scale("precision"))
