"""What a sequence or an optional holds, found by following it back to where it was made."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from onnx import TypeProto

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.passes.common import is_built_in
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.movement.cutting import cut
from graphedit.targets.lowerings.operands import afford, axis_of, optional_input, setting, size_of

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# Builds the tensor, so that only those that are read cost a node.
Item = Callable[["Builder"], Any]


def maker_of(tensor: Tensor) -> Node | None:
    """ONNX's own node that makes it, past any Identity."""
    while (node := tensor.producer) is not None and is_built_in(node):
        if node.op_type != "Identity":
            return node
        tensor = node.inputs[0]
    return None


def content(optional: Tensor | None) -> Tensor | None:
    """None if it is empty. From opset 18, anything else may stand for an optional that holds it."""
    if optional is None:
        return None
    maker = maker_of(optional)
    if maker is not None and maker.op_type == "Optional":
        held: Tensor | None = optional_input(maker, 0)
        return held
    fact = inference.proved(optional)
    is_plain = fact.elem or (
        fact.other and not TypeProto.FromString(fact.other).HasField("optional_type")
    )
    require(is_plain, f"it is not known whether {optional.name!r} holds anything")
    return optional


def position(node: Node, index: int, count: int, default: int) -> int:
    """Counted from the front. An insertion may be at `count`."""
    tensor = optional_input(node, index)
    place = default if tensor is None else Known().number(tensor)
    if place is None:
        raise DeclinedError(f"the position that {scopes.label(node)} gets is not known")
    end = count + (node.op_type == "SequenceInsert")
    require(-count <= place < end, f"{scopes.label(node)} is past the end of its sequence")
    return place + count * (place < 0)


def _held(tensor: Tensor) -> Item:
    return lambda _: tensor


def _pieces(node: Node) -> list[Item]:
    """Of a SplitToSequence."""
    whole, split = node.inputs[0], optional_input(node, 1)
    axis = axis_of(whole, setting(node, "axis", 0))
    sizes = [1] if split is None else Known().numbers(split)
    if sizes is None:
        raise DeclinedError(f"the sizes that {scopes.label(node)} splits into are not known")
    if split is None or split.proved_shape == ():
        require(sizes[0] > 0, f"{scopes.label(node)} splits into nothing")
        total = size_of(whole, axis)
        afford(nodes=total // sizes[0])
        edges = [*range(0, total, sizes[0]), total]
    else:
        edges = [0, *accumulate(sizes)]
    drops_axis = split is None and not setting(node, "keepdims", 1)

    def piece(start: int, end: int) -> Item:
        if drops_axis:
            return lambda op: op.Gather(whole, start, axis=axis)
        return lambda op: cut(op, whole, axis, start, end)

    return [piece(start, end) for start, end in pairwise(edges)]


def of(sequence: Tensor) -> list[Item]:
    changes = []
    while scopes.is_op(node := maker_of(sequence), "SequenceInsert", "SequenceErase") and node:
        changes.append(node)
        sequence = node.inputs[0]
    if node is None or node.op_type not in (
        "SplitToSequence",
        "SequenceConstruct",
        "SequenceEmpty",
    ):
        raise DeclinedError(f"it is not known how many tensors {sequence.name!r} holds")
    items = _pieces(node) if node.op_type == "SplitToSequence" else list(map(_held, node.inputs))
    for change in reversed(changes):
        if change.op_type == "SequenceInsert":
            items.insert(position(change, 2, len(items), len(items)), _held(change.inputs[1]))
        else:
            del items[position(change, 1, len(items), -1)]
    return items
