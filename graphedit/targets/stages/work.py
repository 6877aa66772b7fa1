"""A rough measure of what a node computes, to tell whether that is worth a stage."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind, Trait

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# Stands for all the sizes of a tensor that are no known numbers.
_SOME = 256


class Work(NamedTuple):
    steps: int = 0
    # Whether it has a convolution, a product or the like, or may hide one.
    is_heavy: bool = False


def total(works: Iterable[Work]) -> Work:
    listed = list(works)
    return Work(sum(work.steps for work in listed), any(work.is_heavy for work in listed))


def _elements(tensor: Tensor, axes: slice = slice(None)) -> int:
    dims = inference.fact(tensor).dims
    sizes = (None,) if dims is None else dims[axes]
    known = [size for size in sizes if isinstance(size, int)]
    return math.prod(known) * (_SOME if len(known) < len(sizes) else 1)


def work_of(node: Node) -> Work:
    entry, inputs = constants.entry_of(node), scopes.present(node.inputs)
    outputs = scopes.present(node.outputs)
    made = sum(map(_elements, outputs))
    if entry.kind is Kind.LINEAR and len(inputs) > 1:
        operand, start = (inputs[1], 1) if "Conv" in node.op_type else (inputs[0], -1)
        return Work(made * _elements(operand, slice(start, None)), is_heavy=True)
    if node.subgraphs or node.function is not None or (node.domain and entry.kind is Kind.OTHER):
        return Work(made, is_heavy=True)
    only_moves = entry.kind in (Kind.MOVEMENT, Kind.CONVERSION) and node.op_type != "Resize"
    is_about_sizes = all(inference.fact(tensor).values is not None for tensor in outputs)
    if only_moves or is_about_sizes or entry.has(Trait.READS_SHAPE):
        return Work()
    return Work(max([made, *map(_elements, inputs[:1])]))
