"""What a Resize or an Upsample does along each axis, whichever way the node spells it.

Positions are worked out step by step as onnxruntime does it, in float32, since a last bit can
decide which pixel is the nearest. So ten pixels scaled by 0.7 are seven.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    dtype_of,
    float_type,
    optional_input,
    rank_of,
)
from graphedit.targets.lowerings.sampling import numbers
from graphedit.targets.lowerings.sampling.numbers import floor, is_known, larger, smaller
from graphedit.targets.lowerings.sampling.weighing import Tap

if TYPE_CHECKING:
    from graphedit import Node, Tensor

CROP = "tf_crop_and_resize"
FIRST_SETTINGS = 11
# onnxruntime takes a position this close to the middle of two pixels for a tie.
_TIE = 1e-6
_LARGEST_SYMBOLIC_FACTOR = 64


class Stretch(NamedTuple):
    """One axis. Each number is a float, in an array or, if it is computed, in a tensor."""

    axis: int
    old: Any
    new: Any
    scale: Any
    # The part that is cropped, from 0 to 1.
    start: Any = 0
    end: Any = 1

    @property
    def is_fixed(self) -> bool:
        return is_known(*self)

    @property
    def is_whole(self) -> bool:
        return is_known(self.start, self.end) and (self.start, self.end) == (0, 1)


@dataclass(frozen=True)
class Sampling:
    """A node's settings. `rounding` is None where it is that of the opsets before 11."""

    mode: str
    mapping: str
    rounding: str | None
    cubic_a: float = -0.75
    excludes_outside: bool = False
    antialiases: bool = False

    def sources(self, stretch: Stretch) -> Any:
        """Where each new element lies among the old ones."""
        _, old, new, scale, start, end = stretch
        places = numbers.counting(new)
        if self.mapping == "asymmetric":
            return places / scale
        if self.mapping == "align_corners":
            return places * (old - 1) / larger(new - 1, 1)
        if self.mapping == CROP:
            alone = (1 - smaller(new - 1, 1)) * 0.5
            within = (places + alone) * (end - start) * (old - 1) / larger(new - 1, 1)
            return start * (old - 1) + within
        centres = (places + 0.5) / scale
        if self.mapping == "tf_half_pixel_for_nn":
            return centres
        if self.mapping == "pytorch_half_pixel":
            return (centres - 0.5) * smaller(new - 1, 1)
        if self.mapping == "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (scale * old))
            wide = [numbers.cast(each, np.float64) for each in (offset, places, scale)]
            return numbers.cast(wide[0] + (wide[1] + 0.5) / wide[2] - 0.5, places.dtype)
        require(self.mapping == "half_pixel", f"it has no mode {self.mapping!r} of coordinates")
        return centres - 0.5

    def _nearest(self, sources: Any, scale: Any) -> Any:
        rounding = self.rounding
        if rounding is None:
            require(is_known(scale), "its rounding depends on its scales, which are computed")
            rounding = "ceil" if scale < 1 else "floor"
        if rounding == "ceil":
            return numbers.ceil(sources)
        below = floor(sources)
        if rounding == "round_prefer_floor":
            return below - floor(0.5 - (sources - below) + _TIE)
        if rounding == "round_prefer_ceil":
            return below + floor(sources - below - 0.5 + _TIE) + 1
        require(rounding == "floor", f"it has no nearest_mode {rounding!r}")
        return below

    def unbounded_taps(self, sources: Any, scale: Any) -> list[Tap]:
        """Their places may lie outside the input, and their shares need not add up to 1."""
        if self.mode == "nearest":
            return [Tap(self._nearest(sources, scale))]
        require(not self.antialiases or is_known(scale), "its filter depends on a computed scale")
        shrink = min(float(scale), 1.0) if self.antialiases else 1.0
        radius = math.ceil((1 if self.mode == "linear" else 2) / shrink)
        afford(nodes=2 * radius, size=24 * radius * len(sources) if is_known(sources) else 0)
        below, found = floor(sources), []
        past = sources - below
        for offset in range(1 - radius, radius + 1):
            distance = past - offset if offset <= 0 else offset - past
            distance = distance * shrink if shrink < 1 else distance
            is_linear = self.mode == "linear"
            share = (
                numbers.linear_share(distance)
                if is_linear
                else numbers.cubic_share(distance, self.cubic_a)
            )
            if not is_known(share) or share.any():
                found.append(Tap(below + offset, share))
        return found

    def taps(self, stretch: Stretch) -> list[Tap]:
        last, sources = stretch.old - 1, self.sources(stretch)
        if self.mapping == CROP and self.mode != "nearest":  # The rest is overwritten.
            sources = numbers.clamped(sources, 0, last)
        found = []
        for place, share in self.unbounded_taps(sources, stretch.scale):
            inside = numbers.clamped(place, 0, last)
            if self.excludes_outside and share is not None:
                share = share * (1 - smaller(numbers.magnitude(place - inside), 1))
            found.append(Tap(inside, share))
        if self.mode == "nearest" or not (self.excludes_outside or self.antialiases):
            return found
        total = reduce(lambda a, b: a + b, (tap.share for tap in found))
        return [Tap(place, share / total) for place, share in found]

    def phases(self, stretch: Stretch) -> list[Tap]:
        """Where each old element gives a whole number of new ones alike: the taps of element 0."""
        scale = stretch.scale
        is_periodic = self.mapping not in ("align_corners", CROP) and not self.excludes_outside
        require(is_periodic and is_known(scale) and scale > 1 and scale % 1 == 0, "")
        one = Stretch(stretch.axis, scale / scale, scale, scale)
        return self.unbounded_taps(self.sources(one), scale)


