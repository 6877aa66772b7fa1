"""Recognizing a unit: DequantizeLinear nodes, an operator, maybe an activation, and QuantizeLinear.

Runtimes run a unit on integers only if nothing lies between its nodes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir import attributes, constants, reading, scopes
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import note
from graphedit.ops import Trait
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Node, Tensor

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# With float weights, one of these was left out of the quantization.
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum")


def _is_settled(node: Node) -> bool:
    is_open = node.function is not None or attributes.has_reference(reading.node_proto(node))
    return not is_open and reading.result_of(node) is not None and not build.violation(node)


def _converts(node: Node | None, op_type: str) -> bool:
    if node is None or node.op_type != op_type:
        return False
    return node.domain in ("", "com.microsoft") and _is_settled(node)


def is_quantizer(node: Node | None) -> bool:
    return _converts(node, QUANTIZE)


def is_dequantizer(node: Node | None) -> bool:
    return _converts(node, DEQUANTIZE)


def dequantizer_of(tensor: Tensor | None) -> Node | None:
    return tensor.producer if tensor is not None and is_dequantizer(tensor.producer) else None


def moved_inputs(node: Node | None) -> list[Tensor]:
    """The data of a node that only moves elements, or pads them with 0. Empty for any other."""
    if node is None or node.domain:
        return []
    is_moving = constants.entry_of(node).has(Trait.MOVES_DATA) or node.op_type in ("Concat", "Pad")
    if not is_moving or not _is_settled(node) or (node.op_type == "Pad" and _fills(node)):
        return []
    return scopes.present(node.inputs if node.op_type == "Concat" else node.inputs[:1])


def _fills(pad: Node) -> bool:
    given = pad.inputs[2] if len(pad.inputs) > 2 else None
    if given is None:
        return bool(pad.attrs.get("value"))
    return not given.is_constant or bool(given.value.any())


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a constant, or constants that are only moved and converted."""
    pending, seen = [tensor], {tensor}
    while pending:
        if (tensor := pending.pop()).is_constant:
            continue
        if (node := tensor.producer) is None or not (moved_inputs(node) or is_conversion(node)):
            return False
        if reading.may_have_cycle(node.graph):
            return False
        pending += (new := set(scopes.present(node.inputs)) - seen)
        seen |= new
    return True


def is_conversion(node: Node) -> bool:
    return is_quantizer(node) or is_dequantizer(node) or scopes.is_op(node, "Cast")


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype is None or arrays.is_float(tensor.dtype)


def reads_quantized(node: Node) -> bool:
    """Whether all the data that it works on is dequantized just before it."""
    if not reading.follows(node, (DEQUANTIZE,)) or node.op_type in (QUANTIZE, DEQUANTIZE):
        return False
    if node.op_type in PRODUCTS:
        data, factors = scopes.present(node.inputs[:2]), True
    else:
        data, factors = moved_inputs(node) or scopes.present(node.inputs), False
    return any(dequantizer_of(t) and not is_weight(t) for t in data) and all(
        dequantizer_of(t) or (_is_moved_weight(t) if factors else not is_float(t) or is_weight(t))
        for t in data
    )


def _is_moved_weight(tensor: Tensor) -> bool:
    """PyTorch puts a Transpose after the weights' DequantizeLinear, and runtimes fold it."""
    if not is_weight(tensor):
        return False
    while sources := moved_inputs(tensor.producer):
        tensor = sources[0]
    return dequantizer_of(tensor) is not None


def value_readers(tensor: Tensor) -> list[Node]:
    """None at all if it is an output or annotated, since its values are then needed as they are."""
    if tensor.is_output or reading.is_annotated(tensor):
        return []
    readers = scopes.readers(tensor)
    return [node for node in readers if not constants.entry_of(node).has(Trait.READS_SHAPE)]


def activation_after(tensor: Tensor) -> Node | None:
    """The Relu or Clip that alone reads it. Runtimes take that into the QuantizeLinear."""
    readers = value_readers(tensor)
    if len(readers) != 1 or not scopes.is_op(node := readers[0], "Relu", "Clip"):
        return None
    has_fixed_bounds = all(bound.is_constant for bound in scopes.present(node.inputs[1:]))
    return node if has_fixed_bounds and node.graph is tensor.graph and _is_settled(node) else None


def quantizers_of(tensor: Tensor) -> list[Node]:
    """Its readers, past an activation, if they all quantize it."""
    if (activation := activation_after(tensor)) is not None:
        tensor = activation.output
    readers = value_readers(tensor)
    is_data = all(is_quantizer(node) and tensor not in node.inputs[1:] for node in readers)
    return readers if is_data else []


def is_unit(node: Node) -> bool:
    """Whether it is the operator of a unit."""
    if not reads_quantized(node):
        return False
    used = [t for t in scopes.present(node.outputs) if scopes.is_used(t) and is_float(t)]
    return bool(used) and all(map(quantizers_of, used))


def operator_of(node: Node) -> Node | None:
    """Of the unit in which the node is the operator or the activation."""
    if is_unit(node):
        return node
    source = node.inputs[0] if node.op_type in ("Relu", "Clip") and node.inputs else None
    if source is None or (maker := source.producer) is None:
        return None
    return maker if activation_after(source) is node and is_unit(maker) else None


def needs_integers(node: Node) -> bool:
    """Whether it is in a unit, or a product of quantized factors whose result stays a float."""
    return operator_of(node) is not None or (node.op_type in PRODUCTS and reads_quantized(node))


def conversions_around(operator: Node) -> list[Node]:
    """The rest of its unit, with the other half of each pair."""
    before = [node for tensor in operator.inputs if (node := dequantizer_of(tensor))]
    results = scopes.present(operator.outputs)
    after = [node for tensor in results for node in quantizers_of(tensor)]
    halves = [node.inputs[0].producer for node in before]
    halves += (reader for node in after for reader in reading.uses(node.output))
    paired = [node for node in halves if node and (is_quantizer(node) or is_dequantizer(node))]
    return [*before, *filter(None, map(activation_after, results)), *after, *paired]


def note_skipped(node: Node, reason: str) -> None:
    note(node.graph, f"{scopes.label(node)} stays: {reason}.")


def is_spared(node: Node) -> bool:
    """For a pass that would put several nodes in its place. The history says if it is."""
    if is_whole := is_unit(node):
        reason = f"it is a quantized unit. lower({node.op_type!r}) spells it out in floats"
        note_skipped(node, reason)
    return is_whole
