"""Sequences and optionals, dissolved into the tensors that they hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import wiring
from graphedit.passes.common import is_built_in, replacing
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets import applying
from graphedit.targets.lowerings.control import bodies, branches, items, loops
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.linear.arranging import moved, reshaped
from graphedit.targets.lowerings.movement.cutting import joined
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    is_wanted,
    optional_input,
    rank_of,
    setting,
)
from graphedit.targets.lowerings.registry import Lowering, lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_ITEMS = "Slice? Gather? Unsqueeze? Concat?"
# They hand on what they get, and leave the reading to others.
_PASSING = ("SequenceInsert", "SequenceErase", "Optional", "Identity")


def _unstacked(sequence: Tensor) -> Node | None:
    """The node that made it, if that gave each position along an axis an item."""
    maker = items.maker_of(sequence)
    is_split = maker is not None and maker.op_type == "SplitToSequence"
    return maker if is_split and maker and optional_input(maker, 1) is None else None


@lowering("SequenceAt", makes=f"{_ITEMS} Reshape?")
def item_of_sequence(op: Builder, node: Node) -> Any:
    """The item itself; for a computed position, a Gather among items of one shape."""
    sequence, position = node.inputs
    if (split := _unstacked(sequence)) and not (
        split.inputs[0].is_static and Known().number(position) is not None
    ):
        place = reshaped(op, position, [1] * setting(split, "keepdims", 1))
        return op.Gather(split.inputs[0], place, axis=setting(split, "axis", 0))
    held = items.of(sequence)
    if Known().number(position) is not None:
        return held[items.position(node, 1, len(held), 0)](op)
    afford(nodes=2 * len(held))
    tensors = [item(op) for item in held]
    shapes = {inference.proved(tensor).dims for tensor in tensors}
    is_even = len(shapes) == 1 and inference.proved(tensors[0]).is_complete
    require(is_even, "its position is computed, and the items are not proved to have one shape")
    return op.Gather(loops.stacked(op, tensors, 0), reshaped(op, position, []))


@lowering("SequenceLength", makes="Shape? Gather?")
def length_of_sequence(op: Builder, node: Node) -> Any:
    """The number of items."""
    if (split := _unstacked(node.inputs[0])) is None:
        return np.array(len(items.of(node.inputs[0])), np.int64)
    return op.Gather(op.Shape(split.inputs[0]), setting(split, "axis", 0))


@lowering("ConcatFromSequence", makes=f"{_ITEMS} Transpose?")
def concat_of_items(op: Builder, node: Node) -> Any:
    """A Concat of the items."""
    axis, adds_axis = setting(node, "axis"), setting(node, "new_axis", 0)
    split = _unstacked(node.inputs[0])
    if split is not None and adds_axis and not setting(split, "keepdims", 1):
        whole = split.inputs[0]
        source, destination = (axis_of(whole, each) for each in (setting(split, "axis", 0), axis))
        return moved(op, whole, rank_of(whole), source, destination)
    held = items.of(node.inputs[0])
    require(held, "its sequence is empty")
    afford(nodes=2 * len(held))
    tensors = [item(op) for item in held]
    return loops.stacked(op, tensors, axis) if adds_axis else joined(op, tensors, axis)


@lowering("SequenceMap", makes=f"SequenceConstruct? {_ITEMS}", nests=True)
def map_unrolled(op: Builder, node: Node) -> Any:
    """A copy of the body for each item."""
    count = len(items.of(node.inputs[0]))
    require(count > 0, "its sequence is empty")
    columns = [None if tensor.dtype is not None else items.of(tensor) for tensor in node.inputs]
    require(all(c is None or len(c) == count for c in columns), "its sequences differ in length")
    body = bodies.taken_from(node)["body"]
    body.afford(count, len(columns))
    operands = list(zip(node.inputs, columns, strict=True))
    turns = [
        body.copy(turn, [tensor if held is None else held[turn](op) for tensor, held in operands])
        for turn in range(count)
    ]
    results = enumerate(zip(*turns, strict=True))
    return [op.SequenceConstruct(*made) if is_wanted(node, i) else None for i, made in results]


@lowering("OptionalHasElement", makes="")
def whether_optional_holds(op: Builder, node: Node) -> Any:
    """True or false, if it is known what made the optional."""
    return np.array(items.content(optional_input(node, 0)) is not None)


@lowering("OptionalGetElement", makes="")
def content_of_optional(op: Builder, node: Node) -> Any:
    """What the optional was made of."""
    held = items.content(node.inputs[0])
    require(held is not None, "its optional is empty")
    return held


_READING: dict[str, Lowering] = {
    each.operators[0]: each
    for each in (
        item_of_sequence,
        length_of_sequence,
        concat_of_items,
        map_unrolled,
        whether_optional_holds,
        content_of_optional,
        loops.loop_unrolled,
        branches.if_decided,
    )
}


def _downstream(tensor: Tensor) -> tuple[list[Node], list[Node]]:
    """The nodes that only hand it on, and those that read it or whose bodies return it."""
    passing: dict[Node, None] = {}
    readers: set[Node] = set()
    pending = [tensor]
    while pending:
        held = pending.pop()
        for scope in scopes.exports(held):
            owner = scope.parent
            if owner is None or scopes.encloses(scope, tensor.graph):
                raise DeclinedError(f"{held.name!r} is an output, and keeps its type")
            readers.add(owner)
        for node in held.consumers:
            if not scopes.is_op(node, *_PASSING):
                readers.add(node)
            elif node not in passing:
                passing[node] = None
                pending.append(node.output)
    return list(passing), scopes.in_order(readers)


def _replace(reader: Node) -> None:
    if reader.op_type not in _READING or not is_built_in(reader):
        raise DeclinedError(f"{scopes.label(reader)} takes it as it is")
    with replacing(reader) as replacement:
        replacement.finish(applying.results_of(_READING[reader.op_type], replacement))


@lowering(
    "SplitToSequence",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceInsert",
    "SequenceErase",
    "Optional",
    makes=_ITEMS,
    nests=True,
)
def container_dissolved(op: Builder, node: Node) -> Any:
    """Nothing: its readers take the tensors themselves, and loops that carry it are unrolled."""
    read: list[Tensor] = []
    while (found := _downstream(node.output))[1]:
        for reader in found[1]:
            read += scopes.reads(reader)
            has_bodies = bool(reader.subgraphs)
            _replace(reader)
            if has_bodies:  # Its copies read it too, and come first.
                break
    read += [tensor for each in found[0] for tensor in scopes.reads(each)]
    wiring.drop_if_dead(found[0])
    own = {node.output, *node.inputs}
    makers = [t.producer for t in read if not reading.is_removed(t) and t not in own]
    wiring.drop_if_dead(makers, upstream=True)
    return None