def sampling_of(node: Node) -> Sampling:
    mode = node.argument("mode", "nearest")
    require(mode in ("nearest", "linear", "cubic"), f"it has no mode {mode!r}")
    if mode != "nearest":  # Runtimes round integers in different ways.
        float_type(node.inputs[0])
    if node.op_type == "Upsample":
        return Sampling(mode, "asymmetric", "floor")
    if node.graph.opset < FIRST_SETTINGS:
        return Sampling(mode, "asymmetric", None)
    return Sampling(
        mode,
        mapping=node.argument("coordinate_transformation_mode"),
        rounding=node.argument("nearest_mode"),
        cubic_a=node.argument("cubic_coeff_a"),
        excludes_outside=bool(node.argument("exclude_outside")),
        antialiases=bool(node.argument("antialias")),
    )


def _entries(tensor: Tensor, count: int) -> list[Any]:
    """Of a list: each a number, or a symbolic size, or None."""
    values = tensor.value.tolist() if tensor.is_constant else inference.proved(tensor).values
    found = [None] * count if values is None else list(values)
    require(len(found) == count, f"{tensor.name!r} does not have {count} entries")
    return found


def as_numbers(tensor: Tensor, count: int, dtype: Any) -> list[Any]:
    op = tensor.graph.op
    return [
        numbers.cast(value if isinstance(value, int | float) else op.Gather(tensor, [i]), dtype)
        for i, value in enumerate(_entries(tensor, count))
    ]


def _given(node: Node, index: int) -> Any:
    tensor = optional_input(node, index)
    return None if tensor is None or tensor.proved_shape == (0,) else tensor


def _proved_factor(old: Any, new: Any) -> int | None:
    if old is None or new is None or isinstance(old, int):
        return None
    return next((k for k in range(1, _LARGEST_SYMBOLIC_FACTOR + 1) if old * k == new), None)


def _by_sizes(node: Node, sizes: Tensor, axes: list[int], real: Any) -> list[Stretch]:
    x, policy = node.inputs[0], node.argument("keep_aspect_ratio_policy", "stretch")
    dims, count, found = inference.proved(x).dims or (), len(axes), []
    rows = zip(axes, _entries(sizes, count), as_numbers(sizes, count, real), strict=True)
    for axis, proved, new in rows:
        old, factor = numbers.length(x, axis, real), _proved_factor(dims[axis], proved)
        require(not is_known(old) or old > 0, "its input is empty")
        found.append(Stretch(axis, old, new, real(factor) if factor else new / old))
    if policy == "stretch":
        return found
    scale = reduce(smaller if policy == "not_larger" else larger, (s.scale for s in found))
    return [s._replace(new=floor(s.old * scale + 0.5), scale=scale) for s in found]


def _by_scales(node: Node, axes: list[int], real: Any) -> list[Stretch]:
    x, is_old = node.inputs[0], node.op_type == "Upsample" or node.graph.opset < FIRST_SETTINGS
    if "scales" in node.attrs:
        scales = list(map(real, node.attrs["scales"]))
    elif (given := _given(node, 1 if is_old else 2)) is not None:
        scales = as_numbers(given, len(axes), real)
    else:
        raise DeclinedError("it has neither scales nor sizes")
    is_sound = all(not is_known(scale) or 0 < scale < np.inf for scale in scales)
    require(is_sound and len(scales) == len(axes), "its scales do not fit its input")
    sizes = [numbers.length(x, axis, real) for axis in axes]
    rows = zip(axes, sizes, scales, strict=True)
    return [Stretch(axis, old, floor(old * scale), scale) for axis, old, scale in rows]


def stretches_of(node: Node, sampling: Sampling) -> list[Stretch]:
    """Of the axes that change. Those that shrink most come first, which saves work."""
    x = node.inputs[0]
    real = np.float32 if sampling.mode == "nearest" else numbers.position_type(dtype_of(x))
    axes = [axis_of(x, axis) for axis in node.argument("axes") or range(rank_of(x))]
    sizes = _given(node, 3)
    found = _by_scales(node, axes, real) if sizes is None else _by_sizes(node, sizes, axes, real)
    if sampling.mapping == CROP and (roi := _given(node, 1)) is not None:
        ends = as_numbers(roi, 2 * len(axes), real)
        found = [s._replace(start=ends[i], end=ends[i + len(axes)]) for i, s in enumerate(found)]
    unscaled = [s for s in found if is_known(s.scale) and s.scale == 1]
    is_cropped = any(is_known(s.start, s.end) and not s.is_whole for s in unscaled)
    require(not is_cropped, "runtimes differ on cropping an axis that keeps its size")
    found = [s for s in found if all(s is not other for other in unscaled)]
    require(all(not is_known(s.new) or s.new > 0 for s in found), "its result is empty")
    # onnxruntime then copies the input, and the specification samples it.
    keeps_shape = found and all(is_known(s.old, s.new) and s.old == s.new for s in found)
    require(not keeps_shape, "runtimes differ on scales that change no size")
    return sorted(found, key=lambda s: float(s.scale) if is_known(s.scale) else 1)
