"""Version steps of control flow, optionals and Constant."""

from __future__ import annotations

import numpy as np

from graphedit.ops import facts
from graphedit.ops.versions.changes import from_front, incompatible, relaxed
from graphedit.ops.versions.draft import BlockedError, Draft, require
from graphedit.ops.versions.table import Change, step

_PLAIN_VALUES = {
    f"value_{kind}{plural}": dtype
    for kind, dtype in (("float", np.float32), ("int", np.int64), ("string", np.object_))
    for plural in ("", "s")
}


def _require_equal_branches(draft: Draft) -> None:
    for first, second in zip(*draft.returned, strict=False):
        shapes = f"{facts.describe(first)} and {facts.describe(second)}"
        require(first.shape == second.shape, f"its branches give {shapes}, which needs opset 11")


def _scan_axes_from_front(draft: Draft) -> None:
    def convert(name: str, ranks: list[int | None]) -> None:
        if not any(axis < 0 for axes in draft.options(name) for axis in axes or ()):
            return
        axes = list(draft.get(name))
        for index, (axis, rank) in enumerate(zip(axes, ranks[-len(axes) :], strict=False)):
            if axis < 0 and rank is None:
                raise BlockedError(f"its {name!r} count from the back of a rank that is not proved")
            axes[index] = from_front(axis, rank or 0)
        draft.attrs[name] = axes

    for name, values in (("scan_input_axes", draft.inputs), ("scan_output_axes", draft.outputs)):
        shapes = [value.fact.dims if value else None for value in values]
        convert(name, [None if dims is None else len(dims) for dims in shapes])


def _plain_value_as_tensor(draft: Draft) -> None:
    for name in draft.attrs.keys() & _PLAIN_VALUES.keys():
        draft.attrs["value"] = np.array(draft.pop(name), _PLAIN_VALUES[name])


def _require_dense(draft: Draft) -> None:
    require("sparse_value" not in draft.attrs, "a sparse value needs opset 11")


step("If", 11, Change(down=_require_equal_branches))
step("Loop", 11, relaxed("v_initial"))
step(
    "Scan",
    9,
    incompatible(
        "directions sequence_lens initial_state_and_scan_inputs scan_input_axes "
        "scan_input_directions scan_output_axes scan_output_directions",
        "Scan has a batch axis at opset 8, and none after it",
    ),
)
step("Scan", 11, Change(down=_scan_axes_from_front))
step("OptionalHasElement", 18, relaxed("input"))
step("Constant", 11, Change("value sparse_value", down=_require_dense))
step("Constant", 12, Change(" ".join(_PLAIN_VALUES), down=_plain_value_as_tensor))
