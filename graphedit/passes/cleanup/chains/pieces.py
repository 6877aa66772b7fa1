"""Chains of nodes that cut tensors, join them or pad them."""

from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING, cast

import numpy as np

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import wiring
from graphedit.edits.nodes import editing
from graphedit.ops import facts
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.known import TO_THE_END, Cut
from graphedit.passes.cleanup.no_ops import bypass
from graphedit.passes.common import absorb, only_reader, replacing
from graphedit.passes.fusions.tracing import is_op
from graphedit.passes.steps import at
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import Size, at_most

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_END = 2**63 - 1
# Each reader of a Concat goes through its inputs.
_MOST_PARTS = 256
# And each reader of a Slice through the others.
_FEW_READERS = 8
# onnxruntime can slice more types than it can split.
_SPLIT_TYPES = (np.float32, np.float16, np.int32, np.int64)


def _fixed_cuts(node: Node) -> dict[int, Cut]:
    found = known.cuts(node)
    require(all(facts.integers(cut) for cut in found.values()), "a bound is computed")
    return found


def _only_cut(node: Node) -> tuple[int, Cut]:
    found = known.cuts(node)
    require(len(found) == 1, "it cuts several axes")
    return found.popitem()


def _slice(node: Node, source: Tensor, cuts: dict[int, Cut]) -> None:
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    if node.graph.opset < 10:
        node.replace("Slice", source, starts=starts, ends=ends, axes=list(cuts))
    else:
        node.replace(
            "Slice", source, starts, ends, list(cuts), None if set(steps) == {1} else steps
        )


def _composed(first: Cut, second: Cut, size: Size | None) -> Cut:
    if (outer := first.indices(size)) is not None and (inner := second.indices(len(outer))):
        taken = outer[inner.start : inner.stop : inner.step]
        return Cut(taken[0], taken[-1] + 1, taken.step if len(taken) > 1 else 1)
    start, end, step, later, until, stride = cast("tuple[int, ...]", (*first, *second))
    require(step == 1 and stride > 0 and min(start, later) >= 0, "it depends on the size")
    require(start + later < TO_THE_END, "it starts past any end")
    if until >= TO_THE_END:
        return Cut(start + later, end, stride)
    if until < 0:
        require(
            not 0 <= end < TO_THE_END and min(end, until) > -TO_THE_END, "it depends on the size"
        )
        return Cut(start + later, until + min(end, 0), stride)
    require(end >= 0, "it depends on the size")
    return Cut(start + later, min(end, start + until), stride)


def _cuts_of_both(earlier: Node, later: Node) -> dict[int, Cut]:
    source, cuts = earlier.inputs[0], _fixed_cuts(earlier)
    for axis, cut in _fixed_cuts(later).items():
        size = known.size_along(source, axis)
        cuts[axis] = _composed(cuts[axis], cut, size) if axis in cuts else cut
    return cuts


@at("Slice")
def two_slices(node: Node) -> None:
    """The first goes if a few Slices are all that read it, as in a YOLO's space to depth."""
    middle = node.inputs[0]
    if (earlier := known.link(node, middle, "Slice")) is None or middle.is_output:
        return
    require(len(readers := list(reading.uses(middle))) <= _FEW_READERS)
    for other in readers:
        is_slice = is_op(other, "Slice") and middle not in other.inputs[1:]
        require(is_slice and known.link(other, middle, "Slice") and _cuts_of_both(earlier, other))
    _slice(node, earlier.inputs[0], _cuts_of_both(earlier, node))


@at("Squeeze")
def slice_of_one_index(node: Node) -> None:
    """It becomes a Gather, but not along the last of several axes, where that is slower."""
    if (earlier := known.private_link(node, node.inputs[0], "Slice")) is None:
        return
    source, (axis, (start, _, step)) = earlier.inputs[0], _only_cut(earlier)
    squeezed = [known.axis_of(source, each) for each in known.fixed(node, "axes")]
    own = known.sizes(source)
    if squeezed != [axis] or step != 1 or not isinstance(start, int) or 0 < axis == len(own) - 1:
        return
    # A Slice forgives a start before the first element, and a Gather does not.
    if start >= -1 or at_most(-start, own[axis]):
        node.replace("Gather", source, np.array(start, np.int64), axis=axis)


def _only_index(node: Node) -> int:
    """What a Gather takes, if that is one fixed index."""
    index = known.uniform(node.inputs[1]) if known.count(node.inputs[1]) == 1 else None
    require(isinstance(index, int), "its indices are computed")
    return int(index or 0)


