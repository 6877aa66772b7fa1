"""Resize and Upsample without a Resize: by Gather, MatMul, ConvTranspose or DepthToSpace."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.movement.sizes import COUNTING
from graphedit.targets.lowerings.operands import afford, dtype_of, float_type, rank_of, size_of
from graphedit.targets.lowerings.registry import lowering
from graphedit.targets.lowerings.sampling import numbers
from graphedit.targets.lowerings.sampling.stretches import (
    CROP,
    Sampling,
    Stretch,
    sampling_of,
    stretches_of,
)
from graphedit.targets.lowerings.sampling.weighing import Tap, as_matrix, times_matrix
from graphedit.targets.lowerings.sampling.windows import Window, amounts, in_pairs, padded

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# With free sizes, the positions are computed in the model.
_POSITIONS = f"{COUNTING} Shape? Slice? Cast? Floor? Ceil? Abs? Max? Min? Sub? Div?"


def _extrapolated(op: Builder, node: Node, y: Tensor, stretches: list[Stretch]) -> Any:
    sampling = sampling_of(node)
    for stretch in stretches if sampling.mapping == CROP else ():
        sources = sampling.sources(stretch)
        inside = numbers.clamped(sources, 0, stretch.old - 1)
        is_outside = numbers.less(0, numbers.magnitude(sources - inside))
        if not numbers.is_known(is_outside) or is_outside.any():
            fill = np.array(node.argument("extrapolation_value")).astype(dtype_of(y))
            y = op.Where(numbers.followed_by(is_outside, rank_of(y) - 1 - stretch.axis), fill, y)
    return y


@lowering("Resize", "Upsample", makes=f"Gather? Mul? Add? Where? Less? {_POSITIONS}", cost=2)
def resize_by_gather(op: Builder, node: Node) -> Any:
    """Along each axis, a Gather for each neighbour, and their weighted sum."""
    x, sampling = node.inputs[0], sampling_of(node)
    stretches, rank, dtype = stretches_of(node, sampling), rank_of(x), dtype_of(x)
    for stretch in stretches:
        terms = []
        for place, share in sampling.taps(stretch):
            term = op.Gather(x, numbers.cast(place, np.int64), axis=stretch.axis)
            if share is not None:
                term *= numbers.followed_by(numbers.cast(share, dtype), rank - 1 - stretch.axis)
            terms.append(term)
        x = in_pairs(op.Add, terms)
    return _extrapolated(op, node, x, stretches)


@lowering("Resize", "Upsample", makes="MatMul Transpose? Where?", holds="the input is finite")
def resize_by_matmul(op: Builder, node: Node) -> Any:
    """A product with a constant matrix for each axis."""
    x, sampling = node.inputs[0], sampling_of(node)
    float_type(x)
    stretches = stretches_of(node, sampling)
    for stretch in stretches:
        require(stretch.is_fixed, "its sizes are not fixed")
        matrix = as_matrix(sampling.taps(stretch), int(stretch.old))
        x = times_matrix(op, x, stretch.axis, matrix)
    return _extrapolated(op, node, x, stretches)


def _spreading(phases: list[Tap]) -> tuple[Any, Window, Window]:
    """What an old element gives to the new ones, the edges to add first, and those to cut."""
    scale = len(phases[0].place)
    terms = [
        (phase, int(place[phase]), 1 if share is None else share[phase])
        for place, share in phases
        for phase in range(scale)
        if share is None or share[phase]
    ]
    phase, offset, shares = map(np.array, zip(*terms, strict=True))
    places = phase - scale * offset
    first, last = int(places.min()), int(places.max())
    kernel = np.zeros(last + 1 - first)
    kernel[places - first] = shares
    before, after = max(-int(offset.min()), 0), max(int(offset.max()), 0)
    cut = Window(None, 1, scale, 1, scale * before - first, scale * (after - 1) + last + 1)
    return kernel, Window(None, 1, before=before, after=after), cut


def _image_phases(node: Node, sampling: Sampling) -> list[list[Tap]]:
    """For each axis after the channels."""
    found = {s.axis: sampling.phases(s) for s in stretches_of(node, sampling)}
    require(found and min(found) >= 2, "")
    return [found.get(axis, [Tap(np.zeros(1))]) for axis in range(2, rank_of(node.inputs[0]))]


@lowering("Resize", "Upsample", makes="ConvTranspose Pad?", cost=2)
def resize_by_conv_transpose(op: Builder, node: Node) -> Any:
    """A depthwise ConvTranspose, where it enlarges by whole factors."""
    x, phases = node.inputs[0], _image_phases(node, sampling_of(node))
    channels, dtype = size_of(x, 1), float_type(x)
    kernels, edges, cuts = zip(*map(_spreading, phases), strict=True)
    afford(size=channels * math.prod(map(len, kernels)) * dtype.itemsize)
    kernel = reduce(np.multiply.outer, kernels).astype(dtype)
    return op.ConvTranspose(
        padded(op, x, edges, mode="edge"),
        np.broadcast_to(kernel, (channels, 1, *kernel.shape)).copy(),
        group=channels,
        kernel_shape=list(kernel.shape),
        strides=[cut.stride for cut in cuts],
        pads=amounts(cuts),
    )


@lowering("Resize", "Upsample", makes="Concat DepthToSpace", cost=2)
def resize_by_depth_to_space(op: Builder, node: Node) -> Any:
    """DepthToSpace of copies, where each pixel becomes a square."""
    x, sampling = node.inputs[0], sampling_of(node)
    require(sampling.mode == "nearest" and dtype_of(x) in (np.float32, np.float16), "")
    places = [taps[0].place for taps in _image_phases(node, sampling)]
    side = len(places[0])
    require([place.tolist() for place in places] == [[0] * side] * 2, "")
    afford(nodes=side**2)
    return op.DepthToSpace(op.Concat(*[x] * side**2, axis=1), blocksize=side)
