"""Which nodes float16 would not serve, and why."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind
from graphedit.passes.common import is_quantized
from graphedit.passes.precision.half.measuring import (
    LARGEST,
    LEAST,
    LEAST_NORMAL,
    SAFE,
    Measures,
)
from graphedit.passes.precision.retyping import Retyping, fill_of
from graphedit.passes.precision.slots import TYPE_SETTINGS
from graphedit.storage.arrays import Array

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# Each ends the sentence "Kept in float32, since ...".
OVERFLOW = "values would overflow, or come near that"
UNDERFLOW = "values would underflow"
UNREACHED = "no run reached them"
QUANTIZED = "they belong to quantized units"
COUNTING = "they compute sizes, positions or angles, which must be exact"
NO_KERNEL = "runtimes may not run them in float16"

_BOUNDING = ("Clip", "Max", "Min", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# Where a number that is a little off gives a result that is far off.
_EXACTING = ("Ceil", "Cos", "Floor", "Mod", "Range", "Round", "Sin", "Tan", "Equal", *_BOUNDING[3:])
# The input that must stay clear of 0.
_STEEP_AT_ZERO = {"Div": 1, "Log": 0, "Reciprocal": 0, "Sqrt": 0}
_MOST_SETTINGS, _LONGEST_TABLE = 8, 4096


def value_readers(tensor: Tensor) -> list[Node]:
    return [
        node
        for node in tensor.consumers
        if not scopes.is_op(node, "Shape", "Size")
        and not (scopes.is_op(node, "CastLike") and node.inputs[0] is not tensor)
    ]


def is_bound(tensor: Tensor) -> bool:
    """A constant that does the same at float16's extreme, for values that fit."""
    return tensor.is_constant and _is_only_read_by(tensor, *_BOUNDING)


def is_guard(tensor: Tensor) -> bool:
    """A constant that, if it is tiny, is an epsilon or next to nothing."""
    return tensor.is_constant and _is_only_read_by(tensor, "Add", "Sub", *_BOUNDING)


def _is_only_read_by(tensor: Tensor, *op_types: str) -> bool:
    return not tensor.is_output and all(scopes.is_op(n, *op_types) for n in value_readers(tensor))


def kept_above_zero(tensor: Tensor, values: Array) -> Array:
    """An epsilon that became 0 would guard nothing."""
    if values.size > 1 or not is_guard(tensor):
        return values
    return np.where(np.abs(values) < LEAST, np.sign(values) * LEAST, values)


def is_steep_at_zero(node: Node, tensor: Tensor) -> bool:
    if scopes.is_op(node, "Pow"):
        power = node.inputs[1]
        return node.inputs[0] is tensor and power.is_constant and bool((power.value < 1).any())
    place = None if node.domain else _STEEP_AT_ZERO.get(node.op_type)
    return place is not None and node.inputs[place] is tensor


def underflows(tensor: Tensor, measures: Measures) -> bool:
    found = measures.of(tensor)
    if found is None or not found.peak or is_guard(tensor):
        return False
    if found.smallest < LEAST_NORMAL and any(is_steep_at_zero(n, tensor) for n in tensor.consumers):
        return True
    is_bias = tensor.is_constant and all(
        scopes.is_op(n, "Conv", "Gemm", "LayerNormalization") and tensor not in n.inputs[:2]
        for n in tensor.consumers
    )
    return found.peak < 2 * LEAST_NORMAL and not is_bias


def risks(retyping: Retyping, measures: Measures) -> dict[Tensor, str]:
    """The tensors that float16 cannot be trusted to hold."""
    found = {}
    for tensor in retyping.elems:
        if (measured := measures.of(tensor)) is None:
            found[tensor] = UNREACHED
        elif measured.peak > (LARGEST if tensor.is_constant else SAFE) and not is_bound(tensor):
            found[tensor] = OVERFLOW
        elif underflows(tensor, measures):
            found[tensor] = UNDERFLOW
    return found


def nodes_at_risk(retyping: Retyping, measures: Measures) -> Iterator[tuple[Node, str]]:
    for tensor, reason in risks(retyping, measures).items():
        owners = [body.parent for body in (tensor.graph,) if tensor.is_input]
        owners += [body.parent for body in scopes.exports(tensor)]
        for node in filter(None, (tensor.producer, *value_readers(tensor), *owners)):
            yield node, reason
    for node in retyping.nodes:
        if measures.inner_peak(node) > SAFE:
            yield node, OVERFLOW
        elif measures.variance.get(node, 1) < LEAST_NORMAL or _takes_tiny_logs(node, measures):
            yield node, UNDERFLOW


