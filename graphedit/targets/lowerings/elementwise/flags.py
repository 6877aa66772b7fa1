"""Booleans as the numbers 0 and 1, without a Cast to bool and back between two operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.ops import Trait
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import broadcasts_to, bypass
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.steps import at
from graphedit.rewrite.rules import DeclinedError
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.intervals import interval_of
from graphedit.targets.lowerings.elementwise.numbers import cast

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_MOST_MOVES = 8


def _number_behind(op: Builder, flags: Tensor, moves: int = _MOST_MOVES) -> Tensor | None:
    """The tensor of zeros and ones that was cast to these, moved as they have been since."""
    node = flags.producer
    if node is None or not tracing.is_op(node, node.op_type) or not node.inputs:
        return None
    source, *others = node.inputs
    if node.op_type == "Cast":
        if source.dtype == np.bool_:
            return _number_behind(op, source, moves)
        return source if interval_of(source).is_flag else None
    is_move = len(node.outputs) == 1 and constants.entry_of(node).has(Trait.MOVES_DATA)
    number = _number_behind(op, source, moves - 1) if is_move and moves else None
    return number and op(node.op_type, number, *others, attrs=node.attrs)


def as_numbers(op: Builder, flags: Tensor, dtype: Any = np.float32) -> Any:
    return cast(op, _number_behind(op, flags) or flags, dtype)


@at("Cast")
def cast_of_numbers_as_flags(node: Node) -> None:
    """Zeros and ones need not become booleans on their way."""
    (flags,) = node.inputs
    if flags.dtype == np.bool_ and _gives_numbers(node):
        with replacing(node) as replacement:
            if (numbers := _number_behind(node.graph.op, flags)) is None:
                raise DeclinedError("they were no zeros and ones")
            replacement.finish([cast(node.graph.op, numbers, node.output.dtype)])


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
