"""Booleans as the numbers 0 and 1, without a Cast to bool and back between two operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.ops import Trait
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import broadcasts_to, bypass
from graphedit.passes.common import only_reader, replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.steps import at
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.intervals import interval_of
from graphedit.targets.lowerings.elementwise.numbers import cast

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_MOST_MOVES = 8


def _way_from_numbers(flags: Tensor) -> list[Node]:
    """The Cast that made them of numbers, and the nodes that have moved them since, if any did."""
    way: list[Node] = []
    while len(way) < _MOST_MOVES and (node := flags.producer) and tracing.is_op(node, node.op_type):
        is_move = len(node.outputs) == 1 and constants.entry_of(node).has(Trait.MOVES_DATA)
        if not is_move and node.op_type != "Cast":
            break
        way, flags = [node, *way], node.inputs[0]
        if flags.dtype != np.bool_:
            return way if node.op_type == "Cast" else []
    return []


def _moved(op: Builder, numbers: Tensor, way: list[Node]) -> Tensor:
    for node in way:
        if node.op_type != "Cast":
            numbers = op(node.op_type, numbers, *node.inputs[1:], attrs=node.attrs)
    return numbers


def as_numbers(op: Builder, flags: Tensor, dtype: Any = np.float32) -> Any:
    way = _way_from_numbers(flags)
    if way and interval_of(source := way[0].inputs[0]).is_flag:
        return cast(op, _moved(op, source, way), dtype)
    return op.Cast(flags, to=dtype)


def is_nonzero(op: Builder, integers: Tensor) -> Any:
    """0 or 1, in float32."""
    numbers = cast(op, integers, np.float32)
    return op.Clip(numbers * numbers, min=0, max=1)


@at("Cast")
def cast_of_numbers_as_flags(node: Node) -> None:
    """Whole numbers need not become booleans on their way to being zeros and ones."""
    (flags,), op = node.inputs, node.graph.op
    if not _gives_numbers(node) or not (way := _way_from_numbers(flags)) or flags.dtype != np.bool_:
        return
    source = way[0].inputs[0]
    values = interval_of(source)
    is_private = all(only_reader(each.output) for each in way)
    if values.is_flag or (is_private and source.dtype is not None and source.dtype.kind in "iu"):
        with replacing(node) as replacement:
            numbers = _moved(op, source if values.is_flag else is_nonzero(op, source), way)
            replacement.finish([cast(op, numbers, node.output.dtype)])


def _gives_numbers(node: Node) -> bool:
    dtype = node.output.dtype if tracing.is_op(node, "Cast") else None
    return dtype is not None and (dtype.kind in "iu" or arrays.is_float(dtype))


def complement(numbers: Tensor) -> Any:
    """`1 - numbers`"""
    if (node := tracing.maker(numbers, "Sub")) is not None:
        one, source = node.inputs
        if known.uniform(one) == 1 and broadcasts_to(one, source, node):
            return source
    return 1 - numbers


def as_flags(op: Builder, node: Node, numbers: Tensor) -> Any:
    """The result of the node. The Casts that would turn it into numbers again get these."""
    for reader in filter(_gives_numbers, scopes.readers(node.output)):
        if reader.output.dtype == numbers.dtype and reader.graph is node.graph:
            bypass(reader, numbers)
        else:
            reader.set_input(0, numbers)
    return op.Cast(numbers, to=np.bool_) if scopes.is_used(node.output) else None
