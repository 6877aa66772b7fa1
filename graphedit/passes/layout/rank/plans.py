"""What each operator allows to merge, and its settings afterwards."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from string import ascii_letters
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import facts
from graphedit.ops.axes import Axes, Settings, labels
from graphedit.ops.call import UnknownError
from graphedit.passes.common import is_built_in
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import Sizes
from graphedit.passes.layout.rank.building import RankMaker
from graphedit.passes.layout.rank.merging import Grouping, Joins, Merger
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node, Tensor

Build = Callable[[RankMaker, Sequence["Tensor | None"]], "Node"]
PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul")
NEEDS_ITS_AXES = "it needs its axes as they are"
_LONGEST = 2**63 - 1


class Plan(NamedTuple):
    """One way to do a node's work: the shapes of its tensors, or None for one that stays."""

    inputs: tuple[Sizes | None, ...]
    outputs: tuple[Sizes | None, ...]
    build: Build


def listed(node: Node, name: str, index: int) -> list[int] | None:
    """A setting that is an attribute or an input. Empty if left out, and None if it is computed."""
    if name in node.attrs:
        return list(node.attrs[name])
    given = node.inputs[index] if index < len(node.inputs) else None
    return [] if given is None else facts.integers(inference.proved(given).values)


def cuts(node: Node) -> dict[int, tuple[int, int, int]] | None:
    """A Slice's start, end and step for each axis that it names, if all are numbers."""
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = (listed(node, name, i) for i, name in enumerate(names, 1))
    if starts is None or ends is None or axes is None or steps is None:
        return None
    rank, bounds = tracing.rank_of(node.inputs[0]), (starts, ends, steps or [1] * len(starts))
    named = (axis % rank for axis in axes or range(len(starts)))
    return dict(zip(named, zip(*bounds, strict=True), strict=True))


def sliced(maker: RankMaker, x: Tensor | None, bounds: dict[int, tuple[int, int, int]]) -> Node:
    starts, ends, steps = map(list, zip(*bounds.values(), strict=True))
    if set(steps) == {1}:
        return maker.node("Slice", [x], {"starts": starts, "ends": ends, "axes": [*bounds]})
    return maker.node("Slice", [x, starts, ends, [*bounds], steps], {})


def _idle(first: bool, second: bool) -> bool:
    return not first and not second


def _alike(first: bool, second: bool) -> bool:
    return first == second


def _with_later(first: bool, second: bool) -> bool:
    """An axis that is cut, joined or repeated takes in those after it."""
    return not second


def _with(node: Node, settings: Settings) -> Build:
    return lambda maker, inputs: maker.like(node, inputs, settings)


def _as_it_is(node: Node, merger: Merger, grouping: Grouping) -> Build:
    return _with(node, {})


def _following(node: Node, merger: Merger, grouping: Grouping) -> Build:
    follow = merger.axes.follow
    assert follow is not None
    return _with(node, follow(merger.data.labels(grouping), merger.result.labels(grouping)))


def _worked_on(merger: Merger, grouping: Grouping) -> list[int]:
    own = merger.data.labels(grouping)
    return [axis for axis, label in enumerate(own) if label in merger.axes.worked_on]


def _reduction(node: Node, merger: Merger, grouping: Grouping) -> Build:
    axes = _worked_on(merger, grouping)
    return _with(node, {"axes": axes} if axes else {})


def _from_axis(node: Node, merger: Merger, grouping: Grouping) -> Build:
    """Counted from the end where the node did so, as some targets take only -1."""
    rank = len(merger.data.labels(grouping)) if (node.argument("axis") or 0) < 0 else 0
    return _with(node, {"axis": _worked_on(merger, grouping)[0] - rank})


def _slice(node: Node, merger: Merger, grouping: Grouping) -> Build:
    named, bounds = cuts(node), {}
    if named is None or not merger.axes.worked_on:
        require(all(len(grouping[label]) == 1 for label in merger.axes.worked_on))
        return _following(node, merger, grouping)
    for axis, (first, *later) in enumerate(merger.data.groups(grouping)):
        if first in merger.axes.worked_on:
            (start, end, step), width = named[first], merger.data.size(tuple(later))
            if not isinstance(width, int) or (width != 1 and step != 1):
                raise DeclinedError
            start, end = (max(-_LONGEST - 1, min(n * width, _LONGEST)) for n in (start, end))
            bounds[axis] = start, end, step
    return lambda maker, inputs: sliced(maker, inputs[0], bounds)


def _split(node: Node, merger: Merger, grouping: Grouping) -> Build:
    (axis,) = _worked_on(merger, grouping)
    group = merger.data.groups(grouping)[axis]
    parts = facts.integers([side and side.size(group) for side in merger.outputs])
    is_even = not {"split", "num_outputs"} & set(node.attrs) and not any(node.inputs[1:])
    if len(group) == 1 or is_even:
        return _following(node, merger, grouping)
    require(parts is not None)
    settings = {"axis": axis, "split": parts}
    return lambda maker, inputs: maker.node("Split", inputs[:1], settings, outputs=len(parts or ()))


def paddings(node: Node) -> list[int]:
    """A Pad's setting, for all axes."""
    rank = tracing.rank_of(node.inputs[0])
    named = [axis % rank for axis in listed(node, "axes", 3) or range(rank)]
    places = *named, *(axis + rank for axis in named)
    pads = dict(zip(places, listed(node, "pads", 1) or (), strict=True))
    return [pads.get(place, 0) for place in range(2 * rank)]


def _pad(node: Node, merger: Merger, grouping: Grouping) -> Build:
    pads, rank = paddings(node), len(merger.data.sizes)
    own = [pads[label + side] for side in (0, rank) for label in merger.data.labels(grouping)]
    return lambda maker, inputs: maker.like(node, inputs[:3], {"pads": own})


