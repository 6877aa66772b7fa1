"""A copy of a model in which the proof can see into functions and loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import order, reading, scopes
from graphedit.core.mutate import declaring
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError
from graphedit.ops.facts import Fact

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node


@contextmanager
def laid_open(graph: Graph) -> Iterator[tuple[Graph, dict[Node, str]]]:
    """The model without calls, and for each node that came from one, the label of that call."""
    if not any(node.function or scopes.is_op(node, "Loop") for node in order.walk(graph)):
        yield graph, {}
        return
    with graph.copy() as copy, inference.presuming_freely(reading.document(copy)):
        callers = _inline_calls(copy)
        for loop in copy.find("Loop", where=lambda node: not inference.objection(node)):
            with suppress(EditError), edit(copy, "set_batch"):
                _declare_carried(loop)
        yield copy, callers


def _inline_calls(graph: Graph) -> dict[Node, str]:
    known, callers = set(order.walk(graph)), dict["Node", str]()
    pending = [(node, scopes.label(node)) for node in order.walk(graph) if node.function]
    for call, label in pending:
        if call.is_removed:
            continue
        results = scopes.present(call.outputs)
        with suppress(EditError):  # It stays a node without a rule.
            call.inline()
        while results:
            tensor = results.pop()
            node = None if reading.is_removed(tensor) else tensor.producer
            if node is not None and node not in known:
                known.add(node)
                callers[node] = label
                pending += [(node, label)] * bool(node.function)
                results += scopes.present(node.inputs)
                results += (t for body in scopes.bodies(node) for t in body.outputs)
    return callers


def _declare_carried(loop: Node) -> None:
    """Values of unknown rank keep the shapes that they start with, if one turn keeps them."""
    body = loop.subgraphs["body"]
    ports = [port.tensor for port in reading.input_ports(body)]
    carried = [
        (port, inference.fact(start), end)
        for port, start, end in zip(ports[2:], loop.inputs[2:], body.outputs[1:], strict=False)
        if start is not None and port.shape is None and start.shape is not None
    ]
    for port, start, _ in carried:
        declaring.declare(port, Fact(start.elem, start.dims))
    if any(inference.fact(end).dims != start.dims for _, start, end in carried):
        raise EditError(f"A turn of {scopes.label(loop)} changes a shape.")