@at("Unsqueeze")
def gather_that_keeps_its_axis(node: Node) -> None:
    earlier = known.private_link(node, node.inputs[0], "Gather")
    if earlier is None or known.dims(earlier.inputs[1]) != ():
        return
    source = earlier.inputs[0]
    axis = known.axis_of(source, earlier.argument("axis"))
    if [known.axis_of(source, each) for each in known.fixed(node, "axes")] == [axis]:
        node.replace("Gather", source, [_only_index(earlier)], axis=axis)


@at("Gather")
def gather_from_one(node: Node) -> None:
    """From an axis of size 1 it is a Squeeze, which copies nothing and joins other chains."""
    source, indices = node.inputs
    if 1 in (known.dims(source) or ()) and known.dims(indices) == () and known.is_plain(node):
        axis = known.axis_of(source, node.argument("axis"))
        if known.size_along(source, axis) == 1 and _only_index(node) in (0, -1):
            node.replace("Squeeze", source, axes=[axis])


def _joined_axis(node: Node) -> int:
    """Of a Concat or a Split."""
    return known.axis_of(node.outputs[0], node.argument("axis"))


def _borders(concat: Node, axis: int) -> list[Size]:
    """Where each input starts, and where the last ends."""
    whole = known.sizes(concat.output)
    lengths = []
    for part in map(known.sizes, concat.inputs):
        # onnxruntime passes over an empty input whatever its other sizes are.
        require(part[:axis] + part[axis + 1 :] == whole[:axis] + whole[axis + 1 :], "sizes differ")
        require(len(part) == len(whole), "ranks differ")
        lengths.append(part[axis])
    return [0, *accumulate(lengths)]


def _position(index: Size, total: Size) -> Size:
    if at_most(TO_THE_END, index) or at_most(total, index):
        return total
    if at_most(0, index):
        return index
    require(at_most(index, -1) and at_most(0, index + total), "it depends on the size")
    return index + total


def _take_from(node: Node, part: Tensor, axis: int, start: int, end: int) -> None:
    """Have a Slice or a Gather take these indices of another tensor."""
    if node.op_type == "Slice":
        _slice(node, part, {axis: Cut(start, end, 1)})
    elif (shape := known.dims(node.inputs[1])) == (1,) and known.size_along(part, axis) == 1:
        bypass(node, part)
    else:
        indices = np.full(facts.integers(shape) or (), start, np.int64)
        node.replace("Gather", part, indices, axis=axis)


@at("Slice", "Gather")
def piece_of_concat(node: Node) -> None:
    """Whole inputs of a Concat, or a piece of one, are taken from there."""
    concat = known.link(node, node.inputs[0], "Concat")
    if concat is None or len(concat.inputs) > _MOST_PARTS:
        return
    if node.op_type == "Slice":
        axis, cut = _only_cut(node)
    else:
        index, axis = _only_index(node), known.axis_of(concat.output, node.argument("axis"))
        cut = Cut(index, index + 1 or _END, 1)
    require(axis == _joined_axis(concat) and cut.step == 1, "it cuts across the inputs")
    borders, parts = _borders(concat, axis), concat.inputs
    start, end = (_position(index, borders[-1]) for index in cut[:2])
    if node.op_type == "Slice" and start in borders and end in borders:
        taken = parts[borders.index(start) : borders.index(end)]
        if len(taken) == 1:
            bypass(node, taken[0])
        elif taken and known.private_link(node, concat.output, "Concat"):
            node.replace("Concat", *taken, axis=axis)
        return
    for part, low, high in zip(parts, borders, borders[1:], strict=False):
        inside = facts.integers((start - low, end - low))
        if inside and 0 <= inside[0] < inside[1] and at_most(end, high):
            _take_from(node, part, axis, *inside)
            return


@at("Split")
def split_of_concat(node: Node) -> None:
    concat, results = known.link(node, node.inputs[0], "Concat"), node.outputs
    if concat is None or len(concat.inputs) != len(results) or None in results:
        return
    if any(t.is_output or reading.is_annotated(t) for t in results):
        return
    if all(map(known.same_shape, concat.inputs, results)):
        require(_joined_axis(node) == _joined_axis(concat), "it cuts across the inputs")
        node.replace_with(*concat.inputs)


def _is_along(node: Node, other: Node) -> bool:
    return node.argument("axis") == other.argument("axis") or _joined_axis(node) == _joined_axis(
        other
    )


def _inner_concat(node: Node, part: Tensor) -> Node | None:
    inner = known.private_link(node, part, "Concat")
    return inner if inner and node.inputs.count(part) == 1 and _is_along(node, inner) else None


