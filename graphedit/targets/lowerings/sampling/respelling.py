"""A Resize as another that reads the same pixels, with settings that more runtimes take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions import measuring
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.operands import optional_input, rank_of, shape_of
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling.numbers import is_known
from graphedit.targets.lowerings.sampling.stretches import (
    CROP,
    FIRST_SETTINGS,
    Sampling,
    Stretch,
    sampling_of,
    stretches_of,
)
from graphedit.targets.lowerings.sampling.weighing import Tap

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_FIRST_OPTIONAL_INPUTS = 13
_ROUNDINGS = ("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")


def _read(node: Node) -> tuple[Sampling, list[Stretch]]:
    """Without the settings that have no effect."""
    sampling = sampling_of(node)
    require(node.graph.opset >= FIRST_SETTINGS and sampling.mapping != CROP, "")
    stretches = stretches_of(node, sampling)
    require(stretches and all(is_known(stretch.scale) for stretch in stretches), "")
    filters = sampling.antialiases and any(stretch.scale < 1 for stretch in stretches)
    excludes = sampling.excludes_outside and (filters or sampling.mode == "cubic")
    return replace(sampling, antialiases=filters, excludes_outside=excludes), stretches


def _resize(op: Builder, x: Tensor, sampling: Sampling, scales: Any, sizes: Any = None) -> Any:
    settings: dict[str, Any] = {"coordinate_transformation_mode": sampling.mapping}
    if sampling.mode == "nearest":
        settings["nearest_mode"] = sampling.rounding
    if sampling.mode == "cubic":
        settings["cubic_coeff_a"] = sampling.cubic_a
    flags = {"exclude_outside": sampling.excludes_outside, "antialias": sampling.antialiases}
    settings.update({name: 1 for name, is_set in flags.items() if is_set})
    nothing = np.zeros(0, np.float32) if x.graph.opset < _FIRST_OPTIONAL_INPUTS else None
    operands = [nothing, sizes] if scales is None else [np.array(scales, np.float32)]
    return op.Resize(x, nothing, *operands, mode=sampling.mode, **settings)


def _scales(x: Tensor, stretches: Sequence[Stretch]) -> list[float] | None:
    """None if rounding down would give other sizes, in float32 or exactly."""
    scales = [1.0] * rank_of(x)
    for axis, old, new, scale, *_ in stretches:
        scales[axis] = float(np.float32(scale))
        if not is_known(old, new):
            is_exact = scale % 1 == 0
        else:
            is_exact = int(old * np.float32(scale)) == int(float(old) * scales[axis]) == new
        if not is_exact:
            return None
    return scales


def _sizes(op: Builder, x: Tensor, stretches: Sequence[Stretch]) -> Any:
    """None if they would imply other scales."""
    if not all(s.is_fixed and s.new / s.old == s.scale for s in stretches):
        return None
    new = {stretch.axis: int(stretch.new) for stretch in stretches}
    sizes = (new.get(axis) or measuring.size_along(op, x, axis) for axis in range(rank_of(x)))
    return measuring.listed(op, *sizes)


def _has_sizes(node: Node) -> bool:
    return optional_input(node, 3) is not None


def _is_plain(node: Node, sampling: Sampling) -> bool:
    is_stretched = node.argument("keep_aspect_ratio_policy", "stretch") == "stretch"
    return sampling == sampling_of(node) and is_stretched and "axes" not in node.attrs


@lowering("Resize", makes="Resize", cost=0.1)
def resize_by_scales(op: Builder, node: Node) -> Any:
    """A Resize with a constant scale for every axis, and no setting that has no effect."""
    x, (sampling, stretches) = node.inputs[0], _read(node)
    scales = _scales(x, stretches)
    is_new = _has_sizes(node) or not _is_plain(node, sampling)
    is_proportional = node.argument("keep_aspect_ratio_policy", "stretch") != "stretch"
    require(scales and is_new and not (is_proportional and not stretches[0].is_fixed), "")
    return _resize(op, x, sampling, scales)


@lowering("Resize", makes="Resize Shape? Slice? Concat?", cost=0.1)
def resize_by_sizes(op: Builder, node: Node) -> Any:
    """A Resize with a size for every axis, and no setting that has no effect."""
    x, (sampling, stretches) = node.inputs[0], _read(node)
    sizes = _sizes(op, x, stretches)
    require(sizes is not None and not (_has_sizes(node) and _is_plain(node, sampling)), "")
    return _resize(op, x, sampling, None, sizes)


def _are_alike(first: list[Tap], second: list[Tap]) -> bool:
    return len(first) == len(second) and all(
        np.array_equal(a.place, b.place)
        and (a.share is None or np.allclose(a.share, b.share, 0, 1e-6))
        for a, b in zip(first, second, strict=True)
    )


def _with_mapping(op: Builder, node: Node, mapping: str) -> Any:
    x, (own, stretches) = node.inputs[0], _read(node)

    def reads(sampling: Sampling, stretch: Stretch) -> list[Tap]:
        return sampling.taps(stretch) if stretch.is_fixed else sampling.phases(stretch)

    for rounding in _ROUNDINGS if own.mode == "nearest" else [own.rounding]:
        other = replace(own, mapping=mapping, rounding=rounding)
        if all(_are_alike(reads(own, s), reads(other, s)) for s in stretches):
            scales = _scales(x, stretches)
            sizes = None if scales else _sizes(op, x, stretches)
            require(other != own and (scales or sizes is not None), "")
            return _resize(op, x, other, scales, sizes)
    raise DeclinedError("")


@lowering("Resize", makes="Resize Shape? Slice? Concat?", cost=0.2)
def resize_as_asymmetric(op: Builder, node: Node) -> Any:
    """A Resize in `asymmetric` mode, where that reads the same pixels."""
    return _with_mapping(op, node, "asymmetric")


@lowering("Resize", makes="Resize Shape? Slice? Concat?", cost=0.2)
def resize_as_half_pixel(op: Builder, node: Node) -> Any:
    """A Resize in `half_pixel` mode, where that reads the same pixels."""
    return _with_mapping(op, node, "half_pixel")


@lowering("Resize", makes="Resize Unsqueeze Squeeze Shape? Slice? Concat?")
def resize_in_two_dimensions(op: Builder, node: Node) -> Any:
    """A 1-D Resize as a 2-D one of height 1."""
    require(len(shape_of(node.inputs[0])) == 3, "")
    sampling, stretches = _read(node)
    require([stretch.axis for stretch in stretches] == [2], "")
    x, moved = op.Unsqueeze(node.inputs[0], axes=[2]), [stretches[0]._replace(axis=3)]
    scales = _scales(x, moved) if _has_sizes(node) else [1, 1, 1, moved[0].scale]
    sizes = None if scales else _sizes(op, x, moved)
    require(scales or sizes is not None, "")
    return op.Squeeze(_resize(op, x, sampling, scales, sizes), axes=[2])
