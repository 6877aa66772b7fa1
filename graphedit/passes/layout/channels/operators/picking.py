"""Picking and joining along an axis whose entries can be pieces, which takes no node.

Such an axis holds heads, or the queries, keys and values of one layer.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.ops.axes import Axes, labels
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.views import Digit
from graphedit.passes.layout.channels.converting import Stored
from graphedit.passes.layout.channels.forms import CHANNELS, Form, numbers
from graphedit.passes.layout.channels.frames import Frame, Operand
from graphedit.passes.layout.channels.operators.general import leading
from graphedit.passes.layout.channels.workspace import Workspace, producer
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.channels.survey import Leave

# Outside attention, as for the two halves of a gate.
_FEW = 4
# For each entry along the axis, its pieces.
Entries = list[tuple["Tensor", ...]]


def _others(frame: Frame, label: int, leave: Leave) -> Form | None:
    """The form of one entry along the axis, if it is as well to have the entries apart."""
    form, size = frame.form, frame.sizes[label]
    if not isinstance(size, int) or len(form.slots) != 4:
        return None
    rest = form.without(lambda digit: digit.role == label)
    if any(digit.role == label for digit in form.apart):
        return rest
    roles = [digit.role for digit in form.slots[CHANNELS]]
    if label not in roles or len(set(roles)) == 1 or not (leave.may_part or size <= _FEW):
        return None
    # Part of it is the tokens, as in the shift of relative positions. Those are too many to part.
    if sum(digit.role == label for digit in form.stored) > roles.count(label):
        return None
    if roles[-1] == label:  # A pair is cut in steps. Anything longer is a head's channels.
        return rest if size == 2 and leave.may_part else None
    outer = form.slots[CHANNELS][: roles.index(label)]
    return rest.with_apart(outer) if leave.may_part or not outer else None


def _entries(space: Workspace, operand: Operand, frame: Frame, label: int) -> Entries:
    (size,) = numbers([Digit(label, operand.sizes[label])])
    form = Form(frame.form.slots).with_apart([Digit(label, size), *frame.form.apart])
    pieces = Frame(form, frame.sizes | {label: size}).fetch(space, operand)
    each = len(pieces) // size
    return [tuple(pieces[start : start + each]) for start in range(0, len(pieces), each)]


def _put(space: Workspace, result: Operand, frame: Frame, label: int, entries: Entries) -> None:
    form = Form(frame.form.slots).with_apart([Digit(label, len(entries)), *frame.form.apart])
    own = Frame(form, frame.sizes | {label: len(entries)}).form_of(result)
    space.successors[producer(result.tensor)] = None
    space.put(result.tensor, Stored(own, tuple(piece for entry in entries for piece in entry)))


def _setting(node: Node, name: str) -> list[int]:
    found = tracing.whole_numbers(node.argument(name, [1]))
    require(found is not None and len(found) == 1, f"its {name} is not one constant")
    return found or []


def _chosen(node: Node, label: int, size: int) -> Sequence[Sequence[int]]:
    """The positions that each output takes."""
    if node.op_type == "Split":
        counts = numbers(Digit(label, tracing.sizes_of(t)[label]) for t in node.outputs)
        return [range(*ends) for ends in pairwise([0, *accumulate(counts)])]
    if node.op_type == "Slice":
        start, end, step = (_setting(node, name)[0] for name in ("starts", "ends", "steps"))
        require(step > 0)
        return [range(size)[start:end:step]]
    indices: Any = node.inputs[1]
    require(indices.is_constant and indices.value.ndim < 2 and 0 < indices.value.size <= 4 * size)
    require(-size <= indices.value.min() and indices.value.max() < size)
    return [np.ravel(indices.value).tolist()]


def pick_pieces(space: Workspace, node: Node, axes: Axes, leave: Leave) -> None:
    """For a Slice, a Split or a Gather."""
    require(len(axes.worked_on) == 1 and None not in node.outputs)
    (label,), data = axes.worked_on, Operand(node.inputs[0], axes.inputs[0] or ())
    frame = data.frame(space)
    others = _others(frame, label, leave)
    require(others is not None)
    chosen = _chosen(node, label, numbers([frame.whole(label)])[0])
    require(all(chosen))
    frame = frame._replace(form=others or frame.form)
    entries = _entries(space, data, frame, label)
    # A Gather's indices have a label of their own.
    own = tuple(label if known not in data.labels else known for known in axes.outputs[0])
    for tensor, positions in zip(node.outputs, chosen, strict=True):
        _put(space, Operand(tensor, own), frame, label, [entries[at] for at in positions])


def join_pieces(space: Workspace, node: Node, axes: Axes, leave: Leave) -> None:
    """For a Concat."""
    (label,), own = axes.worked_on, axes.outputs[0]
    operands = [Operand(tensor, own) for tensor in node.inputs]
    frame = leading(space, operands).frame(space)
    is_stack = not any(operand.varies_along(label) for operand in operands)
    is_parted = leave.may_part and len(operands) == 2 and label == own[-1]
    others = frame.form if is_stack and is_parted else _others(frame, label, leave)
    require(others is not None and leave.may_spend)
    frame = frame._replace(form=others or frame.form)
    entries = [entry for operand in operands for entry in _entries(space, operand, frame, label)]
    _put(space, Operand(node.output, own), frame, label, entries)


def cross_gather(space: Workspace, node: Node, axes: Axes, leave: Leave) -> None:
    """With one index or a list of them, so that the four axes stay."""
    (label,), (source, indices) = axes.worked_on, node.inputs
    data, rank = Operand(source, axes.inputs[0] or ()), len(tracing.sizes_of(indices))
    frame = data.frame(space).isolating([label], may_part=leave.may_part)
    require(rank < 2 and (leave.may_spend or space.is_free(source, frame.form_of(data))))
    own = labels(len(data.labels)) if rank else axes.outputs[0]
    form, place, maker = (
        frame.form_of(Operand(node.output, own)),
        frame.labels().index(label),
        space.maker,
    )
    value = inference.proved(indices).values
    if not rank and value and isinstance(at := value[0], int):
        end = at + 1 or np.iinfo(np.int64).max
        pieces = [maker.slice(piece, place, at, end) for piece in frame.fetch(space, data)]
    else:
        listed = space.restore(indices)
        listed = listed if rank else maker.reshape(listed, (), (1,))
        pieces = [maker.once("Gather", t, listed, axis=place) for t in frame.fetch(space, data)]
    space.put(node.output, Stored(form, tuple(pieces)))