@at("Concat")
def nested_concats(node: Node) -> None:
    """The outermost takes in all the others at once, or a long run would cost its square."""
    outer = only_reader(node.output)
    if outer is not None and is_op(outer, "Concat") and _inner_concat(outer, node.output):
        return
    parts, pending = [], [(node, part) for part in reversed(node.inputs)]
    while pending:
        reader, part = pending.pop()
        if inner := _inner_concat(reader, part):
            pending += [(inner, each) for each in reversed(inner.inputs)]
        else:
            parts.append(part)
    if parts != list(node.inputs):
        node.replace("Concat", *parts, **node.attrs)


@at("Concat")
def concat_of_split(node: Node) -> None:
    parts = list(node.inputs)
    for index, part in enumerate(parts):
        if part.producer is None or part is not part.producer.outputs[0]:
            continue
        split = known.link(node, part, "Split")
        place = slice(index, index + len(split.outputs) if split else index)
        if split and parts[place] == list(split.outputs) and _is_along(node, split):
            parts[place] = split.inputs[:1]
            if len(parts) == 1:
                bypass(node, parts[0])
            else:
                node.replace("Concat", *parts, **node.attrs)
            return


@at("Split")
def two_splits(node: Node) -> None:
    earlier = known.private_link(node, node.inputs[0], "Split")
    if earlier is None or not _is_along(node, earlier):
        return
    axis, olds = _joined_axis(node), list(earlier.outputs)
    place = olds.index(node.inputs[0])
    olds[place : place + 1] = node.outputs
    lengths = facts.integers([t and known.size_along(t, axis) for t in olds])
    if lengths is not None and not any(map(reading.is_annotated, olds)):
        with replacing(earlier) as replacement:
            parts = node.graph.op.Split(earlier.inputs[0], axis=axis, split=list(lengths))
            parts = parts if len(olds) > 1 else [parts]
            replacement.finish_match(olds, parts, [node, earlier])
            wiring.drop_if_dead([node, earlier])


def _stretch(node: Node, source: Tensor) -> tuple[int, range] | None:
    """The axis and the indices of a Slice that a Split could stand for."""
    if not is_op(node, "Slice") or node.inputs[0] is not source or not known.is_plain(node):
        return None
    # The chain that it begins saves more.
    if is_op(only_reader(node.output), "Slice", "Squeeze"):
        return None
    try:
        axis, cut = _only_cut(node)
    except DeclinedError:
        return None
    taken = cut.indices(known.size_along(source, axis))
    return (axis, taken) if taken and taken.step == 1 else None


@at("Slice")
def slices_as_split(node: Node) -> None:
    """Slices that share out an axis between them."""
    source = node.inputs[0]
    if len(reading.uses(source)) < 2 or source.is_constant or source.dtype not in _SPLIT_TYPES:
        return
    # Lists of sizes are left as Slices, which inference can follow.
    if len(known.dims(source) or ()) < 2 or not (own := _stretch(node, source)) or own[1].start:
        return
    axis, chosen, ends = own[0], [node], [own[1].stop]
    by_start: dict[int, tuple[Node, int]] = {}
    for reader in scopes.readers(source):
        other = reader.graph is node.graph and _stretch(reader, source)
        if other and other[0] == axis:
            by_start.setdefault(other[1].start, (reader, other[1].stop))
    while ends[-1] in by_start:
        reader, end = by_start[ends[-1]]
        chosen.append(reader)
        ends.append(end)
    if len(chosen) < 2 or ends[-1] != known.size_along(source, axis):
        return
    with editing(node, "replace"):
        with replacing(node) as replacement:
            parts = node.graph.op.Split(source, axis=axis, split=np.diff([0, *ends]).tolist())
            replacement.finish(parts[:1])
        for reader, part in zip(chosen[1:], parts[1:], strict=True):
            absorb(reader, part)


def _padding(node: Node) -> tuple[list[int], tuple[object, ...]]:
    """How much it adds at each side of each axis, and with what."""
    pads, mode = known.fixed(node, "pads"), node.argument("mode")
    require(min(pads, default=-1) >= 0 and mode in ("constant", "edge"), "it crops or mirrors")
    require(len(node.inputs) < 4 or node.inputs[3] is None, "it names its axes")
    fill = known.listed(node, "constant_value" if node.graph.opset >= 11 else "value")
    return list(pads), (mode, *(fill or [0]))


@at("Pad")
def two_pads(node: Node) -> None:
    if (earlier := known.private_link(node, node.inputs[0], "Pad")) is None:
        return
    (first, filling), (second, later_filling) = _padding(earlier), _padding(node)
    if filling == later_filling and len(first) == len(second):
        with editing(node, "merge"):
            node.set_input(0, earlier.inputs[0]).set_attrs(pads=np.add(first, second).tolist())
