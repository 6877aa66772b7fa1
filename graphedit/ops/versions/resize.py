"""Version steps of the operators that resample."""

from __future__ import annotations

import numpy as np

from graphedit.ops.versions.changes import from_front, new_attribute, new_values
from graphedit.ops.versions.draft import BlockedError, Draft, Value, require
from graphedit.ops.versions.table import Change, step

_COORDINATES = "coordinate_transformation_mode"
_ROI, _SCALES, _SIZES = 1, 2, 3
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_HALF_A_PIXEL_LATER = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def _nothing() -> Value:
    return Value.of([], np.float32)


def _scale_every_axis(draft: Draft) -> None:
    draft.attrs["scales"] = [1.0, 1.0, draft.pop("height_scale"), draft.pop("width_scale")]
    if draft.get("mode") == "bilinear":
        draft.attrs["mode"] = "linear"


def _scale_height_and_width(draft: Draft) -> None:
    scales = draft.pop("scales")
    require(scales[:-2] == [1, 1], "below opset 7 it scales only the height and width of images")
    draft.attrs.update(height_scale=scales[2], width_scale=scales[3])
    if draft.get("mode") == "linear":
        draft.attrs["mode"] = "bilinear"


def _scales_as_input(draft: Draft) -> None:
    draft.set_input(1, Value.of(draft.pop("scales"), np.float32))


def _scales_as_attribute(draft: Draft) -> None:
    draft.attrs["scales"] = draft.constant(1).tolist()
    draft.set_input(1, None)


def _upsample_as_resize(draft: Draft) -> None:
    draft.op_type, draft.version = "Resize", 10


def _resize_as_upsample(draft: Draft) -> None:
    require(np.all(draft.constant(1) >= 1), "shrinking needs opset 10")
    draft.op_type, draft.version = "Upsample", 9


def _old_rounding(draft: Draft, index: int) -> str:
    """Before opset 11, the nearest pixel was below when enlarging, and above when shrinking."""
    scales = np.ones(1) if draft.origin == "Upsample" else draft.known(index)
    if scales is None or (np.any(scales < 1) and np.any(scales > 1)):
        raise BlockedError("its rounding depends on its scales, which are mixed or computed")
    return "ceil" if np.any(scales < 1) else "floor"


def _sampling_up(draft: Draft) -> None:
    """From opset 11, Resize samples at pixel centres unless it is told otherwise."""
    draft.attrs[_COORDINATES] = "asymmetric"
    if "nearest" in draft.options("mode"):
        draft.attrs["nearest_mode"] = _old_rounding(draft, 1)
    draft.inputs.insert(_ROI, _nothing())


def _sampling_down(draft: Draft) -> None:
    require(not draft.input(_SIZES), "its input 'sizes' needs opset 11")
    coordinates, rounding = draft.pop(_COORDINATES), draft.pop("nearest_mode")
    require(coordinates == "asymmetric", f"{_COORDINATES}={coordinates!r} needs opset 11")
    if "nearest" in draft.options("mode"):
        is_old = rounding == _old_rounding(draft, _SCALES)
        require(is_old, f"nearest_mode={rounding!r} with these scales needs opset 11")
    for name in ("cubic_coeff_a", "exclude_outside", "extrapolation_value"):
        draft.attrs.pop(name, None)
    draft.inputs = [draft.inputs[0], draft.input(_SCALES)]


def _without_tensorflows_centres(draft: Draft) -> None:
    """They lie half a pixel after those of `half_pixel`, which another rounding makes up for."""
    if "tf_half_pixel_for_nn" in draft.options(_COORDINATES):
        old, rounding = draft.get(_COORDINATES), _HALF_A_PIXEL_LATER.get(draft.get("nearest_mode"))
        require(rounding and draft.get("mode") == "nearest", f"later opsets have no {old!r}")
        draft.attrs.update({_COORDINATES: "half_pixel", "nearest_mode": rounding})


def _leave_out_empty_inputs(draft: Draft) -> None:
    for index in (_ROI, _SCALES):
        if draft.fact(index).dims == (0,):
            draft.set_input(index, None)


def _give_empty_inputs(draft: Draft) -> None:
    for index in (_ROI, _SCALES):
        draft.set_input(index, draft.input(index) or _nothing())


def _resize_every_axis(draft: Draft) -> None:
    axes = draft.pop("axes")
    if axes is None or (axes := from_front(axes, draft.rank())) == list(range(draft.rank())):
        return
    others = [axis for axis in range(draft.rank()) if axis not in axes]
    order = np.argsort([*axes, *others])
    if draft.input(_ROI) and draft.size(0, _ROI) != 0:
        roi = draft.constant(_ROI)
        whole = np.hstack([roi.reshape(2, -1), np.repeat([[0], [1]], len(others), 1)])
        draft.inputs[_ROI] = Value.of(whole[:, order].ravel(), roi.dtype)
    if draft.input(_SIZES):
        index, kept = _SIZES, [draft.size(axis) for axis in others]
        require(all(isinstance(size, int) for size in kept), "'axes' with 'sizes' needs opset 18")
    else:
        index, kept = _SCALES, [1] * len(others)
    given = draft.constant(index)
    draft.inputs[index] = Value.of(np.array([*given, *kept])[order], given.dtype)


def _corner_aligned_up(draft: Draft) -> None:
    draft.attrs[_COORDINATES] = "output_half_pixel"


def _corner_aligned_down(draft: Draft) -> None:
    mode = draft.pop(_COORDINATES)
    require(mode == "output_half_pixel", f"{_COORDINATES}={mode!r} needs opset 16")


def _rename_mode(draft: Draft, names: dict[str, str]) -> None:
    if "mode" in draft.attrs and not names.keys().isdisjoint(draft.options("mode")):
        draft.attrs["mode"] = names[draft.get("mode")]


def _grid_down(draft: Draft) -> None:
    rank = draft.rank(0 if draft.fact(1).dims is None else 1)
    require(rank == 4, f"an input of rank {rank} needs opset 20")
    _rename_mode(draft, {new: old for old, new in _GRID_MODES.items()})


step(
    "Upsample",
    7,
    Change("height_scale width_scale scales", _scale_every_axis, _scale_height_and_width),
)
step("Upsample", 9, Change("scales", _scales_as_input, _scales_as_attribute))
step("Upsample", 10, Change(up=_upsample_as_resize))
step("Resize", 10, Change(down=_resize_as_upsample))
step(
    "Resize",
    11,
    new_values("mode", "cubic"),
    Change(
        f"{_COORDINATES} nearest_mode cubic_coeff_a exclude_outside extrapolation_value "
        "roi scales sizes",
        _sampling_up,
        _sampling_down,
    ),
)
step(
    "Resize",
    13,
    Change(up=_without_tensorflows_centres),
    Change("roi scales", _leave_out_empty_inputs, _give_empty_inputs),
)
step(
    "Resize",
    18,
    new_attribute("antialias"),
    new_attribute("keep_aspect_ratio_policy"),
    Change("axes", down=_resize_every_axis),
)
step("Resize", 19, new_values(_COORDINATES, "half_pixel_symmetric"))
step("RoiAlign", 16, Change(_COORDINATES, _corner_aligned_up, _corner_aligned_down))
step("GridSample", 20, Change("mode", lambda draft: _rename_mode(draft, _GRID_MODES), _grid_down))
