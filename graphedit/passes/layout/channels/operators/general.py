"""Any operator whose axes rule says how its settings follow: it runs once for each piece."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.ops.axes import Axes, Settings
from graphedit.ops.call import UnknownError
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.channels import weights
from graphedit.passes.layout.channels.converting import Stored
from graphedit.passes.layout.channels.forms import CHANNELS, numbers, plain, repeats
from graphedit.passes.layout.channels.frames import Frame, Operand
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.channels.survey import Leave
    from graphedit.passes.layout.channels.workspace import Workspace

# The most elements of a constant that is repeated to suit a slot.
_LARGEST_REPEATED = 2**18


def operands_of(node: Node, axes: Axes) -> dict[int, Operand]:
    """Those that the layout bears on. A single number suits any."""
    found = {i: Operand(node.inputs[i], axes.inputs[i] or ()) for i in axes.moving_inputs}
    return {i: own for i, own in found.items() if own.labels or not axes.broadcasts}


def leading(space: Workspace, operands: list[Operand]) -> Operand:
    """The one whose form the others take: the largest, and then the most orderly."""

    def merit(operand: Operand) -> tuple[int, ...]:
        form = space.stored(operand.tensor).form
        axes = len({digit.role for digit in form.digits})
        is_convolved = operand.tensor in space.convolved
        return is_convolved, axes, len(form.apart), -len(form.joined().stored)

    return max(operands, key=merit)


def _covering(frame: Frame, operands: list[Operand], leave: Leave) -> Frame:
    """With the digits that only other operands have."""
    sizes, varied = dict(frame.sizes), {}
    for operand in operands:
        for label, size in operand.sizes.items():
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
            if size != 1:
                varied[label] = sizes[label]
    frame = Frame(frame.form, sizes)
    for digit in repeats(frame.form, varied) if len(operands) > 1 else ():
        is_head = digit != frame.whole(digit.role) or all(frame.form.slots)
        if is_head and leave.may_part:
            frame = frame._replace(form=frame.form.with_apart([digit]))
        else:
            require(digit == frame.whole(digit.role) and len(frame.form.slots) == 4)
            frame = frame.adding([digit.role])
    return frame


def _is_stretched_in_part(frame: Frame, operand: Operand, place: int) -> bool:
    return len({operand.varies_along(digit.role) for digit in frame.form.slots[place]}) > 1


def _with_heads_apart(frame: Frame, operands: list[Operand]) -> Frame:
    """A rotary table has no heads, and cannot be stretched along part of the channels."""
    if len(frame.form.slots) != 4:
        return frame
    for operand in operands:
        while _is_stretched_in_part(frame, operand, CHANNELS):
            frame = frame._replace(form=frame.form.with_apart(frame.form.slots[CHANNELS][:1]))
    return frame


def _is_misfit(frame: Frame, operand: Operand) -> bool:
    return any(_is_stretched_in_part(frame, operand, i) for i in range(len(frame.form.slots)))


def _repeated(space: Workspace, frame: Frame, operand: Operand) -> list[Tensor]:
    """A constant that is stretched along only some digits of a slot."""
    own = frame.for_sizes(operand.sizes)
    slots = [whole if part else () for whole, part in zip(frame.form.slots, own.slots, strict=True)]
    wanted = own._replace(slots=tuple(slots))
    require(operand.tensor.is_constant and math.prod(numbers(wanted.digits)) <= _LARGEST_REPEATED)
    source = plain(tracing.sizes_of(operand.tensor)).renamed(operand.labels)
    pieces = weights.pieces_of(space.maker, operand.tensor, source, wanted)
    return list(map(Stored(own, pieces).piece, frame.form.indices()))


def frame_for(space: Workspace, axes: Axes, operands: list[Operand], leave: Leave) -> Frame:
    frame = _covering(leading(space, operands).frame(space), operands, leave)
    fixed = (
        label for index in axes.fixed_inputs for label in (*axes.inputs, None, None)[index] or ()
    )
    frame = frame.isolating(axes.worked_on.union(fixed), may_part=leave.may_part)
    return _with_heads_apart(frame, operands) if leave.may_part else frame


def _settings(node: Node, axes: Axes, frame: Frame) -> Settings:
    labels, follow = frame.labels(), axes.follow
    assert follow is not None
    try:
        settings = dict(follow(labels, labels))
    except UnknownError:
        raise DeclinedError("it cannot work on these axes") from None
    require([] not in settings.values(), "an empty list often means all")
    return settings | ({"keepdims": 1} if node.argument("keepdims") == 0 else {})


def cross(space: Workspace, node: Node, axes: Axes, leave: Leave) -> None:
    operands = operands_of(node, axes)
    require(operands and len(set(axes.outputs)) == 1 and None not in node.outputs)
    frame = frame_for(space, axes, list(operands.values()), leave)
    run(space, node, axes, frame, _settings(node, axes, frame), leave)


def run(
    space: Workspace, node: Node, axes: Axes, frame: Frame, settings: Settings, leave: Leave
) -> None:
    """Build the node for each piece, on operands in this frame."""
    operands = operands_of(node, axes)
    forms = [frame.form_of(Operand(tensor, axes.outputs[0])) for tensor in node.outputs]
    if not leave.may_spend:
        computed = (own for own in operands.values() if not space.stored(own.tensor).is_weight)
        require(all(space.is_free(own.tensor, frame.form_of(own)) for own in computed))
    count = math.prod(numbers(frame.form.apart))
    columns: list[list[Any]] = []
    for index, tensor in enumerate(node.inputs):
        if (operand := operands.get(index)) is None or _suits_any(operand, axes, frame):
            columns.append([tensor and space.restore(tensor)] * count)
        elif _is_misfit(frame, operand):
            columns.append(_repeated(space, frame, operand))
        else:
            columns.append(frame.fetch(space, operand))
    made = {
        row: _outputs(space, node, row, settings)
        for row in dict.fromkeys(zip(*columns, strict=True))
    }
    is_convolved = any(own.tensor in space.convolved for own in operands.values())
    for index, (tensor, form) in enumerate(zip(node.outputs, forms, strict=True)):
        pieces = tuple(made[row][index] for row in zip(*columns, strict=True))
        space.put(tensor, Stored(form, pieces), is_convolved=is_convolved)


def _suits_any(operand: Operand, axes: Axes, frame: Frame) -> bool:
    is_number = operand.tensor.is_constant and set(operand.sizes.values()) == {1}
    return axes.broadcasts and is_number and len(operand.labels) <= len(frame.form.slots)


def _outputs(space: Workspace, node: Node, row: tuple[Any, ...], settings: Settings) -> list[Any]:
    earlier = (
        tracing.maker(row[0], "DequantizeLinear") if node.op_type == "QuantizeLinear" else None
    )
    if earlier is not None and _undoes(node, earlier):
        return [earlier.inputs[0]]
    return list(space.maker.like(node, row, settings).outputs)


def _undoes(quantizer: Node, dequantizer: Node) -> bool:
    """A quantizer puts such a pair around each layout node. Without that, it has nothing to do."""
    ours, theirs = (tracing.operands(node)[1:] for node in (quantizer, dequantizer))
    if len(ours) != 2 or len(theirs) != 2 or ours[1].dtype not in (np.int8, np.uint8):
        return False
    return ours[0].dtype == np.float32 and all(
        a.is_constant
        and b.is_constant
        and a.dtype == b.dtype
        and a.shape == b.shape == ()
        and a.value == b.value
        for a, b in zip(ours, theirs, strict=True)
    )


def cross_alone(space: Workspace, node: Node, data: Tensor) -> None:
    """An element-wise node whose other operands are numbers, on its data at any rank."""
    stored = space.stored(data)
    require(len(node.outputs) == 1 and tracing.same_sizes(data, node.output))
    others = [tensor for tensor in tracing.operands(node) if tensor is not data]
    require(all(len(tracing.sizes_of(tensor)) <= len(stored.form.slots) for tensor in others))
    rows = [
        [piece if t is data else t and space.restore(t) for t in node.inputs]
        for piece in stored.pieces
    ]
    pieces = tuple(space.maker.like(node, row).output for row in rows)
    space.put(node.output, Stored(stored.form, pieces), is_convolved=False)