def _takes_tiny_logs(node: Node, measures: Measures) -> bool:
    result = measures.of(node.outputs[0]) if scopes.is_op(node, "LogSoftmax") else None
    return result is not None and result.min < np.log(LEAST_NORMAL)


def quantized_nodes(retyping: Retyping) -> Iterator[Node]:
    for node in retyping.slots:
        if is_quantized(node) or "Quantize" in node.op_type or "QLinear" in node.op_type:
            yield node


def without_kernels(retyping: Retyping) -> Iterator[Node]:
    """Runtimes have few kernels for these, and random ones draw other numbers in another type.

    onnx defines MeanVarianceNormalization with float32 constants, so its checker takes no other.
    """
    for node in retyping.nodes:
        is_other = scopes.is_op(node, "Cast", "LayerNormalization", "SequenceEmpty")
        if scopes.is_op(node, *TYPE_SETTINGS, "MeanVarianceNormalization") and not is_other:
            yield node


def settings(retyping: Retyping) -> list[Tensor]:
    """What a node reads in float32 whatever the type of its data, such as Resize's scales."""
    return [
        tensor
        for node, slots in retyping.slots.items()
        for place, tensor in enumerate(node.inputs if slots.can_change else ())
        if tensor in retyping.elems and place not in slots.inputs | slots.free
    ]


def counting_nodes(retyping: Retyping, measures: Measures) -> set[Node]:
    """Those that lead from integers to where rounding tells. Longer inputs make that worse.

    float16 has no odd number past 2,048, and no fraction past 1,024.
    """

    def size(tensor: Tensor) -> int:
        return found.size if (found := measures.of(tensor)) else 0

    counts: set[Tensor] = set()
    wanted = settings(retyping)
    sources = {tensor for tensor in retyping.elems if size(tensor) <= _MOST_SETTINGS}
    found = _makers(wanted, sources)
    for node in retyping.nodes:
        read = [tensor for tensor in node.inputs if tensor in retyping.elems]
        computed = [t for t in read if fill_of(t) is None or size(t) > _LONGEST_TABLE]
        if counts.issuperset(computed) and not node.subgraphs:
            counts.update(scopes.present(node.outputs))
        makes_integers = node.op_type == "Cast" and node.outputs[0] not in retyping.elems
        if (makes_integers or scopes.is_op(node, *_EXACTING)) and counts.issuperset(computed):
            wanted += read
            found.update([node] if read else [])
    return found | _makers(wanted, counts.intersection(retyping.elems))


def _makers(tensors: list[Tensor], through: set[Tensor]) -> set[Node]:
    pending, found = list(tensors), set["Node"]()
    while pending:
        node = (tensor := pending.pop()).producer
        if node is not None and tensor in through and node not in found:
            found.add(node)
            pending += scopes.present(node.inputs)
    return found


def only_moves(node: Node, retyping: Retyping) -> bool:
    """Whether it hands on computed floats unchanged, so that its own type costs no precision."""
    is_exact = constants.entry_of(node).kind is Kind.MOVEMENT and node.op_type != "Resize"
    is_exact &= node.attrs.get("reduction", "none") == "none"
    is_exact |= scopes.is_op(node, "Where", "Cast", "Identity")
    return is_exact and any(t in retyping.elems and not t.is_constant for t in node.inputs)


def bridges(retyping: Retyping, kept: set[Node], interface: set[Tensor]) -> set[Node]:
    """The nodes between kept ones for which float16 would only add Casts.

    `interface` has the model's inputs and outputs that become float16.
    """
    elems, wide = retyping.elems, set["Node"]()

    def comes_wide(tensor: Tensor) -> bool:
        if (node := tensor.producer) is None:
            return tensor.graph is retyping.graph and tensor not in interface
        return node in kept or node in wide

    def computed(node: Node) -> list[Tensor]:
        return [t for t in node.inputs if t in elems and not t.is_constant]

    nodes = [n for n in retyping.nodes if n not in kept and not elems.keys().isdisjoint(n.outputs)]
    for node in nodes:
        if only_moves(node, retyping) and all(map(comes_wide, computed(node))):
            wide.add(node)
    found: set[Node] = set()
    for node in reversed(nodes):
        made = [tensor for tensor in node.outputs if tensor in elems]
        readers = {reader for tensor in made for reader in value_readers(tensor)}
        leaves = any(retyping.graph in scopes.exports(t) and t not in interface for t in made)
        if node in wide and (
            leaves or not readers.isdisjoint(kept) or not found.isdisjoint(readers)
        ):
            found.add(node)
        elif constants.entry_of(node).kind is not Kind.LINEAR and not node.subgraphs:
            makers = {tensor.producer for tensor in computed(node)}
            found.update([node] if readers and makers and kept >= readers | makers else [])
    return found
