"""Counting the layout nodes that a region would need, for each choice of its nodes to move.

The count is exact where nothing moves and never too low elsewhere, so a saving is a real one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from onnx import TensorProto

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.ops import Trait, schemas
from graphedit.passes.layout.changes import LAYOUT_OPS, NO_CHANGE, Change, change_of
from graphedit.passes.layout.cheapest import MOVES, STAYS, Bill
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.regions import Region


@dataclass
class _Readers:
    """The nodes of a region that read one tensor."""

    # Those that need its other layout if they move.
    movers: list[Node] = field(default_factory=list)
    # Those that need it as it is even then, as a shape or a list of indices.
    keepers: set[Node] = field(default_factory=set)


def worth_moving(region: Region) -> list[Node]:
    """The part of the region whose move leaves the fewest layout nodes, if that saves any."""
    readers: defaultdict[Tensor, _Readers] = defaultdict(_Readers)
    for node, crossing in region.crossings.items():
        for index, tensor in enumerate(node.inputs):
            if index in crossing.inputs:
                readers[tensor].movers.append(node)
            else:
                readers[tensor].keepers.add(node)
    bill, allowed = Bill(), _laid_out_elems(region.scope.opset)
    for tensor in region.changes:
        price = 1 if inference.fact(tensor).elem in allowed else math.inf
        _charge(bill, region, tensor, readers[tensor], price)
    return bill.cheapest(region.crossings)


def _charge(bill: Bill, region: Region, tensor: Tensor, inside: _Readers, price: float) -> None:
    """For the layout nodes that make this tensor, read it, or would give its other layout."""
    change, producer = region.changes[tensor], tensor.producer
    # What is left to do for each layout node that could as well read the other layout.
    exits: list[Change] = []
    # Each other reader needs the tensor as it is, if what it is paired with here stays.
    stayers: dict[Node | None, object] = {}
    for reader in scopes.readers(tensor):
        if (rest := _from_other_layout(region, reader, change)) is not None:
            exits.append(rest)
        else:
            is_free = reader in region.crossings and reader not in inside.keepers
            stayers[reader] = reader if is_free else STAYS
    if tensor.is_output or reading.is_annotated(tensor):
        stayers[None] = STAYS

    crossing = region.crossings.get(producer) if producer else None
    earlier = None if crossing else change_of(producer)
    if earlier is not None and (both := earlier.then(change)) is not None:
        # The layout node that makes it goes, unless it is needed. The movers start from its input.
        bill.charge(1, [MOVES], [STAYS] if exits else stayers.values())
        bill.charge(0 if both == NO_CHANGE else price, inside.movers, [STAYS])
        return

    maker = producer if crossing and tensor in crossing.outputs else STAYS
    # An exit that gives the other layout is there to be shared, or else cancels.
    cancelling = exits.count(NO_CHANGE)
    bill.charge(cancelling, [MOVES], [maker])
    bill.charge(0 if cancelling else price, inside.movers, [maker])
    bill.charge(price, [maker], stayers.values())

    if producer is not None and (fused := _one_unit_with(producer, tensor, stayers)):
        bill.charge(math.inf, [node for node in inside.movers if node in fused], [maker])
        bill.charge(math.inf, [maker], [side for node, side in stayers.items() if node in fused])


def _from_other_layout(region: Region, reader: Node, change: Change) -> Change | None:
    """What is left to do for a layout node that leads out of the region, and not back into it."""
    own = None if reader in region.crossings else change_of(reader)
    if own is None or reader.graph is not region.scope or reader.output in region.changes:
        return None
    return change.inverse.then(own)


@cache
def _laid_out_elems(opset: int) -> frozenset[int]:
    """With 0, for unknown. Runtimes have no layout nodes for the narrow types after bfloat16."""
    schema = schemas.lookup("Transpose", opset)
    allowed = schema.allowed_elems("T") if schema else []
    return frozenset(elem for elem in (0, *allowed) if elem <= TensorProto.BFLOAT16)


def _one_unit_with(producer: Node, made: Tensor, readers: Iterable[Node | None]) -> list[Node]:
    """Runtimes fuse DequantizeLinear, an operator and QuantizeLinear only with nothing between."""
    if constants.entry_of(producer).has(Trait.DEQUANTIZES):
        return [node for node in readers if node and node.op_type not in LAYOUT_OPS]
    present = [node for node in readers if node]
    if producer.op_type == units.QUANTIZE:
        # On x64, onnxruntime fuses signed units only if each leads straight to a DequantizeLinear.
        return [n for n in present if n.op_type == units.DEQUANTIZE and _is_signed(producer)]
    activation = units.activation_after(made) if units.is_unit(producer) else None
    is_quantized = reading.follows(producer, (units.DEQUANTIZE,)) or units.operator_of(producer)
    return [
        node
        for node in present
        if node is activation
        or (node.op_type == units.QUANTIZE and (is_quantized or not _is_signed(node)))
    ]


def _is_signed(quantizer: Node) -> bool:
    made = reading.result_of(quantizer)
    return made is not None and inference.fact(made).elem == TensorProto.INT8