def _expand(node: Node, merger: Merger, grouping: Grouping) -> Build:
    data, result = merger.data, merger.result
    groups = result.groups(grouping)
    shape = tuple(
        1 if data.size(each) == result.size(each) else result.size(each) for each in groups
    )
    # Some runtimes want the whole shape, so it is given where that takes no node.
    whole = zip(result.shape(grouping), shape, strict=True)
    shape = tuple(size if isinstance(size, int) else least for size, least in whole)
    return lambda maker, inputs: maker.like(node, [inputs[0], maker.shape(shape)])


def _filling(node: Node, merger: Merger, grouping: Grouping) -> Build:
    return lambda maker, _: maker.like(node, [maker.shape(merger.result.shape(grouping))])


def _einsum(node: Node, merger: Merger, grouping: Grouping) -> Build:
    letters = dict(zip(dict.fromkeys(grouping.values()), ascii_letters, strict=False))
    result, *terms = ("".join(map(letters.__getitem__, s.groups(grouping))) for s in merger.sides)
    require(all(terms))
    return _with(node, {"equation": f"{','.join(terms)}->{result}"})


class _Family(NamedTuple):
    joins: Joins
    build: Callable[[Node, Merger, Grouping], Build]
    pinned: Callable[[Axes], Collection[int]] = lambda axes: ()


def _matrices(axes: Axes) -> Collection[int]:
    """The rows can join the batch if the other factor has no batch."""
    left, right = (own for own in axes.inputs if own is not None)
    return (*left[-1:], *right[-2:]) if len(right) <= 2 else (*left[-2:], *right[-2:])


_BY_CHANNEL = _Family(_alike, _as_it_is, lambda axes: (0, 1))
_FAMILIES = {
    "Slice": _Family(_with_later, _slice),
    "Split": _Family(_with_later, _split),
    "Pad": _Family(_idle, _pad),
    "Expand": _Family(_idle, _expand),
    "ConstantOfShape": _Family(_idle, _filling),
    "Einsum": _Family(_alike, _einsum),
    **dict.fromkeys(["Concat", "Tile"], _Family(_with_later, _following)),
    **dict.fromkeys(PRODUCTS, _Family(_idle, _as_it_is, _matrices)),
    **dict.fromkeys(
        ["Softmax", "LogSoftmax", "Hardmax", "LayerNormalization", "RMSNormalization"],
        _Family(_alike, _from_axis),
    ),
    **dict.fromkeys(
        [
            *("BatchNormalization", "InstanceNormalization", "GroupNormalization"),
            *("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"),
        ],
        _BY_CHANNEL,
    ),
}


def is_reduction(node: Node) -> bool:
    return not node.domain and node.op_type.startswith("Reduce")


def _family(node: Node, axes: Axes) -> _Family:
    if is_reduction(node):
        return _Family(_alike, _reduction)
    if not node.domain and node.op_type in _FAMILIES:
        is_computed = axes.follow is None and node.op_type in ("Pad", "Tile")
        require(not is_computed, "its settings are computed")
        return _FAMILIES[node.op_type]
    # Runtimes resize only some axes, and a setting that lists sizes would not follow a merge.
    resizes = constants.entry_of(node).sizes_input is not None or node.op_type == "Upsample"
    require(axes.follow is not None and not resizes, NEEDS_ITS_AXES)
    return _Family(_idle, _following)


def merger_of(node: Node) -> Merger:
    """It declines if the node's axes are not understood."""
    require(node.function is None, "it calls a local function")
    require(node.domain or is_built_in(node), "it is invalid")
    require(node.outputs and node.outputs[0] and not node.subgraphs, NEEDS_ITS_AXES)
    tracing.sizes_of(node.outputs[0])
    axes = inference.axes(node)
    if scopes.is_op(node, "ConstantOfShape"):
        axes = Axes((None,), (labels(tracing.rank_of(node.output)),))
    if axes is None or len(axes.outputs) < len(node.outputs):
        raise DeclinedError(NEEDS_ITS_AXES)
    pairs = [
        *zip(node.inputs, axes.inputs, strict=False),
        *zip(node.outputs, axes.outputs, strict=False),
    ]
    for tensor, own in pairs:
        if tensor is not None and own is not None:
            require(len(set(own)) == len(own) == len(tracing.sizes_of(tensor)), NEEDS_ITS_AXES)
    family = _family(node, axes)
    return Merger(node, axes, family.joins, family.pinned(axes))


def _plan(node: Node, merger: Merger, family: _Family, grouping: Grouping) -> Plan:
    inputs, outputs = (
        tuple(side and side.shape(grouping) for side in sides)
        for sides in (merger.inputs, merger.outputs)
    )
    if family is _BY_CHANNEL:
        require(len(inputs[0] or ()) > 2)
    if scopes.is_op(node, *PRODUCTS):  # A matrix must not become a vector.
        sides = (side for side in merger.inputs if side is not None)
        require(all(len(side.groups(grouping)) >= min(len(side.sizes), 2) for side in sides))
    return Plan(inputs, outputs, family.build(node, merger, grouping))


def plans_of(node: Node, bound: int) -> list[Plan]:
    """Empty if merging is not enough. It declines if the node's axes are not understood."""
    merger, plans = merger_of(node), []
    family = _family(node, merger.axes)
    for tensor, side in zip(node.inputs, merger.inputs, strict=True):
        if tensor is not None and side is None:  # It must mean the same for any axes.
            most = bound if node.op_type == "CastLike" else 1
            require(tracing.rank_of(tensor) <= most, NEEDS_ITS_AXES)
    for grouping in merger.groupings(bound):
        with suppress(DeclinedError, UnknownError):
            plans.append(_plan(node, merger, family, grouping))
    return plans
