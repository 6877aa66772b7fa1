"""Counting the layout nodes that a region would need, for each choice of its nodes to move.

The count is exact where nothing moves and never too low elsewhere, so a saving is a real one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from onnx import TensorProto

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading
from graphedit.ops import Trait, schemas
from graphedit.passes.layout.changes import LAYOUT_OPS, NO_CHANGE, Change, change_of
from graphedit.passes.layout.cheapest import MOVES, STAYS, Bill

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.regions import Region


def worth_moving(region: Region) -> list[Node]:
    """The part of the region whose move leaves the fewest layout nodes, if that saves any."""
    # By tensor and reader: whether that would read it in the other layout alone, once moved.
    follows: defaultdict[Tensor, dict[Node, bool]] = defaultdict(dict)
    movers: defaultdict[Tensor, list[Node]] = defaultdict(list)
    for node, crossing in region.crossings.items():
        for index, tensor in enumerate(node.inputs):
            follows[tensor][node] = follows[tensor].get(node, True) and index in crossing.inputs
            movers[tensor] += [node] * (index in crossing.inputs)
    bill = Bill()
    for tensor in region.changes:
        followers = {node for node, does in follows[tensor].items() if does}
        _charge(bill, region, tensor, movers[tensor], followers)
    return bill.cheapest(region.crossings)


def _charge(
    bill: Bill, region: Region, tensor: Tensor, movers: list[Node], followers: set[Node]
) -> None:
    change, producer, readers = region.changes[tensor], tensor.producer, tensor.consumers
    is_inside = producer in region.crossings
    maker = (
        producer
        if producer and is_inside and tensor in region.crossings[producer].outputs
        else STAYS
    )
    # A layout node that reads the tensor can as well start from the other layout.
    exits = {
        reader: rest
        for reader in readers
        if (rest := _from_other_layout(region, reader, change)) is not None
    }
    # Any of these that stays needs the tensor as it is.
    stayers = [
        reader if reader in followers else STAYS for reader in readers if reader not in exits
    ]
    stayers += [STAYS] * (tensor.is_output or reading.is_annotated(tensor))
    price = 1 if _can_be_laid_out(region, tensor) else math.inf

    earlier = None if is_inside else change_of(producer)
    if earlier is not None and (both := earlier.then(change)) is not None:
        # The layout node that makes it goes, unless it is needed. One from its input takes over.
        bill.charge(1, [MOVES], stayers + [STAYS] * bool(exits))
        bill.charge(0 if both == NO_CHANGE else price, movers, [STAYS])
        return
    twins = [reader for reader, rest in exits.items() if rest == NO_CHANGE]
    bill.charge(0 if twins else price, movers, [maker])
    if maker is not STAYS:
        bill.charge(price, [maker], stayers)
        bill.charge(len(twins), [MOVES], [maker])
    bound = {reader for reader in readers if _is_one_unit(producer, reader)}
    if bound:
        bill.charge(math.inf, [node for node in movers if node in bound], [maker])
        sides = [node if node in followers else STAYS for node in readers if node in bound]
        bill.charge(math.inf, [maker], sides)


def _from_other_layout(region: Region, reader: Node, change: Change) -> Change | None:
    """What is left to do for a layout node that leads out of the region, and not back into it."""
    own = None if reader in region.crossings else change_of(reader)
    if own is None or reader.graph is not region.scope or reader.output in region.changes:
        return None
    return change.inverse.then(own)


def _can_be_laid_out(region: Region, tensor: Tensor) -> bool:
    """Runtimes have no layout nodes for the narrow types that came after bfloat16."""
    elem, schema = inference.fact(tensor).elem, schemas.lookup("Transpose", region.scope.opset)
    allowed = schema.allowed_elems("T") if schema else []
    return not elem or (elem in allowed and elem <= TensorProto.BFLOAT16)


def _is_one_unit(producer: Node | None, reader: Node) -> bool:
    """Runtimes fuse DequantizeLinear, an operator and QuantizeLinear only with nothing between."""
    if producer is None or reader.op_type in LAYOUT_OPS:
        return False
    return reader.op_type == "QuantizeLinear" or constants.entry_of(producer).has(Trait.DEQUANTIZES)
