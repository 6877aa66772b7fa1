"""Doing to floats what nodes between a QuantizeLinear and a DequantizeLinear do to integers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.site import Site
from graphedit.transforms.quantized import units
from graphedit.transforms.quantized.grids import Grid
from graphedit.transforms.quantized.mending import fresh_since, mend_all

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


def carried_inputs(node: Node | None) -> list[Tensor]:
    """The integers that a node passes on as they are. A Pad's 0 is not the zero point."""
    if node is not None and scopes.is_op(node, "MaxPool") and len(node.outputs) == 1:
        return scopes.present(node.inputs)
    return [] if node is None or node.op_type == "Pad" else units.moved_inputs(node)


def traced(tensor: Tensor, may_pass: Callable[[Node], bool]) -> tuple[list[Node], list[Tensor]]:
    """The nodes that carry integers to the tensor, in order, and the integers they start from."""
    nodes, sources, pending = set["Node"](), dict["Tensor", None](), [tensor]
    while pending:
        node = (tensor := pending.pop()).producer
        if node is None or not carried_inputs(node) or not may_pass(node):
            sources[tensor] = None
        elif node not in nodes:
            nodes.add(node)
            pending += carried_inputs(node)
    return scopes.in_order(nodes), list(sources)


def replay(nodes: list[Node], floats: dict[Tensor, Tensor]) -> None:
    """Inside an edit: build the nodes again on `floats`, and add their results to it."""
    for node in nodes:
        if not any(tensor in floats for tensor in node.outputs):
            carried = carried_inputs(node)
            inputs = [floats[t] if t in carried else t for t in node.inputs]
            with Site(node):
                copy = build.make(
                    node.graph, node.op_type, inputs, node.attrs, outputs=len(node.outputs)
                )
            floats.update(zip(node.outputs, copy.outputs, strict=True))


def _move_floats_instead(scope: Graph, mark: int) -> None:
    """Have the nodes made since `mark` move no integers. `mending` says why."""
    fresh = set(fresh_since(scope, mark))
    readers = (
        r for node in fresh for t in carried_inputs(node) and node.outputs for r in t.consumers
    )
    floats: dict[Tensor, Tensor] = {}
    for dequantizer in scopes.in_order(set(filter(units.is_dequantizer, readers))):
        integers, grid = dequantizer.inputs[0], Grid.of(dequantizer)
        nodes, sources = traced(integers, fresh.__contains__)
        makers = [source.producer for source in sources]
        if not nodes or grid.axis is not None or not grid.is_repeatable:
            continue
        if not all(m and units.is_quantizer(m) and Grid.of(m).key == grid.key for m in makers):
            continue
        with edit(scope, "move floats"):
            for source in sources:
                if source not in floats:
                    first = next(node for node in nodes if source in node.inputs)
                    with Site(first):
                        floats[source] = grid.convert(source.graph, units.DEQUANTIZE, source)
            replay(nodes, floats)
            with Site(dequantizer):
                again = grid.convert(dequantizer.graph, units.QUANTIZE, floats[integers])
            wiring.connect_one(dequantizer, 0, again)
    wiring.drop_if_dead(
        node for node in fresh if carried_inputs(node) and node.outputs[0] in floats
    )


@contextmanager
def keeping_units(graph: Graph) -> Iterator[None]:
    """Inside a step, around a pass that builds operators anew, with layout nodes anywhere."""
    mark = len(reading.document(graph).journal.records)
    yield
    if len(reading.document(graph).journal.records) > mark and graph.find(units.DEQUANTIZE):
        _move_floats_instead(graph, mark)
        mend_all(graph, mark)
